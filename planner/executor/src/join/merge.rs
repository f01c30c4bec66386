//! The merge join, of two inputs that are stored in the order of their keys.
//!
//! Both are cut at the same keys, so each thread joins one range and no rows move between threads. A thread
//! advances both sides together: it takes the build rows up to a key, which is about a batch of them, and joins the
//! probe rows up to the same key with those. So it holds only a batch, unless one key has more rows. If that key's
//! rows are refused memory, the rest of the range becomes a Grace hash join.

use std::sync::Arc;

use arrow::array::{ArrayRef, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use seine_plan::Var;
use seine_plan::physical::Join;
use seine_types::memory::Budget;
use seine_types::vector::Batch;
use seine_types::{Result, bail};

use super::grace::join_streams;
use super::hash::{BuildRows, with_keys};
use super::probe::{BuiltJoin, Joiner};
use crate::runtime::{Batches, OperatorContext, Pipeline, flatten_results};

pub(crate) fn merge_join(
    context: &OperatorContext,
    join: &Join,
    build: Pipeline,
    probe: Pipeline,
    columns: &[Var],
) -> Result<Pipeline> {
    if build.threads() != probe.threads() {
        bail!(INTERNAL_ERROR, "the sides of a merge join are cut into different ranges");
    }
    let (build, build_side) = with_keys(context, build, &join.build_keys)?;
    let (probe, probe_side) = with_keys(context, probe, &join.probe_keys)?;
    let budget = context.budget(build.threads());
    let joiner = Joiner::new(context, join, build_side, probe_side, columns)?;
    let merge = |(build, probe)| {
        let mut merge = Merge {
            build: SortedInput { batches: build, peeked: None, keys: joiner.build.positions.clone() },
            probe: SortedInput { batches: probe, peeked: None, keys: joiner.probe.positions.clone() },
            joiner: joiner.clone(),
            budget: budget.clone(),
            step: None,
            has_ended: false,
        };
        flatten_results(std::iter::from_fn(move || merge.next_output().transpose()))
    };
    Ok(Pipeline {
        columns: columns.to_vec(),
        streams: build.streams.into_iter().zip(probe.streams).map(merge).collect(),
    })
}

struct Merge {
    joiner: Arc<Joiner>,
    build: SortedInput,
    probe: SortedInput,
    budget: Budget,
    step: Option<Step>,
    has_ended: bool,
}

/// The build rows up to a key.
struct Step {
    join: Arc<BuiltJoin>,
    /// The greatest of their keys, as one-row arrays. `None` once the build side has ended.
    last_key: Option<Vec<ArrayRef>>,
}

impl Merge {
    fn next_output(&mut self) -> Result<Option<Batches>> {
        if self.has_ended {
            return Ok(None);
        }
        let Some(step) = &self.step else { return self.begin_step().map(Some) };
        if let Some(batch) = self.probe.next_up_to(step.last_key.as_deref())? {
            return Ok(Some(step.join.probe_stream(Box::new(std::iter::once(Ok(batch))))));
        }
        let rest = step.join.remaining_build_rows();
        self.has_ended = step.last_key.is_none();
        self.step = None;
        Ok(Some(rest))
    }

    fn begin_step(&mut self) -> Result<Batches> {
        let mut rows = BuildRows::new(&self.budget);
        let mut last_key = None;
        if let Some(first) = self.build.next_up_to(None)? {
            let key = first.slice(first.rows - 1, 1).arrays(&self.build.keys)?;
            rows.add(&first)?;
            while let Some(more) = self.build.next_up_to(Some(&key))? {
                if !rows.add(&more)? {
                    self.has_ended = true;
                    let build = Box::new(rows.into_stream().chain(self.build.take_rest()));
                    return join_streams(&self.joiner, build, self.probe.take_rest(), 0, &self.budget);
                }
            }
            last_key = Some(key);
        }
        self.step = Some(Step { join: self.joiner.build_table(rows.batches, rows.memory)?, last_key });
        Ok(Box::new(std::iter::empty()))
    }
}

struct SortedInput {
    batches: Batches,
    peeked: Option<Batch>,
    keys: Vec<usize>,
}

impl SortedInput {
    /// The next rows, as far as their keys are at most `bound`. `None` if there are no such rows.
    fn next_up_to(&mut self, bound: Option<&[ArrayRef]>) -> Result<Option<Batch>> {
        let batch = match self.peeked.take() {
            Some(batch) => batch,
            None => match self.batches.find(|batch| !batch.as_ref().is_ok_and(Batch::is_empty)) {
                Some(batch) => batch?,
                None => return Ok(None),
            },
        };
        let Some(bound) = bound else { return Ok(Some(batch)) };
        let options = SortOptions { descending: false, nulls_first: false };
        let keys = batch.arrays(&self.keys)?;
        let comparators = keys.iter().zip(bound).map(|(key, bound)| make_comparator(key, bound, options));
        let comparators: Vec<DynComparator> = comparators.collect::<Result<_, _>>()?;
        let is_within = |row| {
            comparators
                .iter()
                .map(|compare| compare(row, 0))
                .find(|order| order.is_ne())
                .is_none_or(|order| order.is_lt())
        };

        let mut within = 0;
        let mut beyond = batch.rows;
        while within < beyond {
            let middle = within.midpoint(beyond);
            if is_within(middle) { within = middle + 1 } else { beyond = middle }
        }
        self.peeked = (within < batch.rows).then(|| batch.slice(within, batch.rows - within));
        Ok((within > 0).then(|| batch.slice(0, within)))
    }

    fn take_rest(&mut self) -> Batches {
        let batches = std::mem::replace(&mut self.batches, Box::new(std::iter::empty()));
        Box::new(self.peeked.take().map(Ok).into_iter().chain(batches))
    }
}
