//! The fingerprint by which a journal recognises a loaded file's rows after the file has grown or been
//! renamed, copied or rewritten. Its size grows only logarithmically with the number of rows.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A hash of the inode and its time of birth, which a rename keeps. `None` where there are none.
    pub identity: Option<u64>,
    /// A prefix of the SHA-256 of the first 2^k bytes, for the greatest k that fits. Any file that extends
    /// this one has the same hash of those bytes, so the loaded files that it may extend can be looked up.
    pub anchor: u64,
    pub packing: Packing,
    /// How many of the rows an earlier load had taken.
    pub skipped_rows: u64,
    pub rows: RowSummary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packing {
    Text,
    Compressed,
    /// Parquet, or COPY's binary format.
    Binary,
}

/// Hashes of all the rows of a file, as values, before any WHERE.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowSummary {
    /// A hash of the columns' types. Rows of other types have other hashes.
    pub types: u64,
    pub count: u64,
    pub first: u64,
    pub last: u64,
    /// The running hash of every row but the last.
    pub before_last: u64,
    /// The running hash after 1, 2, 4, ... rows.
    pub checkpoints: Vec<u64>,
    /// The least of the rows' hashes, in order: a bottom-k sample.
    pub sample: Vec<u64>,
    /// For each of the first few columns of integers, decimals, dates, times or text.
    pub ranges: Vec<ValueRange>,
}

/// The bounds of a column's values, each mapped to a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ValueRange {
    pub least: i128,
    pub greatest: i128,
}
