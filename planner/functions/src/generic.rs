//! Functions that take values of any type, or of any enum.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_comparator};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp::{gt, lt};
use arrow::compute::kernels::zip::zip;
use seine_types::{Label, Result, Type, Value, bail, enum_labels, err};

use crate::kernel::Row;
use crate::{FunctionRegistry, FunctionTag, Invocation, keys};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry
        .scalar("greatest", "anycompatible... -> anycompatible", |call| extreme(call, true))
        .takes_nulls()
        .tag(FunctionTag::Greatest);
    registry
        .scalar("least", "anycompatible... -> anycompatible", |call| extreme(call, false))
        .takes_nulls()
        .tag(FunctionTag::Least);
    registry.scalar("num_nulls", "any... -> int4", |call| count(call, true)).takes_nulls();
    registry.scalar("num_nonnulls", "any... -> int4", |call| count(call, false)).takes_nulls();
    registry.scalar("width_bucket", "anycompatible, anycompatiblearray -> int4", bucket);
    let type_of = |call: &Invocation<'_>| {
        call.map_with_nulls(|()| Ok(Value::from(seine_types::oid(&call.types[0], call.context))))
    };
    registry.scalar("pg_typeof", "any -> regtype", type_of).tag(FunctionTag::TypeOf).takes_nulls().stable();
    let unbound =
        |_: &Invocation<'_>| Err(err!(INTERNAL_ERROR, "pg_collation_for was left for the executor"));
    registry
        .scalar("pg_collation_for", "any -> text", unbound)
        .tag(FunctionTag::CollationOf)
        .takes_nulls()
        .stable();
    registry
        .scalar("enum_first", "anyenum -> anyenum", |call| end_label(call, <[_]>::first))
        .takes_nulls()
        .stable();
    registry
        .scalar("enum_last", "anyenum -> anyenum", |call| end_label(call, <[_]>::last))
        .takes_nulls()
        .stable();
    registry.scalar("enum_range", "anyenum -> anyarray", label_range).takes_nulls().stable();
    registry.scalar("enum_range", "anyenum, anyenum -> anyarray", label_range).takes_nulls().stable();
}

/// The greatest or least argument that is not NULL; of equals, the first.
fn extreme(call: &Invocation<'_>, greatest: bool) -> Result<ArrayRef> {
    let mut best = call.arguments[0].expand(call.rows)?;
    for argument in &call.arguments[1..] {
        let rival = argument.expand(call.rows)?;
        let best_keys = keys(call.result, &best, call.context)?;
        let rival_keys = keys(call.result, &rival, call.context)?;
        let beats = if greatest { gt(&rival_keys, &best_keys) } else { lt(&rival_keys, &best_keys) }?;
        let mut wins =
            beats.nulls().map_or_else(|| beats.values().clone(), |known| beats.values() & known.inner());
        if let Some(present) = best.nulls() {
            wins = &wins | &!present.inner();
        }
        best = zip(&BooleanArray::new(wins, None), &rival, &best)?;
    }
    Ok(best)
}

fn count(call: &Invocation<'_>, nulls: bool) -> Result<ArrayRef> {
    call.map_with_nulls(|row: Row<'_>| {
        Ok((0..call.arguments.len()).filter(|&argument| row.has(argument) != nulls).count() as i32)
    })
}

/// The number of thresholds, which are sorted, that a value has reached.
fn bucket(call: &Invocation<'_>) -> Result<ArrayRef> {
    let values = &call.arguments[0];
    let thresholds = &call.arguments[1];
    let lists = thresholds.array.as_list::<i32>();
    let key = |array| keys(&call.types[0], array, call.context);
    let compare = make_comparator(&key(&values.array)?, &key(lists.values())?, SortOptions::default())?;
    call.map(|row: Row<'_>| {
        let offsets = &lists.value_offsets()[row.slot(1).1..];
        let positions: Vec<_> = (offsets[0] as usize..offsets[1] as usize).collect();
        if positions.iter().any(|&position| lists.values().is_null(position)) {
            bail!(NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs");
        }
        Ok(positions.partition_point(|&position| compare(row.slot(0).1, position).is_ge()) as i32)
    })
}

fn labels<'a>(call: &Invocation<'a>) -> Result<&'a [Label]> {
    match call.types[0] {
        Type::Enum(oid) => enum_labels(oid, call.context),
        _ => bail!(FEATURE_NOT_SUPPORTED, "could not determine actual enum type"),
    }
}

fn end_label(call: &Invocation<'_>, pick: fn(&[Label]) -> Option<&Label>) -> Result<ArrayRef> {
    let label = pick(labels(call)?).ok_or_else(|| {
        err!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "enum {} contains no values",
            seine_types::name(call.result, call.context)
        )
    })?;
    call.map_with_nulls(|()| Ok(Value::from(label.oid)))
}

/// A NULL bound is open. A single argument gives only the type.
fn label_range(call: &Invocation<'_>) -> Result<ArrayRef> {
    let all: Vec<Value> = labels(call)?.iter().map(|label| label.oid.into()).collect();
    call.map_with_nulls(|row: Vec<Value>| {
        let place = |bound: &Value| all.iter().position(|label| label == bound).filter(|_| row.len() == 2);
        let start = place(&row[0]).unwrap_or(0);
        let end = row.get(1).and_then(place).map_or(all.len(), |last| last + 1);
        Ok(Value::from(all.get(start..end).unwrap_or_default().to_vec()))
    })
}
