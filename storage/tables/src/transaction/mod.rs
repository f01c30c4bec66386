//! Transactions.
//!
//! Transactions use multiversion concurrency control. A transaction is a committed snapshot (its *base*)
//! and a [`WriteSet`]. What it sees (its *view*) is the base with the write set applied. Nothing reaches the
//! log before the commit, so a rollback only drops values in memory, which removes the files that only they
//! listed.

mod advisory;
mod append;
mod budget;
mod define;
mod external_sort;
mod journal;
mod loan;
mod merge;
mod rows;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Mutex, MutexGuard};
use seine_types::{Oid, Result, SqlState, bail, err};

pub use crate::lock::{AdvisoryKey, LockMode, LockStatus, LockTarget, LockWait};
pub use crate::merge_policy::{MergeDebt, MergeMode};
pub use advisory::SessionLocks;
pub use append::{Appender, MemoryWatch};
pub use journal::Precondition;
pub use loan::SegmentIdLease;

use crate::catalog::changes::WriteSet;
use crate::catalog::{Namespace, Relation, SequencePosition, Snapshot};
use crate::lock::{LockOwner, LockRequest, LockTag};
use crate::store::{Commit, Store};
use budget::BufferedBytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

/// A point that a transaction can go back to, any number of times. Drop it to release it.
#[derive(Clone, Debug)]
pub struct Savepoint {
    work: Workspace,
    started: bool,
    locks: usize,
}

#[derive(Clone, Debug, Default)]
struct Workspace {
    base: Snapshot,
    changes: WriteSet,
    view: Snapshot,
    preconditions: imbl::Vector<Arc<dyn Precondition>>,
}

/// An open transaction. Dropping it rolls it back.
#[derive(Debug)]
pub struct Transaction {
    store: Arc<Store>,
    id: LockOwner,
    state: Mutex<TransactionState>,
    /// Holds the total that its appenders' buffers share. Its own count is always zero.
    buffered: BufferedBytes,
}

#[derive(Debug)]
struct TransactionState {
    isolation: Isolation,
    /// A statement has taken a snapshot.
    started: bool,
    ended: bool,
    work: Workspace,
    locks: Vec<LockRequest>,
    /// The relations that were scanned, under SERIALIZABLE.
    reads: BTreeSet<Oid>,
    /// The sequences that were drawn from.
    sequences: BTreeSet<Oid>,
}

impl TransactionState {
    /// Whether the base snapshot is fixed for the rest of the transaction.
    fn is_pinned(&self) -> bool {
        self.started && self.isolation != Isolation::ReadCommitted
    }
}

impl Transaction {
    /// Counts the transactions since the store was opened.
    pub fn number(&self) -> u64 {
        match self.id {
            LockOwner::Transaction(number) => number,
            LockOwner::Session(_) => 0,
        }
    }

    /// The locks of every transaction and session.
    pub fn all_locks(&self) -> Vec<LockStatus> {
        self.store.locks.statuses()
    }

    fn new(store: Arc<Store>, id: LockOwner, isolation: Isolation) -> Self {
        let base = store.snapshot();
        let state = TransactionState {
            isolation,
            started: false,
            ended: false,
            work: Workspace { view: base.clone(), base, ..Workspace::default() },
            locks: Vec::new(),
            reads: BTreeSet::new(),
            sequences: BTreeSet::new(),
        };
        Self { store, id, state: Mutex::new(state), buffered: BufferedBytes::default() }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Locks the state in order to change it. Fails after the transaction has ended, when a cancelled
    /// statement's threads may still call it.
    fn open(&self) -> Result<MutexGuard<'_, TransactionState>> {
        let state = self.state.lock();
        if state.ended {
            bail!(NO_ACTIVE_SQL_TRANSACTION, "the transaction has already ended");
        }
        Ok(state)
    }

    pub fn isolation(&self) -> Isolation {
        self.state.lock().isolation
    }

    /// Fails (25001) if it is a change and `refresh` has been called.
    pub fn set_isolation(&self, isolation: Isolation) -> Result<()> {
        let mut state = self.state.lock();
        if state.started && state.isolation != isolation {
            bail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        state.isolation = isolation;
        Ok(())
    }

    /// The snapshot for a statement, with this transaction's own changes. Call it when a statement
    /// starts, and again after taking locks. READ COMMITTED moves up to what is committed now; the
    /// other levels do so only the first time. Privileges move up at every level.
    pub fn refresh(&self) -> Result<Snapshot> {
        let mut state = self.state.lock();
        if state.ended {
            return Ok(self.store.snapshot());
        }
        if !state.is_pinned() {
            state.started = true;
            if state.is_pinned() {
                self.store.pinned.fetch_add(1, Ordering::SeqCst);
            }
            let latest = self.store.snapshot();
            if latest.commits != state.work.base.commits {
                state.work.view = state.work.changes.apply(&latest)?;
                state.work.base = latest;
            }
            return Ok(state.work.view.clone());
        }
        Ok(state.work.view.with_privileges_of(&self.store.snapshot(), &state.work.base))
    }

    /// The last `refresh`, with every own change made since. For SET, SHOW and LOCK, which fix no snapshot.
    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        let latest = self.store.snapshot();
        if state.ended { latest } else { state.work.view.with_privileges_of(&latest, &state.work.base) }
    }

    /// What is committed now with this transaction's changes, at any level. Unique keys are checked
    /// against it.
    pub fn latest(&self) -> Result<Snapshot> {
        let state = self.open()?;
        let latest = self.store.snapshot();
        if latest.commits == state.work.base.commits {
            return Ok(state.work.view.clone());
        }
        state.work.changes.apply(&latest)
    }

    /// Locks an object until the transaction ends, and a cluster's members with it. Fails on a
    /// deadlock (40P01), a timeout (55P03) or a cancel. The object may be gone once the wait is over.
    pub fn lock(&self, oid: Oid, mode: LockMode, wait: &LockWait) -> Result<()> {
        self.lock_alone(oid, mode, wait)?;
        if self.snapshot().relation(oid).is_some_and(|relation| relation.as_cluster().is_some()) {
            // The members may have changed during the wait, and are settled only now.
            let latest = self.latest()?;
            for &member in latest.relation(oid).and_then(|c| c.as_cluster()).iter().flat_map(|c| &c.members) {
                self.lock_alone(member, mode, wait)?;
            }
        }
        Ok(())
    }

    /// Like [`Transaction::lock`], but leaves a cluster's members free.
    pub fn lock_alone(&self, oid: Oid, mode: LockMode, wait: &LockWait) -> Result<()> {
        self.acquire(LockTag::Object(oid), mode, wait).map_err(|error| {
            let nowait = wait.timeout.is_some_and(|timeout| timeout.is_zero());
            match self.snapshot().relation(oid) {
                Some(relation) if nowait && error.state() == SqlState::LOCK_NOT_AVAILABLE => {
                    err!(LOCK_NOT_AVAILABLE, "could not obtain lock on relation \"{}\"", relation.name)
                }
                _ => error,
            }
        })
    }

    /// Waits for any other transaction that means to take this name.
    pub fn lock_name(&self, namespace: Namespace, name: &str, wait: &LockWait) -> Result<()> {
        self.acquire(LockTag::name(namespace, name), LockMode::Exclusive, wait)
    }

    fn acquire(&self, key: LockTag, mode: LockMode, wait: &LockWait) -> Result<()> {
        let claim = LockRequest::new(self.id, wait.session, key, mode);
        if self.store.locks.acquire(claim, wait)? {
            self.open().inspect_err(|_| self.store.locks.release(&[claim]))?.locks.push(claim);
        }
        Ok(())
    }

    /// A scan calls this for its table or cluster. SERIALIZABLE fails a writer's commit if that changed.
    pub fn note_read(&self, relation: Oid) {
        let mut state = self.state.lock();
        if state.isolation == Isolation::Serializable {
            state.reads.insert(relation);
        }
    }

    pub fn savepoint(&self) -> Savepoint {
        let state = self.state.lock();
        Savepoint { work: state.work.clone(), started: state.started, locks: state.locks.len() }
    }

    /// Undoes the changes and gives up the locks that came after the savepoint.
    pub fn rollback_to(&self, savepoint: &Savepoint) {
        let Ok(mut state) = self.open() else { return };
        let mut work = savepoint.work.clone();
        if state.is_pinned() && !savepoint.started {
            // The snapshot was fixed after the savepoint, and stays fixed.
            work = Workspace { base: state.work.base.clone(), view: state.work.base.clone(), ..work };
        }
        state.work = work;
        let kept = savepoint.locks.min(state.locks.len());
        self.store.locks.release(&state.locks.split_off(kept));
    }

    /// Returns once the changes are durable. Either way the transaction is over and its locks are free.
    pub fn commit(&self) -> Result<()> {
        let outcome = self.publish();
        self.rollback();
        outcome
    }

    fn publish(&self) -> Result<()> {
        self.end_temporary_tables()?;
        self.check_preconditions()?;
        let mut state = self.open()?;
        let mut sequences = std::mem::take(&mut state.sequences);
        let Workspace { base, changes, view, .. } = &state.work;
        sequences
            .retain(|&oid| view.relation(oid).is_some_and(|sequence| self.store.counters.is_ahead(sequence)));
        if changes.is_empty() && sequences.is_empty() {
            return Ok(());
        }
        let new_parts = changes.new_parts(view).filter(|part| part.has_new_files());
        let new_files: Vec<_> = new_parts.flat_map(|part| part.segment.files()).collect();
        if !new_files.is_empty() {
            self.store.prepare_files(&new_files)?;
        }
        let reads = if changes.is_empty() { BTreeSet::new() } else { state.reads.clone() };
        self.store.commit(Commit { base: base.clone(), changes: changes.clone(), reads, sequences })
    }

    /// Frees the locks at once, though clones of the `Arc` may live on. Snapshots stay readable.
    pub fn rollback(&self) {
        let Ok(mut state) = self.open() else { return };
        state.ended = true;
        if state.is_pinned() {
            self.store.pinned.fetch_sub(1, Ordering::SeqCst);
        }
        self.store.locks.release(&std::mem::take(&mut state.locks));
        state.work = Workspace::default();
    }

    /// Draws values from a sequence. A rollback does not give them back.
    pub fn next_values(&self, sequence: &Relation, count: usize) -> Result<Vec<i64>> {
        self.state.lock().sequences.insert(sequence.oid);
        self.store.counters.draw(sequence, count)
    }

    pub fn sequence_position(&self, sequence: &Relation) -> Result<SequencePosition> {
        self.store.counters.position(sequence)
    }

    /// How many values can be drawn before a commit has to store the sequence's position again.
    pub fn reserved_values(&self, sequence: &Relation) -> Result<u64> {
        self.store.counters.reserved(sequence)
    }

    /// Gives a sequence's position, and has the commit store it exactly.
    pub fn restate_sequence(&self, sequence: &Relation) -> Result<SequencePosition> {
        self.state.lock().sequences.insert(sequence.oid);
        self.store.counters.set(sequence, None)
    }

    pub fn set_sequence_position(&self, sequence: &Relation, position: SequencePosition) -> Result<()> {
        self.state.lock().sequences.insert(sequence.oid);
        self.store.counters.set(sequence, Some(position)).map(|_| ())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.rollback();
    }
}

impl Store {
    pub fn begin(self: &Arc<Self>, isolation: Isolation) -> Arc<Transaction> {
        let id = LockOwner::Transaction(self.next_transaction.fetch_add(1, Ordering::Relaxed));
        Arc::new(Transaction::new(self.clone(), id, isolation))
    }
}
