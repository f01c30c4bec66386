//! Reading a segment's chunks, through the block cache.
//!
//! A lookup that misses the cache reads only the pages that it needs, and leaves the rest of the
//! chunk to be loaded in the background. So a cold server answers at once and is soon warm.

use std::sync::Arc;

use arrow::datatypes::DataType;
use seine_types::Result;

use super::chunk::Chunk;
use super::decode::StoredChunk;
use super::directory::Directory;
use super::record::Summary;
use super::{Column, Segment, Segments};
use crate::cache::Place;

/// A column's values for some rows of a block.
#[derive(Debug)]
pub(crate) enum Fetched {
    /// The whole block's chunk, found in the cache.
    Cached(Arc<Chunk>),
    /// The whole block's chunk, just read.
    Read(Arc<Chunk>),
    /// A chunk of the wanted rows alone.
    Rows(Arc<Chunk>),
}

impl Fetched {
    pub(crate) fn chunk(&self) -> &Chunk {
        let (Self::Cached(chunk) | Self::Read(chunk) | Self::Rows(chunk)) = self;
        chunk
    }

    /// Which of the chunk's rows are the `wanted` ones. `None` if they all are.
    pub(crate) fn positions<'a>(&self, wanted: Option<&'a [u16]>) -> Option<&'a [u16]> {
        wanted.filter(|_| !matches!(self, Self::Rows(_)))
    }
}

impl Segments {
    /// As [`Segments::fetch`], if that needs no read: the chunk is cached, or the column is newer than
    /// the segment.
    pub(crate) fn fetch_if_at_hand(
        &self,
        segment: &Segment,
        column: &Column,
        block: u32,
        rows: Option<&[u16]>,
    ) -> Result<Option<Fetched>> {
        if let Some(chunk) = self.cache.get(Place::Chunk(segment.id, column.id, block)) {
            return Ok(Some(Fetched::Cached(chunk)));
        }
        (!segment.has_column(column.id)).then(|| missing_rows(segment, column, block, rows)).transpose()
    }

    /// A column of a block. `rows`, in order, says that only those are wanted.
    pub(crate) fn fetch(
        self: &Arc<Self>,
        segment: &Arc<Segment>,
        column: &Column,
        block: u32,
        rows: Option<&[u16]>,
    ) -> Result<Fetched> {
        let place = Place::Chunk(segment.id, column.id, block);
        if let Some(chunk) = self.cache.get(place) {
            return Ok(Fetched::Cached(chunk));
        }
        let layout = column.ty.layout();
        let Some(summary) = segment.summary(column.id) else {
            return missing_rows(segment, column, block, rows);
        };
        let directory = self.directory(segment, summary)?;
        let stored = self.stored_chunk(segment, summary, &directory, block, &layout);
        if let Some(rows) = rows
            && let Some(pages) = stored.few_pages(rows)
        {
            let chunk = stored.read_rows(&pages, rows)?;
            if stored.entry.expanded_bytes() <= self.whole_block_bytes() {
                self.fill_later(segment.clone(), column.clone(), block);
            }
            return Ok(Fetched::Rows(Arc::new(chunk)));
        }
        let chunk = Arc::new(stored.read_whole()?);
        self.cache.insert(place, chunk.clone(), chunk.bytes());
        Ok(Fetched::Read(chunk))
    }

    pub(crate) fn is_cached(&self, segment: &Segment, column: &Column, block: u32) -> bool {
        self.cache.contains(Place::Chunk(segment.id, column.id, block))
    }

    fn fill_later(self: &Arc<Self>, segment: Arc<Segment>, column: Column, block: u32) {
        let segments = Arc::downgrade(self);
        self.cache.fill_later(Box::new(move || {
            if let Some(segments) = segments.upgrade()
                && segments.cache.has_room()
                && let Err(error) = segments.fetch(&segment, &column, block, None)
            {
                // The file may have gone since. If it is damaged, the query that needs it will say so.
                tracing::debug!("could not fill the block cache: {error}");
            }
        }));
    }

    /// A chunk for one use, which does not earn it a place in the cache.
    pub(crate) fn read_once(
        &self,
        segment: &Segment,
        summary: &Summary,
        block: u32,
        layout: &DataType,
    ) -> Result<Arc<Chunk>> {
        if let Some(chunk) = self.cache.get(Place::Chunk(segment.id, summary.id, block)) {
            return Ok(chunk);
        }
        let directory = self.directory(segment, summary)?;
        self.stored_chunk(segment, summary, &directory, block, layout).read_whole().map(Arc::new)
    }

    pub(crate) fn directory(&self, segment: &Segment, summary: &Summary) -> Result<Arc<Directory>> {
        self.record(&segment.part, summary.directory)
    }

    fn stored_chunk<'a>(
        &'a self,
        segment: &'a Segment,
        summary: &Summary,
        directory: &'a Directory,
        block: u32,
        layout: &'a DataType,
    ) -> StoredChunk<'a> {
        let entry = &directory[block as usize];
        StoredChunk { parts: &self.parts, part: &segment.part, entry, physical: summary.physical, layout }
    }
}

/// A column that was added after the segment was written has one value in every row.
fn missing_rows(segment: &Segment, column: &Column, block: u32, rows: Option<&[u16]>) -> Result<Fetched> {
    let count = rows.map_or(segment.block_rows(block).len(), <[u16]>::len);
    let value = column.missing.to_array(&column.ty.layout())?;
    Ok(Fetched::Rows(Arc::new(Chunk::coded(value, vec![0; count]))))
}
