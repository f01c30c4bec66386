//! The plan nodes that group rows: aggregates and windows.

use crate::Vars;
use seine_functions::AggregateHandle;
use seine_functions::aggregates::AggregateTag;
use seine_functions::aggregates::{Phase, WindowFunction};
use seine_types::Type;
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

impl AggregateCall {
    pub fn plain(function: AggregateHandle, arguments: Vec<Expr>) -> Self {
        Self { function, arguments, distinct: false, order: Vec::new(), filter: None, phase: Phase::Whole }
    }

    /// Whether it can be computed for parts of a group, and then from their partial results.
    pub fn can_split(&self) -> bool {
        !self.distinct && self.order.is_empty()
    }

    /// Gives the call that computes a part's partial result, and a variable for that. This call, whose result is
    /// `result`, becomes the one that merges them.
    pub fn split_off(&mut self, result: &Var, vars: &mut Vars) -> (Var, Self) {
        let is_own_state = self.phase == Phase::Whole
            && match self.function.tag {
                Some(AggregateTag::Min | AggregateTag::Max) => true,
                Some(AggregateTag::Sum) => matches!(self.arguments[0].ty, Type::Numeric(_) | Type::Float8),
                _ => false,
            };
        self.split(result, vars, is_own_state)
    }

    /// Like [`AggregateCall::split_off`], but the partial result is a state even where a plain value would do.
    pub fn split_off_state(&mut self, result: &Var, vars: &mut Vars) -> (Var, Self) {
        self.split(result, vars, false)
    }

    fn split(&mut self, result: &Var, vars: &mut Vars, is_own_state: bool) -> (Var, Self) {
        let arguments = match &self.phase {
            Phase::Whole | Phase::Partial(_) => self.arguments.iter().map(|value| value.ty.clone()).collect(),
            Phase::Final(arguments) | Phase::Intermediate(arguments, _) => arguments.clone(),
        };
        let whole_result = match &self.phase {
            Phase::Whole | Phase::Final(_) => result.ty.clone(),
            Phase::Partial(ty) | Phase::Intermediate(_, ty) => ty.clone(),
        };
        let intermediate = Phase::Intermediate(arguments.clone(), whole_result.clone());
        let (first, second) = match &self.phase {
            _ if is_own_state => (Phase::Whole, Phase::Whole),
            Phase::Whole => (Phase::Partial(whole_result), Phase::Final(arguments)),
            Phase::Partial(_) => (Phase::Partial(whole_result), intermediate),
            Phase::Final(_) => (intermediate, Phase::Final(arguments)),
            Phase::Intermediate(..) => (intermediate.clone(), intermediate),
        };
        let state = vars.twin(result, if is_own_state { result.ty.clone() } else { Type::Bytea });
        let merge = Self { phase: second, ..Self::plain(self.function.clone(), vec![state.expr()]) };
        (state, Self { phase: first, ..std::mem::replace(self, merge) })
    }
}

/// Adds a column to its input for each call. All calls share one partitioning and order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub input: Box<Plan>,
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub calls: Vec<(Var, WindowCall)>,
}

/// The order that a window needs, and that it leaves its rows in.
#[derive(Clone, Copy, Debug)]
pub struct WindowOrder<'a> {
    pub partition: &'a [Expr],
    pub order: &'a [SortKey],
}

impl WindowOrder<'_> {
    /// Whether rows in this order need no sorting for another window. Its partitions must be these, perhaps divided
    /// by the first keys of this order, and its own order must follow those keys.
    pub fn serves(self, other: Self) -> bool {
        let dividing = self.order.iter().take_while(|key| other.partition.contains(&key.expr)).count();
        let (dividing, following) = self.order.split_at(dividing);
        let grouped = || self.partition.iter().chain(dividing.iter().map(|key| &key.expr));
        let mut keys = other.partition.iter().chain(other.order.iter().map(|key| &key.expr));
        self.partition.iter().all(|key| other.partition.contains(key))
            && other.partition.iter().all(|key| grouped().any(|own| own == key))
            && following.starts_with(other.order)
            && !keys.any(|key| key.is_volatile() || key.has_subquery())
    }
}

impl Window {
    pub fn window_order(&self) -> WindowOrder<'_> {
        WindowOrder { partition: &self.partition, order: &self.order }
    }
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
