//! Binds scalar expressions. This file dispatches on the kind of expression, and binds the simple kinds.

mod aggregate;
pub(crate) mod call;
pub(crate) mod coerce;
mod compare;
pub(crate) mod composite;
pub(crate) mod equivalence;
pub(crate) mod overload;
mod subquery;
pub(crate) mod window;

use seine_functions::loosened;
use seine_parser::syntax::{self, IsTest, Literal, SpecialValue, TypeName};
use seine_plan::{Comparison, Expr, ExprKind, Var, cast};
use seine_types::{Error, NumericForm, Result, Type, Value, bail};

use crate::scope::collation::{self, Derivation};
use crate::scope::{Binder, Column};
use coerce::{at_literal, is_zero_based};

/// A bigger operand is computed once rather than copied, or nesting would multiply its size.
const MAX_COPIED_NODES: usize = 64;

/// Common subexpressions: operands that an expression uses several times, and that `Let` nodes compute once.
#[derive(Default)]
pub(crate) struct LetBindings(Vec<(Var, Expr)>);

impl LetBindings {
    pub(crate) fn wrap(self, body: Expr) -> Expr {
        self.0.into_iter().rev().fold(body, |body, (var, value)| Expr {
            ty: body.ty.clone(),
            kind: ExprKind::Let { var, value: Box::new(value), body: Box::new(body) },
        })
    }
}

impl Binder<'_> {
    pub(crate) fn expr(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        let (bound, collation) = self.collated_expr(expr)?;
        self.level.operands.push(collation);
        Ok(bound)
    }

    /// Binds an expression whose collation does not pass to the expression around it.
    pub(crate) fn collated_expr(&mut self, expr: &syntax::Expr) -> Result<(Expr, Derivation)> {
        let place = |error: Error| error.at(expr.position);
        let (bound, operands) = self.with_operands(|binder| binder.expr_kind(expr)).map_err(place)?;
        let collation = collation::derive(expr, &bound.ty, operands, self.context).map_err(place)?;
        Ok((bound, collation))
    }

    pub(crate) fn exprs(&mut self, exprs: &[syntax::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    /// Binds an expression whose context requires no particular type. An untyped literal becomes text.
    pub(crate) fn typed_expr(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        let bound = self.expr(expr)?;
        self.unknown_as_text(bound)
    }

    fn expr_kind(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        use syntax::ExprKind as Kind;
        let position = expr.position;
        match &expr.kind {
            Kind::Literal(value @ Literal::String(text)) => match self.probe_literal(text, position) {
                Some(number) => self.parameter(number),
                None => literal(value),
            },
            Kind::Literal(value) => literal(value),
            Kind::Column(names) => self.column(names, position).map(|column| self.operand(column)),
            Kind::Star(names) => {
                let range = self.range(names)?;
                self.whole_row(range, position).map(|row| self.operand(row))
            }
            Kind::Parameter(number) => self.parameter(*number),
            Kind::Default => bail!(SYNTAX_ERROR, "DEFAULT is not allowed in this context"),
            Kind::Special(value, precision) => self.special(*value, *precision),
            Kind::Operator { name, left, right } => {
                self.qualified_operator(name, left.as_deref(), right, expr.position)
            }
            Kind::And(terms) => self.conditions("AND", terms).map(Expr::all),
            Kind::Or(terms) => self.conditions("OR", terms).map(Expr::any),
            Kind::Not(term) => self.condition("NOT", term).map(Expr::negated),
            Kind::Is { value, test, negated } => self.is(value, *test, *negated),
            Kind::IsDistinct { left, right, negated } => self.is_distinct(left, right, *negated),
            Kind::Between { value, low, high, symmetric, negated } => {
                self.between(value, [low, high], *symmetric, *negated)
            }
            Kind::InList { value, list, negated } => self.in_list(value, list, *negated),
            Kind::QuantifiedArray { left, operator, all, array } => {
                self.quantified_array(left, operator, *all, array)
            }
            Kind::QuantifiedQuery { left, operator, all, query } => {
                self.quantified_query(left, operator, *all, query)
            }
            Kind::Exists(query) => self.exists(query),
            Kind::Subquery(query) => self.scalar_subquery(query),
            Kind::ArrayQuery(query) => self.array_subquery(query),
            Kind::Array(items) => self.array(items),
            Kind::Row(items) => self.row(items),
            Kind::Case { operand, arms, otherwise } => self
                .without_sets("CASE", |binder| binder.case(operand.as_deref(), arms, otherwise.as_deref())),
            Kind::Cast(value, name) => self.explicit_cast(value, name),
            Kind::Collate(value, collation) => self.collate(value, collation),
            Kind::Call(call) => self.call(call, position),
            Kind::Coalesce(items) => self.without_sets("COALESCE", |binder| {
                let (items, ty) = binder.exprs_of_common_type(items, "COALESCE")?;
                Ok(Expr { kind: ExprKind::Coalesce(items), ty })
            }),
            Kind::Greatest(items) => self.greatest_or_least("greatest", items),
            Kind::Least(items) => self.greatest_or_least("least", items),
            Kind::NullIf(value, other) => self.null_if(value, other),
            Kind::Grouping(keys) => self.grouping(keys, position),
            Kind::Subscript(value, subscripts) => self.subscript(value, subscripts),
            Kind::Field(value, name) => self.field(value, name),
            Kind::AllFields(_) => {
                bail!(FEATURE_NOT_SUPPORTED, "row expansion via \"*\" is not supported here")
            }
        }
    }

    /// Uses a column as an operand of the expression that is being bound.
    pub(crate) fn operand(&mut self, column: Column) -> Expr {
        self.level.operands.push(column.derivation());
        column.expr
    }

    /// Gives an expression for `value` that may be cloned, inside `shared.wrap`.
    pub(crate) fn evaluate_once(&mut self, value: Expr, shared: &mut LetBindings) -> Expr {
        if !value.is_volatile() && !value.has_subquery() && nodes(&value) <= MAX_COPIED_NODES {
            return value;
        }
        let var = self.vars.fresh("value", value.ty.clone());
        let name = var.expr();
        shared.0.push((var, value));
        name
    }

    fn parameter(&mut self, number: usize) -> Result<Expr> {
        let Some(parameters) = &mut self.parameters else {
            bail!(UNDEFINED_PARAMETER, "there is no parameter ${number}");
        };
        if parameters.len() < number {
            parameters.resize(number, Type::Unknown);
        }
        Ok(Expr { kind: ExprKind::Parameter(number - 1), ty: parameters[number - 1].clone() })
    }

    fn special(&mut self, value: SpecialValue, precision: Option<i32>) -> Result<Expr> {
        let name = match value {
            SpecialValue::CurrentTime => bail!(FEATURE_NOT_SUPPORTED, "time with time zone is not supported"),
            SpecialValue::CurrentCatalog => "current_database",
            SpecialValue::CurrentRole | SpecialValue::User => "current_user",
            other => other.name(),
        };
        self.builtin(name, precision.map(|digits| Expr::constant(digits, Type::Int4)).into_iter().collect())
    }

    fn conditions(&mut self, construct: &str, terms: &[syntax::Expr]) -> Result<Vec<Expr>> {
        terms.iter().map(|term| self.condition(construct, term)).collect()
    }

    fn is(&mut self, value: &syntax::Expr, test: IsTest, negated: bool) -> Result<Expr> {
        let (word, truth) = match test {
            IsTest::Null => return self.is_null(value, negated),
            IsTest::True => ("TRUE", Some(true)),
            IsTest::False => ("FALSE", Some(false)),
            IsTest::Unknown => ("UNKNOWN", None),
        };
        let value = self.condition(&format!("IS {}{word}", if negated { "NOT " } else { "" }), value)?;
        let test = match truth {
            Some(truth) => Expr::compare(Comparison::NotDistinct, value, Expr::boolean(truth)),
            None => value.null_test(),
        };
        Ok(negated_if(negated, test))
    }

    /// A row is NULL if all of its fields are, and NOT NULL if none is.
    pub(crate) fn is_null(&mut self, value: &syntax::Expr, negated: bool) -> Result<Expr> {
        let mut bound = self.expr(value)?;
        if let (ExprKind::Parameter(index), Type::Unknown) = (&bound.kind, &bound.ty) {
            self.untyped_parameter.get_or_insert((*index, value.position));
            return Ok(Expr::null(Type::Bool));
        }
        bound = self.unknown_as_text(bound)?;
        let mut shared = LetBindings::default();
        let fields =
            if matches!(bound.ty, Type::Record(_)) { self.fields(bound, &mut shared) } else { vec![bound] };
        let tests = fields.into_iter().map(|field| negated_if(negated, field.null_test()));
        Ok(shared.wrap(Expr::all(tests.collect())))
    }

    fn without_sets(
        &mut self,
        construct: &str,
        bind: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let before = self.level.uses.sets;
        let bound = bind(self)?;
        if self.level.uses.sets > before {
            bail!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}");
        }
        Ok(bound)
    }

    fn case(
        &mut self,
        operand: Option<&syntax::Expr>,
        written_arms: &[(syntax::Expr, syntax::Expr)],
        written_otherwise: Option<&syntax::Expr>,
    ) -> Result<Expr> {
        let mut shared = LetBindings::default();
        let (operand, _) =
            self.with_operands(|binder| operand.map(|operand| binder.typed_expr(operand)).transpose())?;
        let operand = operand.map(|operand| self.evaluate_once(operand, &mut shared));
        let mut arms = Vec::with_capacity(written_arms.len());
        for (when, then) in written_arms {
            let test = match &operand {
                Some(operand) => {
                    let (value, _) = self.collated_expr(when)?;
                    self.operator("=", operand.clone(), value).map_err(|error| error.at(when.position))?
                }
                None => self.condition("CASE/WHEN", when)?,
            };
            arms.push((test, self.expr(then)?));
        }
        let mut otherwise = match written_otherwise {
            Some(otherwise) => self.expr(otherwise)?,
            None => Expr::null(Type::Unknown),
        };
        // ELSE comes first in the choice of type.
        let mut results: Vec<_> =
            [&mut otherwise].into_iter().chain(arms.iter_mut().map(|arm| &mut arm.1)).collect();
        let written = |i: usize| i.checked_sub(1).map_or(written_otherwise, |arm| Some(&written_arms[arm].1));
        let ty = self.coerce_to_common_type(&mut results, "CASE", written)?;
        Ok(shared.wrap(Expr { kind: ExprKind::Case { arms, otherwise: Box::new(otherwise) }, ty }))
    }

    /// Binds expressions as their common type.
    pub(crate) fn exprs_of_common_type(
        &mut self,
        items: &[syntax::Expr],
        construct: &str,
    ) -> Result<(Vec<Expr>, Type)> {
        let mut bound = self.exprs(items)?;
        let ty = self
            .coerce_to_common_type(&mut bound.iter_mut().collect::<Vec<_>>(), construct, |i| items.get(i))?;
        Ok((bound, ty))
    }

    fn greatest_or_least(&mut self, name: &str, items: &[syntax::Expr]) -> Result<Expr> {
        let (items, ty) = self.exprs_of_common_type(items, &name.to_uppercase())?;
        self.require_comparable(&ty, "ordering")?;
        self.builtin(name, items)
    }

    fn null_if(&mut self, value: &syntax::Expr, other: &syntax::Expr) -> Result<Expr> {
        let mut value = self.expr(value)?;
        let other = self.expr(other)?;
        if let Some(ty) = null_if_type(&value.ty, &other.ty) {
            value = self.cast(value, &ty)?;
        }
        let mut shared = LetBindings::default();
        let value = self.evaluate_once(value, &mut shared);
        let ty = value.ty.clone();
        let arms = vec![(self.operator("=", value.clone(), other)?, Expr::null(ty.clone()))];
        Ok(shared.wrap(Expr { kind: ExprKind::Case { arms, otherwise: Box::new(value) }, ty }))
    }

    fn explicit_cast(&mut self, value: &syntax::Expr, name: &TypeName) -> Result<Expr> {
        let ty = self.resolve_type_name(name).map_err(|error| error.at(name.position()))?;
        let bound = match (&value.kind, &ty) {
            (syntax::ExprKind::Array(items), Type::Array(element)) => self.array_as(items, element)?,
            _ => self.expr(value)?,
        };
        let bound = self.infer_parameter(bound, &ty);
        if let Some(named) =
            self.stored_relation_literal(&bound, &ty).map_err(|error| error.at(value.position))?
        {
            return Ok(named);
        }
        let keeps_subscripts = is_zero_based(&bound.ty);
        let converted =
            cast::cast(bound, &ty, true, self.context).map_err(|error| at_literal(error, [value]))?;
        Ok(match ty {
            Type::Array(element) if keeps_subscripts => {
                cast::known(converted, &Type::ZeroBasedArray(element))
            }
            _ => converted,
        })
    }
}

pub(crate) fn negated_if(negated: bool, test: Expr) -> Expr {
    if negated { test.negated() } else { test }
}

fn literal(literal: &Literal) -> Result<Expr> {
    Ok(match literal {
        Literal::Null => Expr::null(Type::Unknown),
        Literal::Bool(value) => Expr::boolean(*value),
        Literal::Integer(value) => {
            Expr::constant(*value, if i32::try_from(*value).is_ok() { Type::Int4 } else { Type::Int8 })
        }
        Literal::Number(text) => cast::number_literal(text)?,
        Literal::String(text) => Expr::constant(Value::from(text.as_str()), Type::Unknown),
    })
}

/// NULLIF gives its first argument as the `=` operator takes it, where that needs a cast.
fn null_if_type(value: &Type, other: &Type) -> Option<Type> {
    use Type::*;
    match (value, other) {
        (Unknown, Unknown | Varchar(_)) => Some(Text),
        (Unknown, Numeric(_)) => Some(Type::NUMERIC),
        (Unknown, other) => Some(loosened(other)),
        (Varchar(_), Char(_)) => Some(Char(None)),
        (Varchar(_), _) | (Char(_), Text) => Some(Text),
        (Int2 | Int4 | Int8 | Numeric(_), Float4 | Float8) => Some(Float8),
        (Int2 | Int4 | Int8, Numeric(_)) => Some(Numeric(NumericForm::Scaled(0))),
        _ => None,
    }
}

fn nodes(expr: &Expr) -> usize {
    1 + expr.children().into_iter().map(nodes).sum::<usize>()
}
