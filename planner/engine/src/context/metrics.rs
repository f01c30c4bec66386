//! The server's totals, in Prometheus's text format. They hold no name and no statement's text, so
//! they can be read without a login.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::resources::ResourceSample;
use crate::history::totals::{BUCKET_SECONDS, OUTCOMES};

#[derive(Default)]
struct MetricsPage(String);

impl MetricsPage {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        _ = write!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    fn value(&mut self, name: impl Display, value: impl Display) {
        _ = writeln!(self.0, "{name} {value}");
    }

    /// By Prometheus's custom, a name that ends in `_total` is a counter.
    fn single(&mut self, name: &str, value: Option<impl Display>, help: &str) {
        if let Some(value) = value {
            self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
            self.value(name, value);
        }
    }
}

impl Engine {
    /// False once a failed sync has stopped all writing.
    pub fn is_healthy(&self) -> bool {
        self.store.can_write()
    }

    pub fn metrics(&self) -> String {
        let totals = &self.history.totals;
        let now = ResourceSample::take(self);
        let mut page = MetricsPage::default();
        page.family("seine_queries_total", "counter", "Statements that have ended.");
        for (outcome, count) in OUTCOMES.iter().zip(&totals.outcomes) {
            page.value(format_args!("seine_queries_total{{state=\"{outcome}\"}}"), count.load(Relaxed));
        }
        page.family("seine_query_duration_seconds", "histogram", "How long they ran.");
        let mut count = 0;
        for (bound, bucket) in BUCKET_SECONDS.iter().zip(&totals.buckets) {
            count += bucket.load(Relaxed);
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            page.value(format_args!("seine_query_duration_seconds_bucket{{le=\"{bound}\"}}"), count);
        }
        page.value("seine_query_duration_seconds_sum", totals.elapsed_micros.load(Relaxed) as f64 / 1e6);
        page.value("seine_query_duration_seconds_count", count);

        let counts = [
            ("seine_query_rows_total", Some(totals.rows.load(Relaxed)), "Rows that they sent or wrote."),
            (
                "seine_spilled_bytes_total",
                Some(totals.spilled_bytes.load(Relaxed)),
                "Bytes that they spilled.",
            ),
            ("seine_queries_running", Some(now.running as u64), "Statements that are running."),
            ("seine_sessions", Some(now.sessions as u64), "Open sessions."),
            ("seine_sessions_limit", Some(self.options.max_connections as u64), "The most sessions."),
            ("seine_threads", Some(self.options.threads as u64), "Threads that run queries."),
            ("seine_query_memory_bytes", Some(now.query_bytes), "Memory that queries have reserved."),
            ("seine_query_memory_limit_bytes", Some(self.options.memory_limit_bytes), "The most they may."),
            ("seine_block_cache_bytes", Some(now.cache_bytes), "Memory that the block cache holds."),
            ("seine_disk_read_bytes_total", now.disk_bytes[0], "Bytes that the server read from disks."),
            ("seine_disk_written_bytes_total", now.disk_bytes[1], "Bytes that it wrote to disks."),
            ("seine_disk_free_bytes", now.disk_free_bytes, "Room on the disk of the first scratch folder."),
            ("seine_network_received_bytes_total", now.network_bytes[0], "Bytes that the machine received."),
            ("seine_network_sent_bytes_total", now.network_bytes[1], "Bytes that the machine sent."),
            ("process_resident_memory_bytes", now.resident_bytes, "The server's memory."),
            ("process_start_time_seconds", Some(self.started_micros as u64 / 1_000_000), "When it started."),
        ];
        counts.into_iter().for_each(|(name, value, help)| page.single(name, value, help));
        page.single(
            "process_cpu_seconds_total",
            Some(now.cpu.as_secs_f64()),
            "The CPU time that it has used.",
        );
        page.0
    }
}
