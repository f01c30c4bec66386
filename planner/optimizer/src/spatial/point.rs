//! `ORDER BY d LIMIT k` against one point.
//!
//! The point becomes the one probe of a join, which can then use a stored index and skip blocks. The
//! sort above stays as written.

use seine_plan::{Expr, JoinKind, Plan, Ranking, SortKey};
use seine_types::Result;

use super::{Found, Recognizer, leading_distance};

/// A probe's winners cannot spill, as a sort's rows can.
const MAX_NEAREST: usize = 100_000;

impl Recognizer<'_> {
    /// Makes `plan` give only its first rows in this order, if they are the nearest to a point.
    pub(super) fn near_point(
        &mut self,
        plan: &mut Plan,
        order: &[SortKey],
        count: usize,
        ties: bool,
    ) -> Result<bool> {
        let mut order = order.to_vec();
        let mut hoisted = Vec::new();
        let Some(first) = order.first_mut() else { return Ok(false) };
        if count > MAX_NEAREST || !first.expr.free_vars().is_subset(&plan.column_ids()) {
            return Ok(false);
        }
        replace_subqueries(&mut first.expr, &mut |subquery| {
            let is_fixed = subquery.free_vars().is_empty() && !subquery.is_volatile();
            let var = is_fixed.then(|| self.vars.fresh("point", subquery.ty.clone()))?;
            hoisted.push((var.clone(), subquery.clone()));
            Some(var.expr())
        });
        let Some(distance) = leading_distance(&order, &Plan::unit(), plan) else { return Ok(false) };
        let probes = if hoisted.is_empty() { Plan::unit() } else { Plan::unit().project(hoisted) };
        let columns = plan.columns();
        let nearest = Some(Ranking::nearest(order, count, ties));
        let found = Found {
            kind: JoinKind::Inner,
            probes,
            candidates: plan.take(),
            terms: Vec::new(),
            distance,
            nearest,
        };
        *plan = self.node(found)?.select(&columns);
        Ok(true)
    }
}

/// Puts in place of each outermost subquery what `replacement` gives for it, if anything.
pub(crate) fn replace_subqueries(expr: &mut Expr, replacement: &mut dyn FnMut(&Expr) -> Option<Expr>) {
    if expr.as_subquery().is_none() {
        expr.children_mut().into_iter().for_each(|child| replace_subqueries(child, replacement));
    } else if let Some(replaced) = replacement(expr) {
        *expr = replaced;
    }
}
