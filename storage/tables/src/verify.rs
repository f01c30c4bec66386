//! Checks a segment against its checksums, with its indexes.

use seine_types::Result;

use crate::segment::{Segment, Segments};

impl Segments {
    /// Reads every byte of a segment's files. Damage is an XX001 error that names the file.
    pub fn verify(&self, segment: &Segment) -> Result<()> {
        segment.blobs().try_for_each(|blob| self.blobs.verify(blob))?;
        for metadata in &segment.columns {
            self.blobs.read(&segment.blob, metadata.directory)?;
            if let Some(index) = &metadata.index {
                self.blobs.read(segment.index_blob(index)?, index.directory)?;
            }
        }
        self.verify_spatial_indexes(segment)
    }
}
