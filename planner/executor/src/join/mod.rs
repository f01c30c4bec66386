//! Joins.
//!
//! A hash join reads its *build side* into a [`JoinHashTable`], which all threads share, and streams its *probe
//! side* past it. The other algorithms are made of the same parts:
//!
//! | Algorithm | Is |
//! |---|---|
//! | Nested loop | A hash join without keys: all rows are in one chain |
//! | Merge join | A small hash join for each range of keys, as both sorted inputs advance |
//! | Grace hash join | A hash join for each partition on disk, when the build side is refused memory |

mod grace;
mod hash;
mod hash_table;
mod lateral;
mod merge;
mod output;
mod probe;

pub(crate) use hash::{BuildKeys, BuildRows, hash_join};
pub(crate) use hash_table::JoinHashTable;
pub(crate) use lateral::lateral_join;
pub(crate) use merge::merge_join;
