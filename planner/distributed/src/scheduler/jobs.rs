//! The scheduler's end of a job's link. The job lasts as long as the link does.

use std::io;
use std::time::{Duration, Instant};

use ballista_core::JobId;
use ballista_core::serde::protobuf::JobStatus;
use ballista_core::serde::protobuf::job_status::Status;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::{SchedulerShared, TICK};
use crate::network::{FromServer, Link, ToServer};
use crate::stage;

/// Ballista drops a notice that finds the queue full. There is one for each stage, at most.
const MAX_UNREAD_NOTICES: usize = 4096;
/// After losing several workers Ballista can wait for a stage that it will never run. A job that has
/// had no task running or waiting for this long is given up, and its server submits it anew.
const STALL: Duration = Duration::from_secs(10);

pub(super) async fn serve(shared: &SchedulerShared, mut link: Link<ToServer, FromServer>) -> io::Result<()> {
    let FromServer::Submit { job, submission } = link.receive().await? else { return Ok(()) };
    let plan = stage::plan(job.root).map_err(io::Error::other)?;
    let (subscriber, notices) = mpsc::channel(MAX_UNREAD_NOTICES);
    let (id, number) = {
        let _binding = shared.binding.lock().await;
        let submitted =
            shared.ballista.submit_physical_plan("", shared.session.clone(), plan, Some(subscriber));
        let id = submitted.await.map_err(io::Error::other)?;
        let number = shared.ledger.lock().open(id.as_str(), job.query_id, submission);
        (id, number)
    };
    let ending = tokio::select! {
        ending = link.receive() => ending,
        outcome = outcome(shared, &id, number, job.worker_timeout, notices) => {
            link.send(outcome);
            link.receive().await
        }
    };
    let mut changed = shared.changed.subscribe();
    shared.ledger.lock().close(id.as_str());
    if shared.ballista.state.task_manager.get_running_job_cache().contains_key(&id) {
        _ = shared.ballista.cancel_job(id).await;
    }
    shared.signal();
    ending?;
    while shared.ledger.lock().is_running(number) {
        _ = changed.changed().await;
    }
    link.send(ToServer::Ended);
    Ok(())
}

async fn outcome(
    shared: &SchedulerShared,
    id: &JobId,
    number: u64,
    worker_timeout: Duration,
    mut notices: mpsc::Receiver<JobStatus>,
) -> ToServer {
    let mut last_had_workers = Instant::now();
    let mut last_busy = Instant::now();
    loop {
        tokio::select! {
            Some(notice) = notices.recv() => match notice.status {
                Some(Status::Successful(result)) => {
                    let tasks = shared.ledger.lock().runs_of(number);
                    return ToServer::Succeeded { result: result.encode_to_vec(), tasks };
                }
                Some(Status::Failed(failed)) => {
                    let failure = shared.ledger.lock().failure(id.as_str());
                    return failure.map_or(ToServer::Broke(failed.error), ToServer::Failed);
                }
                _ => continue,
            },
            () = sleep(TICK) => {}
        }
        let waiting = shared.ballista.state.task_manager.get_available_task_count(id).await.unwrap_or(0);
        let ledger = shared.ledger.lock();
        if ledger.slots() > 0 || ledger.is_running(number) {
            last_had_workers = Instant::now();
        } else if last_had_workers.elapsed() >= worker_timeout {
            return ToServer::NoWorkers;
        }
        if waiting > 0 || ledger.is_running(number) {
            last_busy = Instant::now();
        } else if last_busy.elapsed() >= STALL {
            return ToServer::Broke("no task of the job could be started".into());
        }
    }
}
