//! What distributed mode answers in a build without the `distributed` feature.

use seine_engine::Engine;
use seine_types::{Error, Result, err};

use super::{SchedulerArguments, WorkerArguments};
use crate::config::Config;

pub(crate) fn run_scheduler(_: SchedulerArguments) -> Result<()> {
    Err(not_built("seine scheduler"))
}

pub(crate) fn run_worker(_: WorkerArguments) -> Result<()> {
    Err(not_built("seine worker"))
}

pub(crate) fn connect(_: &Engine, config: &Config, _location: Option<&str>) -> Result<()> {
    match config.scheduler {
        Some(_) => Err(not_built("the \"scheduler\" setting")),
        None => Ok(()),
    }
}

fn not_built(what: &str) -> Error {
    err!(FEATURE_NOT_SUPPORTED, "{what} needs distributed mode, which this build leaves out")
        .hint("Build with: cargo build --release --features distributed. The Docker image has it already.")
}
