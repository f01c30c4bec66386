//! The text forms of booleans, integers, oids, strings, bytea and uuid.

use std::borrow::Cow;

use crate::{Error, Result, Type, bail, builtin_name, err};

const MAX_NAME_BYTES: usize = 63;
pub(crate) const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

#[cold]
pub(crate) fn invalid_text(type_name: &str, text: &[u8]) -> Error {
    let text = String::from_utf8_lossy(text);
    err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {type_name}: \"{text}\"")
}

#[cold]
pub fn out_of_range(ty: &Type) -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", builtin_name(ty))
}

/// C's `isspace`. Unlike Rust's `is_ascii_whitespace`, it includes the vertical tab.
#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

#[inline]
pub(crate) fn trim_spaces(text: &[u8]) -> &[u8] {
    let start = text.iter().position(|&byte| !is_space(byte)).unwrap_or(text.len());
    let end = text.iter().rposition(|&byte| !is_space(byte)).map_or(start, |last| last + 1);
    &text[start..end]
}

/// Checks that bytes are text that the server can hold: UTF-8 without NUL.
#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    if is_plain_ascii(bytes) {
        // Skipping the full check for each short field saves about a fifth of a CSV load's CPU time.
        // SAFETY: every byte is below 0x80, and ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    let bad = match (str::from_utf8(bytes), memchr::memchr(0, bytes)) {
        (Ok(text), None) => return Ok(text),
        (Ok(_), Some(_)) => 0,
        (Err(error), _) => bytes[error.valid_up_to()],
    };
    bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {bad:#04x}")
}

/// Whether every byte is from 1 to 127, tested eight at a time (SWAR). It has no set-up cost, which suits the short
/// values that make up most of a load.
#[inline]
fn is_plain_ascii(bytes: &[u8]) -> bool {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let Some(last) = bytes.last_chunk() else { return bytes.iter().all(|&byte| byte as i8 > 0) };
    let flaws = |word: &[u8; 8]| u64::from_ne_bytes(*word) | u64::from_ne_bytes(*word).wrapping_sub(ONES);
    bytes.as_chunks().0.iter().fold(flaws(last), |found, word| found | flaws(word)) & (ONES << 7) == 0
}

pub(crate) fn parse_bool(text: &[u8]) -> Result<bool> {
    let word = trim_spaces(text);
    let abbreviates = |full: &str, shortest: usize| {
        word.len() >= shortest
            && full.as_bytes().get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word))
    };
    if abbreviates("true", 1) || abbreviates("1", 1) || abbreviates("yes", 1) || abbreviates("on", 2) {
        Ok(true)
    } else if abbreviates("false", 1) || abbreviates("0", 1) || abbreviates("no", 1) || abbreviates("off", 2)
    {
        Ok(false)
    } else {
        Err(invalid_text("boolean", text))
    }
}

/// Parses a text that consists of 1 to 18 digits and nothing else.
#[inline]
pub(crate) fn plain_digits(digits: &[u8]) -> Option<i64> {
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
}

/// Reads an integer that `T` holds; `ty` is for the message.
#[inline]
pub(crate) fn parse_integer<T: TryFrom<i64>>(text: &[u8], ty: &Type) -> Result<T> {
    let plain = match text {
        [b'-', digits @ ..] => plain_digits(digits).map(|value| -value),
        digits => plain_digits(digits),
    };
    let value = match plain {
        Some(value) => value,
        None => parse_unusual_integer(text, ty)?,
    };
    T::try_from(value).map_err(|_| value_out_of_range(text, ty))
}

fn parse_unusual_integer(text: &[u8], ty: &Type) -> Result<i64> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    utf8(trim_spaces(text))?.parse::<i64>().map_err(|error| match error.kind() {
        PosOverflow | NegOverflow => value_out_of_range(text, ty),
        _ => invalid_text(builtin_name(ty), text),
    })
}

#[cold]
fn value_out_of_range(text: &[u8], ty: &Type) -> Error {
    let text = String::from_utf8_lossy(text);
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {}", builtin_name(ty))
}

/// A negative number stands for the oid with the same 32 bits.
pub(crate) fn parse_oid(text: &[u8]) -> Result<u32> {
    let value: i64 = parse_integer(text, &Type::Oid)?;
    let wrapped = || i32::try_from(value).map(|negative| negative as u32);
    u32::try_from(value).or_else(|_| wrapped()).map_err(|_| value_out_of_range(text, &Type::Oid))
}

#[inline]
pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Pads or truncates text to fit a string type. Only an `explicit` cast may truncate more than trailing spaces.
#[inline]
pub fn fit_text<'a>(text: &'a str, ty: &Type, explicit: bool) -> Result<Cow<'a, str>> {
    let (length, padded) = match *ty {
        Type::Varchar(Some(length)) if text.len() > length as usize => (length as usize, false),
        Type::Char(Some(length)) => (length as usize, true),
        Type::Name => return Ok(text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()),
        Type::SingleChar => return Ok(single_char_text(single_char_byte(text)).into()),
        _ => return Ok(text.into()),
    };
    match text.char_indices().nth(length) {
        Some((end, _)) if explicit || text[end..].bytes().all(|byte| byte == b' ') => Ok(text[..end].into()),
        Some(_) => {
            bail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {}({length})", builtin_name(ty))
        }
        None if padded => match length - text.chars().count() {
            0 => Ok(text.into()),
            missing => Ok((text.to_owned() + &" ".repeat(missing)).into()),
        },
        None => Ok(text.into()),
    }
}

/// The byte of a `"char"`, whose text is empty for zero and an octal escape above 127.
pub fn single_char_byte(text: &str) -> u8 {
    let escaped = text.strip_prefix('\\').filter(|octal| octal.len() == 3);
    escaped.and_then(|octal| u8::from_str_radix(octal, 8).ok()).or(text.bytes().next()).unwrap_or(0)
}

pub fn single_char_text(byte: u8) -> String {
    match byte {
        0 => String::new(),
        1..128 => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    }
}

pub(crate) fn hex_value(digit: u8) -> Option<u8> {
    char::from(digit).to_digit(16).map(|value| value as u8)
}

fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 15].map(|half| HEX_DIGITS[usize::from(half)])),
    );
}

/// Reads the hex form, which begins `\x`, or the escape form.
pub(crate) fn parse_bytea(text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let Some(mut rest) = text.strip_prefix(b"\\x") else { return parse_escaped_bytea(text, out) };
    let value = |digit: u8| {
        hex_value(digit).ok_or_else(|| {
            err!(INVALID_PARAMETER_VALUE, "invalid hexadecimal digit: \"{}\"", char::from(digit))
        })
    };
    loop {
        rest = match rest {
            [] => return Ok(()),
            [b' ' | b'\t' | b'\n' | b'\r', after @ ..] => after,
            [high, low, after @ ..] => {
                out.push(value(*high)? << 4 | value(*low)?);
                after
            }
            [_] => bail!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: odd number of digits"),
        };
    }
}

fn parse_escaped_bytea(mut text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    loop {
        let (byte, rest) = match text {
            [] => return Ok(()),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', ..] => bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea"),
            [byte, rest @ ..] => (*byte, rest),
        };
        out.push(byte);
        text = rest;
    }
}

pub(crate) fn write_bytea(bytes: &[u8], escaped: bool, out: &mut Vec<u8>) {
    if !escaped {
        out.extend_from_slice(b"\\x");
        return write_hex(bytes, out);
    }
    for &byte in bytes {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b' '..=b'~' => out.push(byte),
            _ => out.extend([b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]),
        }
    }
}
