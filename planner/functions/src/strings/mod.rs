//! Functions on text. Positions count characters from 1.

mod binary;
mod format;
mod hash;
mod unicode;

use std::fmt::Write;

use seine_types::{Result, Value, bail, err};

use crate::kernel::{Output, Row, check_length, write_text};
use crate::{FunctionRegistry, FunctionTag};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    binary::declare(registry);
    format::declare(registry);
    hash::declare(registry);
    unicode::declare(registry);
    declare_measures(registry);
    declare_parts(registry);
    declare_rewrites(registry);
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
    for signature in ["text -> int4", "bpchar -> int4"] {
        registry.scalar("octet_length", signature, kernel!(|text: &str| Ok(text.len() as i32)));
    }
    registry.scalar("octet_length", "bytea -> int4", kernel!(|bytes: &[u8]| Ok(bytes.len() as i32)));
    registry.scalar("bit_length", "text -> int4", kernel!(|text: &str| bit_length(text.len())));
    registry.scalar("bit_length", "bytea -> int4", kernel!(|bytes: &[u8]| bit_length(bytes.len())));
    for name in ["position", "strpos"] {
        registry.scalar(
            name,
            "text, text -> int4",
            kernel!(|text: &str, part: &str| {
                Ok(text.find(part).map_or(0, |at| text[..at].chars().count() as i32 + 1))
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
                let count = i64::from(count);
                let skip = if count < 0 { -count } else { text.chars().count() as i64 - count };
                Ok(tail(text, skip.max(0) as usize))
            }),
        )
        .leakproof();
    for signature in ["text -> text", "text, text -> text"] {
        registry
            .scalar(
                "btrim",
                signature,
                kernel!(|text: &str, set: Option<&str>| Ok(text.trim_matches(trimmed(set)))),
            )
            .leakproof();
        registry.scalar(
            "ltrim",
            signature,
            kernel!(|text: &str, set: Option<&str>| Ok(text.trim_start_matches(trimmed(set)))),
        );
        registry.scalar(
            "rtrim",
            signature,
            kernel!(|text: &str, set: Option<&str>| Ok(text.trim_end_matches(trimmed(set)))),
        );
    }
    registry.scalar(
        "split_part",
        "text, text, int4 -> text",
        kernel!(|text, separator, field| split_part(text, separator, field)),
    );
    for parameters in ["text, text", "text, text, text"] {
        registry.dynamic_with_nulls("string_to_array", &format!("{parameters} -> text[]"), |row| {
            Ok(split(row).into())
        });
        registry.dynamic_set_with_nulls("string_to_table", &format!("{parameters} -> text"), |row| {
            Ok(vec![split(row).unwrap_or_default()])
        });
    }
}

fn declare_rewrites(registry: &mut FunctionRegistry) {
    registry.scalar(
        "reverse",
        "text -> text",
        kernel!(|text: &str| Ok(write_text(move |out| out.extend(text.chars().rev())))),
    );
    registry.scalar(
        "repeat",
        "text, int4 -> text",
        kernel!(|text: &str, times: i32| repeat(text, times.max(0) as usize)),
    );
    registry.scalar("replace", "text, text, text -> text", kernel!(|text, from, to| replace(text, from, to)));
    registry.scalar(
        "translate",
        "text, text, text -> text",
        kernel!(|text: &str, from: &str, to: &str| {
            let translate =
                move |c| from.chars().position(|old| old == c).map_or(Some(c), |at| to.chars().nth(at));
            Ok(write_text(move |out| out.extend(text.chars().filter_map(translate))))
        }),
    );
    for (name, on_left) in [("lpad", true), ("rpad", false)] {
        for signature in ["text, int4 -> text", "text, int4, text -> text"] {
            registry.scalar(
                name,
                signature,
                kernel!(|text: &str, length: i32, fill: Option<&str>| {
                    pad(text, length.max(0) as usize, fill.unwrap_or(" "), on_left)
                }),
            );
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
    registry.scalar(
        "to_hex",
        "int4 -> text",
        kernel!(|number: i32| Ok(write_text(move |out| _ = write!(out, "{number:x}")))),
    );
    registry.scalar(
        "to_hex",
        "int8 -> text",
        kernel!(|number: i64| Ok(write_text(move |out| _ = write!(out, "{number:x}")))),
    );
}

fn bit_length(bytes: usize) -> Result<i32> {
    i32::try_from(bytes * 8).map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range"))
}

/// Doubles what it has written until that is long enough.
fn repeat(text: &str, times: usize) -> Result<impl Output> {
    let length = text.len() * times;
    check_length(length)?;
    Ok(write_text(move |out| {
        let start = out.len();
        out.reserve(length);
        out.push_str(if times > 0 { text } else { "" });
        while out.len() - start < length {
            let written = out.len() - start;
            out.extend_from_within(start..start + written.min(length - written));
        }
    }))
}

fn replace(text: &str, from: &str, to: &str) -> Result<impl Output> {
    if !from.is_empty() && check_length(text.len() * to.len()).is_err() {
        check_length(text.matches(from).count() * to.len())?;
    }
    Ok(write_text(move |out| {
        let mut done = 0;
        if !from.is_empty() {
            for (at, _) in text.match_indices(from) {
                out.extend([&text[done..at], to]);
                done = at + from.len();
            }
        }
        out.push_str(&text[done..]);
    }))
}

/// The byte at which a character starts, or the end.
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

fn trimmed(set: Option<&str>) -> impl Fn(char) -> bool {
    move |c| set.map_or(c == ' ', |set| set.contains(c))
}

/// Cuts the text to `length` characters, or fills it out to them.
fn pad(text: &str, length: usize, fill: &str, on_left: bool) -> Result<impl Output> {
    check_length(length * char::MAX_LEN_UTF8)?;
    let text = head(text, length);
    let (before, after) = if on_left { ("", text) } else { (text, "") };
    Ok(write_text(move |out| {
        out.push_str(before);
        out.extend(fill.chars().cycle().take(length - text.chars().count()));
        out.push_str(after);
    }))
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
        1.. => text.split(separator).nth(field as usize - 1),
        // Splitting from the right would differ where separators overlap.
        _ => usize::try_from(text.split(separator).count() as i64 + field)
            .ok()
            .and_then(|index| text.split(separator).nth(index)),
    };
    Ok(part.unwrap_or(""))
}

/// A NULL separator splits into characters. Parts that equal the third argument become NULL.
fn split(row: Row<'_>) -> Option<Vec<Value>> {
    let text = row.optional_text(0)?;
    let null = row.optional_text(2);
    let value = |part: &str| if Some(part) == null { Value::Null } else { part.into() };
    Some(match row.optional_text(1) {
        _ if text.is_empty() => Vec::new(),
        None => text.split_inclusive(|_| true).map(value).collect(),
        Some("") => vec![value(text)],
        Some(separator) => text.split(separator).map(value).collect(),
    })
}
