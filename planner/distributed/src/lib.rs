//! Runs a tree of opaque fragments on many machines, with Apache Ballista.
//!
//! ```text
//! server --job--> scheduler <--asks for tasks-- worker <--shuffle--> worker
//!    '------------------------fetches the result--'
//! ```
//!
//! Ballista cuts a job into stages, fills the workers' slots, moves rows between stages and runs
//! again what a lost worker took with it. None of its listeners is opened: its scheduler is called in
//! process, and its shuffle is served behind `network`, where both ends prove a shared secret.
//!
//! This crate knows no SQL. A fragment is bytes that only the [`Runner`] on a worker understands.
//! Its public items serve Seine's server and are not an interface for other programs.

mod attempt;
mod client;
mod job;
mod network;
mod scheduler;
mod stage;
mod work;
mod worker;

pub use client::{Client, JobError, Output};
pub use job::{Failure, Fragment, Input, Job, NodeRecord, Report, Route, TaskRecord, TaskState};
pub use network::Trust;
pub use scheduler::Scheduler;
pub use work::{InputFailed, Runner, Task, Work};
pub use worker::{Worker, WorkerOptions};
