//! Adds indexes to a segment that is already written, in a side file.

use seine_types::{Cancel, Result};

use crate::id::SegmentId;
use crate::index::IndexBuilder;
use crate::segment::blob::BlobKind;
use crate::segment::{Segment, SegmentColumn, Segments};

impl Segments {
    /// Returns the segment with every index that `columns` ask for. The new indexes go in one synced side
    /// file with the unused id `side`, or inline. Each column is read on this thread, about once per
    /// `most_key_bytes` of its keys.
    pub fn add_indexes(
        &self,
        segment: &Segment,
        columns: &[SegmentColumn],
        side: SegmentId,
        most_key_bytes: usize,
        cancel: &Cancel,
    ) -> Result<Segment> {
        let mut indexed = segment.clone();
        if !segment.lacks_indexes(columns) {
            return Ok(indexed);
        }
        let mut blob = self.blobs.writer(side, BlobKind::Side);
        for metadata in &mut indexed.columns {
            let Some(column) = columns.iter().find(|c| c.id == metadata.id && segment.lacks_index(c)) else {
                continue;
            };
            let layout = column.ty.layout();
            let index = IndexBuilder::build_in_passes(
                &column.ty,
                segment.rows as usize,
                most_key_bytes,
                &mut blob,
                |pass| {
                    (0..segment.blocks).try_for_each(|block| {
                        cancel.check()?;
                        pass.add_block(&*self.read_once(segment, metadata, block, &layout)?)
                    })
                },
            )?;
            metadata.index = Some(index);
        }
        self.add_spatial_indexes(&mut indexed, columns, &mut blob, cancel)?;
        let is_inline = segment.is_inline() && blob.fits_inline();
        indexed.sides.push(if is_inline { blob.finish_inline() } else { blob.finish_file()? });
        Ok(indexed)
    }

    /// About the most memory that [`Segments::add_indexes`] takes for one pass, and one index, at a time.
    pub(crate) fn indexing_bytes(&self, segment: &Segment, columns: &[SegmentColumn]) -> Result<usize> {
        let mut string_bytes = 0;
        for column in columns.iter().filter(|column| segment.lacks_index(column)) {
            if let Some(metadata) = segment.metadata(column.id) {
                string_bytes = string_bytes.max(self.string_bytes(segment, metadata)?);
            }
        }
        Ok(IndexBuilder::peak_bytes(segment.rows as usize, string_bytes))
    }
}
