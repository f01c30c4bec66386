//! The dependent join: runs a subplan for each input row, and pairs that row with the subplan's rows.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use seine_plan::evaluate::SubplanRunner;
use seine_plan::physical::{JoinType, Side, Subplan};
use seine_plan::{Expr, JoinKind, Var};
use seine_types::Result;
use seine_types::memory::{BATCH_BYTES, batch_bytes};
use seine_types::vector::{Batch, schema};

use super::output::{PairColumns, PairFilter, Pairs};
use crate::runtime::{OperatorContext, Pipeline};

struct LateralJoin {
    join_type: JoinType,
    subplan: Box<dyn SubplanRunner>,
    subplan_schema: SchemaRef,
    filter: Option<PairFilter>,
    output: PairColumns,
    batch_rows: usize,
}

pub(crate) fn lateral_join(
    context: &OperatorContext,
    join_type: JoinType,
    input: Pipeline,
    subplan: &Subplan,
    filter: Option<&Expr>,
    columns: &[Var],
) -> Result<Pipeline> {
    let inner = &subplan.plan.columns;
    let join = Arc::new(LateralJoin {
        join_type,
        subplan: context.bindings.subplan(subplan, &|id| input.position(id).ok())?,
        subplan_schema: schema(inner.iter().map(|column| column.ty.layout())),
        filter: filter.map(|test| PairFilter::new(context, test, inner, &input.columns)).transpose()?,
        output: PairColumns::new(columns, inner, &input.columns)?,
        batch_rows: context.batch_rows(),
    });
    Ok(input.flat_map(columns.to_vec(), move |batch| {
        let mut rows = LateralRows {
            max_pairs: join.batch_rows.min(batch.max_repeated_rows()),
            matched: vec![false; batch.rows],
            join: join.clone(),
            batch,
            next_row: 0,
            unpaired: None,
        };
        Ok(std::iter::from_fn(move || rows.next_batch().transpose()))
    }))
}

/// The join of one input batch, a bounded number of pairs at a time.
struct LateralRows {
    join: Arc<LateralJoin>,
    batch: Batch,
    max_pairs: usize,
    matched: Vec<bool>,
    next_row: usize,
    /// The subplan's rows that `next_row` has yet to be paired with.
    unpaired: Option<RecordBatch>,
}

impl LateralRows {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let first_row = self.next_row;
        if first_row == self.batch.rows {
            return Ok(None);
        }
        let (inner, mut pairs) = self.next_pairs()?;
        let join = &*self.join;
        if let Some(filter) = join.filter.as_ref().filter(|_| pairs.len() > 0) {
            pairs.retain(&filter.passes(&inner, &self.batch, &pairs)?);
        }
        pairs.probe_rows.iter().for_each(|&row| self.matched[row as usize] = true);

        let wants_matched = join.join_type.kind == JoinKind::Semi;
        let is_given_alone =
            |row: &usize| join.join_type.tracks_matches(Side::Probe) && self.matched[*row] == wants_matched;
        let alone = (first_row..self.next_row).filter(is_given_alone).map(|row| row as u32);
        if !join.join_type.gives_pairs() {
            return join
                .output
                .select(None, Some((&self.batch, &UInt32Array::from_iter_values(alone))))
                .map(Some);
        }
        let (outer_rows, inner_rows) = pairs.with_unmatched(alone);
        join.output.select(Some((&inner, &inner_rows)), Some((&self.batch, &outer_rows))).map(Some)
    }

    fn next_pairs(&mut self) -> Result<(Batch, Pairs)> {
        let mut pairs = Pairs::default();
        let mut answers = Vec::new();
        let mut bytes = 0;
        while pairs.len() < self.max_pairs && bytes < BATCH_BYTES && self.next_row < self.batch.rows {
            let row = self.next_row;
            let mut answer = match self.unpaired.take() {
                Some(answer) => answer,
                None => self.join.subplan.rows_for(&self.batch.columns, row)?,
            };
            let room = self.max_pairs - pairs.len();
            if answer.num_rows() > room {
                self.unpaired = Some(answer.slice(room, answer.num_rows() - room));
                answer = answer.slice(0, room);
            } else {
                self.next_row += 1;
            }
            bytes += batch_bytes(&answer);
            (0..answer.num_rows()).for_each(|_| pairs.push(row as u32, pairs.len() as u32));
            answers.push(answer);
        }
        Ok((concat_batches(&self.join.subplan_schema, &answers)?.into(), pairs))
    }
}
