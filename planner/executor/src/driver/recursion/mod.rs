//! Recursive CTEs: the step runs on the rows of the last round, the *working table*, until it gives none.
//!
//! Starting the step's operators costs far more than a round of a few rows does. So once enough rounds have run,
//! small ones go through a [`PreparedStep`], many to a batch. Whatever that does not do, be it a large round or one
//! that fails, is left to the step's plan.

mod prepared_step;
mod row_evaluator;
mod seen_rows;

use std::sync::Arc;

use arrow::compute::concat_batches;
use seine_plan::CteId;
use seine_plan::physical::{PhysicalPlan, Preparation, Subplan};
use seine_types::Result;
use seine_types::memory::{Budget, Spool};
use seine_types::vector::Batch;

use self::prepared_step::{PreparedStep, Round, RoundsBuilder};
use self::seen_rows::SeenRows;
use super::cte::CteRows;
use super::executor::Executor;
use super::hash_lookup::LookupState;
use crate::runtime::{Batches, OperatorContext, Pipeline, coalesce_batches};

/// A larger round is worth starting a plan for, which can use several threads.
const MAX_PREPARED_ROWS: usize = 16_384;
/// Rounds stop running ahead of the consumer once their rows take this much.
const MAX_AHEAD_BYTES: usize = 1 << 20;

impl Executor {
    pub(super) fn recursive_union(
        &self,
        context: &OperatorContext,
        plan: &PhysicalPlan,
        id: CteId,
        step: &Subplan,
        all: bool,
        preparation: Option<Preparation>,
    ) -> Result<Pipeline> {
        let budget = context.budget(1);
        let unprepared = preparation.map(|preparation| Unprepared {
            plan: plan.inputs[1].clone(),
            rounds: self.lookup_state(plan.id, preparation.has_constant_tables),
            preparation,
        });
        let mut recursion = Recursion {
            executor: self.clone(),
            context: context.clone(),
            id,
            step: step.clone(),
            unprepared,
            prepared: None,
            round: Recursion::batches(context, self.start(&plan.inputs[0])?),
            working_table: Spool::new(&budget),
            seen: (!all).then(|| SeenRows::new(context, &plan.columns, &budget)).transpose()?,
            budget,
        };
        Ok(Pipeline::serial(
            plan.columns.clone(),
            std::iter::from_fn(move || recursion.next_batch().transpose()),
        ))
    }
}

/// The plan of a prepared step, until enough rounds have run.
struct Unprepared {
    plan: Arc<PhysicalPlan>,
    preparation: Preparation,
    /// Counts them. With constant tables, those of every run of the CTE count.
    rounds: Arc<LookupState>,
}

/// Rounds run only about as far as their rows are asked for, so a LIMIT ends a recursion that has no end of its own.
struct Recursion {
    executor: Executor,
    context: OperatorContext,
    id: CteId,
    step: Subplan,
    unprepared: Option<Unprepared>,
    prepared: Option<PreparedStep>,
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
            if let Some(batch) = self.prepared_rounds()? {
                return Ok(Some(batch));
            }
            if self.working_table.rows() == 0 {
                return Ok(None);
            }
            let last_round = Arc::new(std::mem::replace(&mut self.working_table, Spool::new(&self.budget)));
            let executor = self.executor.with_cte(self.id, CteRows::WorkingTable(last_round));
            self.round = Self::batches(&self.context, executor.start_run(&self.step, [])?);
        }
    }

    /// Runs rounds through the prepared step, and gives their rows. `None` if it could run none.
    fn prepared_rounds(&mut self) -> Result<Option<Batch>> {
        let is_small = (1..=MAX_PREPARED_ROWS).contains(&self.working_table.rows());
        let Some(pieces) = self.working_table.in_memory().filter(|_| is_small) else { return Ok(None) };
        if let Some(Unprepared { plan, preparation, .. }) =
            self.unprepared.take_if(|step| step.rounds.count_run() >= step.preparation.after_rounds)
        {
            self.prepared =
                PreparedStep::new(&self.executor, &self.context, &plan, preparation.has_constant_tables)?;
        }
        let Some(step) = &mut self.prepared else { return Ok(None) };

        let mut round = Round::Batch(concat_batches(pieces[0].schema_ref(), pieces)?.into());
        let mut given = RoundsBuilder::new(step.layouts());
        let mut rounds = 0;
        while round.rows() > 0 && given.rows() < self.context.batch_rows() && given.bytes() < MAX_AHEAD_BYTES
        {
            let Some(mut next) = step.run(&round) else { break };
            if let Some(seen) = self.seen.as_mut().filter(|_| next.rows() > 0) {
                let new_rows = seen.keep_new(next.to_batch(step.layouts())?)?;
                if new_rows.rows < next.rows() {
                    next = Round::Batch(new_rows);
                }
            }
            given.push(&next)?;
            step.recycle(std::mem::replace(&mut round, next));
            rounds += 1;
        }
        if rounds == 0 {
            return Ok(None);
        }
        if let Some(profile) = &self.executor.shared().profile {
            profile.start(self.step.id).count_runs(rounds);
        }
        self.working_table = Spool::new(&self.budget);
        if round.rows() > 0 {
            self.working_table.push(round.to_batch(step.layouts())?.to_arrow()?)?;
        }
        given.finish().map(Some)
    }
}
