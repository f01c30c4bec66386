//! The Grace hash join: both sides are partitioned on disk, and each pair of partitions is joined by itself.
//!
//! A build partition that is still too large is partitioned again. If that does not help, because its rows have
//! one key, the join becomes a block nested loop: the partition is built a block at a time, and all its probe rows
//! pass each block.

use std::iter::Peekable;
use std::sync::Arc;

use seine_plan::Var;
use seine_plan::physical::Side;
use seine_types::Result;
use seine_types::memory::Budget;
use seine_types::vector::Batch;

use super::hash::BuildRows;
use super::probe::{BuiltJoin, Joiner, Prober};
use crate::keys::{MAX_PARTITION_DEPTH, Partition, Partitioner, merge_partitions};
use crate::runtime::{Batches, Pipeline, SharedQueue, flatten_results};

/// A partitioning that leaves more than this fraction of the rows together is not tried again.
const MAX_USEFUL_FRACTION: f64 = 0.9;

struct PartitionPair {
    build: Partition,
    probe: Partition,
    /// How often its rows have been partitioned. `None` if doing so again would not help.
    depth: Option<u64>,
}

pub(super) fn join_partitions(
    joiner: &Arc<Joiner>,
    build: Vec<Partition>,
    probe: Pipeline,
    columns: &[Var],
) -> Result<Pipeline> {
    let context = &joiner.context;
    let build_rows = build.iter().map(Partition::rows).sum();
    let threads = probe.threads().max(context.threads_for(build_rows));
    let budget = context.budget(threads);
    let new_partitioner = || Ok(Partitioner::spilling(&joiner.probe.positions, 0, &budget));
    let partitioners = probe.drain(context, new_partitioner, Partitioner::add)?;
    let probe =
        merge_partitions(partitioners.into_iter().map(Partitioner::finish).collect::<Result<Vec<_>>>()?);
    let pairs = SharedQueue::new(pair_up(build, probe, 1));
    Ok(Pipeline::parallel(columns.to_vec(), threads, || join_each(joiner, pairs.clone(), &budget)))
}

/// Joins two streams on this thread, whatever their sizes.
pub(super) fn join_streams(
    joiner: &Arc<Joiner>,
    build: Batches,
    probe: Batches,
    depth: u64,
    budget: &Budget,
) -> Result<Batches> {
    let partition = |rows: Batches, keys: &[usize]| {
        let mut partitioner = Partitioner::spilling(keys, depth, budget);
        for batch in rows {
            joiner.context.query.cancel.check()?;
            partitioner.add(batch?)?;
        }
        partitioner.finish()
    };
    let build = partition(build, &joiner.build.positions)?;
    let probe = partition(probe, &joiner.probe.positions)?;
    Ok(join_each(joiner, pair_up(build, probe, depth + 1), budget))
}

fn pair_up(
    build: Vec<Partition>,
    probe: Vec<Partition>,
    depth: u64,
) -> impl Iterator<Item = PartitionPair> + Send {
    let most_rows = build.iter().map(Partition::rows).sum::<usize>() as f64 * MAX_USEFUL_FRACTION;
    build.into_iter().zip(probe).map(move |(build, probe)| {
        let may_divide = depth < MAX_PARTITION_DEPTH && build.rows() as f64 <= most_rows;
        PartitionPair { build, probe, depth: may_divide.then_some(depth) }
    })
}

fn join_each(
    joiner: &Arc<Joiner>,
    pairs: impl Iterator<Item = PartitionPair> + Send + 'static,
    budget: &Budget,
) -> Batches {
    let joiner = joiner.clone();
    let budget = budget.clone();
    flatten_results(pairs.map(move |pair| join_pair(&joiner, pair, &budget)))
}

fn join_pair(
    joiner: &Arc<Joiner>,
    PartitionPair { build, probe, depth }: PartitionPair,
    budget: &Budget,
) -> Result<Batches> {
    let is_needless =
        |side: &Partition, other: Side| side.rows() == 0 && !joiner.join_type.gives_unmatched(other);
    if is_needless(&build, Side::Probe) || is_needless(&probe, Side::Build) {
        return Ok(Box::new(std::iter::empty()));
    }
    let min_rows = joiner.context.batch_rows().div_ceil(2);
    let mut unread = build.clone().read(min_rows).peekable();
    let first_block = BuildRows::fill(&mut unread, budget)?;
    let is_whole = unread.peek().is_none();
    if let Some(depth) = depth.filter(|_| !is_whole) {
        drop((first_block, unread));
        return join_streams(joiner, build.read(min_rows), probe.read(min_rows), depth, budget);
    }
    let tracked_rows = if joiner.join_type.tracks_matches(Side::Probe) { probe.rows() } else { 0 };
    let mut blocks = BlockLoop {
        joiner: joiner.clone(),
        pass: Some(Pass::new(joiner, first_block, &probe, is_whole)?),
        unread,
        probe,
        probe_matched: vec![false; tracked_rows],
        budget: budget.clone(),
    };
    Ok(Box::new(std::iter::from_fn(move || blocks.next_batch().transpose())))
}

/// A block nested loop. Usually there is one block.
struct BlockLoop {
    joiner: Arc<Joiner>,
    unread: Peekable<Batches>,
    probe: Partition,
    /// For each probe row, if the join needs to know: whether it has matched in any block so far.
    probe_matched: Vec<bool>,
    pass: Option<Pass>,
    budget: Budget,
}

/// The probe rows' way past one block.
struct Pass {
    block: Arc<BuiltJoin>,
    is_last: bool,
    probe_batches: Batches,
    prober: Option<Prober>,
    /// How many probe rows came before the prober's.
    rows_before: usize,
    remaining_build_rows: Option<Batches>,
}

impl Pass {
    fn new(joiner: &Arc<Joiner>, rows: BuildRows, probe: &Partition, is_last: bool) -> Result<Self> {
        Ok(Self {
            block: joiner.build_table(rows.batches, rows.memory)?,
            is_last,
            probe_batches: probe.clone().read(joiner.context.batch_rows().div_ceil(2)),
            prober: None,
            rows_before: 0,
            remaining_build_rows: None,
        })
    }

    fn next_batch(&mut self, probe_matched: &mut [bool]) -> Result<Option<Batch>> {
        if let Some(rows) = &mut self.remaining_build_rows {
            return rows.next().transpose();
        }
        if let Some(prober) = &mut self.prober {
            if let Some(batch) = prober.next() {
                return batch.map(Some);
            }
            probe_matched[self.rows_before..][..prober.probe_matched.len()]
                .copy_from_slice(&prober.probe_matched);
            self.rows_before += prober.probe_matched.len();
        }
        self.prober = None;
        match self.probe_batches.next().transpose()? {
            Some(batch) => {
                let matched = probe_matched[self.rows_before..].iter().take(batch.rows).copied().collect();
                self.prober = Some(Prober::resume(&self.block, batch, matched, self.is_last)?);
            }
            None => self.remaining_build_rows = Some(self.block.remaining_build_rows()),
        }
        Ok(Some(Batch::empty()))
    }
}

impl BlockLoop {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(pass) = &mut self.pass else { return Ok(None) };
        if let Some(batch) = pass.next_batch(&mut self.probe_matched)? {
            return Ok(Some(batch));
        }
        let was_last = pass.is_last;
        self.pass = None;
        if !was_last {
            let block = BuildRows::fill(&mut self.unread, &self.budget)?;
            self.pass = Some(Pass::new(&self.joiner, block, &self.probe, self.unread.peek().is_none())?);
        }
        Ok(Some(Batch::empty()))
    }
}
