//! Hash aggregation, in two phases (Leis et al., 2014).
//!
//! Each thread first pre-aggregates its rows in a table of its own. If all the tables stay small, they are merged
//! and that is the result. Otherwise their groups are divided into radix partitions, and in the second phase
//! threads take one partition at a time and aggregate it in the same way. A thread whose table hardly reduces its
//! rows gives up on it, and partitions the rows themselves.
//!
//! States move between tables as they are. Only a table that is refused memory is serialised, to scratch files.
//! A frequent key is summed up in the first phase, so skew does not leave the work to one thread.

use std::sync::Arc;

use arrow::datatypes::DataType;
use seine_types::Result;
use seine_types::memory::{Budget, Reservation};
use seine_types::vector::Batch;

use super::calls::{Binding, Inputs};
use super::table::{AggregateTable, MovedGroups, TableShape};
use crate::keys::{MAX_PARTITION_DEPTH, Partition, Partitioner, merge_partitions};
use crate::runtime::{Batches, OperatorContext, Pipeline, SharedQueue, flatten_results, holding};

/// A pre-aggregation table with this many groups is judged: it is kept only while it has this many rows for each.
const TRIAL_GROUPS: usize = 100_000;
const MIN_ROWS_PER_GROUP: usize = 2;
/// Groups are numbered in 32 bits.
const MAX_GROUPS: usize = 1 << 30;
/// Tables with at most this many groups in all, as a fraction of `seine.morsel_rows`, are merged by one thread.
const SERIAL_MERGE_DIVISOR: usize = 4;
/// States of this size count as one more row of work, since they hold values that must be sorted or copied.
const STATE_BYTES_PER_ROW: usize = 64;

/// What the threads of one aggregation share.
pub(super) struct Grouping {
    context: OperatorContext,
    shape: TableShape,
    /// How to read rows that were partitioned. `None` if tables are never given up.
    partitioned_rows: Option<Arc<Binding>>,
}

/// Gives the keys and then the calls' results. From a single thread, a group's rows are added in their order.
pub(super) fn aggregate(
    context: &OperatorContext,
    inputs: Inputs,
    key_layouts: Vec<DataType>,
) -> Result<Pipeline> {
    let grouping = Grouping::new(context, inputs.binding(), key_layouts, inputs.is_single());
    let budget = context.budget(inputs.threads());
    let start = || PreAggregation::new(&grouping, &budget, 0);
    let partials = inputs.drain(context, start, PreAggregation::add_rows, PreAggregation::output_rows)?;
    grouping.finish(partials, &budget)
}

impl Grouping {
    /// Unless `is_only_binding`, rows of other shapes may be added too, and so none is partitioned.
    pub(super) fn new(
        context: &OperatorContext,
        binding: &Arc<Binding>,
        key_layouts: Vec<DataType>,
        is_only_binding: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            shape: TableShape::new(context, binding, key_layouts),
            partitioned_rows: is_only_binding.then(|| binding.clone()),
        })
    }

    /// The second phase.
    pub(super) fn finish(
        self: &Arc<Self>,
        mut partials: Vec<PreAggregation>,
        budget: &Budget,
    ) -> Result<Pipeline> {
        let context = &self.context;
        let groups: usize = partials.iter().map(PreAggregation::output_rows).sum();
        let state_bytes: usize = partials.iter().map(|partial| partial.table.state_bytes()).sum();
        let work_rows = groups + state_bytes / STATE_BYTES_PER_ROW;
        let is_small =
            partials.len() == 1 || work_rows <= context.query.settings.morsel_rows / SERIAL_MERGE_DIVISOR;
        if is_small && !partials.iter().any(PreAggregation::has_partitions) {
            let mut table = partials.remove(0).table;
            for partial in partials {
                table.add_groups(partial.table.into_groups()?.0)?;
            }
            return Ok(Pipeline::serial(Vec::new(), self.results(table)?));
        }

        let threads = partials.len().max(context.threads_for(work_rows));
        let must_spill = partials.iter().any(PreAggregation::has_spilled);
        let partitioned =
            context.parallel_map(partials, threads, move |partial| partial.finish(must_spill))?;
        let partitions = SharedQueue::new(by_partition(partitioned));
        let budget = budget.among(threads);
        Ok(Pipeline::parallel(Vec::new(), threads, || self.aggregate_each(partitions.clone(), &budget, 1)))
    }

    fn results(&self, table: AggregateTable) -> Result<Batches> {
        let (results, memory) = table.into_results(&self.shape)?;
        Ok(holding(results.slices(self.context.batch_rows()).map(Ok), memory))
    }

    /// `depth` is how often the rows have been partitioned.
    fn aggregate_each(
        self: &Arc<Self>,
        partitions: impl Iterator<Item = GroupPartition> + Send + 'static,
        budget: &Budget,
        depth: u64,
    ) -> Batches {
        let grouping = self.clone();
        let budget = budget.clone();
        flatten_results(partitions.map(move |partition| {
            let mut aggregation = PreAggregation::new(&grouping, &budget, depth)?;
            for batch in partition.spilled.read(1) {
                aggregation.add(|table| table.add_serialised(&batch?))?;
            }
            for (groups, _memory) in partition.tables {
                aggregation.add(|table| table.add_groups(groups))?;
            }
            if let Some(binding) = &grouping.partitioned_rows {
                for batch in partition.rows.read(1) {
                    aggregation.add(|table| table.add_rows(binding, &batch?))?;
                }
            }
            if !aggregation.has_partitions() {
                return grouping.results(aggregation.table);
            }
            Ok(grouping.aggregate_each(by_partition(vec![aggregation.finish(true)?]), &budget, depth + 1))
        }))
    }
}

/// One thread's work, by partition.
struct Partitioned {
    spilled: Vec<Partition>,
    table: Vec<MovedGroups>,
    table_memory: Arc<Reservation>,
    rows: Vec<Partition>,
}

/// All the threads' work on one partition. A thread's rows came in the order of the fields.
struct GroupPartition {
    spilled: Partition,
    tables: Vec<(MovedGroups, Arc<Reservation>)>,
    rows: Partition,
}

/// Leaves out the empty partitions.
fn by_partition(mut of_threads: Vec<Partitioned>) -> impl Iterator<Item = GroupPartition> + Send {
    let spilled = merge_partitions(of_threads.iter_mut().map(|own| std::mem::take(&mut own.spilled)));
    let rows = merge_partitions(of_threads.iter_mut().map(|own| std::mem::take(&mut own.rows)));
    let partition = |(spilled, rows)| GroupPartition { spilled, tables: Vec::new(), rows };
    let mut partitions = Vec::from_iter(spilled.into_iter().zip(rows).map(partition));
    for own in of_threads {
        for (partition, groups) in partitions.iter_mut().zip(own.table).filter(|(_, groups)| groups.len() > 0)
        {
            partition.tables.push((groups, own.table_memory.clone()));
        }
    }
    partitions
        .retain(|partition| partition.spilled.rows() + partition.tables.len() + partition.rows.rows() > 0);
    partitions.into_iter()
}

/// A table, and the partitions that it overflows into.
pub(super) struct PreAggregation {
    grouping: Arc<Grouping>,
    budget: Budget,
    depth: u64,
    table: AggregateTable,
    /// The table was refused memory, and is spilled before it takes more.
    is_full: bool,
    spilled: Option<Partitioner>,
    /// Set once the table has been given up.
    rows: Option<Partitioner>,
    partitioned_rows: usize,
}

impl PreAggregation {
    pub(super) fn new(grouping: &Arc<Grouping>, budget: &Budget, depth: u64) -> Result<Self> {
        Ok(Self {
            grouping: grouping.clone(),
            budget: budget.clone(),
            depth,
            table: AggregateTable::new(&grouping.shape, budget)?,
            is_full: false,
            spilled: None,
            rows: None,
            partitioned_rows: 0,
        })
    }

    /// The first phase.
    pub(super) fn add_rows(&mut self, binding: &Binding, batch: Batch) -> Result<()> {
        if let Some(rows) = &mut self.rows {
            self.partitioned_rows += batch.rows;
            return rows.add(batch);
        }
        self.add(|table| table.add_rows(binding, &batch))?;
        let groups = self.table.len();
        let is_slow = self.is_full || groups >= TRIAL_GROUPS && self.table.is_hashed();
        let may_give_up = self.grouping.partitioned_rows.is_some() && self.grouping.context.max_threads > 1;
        if may_give_up && is_slow && self.table.added_rows() < MIN_ROWS_PER_GROUP * groups {
            if self.is_full {
                self.spill_table()?;
            }
            self.rows = Some(Partitioner::new(&binding.keys, self.depth, &self.budget));
        }
        Ok(())
    }

    fn add(&mut self, change: impl FnOnce(&mut AggregateTable) -> Result<()>) -> Result<()> {
        self.grouping.context.query.cancel.check()?;
        if self.is_full {
            self.spill_table()?;
        }
        change(&mut self.table)?;
        // No partitioning makes one group smaller.
        let can_partition = self.table.len() > 1 && self.depth < MAX_PARTITION_DEPTH;
        self.is_full =
            !self.table.reserve_memory(&self.budget, can_partition)? || self.table.len() > MAX_GROUPS;
        Ok(())
    }

    fn take_table(&mut self) -> Result<AggregateTable> {
        self.is_full = false;
        Ok(std::mem::replace(&mut self.table, AggregateTable::new(&self.grouping.shape, &self.budget)?))
    }

    fn spill_table(&mut self) -> Result<()> {
        let (groups, _memory) = self.take_table()?.into_serialised()?;
        self.partitioned_rows += groups.rows;
        let keys = Vec::from_iter(0..self.grouping.shape.key_count());
        self.spilled.get_or_insert_with(|| Partitioner::spilling(&keys, self.depth, &self.budget)).add(groups)
    }

    fn has_spilled(&self) -> bool {
        self.spilled.is_some() || self.rows.as_ref().is_some_and(Partitioner::has_spilled)
    }

    fn has_partitions(&self) -> bool {
        self.spilled.is_some() || self.rows.is_some()
    }

    fn output_rows(&self) -> usize {
        self.partitioned_rows + self.table.len()
    }

    /// If any thread has spilled, all do, since the work on each partition will need the memory.
    fn finish(mut self, must_spill: bool) -> Result<Partitioned> {
        if must_spill || self.is_full {
            self.spill_table()?;
        }
        let (groups, table_memory) = self.table.into_groups()?;
        let finish =
            |partitioner: Option<Partitioner>| partitioner.map_or(Ok(Vec::new()), Partitioner::finish);
        Ok(Partitioned {
            spilled: finish(self.spilled)?,
            table: groups.partition(self.depth)?,
            table_memory: Arc::new(table_memory),
            rows: finish(self.rows)?,
        })
    }
}
