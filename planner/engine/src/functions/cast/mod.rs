//! Casts: which exist, where each may happen unasked, and how one enters an expression.
//!
//! A cast between types with the same bits is a `Relabel`, which costs nothing and hides no column
//! from its index. Any other is a call of one function, whose kernel goes by the two types.

mod kernel;
mod number;

use std::sync::LazyLock;

use seine_storage::types::{NumericForm, RegKind, Type, Value};
use seine_storage::{Result, bail};

use super::{Body, Function, Invocation, Operand, Volatility};
use crate::env::Env;
use crate::plan::{Call, Expr, ExprKind};

use crate::types::{self, Decimal, unmodified};

/// Where a cast may happen. Each allows those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Context {
    Implicit,
    Assignment,
    Explicit,
}

/// The place of a number's type in the order in which numbers widen unasked.
pub(super) fn number_rank(ty: &Type) -> Option<u8> {
    Some(match ty {
        Type::Int2 => 0,
        Type::Int4 => 1,
        Type::Int8 => 2,
        Type::Numeric(_) => 3,
        Type::Float4 => 4,
        Type::Float8 => 5,
        _ => return None,
    })
}

pub(super) fn is_integer(ty: &Type) -> bool {
    matches!(ty, Type::Int2 | Type::Int4 | Type::Int8)
}

fn is_string(ty: &Type) -> bool {
    matches!(ty, Type::Text | Type::Varchar(_) | Type::Char(_) | Type::Name)
}

/// The most permissive context of the cast, if there is one. Modifiers play no part.
pub(crate) fn context(from: &Type, to: &Type) -> Option<Context> {
    use Context::{Assignment, Explicit, Implicit};
    use Type::*;
    if let (Some(from), Some(to)) = (number_rank(from), number_rank(to)) {
        return Some(if from <= to { Implicit } else { Assignment });
    }
    Some(match (from, to) {
        (Unknown, _) => Implicit,
        (Record(_), Record(to)) if to.is_empty() => Implicit,
        (Record(from), Record(to)) if from.len() == to.len() => {
            let mut fields = from.iter().zip(to.iter());
            fields.try_fold(Implicit, |most, ((_, from), (_, to))| Some(most.max(context(from, to)?)))?
        }
        (_, Array(to)) if let Some(from) = from.element() => context(from, to)?,
        _ if unmodified(from) == unmodified(to) => Implicit,
        _ if let Some(context) = super::geometry::cast::context(from, to) => context,
        (Int2 | Int4 | Int8 | Oid, Oid | Reg(_)) | (Reg(_), Oid) => Implicit,
        (Reg(RegKind::Proc), Reg(RegKind::Procedure)) | (Reg(RegKind::Procedure), Reg(RegKind::Proc)) => {
            Implicit
        }
        (Text | Varchar(_), Reg(RegKind::Class)) | (Name | SingleChar, Text) => Implicit,
        (Text | Varchar(_) | Char(_), to) if is_string(to) => Implicit,
        (Date, Timestamp(_) | TimestampTz(_)) | (Timestamp(_), TimestampTz(_)) | (Time(_), Interval(_)) => {
            Implicit
        }
        (Timestamp(_) | TimestampTz(_), Date | Time(_) | Timestamp(_)) | (Interval(_), Time(_)) => Assignment,
        (Oid | Reg(_), Int4 | Int8) | (Json, Jsonb) | (Jsonb, Json) => Assignment,
        (Text | Varchar(_) | Char(_), SingleChar) => Assignment,
        (_, to) if is_string(to) => Assignment,
        (Int4, Bool | SingleChar) | (Bool | SingleChar, Int4) => Explicit,
        (Jsonb, to) if *to == Bool || number_rank(to).is_some() => Explicit,
        (from, _) if is_string(from) => Explicit,
        _ => return None,
    })
}

/// Gives an expression of exactly the type `to`, or 42846. Only an `explicit` cast cuts text short.
/// An immutable cast of a constant is made at once. A cast is a `Relabel`, or a `Call` for which `is_cast` holds.
pub(crate) fn cast(expr: Expr, to: &Type, explicit: bool, env: &Env) -> Result<Expr> {
    if expr.ty == *to {
        return Ok(expr);
    }
    if context(&expr.ty, to).is_none() {
        let (from, to) = (types::bare_name(&expr.ty, env), types::bare_name(to, env));
        bail!(CANNOT_COERCE, "cannot cast type {from} to {to}");
    }
    match (expr.kind, expr.ty, to) {
        (ExprKind::Const(Value::Null), ..) => Ok(Expr::null(to.clone())),
        (kind, ty @ Type::Record(_), Type::Record(fields)) if fields.is_empty() => Ok(Expr { kind, ty }),
        (ExprKind::Const(Value::Text(text)), Type::Unknown, _) => {
            // An interval's fields say what a bare number in its text counts.
            let bare = if let Type::Interval(_) = to { to.clone() } else { unmodified(to) };
            cast(Expr::constant(types::parse_text(&text, &bare, env)?, bare), to, explicit, env)
        }
        (kind @ ExprKind::Parameter(_), Type::Unknown, _) => {
            cast(Expr { kind, ty: unmodified(to) }, to, explicit, env)
        }
        (ExprKind::Record(items), _, Type::Record(fields)) => {
            let items =
                items.into_iter().zip(fields.iter()).map(|(item, (_, ty))| cast(item, ty, explicit, env));
            Ok(Expr { kind: ExprKind::Record(items.collect::<Result<_>>()?), ty: to.clone() })
        }
        (kind, ty, _) => Ok(folded(apply(Expr { kind, ty }, to, explicit), env)),
    }
}

/// A cast that is known to exist, of an expression that has a type.
pub(crate) fn known(expr: Expr, to: &Type) -> Expr {
    apply(expr, to, false)
}

fn apply(expr: Expr, to: &Type, explicit: bool) -> Expr {
    let ty = to.clone();
    if !keeps_bits(&expr.ty, to) {
        let cuts = explicit && types::modifier(to) >= 0;
        let function = &FUNCTIONS[usize::from(is_stable(&expr.ty, to))][usize::from(cuts)];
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

/// The casts: immutable and stable, and of each, one that refuses to cut text and one that cuts it.
static FUNCTIONS: LazyLock<[[Function; 2]; 2]> = LazyLock::new(|| {
    [Volatility::Immutable, Volatility::Stable].map(|volatility| {
        [false, true].map(|explicit| {
            let body = Body::Scalar(Box::new(move |call| kernel::run(call, explicit)));
            Function { volatility, ..Function::new("cast", "any -> any", body) }
        })
    })
});

/// The functions that casts call, which the table of functions does not list.
pub(crate) fn unlisted_functions() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().flatten()
}

/// Whether this is a call that `cast` made; its first argument is the operand.
pub(crate) fn is_cast(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call) if FUNCTIONS.as_flattened().contains(call.function))
}

/// Whether every value of `from` is already the right value of `to`.
fn keeps_bits(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        _ if from == to => true,
        (
            Text | Varchar(_) | Name | SingleChar | Json | Jsonb | Unknown,
            Text | Varchar(None) | Char(None),
        ) => true,
        (Char(_), Char(None)) | (Jsonb, Json) => true,
        (Interval(_), Interval(None)) => true,
        (Varchar(Some(from)), Varchar(Some(to))) => from <= to,
        (Time(_), Time(None)) | (Timestamp(_), Timestamp(None)) | (TimestampTz(_), TimestampTz(None)) => true,
        (Geometry(_) | Geography(_), Geometry(None)) | (Geography(_), Geography(None)) => true,
        (Oid | Reg(_), Oid | Reg(_) | Int8) => true,
        (Numeric(_), Numeric(NumericForm::Free | NumericForm::Scaled(_))) => from.layout() == to.layout(),
        (Record(from), Record(to)) => {
            from.iter().zip(to.iter()).all(|((_, from), (_, to))| keeps_bits(from, to))
        }
        (_, Array(to) | ZeroBasedArray(to)) => from.element().is_some_and(|from| keeps_bits(from, to)),
        _ => false,
    }
}

/// Whether the result depends on the session's settings or the catalog.
fn is_stable(from: &Type, to: &Type) -> bool {
    use Type::*;
    let text_varies = |ty: &Type| {
        matches!(
            ty,
            Date | Time(_)
                | Timestamp(_)
                | TimestampTz(_)
                | Interval(_)
                | Reg(_)
                | Enum(_)
                | Array(_)
                | Record(_)
        )
    };
    match (from, to) {
        (Record(from), Record(to)) => {
            from.iter().zip(to.iter()).any(|((_, from), (_, to))| is_stable(from, to))
        }
        (_, Array(to)) if let Some(from) = from.element() => is_stable(from, to),
        (TimestampTz(_), TimestampTz(_)) => false,
        (TimestampTz(_), _) | (_, TimestampTz(_)) => true,
        _ => is_string(from) && text_varies(to) || is_string(to) && text_varies(from),
    }
}

/// An immutable call on constants as a constant, whose size a `refine` step can then see. One that
/// fails is left as it is, since it may be in a branch that no row takes.
fn folded(expr: Expr, env: &Env) -> Expr {
    let value = || {
        let ExprKind::Call(Call { function, arguments }) = &expr.kind else { return None };
        let (Body::Scalar(kernel), Volatility::Immutable) = (&function.body, function.volatility) else {
            return None;
        };
        let operand = |argument: &Expr| argument.as_const()?.to_array(&argument.ty.layout()).ok();
        let operands: Vec<_> =
            arguments.iter().map(|a| operand(a).map(Operand::constant)).collect::<Option<_>>()?;
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let call = Invocation { arguments: &operands, types: &types, result: &expr.ty, rows: 1, env };
        Value::at(&kernel(&call).ok()?, 0).ok()
    };
    match value() {
        Some(value) => Expr::constant(value, expr.ty),
        None => expr,
    }
}

/// Like an implicit `cast`, but ignores `to`'s modifier, and leaves or makes a numeric in its own
/// form. It is how to pass an argument to a function that has a `refine` step.
pub(crate) fn convert(expr: Expr, to: &Type, env: &Env) -> Result<Expr> {
    let to = unmodified(to);
    match (&expr.ty, expr.as_const()) {
        (from, _) if unmodified(from) == to => Ok(expr),
        (from, _) if to == Type::NUMERIC && is_integer(from) => {
            cast(expr, &Type::Numeric(NumericForm::Scaled(0)), false, env)
        }
        (Type::Unknown, Some(Value::Text(text))) if to == Type::NUMERIC => numeric_constant(text),
        _ => cast(expr, &to, false, env),
    }
}

/// A number as written in SQL, perhaps with a minus sign: an int4, int8 or numeric constant.
pub(crate) fn number_literal(text: &str) -> Result<Expr> {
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
