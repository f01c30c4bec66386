//! Looks through what is done to a distance that keeps its order: scaling, shifting, rounding, roots and squares.

use seine_functions::{AngleUnit, FunctionTag};
use seine_plan::cast::{convert, is_cast};
use seine_plan::{Comparison, Expr, ExprKind, QueryContext};
use seine_types::{NumericForm, Type};

use super::distance::{Distance, root, squared};
use crate::bounds::arithmetic::{call, number, scaled, uncast};

/// Limits and factors are kept within these, so that computing a radius cannot overflow or underflow.
const MAX_LIMIT: f64 = 1e100;
const MAX_FACTOR: f64 = 1e50;
/// More than adding a constant loses, even in `real`, as a fraction of that constant.
const SHIFT_SLACK: f64 = 1e-6;

/// An expression grows with the search's distance `d`, and is at least `factor * d + shift`, or the same of `d * d`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Growth {
    pub(crate) is_squared: bool,
    pub(super) factor: f64,
    pub(super) shift: f64,
    /// Values of `d`, or of its square, that are this close may give the same.
    pub(super) step: f64,
}

impl Growth {
    pub(super) fn plain(is_squared: bool) -> Self {
        Self { is_squared, factor: 1.0, shift: 0.0, step: 0.0 }
    }

    fn times(self, factor: f64) -> Option<Self> {
        let grown = Self { factor: self.factor * factor, shift: self.shift * factor, ..self };
        (MAX_FACTOR.recip()..MAX_FACTOR).contains(&grown.factor).then_some(grown)
    }

    fn rounded(self, unit: f64) -> Option<Self> {
        // Truncating gives zero for a whole unit on either side of it.
        let step = self.step + 2.0 * unit / self.factor;
        (unit < MAX_FACTOR).then_some(Self { shift: self.shift - unit, step, ..self })
    }

    fn plus(self, constant: f64) -> Option<Self> {
        Self { shift: self.shift + constant, ..self }.rounded(constant.abs() * SHIFT_SLACK)
    }

    fn is_proportional(self) -> bool {
        self.shift == 0.0 && self.step == 0.0
    }

    fn root(self) -> Option<Self> {
        Self::plain(false).times(self.factor.sqrt()).filter(|_| self.is_squared && self.is_proportional())
    }

    fn square(self) -> Option<Self> {
        Self::plain(true).times(self.factor.powi(2)).filter(|_| !self.is_squared && self.is_proportional())
    }

    /// The greatest `d`, or square of it, at which the expression can be within a limit. It is a float8.
    pub(super) fn radius(self, limit: &Expr, context: &QueryContext) -> Option<Expr> {
        let limit = convert(limit.clone(), &Type::Float8, context).ok()?;
        if self.factor == 1.0 && self.shift == 0.0 {
            return Some(limit);
        }
        let float = |value: f64| Expr::constant(value, Type::Float8);
        let radius_at = |limit: f64| float((limit - self.shift) / self.factor);
        if let Some(limit) = number(&limit) {
            return Some(radius_at(limit));
        }
        let apply = |tag, operand, constant| {
            let function = context.functions.tagged(tag, &[&Type::Float8, &Type::Float8])?;
            Some(Expr::call(function, vec![operand, float(constant)], Type::Float8))
        };
        let shifted = apply(FunctionTag::Subtract, limit.clone(), self.shift)?;
        let otherwise = Box::new(apply(FunctionTag::Divide, shifted, self.factor)?);
        let arms = vec![
            (Expr::compare(Comparison::Greater, limit.clone(), float(MAX_LIMIT)), float(f64::INFINITY)),
            (Expr::compare(Comparison::Less, limit, float(MAX_LIMIT.recip())), radius_at(MAX_LIMIT.recip())),
        ];
        Some(Expr { kind: ExprKind::Case { arms, otherwise }, ty: Type::Float8 })
    }
}

/// The distance under one call that keeps its order.
pub(super) fn beneath(expr: &Expr) -> Option<Distance> {
    let grown = |inner: &Expr, grow: &dyn Fn(Growth) -> Option<Growth>| {
        let distance = Distance::read(inner)?;
        Some(Distance { growth: grow(distance.growth)?, ..distance })
    };
    let expr = uncast(expr);
    if is_cast(expr) {
        let operand = expr.children()[0];
        return match (&operand.ty, &expr.ty) {
            // A `real` becomes a numeric of six digits, which loses more than a search allows for.
            (Type::Float4, Type::Numeric(_)) => None,
            (_, Type::Numeric(NumericForm::Declared { scale, .. })) => {
                grown(operand, &|growth| growth.rounded(10_f64.powi(-i32::from(*scale))))
            }
            (Type::Float8, Type::Numeric(NumericForm::Free)) => Distance::read(operand),
            (_, Type::Int2 | Type::Int4 | Type::Int8) => grown(operand, &|growth| growth.rounded(1.0)),
            _ => None,
        };
    }
    if let Some((factor, operand)) = scaled(expr) {
        return grown(operand, &|growth| growth.times(factor));
    }
    if let Some(operand) = root(expr) {
        return grown(operand, &Growth::root);
    }
    if let Some(operand) = squared(expr) {
        return grown(operand, &Growth::square);
    }
    match call(expr)? {
        (FunctionTag::Absolute, [operand]) => {
            grown(operand, &|growth| growth.is_proportional().then_some(growth))
        }
        (FunctionTag::Round, [operand]) => grown(operand, &|growth| growth.rounded(1.0)),
        (FunctionTag::Round, [operand, places]) => {
            grown(operand, &|growth| growth.rounded(10_f64.powf(-number(places)?)))
        }
        (FunctionTag::Add, [a, b]) => {
            let (constant, operand) = number(a).zip(Some(b)).or_else(|| number(b).zip(Some(a)))?;
            grown(operand, &|growth| growth.plus(constant))
        }
        (FunctionTag::Subtract, [operand, constant]) => {
            grown(operand, &|growth| growth.plus(-number(constant)?))
        }
        _ => None,
    }
}

/// How many of a unit make a radian.
pub(super) fn per_radian(unit: AngleUnit) -> f64 {
    match unit {
        AngleUnit::Radian => 1.0,
        AngleUnit::Degree => 1_f64.to_degrees(),
    }
}
