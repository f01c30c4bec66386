//! The compute threads, which all statements share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};
use seine_types::{Error, Result, STACK_BYTES};

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs first come, first served. Its threads end when it is dropped.
///
/// No statement depends on the pool for progress: the thread that starts a pipeline works on it too, and the
/// pool's threads only help. So a job may block, and may start pipelines of its own.
pub struct ComputePool {
    queue: Arc<JobQueue>,
}

#[derive(Default)]
pub(super) struct JobQueue {
    state: Mutex<QueueState>,
    has_job: Condvar,
}

#[derive(Default)]
struct QueueState {
    jobs: VecDeque<Job>,
    idle_threads: usize,
    is_closed: bool,
}

impl ComputePool {
    pub fn start(threads: usize) -> Result<Arc<Self>> {
        let pool = Self { queue: Arc::default() };
        for _ in 0..threads {
            let queue = pool.queue.clone();
            let thread = thread::Builder::new().name("compute".into()).stack_size(STACK_BYTES);
            thread
                .spawn(move || queue.work())
                .map_err(|cause| Error::io("start the compute threads", &cause))?;
        }
        Ok(Arc::new(pool))
    }

    /// How many of its threads have no work just now.
    pub fn idle_threads(&self) -> usize {
        self.queue.state.lock().idle_threads
    }

    pub(super) fn queue(&self) -> &Arc<JobQueue> {
        &self.queue
    }
}

impl std::fmt::Debug for ComputePool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ComputePool").finish_non_exhaustive()
    }
}

impl Drop for ComputePool {
    fn drop(&mut self) {
        self.queue.state.lock().is_closed = true;
        self.queue.has_job.notify_all();
    }
}

impl JobQueue {
    pub(super) fn submit(&self, job: Job) {
        self.state.lock().jobs.push_back(job);
        self.has_job.notify_one();
    }

    pub(super) fn has_waiting_jobs(&self) -> bool {
        !self.state.lock().jobs.is_empty()
    }

    fn work(&self) {
        while let Some(job) = self.next_job() {
            job();
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.state.lock();
        state.idle_threads += 1;
        self.has_job.wait_while(&mut state, |state| state.jobs.is_empty() && !state.is_closed);
        state.idle_threads -= 1;
        state.jobs.pop_front()
    }
}
