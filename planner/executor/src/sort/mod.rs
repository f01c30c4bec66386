//! Sorting: in memory on normalized keys, as an external merge sort when memory is refused, or as a top-N.

mod merge;
mod normalized_keys;
mod sorter;
mod top_n;

use arrow::compute::SortOptions;
use seine_plan::SortKey;
use seine_types::Result;

pub(crate) use normalized_keys::sorted_rows;
pub(crate) use sorter::{sort_all, sort_stream};

use crate::runtime::{OperatorContext, Pipeline};

/// A column of keys, and which way to sort it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SortColumn {
    pub(crate) position: usize,
    pub(crate) options: SortOptions,
}

/// ORDER BY. Rows with equal keys keep their order if one thread gave them.
pub(crate) fn sort(
    context: &OperatorContext,
    input: Pipeline,
    keys: &[SortKey],
    limit: Option<usize>,
) -> Result<Pipeline> {
    let columns = input.columns.clone();
    let (input, shape) = context.add_keys(input, &Vec::from_iter(keys.iter().map(|key| &key.expr)))?;
    let order = keys
        .iter()
        .zip(shape.positions)
        .map(|(key, position)| SortColumn { position, options: key.options() });
    let sorted = sort_all(context, input, order.collect(), limit)?;
    Ok(Pipeline::serial(Vec::new(), sorted).project(Vec::from_iter(0..columns.len()), columns))
}
