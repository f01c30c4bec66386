//! Computes expressions for a part of a batch at a time, so that large results take bounded memory.
//!
//! The size of a result is not known beforehand. So the first part is small, and each later one has as
//! many rows as suit the size of the last results.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use seine_plan::{Expr, SideEffects, Var};
use seine_types::memory::array_bytes;
use seine_types::{Result, SqlState};

use super::evaluate::Projection;
use super::project::plain_position;
use super::stage::{BatchIterator, Stage, batch};
use crate::context::StatementContext;

const TRIAL_ROWS: usize = 64;
const MAX_PART_BYTES: usize = 2 << 20;
/// A part whose results do not fit in memory is cut to this fraction, and tried again.
const RETRY_DIVISOR: usize = 16;

/// The size of the next part. An operator's partitions share it.
pub(super) struct Parts {
    /// The positions of the expressions that make values of no fixed size.
    wide: Vec<usize>,
    is_repeatable: bool,
    rows: AtomicUsize,
}

impl Parts {
    pub(super) fn new(exprs: &[&Expr], input: &Stage, context: &StatementContext) -> Self {
        let may_be_wide = |expr: &Expr| {
            let is_made = plain_position(input, expr).is_none() && expr.as_const().is_none();
            is_made && !expr.ty.layout().is_primitive() && expr.ty.layout() != DataType::Boolean
        };
        let wide: Vec<_> = (0..exprs.len()).filter(|&position| may_be_wide(exprs[position])).collect();
        let is_repeatable = !exprs.iter().any(|expr| expr.is_volatile())
            && SideEffects::of_exprs(exprs.iter().copied(), context).is_empty();
        let rows = if wide.is_empty() { usize::MAX } else { TRIAL_ROWS };
        Self { wide, is_repeatable, rows: AtomicUsize::new(rows) }
    }

    /// Takes the next part off `rest`, and gives it with its results, one for each expression.
    pub(super) fn next<T>(
        &self,
        rest: &mut RecordBatch,
        compute: impl Fn(&RecordBatch) -> Result<Vec<T>>,
        array_of: fn(&T) -> &ArrayRef,
    ) -> Result<Option<(RecordBatch, Vec<T>)>> {
        let mut rows = self.rows.load(Ordering::Relaxed).min(rest.num_rows());
        if rows == 0 {
            return Ok(None);
        }
        let (part, results) = loop {
            let part = rest.slice(0, rows);
            match compute(&part) {
                Err(error) if error.state() == SqlState::OUT_OF_MEMORY && self.is_repeatable && rows > 1 => {
                    rows = rows.div_ceil(RETRY_DIVISOR);
                }
                results => break (part, results?),
            }
        };
        *rest = rest.slice(rows, rest.num_rows() - rows);
        if !self.wide.is_empty() {
            let bytes: usize = self.wide.iter().map(|&at| array_bytes(array_of(&results[at]))).sum();
            self.rows.store((MAX_PART_BYTES / bytes.div_ceil(rows).max(1)).max(1), Ordering::Relaxed);
        }
        Ok(Some((part, results)))
    }
}

/// A projection as an operator.
pub(super) struct Computation<F> {
    pub(super) name: &'static str,
    pub(super) projection: Projection,
    pub(super) parts: Parts,
    /// Makes the output's columns from the projection's.
    pub(super) finish: F,
    pub(super) schema: SchemaRef,
}

impl<F: Fn(Vec<ArrayRef>) -> Result<Vec<ArrayRef>> + Send + Sync + 'static> Computation<F> {
    pub(super) fn over(self, input: Stage, columns: Vec<Var>) -> Stage {
        let name = self.name;
        let schema = self.schema.clone();
        if self.parts.wide.is_empty() {
            let whole = move |rows: RecordBatch| self.output(self.projection.evaluate(&rows)?, &rows);
            return input.map(name, columns, schema, Arc::new(whole));
        }
        let shared = Arc::new(self);
        let in_parts = move |mut rest: RecordBatch| {
            let shared = shared.clone();
            let next = move || shared.next_part(&mut rest).transpose();
            Ok(Box::new(std::iter::from_fn(next)) as BatchIterator)
        };
        input.flat_map(name, columns, schema, Arc::new(in_parts))
    }

    fn next_part(&self, rest: &mut RecordBatch) -> Result<Option<RecordBatch>> {
        let next = self.parts.next(rest, |part| self.projection.evaluate(part), |array| array)?;
        next.map(|(part, results)| self.output(results, &part)).transpose()
    }

    fn output(&self, results: Vec<ArrayRef>, input: &RecordBatch) -> Result<RecordBatch> {
        batch(&self.schema, (self.finish)(results)?, input.num_rows())
    }
}
