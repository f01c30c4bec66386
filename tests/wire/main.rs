//! Every test of the `seine` binary, over the wire. They share one executable, so that they link once.

// The harness is test code too, though Clippy only sees that of `#[test]` functions.
#![allow(clippy::unwrap_used, clippy::print_stdout)]
// Tests read an error's fields directly, and its size costs them nothing.
#![allow(clippy::result_large_err)]

pub mod harness;

mod arranged;
mod binary_forms;
mod clusters;
mod commands;
mod concurrency;
mod connections;
mod copy;
mod demo;
mod durability;
mod encodings;
mod explain;
mod faults;
mod fixtures;
mod flows;
mod generated_expressions;
mod generated_shapes;
mod history;
mod keepalive;
mod limits;
mod load;
mod locales;
mod objects;
mod pressure;
mod protected;
mod protocol;
mod query_shapes;
mod range_joins;
mod rust_driver;
mod scripts;
mod secrets;
mod spatial;
mod spilling;
mod subsets;
mod syntax;
mod workers;
