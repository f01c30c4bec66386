//! Aggregation, with or without GROUP BY.
//!
//! One partition is aggregated in one step. Several each make partial states, which are brought
//! together by their keys and merged:
//!
//! ```text
//! rows -> keys and arguments -> [a copy for each grouping set] -> partial -> hash -> final
//! ```
//!
//! Where groups are small, the rows themselves are hashed instead, and aggregated in one step. Where
//! the input is stored in the order of the keys, nothing is hashed (`streamed`).

mod grouped;
mod sets;
mod sides;
mod streamed;
mod whole;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use seine_functions::aggregates::{Accumulator, Instance, MEMBER};
use seine_functions::{AggregateHandle, is_own_key, keys};
use seine_plan::{Aggregate, AggregateCall, Expr, Phase, Plan, SideEffects, VarSet};
use seine_types::{Result, Type};

pub(super) use sides::count_sides;

use super::lowering::{Lowering, Wanted};
use super::parts::{Computation, Parts};
use super::stage::{BATCH_ROWS, Stage, schema};

/// An aggregate, and where its inputs are.
#[derive(Debug)]
struct Call {
    instance: Arc<Instance>,
    inputs: Vec<usize>,
    filter: Option<usize>,
}

pub(super) fn lower(lowering: &Lowering, node: &Aggregate) -> Result<Stage> {
    let Aggregate { input, keys, sets, calls } = node;
    let order = lowering.group_order(node)?;
    lowering.explain(|step| {
        let method = if order.is_some() { "GroupAggregate" } else { "HashAggregate" };
        step.title(if keys.is_empty() { "Aggregate" } else { method });
        if !keys.is_empty() {
            step.note("Group Key", step.show_all(keys.iter().map(|(_, key)| key)));
        }
        if let Some(sets) = sets {
            step.note("Grouping Sets", sets.sets.len().to_string());
        }
    });
    let mut inputs = Columns::for_keys(keys.iter().map(|(_, key)| key));
    let mut prepared: Vec<_> = calls.iter().map(|(var, call)| inputs.call(lowering, call, &var.ty)).collect();

    // The operator gives the keys, the set's number, and the calls' results, in that order.
    let key_count = keys.len() + usize::from(sets.is_some());
    let mut shown: Vec<_> = (0..key_count + calls.len()).collect();
    for (member, &key) in inputs.members.iter().enumerate() {
        shown[key] = key_count + prepared.len();
        let ty = &keys[key].1.ty;
        let instance = Arc::new(instance(lowering, &MEMBER, vec![ty.clone()], ty));
        prepared.push(Call { instance, inputs: vec![keys.len() + member], filter: None });
    }

    let below = order.as_ref().map(|order| lowering.in_order(&order.keys, None));
    let mut stage = inputs.compute(below.as_ref().unwrap_or(lowering), input)?;
    let may_shuffle = stage.partitions() > 1 && !keys.is_empty() && !lowering.context().settings.skewed_keys;
    let shuffles_rows = may_shuffle && states_save_little(lowering, node)?;
    if shuffles_rows && order.is_none() {
        lowering.expect_to_hold(&stage, &Plan::Aggregate(node.clone()))?;
    }
    let mut key_columns: Vec<_> = (0..keys.len()).collect();
    if let Some(sets) = sets {
        let number = stage.schema().fields().len();
        key_columns.push(number);
        prepared.iter_mut().for_each(|call| _ = call.filter.get_or_insert(number + 1));
        stage = sets::copy_for_each(stage, &sets.sets, (0..keys.len()).chain(inputs.members).collect());
    } else if let Some(counted) = shared_distinct(&prepared, keys.len()) {
        stage = grouped::aggregate(lowering, stage, &Vec::from_iter(0..=counted), Vec::new(), shuffles_rows)?;
        for call in &mut prepared {
            Arc::make_mut(&mut call.instance).distinct = false;
        }
    }
    let stage = match key_count {
        0 => whole::aggregate(lowering, stage, prepared),
        _ if order.is_some() => streamed::aggregate(lowering, stage, key_count, prepared),
        _ => grouped::aggregate(lowering, stage, &key_columns, prepared, shuffles_rows)?,
    };
    let number = sets.iter().map(|sets| &sets.number);
    let columns = keys.iter().map(|(var, _)| var).chain(number).chain(calls.iter().map(|(var, _)| var));
    Ok(stage.pick(shown, columns.cloned().collect()))
}

/// What states take at the worst moment: as they grow, or as they become results.
fn peak_bytes(accumulators: &[Box<dyn Accumulator>]) -> usize {
    2 * accumulators.iter().map(|accumulator| accumulator.bytes()).sum::<usize>()
}

/// With fewer rows than this in a group, its partial states cost more to move than the rows would.
const MIN_ROWS_FOR_STATES: f64 = 10.0;

/// Whether partial states would be nearly as many, or as big, as the rows. It bears only on speed.
fn states_save_little(lowering: &Lowering, node: &Aggregate) -> Result<bool> {
    let keeps_rows = |call: &AggregateCall| {
        !call.distinct && (!call.order.is_empty() || call.function.name.ends_with("_agg"))
    };
    if node.calls.iter().any(|(_, call)| keeps_rows(call)) {
        return Ok(true);
    }
    let groups = lowering.estimate(&Plan::Aggregate(node.clone()))?;
    // A guess at a filter can be far too low, so few groups never count as small ones.
    Ok(groups > BATCH_ROWS as f64 && lowering.estimate(&node.input)? < MIN_ROWS_FOR_STATES * groups)
}

/// If every call counts or adds the distinct values of the one column after the keys, tells that
/// column. Grouping by it first removes the repeats in parallel, and can spill.
fn shared_distinct(calls: &[Call], column: usize) -> Option<usize> {
    let suits = |Call { instance, inputs, filter }: &Call| {
        let ignores_order = matches!(instance.function.name, "count" | "sum" | "avg");
        instance.distinct
            && ignores_order
            && filter.is_none()
            && inputs == &[column]
            && is_own_key(&instance.arguments[0])
    };
    (!calls.is_empty() && calls.iter().all(suits)).then_some(column)
}

pub(super) fn instance(
    lowering: &Lowering,
    function: &AggregateHandle,
    arguments: Vec<Type>,
    result: &Type,
) -> Instance {
    Instance {
        function: function.clone(),
        arguments,
        order: Vec::new(),
        distinct: false,
        phase: Phase::Whole,
        result: result.clone(),
        context: lowering.context().eval.clone(),
    }
}

/// An argument that is computed only for the rows that pass its call's FILTER, since it might fail
/// for the others. A volatile filter cannot be asked twice.
pub(super) fn guarded(argument: &Expr, filter: Option<&Expr>) -> Expr {
    let is_computed = argument.as_var().is_none() && argument.as_const().is_none();
    argument.clone().only_if(filter.filter(|filter| is_computed && !filter.is_volatile()).cloned())
}

/// Whether equal values have equal bits. That holds for some types that need keys only to be sorted.
fn groups_as_itself(ty: &Type) -> bool {
    is_own_key(ty) || matches!(ty, Type::Char(Some(_)) | Type::Enum(_))
}

/// The aggregation's input: the keys, the values behind some of them, and then the calls' inputs.
struct Columns {
    /// Of all but the keys in `members`, which are made from their values.
    exprs: Vec<Expr>,
    /// The keys that are not themselves values.
    members: Vec<usize>,
    key_count: usize,
}

impl Columns {
    fn for_keys<'a>(keys: impl Iterator<Item = &'a Expr>) -> Self {
        let exprs: Vec<_> = keys.cloned().collect();
        let members = (0..exprs.len()).filter(|&key| !groups_as_itself(&exprs[key].ty)).collect();
        Self { key_count: exprs.len(), exprs, members }
    }

    /// Shares no column with the keys, which grouping sets blank out.
    fn add(&mut self, expr: Expr) -> usize {
        let known =
            self.exprs[self.key_count..].iter().position(|known| *known == expr && !expr.is_volatile());
        let position = known.map_or(self.exprs.len(), |known| self.key_count + known);
        if known.is_none() {
            self.exprs.push(expr);
        }
        position + self.members.len()
    }

    fn call(&mut self, lowering: &Lowering, call: &AggregateCall, result: &Type) -> Call {
        let AggregateCall { function, arguments, distinct, order, filter, phase } = call;
        let mut inputs: Vec<_> =
            arguments.iter().map(|argument| self.add(guarded(argument, filter.as_ref()))).collect();
        for key in order {
            // A key that repeats an argument has that argument's value, even if it is volatile.
            let repeated =
                arguments.iter().rposition(|argument| *argument == key.expr).map(|position| inputs[position]);
            inputs.push(repeated.unwrap_or_else(|| self.add(guarded(&key.expr, filter.as_ref()))));
        }
        let order = order.iter().map(|key| {
            (key.expr.ty.clone(), SortOptions { descending: key.descending, nulls_first: key.nulls_first })
        });
        let types = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let instance = Instance {
            order: order.collect(),
            distinct: *distinct,
            phase: phase.clone(),
            ..instance(lowering, function, types, result)
        };
        Call { instance: Arc::new(instance), inputs, filter: filter.clone().map(|filter| self.add(filter)) }
    }

    fn compute(&self, lowering: &Lowering, input: &Plan) -> Result<Stage> {
        let mut used = VarSet::new();
        self.exprs.iter().for_each(|expr| expr.add_free_vars(&mut used));
        let effects = SideEffects::of_exprs(&self.exprs, lowering.context());
        let wanted = Wanted { columns: Some(&used), first_rows: None };
        let input = lowering.pace(lowering.beneath(&effects).lower_wanted(input, wanted)?, &effects);
        let exprs = Vec::from_iter(&self.exprs);
        let projection = super::Projection::compile(lowering, &exprs, &input.columns)?;
        let parts = Parts::new(&exprs, &input, lowering.context());
        let members: Vec<_> = self.members.iter().map(|&key| (key, self.exprs[key].ty.clone())).collect();
        let mut layouts: Vec<_> = self.exprs.iter().map(|expr| expr.ty.layout()).collect();
        for (member, (key, ty)) in members.iter().enumerate() {
            let value = std::mem::replace(&mut layouts[*key], seine_functions::key_layout(ty));
            layouts.insert(self.key_count + member, value);
        }
        let (schema, key_count, context) = (schema(layouts), self.key_count, lowering.context().clone());
        let finish = move |mut columns: Vec<ArrayRef>| {
            for (member, (key, ty)) in members.iter().enumerate() {
                columns.insert(key_count + member, columns[*key].clone());
                columns[*key] = keys(ty, &columns[*key], &context)?;
            }
            Ok(columns)
        };
        Ok(Computation { name: "Compute", projection, parts, finish, schema }.over(input, Vec::new()))
    }
}
