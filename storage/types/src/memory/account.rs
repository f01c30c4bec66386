//! One statement's memory, and the signs by which others tell whether it is still at work.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::scratch::ScratchUsage;
use super::{Budget, Pool};
use crate::{Cancel, Result};

/// A heavy statement gives up its turn once it has waited this long, in all, for its client.
const MAX_AWAY_MILLIS: u64 = 1_000;
/// A statement that has moved no rows for this long is taken to wait for something, such as a lock.
const MAX_STILL_MILLIS: u64 = 2_000;
/// Fewer rows than this take too little on their way to be worth a turn.
const MIN_QUEUED_ROWS: usize = 4096;

/// What a statement or an operator holds.
#[derive(Debug, Default)]
pub struct Usage {
    bytes: AtomicUsize,
}

impl Usage {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn subtract(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
    }
}

/// A running query that can go on without its client, and keep the rows in a scratch file.
pub trait Evict: Send + Sync {
    /// Runs on a thread of its own, until the query holds little memory or the attempt seems vain.
    fn evict(&self);
}

/// The part of an account that the pool keeps.
#[derive(Debug, Default)]
pub(super) struct AccountStatus {
    pub(super) usage: Usage,
    pub(super) admitted: AtomicBool,
    pub(super) queued: AtomicBool,
    /// It has, or waits for, a turn in the scan queue.
    pub(super) scans: AtomicBool,
    pub(super) awaits_scan: AtomicBool,
    /// How many of its threads wait for others to free memory.
    pub(super) starved: AtomicUsize,
    pub(super) evict: Mutex<Option<Weak<dyn Evict>>>,
    moved_at_millis: AtomicU64,
    /// Zero unless the client has the last batch and has not asked for another.
    away_since_millis: AtomicU64,
    away_millis: AtomicU64,
}

impl AccountStatus {
    pub(super) fn touch(&self, now: Instant) {
        self.moved_at_millis.store(millis(now), Relaxed);
    }

    pub(super) fn begin_turn(&self) {
        self.touch(Instant::now());
        self.away_since_millis.store(0, Relaxed);
        self.away_millis.store(0, Relaxed);
        self.admitted.store(true, Relaxed);
    }

    /// Whether waiting for it to free memory makes sense.
    pub(super) fn is_moving(&self) -> bool {
        let still_millis = millis(Instant::now()).saturating_sub(self.moved_at_millis.load(Relaxed));
        self.starved.load(Relaxed) == 0 && still_millis < MAX_STILL_MILLIS
    }

    /// Whether it goes at its client's pace.
    pub(super) fn is_held_back(&self) -> bool {
        self.away_millis.load(Relaxed) + since(self.away_since_millis.load(Relaxed)) >= MAX_AWAY_MILLIS
    }
}

/// Never zero.
fn millis(now: Instant) -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    now.saturating_duration_since(*START).as_millis() as u64 + 1
}

fn since(start_millis: u64) -> u64 {
    if start_millis == 0 { 0 } else { millis(Instant::now()).saturating_sub(start_millis) }
}

#[derive(Debug)]
pub struct Account {
    pub pool: Arc<Pool>,
    pub(super) status: Arc<AccountStatus>,
    pub cancel: Cancel,
    pub(super) scratch: Arc<ScratchUsage>,
}

impl Account {
    pub(super) fn new(pool: Arc<Pool>, cancel: Cancel) -> Self {
        Self { pool, status: Arc::default(), cancel, scratch: Arc::default() }
    }

    /// Limits the total size of the statement's scratch files. Only the first call counts.
    pub fn limit_scratch(&self, bytes: u64) {
        self.scratch.limit_bytes.get_or_init(|| bytes);
    }

    pub fn usage(&self) -> &Usage {
        &self.status.usage
    }

    /// What the statement waits for, as `pg_stat_activity` names it.
    pub fn waits_for(&self) -> Option<&'static str> {
        if self.status.queued.load(Relaxed) {
            return Some("HeavyQueue");
        }
        if self.status.awaits_scan.load(Relaxed) {
            return Some("ScanQueue");
        }
        (self.status.starved.load(Relaxed) > 0).then_some("FreeMemory")
    }

    /// For one operator, whose partitions will each take an equal part.
    pub fn budget(self: &Arc<Self>, partitions: usize) -> Budget {
        Budget::new(self.clone(), partitions)
    }

    /// Queues a statement that is expected to be heavy, before it has read anything. Any other queues when it
    /// turns out to be.
    pub fn expect(&self, bytes: usize) -> Result<()> {
        if bytes > self.pool.small_bytes() { self.pool.admit(self) } else { Ok(()) }
    }

    /// Queues a statement that is about to move this many rows, if they are many and too many others do so.
    pub fn expect_rows(&self, rows: usize) -> Result<()> {
        let passes = rows < MIN_QUEUED_ROWS || self.status.scans.load(Relaxed) || self.has_turn();
        if passes || rayon::current_thread_index().is_some() {
            return Ok(());
        }
        self.pool.scans.enter(&self.status, &self.cancel)
    }

    /// `memory_limit`, which all statements share.
    pub fn limit_bytes(&self) -> usize {
        self.pool.limit_bytes()
    }

    /// Tells that rows are moving, and fails if the statement has been stopped.
    pub fn progress(&self, now: Instant) -> Result<()> {
        self.status.touch(now);
        self.cancel.check()
    }

    /// The consumer asks for rows.
    pub fn resume(&self) {
        let status = &self.status;
        status.away_millis.fetch_add(since(status.away_since_millis.swap(0, Relaxed)), Relaxed);
    }

    /// The consumer has been given rows, and may take any time over them.
    pub fn pause(&self) {
        self.status.away_since_millis.store(millis(Instant::now()), Relaxed);
    }

    /// Says how to free the statement's memory if it stays paused.
    pub fn offer(&self, evict: Weak<dyn Evict>) {
        *self.status.evict.lock() = Some(evict);
    }

    /// Whether it is one of the few heavy statements that may run at once.
    pub fn has_turn(&self) -> bool {
        self.status.admitted.load(Relaxed)
    }

    pub fn is_small(&self) -> bool {
        self.usage().bytes() <= self.pool.small_bytes()
    }

    /// Gives up the statement's turn or its place in the queue.
    pub fn end_turn(&self) {
        if self.status.admitted.load(Relaxed) || self.status.queued.load(Relaxed) {
            self.pool.dismiss(&self.status);
        }
        if self.status.scans.load(Relaxed) || self.status.awaits_scan.load(Relaxed) {
            self.pool.scans.leave(&self.status);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.end_turn();
    }
}
