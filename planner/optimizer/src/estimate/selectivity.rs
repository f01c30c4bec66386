//! The fraction of rows that pass a filter, supposing that values are spread evenly and columns are independent.

use std::collections::BTreeMap;

use seine_plan::evaluate::Evaluator;
use seine_plan::{Comparison, Expr, ExprKind, Plan, VarId};
use seine_types::{Result, Value};

use super::Estimator;
use super::column::{Column, Variable, number, plain_var};

/// Of a test about which nothing is known.
const UNKNOWN_SELECTIVITY: f64 = 0.25;
/// Of an equality, where the number of distinct values is not known.
const UNKNOWN_EQUAL_SELECTIVITY: f64 = 0.01;
/// Bounds may be out of date or far from most values, so a range is never taken to be emptier than this.
const MIN_RANGE_SELECTIVITY: f64 = 0.0001;

/// The terms of an AND, or else the predicate itself.
pub(super) fn conjuncts(predicate: &Expr) -> &[Expr] {
    match &predicate.kind {
        ExprKind::And(terms) => terms,
        _ => std::slice::from_ref(predicate),
    }
}

/// The variable that a term compares with a number, and the least and greatest values that pass.
fn bounds(term: &Expr) -> Option<(VarId, f64, f64)> {
    let ExprKind::Compare(comparison, left, right) = &term.kind else { return None };
    let (comparison, value, bound) = match left.as_const() {
        Some(bound) => (comparison.mirrored(), right, bound),
        None => (*comparison, left, right.as_const()?),
    };
    let id = plain_var(value)?;
    let bound = number(bound)?;
    match comparison {
        Comparison::Less | Comparison::LessOrEqual => Some((id, f64::NEG_INFINITY, bound)),
        Comparison::Greater | Comparison::GreaterOrEqual => Some((id, bound, f64::INFINITY)),
        _ => None,
    }
}

/// The variable that a term holds to a few values, and those.
pub(super) fn listed_values(term: &Expr) -> Option<(VarId, &[Expr])> {
    let (value, items) = match &term.kind {
        ExprKind::Compare(Comparison::Equal, left, right) if left.as_const().is_some() => {
            (right, std::slice::from_ref(&**left))
        }
        ExprKind::Compare(Comparison::Equal, left, right) => (left, std::slice::from_ref(&**right)),
        ExprKind::InList(value, items) => (value, &items[..]),
        _ => return None,
    };
    let is_fixed = |item: &Expr| item.as_const().is_some() || item.free_vars().is_empty();
    Some((plain_var(value)?, items)).filter(|_| items.iter().all(is_fixed))
}

impl Estimator {
    pub(super) fn filter_rows(&mut self, input: &Plan, rows: f64, predicate: &Expr) -> Result<f64> {
        let sampled = match input {
            Plan::Scan(scan) if self.uses_samples => self.sampled_filter(scan, predicate)?,
            _ => None,
        };
        let selectivity = match &sampled {
            Some(sampled) => sampled.selectivity,
            None => self.selectivity(predicate)?,
        };
        for var in input.columns() {
            self.variables.entry(var.id).and_modify(|variable| variable.thin(selectivity, sampled.as_ref()));
        }
        let own = input.column_ids();
        for term in conjuncts(predicate) {
            if let Some((id, low, high)) = bounds(term).filter(|(id, ..)| own.contains(id))
                && let Some(column) = self.variable(id)?
            {
                self.variables.insert(id, Variable::Known(column.within(low, high)));
            } else if let Some((id, items)) = listed_values(term).filter(|(id, _)| own.contains(id))
                && let Some(column) = self.variable(id)?
            {
                let domain = column.domain.min(items.len().max(1) as f64);
                let distinct = column.distinct.min(domain);
                let column = Column { domain, distinct, null_fraction: 0.0, range: None, ..column };
                self.variables.insert(id, Variable::Known(column));
            }
        }
        Ok(rows * selectivity)
    }

    pub(crate) fn selectivity(&mut self, term: &Expr) -> Result<f64> {
        Ok(match &term.kind {
            ExprKind::And(terms) => self.conjunction_selectivity(terms)?,
            ExprKind::Or(terms) => {
                terms.iter().map(|term| self.selectivity(term)).sum::<Result<f64>>()?.min(1.0)
            }
            ExprKind::Not(inner) => (1.0 - self.selectivity(inner)?).max(UNKNOWN_EQUAL_SELECTIVITY),
            ExprKind::IsNull(value) => {
                self.column(value)?.map_or(UNKNOWN_SELECTIVITY, |column| column.null_fraction)
            }
            ExprKind::Const(value) => f64::from(*value == Value::Bool(true)),
            // A filter that has moved into a branch of a union may compare that branch's label with another.
            ExprKind::Compare(..) | ExprKind::InList(..)
                if term.children().iter().all(|child| child.unlabelled().as_const().is_some()) =>
            {
                f64::from(Evaluator::constant(term, &self.context).ok() == Some(Value::Bool(true)))
            }
            ExprKind::Compare(Comparison::Equal | Comparison::NotDistinct, a, b) => {
                self.equal_selectivity(&[a, b])?
            }
            ExprKind::Compare(Comparison::NotEqual | Comparison::Distinct, a, b) => {
                1.0 - self.equal_selectivity(&[a, b])? / 2.0
            }
            ExprKind::InList(value, items) => {
                (self.equal_selectivity(&[value])? * items.len() as f64).min(1.0)
            }
            _ if bounds(term).is_some() => self.conjunction_selectivity([term])?,
            _ => UNKNOWN_SELECTIVITY,
        })
    }

    pub(super) fn conjunction_selectivity<'e>(
        &mut self,
        terms: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<f64> {
        // Two bounds on one column are not independent: they cut from its two ends.
        let mut ranges = BTreeMap::<VarId, (f64, f64)>::new();
        let mut selectivity = 1.0;
        for term in terms {
            match bounds(term) {
                Some((id, low, high)) => {
                    let range = ranges.entry(id).or_insert((low, high));
                    *range = (range.0.max(low), range.1.min(high));
                }
                None => selectivity *= self.selectivity(term)?,
            }
        }
        for (id, (low, high)) in ranges {
            let column = self.variable(id)?;
            let column = column.filter(|column| column.range.is_some_and(|range| range.0 < range.1));
            selectivity *= column.map_or(UNKNOWN_SELECTIVITY, |column| {
                (column.within(low, high).domain / column.domain).max(MIN_RANGE_SELECTIVITY)
            });
        }
        Ok(selectivity)
    }

    fn equal_selectivity(&mut self, operands: &[&Expr]) -> Result<f64> {
        let mut selectivity = None;
        for operand in operands {
            if let Some(column) = self.column(operand)? {
                selectivity = Some(selectivity.unwrap_or(1.0_f64).min(1.0 / column.domain));
            }
        }
        Ok(selectivity.unwrap_or(UNKNOWN_EQUAL_SELECTIVITY))
    }
}
