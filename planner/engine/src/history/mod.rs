//! The query history: the statements that are running, and the recent ones.
//!
//! Everything is in memory and bounded. A statement is added when it starts, and moves to a ring buffer of recent
//! statements when it ends. A slow or failed statement that is evicted from there moves to a second ring buffer, so
//! that a flood of quick queries does not push out the ones that someone will look for.

mod query;
mod redact;
pub(crate) mod report;
pub(crate) mod totals;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use query::{LivePlan, QueryRecord, QueryStatus};
pub(crate) use redact::{shown_text, unparsed, without_passwords};

use totals::QueryTotals;

/// A ring also drops its oldest statements when their texts and plans take more than this.
const MAX_RING_BYTES: usize = 32 << 20;
/// A statement that takes this long is kept in the second ring.
const NOTABLE_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct HistoryOptions {
    /// How many statements each ring holds.
    pub size: usize,
    /// A statement that takes this long is logged as a warning.
    pub slow_query: Option<Duration>,
}

impl Default for HistoryOptions {
    fn default() -> Self {
        Self { size: 1000, slow_query: Some(Duration::from_secs(10)) }
    }
}

#[derive(Debug)]
pub(crate) struct History {
    pub(crate) options: HistoryOptions,
    last_id: AtomicU64,
    queries: Mutex<QueryLists>,
    pub(crate) totals: QueryTotals,
}

#[derive(Debug, Default)]
struct QueryLists {
    running: BTreeMap<u64, Arc<QueryRecord>>,
    recent: Ring,
    notable: Ring,
}

#[derive(Debug)]
struct EndedQuery {
    query: Arc<QueryRecord>,
    bytes: usize,
    is_notable: bool,
}

#[derive(Debug, Default)]
struct Ring {
    entries: VecDeque<EndedQuery>,
    bytes: usize,
}

impl Ring {
    fn push(&mut self, entry: EndedQuery) {
        self.bytes += entry.bytes;
        self.entries.push_back(entry);
    }

    fn pop_excess(&mut self, size: usize) -> Option<EndedQuery> {
        if self.entries.len() <= size && self.bytes <= MAX_RING_BYTES {
            return None;
        }
        self.entries.pop_front().inspect(|entry| self.bytes -= entry.bytes)
    }
}

impl History {
    pub(crate) fn new(options: HistoryOptions) -> Self {
        Self { options, last_id: 0.into(), queries: Mutex::default(), totals: QueryTotals::default() }
    }

    /// The running and the kept statements, in the order in which they started.
    pub(crate) fn all(&self) -> Vec<Arc<QueryRecord>> {
        let queries = self.queries.lock();
        let ended = queries.notable.entries.iter().chain(&queries.recent.entries).map(|entry| &entry.query);
        let mut all: Vec<_> = ended.chain(queries.running.values()).cloned().collect();
        drop(queries);
        all.sort_by_key(|query| query.id);
        all
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn add_running(&self, query: Arc<QueryRecord>) {
        self.queries.lock().running.insert(query.id, query);
    }

    /// Moves a statement from the running ones to the ring of recent ones. `bytes` is the size of its record.
    pub(crate) fn add_ended(
        &self,
        query: Arc<QueryRecord>,
        bytes: usize,
        elapsed: Duration,
        has_failed: bool,
    ) {
        let entry = EndedQuery { query, bytes, is_notable: elapsed >= NOTABLE_TIME || has_failed };
        let mut queries = self.queries.lock();
        queries.running.remove(&entry.query.id);
        queries.recent.push(entry);
        let mut dropped = None;
        while let Some(old) = queries.recent.pop_excess(self.options.size) {
            if old.is_notable {
                queries.notable.push(old);
            } else {
                dropped = Some(old);
            }
        }
        while queries.notable.pop_excess(self.options.size).is_some() {}
        // Freeing a plan is the slowest part, and needs no lock.
        drop((queries, dropped));
    }
}
