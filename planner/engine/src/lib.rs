//! Seine's engine: sessions, DDL, writes, the system catalogs, history and flows. It takes a statement through
//! the parser, the binder, the optimizer and the executor.
//!
//! Each module imports only from those below it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | [`flows`], [`worker`] | Open sessions of their own: to run flows, and to run a task on a worker |
//! | [`session`] | One connection's transaction, prepared statements and portals. It dispatches each statement |
//! | `system` | `pg_catalog`, `information_schema` and `sys` |
//! | `define`, `session_functions` | DDL, and functions such as `nextval` and `set_config` |
//! | `write` | INSERT, UPDATE, DELETE, MERGE and loads, with their constraints |
//! | `execute` | Optimizes a bound plan and runs it |
//! | `explain` | Describes a physical plan |
//! | `distribute` | Sends fragments of a plan to workers |
//! | `context` | The state of the server, a session and a statement |
//! | `history`, [`sources`], [`remote`], `clock` | Recent statements, watched files, the interface to workers, and the time |
//!
//! The engine opens no sockets. Its public items serve Seine's server and are not an interface for other programs.

mod clock;
mod context;
mod define;
mod distribute;
mod execute;
mod explain;
pub mod flows;
mod history;
pub mod remote;
pub mod session;
mod session_functions;
pub mod sources;
mod system;
pub mod worker;
mod write;

use std::sync::Arc;

use seine_tables::Store;
use seine_types::Result;

pub use context::{
    Backend, BackupTargets, CopyProgress, Engine, EngineOptions, SessionStatus, StatementContext,
};
pub use history::HistoryOptions;

/// Starts an engine on a store.
pub fn start(store: Arc<Store>, options: EngineOptions) -> Result<Arc<Engine>> {
    Engine::new(store, options, Box::new(system::BuiltInCatalog), define::add_member)
}
