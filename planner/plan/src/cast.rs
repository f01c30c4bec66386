//! How a cast enters an expression.

use seine_functions::cast::{is_cast_function, is_integer, keeps_bits};
use seine_functions::{ArgumentInfo, Body, Invocation, Operand, Volatility};
use seine_types::{Decimal, EvalContext, NumericForm, Result, Type, Value, bail, unmodified};

pub use seine_functions::cast::{Context, context};

use crate::{Call, Expr, ExprKind};

/// Gives an expression of exactly the type `to`, or 42846. Only an `explicit` cast cuts text short.
/// An immutable cast of a constant is made at once. A cast is a `Relabel`, or a `Call` for which `is_cast` holds.
pub fn cast(expr: Expr, to: &Type, explicit: bool, context: &EvalContext) -> Result<Expr> {
    if expr.ty == *to {
        return Ok(expr);
    }
    if self::context(&expr.ty, to).is_none() {
        let from = seine_types::bare_name(&expr.ty, context);
        let to = seine_types::bare_name(to, context);
        bail!(CANNOT_COERCE, "cannot cast type {from} to {to}");
    }
    match (expr.kind, expr.ty, to) {
        (ExprKind::Const(Value::Null), ..) => Ok(Expr::null(to.clone())),
        (kind, ty @ Type::Record(_), Type::Record(fields)) if fields.is_empty() => Ok(Expr { kind, ty }),
        (ExprKind::Const(Value::Text(text)), Type::Unknown, _) => {
            // An interval's fields say what a bare number in its text counts.
            let bare = if let Type::Interval(_) = to { to.clone() } else { unmodified(to) };
            cast(Expr::constant(seine_types::parse_text(&text, &bare, context)?, bare), to, explicit, context)
        }
        (kind @ ExprKind::Parameter(_), Type::Unknown, _) => {
            cast(Expr { kind, ty: unmodified(to) }, to, explicit, context)
        }
        (ExprKind::Record(items), _, Type::Record(fields)) => {
            let items =
                items.into_iter().zip(fields.iter()).map(|(item, (_, ty))| cast(item, ty, explicit, context));
            Ok(Expr { kind: ExprKind::Record(items.collect::<Result<_>>()?), ty: to.clone() })
        }
        (kind, ty, _) => Ok(folded(apply(Expr { kind, ty }, to, explicit), context)),
    }
}

/// A cast that is known to exist, of an expression that has a type.
pub fn known(expr: Expr, to: &Type) -> Expr {
    apply(expr, to, false)
}

fn apply(expr: Expr, to: &Type, explicit: bool) -> Expr {
    let ty = to.clone();
    if !keeps_bits(&expr.ty, to) {
        let function = seine_functions::cast::function(&expr.ty, to, explicit);
        return Expr::call(function, vec![expr], ty);
    }
    match expr.kind {
        _ if expr.ty == ty => expr,
        ExprKind::Const(value) => Expr::constant(value, ty),
        ExprKind::Relabel(inner) => apply_label(*inner, ty),
        _ => apply_label(expr, ty),
    }
}

fn apply_label(expr: Expr, ty: Type) -> Expr {
    if expr.ty == ty { expr } else { Expr { kind: ExprKind::Relabel(Box::new(expr)), ty } }
}

/// Whether this is a call that `cast` made; its first argument is the operand.
pub fn is_cast(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call) if is_cast_function(&call.function))
}

/// An immutable call on constants as a constant, whose size a `refine` step can then see. One that
/// fails is left as it is, since it may be in a branch that no row takes.
fn folded(expr: Expr, context: &EvalContext) -> Expr {
    let value = || {
        let ExprKind::Call(Call { function, arguments }) = &expr.kind else { return None };
        let (Body::Scalar(kernel), Volatility::Immutable) = (&function.body, function.volatility) else {
            return None;
        };
        let operand = |argument: &Expr| argument.as_const()?.to_array(&argument.ty.layout()).ok();
        let operands: Vec<_> =
            arguments.iter().map(|a| operand(a).map(Operand::constant)).collect::<Option<_>>()?;
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let call = Invocation { arguments: &operands, types: &types, result: &expr.ty, rows: 1, context };
        Value::at(&kernel(&call).ok()?, 0).ok()
    };
    match value() {
        Some(value) => Expr::constant(value, expr.ty),
        None => expr,
    }
}

/// Like an implicit `cast`, but ignores `to`'s modifier, and leaves or makes a numeric in its own
/// form. It is how to pass an argument to a function that has a `refine` step.
pub fn convert(expr: Expr, to: &Type, context: &EvalContext) -> Result<Expr> {
    let to = unmodified(to);
    match (&expr.ty, expr.as_const()) {
        (from, _) if unmodified(from) == to => Ok(expr),
        (from, _) if to == Type::NUMERIC && is_integer(from) => {
            cast(expr, &Type::Numeric(NumericForm::Scaled(0)), false, context)
        }
        (Type::Unknown, Some(Value::Text(text))) if to == Type::NUMERIC => numeric_constant(text),
        _ => cast(expr, &to, false, context),
    }
}

/// A number as written in SQL, perhaps with a minus sign: an int4, int8 or numeric constant.
pub fn number_literal(text: &str) -> Result<Expr> {
    match text.parse::<i64>() {
        Ok(value) => {
            Ok(Expr::constant(value, if i32::try_from(value).is_ok() { Type::Int4 } else { Type::Int8 }))
        }
        Err(_) => numeric_constant(text),
    }
}

fn numeric_constant(text: &str) -> Result<Expr> {
    let number = Decimal::parse(text)?;
    let ty = number.own_type();
    Ok(Expr::constant(number.to_value(&ty)?, ty))
}

/// What a function's `refine` step may know of this argument.
pub fn argument_info(argument: &Expr) -> ArgumentInfo<'_> {
    let cast_from = match &argument.kind {
        ExprKind::Call(call) if is_cast(argument) => Some(Box::new(argument_info(&call.arguments[0]))),
        _ => None,
    };
    ArgumentInfo { ty: &argument.ty, constant: argument.as_const(), cast_from }
}
