//! Drops the columns of a CTE that none of its readers uses.

use seine_plan::{Expr, Plan, VarSet};
use seine_types::Result;

use super::column_pruning::{exactly, retain_by};
use crate::state::Optimizer;

pub(super) fn prune_cte(optimizer: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    let Plan::With { id, definition, body } = plan else { return Ok(()) };
    let used = used_vars(body);
    let mut columns = definition.columns();
    let mut kept = vec![false; columns.len()];
    body.visit(&mut |node| match node {
        Plan::CteScan { id: scanned, columns } if scanned == id => {
            kept.iter_mut().zip(columns).for_each(|(kept, var)| *kept |= used.contains(&var.id));
        }
        _ => {}
    });
    if !kept.contains(&false) {
        return Ok(());
    }
    body.visit_mut(&mut |node| match node {
        Plan::CteScan { id: scanned, columns } if scanned == id => retain_by(columns, &kept),
        _ => {}
    });
    retain_by(&mut columns, &kept);
    **definition = exactly(definition.take(), &columns);
    optimizer.estimator.define_cte(*id, definition)
}

/// The variables that an expression names, or that are taken by their position.
fn used_vars(plan: &Plan) -> VarSet {
    fn add_named(expr: &Expr, used: &mut VarSet) {
        used.extend(expr.as_var());
        used.extend(expr.as_subquery().into_iter().flat_map(|subquery| subquery.plan.column_ids()));
        expr.children().into_iter().for_each(|child| add_named(child, used));
    }
    let mut used = plan.column_ids();
    plan.visit(&mut |node| {
        node.exprs().into_iter().for_each(|expr| add_named(expr, &mut used));
        match node {
            Plan::With { definition, .. } => used.extend(definition.column_ids()),
            Plan::Union { .. } | Plan::SetOperation { .. } | Plan::Recursive { .. } => {
                used.extend(node.inputs().into_iter().flat_map(Plan::column_ids));
            }
            _ => {}
        }
    });
    used
}
