//! Reads arithmetic, looking through casts and the many spellings of a sum.

use seine_functions::FunctionTag;
use seine_plan::cast::is_cast;
use seine_plan::{Expr, ExprKind};
use seine_types::{Decimal, NumericForm, Type, Value};

const SECONDS_PER_MICROSECOND: f64 = 1e-6;

/// An expression as a sum of multiples of its leaves. It is exact but for rounding.
#[derive(Clone, Default)]
pub(crate) struct Linear<'a> {
    pub(crate) terms: Vec<(f64, &'a Expr)>,
    /// Some of the arithmetic is done in `real`.
    pub(crate) is_coarse: bool,
}

impl<'a> Linear<'a> {
    /// What `is_leaf` selects is not taken apart.
    pub(crate) fn of(expr: &'a Expr, is_leaf: &dyn Fn(&Expr) -> bool) -> Self {
        let mut linear = Self::default();
        linear.add(1.0, expr, is_leaf);
        linear
    }

    pub(crate) fn add(&mut self, factor: f64, expr: &'a Expr, is_leaf: &dyn Fn(&Expr) -> bool) {
        use FunctionTag::*;
        if is_leaf(expr) {
            return self.terms.push((factor, expr));
        }
        let inner = uncast(expr);
        self.is_coarse |= is_computed_in_real(expr);
        match call(inner) {
            Some((tag @ (Add | Subtract | TimeDifference), [a, b])) => {
                self.add(factor, a, is_leaf);
                self.add(if tag == Add { factor } else { -factor }, b, is_leaf);
            }
            Some((TimeField, [unit, interval]))
                if matches!(unit.as_const(), Some(Value::Text(unit)) if unit.eq_ignore_ascii_case("epoch"))
                    && matches!(call(interval), Some((TimeDifference, _))) =>
            {
                self.add(factor * SECONDS_PER_MICROSECOND, interval, is_leaf);
            }
            _ => match scaled(inner).filter(|(scale, _)| (factor * scale).is_normal()) {
                Some((scale, operand)) => self.add(factor * scale, operand, is_leaf),
                None => self.terms.push((factor, inner)),
            },
        }
    }
}

/// Whether the call under its casts, or one of those, gives a `real`.
pub(crate) fn is_computed_in_real(expr: &Expr) -> bool {
    match &expr.unlabelled().kind {
        ExprKind::Call(call) => {
            expr.ty == Type::Float4 || is_cast(expr.unlabelled()) && is_computed_in_real(&call.arguments[0])
        }
        _ => false,
    }
}

/// The factor and the operand of a multiplication by a constant, however it is spelled.
pub(crate) fn scaled(expr: &Expr) -> Option<(f64, &Expr)> {
    let (factor, operand) = match call(expr)? {
        (FunctionTag::Multiply, [a, b]) => number(a).zip(Some(b)).or_else(|| number(b).zip(Some(a)))?,
        (FunctionTag::Divide, [a, b]) => (1.0 / number(b)?, a),
        (FunctionTag::Radians, [a]) => (1_f64.to_radians(), a),
        (FunctionTag::Degrees, [a]) => (1_f64.to_degrees(), a),
        _ => return None,
    };
    factor.is_normal().then_some((factor, operand))
}

/// A finite constant of a type of numbers.
pub(crate) fn number(expr: &Expr) -> Option<f64> {
    let value = match (uncast(expr).as_const()?, &uncast(expr).ty) {
        (Value::Null, _) => return None,
        (_, ty) if !is_number(ty) => return None,
        (Value::Float(value), _) => *value,
        (Value::Int(value), Type::Int2 | Type::Int4 | Type::Int8) => *value as f64,
        (numeric, ty) => Decimal::from_value(numeric, ty).ok()?.to_string().parse().ok()?,
    };
    value.is_finite().then_some(value)
}

/// The tag and the arguments of the call under an expression's casts.
pub(crate) fn call(expr: &Expr) -> Option<(FunctionTag, &[Expr])> {
    match &uncast(expr).kind {
        ExprKind::Call(call) => Some((call.function.tag?, &call.arguments)),
        _ => None,
    }
}

/// Looks through the casts that lose no more than `real` does.
pub(crate) fn uncast(expr: &Expr) -> &Expr {
    let expr = expr.unlabelled();
    let ExprKind::Call(call) = &expr.kind else { return expr };
    let Some(operand) = call.arguments.first().filter(|_| is_cast(expr)) else { return expr };
    let keeps_value = match (&operand.ty, &expr.ty) {
        (from, Type::Float4 | Type::Float8) => is_number(from),
        (Type::Int2 | Type::Int4 | Type::Int8, Type::Int2 | Type::Int4 | Type::Int8) => true,
        (Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_), Type::Numeric(form)) => {
            !matches!(form, NumericForm::Declared { .. })
        }
        _ => false,
    };
    if keeps_value { uncast(operand) } else { expr }
}

pub(crate) fn is_number(ty: &Type) -> bool {
    matches!(ty, Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_))
}
