//! Aggregation by keys. DataFusion numbers the keys; our accumulators hold the states.
//!
//! When memory is refused, the groups so far become rows of keys and states, and the table starts
//! afresh. A partial step just passes these on. A last step puts them in [`Buckets`], and at the end
//! merges each bucket by itself, in the same way.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_expr::EmitTo;
use datafusion_physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion_physical_plan::aggregates::order::GroupOrdering;
use futures::{StreamExt, TryStreamExt, stream};
use seine_functions::aggregates::{Accumulator, Groups};
use seine_types::Result;
use seine_types::memory::{Budget, Page, Reservation, batch_bytes};

use super::{Call, peak_bytes};
use crate::exec::buckets::{Buckets, MAX_DEPTH, read_pages};
use crate::exec::operator::holding;
use crate::exec::stage::{slices, with_rows};
use crate::exec::{Batches, Lowering, Stage, batch, from_datafusion, schema};

/// A partial step that has seen this many rows, of which this many tenths began a group, stops grouping.
const MIN_TRIAL_ROWS: usize = 100_000;
const MAX_NEW_TENTHS: usize = 8;
/// Keys take this many times their size while their table grows.
const PEAK_RATIO: usize = 2;
/// DataFusion sets aside this much for a column of long text keys, but touches only what it uses.
const UNTOUCHED_TEXT_BYTES: usize = 2 << 20;

/// Gives the keys and then the calls' results, with no column named.
pub(super) fn aggregate(
    lowering: &Lowering,
    input: Stage,
    keys: &[usize],
    calls: Vec<Call>,
    shuffles_rows: bool,
) -> Result<Stage> {
    let (layouts, is_parallel) = (input.layouts(), input.partitions() > 1);
    let key_layouts = || keys.iter().map(|&key| layouts[key].clone());
    let grouping = Arc::new(Grouping {
        row_keys: keys.to_vec(),
        state_keys: (0..keys.len()).collect(),
        keys: schema(key_layouts()),
        states: schema(key_layouts().chain(calls.iter().map(|_| DataType::LargeBinary))),
        results: schema(key_layouts().chain(calls.iter().map(|call| call.instance.result.layout()))),
        calls,
    });
    let (input, form) = match (is_parallel, shuffles_rows) {
        (false, _) => (input, Form::Rows),
        (true, true) => (input.hash(keys, lowering.threads())?, Form::Rows),
        (true, false) => {
            let (partitions, states) = (input.partitions(), grouping.states.clone());
            let (shared, budget) = (grouping.clone(), lowering.budget(partitions));
            let run = move |partition, inputs: crate::exec::Inputs| {
                shared.clone().partial(inputs.open(0, partition)?, &budget)
            };
            let partial = Stage::custom("PartialAggregate", vec![input], Vec::new(), states, partitions, run);
            (partial.hash(&grouping.state_keys, lowering.threads())?, Form::States)
        }
    };
    let (partitions, results) = (input.partitions(), grouping.results.clone());
    let budget = lowering.budget(partitions);
    Ok(Stage::custom(
        "HashAggregate",
        vec![input],
        Vec::new(),
        results,
        partitions,
        move |partition, inputs| {
            Ok(grouping.clone().results(inputs.open(0, partition)?, form, 0, budget.clone()))
        },
    ))
}

struct Grouping {
    calls: Vec<Call>,
    /// Where the keys are, in a batch of each [`Form`].
    row_keys: Vec<usize>,
    state_keys: Vec<usize>,
    keys: SchemaRef,
    states: SchemaRef,
    results: SchemaRef,
}

#[derive(Clone, Copy)]
enum Form {
    Rows,
    /// The keys, and then a state for each call.
    States,
}

impl Grouping {
    fn accumulators(&self) -> Result<Vec<Box<dyn Accumulator>>> {
        self.calls.iter().map(|call| call.instance.start()).collect()
    }

    fn update(
        &self,
        accumulators: &mut [Box<dyn Accumulator>],
        rows: &RecordBatch,
        groups: &[usize],
    ) -> Result<()> {
        self.calls.iter().zip(accumulators).try_for_each(|(call, accumulator)| {
            let columns = pick(rows, &call.inputs);
            let filter = call.filter.map(|filter| rows.column(filter).as_boolean());
            accumulator.update_where(&columns, Groups::Each(groups), filter)
        })
    }

    /// Makes each row a group by itself.
    fn row_states(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (mut accumulators, count) = (self.accumulators()?, rows.num_rows());
        accumulators.iter_mut().for_each(|accumulator| accumulator.reserve(count));
        self.update(&mut accumulators, rows, &Vec::from_iter(0..count))?;
        let states = accumulators.iter_mut().map(|accumulator| accumulator.take_states(count));
        batch(
            &self.states,
            pick(rows, &self.row_keys).into_iter().map(Ok).chain(states).collect::<Result<_>>()?,
            count,
        )
    }

    /// States that may have a key more than once.
    fn partial(self: Arc<Self>, input: Batches, budget: &Budget) -> Result<Batches> {
        let start = (with_rows(input).fuse(), budget.clone(), true, self);
        let rounds = stream::try_unfold(start, |(mut input, budget, is_worth_it, grouping)| async move {
            let Some(first) = input.try_next().await? else { return Result::<_>::Ok(None) };
            if !is_worth_it {
                let states = stream::iter([grouping.row_states(&first)]).boxed();
                return Ok(Some((states, (input, budget, false, grouping))));
            }
            let (mut table, mut next, mut rows) = (Table::new(&grouping, &budget)?, Some(first), 0);
            let is_worth_it = loop {
                let Some(batch) = next else { break true };
                table.add(&grouping, &batch, Form::Rows)?;
                rows += batch.num_rows();
                let are_most_new = table.keys.len() * 10 > rows * MAX_NEW_TENTHS;
                if rows >= MIN_TRIAL_ROWS && are_most_new || !table.memory.try_resize(table.bytes())? {
                    break !are_most_new;
                }
                next = input.try_next().await?;
            };
            Ok(Some((table.stream(&grouping, Form::States)?, (input, budget, is_worth_it, grouping))))
        });
        Ok(rounds.try_flatten().boxed())
    }

    /// `depth` is how often the input has been divided among buckets.
    fn results(self: Arc<Self>, input: Batches, form: Form, depth: u64, budget: Budget) -> Batches {
        let results = async move {
            let (mut input, mut buckets) = (with_rows(input), None);
            let (mut table, mut is_full) = (Table::new(&self, &budget)?, false);
            while let Some(batch) = input.try_next().await? {
                if is_full {
                    let buckets = match &mut buckets {
                        Some(buckets) => buckets,
                        None => buckets.insert(Buckets::new(&self.state_keys, depth, &budget)?),
                    };
                    let full = std::mem::replace(&mut table, Table::new(&self, &budget)?);
                    buckets.add(&full.finish(&self, Form::States)?.0)?;
                }
                table.add(&self, &batch, form)?;
                // No division makes one group smaller.
                let bytes = table.bytes();
                is_full = match table.keys.len() == 1 || depth >= MAX_DEPTH {
                    true => table.memory.resize(bytes).map(|()| false)?,
                    false => !table.memory.try_resize(bytes)?,
                };
            }
            let Some(mut buckets) = buckets else { return table.stream(&self, Form::Rows) };
            buckets.add(&table.finish(&self, Form::States)?.0)?;
            let merge = move |pages: Vec<Page>| {
                self.clone().results(
                    read_pages(pages, budget.account()),
                    Form::States,
                    depth + 1,
                    budget.clone(),
                )
            };
            Ok(stream::iter(buckets.finish()).flat_map(merge).boxed())
        };
        stream::once(results).try_flatten().boxed()
    }
}

fn pick(rows: &RecordBatch, positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|&position| rows.column(position).clone()).collect()
}

/// Some groups and their states.
struct Table {
    keys: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn Accumulator>>,
    /// The group of each row of the last batch.
    groups: Vec<usize>,
    untouched_bytes: usize,
    memory: Reservation,
}

impl Table {
    fn new(grouping: &Grouping, budget: &Budget) -> Result<Self> {
        let fields = grouping.keys.fields().iter();
        let texts =
            fields.filter(|field| matches!(field.data_type(), DataType::Utf8View | DataType::BinaryView));
        Ok(Self {
            keys: new_group_values(grouping.keys.clone(), &GroupOrdering::None).map_err(from_datafusion)?,
            accumulators: grouping.accumulators()?,
            groups: Vec::new(),
            untouched_bytes: texts.count() * UNTOUCHED_TEXT_BYTES,
            memory: budget.reserve(),
        })
    }

    fn add(&mut self, grouping: &Grouping, input: &RecordBatch, form: Form) -> Result<()> {
        let keys = match form {
            Form::Rows => &grouping.row_keys,
            Form::States => &grouping.state_keys,
        };
        self.keys.intern(&pick(input, keys), &mut self.groups).map_err(from_datafusion)?;
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.reserve(self.keys.len()));
        match form {
            Form::Rows => grouping.update(&mut self.accumulators, input, &self.groups),
            Form::States => (self.accumulators.iter_mut().zip(&input.columns()[keys.len()..]))
                .try_for_each(|(accumulator, states)| accumulator.merge(states, Groups::Each(&self.groups))),
        }
    }

    fn bytes(&self) -> usize {
        const MIN_KEY_BYTES: usize = 48;
        let size = self.keys.size();
        let keys = size.saturating_sub(self.untouched_bytes).max(size.min(self.keys.len() * MIN_KEY_BYTES));
        PEAK_RATIO * keys + peak_bytes(&self.accumulators)
    }

    /// A row for each group, of states or else of results, and the memory that they take.
    fn finish(mut self, grouping: &Grouping, form: Form) -> Result<(RecordBatch, Reservation)> {
        let count = self.keys.len();
        let schema = if matches!(form, Form::States) { &grouping.states } else { &grouping.results };
        if count == 0 {
            return Ok((RecordBatch::new_empty(schema.clone()), self.memory));
        }
        self.memory.overdraw_to(self.bytes());
        let mut columns = self.keys.emit(EmitTo::All).map_err(from_datafusion)?;
        drop(self.keys);
        for mut accumulator in self.accumulators {
            columns.push(match form {
                Form::States => accumulator.take_states(count)?,
                Form::Rows => accumulator.take_results(count)?,
            });
        }
        let rows = batch(schema, columns, count)?;
        self.memory.overdraw_to(batch_bytes(&rows));
        Ok((rows, self.memory))
    }

    fn stream(self, grouping: &Grouping, form: Form) -> Result<Batches> {
        let (rows, memory) = self.finish(grouping, form)?;
        Ok(holding(stream::iter(slices(rows).map(Ok)).boxed(), memory))
    }
}
