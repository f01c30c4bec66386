//! Functions on text. Positions count characters from 1.

mod binary;
mod format;
mod hash;
mod rewrite;
mod search;
mod unicode;

use arrow::array::ArrayRef;
use seine_types::{Result, Value, bail, err};

use self::search::CharacterMap;
use crate::kernel::write_text;
use crate::{FunctionRegistry, FunctionTag, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    binary::declare(registry);
    format::declare(registry);
    hash::declare(registry);
    unicode::declare(registry);
    declare_measures(registry);
    declare_parts(registry);
    rewrite::declare(registry);
    registry.in_constant_time(declare_sizes);
    registry.for_each_ctype(declare_case);
}

fn declare_case(registry: &mut FunctionRegistry) {
    let ctype = registry.ctype();
    registry
        .scalar(
            "lower",
            "text -> text",
            kernel!(|text: &str| Ok(write_text(move |out| ctype.push_lower(text, out)))),
        )
        .leakproof();
    registry
        .scalar(
            "upper",
            "text -> text",
            kernel!(|text: &str| Ok(write_text(move |out| ctype.push_upper(text, out)))),
        )
        .leakproof();
    registry.scalar(
        "initcap",
        "text -> text",
        kernel!(|text: &str| Ok(write_text(move |out| ctype.push_initcap(text, out)))),
    );
}

fn declare_measures(registry: &mut FunctionRegistry) {
    for name in ["length", "char_length", "character_length"] {
        registry
            .scalar(name, "text -> int4", kernel!(|text: &str| Ok(text.chars().count() as i32)))
            .leakproof();
        registry
            .scalar(
                name,
                "bpchar -> int4",
                kernel!(|text: &str| Ok(text.trim_end_matches(' ').chars().count() as i32)),
            )
            .leakproof();
    }
    for name in ["position", "strpos"] {
        registry.scalar(
            name,
            "text, text -> int4",
            kernel!(|text: &str, part: &str| {
                Ok(search::find(text, part).map_or(0, |at| text[..at].chars().count() as i32 + 1))
            }),
        );
    }
    for name in ["starts_with", "^@"] {
        registry
            .scalar(
                name,
                "text, text -> bool",
                kernel!(|text: &str, prefix: &str| Ok(text.starts_with(prefix))),
            )
            .tag(FunctionTag::StartsWith);
    }
    registry.scalar(
        "ascii",
        "text -> int4",
        kernel!(|text: &str| Ok(text.chars().next().map_or(0, |c| c as i32))),
    );
    registry.scalar(
        "chr",
        "int4 -> text",
        kernel!(|code: i32| chr(code).map(|c| write_text(move |out| out.push(c)))),
    );
}

fn declare_sizes(registry: &mut FunctionRegistry) {
    for signature in ["text -> int4", "bpchar -> int4"] {
        registry.scalar("octet_length", signature, kernel!(|text: &str| Ok(text.len() as i32)));
    }
    registry.scalar("octet_length", "bytea -> int4", kernel!(|bytes: &[u8]| Ok(bytes.len() as i32)));
    registry.scalar("bit_length", "text -> int4", kernel!(|text: &str| bit_length(text.len())));
    registry.scalar("bit_length", "bytea -> int4", kernel!(|bytes: &[u8]| bit_length(bytes.len())));
}

fn declare_parts(registry: &mut FunctionRegistry) {
    for name in ["substr", "substring"] {
        for signature in ["text, int4 -> text", "text, int4, int4 -> text"] {
            registry.scalar(
                name,
                signature,
                kernel!(|text: &str, start: i32, length: Option<i32>| {
                    let (skip, count) = span(start, length)?;
                    Ok(head(tail(text, skip), count))
                }),
            );
        }
    }
    registry
        .scalar(
            "left",
            "text, int4 -> text",
            kernel!(|text: &str, count: i32| {
                let count = if count < 0 { text.chars().count() as i32 + count } else { count };
                Ok(head(text, count.max(0) as usize))
            }),
        )
        .leakproof();
    registry
        .scalar(
            "right",
            "text, int4 -> text",
            kernel!(|text: &str, count: i32| {
                Ok(match usize::try_from(count) {
                    Ok(0) => "",
                    Ok(count) => &text[text.char_indices().nth_back(count - 1).map_or(0, |(at, _)| at)..],
                    Err(_) => tail(text, count.unsigned_abs() as usize),
                })
            }),
        )
        .leakproof();
    for signature in ["text -> text", "text, text -> text"] {
        registry.scalar("btrim", signature, |call| trim(call, true, true)).leakproof();
        registry.scalar("ltrim", signature, |call| trim(call, true, false));
        registry.scalar("rtrim", signature, |call| trim(call, false, true));
    }
    registry.scalar(
        "split_part",
        "text, text, int4 -> text",
        kernel!(|text, separator, field| split_part(text, separator, field)),
    );
    for parameters in ["text, text", "text, text, text"] {
        let to_array = |call: &Invocation<'_>| {
            call.map_text_lists(None, |(text, separator, null): (Option<&str>, _, _), elements| {
                let Some(text) = text else { return Ok(false) };
                for_each_part(text, separator, null, |part| elements.push(part)).map(|()| true)
            })
        };
        registry.scalar("string_to_array", &format!("{parameters} -> text[]"), to_array).takes_nulls();
        registry.dynamic_set_with_nulls("string_to_table", &format!("{parameters} -> text"), |row| {
            let mut parts = Vec::new();
            for_each_part(
                row.optional_text(0).unwrap_or(""),
                row.optional_text(1),
                row.optional_text(2),
                |part| {
                    parts.push(Value::from(part));
                    Ok(())
                },
            )?;
            Ok(vec![parts])
        });
    }
}

fn bit_length(bytes: usize) -> Result<i32> {
    i32::try_from(bytes * 8).map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range"))
}

/// The byte at which a character starts, or the end.
#[inline]
pub(super) fn byte_offset(text: &str, characters: usize) -> usize {
    if characters >= text.len() {
        return text.len();
    }
    if text.as_bytes()[..characters].is_ascii() {
        return characters;
    }
    text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)
}

fn head(text: &str, characters: usize) -> &str {
    &text[..byte_offset(text, characters)]
}

fn tail(text: &str, skipped: usize) -> &str {
    &text[byte_offset(text, skipped)..]
}

/// How much `substring` skips and how much it takes. Positions before the first count towards the length.
fn span(start: i32, length: Option<i32>) -> Result<(usize, usize)> {
    let start = i64::from(start);
    let first = start.max(1);
    let count = match length {
        Some(..0) => bail!(SUBSTRING_ERROR, "negative substring length not allowed"),
        Some(length) => (start + i64::from(length) - first).max(0) as usize,
        None => usize::MAX,
    };
    Ok((first as usize - 1, count))
}

/// How much `overlay` keeps of its first argument, and where it takes it up again.
fn overlaid(start: i32, length: Option<i32>, placed_length: usize) -> Result<(usize, usize)> {
    let keep = i64::from(start) - 1;
    if keep < 0 {
        bail!(SUBSTRING_ERROR, "negative substring length not allowed");
    }
    let resume = keep + length.map_or(placed_length as i64, i64::from);
    if resume >= i32::MAX.into() {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range");
    }
    Ok((keep as usize, resume.max(0) as usize))
}

/// Drops the characters of a set, or spaces, from one end or both.
fn trim(call: &Invocation<'_>, at_start: bool, at_end: bool) -> Result<ArrayRef> {
    let mut trimmed =
        call.prepare_rest(1, |set: &str| Ok(CharacterMap::new(set.chars().map(|member| (member, ())))));
    call.map(|(text, set): (&str, Option<&str>)| {
        let trimmed = trimmed.get(set.unwrap_or(" "))?;
        let is_trimmed = |character| trimmed.get(character).is_some();
        let text = if at_start { text.trim_start_matches(is_trimmed) } else { text };
        Ok(if at_end { text.trim_end_matches(is_trimmed) } else { text })
    })
}

fn chr(code: i32) -> Result<char> {
    match code {
        ..0 => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        0 => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        code => match char::from_u32(code as u32) {
            Some(character) => Ok(character),
            None => bail!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}"),
        },
    }
}

fn split_part<'a>(text: &'a str, separator: &str, field: i32) -> Result<&'a str> {
    let field = i64::from(field);
    let part = match field {
        0 => bail!(INVALID_PARAMETER_VALUE, "field position must not be zero"),
        _ if separator.is_empty() => (field.abs() == 1).then_some(text),
        1.. => search::split(text, separator).nth(field as usize - 1),
        // Splitting from the right would differ where separators overlap.
        _ => usize::try_from(search::split(text, separator).count() as i64 + field)
            .ok()
            .and_then(|index| search::split(text, separator).nth(index)),
    };
    Ok(part.unwrap_or(""))
}

/// A NULL separator splits into characters. Parts that equal the third argument become NULL.
#[inline]
fn for_each_part(
    text: &str,
    separator: Option<&str>,
    null: Option<&str>,
    mut visit: impl FnMut(Option<&str>) -> Result<()>,
) -> Result<()> {
    let mut visit = |part: &str| visit(Some(part).filter(|&part| Some(part) != null));
    match separator {
        _ if text.is_empty() => Ok(()),
        None => text.split_inclusive(|_| true).try_for_each(visit),
        Some("") => visit(text),
        Some(separator) => search::split(text, separator).try_for_each(visit),
    }
}
