//! Joins.
//!
//! A hash join reads its *build side* into a [`JoinHashTable`], which all threads share, and streams its *probe
//! side* past it. The other algorithms are made of the same parts:
//!
//! | Algorithm | Is |
//! |---|---|
//! | Nested loop | A hash join without keys: all rows are in one chain |
//! | Range join | Either of those, with an index of the build rows that proposes the pairs in place of the chains |
//! | As-of join | A range join whose index keeps an order, and whose probe rows stop at their first matches |
//! | Merge join | A small hash join for each range of keys, as both sorted inputs advance |
//! | Grace hash join | A hash join for each partition on disk, when the build side is refused memory |

mod as_of;
mod directory;
mod grace;
mod hash;
mod hash_table;
mod lateral;
mod merge;
mod output;
mod probe;
mod search;

pub(crate) use as_of::as_of_join;
pub(crate) use hash::{BuildKeys, BuildRows, hash_join};
pub(crate) use hash_table::JoinHashTable;
pub(crate) use lateral::lateral_join;
pub(crate) use merge::merge_join;
