//! Walks that reach every node of one fragment, those in its subqueries too.

use std::collections::BTreeSet;

use seine_plan::Plan;
use seine_tables::catalog::TaskShare;
use seine_types::Oid;

pub(super) fn any_node(plan: &Plan, test: impl Fn(&Plan) -> bool) -> bool {
    let mut found = false;
    plan.visit(&mut |node| found |= test(node));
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
    plan.visit(&mut |node| {
        if let Plan::Scan(scan) = node {
            relations.insert(scan.table());
        }
    });
    relations
}

/// Makes it scan whole tables in place of shares.
pub(super) fn scan_whole_tables(plan: &mut Plan) {
    plan.visit_mut(&mut |node| {
        if let Plan::Scan(scan) = node {
            scan.relation = TaskShare::relation(scan.relation).unwrap_or(scan.relation);
        }
    });
}
