//! Functions that make an array from the elements of their arguments. Each row only lists the elements that it
//! takes, and one gather then copies them for the whole batch.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::interleave;
use seine_types::memory::ResultMeter;
use seine_types::{Result, Type, bail};

use super::lower_bound;
use super::search::Comparer;
use crate::kernel::{Argument, List, Row, list_array};
use crate::{FunctionRegistry, Invocation};

/// An element's entry in the list, and its copy.
const PICK_BYTES: usize = 32;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let concatenations = [
        ("array_append", "anycompatiblearray, anycompatible"),
        ("array_prepend", "anycompatible, anycompatiblearray"),
        ("array_cat", "anycompatiblearray, anycompatiblearray"),
    ];
    for (name, parameters) in concatenations {
        for name in ["||", name] {
            registry
                .scalar(name, &format!("{parameters} -> anycompatiblearray"), concatenate)
                .takes_nulls()
                .infallible();
        }
    }
    let replacements = [("array_remove", ""), ("array_replace", ", anycompatible")];
    for (name, more) in replacements {
        let signature = format!("anycompatiblearray, anycompatible{more} -> anycompatiblearray");
        registry.scalar(name, &signature, replace).takes_nulls();
    }
    registry.scalar("array_slice", "anyarray, int4, int4 -> anyarray", slice).refine(
        |arguments, declared| {
            Ok(arguments[0].ty.element().map_or(declared, |element| Type::array_of(element.clone())))
        },
    );
    registry.scalar("trim_array", "anyarray, int4 -> anyarray", |call| {
        gather(call, true, 1, |(list, dropped): (List, i32), picks| {
            match usize::try_from(dropped).ok().and_then(|dropped| list.len().checked_sub(dropped)) {
                Some(kept) => picks.take(0, list.start..list.start + kept).map(|()| true),
                None => bail!(
                    ARRAY_SUBSCRIPT_ERROR,
                    "number of elements to trim must be between 0 and {}",
                    list.len()
                ),
            }
        })
    });
}

/// The elements of the results so far, each as an argument and a position in it.
struct Picks<'a> {
    sources: Vec<(usize, usize)>,
    meter: ResultMeter<'a>,
}

impl Picks<'_> {
    #[inline]
    fn take(&mut self, argument: usize, positions: Range<usize>) -> Result<()> {
        self.meter.add(positions.len() * PICK_BYTES)?;
        self.sources.extend(positions.map(|position| (argument, position)));
        Ok(())
    }

    /// Takes an argument that is one element.
    #[inline]
    fn take_element(&mut self, argument: usize, row: Row<'_>) -> Result<()> {
        let (_, position) = row.slot(argument);
        self.take(argument, position..position + 1)
    }
}

/// `pick` takes a row's elements from the first few `arguments`, or returns false for NULL.
#[inline]
fn gather<'a, A: Argument<'a>>(
    call: &'a Invocation<'a>,
    strict: bool,
    arguments: usize,
    mut pick: impl FnMut(A, &mut Picks<'_>) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut picks = Picks { sources: Vec::new(), meter: ResultMeter::new(&call.context.memory) };
    let mut lengths = Vec::with_capacity(call.rows);
    let nulls = call.for_each_row(call.nulls().filter(|_| strict), |_, arguments| {
        let before = picks.sources.len();
        let is_valid = arguments.map_or(Ok(true), |arguments| pick(arguments, &mut picks));
        lengths.push(picks.sources.len() - before);
        is_valid
    })?;
    let sources: Vec<&dyn Array> = call.arguments[..arguments]
        .iter()
        .map(|argument| {
            argument.array.as_list_opt::<i32>().map_or(&argument.array, |lists| lists.values()).as_ref()
        })
        .collect();
    list_array(
        call.result.element().unwrap_or(call.result),
        lengths,
        interleave(&sources, &picks.sources)?,
        nulls,
    )
}

/// A NULL array counts as empty, but two give NULL.
fn concatenate(call: &Invocation<'_>) -> Result<ArrayRef> {
    let positions = |list: Option<List>| list.unwrap_or_default().positions();
    match [0, 1].map(|argument| call.types[argument].element().is_some()) {
        [true, true] => gather(call, false, 2, |(left, right): (Option<List>, Option<List>), picks| {
            picks.take(0, positions(left))?;
            picks.take(1, positions(right))?;
            Ok(left.is_some() || right.is_some())
        }),
        [true, false] => gather(call, false, 2, |(list, row), picks| {
            picks.take(0, positions(list))?;
            picks.take_element(1, row).map(|()| true)
        }),
        _ => gather(call, false, 2, |(row, list), picks| {
            picks.take_element(0, row)?;
            picks.take(1, positions(list)).map(|()| true)
        }),
    }
}

/// Puts the third argument, or nothing, in place of each element that is not distinct from the second.
fn replace(call: &Invocation<'_>) -> Result<ArrayRef> {
    let comparer = Comparer::new(call, 0, 1)?;
    gather(call, false, call.arguments.len(), |(list, row): (Option<List>, Row<'_>), picks| {
        for position in list.unwrap_or_default().positions() {
            if comparer.compare(position, row.slot(1).1).is_ne() {
                picks.take(0, position..position + 1)?;
            } else if call.arguments.len() > 2 {
                picks.take_element(2, row)?;
            }
        }
        Ok(list.is_some())
    })
}

fn slice(call: &Invocation<'_>) -> Result<ArrayRef> {
    let lower = lower_bound(&call.types[0]);
    gather(call, true, 1, |(list, first, last): (List, i32, i32), picks| {
        let place = |subscript: i64| list.start + (subscript - lower).clamp(0, list.len() as i64) as usize;
        picks.take(0, place(first.into())..place(i64::from(last) + 1)).map(|()| true)
    })
}
