//! Walks that reach every node of one fragment, those in its subqueries too.

use std::collections::BTreeSet;

use seine_plan::{Expr, ExprKind, Plan};
use seine_tables::catalog::TaskShare;
use seine_types::Oid;

pub(super) fn each_node(plan: &Plan, visit: &mut dyn FnMut(&Plan)) {
    fn within(expr: &Expr, visit: &mut dyn FnMut(&Plan)) {
        expr.as_subquery().into_iter().for_each(|subquery| each_node(&subquery.plan, visit));
        expr.children().into_iter().for_each(|child| within(child, visit));
    }
    visit(plan);
    plan.exprs().into_iter().for_each(|expr| within(expr, visit));
    plan.inputs().into_iter().for_each(|input| each_node(input, visit));
}

/// A node is visited after all that is in it, so what `visit` puts in its place is left alone.
pub(super) fn each_node_mut(plan: &mut Plan, visit: &mut dyn FnMut(&mut Plan)) {
    fn within(expr: &mut Expr, visit: &mut dyn FnMut(&mut Plan)) {
        if let ExprKind::Subquery(subquery) = &mut expr.kind {
            each_node_mut(&mut subquery.plan, visit);
        }
        expr.children_mut().into_iter().for_each(|child| within(child, visit));
    }
    plan.exprs_mut().into_iter().for_each(|expr| within(expr, visit));
    plan.inputs_mut().into_iter().for_each(|input| each_node_mut(input, visit));
    visit(plan);
}

pub(super) fn any_node(plan: &Plan, test: impl Fn(&Plan) -> bool) -> bool {
    let mut found = false;
    each_node(plan, &mut |node| found |= test(node));
    found
}

pub(super) fn has_exchange(plan: &Plan) -> bool {
    any_node(plan, |node| matches!(node, Plan::Exchange(_)))
}

pub(super) fn picks_among_ties(node: &Plan) -> bool {
    matches!(node, Plan::Limit { .. } | Plan::DistinctOn { .. } | Plan::Window(_) | Plan::Spatial(_))
}

/// The relations that it scans, whole or in shares.
pub fn scanned_relations(plan: &Plan) -> BTreeSet<Oid> {
    let mut relations = BTreeSet::new();
    each_node(plan, &mut |node| {
        if let Plan::Scan(scan) = node {
            relations.insert(scan.table());
        }
    });
    relations
}

/// Makes it scan whole tables in place of shares.
pub(super) fn scan_whole_tables(plan: &mut Plan) {
    each_node_mut(plan, &mut |node| {
        if let Plan::Scan(scan) = node {
            scan.relation = TaskShare::relation(scan.relation).unwrap_or(scan.relation);
        }
    });
}
