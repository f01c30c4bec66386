//! What every operator runs on: pipelines of batches, the threads that pull them, and the meters over them.

mod context;
mod deal;
mod gather;
mod in_order;
mod pipeline;
mod pool;
mod profile;

pub(crate) use context::{KeyedRows, OperatorContext};
pub use pipeline::Batches;
pub(crate) use pipeline::{Pipeline, SharedQueue, coalesce_batches, flatten_results, holding, lazily};
pub use pool::ComputePool;
pub(crate) use profile::checked;
pub use profile::{Notes, OperatorProfile, Profile, ScanFigures};
