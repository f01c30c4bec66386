//! What a join's condition tells of where a probe row's matches lie among the build rows.
//!
//! A search only proposes pairs. The join's filter holds the condition as it was written, and decides each of them.

use serde::{Deserialize, Serialize};

use crate::{Comparison, Expr, JoinKind, SortKey};

/// Every pair that passes the condition passes at least one arm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairSearch {
    pub arms: Vec<SearchArm>,
}

/// Equalities and bounds that all hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SearchArm {
    pub keys: Vec<SearchKey>,
    /// The build rows are sorted by the first.
    pub ranges: Vec<SearchRange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchKey {
    pub build: Expr,
    pub probe: Expr,
    pub nulls_match: bool,
}

/// A quantity of the build row, and the bounds that the probe row sets on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchRange {
    /// A sum of several terms has only one bound, since it is rounded towards passing that.
    pub value: Quantity,
    pub bounds: Vec<SearchBound>,
}

/// `value comparison limit`, by one of the four inequalities.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchBound {
    pub comparison: Comparison,
    pub limit: Quantity,
}

/// A range's value and its limits are all of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Quantity {
    /// One operand of a comparison, of any type.
    Exact(Expr),
    /// Terms that were moved across a comparison. They are added in float8, and the sum is moved towards passing
    /// by `tolerance` times the sum of their magnitudes.
    Sum { terms: Vec<SumTerm>, tolerance: f64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SumTerm {
    pub factor: f64,
    /// An integer, a float, or a date, time or interval, which counts as its days or microseconds.
    pub value: Expr,
    /// It is under an `abs` that is bounded, so a NaN or an infinity here passes no finite bound.
    pub must_be_finite: bool,
}

/// Pairs each probe row with its first matches in an order of the build rows, such as the latest before a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOfJoin {
    /// Inner or left. The probe side is the left one.
    pub kind: JoinKind,
    pub search: SearchArm,
    pub filter: Expr,
    /// Uses no column of the probe side.
    pub order: Vec<SortKey>,
    pub offset: usize,
    pub count: usize,
}

impl SearchBound {
    pub fn is_upper(&self) -> bool {
        matches!(self.comparison, Comparison::Less | Comparison::LessOrEqual)
    }
}

impl SearchRange {
    pub fn has_upper_bound(&self) -> bool {
        self.bounds.iter().any(SearchBound::is_upper)
    }

    pub fn has_lower_bound(&self) -> bool {
        !self.bounds.iter().all(SearchBound::is_upper)
    }

    pub fn is_two_sided(&self) -> bool {
        self.has_upper_bound() && self.has_lower_bound()
    }

    /// Whether rows in this order are also in the order of its values, or the reverse.
    pub fn leads(&self, order: &[SortKey]) -> bool {
        matches!((&self.value, order.first()), (Quantity::Exact(value), Some(key))
            if value.unlabelled() == key.expr.unlabelled() && value.ty.has_keys_of(&key.expr.ty))
    }
}
