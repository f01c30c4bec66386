//! Restates `x IN (...)`, `x < ANY (...)` and the like as EXISTS and aggregates. ALL is bound as NOT ANY.
//!
//! ANY is true if the test is true for some row, else NULL if it is NULL for some row, and else false.

use std::mem::discriminant;

use seine_functions::Parameter;
use seine_functions::aggregates::{AggregateFunction, AggregateTag};
use seine_plan::{Comparison, Expr, ExprKind, Plan, Subquery, SubqueryKind, Var, VarSet};
use seine_types::Type;

use super::domain::OuterRows;
use super::nodes::{aggregate_call, case, compare_with, copy, count, subquery, ungrouped};
use super::{Decorrelator, uses};

/// A test of the form `value <comparison> member`, where only the member comes from the subquery.
struct MemberTest {
    value: Expr,
    comparison: Comparison,
    member: Expr,
}

impl MemberTest {
    fn of(test: &Expr, inner: &VarSet) -> Option<Self> {
        let (test, is_negated) = match &test.kind {
            ExprKind::Not(negated) => (&**negated, true),
            _ => (test, false),
        };
        let ExprKind::Compare(comparison, value, member) = &test.kind else { return None };
        let comparison = if is_negated { comparison.negated() } else { *comparison };
        let is_strict = !matches!(comparison, Comparison::Distinct | Comparison::NotDistinct);
        (is_strict && !uses(value, inner) && member.free_vars().is_subset(inner)).then(|| Self {
            value: Expr::clone(value),
            comparison,
            member: Expr::clone(member),
        })
    }

    fn expr(&self) -> Expr {
        Expr::compare(self.comparison, self.value.clone(), self.member.clone())
    }
}

fn exists(plan: Plan, terms: Vec<Expr>) -> Expr {
    subquery(SubqueryKind::Exists, plan.filter(terms), Type::Bool)
}

/// NULL if the condition holds, and else false.
fn unknown_if(condition: Expr) -> Expr {
    case(vec![(condition, Expr::null(Type::Bool))], Expr::boolean(false))
}

/// Whether a member is computed from the outer row alone, and may fail. In a join, its test would move to the outer
/// side, and meet the rows for which the subquery is empty.
fn has_failing_outer_member(plan: &Plan, outer: &VarSet) -> bool {
    let is_failing = |expr: &Expr| expr.may_fail() && uses(expr, outer) && expr.free_vars().is_subset(outer);
    plan.contains_node(&mut |node| {
        matches!(node, Plan::Project { .. }) && node.exprs().into_iter().any(is_failing)
    })
}

impl Decorrelator<'_> {
    /// `None` if it is better left as it is. With `null_is_false`, the result may be false in place of NULL.
    pub(super) fn restate_any(
        &mut self,
        any: &Subquery,
        outer: &OuterRows,
        null_is_false: bool,
    ) -> Option<Expr> {
        let Subquery { kind: SubqueryKind::Any(test), plan } = any else { return None };
        if test.is_volatile() || test.has_subquery() || plan.is_volatile() {
            return None;
        }
        let inner = plan.column_ids();
        let outer_columns = outer.plan.column_ids();
        let is_correlated = !plan.free_vars().is_disjoint(&outer_columns);
        if has_failing_outer_member(plan, &outer_columns) {
            return None;
        }
        let tests: Option<Vec<_>> =
            test.clone().into_conjuncts().iter().map(|term| MemberTest::of(term, &inner)).collect();
        let tests = tests.unwrap_or_default();
        let are_equalities =
            !tests.is_empty() && tests.iter().all(|test| test.comparison == Comparison::Equal);
        if let [test] = &tests[..]
            && !are_equalities
            && !(is_correlated && null_is_false)
            && let Some(restated) = self.compare_with_extremes(plan, test, is_correlated)
        {
            return Some(restated);
        }
        // The evaluator puts the values of a plain IN in a hash set.
        if !is_correlated && (!are_equalities || tests.len() == 1) {
            return None;
        }
        if !null_is_false && self.stays_subplan(plan, outer) {
            return None;
        }
        let test = if tests.is_empty() {
            test.clone()
        } else {
            Expr::all(tests.iter().map(MemberTest::expr).collect())
        };
        if null_is_false {
            return (is_correlated || !self.stays_subplan(plan, outer))
                .then(|| exists(plan.clone(), vec![test]));
        }
        // A copy must give the same rows, and copies of nested subqueries would multiply.
        let can_copy = !plan.contains(&|expr| expr.as_subquery().is_some())
            && !plan.contains_node(&mut |node| {
                matches!(node, Plan::Limit { .. } | Plan::DistinctOn { .. } | Plan::Window(_))
            });
        match are_equalities && can_copy {
            true => Some(Expr::any(vec![
                exists(plan.clone(), vec![test.clone()]),
                self.unknown_membership(plan, &test)?,
            ])),
            false => is_correlated.then(|| self.count_outcomes(plan.clone(), test)),
        }
    }

    /// The result of an IN for a value that equals no member. It is found without pairing values and members, unless
    /// they are rows that have NULLs.
    fn unknown_membership(&mut self, plan: &Plan, test: &Expr) -> Option<Expr> {
        let mut copied = || {
            let (plan, test) = copy(plan, test, self.vars);
            let inner = plan.column_ids();
            let tests = test.clone().into_conjuncts();
            let tests: Vec<_> =
                tests.iter().map(|term| MemberTest::of(term, &inner)).collect::<Option<_>>()?;
            Some((plan, test, tests))
        };
        let (plan, test, tests) = copied()?;
        let has_null_value = Expr::any(tests.iter().map(|test| test.value.clone().null_test()).collect());
        if let [MemberTest { member, .. }] = &tests[..] {
            let rows = count(None, self.vars);
            let members = count(Some(member.clone()), self.vars);
            let has_null_member = Expr::compare(Comparison::Greater, rows.0.expr(), members.0.expr());
            let meets_null_value =
                Expr::all(vec![compare_with(Comparison::Greater, &rows.0, 0), has_null_value]);
            let result = unknown_if(Expr::any(vec![has_null_member, meets_null_value]));
            return Some(self.scalar_of(Plan::Aggregate(ungrouped(plan, vec![rows, members])), result));
        }
        let has_null_member = Expr::any(tests.iter().map(|test| test.member.clone().null_test()).collect());
        let (other_plan, other_test, _) = copied()?;
        Some(unknown_if(Expr::any(vec![
            exists(plan, vec![has_null_member, test.null_test()]),
            Expr::all(vec![has_null_value, exists(other_plan, vec![other_test.null_test()])]),
        ])))
    }

    /// Only the least and the greatest member can decide an inequality.
    fn compare_with_extremes(&mut self, plan: &Plan, test: &MemberTest, is_correlated: bool) -> Option<Expr> {
        let MemberTest { value, comparison, member } = test;
        let tags = match comparison {
            Comparison::Less | Comparison::LessOrEqual => &[AggregateTag::Max][..],
            Comparison::Greater | Comparison::GreaterOrEqual => &[AggregateTag::Min],
            _ => &[AggregateTag::Min, AggregateTag::Max],
        };
        let mut calls = vec![count(None, self.vars), count(Some(member.clone()), self.vars)];
        for &tag in tags {
            let function = AggregateFunction::tagged(tag).find(|function| {
                matches!(&function.signature.parameters[..], [Parameter::Exact(ty)] if discriminant(ty) == discriminant(&member.ty))
            })?;
            let extreme = self.vars.fresh(function.name, member.ty.clone());
            calls.push((extreme, aggregate_call(function, vec![member.clone()])));
        }
        let summary = Plan::Aggregate(ungrouped(plan.clone(), calls));
        let columns = summary.columns();
        let [rows, members, extremes @ ..] = &columns[..] else { return None };
        let mut outcomes: Vec<_> = extremes
            .iter()
            .map(|extreme| Expr::compare(*comparison, value.clone(), extreme.expr()))
            .collect();
        outcomes.push(unknown_if(Expr::compare(Comparison::Greater, rows.expr(), members.expr())));
        let result = Expr::all(vec![compare_with(Comparison::Greater, rows, 0), Expr::any(outcomes)]);
        Some(if is_correlated { self.scalar_of(summary, result) } else { self.with_row_of(summary, result) })
    }

    fn count_outcomes(&mut self, plan: Plan, test: Expr) -> Expr {
        let rows = count(None, self.vars);
        let known = count(Some(test.clone()), self.vars);
        let passed = count(Some(Expr::boolean(true).only_if(Some(test))), self.vars);
        let result = Expr::any(vec![
            compare_with(Comparison::Greater, &passed.0, 0),
            unknown_if(Expr::compare(Comparison::Greater, rows.0.expr(), known.0.expr())),
        ]);
        self.scalar_of(Plan::Aggregate(ungrouped(plan, vec![rows, known, passed])), result)
    }

    /// The subquery that computes `result` from the one row of `summary`.
    fn scalar_of(&mut self, summary: Plan, result: Expr) -> Expr {
        let ty = result.ty.clone();
        let column = self.vars.fresh("any", ty.clone());
        subquery(SubqueryKind::Scalar, summary.project(vec![(column, result)]), ty)
    }

    /// Like [`Self::scalar_of`], but `result` is computed outside the subquery, which so stays uncorrelated.
    fn with_row_of(&mut self, summary: Plan, mut result: Expr) -> Expr {
        let columns = summary.columns();
        let fields = columns.iter().map(|column| (self.vars.label(column.id).into(), column.ty.clone()));
        let ty = Type::Record(fields.collect());
        let row = self.vars.fresh("summary", ty.clone());
        result.substitute(&|id| {
            let position = columns.iter().position(|column| column.id == id)?;
            Some(Expr {
                kind: ExprKind::Field(Box::new(row.expr()), position),
                ty: columns[position].ty.clone(),
            })
        });
        let record = Expr { kind: ExprKind::Record(columns.iter().map(Var::expr).collect()), ty };
        let value = Box::new(self.scalar_of(summary, record));
        Expr::predicate(ExprKind::Let { var: row, value, body: Box::new(result) })
    }
}
