//! When a segment is small, and so worth merging with its neighbours.
//!
//! The writer and the merge policy share this one test, and the writer never ends a segment that passes
//! it while more rows follow. Otherwise a merge could give back as many small segments as it was given.

use seine_types::Result;

use super::page_values::PhysicalType;
use super::record::ColumnMetadata;
use super::{Segment, Segments};

/// A segment with this many rows, blocks or bytes is not small.
const SMALL_ROWS: u64 = 1 << 19;
const SMALL_BLOCKS: u32 = 64;
const SMALL_BYTES: u64 = 32 << 20;

/// The least size that a value is counted as. Indexing a value takes more memory than this, however well it
/// compresses.
const MIN_VALUE_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SegmentSize {
    pub rows: u64,
    pub blocks: u32,
    /// The size of the file or of the uncompressed values, whichever is greater.
    pub bytes: u64,
}

impl SegmentSize {
    pub(crate) fn is_small(self) -> bool {
        self.rows < SMALL_ROWS && self.blocks < SMALL_BLOCKS && self.bytes < SMALL_BYTES
    }
}

/// The size that a column is counted as. `string_bytes` is the uncompressed size of its pages if it holds
/// strings.
pub(crate) fn column_bytes(rows: u32, string_bytes: usize) -> u64 {
    (u64::from(rows) * MIN_VALUE_BYTES).max(string_bytes as u64)
}

impl Segments {
    /// The size of a segment that has this many live rows. If the catalog's record shows that it is not
    /// small, no directory is read, and `bytes` is that of the file.
    pub(crate) fn size(&self, segment: &Segment, live_rows: u64) -> Result<SegmentSize> {
        let mut size = SegmentSize { rows: live_rows, blocks: segment.blocks, bytes: segment.data_bytes };
        if size.is_small() {
            let each = |metadata| Ok(column_bytes(segment.rows, self.string_bytes(segment, metadata)?));
            size.bytes = size.bytes.max(segment.columns.iter().map(each).sum::<Result<u64>>()?);
        }
        Ok(size)
    }

    /// The size of a column's pages before compression, or 0 if its values have a fixed width.
    pub(crate) fn string_bytes(&self, segment: &Segment, metadata: &ColumnMetadata) -> Result<usize> {
        if metadata.physical != PhysicalType::Bytes {
            return Ok(0);
        }
        Ok(self.directory(segment, metadata)?.iter().map(|chunk| chunk.expanded_bytes()).sum())
    }
}
