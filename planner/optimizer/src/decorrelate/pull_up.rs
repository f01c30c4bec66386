//! Takes the filters that use the outer row out of a subquery, so that they can be the condition of a join.
//!
//! A filter that may fail goes with them, since they kept it from some rows. It is written as
//! `CASE WHEN <those filters> THEN <it> END`, which holds it to the rows that match wherever later passes put it.

use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, VarSet};

use super::{Decorrelator, has_correlated_subquery, uses};
use crate::spatial::Distance;

/// A subquery that is the rows of `plan` that pass `terms`.
pub(super) struct PulledUp {
    /// It does not use the outer row, and may give more columns than the subquery did.
    pub(super) plan: Plan,
    pub(super) terms: Vec<Expr>,
    /// A join on `terms` raises no error from inner rows while there is no outer row.
    pub(super) is_safe: bool,
}

impl PulledUp {
    /// Whether a subquery in the terms is yet to be decorrelated, which a join's condition is no place for.
    pub(super) fn has_correlated_subquery(&self, outer: &VarSet) -> bool {
        let columns = outer | &self.plan.column_ids();
        self.terms.iter().any(|term| has_correlated_subquery(term, &columns))
    }
}

/// Whether it measures a distance from the outer row. The spatial rules look for these as they were written.
pub(super) fn is_spatial(expr: &Expr, outer: &VarSet) -> bool {
    Distance::is_part(expr) && uses(expr, outer)
}

impl Decorrelator<'_> {
    /// `None` if anything but filters uses `outer`.
    pub(super) fn pull_up(&self, plan: &Plan, outer: &VarSet) -> Option<PulledUp> {
        let mut plan = plan.clone();
        let mut terms = Vec::new();
        if !plan.free_vars().is_disjoint(outer) {
            self.pull(&mut plan, outer, &mut terms);
        }
        if !plan.free_vars().is_disjoint(outer) {
            return None;
        }
        let (terms, is_guarded) = self.guard(terms, outer);
        Some(PulledUp { is_safe: is_guarded && !self.plan_may_fail(&plan), plan, terms })
    }

    fn pull(&self, plan: &mut Plan, outer: &VarSet, pulled: &mut Vec<Expr>) {
        let split = |test: &mut Expr, pulled: &mut Vec<Expr>| {
            let is_taken = |term: &Expr| uses(term, outer) || self.may_fail(term);
            let (taken, kept): (Vec<_>, _) = test.take().into_conjuncts().into_iter().partition(is_taken);
            *test = Expr::all(kept);
            pulled.extend(taken);
        };
        match plan {
            Plan::Filter { input, predicate } => {
                self.pull(input, outer, pulled);
                split(predicate, pulled);
                if *predicate == Expr::boolean(true) {
                    *plan = input.take();
                }
            }
            // Without a condition that may fail the join could pair all rows, so that must be done in place.
            Plan::Join { on, .. }
                if on
                    .clone()
                    .into_conjuncts()
                    .iter()
                    .any(|term| self.may_fail(term) && !uses(term, outer)) => {}
            Plan::Join { kind, left, right, on } if *kind != JoinKind::Full => {
                let is_lateral = !right.free_vars().is_disjoint(&left.column_ids());
                if is_lateral && self.plan_may_fail(right) {
                    return;
                }
                self.pull(left, outer, pulled);
                if *kind == JoinKind::Inner {
                    self.pull(right, outer, pulled);
                    split(on, pulled);
                }
            }
            Plan::Project { input, columns }
                if columns.iter().all(|(_, expr)| !self.may_fail(expr) && !expr.has_subquery()) =>
            {
                let first = pulled.len();
                self.pull(input, outer, pulled);
                let mut used = VarSet::new();
                pulled[first..].iter().for_each(|term| term.add_free_vars(&mut used));
                columns.iter().for_each(|(var, _)| _ = used.remove(&var.id));
                let added = input.columns().into_iter().filter(|var| used.contains(&var.id));
                columns.extend(added.map(|var| (var.clone(), var.expr())));
            }
            _ => {}
        }
    }

    /// Orders and guards the terms, and tells whether all that may fail on an inner row is guarded.
    fn guard(&self, terms: Vec<Expr>, outer: &VarSet) -> (Vec<Expr>, bool) {
        let is_outer_only = |expr: &Expr| expr.free_vars().is_subset(outer);
        // Whether a join might compute a part of it that may fail for an inner row by itself.
        let fails_on_inner = |term: &Expr| match &term.kind {
            _ if !uses(term, outer) => true,
            _ if term.contains(&|expr| is_spatial(expr, outer)) => false,
            ExprKind::Compare(_, left, right) => {
                [left, right].into_iter().any(|operand| !uses(operand, outer) && self.may_fail(operand))
            }
            _ => false,
        };
        let is_link = |term: &Expr| match &term.kind {
            _ if !self.may_fail(term) || is_outer_only(term) && uses(term, outer) => true,
            ExprKind::Compare(_, left, right) => {
                uses(term, outer)
                    && [left, right].into_iter().all(|side| is_outer_only(side) || !self.may_fail(side))
            }
            _ => false,
        };
        let (mut links, mut rest): (Vec<_>, Vec<_>) = terms.into_iter().partition(is_link);
        links.sort_by_cached_key(|term| self.may_fail(term));
        self.guard_outer_keys(&mut links, outer);

        let mut is_guarded = true;
        let mut terms = links;
        // The terms before the first that pairs rows were computed for every inner row in any case.
        while terms.iter().all(|term| is_outer_only(term) || !uses(term, outer)) && !rest.is_empty() {
            is_guarded &= !fails_on_inner(&rest[0]);
            terms.push(rest.remove(0));
        }
        if let Some(last) = rest.iter().rposition(fails_on_inner) {
            let guards = terms.iter().filter(|term| !term.has_subquery()).cloned().collect();
            terms.push(Expr::all(rest.drain(..=last).collect()).only_if(Some(Expr::all(guards))));
        }
        terms.extend(rest);
        (terms, is_guarded)
    }

    /// A join computes its keys first, so in `t.x <> 0 AND u.k = 10 / t.x` the key must have its own guard.
    fn guard_outer_keys(&self, terms: &mut [Expr], outer: &VarSet) {
        let is_outer_only = |expr: &Expr| expr.free_vars().is_subset(outer);
        let mut guards = Vec::new();
        for term in terms {
            if is_outer_only(term) {
                guards.extend((!term.has_subquery()).then(|| term.clone()));
            } else if let ExprKind::Compare(Comparison::Equal, left, right) = &mut term.kind
                && !guards.is_empty()
            {
                for key in [left, right].into_iter().filter(|key| is_outer_only(key) && self.may_fail(key)) {
                    **key = key.take().only_if(Some(Expr::all(guards.clone())));
                }
            }
        }
    }
}
