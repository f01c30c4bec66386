//! Aggregates whose result holds all of their input: strings, arrays and JSON.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ListArray, NullBufferBuilder, PrimitiveArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use seine_types::json::to_jsonb;
use seine_types::{Result, Type, Value, bail, err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fold::{self, Accumulator, Buffer, Fold, Groups, byte_views};
use super::{AggregateRegistry, AggregateTag, Instance};
use crate::{check_length, json};

pub(super) fn declare(registry: &mut AggregateRegistry) {
    registry.add("string_agg", "text, text -> text", Join).keeps_rows();
    registry.add("string_agg", "bytea, bytea -> bytea", Join).keeps_rows();
    registry
        .add_custom("array_agg", "anynonarray -> anyarray", Box::new(|call| Ok(start_array(call))))
        .keeps_rows()
        .tag(AggregateTag::ArrayAgg);
    registry
        .add_custom("array_agg", "anyarray -> anyarray", Box::new(|call| Ok(start_array(call))))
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

fn start_array(call: &Arc<Instance>) -> Box<dyn Accumulator> {
    match call.arguments[0].layout() {
        DataType::Int16 => fold::start(CollectNumbers::<Int16Type>(PhantomData), call),
        DataType::Int32 => fold::start(CollectNumbers::<Int32Type>(PhantomData), call),
        DataType::Int64 => fold::start(CollectNumbers::<Int64Type>(PhantomData), call),
        DataType::Float32 => fold::start(CollectNumbers::<Float32Type>(PhantomData), call),
        DataType::Float64 => fold::start(CollectNumbers::<Float64Type>(PhantomData), call),
        DataType::Decimal128(..) => fold::start(CollectNumbers::<Decimal128Type>(PhantomData), call),
        _ => fold::start(Collect(|_, values| Ok(values.into())), call),
    }
}

/// `array_agg` of values of a fixed width.
struct CollectNumbers<T>(PhantomData<fn() -> T>);

#[derive(Default, Serialize, Deserialize)]
struct Numbers<N> {
    values: Vec<N>,
    null_positions: Vec<usize>,
}

impl<T: ArrowPrimitiveType<Native: Serialize + DeserializeOwned>> Fold for CollectNumbers<T> {
    type State = Numbers<T::Native>;

    fn update(
        &self,
        _: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let column = columns[0].as_primitive::<T>();
        for (row, &value) in column.values().iter().enumerate() {
            let numbers = &mut states[groups.of(row)];
            if column.is_null(row) {
                numbers.null_positions.push(numbers.values.len());
            }
            numbers.values.push(value);
        }
        Ok(())
    }

    fn combine(&self, numbers: &mut Self::State, later: &Self::State) -> Result<()> {
        numbers
            .null_positions
            .extend(later.null_positions.iter().map(|position| numbers.values.len() + position));
        numbers.values.extend_from_slice(&later.values);
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        let DataType::List(field) = call.result.layout() else {
            bail!(INTERNAL_ERROR, "array_agg gives no array")
        };
        let count: usize = states.iter().map(|numbers| numbers.values.len()).sum();
        if i32::try_from(count).is_err() {
            bail!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed");
        }
        let offsets = OffsetBuffer::from_lengths(states.iter().map(|numbers| numbers.values.len()));
        let has_rows = states.iter().map(|numbers| !numbers.values.is_empty()).collect();
        let mut values = Vec::with_capacity(count);
        let mut valid = NullBufferBuilder::new(count);
        for numbers in states {
            valid.append_n_non_nulls(numbers.values.len());
            numbers.null_positions.iter().for_each(|position| valid.set_bit(values.len() + position, false));
            values.extend(numbers.values);
        }
        let values =
            PrimitiveArray::<T>::new(values.into(), valid.finish()).with_data_type(field.data_type().clone());
        Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(values), Some(has_rows))?))
    }

    fn heap_bytes(numbers: &Self::State) -> usize {
        numbers.values.capacity() * size_of::<T::Native>()
            + numbers.null_positions.capacity() * size_of::<usize>()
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
            let joined = &mut states[group];
            let separator = if separators.is_valid(row) { separators.value(row) } else { &[] };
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
