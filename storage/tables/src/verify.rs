//! Checks a segment against its checksums, with its indexes.

use seine_types::Result;

use crate::segment::{Segment, Segments};

impl Segments {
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
}
