//! Functions and operators on arrays, which have one dimension. Subscripts start at 1, but at 0 in
//! the catalogs' vectors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{is_null, nullif, take};
use foldhash::HashSet;
use seine_types::{Error, Result, Type, Value, bail, err, name, to_text};

use crate::kernel::{Cell, Row};
use crate::{FunctionRegistry, Invocation, SetRows, has_keys, is_own_key, keys};

/// The most elements that a function may make from nothing.
const MAX_FILLED_ELEMENTS: i64 = 1 << 24;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    declare_shape(registry);
    declare_edits(registry);
    declare_searches(registry);
    registry.scalar("array_subscript", "anyarray, int4 -> anyelement", subscript);
    registry
        .dynamic("array_slice", "anyarray, int4, int4 -> anyarray", |row| {
            let elements = row.list(0)?;
            let lower = lower_bound(&row.call.types[0]);
            let place = |subscript: i64| (subscript - lower).clamp(0, elements.len() as i64) as usize;
            Ok(elements.get(place(row.int(1))..place(row.int(2) + 1)).unwrap_or_default().to_vec().into())
        })
        .refine(|arguments, declared| {
            Ok(arguments[0].ty.element().map_or(declared, |element| Type::array_of(element.clone())))
        });
    registry.set("unnest", "anyarray -> anyelement", unnest);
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
    registry.dynamic("array_to_string", "anyarray, text -> text", to_string).stable();
    registry.dynamic_with_nulls("array_to_string", "anyarray, text, text -> text", to_string).stable();
}

fn declare_shape(registry: &mut FunctionRegistry) {
    registry.dynamic("cardinality", "anyarray -> int4", |row| Ok(row.list_length(0).into()));
    registry.dynamic("array_ndims", "anyarray -> int4", |row| Ok(bounds(row).map(|_| 1i64).into()));
    registry.dynamic("array_dims", "anyarray -> text", |row| {
        Ok(bounds(row).map(|(lower, upper)| format!("[{lower}:{upper}]")).into())
    });
    let of_dimension = "anyarray, int4 -> int4";
    registry.dynamic("array_length", of_dimension, |row| {
        Ok(bounds(row).map(|(lower, upper)| upper - lower + 1).into())
    });
    registry.dynamic("array_lower", of_dimension, |row| Ok(bounds(row).map(|(lower, _)| lower).into()));
    registry.dynamic("array_upper", of_dimension, |row| Ok(bounds(row).map(|(_, upper)| upper).into()));
}

fn declare_edits(registry: &mut FunctionRegistry) {
    for name in ["||", "array_append"] {
        registry
            .dynamic_with_nulls(name, "anycompatiblearray, anycompatible -> anycompatiblearray", |row| {
                Ok([&*row.list(0)?, &[row.value(1)?]].concat().into())
            })
            .infallible();
    }
    for name in ["||", "array_prepend"] {
        registry
            .dynamic_with_nulls(name, "anycompatible, anycompatiblearray -> anycompatiblearray", |row| {
                Ok([&[row.value(0)?], &*row.list(1)?].concat().into())
            })
            .infallible();
    }
    for name in ["||", "array_cat"] {
        registry
            .dynamic_with_nulls(name, "anycompatiblearray, anycompatiblearray -> anycompatiblearray", |row| {
                Ok((row.has(0) || row.has(1)).then_some([row.list(0)?, row.list(1)?].concat()).into())
            })
            .infallible();
    }
    registry.dynamic_with_nulls(
        "array_remove",
        "anycompatiblearray, anycompatible -> anycompatiblearray",
        |row| {
            let elements = row.list(0)?;
            let kept = elements.iter().zip(equal_to_second(row)?).filter(|(_, equal)| !equal);
            Ok(row.has(0).then(|| kept.map(|(element, _)| element.clone()).collect::<Vec<_>>()).into())
        },
    );
    registry.dynamic_with_nulls(
        "array_replace",
        "anycompatiblearray, anycompatible, anycompatible -> anycompatiblearray",
        |row| {
            let elements = row.list(0)?;
            let new = row.value(2)?;
            let replaced =
                elements.iter().zip(equal_to_second(row)?).map(|(old, equal)| if equal { &new } else { old });
            Ok(row.has(0).then(|| replaced.cloned().collect::<Vec<_>>()).into())
        },
    );
    registry.dynamic("trim_array", "anyarray, int4 -> anyarray", |row| {
        let elements = row.list(0)?;
        match usize::try_from(row.int(1)).ok().and_then(|dropped| elements.len().checked_sub(dropped)) {
            Some(kept) => Ok(elements[..kept].to_vec().into()),
            None => bail!(
                ARRAY_SUBSCRIPT_ERROR,
                "number of elements to trim must be between 0 and {}",
                elements.len()
            ),
        }
    });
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

fn declare_searches(registry: &mut FunctionRegistry) {
    let test = "anyarray, anyarray -> bool";
    registry.dynamic("@>", test, |row| Ok(found_in(row, 1, 0)?.all(|found| found).into()));
    registry.dynamic("<@", test, |row| Ok(found_in(row, 0, 1)?.all(|found| found).into()));
    registry.dynamic("&&", test, |row| Ok(found_in(row, 0, 1)?.any(|found| found).into()));
    for more in ["", ", int4"] {
        registry.dynamic_with_nulls(
            "array_position",
            &format!("anycompatiblearray, anycompatible{more} -> int4"),
            |row| {
                if row.has(0) && row.call.arguments.len() > 2 && !row.has(2) {
                    bail!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null");
                }
                Ok(positions(row)?
                    .find(|&position| row.optional_int(2).is_none_or(|first| position >= first))
                    .into())
            },
        );
    }
    registry.dynamic_with_nulls("array_positions", "anycompatiblearray, anycompatible -> int4[]", |row| {
        Ok(row.has(0).then_some(positions(row)?.map(Value::Int).collect::<Vec<_>>()).into())
    });
}

fn lower_bound(ty: &Type) -> i64 {
    i64::from(matches!(ty, Type::Array(_)))
}

fn element_type<'a>(row: Row<'a>, argument: usize) -> &'a Type {
    let ty = &row.call.types[argument];
    ty.element().unwrap_or(ty)
}

/// The first and last subscripts in the dimension that the second argument names, if there is one.
/// An empty array has no dimensions, but an empty vector has.
fn bounds(row: Row<'_>) -> Option<(i64, i64)> {
    let length = row.list_length(0) as i64;
    let lower = lower_bound(&row.call.types[0]);
    ((length > 0 || lower == 0) && row.optional_int(1).unwrap_or(1) == 1)
        .then_some((lower, lower + length - 1))
}

fn subscript(call: &Invocation<'_>) -> Result<ArrayRef> {
    let arrays = call.arguments[0].array.as_list::<i32>();
    let lower = lower_bound(&call.types[0]);
    let sources = Invocation { result: &Type::Int4, ..*call }.map(|(row, subscript): (Row<'_>, i32)| {
        let (_, array) = row.slot(0);
        let place = i64::from(subscript) - lower;
        let is_inside = (0..arrays.value_length(array).into()).contains(&place);
        Ok(is_inside.then(|| arrays.value_offsets()[array] + place as i32))
    })?;
    Ok(take(arrays.values(), &sources, None)?)
}

fn unnest(call: &Invocation<'_>) -> Result<SetRows> {
    let elements = call.arguments[0].array.as_list::<i32>().iter().flatten();
    let columns = elements.map(|elements| match call.result {
        Type::Record(fields) => (0..fields.len()).map(|position| field(&elements, position)).collect(),
        _ => Ok(vec![elements]),
    });
    Ok(Box::new(columns.collect::<Vec<_>>().into_iter()))
}

fn to_string(row: Row<'_>) -> Result<Cell<'_>> {
    let Some(separator) = row.optional_text(1).filter(|_| row.has(0)) else { return Ok(Cell::NULL) };
    let elements = row.list(0)?;
    let parts = elements.iter().filter_map(|element| match element {
        Value::Null => row.optional_text(2).map(|null| Ok(null.to_owned())),
        _ => Some(to_text(element, element_type(row, 0), row.call.context)),
    });
    Ok(parts.collect::<Result<Vec<_>>>()?.join(separator).into())
}

fn keys_of(row: Row<'_>, ty: &Type, values: Arc<[Value]>) -> Result<Arc<[Value]>> {
    if !has_keys(ty) {
        bail!(
            UNDEFINED_FUNCTION,
            "could not identify an equality operator for type {}",
            name(ty, row.call.context)
        );
    }
    if is_own_key(ty) {
        return Ok(values);
    }
    Ok(Value::all(&keys(ty, &Value::array(&ty.layout(), &*values)?, row.call.context)?)?.into())
}

/// For each element of the first argument, whether it is not distinct from the second.
fn equal_to_second(row: Row<'_>) -> Result<impl Iterator<Item = bool>> {
    let ty = element_type(row, 0);
    let elements = keys_of(row, ty, row.list(0)?)?;
    let wanted = keys_of(row, ty, Arc::new([row.value(1)?]))?;
    Ok((0..elements.len()).map(move |position| elements[position] == wanted[0]))
}

fn positions(row: Row<'_>) -> Result<impl Iterator<Item = i64>> {
    Ok(equal_to_second(row)?
        .zip(lower_bound(&row.call.types[0])..)
        .filter_map(|(equal, position)| equal.then_some(position)))
}

/// For each element of one argument, whether another has it. NULL is never found.
fn found_in(row: Row<'_>, sought: usize, searched: usize) -> Result<impl Iterator<Item = bool>> {
    let ty = element_type(row, 0);
    let sought = keys_of(row, ty, row.list(sought)?)?;
    let searched = keys_of(row, ty, row.list(searched)?)?;
    let searched: HashSet<_> = searched.iter().filter(|key| !key.is_null()).cloned().collect();
    Ok((0..sought.len()).map(move |position| searched.contains(&sought[position])))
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
