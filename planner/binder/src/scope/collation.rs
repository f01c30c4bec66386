//! Derives each expression's collation, by the rules of PostgreSQL's manual ("Collation Support").
//!
//! Every supported collation sorts alike, so plans carry none. A collation only picks the locale variant of a
//! function such as `lower`, and is recorded for a new column. Each bound expression pushes its
//! [`Derivation`] onto its level's `operands`, where the enclosing expression finds it.

use std::sync::Arc;

use seine_functions::{FunctionHandle, Parameter};
use seine_parser::syntax::{self, ExprKind, QualifiedName};
use seine_plan::{Expr, QueryContext};
use seine_tables::catalog;
use seine_types::collation::{self, Collation};
use seine_types::{Error, Result, Type, Value, bail, err, quote_identifier};

use super::{Binder, BoundQuery, Column};
use crate::type_names::{relation_of, resolve_collation};

/// An expression's collation, and its strength.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Derivation {
    /// Nothing but its type gives it one.
    #[default]
    None,
    /// From a column or a type.
    Implicit(Collation),
    /// Two different implicit collations were combined. That is an error only where a collation is needed.
    Conflict(Collation, Collation),
    /// From COLLATE.
    Explicit(Collation),
    /// Those of the fields of a record, or of an array of records.
    Fields(Arc<[(String, Derivation)]>),
}

impl Derivation {
    pub(crate) fn of_stored(column: &catalog::Column) -> Self {
        column.effective_collation().map_or(Self::None, Self::Implicit)
    }

    pub(crate) fn of_fields(columns: &[Column]) -> Self {
        Self::Fields(columns.iter().map(|column| (column.name.clone(), column.derivation())).collect())
    }

    /// Explicit beats implicit, and any other implicit collation beats the default.
    pub(crate) fn combine(operands: impl IntoIterator<Item = Self>) -> Result<Self> {
        use Derivation::*;
        operands.into_iter().try_fold(None, |left, right| {
            Ok(match (left, right) {
                (Explicit(left), Explicit(right)) if left != right => {
                    return Err(mismatch("explicit", left, right));
                }
                (only, None) | (None | Fields(_), only) | (only, Fields(_)) => only,
                (stronger @ Explicit(_), _) | (_, stronger @ Explicit(_)) => stronger,
                (conflict @ Conflict(..), _) | (_, conflict @ Conflict(..)) => conflict,
                (Implicit(Collation::Default), other) | (other, Implicit(Collation::Default)) => other,
                (Implicit(left), Implicit(right)) if left == right => Implicit(left),
                (Implicit(left), Implicit(right)) => Conflict(left, right),
            })
        })
    }

    /// What a result of this type keeps of the derivation of its operands.
    pub(crate) fn for_type(self, ty: &Type) -> Self {
        match (self, collation::of_type(ty)) {
            (Self::None | Self::Fields(_), Some(own)) => Self::Implicit(own),
            (kept, Some(_)) => kept,
            (kept @ Self::Fields(_), None) if contains_records(ty) => kept,
            (kept, None) if *ty == Type::Unknown => kept,
            _ => Self::None,
        }
    }

    /// COLLATE does not reach out of a subquery or a field, except as the column's collation.
    pub(crate) fn implicit(self) -> Self {
        if let Self::Explicit(collation) = self { Self::Implicit(collation) } else { self }
    }

    pub(crate) fn field(&self, name: &str) -> Self {
        let Self::Fields(fields) = self else { return Self::None };
        fields.iter().find(|(field, _)| field == name).map_or(Self::None, |(_, own)| own.clone().implicit())
    }

    pub(crate) fn collation(&self) -> Option<Collation> {
        match self {
            Self::Implicit(collation) | Self::Explicit(collation) => Some(*collation),
            Self::None | Self::Conflict(..) | Self::Fields(_) => None,
        }
    }

    /// The collation that a function or an operator works under.
    fn require(&self, user: &str) -> Result<Collation> {
        if let Self::Conflict(..) = self {
            return Err(indeterminate(&format!("could not determine which collation to use for {user}")));
        }
        Ok(self.collation().unwrap_or(Collation::Default))
    }
}

fn contains_records(ty: &Type) -> bool {
    matches!(ty.element().unwrap_or(ty), Type::Record(_))
}

fn mismatch(strength: &str, left: Collation, right: Collation) -> Error {
    let [left, right] = [left, right].map(collation::name);
    err!(COLLATION_MISMATCH, "collation mismatch between {strength} collations \"{left}\" and \"{right}\"")
}

pub(crate) fn indeterminate(message: &str) -> Error {
    err!(INDETERMINATE_COLLATION, "{message}").hint("Choose one with a COLLATE clause.")
}

impl Column {
    pub(crate) fn collated(self, collation: Derivation) -> Self {
        Self { collation, ..self }
    }

    pub(crate) fn derivation(&self) -> Derivation {
        self.collation.clone().for_type(&self.expr.ty)
    }
}

/// The collation of each column of a set operation. If the operation `compares` rows, a conflict is an error.
pub(crate) fn of_set_operation(sides: &[BoundQuery], compares: bool) -> Result<Vec<Derivation>> {
    let of_column = |position: usize| match Derivation::combine(
        sides.iter().map(|side| side.columns[position].derivation()),
    )? {
        Derivation::Conflict(left, right) if compares => Err(mismatch("implicit", left, right)),
        combined => Ok(combined.implicit()),
    };
    (0..sides[0].columns.len()).map(of_column).collect()
}

/// The derivation of an expression of type `ty`, from those of its operands in the order that they were bound.
pub(crate) fn derive(
    expr: &syntax::Expr,
    ty: &Type,
    mut operands: Vec<Derivation>,
    context: &QueryContext,
) -> Result<Derivation> {
    if let Some(relation) = relation_of(ty.element().unwrap_or(ty), context) {
        let fields =
            relation.columns.iter().map(|column| (column.name.clone(), Derivation::of_stored(column)));
        return Ok(Derivation::Fields(fields.collect()));
    }
    let derived = match (&expr.kind, ty) {
        (ExprKind::Row(_), Type::Record(fields)) => {
            Derivation::Fields(fields.iter().map(|(name, _)| name.clone()).zip(operands).collect())
        }
        (ExprKind::Field(_, name), _) => Derivation::combine(operands)?.field(&name.text),
        // An aggregate's ORDER BY and FILTER, and a window, come after the arguments and do not count.
        (ExprKind::Call(call), _) => {
            operands.truncate(call.arguments.len() + if call.within_group { call.order.len() } else { 0 });
            Derivation::combine(operands)?
        }
        // Rows compare a field at a time, and have more than two operands.
        (ExprKind::Operator { name, .. }, Type::Bool) if operands.len() == 2 => {
            let derived = Derivation::combine(operands)?;
            if !context.functions.overloads(name).iter().any(|operator| operator.compares_bytes) {
                derived.require(name)?;
            }
            Derivation::None
        }
        _ if collation::of_type(ty).is_some() || contains_records(ty) || *ty == Type::Unknown => {
            Derivation::combine(operands)?
        }
        _ => Derivation::None,
    };
    Ok(derived.for_type(ty))
}

impl Binder<'_> {
    /// Also gives the derivations of the expressions that `bind` has bound.
    pub(crate) fn with_operands<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Derivation>)> {
        let outer = std::mem::take(&mut self.level.operands);
        let bound = bind(self);
        let operands = std::mem::replace(&mut self.level.operands, outer);
        Ok((bound?, operands))
    }

    pub(crate) fn collate(&mut self, value: &syntax::Expr, name: &QualifiedName) -> Result<Expr> {
        let (value, _) = self.collated_expr(value)?;
        self.level.operands.push(self.explicit_collation(&value.ty, name)?);
        Ok(value)
    }

    /// What `COLLATE name` gives to a value of this type.
    pub(crate) fn explicit_collation(&self, ty: &Type, name: &QualifiedName) -> Result<Derivation> {
        if *ty != Type::Unknown && collation::of_type(ty).is_none() {
            return Err(collation::not_collatable(ty, self.context));
        }
        resolve_collation(name).map(Derivation::Explicit)
    }

    /// The locale variant of a function for the collation of the call that is being bound.
    pub(crate) fn collated_function(&mut self, function: FunctionHandle) -> Result<FunctionHandle> {
        // A literal that is taken as a `name` has that type's collation, and hands it on to the result.
        let gives_text = function.signature.result == Parameter::Exact(Type::Text);
        for (operand, parameter) in self.level.operands.iter_mut().zip(&function.signature.parameters) {
            if gives_text && *parameter == Parameter::Exact(Type::Name) {
                *operand = std::mem::take(operand).for_type(&Type::Name);
            }
        }
        if function.ctype.is_none() {
            return Ok(function);
        }
        let collation = if function.ignores_collation {
            Collation::Default
        } else {
            Derivation::combine(self.level.operands.iter().cloned())?.require(function.name)?
        };
        Ok(self.context.functions.under(function, collation::ctype(collation, self.context)))
    }

    /// `COLLATION FOR (argument)`, where the argument has just been bound.
    pub(crate) fn collation_for(&self, argument: &Expr) -> Result<Expr> {
        if argument.ty != Type::Unknown && collation::of_type(&argument.ty).is_none() {
            return Err(collation::not_collatable(&argument.ty, self.context));
        }
        let derived = self.level.operands.last().and_then(Derivation::collation);
        let name = derived.map(|derived| quote_identifier(collation::name(derived)).to_string());
        Ok(Expr::constant(name.as_deref().map_or(Value::Null, Value::from), Type::Text))
    }
}

/// A recursive CTE's columns have the collations of its first term, which COLLATE in the other cannot change.
pub(crate) fn check_recursive_term(cte: &syntax::Name, columns: &[Column], term: &BoundQuery) -> Result<()> {
    for (number, (column, given)) in (1..).zip(columns.iter().zip(&term.columns)) {
        if let (Some(first), Derivation::Explicit(overall)) =
            (column.derivation().collation(), &given.collation)
            && first != *overall
        {
            let [first, overall] = [first, *overall].map(collation::name);
            bail!(
                COLLATION_MISMATCH,
                "recursive query \"{cte}\" column {number} has collation \"{first}\" in non-recursive term but collation \"{overall}\" overall"
            );
        }
    }
    Ok(())
}
