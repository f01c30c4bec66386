//! Runs a physical plan, and gives its rows as Arrow batches.
//!
//! Execution is vectorized and morsel-driven (Leis et al., 2014). A plan is cut into *pipelines* at the operators
//! that must read all their input first: a join's build side, a grouping and a sort. Each thread of a pipeline has
//! its own chain of operators, and takes the next *morsel* (a block of a table, or a slice of an earlier result)
//! from a source that they share.
//!
//! ```text
//!           morsels     thread 1: filter -> probe -> pre-aggregate --\
//!   scan  ----------<                                                 >-- partitions --> next pipeline
//!                       thread 2: filter -> probe -> pre-aggregate --/
//! ```
//!
//! A chain is an iterator, which the pipeline's end pulls. So a thread can leave it between any two batches: when
//! a cursor's client stops reading, when its time slice ends, or when side effects need rows one at a time.
//!
//! | Module | Job |
//! |---|---|
//! | `driver` | Walks the plan and starts each operator; subplans and CTEs; hands rows to the caller |
//! | `scan`, `streaming`, `join`, `aggregate`, `sort`, `window`, `spatial` | The operators |
//! | `keys` | Hashes and compares key columns, and partitions rows by them |
//! | `runtime` | Pipelines, the thread pool, and each operator's figures |

mod aggregate;
mod driver;
mod join;
mod keys;
mod runtime;
mod scan;
mod sort;
mod spatial;
mod streaming;
mod window;

pub use driver::{Execution, RemoteRows, Rows, Site};
pub use keys::hash_rows;
pub use runtime::{Batches, ComputePool, Notes, OperatorProfile, Profile, ScanFigures};
