//! The segments of a table as one snapshot sees them, which is what a scan reads.

use std::sync::Arc;

use roaring::RoaringBitmap;
use seine_types::Oid;

use super::{Segment, SegmentColumn};

/// A segment as one snapshot sees it.
#[derive(Clone, Debug)]
pub struct LiveSegment {
    pub segment: Arc<Segment>,
    /// Row numbers.
    pub deleted: Option<Arc<RoaringBitmap>>,
}

/// One table to read. The sources of a cluster have the same types at the same positions.
#[derive(Clone, Debug)]
pub struct ScanSource {
    pub table: Oid,
    pub columns: Arc<[SegmentColumn]>,
    pub segments: Vec<LiveSegment>,
}
