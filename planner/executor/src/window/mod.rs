//! Window functions.
//!
//! Rows are sorted by the partition keys and then the order, and go through three steps:
//!
//! | Module | Step |
//! |---|---|
//! | `input` | Computes arguments and ranks, and marks where partitions and peer groups start |
//! | `chunk` | Keeps whole partitions: many small ones together, or one large one that can spill |
//! | `call` | Computes a slice of a chunk's rows. Several threads can work on one large partition |
//!
//! Functions work on a slice as a whole, so a million tiny partitions cost no more than one of a million rows.

mod aggregate;
mod call;
mod chunk;
mod frame;
mod functions;
mod input;
mod offset_search;
mod peers;
mod sliding;

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::SortOptions;
use seine_plan::physical::WindowAggregation;
use seine_plan::{SortKey, Var};
use seine_types::Result;
use seine_types::memory::Budget;
use seine_types::vector::Batch;

use crate::keys::{Partitioner, merge_partitions};
use crate::runtime::{Batches, OperatorContext, Pipeline, SharedQueue, coalesce_batches, flatten_results};
use crate::sort::{SortColumn, sort_all, sort_stream};
use call::{Call, Computation};
use chunk::{Chunk, chunks};
use input::InputPlan;

/// Smaller batches cost more to keep than their rows do.
const MIN_PIECE_ROWS: usize = 1024;
const MAX_BATCHES_PER_PIECE: usize = 32;
/// The states and frames of a slice should stay in the cache.
const MAX_SLICE_ROWS: usize = 4096;

pub(crate) fn window(
    context: &OperatorContext,
    plan: &WindowAggregation,
    input: Pipeline,
    columns: &[Var],
) -> Result<Pipeline> {
    let WindowAggregation { partition, order, calls, is_input_sorted } = plan;
    let exprs: Vec<_> = partition.iter().chain(order.iter().map(|key| &key.expr)).collect();
    let (input, shape) = context.add_keys(input, &exprs)?;
    let mut first_pass = InputPlan {
        columns: input.columns.clone(),
        partition_keys: shape.positions[..partition.len()].to_vec(),
        order_keys: Vec::new(),
        values: Vec::new(),
        ranks: Vec::new(),
    };
    let results = calls.iter().zip(&columns[input.columns.len()..]);
    let calls =
        results.map(|(call, result)| Call::new(context, order.first(), call, result, &mut first_pass));
    let calls: Arc<[Call]> = calls.collect::<Result<_>>()?;
    if calls.iter().any(|call| call.uses_peers(&first_pass)) {
        first_pass.order_keys = shape.positions[partition.len()..].to_vec();
    }
    let windowing = Windowing { calls, input: Arc::new(first_pass), context: context.clone() };

    let ascending = SortOptions { descending: false, nulls_first: false };
    let directions = partition.iter().map(|_| ascending).chain(order.iter().map(SortKey::options));
    let sort_order =
        shape.positions.iter().zip(directions).map(|(&position, options)| SortColumn { position, options });
    let sort_order: Arc<[_]> = sort_order.collect();
    let threads = input.threads();
    let budget = context.budget(threads);
    if *is_input_sorted {
        return Ok(input.each_stream(columns.to_vec(), |sorted| windowing.compute_stream(sorted, &budget)));
    }
    if partition.is_empty() || threads == 1 {
        let sorted = if sort_order.is_empty() {
            input.gather(context)
        } else {
            sort_all(context, input, sort_order, None)?
        };
        return Ok(Pipeline::serial(columns.to_vec(), windowing.compute_stream(sorted, &budget.among(1))));
    }

    // Each radix partition has whole window partitions, so any thread can sort and compute it by itself.
    let new_partitioner = || Ok(Partitioner::new(&shape.positions[..partition.len()], 0, &budget));
    let partitioners = input.drain(context, new_partitioner, Partitioner::add)?;
    let partitions = merge_partitions(context.parallel_map(partitioners, threads, Partitioner::finish)?);
    let partitions = SharedQueue::new(partitions.into_iter());
    Ok(Pipeline::parallel(columns.to_vec(), threads, || {
        let context = context.clone();
        let windowing = windowing.clone();
        let sort_order = sort_order.clone();
        let budget = budget.clone();
        flatten_results(partitions.clone().map(move |rows| {
            Ok(windowing.compute_stream(sort_stream(&context, rows.read(1), &sort_order, &budget)?, &budget))
        }))
    }))
}

#[derive(Clone)]
struct Windowing {
    calls: Arc<[Call]>,
    input: Arc<InputPlan>,
    context: OperatorContext,
}

impl Windowing {
    fn compute_stream(&self, sorted: Batches, budget: &Budget) -> Batches {
        let batch_rows = self.context.batch_rows();
        if self.calls.iter().all(|call| matches!(call, Call::Rank(_))) {
            let ranked = self.input.mark(sorted);
            return flatten_results(ranked.map(move |marked| Ok(marked?.rows.slices(batch_rows).map(Ok))));
        }
        let marked =
            self.input.mark(coalesce_batches(sorted, MIN_PIECE_ROWS.min(MAX_BATCHES_PER_PIECE * batch_rows)));
        let windowing = self.clone();
        flatten_results(chunks(marked, budget.clone()).map(move |chunk| Ok(windowing.compute(chunk?))))
    }

    fn compute(&self, chunk: Chunk) -> Batches {
        let slice_rows = self.context.batch_rows().min(MAX_SLICE_ROWS);
        let slices = chunk.pieces_in(0..chunk.rows()).flat_map(|piece| {
            let end = piece.rows.end;
            piece.rows.step_by(slice_rows).map(move |start| start..end.min(start + slice_rows))
        });
        let slices = Vec::from_iter(slices).into_iter();
        let threads = self.context.threads_for(chunk.rows());
        let computation = Arc::new(Computation {
            chunk,
            calls: self.calls.clone(),
            input: self.input.clone(),
            shared: self.calls.iter().map(|_| Default::default()).collect(),
        });
        let query = self.context.query.clone();
        let batches = move |mut rows: Range<usize>| {
            let computation = computation.clone();
            let query = query.clone();
            std::iter::from_fn(move || {
                let batch =
                    (!rows.is_empty()).then(|| computation.first_rows(rows.clone(), &query.settings))?;
                rows.start += batch.as_ref().map_or(rows.len(), |batch: &Batch| batch.rows);
                Some(batch)
            })
        };
        if threads == 1 || self.calls.iter().any(Call::collects) {
            return Box::new(slices.flat_map(batches));
        }
        self.context.map_in_order(slices, threads, move |rows| batches(rows).collect())
    }
}
