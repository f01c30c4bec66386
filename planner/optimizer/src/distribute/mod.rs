//! Plans distributed execution: cuts an optimized logical plan into fragments that workers can run.
//!
//! A *fragment* is the part of a plan between two exchanges, and a *task* is one worker's run of a fragment over
//! its share of the rows. This module only inserts the exchanges. The engine sends the fragments to the workers.

mod aggregate;
mod cut;
mod join;
mod portable;
mod walk;

pub use cut::{MAX_TASKS, cut_into_fragments, load_fragment};
pub use walk::scanned_relations;

/// The workers that a plan may use, and the table sizes that decide how it uses them.
#[derive(Clone, Copy, Debug)]
pub struct WorkerCapacity {
    /// How many tasks the workers can run at once.
    pub slots: usize,
    /// The row count of the largest table that the plan reads.
    pub table_rows: u64,
    /// A table with fewer rows is not partitioned among tasks.
    pub min_rows: u64,
}
