//! Loads on workers: lending them segment ids, and adopting the segments that they write.
//!
//! Each attempt of each task writes under its own share of the lent range. The server adopts the segments
//! of one attempt of each task, and removes every other file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashSet;
use seine_types::{Error, Oid, Result, bail};

use crate::catalog::Part;
use crate::id::SegmentId;
use crate::segment::{self, Segment};
use crate::store::Store;
use crate::transaction::Transaction;

impl Store {
    /// Reserves a range of segment ids for workers. The reservation is durable, since a worker may still be
    /// writing after this server has crashed and restarted.
    pub fn lend_segment_ids(self: &Arc<Self>, count: u64) -> Result<SegmentIdLease> {
        let first = self.next_segment.fetch_add(count, Ordering::Relaxed);
        self.with_log_writer(|log_writer| self.write_catalog(log_writer, Vec::new()))?;
        Ok(SegmentIdLease { store: self.clone(), ids: first..first + count, adopted: HashSet::default() })
    }
}

/// A range of segment ids lent to workers. Dropping it removes the files in the range that were not
/// adopted.
#[derive(Debug)]
pub struct SegmentIdLease {
    store: Arc<Store>,
    pub ids: Range<u64>,
    adopted: HashSet<String>,
}

impl SegmentIdLease {
    /// Adds segments that a worker wrote for a table's present columns, once it has seen their files.
    pub fn adopt(&mut self, transaction: &Transaction, table: Oid, segments: Vec<Segment>) -> Result<()> {
        let mut parts = Vec::new();
        for segment in segments {
            if !self.ids.contains(&segment.id.0) {
                bail!(INTERNAL_ERROR, "a worker wrote segment {}, which it was not lent", segment.id.0);
            }
            let unseen = |error: Error| error.hint("Give every worker the server's own segment files.");
            self.store.segments.touch(&segment).map_err(unseen)?;
            self.adopted.extend(segment.files());
            parts.push(Part::new(segment, &self.store.segments));
        }
        transaction.replace_parts(table, &[], parts)
    }

    fn sweep(&self) -> Result<()> {
        let names =
            self.store.fs.list(segment::FOLDER).map_err(|cause| Error::io("list the segments", &cause))?;
        for name in names {
            let is_lent = SegmentId::of_file(&name).is_some_and(|id| self.ids.contains(&id.0));
            let file = format!("{}/{name}", segment::FOLDER);
            if is_lent && !self.adopted.contains(&file) {
                self.store.segments.remove(&file).or_else(|error| match error.state() {
                    seine_types::SqlState::UNDEFINED_FILE => Ok(()),
                    _ => Err(error),
                })?;
            }
        }
        Ok(())
    }
}

impl Drop for SegmentIdLease {
    fn drop(&mut self) {
        if let Err(error) = self.sweep() {
            tracing::warn!("{error}; the next start will set aside what a load on the workers left");
        }
    }
}
