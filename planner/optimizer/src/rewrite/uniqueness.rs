//! Finds out from unique indexes and groupings which columns tell a plan's rows apart.

use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, QueryContext, Scan, Var, VarId, VarSet, cast};
use seine_types::Type;

/// Whether two rows that are NULL in a key may both be there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NullKeys {
    /// As in a join, where they match nothing.
    MayRepeat,
    /// As in a grouping, where they are equal.
    AreEqual,
}

/// The columns of a unique index of the scan's table that are all among `ids`.
pub(super) fn unique_key(
    scan: &Scan,
    ids: &VarSet,
    nulls: NullKeys,
    context: &QueryContext,
) -> Option<VarSet> {
    let table = context.snapshot.relation(scan.table()).filter(|table| table.holds_rows())?;
    let mut indexes = table.indexes.iter().filter_map(|&oid| context.snapshot.relation(oid)?.as_index());
    indexes.find_map(|index| {
        let var_of = |column| {
            let position = table.position_of_id(column)?;
            let may_repeat = index.nulls_distinct && !table.columns[position].not_null;
            let var = ids.iter().copied().find(|&id| scan.stored_position(id) == Some(position));
            var.filter(|_| nulls == NullKeys::MayRepeat || !may_repeat)
        };
        (index.unique && index.is_built()).then(|| index.columns().map(var_of).collect())?
    })
}

/// Whether a join with this condition matches each left row with at most one row of `right`.
pub(super) fn matches_at_most_one(left: &Plan, right: &Plan, on: &Expr, context: &QueryContext) -> bool {
    let left_ids = left.column_ids();
    let right_ids = right.column_ids();
    let terms = on.clone().into_conjuncts();
    let keys = terms.iter().filter_map(|term| term.as_join_key(Comparison::Equal, &left_ids, &right_ids));
    is_unique(right, &keys.filter_map(|(_, key)| compared_var(key)).collect(), context)
}

/// The variable that is the same in all rows in which this expression is.
fn compared_var(expr: &Expr) -> Option<VarId> {
    let inner = expr.unlabelled();
    if cast::is_cast(inner) {
        let operand = inner.children()[0];
        let widens = matches!(
            (&operand.ty, &inner.ty),
            (Type::Int2, Type::Int4) | (Type::Int2 | Type::Int4, Type::Int8)
        );
        return operand.as_var().filter(|_| widens);
    }
    inner.as_var().filter(|_| inner.ty.has_keys_of(&expr.ty))
}

/// Whether no two rows are equal, and not NULL, in all these columns.
fn is_unique(plan: &Plan, ids: &VarSet, context: &QueryContext) -> bool {
    match plan {
        Plan::Scan(scan) => unique_key(scan, ids, NullKeys::MayRepeat, context).is_some(),
        Plan::Aggregate(aggregate) => {
            aggregate.sets.is_none() && aggregate.keys.iter().all(|(var, _)| ids.contains(&var.id))
        }
        Plan::DistinctOn { keys, .. } => {
            keys.iter().all(|key| key.as_var().is_some_and(|id| ids.contains(&id)))
        }
        Plan::Project { input, columns } => {
            let is_asked = |(var, expr): &&(Var, Expr)| ids.contains(&var.id) && var.ty.has_keys_of(&expr.ty);
            let sources = columns.iter().filter(is_asked).filter_map(|(_, expr)| compared_var(expr));
            is_unique(input, &sources.collect(), context)
        }
        Plan::Filter { input, predicate } => {
            let fixed = |term: Expr| match &term.kind {
                ExprKind::Compare(Comparison::Equal, value, constant) if constant.as_const().is_some() => {
                    compared_var(value)
                }
                _ => None,
            };
            let fixed = predicate.clone().into_conjuncts().into_iter().filter_map(fixed);
            is_unique(input, &ids.iter().copied().chain(fixed).collect(), context)
        }
        Plan::Sort { input, .. }
        | Plan::Limit { input, .. }
        | Plan::Join { kind: JoinKind::Semi | JoinKind::Anti, left: input, .. } => {
            is_unique(input, ids, context)
        }
        _ => false,
    }
}
