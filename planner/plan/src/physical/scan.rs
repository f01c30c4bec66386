//! A table scan, and the conditions that storage tests for it.
//!
//! A condition's values are expressions that are the same for every row. They are computed when the scan starts,
//! so parameters, outer references and uncorrelated subqueries narrow a scan just as constants do.

use std::ops::Bound;

use seine_geometry::Metric;
use seine_tables::catalog::TaskShare;
use seine_tables::subset::Predicate;
use seine_types::{Oid, Type, Value};
use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::{Comparison, Expr, Relation, Scan};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableScan {
    /// Has every column that the operator gives or tests.
    pub scan: Scan,
    pub conditions: Vec<ScanCondition>,
    pub regions: Vec<ScanRegion>,
    /// The terms of the filter that are tested on the rows that storage gives.
    pub filter: Vec<Expr>,
    /// The members of a cluster that a term on `tableoid` names.
    pub members: Option<Vec<Oid>>,
    pub join_filters: Vec<JoinFilter>,
    pub threshold: Option<ScanThreshold>,
    /// No more rows than this are used, of those that pass the filter.
    pub limit: Option<usize>,
    pub order: Option<ScanOrder>,
}

/// A term of the filter that storage can answer from bounds and indexes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanCondition {
    pub term: Expr,
    pub test: ColumnTest,
    /// If not, the test passes some more rows than the term, which is then in the scan's filter too.
    pub is_exact: bool,
}

/// Columns go by their positions in the relation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnTest {
    And(Vec<ColumnTest>),
    Or(Vec<ColumnTest>),
    IsNull {
        column: usize,
        negated: bool,
    },
    Compare {
        column: usize,
        comparison: Comparison,
        value: Expr,
    },
    In {
        column: usize,
        items: Vec<Expr>,
        negated: bool,
    },
    /// The array's elements have keys as values of `element` do.
    InArray {
        column: usize,
        array: Expr,
        element: Type,
        negated: bool,
    },
    /// The text starts with `pattern` or, for LIKE, with the part of it before the first wildcard.
    Prefix {
        column: usize,
        pattern: Expr,
        is_like: bool,
    },
    /// Passes all rows if the expression has this truth value, and otherwise none.
    Constant {
        value: Expr,
        truth: bool,
    },
}

/// Keeps to the rows whose coordinates are within a distance of one place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanRegion {
    pub columns: Vec<usize>,
    /// A float8 for each column or, with a metric, one shape.
    pub origin: Vec<Expr>,
    /// A float8.
    pub radius: Expr,
    pub is_radius_squared: bool,
    pub metric: Option<Metric>,
    pub relation: Option<Relation>,
    /// See [`crate::Spatial::resolution`].
    pub resolution: f64,
}

/// A run-time filter: the scan keeps to the values that a hash join's build side has in one of its keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinFilter {
    pub join: NodeId,
    /// Which of the join's keys.
    pub key: usize,
    pub column: usize,
    /// Up to this many values may be looked up one by one. More are tested as a bitmap or a Bloom filter.
    pub max_values: usize,
}

/// A run-time filter: the scan skips the rows that sort after the best ones that a top-N has so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanThreshold {
    pub sort: NodeId,
    /// The sort's first key.
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
    /// The sort has further keys.
    pub keeps_ties: bool,
}

/// The scan gives its rows in their stored order. Each thread gives one range of the first column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanOrder {
    pub columns: Vec<usize>,
    pub descending: bool,
    /// Scans under this merge join cut their ranges at the same keys.
    pub ranges_shared_by: Option<NodeId>,
}

const NO_ROW: Predicate = Predicate::Or(Vec::new());

impl Scan {
    /// The table or cluster that it reads, even if it reads only one task's share of it.
    pub fn table(&self) -> Oid {
        TaskShare::relation(self.relation).unwrap_or(self.relation)
    }
}

impl ColumnTest {
    /// The test as storage takes it. `None` if `compute` has no value for one of its expressions.
    pub fn to_predicate(&self, compute: &dyn Fn(&Expr) -> Option<Value>) -> Option<Predicate> {
        let key = |expr: &Expr| expr.ty.key(&compute(expr)?).ok();
        let all = |tests: &[Self]| tests.iter().map(|test| test.to_predicate(compute)).collect::<Option<_>>();
        Some(match self {
            Self::And(tests) => Predicate::And(all(tests)?),
            Self::Or(tests) => Predicate::Or(all(tests)?),
            &Self::IsNull { column, negated: false } => Predicate::IsNull { column },
            &Self::IsNull { column, negated: true } => Predicate::IsNotNull { column },
            Self::Compare { column, comparison, value } => compare(*column, *comparison, key(value)?),
            Self::In { column, items, negated } => {
                among(*column, items.iter().map(key).collect::<Option<_>>()?, *negated)
            }
            Self::InArray { column, array, element, negated } => {
                let array = compute(array)?;
                // NULL <> ALL of no elements is true, which storage's NOT IN is not.
                let items = array.as_list().filter(|items| !items.is_empty())?;
                among(
                    *column,
                    items.iter().map(|item| element.key(item).ok()).collect::<Option<_>>()?,
                    *negated,
                )
            }
            Self::Prefix { column, pattern, is_like } => {
                prefix_range(*column, compute(pattern)?.as_text()?, *is_like)?
            }
            Self::Constant { value, truth } if compute(value)? == Value::Bool(*truth) => Predicate::TRUE,
            Self::Constant { .. } => NO_ROW,
        })
    }

    /// Whether it tests a column for which `is_wanted` holds.
    pub fn uses_column(&self, is_wanted: &dyn Fn(usize) -> bool) -> bool {
        match self {
            Self::And(tests) | Self::Or(tests) => tests.iter().any(|test| test.uses_column(is_wanted)),
            Self::IsNull { column, .. }
            | Self::Compare { column, .. }
            | Self::In { column, .. }
            | Self::InArray { column, .. }
            | Self::Prefix { column, .. } => is_wanted(*column),
            Self::Constant { .. } => false,
        }
    }

    /// Whether it passes all rows but those with some values, so that an index does not help it.
    pub fn is_exclusion(&self) -> bool {
        match self {
            Self::IsNull { negated, .. } | Self::In { negated, .. } | Self::InArray { negated, .. } => {
                *negated
            }
            Self::Compare { comparison, .. } => *comparison == Comparison::NotEqual,
            Self::And(_) | Self::Or(_) | Self::Prefix { .. } | Self::Constant { .. } => false,
        }
    }

    /// Splits a LIKE pattern before its first wildcard or escape.
    pub fn split_like_pattern(pattern: &str) -> (&str, &str) {
        pattern.split_at(pattern.find(['%', '_', '\\']).unwrap_or(pattern.len()))
    }
}

fn compare(column: usize, comparison: Comparison, key: Value) -> Predicate {
    let range = |low, high| Predicate::Range { column, low, high };
    match (comparison, key) {
        (Comparison::NotDistinct, Value::Null) => Predicate::IsNull { column },
        (Comparison::Distinct, Value::Null) => Predicate::IsNotNull { column },
        (_, Value::Null) => NO_ROW,
        (Comparison::Equal | Comparison::NotDistinct, key) => among(column, vec![key], false),
        (Comparison::NotEqual, key) => among(column, vec![key], true),
        (Comparison::Distinct, key) => {
            Predicate::Or(vec![among(column, vec![key], true), Predicate::IsNull { column }])
        }
        (Comparison::Less, key) => range(Bound::Unbounded, Bound::Excluded(key)),
        (Comparison::LessOrEqual, key) => range(Bound::Unbounded, Bound::Included(key)),
        (Comparison::Greater, key) => range(Bound::Excluded(key), Bound::Unbounded),
        (Comparison::GreaterOrEqual, key) => range(Bound::Included(key), Bound::Unbounded),
    }
}

/// `column IN (keys)`, or NOT IN, which a NULL among the keys makes true for no row.
fn among(column: usize, keys: Vec<Value>, negated: bool) -> Predicate {
    match negated {
        false => Predicate::In { column, keys },
        true if keys.iter().any(Value::is_null) => NO_ROW,
        true => Predicate::NotIn { column, keys },
    }
}

fn prefix_range(column: usize, pattern: &str, is_like: bool) -> Option<Predicate> {
    let prefix = match ColumnTest::split_like_pattern(pattern) {
        _ if !is_like => pattern,
        (whole, "") => return Some(among(column, vec![whole.into()], false)),
        (prefix, _) => prefix,
    };
    // Texts sort by code point, so the range ends where the prefix's last character is one higher.
    let mut end = prefix.to_owned();
    let last = end.pop()?;
    end.push(char::from_u32(u32::from(last) + 1)?);
    Some(Predicate::Range { column, low: Bound::Included(prefix.into()), high: Bound::Excluded(end.into()) })
}
