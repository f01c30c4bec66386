//! The ids of segments, columns and rows.

use serde::{Deserialize, Serialize};

const ROW_BITS: u32 = 24;

/// The most rows that a segment can hold, since a [`RowId`] must number them.
pub const MAX_SEGMENT_ROWS: u32 = 1 << ROW_BITS;

/// Identifies a segment or a side file. It is below 2^39. It is never reused, even after a rollback,
/// because it is blob of the block cache's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId(pub u64);

impl SegmentId {
    /// Every id is below this.
    pub(crate) const LIMIT: u64 = 1 << (i64::BITS - 1 - ROW_BITS);

    /// The id in a file's name, if it is a blob's.
    pub fn of_file(name: &str) -> Option<Self> {
        name.rsplit(['/', '.']).nth(1)?.parse().ok().map(Self)
    }
}

/// Identifies a column within its table. It survives renames and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

/// A segment's id in the high bits and a row number in the low bits. It is never negative. A merge changes
/// it.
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
