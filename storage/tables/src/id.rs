//! The names of segments, columns and rows.

use serde::{Deserialize, Serialize};

const ROW_BITS: u32 = 24;

/// The most rows that a segment can hold, since a [`RowId`] must number them.
pub const MAX_SEGMENT_ROWS: u32 = 1 << ROW_BITS;

/// Names a segment or a side file. It is below 2^39 and is never used twice, even after a
/// rollback, because the block cache goes by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId(pub u64);

impl SegmentId {
    /// Every id is below this.
    pub(crate) const LIMIT: u64 = 1 << (i64::BITS - 1 - ROW_BITS);

    /// The id in a file's name, if it is a part's.
    pub fn of_file(name: &str) -> Option<Self> {
        name.rsplit(['/', '.']).nth(1)?.parse().ok().map(Self)
    }
}

/// Names a column within its table. It outlives renames, and a dropped column's is not used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

/// A segment's id above a row's number in it. It is never negative, and a merge changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub i64);

impl RowId {
    pub fn new(segment: SegmentId, row: u32) -> Self {
        Self((segment.0 << ROW_BITS | u64::from(row)) as i64)
    }

    pub fn segment(self) -> SegmentId {
        SegmentId(self.0 as u64 >> ROW_BITS)
    }

    pub fn row(self) -> u32 {
        self.0 as u32 % MAX_SEGMENT_ROWS
    }
}
