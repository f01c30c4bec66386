//! Warns of a large join on a distance that will test every pair, and says why.

use seine_plan::{Expr, JoinKind, Plan, VarSet};
use seine_types::{Result, err};

use super::distance::{Distance, squared_difference};
use super::{PAIRS_WORTH_A_SEARCH, Recognizer, equalities, shapes};

/// Testing fewer pairs than this takes a few seconds at most.
const PAIRS_WORTH_A_NOTICE: f64 = 1e8;

impl Recognizer<'_> {
    /// `above` are the plan's ancestors.
    pub(super) fn report_fallbacks(&mut self, plan: &Plan, above: &[&Plan]) -> Result<()> {
        if let Plan::Join { left, right, on, .. } = plan {
            let keys = equalities(&on.clone().into_conjuncts(), left, right);
            let pairs = match keys.is_empty() {
                true => self.estimator.rows(left)? * self.rows_read(right)?,
                false => {
                    let hashed = left.clone().join(JoinKind::Inner, Plan::clone(right), Expr::all(keys));
                    let inputs = self.estimator.rows(left)? + self.estimator.rows(right)?;
                    Some(self.estimator.rows(&hashed)?)
                        .filter(|&pairs| pairs > inputs * PAIRS_WORTH_A_SEARCH)
                        .unwrap_or(0.0)
                }
            };
            let exprs: Vec<_> = above.iter().flat_map(|node| node.exprs()).chain([on]).collect();
            self.report(pairs, left, right, &exprs);
        }
        if let [input] = plan.inputs()[..] {
            let mut exprs = plan.exprs();
            while let Some(expr) = exprs.pop() {
                if let Some(subquery) = expr.as_subquery() {
                    let pairs = self.estimator.rows(input)? * self.rows_read(&subquery.plan)?;
                    self.report(pairs, input, &subquery.plan, &[]);
                }
                exprs.extend(expr.children());
            }
        }
        let above = [above, &[plan]].concat();
        plan.inputs().into_iter().try_for_each(|input| self.report_fallbacks(input, &above))
    }

    /// `exprs` see the pairs.
    fn report(&self, pairs: f64, left: &Plan, right: &Plan, exprs: &[&Expr]) {
        let outer = left.column_ids();
        let is_seen = |test: &dyn Fn(&Expr) -> bool| {
            exprs.iter().any(|expr| expr.contains(&test)) || right.contains(&test)
        };
        if pairs < PAIRS_WORTH_A_NOTICE || !is_seen(&|expr| spans_sides(expr, &outer)) {
            return;
        }
        let reason = match is_seen(&|expr| Distance::of(expr).is_some()) {
            true => "neither a radius nor a choice of the nearest applies to the distance itself",
            false if is_seen(&|expr| shapes::operands(expr).is_some()) => {
                "no search serves its test of two shapes"
            }
            false => "its distance is not a sum of two or three squared differences",
        };
        self.context.notice(
            err!(SUCCESSFUL_COMPLETION, "this join compares about {pairs:.0e} pairs of rows: {reason}").hint(
                "Join ON distance < radius, or ORDER BY distance LIMIT k in a LATERAL subquery, \
                 without rounding or scaling the distance.",
            ),
        );
    }

    /// A correlated plan reads its whole input for each outer row, however few rows it gives.
    fn rows_read(&mut self, plan: &Plan) -> Result<f64> {
        match plan.inputs()[..] {
            [input] if !plan.free_vars().is_empty() => self.rows_read(input),
            _ => self.estimator.rows(plan),
        }
    }
}

/// Whether it squares the difference between, or relates, something of one side and something that is not.
fn spans_sides(expr: &Expr, side: &VarSet) -> bool {
    squared_difference(expr).or_else(|| shapes::operands(expr).map(|(_, a, b, _)| (a, b))).is_some_and(
        |(a, b)| {
            let (a, b) = (a.free_vars(), b.free_vars());
            !a.is_empty() && !b.is_empty() && a.is_disjoint(side) != b.is_disjoint(side)
        },
    )
}
