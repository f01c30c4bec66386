//! The server's memory for statements, and the queue of heavy ones.
//!
//! No wait here is for something that may never move. A statement that is held back by its client, or
//! stands still for any other reason, does not count as having a turn, and is not waited for.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::account::{Account, AccountStatus};
use super::scan_queue::ScanQueue;
use crate::{Cancel, Error, Result, STACK_BYTES, err};

/// A statement is small while it holds at most this part of the limit, or [`MIN_SMALL_BYTES`].
const SMALL_DIVISOR: usize = 32;
const MIN_SMALL_BYTES: usize = 4 << 20;
/// Once small statements together hold this part of the limit, only tiny ones pass the queue.
const ALL_SMALL_DIVISOR: usize = 4;
const TINY_BYTES: usize = 1 << 20;
/// There is a turn for each this much of the limit, within bounds that depend on the threads. A running
/// statement also has memory that nothing counts, which does not shrink with the limit.
const BYTES_PER_TURN: usize = 128 << 20;
const MIN_TURNS: usize = 2;
const MIN_MOST_TURNS: usize = 4;
/// This part of the limit is: what must be free for a turn to begin, what small statements may take
/// beyond the limit, and what statements that are held back may keep before they are evicted.
const MARGIN_DIVISOR: usize = 8;
/// How often a waiting statement looks for a cancel, and at whether others still move.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Pool {
    limit_bytes: usize,
    turns: usize,
    pub(super) scratch_dirs: Vec<PathBuf>,
    state: Mutex<State>,
    changed: Condvar,
    pub(super) scans: ScanQueue,
}

#[derive(Debug, Default)]
struct State {
    used_bytes: usize,
    /// What statements are waiting for. It counts as used, so that those that can spill do.
    wanted_bytes: usize,
    heavy: Vec<Arc<AccountStatus>>,
    queue: VecDeque<Arc<AccountStatus>>,
}

impl Pool {
    pub fn new(limit_bytes: usize, threads: usize, scratch_dirs: Vec<PathBuf>) -> Arc<Self> {
        let turns = (limit_bytes / BYTES_PER_TURN).clamp(MIN_TURNS, threads.max(MIN_MOST_TURNS));
        Arc::new(Self {
            limit_bytes,
            turns,
            scratch_dirs,
            state: Mutex::default(),
            changed: Condvar::new(),
            scans: ScanQueue::new(limit_bytes),
        })
    }

    /// For a new statement, whose waits `cancel` ends.
    pub fn account(self: &Arc<Self>, cancel: &Cancel) -> Arc<Account> {
        Arc::new(Account::new(self.clone(), cancel.clone()))
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.state.lock().used_bytes
    }

    /// How many statements wait for a turn.
    pub fn queued(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// What one load may take: with that, loads fit even if they have every turn.
    pub fn load_bytes(&self) -> usize {
        self.limit_bytes / self.turns
    }

    pub(super) fn small_bytes(&self) -> usize {
        (self.limit_bytes / SMALL_DIVISOR).max(MIN_SMALL_BYTES)
    }

    fn free_bytes(&self, state: &State) -> usize {
        self.limit_bytes.saturating_sub(state.used_bytes + state.wanted_bytes)
    }

    /// Queues a statement if this much more would make it heavy.
    pub fn admit_for(&self, account: &Account, bytes: usize) -> Result<()> {
        let total = account.usage().bytes() + bytes;
        if total <= TINY_BYTES {
            return Ok(());
        }
        account.status.touch(Instant::now());
        let is_crowded = || {
            let state = self.state.lock();
            let heavy_bytes = state.heavy.iter().map(|heavy| heavy.usage.bytes()).sum();
            state.used_bytes.saturating_sub(heavy_bytes) > self.limit_bytes / ALL_SMALL_DIVISOR
        };
        if total > self.small_bytes() || is_crowded() { self.admit(account) } else { Ok(()) }
    }

    /// Waits for a turn, first come first served.
    pub(super) fn admit(&self, account: &Account) -> Result<()> {
        let me = &account.status;
        // Those who have a turn need the bulk pool's threads, so none of these may wait for one.
        if me.admitted.load(Relaxed) || rayon::current_thread_index().is_some() {
            return Ok(());
        }
        let mut state = self.state.lock();
        if !me.admitted.load(Relaxed) && !me.queued.swap(true, Relaxed) {
            state.queue.push_back(me.clone());
        }
        self.begin_turns(&mut state);
        drop(state);
        if !me.queued.load(Relaxed) {
            return Ok(());
        }
        while me.queued.load(Relaxed) {
            account.cancel.check().inspect_err(|_| self.dismiss(me))?;
            let mut state = self.state.lock();
            self.begin_turns(&mut state);
            if me.queued.load(Relaxed) {
                self.changed.wait_for(&mut state, POLL_INTERVAL);
            }
        }
        account.cancel.check()
    }

    fn begin_turns(&self, state: &mut State) {
        while let Some(next) = state.queue.front().cloned() {
            self.evict_others(state, &next);
            let has_turn = |heavy: &&Arc<AccountStatus>| {
                heavy.starved.load(Relaxed) > 0 || heavy.is_moving() && !heavy.is_held_back()
            };
            let taken = state.heavy.iter().filter(has_turn).count();
            let has_room =
                state.wanted_bytes == 0 && self.free_bytes(state) >= self.limit_bytes / MARGIN_DIVISOR;
            if taken >= self.turns || taken > 0 && !has_room {
                return;
            }
            state.queue.pop_front();
            next.begin_turn();
            next.queued.store(false, Relaxed);
            state.heavy.push(next);
            self.changed.notify_all();
        }
    }

    pub(super) fn dismiss(&self, status: &Arc<AccountStatus>) {
        let mut state = self.state.lock();
        state.heavy.retain(|other| !Arc::ptr_eq(other, status));
        state.queue.retain(|other| !Arc::ptr_eq(other, status));
        status.admitted.store(false, Relaxed);
        status.queued.store(false, Relaxed);
        self.begin_turns(&mut state);
        self.changed.notify_all();
    }

    /// Has the statements that their clients hold back run ahead into scratch files, each at most once.
    fn evict_others(&self, state: &State, me: &Arc<AccountStatus>) {
        let idle = || state.heavy.iter().filter(|other| !Arc::ptr_eq(other, me) && other.is_held_back());
        if idle().map(|other| other.usage.bytes()).sum::<usize>() <= self.limit_bytes / MARGIN_DIVISOR {
            return;
        }
        for other in idle() {
            let Some(query) = other.evict.lock().take() else { continue };
            other.touch(Instant::now());
            let thread = thread::Builder::new().name("evict".into()).stack_size(STACK_BYTES);
            if let Err(cause) = thread.spawn(move || _ = query.upgrade().map(|query| query.evict())) {
                tracing::warn!("could not start a thread: {cause}");
            }
        }
    }

    /// Takes `bytes` if `suits` agrees, given what is free.
    pub(super) fn take_if(&self, account: &Account, bytes: usize, suits: impl FnOnce(usize) -> bool) -> bool {
        let mut state = self.state.lock();
        let granted = suits(self.free_bytes(&state));
        if granted {
            state.used_bytes += bytes;
            account.usage().add(bytes);
        } else {
            self.evict_others(&state, &account.status);
        }
        granted
    }

    /// Takes `bytes` for what cannot spill. It waits while others may yet make room.
    pub(super) fn take(&self, account: &Account, bytes: usize) -> Result<()> {
        let me = &account.status;
        let try_take = |state: &mut State| {
            let total = me.usage.bytes() + bytes;
            if total > self.limit_bytes {
                return Err(self.exhausted(total));
            }
            // A statement that fills the pool and then fails must not take small ones with it.
            let margin = if total <= self.small_bytes() { self.limit_bytes / MARGIN_DIVISOR } else { 0 };
            let fits = total <= TINY_BYTES || state.used_bytes + bytes <= self.limit_bytes + margin;
            if fits {
                state.used_bytes += bytes;
                me.usage.add(bytes);
            }
            Ok(fits)
        };
        if try_take(&mut self.state.lock())? {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.wanted_bytes += bytes;
        me.starved.fetch_add(1, Relaxed);
        let outcome = loop {
            match account.cancel.check().and_then(|()| try_take(&mut state)) {
                Ok(false) => self.evict_others(&state, me),
                outcome => break outcome.map(drop),
            }
            let may_wait = rayon::current_thread_index().is_none();
            if !may_wait || !state.heavy.iter().any(|other| other.is_moving()) {
                break Err(self.exhausted(me.usage.bytes() + bytes));
            }
            self.changed.wait_for(&mut state, POLL_INTERVAL);
        };
        state.wanted_bytes -= bytes;
        me.starved.fetch_sub(1, Relaxed);
        // If it has failed, its memory is about to be free, which others should wait for.
        me.touch(Instant::now());
        outcome
    }

    pub(super) fn give_back(&self, account: &Account, bytes: usize) {
        let mut state = self.state.lock();
        state.used_bytes -= bytes;
        account.usage().subtract(bytes);
        if state.wanted_bytes > 0 {
            self.changed.notify_all();
        }
    }

    pub fn exhausted(&self, needed_bytes: usize) -> Error {
        let needed = needed_bytes >> 10;
        let limit = self.limit_bytes >> 10;
        err!(OUT_OF_MEMORY, "out of memory")
            .detail(format!("The statement needs {needed} kB at once, and all share a limit of {limit} kB."))
            .hint("Raise memory_limit, or make the query hold fewer rows at once.")
    }
}
