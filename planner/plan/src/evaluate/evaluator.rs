//! A compiled expression, and the ways to run it on a batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use seine_functions::{Operand, is_own_key, keys};
use seine_types::memory::width::release_unused;
use seine_types::memory::{ResultMeter, array_bytes};
use seine_types::vector::{Batch, Vector};
use seine_types::{EvalContext, Result, SqlState, Type, Value};

use super::bindings::Standalone;
use super::projection::row_by_row;
use super::repeated::with_shared_locals;
use super::{Bindings, Chunk, Compiler, VectorNode, into_operand, rows_equal};
use crate::{Expr, QueryContext, SideEffects, Var};

/// Subqueries' answers of no fixed size are held for this many rows at a time.
const ROWS_PER_WIDE_ANSWERS: usize = 32;

pub struct Evaluator {
    root: VectorNode,
    ty: Type,
    width: usize,
    /// Computing it again for the same rows does no harm, and runs no subplan.
    is_repeatable: bool,
    /// Two of its calls interfere.
    needs_row_order: bool,
    /// It has a correlated subplan that gives values of no fixed size.
    has_wide_answers: bool,
    context: Arc<QueryContext>,
}

impl Compiler<'_> {
    fn evaluator(&mut self, expr: &Expr) -> Result<Evaluator> {
        let is_volatile = expr.is_volatile();
        Ok(Evaluator {
            root: self.vector_node(with_shared_locals(expr, self.context).as_ref().unwrap_or(expr))?,
            has_wide_answers: std::mem::take(&mut self.has_wide_answers),
            ty: expr.ty.clone(),
            width: self.width,
            is_repeatable: !is_volatile && !expr.has_subquery(),
            needs_row_order: is_volatile && SideEffects::of_exprs([expr], self.context).interfere(),
            context: self.context.clone(),
        })
    }
}

impl Evaluator {
    /// For an expression that stands in no plan, over batches whose first columns are these.
    pub fn new(expr: &Expr, columns: &[Var], context: &Arc<QueryContext>) -> Result<Self> {
        Self::compile(expr, columns, context, &Standalone)
    }

    pub fn compile(
        expr: &Expr,
        columns: &[Var],
        context: &Arc<QueryContext>,
        bindings: &dyn Bindings,
    ) -> Result<Self> {
        Compiler::new(columns, context, bindings).evaluator(expr)
    }

    pub fn compile_all(
        exprs: &[&Expr],
        columns: &[Var],
        context: &Arc<QueryContext>,
        bindings: &dyn Bindings,
    ) -> Result<Vec<Self>> {
        let mut compiler = Compiler::new(columns, context, bindings);
        exprs.iter().map(|expr| compiler.evaluator(expr)).collect()
    }

    /// Computes an expression that stands in no plan and uses no column.
    pub fn constant(expr: &Expr, context: &Arc<QueryContext>) -> Result<Value> {
        Self::constant_with(expr, context, &Standalone)
    }

    /// Computes an expression that uses no column but outer references.
    pub fn constant_with(expr: &Expr, context: &Arc<QueryContext>, bindings: &dyn Bindings) -> Result<Value> {
        match expr.as_const().or_else(|| bindings.outer_value(expr.as_var()?)) {
            Some(value) => Ok(value.clone()),
            None => Self::compile(expr, &[], context, bindings)?.operand(&Batch::unit())?.value(0),
        }
    }

    /// The result for each row, as a flat array.
    pub fn evaluate(&self, batch: &Batch) -> Result<ArrayRef> {
        self.operand(batch)?.expand(batch.rows)
    }

    /// The result, left as one value if it is the same for every row.
    pub fn operand(&self, batch: &Batch) -> Result<Operand> {
        into_operand(&self.vector(batch)?)
    }

    /// The result for each row, in whatever encoding costs least.
    pub fn vector(&self, batch: &Batch) -> Result<Vector> {
        self.context.cancel.check()?;
        let rows = batch.rows;
        if rows == 0 {
            return Ok(Vector::Flat(new_empty_array(&self.ty.layout())));
        }
        if self.needs_row_order && rows > 1 {
            return Ok(Vector::Flat(row_by_row(&[self], batch)?.remove(0)));
        }
        if self.has_wide_answers && rows > ROWS_PER_WIDE_ANSWERS {
            return self.by_slices(batch);
        }
        match (self.root)(Chunk { columns: &batch.columns[..self.width], rows, context: &self.context }) {
            Err(error) if error.state() == SqlState::OUT_OF_MEMORY && rows > 1 && self.is_repeatable => {
                self.by_halves(batch)
            }
            outcome => outcome,
        }
    }

    fn by_slices(&self, batch: &Batch) -> Result<Vector> {
        let mut meter = ResultMeter::new(&self.context.memory);
        let mut results = Vec::new();
        for slice in batch.clone().slices(ROWS_PER_WIDE_ANSWERS) {
            let result = self.evaluate(&slice)?;
            let bytes = array_bytes(&result);
            meter.add(bytes)?;
            results.push(release_unused(&result, bytes));
        }
        Ok(Vector::Flat(concat(&Vec::from_iter(results.iter().map(AsRef::<dyn Array>::as_ref)))?))
    }

    /// For when the values on the way to the results are too large for so many rows at once.
    fn by_halves(&self, batch: &Batch) -> Result<Vector> {
        let half = batch.rows / 2;
        let mut memory = self.context.memory.budget(1).reserve();
        let first = self.evaluate(&batch.slice(0, half))?;
        memory.grow(array_bytes(&first))?;
        Ok(Vector::Flat(concat(&[&first, &self.evaluate(&batch.slice(half, batch.rows - half))?])?))
    }

    /// The results' keys: values in a form whose plain order and equality are SQL's.
    pub fn keys(&self, batch: &Batch) -> Result<ArrayRef> {
        keys(&self.ty, &self.evaluate(batch)?, &self.context)
    }

    pub fn key_vector(&self, batch: &Batch) -> Result<Vector> {
        key_vector(&self.ty, &self.vector(batch)?, &self.context)
    }

    /// The rows for which a predicate is true, and not NULL.
    pub fn matches(&self, batch: &Batch) -> Result<BooleanBuffer> {
        Ok(rows_equal(&self.operand(batch)?, true, batch.rows))
    }
}

/// The keys of some values of a type.
pub fn key_vector(ty: &Type, values: &Vector, context: &EvalContext) -> Result<Vector> {
    if is_own_key(ty) {
        return Ok(values.clone());
    }
    Ok(match values {
        Vector::Constant { value, rows } => {
            Vector::Constant { value: keys(ty, value, context)?, rows: *rows }
        }
        Vector::Dictionary(dictionary) if dictionary.values.len() < values.rows() => {
            Vector::dictionary(keys(ty, &dictionary.values, context)?, dictionary.codes.clone())
        }
        _ => Vector::Flat(keys(ty, &values.flat()?, context)?),
    })
}
