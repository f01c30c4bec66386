//! Orders each tree of inner joins by cost, so that the order of a FROM list does not matter.
//!
//! The tree is taken apart into a join graph (`graph`), whose cheapest tree is searched for (`search`). Other kinds
//! of join stay inputs of the graph, after those that are better done earlier or later have moved (`placement`).

mod graph;
mod placement;
mod search;

use foldhash::HashMap;
use seine_plan::{Expr, JoinKind, Plan, Var, VarId};
use seine_types::Result;

use crate::state::Optimizer;
use graph::JoinGraph;

/// An inner join that is not lateral, and whose condition may be tested anywhere.
fn is_movable(plan: &Plan) -> bool {
    let Plan::Join { kind: JoinKind::Inner, left, right, on } = plan else { return false };
    let outer = right.free_vars();
    !on.is_volatile() && (outer.is_empty() || outer.is_disjoint(&left.column_ids()))
}

/// Whether it is a movable join, perhaps under projections that only rename columns, as a view's may.
fn is_join_tree(plan: &Plan) -> bool {
    match plan {
        Plan::Project { input, columns } => columns.iter().all(is_renaming) && is_join_tree(input),
        _ => is_movable(plan),
    }
}

pub(crate) fn is_renaming((var, expr): &(Var, Expr)) -> bool {
    expr.as_var().is_some() && expr.ty == var.ty
}

/// A tree of joins, taken apart.
#[derive(Default)]
struct Parts {
    inputs: Vec<Plan>,
    terms: Vec<Expr>,
    /// The input's column for each variable of a projection that was taken out.
    aliases: HashMap<VarId, Expr>,
}

impl Parts {
    fn add(&mut self, plan: Plan) {
        let is_tree = is_join_tree(&plan);
        match plan {
            Plan::Join { left, right, on, .. } if is_tree => {
                self.add(*left);
                self.add(*right);
                self.terms.extend(self.resolved(on).into_conjuncts());
            }
            Plan::Project { input, columns } if is_tree => {
                self.add(*input);
                for (var, expr) in columns.into_iter().filter(|(var, expr)| expr.as_var() != Some(var.id)) {
                    self.aliases.insert(var.id, self.resolved(expr));
                }
            }
            other => self.inputs.push(other),
        }
    }

    fn resolved(&self, mut expr: Expr) -> Expr {
        if !self.aliases.is_empty() {
            expr.substitute(&|id| self.aliases.get(&id).cloned());
        }
        expr
    }
}

impl Optimizer<'_> {
    pub(crate) fn order_joins(&mut self, plan: &mut Plan) -> Result<()> {
        self.context.cancel.check()?;
        self.estimator.uses_samples |= matches!(plan, Plan::Join { .. });
        if let Plan::With { id, definition, body } = plan {
            self.order_joins(definition)?;
            self.estimator.define_cte(*id, definition)?;
            return self.order_joins(body);
        }
        self.sink_semi_join(plan)?;
        if !is_movable(plan) {
            return plan.inputs_mut().into_iter().try_for_each(|input| self.order_joins(input));
        }
        self.order_tree(plan)
    }

    #[inline(never)]
    fn order_tree(&mut self, plan: &mut Plan) -> Result<()> {
        let columns = plan.columns();
        if self.lift_left_joins(plan)? {
            self.order_joins(plan)?;
            *plan = plan.take().select(&columns);
            return Ok(());
        }
        // Two inputs have one order. Which of them is built is decided later.
        if !plan.inputs().into_iter().any(is_join_tree) {
            return plan.inputs_mut().into_iter().try_for_each(|input| self.order_joins(input));
        }
        let mut parts = Parts::default();
        parts.add(plan.take());
        let columns = columns.into_iter().map(|var| (var.clone(), parts.resolved(var.expr()))).collect();
        parts.inputs.iter_mut().try_for_each(|input| self.order_joins(input))?;
        let graph = JoinGraph::new(parts.inputs, parts.terms, &mut self.estimator)?;
        *plan = search::cheapest_tree(graph, &self.context.cancel)?.project(columns);
        Ok(())
    }
}
