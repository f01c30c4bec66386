//! Brings values of different types together: in one column, or on the two sides of a comparison.

use seine_functions::cast::{is_integer, number_rank};
use seine_functions::{fixed_shape, has_keys, loosened};
use seine_types::{
    DECIMAL_DIGITS, Error, EvalContext, NumericForm, Result, Type, bail, bare_name, category, err,
    is_preferred, unmodified,
};

use crate::Expr;
use crate::cast::{self, Context, cast};

/// The type that all of these can be `cast` to, as for CASE, UNION, VALUES or ARRAY, which `construct`
/// names in the error (42804). It is text if all are unknown.
pub fn common_type<'a>(
    types: impl IntoIterator<Item = &'a Type>,
    construct: &str,
    context: &EvalContext,
) -> Result<Type> {
    unify(&types.into_iter().collect::<Vec<_>>(), construct, context)
}

/// As `common_type`, but a bare NULL does not cost a numeric its fixed scale, as other unknowns must.
pub fn common_type_of<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    construct: &str,
    context: &EvalContext,
) -> Result<Type> {
    let is_bare_null =
        |expr: &&Expr| expr.ty == Type::Unknown && expr.as_const().is_some_and(|v| v.is_null());
    let (nulls, others): (Vec<_>, Vec<_>) = exprs.into_iter().partition(is_bare_null);
    let ty = common_type(others.iter().map(|expr| &expr.ty), construct, context)?;

    Ok(if nulls.is_empty() { ty } else { loosened(&ty) })
}

fn unify(types: &[&Type], construct: &str, context: &EvalContext) -> Result<Type> {
    let known = || types.iter().copied().filter(|ty| **ty != Type::Unknown);
    let Some(mut chosen) = known().next() else { return Ok(Type::Text) };
    if types.iter().all(|ty| *ty == chosen) {
        return Ok(chosen.clone());
    }
    let implicit = |from: &Type, to: &Type| cast::context(from, to) == Some(Context::Implicit);
    let mismatch = |a: &Type, b: &Type| {
        err!(
            DATATYPE_MISMATCH,
            "{construct} types {} and {} cannot be matched",
            bare_name(a, context),
            bare_name(b, context)
        )
    };
    for ty in known() {
        if category(ty) != category(chosen) {
            return Err(mismatch(chosen, ty));
        }
        if !is_preferred(chosen) && implicit(chosen, ty) && !implicit(ty, chosen) {
            chosen = ty;
        }
    }
    if let Type::Record(fields) = chosen {
        let unified = fields.iter().enumerate().map(|(position, (name, _))| {
            let field_types = known().map(|ty| match ty {
                Type::Record(others) if others.len() == fields.len() => Ok(&others[position].1),
                _ => Err(mismatch(chosen, ty)),
            });
            Ok((name.clone(), unify(&field_types.collect::<Result<Vec<_>>>()?, construct, context)?))
        });
        return Ok(Type::Record(unified.collect::<Result<_>>()?));
    }
    if let Some(ty) = known().find(|ty| !implicit(ty, chosen)) {
        let from = bare_name(ty, context);
        let to = bare_name(chosen, context);
        bail!(CANNOT_COERCE, "{construct} could not convert type {from} to {to}");
    }
    Ok(match chosen {
        Type::Numeric(_) => {
            // Each value keeps its own scale, which a Decimal128 can do only if all have the same.
            let mut scales = types.iter().map(|ty| fixed_shape(ty).map(|(scale, _)| scale));
            let first = scales.next();
            if scales.all(|scale| Some(scale) == first) {
                common_numeric(types.iter().copied())
            } else {
                Type::NUMERIC
            }
        }
        Type::Array(_) | Type::ZeroBasedArray(_) => {
            let elements: Vec<_> = types.iter().map(|ty| ty.element().unwrap_or(&Type::Unknown)).collect();
            Type::array_of(unify(&elements, construct, context)?)
        }
        other => unmodified(other),
    })
}

/// One numeric form that holds every value of these integer and numeric types, at the greatest scale.
fn common_numeric<'a>(types: impl IntoIterator<Item = &'a Type>) -> Type {
    let widest = types.into_iter().try_fold((0, 0), |(scale, whole), ty| {
        fixed_shape(ty).map(|(own_scale, own_whole)| (own_scale.max(scale), own_whole.max(whole)))
    });
    match widest {
        Some((scale, whole)) if i32::from(scale) + whole <= DECIMAL_DIGITS.into() => {
            Type::Numeric(NumericForm::Scaled(scale))
        }
        _ => Type::NUMERIC,
    }
}

/// The type in which PostgreSQL's operators would compare these two, if any would.
fn comparison_type(left: &Type, right: &Type) -> Option<Type> {
    use Type::*;
    let either = |test: fn(&Type) -> bool| test(left) || test(right);
    let both = |test: fn(&Type) -> bool| test(left) && test(right);
    let ty = match (left, right) {
        (Unknown, Unknown) => Text,
        (Unknown, Reg(_)) | (Reg(_), Unknown) => Oid,
        (Unknown, Varchar(_)) | (Varchar(_), Unknown) => Text,
        (Unknown, other) | (other, Unknown) => unmodified(other),
        _ if both(|ty| is_integer(ty) || matches!(ty, Numeric(_)))
            && either(|ty| matches!(ty, Numeric(_))) =>
        {
            common_numeric([left, right])
        }
        (Record(left), Record(right)) if left.len() == right.len() => {
            let pairs = left.iter().zip(right.iter());
            Record(
                pairs
                    .map(|((name, a), (_, b))| Some((name.clone(), comparison_type(a, b)?)))
                    .collect::<Option<_>>()?,
            )
        }
        _ if let (Some(a), Some(b)) = (left.element(), right.element()) => {
            let alike = unmodified(a) == unmodified(b) || matches!((a, b), (Record(_), Record(_)));
            let element = if a == b { loosened(a) } else { comparison_type(a, b)? };
            alike.then(|| Type::array_of(element))?
        }
        _ if unmodified(left) == unmodified(right) => unmodified(left),
        _ if both(is_integer) => if number_rank(left) < number_rank(right) { right } else { left }.clone(),
        _ if both(|ty| number_rank(ty).is_some()) => Float8,
        _ if both(|ty| is_integer(ty) || matches!(ty, Oid | Reg(_))) => Oid,
        (Char(_), Varchar(_)) | (Varchar(_), Char(_)) => Char(None),
        _ if both(|ty| matches!(ty, Text | Varchar(_) | Char(_) | Name | SingleChar)) => Text,
        _ if both(|ty| matches!(ty, Date | Timestamp(_))) => Timestamp(None),
        _ if both(|ty| matches!(ty, Date | Timestamp(_) | TimestampTz(_))) => TimestampTz(None),
        _ if both(|ty| matches!(ty, Time(_) | Interval(_))) => Interval(None),
        _ => return None,
    };
    has_keys(&ty).then_some(ty)
}

fn no_operator(left: &Type, symbol: &str, right: &Type, context: &EvalContext) -> Error {
    let left = bare_name(left, context);
    let right = bare_name(right, context);
    err!(UNDEFINED_FUNCTION, "operator does not exist: {left} {symbol} {right}").hint(
        "No operator matches the given name and argument types. You might need to add explicit type casts.",
    )
}

/// Casts an operand of a comparison, unless only its modifier differs.
fn as_operand(expr: Expr, ty: &Type, context: &EvalContext) -> Result<Expr> {
    if loosened(&expr.ty) == *ty { Ok(expr) } else { cast(expr, ty, false, context) }
}

/// Operands for `Compare`, or 42883 naming `symbol`.
pub fn comparable(left: Expr, right: Expr, symbol: &str, context: &EvalContext) -> Result<(Expr, Expr)> {
    let ty = comparison_type(&left.ty, &right.ty)
        .ok_or_else(|| no_operator(&left.ty, symbol, &right.ty, context))?;
    Ok((as_operand(left, &ty, context)?, as_operand(right, &ty, context)?))
}

/// As `comparable`, for `value IN (items)`.
pub fn comparable_list(
    value: Expr,
    mut items: Vec<Expr>,
    context: &EvalContext,
) -> Result<(Expr, Vec<Expr>)> {
    // As in PostgreSQL, several items first take the type that they have in common with the value.
    if items.len() > 1
        && let Ok(shared) =
            common_type(std::iter::once(&value).chain(&items).map(|expr| &expr.ty), "IN", context)
    {
        items = items.into_iter().map(|item| cast::convert(item, &shared, context)).collect::<Result<_>>()?;
    }
    let mut ty = value.ty.clone();
    for item in &items {
        ty = comparison_type(&ty, &item.ty).ok_or_else(|| no_operator(&value.ty, "=", &item.ty, context))?;
    }
    let items = items.into_iter().map(|item| as_operand(item, &ty, context)).collect::<Result<_>>()?;
    Ok((as_operand(value, &ty, context)?, items))
}

/// As `comparable`, for `value op ANY (array)`. The array may be unknown.
pub fn comparable_array(
    value: Expr,
    array: Expr,
    symbol: &str,
    context: &EvalContext,
) -> Result<(Expr, Expr)> {
    let element = match &array.ty {
        Type::Unknown => &Type::Unknown,
        other => other
            .element()
            .ok_or_else(|| err!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side"))?,
    };
    let ty = comparison_type(&value.ty, element)
        .ok_or_else(|| no_operator(&value.ty, symbol, element, context))?;
    if ty.element().is_some() {
        bail!(UNDEFINED_OBJECT, "could not find array type for data type {}", bare_name(&ty, context));
    }
    let array = as_operand(array, &Type::array_of(ty.clone()), context)?;
    Ok((as_operand(value, &ty, context)?, array))
}
