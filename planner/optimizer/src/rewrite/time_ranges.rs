//! Turns a filter on a function of a date or a timestamp into a range of the column, which bounds and indexes serve.
//!
//! `ts::date = '2025-03-14'`, `date_trunc('month', ts) = ...` and `extract(year FROM ts) >= 2024` all compare a
//! function that never decreases with a constant. The rows that pass therefore form one range. Its ends are found by
//! searching for them with the function itself, so that no calendar arithmetic is repeated here.
//!
//! A function of a `timestamptz` goes by the session's clock, which can be set back. Near such a change the range is
//! widened, and the condition as written stays to decide.

use std::sync::Arc;

use seine_functions::{FunctionTag, Monotonicity};
use seine_plan::evaluate::Evaluator;
use seine_plan::{Comparison, Expr, ExprKind, Plan, QueryContext, Var, cast};
use seine_types::time::unit::Unit;
use seine_types::time::{DAY, SECOND, zone};
use seine_types::vector::Batch;
use seine_types::{Result, Type, Value};

use crate::state::Optimizer;

/// An end is looked for within this many days of 1970.
const SEARCHED_DAYS: i64 = 700_000;
/// The search cuts its interval into this many parts at each step.
const SEARCH_FAN_OUT: i64 = 32;
/// No zone's clock differs from another's by this many days.
const CLOCK_REACH_DAYS: i64 = 15;
/// A longer IN list is left as it is.
const MAX_LISTED_VALUES: usize = 12;

pub(super) fn filter_by_time_ranges(optimizer: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    if let Plan::Filter { input, predicate } = plan
        && matches!(**input, Plan::Scan(_))
        && !optimizer.context.calls.changes_settings
        && rewrite(predicate, optimizer.context)
    {
        *predicate = Expr::all(predicate.take().into_conjuncts());
    }
    Ok(())
}

/// Tells whether anything changed.
fn rewrite(term: &mut Expr, context: &Arc<QueryContext>) -> bool {
    let range = match &mut term.kind {
        ExprKind::And(_) | ExprKind::Or(_) | ExprKind::Not(_) => {
            let changes = term.children_mut().into_iter().map(|child| rewrite(child, context));
            return changes.filter(|&changed| changed).count() > 0;
        }
        // BETWEEN names its value twice.
        ExprKind::Let { var, value, body } if argument_of(value).is_some() => {
            let mut body = Expr::clone(body);
            body.substitute(&|id| (id == var.id).then(|| Expr::clone(value)));
            rewrite(&mut body, context).then_some(body)
        }
        ExprKind::Compare(comparison, left, right) => range_of(*comparison, left, right, context)
            .or_else(|| range_of(comparison.mirrored(), right, left, context)),
        ExprKind::InList(value, items) if items.len() <= MAX_LISTED_VALUES => {
            let ranges = items.iter().map(|item| range_of(Comparison::Equal, value, item, context));
            ranges.collect::<Option<_>>().map(Expr::any)
        }
        _ => None,
    };
    range.map(|range| *term = range).is_some()
}

/// The date or timestamp variable of which this is a function that never decreases, clock changes aside.
fn argument_of(expr: &Expr) -> Option<Var> {
    use Type::{Date, Float8, Int4, Int8, Numeric, Timestamp, TimestampTz};
    let call = match &expr.kind {
        ExprKind::Var(id) if matches!(expr.ty, Date | Timestamp(_) | TimestampTz(_)) => {
            return Some(Var { id: *id, ty: expr.ty.clone() });
        }
        ExprKind::Relabel(inner) => return argument_of(inner),
        ExprKind::Call(call) => call,
        _ => return None,
    };
    if cast::is_cast(expr) {
        let operand = &call.arguments[0];
        let keeps_order = matches!(
            (&operand.ty, &expr.ty),
            (Date | Timestamp(_) | TimestampTz(_), Date | Timestamp(None))
                | (Date, TimestampTz(None))
                | (Numeric(_) | Float8, Int4 | Int8 | Float8 | Numeric(_))
        );
        return keeps_order.then(|| argument_of(operand))?;
    }
    let mut varying = call.arguments.iter().enumerate().filter(|(_, argument)| argument.as_const().is_none());
    let (Some((position, argument)), None) = (varying.next(), varying.next()) else { return None };
    let unit = || call.arguments[0].as_const()?.as_text().and_then(Unit::named);
    let keeps_order = match call.function.tag {
        Some(FunctionTag::TimeField) => unit().is_some_and(Unit::grows_with_time),
        Some(FunctionTag::TruncateTime) => true,
        _ => call.function.monotonicity.contains(&Monotonicity::Increasing { argument: position }),
    };
    keeps_order.then(|| argument_of(argument))?
}

/// A condition on the variable that means the same as `value <comparison> constant`.
fn range_of(
    comparison: Comparison,
    value: &Expr,
    constant: &Expr,
    context: &Arc<QueryContext>,
) -> Option<Expr> {
    use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual};
    constant.as_const().filter(|_| value.unlabelled().as_var().is_none())?;
    let var = argument_of(value)?;
    // The range starts where the first test begins to hold, and ends where the second does.
    let (starts, ends) = match comparison {
        Equal => (Some(GreaterOrEqual), Some(Greater)),
        Greater | GreaterOrEqual => (Some(comparison), None),
        Less => (None, Some(GreaterOrEqual)),
        LessOrEqual => (None, Some(Greater)),
        _ => return None,
    };
    let compared = |comparison| Expr::compare(comparison, value.clone(), constant.clone());
    let mut terms = Vec::new();
    let mut is_exact = true;
    for (test, comparison, outwards) in [(starts, GreaterOrEqual, -1), (ends, Less, 1)] {
        let Some(test) = test else { continue };
        let end = first_passing(&compared(test), &var, context)?;
        let margin = if matches!(var.ty, Type::TimestampTz(_)) { clock_margin(end, context) } else { 0 };
        is_exact &= margin == 0;
        terms.push(Expr::compare(
            comparison,
            var.expr(),
            Expr::constant(end + outwards * margin, var.ty.clone()),
        ));
    }
    terms.extend((!is_exact).then(|| compared(comparison)));
    Some(Expr::all(terms))
}

/// A value that passes the test while the one before it does not.
fn first_passing(test: &Expr, var: &Var, context: &Arc<QueryContext>) -> Option<i64> {
    let evaluator = Evaluator::new(test, std::slice::from_ref(var), context).ok()?;
    let mut high = if var.ty == Type::Date { SEARCHED_DAYS } else { SEARCHED_DAYS * DAY };
    let mut low = -high;
    while high - low > 1 {
        let step = (high - low - 1) / SEARCH_FAN_OUT + 1;
        let points = Vec::from_iter((0..=SEARCH_FAN_OUT).map(|part| high.min(low + part * step)));
        let values = Vec::from_iter(points.iter().map(|&point| Value::Int(point)));
        let batch = Batch::of_arrays([Value::array(&var.ty.layout(), &values).ok()?], points.len());
        let first = evaluator.matches(&batch).ok()?.set_indices().next()?;
        low = points[first.checked_sub(1)?];
        high = points[first];
    }
    Some(high)
}

/// How far from a moment the session's clock can be on the other side of what it shows then.
fn clock_margin(moment: i64, context: &QueryContext) -> i64 {
    let offset = |days: i64| zone::offset_at(&context.settings.time_zone, moment + days * DAY);
    let changes = (-CLOCK_REACH_DAYS..=CLOCK_REACH_DAYS).map(|days| (offset(days) - offset(0)).abs());
    changes.max().filter(|&change| change > 0).map_or(0, |seconds| seconds * SECOND + DAY)
}
