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
pub(crate) mod chunk;
pub(crate) mod codec;
mod decode;
mod dictionary;
mod directory;
mod encode;
mod id;
pub(crate) mod key;
mod parquet;
pub(crate) mod part;
mod reader;
mod record;
mod size;
mod statistics;
mod stored;
mod windows;
mod writer;

use std::sync::Arc;

use arrow::buffer::Buffer;
use seine_types::{Cancel, Result};
use serde::de::DeserializeOwned;

pub use arrangement::{Arrangement, MAX_PARTITIONS};
pub(crate) use directory::Directory;
pub use id::{ColumnId, MAX_SEGMENT_ROWS, RowId, SegmentId};
pub(crate) use reader::Fetched;
pub use record::{Column, Segment};
pub(crate) use record::{IndexPlace, SegmentFile, Summary};
pub(crate) use size::Size;
pub(crate) use statistics::Bounds;
pub use statistics::Statistics;
pub(crate) use windows::Windows;
pub use writer::{EncodedBlock, SegmentWriter};

use crate::cache::{BlockCache, Place};
use crate::fs::FileSystem;
use crate::index::IndexBuilder;
use part::{Part, PartKind, Parts, Span};

/// The subfolder of every segment file and side file.
pub const FOLDER: &str = "segments";

/// The most rows in a block, and the default.
pub const MAX_BLOCK_ROWS: u32 = 1 << 16;

/// About how much a directory grows when it is decoded.
const RECORD_EXPANSION: usize = 4;

/// The segment files of one data folder, and the block cache over them.
#[derive(Debug)]
pub struct Segments {
    parts: Parts,
    cache: BlockCache,
}

impl Segments {
    pub fn new(fs: Arc<dyn FileSystem>, cache_bytes: u64) -> Arc<Self> {
        Arc::new(Self { parts: Parts::new(fs), cache: BlockCache::new(cache_bytes) })
    }

    /// Starts a segment. It touches the disk only once it is too big to be inline.
    pub fn writer(&self, id: SegmentId, columns: Arc<[Column]>) -> SegmentWriter {
        SegmentWriter::new(self.parts.writer(id, PartKind::Rows), columns)
    }

    /// The same segment with every index that `columns` ask for. Reads each column on this thread,
    /// once for about each `most_key_bytes` of its keys, and writes one synced side file named by the
    /// fresh id `side` (or holds it inline).
    pub fn add_indexes(
        &self,
        segment: &Segment,
        columns: &[Column],
        side: SegmentId,
        most_key_bytes: usize,
        cancel: &Cancel,
    ) -> Result<Segment> {
        let mut indexed = segment.clone();
        if !segment.lacks_indexes(columns) {
            return Ok(indexed);
        }
        let mut part = self.parts.writer(side, PartKind::Side);
        for summary in &mut indexed.columns {
            let Some(column) = columns.iter().find(|c| c.id == summary.id && segment.lacks_index(c)) else {
                continue;
            };
            let layout = column.ty.layout();
            let index = IndexBuilder::build_in_passes(&column.ty, most_key_bytes, &mut part, |pass| {
                (0..segment.blocks).try_for_each(|block| {
                    cancel.check()?;
                    pass.add_block(&*self.read_once(segment, summary, block, &layout)?)
                })
            })?;
            summary.index = Some(index);
        }
        self.add_spatial_indexes(&mut indexed, columns, &mut part, cancel)?;
        let is_inline = segment.is_inline() && part.fits_inline();
        indexed.sides.push(if is_inline { part.finish_inline() } else { part.finish_file()? });
        Ok(indexed)
    }

    /// About the most memory that [`Segments::add_indexes`] takes for one pass, and one index, at a time.
    pub(crate) fn indexing_bytes(&self, segment: &Segment, columns: &[Column]) -> Result<usize> {
        let mut string_bytes = 0;
        for column in columns.iter().filter(|column| segment.lacks_index(column)) {
            if let Some(summary) = segment.summary(column.id) {
                string_bytes = string_bytes.max(self.string_bytes(segment, summary)?);
            }
        }
        Ok(IndexBuilder::peak_bytes(segment.rows as usize, string_bytes))
    }

    /// Reads every byte of a segment's files. Damage is an XX001 error that names the file.
    pub fn verify(&self, segment: &Segment) -> Result<()> {
        segment.parts().try_for_each(|part| self.parts.verify(part))?;
        for summary in &segment.columns {
            self.parts.read(&segment.part, summary.directory)?;
            if let Some(index) = &summary.index {
                self.parts.read(segment.index_part(index)?, index.directory)?;
            }
        }
        self.verify_spatial_indexes(segment)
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
