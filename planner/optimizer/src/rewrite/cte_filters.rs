//! Filters a CTE by the OR of its readers' filters, so that it does not compute rows which none of them wants.
//!
//! The OR is made for each column by itself, since one that also tested an aggregate could not go below the
//! grouping. The readers keep their own filters.

use seine_plan::{Aggregate, CteId, Expr, Plan, QueryContext, SideEffects, Var, VarId, VarSet};
use seine_types::Result;

use super::constant_folding::merge_equalities;
use super::filter_inference::infer_filters;
use super::filter_pushdown::{push, restated};
use crate::state::Optimizer;

/// Whether nothing can tell how often, or for which rows, the plan is computed.
pub(super) fn is_pure(plan: &Plan, context: &QueryContext) -> bool {
    !plan.is_volatile() && SideEffects::of_plan(plan, context).is_empty()
}

/// Whether a filter on a column could raise an error if it were pushed down, and so computed the column for rows
/// that the plan drops.
pub(super) fn may_fail_to_compute(plan: &Plan, column: VarId) -> bool {
    match plan {
        Plan::Project { input, columns } | Plan::Aggregate(Aggregate { input, keys: columns, .. }) => {
            columns.iter().filter(|(var, _)| var.id == column).any(|(_, expr)| {
                expr.may_fail() || expr.free_vars().into_iter().any(|used| may_fail_to_compute(input, used))
            })
        }
        Plan::Union { columns, .. } | Plan::SetOperation { columns, .. } => {
            columns.iter().position(|var| var.id == column).is_some_and(|position| {
                plan.inputs()
                    .into_iter()
                    .any(|input| may_fail_to_compute(input, input.columns()[position].id))
            })
        }
        _ => plan.inputs().into_iter().any(|input| may_fail_to_compute(input, column)),
    }
}

/// A scan of the CTE, and the terms of the filter just above it.
struct Reader {
    columns: Vec<Var>,
    terms: Vec<Expr>,
}

pub(super) fn filter_cte(optimizer: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    let Plan::With { id, definition, body } = plan else { return Ok(()) };
    let readers = readers(*id, body);
    if readers.iter().any(|reader| reader.terms.is_empty()) || !is_pure(definition, optimizer.context) {
        return Ok(());
    }
    let mut filters = Vec::new();
    for (position, column) in definition.columns().into_iter().enumerate() {
        if may_fail_to_compute(definition, column.id) {
            continue;
        }
        let mut arms = Vec::new();
        for reader in &readers {
            let own = &reader.columns[position];
            let only_own = VarSet::from([own.id]);
            let terms =
                Vec::from_iter(reader.terms.iter().filter(|term| term.free_vars() == only_own).cloned());
            let arm = Expr::all(restated(&terms, &[(own.clone(), column.expr())]));
            if !arms.contains(&arm) {
                arms.push(arm);
            }
        }
        if !arms.is_empty() && !arms.contains(&Expr::boolean(true)) {
            filters.extend(Expr::any(merge_equalities(arms)).into_conjuncts());
        }
    }
    if filters.is_empty() {
        return Ok(());
    }
    **definition = push(definition.take(), filters);
    infer_filters(optimizer, definition)
}

fn readers(id: CteId, body: &Plan) -> Vec<Reader> {
    let mut readers = Vec::new();
    let mut filter_above = None;
    body.visit(&mut |node| {
        if let Plan::CteScan { id: scanned, columns } = node
            && *scanned == id
        {
            let is_above = |(input, _): &(&Plan, &Expr)| std::ptr::eq(*input, node);
            let predicate = filter_above.filter(is_above).map(|(_, predicate)| predicate.clone());
            let mut terms = predicate.map(Expr::into_conjuncts).unwrap_or_default();
            terms.retain(|term| !term.may_fail() && !term.has_subquery() && !term.is_volatile());
            readers.push(Reader { columns: columns.clone(), terms });
        }
        filter_above = match node {
            Plan::Filter { input, predicate } => Some((&**input, predicate)),
            _ => None,
        };
    });
    readers
}
