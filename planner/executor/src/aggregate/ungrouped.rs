//! Aggregation without keys: no hashing, and always exactly one row.

use std::sync::Arc;

use seine_functions::aggregates::Groups;
use seine_types::Result;
use seine_types::memory::Reservation;
use seine_types::vector::{Batch, Vector};

use super::calls::{AggregateStates, BoundAggregate};
use crate::runtime::{OperatorContext, Pipeline, holding};

struct PartialAggregate {
    states: AggregateStates,
    memory: Reservation,
}

impl PartialAggregate {
    fn add(&mut self, batch: Batch) -> Result<()> {
        self.states.update(&batch, Groups::One { rows: batch.rows })?;
        self.memory.resize(self.states.peak_bytes())
    }
}

pub(super) fn aggregate(
    context: &OperatorContext,
    input: Pipeline,
    calls: Vec<BoundAggregate>,
) -> Result<Pipeline> {
    let calls = Arc::from(calls);
    let budget = context.budget(input.threads());
    let start = || {
        let mut states = AggregateStates::new(&calls)?;
        states.reserve(1);
        Ok(PartialAggregate { states, memory: budget.reserve() })
    };
    let mut partials =
        context.first_phase(input.threads(), || input.drain(context, start, PartialAggregate::add), |_| 1)?;
    let mut whole = partials.remove(0);
    for mut partial in partials {
        let states: Vec<_> = partial.states.take_states(1)?.into_iter().map(Vector::Flat).collect();
        drop(partial);
        whole.states.merge(&states, Groups::One { rows: 1 })?;
        whole.memory.resize(whole.states.peak_bytes())?;
    }
    let row = Batch::of_arrays(whole.states.take_results(1)?, 1);
    Ok(Pipeline::serial(Vec::new(), holding(std::iter::once(Ok(row)), whole.memory)))
}
