//! Indexes: for one column of one segment, which rows hold each key.
//!
//! ```text
//! directory        leaves, in key order              a key's posting
//! "" ────────────► │ key, posting │ key, posting │   block 3: list   17, 902
//! "http://f" ────► │ key, posting │ ...              block 9: runs   100..466
//! "http://s" ────► │ key, one big posting │          block 10: bitmap
//! ```
//!
//! The first level finds a key's blocks, so a lookup never visits the others. The second gives its
//! rows in each, in the smallest of three forms. Keys are whole and sorted, so an index answers
//! ranges too, and its answers need no recheck.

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
    nulls: Option<Leaf>,
    leaves: Vec<Leaf>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Leaf {
    /// No key here is less than this, and every key in earlier leaves is.
    fence: Vec<u8>,
    span: Span,
    /// The number of row sets in its postings.
    row_sets: u32,
}
