//! An aggregation's calls, the rows that feed them, and their states for some groups.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use seine_functions::AggregateHandle;
use seine_functions::aggregates::{
    Accumulator, AggregateFunction, AggregateTag, Groups, Instance, MovedStates,
};
use seine_plan::{Expr, Phase};
use seine_types::memory::{Budget, Reservation};
use seine_types::vector::{Batch, Vector};
use seine_types::{Result, Type, err};

use crate::runtime::{OperatorContext, Pipeline};

/// One aggregate call, and the positions of its columns in a batch.
#[derive(Debug)]
pub(super) struct BoundAggregate {
    pub(super) instance: Arc<Instance>,
    pub(super) inputs: Vec<usize>,
    pub(super) filter: Option<usize>,
    /// False if it takes its rows from another input.
    pub(super) is_fed: bool,
}

impl BoundAggregate {
    pub(super) fn new(instance: Instance, inputs: Vec<usize>, filter: Option<usize>) -> Self {
        Self { instance: Arc::new(instance), inputs, filter, is_fed: true }
    }
}

/// Where an aggregation finds its columns in the batches of one input.
pub(super) struct Binding {
    pub(super) keys: Vec<usize>,
    pub(super) calls: Vec<BoundAggregate>,
}

impl Binding {
    pub(super) fn instances(&self) -> Vec<Arc<Instance>> {
        self.calls.iter().map(|call| call.instance.clone()).collect()
    }
}

pub(super) struct Input {
    pub(super) rows: Pipeline,
    pub(super) binding: Arc<Binding>,
}

/// What an aggregation reads. Each of the later inputs is started when those before it have ended.
pub(super) struct Inputs {
    pub(super) first: Input,
    pub(super) later: Vec<Box<dyn FnOnce() -> Result<Input>>>,
}

impl Inputs {
    pub(super) fn single(rows: Pipeline, binding: Binding) -> Self {
        Self { first: Input { rows, binding: Arc::new(binding) }, later: Vec::new() }
    }

    pub(super) fn is_single(&self) -> bool {
        self.later.is_empty()
    }

    pub(super) fn binding(&self) -> &Arc<Binding> {
        &self.first.binding
    }

    pub(super) fn threads(&self) -> usize {
        self.first.rows.threads()
    }

    /// Adds all the rows to a sink for each thread. The threads of a later input go on with the same sinks.
    pub(super) fn drain<S: Send + 'static>(
        self,
        context: &OperatorContext,
        start: impl Fn() -> Result<S>,
        add: fn(&mut S, &Binding, Batch) -> Result<()>,
        output_rows: fn(&S) -> usize,
    ) -> Result<Vec<S>> {
        let drain = |Input { rows, binding }: Input, mut idle: Vec<S>| {
            let next_sink = || Ok((idle.pop().map_or_else(&start, Ok)?, binding.clone(), add));
            let used =
                rows.drain(context, next_sink, |(sink, binding, add), batch| add(sink, binding, batch))?;
            idle.extend(used.into_iter().map(|(sink, ..)| sink));
            Ok(idle)
        };
        let sinks = context.first_phase(self.threads(), || drain(self.first, Vec::new()), output_rows)?;
        self.later.into_iter().try_fold(sinks, |sinks, input| drain(input()?, sinks))
    }
}

/// `count(*)`.
pub(super) fn count_rows(context: &OperatorContext) -> Result<Instance> {
    let count =
        AggregateFunction::tagged(AggregateTag::Count).find(|count| count.signature.parameters.is_empty());
    let count = count.ok_or_else(|| err!(INTERNAL_ERROR, "count(*) is not declared"))?;
    Ok(instance(context, count.clone(), Vec::new(), &Type::Int8))
}

/// The rows that pass a FILTER.
pub(super) fn rows_where(filter: &BooleanArray) -> BooleanBuffer {
    filter.nulls().map_or_else(|| filter.values().clone(), |nulls| filter.values() & nulls.inner())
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
        scratch: Arc::default(),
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
    accumulators: Vec<Box<dyn Accumulator>>,
}

impl AggregateStates {
    pub(super) fn new(calls: &[Arc<Instance>]) -> Result<Self> {
        Ok(Self { accumulators: calls.iter().map(Instance::start).collect::<Result<_>>()? })
    }

    pub(super) fn calls(&self) -> usize {
        self.accumulators.len()
    }

    /// Makes sure that there are at least this many groups.
    pub(super) fn reserve(&mut self, groups: usize) {
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.reserve(groups));
    }

    pub(super) fn update(&mut self, binding: &Binding, rows: &Batch, groups: Groups<'_>) -> Result<()> {
        for (call, accumulator) in
            binding.calls.iter().zip(&mut self.accumulators).filter(|(call, _)| call.is_fed)
        {
            let filter = call.filter.map(|filter| rows.columns[filter].flat()).transpose()?;
            accumulator.update_where(
                &rows.arrays(&call.inputs)?,
                groups,
                filter.as_ref().map(AsArray::as_boolean),
            )?;
        }
        Ok(())
    }

    /// Removes all the groups, and gives their states for each call.
    pub(super) fn take_all(&mut self) -> Vec<Box<dyn MovedStates>> {
        self.accumulators.iter_mut().map(|accumulator| accumulator.take_all()).collect()
    }

    /// Adds states that [`AggregateStates::take_all`] gave. New groups must come in order, and not be reserved.
    pub(super) fn absorb(&mut self, states: Vec<Box<dyn MovedStates>>, groups: Groups<'_>) -> Result<()> {
        self.accumulators
            .iter_mut()
            .zip(states)
            .try_for_each(|(accumulator, states)| accumulator.absorb(states, groups))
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

    pub(super) fn bytes(&self) -> usize {
        self.accumulators.iter().map(|accumulator| accumulator.bytes()).sum()
    }

    /// What they take at the worst moment: as they grow, or as they become results.
    pub(super) fn peak_bytes(&self) -> usize {
        2 * self.bytes()
    }

    /// Reserves their memory and some more. If that is refused, the large states that can spill do.
    pub(super) fn try_fit(
        &mut self,
        memory: &mut Reservation,
        more_bytes: usize,
        budget: &Budget,
    ) -> Result<bool> {
        if memory.try_resize(self.peak_bytes() + more_bytes)? {
            return Ok(true);
        }
        self.accumulators.iter_mut().try_for_each(|accumulator| accumulator.spill(budget))?;
        memory.try_resize(self.peak_bytes() + more_bytes)
    }

    /// For the states of one group, which no partitioning makes smaller.
    pub(super) fn fit(&mut self, memory: &mut Reservation, budget: &Budget) -> Result<()> {
        if self.try_fit(memory, 0, budget)? { Ok(()) } else { memory.resize(self.peak_bytes()) }
    }
}
