//! The plan nodes that group rows: aggregates and windows.

use seine_functions::AggregateHandle;
use seine_functions::aggregates::{Phase, WindowFunction};
use serde::{Deserialize, Serialize};

use crate::{Expr, Plan, SortKey, Var};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub input: Box<Plan>,
    /// Each key has a new variable. Without keys or sets there is exactly one group.
    pub keys: Vec<(Var, Expr)>,
    pub sets: Option<GroupingSets>,
    pub calls: Vec<(Var, AggregateCall)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupingSets {
    /// Each set lists positions in `keys`; the other keys are NULL in its rows. Sets may repeat.
    pub sets: Vec<Vec<usize>>,
    /// An int4 that tells which set a row is from. `grouping()` is bound as a CASE over it.
    pub number: Var,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateHandle,
    /// For an ordered-set aggregate, the direct arguments and then the ordered ones.
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    /// ORDER BY, or WITHIN GROUP.
    pub order: Vec<SortKey>,
    pub filter: Option<Expr>,
    pub phase: Phase,
}

/// Adds a column to its input for each call. All calls share one partitioning and order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub input: Box<Plan>,
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub calls: Vec<(Var, WindowCall)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowCall {
    pub function: WindowFunction,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    pub frame: Frame,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclude: FrameExclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameUnit {
    Rows,
    Range,
    Groups,
}

/// An offset uses no column. It is int8 for ROWS and GROUPS. For RANGE it is an interval if the
/// order key is a date, time, timestamp or interval, else an int8, float8 or free numeric like the key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameBound {
    Unbounded,
    CurrentRow,
    Preceding(Expr),
    Following(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameExclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}
