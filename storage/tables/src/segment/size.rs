//! When a segment is small, and so worth merging with its neighbours.
//!
//! The writer and the merge policy share this one test, and the writer never ends a segment that passes
//! it while more rows follow. Otherwise a merge could give back as many small segments as it was given.

use seine_types::Result;

use super::page_values::Physical;
use super::record::Summary;
use super::{Segment, Segments};

/// A segment with this many rows, blocks or bytes is not small.
const SMALL_ROWS: u64 = 1 << 19;
const SMALL_BLOCKS: u32 = 64;
const SMALL_BYTES: u64 = 32 << 20;

/// What a value counts for at least. An index takes more than that to build, however well it compresses.
const MIN_VALUE_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub rows: u64,
    pub blocks: u32,
    /// Of the file or of the values before compression, whichever is more.
    pub bytes: u64,
}

impl Size {
    pub(crate) fn is_small(self) -> bool {
        self.rows < SMALL_ROWS && self.blocks < SMALL_BLOCKS && self.bytes < SMALL_BYTES
    }
}

/// What a column counts for, given the size of its pages before compression if it holds strings.
pub(crate) fn column_bytes(rows: u32, string_bytes: usize) -> u64 {
    (u64::from(rows) * MIN_VALUE_BYTES).max(string_bytes as u64)
}

impl Segments {
    /// The size of a segment that has this many live rows. If the catalog's record shows that it is not
    /// small, no directory is read, and `bytes` is that of the file.
    pub(crate) fn size(&self, segment: &Segment, live_rows: u64) -> Result<Size> {
        let mut size = Size { rows: live_rows, blocks: segment.blocks, bytes: segment.data_bytes };
        if size.is_small() {
            let each = |summary| Ok(column_bytes(segment.rows, self.string_bytes(segment, summary)?));
            size.bytes = size.bytes.max(segment.columns.iter().map(each).sum::<Result<u64>>()?);
        }
        Ok(size)
    }

    /// The size of a column's pages before compression, or 0 if its values have a fixed width.
    pub(crate) fn string_bytes(&self, segment: &Segment, summary: &Summary) -> Result<usize> {
        if summary.physical != Physical::Bytes {
            return Ok(0);
        }
        Ok(self.directory(segment, summary)?.iter().map(|chunk| chunk.expanded_bytes()).sum())
    }
}
