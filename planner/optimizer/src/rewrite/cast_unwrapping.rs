//! Moves a widening cast from a column to the constants that it is compared with.
//!
//! `day < timestamp '2024-05-01 12:00'` is bound as a comparison of timestamps, which hides `day`
//! from its bounds and its index. The cast keeps order and loses nothing, so the same rows pass
//! `day <= date '2024-05-01'`.

use std::cmp::Ordering;

use seine_functions::loosened;
use seine_plan::{Comparison, Expr, ExprKind, cast};
use seine_types::{NumericForm, Result, Type, Value};

type Compute<'a> = &'a dyn Fn(&Expr) -> Result<Value>;

pub(super) fn unwrap_cast(expr: &mut Expr, compute: Compute<'_>) {
    let narrowed = match &expr.kind {
        ExprKind::Compare(comparison, left, right) => compared(*comparison, left, right, compute)
            .or_else(|| compared(comparison.mirrored(), right, left, compute)),
        ExprKind::InList(value, items) => listed(value, items, compute),
        _ => None,
    };
    if let Some(narrowed) = narrowed {
        *expr = narrowed;
    }
}

/// The operand of a cast that keeps both order and differences.
fn widened(expr: &Expr) -> Option<&Expr> {
    use Type::*;
    let operand = if cast::is_cast(expr) { expr.children()[0] } else { return None };
    let widens = matches!(
        (&operand.ty, &expr.ty),
        (Int2, Int4)
            | (Int2 | Int4, Int8)
            | (Int2 | Int4 | Float4, Float8)
            | (Int2 | Int4 | Int8 | Numeric(_), Numeric(NumericForm::Free | NumericForm::Scaled(_)))
            | (Date, Timestamp(None) | TimestampTz(None))
    );
    widens.then_some(operand)
}

/// The constant as a value of the narrow type with no other between them, and how that compares with it.
fn nearest(constant: &Expr, narrow: &Type, compute: Compute<'_>) -> Option<(Expr, Ordering)> {
    let wide = &constant.ty;
    let narrow = loosened(narrow);
    let wanted = wide.key(constant.as_const()?).ok()?;
    let near = compute(&cast::known(constant.clone(), &narrow)).ok()?;
    let order = |value: Value| {
        let widened = compute(&cast::known(Expr::constant(value, narrow.clone()), wide)).ok()?;
        Some(wide.key(&widened).ok()?.cmp(&wanted))
    };
    // Where a zone skipped or repeated a midnight, a moment's date may not be the one next to it.
    if let (Type::TimestampTz(_), Some(day)) = (wide, near.as_int()) {
        let is_between = day.abs() < i32::MAX.into()
            && order((day - 1).into())?.is_lt()
            && order((day + 1).into())?.is_gt();
        is_between.then_some(())?;
    }
    let order = order(near.clone())?;
    Some((Expr::constant(near, narrow), order))
}

fn compared(comparison: Comparison, value: &Expr, constant: &Expr, compute: Compute<'_>) -> Option<Expr> {
    use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
    let operand = widened(value)?;
    let (near, order) = nearest(constant, &operand.ty, compute)?;
    let comparison = match (comparison, order) {
        (_, Ordering::Equal) => comparison,
        (Less | LessOrEqual, Ordering::Less) => LessOrEqual,
        (Less | LessOrEqual, Ordering::Greater) => Less,
        (Greater | GreaterOrEqual, Ordering::Less) => Greater,
        (Greater | GreaterOrEqual, Ordering::Greater) => GreaterOrEqual,
        _ => return None,
    };
    Some(Expr::compare(comparison, operand.clone(), near))
}

fn listed(value: &Expr, items: &[Expr], compute: Compute<'_>) -> Option<Expr> {
    let operand = widened(value)?;
    let exact =
        |item| nearest(item, &operand.ty, compute).and_then(|(near, order)| order.is_eq().then_some(near));
    let items = items.iter().map(exact).collect::<Option<_>>()?;
    Some(Expr::predicate(ExprKind::InList(Box::new(operand.clone()), items)))
}
