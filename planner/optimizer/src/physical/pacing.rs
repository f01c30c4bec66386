//! Keeps calls with side effects in PostgreSQL's order: each row goes through every operator before the next.
//!
//! An operator computes a batch only when it is asked for one. So it is enough to *pace* the lower of two
//! operators whose calls interfere: it takes its input one row at a time. A LIMIT paces the calls beneath it in
//! the same way, so that no lock is taken for a row that is not given. A sort or an aggregate reads all its input
//! first, so nothing above one paces anything below it.
//!
//! Calls that interfere within one operator are left to the evaluator's `Projection`.

use std::borrow::Cow;

use seine_functions::State;
use seine_plan::physical::{Operator, Pacing, PhysicalPlan};
use seine_plan::{Plan, SideEffects};
use seine_types::Result;

use super::Planner;

/// What happens to an operator's rows as they are given.
#[derive(Clone, Default)]
pub(super) struct Consumer {
    pub(super) effects: SideEffects,
    pub(super) may_stop: bool,
    /// It may make any call between two rows, as the client of a cursor may.
    pub(super) is_outside_plan: bool,
}

impl Consumer {
    /// Whether it cannot tell when rows are computed.
    pub(super) fn is_indifferent(&self) -> bool {
        self.effects.is_empty() && !self.may_stop && !self.is_outside_plan
    }

    pub(super) fn paces(&self, producer: &SideEffects) -> bool {
        (self.is_outside_plan && !producer.is_empty())
            || (self.may_stop && producer.changes_state())
            || self.effects.interfere_with(producer)
    }
}

impl Planner<'_> {
    /// The planner for an input that is read to its end before any row is given.
    pub(super) fn unpaced(&self) -> Self {
        Self { consumer: Consumer::default(), ..self.clone() }
    }

    /// The planner for the input of a LIMIT.
    pub(super) fn stopping_early(&self) -> Self {
        let mut planner = self.clone();
        planner.consumer.may_stop = true;
        planner
    }

    /// The planner for the input of an operator that makes these calls.
    pub(super) fn beneath(&self, effects: &SideEffects) -> Cow<'_, Self> {
        let mut planner = self.feeding(effects);
        if !effects.is_empty() {
            planner.to_mut().consumer.effects.extend(effects);
        }
        planner
    }

    /// Scans in one thread where the order of rows shows in these calls, so that a seed repeats its results.
    pub(super) fn feeding(&self, effects: &SideEffects) -> Cow<'_, Self> {
        // Another thread could also go on waiting for an advisory lock after the statement has failed.
        match effects.uses(State::Seed)
            || effects.changes(State::AdvisoryLocks)
            || effects.interfere()
            || self.consumer.paces(effects)
        {
            true => Cow::Owned(Self { threads: 1, ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    /// Prepares the input of an operator that makes these calls.
    pub(super) fn pace(&self, input: PhysicalPlan, effects: &SideEffects) -> Result<PhysicalPlan> {
        if self.consumer.paces(effects) {
            self.row_by_row(input)
        } else if effects.interfere() {
            self.above(Operator::Pace(Pacing::Serial), input)
        } else {
            Ok(input)
        }
    }

    pub(super) fn row_by_row(&self, input: PhysicalPlan) -> Result<PhysicalPlan> {
        self.above(Operator::Pace(Pacing::RowByRow), input)
    }

    /// Joins rows into batches again, above the last operator that needs them one by one.
    pub(super) fn end_pacing(
        &self,
        node: PhysicalPlan,
        effects: &SideEffects,
        input: &Plan,
    ) -> Result<PhysicalPlan> {
        let is_last_to_interfere = !effects.is_empty()
            && self.consumer.is_indifferent()
            && effects.interfere_with(&SideEffects::of_plan(input, self.context()));
        if is_last_to_interfere { self.above(Operator::Pace(Pacing::Rebatch), node) } else { Ok(node) }
    }
}
