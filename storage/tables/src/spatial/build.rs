//! Writes a segment's spatial index, during a load or afterwards.

use arrow::array::{ArrayRef, RecordBatch};
use seine_types::{Cancel, Result, err};

use super::index::{RowList, SpatialDirectory, SpatialLeaf};
use crate::coordinates::extent::{AXES, Extent, Point};
use crate::coordinates::place::{Space, SpatialEntries};
use crate::id::ColumnId;
use crate::segment::blob::BlobWriter;
use crate::segment::{IndexLocation, Segment, SegmentColumn, Segments, SpatialIndexMetadata, spatial_keys};

/// A leaf is also no larger than its segment's blocks.
const MAX_LEAF_ROWS: usize = 2048;
/// Limits the depth of splitting. Points at ever smaller scales could otherwise be split thousands of
/// times, with a pass over all of them each time.
const MAX_HALVINGS: usize = 128;

fn positions(columns: &[SegmentColumn], key: &[ColumnId]) -> Result<Vec<usize>> {
    let position = |id: &ColumnId| columns.iter().position(|column| column.id == *id);
    let positions: Option<_> = key.iter().map(position).collect();
    positions.ok_or_else(|| err!(INTERNAL_ERROR, "a spatial index has lost a column"))
}

impl SpatialEntries {
    /// A block's rows, for each of [`spatial_keys`].
    pub(crate) fn of_block(columns: &[SegmentColumn], batches: &[RecordBatch]) -> Result<Vec<Self>> {
        let place = |key| {
            let positions = positions(columns, key)?;
            let mut placed = Self::default();
            for batch in batches {
                let arrays: Vec<_> = positions.iter().map(|&at| batch.column(at).clone()).collect();
                placed.add(Space::of(&columns[positions[0]].ty), &arrays)?;
            }
            Ok(placed)
        };
        spatial_keys(columns).map(place).collect()
    }
}

impl Segments {
    /// Writes the spatial indexes that a segment lacks into its side file, and notes them in it.
    pub(crate) fn add_spatial_indexes(
        &self,
        segment: &mut Segment,
        columns: &[SegmentColumn],
        blob: &mut BlobWriter,
        cancel: &Cancel,
    ) -> Result<()> {
        for key in spatial_keys(columns) {
            if !segment.lacks_spatial_index(key) {
                continue;
            }
            let positions = positions(columns, key)?;
            let mut placed = SpatialEntries::default();
            for block in 0..segment.blocks {
                cancel.check()?;
                let arrays = positions.iter().map(|&at| self.whole_block(segment, &columns[at], block));
                placed.add(Space::of(&columns[positions[0]].ty), &arrays.collect::<Result<Vec<_>>>()?)?;
            }
            let written = write(key, placed, segment.block_rows(0).len(), blob)?;
            segment.spatial.push(written);
        }
        Ok(())
    }

    fn whole_block(&self, segment: &Segment, column: &SegmentColumn, block: u32) -> Result<ArrayRef> {
        let layout = column.ty.layout();
        match segment.metadata(column.id) {
            Some(metadata) => self.read_once(segment, metadata, block, &layout)?.all(),
            None => crate::segment::chunk::take(
                &column.missing.to_array(&layout)?,
                vec![0; segment.block_rows(block).len()],
            ),
        }
    }
}

pub(crate) fn write(
    key: &[ColumnId],
    placed: SpatialEntries,
    block_rows: usize,
    blob: &mut BlobWriter,
) -> Result<SpatialIndexMetadata> {
    let SpatialEntries { mut points, shapes, unplaced, remote, cover, .. } = placed;
    let start = blob.size();
    let mut writer = SpatialLeafWriter {
        blob,
        shapes: &shapes,
        leaf_rows: block_rows.clamp(1, MAX_LEAF_ROWS),
        leaves: Vec::new(),
    };
    writer.cut(&mut points, 0)?;
    let leaves = writer.leaves;
    let mut list = |rows: &[u32]| -> Result<RowList> {
        let bytes: Vec<u8> = rows.iter().flat_map(|row| row.to_le_bytes()).collect();
        Ok(RowList(blob.append_span(&bytes)?))
    };
    let directory = SpatialDirectory { leaves, unplaced: list(&unplaced)?, remote: list(&remote)? };
    let directory = blob.append_record(&directory)?;
    let place = IndexLocation { blob: blob.id(), directory, bytes: blob.size() - start };
    Ok(SpatialIndexMetadata { columns: key.to_vec(), cover, place })
}

struct SpatialLeafWriter<'a> {
    blob: &'a mut BlobWriter,
    shapes: &'a [(u32, Extent)],
    leaf_rows: usize,
    leaves: Vec<SpatialLeaf>,
}

impl SpatialLeafWriter<'_> {
    fn cut(&mut self, points: &mut [Point], halvings: usize) -> Result<()> {
        let is_large = points.len() > self.leaf_rows && halvings < MAX_HALVINGS;
        let Some(plane) = is_large.then(|| Extent::of(points).halving()).flatten() else {
            return points.chunks_mut(self.leaf_rows).try_for_each(|points| self.add(points));
        };
        // A branchless partition: swapping every point avoids mispredictions.
        let mut lower = 0;
        for next in 0..points.len() {
            let is_lower = points[next].at[plane.axis] < plane.at;
            points.swap(lower, next);
            lower += usize::from(is_lower);
        }
        let (lower, upper) = points.split_at_mut(lower);
        self.cut(lower, halvings + 1)?;
        self.cut(upper, halvings + 1)
    }

    fn add(&mut self, points: &mut [Point]) -> Result<()> {
        points.sort_unstable_by_key(|point| point.row);
        let extent_of = |point: &Point| match self.shapes.binary_search_by_key(&point.row, |(row, _)| *row) {
            Ok(found) => self.shapes[found].1,
            Err(_) => Extent::at(point.at),
        };
        let extents: Vec<Extent> = points.iter().map(extent_of).collect();
        let extent = extents.iter().fold(Extent::EMPTY, |all, one| all.union(one));
        let has_boxes = extents.iter().any(|extent| extent.low != extent.high);
        let axes = if extent == extent.flattened() { AXES - 1 } else { AXES };
        let mut bytes = Vec::with_capacity(size_of_val(points));
        for (point, extent) in points.iter().zip(&extents) {
            bytes.extend_from_slice(&point.row.to_le_bytes());
            for corner in [&extent.low, &extent.high].into_iter().take(1 + usize::from(has_boxes)) {
                corner[..axes].iter().for_each(|value| bytes.extend_from_slice(&value.to_le_bytes()));
            }
        }
        let span = self.blob.append_span(&bytes)?;
        self.leaves.push(SpatialLeaf {
            extent,
            rows: points.len() as u32,
            axes: axes as u8,
            has_boxes,
            span,
        });
        Ok(())
    }
}
