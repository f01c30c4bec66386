//! The in-memory state of a flow, which its thread writes and the system views read.

use std::sync::Arc;
use std::time::Instant;

use seine_tables::catalog::{Flow, FlowRun};
use seine_types::Error;

use super::Backend;

/// The wait after a first failure, which doubles with each further one.
const FIRST_BACK_OFF_MICROS: i64 = 1_000_000;

const MAX_BACK_OFF_MICROS: i64 = 300_000_000;

#[derive(Debug, Default)]
pub(crate) struct FlowState {
    /// The session of the latest test or run.
    pub(crate) backend: Option<Arc<Backend>>,
    /// The flow whose rule that session is testing, and since when.
    pub(crate) testing: Option<(Arc<Flow>, Instant)>,
    pub(crate) ended: Option<Error>,
    /// The lowest run number that may still be running. An unfinished run with a lower number was interrupted.
    pub(crate) running_from: Option<u64>,
    pub(crate) checked_micros: Option<i64>,
    /// Why the flow could be neither tested nor recorded, when it was last tried.
    pub(crate) problem: Option<String>,
}

impl FlowState {
    /// Whether a run that the catalog records as unfinished is really under way. Read the catalog first.
    pub(crate) fn is_running(&self, number: u64) -> bool {
        self.running_from.is_some_and(|from| number >= from)
    }
}

/// When a flow whose last run failed may run again, by exponential backoff.
pub(crate) fn retry_micros(run: &FlowRun) -> Option<i64> {
    let doublings = run.failures.checked_sub(1)?.min(MAX_BACK_OFF_MICROS.ilog2());
    Some(run.finished_micros? + (FIRST_BACK_OFF_MICROS << doublings).min(MAX_BACK_OFF_MICROS))
}
