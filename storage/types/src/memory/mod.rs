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
//! The few batches that are on their way between operators are not counted, but only so many statements may have them.

mod account;
mod budget;
mod pool;
mod results;
mod scan_queue;
mod scratch;
mod size;
mod spool;
pub mod width;

pub use account::{Account, Evict, Usage};
pub use budget::{Budget, Reservation};
pub use pool::Pool;
pub use results::{ResultMeter, value_bytes};
pub use scratch::{Page, ScratchFile};
pub use size::{Tally, compacted, view_bytes};
pub use spool::Spool;
pub use width::{BATCH_BYTES, array_bytes, batch_bytes};
