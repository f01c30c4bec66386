//! Reads a CTE as its rows are made, so that a LIMIT ends it and a later call sees its side effects one by one.
//!
//! This comes after filters are placed, since none may move into such a CTE.

use seine_plan::{CteId, Plan};

/// Puts each CTE in the place of its scan, if that is read exactly once.
pub(crate) fn stream_ctes(plan: &mut Plan) {
    plan.inputs_mut().into_iter().for_each(stream_ctes);
    let Plan::With { id, definition, body } = plan else { return };
    if let Some(scan) = only_scan(*id, body) {
        let sources = definition.columns().into_iter().map(|var| var.expr());
        *scan = definition.take().project(scan.columns().into_iter().zip(sources).collect());
        *plan = body.take();
    }
}

/// The scan at the bottom of a chain of nodes that have one input each, and no subquery.
fn only_scan(id: CteId, plan: &mut Plan) -> Option<&mut Plan> {
    if matches!(plan, Plan::CteScan { id: scanned, .. } if *scanned == id) {
        return Some(plan);
    }
    if plan.exprs().iter().any(|expr| expr.has_subquery()) {
        return None;
    }
    let [input] = <[_; 1]>::try_from(plan.inputs_mut()).ok()?;
    only_scan(id, input)
}
