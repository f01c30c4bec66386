//! Tests whether two expressions are equivalent, to match GROUP BY and ORDER BY items with the select list.
//!
//! This is alpha-equivalence. Binding the same text twice gives expressions that differ only in the variables
//! that they define internally. Those are allocated in the same order both times, so renumbering them by rank
//! makes the two equal.

use std::mem::discriminant;

use seine_plan::{Aggregate, Expr, ExprKind, Plan, Var, VarId, VarSet};

pub(crate) fn equivalent(a: &Expr, b: &Expr) -> bool {
    a == b
        || discriminant(&a.kind) == discriminant(&b.kind)
            && a.ty == b.ty
            && a.contains(&defines_vars)
            && b.contains(&defines_vars)
            && renumbered(a) == renumbered(b)
}

fn defines_vars(expr: &Expr) -> bool {
    matches!(expr.kind, ExprKind::Let { .. } | ExprKind::TestArray { .. } | ExprKind::Subquery(_))
}

fn renumbered(expr: &Expr) -> Expr {
    let free = expr.free_vars();
    let mut copy = expr.clone();
    let mut own = VarSet::new();
    each_id(&mut copy, &mut |id| _ = own.insert(*id));
    let own: Vec<_> = own.difference(&free).copied().collect();
    each_id(&mut copy, &mut |id| {
        if let Ok(rank) = own.binary_search(id) {
            *id = VarId(u32::MAX - rank as u32);
        }
    });
    copy
}

fn each_id(expr: &mut Expr, visit: &mut dyn FnMut(&mut VarId)) {
    match &mut expr.kind {
        ExprKind::Var(id) => visit(id),
        ExprKind::Let { var, .. } | ExprKind::TestArray { element: var, .. } => visit(&mut var.id),
        ExprKind::Subquery(subquery) => each_id_in_plan(&mut subquery.plan, visit),
        _ => {}
    }
    expr.children_mut().into_iter().for_each(|child| each_id(child, visit));
}

fn each_id_in_plan(plan: &mut Plan, visit: &mut dyn FnMut(&mut VarId)) {
    fn firsts<T>(pairs: &mut [(Var, T)]) -> Vec<&mut Var> {
        pairs.iter_mut().map(|(var, _)| var).collect()
    }
    // A node that is left out keeps its numbers, which can only make equal expressions look unequal.
    let defined = match plan {
        Plan::Scan(scan) => firsts(&mut scan.columns),
        Plan::Project { columns, .. } => firsts(columns),
        Plan::Values { columns, .. }
        | Plan::Union { columns, .. }
        | Plan::SetOperation { columns, .. }
        | Plan::CteScan { columns, .. } => columns.iter_mut().collect(),
        Plan::Aggregate(Aggregate { keys, calls, .. }) => {
            firsts(keys).into_iter().chain(firsts(calls)).collect()
        }
        Plan::Window(window) => firsts(&mut window.calls),
        Plan::Expand { calls, ordinality, .. } => {
            calls.iter_mut().flat_map(|call| &mut call.columns).chain(ordinality).collect()
        }
        _ => Vec::new(),
    };
    defined.into_iter().for_each(|var| visit(&mut var.id));
    plan.exprs_mut().into_iter().for_each(|expr| each_id(expr, visit));
    plan.inputs_mut().into_iter().for_each(|input| each_id_in_plan(input, visit));
}
