//! A segment as the catalog knows it: enough to rule it out, or to find any of its bytes.

use std::ops::Range;

use seine_types::{Result, Type, Value, err};
use serde::{Deserialize, Serialize};

use super::Arrangement;
use super::blob::{Part, Span};
use super::key::Keys;
use super::page_values::Physical;
use super::statistics::{Bounds, Sketch, Statistics};
use crate::coordinates::place::Cover;
use crate::id::{ColumnId, SegmentId};

/// What writing and reading need to know of one of a table's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub ty: Type,
    /// Its value in segments that were written before it was added.
    pub missing: Value,
    /// Whether writers build its index and readers use it. Ignored for a type without keys.
    pub indexed: bool,
    /// The columns of each spatial index that starts with this one.
    pub spatial: Vec<Vec<ColumnId>>,
}

impl Column {
    pub(crate) fn wants_index(&self) -> bool {
        self.indexed && self.ty.key_type().is_some()
    }
}

/// The catalog's record of a segment. Cloning it copies every column's summary: share it in an `Arc`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    /// Deleted rows count.
    pub rows: u32,
    pub blocks: u32,
    pub arrangement: Arrangement,
    /// The number of each block's first row.
    pub(crate) block_starts: Vec<u32>,
    pub(crate) part: Part,
    /// The bytes of `part` that are not indexes.
    pub(crate) data_bytes: u64,
    pub(crate) sides: Vec<Part>,
    /// In order of id.
    pub(crate) columns: Vec<Summary>,
    pub(crate) spatial: Vec<SpatialPlace>,
}

/// One column of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub id: ColumnId,
    pub physical: Physical,
    pub bounds: Bounds,
    pub sketch: Sketch,
    pub directory: Span,
    pub index: Option<IndexPlace>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct IndexPlace {
    pub part: SegmentId,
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
        self.parts().filter_map(|part| {
            Some(SegmentFile { name: part.file()?, size: part.size, checksum: part.checksum })
        })
    }

    /// The greatest id among the columns that it was written with.
    pub(crate) fn last_column(&self) -> Option<ColumnId> {
        self.columns.last().map(|summary| summary.id)
    }

    /// Whether it stores each of these columns, if at all, in the form that the column's type takes.
    pub(crate) fn stores_as(&self, columns: &[Column]) -> bool {
        columns.iter().all(|column| {
            self.summary(column.id).is_none_or(|summary| summary.physical == Physical::of(&column.ty))
        })
    }

    /// The ids of its own part and of its side parts.
    pub(crate) fn part_ids(&self) -> impl Iterator<Item = SegmentId> {
        self.parts().map(|part| part.id)
    }

    /// The files that it needs, as the file system names them. An inline segment has none.
    pub fn files(&self) -> Vec<String> {
        self.parts().filter_map(Part::file).collect()
    }

    /// Whether its rows are held in this record, not in a file.
    pub fn is_inline(&self) -> bool {
        self.part.file().is_none()
    }

    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    pub fn index_bytes(&self) -> u64 {
        self.index_places().map(|index| index.bytes).sum()
    }

    fn index_places(&self) -> impl Iterator<Item = IndexPlace> {
        self.columns
            .iter()
            .filter_map(|column| column.index)
            .chain(self.spatial.iter().map(|index| index.place))
    }

    pub fn index_bytes_of(&self, column: ColumnId) -> u64 {
        self.summary(column).and_then(|summary| summary.index).map_or(0, |index| index.bytes)
    }

    pub fn has_column(&self, column: ColumnId) -> bool {
        self.summary(column).is_some()
    }

    pub fn has_index(&self, column: ColumnId) -> bool {
        self.summary(column).is_some_and(|summary| summary.index.is_some())
    }

    /// Whether [`Segments::add_indexes`](super::Segments::add_indexes) has anything to do.
    pub fn lacks_indexes(&self, columns: &[Column]) -> bool {
        columns.iter().any(|column| self.lacks_index(column)) || self.lacks_spatial_indexes(columns)
    }

    /// A column that was added later has one value here, and needs no index.
    pub(crate) fn lacks_index(&self, column: &Column) -> bool {
        column.wants_index() && self.has_column(column.id) && !self.has_index(column.id)
    }

    /// The same segment with only the indexes that `columns` ask for; `None` if it has no others.
    /// A side file with no index left drops out of [`Segment::files`].
    pub fn without_unused_indexes(&self, columns: &[Column]) -> Option<Segment> {
        let unused = |summary: &Summary| {
            summary.index.is_some() && !columns.iter().any(|column| column.id == summary.id && column.indexed)
        };
        if !self.columns.iter().any(unused) && self.spatial.iter().all(|index| index.is_wanted(columns)) {
            return None;
        }
        let mut segment = self.clone();
        segment.columns.iter_mut().filter(|summary| unused(summary)).for_each(|summary| summary.index = None);
        segment.spatial.retain(|index| index.is_wanted(columns));
        let parts: Vec<_> = segment.index_places().map(|index| index.part).collect();
        segment.sides.retain(|side| parts.contains(&side.id));
        Some(segment)
    }

    /// A column's statistics, deleted rows included. Reads no file.
    pub fn statistics(&self, column: &Column) -> Result<Statistics> {
        let sketch = match self.summary(column.id) {
            Some(summary) => summary.sketch.clone(),
            None => missing_keys(column)?.as_ref().map(Sketch::new).unwrap_or_default(),
        };
        let Bounds { rows, nulls, range, .. } = self.bounds(column)?;
        let range = match range {
            Some((min, max)) => Some((min.to_value(&column.ty)?, max.to_value(&column.ty)?)),
            None => None,
        };
        Ok(Statistics { rows: rows.into(), nulls: nulls.into(), range, sketch })
    }

    pub(crate) fn bounds(&self, column: &Column) -> Result<Bounds> {
        let rows = self.rows as usize;
        Ok(match self.summary(column.id) {
            Some(summary) => summary.bounds.clone(),
            None if column.missing.is_null() => Bounds::new(rows, rows, None),
            None => Bounds::new(rows, 0, missing_keys(column)?.as_ref()),
        })
    }

    pub(crate) fn summary(&self, column: ColumnId) -> Option<&Summary> {
        let position = self.columns.binary_search_by_key(&column, |summary| summary.id).ok()?;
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

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.part).chain(&self.sides)
    }

    pub(crate) fn index_part(&self, index: &IndexPlace) -> Result<&Part> {
        let part = self.parts().find(|part| part.id == index.part);
        part.ok_or_else(|| err!(DATA_CORRUPTED, "segment {} has lost a side file", self.id.0))
    }
}

/// The one key of a column that a segment lacks, unless it is NULL.
fn missing_keys(column: &Column) -> Result<Option<Keys>> {
    if column.missing.is_null() {
        return Ok(None);
    }
    Keys::new(&column.ty, &column.missing.to_array(&column.ty.layout())?)
}

/// What the catalog knows of one spatial index of one segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpatialPlace {
    pub columns: Vec<ColumnId>,
    pub cover: Cover,
    pub place: IndexPlace,
}

impl SpatialPlace {
    pub(crate) fn is_wanted(&self, columns: &[Column]) -> bool {
        spatial_keys(columns).any(|key| self.columns == key)
    }
}

impl Segment {
    pub(crate) fn spatial_place(&self, key: &[ColumnId]) -> Option<&SpatialPlace> {
        self.spatial.iter().find(|place| place.columns == key)
    }

    /// What the rows of its spatial index on these columns have in common, if it has one. Reads no file.
    pub fn spatial_cover(&self, key: &[ColumnId]) -> Option<&Cover> {
        self.spatial_place(key).map(|place| &place.cover)
    }

    pub(crate) fn lacks_spatial_index(&self, key: &[ColumnId]) -> bool {
        self.spatial_place(key).is_none()
    }

    pub(crate) fn lacks_spatial_indexes(&self, columns: &[Column]) -> bool {
        spatial_keys(columns).any(|key| self.lacks_spatial_index(key))
    }
}

/// The columns of each spatial index that a table has.
pub(crate) fn spatial_keys(columns: &[Column]) -> impl Iterator<Item = &[ColumnId]> {
    columns.iter().flat_map(|column| &column.spatial).map(Vec::as_slice)
}
