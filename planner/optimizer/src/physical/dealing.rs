//! Marks the operators whose input the executor may deal to several threads, in any order.
//!
//! They are those that cannot tell the order of their rows, and the streaming operators beneath them.

use std::sync::Arc;

use seine_functions::Cost;
use seine_plan::physical::{Operator, PhysicalPlan};
use seine_plan::{Expr, ExprKind};

/// The work for one row, in units of what passing through a pipeline costs it.
const MEDIUM_CALL_WORK: usize = 1;
const COSTLY_CALL_WORK: usize = 20;
const SUBPLAN_WORK: usize = 200;
const SET_CALL_WORK: usize = 8;

/// Call it for each new node, whose inputs are complete.
pub(super) fn mark_dealt_inputs(plan: &mut PhysicalPlan) {
    let ignores_order = match &plan.operator {
        Operator::Aggregate(aggregation) => {
            !aggregation.is_input_grouped && aggregation.calls.iter().all(|call| call.function.ignores_order)
        }
        Operator::Sort { .. } => true,
        Operator::HashJoin(_) => return mark_streaming(Arc::make_mut(&mut plan.inputs[0])),
        _ => false,
    };
    if ignores_order && mark(plan) {
        mark_streaming(Arc::make_mut(&mut plan.inputs[0]));
    }
}

/// For a plan whose consumer cannot tell the order of its rows.
fn mark_streaming(plan: &mut PhysicalPlan) {
    let streamed = match &plan.operator {
        Operator::TableScan(scan) if scan.order.is_none() => 0..0,
        Operator::Filter { .. }
        | Operator::Project { .. }
        | Operator::ProjectSet { .. }
        | Operator::LateralJoin { .. } => 0..1,
        Operator::HashJoin(_) | Operator::NestedLoopJoin(_) | Operator::With(_) => 1..2,
        Operator::Append { is_lazy: false } => 0..plan.inputs.len(),
        _ => return,
    };
    if mark(plan) {
        plan.inputs[streamed].iter_mut().for_each(|input| mark_streaming(Arc::make_mut(input)));
    }
}

/// False if the operator must see its rows as they come.
fn mark(plan: &mut PhysicalPlan) -> bool {
    let exprs = plan.operator.exprs();
    let has_effects = |expr: &Expr| expr.declares_effect();
    let subplan = plan.operator.own_subplan();
    if plan.max_threads == 1
        || exprs.iter().any(|expr| expr.contains(&has_effects))
        || subplan.is_some_and(|subplan| subplan.plan.contains(&has_effects))
    {
        return false;
    }
    let own_work = match plan.operator {
        Operator::LateralJoin { .. } => SUBPLAN_WORK,
        Operator::ProjectSet { .. } => SET_CALL_WORK,
        _ => 1,
    };
    plan.dealt_work_per_row = Some(own_work + exprs.into_iter().map(work_per_row).sum::<usize>());
    true
}

fn work_per_row(expr: &Expr) -> usize {
    let own = match &expr.kind {
        ExprKind::Call(call) => match call.function.cost {
            Cost::Low => 0,
            Cost::Medium => MEDIUM_CALL_WORK,
            Cost::High => COSTLY_CALL_WORK,
        },
        ExprKind::Subplan(call) if !call.subplan.outer.is_empty() => SUBPLAN_WORK,
        _ => 0,
    };
    own + expr.children().into_iter().map(work_per_row).sum::<usize>()
}
