//! Operators and comparisons, of single values and of rows.

use seine_parser::syntax::{self, Literal};
use seine_plan::coerce::{comparable, comparable_array, comparable_list};
use seine_plan::{Comparison, Expr, ExprKind, Quantifier};
use seine_types::{Category, Result, Type, bail};

use crate::Binder;
use crate::coerce::{array_of, at_literal};
use crate::expr::{Shared, negated_if};

/// One side of a comparison. Rows that are written out compare a field at a time, and so in
/// three-valued logic; any other record is a value like the rest.
#[derive(Clone)]
pub(super) enum Side {
    Value(Expr),
    Row(Vec<Expr>),
}

impl Binder<'_> {
    pub(super) fn side(&mut self, expr: &syntax::Expr) -> Result<Side> {
        match &expr.kind {
            syntax::ExprKind::Row(items) => self.expanded(items).map(Side::Row),
            _ => self.expr(expr).map(Side::Value),
        }
    }

    /// A side that may be cloned, inside `shared.around`.
    pub(super) fn shared_side(&mut self, expr: &syntax::Expr, shared: &mut Shared) -> Result<Side> {
        Ok(match self.side(expr)? {
            Side::Value(value) => Side::Value(self.share(value, shared)),
            Side::Row(fields) => {
                Side::Row(fields.into_iter().map(|field| self.share(field, shared)).collect())
            }
        })
    }

    fn side_value(&mut self, side: Side) -> Result<Expr> {
        match side {
            Side::Value(value) => Ok(value),
            Side::Row(fields) => self.anonymous_record(fields),
        }
    }

    pub(super) fn written_operator(
        &mut self,
        name: &str,
        left: Option<&syntax::Expr>,
        right: &syntax::Expr,
    ) -> Result<Expr> {
        let Some(left) = left else {
            let operand = self.expr(right)?;
            return self.operator_call(name, vec![operand]);
        };
        let mut shared = Shared::default();
        let left_side = self.side(left)?;
        let right_side = match (&left_side, &right.kind) {
            (Side::Row(fields), syntax::ExprKind::Subquery(query)) => {
                let row = self.row_subquery(query)?;
                Side::Row(self.matching_fields(fields.len(), row, &mut shared)?)
            }
            _ => self.side(right)?,
        };
        let test =
            self.sides(name, left_side, right_side).map_err(|error| at_literal(error, [left, right]))?;
        Ok(shared.around(test))
    }

    pub(super) fn sides(&mut self, name: &str, left: Side, right: Side) -> Result<Expr> {
        match (left, right) {
            (Side::Row(left), Side::Row(right)) => self.rows(name, left, right),
            (left, right) => {
                let left = self.side_value(left)?;
                let right = self.side_value(right)?;
                self.operator(name, left, right)
            }
        }
    }

    pub(super) fn operator(&mut self, name: &str, left: Expr, right: Expr) -> Result<Expr> {
        match comparison(name) {
            Some(comparison) => self.compare(comparison, name, left, right),
            None => self.operator_call(name, vec![left, right]),
        }
    }

    fn compare(&mut self, comparison: Comparison, symbol: &str, left: Expr, right: Expr) -> Result<Expr> {
        let left = self.settle(left, operand_type(&right.ty));
        let right = self.settle(right, operand_type(&left.ty));
        let (left, right) = comparable(left, right, symbol, self.context)?;
        Ok(Expr::compare(comparison, left, right))
    }

    fn rows(&mut self, name: &str, left: Vec<Expr>, right: Vec<Expr>) -> Result<Expr> {
        if left.is_empty() && right.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot compare rows of zero length");
        }
        let mut pairs = pairs(left, right)?;
        let strict = match name {
            "<" | "<=" if pairs.len() > 1 => "<",
            ">" | ">=" if pairs.len() > 1 => ">",
            _ if pairs.len() == 1 || comparison(name).is_some() => {
                let tests = pairs.into_iter().map(|(left, right)| self.test(name, left, right));
                let tests = tests.collect::<Result<_>>()?;
                return Ok(if name == "=" { Expr::all(tests) } else { Expr::any(tests) });
            }
            _ => bail!(
                FEATURE_NOT_SUPPORTED,
                "could not determine interpretation of row comparison operator {name}"
            ),
        };
        // The first pair that is not equal decides, and a NULL in it makes the answer NULL.
        let mut shared = Shared::default();
        let Some((left, right)) = pairs.pop() else { return Ok(Expr::null(Type::Bool)) };
        let last = self.operator(name, left, right)?;
        let mut arms = Vec::new();
        let mut bound = None;
        for (left, right) in pairs {
            let left = self.share(left, &mut shared);
            let right = self.share(right, &mut shared);
            let equal = self.operator("=", left.clone(), right.clone())?;
            if arms.is_empty() {
                bound = Some(self.operator(&format!("{strict}="), left.clone(), right.clone())?);
            }
            let decides = Expr::compare(Comparison::Distinct, equal, Expr::boolean(true));
            arms.push((decides, self.operator(strict, left, right)?));
        }
        let ordered = Expr::predicate(ExprKind::Case { arms, otherwise: Box::new(last) });
        // The bound on the first field changes no answer, and lets an index serve keyset paging.
        Ok(shared.around(Expr::all(bound.into_iter().chain([ordered]).collect())))
    }

    /// An operator that must give a boolean.
    fn test(&mut self, name: &str, left: Expr, right: Expr) -> Result<Expr> {
        let test = self.operator(name, left, right)?;
        if test.ty != Type::Bool {
            let ty = self.type_name(&test.ty);
            bail!(DATATYPE_MISMATCH, "row comparison operator must yield type boolean, not type {ty}");
        }
        Ok(test)
    }

    pub(super) fn is_distinct(
        &mut self,
        left: &syntax::Expr,
        right: &syntax::Expr,
        negated: bool,
    ) -> Result<Expr> {
        let comparison = if negated { Comparison::NotDistinct } else { Comparison::Distinct };
        for (value, other) in [(left, right), (right, left)] {
            if other.kind == syntax::ExprKind::Literal(Literal::Null) {
                return Ok(negated_if(!negated, self.known_expr(value)?.null_test()));
            }
        }
        let pairs = match (self.side(left)?, self.side(right)?) {
            (Side::Row(left), Side::Row(right)) => pairs(left, right)?,
            (left, right) => vec![(self.side_value(left)?, self.side_value(right)?)],
        };
        let tests = pairs.into_iter().map(|(left, right)| self.compare(comparison, "=", left, right));
        let tests = tests.collect::<Result<_>>()?;
        Ok(if negated { Expr::all(tests) } else { Expr::any(tests) })
    }

    pub(super) fn between(
        &mut self,
        value: &syntax::Expr,
        [low, high]: [&syntax::Expr; 2],
        symmetric: bool,
        negated: bool,
    ) -> Result<Expr> {
        let mut shared = Shared::default();
        let value = self.shared_side(value, &mut shared)?;
        let orders = if symmetric {
            let low = self.shared_side(low, &mut shared)?;
            let high = self.shared_side(high, &mut shared)?;
            vec![(low.clone(), high.clone()), (high, low)]
        } else {
            vec![(self.side(low)?, self.side(high)?)]
        };
        let (above, below) = if negated { ("<", ">") } else { (">=", "<=") };
        let mut ranges = Vec::new();
        for (low, high) in orders {
            let tests = vec![self.sides(above, value.clone(), low)?, self.sides(below, value.clone(), high)?];
            ranges.push(if negated { Expr::any(tests) } else { Expr::all(tests) });
        }
        Ok(shared.around(if negated { Expr::all(ranges) } else { Expr::any(ranges) }))
    }

    pub(super) fn in_list(
        &mut self,
        value: &syntax::Expr,
        list: &[syntax::Expr],
        negated: bool,
    ) -> Result<Expr> {
        let mut shared = Shared::default();
        let value = self.shared_side(value, &mut shared)?;
        let items = list.iter().map(|item| self.side(item)).collect::<Result<Vec<_>>>()?;
        // As in PostgreSQL, the items without columns take one type, and each other is compared by itself.
        let uses_columns = |item: &Side| matches!(item, Side::Value(expr) if !expr.free_vars().is_empty());
        let (mut separate, listed): (Vec<_>, Vec<_>) = items.into_iter().partition(uses_columns);
        let mut tests = Vec::new();
        match (leading_type(&value, &listed), &value) {
            (Some(ty), Side::Value(value)) if listed.len() > 1 => {
                let value = self.settle(value.clone(), &ty);
                let mut values = Vec::with_capacity(listed.len());
                for item in listed {
                    let item = self.side_value(item)?;
                    values.push(self.settle(item, &ty));
                }
                let (value, values) =
                    comparable_list(value, values, self.context).map_err(|error| at_literal(error, list))?;
                tests.push(Expr::predicate(ExprKind::InList(Box::new(value), values)));
            }
            _ => separate.extend(listed),
        }
        for item in separate {
            tests.push(self.sides("=", value.clone(), item).map_err(|error| at_literal(error, list))?);
        }
        let test = Expr::any(tests);
        Ok(shared.around(negated_if(negated, test)))
    }

    pub(super) fn quantified_array(
        &mut self,
        left: &syntax::Expr,
        operator: &str,
        all: bool,
        written_array: &syntax::Expr,
    ) -> Result<Expr> {
        let quantifier = if all { Quantifier::All } else { Quantifier::Any };
        let left = self.expr(left)?;
        let mut array = self.expr(written_array)?;
        let left = self.settle(left, operand_type(array.ty.element().unwrap_or(&Type::Text)));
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
        let mut shared = Shared::default();
        let left = self.share(left, &mut shared);
        let element = self.vars.fresh("element", element.clone());
        let test = self.operator(operator, left, element.expr())?;
        if test.ty != Type::Bool {
            bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires operator to yield boolean");
        }
        let kind = ExprKind::TestArray { quantifier, array: array.into(), element, test: test.into() };
        Ok(shared.around(Expr::predicate(kind)))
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
fn leading_type(value: &Side, items: &[Side]) -> Option<Type> {
    let mut leading = &Type::Unknown;
    for side in [value].into_iter().chain(items) {
        let Side::Value(Expr { ty, .. }) = side else { return None };
        match (seine_types::category(leading), seine_types::category(ty)) {
            (_, Category::Pseudo | Category::Array) => return None,
            (Category::Unknown, _) => leading = ty,
            (first, next) if next != first && next != Category::Unknown => return None,
            _ => {}
        }
    }
    Some(operand_type(leading).clone())
}
