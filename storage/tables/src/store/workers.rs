//! Segment files shared with workers.
//!
//! A worker has a *detached* store: the server's segment files, and no catalog of its own. For a load
//! the server lends a range of segment ids. Each run of each task writes under its own part of the
//! range, and the server adopts the segments of one run of each task and removes every other file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use foldhash::HashSet;
use parking_lot::{Mutex, RwLock};
use seine_types::{Error, Oid, Result, bail};

use super::counters::Counters;
use super::identity::Identity;
use super::{Store, StoreOptions, folder};
use crate::catalog::{Part, Snapshot};
use crate::fs::FileSystem;
use crate::segment::{self, Segment, SegmentId, Segments};
use crate::transaction::Transaction;

impl Store {
    /// A store that has only the first database and role, and can commit nothing. It removes no file
    /// but those that it writes itself.
    pub fn detached(fs: Arc<dyn FileSystem>, options: &StoreOptions) -> Result<Arc<Self>> {
        let mut snapshot = Snapshot::default();
        folder::first_objects().into_iter().try_for_each(|object| snapshot.put_object(object))?;
        Ok(Self::over(fs.clone(), Segments::new(fs, options.cache_bytes), snapshot, 0))
    }

    /// A detached store on the same files and cache, whose new segments are numbered from `first_id`.
    pub fn for_writing(&self, snapshot: Snapshot, first_id: u64) -> Arc<Self> {
        let store = Self::over(self.fs.clone(), self.segments.clone(), snapshot, first_id);
        store.limit_loads(self.load_bytes.load(Ordering::Relaxed));
        store
    }

    fn over(
        fs: Arc<dyn FileSystem>,
        segments: Arc<Segments>,
        snapshot: Snapshot,
        first_id: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            fs,
            segments,
            committed: RwLock::new(snapshot),
            queue: Default::default(),
            committer: Mutex::new(None),
            fuse: Default::default(),
            merger: Arc::default(),
            uncommitted: None,
            identity: Mutex::new(Identity::random()),
            damaged: Default::default(),
            next_oid: AtomicU64::new(0),
            next_segment: AtomicU64::new(first_id),
            next_transaction: AtomicU64::new(0),
            locks: Default::default(),
            counters: Counters::new(Default::default()),
            load_bytes: AtomicUsize::new(usize::MAX),
            pinned: AtomicUsize::new(0),
        })
    }

    pub fn next_segment_id(&self) -> u64 {
        self.next_segment.load(Ordering::Relaxed)
    }

    /// The loan is durable, since a worker may still be writing after this server has crashed and started again.
    pub fn lend_segment_ids(self: &Arc<Self>, count: u64) -> Result<Loan> {
        let first = self.next_segment.fetch_add(count, Ordering::Relaxed);
        self.with_committer(|committer| self.write_catalog(committer, Vec::new()))?;
        Ok(Loan { store: self.clone(), ids: first..first + count, adopted: HashSet::default() })
    }
}

/// Dropping it removes the files with its ids that were not adopted.
#[derive(Debug)]
pub struct Loan {
    store: Arc<Store>,
    pub ids: Range<u64>,
    adopted: HashSet<String>,
}

impl Loan {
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

impl Drop for Loan {
    fn drop(&mut self) {
        if let Err(error) = self.sweep() {
            tracing::warn!("{error}; the next start will set aside what a load on the workers left");
        }
    }
}
