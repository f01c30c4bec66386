//! Inverted indexes: for one column of one segment, a posting list of the rows that hold each key.
//!
//! ```text
//! directory        leaves, in key order              a key's posting
//! "" ────────────► │ key, posting │ key, posting │   block 3: list   17, 902
//! "http://f" ────► │ key, posting │ ...              block 9: runs   100..466
//! "http://s" ────► │ key, one big posting │          block 10: bitmap
//! ```
//!
//! A posting list names the blocks that have the key, so a lookup never visits the others. For each block
//! it has the rows in the smallest of three forms, like a Roaring bitmap's containers. Keys are stored
//! whole and in order, so an index also answers range queries, and its results need no recheck.

mod build;
pub(crate) mod lookup;
pub(crate) mod posting;

use serde::{Deserialize, Serialize};

pub(crate) use build::IndexBuilder;
pub(crate) use lookup::{Hits, Lookup};

use crate::segment::blob::Span;

#[derive(Debug, Default, Serialize, Deserialize)]
struct IndexDirectory {
    /// The NULL rows, as a leaf with one empty key.
    nulls: Option<LeafEntry>,
    leaves: Vec<LeafEntry>,
}

#[derive(Debug, Serialize, Deserialize)]
struct LeafEntry {
    /// The separator key: no key in this leaf is less, and every key in earlier leaves is.
    separator: Vec<u8>,
    span: Span,
    /// The number of row sets in its postings.
    row_sets: u32,
}
