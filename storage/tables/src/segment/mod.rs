//! Segments: immutable runs of a table's rows, a few million at most.
//!
//! A segment is cut into blocks of rows. One column of one block is a chunk, and a chunk is cut
//! into pages:
//!
//! ```text
//! catalog                    file
//! Segment ─ column ─ zones   ┌────────┬─────────────────┬─────┬─────────────┬─────────┬────────┐
//!             │   └─ sketch  │ header │ block 0         │ ... │ directories │ indexes │ footer │
//!             │              │        │ chunk │ chunk   │     │             │         │        │
//!             │              └────────┴──▲──────────────┴─────┴──▲─┬────────┴──▲──────┴────────┘
//!             │                          └─ pages ───────────────│─┘           │
//!             └──────────────────────────────────────────────────┴─────────────┘
//! ```
//!
//! Each arrow carries a checksum of what it points at. The file is valid Parquet, with blocks as
//! row groups. `docs/storage-format.md` gives every byte.

pub(crate) mod arrangement;
pub(crate) mod blob;
pub(crate) mod chunk;
pub(crate) mod codec;
mod decode;
pub(crate) mod directory;
pub(crate) mod key;
mod live;
pub(crate) mod page_values;
mod reader;
mod record;
pub(crate) mod size;
pub(crate) mod statistics;
mod windows;

use std::sync::Arc;

use arrow::buffer::Buffer;
use seine_types::Result;
use serde::de::DeserializeOwned;

pub use crate::id::{ColumnId, MAX_SEGMENT_ROWS, RowId, SegmentId};
pub use arrangement::{Arrangement, MAX_PARTITIONS};
pub(crate) use directory::ChunkDirectory;
pub use live::{LiveSegment, ScanSource};
pub(crate) use reader::FetchedChunk;
pub(crate) use record::{ColumnMetadata, IndexLocation, SegmentFile, SpatialIndexMetadata, spatial_keys};
pub use record::{Segment, SegmentColumn};
pub(crate) use size::SegmentSize;
pub use statistics::Statistics;
pub(crate) use statistics::ZoneMap;
pub(crate) use windows::RowWindows;

use crate::cache::{BlockCache, CacheKey};
use crate::fs::FileSystem;
use blob::{Blob, BlobReader, Span};

/// The subfolder of every segment file and side file.
pub const FOLDER: &str = "segments";

/// The most rows in a block, and the default.
pub const MAX_BLOCK_ROWS: u32 = 1 << 16;

/// The approximate ratio of a directory's decoded size to its stored size.
const RECORD_EXPANSION: usize = 4;

/// The segment files of one data folder, and the block cache over them.
#[derive(Debug)]
pub struct Segments {
    pub(crate) blobs: BlobReader,
    cache: BlockCache,
}

impl Segments {
    pub fn new(fs: Arc<dyn FileSystem>, cache_bytes: u64) -> Arc<Self> {
        Arc::new(Self { blobs: BlobReader::new(fs), cache: BlockCache::new(cache_bytes) })
    }

    /// Checks that a segment's file is there, by reading a little of it.
    pub(crate) fn touch(&self, segment: &Segment) -> Result<()> {
        segment
            .columns
            .iter()
            .take(1)
            .try_for_each(|column| self.blobs.read(&segment.blob, column.directory).map(drop))
    }

    /// Closes the cached file handles. A worker calls this because it is not told when files are removed,
    /// and an open handle keeps a removed file's space in use.
    pub fn close_files(&self) {
        self.blobs.close_all();
    }

    /// Closes and removes one of [`Segment::files`] that no snapshot needs.
    pub fn remove(&self, file: &str) -> Result<()> {
        if let Some(id) = self.blobs.remove(file)? {
            self.cache.forget(id);
        }
        Ok(())
    }

    /// The bytes that the block cache holds now.
    pub fn cached_bytes(&self) -> u64 {
        self.cache.bytes()
    }

    pub fn cache_capacity_bytes(&self) -> u64 {
        self.cache.capacity_bytes()
    }

    pub(crate) fn cache(&self) -> &BlockCache {
        &self.cache
    }

    pub(crate) fn read_past_cache(&self, blob: &Blob, span: Span) -> Result<Buffer> {
        self.blobs.read(blob, span)
    }

    /// Reads and decodes a directory through the block cache.
    pub(crate) fn record<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        blob: &Blob,
        span: Span,
    ) -> Result<Arc<T>> {
        let bytes = RECORD_EXPANSION * span.size as usize;
        self.cache
            .get_or_load(CacheKey::Span(blob.id, span.offset), bytes, || self.blobs.read_record(blob, span))
    }

    /// Reads an index leaf through the block cache.
    pub(crate) fn bytes(&self, blob: &Blob, span: Span) -> Result<Arc<Buffer>> {
        self.cache.get_or_load(CacheKey::Span(blob.id, span.offset), span.size as usize, || {
            self.blobs.read(blob, span)
        })
    }

    pub(crate) fn has_span(&self, blob: &Blob, span: Span) -> bool {
        self.cache.contains(CacheKey::Span(blob.id, span.offset))
    }
}
