//! The operators that keep the first rows: of all (LIMIT), or of each run of equal keys (DISTINCT ON).

use arrow::buffer::BooleanBuffer;
use arrow::row::OwnedRow;
use seine_plan::{Expr, Var};
use seine_types::vector::Batch;
use seine_types::{Error, Result, SqlState};

use crate::keys::RowKeys;
use crate::runtime::{Batches, OperatorContext, Pipeline};

struct Limit {
    /// Dropped once no more rows are needed, which stops its threads.
    input: Option<Batches>,
    to_skip: usize,
    to_give: usize,
    ties: Option<RowKeys>,
    /// The keys of the last row within the count, while later rows may still tie with it.
    last: Option<OwnedRow>,
}

/// The input is not started if no row is wanted.
pub(crate) fn limit(
    context: &OperatorContext,
    start_input: impl FnOnce() -> Result<Pipeline>,
    [offset, count]: [&Option<Expr>; 2],
    ties: &[Expr],
    columns: &[Var],
) -> Result<Pipeline> {
    let to_skip = row_count(context, offset, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE)?;
    let to_give = row_count(context, count, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE)?;
    let mut limit = Limit {
        input: (to_give != Some(0)).then(start_input).transpose()?.map(|input| input.gather(context)),
        to_skip: to_skip.unwrap_or(0),
        to_give: to_give.unwrap_or(usize::MAX),
        ties: (!ties.is_empty()).then(|| RowKeys::new(context, ties, columns)).transpose()?,
        last: None,
    };
    Ok(Pipeline::serial(columns.to_vec(), std::iter::from_fn(move || limit.next_batch().transpose())))
}

/// NULL means the same as no clause.
fn row_count(
    context: &OperatorContext,
    expr: &Option<Expr>,
    clause: &str,
    state: SqlState,
) -> Result<Option<usize>> {
    let count =
        expr.as_ref().map(|expr| context.constant(expr)).transpose()?.and_then(|value| value.as_int());
    let negative = |_| Error::new(state, format!("{clause} must not be negative"));
    count.map(|count| usize::try_from(count).map_err(negative)).transpose()
}

impl Limit {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(batch) = self.input.as_mut().and_then(Iterator::next).transpose()? else { return Ok(None) };
        if batch.is_empty() {
            return Ok(Some(batch));
        }
        let start = self.to_skip.min(batch.rows);
        let counted = self.to_give.min(batch.rows - start);
        self.to_skip -= start;
        self.to_give -= counted;
        let mut end = start + counted;
        if let Some(ties) = self.ties.as_ref().filter(|_| self.to_give == 0) {
            let keys = ties.of(&batch)?;
            if counted > 0 {
                self.last = Some(keys.row(end - 1).owned());
            }
            while end < batch.rows && self.last.as_ref().is_some_and(|last| last.row() == keys.row(end)) {
                end += 1;
            }
            if end < batch.rows {
                self.last = None;
            }
        }
        if self.to_give == 0 && self.last.is_none() {
            self.input = None;
        }
        Ok(Some(batch.slice(start, end - start)))
    }
}

pub(crate) fn unique(context: &OperatorContext, input: Pipeline, keys: &[Expr]) -> Result<Pipeline> {
    let columns = input.columns.clone();
    let keys = RowKeys::new(context, keys, &columns)?;
    let mut last: Option<OwnedRow> = None;
    let keep_firsts = move |batch: Result<Batch>| {
        let batch = batch?;
        if batch.is_empty() {
            return Ok(batch);
        }
        let rows = keys.of(&batch)?;
        let firsts = BooleanBuffer::collect_bool(batch.rows, |row| match row {
            0 => last.as_ref().is_none_or(|last| last.row() != rows.row(0)),
            _ => rows.row(row - 1) != rows.row(row),
        });
        last = Some(rows.row(batch.rows - 1).owned());
        batch.filter(&firsts)
    };
    Ok(Pipeline::serial(columns, input.gather(context).map(keep_firsts)))
}
