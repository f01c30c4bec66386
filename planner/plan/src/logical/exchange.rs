//! The plan node at which rows move between machines.

use serde::{Deserialize, Serialize};

use crate::{Plan, Var, VarId};

/// Gives the rows of a *fragment*: a plan that runs on the workers, as one or more tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// Its first columns are `columns`.
    pub fragment: Plan,
    pub tasks: usize,
    pub route: Route,
    pub columns: Vec<Var>,
    /// How many rows each reader is expected to get.
    pub rows: f64,
    /// Outer references of the fragment: where the task's part of the range from 0 to 1 starts and ends.
    pub stripe: Option<[VarId; 2]>,
}

/// Who gets each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// Every reader: the server, or each task of the fragment above.
    Everyone,
    /// One task of the fragment above, by a hash of the fragment's remaining columns.
    ByKeys,
}
