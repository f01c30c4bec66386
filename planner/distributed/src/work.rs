//! The interface through which a worker runs fragments. The server implements it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;

use crate::job::Failure;

/// Runs fragments, whose bodies are opaque to this crate.
pub trait Runner: Send + Sync {
    /// Prepares to run one task. It must not block.
    fn prepare(&self) -> Arc<dyn Work>;
}

pub trait Work: Send + Sync {
    /// Runs the task to its end, on a thread of its own.
    fn run(&self, task: Task<'_>) -> Result<(), Failure>;
    /// Makes `run` fail soon. It may come before `run` does.
    fn stop(&self);
}

pub struct Task<'a> {
    pub body: &'a [u8],
    /// Which of the fragment's tasks it is, from 0.
    pub index: usize,
    pub count: usize,
    /// No other run of any of the fragment's tasks has this number. Numbers stay small.
    pub serial: u64,
    /// Reads this task's partition of an input. It may be called any number of times, on any runtime.
    pub input: Arc<dyn Fn(usize) -> BoxStream<'static, Result<RecordBatch, InputFailed>> + Send + Sync>,
    /// Sends a batch of the task's rows, blocking if the queue is full. Returns false if they are no longer wanted.
    pub output: &'a dyn Fn(RecordBatch) -> bool,
}

/// An input could not be read, so the task must fail. The worker has kept the cause, and reports it in place of the
/// task's own error.
#[derive(Clone, Copy, Debug)]
pub struct InputFailed;
