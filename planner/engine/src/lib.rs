//! Seine's engine: sessions, DDL, writes, the system catalogs, history and flows. It takes a statement through
//! the parser, the binder, the optimizer and the executor.
//!
//! It knows no sockets. Its public items serve Seine's server and are not an interface for other
//! programs.

mod context;
mod define;
pub mod distribute;
mod exec;
mod explain;
pub mod flows;
mod history;
mod memory;
mod meter;
mod optimize;
pub mod session;
mod spatial;
mod system;
mod write;

pub use context::StatementContext;
pub use history::HistoryOptions;
