//! Moves outer, semi and anti joins past the inner joins next to them.

use seine_plan::{Expr, JoinKind, Plan, VarSet};
use seine_types::Result;

use super::is_movable;
use crate::state::Optimizer;

/// Each move estimates its part of the tree again, so in a larger tree only cross products cause one.
const MAX_ESTIMATED_JOINS: usize = 32;
/// A LEFT JOIN waits for an inner join that leaves at most this fraction of its rows.
const MAX_KEPT_FRACTION: f64 = 0.5;

/// The input of a tree of joins that has all these columns.
fn input_with<'a>(plan: &'a mut Plan, ids: &VarSet) -> Option<&'a mut Plan> {
    if is_movable(plan) {
        return plan.inputs_mut().into_iter().find_map(|input| input_with(input, ids));
    }
    ids.is_subset(&plan.column_ids()).then_some(plan)
}

/// Whether two of the inputs whose rows this keeps are joined with no condition.
fn has_cross_product(plan: &Plan) -> bool {
    match plan {
        Plan::Join { kind: JoinKind::Left, left, .. } => has_cross_product(left),
        Plan::Join { kind: JoinKind::Inner, left, right, on } => {
            (on.as_const().is_some() && is_movable(plan))
                || has_cross_product(left)
                || has_cross_product(right)
        }
        _ => false,
    }
}

fn count_joins(plan: &Plan) -> usize {
    usize::from(matches!(plan, Plan::Join { .. })) + plan.inputs().into_iter().map(count_joins).sum::<usize>()
}

/// Whether it is a LEFT JOIN that could come after an inner join whose condition has these variables.
fn can_wait(plan: &Plan, used: &VarSet) -> bool {
    matches!(plan, Plan::Join { kind: JoinKind::Left, left, right, on }
        if !on.is_volatile()
            && used.is_disjoint(&right.column_ids())
            && right.free_vars().is_disjoint(&left.column_ids()))
}

/// Leaves only a join's left input. Gives its right input and its condition.
fn detach_right(plan: &mut Plan) -> Option<(Plan, Expr)> {
    let Plan::Join { left, right, on, .. } = plan else { return None };
    let detached = (right.take(), on.take());
    *plan = left.take();
    Some(detached)
}

impl Optimizer<'_> {
    /// Moves above a tree of inner joins each LEFT JOIN that keeps a cross product from the conditions which could
    /// replace it, or most of whose rows the tree drops. True if any moved, which changes the order of the columns.
    pub(super) fn lift_left_joins(&mut self, plan: &mut Plan) -> Result<bool> {
        if !is_movable(plan) {
            return Ok(false);
        }
        let mut moved = false;
        for input in plan.inputs_mut() {
            moved |= self.lift_left_joins(input)?;
        }
        let side = self.side_to_lift(plan)?;
        let Some((optional, on)) = side.and_then(|side| detach_right(plan.inputs_mut().swap_remove(side)))
        else {
            return Ok(moved);
        };
        self.lift_left_joins(plan)?;
        *plan = plan.take().join(JoinKind::Left, optional, on);
        Ok(true)
    }

    fn side_to_lift(&mut self, join: &Plan) -> Result<Option<usize>> {
        self.context.cancel.check()?;
        let Plan::Join { left, right, on, .. } = join else { return Ok(None) };
        let used = on.free_vars();
        for (side, input) in [left, right].into_iter().enumerate().filter(|(_, input)| can_wait(input, &used))
        {
            if has_cross_product(input)
                || count_joins(join) <= MAX_ESTIMATED_JOINS
                    && self.estimator.rows(join)? <= self.estimator.rows(input)? * MAX_KEPT_FRACTION
            {
                return Ok(Some(side));
            }
        }
        Ok(None)
    }

    /// Moves a semi or anti join from above a tree of joins to the one input that it tests, if that
    /// input is no larger than the tree's result.
    pub(super) fn sink_semi_join(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::Join { kind: kind @ (JoinKind::Semi | JoinKind::Anti), left, right, on } = plan else {
            return Ok(());
        };
        self.sink_semi_join(left)?;
        if !is_movable(left) || on.is_volatile() {
            return Ok(());
        }
        let used = &(&on.free_vars() | &right.free_vars()) & &left.column_ids();
        let joined_rows = self.estimator.rows(left)?;
        if let Some(input) = input_with(left, &used)
            && self.estimator.rows(input)? <= joined_rows
        {
            *input = input.take().join(*kind, right.take(), on.take());
            *plan = left.take();
        }
        Ok(())
    }
}
