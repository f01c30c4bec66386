//! Plans the top N of each group: a rank that is filtered, or DISTINCT ON.
//!
//! Both sort all their rows only to drop most. A [`GroupTopN`] below the sort drops those first, and the operators
//! above it, which stay as they are, decide among the rest.

use std::sync::Arc;

use seine_functions::aggregates::{WindowFunction, WindowKind};
use seine_plan::physical::{GroupTopN, Operator, PhysicalPlan};
use seine_plan::{Comparison, Expr, ExprKind, Plan, SortKey, Window, WindowCall};
use seine_types::Result;

use super::Planner;

/// Each group keeps this many keys at most.
const MAX_RANK: i64 = 1024;
/// It must be expected to drop all but one in this many rows.
const MIN_REDUCTION: f64 = 3.0;

impl Planner<'_> {
    /// `planned` is the plan of `input`, on which `predicate` is tested.
    pub(super) fn with_rank_limit(
        &self,
        planned: PhysicalPlan,
        input: &Plan,
        predicate: &Expr,
    ) -> Result<PhysicalPlan> {
        let (Plan::Window(window), Operator::Window(aggregation)) = (input, &planned.operator) else {
            return Ok(planned);
        };
        match rank_limit(window, predicate).filter(|_| !aggregation.is_input_sorted) {
            Some(top) => self.below(planned, top, &window.input),
            None => Ok(planned),
        }
    }

    pub(super) fn distinct_on(&self, input: &Plan, keys: &[Expr]) -> Result<PhysicalPlan> {
        let mut sorted = self.plan(input)?;
        if let (Plan::Sort { input, keys: order }, Operator::Sort { .. }) = (input, &sorted.operator)
            && let Some(key) = order.iter().find(|key| !keys.contains(&key.expr))
        {
            let top =
                GroupTopN { partition: keys.to_vec(), key: key.clone(), count: 1, counts_ties_once: false };
            sorted = self.below(sorted, top, input)?;
        }
        self.above(Operator::Unique { keys: keys.to_vec() }, sorted)
    }

    /// Puts `top` between an operator and its input, which is the plan of `unsorted`, if that pays.
    fn below(&self, mut sorting: PhysicalPlan, top: GroupTopN, unsorted: &Plan) -> Result<PhysicalPlan> {
        let SortKey { expr: key, .. } = &top.key;
        let exprs = top.partition.iter().chain([key]);
        let is_repeatable = exprs.clone().all(|expr| !expr.is_volatile() && !expr.has_subquery());
        if !self.context().settings.rewrites || !is_repeatable || !self.effects(exprs).is_empty() {
            return Ok(sorting);
        }
        let rows = self.estimate(unsorted)?;
        let kept = self.statement.estimator.borrow_mut().groups(&top.partition, rows)? * top.count as f64;
        if rows < self.context().settings.morsel_rows as f64 || kept * MIN_REDUCTION > rows {
            return Ok(sorting);
        }
        let input = Arc::unwrap_or_clone(sorting.inputs.remove(0));
        let filtered = self.above(Operator::GroupTopN(top), input)?;
        sorting.inputs.push(Arc::new(PhysicalPlan {
            estimated_rows: Some(kept),
            shown_rows: Some(kept),
            ..filtered
        }));
        Ok(sorting)
    }
}

fn ranking(call: &WindowCall) -> Option<WindowKind> {
    let WindowFunction::Only(function) = &call.function else { return None };
    Some(function.kind)
        .filter(|kind| matches!(kind, WindowKind::RowNumber | WindowKind::Rank | WindowKind::DenseRank))
}

fn rank_limit(window: &Window, predicate: &Expr) -> Option<GroupTopN> {
    // A rank depends only on the rows before it. Any other call may look at those that would be dropped.
    window.calls.iter().try_for_each(|(_, call)| ranking(call).map(drop))?;
    let key = window.order.first()?;
    predicate.clone().into_conjuncts().iter().find_map(|term| {
        let ExprKind::Compare(comparison, left, right) = &term.kind else { return None };
        let (comparison, rank, bound) = match left.as_const() {
            Some(bound) => (comparison.mirrored(), right, bound),
            None => (*comparison, left, right.as_const()?),
        };
        let (_, call) = window.calls.iter().find(|(var, _)| Some(var.id) == rank.as_var())?;
        let count = match comparison {
            Comparison::Equal | Comparison::LessOrEqual => bound.as_int()?,
            Comparison::Less => bound.as_int()?.saturating_sub(1),
            _ => return None,
        };
        (1..=MAX_RANK).contains(&count).then(|| GroupTopN {
            partition: window.partition.clone(),
            key: key.clone(),
            count: count as usize,
            counts_ties_once: ranking(call) == Some(WindowKind::DenseRank),
        })
    })
}
