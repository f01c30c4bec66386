//! The background thread that merges the segments of tables that commits have touched.
//!
//! It gives a table a routine merge soon after each change, and settles it once it has been left
//! alone for a while. The thread sleeps when every table is settled.
//!
//! No merge can keep the server busy, or down: each that succeeds lowers a measure
//! ([`MergeDebt`](crate::transaction::MergeDebt)), and each that fails, or that the process does not
//! outlive, is followed by a longer pause.

mod attempts;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use seine_types::{Cancel, Error, Oid, Result, SqlState, err};

use super::Store;
use crate::transaction::{Effort, Isolation, Wait};
use attempts::Attempts;

/// The pause before each round, in which small commits gather.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a table goes without a commit before it is settled.
const QUIET: Duration = Duration::from_secs(1);
/// The longest wait for a table's lock. Other tables' merges wait meanwhile.
const LOCK_WAIT: Duration = Duration::from_secs(1);
/// The pause after a merge that failed, as on a full disk. It doubles with each failure in a row.
const RETRY: Duration = Duration::from_secs(30);
const MAX_DOUBLINGS: u32 = 7;
/// A merge moves rows, which fails a REPEATABLE READ transaction that goes on to change one. So
/// while any is open, a table is left alone until it has this many segments.
const PATIENCE_SEGMENTS: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Merger {
    /// The tables that are not settled.
    tables: Mutex<BTreeMap<Oid, Activity>>,
    woken: Condvar,
    cancel: Cancel,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone, Copy, Debug)]
struct Activity {
    /// Since the table's tail was last merged.
    commits: u64,
    /// How many of those the last merge saw.
    commits_seen: u64,
    last_commit: Instant,
    not_before: Instant,
    /// In a row.
    failures: u32,
}

impl Activity {
    fn due(&self, now: Instant) -> Option<Effort> {
        if now < self.not_before {
            None
        } else if now >= self.last_commit + QUIET {
            Some(Effort::Settle { commits: self.commits })
        } else {
            (self.commits > self.commits_seen).then_some(Effort::Routine)
        }
    }
}

impl Merger {
    pub(super) fn start(self: &Arc<Self>, store: Weak<Store>) -> Result<()> {
        let merger = self.clone();
        let thread = thread::Builder::new().name("merge".to_owned()).spawn(move || merger.run(&store));
        *self.thread.lock() = Some(thread.map_err(|cause| Error::io("start a thread", &cause))?);
        Ok(())
    }

    /// Takes a table once for each commit that changed its rows.
    pub(super) fn consider(&self, touched: impl IntoIterator<Item = Oid>) {
        let (mut tables, now) = (self.tables.lock(), Instant::now());
        let was_idle = tables.is_empty();
        for table in touched {
            let new =
                Activity { commits: 0, commits_seen: 0, last_commit: now, not_before: now, failures: 0 };
            let activity = tables.entry(table).or_insert(new);
            (activity.commits, activity.last_commit) = (activity.commits + 1, now);
        }
        if was_idle && !tables.is_empty() {
            self.woken.notify_one();
        }
    }

    pub(super) fn signal_stop(&self) {
        self.cancel.raise(err!(ADMIN_SHUTDOWN, "the server is shutting down"));
        let _tables = self.tables.lock();
        self.woken.notify_one();
    }

    pub(super) fn stop(&self) {
        self.signal_stop();
        if self.thread.lock().take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the merge thread had failed");
        }
    }

    /// The merges that are due, each with the commits that it will have seen.
    fn next_round(&self) -> Result<Vec<(Oid, Effort, u64)>> {
        let mut tables = self.tables.lock();
        self.woken.wait_while(&mut tables, |tables| tables.is_empty() && self.cancel.check().is_ok());
        self.woken.wait_while_for(&mut tables, |_| self.cancel.check().is_ok(), PAUSE);
        self.cancel.check()?;
        let now = Instant::now();
        let due = tables.iter().map(|(&table, activity)| Some((table, activity.due(now)?, activity.commits)));
        Ok(due.flatten().collect())
    }

    fn note_merged(&self, table: Oid, effort: Effort, seen: u64) {
        let mut tables = self.tables.lock();
        let Some(activity) = tables.get_mut(&table) else { return };
        activity.failures = 0;
        if effort != Effort::Routine && activity.commits == seen {
            tables.remove(&table);
        } else if effort.merges_tail() {
            (activity.commits, activity.commits_seen) = (activity.commits - seen, 0);
        } else {
            activity.commits_seen = seen;
        }
    }

    /// Leaves a table alone for `pause`, doubled for each earlier failure in a row.
    fn back_off(&self, table: Oid, pause: Duration) {
        if let Some(activity) = self.tables.lock().get_mut(&table) {
            activity.not_before = Instant::now() + pause * (1 << activity.failures.min(MAX_DOUBLINGS));
            activity.failures = activity.failures.saturating_add(1);
        }
    }

    /// Puts off the tables whose merges were running each time that the process died.
    fn recall_attempts(&self, store: &Store) -> Attempts {
        let mut attempts = Attempts::read(store.fs.clone());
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
                    let later = Instant::now() + pause;
                    self.tables.lock().entry(table).and_modify(|activity| activity.not_before = later);
                }
            }
        }
        attempts
    }

    fn run(&self, store: &Weak<Store>) {
        let wait = Wait { cancel: self.cancel.clone(), timeout: Some(LOCK_WAIT), session: None };
        let Some(mut attempts) = store.upgrade().map(|store| self.recall_attempts(&store)) else { return };
        while let Ok(round) = self.next_round()
            && let Some(store) = store.upgrade()
        {
            for (table, effort, seen) in round {
                let segments = store.snapshot().contents(table).parts().len();
                if store.pinned.load(Ordering::SeqCst) > 0 && segments < PATIENCE_SEGMENTS {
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
                    self.note_merged(table, effort, seen);
                    continue;
                };
                match error.state() {
                    // A writer came first, so the pause is in proportion to the work that was lost.
                    SqlState::SERIALIZATION_FAILURE => self.back_off(table, started.elapsed()),
                    SqlState::LOCK_NOT_AVAILABLE => {
                        self.back_off(table, started.elapsed().saturating_sub(LOCK_WAIT));
                    }
                    SqlState::ADMIN_SHUTDOWN => return,
                    _ => {
                        tracing::warn!("could not merge the segments of table {}: {error}", table.0);
                        self.back_off(table, RETRY);
                    }
                }
            }
        }
    }
}
