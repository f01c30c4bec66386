//! Plans and expressions: the plain data that the binder, the optimizer and the executor hand to each other.

pub mod cast;
pub mod coerce;
mod context;
pub mod evaluate;
pub mod expr;
pub mod logical;
pub mod physical;

pub use context::{Found, QueryContext, QueryHost, SystemRelation, TEMPORARY_SCHEMA, no_relation};
pub use expr::*;
pub use logical::*;
pub use seine_functions::Comparison;
pub use seine_functions::aggregates::Phase;
