//! Segments and subsets against a model that is a plain list of values.

// Clippy sees only `#[test]` functions as test code.
#![allow(clippy::unwrap_used)]

mod files;
mod merging;
mod model;
mod subsets;
mod wide;
