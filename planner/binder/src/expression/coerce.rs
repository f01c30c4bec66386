//! Type coercion: giving an expression the type that its context requires.
//!
//! A quoted literal, a NULL and a parameter start with the type `Unknown`. The first coercion of a
//! parameter settles its type for the whole statement.

use seine_functions::{Parameter, Refine, Signature, loosened};
use seine_parser::syntax;
use seine_plan::cast::{self, Context};
use seine_plan::coerce::{common_type, common_type_of};
use seine_plan::{Expr, ExprKind};
use seine_types::{Category, Error, Result, Type, bail, err};

use super::overload::same_type;
use crate::scope::Binder;

/// What to do with the literals of a select list that still have the type `Unknown`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnknownLiterals {
    AsText,
    /// For INSERT and the sides of a set operation, whose consumer types them.
    Keep,
}

impl Binder<'_> {
    /// The name of a type in a message.
    pub(crate) fn type_name(&self, ty: &Type) -> String {
        seine_types::name(&seine_types::unmodified(ty), self.context)
    }

    /// Gives `ty` to a parameter that has no type yet, and leaves anything else alone.
    pub(crate) fn infer_parameter(&mut self, mut expr: Expr, ty: &Type) -> Expr {
        if let (ExprKind::Parameter(index), Type::Unknown, Some(parameters)) =
            (&expr.kind, &expr.ty, &mut self.parameters)
        {
            let settled = &mut parameters[*index];
            if *settled == Type::Unknown {
                *settled = if *ty == Type::Unknown { Type::Text } else { seine_types::unmodified(ty) };
            }
            expr.ty = settled.clone();
            expr.kind = ExprKind::Parameter(self.canonical_probe(*index, &expr.ty));
        }
        expr
    }

    /// Casts to exactly `ty`, by the rules for implicit and assignment casts.
    pub(crate) fn cast(&mut self, expr: Expr, ty: &Type) -> Result<Expr> {
        let expr = self.infer_parameter(expr, ty);
        if expr.ty == *ty {
            return Ok(expr);
        }
        if let Some(named) = self.stored_relation_literal(&expr, ty)? {
            return Ok(named);
        }
        cast::cast(expr, ty, false, self.context)
    }

    /// Casts an expression of unknown type to text, and leaves any other as it is.
    pub(crate) fn unknown_as_text(&mut self, expr: Expr) -> Result<Expr> {
        let expr = self.infer_parameter(expr, &Type::Text);
        if expr.ty == Type::Unknown { self.cast(expr, &Type::Text) } else { Ok(expr) }
    }

    /// Casts as an assignment does. `mismatch` words the error from the wanted and the found type.
    pub(crate) fn assign(
        &mut self,
        expr: Expr,
        ty: &Type,
        mismatch: impl FnOnce(String, String) -> String,
    ) -> Result<Expr> {
        let expr = self.infer_parameter(expr, ty);
        if expr.ty == Type::Unknown
            || same_type(&expr.ty, ty)
            || cast::context(&expr.ty, ty).is_some_and(|context| context <= Context::Assignment)
        {
            return self.cast(expr, ty);
        }
        bail!(DATATYPE_MISMATCH, "{}", mismatch(self.type_name(ty), self.type_name(&expr.ty)))
    }

    /// Binds the argument of a construct that takes one type, such as LIMIT.
    pub(crate) fn argument_of(&mut self, construct: &str, expr: &syntax::Expr, ty: &Type) -> Result<Expr> {
        let bound = self.expr(expr)?;
        self.assign(bound, ty, |wanted, found| {
            format!("argument of {construct} must be type {wanted}, not type {found}")
        })
        .map_err(|error| error.at(start_of(expr)))
    }

    pub(crate) fn condition(&mut self, construct: &str, expr: &syntax::Expr) -> Result<Expr> {
        self.argument_of(construct, expr, &Type::Bool)
    }

    /// Casts expressions to their common type, and gives it. `written` finds one's syntax, for an error.
    pub(crate) fn coerce_to_common_type<'e>(
        &mut self,
        exprs: &mut [&mut Expr],
        construct: &str,
        written: impl Fn(usize) -> Option<&'e syntax::Expr>,
    ) -> Result<Type> {
        let blame = |error: Error, culprit: Option<usize>| match culprit.and_then(&written) {
            Some(culprit) => error.at(start_of(culprit)),
            None => error,
        };
        type_null_fields(exprs);
        let ty =
            common_type_of(exprs.iter().map(|expr| &**expr), construct, self.context).map_err(|error| {
                let categories = exprs.iter().map(|expr| seine_types::category(&expr.ty)).enumerate();
                let mut known = categories.filter(|(_, category)| *category != Category::Unknown);
                let first = known.next().map(|(_, category)| category);
                blame(error, known.find(|(_, category)| Some(*category) != first).map(|(i, _)| i))
            })?;
        for (i, expr) in exprs.iter_mut().enumerate() {
            **expr = self.cast(expr.take(), &ty).map_err(|error| blame(error, Some(i)))?;
        }
        Ok(ty)
    }

    /// Refuses a type that cannot be grouped or sorted. `operator` is "equality" or "ordering".
    pub(crate) fn require_comparable(&self, ty: &Type, operator: &str) -> Result<()> {
        if seine_functions::has_keys(ty) {
            return Ok(());
        }
        bail!(UNDEFINED_FUNCTION, "could not identify an {operator} operator for type {}", self.type_name(ty))
    }

    /// Casts a call's arguments to its overload's parameter types, resolving polymorphic ones, and returns
    /// the result type.
    pub(crate) fn coerce_arguments(
        &mut self,
        signature: &Signature,
        refine: Option<Refine>,
        arguments: &mut [Expr],
    ) -> Result<Type> {
        use Parameter::*;
        let parameter = |i: usize| &signature.parameters[i.min(signature.parameters.len() - 1)];
        let mut elements = Vec::new();
        let mut compatibles = Vec::new();
        for (i, argument) in arguments.iter().enumerate().filter(|(_, argument)| argument.ty != Type::Unknown)
        {
            match parameter(i) {
                AnyElement | AnyNonArray | AnyEnum => elements.push(&argument.ty),
                AnyArray => elements.extend(argument.ty.element()),
                AnyCompatible => compatibles.push(&argument.ty),
                AnyCompatibleArray => compatibles.extend(argument.ty.element()),
                Exact(_) | Any | AnyRecord => {}
            }
        }
        // An untyped literal may have more digits than the other arguments' fixed scale would keep.
        let has_unread = arguments.iter().enumerate().any(|(i, argument)| {
            argument.ty == Type::Unknown
                && argument.as_const().is_none_or(|value| !value.is_null())
                && !matches!(parameter(i), Exact(_) | Any)
        });
        let widened = if has_unread { seine_types::unmodified } else { loosened };
        let blend = |types: &[&Type]| match types {
            [] => Ok(None),
            [only] => Ok(Some(widened(only))),
            _ => common_type(types.iter().copied(), "argument", self.context).map(|ty| Some(widened(&ty))),
        };
        let element = blend(&elements)?;
        let compatible = blend(&compatibles)?.unwrap_or(Type::Text);
        let undetermined =
            || err!(DATATYPE_MISMATCH, "could not determine polymorphic type because input has type unknown");
        let concrete = |parameter: &Parameter| -> Result<Type> {
            match parameter {
                Exact(ty) => Ok(ty.clone()),
                AnyElement | AnyNonArray | AnyEnum => element.clone().ok_or_else(undetermined),
                AnyArray => array_of(element.clone().ok_or_else(undetermined)?),
                AnyCompatible => Ok(compatible.clone()),
                AnyCompatibleArray => array_of(compatible.clone()),
                Any => Ok(Type::Text),
                AnyRecord => Ok(Type::Record([].into())),
            }
        };
        for (i, argument) in arguments.iter_mut().enumerate() {
            let wanted = concrete(parameter(i))?;
            let given = self.infer_parameter(argument.take(), &wanted);
            *argument = match parameter(i) {
                AnyNonArray if given.ty == Type::Unknown && wanted.element().is_some() => {
                    self.unknown_as_text(given)?
                }
                Any | AnyRecord => self.unknown_as_text(given)?,
                Exact(Type::Numeric(_)) if refine.is_some() => cast::convert(given, &wanted, self.context)?,
                // A vector keeps its type, which is what tells that its subscripts start at 0.
                AnyArray | AnyCompatibleArray
                    if is_zero_based(&given.ty) && given.ty.element() == wanted.element() =>
                {
                    given
                }
                _ if loosened(&given.ty) == wanted => given,
                _ => self.cast(given, &wanted)?,
            };
        }
        let declared = concrete(&signature.result)?;
        match refine {
            Some(refine) => refine(&arguments.iter().map(cast::argument_info).collect::<Vec<_>>(), declared),
            None => Ok(declared),
        }
    }
}

/// Gives each NULL in a `ROW(...)` the type that its field has in the other rows, in place of text.
pub(crate) fn type_null_fields(rows: &mut [&mut Expr]) {
    let Some(Type::Record(first)) = rows.iter().map(|row| &row.ty).find(|ty| **ty != Type::Unknown) else {
        return;
    };
    for position in 0..first.len() {
        let field_type = |row: &&mut Expr| match &row.ty {
            Type::Record(fields) => {
                fields.get(position).map(|(_, ty)| ty.clone()).filter(|ty| *ty != Type::Text)
            }
            _ => None,
        };
        let Some(ty) = rows.iter().find_map(field_type) else { continue };
        for row in rows.iter_mut() {
            if let (ExprKind::Record(values), Type::Record(fields)) = (&mut row.kind, &mut row.ty)
                && values.get(position) == Some(&Expr::null(Type::Text))
            {
                values[position] = Expr::null(ty.clone());
                let retyped =
                    fields.iter().zip(values).map(|((name, _), value)| (name.clone(), value.ty.clone()));
                *fields = retyped.collect();
            }
        }
    }
}

/// Whether it is one of the catalogs' vectors, even if that was cast to an array.
pub(crate) fn is_zero_based(ty: &Type) -> bool {
    matches!(ty, Type::Int2Vector | Type::OidVector | Type::ZeroBasedArray(_))
}

pub(crate) fn array_of(element: Type) -> Result<Type> {
    if matches!(element, Type::Array(_) | Type::ZeroBasedArray(_)) {
        bail!(FEATURE_NOT_SUPPORTED, "multidimensional arrays are not supported");
    }
    Ok(Type::array_of(element))
}

/// Where an expression's text begins, which is where an error about all of it points.
pub(crate) fn start_of(expr: &syntax::Expr) -> usize {
    use syntax::ExprKind::*;
    match &expr.kind {
        Operator { left: Some(first), .. }
        | Is { value: first, .. }
        | IsDistinct { left: first, .. }
        | Between { value: first, .. }
        | InList { value: first, .. }
        | QuantifiedArray { left: first, .. }
        | QuantifiedQuery { left: first, .. }
        | Cast(first, _)
        | Collate(first, _)
        | Subscript(first, _) => start_of(first).min(expr.position),
        And(terms) | Or(terms) => terms.first().map_or(expr.position, start_of),
        _ => expr.position,
    }
}

/// Points an error in a literal's text at that literal, where it is the only one among `operands`.
pub(crate) fn at_literal<'a>(error: Error, operands: impl IntoIterator<Item = &'a syntax::Expr>) -> Error {
    let is_literal =
        |expr: &&syntax::Expr| matches!(expr.kind, syntax::ExprKind::Literal(syntax::Literal::String(_)));
    let mut literals = operands.into_iter().filter(is_literal);
    match (literals.next(), literals.next()) {
        (Some(literal), None) if error.state().code().starts_with("22") => error.at(literal.position),
        _ => error,
    }
}
