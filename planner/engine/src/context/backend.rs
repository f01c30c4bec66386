//! The part of a session that other threads can access: the threads of its statement, a cancel request, and sessions
//! that read `pg_stat_activity`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use seine_tables::transaction::SessionLocks;
use seine_types::memory::Account;
use seine_types::settings::{Settings, Severity};
use seine_types::{Cancel, Error, Oid, Result};

use super::Engine;
use super::variables::Variables;
use crate::history::QueryRecord;

/// Further notices of a statement are dropped once this many are waiting.
const MAX_PENDING_NOTICES: usize = 10_000;

#[derive(Debug)]
pub struct Backend {
    /// Unique among open sessions. Clients take it for a process id.
    pub id: u32,
    /// The key that a cancel request must present.
    pub secret: u32,
    pub(crate) database: Oid,
    /// The role that logged in.
    pub(crate) login: Oid,
    pub(crate) client: SocketAddr,
    pub(crate) server: SocketAddr,
    pub(crate) started_micros: i64,
    pub(crate) variables: Mutex<Variables>,
    pub(crate) activity: Mutex<Activity>,
    pub(crate) copying: Mutex<Weak<CopyProgress>>,
    pub(crate) sequence_values: Mutex<SequenceValues>,
    /// The generator behind `random()`, once `setseed` has fixed its sequence.
    pub(crate) seeded: Mutex<Option<seine_types::SeededRandom>>,
    /// The named prepared statements.
    pub(crate) prepared: Mutex<BTreeMap<String, PreparedInfo>>,
    /// The session-level advisory locks.
    pub(crate) locks: SessionLocks,
    /// The named portals. The entry of a closed portal no longer upgrades.
    pub(crate) cursors: Mutex<Vec<Weak<CursorInfo>>>,
    pub(crate) notices: Mutex<Vec<(Severity, Error)>>,
    /// Raised once, to end the session.
    pub(crate) termination: Cancel,
}

/// A row of `pg_prepared_statements`.
#[derive(Debug)]
pub(crate) struct PreparedInfo {
    pub(crate) text: Arc<str>,
    pub(crate) parameter_oids: Vec<Oid>,
    pub(crate) from_sql: bool,
    pub(crate) prepared_micros: i64,
    pub(crate) plans: Arc<PlanCounts>,
}

/// How often a prepared query has run with its kept plan, and how often with one made for the occasion.
#[derive(Debug, Default)]
pub(crate) struct PlanCounts {
    pub(crate) generic: std::sync::atomic::AtomicI64,
    pub(crate) custom: std::sync::atomic::AtomicI64,
}

/// A row of `pg_cursors`.
#[derive(Debug)]
pub(crate) struct CursorInfo {
    pub(crate) name: String,
    pub(crate) statement: Arc<str>,
    pub(crate) hold: bool,
    pub(crate) binary: bool,
    pub(crate) scroll: bool,
    pub(crate) created_micros: i64,
}

/// What a session is doing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Activity {
    /// Stops the statement that is running, if one is.
    pub(crate) running: Option<Cancel>,
    /// Of the running or the last statement.
    pub(crate) memory: Option<Arc<Account>>,
    pub(crate) status: SessionStatus,
    /// The running or the last statement.
    pub(crate) query: Option<Arc<QueryRecord>>,
    pub(crate) query_micros: Option<i64>,
    /// When the session last began a statement or became idle.
    pub(crate) changed_micros: Option<i64>,
    pub(crate) transaction_micros: Option<i64>,
    /// The session only monitors the server, so its statements stay out of the history and the totals.
    pub(crate) is_monitor: bool,
}

/// A session's transaction status between statements, as ReadyForQuery reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionStatus {
    #[default]
    Idle,
    InTransaction,
    Failed,
}

/// The last values that a session got from sequences, for `currval` and `lastval`.
#[derive(Debug, Default)]
pub(crate) struct SequenceValues {
    pub(crate) values: HashMap<Oid, i64>,
    pub(crate) last_sequence: Option<Oid>,
}

impl Backend {
    /// The settings as they are now, which a running statement may have changed.
    pub fn settings(&self) -> Arc<Settings> {
        self.variables.lock().current.clone()
    }

    /// Runs another role's stored query with that role as `current_user`. Whatever the query sets is
    /// undone afterwards, so its author cannot change the role or the settings of this session.
    pub(crate) fn as_role<T>(&self, role: Oid, work: impl FnOnce(Arc<Settings>) -> T) -> T {
        let saved = self.variables.lock().clone();
        let mut settings = saved.current.clone();
        Arc::make_mut(&mut settings).user = role;
        self.variables.lock().current = settings.clone();
        let outcome = work(settings);
        *self.variables.lock() = saved;
        outcome
    }

    pub(crate) fn show_running(&self, cancel: &Cancel, memory: &Arc<Account>) {
        let mut activity = self.activity.lock();
        activity.running = Some(cancel.clone());
        activity.memory = Some(memory.clone());
    }

    /// Stops the running statement, if there is one.
    pub fn interrupt(&self, reason: Error) {
        if let Some(cancel) = &self.activity.lock().running {
            cancel.raise(reason);
        }
    }

    /// Stops the running statement and ends the session.
    pub fn end(&self, reason: Error) {
        self.termination.raise(reason.clone());
        self.interrupt(reason);
    }

    /// Fails once the session has been told to end.
    pub fn check_open(&self) -> Result<()> {
        self.termination.check()
    }

    /// Also fails if the running statement has been stopped.
    pub fn check_running(&self) -> Result<()> {
        self.check_open()?;
        self.activity.lock().running.as_ref().map_or(Ok(()), Cancel::check)
    }

    pub fn is_running(&self) -> bool {
        self.activity.lock().running.is_some()
    }

    /// The wait event of the running statement: its type and its name, as in `pg_stat_activity`.
    pub(crate) fn wait_event(&self, engine: &Engine) -> Option<(&'static str, &'static str)> {
        let memory = self.activity.lock().memory.as_ref().and_then(|memory| memory.waits_for());
        let lock = || engine.store.lock_awaited_by(self.id).map(|lock| ("Lock", lock));
        memory.map(|event| ("IPC", event)).or_else(lock)
    }

    pub(crate) fn send_notice(&self, severity: Severity, body: Error) {
        let wanted = severity >= self.settings().client_min_messages;
        let mut notices = self.notices.lock();
        if wanted && notices.len() < MAX_PENDING_NOTICES {
            notices.push((severity, body));
        }
    }

    /// Takes the notices that have not been sent to the client.
    pub fn take_notices(&self) -> Vec<(Severity, Error)> {
        std::mem::take(&mut self.notices.lock())
    }
}

/// How far a running COPY has come, for `pg_stat_progress_copy`.
#[derive(Debug, Default)]
pub struct CopyProgress {
    /// Zero for a query.
    pub(crate) table: Oid,
    pub(crate) is_load: bool,
    pub(crate) uses_file: bool,
    pub rows: AtomicU64,
    pub bytes: Arc<AtomicU64>,
    /// The size of the file being read, if it is known.
    pub total_bytes: AtomicU64,
}
