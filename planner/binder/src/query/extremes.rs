//! An extension, after SAS: `GROUP BY k HAVING x = min(x)` keeps each group's rows at the minimum.
//!
//! PostgreSQL rejects that query because `x` is not grouped, so the extension changes no valid query's
//! result. The groups are not collapsed: every aggregate becomes a window function partitioned by the
//! grouping keys, and HAVING filters single rows. HAVING may then also use the select list's aliases.

use seine_functions::FunctionCatalog;
use seine_functions::aggregates::{AggregateTag, WindowFunction};
use seine_parser::syntax::{self, ExprKind, Select};
use seine_plan::{AggregateCall, Expr, FrameBound, Plan, Window, WindowCall};
use seine_types::{Result, bail};

use super::group::Grouping;
use crate::expression::equivalence::equivalent;
use crate::expression::window::frame_up_to;
use crate::scope::{Binder, Clause};

impl Binder<'_> {
    /// Returns `x` if HAVING has this form, and then makes the select list's aliases visible in the level.
    pub(crate) fn extreme_of_group(&mut self, select: &Select, grouping: &Grouping) -> Option<Expr> {
        let mut pairs = Vec::new();
        extreme_pairs(select.having.as_ref()?, &self.context.functions, &mut pairs);
        if pairs.is_empty() || grouping.sets.len() > 1 {
            return None;
        }
        let aliased = select
            .items
            .iter()
            .filter_map(|item| Some((item.alias.as_ref()?.text.clone(), item.expr.clone())));
        self.level.aliases = aliased.collect();
        // An error here is left for the binding of HAVING itself to report.
        let measure = pairs.into_iter().find_map(|(value, argument)| {
            let bind = |binder: &mut Self| Ok((binder.expr(value)?, binder.expr(argument)?));
            let (value, argument) = self.in_clause(Clause::plain("HAVING"), bind).ok()?;
            (equivalent(&value, &argument) && !grouping.determines(&value, &self.level)).then_some(value)
        });
        if measure.is_none() {
            self.level.aliases.clear();
        }
        measure
    }

    /// Adds each group's aggregates to every one of its rows.
    pub(crate) fn keep_extremes(
        &mut self,
        plan: Plan,
        grouping: Grouping,
        measure: Expr,
        above: &mut [&mut Expr],
    ) -> Result<Plan> {
        if !self.level.groupings.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "GROUPING is not supported where HAVING picks rows of a group");
        }
        let mut plan = self.expand_for_keys(plan, &grouping.keys);
        let mut calls = Vec::new();
        for (var, call) in std::mem::take(&mut self.level.aggregates) {
            let AggregateCall { function, arguments, distinct, order, filter, phase: _ } = call;
            if distinct || !order.is_empty() {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "an aggregate with DISTINCT or an order is not supported where HAVING picks rows of a group"
                );
            }
            let function = WindowFunction::Aggregate(function);
            calls.push((
                var,
                WindowCall { function, arguments, filter, frame: frame_up_to(FrameBound::Unbounded) },
            ));
        }
        let mut partition = grouping.keys;
        // Compute volatile expressions and subqueries once per row. A volatile one must have a single value,
        // and a subquery may appear only once in a plan.
        let once =
            partition.iter().chain([&measure]).filter(|expr| expr.is_volatile() || expr.has_subquery());
        for expr in once.cloned().collect::<Vec<_>>() {
            let var = self.vars.fresh("value", expr.ty.clone());
            let arguments = calls.iter_mut().flat_map(|(_, call)| &mut call.arguments);
            for user in above.iter_mut().map(|user| &mut **user).chain(arguments).chain(&mut partition) {
                replace(user, &expr, &var.expr());
            }
            plan = plan.extend(vec![(var, expr)]);
        }
        Ok(Plan::Window(Window { input: Box::new(plan), partition, order: Vec::new(), calls }))
    }
}

/// Finds `(x, y)` for each conjunct `x = min(y)` or `x = max(y)`, either way round.
fn extreme_pairs<'e>(
    having: &'e syntax::Expr,
    functions: &FunctionCatalog,
    pairs: &mut Vec<(&'e syntax::Expr, &'e syntax::Expr)>,
) {
    match &having.kind {
        ExprKind::And(terms) => terms.iter().for_each(|term| extreme_pairs(term, functions, pairs)),
        ExprKind::Operator { name, left: Some(left), right } if name == "=" => {
            for (value, other) in [(left, right), (right, left)] {
                if let ExprKind::Call(call) = &other.kind
                    && let Some(function) = functions.aggregates(&call.name.name.text).first()
                    && matches!(function.tag, Some(AggregateTag::Min | AggregateTag::Max))
                    && let ([argument], None) = (&call.arguments[..], &call.over)
                {
                    pairs.push((value, argument));
                }
            }
        }
        _ => {}
    }
}

fn replace(expr: &mut Expr, old: &Expr, new: &Expr) {
    if equivalent(expr, old) {
        *expr = new.clone();
    } else {
        expr.children_mut().into_iter().for_each(|child| replace(child, old, new));
    }
}
