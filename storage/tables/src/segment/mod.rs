//! Segments: immutable runs of a table's rows, a few million at most.
//!
//! A segment is cut into blocks of rows. One column of one block is a chunk, and a chunk is cut
//! into pages:
//!
//! ```text
//! catalog                    file
//! Segment ─ column ─ bounds  ┌────────┬─────────────────┬─────┬─────────────┬─────────┬────────┐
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
pub(crate) use directory::Directory;
pub use live::{LiveSegment, Source};
pub(crate) use reader::Fetched;
pub use record::{Column, Segment};
pub(crate) use record::{IndexPlace, SegmentFile, SpatialPlace, Summary, spatial_keys};
pub(crate) use size::Size;
pub(crate) use statistics::Bounds;
pub use statistics::Statistics;
pub(crate) use windows::Windows;

use crate::cache::{BlockCache, Place};
use crate::fs::FileSystem;
use blob::{Part, Parts, Span};

/// The subfolder of every segment file and side file.
pub const FOLDER: &str = "segments";

/// The most rows in a block, and the default.
pub const MAX_BLOCK_ROWS: u32 = 1 << 16;

/// About how much a directory grows when it is decoded.
const RECORD_EXPANSION: usize = 4;

/// The segment files of one data folder, and the block cache over them.
#[derive(Debug)]
pub struct Segments {
    pub(crate) parts: Parts,
    cache: BlockCache,
}

impl Segments {
    pub fn new(fs: Arc<dyn FileSystem>, cache_bytes: u64) -> Arc<Self> {
        Arc::new(Self { parts: Parts::new(fs), cache: BlockCache::new(cache_bytes) })
    }

    /// Checks that a segment's file is there, by reading a little of it.
    pub(crate) fn touch(&self, segment: &Segment) -> Result<()> {
        segment
            .columns
            .iter()
            .take(1)
            .try_for_each(|column| self.parts.read(&segment.part, column.directory).map(drop))
    }

    /// For a process that is not told when files are removed, and would otherwise keep their space in use.
    pub fn close_files(&self) {
        self.parts.close_all();
    }

    /// Closes and removes one of [`Segment::files`] that no snapshot needs.
    pub fn remove(&self, file: &str) -> Result<()> {
        if let Some(id) = self.parts.remove(file)? {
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

    pub(crate) fn read_past_cache(&self, part: &Part, span: Span) -> Result<Buffer> {
        self.parts.read(part, span)
    }

    /// A directory, through the cache.
    pub(crate) fn record<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        part: &Part,
        span: Span,
    ) -> Result<Arc<T>> {
        let bytes = RECORD_EXPANSION * span.size as usize;
        self.cache
            .get_or_load(Place::Span(part.id, span.offset), bytes, || self.parts.read_record(part, span))
    }

    /// An index's leaf, through the cache.
    pub(crate) fn bytes(&self, part: &Part, span: Span) -> Result<Arc<Buffer>> {
        self.cache.get_or_load(Place::Span(part.id, span.offset), span.size as usize, || {
            self.parts.read(part, span)
        })
    }

    pub(crate) fn has_span(&self, part: &Part, span: Span) -> bool {
        self.cache.contains(Place::Span(part.id, span.offset))
    }
}
