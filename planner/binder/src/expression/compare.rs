//! Operators and comparisons, of single values and of rows.

use seine_parser::syntax::{self, Literal};
use seine_plan::coerce::{comparable, comparable_array, comparable_list};
use seine_plan::{Comparison, Expr, ExprKind, Quantifier};
use seine_types::{Category, Result, Type, bail};

use super::coerce::{array_of, at_literal};
use super::{LetBindings, negated_if};
use crate::scope::Binder;

/// An operand of a comparison. Row constructors are compared field by field, in three-valued logic. Any other
/// record is compared as a single value.
#[derive(Clone)]
pub(crate) enum Operand {
    Value(Expr),
    Row(Vec<Expr>),
}

impl Binder<'_> {
    pub(crate) fn comparison_operand(&mut self, expr: &syntax::Expr) -> Result<Operand> {
        match &expr.kind {
            syntax::ExprKind::Row(items) => self.exprs_with_stars(items).map(Operand::Row),
            _ => self.expr(expr).map(Operand::Value),
        }
    }

    /// An operand that may be cloned, inside `shared.wrap`.
    pub(crate) fn reusable_operand(
        &mut self,
        expr: &syntax::Expr,
        shared: &mut LetBindings,
    ) -> Result<Operand> {
        Ok(match self.comparison_operand(expr)? {
            Operand::Value(value) => Operand::Value(self.evaluate_once(value, shared)),
            Operand::Row(fields) => {
                Operand::Row(fields.into_iter().map(|field| self.evaluate_once(field, shared)).collect())
            }
        })
    }

    fn operand_value(&mut self, side: Operand) -> Result<Expr> {
        match side {
            Operand::Value(value) => Ok(value),
            Operand::Row(fields) => self.anonymous_record(fields),
        }
    }

    pub(crate) fn operator_expr(
        &mut self,
        name: &str,
        left: Option<&syntax::Expr>,
        right: &syntax::Expr,
    ) -> Result<Expr> {
        let Some(left) = left else {
            let operand = self.expr(right)?;
            return self.operator_call(name, vec![operand]);
        };
        let mut shared = LetBindings::default();
        let left_side = self.comparison_operand(left)?;
        let right_side = match (&left_side, &right.kind) {
            (Operand::Row(fields), syntax::ExprKind::Subquery(query)) => {
                let row = self.row_subquery(query)?;
                Operand::Row(self.matching_fields(fields.len(), row, &mut shared)?)
            }
            _ => self.comparison_operand(right)?,
        };
        let test = self
            .compare_operands(name, left_side, right_side)
            .map_err(|error| at_literal(error, [left, right]))?;
        Ok(shared.wrap(test))
    }

    pub(crate) fn compare_operands(&mut self, name: &str, left: Operand, right: Operand) -> Result<Expr> {
        match (left, right) {
            (Operand::Row(left), Operand::Row(right)) => self.compare_rows(name, left, right),
            (left, right) => {
                let left = self.operand_value(left)?;
                let right = self.operand_value(right)?;
                self.operator(name, left, right)
            }
        }
    }

    pub(crate) fn operator(&mut self, name: &str, left: Expr, right: Expr) -> Result<Expr> {
        match comparison(name) {
            Some(comparison) => self.compare(comparison, name, left, right),
            None => self.operator_call(name, vec![left, right]),
        }
    }

    fn compare(&mut self, comparison: Comparison, symbol: &str, left: Expr, right: Expr) -> Result<Expr> {
        let left = self.infer_parameter(left, operand_type(&right.ty));
        let right = self.infer_parameter(right, operand_type(&left.ty));
        let (left, right) = comparable(left, right, symbol, self.context)?;
        Ok(Expr::compare(comparison, left, right))
    }

    fn compare_rows(&mut self, name: &str, left: Vec<Expr>, right: Vec<Expr>) -> Result<Expr> {
        if left.is_empty() && right.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot compare rows of zero length");
        }
        let mut pairs = pairs(left, right)?;
        let strict = match name {
            "<" | "<=" if pairs.len() > 1 => "<",
            ">" | ">=" if pairs.len() > 1 => ">",
            _ if pairs.len() == 1 || comparison(name).is_some() => {
                let tests = pairs.into_iter().map(|(left, right)| self.boolean_operator(name, left, right));
                let tests = tests.collect::<Result<_>>()?;
                return Ok(if name == "=" { Expr::all(tests) } else { Expr::any(tests) });
            }
            _ => bail!(
                FEATURE_NOT_SUPPORTED,
                "could not determine interpretation of row comparison operator {name}"
            ),
        };
        // The first pair that is not equal decides, and a NULL in it makes the answer NULL.
        let mut shared = LetBindings::default();
        let Some((left, right)) = pairs.pop() else { return Ok(Expr::null(Type::Bool)) };
        let last = self.operator(name, left, right)?;
        let mut arms = Vec::new();
        let mut bound = None;
        for (left, right) in pairs {
            let left = self.evaluate_once(left, &mut shared);
            let right = self.evaluate_once(right, &mut shared);
            let equal = self.operator("=", left.clone(), right.clone())?;
            if arms.is_empty() {
                bound = Some(self.operator(&format!("{strict}="), left.clone(), right.clone())?);
            }
            let decides = Expr::compare(Comparison::Distinct, equal, Expr::boolean(true));
            arms.push((decides, self.operator(strict, left, right)?));
        }
        let ordered = Expr::predicate(ExprKind::Case { arms, otherwise: Box::new(last) });
        // The bound on the first field changes no answer, and lets an index serve keyset paging.
        Ok(shared.wrap(Expr::all(bound.into_iter().chain([ordered]).collect())))
    }

    /// An operator that must give a boolean.
    fn boolean_operator(&mut self, name: &str, left: Expr, right: Expr) -> Result<Expr> {
        let test = self.operator(name, left, right)?;
        if test.ty != Type::Bool {
            let ty = self.type_name(&test.ty);
            bail!(DATATYPE_MISMATCH, "row comparison operator must yield type boolean, not type {ty}");
        }
        Ok(test)
    }

    pub(crate) fn is_distinct(
        &mut self,
        left: &syntax::Expr,
        right: &syntax::Expr,
        negated: bool,
    ) -> Result<Expr> {
        let comparison = if negated { Comparison::NotDistinct } else { Comparison::Distinct };
        for (value, other) in [(left, right), (right, left)] {
            if other.kind == syntax::ExprKind::Literal(Literal::Null) {
                return Ok(negated_if(!negated, self.typed_expr(value)?.null_test()));
            }
        }
        let pairs = match (self.comparison_operand(left)?, self.comparison_operand(right)?) {
            (Operand::Row(left), Operand::Row(right)) => pairs(left, right)?,
            (left, right) => vec![(self.operand_value(left)?, self.operand_value(right)?)],
        };
        let tests = pairs.into_iter().map(|(left, right)| self.compare(comparison, "=", left, right));
        let tests = tests.collect::<Result<_>>()?;
        Ok(if negated { Expr::all(tests) } else { Expr::any(tests) })
    }

    pub(crate) fn between(
        &mut self,
        value: &syntax::Expr,
        [low, high]: [&syntax::Expr; 2],
        symmetric: bool,
        negated: bool,
    ) -> Result<Expr> {
        let mut shared = LetBindings::default();
        let value = self.reusable_operand(value, &mut shared)?;
        let orders = if symmetric {
            let low = self.reusable_operand(low, &mut shared)?;
            let high = self.reusable_operand(high, &mut shared)?;
            vec![(low.clone(), high.clone()), (high, low)]
        } else {
            vec![(self.comparison_operand(low)?, self.comparison_operand(high)?)]
        };
        let (above, below) = if negated { ("<", ">") } else { (">=", "<=") };
        let mut ranges = Vec::new();
        for (low, high) in orders {
            let tests = vec![
                self.compare_operands(above, value.clone(), low)?,
                self.compare_operands(below, value.clone(), high)?,
            ];
            ranges.push(if negated { Expr::any(tests) } else { Expr::all(tests) });
        }
        Ok(shared.wrap(if negated { Expr::all(ranges) } else { Expr::any(ranges) }))
    }

    pub(crate) fn in_list(
        &mut self,
        value: &syntax::Expr,
        list: &[syntax::Expr],
        negated: bool,
    ) -> Result<Expr> {
        let mut shared = LetBindings::default();
        let value = self.reusable_operand(value, &mut shared)?;
        let items = list.iter().map(|item| self.comparison_operand(item)).collect::<Result<Vec<_>>>()?;
        // As in PostgreSQL, the items without columns take one type, and each other is compared by itself.
        let uses_columns =
            |item: &Operand| matches!(item, Operand::Value(expr) if !expr.free_vars().is_empty());
        let (mut separate, listed): (Vec<_>, Vec<_>) = items.into_iter().partition(uses_columns);
        let mut tests = Vec::new();
        match (leading_type(&value, &listed), &value) {
            (Some(ty), Operand::Value(value)) if listed.len() > 1 => {
                let value = self.infer_parameter(value.clone(), &ty);
                let mut values = Vec::with_capacity(listed.len());
                for item in listed {
                    let item = self.operand_value(item)?;
                    values.push(self.infer_parameter(item, &ty));
                }
                let (value, values) =
                    comparable_list(value, values, self.context).map_err(|error| at_literal(error, list))?;
                tests.push(Expr::predicate(ExprKind::InList(Box::new(value), values)));
            }
            _ => separate.extend(listed),
        }
        for item in separate {
            tests.push(
                self.compare_operands("=", value.clone(), item).map_err(|error| at_literal(error, list))?,
            );
        }
        let test = Expr::any(tests);
        Ok(shared.wrap(negated_if(negated, test)))
    }

    pub(crate) fn quantified_array(
        &mut self,
        left: &syntax::Expr,
        operator: &str,
        all: bool,
        written_array: &syntax::Expr,
    ) -> Result<Expr> {
        let quantifier = if all { Quantifier::All } else { Quantifier::Any };
        let left = self.expr(left)?;
        let mut array = self.expr(written_array)?;
        let left = self.infer_parameter(left, operand_type(array.ty.element().unwrap_or(&Type::Text)));
        if array.ty == Type::Unknown {
            let element = if left.ty == Type::Unknown { &Type::Text } else { operand_type(&left.ty) };
            let ty = array_of(seine_types::unmodified(element))?;
            array = self.cast(array, &ty).map_err(|error| error.at(written_array.position))?;
        }
        let Some(element) = array.ty.element() else {
            bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side");
        };
        if let Some(comparison) = comparison(operator) {
            let (left, array) = comparable_array(left, array, operator, self.context)?;
            return Ok(Expr::predicate(ExprKind::CompareArray(
                comparison,
                quantifier,
                left.into(),
                array.into(),
            )));
        }
        let mut shared = LetBindings::default();
        let left = self.evaluate_once(left, &mut shared);
        let element = self.vars.fresh("element", element.clone());
        let test = self.operator(operator, left, element.expr())?;
        if test.ty != Type::Bool {
            bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires operator to yield boolean");
        }
        let kind = ExprKind::TestArray { quantifier, array: array.into(), element, test: test.into() };
        Ok(shared.wrap(Expr::predicate(kind)))
    }
}

fn comparison(symbol: &str) -> Option<Comparison> {
    Some(match symbol {
        "=" => Comparison::Equal,
        "<>" => Comparison::NotEqual,
        "<" => Comparison::Less,
        "<=" => Comparison::LessOrEqual,
        ">" => Comparison::Greater,
        ">=" => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

/// The type of a parameter that is compared with a value of type `other`.
fn operand_type(other: &Type) -> &Type {
    match other {
        Type::Varchar(_) => &Type::Text,
        Type::Reg(_) => &Type::Oid,
        _ => other,
    }
}

fn pairs(left: Vec<Expr>, right: Vec<Expr>) -> Result<Vec<(Expr, Expr)>> {
    if left.len() != right.len() {
        bail!(SYNTAX_ERROR, "unequal number of entries in row expressions");
    }
    Ok(left.into_iter().zip(right).collect())
}

/// The first known type of an IN list and its value, if they are all plain values of one category.
fn leading_type(value: &Operand, items: &[Operand]) -> Option<Type> {
    let mut leading = &Type::Unknown;
    for side in [value].into_iter().chain(items) {
        let Operand::Value(Expr { ty, .. }) = side else { return None };
        match (seine_types::category(leading), seine_types::category(ty)) {
            (_, Category::Pseudo | Category::Array) => return None,
            (Category::Unknown, _) => leading = ty,
            (first, next) if next != first && next != Category::Unknown => return None,
            _ => {}
        }
    }
    Some(operand_type(leading).clone())
}
