//! Functions and operators on arrays, which have one dimension. Subscripts start at 1, but at 0 in
//! the catalogs' vectors.

mod edit;
mod search;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::compute::{is_null, nullif, take};
use seine_types::{Error, Result, Type, Value, bail, err};

use crate::kernel::{Cell, List, Output, Row, output_texts};
use crate::{FunctionRegistry, FunctionTag, Invocation, SetBatch};

/// The most elements that a function may make from nothing.
const MAX_FILLED_ELEMENTS: i64 = 1 << 24;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.in_constant_time(declare_shape);
    edit::declare(registry);
    declare_assignments(registry);
    search::declare(registry);
    registry.batched_set("unnest", "anyarray -> anyelement", unnest).tag(FunctionTag::Unnest);
    for signature in ["anyarray, int4 -> int4", "anyarray, int4, bool -> int4"] {
        registry.dynamic_set("generate_subscripts", signature, |row| {
            let mut subscripts: Vec<_> =
                bounds(row).into_iter().flat_map(|(lower, upper)| lower..=upper).map(Value::Int).collect();
            if row.has(2) && row.bool(2) {
                subscripts.reverse();
            }
            Ok(vec![subscripts])
        });
    }
    registry.scalar("array_to_string", "anyarray, text -> text", to_string).stable();
    registry.scalar("array_to_string", "anyarray, text, text -> text", to_string).takes_nulls().stable();
}

fn declare_shape(registry: &mut FunctionRegistry) {
    registry
        .scalar("array_subscript", "anyarray, int4 -> anyelement", subscript)
        .tag(crate::FunctionTag::ArraySubscript);
    registry.scalar("cardinality", "anyarray -> int4", kernel!(|list: List| Ok(list.len() as i32)));
    registry.scalar("array_ndims", "anyarray -> int4", |call| map_bounds(call, |_, _| 1));
    registry.scalar("array_dims", "anyarray -> text", |call| {
        map_bounds(call, |lower, upper| format!("[{lower}:{upper}]"))
    });
    let of_dimension = "anyarray, int4 -> int4";
    registry.scalar("array_length", of_dimension, |call| map_bounds(call, |lower, upper| upper - lower + 1));
    registry.scalar("array_lower", of_dimension, |call| map_bounds(call, |lower, _| lower));
    registry.scalar("array_upper", of_dimension, |call| map_bounds(call, |_, upper| upper));
}

fn declare_assignments(registry: &mut FunctionRegistry) {
    registry.dynamic_with_nulls("array_assign", "anyarray, int4, anyelement -> anyarray", assign);
    registry.dynamic_with_nulls(
        "array_assign_slice",
        "anyarray, int4, int4, anyarray -> anyarray",
        assign_slice,
    );
    for signature in ["anyelement, int4[] -> anyarray", "anyelement, int4[], int4[] -> anyarray"] {
        registry.dynamic_with_nulls("array_fill", signature, fill);
    }
}

fn lower_bound(ty: &Type) -> i64 {
    i64::from(matches!(ty, Type::Array(_)))
}

/// The elements that a column of arrays uses, and the position of the first. Its buffer may hold others.
fn used_elements(lists: &ListArray) -> (usize, ArrayRef) {
    let first = lists.value_offsets()[0] as usize;
    (first, lists.values().slice(first, lists.value_offsets()[lists.len()] as usize - first))
}

/// The first and last subscripts in a dimension, if there is one. An empty array has no dimensions, but an
/// empty vector has.
#[inline]
fn bounds_of(length: usize, lower: i32, dimension: i32) -> Option<(i32, i32)> {
    ((length > 0 || lower == 0) && dimension == 1).then_some((lower, lower + length as i32 - 1))
}

fn bounds(row: Row<'_>) -> Option<(i64, i64)> {
    let found = bounds_of(row.list_length(0), lower_bound(&row.call.types[0]) as i32, row.int(1) as i32);
    found.map(|(lower, upper)| (lower.into(), upper.into()))
}

fn map_bounds<R: Output>(call: &Invocation<'_>, compute: impl Fn(i32, i32) -> R) -> Result<ArrayRef> {
    let lower = lower_bound(&call.types[0]) as i32;
    call.map(|(list, dimension): (List, Option<i32>)| {
        Ok(bounds_of(list.len(), lower, dimension.unwrap_or(1)).map(|(lower, upper)| compute(lower, upper)))
    })
}

fn subscript(call: &Invocation<'_>) -> Result<ArrayRef> {
    let lower = lower_bound(&call.types[0]);
    let sources = Invocation { result: &Type::Int4, ..*call }.map(|(list, subscript): (List, i32)| {
        let place = i64::from(subscript) - lower;
        Ok((0..list.len() as i64).contains(&place).then(|| list.start as i32 + place as i32))
    })?;
    Ok(take(call.arguments[0].array.as_list::<i32>().values(), &sources, None)?)
}

fn unnest(call: &Invocation<'_>) -> Result<SetBatch> {
    let arrays = call.arguments[0].array.as_list::<i32>();
    let offsets = arrays.value_offsets();
    let range_at = |row: usize| {
        let at = call.arguments[0].index(row);
        offsets[at] as u32..offsets[at + usize::from(arrays.is_valid(at))] as u32
    };
    let mut lengths = Vec::new();
    let mut rows = 0;
    let start = range_at(0).start as usize;
    let mut is_contiguous = true;
    for range in (0..call.rows).map(range_at) {
        is_contiguous &= range.start as usize == start + rows;
        lengths.push(range.len());
        rows += range.len();
        if rows >= SetBatch::FULL_ROWS {
            break;
        }
    }
    let elements = if is_contiguous {
        arrays.values().slice(start, rows)
    } else {
        take(arrays.values(), &UInt32Array::from_iter_values((0..lengths.len()).flat_map(range_at)), None)?
    };
    let columns = match call.result {
        Type::Record(fields) => {
            (0..fields.len()).map(|position| field(&elements, position)).collect::<Result<_>>()?
        }
        _ => vec![elements],
    };
    Ok(SetBatch { lengths, columns })
}

/// NULL elements are left out, unless there is a text for them.
fn to_string(call: &Invocation<'_>) -> Result<ArrayRef> {
    let (first, elements) = used_elements(call.arguments[0].array.as_list());
    let texts = output_texts(&elements, call.types[0].element().unwrap_or(&call.types[0]), call.context)?;
    let texts = texts.as_string_view();
    call.map_text(None, |(list, separator, null): (Option<List>, Option<&str>, Option<&str>), out| {
        let Some((list, separator)) = list.zip(separator) else { return Ok(false) };
        let start = out.len();
        let parts = (list.start - first..list.end - first)
            .filter_map(|position| if texts.is_valid(position) { Some(texts.value(position)) } else { null });
        for (count, part) in parts.enumerate() {
            call.make_room(out, start, separator.len() + part.len())?;
            if count > 0 {
                out.push_str(separator);
            }
            out.push_str(part);
        }
        Ok(true)
    })
}

fn checked_count(count: i64) -> Result<usize> {
    if !(0..=MAX_FILLED_ELEMENTS).contains(&count) {
        bail!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed ({MAX_FILLED_ELEMENTS})");
    }
    Ok(count as usize)
}

fn other_lower_bound() -> Error {
    err!(FEATURE_NOT_SUPPORTED, "arrays whose subscripts do not start at 1 are not supported")
}

/// `array[subscript] = element`, which fills any gap with NULLs.
fn assign(row: Row<'_>) -> Result<Cell<'_>> {
    let mut elements = row.list(0)?.to_vec();
    let subscript = match row.optional_int(1) {
        None => bail!(NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null"),
        Some(subscript) if subscript < 1 || (subscript > 1 && elements.is_empty()) => {
            return Err(other_lower_bound());
        }
        Some(subscript) => checked_count(subscript)?,
    };
    elements.resize(subscript.max(elements.len()), Value::Null);
    elements[subscript - 1] = row.value(2)?;
    Ok(elements.into())
}

/// `array[low:high] = elements`. Elements beyond the slice's length are left out.
fn assign_slice(row: Row<'_>) -> Result<Cell<'_>> {
    let (Some(low), Some(high)) = (row.optional_int(1), row.optional_int(2)) else {
        bail!(NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null");
    };
    let mut elements = row.list(0)?.to_vec();
    let new = row.list(3)?;
    if !row.has(3) {
        return Ok(row.has(0).then_some(elements).into());
    }
    let from_start = low == i64::from(i32::MIN);
    let to_end = high == i64::from(i32::MAX);
    if elements.is_empty() && (from_start || to_end) {
        bail!(ARRAY_SUBSCRIPT_ERROR, "array slice subscript must provide both boundaries");
    }
    let low = if from_start { 1 } else { low };
    let high = if to_end { elements.len() as i64 } else { high };
    if high < low {
        bail!(ARRAY_SUBSCRIPT_ERROR, "upper bound cannot be less than lower bound");
    }
    if low < 1 || (low > 1 && elements.is_empty()) {
        return Err(other_lower_bound());
    }
    let slice = low as usize - 1..checked_count(high)?;
    let Some(new) = new.get(..slice.len()) else { bail!(ARRAY_SUBSCRIPT_ERROR, "source array too small") };
    elements.resize(slice.end.max(elements.len()), Value::Null);
    elements[slice].clone_from_slice(new);
    Ok(elements.into())
}

fn fill(row: Row<'_>) -> Result<Cell<'_>> {
    for argument in 1..row.call.arguments.len() {
        if !row.has(argument) || row.list(argument)?.iter().any(Value::is_null) {
            bail!(NULL_VALUE_NOT_ALLOWED, "dimensions and lower bounds cannot be null");
        }
    }
    if row.has(2) && row.list_length(2) != row.list_length(1) {
        bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
    }
    if row.has(2) && row.list(2)?.iter().any(|lower| *lower != Value::Int(1)) {
        return Err(other_lower_bound());
    }
    match *row.list(1)? {
        [] => Ok(Vec::<Value>::new().into()),
        [Value::Int(count)] => Ok(vec![row.value(0)?; checked_count(count)?].into()),
        _ => bail!(FEATURE_NOT_SUPPORTED, "arrays of more than one dimension are not supported"),
    }
}

/// One field of each record; NULL where the record is.
pub fn field(records: &ArrayRef, index: usize) -> Result<ArrayRef> {
    let column = records.as_struct().column(index);
    Ok(if records.null_count() == 0 { column.clone() } else { nullif(column, &is_null(records)?)? })
}
