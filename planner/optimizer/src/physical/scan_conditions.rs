//! Finds the terms of a scan's filter that storage can answer from bounds and indexes.

use seine_functions::FunctionTag;
use seine_plan::cast::is_cast;
use seine_plan::physical::{ColumnTest, ScanCondition};
use seine_plan::{Comparison, Expr, ExprKind, Quantifier, QueryContext, Scan, ScanColumn, SideEffects};
use seine_types::{Oid, Type, Value};

pub(super) struct ConditionFinder<'a> {
    pub(super) scan: &'a Scan,
    pub(super) context: &'a QueryContext,
}

impl ConditionFinder<'_> {
    pub(super) fn condition(&self, term: &Expr) -> Option<ScanCondition> {
        let exact = self.exact_test(term, true);
        let is_exact = exact.is_some();
        let test = exact.or_else(|| self.prefix_test(term))?;
        Some(ScanCondition { term: term.clone(), test, is_exact })
    }

    /// Passes exactly the rows for which `term` has this truth value. NULL has neither.
    pub(super) fn exact_test(&self, term: &Expr, truth: bool) -> Option<ColumnTest> {
        if self.is_row_independent(term) {
            return Some(ColumnTest::Constant { value: term.clone(), truth });
        }
        match &term.kind {
            ExprKind::Not(inner) => self.exact_test(inner, !truth),
            ExprKind::And(terms) | ExprKind::Or(terms) => {
                let tests = terms.iter().map(|term| self.exact_test(term, truth)).collect::<Option<_>>()?;
                let needs_all = matches!(term.kind, ExprKind::And(_)) == truth;
                Some(if needs_all { ColumnTest::And(tests) } else { ColumnTest::Or(tests) })
            }
            ExprKind::IsNull(inner) => {
                let column = self.scan.stored_position(inner.unlabelled().as_var()?)?;
                Some(ColumnTest::IsNull { column, negated: !truth })
            }
            ExprKind::Compare(comparison, left, right) => {
                let comparison = if truth { *comparison } else { comparison.negated() };
                self.compare(comparison, left, right)
                    .or_else(|| self.compare(comparison.mirrored(), right, left))
            }
            ExprKind::InList(value, items) if items.iter().all(|item| self.is_row_independent(item)) => {
                Some(ColumnTest::In {
                    column: self.keyed_column(value)?,
                    items: items.clone(),
                    negated: !truth,
                })
            }
            ExprKind::CompareArray(comparison, quantifier, value, array)
                if self.is_row_independent(array) =>
            {
                let negated = match (comparison, quantifier) {
                    (Comparison::Equal, Quantifier::Any) => !truth,
                    (Comparison::NotEqual, Quantifier::All) => truth,
                    _ => return None,
                };
                let column = self.keyed_column(value)?;
                Some(ColumnTest::InArray {
                    column,
                    array: Expr::clone(array),
                    element: value.ty.clone(),
                    negated,
                })
            }
            ExprKind::Call(_) if truth => self.prefix_test(term).filter(is_whole_pattern),
            _ => {
                let column = self.keyed_column(term)?;
                Some(ColumnTest::Compare {
                    column,
                    comparison: Comparison::Equal,
                    value: Expr::boolean(truth),
                })
            }
        }
    }

    fn compare(&self, comparison: Comparison, column: &Expr, value: &Expr) -> Option<ColumnTest> {
        use Comparison::{Distinct, Equal, NotDistinct, NotEqual};
        // An enum is stored as its label's oid, which says nothing of its order.
        let is_comparable = !matches!(column.ty, Type::Enum(_))
            || matches!(comparison, Equal | NotEqual | Distinct | NotDistinct);
        let column = self.keyed_column(column).filter(|_| is_comparable && self.is_row_independent(value))?;
        Some(ColumnTest::Compare { column, comparison, value: value.clone() })
    }

    fn prefix_test(&self, term: &Expr) -> Option<ColumnTest> {
        let ExprKind::Call(call) = &term.kind else { return None };
        let (Some(tag @ (FunctionTag::Like | FunctionTag::StartsWith)), [text, pattern]) =
            (call.function.tag, &call.arguments[..])
        else {
            return None;
        };
        let column = self.keyed_column(text).filter(|_| matches!(text.ty, Type::Text | Type::Varchar(_)))?;
        let test = ColumnTest::Prefix { column, pattern: pattern.clone(), is_like: tag == FunctionTag::Like };
        let has_no_prefix =
            pattern.as_const().is_some() && test.to_predicate(&|expr| expr.as_const().cloned()).is_none();
        (self.is_row_independent(pattern) && !has_no_prefix).then_some(test)
    }

    /// The stored column whose keys are this expression's.
    pub(super) fn keyed_column(&self, expr: &Expr) -> Option<usize> {
        let mut column = expr.unlabelled();
        if let ExprKind::Call(cast) = &column.kind
            && is_cast(column)
            && let (Type::Int2 | Type::Int4, Type::Int8) | (Type::Int2, Type::Int4) =
                (&cast.arguments[0].ty, &column.ty)
        {
            column = &cast.arguments[0];
        }
        let is_padded = |ty: &Type| matches!(ty, Type::Char(_));
        let has_same_keys = is_padded(&column.ty) == is_padded(&expr.ty)
            && column.ty.key_type().and(expr.ty.key_type()).is_some();
        self.scan.stored_position(column.as_var()?).filter(|_| has_same_keys)
    }

    /// Whether an expression has the same value for every row of the scan.
    pub(super) fn is_row_independent(&self, expr: &Expr) -> bool {
        if expr.as_const().is_some() {
            return true;
        }
        let used = expr.free_vars();
        let follows_settings =
            self.context.calls.changes_settings && !SideEffects::of_exprs([expr], self.context).is_empty();
        !self.scan.columns.iter().any(|(var, _)| used.contains(&var.id))
            && !expr.is_volatile()
            && !follows_settings
    }

    /// The tables that the first term such as `tableoid = 'jan'::regclass` lists.
    pub(super) fn named_members(&self, terms: &[Expr]) -> Option<Vec<Oid>> {
        let (var, _) = self.scan.columns.iter().find(|(_, column)| matches!(column, ScanColumn::TableOid))?;
        let listed = |value: &Expr, items: &[Expr]| {
            let oid = |item: &Expr| u32::try_from(item.unlabelled().as_const()?.as_int()?).ok().map(Oid);
            (value.unlabelled().as_var() == Some(var.id)).then(|| items.iter().map(oid).collect()).flatten()
        };
        terms.iter().find_map(|term| match &term.kind {
            ExprKind::Compare(Comparison::Equal, left, right) => listed(left, std::slice::from_ref(right))
                .or_else(|| listed(right, std::slice::from_ref(left))),
            ExprKind::InList(value, items) => listed(value, items),
            _ => None,
        })
    }
}

/// Whether every text with the prefix matches the pattern.
fn is_whole_pattern(test: &ColumnTest) -> bool {
    let ColumnTest::Prefix { pattern, is_like: true, .. } = test else { return true };
    let pattern = pattern.as_const().and_then(Value::as_text);
    pattern.is_some_and(|pattern| matches!(ColumnTest::split_like_pattern(pattern).1, "" | "%"))
}
