//! Seine's SQL layer. A statement passes through it one way:
//!
//! ```text
//! text -> parse -> syntax tree -> bind -> plan -> optimize -> plan -> exec -> Arrow batches
//! ```
//!
//! It knows no sockets. Its public items serve Seine's server and are not an interface for other
//! programs.

mod aggregates;
mod bind;
mod define;
pub mod distribute;
mod env;
mod exec;
mod explain;
pub mod flows;
mod functions;
mod history;
pub mod memory;
mod meter;
mod optimize;
pub mod parse;
mod plan;
pub mod session;
pub mod settings;
mod spatial;
pub mod syntax;
mod system;
pub mod types;
mod write;

pub use env::Env;
pub use functions::json::write_value as write_json;
pub use history::HistoryOptions;
pub use meter::Charge;
