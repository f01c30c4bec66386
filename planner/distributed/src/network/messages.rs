//! What is said to the scheduler, and by it. A caller gives its version, then its purpose.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{Failure, Job, TaskRecord};

/// Plans mean the same only to processes of the same version.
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
    /// Where it listens. If that is on every address, others use the one that it calls from.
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
    /// It wants no more tasks.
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
    /// It is leaving, and no job needs it any more.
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
    /// A task failed, as it would again.
    Failed(Failure),
    /// The job fell apart for a reason that has nothing to do with its plan.
    Broke(String),
    NoWorkers,
    Ended,
}
