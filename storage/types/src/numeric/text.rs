//! A numeric's text and binary forms, and its conversions to and from floats.

use std::fmt;

use super::{Decimal, Integer, MAX_SCALE, MAX_WHOLE_DIGITS, Rounding, too_large};
use crate::scalar::{invalid_text, trim_spaces};
use crate::{Result, err};

const SIGN_NEGATIVE: u16 = 0x4000;
const SIGN_NAN: u16 = 0xC000;
const SIGN_INFINITY: u16 = 0xD000;
const SIGN_NEGATIVE_INFINITY: u16 = 0xF000;

impl Decimal {
    /// Reads any of numeric's input spellings, keeping the scale that was written.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::parse_bytes(text.as_ref())
    }

    fn parse_bytes(original: &[u8]) -> Result<Self> {
        let invalid = || invalid_text("numeric", original);
        let text = trim_spaces(original);
        let (sign, unsigned) = match text {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] => (1, rest),
            _ => (1, text),
        };
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            let is = |text: &[u8], word: &str| text.eq_ignore_ascii_case(word.as_bytes());
            return match unsigned {
                _ if is(text, "nan") => Ok(Self::NaN),
                word if is(word, "inf") || is(word, "infinity") => Ok(Self::infinite(sign)),
                _ => Err(invalid()),
            };
        }
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent)
                .ok()
                .and_then(|text| text.parse::<i128>().ok())
                .ok_or_else(invalid)?,
            _ => return Err(invalid()),
        };
        let scale = (fraction.len() as i128).saturating_sub(exponent);
        let all = whole.iter().chain(fraction).map(|digit| digit - b'0');
        let significant = || all.clone().skip_while(|&digit| digit == 0).count() as i128;
        let usual = exponent == 0 && whole.len() < MAX_WHOLE_DIGITS as usize;
        if scale > MAX_SCALE.into() || !usual && significant().saturating_sub(scale) > MAX_WHOLE_DIGITS.into()
        {
            return too_large();
        }
        let digits = if whole.len() + fraction.len() <= 18 {
            Integer::Small((all.fold(0, |sum, digit| sum * 10 + i64::from(digit)) * i64::from(sign)).into())
        } else {
            &Integer::from_digits(all, 10) * &Integer::Small(sign.into())
        };
        Ok(Self::scaled(digits, scale as i32))
    }

    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::NegativeInfinity => out.extend_from_slice(b"-Infinity"),
            Self::Infinity => out.extend_from_slice(b"Infinity"),
            Self::NaN => out.extend_from_slice(b"NaN"),
            Self::Finite(digits, scale) => {
                if digits.signum() < 0 {
                    out.push(b'-');
                }
                digits.with_digits(|text| {
                    let scale = *scale as usize;
                    let (whole, fraction) = text.split_at(text.len().saturating_sub(scale));
                    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
                    if scale > 0 {
                        out.push(b'.');
                        out.resize(out.len() + scale - fraction.len(), b'0');
                        out.extend_from_slice(fraction);
                    }
                });
            }
        }
    }

    /// Reads the protocol's form: a count, weight, sign and scale, then base-10,000 digits.
    pub fn parse_binary(bytes: &[u8]) -> Result<Self> {
        let invalid = || err!(INVALID_BINARY_REPRESENTATION, "invalid external \"numeric\" value");
        let (words, []) = bytes.as_chunks::<2>() else { return Err(invalid()) };
        let (header, groups) = words.split_first_chunk::<4>().ok_or_else(invalid)?;
        let [count, weight, sign, scale] = header.map(u16::from_be_bytes);
        let groups = groups.iter().map(|group| u16::from_be_bytes(*group));
        if groups.len() != usize::from(count) || groups.clone().any(|group| group > 9999) {
            return Err(invalid());
        }
        match sign {
            SIGN_NAN => return Ok(Self::NaN),
            SIGN_INFINITY => return Ok(Self::Infinity),
            SIGN_NEGATIVE_INFINITY => return Ok(Self::NegativeInfinity),
            0 | SIGN_NEGATIVE if i32::from(scale) <= MAX_SCALE => {}
            _ => return Err(invalid()),
        }
        let digits =
            Integer::from_digits(groups.flat_map(|group| [(group / 100) as u8, (group % 100) as u8]), 100);
        let number = Self::scaled(digits, (i32::from(count) - 1 - i32::from(weight as i16)) * 4);
        let number = number.rescale(scale.into(), Rounding::TowardZero);
        Ok(if sign == SIGN_NEGATIVE { -&number } else { number })
    }

    pub fn write_binary(&self, out: &mut Vec<u8>) {
        let mut header = |words: [u16; 4]| out.extend(words.into_iter().flat_map(u16::to_be_bytes));
        let (digits, scale) = match self {
            Self::NegativeInfinity => return header([0, 0, SIGN_NEGATIVE_INFINITY, 0]),
            Self::Infinity => return header([0, 0, SIGN_INFINITY, 0]),
            Self::NaN => return header([0, 0, SIGN_NAN, 0]),
            Self::Finite(_, scale) if self.is_zero() => return header([0, 0, 0, *scale as u16]),
            Self::Finite(digits, scale) => (digits, *scale),
        };
        let sign = if digits.signum() < 0 { SIGN_NEGATIVE } else { 0 };
        digits.with_digits(|text| {
            let position = text.len() as i32 - scale - 1;
            let padding = 3 - position.rem_euclid(4) as usize;
            let significant = text.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
            let count = (padding + significant).div_ceil(4);
            let header = [count as u16, position.div_euclid(4) as u16, sign, scale as u16];
            let digit = |i: usize| i.checked_sub(padding).and_then(|i| text.get(i)).map_or(0, |d| d - b'0');
            let group = |g: usize| (g * 4..g * 4 + 4).fold(0, |sum, i| sum * 10 + u16::from(digit(i)));
            out.extend(header.into_iter().chain((0..count).map(group)).flat_map(u16::to_be_bytes));
        });
    }

    /// A float8 as a cast converts it: rounded to 15 significant digits.
    pub fn from_f64(value: f64) -> Result<Self> {
        Self::from_float(value, f64::DIGITS)
    }

    pub fn from_float(value: f64, significant_digits: u32) -> Result<Self> {
        Ok(Self::parse(format!("{value:.0$e}", significant_digits as usize - 1))?.trimmed())
    }

    /// The nearest float, which may be infinite or zero though the number is not.
    pub fn to_f64(&self) -> f64 {
        match self {
            // Both operands are exact, so the one rounding of the division is the right one.
            Self::Finite(Integer::Small(digits), scale @ ..=22) if digits.unsigned_abs() < 1 << 53 => {
                *digits as i64 as f64 / super::POWERS_OF_TEN[*scale as usize] as f64
            }
            _ => fast_float2::parse(self.to_string()).unwrap_or(f64::NAN),
        }
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}
