//! The joins of the physical plan.

use serde::{Deserialize, Serialize};

use super::PairSearch;
use crate::{Expr, JoinKind, Scan, Spatial};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub join_type: JoinType,
    /// Pairwise equal in rows that match.
    pub build_keys: Vec<Expr>,
    pub probe_keys: Vec<Expr>,
    /// The keys are compared by IS NOT DISTINCT FROM.
    pub nulls_match: bool,
    /// The rest of the condition, which is tested on each pair whose keys match.
    pub filter: Option<Expr>,
    /// What the filter bounds. It is used unless the keys leave few pairs.
    pub search: Option<PairSearch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Build,
    Probe,
}

/// A join's kind, with the side that is the left one in SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinType {
    pub kind: JoinKind,
    pub left: Side,
}

impl JoinType {
    pub fn gives_pairs(self) -> bool {
        !matches!(self.kind, JoinKind::Semi | JoinKind::Anti)
    }

    /// Whether rows of this side are given by themselves if they have no match.
    pub fn gives_unmatched(self, side: Side) -> bool {
        match self.kind {
            JoinKind::Full => true,
            JoinKind::Left | JoinKind::Anti => self.left == side,
            JoinKind::Inner | JoinKind::Semi => false,
        }
    }

    /// Whether the join must remember which rows of this side have matched.
    pub fn tracks_matches(self, side: Side) -> bool {
        self.gives_unmatched(side) || self.kind == JoinKind::Semi && self.left == side
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpatialJoin {
    /// Its axes are in the order of the stored index, if there is one.
    pub join: Spatial<()>,
    pub candidate_scan: Option<CandidateScan>,
}

/// The scan that a spatial join's candidates come from, if their coordinates are stored columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CandidateScan {
    pub scan: Scan,
    /// The position of each axis among the relation's columns.
    pub axis_columns: Vec<usize>,
    /// A spatial index on those columns that may be searched in place of the scan: its name, and the
    /// candidates' columns as expressions over the scan's.
    pub index: Option<(String, Vec<Expr>)>,
}
