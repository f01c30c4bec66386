//! The interface through which a worker runs fragments. The server implements it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;

use crate::job::Failure;

/// Understands fragments.
pub trait Runner: Send + Sync {
    /// Makes ready for one task. It must not block.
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
    /// Reads this task's part of an input, any number of times, on any runtime.
    pub input: Arc<dyn Fn(usize) -> BoxStream<'static, Result<RecordBatch, InputFailed>> + Send + Sync>,
    /// Takes the task's rows, and blocks. False if they are no longer wanted.
    pub output: &'a dyn Fn(RecordBatch) -> bool,
}

/// The task must fail. The worker has kept the reason, and gives that in place of the task's own.
#[derive(Clone, Copy, Debug)]
pub struct InputFailed;
