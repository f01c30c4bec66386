//! The server's side: it submits jobs, fetches their results, and knows how many slots there are.
//!
//! Ballista redoes the tasks of a worker that is lost while a job runs. A worker can also be lost
//! with a result that has not been fetched yet, and then the job is submitted anew. No row is handed
//! on before all have arrived, so that never repeats one.

mod result;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::job::{Job, MAX_SUBMISSIONS, Report, TaskRecord};
use crate::network::{self, FromServer, Link, Purpose, ShuffleClients, ToServer, Trust, greet, read_message};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// How often a job checks for a cancel.
const CANCEL_SLICE: Duration = Duration::from_millis(10);

pub struct Client {
    shared: Arc<ClientShared>,
    handle: Handle,
    runtime: Option<Runtime>,
}

struct ClientShared {
    scheduler: String,
    trust: Trust,
    scratch: PathBuf,
    slots: AtomicUsize,
    shuffle: Mutex<Option<Arc<ShuffleClients>>>,
}

pub struct Output {
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>,
    /// Every run of the job's last submission.
    pub tasks: Vec<TaskRecord>,
}

#[derive(Debug)]
pub enum JobError {
    /// The encoded error from a task's [`Failure`](crate::Failure).
    Task(Vec<u8>),
    /// The workers could not do it, for this reason. The job itself may be sound.
    Unavailable(String),
    Cancelled,
}

impl Client {
    /// It keeps trying to reach the scheduler in the background. Large results wait in `scratch`.
    pub fn start(scheduler: String, trust: Trust, scratch: PathBuf) -> io::Result<Self> {
        let runtime = network::runtime()?;
        let (slots, shuffle) = Default::default();
        let shared = Arc::new(ClientShared { scheduler, trust, scratch, slots, shuffle });
        runtime.spawn(shared.clone().watch_slots());
        Ok(Self { shared, handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// The number of slots, as last reported. It is 0 while the scheduler is unreachable.
    pub fn slots(&self) -> usize {
        self.shared.slots.load(Ordering::Relaxed)
    }

    /// Asks the scheduler, and blocks.
    pub fn report(&self, is_cancelled: &dyn Fn() -> bool) -> io::Result<Report> {
        let shared = self.shared.clone();
        let (answer, answered) = std::sync::mpsc::channel();
        self.handle.spawn(async move { _ = answer.send(shared.report().await) });
        while !is_cancelled() {
            match answered.recv_timeout(CANCEL_SLICE) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => return answer.map_err(io::Error::other)?,
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    /// Dropping the future cancels the job too, but does not wait for its tasks to stop.
    pub fn run(
        &self,
        job: Job,
        is_cancelled: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> BoxFuture<'static, Result<Output, JobError>> {
        let shared = self.shared.clone();
        let (answer, answered) = oneshot::channel();
        self.handle.spawn(async move {
            let outcome = shared.run(&job, &|| answer.is_closed() || is_cancelled()).await;
            _ = answer.send(outcome);
        });
        answered
            .map(|outcome| {
                outcome.unwrap_or_else(|_| Err(JobError::Unavailable("the job was dropped".into())))
            })
            .boxed()
    }
}

impl Drop for Client {
    /// It may be dropped inside another runtime, where waiting is not allowed.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Why one submission gave no result.
enum SubmitError {
    Final(JobError),
    Transient(String),
}

impl ClientShared {
    async fn watch_slots(self: Arc<Self>) {
        let mut last_warning = None;
        loop {
            let cause = match greet(&self.trust, &self.scheduler, &Purpose::WatchSlots).await {
                Ok((stream, silence)) => {
                    tracing::info!("connected to the scheduler at {}", self.scheduler);
                    last_warning = None;
                    let mut link = Link::<(), usize>::new(stream, silence);
                    loop {
                        match link.receive().await {
                            Ok(slots) => self.slots.store(slots, Ordering::Relaxed),
                            Err(cause) => break cause,
                        }
                    }
                }
                Err(cause) => cause,
            };
            self.slots.store(0, Ordering::Relaxed);
            if last_warning.replace(cause.kind()) != Some(cause.kind()) {
                tracing::warn!(
                    "cannot reach the scheduler at {}, and will keep trying: {cause}",
                    self.scheduler
                );
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn report(&self) -> io::Result<Report> {
        let (mut stream, silence) = greet(&self.trust, &self.scheduler, &Purpose::Report).await?;
        read_message(&mut stream, silence).await
    }

    async fn run(&self, job: &Job, is_cancelled: &(dyn Fn() -> bool + Sync)) -> Result<Output, JobError> {
        let mut reason = String::new();
        for submission in 0..MAX_SUBMISSIONS {
            let mut link = None;
            let outcome = tokio::select! {
                outcome = self.submit(job, submission, &mut link) => outcome,
                () = async { while !is_cancelled() { sleep(CANCEL_SLICE).await } } => {
                    Err(SubmitError::Final(JobError::Cancelled))
                }
            };
            // The server removes a failed load's files, so the tasks must have stopped writing them.
            if let Some(mut link) = link.filter(|_| job.writes) {
                link.send(FromServer::End);
                while link.receive().await.is_ok_and(|message| !matches!(message, ToServer::Ended)) {}
            }
            match outcome {
                Ok(output) => return Ok(output),
                Err(SubmitError::Final(error)) => return Err(error),
                Err(SubmitError::Transient(why)) => reason = why,
            }
            tracing::warn!(query_id = job.query_id, "a job on the workers broke off: {reason}");
            if job.worker_timeout.is_zero() && self.slots.load(Ordering::Relaxed) == 0 {
                break;
            }
        }
        Err(JobError::Unavailable(reason))
    }

    /// Leaves the job's link in `link`, which keeps the job's files on the workers.
    async fn submit(
        &self,
        job: &Job,
        submission: u64,
        link: &mut Option<Link<FromServer, ToServer>>,
    ) -> Result<Output, SubmitError> {
        let lost = |cause| {
            SubmitError::Transient(format!("cannot reach the scheduler at {}: {cause}", self.scheduler))
        };
        let (stream, silence) = greet(&self.trust, &self.scheduler, &Purpose::RunJob).await.map_err(lost)?;
        let link = link.insert(Link::new(stream, silence));
        link.send(FromServer::Submit { job: job.clone(), submission });
        match link.receive().await.map_err(lost)? {
            ToServer::Succeeded { tasks, .. } if job.root.may_have_mixed_inputs(&tasks) => {
                Err(SubmitError::Transient("rows that depend on their order were lost with a worker".into()))
            }
            ToServer::Succeeded { result, tasks } => {
                let connect = || Arc::new(ShuffleClients::new(self.trust.clone(), silence));
                let shuffle = self.shuffle.lock().get_or_insert_with(connect).clone();
                let fetched = result::fetch(&result, job.root.tasks, &shuffle, &self.scratch).await;
                let batches = fetched.map_err(|cause| {
                    SubmitError::Transient(format!("could not fetch its result: {cause}"))
                })?;
                Ok(Output { batches, tasks })
            }
            ToServer::Failed(failure) => Err(SubmitError::Final(JobError::Task(failure.error))),
            ToServer::NoWorkers => Err(SubmitError::Final(JobError::Unavailable("no worker is left".into()))),
            ToServer::Broke(why) => Err(SubmitError::Transient(why)),
            ToServer::Ended => Err(SubmitError::Transient("the scheduler ended it".into())),
        }
    }
}
