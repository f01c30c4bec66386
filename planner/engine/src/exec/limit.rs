//! The operators that keep the first rows: of all (LIMIT), or of each run of equal keys (DISTINCT ON).

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::row::OwnedRow;
use futures::{StreamExt, TryStreamExt, stream};
use seine_plan::{Expr, Plan};
use seine_types::{Error, Result, SqlState};

use super::keys::RowKeys;
use super::lowering::{Lowering, Wanted};
use super::operator::Batches;
use super::project::keep_rows;
use super::stage::{Stage, with_rows};

struct Limit {
    input: Batches,
    to_skip: usize,
    to_give: usize,
    ties: Option<Arc<RowKeys>>,
    /// The keys of the last row within the count, while later rows may still tie with it.
    last: Option<OwnedRow>,
}

impl Limit {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        if self.to_give == 0 && self.last.is_none() {
            return Ok(None);
        }
        let Some(batch) = self.input.try_next().await? else { return Ok(None) };
        let start = self.to_skip.min(batch.num_rows());
        let counted = self.to_give.min(batch.num_rows() - start);
        self.to_skip -= start;
        self.to_give -= counted;
        let mut end = start + counted;
        if let Some(ties) = self.ties.as_ref().filter(|_| self.to_give == 0) {
            let keys = ties.of(&batch)?;
            if counted > 0 {
                self.last = Some(keys.row(end - 1).owned());
            }
            while end < batch.num_rows() && self.last.as_ref().is_some_and(|last| last.row() == keys.row(end))
            {
                end += 1;
            }
            if end < batch.num_rows() {
                self.last = None;
            }
        }
        Ok(Some((batch.slice(start, end - start), self)))
    }
}

impl Lowering {
    pub(super) fn limit(
        &self,
        input: &Plan,
        offset: Option<&Expr>,
        count: Option<&Expr>,
        ties: &[Expr],
    ) -> Result<Stage> {
        self.explain(|step| step.title("Limit"));
        let to_skip =
            self.row_count(offset, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE)?;
        let count = self.row_count(count, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE)?;
        let to_skip = to_skip.unwrap_or(0);
        let first_rows = count.filter(|_| ties.is_empty()).map(|count| count.saturating_add(to_skip));
        let input = self.stopping_early().lower_wanted(input, Wanted { columns: None, first_rows })?.gather();
        let ties =
            (!ties.is_empty()).then(|| RowKeys::new(self, ties, &input.columns)).transpose()?.map(Arc::new);
        let (columns, schema) = (input.columns.clone(), input.schema());
        Ok(Stage::custom("Limit", vec![input], columns, schema, 1, move |_, inputs| {
            let input = with_rows(inputs.open(0, 0)?);
            let limit = Limit {
                input,
                to_skip,
                to_give: count.unwrap_or(usize::MAX),
                ties: ties.clone(),
                last: None,
            };
            Ok(stream::try_unfold(limit, Limit::next).boxed())
        }))
    }

    /// NULL means the same as no clause.
    fn row_count(&self, expr: Option<&Expr>, clause: &str, state: SqlState) -> Result<Option<usize>> {
        let count = expr.map(|expr| self.constant(expr)).transpose()?.and_then(|value| value.as_int());
        let negative = |_| Error::new(state, format!("{clause} must not be negative"));
        count.map(|count| usize::try_from(count).map_err(negative)).transpose()
    }

    pub(super) fn distinct_on(&self, input: &Plan, keys: &[Expr]) -> Result<Stage> {
        self.explain(|step| {
            step.title("Unique");
            step.note("Key", step.show_all(keys));
        });
        let input = self.lower(input)?.gather();
        let keys = Arc::new(RowKeys::new(self, keys, &input.columns)?);
        let (columns, schema) = (input.columns.clone(), input.schema());
        Ok(Stage::custom("Unique", vec![input], columns, schema.clone(), 1, move |_, inputs| {
            let (keys, schema) = (keys.clone(), schema.clone());
            let mut last: Option<OwnedRow> = None;
            let firsts = with_rows(inputs.open(0, 0)?).map(move |batch| {
                let batch = batch?;
                let rows = keys.of(&batch)?;
                let firsts = BooleanBuffer::collect_bool(batch.num_rows(), |row| match row {
                    0 => last.as_ref().is_none_or(|last| last.row() != rows.row(0)),
                    _ => rows.row(row - 1) != rows.row(row),
                });
                last = Some(rows.row(batch.num_rows() - 1).owned());
                keep_rows(&schema, batch.columns(), firsts)
            });
            Ok(firsts.boxed())
        }))
    }
}
