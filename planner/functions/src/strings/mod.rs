//! Functions on text. Positions count characters from 1.

mod binary;
mod format;
mod hash;
mod unicode;

use seine_types::{Result, Value, bail, err};

use crate::Table;
use crate::cells::{Cell, Row, check_length};

pub(super) fn declare(table: &mut Table) {
    binary::declare(table);
    format::declare(table);
    hash::declare(table);
    unicode::declare(table);
    declare_measures(table);
    declare_parts(table);
    declare_rewrites(table);
    table.for_each_ctype(declare_case);
}

fn declare_case(table: &mut Table) {
    table.cell("lower", "text -> text", |row| Ok(row.ctype.lower(row.text(0)).into()));
    table.cell("upper", "text -> text", |row| Ok(row.ctype.upper(row.text(0)).into()));
    table.cell("initcap", "text -> text", |row| Ok(row.ctype.initcap(row.text(0)).into()));
}

fn declare_measures(table: &mut Table) {
    for name in ["length", "char_length", "character_length"] {
        table.cell(name, "text -> int4", |row| Ok(row.text(0).chars().count().into()));
        table
            .cell(name, "bpchar -> int4", |row| Ok(row.text(0).trim_end_matches(' ').chars().count().into()));
    }
    table.cells("octet_length", &["text -> int4", "bpchar -> int4", "bytea -> int4"], |row| {
        Ok(row.bytes(0).len().into())
    });
    table.cells("bit_length", &["text -> int4", "bytea -> int4"], |row| {
        let bits = i32::try_from(row.bytes(0).len() * 8);
        Ok(i64::from(bits.map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range"))?).into())
    });
    for name in ["position", "strpos"] {
        table.cell(name, "text, text -> int4", |row| {
            let text = row.text(0);
            Ok(text.find(row.text(1)).map_or(0, |at| text[..at].chars().count() + 1).into())
        });
    }
    for name in ["starts_with", "^@"] {
        table.cell(name, "text, text -> bool", |row| Ok(row.text(0).starts_with(row.text(1)).into()));
    }
    table
        .cell("ascii", "text -> int4", |row| Ok(row.text(0).chars().next().map_or(0, |c| c as usize).into()));
    table.cell("chr", "int4 -> text", chr);
}

fn declare_parts(table: &mut Table) {
    for name in ["substr", "substring"] {
        table.cells(name, &["text, int4 -> text", "text, int4, int4 -> text"], |row| {
            let (skip, count) = span(row.int(1), row.optional_int(2))?;
            Ok(head(tail(row.text(0), skip), count).into())
        });
    }
    table.cell("left", "text, int4 -> text", |row| {
        let (text, count) = (row.text(0), row.int(1));
        let count = if count < 0 { text.chars().count() as i64 + count } else { count };
        Ok(head(text, count.max(0) as usize).into())
    });
    table.cell("right", "text, int4 -> text", |row| {
        let (text, count) = (row.text(0), row.int(1));
        let skip = if count < 0 { -count } else { text.chars().count() as i64 - count };
        Ok(tail(text, skip.max(0) as usize).into())
    });
    let trims = ["text -> text", "text, text -> text"];
    table.cells("btrim", &trims, |row| Ok(row.text(0).trim_matches(trimmed(row)).into()));
    table.cells("ltrim", &trims, |row| Ok(row.text(0).trim_start_matches(trimmed(row)).into()));
    table.cells("rtrim", &trims, |row| Ok(row.text(0).trim_end_matches(trimmed(row)).into()));
    table.cell("split_part", "text, text, int4 -> text", split_part);
    for parameters in ["text, text", "text, text, text"] {
        table.cell_with_nulls("string_to_array", &format!("{parameters} -> text[]"), |row| {
            Ok(split(row).into())
        });
        table.cell_set_with_nulls("string_to_table", &format!("{parameters} -> text"), |row| {
            Ok(vec![split(row).unwrap_or_default()])
        });
    }
}

fn declare_rewrites(table: &mut Table) {
    table.cell("reverse", "text -> text", |row| Ok(row.text(0).chars().rev().collect::<String>().into()));
    table.cell("repeat", "text, int4 -> text", |row| {
        let (text, times) = (row.text(0), row.int(1).max(0) as usize);
        check_length(text.len() * times)?;
        Ok(text.repeat(times).into())
    });
    table.cell("replace", "text, text, text -> text", |row| {
        let (text, from, to) = (row.text(0), row.text(1), row.text(2));
        if from.is_empty() {
            return Ok(text.into());
        }
        if check_length(text.len() * to.len()).is_err() {
            check_length(text.matches(from).count() * to.len())?;
        }
        Ok(text.replace(from, to).into())
    });
    table.cell("translate", "text, text, text -> text", |row| {
        let (from, to) = (row.text(1), row.text(2));
        let translate = |c| from.chars().position(|old| old == c).map_or(Some(c), |at| to.chars().nth(at));
        Ok(row.text(0).chars().filter_map(translate).collect::<String>().into())
    });
    let pads = ["text, int4 -> text", "text, int4, text -> text"];
    table.cells("lpad", &pads, |row| padding(row).map(|(text, fill)| (fill + text).into()));
    table.cells("rpad", &pads, |row| padding(row).map(|(text, fill)| [text, &fill].concat().into()));
    table.cells("overlay", &["text, text, int4 -> text", "text, text, int4, int4 -> text"], |row| {
        let (text, placed) = (row.text(0), row.text(1));
        let (keep, resume) = overlaid(row, placed.chars().count())?;
        Ok([head(text, keep), placed, tail(text, resume)].concat().into())
    });
    table.cell("to_hex", "int4 -> text", |row| Ok(format!("{:x}", row.int(0) as u32).into()));
    table.cell("to_hex", "int8 -> text", |row| Ok(format!("{:x}", row.int(0)).into()));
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
fn span(start: i64, length: Option<i64>) -> Result<(usize, usize)> {
    let first = start.max(1);
    let count = match length {
        Some(..0) => bail!(SUBSTRING_ERROR, "negative substring length not allowed"),
        Some(length) => (start + length - first).max(0) as usize,
        None => usize::MAX,
    };
    Ok((first as usize - 1, count))
}

/// How much `overlay` keeps of its first argument, and where it takes it up again.
fn overlaid(row: Row<'_>, placed_length: usize) -> Result<(usize, usize)> {
    let keep = row.int(2) - 1;
    if keep < 0 {
        bail!(SUBSTRING_ERROR, "negative substring length not allowed");
    }
    let resume = keep + row.optional_int(3).unwrap_or(placed_length as i64);
    if resume >= i32::MAX.into() {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range");
    }
    Ok((keep as usize, resume.max(0) as usize))
}

fn trimmed(row: Row<'_>) -> impl Fn(char) -> bool {
    let characters = row.optional_text(1).unwrap_or(" ");
    move |c| characters.contains(c)
}

/// The text cut to the wanted length, and what fills it out.
fn padding(row: Row<'_>) -> Result<(&str, String)> {
    let length = row.int(1).max(0) as usize;
    check_length(length * char::MAX_LEN_UTF8)?;
    let text = head(row.text(0), length);
    let fill = row.optional_text(2).unwrap_or(" ").chars().cycle();
    Ok((text, fill.take(length - text.chars().count()).collect()))
}

fn chr(row: Row<'_>) -> Result<Cell<'_>> {
    match row.int(0) {
        ..0 => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        0 => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        code => match char::from_u32(code as u32) {
            Some(character) => Ok(character.to_string().into()),
            None => bail!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}"),
        },
    }
}

fn split_part(row: Row<'_>) -> Result<Cell<'_>> {
    let (text, separator, field) = (row.text(0), row.text(1), row.int(2));
    let part = match field {
        0 => bail!(INVALID_PARAMETER_VALUE, "field position must not be zero"),
        _ if separator.is_empty() => (field.abs() == 1).then_some(text),
        1.. => text.split(separator).nth(field as usize - 1),
        // Splitting from the right would differ where separators overlap.
        _ => usize::try_from(text.split(separator).count() as i64 + field)
            .ok()
            .and_then(|index| text.split(separator).nth(index)),
    };
    Ok(part.unwrap_or("").into())
}

/// A NULL separator splits into characters. Parts that equal the third argument become NULL.
fn split(row: Row<'_>) -> Option<Vec<Value>> {
    let (text, null) = (row.optional_text(0)?, row.optional_text(2));
    let value = |part: &str| if Some(part) == null { Value::Null } else { part.into() };
    Some(match row.optional_text(1) {
        _ if text.is_empty() => Vec::new(),
        None => text.split_inclusive(|_| true).map(value).collect(),
        Some("") => vec![value(text)],
        Some(separator) => text.split(separator).map(value).collect(),
    })
}
