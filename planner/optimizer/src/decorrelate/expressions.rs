//! Replaces the subqueries in a node's expressions by joins with the node's input.
//!
//! | Subquery | Join |
//! |---|---|
//! | EXISTS or IN as a term of a filter, or NOT EXISTS | A semi or anti join |
//! | Any other EXISTS | A *mark join*: a left join with the keys for which it has a row |
//! | A scalar or an ARRAY | A *single join*: a left join with one row for each key |

use seine_functions::aggregates::{AggregateFunction, AggregateTag};
use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, Subquery, SubqueryKind, Var, VarSet};
use seine_types::{Result, Type, Value};

use super::domain::{OuterRows, Reach};
use super::failure::has_at_most_one_row;
use super::nodes::{aggregate_call, column_for, count, is_not_null, relabelled, ungrouped};
use super::pull_up::is_spatial;
use super::{Decorrelator, has_correlated_subquery, has_dependent_subquery, used_columns};
use crate::rewrite::filter_pushdown::{push, restated, size};

/// A projection is moved out of a subquery only while that keeps expressions below this size.
const MAX_INLINED_NODES: usize = 10_000;

/// The row of a subquery that has at most one, as expressions over the outer rows that it has been joined to.
pub(super) struct SingleRow {
    pub(super) values: Vec<Expr>,
    /// What must hold for the row to exist. Only then may the values be computed.
    pub(super) conditions: Vec<Expr>,
}

impl SingleRow {
    /// NULL where there is no row.
    pub(super) fn padded(self) -> Vec<Expr> {
        let condition = (!self.conditions.is_empty()).then(|| Expr::all(self.conditions));
        self.values.into_iter().map(|value| value.only_if(condition.clone())).collect()
    }
}

impl Decorrelator<'_> {
    pub(super) fn rewrite_expressions(&mut self, plan: &mut Plan, needed: &VarSet) -> Result<()> {
        let [input] = plan.inputs()[..] else { return Ok(()) };
        if !plan.exprs().into_iter().any(Expr::has_subquery) {
            return Ok(());
        }
        let input_ids = input.column_ids();
        if !plan.exprs().into_iter().any(|expr| has_dependent_subquery(expr, &input_ids)) {
            return Ok(());
        }
        let columns = plan.columns();
        let used = used_columns(plan, needed);
        let input = plan.inputs_mut()[0].take();
        let mut outer = self.outer_rows(input, &used, &plan.exprs())?;
        match plan {
            Plan::Filter { predicate, .. } => {
                self.filter(predicate.take().into_conjuncts(), &mut outer);
                *plan = outer.finish();
            }
            _ => {
                self.replace_in_node(plan, &mut outer);
                *plan.inputs_mut()[0] = outer.finish();
            }
        }
        keep_columns(plan, columns, needed);
        Ok(())
    }

    fn replace_in_node(&mut self, plan: &mut Plan, outer: &mut OuterRows) {
        let mut exprs = Vec::new();
        let mut calls = Vec::new();
        match plan {
            Plan::Aggregate(aggregate) => {
                exprs.extend(aggregate.keys.iter_mut().map(|(_, key)| key));
                for (_, call) in &mut aggregate.calls {
                    let order = call.order.iter_mut().map(|key| &mut key.expr);
                    calls.push((&mut call.filter, Vec::from_iter(call.arguments.iter_mut().chain(order))));
                }
            }
            Plan::Window(window) => {
                exprs.extend(
                    window.partition.iter_mut().chain(window.order.iter_mut().map(|key| &mut key.expr)),
                );
                for (_, call) in &mut window.calls {
                    calls.push((&mut call.filter, Vec::from_iter(&mut call.arguments)));
                }
            }
            Plan::Project { .. } | Plan::Sort { .. } | Plan::Expand { .. } => exprs = plan.exprs_mut(),
            _ => {}
        }
        exprs.into_iter().for_each(|expr| self.replace(expr, outer, &Reach::default(), false));
        for (filter, arguments) in calls {
            let mut reach = Reach::default();
            if let Some(filter) = filter {
                self.replace(filter, outer, &reach, true);
                reach.unless(is_not_true(filter.clone()));
            }
            arguments.into_iter().for_each(|argument| self.replace(argument, outer, &reach, false));
        }
    }

    /// Applies the terms one after the other, so that a subquery sees only the rows that have passed those before.
    fn filter(&mut self, terms: Vec<Expr>, outer: &mut OuterRows) {
        let columns = outer.plan.column_ids();
        let (volatile, stable): (Vec<_>, Vec<_>) = terms.into_iter().partition(Expr::is_volatile);
        let (mut pending, plain): (Vec<_>, Vec<_>) =
            stable.into_iter().partition(|term| has_dependent_subquery(term, &columns));
        outer.plan = outer.plan.take().filter(plain);
        pending.reverse();
        let mut rest = Vec::new();
        while let Some(term) = pending.pop() {
            let (kind, tested) = match &term.kind {
                ExprKind::Not(negated) => (JoinKind::Anti, &**negated),
                _ => (JoinKind::Semi, &term),
            };
            let is_negated = kind == JoinKind::Anti;
            if let (ExprKind::Or(arms), true) = (&tested.kind, is_negated) {
                pending.extend(arms.iter().rev().cloned().map(Expr::negated));
            } else if let Some(subquery) = tested.as_subquery() {
                if self.semi_join(kind, subquery, outer).is_none() {
                    match self.restate_any(subquery, outer, !is_negated) {
                        Some(restated) => {
                            pending.push(if is_negated { restated.negated() } else { restated })
                        }
                        None => rest.push(term),
                    }
                }
            } else {
                rest.push(term);
            }
        }
        for mut term in rest {
            self.replace(&mut term, outer, &Reach::default(), true);
            outer.plan = outer.plan.take().filter(vec![term]);
        }
        if !volatile.is_empty() {
            let mut test = Expr::all(volatile);
            self.replace(&mut test, outer, &Reach::default(), true);
            outer.plan = outer.plan.take().filter(vec![test]);
        }
    }

    fn semi_join(&mut self, kind: JoinKind, subquery: &Subquery, outer: &mut OuterRows) -> Option<()> {
        let columns = outer.plan.column_ids();
        let is_correlated = !subquery.plan.free_vars().is_disjoint(&columns);
        match &subquery.kind {
            _ if outer.may_be_endless => return None,
            // NOT IN is not an anti join: a NULL on either side makes it unknown.
            SubqueryKind::Any(test) if kind == JoinKind::Semi && !is_correlated => {
                let is_equality = |term: &Expr| matches!(term.kind, ExprKind::Compare(Comparison::Equal, ..));
                let has_key = test.clone().into_conjuncts().iter().any(is_equality);
                (has_key && !has_correlated_subquery(test, &columns)).then_some(())?;
                outer.join(kind, subquery.plan.clone(), test.clone(), self.vars);
                return Some(());
            }
            SubqueryKind::Exists if is_correlated => {}
            _ => return None,
        }
        let plan = self.rows_only(&subquery.plan);
        let stays_subplan = self.stays_subplan(&plan, outer);
        if let Some(pulled) = self.pull_up(&plan, &columns)
            && (pulled.is_safe || plan.contains(&|expr| is_spatial(expr, &columns)))
            && !pulled.has_correlated_subquery(&columns)
        {
            outer.join(kind, pulled.plan, Expr::all(pulled.terms), self.vars);
            return Some(());
        }
        (!stays_subplan && !has_at_most_one_row(&plan)).then_some(())?;
        self.dependent_join(outer, kind, plan, Expr::boolean(true), &Reach::default(), |pusher, plan| {
            pusher.existing(plan)
        })
    }

    /// The plan without the nodes that cannot change whether it has a row.
    fn rows_only(&self, plan: &Plan) -> Plan {
        let mut plan = if self.plan_may_fail(plan) { push(plan.clone(), Vec::new()) } else { plan.clone() };
        loop {
            plan = match plan {
                Plan::Project { input, .. } | Plan::Sort { input, .. } | Plan::DistinctOn { input, .. } => {
                    *input
                }
                Plan::Aggregate(aggregate) if aggregate.sets.is_none() && !aggregate.keys.is_empty() => {
                    *aggregate.input
                }
                Plan::Limit { input, offset: None, count: Some(count), .. }
                    if count.as_const().and_then(Value::as_int) > Some(0) =>
                {
                    *input
                }
                other => return other,
            };
        }
    }

    /// Replaces each subquery that it can. With `null_is_false`, the consumer does not tell NULL from false.
    fn replace(&mut self, expr: &mut Expr, outer: &mut OuterRows, reach: &Reach, null_is_false: bool) {
        if !expr.has_subquery() || !has_dependent_subquery(expr, &outer.plan.column_ids()) {
            return;
        }
        let is_or = matches!(expr.kind, ExprKind::Or(_));
        match &mut expr.kind {
            ExprKind::And(terms) | ExprKind::Or(terms) => {
                let exit = |term: Expr| if is_or { term } else { term.negated() };
                self.replace_in_turn(terms, outer, reach, null_is_false, exit);
            }
            ExprKind::Coalesce(items) => self.replace_in_turn(items, outer, reach, false, is_not_null),
            ExprKind::Case { arms, otherwise } => {
                let mut reach = reach.clone();
                for position in 0..arms.len() {
                    self.replace(&mut arms[position].0, outer, &reach, true);
                    let later = arms[position + 1..].iter().flat_map(|(when, then)| [when, then]);
                    if needs_reach(&arms[position].0, later.chain([&arms[position].1, &**otherwise]), outer) {
                        self.compute_early(&mut arms[position].0, None, outer, &reach);
                    }
                    let (when, then) = &mut arms[position];
                    if then.has_subquery() {
                        let mut taken = reach.clone();
                        taken.unless(is_not_true(when.clone()));
                        self.replace(then, outer, &taken, null_is_false);
                    }
                    reach.unless(when.clone());
                }
                self.replace(otherwise, outer, &reach, null_is_false);
            }
            ExprKind::Let { var, value, body } => {
                self.replace(value, outer, reach, false);
                let mut visible = outer.plan.column_ids();
                visible.insert(var.id);
                if has_correlated_subquery(body, &visible)
                    && self.compute_early(value, Some(var), outer, reach)
                {
                    *expr = relabelled(body.take(), &expr.ty);
                    self.replace(expr, outer, reach, null_is_false);
                }
            }
            ExprKind::TestArray { array, .. } => self.replace(array, outer, reach, false),
            ExprKind::Subquery(subquery) => {
                if let SubqueryKind::Any(test) = &mut subquery.kind {
                    let inner = subquery.plan.column_ids();
                    for operand in
                        test.children_mut().into_iter().filter(|operand| !super::uses(operand, &inner))
                    {
                        self.replace(operand, outer, reach, false);
                    }
                }
                let replacement = match subquery.kind {
                    SubqueryKind::Any(_) => self.restate_any(subquery, outer, null_is_false),
                    _ => self.join_subquery(subquery, &expr.ty, outer, reach),
                };
                if let Some(replacement) = replacement {
                    *expr = relabelled(replacement, &expr.ty);
                    self.replace(expr, outer, reach, null_is_false);
                }
            }
            _ => expr.children_mut().into_iter().for_each(|child| self.replace(child, outer, reach, false)),
        }
    }

    /// For items of which each is computed only if the `exit` of none before it holds.
    fn replace_in_turn(
        &mut self,
        items: &mut [Expr],
        outer: &mut OuterRows,
        reach: &Reach,
        null_is_false: bool,
        exit: impl Fn(Expr) -> Expr,
    ) {
        let mut reach = reach.clone();
        for position in 0..items.len() {
            self.replace(&mut items[position], outer, &reach, null_is_false);
            if needs_reach(&items[position], &items[position + 1..], outer) {
                self.compute_early(&mut items[position], None, outer, &reach);
            }
            reach.unless(exit(items[position].clone()));
        }
    }

    /// Makes an expression a column of the outer rows, so that a domain can use it without computing it again.
    fn compute_early(
        &mut self,
        expr: &mut Expr,
        column: Option<&Var>,
        outer: &mut OuterRows,
        reach: &Reach,
    ) -> bool {
        let can_move = reach.is_known() && outer.has_no_effects && !expr.is_volatile();
        if can_move {
            let column = column.cloned().unwrap_or_else(|| column_for(expr, self.vars));
            let value = std::mem::replace(expr, column.expr());
            outer.plan = outer.plan.take().extend(vec![(column, reach.only(value))]);
        }
        can_move
    }

    fn join_subquery(
        &mut self,
        subquery: &Subquery,
        ty: &Type,
        outer: &mut OuterRows,
        reach: &Reach,
    ) -> Option<Expr> {
        let Subquery { kind, plan } = subquery;
        if self.stays_subplan(plan, outer) {
            return None;
        }
        if *kind == SubqueryKind::Exists {
            let plan = self.rows_only(plan);
            let conditions = match has_at_most_one_row(&plan) {
                true => self.single_join(plan, Vec::new(), outer, reach)?.conditions,
                false => vec![self.mark_join(plan, true, outer, reach)?],
            };
            return Some(is_not_true(Expr::all(conditions)).negated());
        }
        let value = plan.columns().first()?.expr();
        if *kind == SubqueryKind::Scalar && has_at_most_one_row(plan) {
            return self.single_join(plan.clone(), vec![value], outer, reach)?.padded().pop();
        }
        let summary = self.vars.fresh("value", ty.clone());
        let (calls, result) = if *kind == SubqueryKind::Scalar {
            let any_value = AggregateFunction::tagged(AggregateTag::AnyValue).next()?;
            let rows = count(None, self.vars);
            let result = ExprKind::OnlyRow { rows: Box::new(rows.0.expr()), value: Box::new(summary.expr()) };
            (vec![rows, (summary, aggregate_call(any_value, vec![value]))], result)
        } else {
            let array_agg = AggregateFunction::tagged(AggregateTag::ArrayAgg).next()?;
            let result =
                ExprKind::Coalesce(vec![summary.expr(), Expr::constant(Vec::<Value>::new(), ty.clone())]);
            (vec![(summary, aggregate_call(array_agg, vec![value]))], result)
        };
        let plan = Plan::Aggregate(ungrouped(plan.clone(), calls));
        self.single_join(plan, vec![Expr { kind: result, ty: ty.clone() }], outer, reach)?.padded().pop()
    }

    /// Left-joins the subquery's rows or, with `only_keys`, one row for each of its keys. Gives the test for a match.
    fn mark_join(
        &mut self,
        plan: Plan,
        only_keys: bool,
        outer: &mut OuterRows,
        reach: &Reach,
    ) -> Option<Expr> {
        let found = self.vars.fresh("found", Type::Bool);
        self.dependent_join(outer, JoinKind::Left, plan, Expr::boolean(true), reach, |pusher, plan| {
            let rows = if only_keys { pusher.existing(plan)? } else { pusher.rows(plan, false)? };
            Some(rows.map(|plan| plan.extend(vec![(found.clone(), Expr::boolean(true))])))
        })?;
        Some(is_not_null(found.expr()))
    }

    /// Joins a subquery that has at most one row, and gives `values` of that row. The projections and filters at its
    /// top are computed after the join, where they need no domain.
    pub(super) fn single_join(
        &mut self,
        mut plan: Plan,
        values: Vec<Expr>,
        outer: &mut OuterRows,
        reach: &Reach,
    ) -> Option<SingleRow> {
        let mut row = SingleRow { values, conditions: Vec::new() };
        let restate = |row: &SingleRow, columns: &[(Var, Expr)]| SingleRow {
            values: restated(&row.values, columns),
            conditions: restated(&row.conditions, columns),
        };
        loop {
            plan = match plan {
                Plan::Project { input, columns } if can_inline(&columns, &row) => {
                    row = restate(&row, &columns);
                    *input
                }
                Plan::Filter { input, predicate } if !predicate.has_subquery() => {
                    row.conditions.insert(0, predicate);
                    *input
                }
                Plan::Sort { input, .. } => *input,
                _ => break,
            };
        }
        match plan {
            plan if plan == Plan::unit() => {}
            Plan::Aggregate(mut aggregate)
                if !aggregate.input.free_vars().is_disjoint(&outer.plan.column_ids()) =>
            {
                let results = self.pad_results(&mut aggregate.calls)?;
                let plan = Plan::Aggregate(aggregate);
                self.dependent_join(
                    outer,
                    JoinKind::Left,
                    plan,
                    Expr::boolean(true),
                    reach,
                    |pusher, plan| {
                        let Plan::Aggregate(aggregate) = plan else { return None };
                        pusher.groups(aggregate)
                    },
                )?;
                row = restate(&row, &results);
            }
            plan => row.conditions.insert(0, self.mark_join(plan, false, outer, reach)?),
        }
        Some(row)
    }
}

fn can_inline(columns: &[(Var, Expr)], row: &SingleRow) -> bool {
    let largest = columns.iter().map(|(_, expr)| size(expr)).max().unwrap_or(1);
    let users: usize = row.values.iter().chain(&row.conditions).map(size).sum();
    users * largest <= MAX_INLINED_NODES && !columns.iter().any(|(_, expr)| expr.has_subquery())
}

/// Whether a condition with a subquery of its own decides which rows reach a later, correlated one.
fn needs_reach<'e>(condition: &Expr, later: impl IntoIterator<Item = &'e Expr>, outer: &OuterRows) -> bool {
    condition.has_subquery() && {
        let columns = outer.plan.column_ids();
        later.into_iter().any(|expr| has_correlated_subquery(expr, &columns))
    }
}

fn is_not_true(condition: Expr) -> Expr {
    match &condition.kind {
        ExprKind::Not(test) if matches!(test.kind, ExprKind::IsNull(_)) => Expr::clone(test),
        _ => Expr::compare(Comparison::Distinct, condition, Expr::boolean(true)),
    }
}

/// Drops the columns that joins have added to a node that had `columns`.
pub(super) fn keep_columns(plan: &mut Plan, mut columns: Vec<Var>, needed: &VarSet) {
    if plan.columns() != columns {
        columns.retain(|column| needed.contains(&column.id));
        *plan = plan.take().select(&columns);
    }
}
