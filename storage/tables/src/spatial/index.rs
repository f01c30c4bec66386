//! Reads a segment's spatial index.

use std::any::Any;
use std::sync::Arc;

use seine_types::Result;
use serde::{Deserialize, Serialize};

use crate::cache::Place;
use crate::coordinates::extent::{AXES, Extent, Position};
use crate::id::{ColumnId, SegmentId};
use crate::segment::blob::{Part, Span};
use crate::segment::{Segment, Segments, SpatialPlace};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Directory {
    /// In the curve's order.
    pub leaves: Vec<Leaf>,
    pub unplaced: Rows,
    pub remote: Rows,
}

/// A list of row numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Rows(pub Span);

/// Some rows that lie close together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Leaf {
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
    part: Part,
    directory: Arc<Directory>,
    offset: u64,
}

impl Segments {
    pub fn spatial_index(&self, segment: &Segment, key: &[ColumnId]) -> Result<Option<SpatialIndex>> {
        let Some(SpatialPlace { place, .. }) = segment.spatial_place(key) else { return Ok(None) };
        let part = segment.index_part(place)?.clone();
        let directory = self.record(&part, place.directory)?;
        Ok(Some(SpatialIndex { part, directory, offset: place.directory.offset }))
    }

    /// Keeps what a caller has made from spatial indexes in the block cache, where it takes their place.
    /// `key` is a hash of all that it was made from, and `make` also gives its size in bytes. It goes
    /// when `owner` does.
    pub fn derived<T: Any + Send + Sync>(
        &self,
        owner: &SpatialIndex,
        key: u64,
        make: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        // No part is large enough for an offset with this bit.
        let place = Place::Span(owner.part.id, key | 1 << (u64::BITS - 1));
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
        for SpatialPlace { place, .. } in &segment.spatial {
            let part = segment.index_part(place)?.clone();
            let directory = postcard::from_bytes(&self.read_past_cache(&part, place.directory)?);
            let directory = directory.map(Arc::new).map_err(|_| part.malformed(place.directory.offset))?;
            let index = SpatialIndex { part, directory, offset: place.directory.offset };
            let mut rows = [index.unplaced(self)?, index.remote(self)?].concat();
            for leaf in index.leaves() {
                index.read_once(self, leaf, |row, _| rows.push(row))?;
            }
            rows.sort_unstable();
            if !rows.into_iter().eq(0..segment.rows) {
                return Err(index.part.damaged("Its spatial index does not list each row once."));
            }
        }
        Ok(())
    }
}

impl SpatialIndex {
    /// No other index, of any segment or time, has the same.
    pub fn identity(&self) -> (SegmentId, u64) {
        (self.part.id, self.offset)
    }

    pub fn leaves(&self) -> &[Leaf] {
        &self.directory.leaves
    }

    pub fn unplaced(&self, segments: &Segments) -> Result<Vec<u32>> {
        self.list(segments, self.directory.unplaced)
    }

    pub fn remote(&self, segments: &Segments) -> Result<Vec<u32>> {
        self.list(segments, self.directory.remote)
    }

    fn list(&self, segments: &Segments, Rows(span): Rows) -> Result<Vec<u32>> {
        if span.size == 0 {
            return Ok(Vec::new());
        }
        let bytes = segments.bytes(&self.part, span)?;
        Ok(bytes.as_chunks().0.iter().map(|&row| u32::from_le_bytes(row)).collect())
    }

    /// Calls `visit` with each row's number and box.
    pub(super) fn read(
        &self,
        segments: &Segments,
        leaf: &Leaf,
        visit: impl FnMut(u32, Extent),
    ) -> Result<()> {
        self.decode(leaf, &segments.bytes(&self.part, leaf.span)?, visit)
    }

    /// The same for one use, which does not earn the leaf a place in the cache.
    pub fn read_once(&self, segments: &Segments, leaf: &Leaf, visit: impl FnMut(u32, Extent)) -> Result<()> {
        self.decode(leaf, &segments.read_past_cache(&self.part, leaf.span)?, visit)
    }

    fn decode(&self, leaf: &Leaf, bytes: &[u8], mut visit: impl FnMut(u32, Extent)) -> Result<()> {
        let axes = usize::from(leaf.axes);
        let entry_bytes = size_of::<u32>() + size_of::<f64>() * axes * (1 + usize::from(leaf.has_boxes));
        if !(AXES - 1..=AXES).contains(&axes) || bytes.len() != entry_bytes * leaf.rows as usize {
            return Err(self.part.malformed(leaf.span.offset));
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
