//! Sessions: the state of one connection, and the running of its statements.
//!
//! ```text
//! simple query:    text --------------------------------> run --> Rows --> Client
//! extended query:  text --> Prepared --(values)--> Portal --^
//! ```
//!
//! Every statement runs inside a transaction. If the client has not begun one, an implicit one lasts
//! until the end of the simple query or until Sync. A prepared statement keeps its syntax tree and
//! is bound afresh each time, so no plan can go stale.

mod backup;
mod client;
mod copy;
mod cursor;
mod explain;
mod flow;
mod lock;
mod locked_rows;
mod login;
mod plan_cache;
mod portal;
mod prepared;
mod record;
mod rows;
mod run;
mod running;
mod show;
mod source;
mod task;
mod transaction;
mod upgrade;
mod vacuum;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use seine_types::memory::Account;
use seine_types::{Cancel, Error, Result, SqlState, contain_panic};

pub use client::{Client, CopyIn, CopyOut, Format, ResultField};
pub use login::Login;
pub use portal::ExecuteOutcome;
pub use prepared::{Prepared, RESULT_TYPE_CHANGED};
pub use upgrade::upgrade_extensions;

use crate::clock::now_micros;
use crate::context::{Backend, Engine, SessionStatus, StatementContext, StatementState};
use portal::Portal;
use run::{StatementCall, StatementResult};
use running::RunningStatement;
use transaction::TransactionBlock;

/// After any method fails, the caller must call [`Session::fail`].
pub struct Session {
    engine: Arc<Engine>,
    backend: Arc<Backend>,
    session_kind: login::SessionKind,
    block: Option<TransactionBlock>,
    /// The history record of the statement that is running.
    running: Option<Rc<RunningStatement>>,
    /// The statements of the protocol's Parse and of PREPARE, which share one namespace.
    prepared: BTreeMap<String, Arc<Prepared>>,
    /// The protocol's portals and SQL's cursors, which share their names.
    portals: BTreeMap<String, Portal>,
    /// The client has asked for only the first rows of the portal that is starting.
    wants_first_rows: bool,
    /// The query text that the positions in errors refer to.
    source: Arc<str>,
    /// When work on the current statement began.
    started: Instant,
    statement_micros: i64,
    /// Stops the current statement.
    cancel: Cancel,
    /// The current statement's memory account.
    memory: Arc<Account>,
}

impl Session {
    pub fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    /// The query text that the last error's position refers to.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Runs the statements of a simple query, and counts them.
    pub fn query(&mut self, text: &str, client: &mut dyn Client) -> Result<usize> {
        self.start_clock();
        self.source = text.into();
        let statements = contain_panic(|| seine_parser::statements(text));
        let statements = statements.inspect_err(|error| self.record_rejected(text, error))?;
        for (position, statement) in statements.iter().enumerate() {
            let is_last = position + 1 == statements.len();
            let running = self.start_record(&statement.node, &statement.text);
            let work = |session: &mut Self| {
                session.begin()?.in_batch |= statements.len() > 1;
                let call = StatementCall {
                    statement: &statement.node,
                    text,
                    types: &[],
                    parameters: &[],
                    plans: None,
                };
                let tag = match session.run(call, client)? {
                    StatementResult::Done(tag) => tag,
                    StatementResult::Rows(mut rows) => {
                        client.describe(&rows.fields);
                        let count = rows.send(u64::MAX, client)?;
                        rows.tag(count)
                    }
                };
                if is_last {
                    session.commit_implicit()?;
                }
                Ok(tag)
            };
            let tag = self.run_recorded(&running, self.started, |session| session.run_cancellable(work))?;
            running.query.count_tag(&tag);
            drop(running);
            client.complete(&tag);
            self.started = Instant::now();
        }
        Ok(statements.len())
    }

    /// Ends the implicit transaction of the extended protocol, if there is one.
    pub fn sync(&mut self) -> Result<()> {
        self.run_cancellable(Self::commit_implicit)
    }

    /// Records that the session is waiting for its client, and returns its transaction status.
    pub fn mark_idle(&mut self) -> SessionStatus {
        let status = self.status();
        let mut activity = self.backend.activity.lock();
        activity.status = status;
        activity.changed_micros = Some(now_micros());
        activity.transaction_micros = self.block.as_ref().map(|block| block.started_micros);
        status
    }

    /// How long the session may now stay idle, and the error that ends it after that.
    pub fn idle_limit(&self) -> Option<(Duration, Error)> {
        let settings = self.backend.settings();
        let (limit, state, kind) = match self.status() {
            SessionStatus::Idle => {
                (settings.idle_session_timeout?, SqlState::IDLE_SESSION_TIMEOUT, "session")
            }
            SessionStatus::InTransaction | SessionStatus::Failed => (
                settings.idle_in_transaction_timeout?,
                SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                "in-transaction",
            ),
        };
        Some((limit, Error::new(state, format!("terminating connection due to idle-{kind} timeout"))))
    }

    fn start_clock(&mut self) {
        self.started = Instant::now();
        self.statement_micros = self.engine.clock.now_micros();
    }

    /// Runs one statement's work with a new cancel flag and memory account, under the statement timeout.
    fn run_cancellable<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.cancel = Cancel::default();
        self.memory = self.engine.memory.account(&self.cancel);
        self.memory.limit_scratch(self.backend.settings().temp_file_bytes);
        self.backend.show_running(&self.cancel, &self.memory);
        let timeout = self.backend.settings().statement_timeout;
        let timeout_guard = timeout.map(|after| self.engine.timeouts.set(&self.backend, after));
        let outcome = self.backend.check_open().and_then(|()| contain_panic(|| work(self)));
        drop(timeout_guard);
        self.backend.activity.lock().running = None;
        if self.memory.usage().bytes() == 0 {
            self.memory.end_turn();
        }
        outcome
    }

    /// Directs cancel requests to a query that an earlier statement started, when this statement continues it, as
    /// FETCH does.
    fn resume(&self, context: &StatementContext) -> Result<()> {
        self.backend.show_running(&context.cancel, &context.memory);
        self.cancel.check()
    }

    /// The context for a statement, such as SET or LOCK, that must not take the transaction's first snapshot.
    fn utility_context(&mut self) -> Result<StatementContext> {
        Ok(self.statement_state()?.into_context())
    }

    fn statement_state(&mut self) -> Result<StatementState> {
        let block = self.begin()?;
        let transaction = block.transaction.clone();
        let transaction_micros = block.started_micros;
        let settings = self.backend.settings();
        Ok(StatementState {
            engine: self.engine.clone(),
            backend: self.backend.clone(),
            cancel: self.cancel.clone(),
            query: self.current_query(),
            memory: self.memory.clone(),
            snapshot: transaction.snapshot(),
            transaction,
            database: self.backend.database,
            user: settings.user,
            settings,
            statement_micros: self.statement_micros,
            transaction_micros,
            parameters: Vec::new(),
            parameter_types: Vec::new(),
            calls: Default::default(),
        })
    }

    /// The context for an ordinary statement, with a new snapshot.
    fn context(&mut self, call: StatementCall<'_>) -> Result<Arc<StatementContext>> {
        let mut state = self.statement_state()?;
        state.snapshot = state.transaction.refresh()?;
        state.parameters = call.parameters.to_vec();
        state.parameter_types = call.types.to_vec();
        self.backend.variables.lock().modes_fixed = true;
        Ok(Arc::new(state.into_context()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.portals.clear();
        self.roll_back();
        if let Err(error) = self.engine.store.drop_temporary(self.backend.database, self.backend.id) {
            tracing::warn!(session = self.backend.id, "could not drop temporary tables: {error}");
        }
        self.backend.locks.unlock_all();
        self.engine.unregister_session(self.backend.id);
    }
}
