//! Detached stores, which workers use. One reads and writes the server's segment files, but has no
//! catalog file of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use seine_types::Result;

use super::sequences::SequenceCounters;
use super::{Store, StoreOptions};
use crate::catalog::Snapshot;
use crate::folder;
use crate::fs::FileSystem;
use crate::segment::Segments;
use crate::wal::identity::Identity;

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
            log_writer: Mutex::new(None),
            fail_stop: Default::default(),
            merge_schedule: Arc::default(),
            uncommitted: None,
            identity: Mutex::new(Identity::random()),
            damaged: Default::default(),
            next_oid: AtomicU64::new(0),
            next_segment: AtomicU64::new(first_id),
            next_transaction: AtomicU64::new(0),
            locks: Default::default(),
            counters: SequenceCounters::new(Default::default()),
            load_bytes: AtomicUsize::new(usize::MAX),
            pinned: AtomicUsize::new(0),
        })
    }

    pub fn next_segment_id(&self) -> u64 {
        self.next_segment.load(Ordering::Relaxed)
    }
}
