//! Turns `a LEFT JOIN b ON a.k = b.k WHERE b.k IS NULL` into an anti join, which makes no pairs only to drop them.

use seine_plan::{Expr, ExprKind, JoinKind, Plan, VarSet};
use seine_types::Result;

use crate::state::Optimizer;

pub(super) fn recognize_anti_join(_: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    let Plan::Filter { input, predicate } = plan else { return Ok(()) };
    let Plan::Join { kind: kind @ JoinKind::Left, left, right, on } = &mut **input else { return Ok(()) };
    let right_ids = right.column_ids();
    // No pair has a NULL in a column without which the condition cannot hold.
    let tests_padding = |term: &Expr| {
        let ExprKind::IsNull(value) = &term.kind else { return false };
        value.as_var().is_some_and(|id| right_ids.contains(&id) && on.rejects_nulls(&VarSet::from([id])))
    };
    let mut terms = predicate.clone().into_conjuncts();
    let Some(position) = terms.iter().position(tests_padding) else { return Ok(()) };
    if on.is_volatile() || right.is_volatile() || !right.free_vars().is_disjoint(&left.column_ids()) {
        return Ok(());
    }
    terms.remove(position);
    *kind = JoinKind::Anti;
    let padding = right.columns().into_iter().map(|var| (var.clone(), Expr::null(var.ty))).collect();
    *plan = input.take().extend(padding).filter(terms);
    Ok(())
}
