//! Filters, and columns computed from other columns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use seine_plan::evaluate::Projection;
use seine_plan::physical::Pacing;
use seine_plan::{Expr, QueryContext, SideEffects, Var};
use seine_types::memory::array_bytes;
use seine_types::vector::{Batch, Vector};
use seine_types::{Result, SqlState};

use crate::runtime::{OperatorContext, Pipeline, coalesce_batches};

const FIRST_SLICE_ROWS: usize = 64;
const MAX_SLICE_BYTES: usize = 2 << 20;
/// A slice whose results do not fit in memory is cut to this fraction, and tried again.
const RETRY_DIVISOR: usize = 16;

/// Gives `columns` of the rows that pass.
pub(crate) fn filter(
    context: &OperatorContext,
    input: Pipeline,
    predicate: &Expr,
    columns: &[Var],
) -> Result<Pipeline> {
    let test = context.compile(predicate, &input.columns)?;
    let positions = input.positions(columns)?;
    Ok(input.map(columns.to_vec(), move |batch| batch.project(&positions).filter(&test.matches(&batch)?)))
}

pub(crate) fn project(
    context: &OperatorContext,
    input: Pipeline,
    exprs: &[Expr],
    columns: &[Var],
) -> Result<Pipeline> {
    let pipeline = compute(context, input, &Vec::from_iter(exprs))?;
    Ok(Pipeline { columns: columns.to_vec(), ..pipeline })
}

/// A column for each expression, none of them named.
pub(crate) fn compute(context: &OperatorContext, input: Pipeline, exprs: &[&Expr]) -> Result<Pipeline> {
    let position = |expr: &&Expr| input.position(expr.unlabelled().as_var()?).ok();
    if let Some(positions) = exprs.iter().map(position).collect() {
        return Ok(input.project(positions, Vec::new()));
    }
    let projection = Projection::compile(exprs, &input.columns, &context.query, &*context.bindings)?;
    let slicer = AdaptiveSlicer::new(exprs, &context.query);
    if slicer.variable_width.is_empty() {
        return Ok(
            input.map(Vec::new(), move |batch| Ok(Batch::new(projection.vectors(&batch)?, batch.rows)))
        );
    }
    let shared = Arc::new((projection, slicer));
    Ok(input.flat_map(Vec::new(), move |mut rest| {
        let shared = shared.clone();
        Ok(std::iter::from_fn(move || {
            let (projection, slicer) = &*shared;
            let computed =
                slicer.next(&mut rest, |slice| projection.vectors(slice), Vector::values).transpose()?;
            Some(computed.map(|(slice, results)| Batch::new(results, slice.rows)))
        }))
    }))
}

pub(crate) fn pace(context: &OperatorContext, input: Pipeline, pacing: Pacing) -> Pipeline {
    let columns = input.columns.clone();
    let rows = input.gather(context);
    match pacing {
        Pacing::Serial => Pipeline::serial(columns, rows),
        Pacing::RowByRow => {
            Pipeline::serial(Vec::new(), rows).flat_map(columns, |batch| Ok(batch.slices(1).map(Ok)))
        }
        Pacing::Rebatch => {
            Pipeline::serial(columns, coalesce_batches(rows, context.batch_rows().div_ceil(2)))
        }
    }
}

/// Computes expressions for a slice of a batch at a time, so that large results take bounded memory.
///
/// The size of a result is not known beforehand. So the first slice is small, and each later one has as many rows
/// as suit the size of the last results. An operator's threads share it.
pub(super) struct AdaptiveSlicer {
    /// The positions of the expressions that make values of no fixed size.
    variable_width: Vec<usize>,
    is_repeatable: bool,
    next_rows: AtomicUsize,
}

impl AdaptiveSlicer {
    pub(super) fn new(exprs: &[&Expr], context: &QueryContext) -> Self {
        let may_be_wide = |expr: &Expr| {
            let is_computed = expr.unlabelled().as_var().is_none() && expr.as_const().is_none();
            is_computed && !expr.ty.layout().is_primitive() && expr.ty.layout() != DataType::Boolean
        };
        let variable_width: Vec<_> =
            (0..exprs.len()).filter(|&position| may_be_wide(exprs[position])).collect();
        let is_repeatable = !exprs.iter().any(|expr| expr.is_volatile())
            && SideEffects::of_exprs(exprs.iter().copied(), context).is_empty();
        let rows = if variable_width.is_empty() { usize::MAX } else { FIRST_SLICE_ROWS };
        Self { variable_width, is_repeatable, next_rows: AtomicUsize::new(rows) }
    }

    /// Takes the next slice off `rest`, and gives it with its results, one for each expression.
    pub(super) fn next<T>(
        &self,
        rest: &mut Batch,
        compute: impl Fn(&Batch) -> Result<Vec<T>>,
        array_of: fn(&T) -> &ArrayRef,
    ) -> Result<Option<(Batch, Vec<T>)>> {
        let mut rows = self.next_rows.load(Ordering::Relaxed).min(rest.rows);
        if rows == 0 {
            return Ok(None);
        }
        let (slice, results) = loop {
            let slice = rest.slice(0, rows);
            match compute(&slice) {
                Err(error) if error.state() == SqlState::OUT_OF_MEMORY && self.is_repeatable && rows > 1 => {
                    rows = rows.div_ceil(RETRY_DIVISOR);
                }
                results => break (slice, results?),
            }
        };
        *rest = if rows == rest.rows { Batch::empty() } else { rest.slice(rows, rest.rows - rows) };
        if !self.variable_width.is_empty() {
            // A constant or a dictionary has fewer values than rows, but may be flattened later.
            let bytes_per_value = |array: &ArrayRef| array_bytes(array).div_ceil(array.len().max(1));
            let row_bytes: usize =
                self.variable_width.iter().map(|&at| bytes_per_value(array_of(&results[at]))).sum();
            self.next_rows.store((MAX_SLICE_BYTES / row_bytes.max(1)).max(1), Ordering::Relaxed);
        }
        Ok(Some((slice, results)))
    }
}
