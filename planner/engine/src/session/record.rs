//! Creates the record of each statement, which other sessions, the history and the log read.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use seine_parser::syntax::Statement;
use seine_types::{Error, Result};

use super::Session;
use super::running::RunningStatement;
use crate::history::{self, QueryRecord};

impl Session {
    /// The id of the running or the last statement.
    pub fn query_id(&self) -> Option<u64> {
        self.backend.activity.lock().query.as_ref().map(|query| query.id)
    }

    /// Keeps this session's statements out of the history and the metrics, for a session that only reads those.
    pub fn mark_as_monitor(&self) {
        self.backend.activity.lock().is_monitor = true;
    }

    /// Starts a statement's record. Other sessions can see its text, with any password removed.
    pub(super) fn start_record(&self, statement: &Statement, text: &str) -> Rc<RunningStatement> {
        self.start_record_with_text(&history::shown_text(statement, text))
    }

    pub(super) fn start_record_with_text(&self, text: &str) -> Rc<RunningStatement> {
        let is_monitor = self.backend.activity.lock().is_monitor;
        let running = RunningStatement::start(&self.engine, &self.backend, text.into(), is_monitor);
        let mut activity = self.backend.activity.lock();
        activity.query = Some(running.query.clone());
        activity.query_micros = Some(self.statement_micros);
        activity.changed_micros = Some(self.statement_micros);
        activity.transaction_micros.get_or_insert(self.statement_micros);
        Rc::new(running)
    }

    /// Records a text that failed before any statement in it could run.
    pub(super) fn record_rejected(&self, text: &str, error: &Error) {
        let (text, error) = history::unparsed(text, error);
        let running = self.start_record_with_text(&text);
        running.query.resume(self.started);
        running.query.pause(Some(&error));
    }

    /// Runs some or all of a statement's work, and charges it to the statement's record from `since` on.
    pub(super) fn run_recorded<T>(
        &mut self,
        running: &Rc<RunningStatement>,
        since: Instant,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        // The span has the highest level, so that errors are labelled too.
        let _span = tracing::error_span!("statement", query_id = running.query.id).entered();
        running.query.resume(since);
        self.running = Some(running.clone());
        let scope = running.query.work();
        let outcome = work(self);
        drop(scope);
        self.running = None;
        running.query.pause(outcome.as_ref().err());
        outcome
    }

    pub(super) fn current_query(&self) -> Arc<QueryRecord> {
        self.running.as_ref().map_or_else(QueryRecord::none, |running| running.query.clone())
    }
}
