//! An aggregation's calls, and their states for some groups.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use seine_functions::AggregateHandle;
use seine_functions::aggregates::{Accumulator, Groups, Instance};
use seine_plan::{Expr, Phase};
use seine_types::vector::{Batch, Vector};
use seine_types::{Result, Type};

use crate::runtime::OperatorContext;

/// One aggregate call, and the positions of its columns in a batch.
#[derive(Debug)]
pub(super) struct BoundAggregate {
    pub(super) instance: Arc<Instance>,
    pub(super) inputs: Vec<usize>,
    pub(super) filter: Option<usize>,
}

/// A call without DISTINCT or ORDER BY.
pub(crate) fn instance(
    context: &OperatorContext,
    function: AggregateHandle,
    arguments: Vec<Type>,
    result: &Type,
) -> Instance {
    Instance {
        function,
        arguments,
        order: Vec::new(),
        distinct: false,
        phase: Phase::Whole,
        result: result.clone(),
        context: context.query.eval.clone(),
    }
}

/// An argument that is computed only for the rows that pass its call's FILTER, since it might fail for the others.
/// A volatile filter cannot be asked twice.
pub(crate) fn guarded(argument: &Expr, filter: Option<&Expr>) -> Expr {
    let is_computed = argument.as_var().is_none() && argument.as_const().is_none();
    argument.clone().only_if(filter.filter(|filter| is_computed && !filter.is_volatile()).cloned())
}

/// Each call's state for each of some groups, which are numbered from 0.
pub(super) struct AggregateStates {
    calls: Arc<[BoundAggregate]>,
    accumulators: Vec<Box<dyn Accumulator>>,
}

impl AggregateStates {
    pub(super) fn new(calls: &Arc<[BoundAggregate]>) -> Result<Self> {
        let accumulators = calls.iter().map(|call| call.instance.start()).collect::<Result<_>>()?;
        Ok(Self { calls: calls.clone(), accumulators })
    }

    /// Makes sure that there are at least this many groups.
    pub(super) fn reserve(&mut self, groups: usize) {
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.reserve(groups));
    }

    pub(super) fn update(&mut self, rows: &Batch, groups: Groups<'_>) -> Result<()> {
        for (call, accumulator) in self.calls.iter().zip(&mut self.accumulators) {
            let filter = call.filter.map(|filter| rows.columns[filter].flat()).transpose()?;
            accumulator.update_where(
                &rows.arrays(&call.inputs)?,
                groups,
                filter.as_ref().map(AsArray::as_boolean),
            )?;
        }
        Ok(())
    }

    /// Adds states that [`AggregateStates::take_states`] gave.
    pub(super) fn merge(&mut self, states: &[Vector], groups: Groups<'_>) -> Result<()> {
        self.accumulators
            .iter_mut()
            .zip(states)
            .try_for_each(|(accumulator, states)| accumulator.merge(&states.flat()?, groups))
    }

    /// Removes the first groups, and gives a column of their states for each call.
    pub(super) fn take_states(&mut self, groups: usize) -> Result<Vec<ArrayRef>> {
        self.accumulators.iter_mut().map(|accumulator| accumulator.take_states(groups)).collect()
    }

    /// Removes the first groups, and gives a column of their results for each call.
    pub(super) fn take_results(&mut self, groups: usize) -> Result<Vec<ArrayRef>> {
        self.accumulators.iter_mut().map(|accumulator| accumulator.take_results(groups)).collect()
    }

    /// What they take at the worst moment: as they grow, or as they become results.
    pub(super) fn peak_bytes(&self) -> usize {
        2 * self.accumulators.iter().map(|accumulator| accumulator.bytes()).sum::<usize>()
    }
}
