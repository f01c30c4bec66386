//! Turns correlated subqueries and lateral joins into plain joins (Neumann and Kemper, "Unnesting Arbitrary
//! Queries", 2015).
//!
//! A subquery is computed once for all outer rows, with further *key* columns that tell which outer values each of
//! its rows belongs to. It is then joined to the outer rows on those keys. The keys come from one of two places:
//!
//! ```text
//! (SELECT sum(v) FROM u WHERE u.k = t.k)        (SELECT sum(10 / v) FROM u WHERE u.k = t.k)
//!
//!        left join on k                                left join on k
//!         /        \                                    /        \
//!        t      group by u.k                           t      group by d.k
//!                   |                                              |
//!                   u                                      join on d.k = u.k
//!                                                            /        \
//!                                                     d: distinct t.k   u
//! ```
//!
//! On the left, an inner column stands in for the outer value. That computes rows that no outer row asks for, so it
//! is done only if nothing in the subquery can fail. On the right, the subquery is joined with its *domain*: the
//! distinct values of the outer rows that reach it.
//!
//! | File | Job |
//! |---|---|
//! | `expressions` | Subqueries in a node's expressions: semi, anti, mark and single joins |
//! | `quantified` | Restates IN, ANY and ALL as EXISTS and aggregates |
//! | `lateral` | Lateral joins, and subqueries in a join's condition |
//! | `pull_up` | The simple case, in which only filters use the outer row |
//! | `domain` | The outer values, their domain, and the join on the keys |
//! | `push_down`, `grouping` | Gives each kind of node its keys |
//! | `running_aggregate` | Aggregates under an inequality |
//! | `failure` | What can raise an error |
//!
//! A subquery stays a subplan, which runs for each outer row, if it is volatile, recursive or spatial, or if that
//! is cheaper.

mod domain;
mod expressions;
mod failure;
mod grouping;
mod lateral;
mod nodes;
mod pull_up;
mod push_down;
mod quantified;
mod running_aggregate;

use seine_plan::{Expr, Plan, QueryContext, VarSet, Vars};
use seine_types::Result;

use crate::estimate::Estimator;
use crate::rewrite::filter_pushdown::push;
use crate::state::Optimizer;

impl Optimizer<'_> {
    pub(super) fn decorrelate(&mut self, plan: &mut Plan) -> Result<()> {
        let is_correlated = |expr: &Expr| expr.as_subquery().is_some() && !expr.free_vars().is_empty();
        if !plan.contains(&is_correlated) && !has_lateral_join(plan) {
            return Ok(());
        }
        // A domain must hold only the rows that get past the filters above.
        *plan = push(plan.take(), Vec::new());
        self.estimator.uses_samples = true;
        let mut decorrelator = Decorrelator {
            vars: self.vars,
            context: self.context,
            estimator: &mut self.estimator,
            is_in_recursion: false,
            may_stop_early: false,
        };
        let columns = plan.column_ids();
        decorrelator.visit(plan, &columns)
    }
}

struct Decorrelator<'a> {
    vars: &'a mut Vars,
    context: &'a QueryContext,
    estimator: &'a mut Estimator,
    /// The step of a recursive CTE runs many times on few rows, so storing a domain does not pay there.
    is_in_recursion: bool,
    /// A LIMIT above may not read all the rows.
    may_stop_early: bool,
}

impl Decorrelator<'_> {
    /// Goes from the top down, so that a nested subquery is met once the one around it has become a join. The plan
    /// keeps those of its columns that are `needed`, in order.
    fn visit(&mut self, plan: &mut Plan, needed: &VarSet) -> Result<()> {
        self.context.cancel.check()?;
        if let Plan::Project { columns, .. } = plan {
            columns.retain(|(var, expr)| needed.contains(&var.id) || expr.is_volatile());
        }
        if let Plan::Join { .. } = plan {
            if self.rewrite_join(plan, needed)? {
                return self.visit(plan, needed);
            }
        } else {
            self.rewrite_expressions(plan, needed)?;
        }

        let mut used = used_columns(plan, needed);
        let is_recursive = matches!(plan, Plan::Recursive { .. });
        let was_in_recursion = self.is_in_recursion;
        let may_stop_early = match plan {
            Plan::Limit { count: Some(_), .. } => true,
            Plan::Sort { .. } | Plan::Aggregate(_) => false,
            _ => self.may_stop_early,
        };
        // Last input first, since a join's right side may use its left side's columns.
        for (position, input) in plan.inputs_mut().into_iter().enumerate().rev() {
            self.is_in_recursion = was_in_recursion || is_recursive && position > 0;
            self.may_stop_early = may_stop_early;
            self.visit(input, &used)?;
            if position > 0 {
                used.extend(input.free_vars());
            }
        }
        Ok(())
    }
}

/// The columns that a node takes from its inputs, for its own use or to give those that are `needed`.
fn used_columns(plan: &Plan, needed: &VarSet) -> VarSet {
    let mut used = match plan {
        Plan::Project { .. } | Plan::Aggregate(_) => VarSet::new(),
        Plan::Union { .. } | Plan::SetOperation { .. } | Plan::Recursive { .. } => {
            plan.inputs().into_iter().flat_map(Plan::column_ids).collect()
        }
        Plan::With { definition, .. } => needed | &definition.column_ids(),
        _ => needed.clone(),
    };
    plan.exprs().into_iter().for_each(|expr| expr.add_free_vars(&mut used));
    used
}

fn has_lateral_join(plan: &Plan) -> bool {
    matches!(plan, Plan::Join { left, right, .. } if !right.free_vars().is_disjoint(&left.column_ids()))
        || plan.inputs().into_iter().any(has_lateral_join)
}

fn uses(expr: &Expr, columns: &VarSet) -> bool {
    !expr.free_vars().is_disjoint(columns)
}

/// Whether it has a subquery whose plan uses one of these columns.
fn has_correlated_subquery(expr: &Expr, columns: &VarSet) -> bool {
    expr.as_subquery().is_some_and(|subquery| !subquery.plan.free_vars().is_disjoint(columns))
        || expr.children().into_iter().any(|child| has_correlated_subquery(child, columns))
}

/// Whether it has a subquery that uses one of these columns, be it only in the test of an ANY.
fn has_dependent_subquery(expr: &Expr, columns: &VarSet) -> bool {
    match expr.as_subquery() {
        Some(_) => uses(expr, columns),
        None => expr.children().into_iter().any(|child| has_dependent_subquery(child, columns)),
    }
}
