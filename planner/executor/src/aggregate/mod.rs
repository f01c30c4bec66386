//! Aggregation, with or without GROUP BY.
//!
//! ```text
//! rows -> keys and arguments -> [a copy for each grouping set] -> one of:
//!     no keys:           one state in each thread, merged at the end     (`ungrouped`)
//!     grouped input:     each run of equal keys, as it passes            (`streaming`)
//!     otherwise:         a hash table in each thread, then by partition  (`hash`)
//! ```
//!
//! Calls with DISTINCT first find their values by a grouping of their own (`distinct`).

mod calls;
mod distinct;
mod group_table;
mod group_top_n;
mod grouping_sets;
mod hash;
mod hash_index;
mod packing;
mod set_operation;
mod streaming;
mod string_ids;
mod table;
mod ungrouped;

use seine_functions::aggregates::{Instance, MEMBER};
use seine_functions::{is_own_key, key_layout};
use seine_plan::evaluate::key_vector;
use seine_plan::physical::Aggregation;
use seine_plan::{AggregateCall, Expr, Var};
use seine_types::vector::Batch;
use seine_types::{Result, Type};

pub(crate) use calls::{guarded, instance};
pub(crate) use group_top_n::group_top_n;
pub(crate) use set_operation::set_operation;

use crate::runtime::{OperatorContext, Pipeline};
use crate::streaming::compute;
use calls::{Binding, BoundAggregate, Inputs};

pub(crate) fn aggregate(
    context: &OperatorContext,
    plan: &Aggregation,
    input: Pipeline,
    columns: &[Var],
) -> Result<Pipeline> {
    let Aggregation { keys, sets, calls, is_input_grouped } = plan;
    let key_count = keys.len() + usize::from(sets.is_some());
    let mut inputs = InputColumns::for_keys(keys);
    let results = calls.iter().zip(&columns[key_count..]);
    let mut calls: Vec<_> = results.map(|(call, result)| inputs.bind(context, call, &result.ty)).collect();

    // The operators give the keys, the set's number and the calls' results. A key that is not itself a value is
    // shown by one more call, which keeps a member of the group.
    let mut shown = Vec::from_iter(0..columns.len());
    for (number, &key) in inputs.keys_with_values.iter().enumerate() {
        shown[key] = key_count + calls.len();
        let ty = &keys[key].ty;
        let member = instance(context, MEMBER.clone(), vec![ty.clone()], ty);
        calls.push(BoundAggregate::new(member, vec![keys.len() + number], None));
    }

    let mut rows = inputs.compute(context, input)?;
    let mut key_positions = Vec::from_iter(0..keys.len());
    let mut key_layouts = inputs.layouts();
    if let Some(sets) = sets {
        let set_number = key_layouts.len();
        key_positions.push(set_number);
        calls.iter_mut().for_each(|call| _ = call.filter.get_or_insert(set_number + 1));
        let key_of_column = (0..keys.len()).chain(inputs.keys_with_values).collect();
        rows = grouping_sets::copy_for_each_set(rows, &key_layouts, &sets.sets, key_of_column);
        key_layouts.push(Type::Int4.layout());
    }
    let key_layouts = Vec::from_iter(key_positions.iter().map(|&position| key_layouts[position].clone()));
    let binding = Binding { keys: key_positions, calls };
    if *is_input_grouped && key_count > 0 {
        return Ok(streaming::aggregate(context, rows, binding)?.project(shown, columns.to_vec()));
    }
    let inputs = match context.query.settings.rewrites {
        true => distinct::split_inputs(context, rows, binding, &key_layouts)?,
        false => Inputs::single(rows, binding),
    };
    let groups = match key_count {
        0 => ungrouped::aggregate(context, inputs)?,
        _ => hash::aggregate(context, inputs, key_layouts)?,
    };
    Ok(groups.project(shown, columns.to_vec()))
}

/// Whether equal values have equal bits. That holds for some types that need keys only to be sorted.
fn groups_as_itself(ty: &Type) -> bool {
    is_own_key(ty) || matches!(ty, Type::Char(Some(_)) | Type::Enum(_))
}

/// What the aggregation reads: the keys, the values behind some of them, and then the calls' inputs.
struct InputColumns {
    /// The keys' values, and then the calls' inputs.
    exprs: Vec<Expr>,
    key_count: usize,
    /// The keys that are not themselves values.
    keys_with_values: Vec<usize>,
}

impl InputColumns {
    fn for_keys(keys: &[Expr]) -> Self {
        let keys_with_values = (0..keys.len()).filter(|&key| !groups_as_itself(&keys[key].ty)).collect();
        Self { exprs: keys.to_vec(), key_count: keys.len(), keys_with_values }
    }

    /// Shares no column with the keys, which grouping sets blank out.
    fn add(&mut self, expr: Expr) -> usize {
        let known =
            self.exprs[self.key_count..].iter().position(|known| *known == expr && !expr.is_volatile());
        let position = known.map_or(self.exprs.len(), |known| self.key_count + known);
        if known.is_none() {
            self.exprs.push(expr);
        }
        position + self.keys_with_values.len()
    }

    fn bind(&mut self, context: &OperatorContext, call: &AggregateCall, result: &Type) -> BoundAggregate {
        let AggregateCall { function, arguments, distinct, order, filter, phase } = call;
        let mut inputs: Vec<_> =
            arguments.iter().map(|argument| self.add(guarded(argument, filter.as_ref()))).collect();
        for key in order {
            // A key that repeats an argument has that argument's value, even if it is volatile.
            let repeated =
                arguments.iter().rposition(|argument| *argument == key.expr).map(|position| inputs[position]);
            inputs.push(repeated.unwrap_or_else(|| self.add(guarded(&key.expr, filter.as_ref()))));
        }
        let types = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let instance = Instance {
            order: order.iter().map(|key| (key.expr.ty.clone(), key.options())).collect(),
            distinct: *distinct,
            phase: phase.clone(),
            ..instance(context, function.clone(), types, result)
        };
        BoundAggregate::new(instance, inputs, filter.clone().map(|filter| self.add(filter)))
    }

    fn layouts(&self) -> Vec<arrow::datatypes::DataType> {
        let mut layouts: Vec<_> = self.exprs.iter().map(|expr| expr.ty.layout()).collect();
        for (number, &key) in self.keys_with_values.iter().enumerate() {
            let value = std::mem::replace(&mut layouts[key], key_layout(&self.exprs[key].ty));
            layouts.insert(self.key_count + number, value);
        }
        layouts
    }

    fn compute(&self, context: &OperatorContext, input: Pipeline) -> Result<Pipeline> {
        let values = compute(context, input, &Vec::from_iter(&self.exprs))?;
        if self.keys_with_values.is_empty() {
            return Ok(values);
        }
        let keys: Vec<_> =
            self.keys_with_values.iter().map(|&key| (key, self.exprs[key].ty.clone())).collect();
        let key_count = self.key_count;
        let query = context.query.clone();
        Ok(values.map(Vec::new(), move |Batch { mut columns, rows }| {
            for (number, (key, ty)) in keys.iter().enumerate() {
                columns.insert(key_count + number, columns[*key].clone());
                columns[*key] = key_vector(ty, &columns[*key], &query)?;
            }
            Ok(Batch::new(columns, rows))
        }))
    }
}
