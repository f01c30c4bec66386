//! What an operator is given to run with.

use std::sync::Arc;

use seine_functions::{is_own_key, key_layout};
use seine_plan::evaluate::{Bindings, Evaluator};
use seine_plan::{Expr, QueryContext, Var};
use seine_types::memory::Budget;
use seine_types::meter::Pull;
use seine_types::repeats::Constants;
use seine_types::vector::Vector;
use seine_types::{Result, Value};

use super::{ComputePool, OperatorProfile, Pipeline};

/// A guess at what a value takes in memory, if its layout does not tell.
const VALUE_BYTES: usize = 32;

#[derive(Clone)]
pub(crate) struct OperatorContext {
    pub(crate) query: Arc<QueryContext>,
    pub(crate) pool: Arc<ComputePool>,
    /// The values of outer references, and the way to run subplans.
    pub(crate) bindings: Arc<dyn Bindings>,
    pub(crate) max_threads: usize,
    /// See [`seine_plan::physical::PhysicalPlan::dealt_work_per_row`].
    pub(crate) dealt_work_per_row: Option<usize>,
    /// `None` if this run is not measured.
    pub(crate) profile: Option<Arc<OperatorProfile>>,
}

impl OperatorContext {
    pub(crate) fn batch_rows(&self) -> usize {
        self.query.settings.batch_rows
    }

    /// How many threads this many rows are worth.
    pub(crate) fn threads_for(&self, rows: usize) -> usize {
        (rows / self.query.settings.morsel_rows).clamp(1, self.max_threads)
    }

    /// The operator's memory, of which each of this many threads takes an equal part.
    pub(crate) fn budget(&self, threads: usize) -> Budget {
        self.query.memory.budget(threads).spilling_at(self.query.settings.operator_memory_bytes)
    }

    /// Waits in the queue of heavy statements, before reading anything, if the operator is expected to hold much.
    /// The estimate is trusted only where the input has turned out large enough for several threads.
    pub(crate) fn expect_to_hold(&self, input: &Pipeline, estimated_rows: Option<f64>) -> Result<()> {
        let Some(rows) = estimated_rows.filter(|_| input.threads() > 1) else { return Ok(()) };
        let row_bytes: usize =
            input.layouts().iter().map(|layout| layout.primitive_width().unwrap_or(VALUE_BYTES)).sum();
        self.query.memory.expect((rows * row_bytes as f64) as usize)
    }

    /// Runs the first phase of an operator that has two, under a meter of its own if there are several threads.
    /// `rows_of` tells how many rows each thread passes on to the second.
    pub(crate) fn first_phase<S>(
        &self,
        threads: usize,
        run: impl FnOnce() -> Result<Vec<S>>,
        rows_of: impl Fn(&S) -> usize,
    ) -> Result<Vec<S>> {
        let Some(profile) = self.profile.as_ref().filter(|_| threads > 1) else { return run() };
        let meter = profile.start_first_phase(threads);
        let scope = meter.enter();
        let outputs = run()?;
        let worked = scope.entered.elapsed();
        for (stream, output) in outputs.iter().enumerate() {
            meter.record(
                stream,
                Pull { worked, rows: rows_of(output) as u64, ended: true, ..Pull::default() },
            );
        }
        Ok(outputs)
    }

    /// Prepares an expression for batches whose first columns are these.
    pub(crate) fn compile(&self, expr: &Expr, columns: &[Var]) -> Result<Evaluator> {
        Evaluator::compile(expr, columns, &self.query, &*self.bindings)
    }

    pub(crate) fn compile_all(&self, exprs: &[&Expr], columns: &[Var]) -> Result<Vec<Evaluator>> {
        Evaluator::compile_all(exprs, columns, &self.query, &*self.bindings)
    }

    /// Computes an expression that uses no column but outer references.
    pub(crate) fn constant(&self, expr: &Expr) -> Result<Value> {
        Evaluator::constant_with(expr, &self.query, &*self.bindings)
    }

    /// Makes sure that the batches have each expression's values, and tells their positions.
    pub(crate) fn add_values(&self, input: Pipeline, exprs: &[&Expr]) -> Result<(Pipeline, KeyedRows)> {
        self.add_columns(input, exprs, false)
    }

    /// Like [`OperatorContext::add_values`], for *keys*: values in a form whose plain order and equality are SQL's.
    pub(crate) fn add_keys(&self, input: Pipeline, exprs: &[&Expr]) -> Result<(Pipeline, KeyedRows)> {
        self.add_columns(input, exprs, true)
    }

    fn add_columns(&self, input: Pipeline, exprs: &[&Expr], as_keys: bool) -> Result<(Pipeline, KeyedRows)> {
        let mut rows = KeyedRows { layouts: input.layouts(), positions: Vec::new() };
        let mut computed = Vec::new();
        for &expr in exprs {
            let column = expr.unlabelled().as_var().filter(|_| !as_keys || is_own_key(&expr.ty));
            match column.and_then(|id| input.position(id).ok()) {
                Some(position) => rows.positions.push(position),
                None => {
                    rows.positions.push(rows.layouts.len());
                    rows.layouts.push(if as_keys { key_layout(&expr.ty) } else { expr.ty.layout() });
                    computed.push(expr);
                }
            }
        }
        if computed.is_empty() {
            return Ok((input, rows));
        }
        let evaluators = self.compile_all(&computed, &input.columns)?;
        let columns = input.columns.clone();
        let pipeline = input.map(columns, move |mut batch| {
            for evaluator in &evaluators {
                let column: Vector =
                    if as_keys { evaluator.key_vector(&batch)? } else { evaluator.vector(&batch)? };
                batch.columns.push(column);
            }
            Ok(batch)
        });
        if !rows.layouts[pipeline.columns.len()..].iter().any(|layout| layout.is_nested()) {
            return Ok((pipeline, rows));
        }
        let columns = pipeline.columns.clone();
        Ok((pipeline.flat_map(columns, |batch| Ok(batch.bounded_slices(Constants::Flattened).map(Ok))), rows))
    }
}

/// The shape of batches to which key columns have been added.
#[derive(Clone, Debug)]
pub(crate) struct KeyedRows {
    /// Of every column.
    pub(crate) layouts: Vec<arrow::datatypes::DataType>,
    /// Of the keys.
    pub(crate) positions: Vec<usize>,
}
