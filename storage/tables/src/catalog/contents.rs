//! A table's rows: its segments, less the rows deleted from each.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use imbl::OrdMap;
use roaring::RoaringBitmap;
use seine_types::{Error, Result};

use crate::id::SegmentId;
use crate::segment::{Segment, Segments};
use crate::subset::LiveSegment;

/// A reference count on a file. When the last part that lists the file is dropped, the file is removed,
/// unless the catalog on disk still lists it. This cleans up after rollbacks, drops and merges.
#[derive(Debug)]
struct FileLease {
    file: String,
    stored: AtomicBool,
    segments: Arc<Segments>,
}

impl Drop for FileLease {
    fn drop(&mut self) {
        if !*self.stored.get_mut()
            && let Err(error) = self.segments.remove(&self.file)
        {
            tracing::warn!("{error}; the next start will try again");
        }
    }
}

/// One segment as a snapshot sees it. The segment's files stay on disk while any clone of this lives.
#[derive(Clone, Debug)]
pub struct Part {
    pub segment: Arc<Segment>,
    /// The deletion vector. It is never empty, and never holds every row.
    pub deleted: Option<Arc<RoaringBitmap>>,
    /// Orders a table's parts. A merged segment takes the place of its first input.
    pub(crate) place: u64,
    leases: Arc<[Arc<FileLease>]>,
}

impl Part {
    /// Takes ownership of a segment's files.
    pub(crate) fn new(segment: Segment, segments: &Arc<Segments>) -> Self {
        let leases = leases(&segment, &[], segments);
        Self { place: segment.id.0, segment: Arc::new(segment), deleted: None, leases }
    }

    /// A segment whose files another process owns.
    pub(super) fn borrowed(segment: Arc<Segment>, deleted: Option<Arc<RoaringBitmap>>, place: u64) -> Self {
        Self { segment, deleted, place, leases: Arc::new([]) }
    }

    /// Passes ownership of the files to another process, so that dropping this does not remove them.
    pub fn hand_over(&self) {
        self.set_stored(true);
    }

    /// The same rows, with segment metadata that lists other indexes.
    pub(crate) fn with_segment(&self, segment: Segment, segments: &Arc<Segments>) -> Self {
        let leases = leases(&segment, &self.leases, segments);
        Self { place: self.place, segment: Arc::new(segment), deleted: self.deleted.clone(), leases }
    }

    /// The part with more rows deleted; `None` if none is left.
    pub(crate) fn without_rows(&self, rows: &RoaringBitmap) -> Option<Self> {
        let deleted = self.deleted.as_deref().map_or_else(|| rows.clone(), |deleted| deleted | rows);
        let rest = Self { deleted: Some(Arc::new(deleted)), ..self.clone() };
        (rest.rows() > 0).then_some(rest)
    }

    /// The rows that are not deleted.
    pub fn rows(&self) -> u64 {
        u64::from(self.segment.rows) - self.deleted.as_ref().map_or(0, |deleted| deleted.len())
    }

    pub(crate) fn has_deleted_any(&self, rows: &RoaringBitmap) -> bool {
        self.deleted.as_ref().is_some_and(|deleted| !deleted.is_disjoint(rows))
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.segment, &other.segment) && self.deleted == other.deleted
    }

    pub(crate) fn live(&self) -> LiveSegment {
        LiveSegment { segment: self.segment.clone(), deleted: self.deleted.clone() }
    }

    /// Records whether the catalog on disk lists this part's files.
    pub(crate) fn set_stored(&self, stored: bool) {
        self.leases.iter().for_each(|lease| lease.stored.store(stored, Ordering::Relaxed));
    }

    pub(crate) fn has_new_files(&self) -> bool {
        self.leases.iter().any(|lease| !lease.stored.load(Ordering::Relaxed))
    }
}

fn leases(segment: &Segment, held: &[Arc<FileLease>], segments: &Arc<Segments>) -> Arc<[Arc<FileLease>]> {
    let lease = |file: String| match held.iter().find(|lease| lease.file == file) {
        Some(lease) => lease.clone(),
        None => Arc::new(FileLease { file, stored: AtomicBool::new(false), segments: segments.clone() }),
    };
    segment.files().into_iter().map(lease).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Contents {
    parts: OrdMap<(u64, SegmentId), Part>,
    places: OrdMap<SegmentId, u64>,
    rows: u64,
    /// Rises with each commit that adds or deletes rows. A merge leaves it as it is.
    pub(crate) version: u64,
    /// The segments whose records could not be read. A table that has one can only be dropped.
    pub(crate) damage: OrdMap<SegmentId, Error>,
}

impl Contents {
    /// In the order of loading.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = &Part> {
        self.parts.values()
    }

    pub fn part(&self, id: SegmentId) -> Option<&Part> {
        self.parts.get(&(*self.places.get(&id)?, id))
    }

    /// The exact number of live rows.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub(crate) fn require_intact(&self) -> Result<()> {
        self.damage.get_min().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// Adds, replaces or removes the part of a segment.
    pub(crate) fn set(&mut self, id: SegmentId, part: Option<Part>) {
        if let Some(old) = self.places.remove(&id).and_then(|place| self.parts.remove(&(place, id))) {
            self.rows -= old.rows();
        }
        if let Some(part) = part {
            self.rows += part.rows();
            self.places.insert(id, part.place);
            self.parts.insert((part.place, id), part);
        }
    }
}
