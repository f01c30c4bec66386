//! The operators that keep no more than a batch of rows.

mod limit;
mod project;
mod project_set;
mod repeats;
mod values;

pub(crate) use limit::{limit, unique};
pub(crate) use project::{compute, filter, pace, project};
pub(crate) use project_set::project_set;
pub(crate) use repeats::constants_in;
pub(crate) use values::values;
