//! The plan nodes that group rows: aggregates and windows.

use seine_storage::types::Type;
use serde::{Deserialize, Serialize};

use super::{Expr, Plan, SortKey, Var};
use crate::aggregates::{AggregateFunction, WindowFunction};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Aggregate {
    pub(crate) input: Box<Plan>,
    /// Each key has a new variable. Without keys or sets there is exactly one group.
    pub(crate) keys: Vec<(Var, Expr)>,
    pub(crate) sets: Option<GroupingSets>,
    pub(crate) calls: Vec<(Var, AggregateCall)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupingSets {
    /// Each set lists positions in `keys`; the other keys are NULL in its rows. Sets may repeat.
    pub(crate) sets: Vec<Vec<usize>>,
    /// An int4 that tells which set a row is from. `grouping()` is bound as a CASE over it.
    pub(crate) number: Var,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AggregateCall {
    pub(crate) function: &'static AggregateFunction,
    /// For an ordered-set aggregate, the direct arguments and then the ordered ones.
    pub(crate) arguments: Vec<Expr>,
    pub(crate) distinct: bool,
    /// ORDER BY, or WITHIN GROUP.
    pub(crate) order: Vec<SortKey>,
    pub(crate) filter: Option<Expr>,
    pub(crate) phase: Phase,
}

/// How much of an aggregate one call computes. It is split only to run on workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Whole,
    /// Gives its state as a bytea, in place of a result of this type.
    Partial(Type),
    /// Its one argument is such a state, made from arguments of these types.
    Final(Vec<Type>),
}

/// Adds a column to its input for each call. All calls share one partitioning and order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) input: Box<Plan>,
    pub(crate) partition: Vec<Expr>,
    pub(crate) order: Vec<SortKey>,
    pub(crate) calls: Vec<(Var, WindowCall)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WindowCall {
    pub(crate) function: WindowFunction,
    pub(crate) arguments: Vec<Expr>,
    pub(crate) filter: Option<Expr>,
    pub(crate) frame: Frame,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub(crate) unit: FrameUnit,
    pub(crate) start: FrameBound,
    pub(crate) end: FrameBound,
    pub(crate) exclude: FrameExclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FrameUnit {
    Rows,
    Range,
    Groups,
}

/// An offset uses no column. It is int8 for ROWS and GROUPS. For RANGE it is an interval if the
/// order key is a date, time, timestamp or interval, else an int8, float8 or free numeric like the key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FrameBound {
    Unbounded,
    CurrentRow,
    Preceding(Expr),
    Following(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FrameExclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}
