//! The hash join, and the nested loop.
//!
//! The build side is read first. Estimates can be wrong, so whether it fits in memory is settled by the rows
//! themselves: as soon as one thread is refused memory, the join becomes a Grace hash join.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use seine_plan::physical::{Join, Side};
use seine_plan::{Expr, Var};
use seine_types::Result;
use seine_types::memory::{Budget, Reservation, Tally, view_bytes};
use seine_types::vector::Batch;

use super::JoinHashTable;
use super::grace::join_partitions;
use super::probe::{BuiltJoin, JoinSide, Joiner};
use crate::keys::{Partition, Partitioner, merge_partitions};
use crate::runtime::{Batches, OperatorContext, Pipeline, flatten_results, lazily};

/// A search visits few of a chain's rows, and costs about as much as visiting this many.
const SEARCH_FANOUT: usize = 16;

/// The build side's values of each key, by which the probe side's scans may filter.
pub(crate) type BuildKeys = Vec<ArrayRef>;

/// `start_probe` is called once the build side is read, with its keys unless they are on disk. It is not called if
/// no probe row could give a result.
pub(crate) fn hash_join(
    context: &OperatorContext,
    join: &Join,
    build: Pipeline,
    start_probe: impl FnOnce(Option<BuildKeys>) -> Result<Pipeline>,
    columns: &[Var],
) -> Result<Pipeline> {
    let (build, build_side) = with_keys(context, build, &join.build_keys)?;
    let budget = context.budget(build.threads());
    let has_spilled = Arc::new(AtomicBool::new(false));
    let new_sink = || {
        let keys = build_side.shape.positions.clone();
        Ok(BuildSink {
            rows: BuildRows::new(&budget),
            spilled: None,
            keys,
            budget: budget.clone(),
            has_spilled: has_spilled.clone(),
        })
    };
    let sinks = build.drain(context, new_sink, BuildSink::add)?;

    if has_spilled.load(Ordering::Relaxed) {
        let build =
            merge_partitions(sinks.into_iter().map(BuildSink::into_partitions).collect::<Result<Vec<_>>>()?);
        let (probe, probe_side) = with_keys(context, start_probe(None)?, &join.probe_keys)?;
        let joiner = Joiner::new(context, join, build_side, probe_side, columns)?;
        return join_partitions(&joiner, build, probe, columns);
    }

    let (batches, memory): (Vec<_>, Vec<_>) =
        sinks.into_iter().map(|sink| (sink.rows.batches, sink.rows.memory)).unzip();
    let batches = batches.concat();
    if batches.is_empty() && !join.join_type.gives_unmatched(Side::Probe) {
        return Ok(Pipeline::serial(columns.to_vec(), std::iter::empty()));
    }
    let threads = context.threads_for(batches.iter().map(RecordBatch::num_rows).sum());
    let table = JoinHashTable::build(context, batches, &build_side.shape, join.nulls_match, threads)?;
    let build_keys = table.rows.arrays(&build_side.shape.positions)?;
    let fanout = table.fanout().min(if join.search.is_some() { SEARCH_FANOUT } else { usize::MAX });
    let probe = context.deal(start_probe(Some(build_keys))?, fanout)?;
    let (probe, probe_side) = with_keys(context, probe, &join.probe_keys)?;
    let built = BuiltJoin::new(Joiner::new(context, join, build_side, probe_side, columns)?, table, memory)?;

    // No thread waits for another: the last one to finish gives the build rows that stand alone.
    let unfinished = Arc::new(AtomicUsize::new(probe.threads()));
    Ok(probe.each_stream(columns.to_vec(), |input| {
        let pairs = built.probe_stream(input);
        if !join.join_type.tracks_matches(Side::Build) {
            return pairs;
        }
        let built = built.clone();
        let unfinished = unfinished.clone();
        let is_last = move || unfinished.fetch_sub(1, Ordering::AcqRel) == 1;
        let rest = lazily(move || {
            Ok(if is_last() { built.remaining_build_rows() } else { Box::new(std::iter::empty()) })
        });
        flatten_results([pairs, rest].into_iter().map(Ok))
    }))
}

pub(super) fn with_keys(
    context: &OperatorContext,
    input: Pipeline,
    keys: &[Expr],
) -> Result<(Pipeline, JoinSide)> {
    let (pipeline, shape) = context.add_keys(input, &Vec::from_iter(keys))?;
    let columns = pipeline.columns.clone();
    Ok((pipeline, JoinSide { columns, shape }))
}

/// Build rows, with the memory for a table of them.
pub(crate) struct BuildRows {
    pub(crate) batches: Vec<RecordBatch>,
    pub(crate) memory: Reservation,
    tally: Tally,
}

impl BuildRows {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { batches: Vec::new(), memory: budget.reserve(), tally: Tally::default() }
    }

    /// Adds a batch in any case, and tells whether its memory was granted.
    pub(crate) fn add(&mut self, batch: &Batch) -> Result<bool> {
        let (batch, bytes) = self.tally.add(&batch.to_arrow()?)?;
        let bytes = bytes + view_bytes(&batch) + batch.num_rows() * JoinHashTable::BYTES_PER_ROW;
        self.batches.push(batch);
        let is_granted = self.memory.try_grow(bytes)?;
        if !is_granted {
            self.memory.overdraw_to(self.memory.bytes() + bytes);
        }
        Ok(is_granted)
    }

    /// Reads batches that have rows, until memory is refused.
    pub(super) fn fill(input: &mut impl Iterator<Item = Result<Batch>>, budget: &Budget) -> Result<Self> {
        let mut rows = Self::new(budget);
        while let Some(batch) = input.next().transpose()?
            && rows.add(&batch)?
        {}
        Ok(rows)
    }

    pub(super) fn into_stream(self) -> Batches {
        crate::runtime::holding(self.batches.into_iter().map(|batch| Ok(batch.into())), self.memory)
    }
}

/// One thread's part of the build side.
struct BuildSink {
    rows: BuildRows,
    spilled: Option<Partitioner>,
    keys: Vec<usize>,
    budget: Budget,
    /// Shared by the threads.
    has_spilled: Arc<AtomicBool>,
}

impl BuildSink {
    fn add(&mut self, batch: Batch) -> Result<()> {
        if self.has_spilled.load(Ordering::Relaxed) {
            return self.partitioner()?.add(batch);
        }
        if !self.rows.add(&batch)? {
            self.has_spilled.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn partitioner(&mut self) -> Result<&mut Partitioner> {
        let partitioner =
            self.spilled.get_or_insert_with(|| Partitioner::spilling(&self.keys, 0, &self.budget));
        if !self.rows.batches.is_empty() {
            let rows = std::mem::replace(&mut self.rows, BuildRows::new(&self.budget));
            rows.into_stream().try_for_each(|batch| partitioner.add(batch?))?;
        }
        Ok(partitioner)
    }

    fn into_partitions(mut self) -> Result<Vec<Partition>> {
        self.partitioner()?;
        self.spilled.map_or(Ok(Vec::new()), Partitioner::finish)
    }
}
