//! Gives a worker's tasks to the planner, with an engine over the server's segment files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use seine_distributed::{Failure, InputFailed, Runner, Task, Work};
use seine_engine::worker::{TaskAssignment, encode_error, run_task};
use seine_engine::{Engine, EngineOptions};
use seine_files::object_store::{S3, StoredSegments};
use seine_tables::fs::{FILE_MODE, FileSystem, LocalFileSystem};
use seine_tables::{Store, StoreOptions};
use seine_types::{Cancel, Result, SqlState, bail, err};

use crate::config::Config;
use crate::process;

const MARK_FILE: &str = "run";

/// Which run of which server a task comes from, and where its segments are. A block cache serves only
/// one origin, because a server that crashes may use the ids of uncommitted segments again.
#[derive(Clone, PartialEq)]
pub(super) struct Origin(String);

impl Origin {
    pub(super) fn new(location: Option<&str>) -> Self {
        Self(format!("{:x} {}", rand::random::<u128>(), location.unwrap_or_default()))
    }

    /// Lets a worker tell the server's folder from any other. A server on a full disk must still start.
    pub(super) fn mark(&self, data: &Path) {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(FILE_MODE)
            .open(data.join(MARK_FILE));
        if let Err(cause) = file.and_then(|mut file| file.write_all(self.0.as_bytes())) {
            tracing::warn!(
                "could not write \"{MARK_FILE}\", which workers look for in the data folder: {cause}"
            );
        }
    }

    fn require_mark(&self, data: &Path) -> Result<()> {
        if !fs::read(data.join(MARK_FILE)).is_ok_and(|mark| mark == self.0.as_bytes()) {
            bail!(
                UNDEFINED_FILE,
                "folder \"{}\" is not that of the server which sent the task",
                data.display()
            );
        }
        Ok(())
    }

    pub(super) fn stamp(&self, body: &[u8]) -> Vec<u8> {
        [self.0.as_bytes(), b"\0", body].concat()
    }

    fn of(stamped: &[u8]) -> Result<(Self, &[u8])> {
        let end = memchr::memchr(0, stamped).ok_or_else(|| err!(INTERNAL_ERROR, "a task has no origin"))?;
        Ok((Self(String::from_utf8_lossy(&stamped[..end]).into_owned()), &stamped[end + 1..]))
    }

    fn location(&self) -> Option<&str> {
        self.0.split_once(' ').map(|(_, location)| location).filter(|location| !location.is_empty())
    }
}

#[derive(Clone)]
pub(super) struct Engines(Arc<Shared>);

struct Shared {
    config: Config,
    name: String,
    latest: Mutex<Option<(Origin, Arc<Engine>)>>,
}

impl Engines {
    pub(super) fn new(config: Config, name: String) -> Self {
        Self(Arc::new(Shared { config, name, latest: Mutex::default() }))
    }

    fn engine(&self, origin: Origin) -> Result<Arc<Engine>> {
        let config = &self.0.config;
        let mut latest = self.0.latest.lock();
        if let Some((_, engine)) = latest.as_ref().filter(|(known, _)| *known == origin) {
            return Ok(engine.clone());
        }
        let files: Arc<dyn FileSystem> = match origin.location() {
            Some(location) => StoredSegments::at(&S3::new(&config.s3()), location)?,
            None => {
                origin.require_mark(&config.data)?;
                Arc::new(LocalFileSystem::shared(&config.data))
            }
        };
        let store = Store::detached(files, &StoreOptions { cache_bytes: config.cache_bytes })?;
        let options = process::engine_options(config, config.scratch_dirs.clone(), false);
        let engine =
            seine_engine::start(store, EngineOptions { max_connections: config.threads, ..options })?;
        *latest = Some((origin, engine.clone()));
        Ok(engine)
    }
}

impl Runner for Engines {
    fn prepare(&self) -> Arc<dyn Work> {
        Arc::new(Run { engines: self.clone(), cancel: Cancel::default() })
    }
}

struct Run {
    engines: Engines,
    cancel: Cancel,
}

impl Run {
    fn try_run(&self, Task { body, index, count, serial, input, output }: Task<'_>) -> Result<()> {
        let (origin, body) = Origin::of(body)?;
        let input_failed = |InputFailed| err!(CONNECTION_FAILURE, "could not read another task's rows");
        let assignment = TaskAssignment {
            body,
            index,
            count,
            serial,
            input: Arc::new(move |number| input(number).map_err(input_failed).boxed()),
            output: &|batch| output(batch).then_some(()).ok_or_else(stopped),
            cancel: self.cancel.clone(),
        };
        run_task(&self.engines.engine(origin)?, assignment)
    }
}

impl Work for Run {
    fn run(&self, task: Task<'_>) -> Result<(), Failure> {
        self.try_run(task).map_err(|mut error| {
            // Another worker may have the file, the room or the way to the store that this one lacks.
            let is_transient = [
                SqlState::IO_ERROR,
                SqlState::UNDEFINED_FILE,
                SqlState::DISK_FULL,
                SqlState::INSUFFICIENT_RESOURCES,
            ]
            .contains(&error.state());
            if error.state() == SqlState::UNDEFINED_FILE {
                error = error.hint("A worker's \"data\" must be the server's own data folder.");
            }
            if error.fields().context.is_none() {
                error = error.context(format!("worker {}", self.engines.0.name));
            }
            Failure { error: encode_error(&error), is_transient }
        })
    }

    fn stop(&self) {
        self.cancel.raise(stopped());
    }
}

fn stopped() -> seine_types::Error {
    err!(QUERY_CANCELED, "the task was stopped")
}
