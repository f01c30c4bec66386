//! The background thread that merges the segments of tables that commits have touched.
//!
//! This is background compaction. A table gets a routine merge soon after each change, and a settling merge
//! once it has had no commits for a while. The thread sleeps when every table is settled.
//!
//! Merging always terminates, and cannot cause a crash loop. Each merge that succeeds lowers the table's
//! [`MergeDebt`](crate::merge_policy::MergeDebt), and each that fails or crashes the process is followed by
//! exponential backoff.

mod attempts;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use seine_types::{Error, Result, SqlState, err};

use crate::fs::{FileSystem, LocalFileSystem};
use crate::lock::LockWait;
use crate::store::merge_schedule::{DueMerge, MergeSchedule};
use crate::store::{Store, StoreOptions};
use crate::transaction::Isolation;
use attempts::MergeAttempts;

/// The longest wait for a table's lock. Other tables' merges wait meanwhile.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// The pause after a merge that failed, as on a full disk. It doubles with each failure in a row.
const RETRY: Duration = Duration::from_secs(30);

/// A merge moves rows, which fails a REPEATABLE READ transaction that goes on to change one. So
/// while any is open, a table is left alone until it has this many segments.
const MAX_DEFERRED_SEGMENTS: usize = 1024;

impl Store {
    /// Locks the folder and recovers it, or makes a new one with the database and superuser `seine`.
    /// That role has no password until a transaction gives it one.
    pub fn open(folder: &Path, options: &StoreOptions) -> Result<Arc<Self>> {
        Self::open_on(Arc::new(LocalFileSystem::lock(folder)?), options)
    }

    /// As [`Store::open`], on a file system that the caller keeps other processes out of.
    pub fn open_on(fs: Arc<dyn FileSystem>, options: &StoreOptions) -> Result<Arc<Self>> {
        let store = Self::open_in(fs, options)?;
        start(&store)?;
        Ok(store)
    }
}

fn start(store: &Arc<Store>) -> Result<()> {
    let schedule = store.merge_schedule.clone();
    let weak = Arc::downgrade(store);
    let thread = thread::Builder::new().name("merge".to_owned()).spawn(move || run(&schedule, &weak));
    store.merge_schedule.attach(thread.map_err(|cause| Error::io("start a thread", &cause))?);
    Ok(())
}

fn run(schedule: &MergeSchedule, store: &Weak<Store>) {
    let wait = LockWait { cancel: schedule.cancel.clone(), timeout: Some(LOCK_WAIT), session: None };
    let Some(mut attempts) = store.upgrade().map(|store| recall_attempts(schedule, &store)) else { return };
    while let Ok(round) = schedule.next_round()
        && let Some(store) = store.upgrade()
    {
        for DueMerge { table, effort, seen } in round {
            let segments = store.snapshot().contents(table).parts().len();
            if store.pinned.load(Ordering::SeqCst) > 0 && segments < MAX_DEFERRED_SEGMENTS {
                continue;
            }
            let started = Instant::now();
            let merge = || {
                if !store.begin(Isolation::ReadCommitted).is_merge_due(table, effort)? {
                    return Ok(());
                }
                attempts.begin(table);
                store.merge(table, effort, &wait)
            };
            let outcome = catch_unwind(AssertUnwindSafe(merge))
                .unwrap_or_else(|_| Err(err!(INTERNAL_ERROR, "the merge failed unexpectedly")));
            attempts.end(table);
            let Err(error) = outcome else {
                schedule.note_merged(table, effort, seen);
                continue;
            };
            match error.state() {
                // A writer came first, so the pause is in proportion to the work that was lost.
                SqlState::SERIALIZATION_FAILURE => schedule.back_off(table, started.elapsed()),
                SqlState::LOCK_NOT_AVAILABLE => {
                    schedule.back_off(table, started.elapsed().saturating_sub(LOCK_WAIT));
                }
                SqlState::ADMIN_SHUTDOWN => return,
                _ => {
                    tracing::warn!("could not merge the segments of table {}: {error}", table.0);
                    schedule.back_off(table, RETRY);
                }
            }
        }
    }
}

/// Postpones the tables whose merges were running when the process last crashed.
fn recall_attempts(schedule: &MergeSchedule, store: &Store) -> MergeAttempts {
    let mut attempts = MergeAttempts::read(store.fs.clone());
    let snapshot = store.snapshot();
    for (table, pause) in attempts.pauses() {
        match snapshot.relation(table) {
            None => attempts.end(table),
            Some(_) if pause.is_zero() => {}
            Some(relation) => {
                tracing::warn!(
                    "the server has died more than once while merging table \"{}\"; its next merge \
                         in the background waits {} minutes",
                    relation.name,
                    pause.as_secs() / 60
                );
                schedule.postpone(table, pause);
            }
        }
    }
    attempts
}
