//! The filters that storage can apply by itself.

use std::ops::Bound;

use seine_types::Value;

use crate::spatial::RegionFilter;

/// A condition on a row. `column` is a position in [`ScanSource::columns`](super::ScanSource::columns).
///
/// Values are keys ([`Type::key`](seine_types::Type::key)) of the column's type, in any order; an
/// integer may lie outside the column's width. A NULL, in the row or among the keys, matches no
/// comparison, and NaN is the greatest float. A type without keys allows only the NULL tests.
#[derive(Clone, Debug, PartialEq)]
pub enum Predicate {
    /// With no parts, it is true.
    And(Vec<Predicate>),
    /// With no parts, it is false.
    Or(Vec<Predicate>),
    In {
        column: usize,
        keys: Vec<Value>,
    },
    /// Equal to none of the keys: `<>` and `NOT IN`.
    NotIn {
        column: usize,
        keys: Vec<Value>,
    },
    Range {
        column: usize,
        low: Bound<Value>,
        high: Bound<Value>,
    },
    IsNull {
        column: usize,
    },
    IsNotNull {
        column: usize,
    },
    /// The one predicate that is not exact: rows outside its region may pass.
    Near(RegionFilter),
}

impl Predicate {
    pub const TRUE: Self = Self::And(Vec::new());
}
