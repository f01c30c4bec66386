//! The lock manager. Locks on objects are held until the transaction ends. Advisory locks may outlast it.
//!
//! Waiters are served first come, first served, so that a stream of appends cannot starve a DROP. Deadlocks
//! are found by searching the waits-for graph, and the waiter that closes a cycle fails. If the cycle
//! exists only because of the queue's order, a waiter skips the queue instead.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex};
use seine_types::{Cancel, Oid, Result, bail, err};

use crate::catalog::Namespace;

/// How often a waiter checks for a cancel.
const POLL: Duration = Duration::from_millis(20);
const MAX_LOCKED_KEYS: usize = 1 << 20;

/// The modes of a lock. Readers take no locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockMode {
    /// Keeps the object from being dropped, and a relation's definition as it is, but for its grants.
    Reference,
    /// INSERT and COPY into a table without a unique key.
    Append,
    /// UPDATE, DELETE, MERGE, and any write under a unique key. Allows appending too.
    Modify,
    /// Keeps every writer out.
    Share,
    /// A change that does not conflict with writers, such as a REVOKE or adding a table to a cluster.
    Maintain,
    /// DDL.
    Exclusive,
}

impl LockMode {
    fn conflicts_with(self, other: Self) -> bool {
        use LockMode::{Append, Exclusive, Maintain, Modify, Share};
        let one_way = |a, b| {
            matches!(
                (a, b),
                (Exclusive, _) | (Modify, Modify) | (Maintain, Maintain) | (Share, Append | Modify)
            )
        };
        one_way(self, other) || one_way(other, self)
    }
}

/// The key of an advisory lock: one bigint or two integers. Keys of different forms never conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AdvisoryKey {
    pub database: Oid,
    pub first: i64,
    pub second: Option<i64>,
}

/// How long a lock may be waited for.
#[derive(Clone, Debug, Default)]
pub struct LockWait {
    pub cancel: Cancel,
    /// Zero is NOWAIT.
    pub timeout: Option<Duration>,
    /// The session that waits. A deadlock is a cycle of sessions, since a session holds some locks
    /// apart from its transaction.
    pub session: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LockTag {
    Object(Oid),
    /// The hash of a name that is about to be taken.
    Name(u64),
    Advisory(AdvisoryKey),
}

impl LockTag {
    pub(crate) fn name(namespace: Namespace, name: &str) -> Self {
        Self::Name(foldhash::fast::FixedState::default().hash_one((namespace, name)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LockOwner {
    Transaction(u64),
    Session(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LockRequest {
    owner: LockOwner,
    /// Its node in the waits-for graph: the owner's session, or the owner itself if it has none.
    party: LockOwner,
    key: LockTag,
    mode: LockMode,
}

impl LockRequest {
    pub(crate) fn new(owner: LockOwner, session: Option<u32>, key: LockTag, mode: LockMode) -> Self {
        Self { owner, party: session.map_or(owner, LockOwner::Session), key, mode }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let is_own = match self.key {
            LockTag::Advisory(_) => self.party == other.party,
            LockTag::Object(_) | LockTag::Name(_) => self.owner == other.owner,
        };
        !is_own && self.mode.conflicts_with(other.mode)
    }
}

/// A lock that is held or waited for.
#[derive(Clone, Debug)]
pub struct LockStatus {
    /// `None` for background work.
    pub session: Option<u32>,
    pub locked: LockTarget,
    pub mode: LockMode,
    /// The sessions that it waits for; `None` once it is held.
    pub blockers: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug)]
pub enum LockTarget {
    Object(Oid),
    Advisory(AdvisoryKey),
}

#[derive(Debug, Default)]
pub(crate) struct LockManager {
    state: Mutex<LockTable>,
    freed: Condvar,
}

#[derive(Debug, Default)]
struct LockTable {
    held: HashMap<LockTag, Vec<LockRequest>>,
    /// Oldest first.
    waiting: Vec<LockRequest>,
}

impl LockManager {
    /// Waits for a lock and takes it. Returns false if the owner already held it in this mode.
    pub(crate) fn acquire(&self, request: LockRequest, wait: &LockWait) -> Result<bool> {
        let mut state = self.state.lock();
        if state.holders(request.key).contains(&request) {
            return Ok(false);
        }
        if matches!(request.key, LockTag::Advisory(_)) && state.held.len() >= MAX_LOCKED_KEYS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "at most {MAX_LOCKED_KEYS} advisory locks can be held");
        }
        if state.blockers(request, true).next().is_some() {
            let started = Instant::now();
            state.waiting.push(request);
            let mut outcome = state.may_wait(request, wait, started, true);
            while matches!(outcome, Ok(true)) {
                self.freed.wait_for(&mut state, POLL);
                outcome = state.may_wait(request, wait, started, false);
            }
            state.waiting.retain(|waiter| *waiter != request);
            outcome.inspect_err(|_| _ = self.freed.notify_all())?;
        }
        state.held.entry(request.key).or_default().push(request);
        Ok(true)
    }

    pub(crate) fn statuses(&self) -> Vec<LockStatus> {
        let state = self.state.lock();
        let held = state.held.values().flatten().map(|request| (request, None));
        let session = |party| if let LockOwner::Session(id) = party { Some(id) } else { None };
        let waiting = state
            .waiting
            .iter()
            .map(|request| (request, Some(state.blockers(*request, true).filter_map(session).collect())));
        let status = |(request, blockers): (&LockRequest, _)| {
            let locked = match request.key {
                LockTag::Object(oid) => LockTarget::Object(oid),
                LockTag::Advisory(key) => LockTarget::Advisory(key),
                LockTag::Name(_) => return None,
            };
            Some(LockStatus { session: session(request.party), locked, mode: request.mode, blockers })
        };
        held.chain(waiting).filter_map(status).collect()
    }

    /// What kind of lock a session is waiting for, as `pg_stat_activity` names it.
    pub(crate) fn awaited_by(&self, session: u32) -> Option<&'static str> {
        let state = self.state.lock();
        Some(match state.waiting.iter().find(|request| request.party == LockOwner::Session(session))?.key {
            LockTag::Object(_) => "relation",
            LockTag::Name(_) => "object",
            _ => "advisory",
        })
    }

    pub(crate) fn release(&self, requests: &[LockRequest]) {
        if requests.is_empty() {
            return;
        }
        let mut state = self.state.lock();
        for request in requests {
            let Some(holders) = state.held.get_mut(&request.key) else { continue };
            holders.retain(|holder| holder != request);
            if holders.is_empty() {
                state.held.remove(&request.key);
            }
        }
        if !state.waiting.is_empty() {
            self.freed.notify_all();
        }
    }
}

impl LockTable {
    fn holders(&self, key: LockTag) -> &[LockRequest] {
        self.held.get(&key).map_or(&[], Vec::as_slice)
    }

    /// The parties that a request waits for: conflicting holders and, with `in_turn`, earlier conflicting
    /// waiters.
    fn blockers(&self, request: LockRequest, in_turn: bool) -> impl Iterator<Item = LockOwner> {
        let earlier = self.waiting.iter().take_while(move |waiter| in_turn && **waiter != request);
        let rivals =
            self.holders(request.key).iter().chain(earlier.filter(move |waiter| waiter.key == request.key));
        rivals.filter(move |other| request.conflicts_with(other)).map(|other| other.party)
    }

    fn waits_for_itself(&self, request: LockRequest, in_turn: bool) -> bool {
        let mut seen = HashSet::default();
        let mut pending: Vec<_> = self.blockers(request, in_turn).collect();
        while let Some(party) = pending.pop() {
            if party == request.party {
                return true;
            }
            if seen.insert(party) {
                for waiter in self.waiting.iter().filter(|waiter| waiter.party == party) {
                    pending.extend(self.blockers(*waiter, in_turn));
                }
            }
        }
        false
    }

    /// Whether a waiter goes on waiting. Only a new wait can close a cycle among holders.
    fn may_wait(&self, request: LockRequest, wait: &LockWait, started: Instant, new: bool) -> Result<bool> {
        let free = self.blockers(request, false).next().is_none();
        if free && (self.blockers(request, true).next().is_none() || self.waits_for_itself(request, true)) {
            return Ok(false);
        }
        wait.cancel.check()?;
        if wait.timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            return Err(err!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"));
        }
        if new && self.waits_for_itself(request, false) {
            return Err(err!(DEADLOCK_DETECTED, "deadlock detected")
                .detail("This transaction waits for a lock held by one that in turn waits for it.")
                .hint("Retry the transaction, and change tables in the same order everywhere."));
        }
        Ok(true)
    }
}
