//! `generate_series`, a chunk at a time, so that a series of any length takes little memory.

use std::cmp::Ordering;
use std::iter;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use seine_types::time::interval::shift;
use seine_types::{Decimal, Interval, Result, Type, Value, bail};

use crate::kernel::Native;
use crate::time::zone_of;
use crate::{FunctionRegistry, Invocation, SetBatch, SetRows};

const CHUNK_ROWS: usize = 8192;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for count in [2, 3] {
        let signature = |ty: &str| format!("{} -> {ty}", vec![ty; count].join(", "));
        for ty in ["int4", "int8"] {
            let function =
                registry.set("generate_series", &signature(ty), integers).row_estimate(estimate_rows);
            function.set_batches = Some(Arc::new(short_series));
        }
        registry.set("generate_series", &signature("numeric"), numerics).row_estimate(estimate_rows);
    }
    registry
        .set("generate_series", "timestamp, timestamp, interval -> timestamp", timestamps)
        .row_estimate(estimate_rows);
    registry
        .set("generate_series", "timestamptz, timestamptz, interval -> timestamptz", timestamps)
        .row_estimate(estimate_rows)
        .stable();
}

/// Known only between two constant integers.
fn estimate_rows(arguments: &[Option<&Value>]) -> Option<f64> {
    let [Some(first), Some(last)] = arguments else { return None };
    Some(last.as_int()? as f64 - first.as_int()? as f64 + 1.0)
}

/// None if one is NULL.
fn arguments(call: &Invocation<'_>) -> Result<Option<Vec<Value>>> {
    let values = call.arguments.iter().map(|argument| argument.value(0)).collect::<Result<Vec<_>>>()?;
    Ok((!values.iter().any(Value::is_null)).then_some(values))
}

/// How a value compares with the end once the series has passed it.
fn past_end(step: Ordering) -> Result<Ordering> {
    if step.is_eq() {
        bail!(INVALID_PARAMETER_VALUE, "step size cannot equal zero");
    }
    Ok(step)
}

fn series_length(start: i64, end: i64, step: i64) -> Result<u128> {
    let is_empty = start.cmp(&end) == past_end(step.cmp(&0))?;
    Ok(if is_empty { 0 } else { u128::from(start.abs_diff(end) / step.unsigned_abs()) + 1 })
}

/// Takes rows up to the first whose series is longer than a chunk.
fn short_series(call: &Invocation<'_>) -> Result<SetBatch> {
    let rows = CHUNK_ROWS.min(call.rows);
    let mut arguments = Vec::new();
    for argument in call.arguments {
        let array = argument.array.slice(0, if argument.constant { 1 } else { rows });
        arguments.push(cast(&array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone());
    }
    let nulls = call.nulls();
    let mut lengths = Vec::new();
    let mut values = Vec::new();
    for row in 0..rows {
        let argument = |position: usize| {
            arguments.get(position).map_or(1, |values| values[call.arguments[position].index(row)])
        };
        let [start, end, step] = [0, 1, 2].map(argument);
        let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let length = if is_null { 0 } else { series_length(start, end, step)? };
        if length > CHUNK_ROWS as u128 || values.len() >= SetBatch::FULL_ROWS {
            break;
        }
        lengths.push(length as usize);
        values.extend((0..length as i64).map(|steps| start.wrapping_add(step.wrapping_mul(steps))));
    }
    let column = match call.result {
        Type::Int4 => i32::array(values.into_iter().map(|value| value as i32).collect(), None, call.result),
        _ => i64::array(values, None, call.result),
    };
    Ok(SetBatch { lengths, columns: vec![column] })
}

fn integers(call: &Invocation<'_>) -> Result<SetRows> {
    let Some(values) = arguments(call)? else { return Ok(Box::new(iter::empty())) };
    let [mut next, end, step] =
        [0, 1, 2].map(|position| values.get(position).and_then(Value::as_int).unwrap_or(1));
    let mut left = series_length(next, end, step)?;
    let ty = call.result.clone();
    Ok(Box::new(iter::from_fn(move || {
        let rows = left.min(CHUNK_ROWS as u128) as usize;
        let first = next;
        let value = |row: usize| first.wrapping_add(step.wrapping_mul(row as i64));
        (next, left) = (value(rows), left - rows as u128);
        let chunk = match ty {
            Type::Int4 => i32::array((0..rows).map(|row| value(row) as i32).collect(), None, &ty),
            _ => i64::array((0..rows).map(value).collect(), None, &ty),
        };
        (rows > 0).then(|| Ok(vec![chunk]))
    })))
}

fn chunks(mut values: impl Iterator<Item = Result<Value>> + Send + 'static, ty: &Type) -> SetRows {
    let layout = ty.layout();
    Box::new(iter::from_fn(move || match values.by_ref().take(CHUNK_ROWS).collect::<Result<Vec<_>>>() {
        Ok(chunk) if chunk.is_empty() => None,
        chunk => Some(chunk.and_then(|chunk| Ok(vec![Value::array(&layout, &chunk)?]))),
    }))
}

fn numerics(call: &Invocation<'_>) -> Result<SetRows> {
    let Some(values) = arguments(call)? else { return Ok(Box::new(iter::empty())) };
    let read = |position: usize, role: &str| match values.get(position) {
        None => Ok(Decimal::from(1)),
        Some(value) => match Decimal::from_value(value, &call.types[position])? {
            Decimal::NaN => bail!(INVALID_PARAMETER_VALUE, "{role} cannot be NaN"),
            number if !number.is_finite() => bail!(INVALID_PARAMETER_VALUE, "{role} cannot be infinity"),
            number => Ok(number),
        },
    };
    let start = read(0, "start value")?;
    let end = read(1, "stop value")?;
    let step = read(2, "step size")?;
    let past = past_end(step.signum().cmp(&0))?;
    let ty = call.result.clone();
    let series = iter::successors(Some(start), move |number| Some(number + &step));
    Ok(chunks(
        series.take_while(move |number| number.cmp(&end) != past).map(move |n| n.to_value(&ty)),
        call.result,
    ))
}

fn timestamps(call: &Invocation<'_>) -> Result<SetRows> {
    let Some([Value::Int(start), Value::Int(end), Value::Bytes(step)]) =
        arguments(call)?.and_then(|values| <[_; 3]>::try_from(values).ok())
    else {
        return Ok(Box::new(iter::empty()));
    };
    let step = Interval::from_bytes(&step)?;
    let zone = zone_of(call).cloned();
    let past = past_end(step.span_micros().cmp(&0))?;
    let series =
        iter::successors(Some(Ok(start)), move |at| Some(shift(*at.as_ref().ok()?, step, zone.as_ref())));
    let series = series.take_while(move |at| !at.as_ref().is_ok_and(|at| at.cmp(&end) == past));
    Ok(chunks(series.map(|at| at.map(Value::Int)), call.result))
}
