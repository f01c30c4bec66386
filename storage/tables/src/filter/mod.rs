//! Filters on one column of one block, and the sets of rows that they select.
//!
//! A condition on a column becomes a set of key ranges (`key_set`). Index lookups and vectorised scans
//! (`scan`) both evaluate that set, and both give a selection vector or a bitmap (`selection`). A join's keys
//! may be too many for such a set, and have a form of their own (`join_keys`).

pub(crate) mod join_keys;
pub(crate) mod key_set;
pub(crate) mod scan;
pub(crate) mod selection;
