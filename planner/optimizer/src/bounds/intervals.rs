//! The plain comparisons that follow from two ways to say that intervals overlap.

use seine_functions::FunctionTag;
use seine_plan::{Comparison, Expr, ExprKind, QueryContext};
use seine_types::Type;

use super::arithmetic::call;

/// From `(a, b) OVERLAPS (c, d)`: neither period starts after the other ends.
pub(super) fn implied_by_overlaps(term: &Expr, context: &QueryContext) -> Option<Expr> {
    let (FunctionTag::PeriodsOverlap, [a, b, c, d]) = call(term)? else { return None };
    let first = Period::new(a, b, context)?;
    let second = Period::new(c, d, context)?;
    Some(Expr::all(vec![
        Expr::compare(Comparison::LessOrEqual, first.start, second.end),
        Expr::compare(Comparison::LessOrEqual, second.start, first.end),
    ]))
}

struct Period {
    start: Expr,
    end: Expr,
}

impl Period {
    /// The ends may come in either order. If one is NULL, the period is known to hold just the other.
    fn new(from: &Expr, to: &Expr, context: &QueryContext) -> Option<Self> {
        let to = match to.ty {
            Type::Interval(_) => {
                let add = context.functions.tagged(FunctionTag::AddInterval, &[&from.ty, &to.ty])?;
                Expr::call(add, vec![from.clone(), to.clone()], seine_functions::loosened(&from.ty))
            }
            _ => to.clone(),
        };
        let extreme = |comparison| {
            let arms = vec![(Expr::compare(comparison, to.clone(), from.clone()), to.clone())];
            let either = Expr { kind: ExprKind::Coalesce(vec![from.clone(), to.clone()]), ty: to.ty.clone() };
            Expr { kind: ExprKind::Case { arms, otherwise: Box::new(either) }, ty: to.ty.clone() }
        };
        Some(Self { start: extreme(Comparison::Less), end: extreme(Comparison::Greater) })
    }
}

/// From `greatest(a, b) <= least(c, d)`: each of the first is at most each of the second, unless one is NULL, which
/// those functions ignore. Either operand may also be a plain value.
pub(super) fn implied_by_extremes(
    lesser: &Expr,
    greater: &Expr,
    spans_sides: &dyn Fn(&Expr) -> bool,
) -> Option<Expr> {
    let items = |operand: &Expr, tag| match &operand.unlabelled().kind {
        ExprKind::Call(call) if call.function.tag == Some(tag) && spans_sides(operand) => {
            let is_comparable = |item: &Expr| item.ty.has_keys_of(&operand.ty);
            call.arguments.iter().all(is_comparable).then(|| call.arguments.clone())
        }
        _ => None,
    };
    let (lows, highs) = match (items(lesser, FunctionTag::Greatest), items(greater, FunctionTag::Least)) {
        (None, None) => return None,
        (lows, highs) => {
            (lows.unwrap_or_else(|| vec![lesser.clone()]), highs.unwrap_or_else(|| vec![greater.clone()]))
        }
    };
    let implied =
        lows.iter().flat_map(|low| highs.iter().map(move |high| (low, high))).filter_map(|(low, high)| {
            let test = Expr::compare(Comparison::LessOrEqual, low.clone(), high.clone());
            let nulls =
                [low, high].into_iter().filter(|item| item.as_const().is_none_or(|value| value.is_null()));
            let nulls = nulls.map(|item| item.clone().null_test());
            spans_sides(&test).then(|| Expr::any([test].into_iter().chain(nulls).collect()))
        });
    Some(Expr::all(implied.collect()))
}
