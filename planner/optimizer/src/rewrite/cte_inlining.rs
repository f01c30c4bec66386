//! Gives each reader of a CTE its own copy of the definition, where computing it is about as cheap as keeping it.
//!
//! That is so if it only scans, filters and joins, and gives nearly as many rows as it reads. Each copy then gets
//! its reader's filters and columns, uses indexes, and takes part in the ordering of joins.

use foldhash::HashMap;
use seine_functions::Cost;
use seine_plan::{Expr, ExprKind, JoinKind, Plan, Var, Vars};
use seine_types::Result;

use super::cte_filters::{is_pure, may_fail_to_compute};
use super::filter_inference::infer_filters;
use super::filter_pushdown::push;
use crate::state::Optimizer;

/// A definition is copied only if it gives at least this fraction of the rows that it reads.
const MIN_KEPT_FRACTION: f64 = 0.25;
/// The most nodes in all the copies together. Without a limit, CTEs that each read the last twice would explode.
const MAX_COPIED_NODES: usize = 64;

pub(super) fn inline_cte(optimizer: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    let Plan::With { id, definition, body } = plan else { return Ok(()) };
    let mut nodes = Vec::new();
    definition.visit(&mut |node| nodes.push(node));
    if !nodes.iter().all(|node| is_cheap(node)) || !is_pure(definition, optimizer.context) {
        return Ok(());
    }
    let is_reader = |node: &Plan| matches!(node, Plan::CteScan { id: scanned, .. } if scanned == id);
    let mut readers = 0;
    let mut may_fail = definition.columns().iter().any(|column| may_fail_to_compute(definition, column.id));
    body.visit(&mut |node| {
        readers += usize::from(is_reader(node));
        may_fail |= matches!(node, Plan::Filter { predicate, .. } | Plan::Join { on: predicate, .. }
            if predicate.may_fail());
    });
    // A CTE with one reader was declared MATERIALIZED. And a condition that may fail could move below a join of
    // the definition, or come before a filter of it, that guards it.
    let drops_rows = nodes.iter().any(|node| matches!(node, Plan::Filter { .. } | Plan::Join { .. }));
    if readers < 2 || readers * nodes.len() > MAX_COPIED_NODES || may_fail && drops_rows {
        return Ok(());
    }
    let scans = nodes.iter().filter(|node| matches!(node, Plan::Scan(_)));
    let rows_read = scans.map(|scan| optimizer.estimator.rows(scan)).sum::<Result<f64>>()?;
    if !optimizer.is_large(rows_read) || optimizer.estimator.rows(definition)? < rows_read * MIN_KEPT_FRACTION
    {
        return Ok(());
    }
    body.visit_mut(&mut |node| {
        if is_reader(node) {
            let copy = with_fresh_vars(Plan::clone(definition), optimizer.vars);
            let sources = copy.columns().into_iter().map(|var| var.expr());
            *node = copy.project(node.columns().into_iter().zip(sources).collect());
        }
    });
    *plan = push(body.take(), Vec::new());
    infer_filters(optimizer, plan)
}

fn is_cheap(node: &Plan) -> bool {
    let is_costly = |expr: &Expr| match &expr.kind {
        ExprKind::Call(call) => call.function.cost > Cost::Low && !seine_plan::cast::is_cast(expr),
        kind => matches!(kind, ExprKind::Subquery(_)),
    };
    let is_cheap_kind = match node {
        Plan::Scan(scan) => scan.sample.is_none(),
        Plan::Filter { .. } | Plan::Project { .. } => true,
        Plan::Join { kind: JoinKind::Inner, left, right, on } => {
            let left_ids = left.column_ids();
            let right_ids = right.column_ids();
            let is_key = |term: &Expr| {
                term.as_join_key(seine_plan::Comparison::Equal, &left_ids, &right_ids).is_some()
            };
            on.clone().into_conjuncts().iter().any(is_key)
        }
        _ => false,
    };
    is_cheap_kind && !node.exprs().iter().any(|expr| expr.contains(&is_costly))
}

/// For a plan of cheap nodes, of which only scans and projections define variables.
fn with_fresh_vars(mut plan: Plan, vars: &mut Vars) -> Plan {
    let mut fresh = HashMap::default();
    let mut rename = |var: &mut Var| {
        var.id = *fresh.entry(var.id).or_insert_with(|| vars.twin(var, var.ty.clone()).id);
    };
    plan.visit_mut(&mut |node| match node {
        Plan::Scan(scan) => scan.columns.iter_mut().for_each(|(var, _)| rename(var)),
        Plan::Project { columns, .. } => columns.iter_mut().for_each(|(var, _)| rename(var)),
        _ => {}
    });
    fn rename_uses(expr: &mut Expr, fresh: &HashMap<seine_plan::VarId, seine_plan::VarId>) {
        if let ExprKind::Var(id) = &mut expr.kind {
            *id = fresh.get(id).copied().unwrap_or(*id);
        }
        expr.children_mut().into_iter().for_each(|child| rename_uses(child, fresh));
    }
    plan.visit_mut(&mut |node| node.exprs_mut().into_iter().for_each(|expr| rename_uses(expr, &fresh)));
    plan
}
