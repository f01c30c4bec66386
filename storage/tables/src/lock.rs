//! Locks on objects, held until a transaction ends, and advisory locks, which may outlast it.
//!
//! Waiters are served in order, so that a stream of appends cannot starve a DROP. A waiter that
//! closes a cycle of waits fails, unless the cycle is owed to that order alone: then one goes ahead.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex};
use seine_types::{Cancel, Oid, Result, bail, err};

use crate::catalog::Namespace;

/// How often a waiter looks at its cancel flag.
const POLL: Duration = Duration::from_millis(20);
const MAX_LOCKED_KEYS: usize = 1 << 20;

/// Readers take no lock.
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
    /// A change that no writer minds, such as a REVOKE, or a table's joining a cluster.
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

/// One bigint or two integers. The two forms never meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AdvisoryKey {
    pub database: Oid,
    pub first: i64,
    pub second: Option<i64>,
}

/// How long a lock may be waited for.
#[derive(Clone, Debug, Default)]
pub struct Wait {
    pub cancel: Cancel,
    /// Zero is NOWAIT.
    pub timeout: Option<Duration>,
    /// The session that waits. A deadlock is a cycle of sessions, since a session holds some locks
    /// apart from its transaction.
    pub session: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Object(Oid),
    /// The hash of a name that is about to be taken.
    Name(u64),
    Advisory(AdvisoryKey),
}

impl Key {
    pub(crate) fn name(namespace: Namespace, name: &str) -> Self {
        Self::Name(foldhash::fast::FixedState::default().hash_one((namespace, name)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Transaction(u64),
    Session(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    owner: Owner,
    /// Who must go on before the lock is freed: the owner's session, if it has one.
    party: Owner,
    key: Key,
    mode: LockMode,
}

impl Claim {
    pub(crate) fn new(owner: Owner, session: Option<u32>, key: Key, mode: LockMode) -> Self {
        Self { owner, party: session.map_or(owner, Owner::Session), key, mode }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let is_own = match self.key {
            Key::Advisory(_) => self.party == other.party,
            Key::Object(_) | Key::Name(_) => self.owner == other.owner,
        };
        !is_own && self.mode.conflicts_with(other.mode)
    }
}

/// A lock that is held or waited for.
#[derive(Clone, Debug)]
pub struct LockStatus {
    /// `None` for background work.
    pub session: Option<u32>,
    pub locked: Locked,
    pub mode: LockMode,
    /// The sessions that it waits for; `None` once it is held.
    pub blockers: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Locked {
    Object(Oid),
    Advisory(AdvisoryKey),
}

#[derive(Debug, Default)]
pub(crate) struct Locks {
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    held: HashMap<Key, Vec<Claim>>,
    /// Oldest first.
    waiting: Vec<Claim>,
}

impl Locks {
    /// Gives false if the owner had this very lock already.
    pub(crate) fn acquire(&self, claim: Claim, wait: &Wait) -> Result<bool> {
        let mut state = self.state.lock();
        if state.holders(claim.key).contains(&claim) {
            return Ok(false);
        }
        if matches!(claim.key, Key::Advisory(_)) && state.held.len() >= MAX_LOCKED_KEYS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "at most {MAX_LOCKED_KEYS} advisory locks can be held");
        }
        if state.blockers(claim, true).next().is_some() {
            let started = Instant::now();
            state.waiting.push(claim);
            let mut outcome = state.may_wait(claim, wait, started, true);
            while matches!(outcome, Ok(true)) {
                self.freed.wait_for(&mut state, POLL);
                outcome = state.may_wait(claim, wait, started, false);
            }
            state.waiting.retain(|waiter| *waiter != claim);
            outcome.inspect_err(|_| _ = self.freed.notify_all())?;
        }
        state.held.entry(claim.key).or_default().push(claim);
        Ok(true)
    }

    pub(crate) fn statuses(&self) -> Vec<LockStatus> {
        let state = self.state.lock();
        let held = state.held.values().flatten().map(|claim| (claim, None));
        let session = |party| if let Owner::Session(id) = party { Some(id) } else { None };
        let waiting = state
            .waiting
            .iter()
            .map(|claim| (claim, Some(state.blockers(*claim, true).filter_map(session).collect())));
        let status = |(claim, blockers): (&Claim, _)| {
            let locked = match claim.key {
                Key::Object(oid) => Locked::Object(oid),
                Key::Advisory(key) => Locked::Advisory(key),
                Key::Name(_) => return None,
            };
            Some(LockStatus { session: session(claim.party), locked, mode: claim.mode, blockers })
        };
        held.chain(waiting).filter_map(status).collect()
    }

    /// What kind of lock a session is waiting for, as `pg_stat_activity` names it.
    pub(crate) fn awaited_by(&self, session: u32) -> Option<&'static str> {
        let state = self.state.lock();
        Some(match state.waiting.iter().find(|claim| claim.party == Owner::Session(session))?.key {
            Key::Object(_) => "relation",
            Key::Name(_) => "object",
            _ => "advisory",
        })
    }

    pub(crate) fn release(&self, claims: &[Claim]) {
        if claims.is_empty() {
            return;
        }
        let mut state = self.state.lock();
        for claim in claims {
            let Some(holders) = state.held.get_mut(&claim.key) else { continue };
            holders.retain(|holder| holder != claim);
            if holders.is_empty() {
                state.held.remove(&claim.key);
            }
        }
        if !state.waiting.is_empty() {
            self.freed.notify_all();
        }
    }
}

impl State {
    fn holders(&self, key: Key) -> &[Claim] {
        self.held.get(&key).map_or(&[], Vec::as_slice)
    }

    /// Those that a claim waits for: holders, and with `in_turn` the waiters before it too.
    fn blockers(&self, claim: Claim, in_turn: bool) -> impl Iterator<Item = Owner> {
        let earlier = self.waiting.iter().take_while(move |waiter| in_turn && **waiter != claim);
        let rivals =
            self.holders(claim.key).iter().chain(earlier.filter(move |waiter| waiter.key == claim.key));
        rivals.filter(move |other| claim.conflicts_with(other)).map(|other| other.party)
    }

    fn waits_for_itself(&self, claim: Claim, in_turn: bool) -> bool {
        let mut seen = HashSet::default();
        let mut pending: Vec<_> = self.blockers(claim, in_turn).collect();
        while let Some(party) = pending.pop() {
            if party == claim.party {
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
    fn may_wait(&self, claim: Claim, wait: &Wait, started: Instant, new: bool) -> Result<bool> {
        let free = self.blockers(claim, false).next().is_none();
        if free && (self.blockers(claim, true).next().is_none() || self.waits_for_itself(claim, true)) {
            return Ok(false);
        }
        wait.cancel.check()?;
        if wait.timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            return Err(err!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"));
        }
        if new && self.waits_for_itself(claim, false) {
            return Err(err!(DEADLOCK_DETECTED, "deadlock detected")
                .detail("This transaction waits for a lock held by one that in turn waits for it.")
                .hint("Retry the transaction, and change tables in the same order everywhere."));
        }
        Ok(true)
    }
}
