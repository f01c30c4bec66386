//! The messages to and from the scheduler. A caller first sends its version, then its purpose.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{Failure, Job, TaskRecord};

/// Encoded plans are compatible only between processes of the same version.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Then [`FromWorker`] and [`ToWorker`].
    Work(Registration),
    /// Then [`FromServer`] and [`ToServer`].
    RunJob,
    /// The scheduler sends the number of slots that take tasks, and again whenever it changes.
    WatchSlots,
    /// The scheduler sends one [`Report`](crate::Report).
    Report,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) name: String,
    /// The worker's shuffle address. If its IP is unspecified, the address that it connects from is used instead.
    pub(crate) listens: SocketAddr,
    pub(crate) slots: usize,
}

/// Every version must be able to read this.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Welcome {
    Refused(String),
    Admitted { silence: Duration },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromWorker {
    /// A task has ended, which frees its slot. `status` is Ballista's `TaskStatus`.
    Ended { run: u64, status: Vec<u8>, failure: Option<Failure> },
    /// The worker is shutting down, and wants no more tasks.
    Leaving,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToWorker {
    /// `run` is unique in the scheduler's life, and `serial` in the stage's. `definition` is Ballista's.
    Start {
        run: u64,
        serial: u64,
        definition: Vec<u8>,
    },
    Stop {
        run: u64,
    },
    /// Nobody will read the job's files again.
    Forget {
        job: String,
    },
    /// The worker is shutting down, and no job needs it any more.
    Dismissed,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromServer {
    /// `submission` counts from 0.
    Submit { job: Job, submission: u64 },
    /// Ends the job, as closing the link does, but is answered once its tasks have stopped.
    End,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToServer {
    /// `result` is Ballista's `SuccessfulJob`.
    Succeeded {
        result: Vec<u8>,
        tasks: Vec<TaskRecord>,
    },
    /// A task failed, and retrying it would not help.
    Failed(Failure),
    /// The job failed for a reason unrelated to its plan, so it may be submitted again.
    Broke(String),
    NoWorkers,
    Ended,
}
