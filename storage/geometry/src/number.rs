//! Coordinates as text: the shortest digits that read back the same, rounded to so many decimals.

/// The decimals of WKT, unless others are asked for.
pub const DEFAULT_DIGITS: i32 = 15;

/// Outside this range, a number is written with an exponent.
const PLAIN: (f64, f64) = (1e-8, 1e15);

pub(crate) fn write_number(value: f64, decimals: i32, out: &mut String) {
    if !value.is_finite() {
        let sign = if value < 0.0 { "-" } else { "" };
        return out.extend([sign, if value.is_nan() { "NaN" } else { "Infinity" }]);
    }
    let size = value.abs();
    let (mut digits, mut point) = shortest(size);
    let is_plain = size == 0.0 || size > PLAIN.0 && size < PLAIN.1;
    let kept = decimals.clamp(0, 400) + if is_plain { point } else { 1 };
    point += i32::from(round(&mut digits, kept));
    if digits.is_empty() {
        return out.push('0');
    }
    if value < 0.0 {
        out.push('-');
    }
    let whole = if is_plain { point } else { 1 };
    let digit =
        |at: i32| char::from(usize::try_from(at).ok().and_then(|at| digits.get(at)).map_or(b'0', |&d| d));
    out.extend((whole.min(1) - 1..whole).map(digit));
    if digits.len() as i32 > whole {
        out.push('.');
        out.extend((whole..digits.len() as i32).map(digit));
    }
    if !is_plain {
        out.push_str(&format!("e{:+}", point - 1));
    }
}

/// The digits without zeros at either end, and how many places come before the point.
fn shortest(size: f64) -> (Vec<u8>, i32) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(size);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let point = mantissa.find('.').unwrap_or(mantissa.len()) as i32 + exponent.parse().unwrap_or(0);
    let mut digits: Vec<_> = mantissa.bytes().filter(u8::is_ascii_digit).collect();
    let zeros = digits.iter().take_while(|&&digit| digit == b'0').count();
    digits.drain(..zeros);
    while digits.pop_if(|digit| *digit == b'0').is_some() {}
    (digits, point - zeros as i32)
}

/// Keeps so many digits, rounding a half to even. Says whether that carried into a new first place.
fn round(digits: &mut Vec<u8>, kept: i32) -> bool {
    let Ok(kept) = usize::try_from(kept) else {
        digits.clear();
        return false;
    };
    let up = match digits.get(kept..) {
        None | Some([]) => return false,
        Some([b'5']) => kept > 0 && digits[kept - 1] % 2 == 1,
        Some([first, ..]) => *first >= b'5',
    };
    digits.truncate(kept);
    let spent = if up { b'9' } else { b'0' };
    while digits.pop_if(|digit| *digit == spent).is_some() {}
    match digits.last_mut() {
        Some(last) => *last += u8::from(up),
        None if up => {
            digits.push(b'1');
            return true;
        }
        None => {}
    }
    false
}
