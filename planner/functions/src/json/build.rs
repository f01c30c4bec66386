//! Making JSON from SQL values. Everything is written as json, and encoded afterwards for jsonb.

use arrow::array::ArrayRef;
use seine_types::json::{JsonbEncoder, to_jsonb, write_separated, write_string, write_value};
use seine_types::{EvalContext, Result, Type, Value, bail, err};

use crate::kernel::{Cell, Row, check_length};
use crate::{FunctionRegistry, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let families = [
        ("json", ["to_json", "json_build_array", "json_build_object", "json_object"]),
        ("jsonb", ["to_jsonb", "jsonb_build_array", "jsonb_build_object", "jsonb_object"]),
    ];
    for (ty, [convert, array, object, from_texts]) in families {
        registry.dynamic(convert, &format!("anyelement -> {ty}"), to_json).stable();
        for parameters in ["", "any..."] {
            registry.scalar(array, &format!("{parameters} -> {ty}"), build_array).takes_nulls().stable();
            registry.scalar(object, &format!("{parameters} -> {ty}"), build_object).takes_nulls().stable();
        }
        for parameters in ["text[]", "text[], text[]"] {
            registry.dynamic(from_texts, &format!("{parameters} -> {ty}"), object_of_texts);
        }
    }
    for more in ["", ", bool"] {
        registry.dynamic("array_to_json", &format!("anyarray{more} -> json"), to_json).stable();
        registry.dynamic("row_to_json", &format!("record{more} -> json"), to_json).stable();
    }
}

/// Writes a scalar that is not NULL as an object's key.
pub fn write_key(key: &Value, ty: &Type, context: &EvalContext, out: &mut String) -> Result<()> {
    if matches!(ty, Type::Json | Type::Jsonb) || key.as_list().is_some() {
        bail!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json");
    }
    let start = out.len();
    write_value(key, ty, context, out)?;
    if !out[start..].starts_with('"') {
        out.insert(start, '"');
        out.push('"');
    }
    Ok(())
}

fn finish(row: Row<'_>, json: String) -> Result<Cell<'_>> {
    Ok(if *row.call.result == Type::Jsonb { to_jsonb(&json)? } else { json }.into())
}

fn to_json(row: Row<'_>) -> Result<Cell<'_>> {
    let mut out = String::new();
    let separator = if row.has(1) && row.bool(1) { ",\n " } else { "," };
    write_separated(&row.value(0)?, &row.call.types[0], separator, row.call.context, &mut out)?;
    finish(row, out)
}

/// Makes a column of either JSON type from the text that `write` appends for each row.
fn map_documents<'a>(
    call: &'a Invocation<'a>,
    mut write: impl FnMut(Row<'a>, &mut String) -> Result<()>,
) -> Result<ArrayRef> {
    let mut encoder = JsonbEncoder::default();
    let mut text = String::new();
    call.map_text(None, |row, out| {
        if matches!(call.result, Type::Json) {
            write(row, out)?;
        } else {
            text.clear();
            write(row, &mut text)?;
            encoder.encode(&text, out)?;
        }
        Ok(true)
    })
}

/// Appends an argument as a value, or with `write_key` as a key. Plain text needs no `Value` for either.
fn write_argument(
    row: Row<'_>,
    argument: usize,
    write: fn(&Value, &Type, &EvalContext, &mut String) -> Result<()>,
    out: &mut String,
) -> Result<()> {
    match &row.call.types[argument] {
        Type::Text | Type::Varchar(_) | Type::Unknown if row.has(argument) => {
            write_string(row.text(argument), out)
        }
        ty => write(&row.value(argument)?, ty, row.call.context, out)?,
    }
    check_length(out.len())
}

fn build_array(call: &Invocation<'_>) -> Result<ArrayRef> {
    map_documents(call, |row, out| {
        out.push('[');
        for argument in 0..call.types.len() {
            out.push_str(if argument > 0 { ", " } else { "" });
            write_argument(row, argument, write_value, out)?;
        }
        out.push(']');
        Ok(())
    })
}

fn build_object(call: &Invocation<'_>) -> Result<ArrayRef> {
    if !call.types.len().is_multiple_of(2) {
        let error = err!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
        return Err(error.hint("Give a key and then a value for each member."));
    }
    map_documents(call, |row, out| {
        out.push('{');
        for key in (0..call.types.len()).step_by(2) {
            if !row.has(key) {
                bail!(INVALID_PARAMETER_VALUE, "argument {}: key must not be null", key + 1);
            }
            out.push_str(if key > 0 { ", " } else { "" });
            write_argument(row, key, write_key, out)?;
            out.push_str(" : ");
            write_argument(row, key + 1, write_value, out)?;
        }
        out.push('}');
        Ok(())
    })
}

/// From one array in which keys and values alternate, or from an array of each.
fn object_of_texts(row: Row<'_>) -> Result<Cell<'_>> {
    let first = row.list(0)?;
    let (keys, values): (Vec<_>, Vec<_>) = match row.has(1) {
        true => (first.to_vec(), row.list(1)?.to_vec()),
        false => {
            (first.iter().step_by(2).cloned().collect(), first.iter().skip(1).step_by(2).cloned().collect())
        }
    };
    if keys.len() != values.len() {
        bail!(ARRAY_SUBSCRIPT_ERROR, "there must be as many keys as values");
    }
    let mut out = String::from("{");
    for (position, (key, value)) in keys.iter().zip(&values).enumerate() {
        let key = key
            .as_text()
            .ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key"))?;
        out.push_str(if position > 0 { ", " } else { "" });
        write_string(key, &mut out);
        out.push_str(" : ");
        write_value(value, &Type::Text, row.call.context, &mut out)?;
    }
    finish(row, out + "}")
}
