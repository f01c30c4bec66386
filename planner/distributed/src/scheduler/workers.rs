//! The scheduler's end of a worker's link. The worker is a member as long as the link lasts.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, ExecutorStoppedParams, PollWorkParams, TaskStatus,
};
use ballista_core::serde::scheduler::{ExecutorOperatingSystemSpecification, ExecutorSpecification};
use ballista_core::{BALLISTA_PROTOCOL_VERSION, JobId};
use prost::Message;
use tokio::time::sleep;
use tonic::Request;

use super::{SchedulerShared, TICK};
use crate::job::TaskState;
use crate::network::{FromWorker, Link, Registration, ToWorker};

struct WorkerConnection<'a> {
    shared: &'a SchedulerShared,
    link: Link<ToWorker, FromWorker>,
    id: u64,
    registration: ExecutorRegistration,
    slots: usize,
    is_leaving: bool,
    runs: HashMap<u64, TaskRun>,
    /// The jobs that it may have files of.
    jobs: HashSet<String>,
}

struct TaskRun {
    job: JobId,
    stage: usize,
    task: usize,
    /// Ballista no longer expects a result from this run, and is sent no further status for it.
    is_stopped: bool,
}

pub(super) async fn serve(
    shared: &SchedulerShared,
    link: Link<ToWorker, FromWorker>,
    Registration { name, listens, slots }: Registration,
    peer: SocketAddr,
) -> io::Result<()> {
    let ip = if listens.ip().is_unspecified() { peer.ip().to_canonical() } else { listens.ip() };
    let address = SocketAddr::new(ip, listens.port());
    let id = shared.ledger.lock().join(name.clone(), address.to_string(), slots);
    tracing::info!("worker {name} joined from {address} with {slots} slots");
    let registration = ExecutorRegistration {
        id: id.to_string(),
        host: Some(if let IpAddr::V6(ip) = ip { format!("[{ip}]") } else { ip.to_string() }),
        port: address.port().into(),
        grpc_port: 0,
        specification: Some(ExecutorSpecification::default().with_vcores(slots as u32).into()),
        os_info: Some(ExecutorOperatingSystemSpecification::default().into()),
        ballista_protocol_version: BALLISTA_PROTOCOL_VERSION,
    };
    let (runs, jobs) = Default::default();
    let mut worker =
        WorkerConnection { shared, link, id, registration, slots, is_leaving: false, runs, jobs };
    shared.signal();
    match worker.work().await {
        Ok(()) => tracing::info!("worker {name} left"),
        Err(cause) => {
            tracing::warn!("worker {name} was lost with {} tasks running: {cause}", worker.runs.len())
        }
    }
    let stopped = ExecutorStoppedParams { executor_id: id.to_string(), reason: "its link ended".into() };
    _ = SchedulerGrpc::executor_stopped(&shared.ballista, Request::new(stopped)).await;
    let mut ledger = shared.ledger.lock();
    worker.runs.keys().for_each(|&run| ledger.end(run, id, TaskState::Lost, None));
    ledger.leave(id);
    shared.signal();
    Ok(())
}

impl WorkerConnection<'_> {
    async fn work(&mut self) -> io::Result<()> {
        let mut changed = self.shared.changed.subscribe();
        let mut ended = None;
        loop {
            self.poll(ended.take()).await?;
            self.release_unneeded().await;
            if self.is_leaving && self.jobs.is_empty() {
                self.link.send(ToWorker::Dismissed);
                return Ok(());
            }
            tokio::select! {
                message = self.link.receive() => ended = self.handle_message(message?)?,
                _ = changed.changed() => {}
                () = sleep(TICK) => {}
            }
        }
    }

    /// Handles a worker's message, and returns the task status to pass on to Ballista, if any.
    fn handle_message(&mut self, message: FromWorker) -> io::Result<Option<TaskStatus>> {
        let mut ledger = self.shared.ledger.lock();
        self.shared.signal();
        let FromWorker::Ended { run: id, status, failure } = message else {
            self.is_leaving = true;
            ledger.set_leaving(self.id);
            return Ok(None);
        };
        let mut status = TaskStatus::decode(&status[..])?;
        let Some(run) = self.runs.remove(&id) else { return Ok(None) };
        let (state, rows) = match &mut status.status {
            _ if run.is_stopped => (TaskState::Cancelled, None),
            Some(Status::Successful(success)) => {
                success.executor_id.clone_from(&self.registration.id);
                (TaskState::Done, Some(success.partitions.iter().map(|partition| partition.num_rows).sum()))
            }
            _ => (TaskState::Failed, None),
        };
        ledger.end(id, self.id, state, rows);
        if let Some(failure) = failure.filter(|_| !run.is_stopped) {
            ledger.note_failure(run.job.as_str(), failure);
        }
        Ok((!run.is_stopped).then_some(status))
    }

    /// Asks Ballista for as many tasks as the worker has free slots.
    async fn poll(&mut self, ended: Option<TaskStatus>) -> io::Result<()> {
        let SchedulerShared { ballista, binding, ledger, .. } = self.shared;
        let free = if self.is_leaving { 0 } else { self.slots - self.runs.len() };
        if ended.is_none() && (free == 0 || ballista.running_job_number() == 0) {
            return Ok(());
        }
        let metadata = Some(self.registration.clone());
        let poll =
            PollWorkParams { metadata, num_free_vcores: free as u32, task_status: Vec::from_iter(ended) };
        let _binding = binding.lock().await;
        let polled =
            SchedulerGrpc::poll_work(ballista, Request::new(poll)).await.map_err(io::Error::other)?;
        for mut task in polled.into_inner().tasks {
            let job = JobId::new(&task.job_id);
            let started = ledger.lock().start(&task.job_id, task.stage_id, self.id);
            let Some((run, serial)) = started else {
                // Its server left while Ballista was still planning it.
                _ = ballista.cancel_job(job).await;
                continue;
            };
            // Every node has the same settings already.
            task.props.clear();
            self.link.send(ToWorker::Start { run, serial, definition: task.encode_to_vec() });
            let stage = task.stage_id as usize;
            let number = task.task_id as usize;
            self.runs.insert(run, TaskRun { job, stage, task: number, is_stopped: false });
            self.jobs.insert(task.job_id);
            // This poll may have made a new stage runnable, and Ballista does not tell the other workers.
            self.shared.signal();
        }
        Ok(())
    }

    /// Stops the tasks that nobody waits for, and has the files of ended jobs removed.
    async fn release_unneeded(&mut self) {
        let running = self.shared.ballista.state.task_manager.get_running_job_cache();
        for (&id, run) in self.runs.iter_mut().filter(|(_, run)| !run.is_stopped) {
            let tasks = match running.get(&run.job) {
                Some(job) => job.execution_graph.read().await.running_tasks(),
                None => Vec::new(),
            };
            let is_wanted = tasks.iter().any(|task| {
                (task.stage_id, task.task_id) == (run.stage, run.task)
                    && task.executor_id == self.registration.id
            });
            if !is_wanted || !self.shared.ledger.lock().is_open(run.job.as_str()) {
                run.is_stopped = true;
                self.link.send(ToWorker::Stop { run: id });
            }
        }
        let ledger = self.shared.ledger.lock();
        self.jobs.retain(|job| {
            let is_in_use = ledger.is_open(job) || self.runs.values().any(|run| run.job.as_str() == job);
            if !is_in_use {
                self.link.send(ToWorker::Forget { job: job.clone() });
            }
            is_in_use
        });
    }
}
