//! Hash tables that outlast one run of a subplan. One is built once the subplan has read the same input often enough.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use seine_plan::Expr;
use seine_plan::physical::{NodeId, PhysicalPlan};
use seine_types::Result;
use seine_types::memory::Reservation;
use seine_types::vector::Batch;

use super::executor::Executor;
use crate::join::{BuildRows, JoinHashTable};
use crate::runtime::{OperatorContext, Pipeline};
use crate::streaming;

#[derive(Default)]
pub(super) struct LookupState {
    runs: AtomicU64,
    /// `None` if memory was refused.
    table: OnceLock<Result<Option<Arc<LookupTable>>>>,
}

impl LookupState {
    /// Tells how many runs came before.
    pub(super) fn count_run(&self) -> u64 {
        self.runs.fetch_add(1, Ordering::Relaxed)
    }
}

pub(super) struct LookupTable {
    table: JoinHashTable,
    _memory: Reservation,
}

impl LookupTable {
    /// The input's columns come first.
    pub(super) fn rows(&self) -> &Batch {
        &self.table.rows
    }

    /// Each row of `keys` with each row of the table that has them, in order. `None` if there are too many pairs.
    pub(super) fn matches(
        &self,
        keys: &[ArrayRef],
        rows: usize,
        max_pairs: usize,
    ) -> Result<Option<Vec<(u32, u32)>>> {
        let wanted = self.table.probe_keys(keys, rows)?;
        let mut pairs = Vec::new();
        for mut cursor in self.table.look_up(&wanted) {
            while let Some(row) = self.table.advance(&wanted, &mut cursor) {
                if pairs.len() == max_pairs {
                    return Ok(None);
                }
                pairs.push((cursor.probe_row, row));
            }
        }
        if !self.table.is_exact() {
            let (probe_rows, build_rows): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            if let Some(equal) = self.table.compare_keys(&wanted, &probe_rows, &build_rows) {
                pairs = equal.set_indices().map(|pair| pairs[pair]).collect();
            }
        }
        Ok(Some(pairs))
    }
}

impl Executor {
    /// Answers a correlated filter.
    pub(super) fn hash_lookup(
        &self,
        context: &OperatorContext,
        plan: &PhysicalPlan,
        [key, value, predicate]: [&Expr; 3],
        min_runs: u64,
    ) -> Result<Pipeline> {
        let [filtered, unfiltered] = [&plan.inputs[0], &plan.inputs[1]];
        let state = self.lookup_state(plan.id, true);
        if state.count_run() < min_runs {
            return self.start(filtered);
        }
        let Some(table) = self.lookup_table(context, &state, unfiltered, std::slice::from_ref(key))? else {
            return self.start(filtered);
        };
        let wanted = context.compile(value, &[])?.keys(&Batch::unit())?;
        let rows = table.matches(&[wanted], 1, usize::MAX)?.into_iter().flatten().map(|(_, row)| row);
        let candidates =
            table.rows().select(&UInt32Array::from_iter_values(rows))?.slices(context.batch_rows()).map(Ok);
        streaming::filter(
            context,
            Pipeline::serial(unfiltered.columns.clone(), candidates),
            predicate,
            &plan.columns,
        )
    }

    /// A node's state for the whole statement or, if its input can change, a new one.
    pub(super) fn lookup_state(&self, node: NodeId, is_constant: bool) -> Arc<LookupState> {
        if is_constant { self.shared().lookups.entry(node).or_default().clone() } else { Arc::default() }
    }

    /// `None` if memory was refused.
    pub(super) fn lookup_table(
        &self,
        context: &OperatorContext,
        state: &LookupState,
        input: &PhysicalPlan,
        keys: &[Expr],
    ) -> Result<Option<Arc<LookupTable>>> {
        let build = || {
            let (input, shape) = context.add_keys(self.start(input)?, &Vec::from_iter(keys))?;
            let mut rows = BuildRows::new(&context.budget(1));
            for batch in input.gather(context) {
                let batch = batch?;
                if !batch.is_empty() && !rows.add(&batch)? {
                    return Ok(None);
                }
            }
            let table = JoinHashTable::build(context, rows.batches, &shape, false, 1)?;
            Ok(Some(Arc::new(LookupTable { table, _memory: rows.memory })))
        };
        state.table.get_or_init(build).clone()
    }
}
