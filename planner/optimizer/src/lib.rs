//! Rewrites a bound plan into a faster one with the same answer.
//!
//! Each pass runs once, in a fixed order, so planning time is small and predictable:
//!
//! 1. Constant folding.
//! 2. The rules that place filters and joins: decorrelation, filter pushdown, join ordering and others.
//! 3. Column pruning.
//! 4. The rules that rework groupings and CTEs.
//! 5. Physical planning, in [`plan_physical`], which chooses each node's algorithm.
//!
//! `rewrite/mod.rs` lists the rules. `SET seine.rewrites = off` skips them, and is their oracle in tests.

mod as_of;
mod bounds;
mod decorrelate;
pub mod distribute;
mod estimate;
mod generic;
mod join_order;
mod physical;
mod rewrite;
mod spatial;
mod state;

use state::Optimizer;
use std::sync::Arc;

use seine_plan::{Expr, ExprKind, Plan, QueryContext, SubqueryKind, Var, Vars};
use seine_types::Result;

pub use estimate::Estimator;
pub use generic::GenericPlan;
pub use physical::{Estimates, plan_physical, rows_to_scan};
pub use rewrite::constant_folding::fold;
use rewrite::{column_pruning, cte_streaming};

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

impl Optimizer<'_> {
    fn rewrite(&mut self, mut plan: Plan, columns: &[Var]) -> Result<Plan> {
        if self.context.settings.rewrites {
            self.estimator.uses_samples |= plan.has_join();
            self.define_ctes(&plan)?;
            self.apply(rewrite::BEFORE_PRUNING, &mut plan)?;
            plan = column_pruning::without_unused_joins(plan, columns, self.context);
            self.apply(rewrite::AFTER_PRUNING, &mut plan)?;
        } else {
            plan = column_pruning::exactly(plan, columns);
        }
        cte_streaming::stream_ctes(&mut plan);
        self.rewrite_subqueries(&mut plan)?;
        Ok(plan)
    }

    /// Gives the CTEs a first estimate, for the rules that come before join ordering.
    fn define_ctes(&mut self, plan: &Plan) -> Result<()> {
        if let Plan::With { id, definition, body } = plan {
            self.estimator.define_cte(*id, definition)?;
            return self.define_ctes(body);
        }
        plan.inputs().into_iter().try_for_each(|input| self.define_ctes(input))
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
