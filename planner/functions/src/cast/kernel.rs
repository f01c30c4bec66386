//! Converts a column from one type to another.

use std::slice;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, UInt32Array, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use seine_types::scalar::{fit_text, single_char_byte, single_char_text};
use seine_types::time::{self, DAY, fit_precision, zone};
use seine_types::{
    ColumnInput, Interval, IntervalModifier, Result, Type, bail, builtin_name, err, json, unmodified,
};

use super::{is_string, keeps_bits, number, number_rank};
use crate::kernel::{Native, output_texts};
use crate::{Invocation, Operand};

pub(super) fn run(call: &Invocation<'_>, explicit: bool) -> Result<ArrayRef> {
    use Type::*;
    let from = &call.types[0];
    let to = call.result;
    let array = &call.arguments[0].array;
    match (from, to) {
        _ if keeps_bits(from, to) => Ok(array.clone()),
        _ if number_rank(from).is_some() && number_rank(to).is_some() => number::run(call),
        (Int2, Oid | Reg(_)) => call.map_infallible(|value: i16| i64::from(value as u32)),
        (Int4, Oid | Reg(_)) => call.map_infallible(|value: i32| i64::from(value as u32)),
        (Int8, Oid | Reg(_)) => call.map(|value: i64| {
            u32::try_from(value)
                .map(i64::from)
                .map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range"))
        }),
        (Oid | Reg(_), Int4) => call.map(|oid: i64| Ok(oid as i32)),
        (Bool, Int4) => {
            let integers: Vec<_> = array.as_boolean().values().iter().map(i32::from).collect();
            Ok(i32::array(integers, call.nulls(), to))
        }
        (Int4, Bool) => call.map(|value: i32| Ok(value != 0)),
        (SingleChar, Int4) => call.map(|text: &str| Ok(i32::from(single_char_byte(text) as i8))),
        (Int4, SingleChar) => call.map(|value: i32| match i8::try_from(value) {
            Ok(byte) => Ok(single_char_text(byte as u8)),
            Err(_) => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"char\" out of range"),
        }),
        (Bool, Text | Varchar(_) | Char(_)) => {
            call.map(|value: bool| fit_text(if value { "true" } else { "false" }, to, explicit))
        }
        (Char(_), Text | Varchar(_) | Name) => {
            call.map(|text: &str| fit_text(text.trim_end_matches(' '), to, explicit))
        }
        _ if is_string(from) && is_string(to) => call.map(|text: &str| fit_text(text, to, explicit)),
        _ if is_string(to) => step(call, to_texts(call)?, &Text, to, explicit),
        (_, Array(to)) if let Some(from) = from.element() => {
            elements(call, array.as_list(), from, to, explicit)
        }
        (Record(from), Record(to)) => fields(call, array.as_struct(), from, to, explicit),
        (Geometry(_) | Geography(_) | Box2d | Box3d | Bytea, _) => super::geometry::run(call),
        (Jsonb, Json) => to_texts(call),
        (Text | Varchar(_) | Json, Jsonb) => {
            let mut encoder = json::JsonbEncoder::default();
            call.append_text(|text: &str, out| encoder.encode(text, out))
        }
        (Jsonb, Bool) => from_text(call, &|jsonb| json::scalar_text(jsonb, "boolean", "boolean")),
        (Jsonb, _) => {
            let read = Invocation { result: &Type::NUMERIC, ..*call };
            let numbers = from_text(&read, &|jsonb| json::scalar_text(jsonb, "numeric", builtin_name(to)))?;
            step(call, numbers, &Type::NUMERIC, to, explicit)
        }
        (Text | Varchar(_) | Char(_) | Name | Unknown | Json, _) => match to {
            Array(_) | Type::Interval(Some(_)) if explicit => {
                let bare = unmodified(to);
                let values = from_text(&Invocation { result: &bare, ..*call }, &|text| Ok(text))?;
                step(call, values, &bare, to, explicit)
            }
            _ => from_text(call, &|text| Ok(text)),
        },
        _ => temporal(call),
    }
}

/// Casts some other column than the call's own.
fn step(call: &Invocation<'_>, array: ArrayRef, from: &Type, to: &Type, explicit: bool) -> Result<ArrayRef> {
    let rows = array.len();
    let types = slice::from_ref(from);
    run(
        &Invocation { arguments: &[Operand::column(array)], types, result: to, rows, context: call.context },
        explicit,
    )
}

/// One of a call's arguments, cast to text.
pub(crate) fn argument_as_text(call: &Invocation<'_>, position: usize) -> Result<Operand> {
    let Operand { array, constant } = call.arguments[position].clone();
    Ok(Operand { array: step(call, array, &call.types[position], &Type::Text, false)?, constant })
}

fn to_texts(call: &Invocation<'_>) -> Result<ArrayRef> {
    output_texts(&call.arguments[0].array, &call.types[0], call.context)
}

fn from_text(call: &Invocation<'_>, prepare: &dyn Fn(&str) -> Result<&str>) -> Result<ArrayRef> {
    let mut input = ColumnInput::new(call.result, call.rows, call.context);
    for text in call.arguments[0].array.as_string_view() {
        call.context.cancel.check()?;
        match text {
            Some(text) => input.push_text(prepare(text)?.as_bytes())?,
            None => input.push_null(),
        }
    }
    input.finish()
}

/// Only the elements of rows that are present are cast: a list's buffer may hold others, which must not fail.
fn elements(
    call: &Invocation<'_>,
    lists: &ListArray,
    from: &Type,
    to: &Type,
    explicit: bool,
) -> Result<ArrayRef> {
    let offsets = lists.value_offsets();
    let range =
        |row: usize| if lists.is_null(row) { 0..0 } else { offsets[row] as u32..offsets[row + 1] as u32 };
    let present =
        take(lists.values(), &UInt32Array::from_iter_values((0..lists.len()).flat_map(range)), None)?;
    let lengths = OffsetBuffer::from_lengths((0..lists.len()).map(|row| range(row).len()));
    let values = step(call, present, from, to, explicit)?;
    Ok(Arc::new(ListArray::try_new(to.list_field(), lengths, values, lists.nulls().cloned())?))
}

fn fields(
    call: &Invocation<'_>,
    records: &StructArray,
    from: &[(String, Type)],
    to: &[(String, Type)],
    explicit: bool,
) -> Result<ArrayRef> {
    let columns = records.columns().iter().zip(from.iter().zip(to)).map(|(column, ((_, from), (_, to)))| {
        let nulls = NullBuffer::union(records.nulls(), column.nulls());
        step(call, make_array(column.to_data().into_builder().nulls(nulls).build()?), from, to, explicit)
    });
    let columns = columns.collect::<Result<_>>()?;
    let nulls = records.nulls().cloned();
    Ok(Arc::new(StructArray::try_new_with_length(Type::struct_fields(to), columns, nulls, records.len())?))
}

fn temporal(call: &Invocation<'_>) -> Result<ArrayRef> {
    use Type::{Date, Time, Timestamp, TimestampTz};
    let from = &call.types[0];
    let to = call.result;
    let session = &call.context.settings.time_zone;
    let local = |at: i64| if let TimestampTz(_) = from { zone::to_local(session, at) } else { Ok(at) };
    match (from, to) {
        (Date, Timestamp(_)) => {
            call.map_flagged(|date: i32| i64::from(date).overflowing_mul(DAY), &time::date_to_timestamp)
        }
        (Date, TimestampTz(_)) => {
            call.map(|date: i32| zone::to_instant(session, time::date_to_timestamp(date)?))
        }
        (Timestamp(_), Date) => call.map_infallible(time::timestamp_to_date),
        (TimestampTz(_), Date) => call.map(|at: i64| local(at).map(time::timestamp_to_date)),
        (Timestamp(_) | TimestampTz(_), Time(_)) => call
            .map(|at: i64| Ok(time::is_finite(at).then_some(fit_precision(local(at)?.rem_euclid(DAY), to)))),
        (Timestamp(_), TimestampTz(_)) => {
            call.map(|at: i64| Ok(fit_precision(zone::to_instant(session, at)?, to)))
        }
        (Timestamp(_) | TimestampTz(_), Timestamp(_)) => {
            call.map(|at: i64| Ok(fit_precision(local(at)?, to)))
        }
        (TimestampTz(_), TimestampTz(_)) | (Time(_), Time(_)) => {
            call.map(|at: i64| Ok(fit_precision(at, to)))
        }
        (Time(_), Type::Interval(_)) => call
            .map(|micros: i64| Ok(IntervalModifier::of(to).apply(Interval { months: 0, days: 0, micros }))),
        (Type::Interval(_), Type::Interval(_)) => {
            call.map(|span: Interval| Ok(IntervalModifier::of(to).apply(span)))
        }
        (Type::Interval(_), Time(_)) => {
            call.map(|span: Interval| Ok(fit_precision(span.micros.rem_euclid(DAY), to)))
        }
        _ => bail!(INTERNAL_ERROR, "no cast from {from:?} to {to:?}"),
    }
}
