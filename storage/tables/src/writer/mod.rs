//! Writing a segment: blocks are encoded on any thread, then appended in order.
//!
//! The rows go straight to the file. Only the directories and what the indexes need wait in memory
//! for the end.

mod dictionary;
mod encode;
mod indexes;
mod parquet;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use seine_types::{Result, bail};

use crate::coordinates::place::SpatialEntries;
use crate::id::{MAX_SEGMENT_ROWS, SegmentId};
use crate::index::IndexBuilder;
use crate::segment::blob::{BlobKind, BlobWriter};
use crate::segment::directory::ChunkDirectory;
use crate::segment::page_values::PhysicalType;
use crate::segment::size::{SegmentSize, column_bytes};
use crate::segment::statistics::{KmvSketch, ZoneMap};
use crate::segment::{
    Arrangement, ColumnMetadata, MAX_BLOCK_ROWS, Segment, SegmentColumn, Segments, spatial_keys,
};
use crate::spatial;
use encode::{EncodedChunk, encode};

/// A segment that is not small is full at any one of these. The last two bound the memory that indexes
/// take to build, whether with the segment or later.
const FULL_ROWS: u32 = 1 << 22;
const FULL_BLOCKS: usize = 1024;
const FULL_FILE_BYTES: u64 = 512 << 20;
const FULL_COLUMN_BYTES: usize = 256 << 20;
const FULL_INDEX_MEMORY_BYTES: usize = 256 << 20;

/// More rows get a file, however well they compress.
const MAX_INLINE_ROWS: u32 = 512;

/// One block, encoded and ready for [`SegmentWriter::append`]. Making it is nearly all the work of
/// a load, and needs no writer: make many in parallel, and append them in order.
#[derive(Debug)]
pub struct EncodedBlock {
    rows: u32,
    chunks: Vec<EncodedChunk>,
    /// For each spatial index.
    placed: Vec<SpatialEntries>,
}

impl EncodedBlock {
    /// `batches` have `columns`' layouts and together hold 1 to [`MAX_BLOCK_ROWS`] rows. Blocks of
    /// one segment may differ in size; the caller cuts them to the table's `block_rows`.
    pub fn new(columns: &[SegmentColumn], batches: &[RecordBatch]) -> Result<Self> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if !(1..=MAX_BLOCK_ROWS as usize).contains(&rows) {
            bail!(INTERNAL_ERROR, "a block cannot have {rows} rows");
        }
        let layouts: Vec<_> = columns.iter().map(|column| column.ty.layout()).collect();
        if batches.iter().any(|batch| !batch.columns().iter().map(Array::data_type).eq(&layouts)) {
            bail!(INTERNAL_ERROR, "a batch does not have the layouts of its table's columns");
        }
        let chunks = columns.iter().enumerate().map(|(position, column)| {
            let pieces: Vec<&dyn Array> =
                batches.iter().map(|batch| batch.column(position).as_ref()).collect();
            encode(column, &arrow::compute::concat(&pieces)?)
        });
        let placed = SpatialEntries::of_block(columns, batches)?;
        Ok(Self { rows: rows as u32, chunks: chunks.collect::<Result<_>>()?, placed })
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }
}

/// Streams blocks into a segment. Dropped unfinished, it removes its file.
#[derive(Debug)]
pub struct SegmentWriter {
    blob: BlobWriter,
    columns: Arc<[SegmentColumn]>,
    written: Vec<WrittenColumn>,
    placed: Vec<SpatialEntries>,
    block_rows: Vec<u32>,
    rows: u32,
}

#[derive(Debug, Default)]
struct WrittenColumn {
    directory: ChunkDirectory,
    expanded_bytes: usize,
    zone_map: ZoneMap,
    sketch: KmvSketch,
    index: Option<IndexBuilder>,
}

impl Segments {
    /// Starts a segment. It touches the disk only once it is too big to be inline.
    pub fn writer(&self, id: SegmentId, columns: Arc<[SegmentColumn]>) -> SegmentWriter {
        SegmentWriter::new(self.blobs.writer(id, BlobKind::Rows), columns)
    }
}

impl SegmentWriter {
    fn new(blob: BlobWriter, columns: Arc<[SegmentColumn]>) -> Self {
        let start = |column: &SegmentColumn| WrittenColumn {
            index: column.wants_index().then(|| IndexBuilder::new(&column.ty)),
            ..WrittenColumn::default()
        };
        let placed = spatial_keys(&columns).map(|_| SpatialEntries::default()).collect();
        Self {
            blob,
            written: columns.iter().map(start).collect(),
            placed,
            columns,
            block_rows: Vec::new(),
            rows: 0,
        }
    }

    /// Adds a block that was encoded for this writer's columns.
    pub fn append(&mut self, block: EncodedBlock) -> Result<()> {
        let is_indexed = block.chunks.iter().map(|chunk| chunk.for_index.is_some());
        if !is_indexed.eq(self.written.iter().map(|column| column.index.is_some()))
            || block.placed.len() != self.placed.len()
        {
            bail!(INTERNAL_ERROR, "a block was encoded for other columns than its segment's");
        }
        if self.rows + block.rows > MAX_SEGMENT_ROWS || self.block_rows.len() > usize::from(u16::MAX) {
            bail!(INTERNAL_ERROR, "a block was appended to a full segment");
        }
        for (column, mut chunk) in self.written.iter_mut().zip(block.chunks) {
            chunk.entry.offset = self.blob.size();
            self.blob.append(&chunk.bytes)?;
            column.zone_map.merge(&chunk.entry.zone_map);
            column.sketch.merge(&chunk.sketch);
            column.expanded_bytes += chunk.entry.expanded_bytes();
            column.directory.push(chunk.entry);
            if let Some((index, rows)) = column.index.as_mut().zip(chunk.for_index) {
                index.add_block(&rows)?;
            }
        }
        self.placed.iter_mut().zip(block.placed).for_each(|(placed, later)| placed.append(later));
        self.block_rows.push(block.rows);
        self.rows += block.rows;
        Ok(())
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// Whether it has enough rows, blocks or bytes that the next block should start a new segment.
    pub fn is_full(&self) -> bool {
        let is_at_limit = self.rows >= FULL_ROWS
            || self.block_rows.len() >= FULL_BLOCKS
            || self.blob.size() >= FULL_FILE_BYTES
            || self.written.iter().any(|column| column.expanded_bytes >= FULL_COLUMN_BYTES)
            || self.index_memory_bytes() >= FULL_INDEX_MEMORY_BYTES;
        is_at_limit && !self.is_small()
    }

    /// Once this is false, the finished segment will not count as small either.
    pub(crate) fn is_small(&self) -> bool {
        let each = self.columns.iter().zip(&self.written).map(|(column, written)| {
            let has_strings = PhysicalType::of(&column.ty) == PhysicalType::Bytes;
            column_bytes(self.rows, if has_strings { written.expanded_bytes } else { 0 })
        });
        let bytes = self.blob.size().max(each.sum());
        SegmentSize { rows: self.rows.into(), blocks: self.block_rows.len() as u32, bytes }.is_small()
    }

    pub(crate) fn index_memory_bytes(&self) -> usize {
        let indexes = self.written.iter().filter_map(|column| column.index.as_ref());
        indexes
            .map(IndexBuilder::memory_bytes)
            .chain(self.placed.iter().map(SpatialEntries::memory_bytes))
            .sum()
    }

    /// Writes the indexes and footer and syncs the file; the commit must sync
    /// [`FOLDER`](crate::segment::FOLDER). A tiny segment comes back inline, with no file.
    pub fn finish(self) -> Result<Segment> {
        let Self { mut blob, columns, mut written, placed, block_rows, rows } = self;
        let mut column_metadata = Vec::new();
        for (column, written) in columns.iter().zip(&mut written) {
            column_metadata.push(ColumnMetadata {
                id: column.id,
                physical: PhysicalType::of(&column.ty),
                zone_map: std::mem::take(&mut written.zone_map),
                sketch: std::mem::take(&mut written.sketch),
                directory: blob.append_record(&written.directory)?,
                index: written.index.take().map(|index| index.finish(&mut blob)).transpose()?,
            });
        }
        column_metadata.sort_unstable_by_key(|metadata| metadata.id);
        let leaf_rows = block_rows.first().map_or(1, |&rows| rows as usize);
        let spatial = spatial_keys(&columns)
            .zip(placed)
            .map(|(key, placed)| spatial::write(key, placed, leaf_rows, &mut blob));
        let spatial = spatial.collect::<Result<_>>()?;
        let blob = if rows <= MAX_INLINE_ROWS && blob.fits_inline() {
            blob.finish_inline()
        } else {
            let directories: Vec<_> = written.iter().map(|column| &column.directory).collect();
            blob.append(&parquet::footer(&columns, &directories, &block_rows)?)?;
            blob.finish_file()?
        };
        let block_starts =
            block_rows.iter().scan(0, |next, rows| Some(std::mem::replace(next, *next + rows)));
        let mut segment = Segment {
            id: blob.id,
            rows,
            blocks: block_rows.len() as u32,
            arrangement: Arrangement::default(),
            block_starts: block_starts.collect(),
            data_bytes: blob.size,
            blob,
            sides: Vec::new(),
            columns: column_metadata,
            spatial,
        };
        segment.data_bytes -= segment.index_bytes();
        Ok(segment)
    }
}
