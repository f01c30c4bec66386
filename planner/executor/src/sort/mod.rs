//! Sorting: in memory on normalized keys, as an external merge sort when memory is refused, or as a top-N.

mod merge;
mod normalized_keys;
mod radix;
mod sorter;
mod top_n;

use std::sync::Arc;

use arrow::compute::SortOptions;
use seine_plan::SortKey;
use seine_tables::subset::SharedThreshold;
use seine_types::Result;

pub(crate) use normalized_keys::sorted_rows;
pub(crate) use sorter::{sort_all, sort_stream};

use crate::runtime::{OperatorContext, Pipeline};
use top_n::TopN;

/// A column of keys, and which way to sort it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SortColumn {
    pub(crate) position: usize,
    pub(crate) options: SortOptions,
}

/// ORDER BY. Rows with equal keys keep their order if one thread gave them. A top-N has a limit, and a
/// place for its threshold.
pub(crate) fn sort(
    context: &OperatorContext,
    input: Pipeline,
    keys: &[SortKey],
    top_n: Option<(usize, SharedThreshold)>,
) -> Result<Pipeline> {
    let columns = input.columns.clone();
    let (input, shape) = context.add_keys(input, &Vec::from_iter(keys.iter().map(|key| &key.expr)))?;
    let order = keys
        .iter()
        .zip(shape.positions)
        .map(|(key, position)| SortColumn { position, options: key.options() });
    let order: Arc<[_]> = order.collect();
    let top_n = top_n.zip(order.first()).map(|((limit, threshold), &first_key)| TopN {
        limit,
        first_key,
        keeps_ties: order.len() > 1,
        threshold,
    });
    let sorted = sort_all(context, input, order, top_n)?;
    Ok(Pipeline::serial(Vec::new(), sorted).project(Vec::from_iter(0..columns.len()), columns))
}
