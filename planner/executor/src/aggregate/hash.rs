//! Hash aggregation, in two phases (Leis et al., 2014).
//!
//! Each thread first pre-aggregates its rows in a table of its own. If all the tables stay small, they are merged
//! and that is the result. A table that outgrows the cache or its memory is emptied into radix partitions, as rows
//! of keys and states. A thread whose table hardly reduces its rows gives up on it, and partitions the rows
//! themselves. In the second phase, threads take one partition at a time and aggregate it in the same way.
//!
//! A frequent key is summed up in the first phase, so skew does not leave the work to one thread.

use std::sync::Arc;

use arrow::datatypes::DataType;
use seine_functions::aggregates::Groups;
use seine_types::Result;
use seine_types::memory::{Budget, Reservation, array_bytes};
use seine_types::vector::Batch;

use super::calls::{AggregateStates, BoundAggregate};
use super::group_table::GroupTable;
use crate::keys::{MAX_PARTITION_DEPTH, Partition, Partitioner, merge_partitions};
use crate::runtime::{Batches, OperatorContext, Pipeline, SharedQueue, flatten_results, holding};

/// A pre-aggregation table with this many groups is judged: it is kept only while it has this many rows for each.
const TRIAL_GROUPS: usize = 100_000;
const MIN_ROWS_PER_GROUP: usize = 2;
/// Tables with at most this many groups in all, as a fraction of `seine.morsel_rows`, are merged by one thread.
const SERIAL_MERGE_DIVISOR: usize = 4;
/// Keys take this many times their size while their table grows.
const PEAK_RATIO: usize = 2;

struct Grouping {
    context: OperatorContext,
    calls: Arc<[BoundAggregate]>,
    key_layouts: Vec<DataType>,
    /// Where the keys are, in a batch of each [`Form`].
    row_keys: Vec<usize>,
    state_keys: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Form {
    Rows,
    /// The keys, and then a state for each call.
    States,
}

/// Gives the keys and then the calls' results. From a single thread, a group's rows are added in their order.
pub(super) fn aggregate(
    context: &OperatorContext,
    input: Pipeline,
    keys: Vec<usize>,
    key_layouts: Vec<DataType>,
    calls: Vec<BoundAggregate>,
) -> Result<Pipeline> {
    let state_keys = Vec::from_iter(0..keys.len());
    let grouping = Arc::new(Grouping {
        context: context.clone(),
        calls: calls.into(),
        key_layouts,
        row_keys: keys,
        state_keys,
    });
    let threads = input.threads();
    let budget = context.budget(threads);
    let start = || PreAggregation::new(&grouping, &budget, 0, threads > 1);
    let drain = || input.drain(context, start, |partial, batch| partial.add(batch, Form::Rows));
    let mut partials = context.first_phase(threads, drain, PreAggregation::output_rows)?;

    let groups: usize = partials.iter().map(|partial| partial.table.keys.len()).sum();
    let is_small = threads == 1 || groups <= context.query.settings.morsel_rows / SERIAL_MERGE_DIVISOR;
    if is_small && !partials.iter().any(PreAggregation::has_partitions) {
        let mut table = partials.remove(0).table;
        for partial in partials {
            table.add(&grouping, &partial.table.into_batch(Form::States)?.0, Form::States)?;
        }
        let (results, memory) = table.into_batch(Form::Rows)?;
        let slices = results.slices(context.batch_rows()).map(Ok);
        return Ok(Pipeline::serial(Vec::new(), holding(slices, memory)));
    }

    let partitions =
        SharedQueue::new(pair_up(context.parallel_map(partials, threads, PreAggregation::finish)?));
    Ok(Pipeline::parallel(Vec::new(), threads, || aggregate_each(&grouping, partitions.clone(), &budget, 1)))
}

/// One thread's partitions of each [`Form`].
struct Partitioned {
    states: Vec<Partition>,
    rows: Vec<Partition>,
}

fn pair_up(of_threads: Vec<Partitioned>) -> impl Iterator<Item = [Partition; 2]> + Send {
    let (states, rows): (Vec<_>, Vec<_>) = of_threads.into_iter().map(|own| (own.states, own.rows)).unzip();
    merge_partitions(states).into_iter().zip(merge_partitions(rows)).map(<[_; 2]>::from)
}

/// `depth` is how often the rows have been partitioned.
fn aggregate_each(
    grouping: &Arc<Grouping>,
    partitions: impl Iterator<Item = [Partition; 2]> + Send + 'static,
    budget: &Budget,
    depth: u64,
) -> Batches {
    let grouping = grouping.clone();
    let budget = budget.clone();
    let partitions = partitions.filter(|[states, rows]| states.rows() + rows.rows() > 0);
    flatten_results(partitions.map(move |[states, rows]| {
        let context = &grouping.context;
        let mut aggregation = PreAggregation::new(&grouping, &budget, depth, false)?;
        for (partition, form) in [(states, Form::States), (rows, Form::Rows)] {
            for batch in partition.read(1) {
                context.query.cancel.check()?;
                aggregation.add(batch?, form)?;
            }
        }
        if aggregation.has_partitions() {
            return Ok(aggregate_each(&grouping, pair_up(vec![aggregation.finish()?]), &budget, depth + 1));
        }
        let (results, memory) = aggregation.table.into_batch(Form::Rows)?;
        Ok(holding(results.slices(context.batch_rows()).map(Ok), memory))
    }))
}

/// A table, and the partitions that it overflows into.
struct PreAggregation {
    grouping: Arc<Grouping>,
    budget: Budget,
    depth: u64,
    /// Other threads have tables for the same groups, so a large table saves no later work.
    is_one_of_several: bool,
    table: AggregateTable,
    /// The table was refused memory, and is emptied before it takes more rows.
    is_full: bool,
    states: Option<Partitioner>,
    /// Set once the table has been given up.
    rows: Option<Partitioner>,
    partitioned_rows: usize,
}

impl PreAggregation {
    fn new(grouping: &Arc<Grouping>, budget: &Budget, depth: u64, is_one_of_several: bool) -> Result<Self> {
        Ok(Self {
            grouping: grouping.clone(),
            budget: budget.clone(),
            depth,
            is_one_of_several,
            table: AggregateTable::new(grouping, budget)?,
            is_full: false,
            states: None,
            rows: None,
            partitioned_rows: 0,
        })
    }

    fn add(&mut self, batch: Batch, form: Form) -> Result<()> {
        if self.is_full {
            self.empty_table()?;
        }
        if let Some(rows) = &mut self.rows {
            self.partitioned_rows += batch.rows;
            return rows.add(batch);
        }
        let table = &mut self.table;
        table.add(&self.grouping, &batch, form)?;
        let groups = table.keys.len();
        let bytes = table.peak_bytes();
        // No partitioning makes one group smaller.
        if groups == 1 || self.depth >= MAX_PARTITION_DEPTH {
            return table.memory.resize(bytes);
        }
        self.is_full = !table.memory.try_resize(bytes)?;
        let is_judged = self.is_one_of_several && (self.is_full || groups >= TRIAL_GROUPS);
        if is_judged && table.added_rows < MIN_ROWS_PER_GROUP * groups {
            self.empty_table()?;
            self.rows = Some(Partitioner::new(&self.grouping.row_keys, self.depth, &self.budget));
        }
        Ok(())
    }

    fn empty_table(&mut self) -> Result<()> {
        let table = std::mem::replace(&mut self.table, AggregateTable::new(&self.grouping, &self.budget)?);
        let new_partitioner = if self.is_full { Partitioner::spilling } else { Partitioner::new };
        let partitioner = self
            .states
            .get_or_insert_with(|| new_partitioner(&self.grouping.state_keys, self.depth, &self.budget));
        self.is_full = false;
        let (states, _memory) = table.into_batch(Form::States)?;
        self.partitioned_rows += states.rows;
        partitioner.add(states)
    }

    fn has_partitions(&self) -> bool {
        self.states.is_some()
    }

    fn output_rows(&self) -> usize {
        self.partitioned_rows + self.table.keys.len()
    }

    fn finish(mut self) -> Result<Partitioned> {
        self.empty_table()?;
        let finish =
            |partitioner: Option<Partitioner>| partitioner.map_or(Ok(Vec::new()), Partitioner::finish);
        Ok(Partitioned { states: finish(self.states)?, rows: finish(self.rows)? })
    }
}

/// Some groups and their states.
struct AggregateTable {
    keys: GroupTable,
    states: AggregateStates,
    /// The group of each row of the last batch.
    groups: Vec<usize>,
    added_rows: usize,
    memory: Reservation,
}

impl AggregateTable {
    fn new(grouping: &Grouping, budget: &Budget) -> Result<Self> {
        Ok(Self {
            keys: GroupTable::new(&grouping.key_layouts),
            states: AggregateStates::new(&grouping.calls)?,
            groups: Vec::new(),
            added_rows: 0,
            memory: budget.reserve(),
        })
    }

    fn add(&mut self, grouping: &Grouping, batch: &Batch, form: Form) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let positions = match form {
            Form::Rows => &grouping.row_keys,
            Form::States => &grouping.state_keys,
        };
        let keys: Vec<_> = positions.iter().map(|&position| &batch.columns[position]).collect();
        self.keys.find_or_add(&keys, batch.rows, &mut self.groups)?;
        self.states.reserve(self.keys.len());
        self.added_rows += batch.rows;
        match form {
            Form::Rows => self.states.update(batch, Groups::Each(&self.groups)),
            Form::States => self.states.merge(&batch.columns[keys.len()..], Groups::Each(&self.groups)),
        }
    }

    fn peak_bytes(&self) -> usize {
        PEAK_RATIO * self.keys.bytes() + self.states.peak_bytes()
    }

    /// A row for each group, of states or else of results, and the memory that they take.
    fn into_batch(mut self, form: Form) -> Result<(Batch, Reservation)> {
        let count = self.keys.len();
        if count == 0 {
            return Ok((Batch::empty(), self.memory));
        }
        self.memory.overdraw_to(self.peak_bytes());
        let mut columns = self.keys.into_keys()?;
        columns.extend(match form {
            Form::States => self.states.take_states(count)?,
            Form::Rows => self.states.take_results(count)?,
        });
        self.memory.overdraw_to(columns.iter().map(|column| array_bytes(column)).sum());
        Ok((Batch::of_arrays(columns, count), self.memory))
    }
}
