//! The interface between the engine and the scheduler of workers, which the server implements.

use std::fmt::Debug;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use seine_types::{Cancel, Result};

/// The server's connection to its workers.
pub trait Workers: Debug + Send + Sync {
    /// How many tasks the workers can run at once, as last reported. This does not block.
    fn slots(&self) -> usize;
    /// Asks the scheduler, and blocks.
    fn report(&self, cancel: &Cancel) -> Result<WorkerReport>;
    /// Runs a job. It fails if a task does or if it is cancelled. Dropping the future stops the job.
    fn run(&self, job: Job, cancel: Cancel) -> BoxFuture<'static, Result<JobOutcome>>;
}

#[derive(Clone, Debug)]
pub struct Job {
    pub query_id: u64,
    pub root: Fragment,
    /// How long the job waits for a worker to join, once none is left.
    pub worker_timeout: Duration,
    /// Its tasks write segments.
    pub writes: bool,
}

#[derive(Clone, Debug)]
pub struct Fragment {
    /// For `worker::run_task`.
    pub body: Vec<u8>,
    pub schema: SchemaRef,
    pub tasks: usize,
    /// Each row goes to one task of the fragment above, by its last column. Otherwise it goes to all.
    pub is_shuffled: bool,
    /// A task gives the same rows each time it runs, in whatever order its inputs arrive.
    pub is_repeatable: bool,
    pub inputs: Vec<Fragment>,
}

pub enum JobOutcome {
    /// The rows of the root fragment, task by task, and the task runs that produced them.
    Done { batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>, tasks: Vec<TaskRun> },
    /// The workers could not do the job, for this reason, and have left nothing of it.
    Unavailable(String),
}

#[derive(Debug, Default)]
pub struct WorkerReport {
    pub nodes: Vec<WorkerNode>,
    pub tasks: Vec<TaskRun>,
}

/// A row of `sys.nodes`.
#[derive(Debug)]
pub struct WorkerNode {
    pub name: String,
    pub address: String,
    pub is_leaving: bool,
    pub slots: usize,
    pub busy_slots: usize,
    pub tasks_done: u64,
    pub joined_micros: i64,
}

/// A row of `sys.tasks`.
#[derive(Clone, Debug)]
pub struct TaskRun {
    pub query_id: u64,
    pub job: u64,
    pub stage: u32,
    pub state: &'static str,
    pub node: Option<String>,
    pub started_micros: Option<i64>,
    pub ended_micros: Option<i64>,
    pub rows: Option<u64>,
}
