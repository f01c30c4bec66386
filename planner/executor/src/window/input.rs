//! The first pass over sorted rows: computes the calls' arguments, and finds where partitions and peer groups start.
//!
//! `row_number`, `rank` and `dense_rank` look only at the row before, so they are computed here too. A window that
//! has no other function holds no rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use seine_functions::aggregates::WindowKind;
use seine_plan::evaluate::Evaluator;
use seine_plan::{Expr, Var};
use seine_types::Result;
use seine_types::repeats::Constants;
use seine_types::vector::{Batch, Vector};

use crate::runtime::{Batches, OperatorContext, flatten_results};

/// What the first pass makes: the input's columns, then values, and then ranks.
pub(super) struct InputPlan {
    pub(super) columns: Vec<Var>,
    pub(super) partition_keys: Vec<usize>,
    /// Empty if no call tells peers apart.
    pub(super) order_keys: Vec<usize>,
    pub(super) values: Vec<Evaluator>,
    pub(super) ranks: Vec<WindowKind>,
}

impl InputPlan {
    /// The position that an expression's values will have.
    pub(super) fn add_value(&mut self, context: &OperatorContext, expr: &Expr) -> Result<usize> {
        let id = expr.unlabelled().as_var();
        if let Some(position) = self.columns.iter().position(|column| Some(column.id) == id) {
            return Ok(position);
        }
        self.values.push(context.compile(expr, &self.columns)?);
        Ok(self.columns.len() + self.values.len() - 1)
    }

    pub(super) fn first_rank(&self) -> usize {
        self.columns.len() + self.values.len()
    }

    pub(super) fn mark(
        self: &Arc<Self>,
        sorted: Batches,
    ) -> impl Iterator<Item = Result<MarkedRows>> + use<> {
        let plan = self.clone();
        // Until they are marked, batches have the keys as their last columns.
        let with_values = flatten_results(sorted.map(move |batch| {
            let batch = batch?;
            let batch = if batch.is_empty() { batch } else { plan.with_values(&batch)? };
            Ok(batch.bounded_slices(Constants::Flattened).map(Ok))
        }));
        let mut marker = Marker { plan: self.clone(), last_keys: None, last_ranks: Default::default() };
        with_values
            .filter(|batch| !batch.as_ref().is_ok_and(Batch::is_empty))
            .map(move |batch| marker.mark(batch?))
    }

    fn with_values(&self, batch: &Batch) -> Result<Batch> {
        let mut columns = batch.columns[..self.columns.len()].to_vec();
        for value in &self.values {
            columns.push(value.vector(batch)?);
        }
        columns.extend(
            self.partition_keys.iter().chain(&self.order_keys).map(|&key| batch.columns[key].clone()),
        );
        Ok(Batch::new(columns, batch.rows))
    }
}

/// At least one row.
pub(super) struct MarkedRows {
    pub(super) rows: Batch,
    pub(super) partition_starts: BooleanBuffer,
    pub(super) peer_starts: BooleanBuffer,
}

struct Marker {
    plan: Arc<InputPlan>,
    /// Of the last row so far.
    last_keys: Option<Vec<ArrayRef>>,
    last_ranks: Ranks,
}

#[derive(Clone, Copy, Default)]
struct Ranks {
    row_number: i64,
    rank: i64,
    dense_rank: i64,
}

impl Marker {
    fn mark(&mut self, mut rows: Batch) -> Result<MarkedRows> {
        let keys = rows.columns.split_off(self.plan.first_rank());
        let keys = keys.iter().map(Vector::flat).collect::<Result<Vec<_>>>()?;
        let last_keys = self.last_keys.replace(keys.iter().map(|key| key.slice(rows.rows - 1, 1)).collect());
        let starts = |positions: std::ops::Range<usize>| -> Result<BooleanBuffer> {
            let mut first = last_keys.is_none();
            let mut others = BooleanBuffer::new_unset(rows.rows - 1);
            for position in positions {
                let key = &keys[position];
                if let Some(last_keys) = &last_keys {
                    first |= distinct(&last_keys[position], &key.slice(0, 1))?.value(0);
                }
                others =
                    &others | distinct(&key.slice(0, rows.rows - 1), &key.slice(1, rows.rows - 1))?.values();
            }
            let mut starts = BooleanBufferBuilder::new(rows.rows);
            starts.append(first);
            starts.append_buffer(&others);
            Ok(starts.finish())
        };
        let partition_starts = starts(0..self.plan.partition_keys.len())?;
        let peer_starts = &partition_starts | &starts(self.plan.partition_keys.len()..keys.len())?;
        let mut marked = MarkedRows { rows, partition_starts, peer_starts };

        let before = self.last_ranks;
        for kind in &self.plan.ranks {
            let (values, last) = match kind {
                WindowKind::Rank => marked.ranks(before, |ranks| ranks.rank),
                WindowKind::DenseRank => marked.ranks(before, |ranks| ranks.dense_rank),
                _ => marked.ranks(before, |ranks| ranks.row_number),
            };
            marked.rows.columns.push(Vector::Flat(Arc::new(Int64Array::from(values))));
            self.last_ranks = last;
        }
        Ok(marked)
    }
}

impl MarkedRows {
    /// One of the ranks for each row, and all of them for the last.
    fn ranks(&self, mut last: Ranks, pick: impl Fn(Ranks) -> i64) -> (Vec<i64>, Ranks) {
        let mut values = vec![0; self.rows.rows];
        let words =
            self.partition_starts.bit_chunks().iter_padded().zip(self.peer_starts.bit_chunks().iter_padded());
        for (values, (partition_starts, peer_starts)) in values.chunks_mut(u64::BITS as usize).zip(words) {
            for (bit, value) in values.iter_mut().enumerate() {
                // Masks stand in for branches, which short partitions would make unpredictable.
                let same_partition = (partition_starts >> bit & 1) as i64 - 1;
                let same_peers = (peer_starts >> bit & 1) as i64 - 1;
                last.row_number = (last.row_number & same_partition) + 1;
                last.rank = (last.rank & same_peers) | (last.row_number & !same_peers);
                last.dense_rank = (last.dense_rank & same_partition) + 1 + same_peers;
                *value = pick(last);
            }
        }
        (values, last)
    }
}
