//! The step of a recursive CTE, compiled once and run on one round after another.
//!
//! A round of a few short rows is a list of values, since making arrays would take longer than computing them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use seine_functions::is_own_key;
use seine_plan::evaluate::Evaluator;
use seine_plan::physical::{Join, Operator, PhysicalPlan};
use seine_plan::{Expr, JoinKind, Var};
use seine_types::memory::{Tally, value_bytes};
use seine_types::vector::{Batch, schema};
use seine_types::{Result, Value, bail};

use super::row_evaluator::RowEvaluator;
use crate::driver::executor::Executor;
use crate::driver::hash_lookup::LookupTable;
use crate::runtime::OperatorContext;

/// A round of up to this many rows is computed a row at a time.
const MAX_VALUE_ROWS: usize = 4;
/// A join gives up on a round that has more pairs.
const MAX_PAIRS: usize = 65_536;

pub(super) enum Round {
    Values(ValueRows),
    Batch(Batch),
}

/// Rows that lie end to end.
#[derive(Default)]
pub(super) struct ValueRows {
    values: Vec<Value>,
    rows: usize,
}

impl ValueRows {
    fn each(&self) -> impl Iterator<Item = &[Value]> {
        let width = self.values.len().checked_div(self.rows).unwrap_or(0);
        (0..self.rows).map(move |row| &self.values[row * width..(row + 1) * width])
    }

    fn clear(&mut self) {
        self.values.clear();
        self.rows = 0;
    }

    fn to_batch(&self, layouts: &[DataType]) -> Result<Batch> {
        let column = |(position, layout)| {
            Value::array(layout, self.values.iter().skip(position).step_by(layouts.len()))
        };
        Ok(Batch::of_arrays(layouts.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?, self.rows))
    }
}

impl Round {
    pub(super) fn rows(&self) -> usize {
        match self {
            Self::Values(values) => values.rows,
            Self::Batch(batch) => batch.rows,
        }
    }

    pub(super) fn to_batch(&self, layouts: &[DataType]) -> Result<Batch> {
        match self {
            Self::Values(values) => values.to_batch(layouts),
            Self::Batch(batch) => Ok(batch.clone()),
        }
    }
}

/// Makes one batch of the rows of many rounds.
pub(super) struct RoundsBuilder {
    layouts: Vec<DataType>,
    batches: Vec<RecordBatch>,
    /// The rows after those of `batches`.
    values: ValueRows,
    tally: Tally,
    rows: usize,
    bytes: usize,
}

impl RoundsBuilder {
    pub(super) fn new(layouts: &[DataType]) -> Self {
        let layouts = layouts.to_vec();
        Self {
            layouts,
            batches: Vec::new(),
            values: ValueRows::default(),
            tally: Tally::default(),
            rows: 0,
            bytes: 0,
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, round: &Round) -> Result<()> {
        self.rows += round.rows();
        match round {
            Round::Values(ValueRows { values, rows }) => {
                self.bytes += values.iter().map(value_bytes).sum::<usize>();
                self.values.values.extend_from_slice(values);
                self.values.rows += rows;
            }
            Round::Batch(batch) if batch.is_empty() => {}
            Round::Batch(batch) => {
                self.flush_values()?;
                let (batch, bytes) = self.tally.add(&batch.to_arrow()?)?;
                self.bytes += bytes;
                self.batches.push(batch);
            }
        }
        Ok(())
    }

    fn flush_values(&mut self) -> Result<()> {
        if self.values.rows > 0 {
            self.batches.push(self.values.to_batch(&self.layouts)?.to_arrow()?);
            self.values.clear();
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Batch> {
        self.flush_values()?;
        Ok(if self.rows == 0 {
            Batch::empty()
        } else {
            concat_batches(&schema(self.layouts), &self.batches)?.into()
        })
    }
}

/// An expression, ready for either form of round.
struct Compiled {
    for_batches: Evaluator,
    for_rows: RowEvaluator,
}

impl Compiled {
    fn new(context: &OperatorContext, expr: &Expr, columns: &[Var]) -> Result<Self> {
        Ok(Self {
            for_batches: context.compile(expr, columns)?,
            for_rows: RowEvaluator::new(context, expr, columns)?,
        })
    }
}

enum Stage {
    Filter(Compiled),
    Project(Vec<Compiled>),
    Join(PreparedJoin),
}

struct PreparedJoin {
    kind: JoinKind,
    table: Arc<LookupTable>,
    /// How many of the table's columns are the build side's own.
    width: usize,
    keys: Vec<(Compiled, DataType)>,
    /// Over the probe side's columns and then the build side's.
    filter: Option<Compiled>,
}

pub(super) struct PreparedStep {
    stages: Vec<Stage>,
    layouts: Vec<DataType>,
    takes_values: bool,
    /// Buffers to use again.
    spare: [ValueRows; 2],
}

impl PreparedStep {
    /// `None` if one of its hash tables could not be built.
    pub(super) fn new(
        executor: &Executor,
        context: &OperatorContext,
        mut plan: &PhysicalPlan,
        has_constant_tables: bool,
    ) -> Result<Option<Self>> {
        let layouts: Vec<_> = plan.columns.iter().map(|column| column.ty.layout()).collect();
        // A list would be taken apart and put together again for each expression.
        let mut takes_values = !layouts.iter().any(DataType::is_nested);
        let mut stages = Vec::new();
        while let Some(input) = plan.inputs.last() {
            let compile = |expr| Compiled::new(context, expr, &input.columns);
            stages.push(match &plan.operator {
                Operator::Filter { predicate } => Stage::Filter(compile(predicate)?),
                Operator::Project { exprs } => {
                    Stage::Project(exprs.iter().map(compile).collect::<Result<_>>()?)
                }
                Operator::HashJoin(Join { join_type, build_keys, probe_keys, filter, .. }) => {
                    let build = &plan.inputs[0];
                    let state = executor.lookup_state(plan.id, has_constant_tables);
                    // The step's plan may never read the row that raised an error here.
                    let table = executor.lookup_table(context, &state, build, build_keys).ok().flatten();
                    let Some(table) = table.filter(|table| !table.rows().is_empty()) else { return Ok(None) };
                    takes_values &=
                        join_type.kind == JoinKind::Inner && probe_keys.iter().all(|key| is_own_key(&key.ty));
                    let paired = [&input.columns[..], &build.columns].concat();
                    Stage::Join(PreparedJoin {
                        kind: join_type.kind,
                        table,
                        width: build.columns.len(),
                        keys: probe_keys
                            .iter()
                            .map(|key| Ok((compile(key)?, key.ty.layout())))
                            .collect::<Result<_>>()?,
                        filter: filter
                            .as_ref()
                            .map(|test| Compiled::new(context, test, &paired))
                            .transpose()?,
                    })
                }
                _ => bail!(INTERNAL_ERROR, "a prepared step has an operator that it cannot run"),
            });
            plan = input;
        }
        stages.reverse();
        Ok(Some(Self { stages, layouts, takes_values, spare: Default::default() }))
    }

    pub(super) fn layouts(&self) -> &[DataType] {
        &self.layouts
    }

    /// The next round. `None` if that is too large, or fails.
    pub(super) fn run(&mut self, round: &Round) -> Option<Round> {
        if self.takes_values
            && round.rows() <= MAX_VALUE_ROWS
            && let Some(values) = self.run_values(round)
        {
            return Some(Round::Values(values));
        }
        let mut batch = round.to_batch(&self.layouts).ok()?;
        for stage in &self.stages {
            batch = stage.run_batch(batch).ok()??;
            if batch.is_empty() {
                break;
            }
        }
        Some(Round::Batch(batch.flattened().ok()?))
    }

    pub(super) fn recycle(&mut self, round: Round) {
        if let Round::Values(values) = round {
            self.spare[0] = values;
        }
    }

    fn run_values(&mut self, round: &Round) -> Option<ValueRows> {
        let [input, output] = &mut self.spare;
        input.clear();
        input.rows = round.rows();
        match round {
            Round::Values(round) => input.values.extend_from_slice(&round.values),
            Round::Batch(batch) => {
                for row in 0..batch.rows {
                    for column in &batch.columns {
                        input.values.push(column.value(row).ok()?);
                    }
                }
            }
        }
        for stage in &self.stages {
            output.clear();
            stage.run_values(input, output)?;
            std::mem::swap(input, output);
        }
        Some(std::mem::take(input))
    }
}

impl Stage {
    fn run_batch(&self, batch: Batch) -> Result<Option<Batch>> {
        Ok(match self {
            Self::Filter(test) => {
                let passed = test.for_batches.matches(&batch)?;
                Some(batch.filter(&passed)?)
            }
            Self::Project(exprs) => {
                let columns =
                    exprs.iter().map(|expr| expr.for_batches.vector(&batch)).collect::<Result<_>>()?;
                Some(Batch::new(columns, batch.rows))
            }
            Self::Join(join) => join.run_batch(batch)?,
        })
    }

    fn run_values(&self, input: &ValueRows, output: &mut ValueRows) -> Option<()> {
        for row in input.each() {
            match self {
                Self::Filter(test) if !test.for_rows.holds(row)? => continue,
                Self::Filter(_) => output.values.extend_from_slice(row),
                Self::Project(exprs) => {
                    for expr in exprs {
                        output.values.push(expr.for_rows.evaluate(row)?);
                    }
                }
                Self::Join(join) => return join.run_values(input, output),
            }
            output.rows += 1;
        }
        Some(())
    }
}

impl PreparedJoin {
    fn run_batch(&self, batch: Batch) -> Result<Option<Batch>> {
        let keys: Vec<_> =
            self.keys.iter().map(|(key, _)| key.for_batches.keys(&batch)).collect::<Result<_>>()?;
        let max_pairs = MAX_PAIRS.min(batch.rows.max(batch.max_repeated_rows()));
        let Some(mut pairs) = self.table.matches(&keys, batch.rows, max_pairs)? else { return Ok(None) };
        if let Some(filter) = self.filter.as_ref().filter(|_| !pairs.is_empty()) {
            let passed = filter
                .for_batches
                .matches(&self.paired(&batch, pairs.iter().map(|&(at, row)| (at, Some(row))))?)?;
            pairs = passed.set_indices().map(|pair| pairs[pair]).collect();
        }
        let mut is_matched = vec![false; batch.rows];
        pairs.iter().for_each(|&(at, _)| is_matched[at as usize] = true);
        if matches!(self.kind, JoinKind::Semi | JoinKind::Anti) {
            let kept = is_matched.iter().map(|&is_matched| is_matched == (self.kind == JoinKind::Semi));
            return batch.filter(&kept.collect()).map(Some);
        }
        let mut pairs: Vec<_> = pairs.into_iter().map(|(at, row)| (at, Some(row))).collect();
        if self.kind == JoinKind::Left {
            pairs.extend((0..batch.rows).filter(|&at| !is_matched[at]).map(|at| (at as u32, None)));
            pairs.sort_by_key(|&(at, _)| at);
        }
        self.paired(&batch, pairs.into_iter()).map(Some)
    }

    fn paired(&self, batch: &Batch, pairs: impl Iterator<Item = (u32, Option<u32>)>) -> Result<Batch> {
        let (probe_rows, build_rows): (Vec<_>, Vec<_>) = pairs.unzip();
        if probe_rows.is_empty() {
            return Ok(Batch::empty());
        }
        let mut paired = batch.select(&probe_rows.into())?;
        let mut built = self.table.rows().select(&UInt32Array::from(build_rows))?;
        paired.columns.extend(built.columns.drain(..self.width));
        Ok(paired)
    }

    fn run_values(&self, input: &ValueRows, output: &mut ValueRows) -> Option<()> {
        let key_column = |(key, layout): &(Compiled, DataType)| {
            let values: Vec<_> = input.each().map(|row| key.for_rows.evaluate(row)).collect::<Option<_>>()?;
            Value::array(layout, &values).ok()
        };
        let keys: Vec<ArrayRef> = self.keys.iter().map(key_column).collect::<Option<_>>()?;
        for (at, build_row) in
            self.table.matches(&keys, input.rows, MAX_VALUE_ROWS * MAX_VALUE_ROWS).ok()??
        {
            let start = output.values.len();
            output.values.extend_from_slice(input.each().nth(at as usize)?);
            for column in &self.table.rows().columns[..self.width] {
                output.values.push(column.value(build_row as usize).ok()?);
            }
            match &self.filter {
                Some(filter) if !filter.for_rows.holds(&output.values[start..])? => {
                    output.values.truncate(start)
                }
                _ => output.rows += 1,
            }
        }
        Some(())
    }
}
