//! VALUES lists.

use seine_plan::{Expr, Var};
use seine_types::vector::Batch;
use seine_types::{Result, Value};

use crate::runtime::{OperatorContext, Pipeline};

/// Computes the rows one by one, so that a sequence numbers them in order.
pub(crate) fn values(
    context: &OperatorContext,
    rows: &[Vec<Expr>],
    is_row_by_row: bool,
    columns: &[Var],
) -> Pipeline {
    let batch_rows = if is_row_by_row { 1 } else { context.batch_rows() };
    let chunks: Vec<Vec<_>> = rows.chunks(batch_rows).map(<[_]>::to_vec).collect();
    let layouts: Vec<_> = columns.iter().map(|column| column.ty.layout()).collect();
    let context = context.clone();
    let compute = move |chunk: Vec<Vec<Expr>>| {
        let row = |row: &Vec<Expr>| row.iter().map(|expr| context.constant(expr)).collect();
        let values: Vec<Vec<Value>> = chunk.iter().map(row).collect::<Result<_>>()?;
        let arrays = layouts
            .iter()
            .enumerate()
            .map(|(i, layout)| Value::array(layout, values.iter().map(|row| &row[i])));
        Ok(Batch::of_arrays(arrays.collect::<Result<Vec<_>>>()?, values.len()))
    };
    Pipeline::serial(columns.to_vec(), chunks.into_iter().map(compute))
}
