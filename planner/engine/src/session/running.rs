//! A statement's start and end: entering the history, the totals and the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::Level;

use crate::clock::now_micros;
use crate::context::{Backend, Engine};
use crate::history::{QueryRecord, QueryStatus};

/// A statement in progress, which ends when this is dropped. A cursor or a suspended portal keeps it alive.
pub(crate) struct RunningStatement {
    pub(crate) query: Arc<QueryRecord>,
    engine: Arc<Engine>,
    is_kept: bool,
    is_monitor: bool,
}

impl RunningStatement {
    pub(crate) fn start(engine: &Arc<Engine>, backend: &Backend, text: Arc<str>, is_monitor: bool) -> Self {
        let history = &engine.history;
        let is_kept = !is_monitor && backend.settings().history && history.options.size > 0;
        let is_traced = is_kept || tracing::enabled!(target: "seine::scan", Level::TRACE);
        let id = if is_monitor { 0 } else { history.next_id() };
        let mut query = QueryRecord::new(id, text, is_traced);
        query.session = backend.id;
        query.database = backend.database;
        query.login = backend.login;
        query.started_micros = now_micros();
        let query = Arc::new(query);
        if is_kept {
            history.add_running(query.clone());
        }
        Self { query, engine: engine.clone(), is_kept, is_monitor }
    }

    fn log(&self, state: &str, elapsed: Duration, error: Option<&str>) {
        let query = &self.query;
        macro_rules! line {
            ($level:expr, $message:literal) => {
                tracing::event!(
                    target: "seine::query",
                    $level,
                    session = query.session,
                    query_id = query.id,
                    user = self.engine.store.snapshot().role(query.login).map(|role| role.name.as_str()),
                    state,
                    elapsed_ms = elapsed.as_micros() as f64 / 1e3,
                    cpu_ms = query.usage.cpu().as_micros() as f64 / 1e3,
                    rows = query.rows.load(Relaxed),
                    error,
                    query = &*query.text,
                    $message
                )
            };
        }
        if self.engine.history.options.slow_query.is_some_and(|threshold| elapsed >= threshold) {
            line!(Level::WARN, "slow query");
        } else {
            line!(Level::DEBUG, "query");
        }
        if tracing::enabled!(target: "seine::scan", Level::TRACE) {
            self.log_scans();
        }
    }

    fn log_scans(&self) {
        let Some(root) = self.query.report() else { return };
        root.visit(&mut |operator, _| {
            let Some(counters) = operator.scan.as_ref().map(|scan| &scan.counters) else { return };
            tracing::trace!(
                target: "seine::scan",
                session = self.query.session,
                query_id = self.query.id,
                operator = operator.title.as_str(),
                segments_total = counters.segments_total,
                segments_selected = counters.segments_selected,
                blocks_total = counters.blocks_total,
                blocks_selected = counters.blocks_selected,
                rows_matched = counters.rows_matched,
                indexes = operator.indexes().join(", ").as_str(),
                cache_hits = counters.cache_hits,
                cache_misses = counters.cache_misses,
                "scan"
            );
        });
    }
}

impl Drop for RunningStatement {
    fn drop(&mut self) {
        let bytes = self.query.end();
        if self.is_monitor {
            return;
        }

        let QueryStatus { state: name, elapsed, error, waited: _ } = self.query.status();
        let history = &self.engine.history;
        history.totals.count(&self.query, name, elapsed);
        self.log(name, elapsed, error.as_ref().map(|(_, message)| message.as_str()));
        if self.is_kept {
            history.add_ended(self.query.clone(), bytes, elapsed, error.is_some());
        }
    }
}
