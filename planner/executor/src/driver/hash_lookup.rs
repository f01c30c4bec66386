//! Answers a correlated filter from a hash table, once its subplan has scanned the same input often enough.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::UInt32Array;
use seine_plan::Expr;
use seine_plan::physical::PhysicalPlan;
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
    table: OnceLock<Result<Option<(JoinHashTable, Reservation)>>>,
}

impl Executor {
    pub(super) fn hash_lookup(
        &self,
        context: &OperatorContext,
        plan: &PhysicalPlan,
        [key, value, predicate]: [&Expr; 3],
        min_runs: u64,
    ) -> Result<Pipeline> {
        let [filtered, unfiltered] = [&plan.inputs[0], &plan.inputs[1]];
        let state = self.shared().lookups.entry(plan.id).or_default().clone();
        if state.runs.fetch_add(1, Ordering::Relaxed) < min_runs {
            return self.start(filtered);
        }
        let table = state.table.get_or_init(|| self.build_lookup_table(context, unfiltered, key));
        let Some((table, _)) = table.as_ref().map_err(Clone::clone)? else { return self.start(filtered) };

        let wanted = table.probe_keys(&[context.compile(value, &[])?.keys(&Batch::unit())?], 1)?;
        let mut rows = Vec::new();
        for mut cursor in table.look_up(&wanted) {
            rows.extend(std::iter::from_fn(|| table.advance(&wanted, &mut cursor)));
        }
        let candidates = table.rows.select(&UInt32Array::from(rows))?.slices(context.batch_rows()).map(Ok);
        streaming::filter(
            context,
            Pipeline::serial(unfiltered.columns.clone(), candidates),
            predicate,
            &plan.columns,
        )
    }

    fn build_lookup_table(
        &self,
        context: &OperatorContext,
        input: &PhysicalPlan,
        key: &Expr,
    ) -> Result<Option<(JoinHashTable, Reservation)>> {
        let (input, shape) = context.add_keys(self.start(input)?, &[key])?;
        let mut rows = BuildRows::new(&context.budget(1));
        for batch in input.gather(context) {
            let batch = batch?;
            if !batch.is_empty() && !rows.add(&batch)? {
                return Ok(None);
            }
        }
        Ok(Some((JoinHashTable::build(context, rows.batches, &shape, false, 1)?, rows.memory)))
    }
}
