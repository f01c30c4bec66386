//! Translates the parts of a filter that storage can answer from bounds and indexes.
//!
//! This happens as the scan starts, so parameters, outer references and the results of uncorrelated
//! subqueries serve like constants. A translation holds for exactly the rows where the term is true.

use std::ops::Bound;

use seine_plan::cast::is_cast;
use seine_plan::{Comparison, Expr, ExprKind, Quantifier, Scan, ScanColumn, SideEffects};
use seine_tables::subset::Predicate;
use seine_types::{Type, Value};

use super::lowering::Lowering;

const FALSE: Predicate = Predicate::Or(Vec::new());

pub(super) struct Translator<'a> {
    pub(super) lowering: &'a Lowering,
    pub(super) scan: &'a Scan,
}

impl Translator<'_> {
    /// The rows for which `term` has this truth value; NULL has neither.
    pub(super) fn exact(&self, term: &Expr, truth: bool) -> Option<Predicate> {
        match &term.kind {
            ExprKind::Not(inner) => self.exact(inner, !truth),
            ExprKind::And(terms) | ExprKind::Or(terms) => {
                let parts = terms.iter().map(|term| self.exact(term, truth)).collect::<Option<_>>()?;
                let needs_all = matches!(term.kind, ExprKind::And(_)) == truth;
                Some(if needs_all { Predicate::And(parts) } else { Predicate::Or(parts) })
            }
            ExprKind::IsNull(inner) => {
                let column = self.stored(inner.unlabelled())?;
                Some(if truth { Predicate::IsNull { column } } else { Predicate::IsNotNull { column } })
            }
            ExprKind::Compare(comparison, left, right) => {
                let comparison = if truth { *comparison } else { comparison.negated() };
                self.compare(comparison, left, right)
                    .or_else(|| self.compare(comparison.mirrored(), right, left))
            }
            ExprKind::InList(value, list) => {
                let column = self.keyed(value)?;
                Some(among(column, list.iter().map(|item| self.key(item)).collect::<Option<_>>()?, truth))
            }
            ExprKind::CompareArray(comparison, quantifier, value, array) => {
                let truth = match (comparison, quantifier) {
                    (Comparison::Equal, Quantifier::Any) => truth,
                    (Comparison::NotEqual, Quantifier::All) => !truth,
                    _ => return None,
                };
                let (column, items) = (self.keyed(value)?, self.value(array)?);
                let keys = items
                    .as_list()?
                    .iter()
                    .map(|item| value.ty.key(item).ok())
                    .collect::<Option<Vec<_>>>()?;
                (!keys.is_empty()).then(|| among(column, keys, truth))
            }
            ExprKind::Call(_) if truth => {
                self.prefix(term).filter(|(_, exact)| *exact).map(|(range, _)| range)
            }
            _ => match self.keyed(term) {
                Some(column) => Some(Predicate::In { column, keys: vec![truth.into()] }),
                None => Some(if self.value(term)? == truth.into() { Predicate::TRUE } else { FALSE }),
            },
        }
    }

    /// Some more rows than `term` is true for, where there is no exact translation.
    pub(super) fn wider(&self, term: &Expr) -> Option<Predicate> {
        self.prefix(term).map(|(range, _)| range)
    }

    fn compare(&self, comparison: Comparison, column: &Expr, value: &Expr) -> Option<Predicate> {
        let is_enum = matches!(column.ty, Type::Enum(_));
        let (column, key) = (self.keyed(column)?, self.key(value)?);
        let range = |low, high| (!is_enum).then_some(Predicate::Range { column, low, high });
        match (comparison, key) {
            (Comparison::NotDistinct, Value::Null) => Some(Predicate::IsNull { column }),
            (Comparison::Distinct, Value::Null) => Some(Predicate::IsNotNull { column }),
            (_, Value::Null) => Some(FALSE),
            (Comparison::Equal | Comparison::NotDistinct, key) => Some(among(column, vec![key], true)),
            (Comparison::NotEqual, key) => Some(among(column, vec![key], false)),
            (Comparison::Distinct, key) => {
                Some(Predicate::Or(vec![among(column, vec![key], false), Predicate::IsNull { column }]))
            }
            (Comparison::Less, key) => range(Bound::Unbounded, Bound::Excluded(key)),
            (Comparison::LessOrEqual, key) => range(Bound::Unbounded, Bound::Included(key)),
            (Comparison::Greater, key) => range(Bound::Excluded(key), Bound::Unbounded),
            (Comparison::GreaterOrEqual, key) => range(Bound::Included(key), Bound::Unbounded),
        }
    }

    /// The range of texts that start as LIKE or `starts_with` asks, and whether all of them match.
    fn prefix(&self, term: &Expr) -> Option<(Predicate, bool)> {
        let ExprKind::Call(call) = &term.kind else { return None };
        let (name @ ("~~" | "starts_with" | "^@"), [text, pattern]) =
            (call.function.name, &call.arguments[..])
        else {
            return None;
        };
        let column = self.keyed(text).filter(|_| matches!(text.ty, Type::Text | Type::Varchar(_)))?;
        let pattern = self.value(pattern)?;
        let pattern = pattern.as_text()?;
        let (prefix, rest) = match (name, pattern.find(['%', '_', '\\'])) {
            ("~~", Some(wildcard)) => pattern.split_at(wildcard),
            ("~~", None) => return Some((among(column, vec![pattern.into()], true), true)),
            _ => (pattern, "%"),
        };
        // Texts sort by code point, so the range ends where the prefix's last character is one higher.
        let mut end = prefix.to_owned();
        let last = end.pop()?;
        end.push(char::from_u32(u32::from(last) + 1)?);
        let (low, high) = (Bound::Included(prefix.into()), Bound::Excluded(end.into()));
        Some((Predicate::Range { column, low, high }, rest == "%"))
    }

    fn stored(&self, expr: &Expr) -> Option<usize> {
        let id = expr.as_var()?;
        self.scan.columns.iter().find_map(|(var, column)| match column {
            ScanColumn::Stored(position) if var.id == id => Some(*position),
            _ => None,
        })
    }

    /// The stored column whose keys are this expression's.
    pub(super) fn keyed(&self, expr: &Expr) -> Option<usize> {
        let mut column = expr.unlabelled();
        if let ExprKind::Call(cast) = &column.kind
            && is_cast(column)
            && let (Type::Int2 | Type::Int4, Type::Int8) | (Type::Int2, Type::Int4) =
                (&cast.arguments[0].ty, &column.ty)
        {
            column = &cast.arguments[0];
        }
        let is_padded = |ty: &Type| matches!(ty, Type::Char(_));
        let same_keys = is_padded(&column.ty) == is_padded(&expr.ty);
        (same_keys && column.ty.key_type().and(expr.ty.key_type()).is_some()).then(|| self.stored(column))?
    }

    fn key(&self, expr: &Expr) -> Option<Value> {
        expr.ty.key(&self.value(expr)?).ok()
    }

    /// The value of an expression that is the same for every row. One that fails is left to the
    /// row filter, which raises the error only if a row gets that far.
    pub(super) fn value(&self, expr: &Expr) -> Option<Value> {
        if let Some(value) = expr.as_const() {
            return Some(value.clone());
        }
        let used = expr.free_vars();
        let context = self.lowering.context();
        let varies = expr.is_volatile()
            || (context.calls.changes_settings && !SideEffects::of_exprs([expr], context).is_empty())
            || self.scan.columns.iter().any(|(var, _)| used.contains(&var.id));
        if varies || (expr.has_subquery() && !self.lowering.will_run()) {
            return None;
        }
        self.lowering.constant(expr).ok()
    }
}

/// `column IN (keys)`, or NOT IN, which a NULL among the keys makes true for no row.
fn among(column: usize, keys: Vec<Value>, truth: bool) -> Predicate {
    match truth {
        true => Predicate::In { column, keys },
        false if keys.iter().any(Value::is_null) => FALSE,
        false => Predicate::NotIn { column, keys },
    }
}

/// Whether any column that the predicate tests passes `test`.
pub(super) fn tests_column(predicate: &Predicate, test: &dyn Fn(usize) -> bool) -> bool {
    match predicate {
        Predicate::And(parts) | Predicate::Or(parts) => parts.iter().any(|part| tests_column(part, test)),
        Predicate::In { column, .. }
        | Predicate::NotIn { column, .. }
        | Predicate::Range { column, .. }
        | Predicate::IsNull { column }
        | Predicate::IsNotNull { column } => test(*column),
        Predicate::Near(_) => false,
    }
}
