//! Keeps a decorrelated subquery from failing on a row that no outer row asks for.
//!
//! As a join, a subquery is computed for every key. What may fail in it is therefore tried under `Catch`,
//! and a row's error travels as a column until the join has matched it with an outer row, which rethrows it.
//! A subquery in which nothing may fail is left as it is.

use seine_functions::aggregates::{AggregateFunction, AggregateTag};
use seine_functions::{AggregateHandle, Parameter};
use seine_plan::{Aggregate, AggregateCall, Comparison, Expr, ExprKind, Phase, Plan, Var, Vars};
use seine_types::{Result, Type, err};

use super::rewrite::filter_pushdown::{restated, size};

/// Inlining stops where expressions could grow past this size.
const MAX_INLINED_NODES: usize = 10_000;

/// Whether a filter's term must be tried under `Catch`. One that may be the condition of a join stays
/// where it is, since the join would otherwise pair all rows.
pub(super) fn needs_catch(term: &Expr, has_join: bool) -> bool {
    let has_columns = |operand: &&Expr| !operand.free_vars().is_empty();
    let may_join = has_join
        && matches!(term.kind, ExprKind::Compare(Comparison::Equal, ..) | ExprKind::Call(_))
        && term.children().into_iter().filter(has_columns).count() > 1;
    term.may_fail() && !term.has_subquery() && !may_join
}

/// Moves the projections at the top of an aggregate's input, such as a view's, into its calls and filters.
pub(super) fn inline_projections(mut input: Plan, calls: &mut [(Var, AggregateCall)]) -> Plan {
    let mut terms = Vec::new();
    loop {
        input = match input {
            Plan::Filter { input, predicate } => {
                terms.splice(0..0, predicate.into_conjuncts());
                *input
            }
            Plan::Project { input, columns } => {
                let of_calls =
                    calls.iter_mut().flat_map(|(_, call)| call.arguments.iter_mut().chain(&mut call.filter));
                let users: Vec<_> = of_calls.chain(&mut terms).collect();
                let largest = columns.iter().map(|(_, expr)| size(expr)).max().unwrap_or(1);
                if columns.iter().any(|(_, expr)| expr.has_subquery())
                    || users.iter().map(|user| size(user)).sum::<usize>() * largest > MAX_INLINED_NODES
                {
                    return input.project(columns).filter(terms);
                }
                for user in users {
                    *user = restated(&[user.take()], &columns).remove(0);
                }
                *input
            }
            other => return other.filter(terms),
        };
    }
}

/// Keeps the rows that pass the `fallible` terms or fail in them, and adds a column with each row's first
/// error, in those terms or else in what is computed `later`.
pub(super) fn catch_rows(plan: Plan, fallible: Vec<Expr>, later: Vec<Expr>, vars: &mut Vars) -> (Plan, Var) {
    let catch = |attempted| Expr { kind: ExprKind::Catch(Box::new(attempted)), ty: Type::Text };
    let test = (!fallible.is_empty()).then(|| Expr::all(fallible));
    let errors = test.iter().cloned().chain(later).map(catch).collect();
    let kept = test.map(|test| Expr::any(vec![catch(test.clone()).null_test().negated(), test]));
    let error = vars.fresh("error", Type::Text);
    let first_error = Expr { kind: ExprKind::Coalesce(errors), ty: Type::Text };
    (plan.filter(Vec::from_iter(kept)).extend(vec![(error.clone(), first_error)]), error)
}

/// Applies the `fallible` terms to an aggregate's input. If those or its arguments may fail, it gets a further
/// column, with an error from each group's rows.
pub(super) fn catch_groups(
    aggregate: &mut Aggregate,
    fallible: Vec<Expr>,
    vars: &mut Vars,
) -> Result<Option<Var>> {
    let mut later = Vec::new();
    for (_, call) in &aggregate.calls {
        later.extend(call.filter.iter().filter(|filter| filter.may_fail()).cloned());
        let arguments = call.arguments.iter().filter(|argument| argument.may_fail());
        later.extend(arguments.map(|argument| argument.clone().only_if(call.filter.clone())));
    }
    if fallible.is_empty() && later.is_empty() {
        return Ok(None);
    }
    let (input, row_error) = catch_rows(aggregate.input.take(), fallible, later, vars);
    *aggregate.input = input;
    for (_, call) in &mut aggregate.calls {
        if call.arguments.iter().chain(&call.filter).any(Expr::may_fail) {
            let terms = [row_error.expr().null_test()].into_iter().chain(call.filter.take());
            call.filter = Some(Expr::all(terms.collect()));
        }
    }

    let takes_text = |min: &&AggregateHandle| min.signature.parameters == [Parameter::Exact(Type::Text)];
    let function = AggregateFunction::tagged(AggregateTag::Min).find(takes_text).cloned();
    let any_error = AggregateCall {
        function: function.ok_or_else(|| err!(INTERNAL_ERROR, "min(text) is missing"))?,
        arguments: vec![row_error.expr()],
        distinct: false,
        order: Vec::new(),
        filter: None,
        phase: Phase::Whole,
    };
    let group_error = vars.fresh("error", Type::Text);
    aggregate.calls.push((group_error.clone(), any_error));
    Ok(Some(group_error))
}

pub(super) fn rethrow(error: &Var, value: Expr) -> Expr {
    let ty = value.ty.clone();
    Expr { kind: ExprKind::Rethrow { error: Box::new(error.expr()), value: Box::new(value) }, ty }
}
