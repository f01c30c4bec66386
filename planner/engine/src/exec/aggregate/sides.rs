//! The aggregate behind INTERSECT and EXCEPT.

use std::sync::Arc;

use seine_functions::aggregates::{AggregateFunction, MEMBER};
use seine_plan::{Expr, Var};
use seine_types::{Result, Type, err};

use super::{Call, grouped, instance};
use crate::exec::{Lowering, Stage};

/// The input has two more columns, which mark the left rows and the right ones. Gives each distinct row,
/// in the form that it first had on the left, and then how often each side has it.
pub(in crate::exec) fn count_sides(lowering: &Lowering, input: Stage) -> Result<Stage> {
    let columns = input.columns.clone();
    let (width, mut exprs) = (columns.len(), Vec::from_iter(columns.iter().map(Var::expr)));
    if exprs.is_empty() {
        exprs.push(Expr::boolean(true));
    }
    let (input, keys) = lowering.add_keys(input, &Vec::from_iter(&exprs))?;
    let (mut calls, mut shown) = (Vec::new(), Vec::from_iter(0..width));
    for (position, Var { ty, .. }) in columns.iter().enumerate().filter(|(at, _)| keys[*at] != *at) {
        shown[position] = keys.len() + calls.len();
        let instance = Arc::new(instance(lowering, &MEMBER, vec![ty.clone()], ty));
        calls.push(Call { instance, inputs: vec![position], filter: Some(width) });
    }
    let count =
        AggregateFunction::overloads("count").iter().find(|count| count.signature.parameters.is_empty());
    let count = count.ok_or_else(|| err!(INTERNAL_ERROR, "count(*) is not declared"))?;
    for side in [width, width + 1] {
        shown.push(keys.len() + calls.len());
        let instance = Arc::new(instance(lowering, count, Vec::new(), &Type::Int8));
        calls.push(Call { instance, inputs: Vec::new(), filter: Some(side) });
    }
    Ok(grouped::aggregate(lowering, input, &keys, calls, false)?.pick(shown, columns))
}
