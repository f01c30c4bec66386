//! `ORDER BY d LIMIT k` for each outer row, in a LATERAL or a scalar subquery. Any other order, or none,
//! will do if the rows are within a radius. A second ORDER BY and LIMIT may choose among those few.
//!
//! The subquery is taken apart from the top. Whatever uses the outer row moves into the join, and
//! what is left at the bottom is the same for every probe: those are the candidates.

use seine_plan::{Expr, ExprKind, JoinKind, Plan, Ranking, SortKey, Var, VarSet};
use seine_types::{Result, Type};

use super::{Found, Recognizer, conjuncts, is_lateral, is_repeatable, leading_distance, limits, restate};

/// The parts of a subquery, as expressions over the outer row and what has not been taken apart.
#[derive(Default)]
pub(crate) struct Parts {
    pub(crate) outputs: Vec<(Var, Expr)>,
    /// The filters above the LIMIT.
    pub(crate) after: Vec<Expr>,
    pub(crate) order: Vec<SortKey>,
    /// The filters below it.
    pub(crate) terms: Vec<Expr>,
    /// A second ORDER BY and LIMIT, above all of those.
    pub(crate) reranking: Option<Ranking>,
}

impl Parts {
    /// `None` for a column that must be computed once for each row.
    fn restate(&mut self, columns: &[(Var, Expr)]) -> Option<()> {
        let outputs = self.outputs.iter_mut().map(|(_, expr)| expr);
        let order = self.order.iter_mut().map(|key| &mut key.expr);
        let reranking = self.reranking.iter_mut().flat_map(|ranking| {
            ranking.order.iter_mut().map(|key| &mut key.expr).chain([&mut ranking.after])
        });
        outputs
            .chain(order)
            .chain(reranking)
            .chain(&mut self.after)
            .chain(&mut self.terms)
            .for_each(|expr| restate(expr, columns));
        columns.iter().all(|(_, expr)| !expr.has_subquery()).then_some(())
    }

    /// Takes everything down to the candidates. The ranking's expressions are left in `self`.
    pub(crate) fn take_limit(&mut self, plan: &Plan, outer: &VarSet) -> Option<(Plan, Ranking)> {
        match plan {
            Plan::Project { input, columns } => {
                self.restate(columns)?;
                self.take_limit(input, outer)
            }
            Plan::Filter { input, predicate } => {
                self.after.insert(0, predicate.clone());
                self.take_limit(input, outer)
            }
            Plan::Limit { input, offset, count, ties } => {
                let (offset, count) = limits(offset, count)?;
                let ranking = Ranking { offset, ..Ranking::nearest(Vec::new(), count, !ties.is_empty()) };
                if self.reranking.is_none() && limits_again(input, outer) {
                    let after = Expr::all(Expr::all(std::mem::take(&mut self.after)).into_conjuncts());
                    self.reranking = Some(Ranking { is_by_distance: false, after, ..ranking });
                    return self.take_reranking(input, outer);
                }
                Some((self.take_sort(input, outer)?, ranking))
            }
            _ => None,
        }
    }

    fn take_reranking(&mut self, plan: &Plan, outer: &VarSet) -> Option<(Plan, Ranking)> {
        match plan {
            Plan::Project { input, columns } => {
                self.restate(columns)?;
                self.take_reranking(input, outer)
            }
            Plan::Sort { input, keys } if is_repeatable(keys) => {
                self.reranking.as_mut()?.order.clone_from(keys);
                self.take_limit(input, outer)
            }
            _ => None,
        }
    }

    pub(crate) fn take_sort(&mut self, plan: &Plan, outer: &VarSet) -> Option<Plan> {
        match plan {
            Plan::Project { input, columns } => {
                self.restate(columns)?;
                self.take_sort(input, outer)
            }
            Plan::Sort { input, keys } => {
                self.order.clone_from(keys);
                self.take_correlated(input, outer)
            }
            _ => self.take_correlated(plan, outer).filter(|_| !plan.is_ordered()),
        }
    }

    pub(crate) fn take_correlated(&mut self, plan: &Plan, outer: &VarSet) -> Option<Plan> {
        if plan.free_vars().is_disjoint(outer) {
            return Some(plan.clone());
        }
        let start = self.terms.len();
        let base = match plan {
            Plan::Project { input, columns } => {
                self.restate(columns)?;
                return self.take_correlated(input, outer);
            }
            Plan::Filter { input, predicate } => {
                self.terms.push(predicate.clone());
                self.take_correlated(input, outer)?
            }
            Plan::Join { kind: JoinKind::Inner, left, right, on } if !is_lateral(left, right) => {
                self.terms.push(on.clone());
                let left = self.take_correlated(left, outer)?;
                let right = self.take_correlated(right, outer)?;
                left.join(JoinKind::Inner, right, Expr::boolean(true))
            }
            _ => return None,
        };
        // Lower filters go first, since they may guard the others against an error.
        let terms = self.terms.drain(start..).rev().flat_map(Expr::into_conjuncts);
        let (own, correlated): (Vec<_>, Vec<_>) = terms.partition(|term| term.free_vars().is_disjoint(outer));
        self.terms.push(Expr::all(correlated));
        Some(match base {
            Plan::Join { kind: JoinKind::Inner, left, right, on } if on == Expr::boolean(true) => {
                left.join(JoinKind::Inner, *right, Expr::all(own))
            }
            base => base.filter(own),
        })
    }
}

/// Whether the rows are the first few for each outer row.
fn limits_again(plan: &Plan, outer: &VarSet) -> bool {
    match plan {
        Plan::Project { input, .. } | Plan::Filter { input, .. } | Plan::Sort { input, .. } => {
            limits_again(input, outer)
        }
        other => matches!(other, Plan::Limit { .. }) && !other.free_vars().is_disjoint(outer),
    }
}

impl Recognizer<'_> {
    pub(super) fn lateral(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::Join { kind: kind @ (JoinKind::Inner | JoinKind::Left), left, right, on } = &*plan else {
            return Ok(());
        };
        if let Some(joined) = self.for_each(*kind, left, right, on, |_| true)? {
            *plan = joined;
        }
        Ok(())
    }

    /// The lateral join of `probes` and `subquery` as a spatial join with the same columns, if it is one.
    pub(super) fn for_each(
        &mut self,
        kind: JoinKind,
        probes: &Plan,
        subquery: &Plan,
        on: &Expr,
        accepts: fn(&Ranking) -> bool,
    ) -> Result<Option<Plan>> {
        let mut parts = Parts { outputs: own_columns(subquery), after: vec![on.clone()], ..Parts::default() };
        let Some((mut candidates, ranking)) = parts.take_limit(subquery, &probes.column_ids()) else {
            return self.filtered_summary(kind, probes, subquery, on);
        };
        let Parts { mut outputs, after, order, terms, reranking } = parts;
        let terms = conjuncts(Expr::all(terms));
        let distance = leading_distance(&order, probes, &candidates);
        let is_by_distance = distance.is_some();
        let distance = distance
            .or_else(|| self.limited_distance(&terms, probes, &candidates).filter(|_| is_repeatable(&order)));
        let Some(distance) =
            distance.filter(|_| accepts(reranking.as_ref().unwrap_or(&ranking)) && !subquery.is_volatile())
        else {
            return Ok(None);
        };

        if kind == JoinKind::Left {
            // What the subquery computes is NULL for a probe without a match, as its columns are.
            let ids = candidates.column_ids();
            let matched = self.vars.fresh("matched", Type::Bool);
            for (_, expr) in
                outputs.iter_mut().filter(|(_, expr)| !expr.as_var().is_some_and(|id| ids.contains(&id)))
            {
                let otherwise = Box::new(Expr::null(expr.ty.clone()));
                expr.kind = ExprKind::Case { arms: vec![(matched.expr(), expr.take())], otherwise };
            }
            candidates = candidates.extend(vec![(matched, Expr::boolean(true))]);
        }
        let after = Expr::all(Expr::all(after).into_conjuncts());
        let nearest =
            Some(Ranking { order, is_by_distance, after, then: reranking.map(Box::new), ..ranking });
        let joined =
            self.node(Found { kind, probes: probes.clone(), candidates, terms, distance, nearest })?;
        Ok(Some(joined.project([own_columns(probes), outputs].concat())))
    }
}

/// The projection that changes nothing.
pub(crate) fn own_columns(plan: &Plan) -> Vec<(Var, Expr)> {
    plan.columns().into_iter().map(|var| (var.clone(), var.expr())).collect()
}
