//! Making JSON from SQL values. Everything is written as json, and normalised afterwards for jsonb.

use seine_types::json::{normalize, write_separated, write_string, write_value};
use seine_types::{EvalContext, Result, Type, Value, bail, err};

use crate::FunctionRegistry;
use crate::kernel::{Cell, Row};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let families = [
        ("json", ["to_json", "json_build_array", "json_build_object", "json_object"]),
        ("jsonb", ["to_jsonb", "jsonb_build_array", "jsonb_build_object", "jsonb_object"]),
    ];
    for (ty, [convert, array, object, from_texts]) in families {
        registry.dynamic(convert, &format!("anyelement -> {ty}"), to_json).stable();
        for parameters in ["", "any..."] {
            registry.dynamic_with_nulls(array, &format!("{parameters} -> {ty}"), build_array).stable();
            registry.dynamic_with_nulls(object, &format!("{parameters} -> {ty}"), build_object).stable();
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
    Ok(if *row.call.result == Type::Jsonb { normalize(&json)? } else { json }.into())
}

fn to_json(row: Row<'_>) -> Result<Cell<'_>> {
    let mut out = String::new();
    let separator = if row.has(1) && row.bool(1) { ",\n " } else { "," };
    write_separated(&row.value(0)?, &row.call.types[0], separator, row.call.context, &mut out)?;
    finish(row, out)
}

fn build_array(row: Row<'_>) -> Result<Cell<'_>> {
    let mut out = String::from("[");
    for (argument, ty) in row.call.types.iter().enumerate() {
        out.push_str(if argument > 0 { ", " } else { "" });
        write_value(&row.value(argument)?, ty, row.call.context, &mut out)?;
    }
    finish(row, out + "]")
}

fn build_object(row: Row<'_>) -> Result<Cell<'_>> {
    let (pairs, []) = row.call.types.as_chunks() else {
        let error = err!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
        return Err(error.hint("Give a key and then a value for each member."));
    };
    let mut out = String::from("{");
    for (pair, [key_type, value_type]) in pairs.iter().enumerate() {
        if !row.has(2 * pair) {
            bail!(INVALID_PARAMETER_VALUE, "argument {}: key must not be null", 2 * pair + 1);
        }
        out.push_str(if pair > 0 { ", " } else { "" });
        write_key(&row.value(2 * pair)?, key_type, row.call.context, &mut out)?;
        out.push_str(" : ");
        write_value(&row.value(2 * pair + 1)?, value_type, row.call.context, &mut out)?;
    }
    finish(row, out + "}")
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
