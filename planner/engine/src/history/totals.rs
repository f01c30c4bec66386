//! Counters over all the statements that have ended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::history::QueryRecord;

pub(crate) const OUTCOMES: [&str; 3] = ["finished", "failed", "cancelled"];

/// The upper bounds of the histogram of durations.
pub(crate) const BUCKET_SECONDS: [f64; 10] =
    [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 300.0, f64::INFINITY];

/// Counters over the statements that have ended.
#[derive(Debug, Default)]
pub(crate) struct QueryTotals {
    pub(crate) outcomes: [AtomicU64; OUTCOMES.len()],
    pub(crate) buckets: [AtomicU64; BUCKET_SECONDS.len()],
    pub(crate) elapsed_micros: AtomicU64,
    pub(crate) rows: AtomicU64,
    pub(crate) spilled_bytes: AtomicU64,
}

impl QueryTotals {
    pub(crate) fn count(&self, query: &QueryRecord, outcome: &str, elapsed: Duration) {
        if let Some(outcome) = OUTCOMES.iter().position(|name| *name == outcome) {
            self.outcomes[outcome].fetch_add(1, Relaxed);
        }
        let bucket = BUCKET_SECONDS.partition_point(|&bound| bound < elapsed.as_secs_f64());
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.elapsed_micros.fetch_add(elapsed.as_micros() as u64, Relaxed);
        self.rows.fetch_add(query.rows.load(Relaxed), Relaxed);
        self.spilled_bytes.fetch_add(query.usage.spilled_bytes(), Relaxed);
    }

    pub(crate) fn statements(&self) -> u64 {
        self.outcomes.iter().map(|count| count.load(Relaxed)).sum()
    }
}
