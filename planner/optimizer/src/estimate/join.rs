//! Estimates joins. Where two keys' ranges overlap, the side with fewer values is taken to have only values that
//! the other has too (the containment assumption).

use seine_plan::{Comparison, Expr, JoinKind, Plan};
use seine_types::Result;

use super::Estimator;
use super::column::{Column, Variable, plain_var};
use super::selectivity::conjuncts;

/// A range tells where a key's values lie only if they fill at least this much of it. One outlier spoils it.
const MIN_DENSITY: f64 = 0.05;
/// An anti join is taken to keep at least this fraction of its rows.
const MIN_UNMATCHED: f64 = 0.1;

/// The values that a join key is drawn from.
#[derive(Clone, Copy)]
pub(crate) struct KeyDomain {
    values: f64,
    range: Option<(f64, f64)>,
    null_fraction: f64,
    pub(crate) table_rows: f64,
}

impl KeyDomain {
    /// The values that both have.
    pub(crate) fn intersect(self, other: Self) -> Self {
        let range = self.range.zip(other.range).map(|(a, b)| (a.0.max(b.0), a.1.min(b.1)));
        let values_within = |key: Self| match key.range.zip(range) {
            Some((own, shared)) => key.values * (shared.1 - shared.0 + 1.0) / (own.1 - own.0 + 1.0),
            None => key.values,
        };
        let fewer = if self.values <= other.values { self } else { other };
        Self {
            values: values_within(self).min(values_within(other)).max(1.0),
            range: range.or(fewer.range).filter(|(low, high)| low <= high),
            null_fraction: 0.0,
            table_rows: self.table_rows.max(other.table_rows),
        }
    }
}

/// The fraction of all pairs of rows in which each of these pairs of keys is equal.
pub(crate) fn key_selectivity(keys: impl IntoIterator<Item = [KeyDomain; 2]>) -> f64 {
    let mut independent = 1.0;
    let mut most_selective = 1.0_f64;
    let mut table_rows = [1.0_f64; 2];
    for [left, right] in keys {
        let present = (1.0 - left.null_fraction) * (1.0 - right.null_fraction);
        let selectivity = present * left.intersect(right).values / (left.values * right.values);
        independent *= selectivity;
        most_selective = most_selective.min(selectivity);
        table_rows = [table_rows[0].max(left.table_rows), table_rows[1].max(right.table_rows)];
    }
    // Several keys are seldom independent: together they pick one row of one of the two tables.
    independent.max((table_rows[0] * table_rows[1]).sqrt().recip()).min(most_selective)
}

impl Estimator {
    /// For a key of a plan that has been estimated at `rows`.
    pub(crate) fn key_domain(&mut self, key: &Expr, rows: f64) -> Result<KeyDomain> {
        if let Some(column) = self.column(key)? {
            let is_dense =
                |(low, high): &(f64, f64)| low <= high && column.domain >= (high - low) * MIN_DENSITY;
            return Ok(KeyDomain {
                values: column.domain,
                range: column.range.filter(is_dense),
                null_fraction: column.null_fraction,
                table_rows: column.table_rows,
            });
        }
        let mut values = 1.0;
        for id in key.free_vars() {
            values *= self.variable(id)?.map_or(rows, |column| column.domain);
        }
        Ok(KeyDomain { values: rows.min(values), range: None, null_fraction: 0.0, table_rows: rows })
    }

    pub(super) fn join_rows(&mut self, kind: JoinKind, sides: [(&Plan, f64); 2], on: &Expr) -> Result<f64> {
        let [(left, left_rows), (right, right_rows)] = sides;
        let left_ids = left.column_ids();
        let right_ids = right.column_ids();
        let mut keys = Vec::new();
        let mut others = Vec::new();
        for term in conjuncts(on) {
            let key = |comparison| term.as_join_key(comparison, &left_ids, &right_ids);
            match key(Comparison::Equal).or_else(|| key(Comparison::NotDistinct)) {
                Some((a, b)) => {
                    keys.push(([a, b], [self.key_domain(a, left_rows)?, self.key_domain(b, right_rows)?]));
                }
                None => others.push(term),
            }
        }
        let domains = keys.iter().map(|(_, domains)| *domains);
        let selectivity = key_selectivity(domains.clone()) * self.conjunction_selectivity(others)?;
        let pairs = left_rows * right_rows * selectivity;
        let covered = domains.map(|[left, right]| left.intersect(right).values / left.values);
        let matched = pairs.min(left_rows * covered.fold(1.0, f64::min));
        if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
            keys.into_iter()
                .try_for_each(|(exprs, [left, right])| self.equate(exprs, left.intersect(right)))?;
        }
        Ok(match kind {
            JoinKind::Inner => pairs,
            JoinKind::Left => pairs + left_rows - matched,
            JoinKind::Full => (pairs + left_rows - matched).max(right_rows),
            JoinKind::Semi => matched,
            JoinKind::Anti => (left_rows - matched).max(left_rows * MIN_UNMATCHED),
        })
    }

    /// Past a join, both keys have only the values that they share.
    fn equate(&mut self, keys: [&Expr; 2], shared: KeyDomain) -> Result<()> {
        let mut distinct = shared.values;
        for key in keys {
            distinct = self.column(key)?.map_or(distinct, |column| distinct.min(column.distinct));
        }
        for id in keys.into_iter().filter_map(plain_var) {
            if let Some(column) = self.variable(id)? {
                let range = shared.range.or(column.range);
                let column = Column { domain: shared.values, distinct, null_fraction: 0.0, range, ..column };
                self.variables.insert(id, Variable::Known(column));
            }
        }
        Ok(())
    }
}
