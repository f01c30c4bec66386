//! Looks for elements in arrays, by comparing their keys where they lie.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use seine_types::{Result, Value, bail, name};

use super::{lower_bound, used_elements};
use crate::kernel::{List, Row};
use crate::{FunctionRegistry, Invocation, has_keys, keys};

/// With more elements than this on both sides, sorting one side beats trying every pair.
const MAX_SCANNED_ELEMENTS: usize = 8;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let test = "anyarray, anyarray -> bool";
    registry.scalar("@>", test, |call| find_elements(call, 1, false));
    registry.scalar("<@", test, |call| find_elements(call, 0, false));
    registry.scalar("&&", test, |call| find_elements(call, usize::from(call.arguments[0].constant), true));
    for more in ["", ", int4"] {
        let signature = format!("anycompatiblearray, anycompatible{more} -> int4");
        registry.scalar("array_position", &signature, first_position).takes_nulls();
    }
    registry
        .scalar("array_positions", "anycompatiblearray, anycompatible -> int4[]", all_positions)
        .takes_nulls();
}

/// Compares the elements of two arguments, each of which is an array or one element. NULL equals NULL.
pub(super) struct Comparer {
    compare: DynComparator,
    /// The position of the first key on each side.
    firsts: [usize; 2],
}

impl Comparer {
    pub(super) fn new(call: &Invocation<'_>, left: usize, right: usize) -> Result<Self> {
        let ty = call.types[0].element().unwrap_or(&call.types[0]);
        if !has_keys(ty) {
            bail!(
                UNDEFINED_FUNCTION,
                "could not identify an equality operator for type {}",
                name(ty, call.context)
            );
        }
        let [(left_first, left), (right_first, right)] = [left, right].map(|argument| {
            let array = &call.arguments[argument].array;
            array.as_list_opt().map_or_else(|| (0, array.clone()), used_elements)
        });
        let left = keys(ty, &left, call.context)?;
        let right = keys(ty, &right, call.context)?;
        Ok(Self {
            compare: make_comparator(&left, &right, SortOptions::default())?,
            firsts: [left_first, right_first],
        })
    }

    #[inline]
    pub(super) fn compare(&self, left: usize, right: usize) -> Ordering {
        (self.compare)(left - self.firsts[0], right - self.firsts[1])
    }
}

fn first_position(call: &Invocation<'_>) -> Result<ArrayRef> {
    let comparer = Comparer::new(call, 0, 1)?;
    let lower = lower_bound(&call.types[0]) as i32;
    call.map_with_nulls(|(list, row, first): (Option<List>, Row<'_>, Option<i32>)| {
        let Some(list) = list else { return Ok(None) };
        if call.arguments.len() > 2 && first.is_none() {
            bail!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null");
        }
        let skipped = first.map_or(0, |first| first.max(lower) - lower) as usize;
        let (_, wanted) = row.slot(1);
        let found =
            (list.start + skipped..list.end).find(|&position| comparer.compare(position, wanted).is_eq());
        Ok(found.map(|position| (position - list.start) as i32 + lower))
    })
}

fn all_positions(call: &Invocation<'_>) -> Result<ArrayRef> {
    let comparer = Comparer::new(call, 0, 1)?;
    call.map_with_nulls(|(list, row): (Option<List>, Row<'_>)| {
        Ok(list.map(|list| {
            let subscripts = list.positions().zip(lower_bound(&call.types[0])..);
            let found = subscripts.filter(|&(position, _)| comparer.compare(position, row.slot(1).1).is_eq());
            Value::List(found.map(|(_, subscript)| Value::Int(subscript)).collect())
        }))
    })
}

/// Whether the other argument has any element of the `sought` one, or else all of them. NULL is never found.
fn find_elements(call: &Invocation<'_>, sought: usize, any_will_do: bool) -> Result<ArrayRef> {
    if call.nulls().is_some_and(|nulls| nulls.null_count() == call.rows) {
        return call.map(|()| Ok(false));
    }
    let searched = 1 - sought;
    let across = Comparer::new(call, searched, sought)?;
    let within = Comparer::new(call, searched, searched)?;
    let nulls = call.arguments[sought].array.as_list::<i32>().values().nulls();
    let is_constant = call.arguments[searched].constant;
    let mut sorted = Vec::new();
    call.map(|lists: (List, List)| {
        let (needles, haystack) = if sought == 0 { lists } else { (lists.1, lists.0) };
        let sorts =
            haystack.len() > MAX_SCANNED_ELEMENTS && (is_constant || needles.len() > MAX_SCANNED_ELEMENTS);
        if sorts && (sorted.is_empty() || !is_constant) {
            sorted.clear();
            sorted.extend(haystack.positions());
            sorted.sort_unstable_by(|&a, &b| within.compare(a, b));
        }
        let is_found = |needle: usize| match sorts {
            _ if nulls.is_some_and(|nulls| nulls.is_null(needle)) => false,
            true => sorted.binary_search_by(|&position| across.compare(position, needle)).is_ok(),
            false => haystack.positions().any(|position| across.compare(position, needle).is_eq()),
        };
        Ok(if any_will_do { needles.positions().any(is_found) } else { needles.positions().all(is_found) })
    })
}
