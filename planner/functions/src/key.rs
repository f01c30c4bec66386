//! Keys for every type that can be compared: flat arrays whose plain order is PostgreSQL's.
//!
//! Storage makes the keys of the simple types. An enum's key is its label's place, and that of a
//! jsonb, array or record is a string of bytes, built from its parts' keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, ListArray, StructArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashMap;
use seine_types::{EvalContext, Result, Type, bail, bare_name, enum_labels, json};

/// A flat array whose Arrow order and equality are PostgreSQL's for these values.
pub fn keys(ty: &Type, values: &ArrayRef, context: &EvalContext) -> Result<ArrayRef> {
    match ty {
        Type::Json | Type::Void => {
            bail!(
                UNDEFINED_FUNCTION,
                "could not identify an equality operator for type {}",
                bare_name(ty, context)
            )
        }
        Type::Enum(oid) => {
            let labels = enum_labels(*oid, context)?.iter();
            let places: HashMap<i64, i64> = labels.map(|label| label.oid.0.into()).zip(0..).collect();
            let place = |label| places.get(&label).copied().unwrap_or(-1);
            Ok(Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(place)))
        }
        Type::Jsonb => {
            let texts = values.as_string_view();
            byte_keys(values, &|row, key| json::sort_key(texts.value(row), key))
        }
        Type::Record(fields) => record_keys(values.as_struct(), fields, context),
        _ if let Some(element) = ty.element() => array_keys(values.as_list(), element, context),
        _ => ty.keys(values),
    }
}

pub fn key_layout(ty: &Type) -> DataType {
    ty.key_type().map_or(DataType::BinaryView, |key| key.layout())
}

/// Whether `keys` gives its input back.
pub fn is_own_key(ty: &Type) -> bool {
    match ty {
        Type::Float4 | Type::Float8 | Type::Enum(_) => false,
        Type::Numeric(form) => form.fixed_scale().is_some(),
        _ => ty.key_type().as_ref() == Some(ty),
    }
}

/// Whether values can be compared, sorted and grouped. json cannot.
pub fn has_keys(ty: &Type) -> bool {
    match ty {
        Type::Json | Type::Void => false,
        Type::Array(element) | Type::ZeroBasedArray(element) => has_keys(element),
        Type::Record(fields) => fields.iter().all(|(_, field)| has_keys(field)),
        _ => true,
    }
}

fn byte_keys(values: &dyn Array, write: &dyn Fn(usize, &mut Vec<u8>) -> Result<()>) -> Result<ArrayRef> {
    let mut keys = BinaryViewBuilder::with_capacity(values.len());
    let mut key = Vec::new();
    for row in 0..values.len() {
        if values.is_null(row) {
            keys.append_null();
            continue;
        }
        key.clear();
        write(row, &mut key)?;
        keys.try_append_value(&key)?;
    }
    Ok(Arc::new(keys.finish()))
}

/// Arrow's row form, in which no value begins another. NULL parts are equal, and above all others.
fn part_keys(ty: &Type, parts: &ArrayRef, context: &EvalContext) -> Result<Rows> {
    let field =
        SortField::new_with_options(key_layout(ty), SortOptions { descending: false, nulls_first: false });
    Ok(RowConverter::new(vec![field])?.convert_columns(&[keys(ty, parts, context)?])?)
}

fn array_keys(lists: &ListArray, element: &Type, context: &EvalContext) -> Result<ArrayRef> {
    let offsets = lists.value_offsets();
    let first = offsets[0] as usize;
    let end = offsets[lists.len()] as usize;
    let elements = part_keys(element, &lists.values().slice(first, end - first), context)?;
    byte_keys(lists, &|row, key| {
        (offsets[row]..offsets[row + 1]).for_each(|at| key.extend(elements.row(at as usize - first).data()));
        Ok(())
    })
}

fn record_keys(records: &StructArray, fields: &[(String, Type)], context: &EvalContext) -> Result<ArrayRef> {
    let columns =
        records.columns().iter().zip(fields).map(|(column, (_, ty))| part_keys(ty, column, context));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    byte_keys(records, &|row, key| {
        columns.iter().for_each(|column| key.extend(column.row(row).data()));
        Ok(())
    })
}
