//! Reading a segment's chunks, through the block cache.
//!
//! A lookup that misses the cache reads only the pages that it needs, and leaves the rest of the
//! chunk to be loaded in the background. So a cold server answers at once and is soon warm.

use std::sync::Arc;

use arrow::datatypes::DataType;
use seine_types::Result;

use super::chunk::Chunk;
use super::decode::StoredChunk;
use super::directory::ChunkDirectory;
use super::record::ColumnMetadata;
use super::{Segment, SegmentColumn, Segments};
use crate::cache::CacheKey;

/// A column's values for some rows of a block.
#[derive(Debug)]
pub(crate) enum FetchedChunk {
    /// The whole block's chunk, found in the cache.
    Cached(Arc<Chunk>),
    /// The whole block's chunk, just read.
    Read(Arc<Chunk>),
    /// A chunk of the wanted rows alone.
    Rows(Arc<Chunk>),
}

impl FetchedChunk {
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
    pub(crate) fn fetch_if_cached(
        &self,
        segment: &Segment,
        column: &SegmentColumn,
        block: u32,
        rows: Option<&[u16]>,
    ) -> Result<Option<FetchedChunk>> {
        if let Some(chunk) = self.cache.get(CacheKey::Chunk(segment.id, column.id, block)) {
            return Ok(Some(FetchedChunk::Cached(chunk)));
        }
        (!segment.has_column(column.id)).then(|| missing_rows(segment, column, block, rows)).transpose()
    }

    /// A column of a block. `rows`, in order, says that only those are wanted.
    pub(crate) fn fetch(
        self: &Arc<Self>,
        segment: &Arc<Segment>,
        column: &SegmentColumn,
        block: u32,
        rows: Option<&[u16]>,
    ) -> Result<FetchedChunk> {
        let place = CacheKey::Chunk(segment.id, column.id, block);
        if let Some(chunk) = self.cache.get(place) {
            return Ok(FetchedChunk::Cached(chunk));
        }
        let layout = column.ty.layout();
        let Some(metadata) = segment.metadata(column.id) else {
            return missing_rows(segment, column, block, rows);
        };
        let directory = self.directory(segment, metadata)?;
        let stored = self.stored_chunk(segment, metadata, &directory, block, &layout);
        if let Some(rows) = rows
            && let Some(pages) = stored.few_pages(rows)
        {
            let chunk = stored.read_rows(&pages, rows)?;
            if stored.entry.expanded_bytes() <= self.whole_block_bytes() {
                self.prefetch(segment.clone(), column.clone(), block);
            }
            return Ok(FetchedChunk::Rows(Arc::new(chunk)));
        }
        let chunk = Arc::new(stored.read_whole()?);
        self.cache.insert(place, chunk.clone(), chunk.bytes());
        Ok(FetchedChunk::Read(chunk))
    }

    pub(crate) fn is_cached(&self, segment: &Segment, column: &SegmentColumn, block: u32) -> bool {
        self.cache.contains(CacheKey::Chunk(segment.id, column.id, block))
    }

    fn prefetch(self: &Arc<Self>, segment: Arc<Segment>, column: SegmentColumn, block: u32) {
        let segments = Arc::downgrade(self);
        self.cache.prefetch(Box::new(move || {
            if let Some(segments) = segments.upgrade()
                && segments.cache.has_room()
                && let Err(error) = segments.fetch(&segment, &column, block, None)
            {
                // The file may have been removed since. If it is damaged, the query that needs it will
                // report that.
                tracing::debug!("could not fill the block cache: {error}");
            }
        }));
    }

    /// Reads a chunk without adding it to the cache.
    pub(crate) fn read_once(
        &self,
        segment: &Segment,
        metadata: &ColumnMetadata,
        block: u32,
        layout: &DataType,
    ) -> Result<Arc<Chunk>> {
        if let Some(chunk) = self.cache.get(CacheKey::Chunk(segment.id, metadata.id, block)) {
            return Ok(chunk);
        }
        let directory = self.directory(segment, metadata)?;
        self.stored_chunk(segment, metadata, &directory, block, layout).read_whole().map(Arc::new)
    }

    pub(crate) fn directory(
        &self,
        segment: &Segment,
        metadata: &ColumnMetadata,
    ) -> Result<Arc<ChunkDirectory>> {
        self.record(&segment.blob, metadata.directory)
    }

    fn stored_chunk<'a>(
        &'a self,
        segment: &'a Segment,
        metadata: &ColumnMetadata,
        directory: &'a ChunkDirectory,
        block: u32,
        layout: &'a DataType,
    ) -> StoredChunk<'a> {
        let entry = &directory[block as usize];
        StoredChunk { blobs: &self.blobs, blob: &segment.blob, entry, physical: metadata.physical, layout }
    }
}

/// A column that was added after the segment was written has one value in every row.
fn missing_rows(
    segment: &Segment,
    column: &SegmentColumn,
    block: u32,
    rows: Option<&[u16]>,
) -> Result<FetchedChunk> {
    let count = rows.map_or(segment.block_rows(block).len(), <[u16]>::len);
    let value = column.missing.to_array(&column.ty.layout())?;
    Ok(FetchedChunk::Rows(Arc::new(Chunk::coded(value, vec![0; count]))))
}
