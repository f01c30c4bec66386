//! A query that a write runs on each batch of its rows, before it goes on to the next.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use seine_binder::{BatchQuery, HeldRows};
use seine_plan::{Plan, Vars};
use seine_types::Result;

use super::operator::block_on;
use super::{Lowering, Stage};
use crate::context::StatementContext;
use crate::optimize::optimize_in_shape;

/// It is lowered once, so its uncorrelated subqueries run once.
pub(crate) struct RepeatedQuery {
    input: Mutex<Arc<HeldRows>>,
    stage: Stage,
    lowering: Lowering,
}

impl RepeatedQuery {
    /// `plan` is made of filters and projections over `input`, since only those can be opened again.
    pub(crate) fn new(
        plan: Plan,
        input: Arc<HeldRows>,
        mut vars: Vars,
        context: &Arc<StatementContext>,
    ) -> Result<Self> {
        let lowering = Lowering::new(context);
        let stage = lowering.lower(&optimize_in_shape(plan, &mut vars, context)?)?;
        Ok(Self { input: Mutex::new(input), stage, lowering })
    }
}

impl BatchQuery for RepeatedQuery {
    fn run(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let input = self.input.lock();
        input.push(rows)?;
        let results = block_on(self.lowering.runtime(), self.lowering.collect(self.stage.clone()));
        input.take();
        results
    }
}

impl std::fmt::Debug for RepeatedQuery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RepeatedQuery").finish_non_exhaustive()
    }
}
