//! Which plans can run on a worker.
//!
//! A worker has no session and only a part of the catalog. The plan must also be deterministic, since a task may be
//! run twice and some parts of a plan are computed by every task.

use seine_functions::Volatility;
use seine_plan::{Expr, ExprKind, Plan, Sample};
use seine_types::Type;

/// Whether a node could run on a worker, if its inputs could.
pub(super) fn node(plan: &Plan) -> bool {
    let stays = match plan {
        Plan::System { .. } | Plan::CteScan { .. } => true,
        Plan::Scan(scan) => matches!(scan.sample, Some(Sample { seed: None, .. })),
        _ => false,
    };
    !stays && plan.exprs().into_iter().all(expr)
}

pub(super) fn tree(plan: &Plan) -> bool {
    node(plan) && plan.inputs().into_iter().all(tree)
}

pub(super) fn expr(tested: &Expr) -> bool {
    let is_fine = match &tested.kind {
        ExprKind::Call(call) => {
            let function = &call.function;
            !function.needs_server && function.volatility != Volatility::Volatile
        }
        ExprKind::Subquery(subquery) => tree(&subquery.plan),
        _ => true,
    };
    is_fine && !names_objects(&tested.ty) && tested.children().into_iter().all(expr)
}

/// Whether its text form needs the catalog.
fn names_objects(ty: &Type) -> bool {
    match ty {
        Type::Reg(_) => true,
        Type::Array(element) | Type::ZeroBasedArray(element) => names_objects(element),
        Type::Record(fields) => fields.iter().any(|(_, field)| names_objects(field)),
        _ => false,
    }
}
