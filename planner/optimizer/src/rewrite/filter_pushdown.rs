//! Moves filters as near to the scans as they can go.
//!
//! A term that was lower stays ahead of one that arrives from above and may fail, since it may guard it
//! against the error. A volatile term never moves down.

use foldhash::HashMap;
use seine_functions::is_own_key;
use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, Var, VarId, VarSet};
use seine_types::Result;

use crate::state::Optimizer;

/// Among this many terms, repeats are looked for. They come from inferring the same filter along several paths.
const MAX_COMPARED_TERMS: usize = 64;
/// A term could double at each projection that it passes, so it stops where it would grow by more.
const MAX_ADDED_NODES: usize = 1_000;

pub(super) fn push_down_filters(_: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    *plan = push(plan.take(), Vec::new());
    Ok(())
}

/// Gives `plan` filtered by `terms`, none of which is volatile, with the same columns in the same order.
pub(crate) fn push(mut plan: Plan, terms: Vec<Expr>) -> Plan {
    let (below, above) = match &mut plan {
        Plan::Filter { input, predicate } => {
            let (fixed, mut moving): (Vec<_>, Vec<_>) =
                predicate.take().into_conjuncts().into_iter().partition(Expr::is_volatile);
            if !fixed.is_empty() {
                return filter(push(input.take(), moving), [fixed, terms].concat());
            }
            moving.extend(terms);
            return push(input.take(), moving);
        }
        Plan::Join { kind, left, right, on } => {
            return join(*kind, left.take(), right.take(), on.take(), terms);
        }
        Plan::Limit { input, offset, count, ties } if ties.is_empty() => {
            // Rows past the limit are then never computed, nor are their errors raised.
            if let Plan::Project { input, columns } = &mut **input
                && (offset.is_none() || !columns.iter().any(|(_, expr)| expr.is_volatile()))
            {
                let input = Box::new(input.take());
                let offset = offset.take();
                let count = count.take();
                let limit = Plan::Limit { input, offset, count, ties: Vec::new() };
                return filter(push(limit, Vec::new()).project(std::mem::take(columns)), terms);
            }
            (Vec::new(), terms)
        }
        Plan::Union { inputs, columns } => {
            let (above, below): (Vec<_>, Vec<_>) = terms.into_iter().partition(Expr::has_subquery);
            for input in inputs {
                let sources =
                    columns.iter().cloned().zip(input.columns().iter().map(Var::expr)).collect::<Vec<_>>();
                *input = push(input.take(), restated(&below, &sources));
            }
            return filter(plan, above);
        }
        Plan::With { definition, body, .. } => {
            **definition = push(definition.take(), Vec::new());
            **body = push(body.take(), terms);
            return plan;
        }
        // Each probe has its own winners, so probes may be dropped early. Candidates may not.
        Plan::Spatial(join) => through(terms, &[], &join.candidates.column_ids()),
        Plan::Sort { .. } => (terms, Vec::new()),
        Plan::Project { columns, .. } => {
            let fixed = columns.iter().filter(|(_, expr)| expr.is_volatile() || expr.has_subquery());
            let fixed = fixed.map(|(var, _)| var.id).collect();
            through(terms, columns, &fixed)
        }
        Plan::Aggregate(aggregate) if aggregate.sets.is_none() && !aggregate.keys.is_empty() => {
            // A group of 0 and -0 is one group, but a filter could tell its rows apart.
            let is_fixed = |expr: &Expr| !is_own_key(&expr.ty) || expr.is_volatile() || expr.has_subquery();
            let keys = aggregate.keys.iter().filter(|(_, expr)| is_fixed(expr)).map(|(var, _)| var.id);
            let fixed = keys.chain(aggregate.calls.iter().map(|(var, _)| var.id)).collect();
            through(terms, &aggregate.keys, &fixed)
        }
        Plan::Window(window) => {
            let mut fixed = window.input.column_ids();
            fixed.extend(window.calls.iter().map(|(var, _)| var.id));
            for id in window.partition.iter().filter(|key| is_own_key(&key.ty)).filter_map(Expr::as_var) {
                fixed.remove(&id);
            }
            through(terms, &[], &fixed)
        }
        Plan::Expand { calls, ordinality, .. } => {
            let added = calls.iter().flat_map(|call| &call.columns).chain(ordinality.as_ref());
            through(terms, &[], &added.map(|var| var.id).collect())
        }
        _ => (Vec::new(), terms),
    };
    let mut below = Some(below);
    for input in plan.inputs_mut() {
        *input = push(input.take(), below.take().unwrap_or_default());
    }
    filter(plan, above)
}

/// Puts the terms on top of the plan, cheapest first: those that call nothing, and subqueries last. As in
/// PostgreSQL, a plain comparison then guards a call that was written before it.
fn filter(plan: Plan, mut terms: Vec<Expr>) -> Plan {
    for position in (1..terms.len().min(MAX_COMPARED_TERMS)).rev() {
        if terms[..position].contains(&terms[position]) && !terms[position].is_volatile() {
            terms.remove(position);
        }
    }
    terms.sort_by_cached_key(|term| (term.has_subquery(), !term.is_harmless()));
    plan.filter(terms)
}

/// Parts the terms into those that can go below a node, restated by its `sources`, and the rest.
fn through(terms: Vec<Expr>, sources: &[(Var, Expr)], fixed: &VarSet) -> (Vec<Expr>, Vec<Expr>) {
    let (free, mut above): (Vec<_>, Vec<_>) =
        terms.into_iter().partition(|term| term.free_vars().is_disjoint(fixed));
    let mut below = Vec::new();
    for (restated, term) in restated(&free, sources).into_iter().zip(free) {
        if size(&restated) <= size(&term) + MAX_ADDED_NODES {
            below.push(restated);
        } else {
            above.push(term);
        }
    }
    (below, above)
}

/// The terms with each of these variables replaced by its expression.
pub(crate) fn restated(terms: &[Expr], sources: &[(Var, Expr)]) -> Vec<Expr> {
    let mut terms = terms.to_vec();
    if !terms.is_empty() {
        let sources: HashMap<VarId, &(Var, Expr)> =
            sources.iter().map(|source| (source.0.id, source)).collect();
        let source = |id| {
            let (var, expr) = sources.get(&id)?;
            let relabelled = || Expr { kind: ExprKind::Relabel(Box::new(expr.clone())), ty: var.ty.clone() };
            Some(if var.ty == expr.ty { expr.clone() } else { relabelled() })
        };
        terms.iter_mut().for_each(|term| term.substitute(&source));
    }
    terms
}

pub(crate) fn size(expr: &Expr) -> usize {
    1 + expr.children().into_iter().map(size).sum::<usize>()
}

fn join(mut kind: JoinKind, mut left: Plan, mut right: Plan, on: Expr, terms: Vec<Expr>) -> Plan {
    let left_ids = left.column_ids();
    let right_ids = right.column_ids();
    // An outer join whose padded rows are all filtered out need not make them.
    let rejects = |nulls| terms.iter().any(|term| term.rejects_nulls(nulls));
    // In an inner join this term would be computed for every group, even those that no left row asks for.
    let may_fail_unasked = |term: &Expr| {
        let used = term.free_vars();
        let is_key = matches!(term.kind, ExprKind::Compare(Comparison::Equal, ..));
        term.may_fail() && !used.is_disjoint(&right_ids) && (is_key || used.is_disjoint(&left_ids))
    };
    match kind {
        JoinKind::Left if matches!(right, Plan::Aggregate(_)) && terms.iter().any(may_fail_unasked) => {}
        JoinKind::Full if rejects(&left_ids) => return join(JoinKind::Left, left, right, on, terms),
        JoinKind::Full if rejects(&right_ids) => {
            let columns = [left.columns(), right.columns()].concat();
            return join(JoinKind::Left, right, left, on, terms).select(&columns);
        }
        JoinKind::Left if rejects(&right_ids) => kind = JoinKind::Inner,
        _ => {}
    }
    let mut to_left = Vec::new();
    let mut to_right = Vec::new();
    let mut kept = Vec::new();
    let mut above = Vec::new();
    let uses = |term: &Expr| {
        let used = term.free_vars();
        (!used.is_disjoint(&left_ids), !used.is_disjoint(&right_ids))
    };
    for term in on.into_conjuncts() {
        match (kind, uses(&term)) {
            // As in WHERE, so that it is computed for one pair at a time where that matters.
            (JoinKind::Inner, _) if term.is_volatile() => above.push(term),
            _ if term.is_volatile() => kept.push(term),
            (JoinKind::Inner | JoinKind::Semi, (_, false)) => to_left.push(term),
            (JoinKind::Inner | JoinKind::Left | JoinKind::Semi | JoinKind::Anti, (false, _)) => {
                to_right.push(term)
            }
            _ => kept.push(term),
        }
    }
    for term in terms {
        match (kind, uses(&term)) {
            (JoinKind::Full, _) | (JoinKind::Left, (_, true)) => above.push(term),
            (_, (_, false)) => to_left.push(term),
            (_, (false, true)) => to_right.push(term),
            (_, (true, true)) => kept.push(term),
        }
    }
    for (left_key, right_key) in
        kept.iter().filter_map(|term| term.as_join_key(Comparison::Equal, &left_ids, &right_ids))
    {
        let for_right = implied(&to_left, left_key, right_key);
        let for_left = implied(&to_right, right_key, left_key);
        to_right.extend(for_right);
        if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
            to_left.extend(for_left);
        }
    }
    if kind == JoinKind::Inner {
        to_left.extend(kept.iter().filter_map(|term| implied_by_arms(term, &right_ids)));
        to_right.extend(kept.iter().filter_map(|term| implied_by_arms(term, &left_ids)));
    }
    // A term that may fail could pass into such a join, and then meet rows that the outer join kept from it.
    if kind == JoinKind::Inner && !kept.iter().chain(&to_left).chain(&to_right).any(Expr::may_fail) {
        simplify_outer_joins(&mut left, &kept);
        simplify_outer_joins(&mut right, &kept);
    }
    filter(push(left, to_left).join(kind, push(right, to_right), Expr::all(kept)), above)
}

/// Makes an inner join of each LEFT JOIN in a tree of joins whose padded rows cannot pass the terms of a join above.
fn simplify_outer_joins(plan: &mut Plan, terms: &[Expr]) {
    let Plan::Join { kind: kind @ (JoinKind::Inner | JoinKind::Left), left, right, on } = plan else {
        return;
    };
    if terms.is_empty() || on.may_fail() || on.is_volatile() {
        return;
    }
    if *kind == JoinKind::Left {
        let padded = right.column_ids();
        if terms.iter().any(|term| term.rejects_nulls(&padded)) {
            *kind = JoinKind::Inner;
        }
    }
    simplify_outer_joins(left, terms);
    if *kind == JoinKind::Inner {
        simplify_outer_joins(right, terms);
    }
}

/// What comparisons of `key` with constants say of `other`, which equals it.
pub(super) fn implied(terms: &[Expr], key: &Expr, other: &Expr) -> Vec<Expr> {
    let restate = |term: &Expr| {
        let (value, constants) = match &term.kind {
            ExprKind::Compare(_, value, constant) => (value, std::slice::from_ref(&**constant)),
            ExprKind::InList(value, items) => (value, &items[..]),
            _ => return None,
        };
        let mut term = (**value == *key && constants.iter().all(|item| item.as_const().is_some()))
            .then(|| term.clone())?;
        *term.children_mut()[0] = other.clone();
        Some(term)
    };
    if other.is_harmless() { terms.iter().filter_map(restate).collect() } else { Vec::new() }
}

/// From `(a1 AND b1) OR (a2 AND b2)`, the filter `a1 OR a2` for the side that lacks `other_side`.
fn implied_by_arms(term: &Expr, other_side: &VarSet) -> Option<Expr> {
    let ExprKind::Or(arms) = &term.kind else { return None };
    let own_part = |arm: &Expr| {
        let mut terms = arm.clone().into_conjuncts();
        terms.retain(|term| term.is_harmless() && term.free_vars().is_disjoint(other_side));
        (!terms.is_empty()).then(|| Expr::all(terms))
    };
    arms.iter().map(own_part).collect::<Option<_>>().map(Expr::any)
}
