//! Aggregation of rows whose groups lie together: nothing is hashed, and only one batch's groups are held.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, concat, partition, take};
use seine_functions::aggregates::Groups;
use seine_types::Result;
use seine_types::memory::{Budget, Reservation};
use seine_types::vector::Batch;

use super::calls::{AggregateStates, Binding};
use crate::runtime::{Batches, OperatorContext, Pipeline};

/// Gives the keys and then the calls' results.
pub(super) fn aggregate(context: &OperatorContext, input: Pipeline, binding: Binding) -> Result<Pipeline> {
    let binding = Arc::new(binding);
    let budget = context.budget(input.threads());
    let stream = |input| {
        let mut groups = StreamingAggregate {
            input,
            binding: binding.clone(),
            states: AggregateStates::new(&binding.instances())?,
            open_keys: None,
            memory: budget.reserve(),
            budget: budget.clone(),
        };
        Ok(Box::new(std::iter::from_fn(move || groups.next_batch().transpose())) as Batches)
    };
    Ok(Pipeline {
        columns: Vec::new(),
        streams: input.streams.into_iter().map(stream).collect::<Result<_>>()?,
    })
}

struct StreamingAggregate {
    input: Batches,
    binding: Arc<Binding>,
    /// Group 0 is the open one.
    states: AggregateStates,
    /// The keys of the last group so far, which the next batch may go on with.
    open_keys: Option<Vec<ArrayRef>>,
    memory: Reservation,
    budget: Budget,
}

impl StreamingAggregate {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let finished_keys = match self.input.next().transpose()? {
            Some(batch) if batch.is_empty() => return Ok(Some(batch)),
            Some(batch) => self.add(&batch)?,
            None => {
                self.input = Box::new(std::iter::empty());
                let Some(keys) = self.open_keys.take() else { return Ok(None) };
                keys
            }
        };
        let count = finished_keys[0].len();
        if count == 0 {
            // Only a group that spans batches can grow without bound.
            self.states.fit(&mut self.memory, &self.budget)?;
            return Ok(Some(Batch::empty()));
        }
        Ok(Some(Batch::of_arrays(finished_keys.into_iter().chain(self.states.take_results(count)?), count)))
    }

    /// Gives the keys of the groups that are now finished.
    fn add(&mut self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        let keys = batch.arrays(&self.binding.keys)?;
        let runs = partition(&keys)?.ranges();
        let mut ended_keys = None;
        for (open, key) in self.open_keys.iter().flatten().zip(&keys) {
            if make_comparator(open, key, SortOptions::default())?(0, 0).is_ne() {
                ended_keys = self.open_keys.as_ref();
            }
        }

        let first_group = usize::from(ended_keys.is_some());
        self.states.reserve(first_group + runs.len());
        if first_group + runs.len() == 1 {
            self.states.update(&self.binding, batch, Groups::One { rows: batch.rows })?;
        } else {
            let mut groups = Vec::with_capacity(batch.rows);
            runs.iter().zip(first_group as u32..).for_each(|(run, group)| groups.resize(run.end, group));
            self.states.update(&self.binding, batch, Groups::Each(&groups))?;
        }

        let starts = UInt32Array::from_iter_values(runs[..runs.len() - 1].iter().map(|run| run.start as u32));
        let finished = keys.iter().enumerate().map(|(position, key)| {
            let own = take(key, &starts, None)?;
            Ok(if let Some(ended) = ended_keys { concat(&[&ended[position], &own])? } else { own })
        });
        let finished = finished.collect::<Result<_>>()?;
        self.open_keys = Some(keys.iter().map(|key| key.slice(batch.rows - 1, 1)).collect());
        Ok(finished)
    }
}
