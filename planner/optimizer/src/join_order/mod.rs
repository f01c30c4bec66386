//! Orders a tree of inner joins, so that the order of a FROM list does not matter.
//!
//! It is greedy: of all the pairs of inputs that a condition connects, it joins the one expected to
//! give the fewest rows, and repeats.

use seine_plan::{Expr, JoinKind, Plan, VarSet};
use seine_types::Result;

use super::Optimizer;

/// The search takes time in the cube of the number of inputs. A larger join keeps its written order.
const MAX_INPUTS: usize = 32;

struct Input {
    plan: Plan,
    ids: VarSet,
    rows: f64,
}

/// A join condition, and the inputs' columns that it uses.
struct Term {
    expr: Expr,
    ids: VarSet,
}

impl Term {
    fn fits(&self, left: &Input, right: &Input) -> bool {
        self.ids.iter().all(|id| left.ids.contains(id) || right.ids.contains(id))
    }
}

fn is_movable(plan: &Plan) -> bool {
    matches!(plan, Plan::Join { kind: JoinKind::Inner, left, right, on }
        if !on.is_volatile() && right.free_vars().is_disjoint(&left.column_ids()))
}

/// Stops looking once the count is past `most`.
fn count_inputs(plan: &Plan, most: usize) -> usize {
    match plan {
        Plan::Join { left, right, .. } if most > 0 && is_movable(plan) => {
            let on_the_right = count_inputs(right, most - 1);
            on_the_right + count_inputs(left, most.saturating_sub(on_the_right))
        }
        _ => 1,
    }
}

/// The input of a tree of joins that has all these columns.
fn input_with<'a>(plan: &'a mut Plan, ids: &VarSet) -> Option<&'a mut Plan> {
    if is_movable(plan) {
        return plan.inputs_mut().into_iter().find_map(|input| input_with(input, ids));
    }
    ids.is_subset(&plan.column_ids()).then_some(plan)
}

fn take_apart(plan: Plan, inputs: &mut Vec<Plan>, terms: &mut Vec<Expr>) {
    let movable = is_movable(&plan);
    match plan {
        Plan::Join { left, right, on, .. } if movable => {
            take_apart(*left, inputs, terms);
            take_apart(*right, inputs, terms);
            terms.extend(on.into_conjuncts());
        }
        other => inputs.push(other),
    }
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

/// Moves above a tree of inner joins each LEFT JOIN that keeps a cross product from the conditions
/// which could replace it. True if any moved, which changes the order of the columns.
fn lift_left_joins(plan: &mut Plan) -> bool {
    if !is_movable(plan) {
        return false;
    }
    let Plan::Join { left, right, on, .. } = plan else { return false };
    let moved = lift_left_joins(left) | lift_left_joins(right);
    let used = on.free_vars();
    let Some((optional, on)) = detach_left_join(left, &used).or_else(|| detach_left_join(right, &used))
    else {
        return moved;
    };
    lift_left_joins(plan);
    *plan = plan.take().join(JoinKind::Left, optional, on);
    true
}

/// Leaves only the left input of a LEFT JOIN over a cross product, unless a column of its right input
/// is `used`. Gives that input and the condition.
fn detach_left_join(plan: &mut Plan, used: &VarSet) -> Option<(Plan, Expr)> {
    let Plan::Join { kind: JoinKind::Left, left, right, on } = plan else { return None };
    let can_wait = !on.is_volatile()
        && used.is_disjoint(&right.column_ids())
        && right.free_vars().is_disjoint(&left.column_ids());
    if !(has_cross_product(left) && can_wait) {
        return None;
    }
    let detached = (right.take(), on.take());
    *plan = left.take();
    Some(detached)
}

impl Optimizer<'_> {
    pub(super) fn reorder(&mut self, plan: &mut Plan) -> Result<()> {
        self.context.cancel.check()?;
        self.sink_semi_join(plan)?;
        if (2..=MAX_INPUTS).contains(&count_inputs(plan, MAX_INPUTS)) {
            let columns = plan.columns();
            if lift_left_joins(plan) {
                self.reorder(plan)?;
                *plan = plan.take().select(&columns);
                return Ok(());
            }
        }
        if !(3..=MAX_INPUTS).contains(&count_inputs(plan, MAX_INPUTS)) {
            return plan.inputs_mut().into_iter().try_for_each(|input| self.reorder(input));
        }
        let (columns, all_ids) = (plan.columns(), plan.column_ids());
        let (mut plans, mut exprs) = (Vec::new(), Vec::new());
        take_apart(plan.take(), &mut plans, &mut exprs);
        let mut inputs = Vec::new();
        for mut plan in plans {
            self.reorder(&mut plan)?;
            inputs.push(Input { ids: plan.column_ids(), rows: self.estimator.rows(&plan)?, plan });
        }
        let mut terms: Vec<_> =
            exprs.into_iter().map(|expr| Term { ids: &expr.free_vars() & &all_ids, expr }).collect();
        while let Some((first, second, rows)) = self.best_pair(&inputs, &terms)? {
            let (right, left) = (inputs.remove(second), inputs.remove(first));
            let on = terms.extract_if(.., |term| term.fits(&left, &right)).map(|term| term.expr).collect();
            let plan = left.plan.join(JoinKind::Inner, right.plan, Expr::all(on));
            inputs.insert(first, Input { plan, ids: &left.ids | &right.ids, rows });
        }
        *plan = inputs.remove(0).plan.select(&columns);
        Ok(())
    }

    /// Moves a semi or anti join from above a tree of joins to the one input that it tests, if that
    /// input is no larger than the tree's result.
    fn sink_semi_join(&mut self, plan: &mut Plan) -> Result<()> {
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

    /// Two positions in ascending order, and the rows that their join gives.
    fn best_pair(&mut self, inputs: &[Input], terms: &[Term]) -> Result<Option<(usize, usize, f64)>> {
        let mut best = None;
        for (first, left) in inputs.iter().enumerate() {
            for (second, right) in inputs.iter().enumerate().skip(first + 1) {
                let on: Vec<_> =
                    terms.iter().filter(|term| term.fits(left, right)).map(|term| &term.expr).collect();
                let rows = self
                    .estimator
                    .join_rows([(&left.ids, left.rows), (&right.ids, right.rows)], &on)?
                    .max(1.0);
                let is_keyed = on.iter().any(|term| {
                    term.as_join_key(seine_plan::Comparison::Equal, &left.ids, &right.ids).is_some()
                });
                // A join without a key tests every pair, so it comes after those with one.
                let cost = (!is_keyed, on.is_empty(), rows);
                if best.is_none_or(|(least, _, _)| cost < least) {
                    best = Some((cost, first, second));
                }
            }
        }
        Ok(best.map(|((_, _, rows), first, second)| (first, second, rows)))
    }
}
