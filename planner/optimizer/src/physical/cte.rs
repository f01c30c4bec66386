//! Plans the CTEs that are computed once and kept.

use seine_plan::physical::{Operator, PhysicalPlan};
use seine_plan::{CteId, Plan, Var};
use seine_types::Result;

use super::{Planner, Wanted};

impl Planner<'_> {
    pub(super) fn with(
        &self,
        id: CteId,
        definition: &Plan,
        body: &Plan,
        wanted: Wanted<'_>,
    ) -> Result<PhysicalPlan> {
        for estimator in self.statement.shown_estimator.iter().chain([&self.statement.estimator]) {
            estimator.borrow_mut().define_cte(id, definition)?;
        }
        let definition = self.unpaced().plan(definition)?;
        self.statement.cte_threads.borrow_mut().insert(id, definition.expected_threads);
        let body = self.plan_wanted(body, wanted)?;
        let columns = body.columns.clone();
        self.node(Operator::With(id), vec![definition, body], columns)
    }

    /// Rows that one thread made may be in an order that shows, as after ORDER BY, so one thread reads them.
    pub(super) fn cte_scan(&self, id: CteId, columns: &[Var]) -> Result<PhysicalPlan> {
        let made_by = self.statement.cte_threads.borrow().get(&id).copied().unwrap_or(1);
        let threads = if made_by > 1 { self.threads } else { 1 };
        let scan = self.node(Operator::CteScan(id), Vec::new(), columns.to_vec())?;
        Ok(PhysicalPlan { max_threads: threads, expected_threads: threads.min(made_by), ..scan })
    }
}
