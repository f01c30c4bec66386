//! Cuts the text of a date, time or interval into tokens, by their shapes alone.

use super::{HOUR, MINUTE, SECOND};
use crate::scalar::is_space;

const MAX_TOKENS: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// Digits, perhaps with a fraction.
    Number(&'a str),
    /// Parts with colons between them.
    Time(&'a str),
    /// Parts with `-`, `/` or `.` between them: a date, or the name of a zone.
    Compound(&'a str),
    Word(&'a str),
    /// A sign, true for minus, and a number, time or word.
    Signed(bool, &'a str),
}

/// Why text is not a value.
#[derive(Debug)]
pub(super) enum Fault {
    Syntax,
    FieldRange,
    OffsetRange,
    Other(crate::Error),
}

pub(super) type Parsed<T> = Result<T, Fault>;

/// `text` is in lower case. A word for which `is_keyword` holds ends before a digit.
pub(super) fn tokenize(text: &str, is_keyword: fn(&str) -> bool) -> Parsed<Vec<Token<'_>>> {
    let bytes = text.as_bytes();
    let at = |position: usize| bytes.get(position).copied().unwrap_or(0);
    let skip = |from: usize, test: &dyn Fn(u8) -> bool| {
        from + bytes[from..].iter().take_while(|b| test(**b)).count()
    };
    let digits_and = |from, others: &[u8]| skip(from, &|b| b.is_ascii_digit() || others.contains(&b));
    let letters = |from| skip(from, &|b| b.is_ascii_alphabetic());
    let mut tokens = Vec::new();
    let mut start = 0;
    while start < bytes.len() {
        let upto = |end: usize, token: fn(&str) -> Token<'_>| (end, token(&text[start..end]));
        let (end, token) = match at(start) {
            b'0'..=b'9' => {
                let end = digits_and(start, b"");
                match at(end) {
                    b':' => upto(digits_and(end, b":."), |t| Token::Time(t)),
                    mark @ (b'-' | b'/' | b'.')
                        if !at(end + 1).is_ascii_digit()
                            && (mark != b'.' || at(end + 1).is_ascii_alphabetic()) =>
                    {
                        upto(skip(end, &|b| b.is_ascii_alphanumeric() || b == mark), |t| Token::Compound(t))
                    }
                    mark @ (b'-' | b'/' | b'.') => match digits_and(end + 1, b"") {
                        end if at(end) == mark => upto(digits_and(end, &[mark]), |t| Token::Compound(t)),
                        end if mark == b'.' => upto(end, |t| Token::Number(t)),
                        end => upto(end, |t| Token::Compound(t)),
                    },
                    _ => upto(end, |t| Token::Number(t)),
                }
            }
            b'.' => upto(digits_and(start + 1, b""), |t| Token::Number(t)),
            b'a'..=b'z' => {
                let end = letters(start);
                let goes_on = match at(end) {
                    b'-' | b'/' | b'.' => true,
                    b'+' | b'0'..=b'9' => !is_keyword(&text[start..end]),
                    _ => false,
                };
                match goes_on {
                    true => upto(skip(end, &|b| b.is_ascii_alphanumeric() || b"+-/_.:".contains(&b)), |t| {
                        Token::Compound(t)
                    }),
                    false => upto(end, |t| Token::Word(t)),
                }
            }
            sign @ (b'+' | b'-') => {
                let from = skip(start + 1, &is_space);
                let end = if at(from).is_ascii_digit() { digits_and(from, b":.-") } else { letters(from) };
                if end == from {
                    return Err(Fault::Syntax);
                }
                (end, Token::Signed(sign == b'-', &text[from..end]))
            }
            other if is_space(other) || other.is_ascii_punctuation() => {
                start += 1;
                continue;
            }
            _ => return Err(Fault::Syntax),
        };
        if tokens.len() == MAX_TOKENS {
            return Err(Fault::Syntax);
        }
        tokens.push(token);
        start = end;
    }
    Ok(tokens)
}

/// Digits alone; none at all are zero.
pub(super) fn whole_number(digits: &str) -> Parsed<i64> {
    match digits {
        "" => Ok(0),
        _ if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            digits.parse().map_err(|_| Fault::FieldRange)
        }
        _ => Err(Fault::Syntax),
    }
}

/// Splits off the fraction, if there is a point.
pub(super) fn with_fraction(number: &str) -> Parsed<(&str, Option<f64>)> {
    match number.find('.').map(|point| number.split_at(point)) {
        None => Ok((number, None)),
        Some((whole, ".")) => Ok((whole, Some(0.0))),
        Some((whole, fraction)) => Ok((whole, Some(fraction.parse().map_err(|_| Fault::Syntax)?))),
    }
}

pub(super) fn fraction_micros(fraction: Option<f64>) -> i64 {
    (fraction.unwrap_or(0.0) * SECOND as f64).round_ties_even() as i64
}

/// Reads `h:m:s` or `h:m`, with any number of hours. Two parts are `m:s` if they have a fraction,
/// or if `short_is_minutes`.
pub(super) fn clock_micros(text: &str, short_is_minutes: bool) -> Parsed<i64> {
    let (whole, fraction) = with_fraction(text)?;
    let parts = whole.split(':').map(whole_number).collect::<Parsed<Vec<_>>>()?;
    let (hours, minutes, seconds) = match parts[..] {
        [minutes, seconds] if short_is_minutes || fraction.is_some() => (0, minutes, seconds),
        [hours, minutes] => (hours, minutes, 0),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return Err(Fault::Syntax),
    };
    if minutes > 59 || seconds > 60 {
        return Err(Fault::FieldRange);
    }
    let within_hour = minutes * MINUTE + seconds * SECOND + fraction_micros(fraction);
    hours.checked_mul(HOUR).and_then(|micros| micros.checked_add(within_hour)).ok_or(Fault::FieldRange)
}
