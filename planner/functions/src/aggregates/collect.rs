//! Aggregates whose result holds all of their input: strings, arrays and JSON.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use seine_types::json::to_jsonb;
use seine_types::{Result, Type, Value, bail, err};
use serde::{Deserialize, Serialize};

use super::fold::{Buffer, Fold, Groups, byte_views};
use super::{AggregateRegistry, AggregateTag, Instance};
use crate::{check_length, json};

pub(super) fn declare(registry: &mut AggregateRegistry) {
    registry.add("string_agg", "text, text -> text", Join).keeps_rows();
    registry.add("string_agg", "bytea, bytea -> bytea", Join).keeps_rows();
    let array = Collect(|_, values| Ok(values.into()));
    registry
        .add("array_agg", "anynonarray -> anyarray", array.clone())
        .keeps_rows()
        .tag(AggregateTag::ArrayAgg);
    registry
        .add("array_agg", "anyarray -> anyarray", array)
        .keeps_rows()
        .tag(AggregateTag::ArrayAgg)
        .refine =
        Some(|_, _| bail!(FEATURE_NOT_SUPPORTED, "arrays of more than one dimension are not supported"));
    registry.add("json_agg", "anyelement -> json", Collect(json_array)).keeps_rows();
    registry.add("jsonb_agg", "anyelement -> jsonb", Collect(json_array)).keeps_rows();
    registry.add("json_object_agg", "any, any -> json", Collect(json_object)).keeps_rows();
    registry.add("jsonb_object_agg", "any, any -> jsonb", Collect(json_object)).keeps_rows();
}

/// Keeps every argument of every row, one after another. The function is given at least one row.
#[derive(Clone)]
pub(super) struct Collect(pub(super) fn(&Instance, Vec<Value>) -> Result<Value>);

impl Fold for Collect {
    type State = Vec<Value>;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Vec<Value>],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        for (row, group) in groups.valid(None) {
            for column in &columns[..call.arguments.len()] {
                states[group].push(Value::at(column, row)?);
            }
        }
        Ok(())
    }

    fn combine(&self, values: &mut Vec<Value>, later: &Vec<Value>) -> Result<()> {
        values.extend_from_slice(later);
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Vec<Value>>) -> Result<ArrayRef> {
        call.results(
            &mut states
                .into_iter()
                .map(|values| if values.is_empty() { Ok(Value::Null) } else { self.0(call, values) }),
        )
    }

    fn heap_bytes(values: &Vec<Value>) -> usize {
        let sample = values.last().map_or(0, seine_types::memory::value_bytes);
        values.capacity() * size_of::<Value>() + values.len() * sample
    }
}

fn json_result(call: &Instance, text: String) -> Result<Value> {
    check_length(text.len())?;
    Ok(if call.result == Type::Jsonb { to_jsonb(&text)? } else { text }.into())
}

fn json_array(call: &Instance, values: Vec<Value>) -> Result<Value> {
    let (ty, mut out) = (&call.arguments[0], String::from("["));
    let is_structured = matches!(ty, Type::Record(_)) || ty.element().is_some();
    for (position, value) in values.iter().enumerate() {
        if position > 0 {
            out.push_str(if is_structured && !value.is_null() { ", \n " } else { ", " });
        }
        json::write_value(value, ty, &call.context, &mut out)?;
    }
    json_result(call, out + "]")
}

fn json_object(call: &Instance, values: Vec<Value>) -> Result<Value> {
    let mut out = String::from("{ ");
    for (position, [key, value]) in values.as_chunks().0.iter().enumerate() {
        if key.is_null() {
            return Err(err!(INVALID_PARAMETER_VALUE, "field name must not be null"));
        }
        out.push_str(if position > 0 { ", " } else { "" });
        json::write_key(key, &call.arguments[0], &call.context, &mut out)?;
        out.push_str(" : ");
        json::write_value(value, &call.arguments[1], &call.context, &mut out)?;
    }
    json_result(call, out + " }")
}

#[derive(Clone)]
struct Join;

/// Every value comes after its separator, so that two states combine by appending.
#[derive(Default, Serialize, Deserialize)]
struct Joined {
    bytes: Buffer,
    first_separator_length: Option<usize>,
}

impl Fold for Join {
    type State = Joined;

    fn update(
        &self,
        _: &Instance,
        states: &mut [Joined],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let (Some(values), Some(separators)) = (byte_views(&columns[0]), byte_views(&columns[1])) else {
            bail!(INTERNAL_ERROR, "string_agg was given neither text nor bytes");
        };
        for (row, group) in groups.valid(values.nulls()) {
            let (joined, separator) =
                (&mut states[group], if separators.is_valid(row) { separators.value(row) } else { &[] });
            joined.first_separator_length.get_or_insert(separator.len());
            joined.bytes.0.extend_from_slice(separator);
            joined.bytes.0.extend_from_slice(values.value(row));
            check_length(joined.bytes.0.len())?;
        }
        Ok(())
    }

    fn combine(&self, joined: &mut Joined, later: &Joined) -> Result<()> {
        joined.first_separator_length = joined.first_separator_length.or(later.first_separator_length);
        joined.bytes.0.extend_from_slice(&later.bytes.0);
        check_length(joined.bytes.0.len())
    }

    fn finish(&self, call: &Instance, states: Vec<Joined>) -> Result<ArrayRef> {
        let results: BinaryViewArray =
            states.iter().map(|joined| Some(&joined.bytes.0[joined.first_separator_length?..])).collect();
        Ok(if call.result == Type::Bytea { Arc::new(results) } else { Arc::new(results.to_string_view()?) })
    }

    fn heap_bytes(joined: &Joined) -> usize {
        joined.bytes.0.capacity()
    }
}
