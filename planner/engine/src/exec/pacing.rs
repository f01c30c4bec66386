//! Runs calls with side effects in PostgreSQL's order: each row through every operator before the next.
//!
//! Operators are pulled, so it is enough to *pace* the lower of two whose calls interfere: it takes its
//! input one row at a time, and so computes a row only when the one before has gone all the way up. A LIMIT
//! paces the calls beneath it in the same way, so that no lock is taken for a row that is not given. A sort
//! or an aggregate reads all its input first, so nothing above one paces anything below it.
//!
//! Calls that interfere within one operator are the business of [`super::Projection`].

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use seine_functions::State;
use seine_plan::{Plan, SideEffects};

use super::hold::fuller;
use super::lowering::Lowering;
use super::stage::{BATCH_ROWS, BatchIterator, Stage};

/// What happens to an operator's rows as they are given.
#[derive(Clone, Default)]
pub(super) struct Consumer {
    pub(super) effects: SideEffects,
    pub(super) may_stop: bool,
    /// It is outside the plan, and may make any call between two rows.
    pub(super) is_unknown: bool,
}

impl Consumer {
    /// Whether it cannot tell when rows are computed.
    pub(super) fn is_indifferent(&self) -> bool {
        self.effects.is_empty() && !self.may_stop && !self.is_unknown
    }

    pub(super) fn paces(&self, producer: &SideEffects) -> bool {
        (self.is_unknown && !producer.is_empty())
            || (self.may_stop && producer.changes_state())
            || self.effects.interfere_with(producer)
    }
}

impl Lowering {
    /// The lowering for an input that is read to its end before any row is given.
    pub(super) fn unpaced(&self) -> Self {
        Self { consumer: Consumer::default(), ..self.clone() }
    }

    /// The lowering for the input of a LIMIT.
    pub(super) fn stopping_early(&self) -> Self {
        let mut lowering = self.clone();
        lowering.consumer.may_stop = true;
        lowering
    }

    /// The lowering for the input of an operator that makes these calls.
    pub(super) fn beneath(&self, effects: &SideEffects) -> Cow<'_, Self> {
        let mut lowering = self.feeding(effects);
        if !effects.is_empty() {
            lowering.to_mut().consumer.effects.extend(effects);
        }
        lowering
    }

    /// Scans in one thread where the order of rows shows in these calls, so that a seed repeats its results.
    pub(super) fn feeding(&self, effects: &SideEffects) -> Cow<'_, Self> {
        match effects.uses(State::Seed) || effects.interfere() || self.consumer.paces(effects) {
            true => Cow::Owned(Self { threads: 1, ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    /// Prepares the input of an operator that makes these calls.
    pub(super) fn pace(&self, input: Stage, effects: &SideEffects) -> Stage {
        if self.consumer.paces(effects) {
            input.single_rows()
        } else if effects.interfere() {
            input.gather()
        } else {
            input
        }
    }

    /// Joins rows into batches again, above the last operator that needs them one by one.
    pub(super) fn end_pacing(&self, stage: Stage, effects: &SideEffects, input: &Plan) -> Stage {
        if effects.is_empty()
            || !self.consumer.is_indifferent()
            || !effects.interfere_with(&SideEffects::of_plan(input, self.context()))
        {
            return stage;
        }
        let columns = stage.columns.clone();
        let schema = stage.schema();
        Stage::custom("Coalesce", vec![stage.gather()], columns, schema, 1, |_, inputs| {
            Ok(fuller(inputs.open(0, 0)?, BATCH_ROWS / 2))
        })
    }
}

impl Stage {
    /// One partition of batches that have one row each.
    pub(super) fn single_rows(self) -> Self {
        let columns = self.columns.clone();
        let schema = self.schema();
        let split = |rows: RecordBatch| {
            Ok(Box::new((0..rows.num_rows()).map(move |row| Ok(rows.slice(row, 1)))) as BatchIterator)
        };
        self.gather().flat_map("SingleRows", columns, schema, Arc::new(split))
    }
}
