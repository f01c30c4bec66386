//! The server's way to its workers.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use seine_engine::Engine;
use seine_engine::remote::{Fragment, Job, JobOutcome, TaskRun, WorkerNode, WorkerReport, Workers};
use seine_engine::worker::decode_error;
use seine_types::{Cancel, Error, Result, err};

use super::runner::Origin;
use super::secret::trust;
use crate::config::Config;

use seine_distributed as network;

struct Remote {
    client: network::Client,
    scheduler: String,
    origin: Origin,
}

/// Does nothing unless there is a `scheduler` setting. The scheduler need not be running yet.
/// `location` is the URL of the segments, if they are in an object store.
pub(crate) fn connect(engine: &Engine, config: &Config, location: Option<&str>) -> Result<()> {
    let Some(scheduler) = config.scheduler.clone() else { return Ok(()) };
    let client = network::Client::start(scheduler.clone(), trust(config)?, engine.scratch_folder())
        .map_err(|cause| Error::io("start the threads that talk to workers", &cause))?;
    let origin = Origin::new(location);
    origin.mark(&config.data);
    _ = engine.remote.set(Arc::new(Remote { client, scheduler, origin }));
    Ok(())
}

impl Remote {
    fn fragment(
        &self,
        Fragment { body, schema, tasks, is_shuffled: _, is_repeatable, inputs }: Fragment,
    ) -> network::Fragment {
        let input = |input: Fragment| network::Input {
            route: if input.is_shuffled { network::Route::ByLastColumn } else { network::Route::Everyone },
            fragment: self.fragment(input),
        };
        network::Fragment {
            body: self.origin.stamp(&body),
            schema,
            tasks,
            is_repeatable,
            inputs: inputs.into_iter().map(input).collect(),
        }
    }
}

impl Workers for Remote {
    fn slots(&self) -> usize {
        self.client.slots()
    }

    fn report(&self, cancel: &Cancel) -> Result<WorkerReport> {
        let report = self.client.report(&|| cancel.check().is_err());
        cancel.check()?;
        let report = report.map_err(|cause| {
            err!(INSUFFICIENT_RESOURCES, "could not reach the scheduler at {}: {cause}", self.scheduler)
        })?;
        let nodes = report.nodes.into_iter().map(|node| {
            let network::NodeRecord {
                name,
                address,
                is_leaving,
                slots,
                busy_slots,
                tasks_done,
                joined_micros,
            } = node;
            WorkerNode { name, address, is_leaving, slots, busy_slots, tasks_done, joined_micros }
        });
        Ok(WorkerReport { nodes: nodes.collect(), tasks: report.tasks.into_iter().map(task).collect() })
    }

    fn run(
        &self,
        Job { query_id, root, worker_timeout, writes }: Job,
        cancel: Cancel,
    ) -> BoxFuture<'static, Result<JobOutcome>> {
        let job = network::Job { query_id, root: self.fragment(root), worker_timeout, writes };
        let watched = cancel.clone();
        let outcome = self.client.run(job, Box::new(move || watched.check().is_err()));
        let translate = move |outcome| match cancel.check().map(|()| outcome)? {
            Ok(network::Output { batches, tasks }) => Ok(JobOutcome::Done {
                batches: Box::new(batches.map(|batch| Ok(batch?))),
                tasks: tasks.into_iter().map(task).collect(),
            }),
            Err(network::JobError::Task(error)) => Err(decode_error(&error)),
            Err(network::JobError::Unavailable(reason)) => Ok(JobOutcome::Unavailable(reason)),
            Err(network::JobError::Cancelled) => Err(err!(QUERY_CANCELED, "the job was cancelled")),
        };
        outcome.map(translate).boxed()
    }
}

fn task(record: network::TaskRecord) -> TaskRun {
    let network::TaskRecord { query_id, job, stage, state, node, started_micros, ended_micros, rows } =
        record;
    TaskRun { query_id, job, stage, state: state.word(), node, started_micros, ended_micros, rows }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("scheduler", &self.scheduler).finish_non_exhaustive()
    }
}
