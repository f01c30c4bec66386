//! The text and binary forms of arrays and records, which are made of their parts' forms.

use arrow::array::{ListArray, StructArray};

use crate::output::Writer;
use crate::scalar::is_space;
use crate::{
    ColumnOutput, Error, EvalContext, Result, Type, Value, bail, err, oid, parse_binary, parse_text,
};

fn is_blank(character: char) -> bool {
    character.is_ascii() && is_space(character as u8)
}

/// What separates an array's elements. WKT is full of commas, so PostGIS has colons.
pub fn delimiter(element: &Type) -> char {
    if matches!(element, Type::Geometry(_) | Type::Geography(_)) { ':' } else { ',' }
}

fn many_dimensions() -> Error {
    err!(FEATURE_NOT_SUPPORTED, "arrays of more than one dimension are not supported")
}

fn other_lower_bound() -> Error {
    err!(FEATURE_NOT_SUPPORTED, "arrays whose subscripts do not start at 1 are not supported")
}

/// Reads `{a,"b c",NULL}`, perhaps after bounds such as `[1:3]=`.
pub(super) fn parse_array(text: &str, element: &Type, context: &EvalContext) -> Result<Vec<Value>> {
    let malformed = || err!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{text}\"");
    let mut rest = text.trim_start_matches(is_blank);
    let mut declared_length = None;
    if let Some(bounded) = rest.strip_prefix('[') {
        let (bounds, after) = bounded.split_once(']').ok_or_else(malformed)?;
        if after.starts_with('[') {
            return Err(many_dimensions());
        }
        let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
        if lower.parse::<i32>().map_err(|_| malformed())? != 1 {
            return Err(other_lower_bound());
        }
        declared_length = Some(upper.parse::<usize>().map_err(|_| malformed())?);
        rest = after.trim_start_matches(is_blank).strip_prefix('=').ok_or_else(malformed)?;
    }
    let inner = rest.trim_matches(is_blank).strip_prefix('{').and_then(|inner| inner.strip_suffix('}'));
    let mut rest = inner.ok_or_else(malformed)?.trim_start_matches(is_blank);
    if rest.starts_with('{') && rest.trim_end_matches(is_blank).ends_with('}') {
        return Err(many_dimensions());
    }
    let mut items = Vec::new();
    while !rest.is_empty() || !items.is_empty() {
        let (item, after) = next_item(rest, delimiter(element)).ok_or_else(malformed)?;
        items.push(item);
        match after.strip_prefix(delimiter(element)) {
            Some(next) => rest = next.trim_start_matches(is_blank),
            None if after.is_empty() => break,
            None => return Err(malformed()),
        }
    }
    if declared_length.is_some_and(|length| length != items.len()) {
        return Err(malformed());
    }
    items
        .iter()
        .map(|item| item.as_ref().map_or(Ok(Value::Null), |item| parse_text(item, element, context)))
        .collect()
}

/// The first element, which is `None` for NULL, and what follows it and its spaces.
fn next_item(text: &str, delimiter: char) -> Option<(Option<String>, &str)> {
    let mut item = String::new();
    if let Some(quoted) = text.strip_prefix('"') {
        let mut characters = quoted.chars();
        loop {
            match characters.next()? {
                '"' => return Some((Some(item), characters.as_str().trim_start_matches(is_blank))),
                '\\' => item.push(characters.next()?),
                other => item.push(other),
            }
        }
    }
    let mut characters = text.chars();
    let mut kept = 0;
    let mut escaped = false;
    while !characters.as_str().starts_with(delimiter)
        && let Some(character) = characters.next()
    {
        match character {
            '"' | '{' | '}' => return None,
            '\\' => {
                item.push(characters.next()?);
                escaped = true;
            }
            other => item.push(other),
        }
        if !is_blank(character) {
            kept = item.len();
        }
    }
    item.truncate(kept);
    let null = !escaped && item.eq_ignore_ascii_case("null");
    (kept > 0).then(|| ((!null).then_some(item), characters.as_str()))
}

pub(super) fn parse_binary_array(
    mut bytes: &[u8],
    ty: &Type,
    element: &Type,
    context: &EvalContext,
) -> Result<Vec<Value>> {
    fn invalid() -> Error {
        err!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format in array")
    }
    fn word(bytes: &mut &[u8]) -> Result<i32> {
        let (word, rest) = bytes.split_first_chunk().ok_or_else(invalid)?;
        *bytes = rest;
        Ok(i32::from_be_bytes(*word))
    }
    let dimensions = word(&mut bytes)?;
    let _has_nulls = word(&mut bytes)?;
    let given = word(&mut bytes)? as u32;
    let expected = oid(element, context).0;
    if given != expected {
        bail!(DATATYPE_MISMATCH, "binary data has array element type {given} instead of expected {expected}");
    }
    let (length, lower_bound) = match dimensions {
        ..0 => return Err(invalid()),
        0 => (0, 1),
        1 => (word(&mut bytes)?, word(&mut bytes)?),
        _ => return Err(many_dimensions()),
    };
    if length > 0 && lower_bound != i32::from(matches!(ty, Type::Array(_))) {
        return Err(other_lower_bound());
    }
    let mut elements = Vec::new();
    for _ in 0..length {
        elements.push(match word(&mut bytes)? {
            -1 => Value::Null,
            size => {
                let size = usize::try_from(size).map_err(|_| invalid())?;
                parse_binary(bytes.split_off(..size).ok_or_else(invalid)?, element, context)?
            }
        });
    }
    if length < 0 || !bytes.is_empty() {
        return Err(invalid());
    }
    Ok(elements)
}

fn positions(lists: &ListArray, row: usize) -> std::ops::Range<usize> {
    lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize
}

/// Quotes what was written from `start`. `escape` gives the byte that goes before a quote or backslash.
fn quote(out: &mut Vec<u8>, start: usize, escape: fn(u8) -> u8) {
    let plain = out.split_off(start);
    out.push(b'"');
    for byte in plain {
        if matches!(byte, b'"' | b'\\') {
            out.push(escape(byte));
        }
        out.push(byte);
    }
    out.push(b'"');
}

fn needs_quotes(text: &[u8], brackets: &[u8; 2]) -> bool {
    let special = |byte: &u8| is_space(*byte) || b"\"\\,".contains(byte) || brackets.contains(byte);
    text.is_empty() || text.iter().any(special)
}

pub(super) fn array_text<'a>(
    lists: &'a ListArray,
    element: &Type,
    context: &'a EvalContext,
) -> Result<Writer<'a>> {
    let elements = ColumnOutput::text(lists.values(), element, context)?;
    let delimiter = delimiter(element) as u8;
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for (count, position) in positions(lists, row).enumerate() {
            out.extend((count > 0).then_some(delimiter));
            if elements.is_null(position) {
                out.extend_from_slice(b"NULL");
                continue;
            }
            let start = out.len();
            elements.write(position, out)?;
            if needs_quotes(&out[start..], b"{}") || out[start..].eq_ignore_ascii_case(b"null") {
                quote(out, start, |_| b'\\');
            }
        }
        out.push(b'}');
        Ok(())
    }))
}

/// Writes the bounds first, as in `[0:1]={4,5}`.
pub(super) fn zero_based_array_text<'a>(
    lists: &'a ListArray,
    element: &Type,
    context: &'a EvalContext,
) -> Result<Writer<'a>> {
    let elements = array_text(lists, element, context)?;
    Ok(Box::new(move |row, out| {
        if let Some(last) = positions(lists, row).len().checked_sub(1) {
            out.extend_from_slice(format!("[0:{last}]=").as_bytes());
        }
        elements(row, out)
    }))
}

pub(super) fn vector_text<'a>(
    lists: &'a ListArray,
    element: &Type,
    context: &'a EvalContext,
) -> Result<Writer<'a>> {
    let elements = ColumnOutput::text(lists.values(), element, context)?;
    Ok(Box::new(move |row, out| {
        positions(lists, row).enumerate().try_for_each(|(count, position)| {
            out.extend((count > 0).then_some(b' '));
            elements.write(position, out)
        })
    }))
}

pub(super) fn record_text<'a>(
    records: &'a StructArray,
    fields: &[(String, Type)],
    context: &'a EvalContext,
) -> Result<Writer<'a>> {
    let columns =
        records.columns().iter().zip(fields).map(|(column, (_, ty))| ColumnOutput::text(column, ty, context));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        out.push(b'(');
        for (count, column) in columns.iter().enumerate() {
            out.extend((count > 0).then_some(b','));
            if !column.is_null(row) {
                let start = out.len();
                column.write(row, out)?;
                if needs_quotes(&out[start..], b"()") {
                    quote(out, start, |doubled| doubled);
                }
            }
        }
        out.push(b')');
        Ok(())
    }))
}

fn write_with_length(column: &ColumnOutput<'_>, row: usize, out: &mut Vec<u8>) -> Result<()> {
    out.extend((-1_i32).to_be_bytes());
    if !column.is_null(row) {
        let start = out.len();
        column.write(row, out)?;
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

pub(super) fn array_binary<'a>(
    lists: &'a ListArray,
    element: &Type,
    lower_bound: u32,
    context: &'a EvalContext,
) -> Result<Writer<'a>> {
    let elements = ColumnOutput::binary(lists.values(), element, context)?;
    let element_oid = oid(element, context).0;
    Ok(Box::new(move |row, out| {
        let mut positions = positions(lists, row);
        let has_nulls = positions.clone().any(|position| elements.is_null(position));
        let has_dimension = !positions.is_empty() || lower_bound == 0;
        let header =
            [has_dimension.into(), has_nulls.into(), element_oid, positions.len() as u32, lower_bound];
        out.extend(header[..if has_dimension { 5 } else { 3 }].iter().flat_map(|word| word.to_be_bytes()));
        positions.try_for_each(|position| write_with_length(&elements, position, out))
    }))
}

pub(super) fn record_binary<'a>(
    records: &'a StructArray,
    fields: &[(String, Type)],
    context: &'a EvalContext,
) -> Result<Writer<'a>> {
    let typed = records.columns().iter().zip(fields);
    let columns =
        typed.map(|(column, (_, ty))| Ok((oid(ty, context).0, ColumnOutput::binary(column, ty, context)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        out.extend((columns.len() as u32).to_be_bytes());
        columns.iter().try_for_each(|(oid, column)| {
            out.extend(oid.to_be_bytes());
            write_with_length(column, row, out)
        })
    }))
}
