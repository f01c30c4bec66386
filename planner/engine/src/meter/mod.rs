//! Connects DataFusion's operators to the statement's meters.

mod probe;
mod tasks;

pub(crate) use probe::{Exchange, Probe, Role};
pub(crate) use tasks::follow_tasks;
