//! The state that statements run in, from the longest lived to the shortest: the [`Engine`] that all sessions
//! share, a session's [`Backend`], and a [`StatementContext`].
//!
//! A statement has three contexts. Each extends the next through `Deref`, so that a lower crate is handed
//! only what it may use:
//!
//! ```text
//! StatementContext (engine) -> QueryContext (binder, optimizer, executor) -> EvalContext (kernels)
//! ```
//!
//! All three are built from one [`StatementState`]. To change any of it, use [`StatementContext::with`],
//! which keeps the layers in agreement.

mod backend;
mod engine;
mod flow;
mod host;
mod metrics;
mod resources;
mod timeouts;
pub(crate) mod variables;

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use seine_plan::{CallOrder, QueryContext};
use seine_tables::catalog::Snapshot;
use seine_tables::transaction::Transaction;
use seine_types::memory::Account;
use seine_types::settings::Settings;
use seine_types::{Cancel, EvalContext, Oid, Result, Type, Value};

pub use backend::{Backend, CopyProgress, SessionStatus};
pub(crate) use backend::{CursorInfo, PlanCounts, PreparedInfo};
pub use engine::{BackupTargets, Engine, EngineOptions};
pub(crate) use engine::{cancelled, terminated};
pub(crate) use flow::{FlowState, retry_micros};
pub(crate) use host::SystemCatalog;

use self::host::ContextHost;
use crate::history::QueryRecord;

/// Cheap to clone: all of it is shared.
#[derive(Clone, Debug)]
pub struct StatementContext {
    pub query_context: Arc<QueryContext>,
    pub engine: Arc<Engine>,
    /// The session's state that outlives the statement.
    pub backend: Arc<Backend>,
    /// The statement's record in the history.
    pub(crate) query: Arc<QueryRecord>,
}

/// What the three contexts are built from. Their fields of the same names say what each is.
#[derive(Clone)]
pub(crate) struct StatementState {
    pub(crate) engine: Arc<Engine>,
    pub(crate) backend: Arc<Backend>,
    pub(crate) query: Arc<QueryRecord>,
    pub(crate) transaction: Arc<Transaction>,
    pub(crate) snapshot: Snapshot,
    pub(crate) database: Oid,
    pub(crate) user: Oid,
    pub(crate) parameters: Vec<Value>,
    pub(crate) parameter_types: Vec<Type>,
    pub(crate) calls: CallOrder,
    pub(crate) settings: Arc<Settings>,
    pub(crate) cancel: Cancel,
    pub(crate) memory: Arc<Account>,
    pub(crate) statement_micros: i64,
    pub(crate) transaction_micros: i64,
}

impl StatementState {
    pub(crate) fn into_context(self) -> StatementContext {
        let host = Arc::new(ContextHost::new(self.clone()));
        let eval = Arc::new(EvalContext {
            settings: self.settings,
            cancel: self.cancel,
            memory: self.memory,
            statement_micros: self.statement_micros,
            transaction_micros: self.transaction_micros,
            host: host.clone(),
        });
        let query_context = Arc::new(QueryContext {
            eval,
            transaction: self.transaction,
            snapshot: self.snapshot,
            segments: self.engine.store.segments().clone(),
            database: self.database,
            user: self.user,
            session_id: self.backend.id,
            parameters: self.parameters,
            parameter_types: self.parameter_types,
            calls: self.calls,
            functions: self.engine.system_catalog.functions(),
            query_host: host,
        });
        StatementContext { query_context, engine: self.engine, backend: self.backend, query: self.query }
    }
}

impl Deref for StatementContext {
    type Target = QueryContext;

    fn deref(&self) -> &QueryContext {
        &self.query_context
    }
}

impl StatementContext {
    /// Recovers the statement's full context from the narrow one that a kernel or a system relation is given.
    pub(crate) fn of(context: &EvalContext) -> &Arc<Self> {
        host_of(context).context()
    }

    /// The same statement with some of its state changed.
    pub(crate) fn with(&self, change: impl FnOnce(&mut StatementState)) -> Self {
        let mut state = host_of(self).state.clone();
        change(&mut state);
        state.into_context()
    }

    /// The same statement with a new snapshot. Call it after taking locks, and to see own changes.
    pub(crate) fn refreshed(&self) -> Result<Arc<Self>> {
        Ok(Arc::new(self.with_snapshot(self.transaction.refresh()?)))
    }

    pub(crate) fn with_snapshot(&self, snapshot: Snapshot) -> Self {
        self.with(|state| state.snapshot = snapshot)
    }

    /// The same statement, for a consumer that must get each row before the next is computed.
    pub(crate) fn row_by_row(&self) -> Arc<Self> {
        Arc::new(self.with(|state| state.calls.row_by_row = true))
    }

    /// The same statement under the session's settings as they are now.
    pub(crate) fn with_latest_settings(&self) -> Self {
        self.with(|state| state.settings = self.backend.settings())
    }
}

fn host_of(context: &EvalContext) -> &ContextHost {
    let host: &dyn Any = &*context.host;
    host.downcast_ref().expect("only the engine builds contexts")
}
