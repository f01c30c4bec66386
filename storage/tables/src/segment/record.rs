//! A segment's metadata in the catalog: its zone maps, and the locations of its directories and indexes.

use std::ops::Range;

use seine_types::{Result, Type, Value, err};
use serde::{Deserialize, Serialize};

use super::Arrangement;
use super::blob::{Blob, Span};
use super::key::Keys;
use super::page_values::PhysicalType;
use super::statistics::{KmvSketch, Statistics, ZoneMap};
use crate::coordinates::place::SpatialSummary;
use crate::id::{ColumnId, SegmentId};

/// What writing and reading need to know of one of a table's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SegmentColumn {
    pub id: ColumnId,
    pub ty: Type,
    /// Its value in segments that were written before it was added.
    pub missing: Value,
    /// Whether writers build its index and readers use it. Ignored for a type without keys.
    pub indexed: bool,
    /// The columns of each spatial index that starts with this one.
    pub spatial: Vec<Vec<ColumnId>>,
}

impl SegmentColumn {
    pub(crate) fn wants_index(&self) -> bool {
        self.indexed && self.ty.key_type().is_some()
    }
}

/// The catalog's record of a segment. Cloning it copies every column's summary: share it in an `Arc`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    /// The number of rows, including deleted ones.
    pub rows: u32,
    pub blocks: u32,
    pub arrangement: Arrangement,
    /// The number of each block's first row.
    pub(crate) block_starts: Vec<u32>,
    pub(crate) blob: Blob,
    /// The bytes of `blob` that are not indexes.
    pub(crate) data_bytes: u64,
    pub(crate) sides: Vec<Blob>,
    /// In order of id.
    pub(crate) columns: Vec<ColumnMetadata>,
    pub(crate) spatial: Vec<SpatialIndexMetadata>,
}

/// The metadata of one column of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ColumnMetadata {
    pub id: ColumnId,
    pub physical: PhysicalType,
    pub zone_map: ZoneMap,
    pub sketch: KmvSketch,
    pub directory: Span,
    pub index: Option<IndexLocation>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct IndexLocation {
    pub blob: SegmentId,
    pub directory: Span,
    pub bytes: u64,
}

/// One of a segment's files, and what it must hold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentFile {
    /// As the file system names it.
    pub name: String,
    pub size: u64,
    /// The CRC-32 of all its bytes.
    pub checksum: u32,
}

impl Segment {
    /// [`Segment::files`], with their sizes and checksums.
    pub(crate) fn described_files(&self) -> impl Iterator<Item = SegmentFile> {
        self.blobs().filter_map(|blob| {
            Some(SegmentFile { name: blob.file()?, size: blob.size, checksum: blob.checksum })
        })
    }

    /// The greatest id among the columns that it was written with.
    pub(crate) fn last_column(&self) -> Option<ColumnId> {
        self.columns.last().map(|metadata| metadata.id)
    }

    /// Whether it stores each of these columns, if at all, in the form that the column's type takes.
    pub(crate) fn stores_as(&self, columns: &[SegmentColumn]) -> bool {
        columns.iter().all(|column| {
            self.metadata(column.id).is_none_or(|metadata| metadata.physical == PhysicalType::of(&column.ty))
        })
    }

    /// The ids of its own blob and of its side blobs.
    pub(crate) fn blob_ids(&self) -> impl Iterator<Item = SegmentId> {
        self.blobs().map(|blob| blob.id)
    }

    /// The files that it needs, as the file system names them. An inline segment has none.
    pub fn files(&self) -> Vec<String> {
        self.blobs().filter_map(Blob::file).collect()
    }

    /// Whether its rows are held in this record, not in a file.
    pub fn is_inline(&self) -> bool {
        self.blob.file().is_none()
    }

    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    pub fn index_bytes(&self) -> u64 {
        self.index_locations().map(|index| index.bytes).sum()
    }

    fn index_locations(&self) -> impl Iterator<Item = IndexLocation> {
        self.columns
            .iter()
            .filter_map(|column| column.index)
            .chain(self.spatial.iter().map(|index| index.place))
    }

    pub fn index_bytes_of(&self, column: ColumnId) -> u64 {
        self.metadata(column).and_then(|metadata| metadata.index).map_or(0, |index| index.bytes)
    }

    pub fn has_column(&self, column: ColumnId) -> bool {
        self.metadata(column).is_some()
    }

    pub fn has_index(&self, column: ColumnId) -> bool {
        self.metadata(column).is_some_and(|metadata| metadata.index.is_some())
    }

    /// Whether [`Segments::add_indexes`](super::Segments::add_indexes) has anything to do.
    pub fn lacks_indexes(&self, columns: &[SegmentColumn]) -> bool {
        columns.iter().any(|column| self.lacks_index(column)) || self.lacks_spatial_indexes(columns)
    }

    /// A column that was added later has one value here, and needs no index.
    pub(crate) fn lacks_index(&self, column: &SegmentColumn) -> bool {
        column.wants_index() && self.has_column(column.id) && !self.has_index(column.id)
    }

    /// The same segment with only the indexes that `columns` ask for; `None` if it has no others.
    /// A side file with no index left drops out of [`Segment::files`].
    pub fn without_unused_indexes(&self, columns: &[SegmentColumn]) -> Option<Segment> {
        let unused = |metadata: &ColumnMetadata| {
            metadata.index.is_some()
                && !columns.iter().any(|column| column.id == metadata.id && column.indexed)
        };
        if !self.columns.iter().any(unused) && self.spatial.iter().all(|index| index.is_wanted(columns)) {
            return None;
        }
        let mut segment = self.clone();
        segment
            .columns
            .iter_mut()
            .filter(|metadata| unused(metadata))
            .for_each(|metadata| metadata.index = None);
        segment.spatial.retain(|index| index.is_wanted(columns));
        let blobs: Vec<_> = segment.index_locations().map(|index| index.blob).collect();
        segment.sides.retain(|side| blobs.contains(&side.id));
        Some(segment)
    }

    /// A column's statistics, deleted rows included. Reads no file.
    pub fn statistics(&self, column: &SegmentColumn) -> Result<Statistics> {
        let sketch = match self.metadata(column.id) {
            Some(metadata) => metadata.sketch.clone(),
            None => missing_keys(column)?.as_ref().map(KmvSketch::new).unwrap_or_default(),
        };
        let ZoneMap { rows, nulls, range, .. } = self.zone_map(column)?;
        let range = match range {
            Some((min, max)) => Some((min.to_value(&column.ty)?, max.to_value(&column.ty)?)),
            None => None,
        };
        Ok(Statistics { rows: rows.into(), nulls: nulls.into(), range, sketch })
    }

    pub(crate) fn zone_map(&self, column: &SegmentColumn) -> Result<ZoneMap> {
        let rows = self.rows as usize;
        Ok(match self.metadata(column.id) {
            Some(metadata) => metadata.zone_map.clone(),
            None if column.missing.is_null() => ZoneMap::new(rows, rows, None),
            None => ZoneMap::new(rows, 0, missing_keys(column)?.as_ref()),
        })
    }

    pub(crate) fn metadata(&self, column: ColumnId) -> Option<&ColumnMetadata> {
        let position = self.columns.binary_search_by_key(&column, |metadata| metadata.id).ok()?;
        Some(&self.columns[position])
    }

    /// Whether each row is in exactly one block, as readers assume.
    pub(crate) fn blocks_fit_rows(&self) -> bool {
        let edges = || self.block_starts.iter().chain([&self.rows]);
        self.block_starts.len() == self.blocks as usize && edges().next() == Some(&0) && edges().is_sorted()
    }

    /// The numbers of a block's rows.
    pub(crate) fn block_rows(&self, block: u32) -> Range<u32> {
        let block = block as usize;
        self.block_starts[block]..self.block_starts.get(block + 1).copied().unwrap_or(self.rows)
    }

    pub(crate) fn block_of(&self, row: u32) -> u32 {
        self.block_starts.partition_point(|&start| start <= row) as u32 - 1
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        std::iter::once(&self.blob).chain(&self.sides)
    }

    pub(crate) fn index_blob(&self, index: &IndexLocation) -> Result<&Blob> {
        let blob = self.blobs().find(|blob| blob.id == index.blob);
        blob.ok_or_else(|| err!(DATA_CORRUPTED, "segment {} has lost a side file", self.id.0))
    }
}

/// The one key of a column that a segment lacks, unless it is NULL.
fn missing_keys(column: &SegmentColumn) -> Result<Option<Keys>> {
    if column.missing.is_null() {
        return Ok(None);
    }
    Keys::new(&column.ty, &column.missing.to_array(&column.ty.layout())?)
}

/// What the catalog knows of one spatial index of one segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpatialIndexMetadata {
    pub columns: Vec<ColumnId>,
    pub cover: SpatialSummary,
    pub place: IndexLocation,
}

impl SpatialIndexMetadata {
    pub(crate) fn is_wanted(&self, columns: &[SegmentColumn]) -> bool {
        spatial_keys(columns).any(|key| self.columns == key)
    }
}

impl Segment {
    pub(crate) fn spatial_metadata(&self, key: &[ColumnId]) -> Option<&SpatialIndexMetadata> {
        self.spatial.iter().find(|place| place.columns == key)
    }

    /// The bounding box and SRIDs of its spatial index on these columns, if it has one. Reads no file.
    pub fn spatial_cover(&self, key: &[ColumnId]) -> Option<&SpatialSummary> {
        self.spatial_metadata(key).map(|place| &place.cover)
    }

    pub(crate) fn lacks_spatial_index(&self, key: &[ColumnId]) -> bool {
        self.spatial_metadata(key).is_none()
    }

    pub(crate) fn lacks_spatial_indexes(&self, columns: &[SegmentColumn]) -> bool {
        spatial_keys(columns).any(|key| self.lacks_spatial_index(key))
    }
}

/// The columns of each spatial index that a table has.
pub(crate) fn spatial_keys(columns: &[SegmentColumn]) -> impl Iterator<Item = &[ColumnId]> {
    columns.iter().flat_map(|column| &column.spatial).map(Vec::as_slice)
}
