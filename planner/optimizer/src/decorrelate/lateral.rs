//! Decorrelates lateral joins, and the subqueries in and below a join's condition.

use seine_plan::{Expr, JoinKind, Plan, VarSet};
use seine_types::Result;

use super::domain::Reach;
use super::expressions::keep_columns;
use super::failure::has_at_most_one_row;
use super::nodes::exprs_of;
use super::pull_up::is_spatial;
use super::{Decorrelator, has_correlated_subquery, has_dependent_subquery, used_columns};
use crate::rewrite::filter_pushdown::push;

fn is_lateral(left: &Plan, right: &Plan) -> bool {
    !right.free_vars().is_disjoint(&left.column_ids())
}

impl Decorrelator<'_> {
    /// Tells whether it changed the plan.
    pub(super) fn rewrite_join(&mut self, plan: &mut Plan, needed: &VarSet) -> Result<bool> {
        if plan.contains(&|expr| expr.as_subquery().is_some()) {
            let joined_rows = self.estimator.rows(plan)?;
            let mut lifted = Vec::new();
            self.lift_subqueries(plan, joined_rows, &mut lifted)?;
            if !lifted.is_empty() {
                *plan = plan.take().filter(lifted);
                return Ok(true);
            }
        }
        let Plan::Join { kind: kind @ (JoinKind::Inner | JoinKind::Left), left, right, on } = &*plan else {
            return Ok(false);
        };
        let has_subquery = on.has_subquery() && has_correlated_subquery(on, &plan.column_ids());
        if !is_lateral(left, right) && !has_subquery
            || right.is_volatile()
            || has_subquery && on.is_volatile()
        {
            return Ok(false);
        }
        let (right, on) = match has_subquery {
            true => (right.clone().filter(vec![on.clone()]), Expr::boolean(true)),
            false => (Plan::clone(right), on.clone()),
        };
        let right = if self.plan_may_fail(&right) { push(right, Vec::new()) } else { right };
        let joined = match self.inline(*kind, left, &right, &on) {
            Some(joined) => Some(joined),
            None => {
                let used = &used_columns(plan, needed) | &right.free_vars();
                self.lateral_join(*kind, left, right, on, &used)?
            }
        };
        let Some(joined) = joined else { return Ok(false) };
        let columns = std::mem::replace(plan, joined).columns();
        keep_columns(plan, columns, needed);
        Ok(true)
    }

    /// Takes the filters with subqueries out of the conditions of a tree of inner joins, and out of those inputs that
    /// have more rows than the whole tree.
    fn lift_subqueries(&mut self, plan: &mut Plan, joined_rows: f64, lifted: &mut Vec<Expr>) -> Result<()> {
        let mut lift = |test: &mut Expr, columns: &VarSet| {
            let can_lift = |term: &Expr| has_dependent_subquery(term, columns) && !term.is_volatile();
            let (taken, kept): (Vec<_>, _) = test.take().into_conjuncts().into_iter().partition(can_lift);
            *test = Expr::all(kept);
            lifted.extend(taken);
        };
        let is_large = match &*plan {
            Plan::Filter { predicate, .. } => {
                predicate.has_subquery() && self.estimator.rows(plan)? > joined_rows
            }
            _ => false,
        };
        match plan {
            Plan::Filter { input, predicate } if is_large => lift(predicate, &input.column_ids()),
            Plan::Join { kind: JoinKind::Inner, left, right, on } => {
                if on.has_subquery() {
                    lift(on, &(&left.column_ids() | &right.column_ids()));
                }
                if !is_lateral(left, right) {
                    self.lift_subqueries(left, joined_rows, lifted)?;
                    self.lift_subqueries(right, joined_rows, lifted)?;
                }
            }
            Plan::Join { kind: JoinKind::Left, left, right, .. } if !is_lateral(left, right) => {
                self.lift_subqueries(left, joined_rows, lifted)?
            }
            _ => {}
        }
        Ok(())
    }

    /// The join without a domain, if the right side is a plain join followed by steps that work row by row.
    fn inline(&self, kind: JoinKind, left: &Plan, right: &Plan, on: &Expr) -> Option<Plan> {
        let outer = left.column_ids();
        let filtered = |plan: Plan| plan.filter(on.clone().into_conjuncts());
        if kind == JoinKind::Inner && *right == Plan::unit() {
            return Some(filtered(left.clone()));
        }
        let pulled = self.pull_up(right, &outer).filter(|pulled| {
            (pulled.is_safe || right.contains(&|expr| is_spatial(expr, &outer)))
                && (kind == JoinKind::Inner && pulled.plan != Plan::unit()
                    || kind == JoinKind::Left && !pulled.has_correlated_subquery(&outer))
        });
        if let Some(mut pulled) = pulled {
            pulled.terms.extend(on.clone().into_conjuncts());
            return Some(left.clone().join(kind, pulled.plan, Expr::all(pulled.terms)));
        }
        if kind != JoinKind::Inner {
            return None;
        }
        let below = |input: &Plan| self.inline(kind, left, input, &Expr::boolean(true));
        Some(filtered(match right {
            Plan::Project { input, columns } => {
                let carried = left.columns().into_iter().map(|var| (var.clone(), var.expr()));
                below(input)?.project(carried.chain(columns.clone()).collect())
            }
            Plan::Filter { input, predicate }
                if **input == Plan::unit() || !input.free_vars().is_disjoint(&outer) =>
            {
                below(input)?.filter(vec![predicate.clone()])
            }
            Plan::Expand { input, calls, ordinality } => Plan::Expand {
                input: Box::new(below(input)?),
                calls: calls.clone(),
                ordinality: ordinality.clone(),
            },
            _ => return None,
        }))
    }

    fn lateral_join(
        &mut self,
        kind: JoinKind,
        left: &Plan,
        right: Plan,
        on: Expr,
        used: &VarSet,
    ) -> Result<Option<Plan>> {
        let mut outer = self.outer_rows(left.clone(), used, &[&on])?;
        if self.stays_subplan(&right, &outer) || on.is_volatile() {
            return Ok(None);
        }
        let reach = Reach::default();
        if !has_at_most_one_row(&right) {
            let joined = self
                .dependent_join(&mut outer, kind, right, on, &reach, |pusher, plan| pusher.rows(plan, false));
            return Ok(joined.map(|()| outer.finish()));
        }
        let columns = right.columns();
        let right = right.filter(on.into_conjuncts());
        let Some(mut row) = self.single_join(right, exprs_of(&columns), &mut outer, &reach) else {
            return Ok(None);
        };
        let required = if kind == JoinKind::Inner { std::mem::take(&mut row.conditions) } else { Vec::new() };
        let joined = outer.finish().filter(required);
        // A column that the subquery passes through is already there, and is NULL without a match.
        let present = joined.column_ids();
        let (passed, computed): (Vec<_>, Vec<_>) =
            columns.into_iter().zip(row.padded()).partition(|(column, _)| present.contains(&column.id));
        let kept =
            joined.columns().into_iter().filter(|var| !passed.iter().any(|(column, _)| column.id == var.id));
        let kept: Vec<_> = kept.map(|var| (var.clone(), var.expr())).collect();
        Ok(Some(joined.project([kept, passed, computed].concat())))
    }
}
