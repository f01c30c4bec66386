//! Functions that make new text out of old.

use arrow::array::ArrayRef;
use seine_types::Result;
use seine_types::scalar::utf8;

use super::search::{CharacterMap, split};
use super::{head, overlaid, tail};
use crate::kernel::{check_length, write_text};
use crate::{FunctionRegistry, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.scalar("reverse", "text -> text", reverse);
    registry.scalar("repeat", "text, int4 -> text", |call| {
        call.append_text(|(text, times): (&str, i32), out| {
            push_repeated(call, text, times.max(0) as usize, out)
        })
    });
    registry.scalar("replace", "text, text, text -> text", replace);
    registry.scalar("translate", "text, text, text -> text", translate);
    for (name, on_left) in [("lpad", true), ("rpad", false)] {
        for signature in ["text, int4 -> text", "text, int4, text -> text"] {
            registry.scalar(name, signature, move |call| pad(call, on_left));
        }
    }
    for signature in ["text, text, int4 -> text", "text, text, int4, int4 -> text"] {
        registry.scalar(
            "overlay",
            signature,
            kernel!(|text: &str, placed: &str, start: i32, length: Option<i32>| {
                let (keep, resume) = overlaid(start, length, placed.chars().count())?;
                Ok(write_text(move |out| out.extend([head(text, keep), placed, tail(text, resume)])))
            }),
        );
    }
    registry.scalar("to_hex", "int4 -> text", |call| {
        call.append_text(|number: i32, out| push_hex((number as u32).into(), out))
    });
    registry.scalar("to_hex", "int8 -> text", |call| {
        call.append_text(|number: i64, out| push_hex(number as u64, out))
    });
}

fn push_hex(number: u64, out: &mut String) -> Result<()> {
    let digits: [u8; 16] =
        std::array::from_fn(|place| b"0123456789abcdef"[(number >> (60 - 4 * place)) as usize & 15]);
    out.push_str(&utf8(&digits)?[(number | 1).leading_zeros() as usize / 4..]);
    Ok(())
}

fn reverse(call: &Invocation<'_>) -> Result<ArrayRef> {
    let mut reversed = Vec::new();
    call.append_text(|text: &str, out| {
        if text.is_ascii() {
            reversed.clear();
            reversed.extend(text.bytes().rev());
            out.push_str(utf8(&reversed)?);
        } else {
            out.extend(text.chars().rev());
        }
        Ok(())
    })
}

/// Doubles what it has written until that is long enough.
#[inline]
fn push_repeated(call: &Invocation<'_>, text: &str, times: usize, out: &mut String) -> Result<()> {
    let length = text.len() * times;
    call.check_size(length)?;
    let start = out.len();
    out.reserve(length);
    out.push_str(if times > 0 { text } else { "" });
    while out.len() - start < length {
        call.context.cancel.check()?;
        let written = out.len() - start;
        out.extend_from_within(start..start + written.min(length - written));
    }
    Ok(())
}

fn replace(call: &Invocation<'_>) -> Result<ArrayRef> {
    call.append_text(|(text, from, to): (&str, &str, &str), out| {
        if from.is_empty() {
            out.push_str(text);
            return Ok(());
        }
        if call.check_size(text.len() * to.len()).is_err() {
            call.check_size((split(text, from).count() - 1) * to.len())?;
        }
        for (position, piece) in split(text, from).enumerate() {
            if position > 0 {
                call.context.cancel.check()?;
                out.push_str(to);
            }
            out.push_str(piece);
        }
        Ok(())
    })
}

/// A character of `from` that has none in `to` is dropped.
fn translate(call: &Invocation<'_>) -> Result<ArrayRef> {
    let mut replacements = call.prepare_rest(1, |(from, to): (&str, &str)| {
        Ok(CharacterMap::new(from.chars().zip(to.chars().map(Some).chain(std::iter::repeat(None)))))
    });
    call.append_text(|(text, from, to): (&str, &str, &str), out| {
        let replacements = replacements.get((from, to))?;
        out.extend(
            text.chars().filter_map(|character| replacements.get(character).unwrap_or(Some(character))),
        );
        Ok(())
    })
}

/// Cuts the text to `length` characters, or fills it out to them.
fn pad(call: &Invocation<'_>, on_left: bool) -> Result<ArrayRef> {
    call.append_text(|(text, length, fill): (&str, i32, Option<&str>), out| {
        let length = length.max(0) as usize;
        check_length(length * char::MAX_LEN_UTF8)?;
        let text = head(text, length);
        let fill = fill.unwrap_or(" ");
        let missing = length - text.chars().count();
        if !on_left {
            out.push_str(text);
        }
        if let period @ 1.. = fill.chars().count() {
            push_repeated(call, fill, missing / period, out)?;
            out.push_str(head(fill, missing % period));
        }
        if on_left {
            out.push_str(text);
        }
        Ok(())
    })
}
