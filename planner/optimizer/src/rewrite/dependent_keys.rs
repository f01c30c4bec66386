//! Removes the grouping keys that others determine, so that they are not hashed for every row.
//!
//! | The key is | It becomes |
//! |---|---|
//! | Computed from other keys, as in `GROUP BY ip, ip - 1` | Computed once for each group |
//! | A column of a table whose unique key is among the keys | Taken from the group's first row |

use seine_functions::aggregates::MEMBER;
use seine_functions::is_own_key;
use seine_plan::{Aggregate, AggregateCall, Expr, JoinKind, Plan, QueryContext, SideEffects, Var, VarSet};
use seine_types::Result;

use super::filter_pushdown::restated;
use super::uniqueness::{NullKeys, unique_key};
use crate::state::Optimizer;

pub(super) fn remove_dependent_keys(optimizer: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    if !matches!(plan, Plan::Aggregate(Aggregate { keys, sets: None, .. }) if keys.len() > 1) {
        return Ok(());
    }
    let columns = plan.columns();
    let Plan::Aggregate(aggregate) = plan else { return Ok(()) };
    let key_count = aggregate.keys.len();
    let computed = take_computed_keys(aggregate, optimizer.context);
    let mut determined = VarSet::new();
    let key_ids = aggregate.keys.iter().filter_map(|(_, key)| key.as_var()).collect();
    find_determined(&aggregate.input, &key_ids, optimizer.context, &mut determined);
    let is_determined = |(_, key): &mut (Var, Expr)| key.as_var().is_some_and(|id| determined.contains(&id));
    for (var, key) in aggregate.keys.extract_if(.., is_determined) {
        aggregate.calls.push((var, AggregateCall::plain(MEMBER.clone(), vec![key])));
    }
    if aggregate.keys.len() < key_count {
        let source = |var: Var| {
            computed
                .iter()
                .find(|(key, _)| key.id == var.id)
                .cloned()
                .unwrap_or_else(|| (var.clone(), var.expr()))
        };
        *plan = plan.take().project(columns.into_iter().map(source).collect());
    }
    Ok(())
}

/// Gives them as expressions over the keys that are left.
fn take_computed_keys(aggregate: &mut Aggregate, context: &QueryContext) -> Vec<(Var, Expr)> {
    // In other types equal values can differ, as 0 and -0 do, and so give different results.
    let plain = aggregate.keys.iter().filter(|(var, key)| is_own_key(&key.ty) && var.ty == key.ty);
    let sources: Vec<_> = plain
        .filter_map(|(var, key)| Some((Var { id: key.as_var()?, ty: key.ty.clone() }, var.expr())))
        .collect();
    if sources.is_empty() {
        return Vec::new();
    }
    let source_ids: VarSet = sources.iter().map(|(var, _)| var.id).collect();
    let is_computed = |(_, key): &mut (Var, Expr)| {
        key.as_var().is_none()
            && key.free_vars().is_subset(&source_ids)
            && !key.is_volatile()
            && !key.has_subquery()
            && SideEffects::of_exprs([&*key], context).is_empty()
    };
    let (vars, keys): (Vec<_>, Vec<_>) = aggregate.keys.extract_if(.., is_computed).unzip();
    vars.into_iter().zip(restated(&keys, &sources)).collect()
}

/// Adds the other columns of each scan that has a unique key among `keys`.
fn find_determined(plan: &Plan, keys: &VarSet, context: &QueryContext, determined: &mut VarSet) {
    match plan {
        Plan::Scan(scan) => {
            if let Some(unique) = unique_key(scan, keys, NullKeys::AreEqual, context) {
                determined.extend(plan.column_ids().difference(&unique));
            }
        }
        // The right side of a lateral join is another scan for each row, but of the same table.
        Plan::Join { kind: JoinKind::Inner, left, right, .. } => {
            find_determined(left, keys, context, determined);
            find_determined(right, keys, context, determined);
        }
        Plan::Join { kind: JoinKind::Left | JoinKind::Semi | JoinKind::Anti, left: input, .. }
        | Plan::Filter { input, .. } => find_determined(input, keys, context, determined),
        Plan::Project { input, columns } => {
            let passed = columns.iter().filter(|(var, expr)| expr.as_var() == Some(var.id));
            let passed: VarSet = passed.map(|(var, _)| var.id).collect();
            let mut below = VarSet::new();
            find_determined(input, &(keys & &passed), context, &mut below);
            determined.extend(below.intersection(&passed));
        }
        _ => {}
    }
}
