//! Tells whether a part of a subquery can raise an error, and so must not see rows that no outer row asks for.

use seine_functions::aggregates::AggregateTag;
use seine_plan::{Aggregate, AggregateCall, Expr, Plan, SubqueryKind};
use seine_types::{Type, Value};

use super::Decorrelator;

/// No table has enough rows for a sum of floats below this size to overflow, even a sum of their squares.
const MAX_SAFE_FLOAT: f64 = 1e100;

impl Decorrelator<'_> {
    pub(super) fn plan_may_fail(&self, plan: &Plan) -> bool {
        let is_valid_count = |count: &Expr| count.as_const().is_some_and(|count| count.as_int() >= Some(0));
        let fails_itself = match plan {
            Plan::Aggregate(Aggregate { input, calls, .. }) => {
                calls.iter().any(|(_, call)| self.aggregate_may_fail(call, input))
            }
            Plan::Window(window) => window.calls.iter().any(|(_, call)| !call.arguments.is_empty()),
            Plan::Limit { offset, count, .. } => !offset.iter().chain(count).all(is_valid_count),
            _ => false,
        };
        fails_itself
            || plan.exprs().into_iter().any(|expr| self.may_fail(expr))
            || plan.inputs().into_iter().any(|input| self.plan_may_fail(input))
    }

    pub(super) fn may_fail(&self, expr: &Expr) -> bool {
        expr.may_fail() || self.subquery_may_fail(expr)
    }

    fn subquery_may_fail(&self, expr: &Expr) -> bool {
        expr.as_subquery().is_some_and(|subquery| {
            subquery.kind == SubqueryKind::Scalar && !has_at_most_one_row(&subquery.plan)
                || self.plan_may_fail(&subquery.plan)
        }) || expr.children().into_iter().any(|child| self.subquery_may_fail(child))
    }

    fn aggregate_may_fail(&self, call: &AggregateCall, input: &Plan) -> bool {
        use AggregateTag::{AnyValue, ArrayAgg, Average, Count, Max, Min, Sum};
        match (call.function.tag, &call.arguments[..]) {
            (Some(Count | Min | Max | ArrayAgg | AnyValue), _) => false,
            (Some(Sum | Average), [argument]) => match argument.ty {
                Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_) => false,
                Type::Float8 => !self.has_small_floats(argument, input),
                _ => true,
            },
            _ => true,
        }
    }

    /// Whether it is a stored column whose bounds are far from overflow.
    fn has_small_floats(&self, column: &Expr, input: &Plan) -> bool {
        let Some(id) = column.as_var().and_then(|id| input.scanned_as(id)) else { return false };
        let is_small = |bound: &Value| bound.as_float().is_some_and(|bound| bound.abs() < MAX_SAFE_FLOAT);
        input.contains_node(&mut |node| {
            let Plan::Scan(scan) = node else { return false };
            let bounds = scan.stored_position(id).and_then(|position| {
                self.context.snapshot.members(scan.table()).ok()?.statistics(position).ok()?.range.clone()
            });
            bounds.is_some_and(|(least, greatest)| is_small(&least) && is_small(&greatest))
        })
    }
}

pub(super) fn has_at_most_one_row(plan: &Plan) -> bool {
    match plan {
        Plan::Aggregate(aggregate) => aggregate.keys.is_empty() && aggregate.sets.is_none(),
        Plan::Values { rows, .. } => rows.len() <= 1,
        Plan::Limit { input, count, ties, .. } => {
            let count = count.as_ref().and_then(Expr::as_const).and_then(Value::as_int);
            ties.is_empty() && matches!(count, Some(0 | 1)) || has_at_most_one_row(input)
        }
        Plan::Project { input, .. } | Plan::Filter { input, .. } | Plan::Sort { input, .. } => {
            has_at_most_one_row(input)
        }
        _ => false,
    }
}
