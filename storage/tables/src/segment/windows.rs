//! Splits a block that is too large to decode at once into windows: runs of rows whose pages fit in memory.
//!
//! A load sizes its blocks for the memory that it has. A server with less, or a merge of many sorted
//! segments, must still be able to read them.

use std::collections::VecDeque;

use seine_types::Result;
use seine_types::memory::BATCH_BYTES;
use seine_types::memory::width::NARROW_ROW_BYTES;

use super::page_values::PhysicalType;
use super::{Segment, SegmentColumn, Segments};

/// Only a whole decoded block can be cached, so blocks up to this fraction of the cache are decoded whole.
const CACHE_SHARE: u64 = 8;
const MIN_WHOLE_BYTES: u64 = 16 << 20;
/// 1.5 times the largest block size that a load aims for.
const MAX_WHOLE_BYTES: u64 = 96 << 20;
/// However many blocks are open together, one of this size is decoded whole.
const MIN_SHARED_BYTES: usize = 1 << 20;

/// The rows of each window, in order.
pub(crate) type RowWindows = VecDeque<Vec<u16>>;

impl Segments {
    /// The most bytes of strings that a reader decodes at once.
    pub(super) fn whole_block_bytes(&self) -> usize {
        (self.cache.capacity_bytes() / CACHE_SHARE).clamp(MIN_WHOLE_BYTES, MAX_WHOLE_BYTES) as usize
    }

    /// The windows for some columns of a block's `rows`, or of all its rows. `None` if they can be read
    /// at once, by a reader that holds `open_blocks` blocks with this one.
    pub(crate) fn windows<'a>(
        &self,
        segment: &Segment,
        columns: impl Iterator<Item = &'a SegmentColumn>,
        block: u32,
        rows: Option<&[u16]>,
        open_blocks: usize,
    ) -> Result<Option<RowWindows>> {
        let block_rows = segment.block_rows(block).len();
        // Each page that is needed, as the row that it ends before, and its bytes.
        let mut pages = Vec::new();
        let mut dictionary_bytes = 0;
        let column_metadata = columns.filter_map(|column| segment.metadata(column.id));
        for metadata in column_metadata.filter(|metadata| metadata.physical == PhysicalType::Bytes) {
            let chunk = &self.directory(segment, metadata)?[block as usize];
            if let Some(dictionary) = chunk.dictionary() {
                dictionary_bytes += dictionary.expanded_bytes();
                continue;
            }
            let needed = rows.map_or_else(|| (0..chunk.pages.len()).collect(), |rows| chunk.pages_of(rows));
            let end = |page: usize| (page + 1) * chunk.page_rows as usize;
            pages.extend(needed.into_iter().map(|page| (end(page), chunk.pages[page].expanded_bytes())));
        }
        let share = (self.whole_block_bytes() / open_blocks).max(MIN_SHARED_BYTES);
        if pages.iter().map(|(_, bytes)| bytes).sum::<usize>() <= share.max(block_rows * NARROW_ROW_BYTES) {
            return Ok(None);
        }

        // Each window may have to decode the dictionaries again, which must not outweigh its pages.
        let window_bytes = share.min(BATCH_BYTES).max(dictionary_bytes);
        let all: Vec<u16> = (0..block_rows).map(|row| row as u16).collect();
        let mut rest = rows.unwrap_or(&all);
        let mut windows = RowWindows::new();
        let mut filled = 0;
        pages.sort_unstable();
        for (end, bytes) in pages {
            filled += bytes;
            if filled >= window_bytes {
                let (window, later) = rest.split_at(rest.partition_point(|&row| usize::from(row) < end));
                windows.push_back(window.to_vec());
                rest = later;
                filled = 0;
            }
        }
        windows.push_back(rest.to_vec());
        windows.retain(|window| !window.is_empty());
        Ok(Some(windows))
    }
}
