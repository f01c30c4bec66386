//! WITH queries that are computed once and kept.

use std::sync::{Arc, OnceLock};

use seine_plan::physical::PhysicalPlan;
use seine_plan::{CteId, Var};
use seine_types::memory::Spool;
use seine_types::{Result, err};

use super::executor::Executor;
use crate::runtime::{OperatorContext, Pipeline};

pub(super) enum CteRows {
    /// Computed by the first scan that needs them.
    Lazy { executor: Executor, definition: Arc<PhysicalPlan>, rows: OnceLock<Result<Arc<Spool>>> },
    /// The last round of a recursion.
    WorkingTable(Arc<Spool>),
}

impl CteRows {
    pub(super) fn lazy(executor: &Executor, definition: &Arc<PhysicalPlan>) -> Self {
        Self::Lazy { executor: executor.clone(), definition: definition.clone(), rows: OnceLock::new() }
    }

    fn get(&self) -> Result<Arc<Spool>> {
        match self {
            Self::Lazy { executor, definition, rows } => rows
                .get_or_init(|| executor.start(definition)?.spool(&executor.context_for(definition)))
                .clone(),
            Self::WorkingTable(rows) => Ok(rows.clone()),
        }
    }
}

impl Executor {
    pub(super) fn with_cte(&self, id: CteId, rows: CteRows) -> Self {
        self.with(|scope| scope.ctes.push((id, Arc::new(rows))))
    }

    pub(super) fn cte_scan(&self, context: &OperatorContext, id: CteId, columns: &[Var]) -> Result<Pipeline> {
        let found = self.scope.ctes.iter().rfind(|(cte, _)| *cte == id);
        let rows = found.ok_or_else(|| err!(INTERNAL_ERROR, "the plan lacks CTE {}", id.0))?.1.get()?;
        Ok(Pipeline::of_spool(
            columns.to_vec(),
            &rows,
            context.threads_for(rows.rows()),
            context.batch_rows(),
        ))
    }
}
