//! Aggregation of rows whose groups lie together: no hashing, and only one batch's groups are held.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, concat, partition, take};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use seine_functions::aggregates::{Accumulator, Groups};
use seine_types::Result;
use seine_types::memory::Reservation;

use super::{Call, peak_bytes};
use crate::exec::stage::with_rows;
use crate::exec::{Batches, Lowering, Stage, batch, schema};

/// The first `keys` columns are the keys. Gives them and then the calls' results, with no column named.
pub(super) fn aggregate(lowering: &Lowering, input: Stage, keys: usize, calls: Vec<Call>) -> Stage {
    let results = calls.iter().map(|call| call.instance.result.layout());
    let output = schema(input.layouts().into_iter().take(keys).chain(results));
    let (calls, partitions): (Arc<[Call]>, _) = (calls.into(), input.partitions());
    let budget = lowering.budget(partitions);
    Stage::custom("GroupAggregate", vec![input], Vec::new(), output.clone(), partitions, move |at, inputs| {
        let groups = Streamed {
            input: with_rows(inputs.open(0, at)?).fuse().boxed(),
            keys,
            accumulators: calls.iter().map(|call| call.instance.start()).collect::<Result<_>>()?,
            calls: calls.clone(),
            open: None,
            memory: budget.reserve(),
            output: output.clone(),
        };
        Ok(stream::try_unfold(groups, Streamed::next).boxed())
    })
}

struct Streamed {
    input: Batches,
    keys: usize,
    calls: Arc<[Call]>,
    /// Their group 0 is the open one.
    accumulators: Vec<Box<dyn Accumulator>>,
    /// The keys of the last group so far, which the next batch may go on with.
    open: Option<Vec<ArrayRef>>,
    output: SchemaRef,
    memory: Reservation,
}

impl Streamed {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let finished = match self.input.try_next().await? {
            Some(rows) => self.add(&rows)?,
            None => match self.open.take() {
                Some(keys) => keys,
                None => return Ok(None),
            },
        };
        let count = finished[0].len();
        if count == 0 {
            // Only a group that spans batches can grow without bound.
            self.memory.resize(peak_bytes(&self.accumulators))?;
            return Ok(Some((RecordBatch::new_empty(self.output.clone()), self)));
        }
        let results = self.accumulators.iter_mut().map(|accumulator| accumulator.take_results(count));
        let columns = finished.into_iter().map(Ok).chain(results).collect::<Result<_>>()?;
        Ok(Some((batch(&self.output, columns, count)?, self)))
    }

    /// Gives the keys of the groups that are now finished.
    fn add(&mut self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let keys = &rows.columns()[..self.keys];
        let runs = partition(keys)?.ranges();
        let mut ended = None;
        for (open, key) in self.open.iter().flatten().zip(keys) {
            if make_comparator(open, key, SortOptions::default())?(0, 0).is_ne() {
                ended = self.open.as_ref();
            }
        }
        let first = usize::from(ended.is_some());
        let mut numbers = Vec::new();
        let groups = if first + runs.len() == 1 {
            Groups::One { rows: rows.num_rows() }
        } else {
            runs.iter().zip(first..).for_each(|(run, group)| numbers.resize(run.end, group));
            Groups::Each(&numbers)
        };
        for (call, accumulator) in self.calls.iter().zip(&mut self.accumulators) {
            let columns: Vec<_> = call.inputs.iter().map(|&input| rows.column(input).clone()).collect();
            accumulator.reserve(first + runs.len());
            accumulator.update_where(&columns, groups, call.filter.map(|at| rows.column(at).as_boolean()))?;
        }
        let starts = UInt32Array::from_iter_values(runs[..runs.len() - 1].iter().map(|run| run.start as u32));
        let finished = keys.iter().enumerate().map(|(at, key)| {
            let own = take(key, &starts, None)?;
            Ok(if let Some(ended) = ended { concat(&[&ended[at], &own])? } else { own })
        });
        let finished = finished.collect::<Result<_>>()?;
        self.open = Some(keys.iter().map(|key| key.slice(rows.num_rows() - 1, 1)).collect());
        Ok(finished)
    }
}
