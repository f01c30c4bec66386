//! Reads a segment's spatial index.

use std::any::Any;
use std::sync::Arc;

use seine_types::Result;
use serde::{Deserialize, Serialize};

use crate::cache::CacheKey;
use crate::coordinates::extent::{AXES, Extent, Position};
use crate::id::{ColumnId, SegmentId};
use crate::segment::blob::{Blob, Span};
use crate::segment::{Segment, Segments, SpatialIndexMetadata};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SpatialDirectory {
    /// In the curve's order.
    pub leaves: Vec<SpatialLeaf>,
    pub unplaced: RowList,
    pub remote: RowList,
}

/// A list of row numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct RowList(pub Span);

/// Some rows that lie close together.
#[derive(Debug, Serialize, Deserialize)]
pub struct SpatialLeaf {
    pub extent: Extent,
    pub rows: u32,
    /// The third axis is left out where it is zero throughout.
    pub(super) axes: u8,
    /// Whether a row has two corners rather than one position.
    pub(super) has_boxes: bool,
    pub(super) span: Span,
}

/// One spatial index of one segment. Deleted rows are still in it.
#[derive(Debug)]
pub struct SpatialIndex {
    blob: Blob,
    directory: Arc<SpatialDirectory>,
    offset: u64,
}

impl Segments {
    pub fn spatial_index(&self, segment: &Segment, key: &[ColumnId]) -> Result<Option<SpatialIndex>> {
        let Some(SpatialIndexMetadata { place, .. }) = segment.spatial_metadata(key) else { return Ok(None) };
        let blob = segment.index_blob(place)?.clone();
        let directory = self.record(&blob, place.directory)?;
        Ok(Some(SpatialIndex { blob, directory, offset: place.directory.offset }))
    }

    /// Caches a structure that the caller builds from spatial indexes, such as a join's tree. `key` is a
    /// hash of all its inputs, and `make` also returns its size in bytes. The entry is evicted when
    /// `owner`'s file is removed.
    pub fn derived<T: Any + Send + Sync>(
        &self,
        owner: &SpatialIndex,
        key: u64,
        make: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        // No blob is large enough for an offset with this bit.
        let place = CacheKey::Span(owner.blob.id, key | 1 << (u64::BITS - 1));
        if let Some(found) = self.cache().get(place) {
            return Ok(found);
        }
        let (value, bytes) = make()?;
        let value = Arc::new(value);
        self.cache().insert(place, value.clone(), bytes);
        Ok(value)
    }

    /// Checks that each spatial index can be read, and has each of the segment's rows once.
    pub(crate) fn verify_spatial_indexes(&self, segment: &Segment) -> Result<()> {
        for SpatialIndexMetadata { place, .. } in &segment.spatial {
            let blob = segment.index_blob(place)?.clone();
            let directory = postcard::from_bytes(&self.read_past_cache(&blob, place.directory)?);
            let directory = directory.map(Arc::new).map_err(|_| blob.malformed(place.directory.offset))?;
            let index = SpatialIndex { blob, directory, offset: place.directory.offset };
            let mut rows = [index.unplaced(self)?, index.remote(self)?].concat();
            for leaf in index.leaves() {
                index.read_once(self, leaf, |row, _| rows.push(row))?;
            }
            rows.sort_unstable();
            if !rows.into_iter().eq(0..segment.rows) {
                return Err(index.blob.damaged("Its spatial index does not list each row once."));
            }
        }
        Ok(())
    }
}

impl SpatialIndex {
    /// An id that no other index has, in any segment or at any time.
    pub fn identity(&self) -> (SegmentId, u64) {
        (self.blob.id, self.offset)
    }

    pub fn leaves(&self) -> &[SpatialLeaf] {
        &self.directory.leaves
    }

    pub fn unplaced(&self, segments: &Segments) -> Result<Vec<u32>> {
        self.list(segments, self.directory.unplaced)
    }

    pub fn remote(&self, segments: &Segments) -> Result<Vec<u32>> {
        self.list(segments, self.directory.remote)
    }

    fn list(&self, segments: &Segments, RowList(span): RowList) -> Result<Vec<u32>> {
        if span.size == 0 {
            return Ok(Vec::new());
        }
        let bytes = segments.bytes(&self.blob, span)?;
        Ok(bytes.as_chunks().0.iter().map(|&row| u32::from_le_bytes(row)).collect())
    }

    /// Calls `visit` with each row's number and box.
    pub(super) fn read(
        &self,
        segments: &Segments,
        leaf: &SpatialLeaf,
        visit: impl FnMut(u32, Extent),
    ) -> Result<()> {
        self.decode(leaf, &segments.bytes(&self.blob, leaf.span)?, visit)
    }

    /// Like `read`, without adding the leaf to the cache.
    pub fn read_once(
        &self,
        segments: &Segments,
        leaf: &SpatialLeaf,
        visit: impl FnMut(u32, Extent),
    ) -> Result<()> {
        self.decode(leaf, &segments.read_past_cache(&self.blob, leaf.span)?, visit)
    }

    fn decode(&self, leaf: &SpatialLeaf, bytes: &[u8], mut visit: impl FnMut(u32, Extent)) -> Result<()> {
        let axes = usize::from(leaf.axes);
        let entry_bytes = size_of::<u32>() + size_of::<f64>() * axes * (1 + usize::from(leaf.has_boxes));
        if !(AXES - 1..=AXES).contains(&axes) || bytes.len() != entry_bytes * leaf.rows as usize {
            return Err(self.blob.malformed(leaf.span.offset));
        }
        for (row, values) in bytes.chunks_exact(entry_bytes).filter_map(<[u8]>::split_first_chunk) {
            let values = values.as_chunks().0;
            let corner = |first: usize| -> Position {
                let value = |axis: usize| f64::from_le_bytes(values[first + axis]);
                [value(0), value(1), if axes == AXES { value(2) } else { 0.0 }]
            };
            let low = corner(0);
            visit(
                u32::from_le_bytes(*row),
                Extent { low, high: if leaf.has_boxes { corner(axes) } else { low } },
            );
        }
        Ok(())
    }
}
