//! The text forms of floats. Output has the fewest digits that read back as the same value.

use std::ops::{Add, Div, Mul, Sub};

use crate::scalar::{invalid_text, trim_spaces, write_integer};
use crate::{Error, Result, bail, err};

pub trait Float:
    Copy
    + Into<f64>
    + ryu::Float
    + fast_float2::FastFloat
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    const NAME: &'static str;
    const CANONICAL_NAN: Self;
    /// The number of decimal digits that always survive a round trip through the type.
    const SURE_DIGITS: i32;
    /// Ten to the power of `SURE_DIGITS`.
    const PLAIN_LIMIT: f64;
    fn neighbours(self) -> (Self, Self);

    #[inline]
    fn wide(self) -> f64 {
        self.into()
    }

    #[inline]
    fn canonical(self) -> Self {
        if self.wide().is_nan() { Self::CANONICAL_NAN } else { self }
    }
}

macro_rules! floats {
    ($($float:ty: $name:literal, $limit:literal;)+) => {$(
        impl Float for $float {
            const NAME: &'static str = $name;
            const CANONICAL_NAN: Self = Self::NAN;
            const SURE_DIGITS: i32 = Self::DIGITS as i32;
            const PLAIN_LIMIT: f64 = $limit;

            fn neighbours(self) -> (Self, Self) {
                (self.next_down(), self.next_up())
            }
        }
    )+};
}

floats! {
    f32: "real", 1e6;
    f64: "double precision", 1e15;
}

pub fn overflow() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow")
}

pub fn underflow() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow")
}

#[inline]
pub fn parse<F: Float>(text: &[u8]) -> Result<F> {
    match fast_float2::parse::<F, _>(text) {
        Ok(value) if value.wide().is_normal() || text == b"0" => Ok(value),
        _ => parse_unusual(text),
    }
}

fn parse_unusual<F: Float>(text: &[u8]) -> Result<F> {
    let value: F = fast_float2::parse(trim_spaces(text)).map_err(|_| invalid_text(F::NAME, text))?;
    let mut mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    if (value.wide() == 0.0 || value.wide().is_infinite()) && mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    {
        let text = String::from_utf8_lossy(text);
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{text}\" is out of range for type {}", F::NAME);
    }
    Ok(value.canonical())
}

/// `extra_digits` is the setting `extra_float_digits`; any positive value asks for an exact form.
#[inline]
pub fn write<F: Float>(value: F, extra_digits: i32, out: &mut Vec<u8>) {
    if extra_digits > 0 && (1.0001e-4..F::PLAIN_LIMIT).contains(&value.wide().abs()) {
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format_finite(value).as_bytes();
        return out.extend_from_slice(text.strip_suffix(b".0").unwrap_or(text));
    }
    write_unusual(value, extra_digits, out);
}

fn write_unusual<F: Float>(value: F, extra_digits: i32, out: &mut Vec<u8>) {
    let wide = value.wide();
    if wide.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if wide.is_sign_negative() {
        out.push(b'-');
    }
    if wide.is_infinite() {
        out.extend_from_slice(b"Infinity");
    } else if wide == 0.0 {
        out.push(b'0');
    } else if extra_digits <= 0 {
        let digits = (F::SURE_DIGITS + extra_digits).max(1);
        lay_out(&format!("{:.1$e}", wide.abs(), digits as usize - 1), digits, out);
    } else if wide.abs() < 1e38 && is_sparse(value) {
        let (below, above) = value.neighbours();
        let [below, own, above] = [below, value, above].map(|float| float.wide().abs() as u128);
        lay_out(&shortest_between(below.min(above), own, below.max(above)).to_string(), F::SURE_DIGITS, out);
    } else {
        lay_out(ryu::Buffer::new().format_finite(value).trim_start_matches('-'), F::SURE_DIGITS, out);
    }
}

/// Whether the floats near this one are whole numbers with gaps between them.
fn is_sparse<F: Float>(value: F) -> bool {
    let (below, above) = value.neighbours();
    above.wide() - below.wide() > 2.0
}

/// The number with the most trailing zeros that is nearer to `own` than to either neighbour. Ryū would also accept
/// one exactly halfway, which PostgreSQL does not.
fn shortest_between(below: u128, own: u128, above: u128) -> u128 {
    let is_nearest = |candidate: &u128| below + own < candidate * 2 && candidate * 2 < own + above;
    let mut rounded = (0..=own.ilog10()).rev().map(|zeros| 10_u128.pow(zeros)).flat_map(|unit| {
        let down = own / unit * unit;
        if (own - down) * 2 < unit { [down, down + unit] } else { [down + unit, down] }
    });
    rounded.find(is_nearest).unwrap_or(own)
}

/// Writes a positive number as C's `%g` would: plainly, if its exponent is from -4 to below `limit`.
fn lay_out(number: &str, limit: i32, out: &mut Vec<u8>) {
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    let whole = mantissa.find('.').unwrap_or(mantissa.len());
    let all = mantissa.replace('.', "");
    let digits = all.trim_start_matches('0');
    let exponent = exponent.parse().unwrap_or(0) + whole as i32 - 1 - (all.len() - digits.len()) as i32;
    let digits = digits.trim_end_matches('0').as_bytes();
    let plain = (-4..limit).contains(&exponent);
    let point = if plain { exponent + 1 } else { 1 };
    let (whole, fraction) = digits.split_at((point.max(0) as usize).min(digits.len()));
    out.extend_from_slice(whole);
    out.resize(out.len() + point.max(1) as usize - whole.len(), b'0');
    if !fraction.is_empty() {
        out.push(b'.');
        out.resize(out.len() + (-point).max(0) as usize, b'0');
        out.extend_from_slice(fraction);
    }
    if !plain {
        out.extend_from_slice(if exponent < 0 { b"e-" } else { b"e+" });
        if exponent.abs() < 10 {
            out.push(b'0');
        }
        write_integer(exponent.abs(), out);
    }
}
