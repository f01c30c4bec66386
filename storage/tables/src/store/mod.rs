//! An open data folder: the committed snapshot, and the write-ahead log that commits go to.

mod commit;
mod detached;
pub(crate) mod merge_schedule;
mod sequences;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use seine_types::{Error, Oid, Result, err};

pub(crate) use commit::Commit;

use crate::catalog::Snapshot;
use crate::folder::uncommitted::UncommittedLinks;
use crate::folder::{self, unlisted};
use crate::fs::files::failed;
use crate::fs::{FailStop, FileSystem};
use crate::id::SegmentId;
use crate::lock::LockManager;
use crate::segment::{self, Segments};
use crate::wal::frame::{CATALOG_FILE, Records};
use crate::wal::identity::Identity;
use crate::wal::records::{NextIds, RecordKey, StoredCatalog};
use commit::{CommitQueue, LogWriter};
use merge_schedule::MergeSchedule;
use sequences::SequenceCounters;

#[derive(Clone, Debug)]
pub struct StoreOptions {
    pub cache_bytes: u64,
}

/// Shared by every session.
#[derive(Debug)]
pub struct Store {
    fail_stop: FailStop,
    pub(crate) fs: Arc<dyn FileSystem>,
    /// The layer under `fs` that marks new files as uncommitted. A detached store has none.
    uncommitted: Option<Arc<UncommittedLinks>>,
    pub(crate) segments: Arc<Segments>,
    committed: RwLock<Snapshot>,
    queue: CommitQueue,
    /// `None` once the store is closed.
    log_writer: Mutex<Option<LogWriter>>,
    pub(crate) merge_schedule: Arc<MergeSchedule>,
    identity: Mutex<Identity>,
    /// The catalog's records that were damaged at the start. They are kept until their table is dropped.
    damaged: Records,
    next_oid: AtomicU64,
    pub(crate) next_segment: AtomicU64,
    pub(crate) next_transaction: AtomicU64,
    pub(crate) locks: LockManager,
    pub(crate) counters: SequenceCounters,
    /// How many open transactions hold a fixed snapshot (REPEATABLE READ or SERIALIZABLE).
    pub(crate) pinned: AtomicUsize,
    pub(crate) load_bytes: AtomicUsize,
}

impl Store {
    /// Opens a store that does nothing in the background, on any file system.
    pub fn open_in(bare_fs: Arc<dyn FileSystem>, options: &StoreOptions) -> Result<Arc<Self>> {
        let fail_stop = FailStop::default();
        let uncommitted = Arc::new(UncommittedLinks::new(bare_fs.clone()));
        let fs = fail_stop.protect(uncommitted.clone());
        let segments = Segments::new(fs.clone(), options.cache_bytes);
        folder::prepare(&fs)?;
        let folder::OpenedCatalog { mut log, mut stored, replay } = folder::read(&fs, &segments)?;
        replay.damage.iter().for_each(|error| tracing::error!(sqlstate = error.state().code(), "{error}"));
        folder::upgrade_format(&*fs)?;
        log.recover()?;
        // This bypasses the fail-stop, since a file that cannot be set aside puts no commit in doubt.
        unlisted::recover(&*bare_fs, &mut stored, &replay.removed_segments)?;
        stored.snapshot.start_cluster_cache(&[]);
        let merge_schedule = Arc::new(MergeSchedule::default());
        merge_schedule.consider(stored.snapshot.contents.keys().copied());
        let has_identity = stored.identity.is_some();
        let store = Arc::new(Self {
            log_writer: Mutex::new(Some(LogWriter::new(fail_stop.clone(), log))),
            fail_stop,
            fs,
            uncommitted: Some(uncommitted),
            segments,
            committed: RwLock::new(stored.snapshot),
            queue: CommitQueue::default(),
            merge_schedule,
            identity: Mutex::new(stored.identity.unwrap_or_else(Identity::random)),
            damaged: stored.damaged,
            next_oid: AtomicU64::new(stored.next_ids.next_oid),
            next_segment: AtomicU64::new(stored.next_ids.next_segment),
            next_transaction: AtomicU64::new(0),
            locks: LockManager::default(),
            counters: SequenceCounters::new(stored.counters),
            pinned: AtomicUsize::new(0),
            load_bytes: AtomicUsize::new(usize::MAX),
        });
        if !has_identity {
            store.change_identity(|_| ());
        }
        if replay.has_corrections
            && let Err(error) = store.compact_catalog()
        {
            tracing::warn!("could not write the corrected catalog: {error}");
        }
        Ok(store)
    }

    /// Sets the approximate memory limit of each later load and merge.
    pub fn limit_loads(&self, bytes: usize) {
        self.load_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Whether a folder has a catalog.
    pub fn lies_in(folder: &Path) -> bool {
        folder.join(CATALOG_FILE).exists()
    }

    /// Fails unless a path is a data folder, however damaged.
    pub fn require_folder(folder: &Path) -> Result<()> {
        if !Self::lies_in(folder) && !folder.join(folder::FORMAT_FILE).exists() {
            return Err(err!(UNDEFINED_FILE, "\"{}\" is not a Seine data folder", folder.display()));
        }
        Ok(())
    }

    /// Fails if a later release wrote the folder. For callers that change a folder before they open it.
    pub fn refuse_newer_format(fs: &dyn FileSystem) -> Result<()> {
        folder::refuse_newer_format(fs)
    }

    /// Verifies every checksum and reference of a folder that no server has open. Gives what is damaged.
    pub fn check_on(fs: Arc<dyn FileSystem>) -> Result<Vec<Error>> {
        folder::check(fs)
    }

    /// What is committed now.
    pub fn snapshot(&self) -> Snapshot {
        self.committed.read().clone()
    }

    /// False once a failed sync has stopped all writing, and while the catalog file refuses writes.
    pub fn can_write(&self) -> bool {
        // A commit under way is not waited for.
        let takes_writes =
            || self.log_writer.try_lock().is_none_or(|mut c| c.as_mut().is_some_and(LogWriter::can_write));
        self.fail_stop.check().is_ok() && takes_writes()
    }

    /// Stops all writing until a restart, as a failed sync does.
    pub fn stop_writing(&self, reason: String) {
        self.fail_stop.trip(reason);
    }

    /// The kind of lock that a session is waiting for, if any.
    pub fn lock_awaited_by(&self, session: u32) -> Option<&'static str> {
        self.locks.awaited_by(session)
    }

    pub fn segments(&self) -> &Arc<Segments> {
        &self.segments
    }

    /// Writes the catalog file anew from memory, which shortens it and heals any damage to it since the
    /// start. Commits wait meanwhile.
    pub fn compact_catalog(&self) -> Result<()> {
        self.with_log_writer(|log_writer| log_writer.compact(&self.stored().records()?))
    }

    /// Stops the background merge and closes the catalog. Later commits fail.
    pub fn close(&self) -> Result<()> {
        self.merge_schedule.stop();
        let Some(mut log_writer) = self.log_writer.lock().take() else { return Ok(()) };
        // Exact positions, so that sequences go on without a gap. The stored ones are safe too.
        let positions = self.counters.exact_records(&self.snapshot())?;
        if !positions.is_empty()
            && let Err(error) = self.write_catalog(&mut log_writer, positions)
        {
            tracing::warn!("sequences may skip some values: {error}");
        }
        log_writer.close(|| self.stored().records())
    }

    pub(crate) fn new_oid(&self) -> Result<Oid> {
        let oid = u32::try_from(self.next_oid.fetch_add(1, Ordering::Relaxed));
        oid.map(Oid).map_err(|_| err!(PROGRAM_LIMIT_EXCEEDED, "this data folder has used up its object ids"))
    }

    pub(crate) fn new_segment_id(&self) -> SegmentId {
        SegmentId(self.next_segment.fetch_add(1, Ordering::Relaxed))
    }

    /// Readies new segment files for the commit that will list them.
    pub(crate) fn prepare_files(&self, files: &[String]) -> Result<()> {
        self.fs.sync_folder(segment::FOLDER).map_err(failed("sync folder", segment::FOLDER))?;
        self.uncommitted.as_ref().map_or(Ok(()), |uncommitted| uncommitted.release(files))
    }

    /// A failure to store the change is only logged, since a server must start and take backups on a full
    /// disk too. The next compaction stores it.
    pub(crate) fn change_identity(&self, change: impl FnOnce(&mut Identity)) {
        change(&mut self.identity.lock());
        let stored = self.with_log_writer(|log_writer| {
            let update = RecordKey::Identity.put(&*self.identity.lock())?;
            self.write_catalog(log_writer, vec![update])
        });
        stored.unwrap_or_else(|error| tracing::warn!("could not store the data folder's identity: {error}"));
    }

    /// What the catalog file holds, from memory. The caller must keep commits out.
    pub(crate) fn stored(&self) -> StoredCatalog {
        StoredCatalog {
            snapshot: self.snapshot(),
            next_ids: self.next_ids(),
            counters: self.counters.stored(),
            identity: Some(self.identity.lock().clone()),
            damaged: self.damaged.clone(),
        }
    }

    fn next_ids(&self) -> NextIds {
        NextIds {
            next_oid: self.next_oid.load(Ordering::Relaxed),
            next_segment: self.next_segment.load(Ordering::Relaxed),
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.merge_schedule.signal_stop();
    }
}
