//! Rules that rewrite a logical plan into a faster one with the same answer.

mod cast_unwrapping;
pub(crate) mod column_pruning;
pub(crate) mod constant_folding;
pub(crate) mod cte_streaming;
pub(crate) mod filter_pushdown;
pub(crate) mod null_safe_equality;
