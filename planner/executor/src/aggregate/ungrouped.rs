//! Aggregation without keys: no hashing, and always exactly one row.

use seine_functions::aggregates::Groups;
use seine_types::Result;
use seine_types::memory::{Budget, Reservation};
use seine_types::vector::Batch;

use super::calls::{AggregateStates, Binding, Inputs};
use crate::runtime::{OperatorContext, Pipeline, holding};

struct PartialAggregate {
    states: AggregateStates,
    memory: Reservation,
    budget: Budget,
}

impl PartialAggregate {
    fn add(&mut self, binding: &Binding, batch: Batch) -> Result<()> {
        self.states.update(binding, &batch, Groups::One { rows: batch.rows })?;
        self.states.fit(&mut self.memory, &self.budget)
    }
}

pub(super) fn aggregate(context: &OperatorContext, inputs: Inputs) -> Result<Pipeline> {
    let calls = inputs.binding().instances();
    let budget = context.budget(inputs.threads());
    let start = || {
        let mut states = AggregateStates::new(&calls)?;
        states.reserve(1);
        Ok(PartialAggregate { states, memory: budget.reserve(), budget: budget.clone() })
    };
    let mut partials = inputs.drain(context, start, PartialAggregate::add, |_| 1)?;
    let mut whole = partials.remove(0);
    for mut partial in partials {
        whole.states.absorb(partial.states.take_all(), Groups::One { rows: 1 })?;
        drop(partial);
        whole.states.fit(&mut whole.memory, &budget)?;
    }
    let row = Batch::of_arrays(whole.states.take_results(1)?, 1);
    Ok(Pipeline::serial(Vec::new(), holding(std::iter::once(Ok(row)), whole.memory)))
}
