//! Turns JSON text into jsonb.

use std::ops::Range;

use super::binary::{key_order, write_container};
use super::text::{skip_separators, unescape, validate, value_length, write_string};
use crate::{Result, err};

/// A number in jsonb is a numeric, and has its limits.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_FRACTION_DIGITS: i64 = 16_383;

pub fn to_jsonb(text: &str) -> Result<String> {
    let mut jsonb = String::with_capacity(text.len());
    JsonbEncoder::default().encode(text, &mut jsonb)?;
    Ok(jsonb)
}

/// Keeps its buffers from one value to the next.
#[derive(Default)]
pub struct JsonbEncoder {
    /// Where the children of the open containers are in the output. An object's keys and values alternate.
    spans: Vec<Range<usize>>,
    /// The children of the container that is being closed.
    moved: String,
}

impl JsonbEncoder {
    /// Checks the text, and appends its jsonb.
    pub fn encode(&mut self, text: &str, out: &mut String) -> Result<()> {
        validate(text)?;
        self.spans.clear();
        self.value(skip_separators(text), out).map(drop)
    }

    /// Appends the value that valid text starts with, and gives the text after it.
    fn value<'a>(&mut self, text: &'a str, out: &mut String) -> Result<&'a str> {
        if text.starts_with(['[', '{']) {
            return self.container(text, out);
        }
        let (scalar, rest) = text.split_at(value_length(text.as_bytes()));
        match scalar.as_bytes() {
            [b'"', inner @ ..] if inner.contains(&b'\\') => write_string(&unescape(scalar)?, out),
            [b'"' | b't' | b'f' | b'n', ..] | [b'0'] => out.push_str(scalar),
            [b'1'..=b'9', digits @ ..] | [b'-', b'1'..=b'9', digits @ ..]
                if digits.len() < MAX_FRACTION_DIGITS as usize
                    && !digits.iter().any(|digit| digit.eq_ignore_ascii_case(&b'e')) =>
            {
                out.push_str(scalar);
            }
            _ => write_number(scalar, out)?,
        }
        Ok(rest)
    }

    /// Appends the children as they come, and then rewrites them in order behind their header.
    fn container<'a>(&mut self, text: &'a str, out: &mut String) -> Result<&'a str> {
        let is_object = text.starts_with('{');
        let start = out.len();
        let first_span = self.spans.len();
        let mut rest = skip_separators(&text[1..]);
        while !rest.starts_with([']', '}']) {
            let child_start = out.len();
            if is_object && (self.spans.len() - first_span).is_multiple_of(2) {
                let (key, after) = rest.split_at(value_length(rest.as_bytes()));
                out.push_str(&unescape(key)?);
                rest = after;
            } else {
                rest = self.value(rest, out)?;
            }
            self.spans.push(child_start - start..out.len() - start);
            rest = skip_separators(rest);
        }
        self.moved.clear();
        self.moved.push_str(&out[start..]);
        out.truncate(start);
        let child = |span: &Range<usize>| &self.moved[span.clone()];
        let spans = &mut self.spans[first_span..];
        if spans.is_empty() {
            out.push_str(if is_object { "{}" } else { "[]" });
        } else if is_object {
            let members = spans.as_chunks_mut::<2>().0;
            members.sort_by(|[a, _], [b, _]| key_order(child(a).as_bytes(), child(b).as_bytes()));
            // The sort is stable, and of equal keys the last counts.
            let kept = members.chunk_by(|[a, _], [b, _]| child(a) == child(b)).flat_map(<[_]>::last);
            let keys = kept.clone().map(|[key, _]| child(key));
            write_container(true, keys.chain(kept.map(|[_, value]| child(value))), out);
        } else {
            write_container(false, spans.iter().map(child), out);
        }
        self.spans.truncate(first_span);
        Ok(&rest[1..])
    }
}

/// Writes a number without an exponent, keeping the zeros that end its fraction.
fn write_number(number: &str, out: &mut String) -> Result<()> {
    let overflow = || err!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| overflow())?;
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches('0');
    let scale = fraction.len() as i64 - i64::from(exponent);
    let whole_digits = if digits.is_empty() { -scale.max(0) } else { digits.len() as i64 - scale };
    if whole_digits > MAX_WHOLE_DIGITS || scale > MAX_FRACTION_DIGITS {
        return Err(overflow());
    }
    if unsigned.len() < mantissa.len() && !digits.is_empty() {
        out.push('-');
    }
    let zeros = |count: i64| std::iter::repeat_n('0', count.max(0) as usize);
    let (before, after) = digits.split_at(whole_digits.clamp(0, digits.len() as i64) as usize);
    out.push_str(before);
    out.extend(zeros(if before.is_empty() { 1 } else { -scale }));
    if scale > 0 {
        out.push('.');
        out.extend(zeros(-whole_digits));
        out.push_str(after);
    }
    Ok(())
}
