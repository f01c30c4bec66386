//! Shares `memory_limit` among statements, and keeps what does not fit in scratch files.
//!
//! ```text
//! Pool (the server) -> Account (a statement) -> Budget (an operator) -> Reservation (a partition)
//! ```
//!
//! An operator that holds rows asks first. One that can spill is given at most half of what is free,
//! so there is always room for the next operator and the next statement, and a refusal tells it to
//! spill. One that cannot spill may take the whole limit, waits for other statements to make room, and
//! otherwise fails alone. A statement that holds more than a little is *heavy*, and heavy ones queue.
//!
//! The few batches that are on their way between operators are not counted.

mod account;
mod budget;
mod exchange;
mod loads;
mod pool;
mod results;
mod scratch;
mod size;
mod spool;

pub use account::Account;
pub(crate) use account::{Evict, Usage};
pub(crate) use budget::{Budget, Reservation};
pub(crate) use exchange::{Exchanges, ScannedColumns};
pub use pool::Pool;
pub(crate) use results::{ResultMeter, value_bytes};
pub(crate) use scratch::{Page, ScratchFile};
pub(crate) use size::{Tally, array_bytes, compacted, own_bytes, view_bytes};
pub(crate) use spool::Spool;
