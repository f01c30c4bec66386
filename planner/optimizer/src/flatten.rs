//! Turns correlated subqueries into joins, in the shapes where that is known to be right.
//!
//! | Written | Becomes |
//! |---|---|
//! | `WHERE [NOT] EXISTS (...)`, `WHERE x IN (...)` | a semi or anti join |
//! | `(SELECT sum(v) FROM u WHERE u.k = t.k)` | a left join with the sums of each `k` |
//! | `LATERAL (SELECT ... WHERE u.k = t.k)` | a plain join |
//! | `LATERAL unnest(t.a)` | the function run on the left rows themselves |
//!
//! Every other shape runs in the general apply operator. [`super::speculate`] tells what becomes of errors.

use seine_functions::aggregates::AggregateTag;
use seine_plan::{
    Aggregate, AggregateCall, Comparison, Expr, ExprKind, JoinKind, Plan, Subquery, SubqueryKind, VarSet,
    Vars,
};
use seine_types::Result;

use super::Optimizer;
use super::speculate::{catch_groups, catch_rows, inline_projections, needs_catch, rethrow};

/// For fewer outer rows, running an aggregate for each is cheaper than computing it for every key.
const MIN_GROUPED_OUTER_ROWS: f64 = 8.0;

impl Optimizer<'_> {
    pub(super) fn flatten(&mut self, plan: &mut Plan) -> Result<()> {
        match plan {
            Plan::Filter { input, predicate } if predicate.has_subquery() && !input.is_ordered() => {
                let (input, terms) = (input.take(), predicate.take().into_conjuncts());
                *plan = self.flatten_filter(input, terms)?;
                return Ok(());
            }
            Plan::Project { input, columns } if !input.is_ordered() => {
                for (_, expr) in columns.iter_mut().filter(|(_, expr)| expr.has_subquery()) {
                    self.join_aggregates(expr, input)?;
                }
            }
            Plan::Join { kind: JoinKind::Inner | JoinKind::Left, .. } => flatten_lateral(plan),
            _ => {}
        }
        plan.inputs_mut().into_iter().try_for_each(|input| self.flatten(input))
    }

    fn flatten_filter(&mut self, input: Plan, terms: Vec<Expr>) -> Result<Plan> {
        let (columns, outer) = (input.columns(), input.column_ids());
        let (mut subqueries, plain): (Vec<_>, Vec<_>) = terms.into_iter().partition(Expr::has_subquery);
        let mut plan = input.filter(plain);
        for term in std::mem::take(&mut subqueries) {
            match semi_join(&term, &outer, self.vars) {
                Some((kind, right, on)) => plan = plan.join(kind, right, on),
                None => subqueries.push(term),
            }
        }
        subqueries.iter_mut().try_for_each(|term| self.join_aggregates(term, &mut plan))?;
        self.flatten(&mut plan)?;
        Ok(plan.filter(subqueries).select(&columns))
    }

    /// Replaces the scalar subqueries in `expr` that it can by columns that it joins to `input`.
    fn join_aggregates(&mut self, expr: &mut Expr, input: &mut Plan) -> Result<()> {
        if let Some(Subquery { kind: SubqueryKind::Scalar, plan }) = expr.as_subquery()
            && let Some(KeyedAggregate { mut value, mut aggregate, terms, fallible }) =
                keyed_aggregate(plan, &input.column_ids())
            && self.estimator.rows(input)? >= MIN_GROUPED_OUTER_ROWS
        {
            let (outer, inner) = (input.column_ids(), aggregate.input.column_ids());
            let mut on = Vec::new();
            for (outer_key, inner_key) in
                terms.iter().filter_map(|term| term.as_join_key(Comparison::Equal, &outer, &inner))
            {
                let label = inner_key.as_var().map_or("key", |id| self.vars.label(id)).to_owned();
                let key = self.vars.fresh(label, inner_key.ty.clone());
                on.push(Expr::compare(Comparison::Equal, outer_key.clone(), key.expr()));
                aggregate.keys.push((key, inner_key.clone()));
            }
            // An outer row without a group gets NULL from the join, but the count of no rows is 0.
            let counts: Vec<_> = aggregate
                .calls
                .iter()
                .filter(|(_, call)| call.function.tag == Some(AggregateTag::Count))
                .collect();
            value.substitute(&|id| {
                let (count, _) = counts.iter().find(|(var, _)| var.id == id)?;
                let zero = Expr::constant(0, count.ty.clone());
                Some(Expr { kind: ExprKind::Coalesce(vec![count.expr(), zero]), ty: count.ty.clone() })
            });
            if let Some(error) = catch_groups(&mut aggregate, fallible, self.vars)? {
                value = rethrow(&error, value);
            }
            *input = input.take().join(JoinKind::Left, Plan::Aggregate(aggregate), Expr::all(on));
            expr.kind = ExprKind::Relabel(Box::new(value));
            return Ok(());
        }
        // Under these, a subquery may use a local variable, which the input lacks.
        if matches!(expr.kind, ExprKind::Let { .. } | ExprKind::TestArray { .. } | ExprKind::Subquery(_)) {
            return Ok(());
        }
        expr.children_mut().into_iter().try_for_each(|child| self.join_aggregates(child, input))
    }
}

fn semi_join(term: &Expr, outer: &VarSet, vars: &mut Vars) -> Option<(JoinKind, Plan, Expr)> {
    let (kind, subquery) = match &term.kind {
        ExprKind::Not(inner) => (JoinKind::Anti, inner.as_subquery()?),
        _ => (JoinKind::Semi, term.as_subquery()?),
    };
    if term.is_volatile() || term.free_vars().is_disjoint(outer) {
        return None;
    }
    let (plan, test) = match (&subquery.kind, kind) {
        (SubqueryKind::Exists, _) => (rows_only(&subquery.plan), None),
        // NOT IN is not an anti join: a NULL on either side makes it unknown.
        (SubqueryKind::Any(test), JoinKind::Semi) => (&subquery.plan, Some(test.clone())),
        _ => return None,
    };
    let Decorrelated { plan: mut right, mut terms, fallible } = decorrelate(plan, outer)?;
    if !fallible.is_empty() {
        let (caught, error) = catch_rows(right, fallible, Vec::new(), vars);
        right = caught;
        terms.push(rethrow(&error, Expr::boolean(true)));
    }
    terms.extend(test);
    Some((kind, right, Expr::all(terms)))
}

/// The plan without the nodes that cannot change whether it has a row.
fn rows_only(plan: &Plan) -> &Plan {
    match plan {
        Plan::Project { input, .. } | Plan::Sort { input, .. } => rows_only(input),
        Plan::Limit { input, offset: None, count: Some(count), .. }
            if count.as_const().and_then(|count| count.as_int()) > Some(0) =>
        {
            rows_only(input)
        }
        _ => plan,
    }
}

/// A subquery that aggregates the rows whose keys equal the outer row's.
struct KeyedAggregate {
    value: Expr,
    /// Its input is not yet filtered by `terms` or `fallible`.
    aggregate: Aggregate,
    /// The equalities, which are its only link to the outer row.
    terms: Vec<Expr>,
    fallible: Vec<Expr>,
}

fn keyed_aggregate(plan: &Plan, outer: &VarSet) -> Option<KeyedAggregate> {
    let Plan::Project { input, columns } = plan else { return None };
    let (Plan::Aggregate(Aggregate { input, keys, sets: None, calls }), [(_, value)]) =
        (&**input, &columns[..])
    else {
        return None;
    };
    if !keys.is_empty() || plan.is_volatile() {
        return None;
    }
    let mut calls = calls.clone();
    let input = inline_projections(Plan::clone(input), &mut calls);
    let is_plain = |call: &AggregateCall| {
        let is_own = |expr: &Expr| !expr.has_subquery() && expr.free_vars().is_disjoint(outer);
        call.function.ignores_order
            && call.order.is_empty()
            && call.arguments.iter().chain(&call.filter).all(is_own)
    };
    if !calls.iter().all(|(_, call)| is_plain(call)) {
        return None;
    }
    let Decorrelated { plan: input, terms, fallible } = decorrelate(&input, outer)?;
    let inner = input.column_ids();
    // A lone key is computed for every row in any case. Otherwise another term may be its guard.
    let is_lone = terms.len() == 1 && fallible.is_empty();
    let is_key = |term: &Expr| {
        term.as_join_key(Comparison::Equal, outer, &inner).is_some_and(|(outer_key, inner_key)| {
            outer_key.is_harmless() && (is_lone || !inner_key.may_fail())
        })
    };
    let aggregate = Aggregate { input: Box::new(input), keys: Vec::new(), sets: None, calls };
    (!terms.is_empty() && terms.iter().all(is_key)).then(|| KeyedAggregate {
        value: value.clone(),
        aggregate,
        terms,
        fallible,
    })
}

/// A subquery's plan, and the filters that were taken out of it.
struct Decorrelated {
    plan: Plan,
    /// Those that use the outer row.
    terms: Vec<Expr>,
    /// Those that may fail, and that `terms` kept from some rows.
    fallible: Vec<Expr>,
}

/// Takes the filters on `outer` out of a subquery, and with them the terms that need `Catch`. `None` if
/// anything else in it uses `outer`.
fn decorrelate(plan: &Plan, outer: &VarSet) -> Option<Decorrelated> {
    let has_join = plan.has_join();
    let is_correlated = !plan.free_vars().is_disjoint(outer);
    let (plan, pulled) = uncorrelated(plan, outer, &|term| is_correlated && needs_catch(term, has_join))?;
    let (fallible, terms) = pulled.into_iter().partition(|term: &Expr| term.free_vars().is_disjoint(outer));
    Some(Decorrelated { plan, terms, fallible })
}

/// Splits a plan from its filters that use `outer` or that `also` selects. `None` if anything else in it
/// uses `outer`. The plan may give more columns than it did.
fn uncorrelated(plan: &Plan, outer: &VarSet, also: &dyn Fn(&Expr) -> bool) -> Option<(Plan, Vec<Expr>)> {
    let (mut plan, mut terms) = (plan.clone(), Vec::new());
    pull(&mut plan, &|term| !term.free_vars().is_disjoint(outer) || also(term), &mut terms);
    plan.free_vars().is_disjoint(outer).then_some((plan, terms))
}

fn pull(plan: &mut Plan, is_wanted: &dyn Fn(&Expr) -> bool, pulled: &mut Vec<Expr>) {
    let split = |test: &mut Expr, pulled: &mut Vec<Expr>| {
        let (taken, kept) = test.take().into_conjuncts().into_iter().partition(|term| is_wanted(term));
        *test = Expr::all(kept);
        pulled.extend::<Vec<_>>(taken);
    };
    match plan {
        Plan::Filter { input, predicate } => {
            pull(input, is_wanted, pulled);
            split(predicate, pulled);
        }
        Plan::Join { kind: JoinKind::Inner, left, right, on } => {
            pull(left, is_wanted, pulled);
            pull(right, is_wanted, pulled);
            split(on, pulled);
        }
        Plan::Join { kind: JoinKind::Left | JoinKind::Semi | JoinKind::Anti, left, .. } => {
            pull(left, is_wanted, pulled)
        }
        // A projection that may fail must not see the rows that the filter would have dropped.
        Plan::Project { input, columns } if columns.iter().all(|(_, expr)| expr.is_harmless()) => {
            let first = pulled.len();
            pull(input, is_wanted, pulled);
            let mut used = VarSet::new();
            pulled[first..].iter().for_each(|term| term.add_free_vars(&mut used));
            columns.iter().for_each(|(var, _)| _ = used.remove(&var.id));
            let added = input.columns().into_iter().filter(|var| used.contains(&var.id));
            columns.extend(added.map(|var| (var.clone(), var.expr())));
        }
        _ => {}
    }
}

fn flatten_lateral(plan: &mut Plan) {
    let Plan::Join { kind, left, right, on } = plan else { return };
    let outer = left.column_ids();
    if right.free_vars().is_disjoint(&outer) || right.is_volatile() {
        return;
    }
    let columns = [left.columns(), right.columns()].concat();
    if *kind == JoinKind::Inner && starts_from_unit(right) {
        *plan = graft(right.take(), left.take()).filter(on.take().into_conjuncts()).select(&columns);
    } else if let Some((right, mut terms)) = uncorrelated(right, &outer, &|_| false) {
        terms.push(on.take());
        *plan = left.take().join(*kind, right, Expr::all(terms)).select(&columns);
    }
}

/// Whether the plan works row by row on the one row of a SELECT without FROM.
fn starts_from_unit(plan: &Plan) -> bool {
    match plan {
        Plan::Project { input, .. } | Plan::Filter { input, .. } | Plan::Expand { input, .. } => {
            starts_from_unit(input)
        }
        other => *other == Plan::unit(),
    }
}

/// Puts `rows` in place of that one row, and carries their columns up.
fn graft(plan: Plan, rows: Plan) -> Plan {
    match plan {
        Plan::Project { input, columns } => {
            let carried = rows.columns().into_iter().map(|var| (var.clone(), var.expr()));
            let columns = carried.chain(columns).collect();
            graft(*input, rows).project(columns)
        }
        Plan::Filter { input, predicate } => graft(*input, rows).filter(vec![predicate]),
        Plan::Expand { input, calls, ordinality } => {
            Plan::Expand { input: Box::new(graft(*input, rows)), calls, ordinality }
        }
        _ => rows,
    }
}
