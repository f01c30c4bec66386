//! Rules that rewrite a logical plan into a faster one with the same answer.
//!
//! A rule is a file here, and an entry in one of the two lists. Each runs once, in the order of the list, and leaves
//! the plan with the same columns in the same order. None enters a subquery in an expression: those are rewritten
//! afterwards, each as a plan of its own.

mod anti_join;
mod cast_unwrapping;
pub(crate) mod column_pruning;
pub(crate) mod constant_folding;
mod cte_filters;
mod cte_inlining;
mod cte_pruning;
pub(crate) mod cte_streaming;
mod dependent_keys;
mod eager_aggregation;
mod filter_inference;
pub(crate) mod filter_pushdown;
mod grouping_sets;
mod null_safe_equality;
mod time_ranges;
mod uniqueness;

use seine_plan::Plan;
use seine_types::Result;

use crate::state::Optimizer;

pub(crate) enum Rule {
    /// Is given the whole plan.
    Plan(fn(&mut Optimizer<'_>, &mut Plan) -> Result<()>),
    /// Is given each node, after the node's inputs.
    Node(fn(&mut Optimizer<'_>, &mut Plan) -> Result<()>),
}

/// These put filters and joins in their places.
pub(crate) const BEFORE_PRUNING: &[Rule] = &[
    Rule::Plan(|optimizer, plan| crate::as_of::recognize(plan, optimizer.vars, optimizer.context)),
    Rule::Plan(|optimizer, plan| optimizer.decorrelate(plan)),
    Rule::Plan(|_, plan| {
        null_safe_equality::rewrite(plan);
        Ok(())
    }),
    Rule::Plan(filter_pushdown::push_down_filters),
    Rule::Plan(filter_inference::infer_filters),
    Rule::Node(cte_filters::filter_cte),
    Rule::Node(cte_inlining::inline_cte),
    Rule::Node(time_ranges::filter_by_time_ranges),
    Rule::Plan(|optimizer, plan| optimizer.order_joins(plan)),
    // No filter moves after this: one that entered the candidates of a nearest-neighbour join would change who is
    // nearest.
    Rule::Plan(|optimizer, plan| {
        crate::spatial::recognize(plan, optimizer.vars, &mut optimizer.estimator, optimizer.context)
    }),
    Rule::Node(anti_join::recognize_anti_join),
];

/// These need to know which columns are used, and leave none that is not.
pub(crate) const AFTER_PRUNING: &[Rule] = &[
    Rule::Node(eager_aggregation::group_before_join),
    Rule::Node(dependent_keys::remove_dependent_keys),
    Rule::Node(grouping_sets::roll_up_sets),
    Rule::Node(cte_pruning::prune_cte),
];

impl Optimizer<'_> {
    pub(crate) fn apply(&mut self, rules: &[Rule], plan: &mut Plan) -> Result<()> {
        rules.iter().try_for_each(|rule| match *rule {
            Rule::Plan(rule) => rule(self, plan),
            Rule::Node(rule) => self.bottom_up(rule, plan),
        })
    }

    fn bottom_up(
        &mut self,
        rule: fn(&mut Optimizer<'_>, &mut Plan) -> Result<()>,
        plan: &mut Plan,
    ) -> Result<()> {
        plan.inputs_mut().into_iter().try_for_each(|input| self.bottom_up(rule, input))?;
        rule(self, plan)
    }

    /// Below this many rows, a rewrite that adds an operator costs more than it saves.
    fn is_large(&self, rows: f64) -> bool {
        rows >= self.context.settings.morsel_rows as f64
    }
}
