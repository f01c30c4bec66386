//! Rewrites a bound plan into a faster one with the same answer.
//!
//! Each pass runs once, in a fixed order, so planning time is small and predictable:
//!
//! 1. `fold` computes constants.
//! 2. `as_of` and then `flatten` turn subqueries of safe shapes into joins.
//! 3. `push` moves filters towards the scans.
//! 4. `reorder` orders inner joins by their expected sizes.
//! 5. Spatial joins are recognised. No filter moves after that: pushing one into the candidates of a
//!    nearest-neighbour join would change who is nearest.
//! 6. `prune` drops the columns that nothing uses.
//! 7. `stream` reads CTEs with side effects in place.
//!
//! `SET seine.rewrites = off` skips 2 to 5, and is their oracle in tests.

mod as_of;
mod bounds;
pub mod distribute;
mod estimate;
mod flatten;
mod join_order;
mod physical;
mod rewrite;
mod spatial;
mod speculate;

use std::sync::Arc;

use seine_plan::{Expr, ExprKind, Plan, QueryContext, SubqueryKind, Var, Vars};
use seine_types::Result;

pub use estimate::Estimator;
pub use physical::{Estimates, plan_physical, rows_to_scan};
pub use rewrite::constant_folding::fold;
use rewrite::{column_pruning, cte_streaming, filter_pushdown};

/// The result gives the same columns in the same order.
pub fn optimize(mut plan: Plan, vars: &mut Vars, context: &Arc<QueryContext>) -> Result<Plan> {
    fold(&mut plan, context)?;
    let columns = plan.columns();
    Optimizer { vars, context, estimator: Estimator::new(context) }.rewrite(plan, &columns)
}

/// Like [`optimize`], but adds no join to the plan itself.
pub fn optimize_in_shape(mut plan: Plan, vars: &mut Vars, context: &Arc<QueryContext>) -> Result<Plan> {
    fold(&mut plan, context)?;
    Optimizer { vars, context, estimator: Estimator::new(context) }.rewrite_subqueries(&mut plan)?;
    Ok(plan)
}

struct Optimizer<'a> {
    vars: &'a mut Vars,
    context: &'a Arc<QueryContext>,
    estimator: Estimator,
}

impl Optimizer<'_> {
    fn rewrite(&mut self, mut plan: Plan, columns: &[Var]) -> Result<Plan> {
        if self.context.settings.rewrites {
            as_of::recognize(&mut plan, self.vars, self.context)?;
            self.flatten(&mut plan)?;
            rewrite::null_safe_equality::rewrite(&mut plan);
            plan = filter_pushdown::push(plan, Vec::new());
            self.reorder(&mut plan)?;
            crate::spatial::recognize(&mut plan, self.vars, &mut self.estimator, self.context)?;
        }
        plan = column_pruning::exactly(plan, columns);
        cte_streaming::stream_ctes(&mut plan, self.context);
        self.rewrite_subqueries(&mut plan)?;
        Ok(plan)
    }

    fn rewrite_subqueries(&mut self, plan: &mut Plan) -> Result<()> {
        plan.exprs_mut().into_iter().try_for_each(|expr| self.rewrite_within(expr))?;
        plan.inputs_mut().into_iter().try_for_each(|input| self.rewrite_subqueries(input))
    }

    fn rewrite_within(&mut self, expr: &mut Expr) -> Result<()> {
        if let ExprKind::Subquery(subquery) = &mut expr.kind {
            let columns =
                if subquery.kind == SubqueryKind::Exists { Vec::new() } else { subquery.plan.columns() };
            subquery.plan = self.rewrite(subquery.plan.take(), &columns)?;
        }
        expr.children_mut().into_iter().try_for_each(|child| self.rewrite_within(child))
    }
}
