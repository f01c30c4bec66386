//! Passes filters along the join graph. Given `a.k = b.k`, a filter `a.k < 10` anywhere below one side of a join,
//! even within a view or a grouping, also filters the other side.

use seine_functions::is_own_key;
use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, Var};
use seine_types::Result;

use super::filter_pushdown::{implied, push};
use crate::state::Optimizer;

/// No more facts than this are carried up from one node.
const MAX_FACTS: usize = 64;

pub(super) fn infer_filters(_: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    if plan.has_join() {
        infer(plan);
    }
    Ok(())
}

/// Gives some *facts*: comparisons of a column with constants that hold in every row of the plan.
fn infer(plan: &mut Plan) -> Vec<Expr> {
    let mut of_inputs: Vec<_> = plan.inputs_mut().into_iter().map(infer).collect();
    let mut facts = match plan {
        Plan::Filter { predicate, .. } => {
            let terms = match &predicate.kind {
                ExprKind::And(terms) => terms,
                _ => std::slice::from_ref(predicate),
            };
            of_inputs
                .remove(0)
                .into_iter()
                .chain(terms.iter().filter(|term| is_fact(term)).cloned())
                .collect()
        }
        Plan::Project { columns, .. } => renamed(&of_inputs[0], columns),
        Plan::Aggregate(aggregate) if aggregate.sets.is_none() => renamed(&of_inputs[0], &aggregate.keys),
        Plan::Sort { .. } | Plan::Limit { .. } | Plan::Window(_) | Plan::DistinctOn { .. } => {
            of_inputs.remove(0)
        }
        Plan::Join { .. } => across_join(plan, of_inputs.remove(0), of_inputs.remove(0)),
        _ => Vec::new(),
    };
    facts.truncate(MAX_FACTS);
    facts
}

fn is_fact(term: &Expr) -> bool {
    matches!(term.kind, ExprKind::Compare(..) | ExprKind::InList(..))
        && term.children().split_first().is_some_and(|(value, constants)| {
            value.as_var().is_some() && constants.iter().all(|constant| constant.as_const().is_some())
        })
}

fn renamed(facts: &[Expr], columns: &[(Var, Expr)]) -> Vec<Expr> {
    let copies = columns.iter().filter(|(var, expr)| expr.as_var().is_some() && var.ty == expr.ty);
    copies.flat_map(|(var, expr)| implied(facts, expr, &var.expr())).collect()
}

#[inline(never)]
fn across_join(plan: &mut Plan, mut of_left: Vec<Expr>, mut of_right: Vec<Expr>) -> Vec<Expr> {
    let Plan::Join { kind, left, right, on } = plan else { return Vec::new() };
    if !matches!(kind, JoinKind::Inner | JoinKind::Semi | JoinKind::Left | JoinKind::Anti) {
        return Vec::new();
    }
    if of_left.is_empty() && of_right.is_empty() || on.is_volatile() {
        return of_left;
    }
    let left_ids = left.column_ids();
    let right_ids = right.column_ids();
    let terms = on.clone().into_conjuncts();
    let keys = terms.iter().filter_map(|term| term.as_join_key(Comparison::Equal, &left_ids, &right_ids));
    let keys = keys.filter(|(left_key, _)| is_own_key(&left_key.ty));
    let known = [of_left.len(), of_right.len()];
    // Twice, since what one key tells may bear on an earlier one.
    for (left_key, right_key) in keys.clone().chain(keys) {
        add_new(&mut of_right, implied(&of_left, left_key, right_key));
        if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
            add_new(&mut of_left, implied(&of_right, right_key, left_key));
        }
    }
    for (side, inferred) in [(left, &of_left[known[0]..]), (right, &of_right[known[1]..])] {
        if !inferred.is_empty() && !side.is_volatile() {
            **side = push(side.take(), inferred.to_vec());
        }
    }
    if *kind == JoinKind::Inner {
        of_left.append(&mut of_right);
    }
    of_left
}

fn add_new(facts: &mut Vec<Expr>, inferred: Vec<Expr>) {
    for fact in inferred {
        if !facts.contains(&fact) {
            facts.push(fact);
        }
    }
}
