//! Charges the memory of loads and exchanges to their statement.

mod exchange;
mod loads;

pub(crate) use exchange::{Exchanges, ScannedColumns};
