//! Warns of a large join that will test every pair, and says why.

use seine_plan::{Expr, JoinKind, Plan, VarSet};
use seine_types::{Result, err};

use super::distance::Distance;
use super::limit::Limited;
use super::{PAIRS_WORTH_A_SEARCH, Recognizer, conjuncts, equalities, is_lateral, shapes};
use crate::bounds::BoundFinder;

/// Testing fewer pairs than this takes a few seconds at most.
const PAIRS_WORTH_A_NOTICE: f64 = 1e8;

impl Recognizer<'_> {
    /// `above` are the plan's ancestors.
    pub(super) fn report_fallbacks<'p>(&mut self, plan: &'p Plan, above: &mut Vec<&'p Plan>) -> Result<()> {
        if let Plan::Join { left, right, on, .. } = plan {
            self.report_join(left, right, on, above)?;
        }
        if let ([input], true) = (&plan.inputs()[..], self.has_distance) {
            let mut exprs = plan.exprs();
            while let Some(expr) = exprs.pop() {
                if let Some(subquery) = expr.as_subquery()
                    && let Some(reason) = distance_reason(input, &subquery.plan, &[])
                {
                    let pairs = self.estimator.rows(input)? * self.rows_read(&subquery.plan)?;
                    self.report(pairs, reason);
                }
                exprs.extend(expr.children());
            }
        }
        above.push(plan);
        plan.inputs().into_iter().try_for_each(|input| self.report_fallbacks(input, above))?;
        above.pop();
        Ok(())
    }

    fn report_join(&mut self, left: &Plan, right: &Plan, on: &Expr, above: &[&Plan]) -> Result<()> {
        let terms = conjuncts(on.clone());
        let keys = equalities(&terms, left, right);
        // An inner join's volatile terms are tested just above it.
        let is_volatile = on.is_volatile()
            || matches!(above.last(), Some(Plan::Filter { predicate, .. })
                if predicate.is_volatile() && spans_sides(predicate, &left.column_ids()));
        if !self.has_distance && (terms.is_empty() && !is_volatile || !keys.is_empty()) {
            return Ok(());
        }
        let left_ids = left.column_ids();
        let right_ids = right.column_ids();
        let rest = Expr::all(terms.iter().filter(|term| !keys.contains(term)).cloned().collect());
        if (BoundFinder { build: &right_ids, probe: &left_ids, context: self.context })
            .search(&rest)
            .is_some()
        {
            return Ok(());
        }
        let exprs: Vec<_> = above.iter().flat_map(|node| node.exprs()).chain([on]).collect();
        let is_limit =
            |term: &Expr| Limited::with_any_radius(term, &left_ids, &right_ids, self.context).is_some();
        let reason = match distance_reason(left, right, &exprs) {
            _ if is_volatile && keys.is_empty() => "its condition calls a volatile function",
            _ if terms.iter().any(is_limit) => {
                "its radius does not simply grow with each side's part, or a side would have to be read twice \
                 and is more than scans, filters and joins"
            }
            Some(reason) => reason,
            None if terms.is_empty() || !keys.is_empty() || is_lateral(left, right) => return Ok(()),
            None => "its condition has no equality, range or distance between the two sides",
        };
        let pairs = match keys.is_empty() {
            true => self.estimator.rows(left)? * self.rows_read(right)?,
            false => {
                let hashed = left.clone().join(JoinKind::Inner, right.clone(), Expr::all(keys));
                let inputs = self.estimator.rows(left)? + self.estimator.rows(right)?;
                Some(self.estimator.rows(&hashed)?)
                    .filter(|&pairs| pairs > inputs * PAIRS_WORTH_A_SEARCH)
                    .unwrap_or(0.0)
            }
        };
        self.report(pairs, reason);
        Ok(())
    }

    fn report(&self, pairs: f64, reason: &str) {
        if pairs >= PAIRS_WORTH_A_NOTICE {
            self.context.notice(
                err!(SUCCESSFUL_COMPLETION, "this join compares about {pairs:.0e} pairs of rows: {reason}").hint(
                    "Join ON an equality, a range or distance < radius, or ORDER BY distance LIMIT k in a \
                     LATERAL subquery.",
                ),
            );
        }
    }

    /// A correlated plan reads its whole input for each outer row, however few rows it gives.
    fn rows_read(&mut self, plan: &Plan) -> Result<f64> {
        match plan.inputs()[..] {
            [input] if !plan.free_vars().is_empty() => self.rows_read(input),
            _ => self.estimator.rows(plan),
        }
    }
}

/// Why a distance between the sides is not searched, if there is one. `exprs` see the pairs.
fn distance_reason(left: &Plan, right: &Plan, exprs: &[&Expr]) -> Option<&'static str> {
    let outer = left.column_ids();
    let is_seen = |test: &dyn Fn(&Expr) -> bool| {
        let test = |expr: &Expr| test(expr) && spans_sides(expr, &outer);
        exprs.iter().any(|expr| expr.contains(&test)) || right.contains(&test)
    };
    if !is_seen(&Distance::is_part) {
        None
    } else if is_seen(&|expr| Distance::of(expr).is_some()) {
        Some("neither a radius nor a choice of the nearest applies to the distance itself")
    } else if is_seen(&|expr| shapes::operands(expr).is_some()) {
        Some("no search serves its test of two shapes")
    } else {
        Some("its distance is not a sum of two or three squared differences, or a great-circle formula")
    }
}

/// Whether it uses something of one side and something that is not.
fn spans_sides(expr: &Expr, side: &VarSet) -> bool {
    let used = expr.free_vars();
    !used.is_disjoint(side) && !used.is_subset(side)
}
