//! Making SQL rows from JSON objects, by matching keys to column names.

use seine_types::json::{Json, Kind};
use seine_types::{EvalContext, Result, Type, Value, bail, parse_text};

use super::{json, require, twins};
use crate::FunctionRegistry;
use crate::kernel::Row;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for (ty, name) in twins!("to_record") {
        registry
            .dynamic(name, &format!("{ty} -> record"), |row| Ok(record(row, json(row, 0), &[])?.into()))
            .stable();
    }
    for (ty, name) in twins!("to_recordset") {
        registry
            .dynamic_set(name, &format!("{ty} -> record"), |row| columns(row, json(row, 0), &[]))
            .stable();
    }
    for (ty, name) in twins!("populate_record") {
        registry
            .dynamic_with_nulls(name, &format!("anyelement, {ty} -> anyelement"), |row| match row.has(1) {
                true => Ok(record(row, json(row, 1), &row.list(0)?)?.into()),
                false => Ok(row.value(0)?.into()),
            })
            .stable();
    }
    for (ty, name) in twins!("populate_recordset") {
        registry.dynamic_set_with_nulls(name, &format!("anyelement, {ty} -> anyelement"), |row| {
            columns(row, Json::new(row.optional_text(1).unwrap_or("[]")), &row.list(0)?)
        });
    }
}

fn result_fields(row: Row<'_>) -> Result<&[(String, Type)]> {
    match row.call.result {
        Type::Record(fields) if !fields.is_empty() => Ok(fields),
        Type::Record(_) => bail!(FEATURE_NOT_SUPPORTED, "this function needs a column definition list"),
        _ => bail!(DATATYPE_MISMATCH, "the first argument must be a row"),
    }
}

fn record(row: Row<'_>, object: Json<'_>, defaults: &[Value]) -> Result<Vec<Value>> {
    fields(object, result_fields(row)?, defaults, row.call.context)
}

fn columns(row: Row<'_>, array: Json<'_>, defaults: &[Value]) -> Result<Vec<Vec<Value>>> {
    let mut columns = vec![Vec::new(); result_fields(row)?.len()];
    for object in require(array, Kind::Array, "make rows from")?.elements() {
        columns.iter_mut().zip(record(row, object, defaults)?).for_each(|(column, value)| column.push(value));
    }
    Ok(columns)
}

fn fields(
    object: Json<'_>,
    fields: &[(String, Type)],
    defaults: &[Value],
    context: &EvalContext,
) -> Result<Vec<Value>> {
    require(object, Kind::Object, "make a row from")?;
    let values = fields.iter().enumerate().map(|(position, (name, ty))| match object.member(name)? {
        Some(member) => convert(member, ty, context),
        None => Ok(defaults.get(position).cloned().into()),
    });
    values.collect()
}

fn convert(json: Json<'_>, ty: &Type, context: &EvalContext) -> Result<Value> {
    let Some(text) = json.text()? else { return Ok(Value::Null) };
    match (json.kind(), ty) {
        (_, Type::Json | Type::Jsonb) => parse_text(&json.to_text(), ty, context),
        (Kind::Array, Type::Array(element)) => {
            // The first element settles the number of dimensions.
            if json.elements().next().is_some_and(|first| first.kind() == Kind::Array) {
                bail!(FEATURE_NOT_SUPPORTED, "arrays of more than one dimension are not supported");
            }
            Ok(json
                .elements()
                .map(|each| convert(each, element, context))
                .collect::<Result<Vec<_>>>()?
                .into())
        }
        (kind, Type::Array(_)) if kind != Kind::String => {
            bail!(INVALID_TEXT_REPRESENTATION, "expected JSON array")
        }
        (Kind::Object, Type::Record(inner)) => Ok(fields(json, inner, &[], context)?.into()),
        _ => parse_text(&text, ty, context),
    }
}
