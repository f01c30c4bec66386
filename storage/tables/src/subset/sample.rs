//! A small sample of a table's rows, on which the optimizer tries filters.
//!
//! It is a two-stage systematic sample: evenly spaced blocks, and evenly spaced rows in each. The choice depends
//! only on the segments' sizes, so every column gives the same rows. Nothing is stored. A block's part is taken from
//! its immutable segment on first use and kept in the block cache.

use arrow::array::{Array, ArrayRef};
use seine_types::Result;
use seine_types::memory::width::{array_bytes, compact};

use super::Members;
use crate::cache::CacheKey;
use crate::segment::{Segment, SegmentColumn, Segments};

/// A draw picks a block. More would tell more about sorted columns, but each costs a read while the cache is cold.
const DRAWS: u64 = 16;
const ROWS_PER_DRAW: u32 = 256;
/// A column whose values are wider than this on average is not sampled.
const MAX_VALUE_BYTES: usize = 512;

struct SampledBlock<'a> {
    segment: &'a Segment,
    column: &'a SegmentColumn,
    block: u32,
    draws: u32,
}

impl Members {
    /// The sample's values in the column at this position, deleted rows included. `None` if there are no rows, or
    /// the values are large.
    pub fn sample(&self, position: usize, segments: &Segments) -> Result<Option<ArrayRef>> {
        let mut parts = Vec::new();
        for block in self.sampled_blocks(position) {
            let Some(part) = block.values(segments)? else { return Ok(None) };
            parts.push(part);
        }
        if parts.len() <= 1 {
            return Ok(parts.pop());
        }
        Ok(Some(arrow::compute::concat(&Vec::from_iter(parts.iter().map(AsRef::<dyn Array>::as_ref)))?))
    }

    fn sampled_blocks(&self, position: usize) -> Vec<SampledBlock<'_>> {
        let all = self.all().iter().flat_map(|source| {
            source.segments.iter().map(move |live| (&*live.segment, &source.columns[position]))
        });
        let total: u64 = all.clone().map(|(segment, _)| u64::from(segment.rows)).sum();
        let mut drawn_rows = (0..DRAWS).map(|draw| total * (2 * draw + 1) / (2 * DRAWS)).peekable();
        let mut blocks: Vec<SampledBlock<'_>> = Vec::new();
        let mut start = 0;
        for (segment, column) in all {
            let end = start + u64::from(segment.rows);
            while let Some(row) = drawn_rows.next_if(|&row| row < end) {
                let block = segment.block_of((row - start) as u32);
                match blocks.last_mut() {
                    Some(last) if last.segment.id == segment.id && last.block == block => last.draws += 1,
                    _ => blocks.push(SampledBlock { segment, column, block, draws: 1 }),
                }
            }
            start = end;
        }
        blocks
    }
}

impl SampledBlock<'_> {
    fn values(&self, segments: &Segments) -> Result<Option<ArrayRef>> {
        let &Self { segment, column, block, draws } = self;
        let key = CacheKey::Sample(segment.id, column.id, block, draws);
        if let Some(values) = segments.cache().get::<ArrayRef>(key) {
            return Ok(Some(ArrayRef::clone(&values)));
        }
        let layout = column.ty.layout();
        let Some(metadata) = segment.metadata(column.id).filter(|_| !layout.is_nested()) else {
            return Ok(None);
        };
        if segments.string_bytes(segment, metadata)? > MAX_VALUE_BYTES * segment.rows as usize {
            return Ok(None);
        }
        let values = compact(segments.read_once(segment, metadata, block, &layout)?.take(&self.rows())?);
        segments.cache().insert(key, std::sync::Arc::new(values.clone()), array_bytes(&values));
        Ok(Some(values))
    }

    /// One row from each of some equal strata. Its place in the stratum varies, or periodic data would mislead.
    fn rows(&self) -> Vec<u16> {
        let block_rows = self.segment.block_rows(self.block).len() as u64;
        let count = block_rows.min((self.draws * ROWS_PER_DRAW).into());
        let row = |stratum: u64| {
            let start = stratum * block_rows / count;
            let end = (stratum + 1) * block_rows / count;
            (start + xxhash_rust::xxh3::xxh3_64(&stratum.to_le_bytes()) % (end - start)) as u16
        };
        (0..count).map(row).collect()
    }
}
