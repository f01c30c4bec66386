//! `seine scheduler` and `seine worker`.

use std::sync::Arc;
use std::thread;

use seine_distributed::{Scheduler, Worker, WorkerOptions};
use seine_types::{Error, Result, STACK_BYTES, err};

use super::runner::Engines;
use super::secret::trust;
use super::{SchedulerArguments, WorkerArguments};
use crate::config::Config;
use crate::process::{self, Signals};
use crate::{log, scratch};

const DEFAULT_SCHEDULER_LISTEN: &str = "127.0.0.1:5434";
const DEFAULT_WORKER_LISTEN: &str = "127.0.0.1:0";

pub(crate) fn run_scheduler(arguments: SchedulerArguments) -> Result<()> {
    let config = Config::load(arguments.config.as_deref(), &[("node_listen", arguments.listen)])?;
    log::start(&config)?;
    process::raise_open_file_limit();
    let listen = config.node_listen.clone().unwrap_or(DEFAULT_SCHEDULER_LISTEN.into());
    let scheduler = Scheduler::start(&listen, trust(&config)?, config.node_timeout)
        .map_err(|cause| Error::io(format_args!("listen on {listen}"), &cause))?;
    let signals = Signals::catch().map_err(|cause| Error::io("catch signals", &cause))?;
    println!("The scheduler is listening on {}", scheduler.address);
    signals.wait();
    tracing::info!("shutting down");
    Ok(())
}

pub(crate) fn run_worker(arguments: WorkerArguments) -> Result<()> {
    let WorkerArguments { scheduler, data, listen, slots, name, config } = arguments;
    let flags = [("scheduler", scheduler), ("node_listen", listen), ("slots", slots), ("node_name", name)];
    let mut config = Config::load(config.as_deref(), &flags)?;
    config.data = data.unwrap_or(config.data);
    log::start(&config)?;
    let trust = trust(&config)?;
    let scheduler =
        config.scheduler.clone().ok_or_else(|| err!(CONFIG_FILE_ERROR, "a worker needs --scheduler"))?;
    config.threads = config.slots.unwrap_or(config.threads);
    if config.scratch_dirs.is_empty() {
        config.scratch_dirs.push(std::env::temp_dir());
    }
    config.scratch_dirs =
        config.scratch_dirs.iter().map(|parent| scratch::claim(parent)).collect::<Result<_>>()?;
    process::raise_open_file_limit();
    process::start_bulk_pool(config.threads);

    let options = WorkerOptions {
        name: config.node_name.clone().unwrap_or_else(|| format!("{}-{}", host_name(), std::process::id())),
        scheduler: scheduler.clone(),
        listen: config.node_listen.clone().unwrap_or(DEFAULT_WORKER_LISTEN.into()),
        slots: config.threads,
        scratch: config.scratch_dirs[0].clone(),
        task_stack_bytes: STACK_BYTES,
    };
    let name = options.name.clone();
    let listen = options.listen.clone();
    let worker = Worker::start(options, trust, Arc::new(Engines::new(config, name.clone())))
        .map_err(|cause| Error::io(format_args!("start a worker on {listen}"), &cause))?;
    let signals = Signals::catch().map_err(|cause| Error::io("catch signals", &cause))?;
    let leave = worker.leaver();
    let leave_on_signal = move || {
        signals.wait();
        tracing::info!("leaving once no running job needs this worker");
        leave();
    };
    thread::Builder::new().spawn(leave_on_signal).map_err(|cause| Error::io("start a thread", &cause))?;
    println!("Worker {name} is listening on {}", worker.address);
    worker.run().map_err(|cause| Error::io(format_args!("join the scheduler at {scheduler}"), &cause))
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
