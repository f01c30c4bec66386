//! Subqueries in expressions. Each becomes a lateral join below its node, if that is a spatial or an as-of join.

use seine_functions::aggregates::{AggregateFunction, AggregateTag};
use seine_plan::{
    Aggregate, AggregateCall, Expr, ExprKind, JoinKind, Phase, Plan, Ranking, SortKey, Subquery,
    SubqueryKind, Vars,
};
use seine_types::{Result, Type};

use super::distance::Distance;
use super::summarized::numbered;
use super::{Recognizer, relabelled};

impl LateralRewriter for Recognizer<'_> {
    const COMPUTES_ALL_TERMS: bool = true;

    fn vars(&mut self) -> &mut Vars {
        self.vars
    }

    fn may_run_unasked(subquery: &Plan) -> bool {
        only_measures(subquery)
    }

    fn join_lateral(
        &mut self,
        kind: JoinKind,
        probes: &Plan,
        subquery: &Plan,
        on: &Expr,
        accepts: fn(&Ranking) -> bool,
    ) -> Result<Option<Plan>> {
        self.for_each(kind, probes, subquery, on, accepts)
    }
}

/// Knows a better join for some lateral subqueries, and so for the same subqueries in expressions.
pub(crate) trait LateralRewriter {
    /// Whether it relies on SQL's not saying which terms of an AND or an OR are computed.
    const COMPUTES_ALL_TERMS: bool;

    fn vars(&mut self) -> &mut Vars;

    /// Whether the subquery may be run for the rows that a CASE would keep from it.
    fn may_run_unasked(subquery: &Plan) -> bool;

    /// A plan with the columns of the lateral join, if there is a better one whose ranking `accepts` takes.
    fn join_lateral(
        &mut self,
        kind: JoinKind,
        probes: &Plan,
        subquery: &Plan,
        on: &Expr,
        accepts: fn(&Ranking) -> bool,
    ) -> Result<Option<Plan>>;

    fn scalar_subqueries(&mut self, plan: &mut Plan) -> Result<()> {
        if !plan.exprs().into_iter().any(Expr::has_subquery) {
            return Ok(());
        }
        match plan {
            Plan::Project { input, columns } => {
                self.join_all(columns.iter_mut().map(|(_, expr)| expr), input)
            }
            Plan::Aggregate(Aggregate { input, keys, sets: _, calls }) => {
                let unfiltered = calls.iter_mut().filter(|(_, call)| call.filter.is_none());
                let arguments = unfiltered.flat_map(|(_, call)| &mut call.arguments);
                self.join_all(keys.iter_mut().map(|(_, key)| key).chain(arguments), input)
            }
            Plan::Filter { input, predicate } => {
                let (mut tests, plain): (Vec<_>, Vec<_>) =
                    predicate.clone().into_conjuncts().into_iter().partition(Expr::has_subquery);
                let mut joined = input.clone().filter(plain);
                let columns = joined.columns();
                self.join_all(tests.iter_mut(), &mut joined)?;
                if joined.columns() != columns {
                    *plan = joined.filter(tests).select(&columns);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A join gives its rows in another order, so those of an ordered input are numbered and sorted back.
    fn join_all<'e>(
        &mut self,
        mut exprs: impl Iterator<Item = &'e mut Expr>,
        input: &mut Plan,
    ) -> Result<()> {
        if !input.is_ordered() {
            return exprs.try_for_each(|expr| self.join_subqueries(expr, input));
        }
        let number = self.vars().fresh("place", Type::Int8);
        let mut joined = numbered(input.clone(), number.clone());
        let columns = joined.columns();
        exprs.try_for_each(|expr| self.join_subqueries(expr, &mut joined))?;
        if joined.columns() != columns {
            let keys = vec![SortKey { expr: number.expr(), descending: false, nulls_first: false }];
            *input = Plan::Sort { input: Box::new(joined), keys };
        }
        Ok(())
    }

    fn join_subqueries(&mut self, expr: &mut Expr, input: &mut Plan) -> Result<()> {
        let unconditional = match &expr.kind {
            ExprKind::Subquery(subquery) => {
                if let Some(value) = self.join_subquery(subquery, &expr.ty, input)? {
                    *expr = value;
                }
                return Ok(());
            }
            ExprKind::And(_) | ExprKind::Or(_) if !Self::COMPUTES_ALL_TERMS => 1,
            ExprKind::And(_)
            | ExprKind::Or(_)
            | ExprKind::Call(_)
            | ExprKind::Relabel(_)
            | ExprKind::Compare(..)
            | ExprKind::IsNull(_)
            | ExprKind::Not(_) => usize::MAX,
            ExprKind::Coalesce(_) | ExprKind::Case { .. } => 1,
            // Elsewhere a subquery may use a local variable.
            _ => return Ok(()),
        };
        for (position, child) in expr.children_mut().into_iter().enumerate() {
            let is_unsafe = |part: &Expr| {
                part.as_subquery().is_some_and(|subquery| !Self::may_run_unasked(&subquery.plan))
            };
            if child.has_subquery() && (position < unconditional || !child.contains(&is_unsafe)) {
                self.join_subqueries(child, input)?;
            }
        }
        Ok(())
    }

    /// Gives the subquery's value, if `input` has been joined to it.
    fn join_subquery(&mut self, subquery: &Subquery, ty: &Type, input: &mut Plan) -> Result<Option<Expr>> {
        let rows = Box::new(subquery.plan.clone());
        let always = Expr::boolean(true);
        let (one_row, value) = match (&subquery.kind, &rows.columns()[..]) {
            (SubqueryKind::Scalar, [column]) => (*rows, relabelled(column.expr(), ty)),
            (SubqueryKind::Exists, _) => {
                let found = self.vars().fresh("found", Type::Bool);
                let input = Box::new(rows.project(vec![(found.clone(), always.clone())]));
                let count = Some(Expr::constant(1, Type::Int8));
                (
                    Plan::Limit { input, offset: None, count, ties: Vec::new() },
                    found.expr().null_test().negated(),
                )
            }
            (SubqueryKind::Array, [column]) if column.ty.element().is_none() => {
                let all = self.vars().fresh("array", ty.clone());
                let call = AggregateCall {
                    function: AggregateFunction::tagged(AggregateTag::ArrayAgg)
                        .next()
                        .expect("array_agg is built in")
                        .clone(),
                    arguments: vec![column.expr()],
                    distinct: false,
                    order: Vec::new(),
                    filter: None,
                    phase: Phase::Whole,
                };
                let none = Expr::constant(Vec::<seine_types::Value>::new(), ty.clone());
                let value = Expr { kind: ExprKind::Coalesce(vec![all.expr(), none]), ty: ty.clone() };
                let calls = vec![(all, call)];
                (Plan::Aggregate(Aggregate { input: rows, keys: Vec::new(), sets: None, calls }), value)
            }
            _ => return Ok(None),
        };
        let is_one_row = |ranking: &Ranking| ranking.count == 1 && !ranking.ties;
        let Some(joined) = self.join_lateral(JoinKind::Left, input, &one_row, &always, is_one_row)? else {
            return Ok(None);
        };
        *input = joined;
        Ok(Some(value))
    }
}

/// Whether it computes nothing but distances between plain columns.
fn only_measures(plan: &Plan) -> bool {
    fn is_plain(expr: &Expr) -> bool {
        match (Distance::of(expr), &expr.kind) {
            (Some(distance), _) => distance.axes.iter().all(|(a, b)| a.is_harmless() && b.is_harmless()),
            (None, ExprKind::Call(_) | ExprKind::Subquery(_)) => false,
            (None, _) => expr.children().into_iter().all(is_plain),
        }
    }
    plan.exprs().into_iter().all(is_plain) && plan.inputs().into_iter().all(only_measures)
}
