//! WITH queries that are computed once and kept, and recursive ones.

use std::sync::{Arc, OnceLock};

use arrow::buffer::BooleanBuffer;
use foldhash::HashSet;
use seine_plan::physical::{PhysicalPlan, Subplan};
use seine_plan::{CteId, Var};
use seine_types::memory::{Budget, Reservation, Spool};
use seine_types::vector::Batch;
use seine_types::{Result, err};

use super::executor::Executor;
use crate::keys::RowKeys;
use crate::runtime::{Batches, OperatorContext, Pipeline, coalesce_batches};

/// What a row that has been seen takes beside its key: its slot, with room to grow, and its allocation.
const SEEN_OVERHEAD_BYTES: usize = 64;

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

    pub(super) fn recursive_union(
        &self,
        context: &OperatorContext,
        id: CteId,
        seed: Pipeline,
        step: &Subplan,
        all: bool,
        columns: &[Var],
    ) -> Result<Pipeline> {
        let budget = context.budget(1);
        let keys: Vec<_> = columns.iter().map(Var::expr).collect();
        let seen = |keys| SeenRows { keys, seen: HashSet::default(), memory: budget.reserve() };
        let mut recursion = Recursion {
            executor: self.clone(),
            context: context.clone(),
            id,
            step: step.clone(),
            round: Recursion::batches(context, seed),
            working_table: Spool::new(&budget),
            seen: (!all).then(|| RowKeys::new(context, &keys, columns)).transpose()?.map(seen),
            budget,
        };
        Ok(Pipeline::serial(columns.to_vec(), std::iter::from_fn(move || recursion.next_batch().transpose())))
    }
}

/// A round runs only as far as its rows are asked for, so a LIMIT ends a recursion that has no end of its own.
struct Recursion {
    executor: Executor,
    context: OperatorContext,
    id: CteId,
    step: Subplan,
    /// The rest of the current round.
    round: Batches,
    /// Its rows so far.
    working_table: Spool,
    /// Without ALL, rows that were given before are dropped.
    seen: Option<SeenRows>,
    budget: Budget,
}

impl Recursion {
    fn batches(context: &OperatorContext, round: Pipeline) -> Batches {
        coalesce_batches(round.gather(context), context.batch_rows().div_ceil(2))
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(mut batch) = self.round.next().transpose()? {
                if let Some(seen) = &mut self.seen {
                    batch = seen.keep_new(batch)?;
                }
                self.working_table.push(batch.to_arrow()?)?;
                return Ok(Some(batch));
            }
            if self.working_table.rows() == 0 {
                return Ok(None);
            }
            let last_round = Arc::new(std::mem::replace(&mut self.working_table, Spool::new(&self.budget)));
            let step = self
                .executor
                .with_cte(self.id, CteRows::WorkingTable(last_round))
                .start_run(&self.step, [])?;
            self.round = Self::batches(&self.context, step);
        }
    }
}

/// This cannot spill.
struct SeenRows {
    keys: RowKeys,
    seen: HashSet<Box<[u8]>>,
    memory: Reservation,
}

impl SeenRows {
    fn keep_new(&mut self, batch: Batch) -> Result<Batch> {
        let keys = self.keys.of(&batch)?;
        let is_new =
            BooleanBuffer::collect_bool(batch.rows, |row| self.seen.insert(keys.row(row).data().into()));
        self.memory
            .grow(is_new.set_indices().map(|row| keys.row(row).data().len() + SEEN_OVERHEAD_BYTES).sum())?;
        batch.filter(&is_new)
    }
}
