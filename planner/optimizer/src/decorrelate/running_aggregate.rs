//! Computes an aggregate under an inequality with one sort, in place of a join that pairs most rows.
//!
//! For `(SELECT sum(v) FROM u WHERE u.k = t.k AND u.x < t.x)`, the inner rows and the domain are put in one stream,
//! partitioned by `k` and sorted by `x`. The rows before an outer value are then just those that it asks for, so its
//! result is a running aggregate.

use seine_functions::aggregates::{AggregateKind, WindowFunction};
use seine_plan::{
    Aggregate, AggregateCall, Comparison, Expr, ExprKind, JoinKind, Plan, SortKey, Window, WindowCall,
};

use super::nodes::{ROWS_SO_FAR, is_not_null, named, vars_of};
use super::push_down::{Keyed, PushDown};
use super::uses;

/// A term of the form `inner <comparison> outer`.
struct Link {
    inner: Expr,
    comparison: Comparison,
    outer: Expr,
}

impl PushDown<'_, '_> {
    /// One row for each value of the domain. `None` if the aggregate is not of this kind.
    pub(super) fn running_aggregate(&mut self, aggregate: &Aggregate) -> Option<Keyed> {
        let can_run = |call: &AggregateCall| {
            let function = &call.function;
            let is_own = |expr: &Expr| !uses(expr, &self.parameter_ids);
            function.kind == AggregateKind::Plain
                && !function.keeps_rows
                && !call.distinct
                && call.order.is_empty()
                && call.arguments.iter().chain(&call.filter).all(is_own)
        };
        let is_ungrouped = aggregate.keys.is_empty() && aggregate.sets.is_none();
        if !is_ungrouped || !aggregate.calls.iter().all(|(_, call)| can_run(call)) {
            return None;
        }
        let pulled = self.decorrelator.pull_up(&aggregate.input, &self.parameter_ids)?;
        let (equalities, inequality) = self.links(&pulled.terms)?;

        let mut inner = pulled.plan;
        if self.may_fail {
            let asked = self.domain();
            let mut terms = pulled.terms;
            self.bind(&mut terms, &asked.keys);
            inner = inner.join(JoinKind::Semi, asked.plan, Expr::all(terms));
        }
        let domain = self.domain();
        let links = || equalities.iter().chain([&inequality]);
        let inner = inner.filter(links().map(|link| is_not_null(link.inner.clone())).collect());

        // Each column of the stream, as an inner row and as an outer value have it.
        let mut pairs: Vec<_> = links().map(|link| (link.inner.clone(), link.outer.clone())).collect();
        self.bind(pairs.iter_mut().map(|(_, outer)| outer), &domain.keys);
        pairs.push((Expr::boolean(true), Expr::boolean(false)));
        pairs.extend(domain.keys.iter().map(|key| (Expr::null(key.ty.clone()), key.expr())));
        for (_, call) in &aggregate.calls {
            let arguments =
                call.arguments.iter().map(|argument| argument.clone().only_if(call.filter.clone()));
            pairs.extend(
                call.filter.iter().cloned().chain(arguments).map(|expr| (expr.clone(), Expr::null(expr.ty))),
            );
        }
        let (of_inner, of_outer): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let columns = vars_of(&named(of_outer.clone(), self.vars()));
        let inputs = vec![
            inner.project(named(of_inner, self.vars())),
            domain.plan.project(named(of_outer, self.vars())),
        ];

        let mut next = columns.iter();
        let partition = next.by_ref().take(equalities.len()).map(|column| column.expr()).collect();
        let position = next.next()?.expr();
        let is_inner = next.next()?.expr();
        let keys = next.by_ref().take(domain.keys.len()).cloned().collect();
        let mut calls = Vec::new();
        for (var, call) in &aggregate.calls {
            let filter = if call.filter.is_some() { next.next()?.expr() } else { is_inner.clone() };
            let call = WindowCall {
                function: WindowFunction::Aggregate(call.function.clone()),
                arguments: next.by_ref().take(call.arguments.len()).map(|column| column.expr()).collect(),
                filter: Some(filter),
                frame: ROWS_SO_FAR,
            };
            calls.push((var.clone(), call));
        }
        // A NULL outer value comes first, and so meets no row. Equal inner rows precede it only if they count.
        let descending = matches!(inequality.comparison, Comparison::Greater | Comparison::GreaterOrEqual);
        let counts_equal =
            matches!(inequality.comparison, Comparison::LessOrEqual | Comparison::GreaterOrEqual);
        let order = vec![
            SortKey { expr: position, descending, nulls_first: true },
            SortKey { expr: is_inner.clone(), descending: counts_equal, nulls_first: false },
        ];
        let input = Box::new(Plan::Union { inputs, columns });
        let plan = Plan::Window(Window { input, partition, order, calls }).filter(vec![is_inner.negated()]);
        Some(Keyed::new(plan, keys))
    }

    /// The equalities and the one inequality, if the terms are nothing else.
    fn links(&self, terms: &[Expr]) -> Option<(Vec<Link>, Link)> {
        use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual};
        let is_outer =
            |expr: &Expr| uses(expr, &self.parameter_ids) && expr.free_vars().is_subset(&self.parameter_ids);
        let is_inner = |expr: &Expr| !uses(expr, &self.parameter_ids) && !expr.may_fail();
        let link = |term: &Expr| {
            let ExprKind::Compare(
                comparison @ (Equal | Less | LessOrEqual | Greater | GreaterOrEqual),
                left,
                right,
            ) = &term.kind
            else {
                return None;
            };
            let (inner, comparison, outer) = if is_outer(right) {
                (left, *comparison, right)
            } else {
                (right, comparison.mirrored(), left)
            };
            (is_inner(inner) && is_outer(outer) && !term.has_subquery()).then(|| Link {
                inner: Expr::clone(inner),
                comparison,
                outer: Expr::clone(outer),
            })
        };
        // The semi join with the domain applies a guarded term that tests inner rows alone.
        let is_inner_test = |term: &&Expr| match &term.kind {
            ExprKind::Case { arms, otherwise }
                if self.may_fail && otherwise.as_const().is_some_and(|value| value.is_null()) =>
            {
                matches!(&arms[..], [(guard, test)] if is_own_guard(guard, terms) && !uses(test, &self.parameter_ids) && !test.has_subquery())
            }
            _ => false,
        };
        let links: Vec<_> =
            terms.iter().filter(|term| !is_inner_test(term)).map(link).collect::<Option<_>>()?;
        let (equalities, inequalities): (Vec<_>, Vec<_>) =
            links.into_iter().partition(|link| link.comparison == Equal);
        let [inequality] = <[_; 1]>::try_from(inequalities).ok()?;
        Some((equalities, inequality))
    }
}

/// Whether a condition only repeats some of the terms.
fn is_own_guard(guard: &Expr, terms: &[Expr]) -> bool {
    guard.clone().into_conjuncts().iter().all(|term| terms.contains(term))
}
