//! DISTINCT in aggregate calls, and `mode`, as groupings of their own, which run in parallel and can spill.
//!
//! ```text
//!   rows --+--> the other calls -------------------------------------+--> one row for each group
//!          +--> GROUP BY keys, x --> count(x), sum(x) ---------------+
//!          +--> GROUP BY keys, y, with counts --> the commonest y ---+
//! ```
//!
//! Calls with the same arguments and filter share one grouping. The input is read once.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use parking_lot::Mutex;
use seine_functions::aggregates::{AggregateKind, AggregateTag, Instance, MEMBER, MOST_FREQUENT};
use seine_functions::{is_own_key, key_layout};
use seine_plan::Phase;
use seine_plan::evaluate::key_vector;
use seine_types::memory::Budget;
use seine_types::vector::Batch;
use seine_types::{EvalContext, Result, Type};

use super::calls::{Binding, BoundAggregate, Input, Inputs, count_rows, instance, rows_where};
use super::hash::{Grouping, PreAggregation};
use crate::runtime::{Batches, OperatorContext, Pipeline};
use crate::sort::{SortColumn, sort_all};

/// The distinct values that some calls read.
#[derive(PartialEq)]
struct DistinctValues {
    arguments: Vec<(usize, Type)>,
    filter: Option<usize>,
    /// They must come in order, as PostgreSQL adds them, since floats would round differently otherwise.
    is_sorted: bool,
    /// Each comes with its number of rows.
    is_counted: bool,
    /// Their keys will do in their place.
    needs_only_keys: bool,
}

impl DistinctValues {
    /// What a call reads, and the call that then gives its result. `None` if it reads all the rows.
    fn of(call: &BoundAggregate) -> Option<(Self, Arc<Instance>)> {
        let Instance { function, arguments, order, distinct, phase, .. } = &*call.instance;
        let is_mode = function.tag == Some(AggregateTag::Mode);
        if *phase != Phase::Whole || !(is_mode || *distinct && function.kind == AggregateKind::Plain) {
            return None;
        }
        let is_count = function.tag == Some(AggregateTag::Count);
        let sorts_itself = !is_count && (function.keeps_rows || !order.is_empty());
        let rounds = arguments.iter().any(|ty| ty.layout().is_floating());
        let values = Self {
            arguments: call.inputs.iter().copied().zip(arguments.iter().cloned()).collect(),
            filter: call.filter,
            is_sorted: !is_count && !sorts_itself && (rounds || !function.ignores_order),
            is_counted: is_mode,
            needs_only_keys: is_count || arguments.iter().all(is_own_key),
        };
        let mut instance = Instance { distinct: *distinct && sorts_itself, ..(*call.instance).clone() };
        if is_mode {
            instance.function = MOST_FREQUENT.clone();
        } else if is_count {
            instance.order.clear();
        }
        let orders_by_arguments =
            call.inputs.iter().all(|input| call.inputs[..arguments.len()].contains(input));
        orders_by_arguments.then(|| (values, Arc::new(instance)))
    }
}

/// The grouping that finds some [`DistinctValues`]. Its rows and its results have the aggregation's keys, the
/// arguments' keys and, if they are needed, the arguments. Its results end in any count.
struct Deduplication {
    values: DistinctValues,
    /// Where the aggregation's keys are in its input.
    group_keys: Vec<usize>,
    binding: Arc<Binding>,
    grouping: Arc<Grouping>,
    budget: Budget,
    /// Of the threads that have ended.
    partials: Mutex<Vec<PreAggregation>>,
}

/// Feeds each call from the distinct values of its arguments if it needs only those, and else from the rows.
pub(super) fn split_inputs(
    context: &OperatorContext,
    rows: Pipeline,
    mut binding: Binding,
    key_layouts: &[DataType],
) -> Result<Inputs> {
    let mut sets: Vec<(DistinctValues, Vec<usize>)> = Vec::new();
    for (number, call) in binding.calls.iter_mut().enumerate() {
        let Some((values, instance)) = DistinctValues::of(call) else { continue };
        call.instance = instance;
        call.is_fed = false;
        match sets.iter_mut().find(|(known, _)| *known == values) {
            Some((_, calls)) => calls.push(number),
            None => sets.push((values, vec![number])),
        }
    }
    if sets.is_empty() {
        return Ok(Inputs::single(rows, binding));
    }
    // Any unfiltered grouping has every group of the aggregation.
    let needs_rows = binding.calls.iter().any(|call| call.is_fed)
        || sets.iter().all(|(values, _)| values.filter.is_some());

    let mut deduplications = Vec::new();
    let mut later: Vec<Box<dyn FnOnce() -> Result<Input>>> = Vec::new();
    for (values, calls) in sets {
        let deduplication =
            Arc::new(Deduplication::new(context, values, &binding.keys, key_layouts, rows.threads())?);
        let reader = Arc::new(deduplication.bind_results(&binding, &calls));
        deduplications.push(deduplication.clone());
        let context = context.clone();
        later.push(Box::new(move || Ok(Input { rows: deduplication.finish(&context)?, binding: reader })));
    }
    let rows =
        rows.each_stream(Vec::new(), |stream| tap(stream, deduplications.clone(), needs_rows, context));
    Ok(Inputs { first: Input { rows, binding: Arc::new(binding) }, later })
}

/// Adds each batch to the deduplications, and passes it on if `passes_rows`.
fn tap(
    mut input: Batches,
    all: Vec<Arc<Deduplication>>,
    passes_rows: bool,
    context: &OperatorContext,
) -> Batches {
    let eval = context.query.eval.clone();
    let mut partials = Vec::new();
    let mut next = move || {
        let Some(batch) = input.next().transpose()? else {
            all.iter().zip(partials.drain(..)).for_each(|(each, partial)| each.partials.lock().push(partial));
            return Ok(None);
        };
        for (number, each) in all.iter().enumerate() {
            if partials.len() == number {
                partials.push(PreAggregation::new(&each.grouping, &each.budget, 0)?);
            }
            if let Some(rows) = each.rows_of(&batch, &eval)? {
                partials[number].add_rows(&each.binding, rows)?;
            }
        }
        Ok(Some(if passes_rows { batch } else { Batch::empty() }))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

impl Deduplication {
    fn new(
        context: &OperatorContext,
        values: DistinctValues,
        group_keys: &[usize],
        group_layouts: &[DataType],
        threads: usize,
    ) -> Result<Self> {
        let mut layouts = group_layouts.to_vec();
        layouts.extend(values.arguments.iter().map(|(_, ty)| key_layout(ty)));
        let mut calls = Vec::new();
        for (_, ty) in values.arguments.iter().filter(|_| !values.needs_only_keys) {
            let member = instance(context, MEMBER.clone(), vec![ty.clone()], ty);
            calls.push(BoundAggregate::new(member, vec![layouts.len() + calls.len()], None));
        }
        if values.is_counted {
            calls.push(BoundAggregate::new(count_rows(context)?, Vec::new(), None));
        }
        let binding = Arc::new(Binding { keys: Vec::from_iter(0..layouts.len()), calls });
        Ok(Self {
            values,
            group_keys: group_keys.to_vec(),
            grouping: Grouping::new(context, &binding, layouts, true),
            binding,
            budget: context.budget(threads),
            partials: Mutex::default(),
        })
    }

    /// `None` if no row passes the filter.
    fn rows_of(&self, batch: &Batch, context: &EvalContext) -> Result<Option<Batch>> {
        if batch.is_empty() {
            return Ok(None);
        }
        let DistinctValues { arguments, filter, needs_only_keys, .. } = &self.values;
        let mut rows = batch.project(&self.group_keys);
        rows.columns.extend(arguments.iter().map(|(position, _)| batch.columns[*position].clone()));
        if let Some(filter) = filter {
            rows = rows.filter(&rows_where(batch.columns[*filter].flat()?.as_boolean()))?;
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let values = rows.columns.split_off(self.group_keys.len());
        for (value, (_, ty)) in values.iter().zip(arguments) {
            rows.columns.push(key_vector(ty, value, context)?);
        }
        rows.columns.extend(values.into_iter().filter(|_| !needs_only_keys));
        Ok(Some(rows))
    }

    /// How the calls with these numbers read its results.
    fn bind_results(&self, whole: &Binding, numbers: &[usize]) -> Binding {
        let DistinctValues { arguments, is_counted, needs_only_keys, .. } = &self.values;
        let first_value = if *needs_only_keys { self.group_keys.len() } else { self.binding.keys.len() };
        let position_of =
            |input: &usize| arguments.iter().position(|(own, _)| own == input).map(|at| first_value + at);
        let bind = |(number, call): (usize, &BoundAggregate)| {
            let mut inputs = Vec::from_iter(call.inputs.iter().filter_map(position_of));
            inputs.extend(is_counted.then_some(first_value + arguments.len()));
            BoundAggregate {
                instance: call.instance.clone(),
                inputs,
                filter: None,
                is_fed: numbers.contains(&number),
            }
        };
        let calls = whole.calls.iter().enumerate().map(bind).collect();
        Binding { keys: Vec::from_iter(0..self.group_keys.len()), calls }
    }

    fn finish(&self, context: &OperatorContext) -> Result<Pipeline> {
        let partials = std::mem::take(&mut *self.partials.lock());
        if partials.is_empty() {
            return Ok(Pipeline::serial(Vec::new(), std::iter::empty()));
        }
        let rows = self.grouping.finish(partials, &self.budget)?;
        if !self.values.is_sorted {
            return Ok(rows);
        }
        let options = SortOptions { descending: false, nulls_first: false };
        let order = self.binding.keys[self.group_keys.len()..]
            .iter()
            .map(|&position| SortColumn { position, options });
        Ok(Pipeline::serial(Vec::new(), sort_all(context, rows, order.collect(), None)?))
    }
}
