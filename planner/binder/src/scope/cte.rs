//! The common table expressions that a name may refer to.

use seine_plan::CteId;

use super::BoundQuery;
use crate::scope::Column;
use crate::steps::Write;

pub(crate) struct Cte {
    pub(crate) name: String,
    pub(crate) state: CteState,
}

pub(crate) enum CteState {
    /// It comes later in a WITH RECURSIVE. `wanted` is set when a forward reference to it is met.
    Unbound {
        wanted: bool,
    },
    /// It is being bound, in a part that may not refer to it, for this reason.
    Unreferenceable(&'static str),
    /// Its recursive term is being bound.
    InRecursiveTerm(CteId, Vec<Column>),
    Bound(Box<BoundCte>),
}

pub(crate) struct BoundCte {
    /// Greater than that of any CTE that it reads.
    pub(crate) id: CteId,
    /// `None` for a change without RETURNING.
    pub(crate) output: Option<BoundQuery>,
    pub(crate) write: Option<Write>,
    pub(crate) materialized: bool,
}
