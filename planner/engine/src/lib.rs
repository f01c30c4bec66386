//! Seine's engine: sessions, DDL, writes, the system catalogs, history and flows. It takes a statement through
//! the parser, the binder, the optimizer and the executor.
//!
//! It knows no sockets. Its public items serve Seine's server and are not an interface for other
//! programs.

mod context;
mod define;
pub mod distribute;
mod execute;
mod explain;
pub mod flows;
mod history;
mod load_memory;
pub mod session;
mod system;
mod write;

pub use context::StatementContext;
pub use history::HistoryOptions;
