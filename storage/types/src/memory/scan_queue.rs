//! Limits how many statements move full batches at once.
//!
//! Batches on their way between operators are not counted, and take a few megabytes for each such statement. So with
//! hundreds of busy connections and a small limit, statements take turns. As in the queue of heavy statements, one that
//! stands still or goes at its client's pace is not waited for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::account::AccountStatus;
use super::pool::POLL_INTERVAL;
use crate::{Cancel, Result};

/// There is a turn for each this much of the limit.
const BYTES_PER_TURN: usize = 32 << 20;
const MIN_TURNS: usize = 8;

#[derive(Debug)]
pub(super) struct ScanQueue {
    turns: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    running: Vec<Arc<AccountStatus>>,
    waiting: VecDeque<Arc<AccountStatus>>,
}

impl ScanQueue {
    pub(super) fn new(limit_bytes: usize) -> Self {
        Self {
            turns: (limit_bytes / BYTES_PER_TURN).max(MIN_TURNS),
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// Waits for a turn, first come first served.
    pub(super) fn enter(&self, me: &Arc<AccountStatus>, cancel: &Cancel) -> Result<()> {
        let mut state = self.state.lock();
        if !me.scans.load(Relaxed) && !me.awaits_scan.swap(true, Relaxed) {
            state.waiting.push_back(me.clone());
        }
        self.begin_turns(&mut state);
        while me.awaits_scan.load(Relaxed) {
            if self.changed.wait_for(&mut state, POLL_INTERVAL).timed_out() {
                self.begin_turns(&mut state);
            }
            if let Err(error) = cancel.check() {
                drop(state);
                self.leave(me);
                return Err(error);
            }
        }
        Ok(())
    }

    pub(super) fn leave(&self, me: &Arc<AccountStatus>) {
        let mut state = self.state.lock();
        state.running.retain(|other| !Arc::ptr_eq(other, me));
        state.waiting.retain(|other| !Arc::ptr_eq(other, me));
        me.scans.store(false, Relaxed);
        me.awaits_scan.store(false, Relaxed);
        self.begin_turns(&mut state);
    }

    fn begin_turns(&self, state: &mut State) {
        // The queue of heavy statements never waits for this one, so those in it will move.
        let has_turn = |other: &&Arc<AccountStatus>| {
            other.queued.load(Relaxed) || other.is_moving() && !other.is_held_back()
        };
        while (state.running.len() < self.turns || state.running.iter().filter(has_turn).count() < self.turns)
            && let Some(next) = state.waiting.pop_front()
        {
            next.touch(Instant::now());
            next.scans.store(true, Relaxed);
            next.awaits_scan.store(false, Relaxed);
            state.running.push(next);
            self.changed.notify_all();
        }
    }
}
