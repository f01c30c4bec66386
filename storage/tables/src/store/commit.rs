//! Group commit.
//!
//! A transaction's files are durable before it commits. Commits join a queue, and one that finds no write
//! in progress becomes the leader. The leader applies each queued commit to the committed snapshot in turn,
//! writes all their records to the write-ahead log with one sync, and only then publishes the new snapshot.

use std::collections::BTreeSet;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex, MutexGuard};
use seine_types::{Error, Oid, Result, SqlState, err};

use super::Store;
use crate::catalog::changes::WriteSet;
use crate::catalog::{Part, Snapshot};
use crate::fs::FailStop;
use crate::wal::WriteAheadLog;
use crate::wal::frame::{CATALOG_FILE, Records, Update};
use crate::wal::records::{CommitDelta, NextIds, RecordKey};

#[derive(Debug)]
pub(crate) struct Commit {
    pub(crate) base: Snapshot,
    pub(crate) changes: WriteSet,
    /// The read set: relations that must not have changed since `base`.
    pub(crate) reads: BTreeSet<Oid>,
    /// Sequences whose stored positions have fallen behind.
    pub(crate) sequences: BTreeSet<Oid>,
}

impl Commit {
    fn apply(&self, latest: &Snapshot) -> Result<(Snapshot, CommitDelta)> {
        let unchanged = |oid| {
            self.base.has_same_structure(latest, oid)
                && self.base.contents(oid).version == latest.contents(oid).version
        };
        for &read in &self.reads {
            let cluster = self.base.relation(read).and_then(|relation| relation.as_cluster());
            if !unchanged(read)
                || !cluster.is_none_or(|cluster| cluster.members.iter().copied().all(unchanged))
            {
                return Err(err!(
                    SERIALIZATION_FAILURE,
                    "could not serialize access due to read/write dependencies among transactions"
                )
                .hint("Another transaction changed a table that this one read. Retry it."));
            }
        }
        let mut next = self.changes.apply(latest)?;
        if let Some(seen) = self.changes.definitions_seen {
            next.definitions += 1;
            if seen != latest.definitions {
                // An inconsistency that existed before is not blamed on this commit.
                next.validate().or_else(|cause| latest.validate().map_or(Ok(()), |()| Err(cause))).map_err(
                    |cause| {
                        err!(
                            SERIALIZATION_FAILURE,
                            "could not serialize access due to concurrent changes to definitions"
                        )
                        .detail(format!("With both changes, {cause}."))
                    },
                )?;
            }
        }
        let delta = CommitDelta::between(latest, &next, &self.changes)?;
        Ok((next, delta))
    }
}

#[derive(Debug)]
struct QueuedCommit {
    commit: Commit,
    outcome: OnceLock<Result<()>>,
}

#[derive(Debug, Default)]
pub(crate) struct CommitQueue {
    state: Mutex<QueueState>,
    served: Condvar,
}

#[derive(Debug, Default)]
struct QueueState {
    tickets: Vec<Arc<QueuedCommit>>,
    has_leader: bool,
}

impl Store {
    pub(crate) fn commit(&self, commit: Commit) -> Result<()> {
        let ticket = Arc::new(QueuedCommit { commit, outcome: OnceLock::new() });
        let mut waiting = self.queue.state.lock();
        waiting.tickets.push(ticket.clone());
        loop {
            if let Some(outcome) = ticket.outcome.get() {
                let outcome = outcome.clone();
                // Dropping the ticket may remove files, which nobody should wait for.
                drop(waiting);
                return outcome;
            }
            if waiting.has_leader {
                self.queue.served.wait(&mut waiting);
                continue;
            }
            waiting.has_leader = true;
            let group = mem::take(&mut waiting.tickets);
            MutexGuard::unlocked(&mut waiting, move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    self.with_log_writer(|log_writer| self.commit_group(log_writer, &group))
                }))
                .unwrap_or_else(|_| Err(err!(INTERNAL_ERROR, "a commit failed unexpectedly")));
                group.iter().for_each(|ticket| _ = ticket.outcome.set(outcome.clone()));
            });
            waiting.has_leader = false;
            self.queue.served.notify_all();
        }
    }

    /// Runs `work` with the log's writer locked, so no commit is written or published meanwhile.
    pub(crate) fn with_log_writer<T>(&self, work: impl FnOnce(&mut LogWriter) -> Result<T>) -> Result<T> {
        let mut log_writer = self.log_writer.lock();
        work(log_writer.as_mut().ok_or_else(|| err!(ADMIN_SHUTDOWN, "the server is shutting down"))?)
    }

    /// Commits a group as its leader. Sets the outcome of each commit that conflicts, and returns the
    /// outcome for the others.
    fn commit_group(&self, log_writer: &mut LogWriter, group: &[Arc<QueuedCommit>]) -> Result<()> {
        let mut next = self.snapshot();
        let mut whole = CommitDelta::default();
        let mut accepted = Vec::new();
        for QueuedCommit { commit, outcome } in group.iter().map(|ticket| &**ticket) {
            match commit.apply(&next) {
                Ok((snapshot, delta)) => {
                    next = snapshot;
                    whole.updates.extend(delta.updates);
                    whole.parts.extend(delta.parts);
                    whole.dropped_counters.extend(delta.dropped_counters);
                    accepted.push(commit);
                }
                Err(conflict) => _ = outcome.set(Err(conflict)),
            }
        }
        let sequences: BTreeSet<_> = accepted.iter().flat_map(|commit| &commit.sequences).collect();
        let sequences = sequences.into_iter().filter_map(|&oid| next.relation(oid)?.as_sequence());
        let reservations: Vec<_> = sequences.filter_map(|sequence| self.counters.reserve(sequence)).collect();
        for reservation in &reservations {
            whole.updates.push(RecordKey::Counter(reservation.counter).put(&reservation.position)?);
        }

        if !whole.updates.is_empty()
            && let Err(error) = self.write_catalog(log_writer, whole.updates)
        {
            let entering = whole.parts.into_iter().filter(|(_, stored)| *stored).map(|(part, _)| part);
            log_writer.after_failure(entering);
            return Err(error);
        }
        whole.parts.iter().for_each(|(part, stored)| part.set_stored(*stored));
        self.counters.settle(&reservations, &whole.dropped_counters);
        next.commits += 1;
        let changed: Vec<_> =
            accepted.iter().flat_map(|commit| commit.changes.parts.keys().copied()).collect();
        next.start_cluster_cache(&changed);
        let _previous = mem::replace(&mut *self.committed.write(), next);
        self.merge_schedule.consider(changed);
        Ok(())
    }

    /// Makes the updates and the next free ids durable. The published snapshot must match the file's
    /// contents.
    pub(crate) fn write_catalog(&self, log_writer: &mut LogWriter, updates: Vec<Update>) -> Result<()> {
        if log_writer.log.needs_compaction()
            && let Err(error) = self.stored().records().and_then(|records| log_writer.compact(&records))
        {
            tracing::warn!("could not compact the catalog: {error}");
        }
        log_writer.write(updates, self.next_ids())
    }
}

/// Writes the catalog file, and keeps the segment files of a write that failed but may be in it.
#[derive(Debug)]
pub(crate) struct LogWriter {
    fail_stop: FailStop,
    log: WriteAheadLog,
    /// The parts of a failed write, until it is known that the file does not list them.
    in_doubt: Vec<Part>,
    /// Whether the last write failed for a reason other than a full disk.
    is_failing: bool,
}

impl LogWriter {
    pub(crate) fn new(fail_stop: FailStop, log: WriteAheadLog) -> Self {
        Self { fail_stop, log, in_doubt: Vec::new(), is_failing: false }
    }

    fn require_writing(&self) -> Result<()> {
        self.fail_stop
            .check()
            .map_err(|cause| Error::io(format_args!("write file \"{CATALOG_FILE}\""), &cause))
    }

    fn write(&mut self, mut updates: Vec<Update>, next_ids: NextIds) -> Result<()> {
        self.require_writing()?;
        updates.push(RecordKey::Marks.put(&next_ids)?);
        let outcome = self.log.update(&updates);
        self.is_failing = outcome.as_ref().is_err_and(|error| {
            error.state() != SqlState::DISK_FULL && error.state() != SqlState::PROGRAM_LIMIT_EXCEEDED
        });
        if !self.log.has_torn_tail() {
            self.in_doubt.clear();
        }
        outcome
    }

    fn after_failure(&mut self, entering: impl Iterator<Item = Part>) {
        if self.log.has_torn_tail() {
            self.in_doubt.extend(entering.filter(Part::has_new_files));
        }
    }

    /// False while the file refuses writes, as on a volume that has turned read-only.
    pub(crate) fn can_write(&mut self) -> bool {
        self.is_failing = self.is_failing && self.log.try_write().is_err();
        !self.is_failing
    }

    pub(crate) fn compact(&mut self, records: &Records) -> Result<()> {
        self.require_writing()?;
        self.log.compact(records)
    }

    pub(crate) fn close(&mut self, records: impl FnOnce() -> Result<Records>) -> Result<()> {
        self.require_writing()?;
        self.log.close(records)
    }
}

impl Drop for LogWriter {
    /// Recovery finds out whether the files in doubt are listed.
    fn drop(&mut self) {
        self.in_doubt.iter().for_each(|part| part.set_stored(true));
    }
}
