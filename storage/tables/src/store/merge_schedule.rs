//! Which tables are due for a background merge. Commits add to the schedule, and the merge thread
//! takes its work from it.

use std::collections::BTreeMap;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use seine_types::{Cancel, Oid, Result, err};

use crate::merge_policy::MergeMode;

/// The pause before each round, in which small commits gather.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a table goes without a commit before it is settled.
const QUIET: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u32 = 7;

#[derive(Debug, Default)]
pub(crate) struct MergeSchedule {
    /// The tables that are not settled.
    tables: Mutex<BTreeMap<Oid, TableActivity>>,
    woken: Condvar,
    pub(crate) cancel: Cancel,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone, Copy, Debug)]
struct TableActivity {
    /// The commits since the table's tail was last merged.
    commits: u64,
    /// How many of those the last merge saw.
    commits_seen: u64,
    last_commit: Instant,
    not_before: Instant,
    /// The number of consecutive failed merges.
    failures: u32,
}

pub(crate) struct DueMerge {
    pub table: Oid,
    pub effort: MergeMode,
    /// How many of the table's commits the merge will have seen.
    pub seen: u64,
}

impl TableActivity {
    fn due(&self, now: Instant) -> Option<MergeMode> {
        if now < self.not_before {
            None
        } else if now >= self.last_commit + QUIET {
            Some(MergeMode::Settle { commits: self.commits })
        } else {
            (self.commits > self.commits_seen).then_some(MergeMode::Routine)
        }
    }
}

impl MergeSchedule {
    /// Registers the merge thread, so that [`Self::stop`] waits for it.
    pub(crate) fn attach(&self, thread: JoinHandle<()>) {
        *self.thread.lock() = Some(thread);
    }

    /// Keeps a table out of the schedule for a while.
    pub(crate) fn postpone(&self, table: Oid, pause: Duration) {
        let later = Instant::now() + pause;
        self.tables.lock().entry(table).and_modify(|activity| activity.not_before = later);
    }

    /// Records a commit that changed the rows of each of these tables.
    pub(crate) fn consider(&self, touched: impl IntoIterator<Item = Oid>) {
        let mut tables = self.tables.lock();
        let now = Instant::now();
        let was_idle = tables.is_empty();
        for table in touched {
            let new =
                TableActivity { commits: 0, commits_seen: 0, last_commit: now, not_before: now, failures: 0 };
            let activity = tables.entry(table).or_insert(new);
            activity.commits += 1;
            activity.last_commit = now;
        }
        if was_idle && !tables.is_empty() {
            self.woken.notify_one();
        }
    }

    pub(crate) fn signal_stop(&self) {
        self.cancel.raise(err!(ADMIN_SHUTDOWN, "the server is shutting down"));
        let _tables = self.tables.lock();
        self.woken.notify_one();
    }

    pub(crate) fn stop(&self) {
        self.signal_stop();
        if self.thread.lock().take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the merge thread had failed");
        }
    }

    /// Waits for the next round, and returns the merges that are due.
    pub(crate) fn next_round(&self) -> Result<Vec<DueMerge>> {
        let mut tables = self.tables.lock();
        self.woken.wait_while(&mut tables, |tables| tables.is_empty() && self.cancel.check().is_ok());
        self.woken.wait_while_for(&mut tables, |_| self.cancel.check().is_ok(), PAUSE);
        self.cancel.check()?;
        let now = Instant::now();
        let due = tables.iter().map(|(&table, activity)| {
            Some(DueMerge { table, effort: activity.due(now)?, seen: activity.commits })
        });
        Ok(due.flatten().collect())
    }

    pub(crate) fn note_merged(&self, table: Oid, effort: MergeMode, seen: u64) {
        let mut tables = self.tables.lock();
        let Some(activity) = tables.get_mut(&table) else { return };
        activity.failures = 0;
        if effort != MergeMode::Routine && activity.commits == seen {
            tables.remove(&table);
        } else if effort.merges_tail() {
            activity.commits -= seen;
            activity.commits_seen = 0;
        } else {
            activity.commits_seen = seen;
        }
    }

    /// Leaves a table alone for `pause`, doubled for each earlier failure in a row.
    pub(crate) fn back_off(&self, table: Oid, pause: Duration) {
        if let Some(activity) = self.tables.lock().get_mut(&table) {
            activity.not_before = Instant::now() + pause * (1 << activity.failures.min(MAX_DOUBLINGS));
            activity.failures = activity.failures.saturating_add(1);
        }
    }
}
