//! Runs the heavy part of a statement on workers.
//!
//! ```text
//! optimized plan --cut--> plan with exchanges --> physical plan --ship--> job --(Workers)--> task
//! ```
//!
//! The plan is cut into *fragments* at the points where rows must move between machines. A task is sent one
//! fragment of the physical plan, and runs it on one thread over its share of the tables. What is left above the
//! fragments runs on the server.

mod aggregate;
mod cut;
mod join;
mod load;
mod portable;
mod ship;
mod task;
mod walk;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use seine_functions::State;
use seine_optimizer::{Estimates, plan_physical, rows_to_scan};
use seine_plan::physical::PhysicalQuery;
use seine_plan::{Plan, SideEffects, Vars};
use seine_types::settings::Distributed;
use seine_types::{Cancel, Error, Result, err};

pub(crate) use load::{Sink, Written, load, streams};
pub(crate) use ship::Jobs;
pub use task::{Assignment, Reader, decode_error, encode_error, run_task};

use crate::context::StatementContext;

/// The server's way to its workers.
pub trait Workers: Debug + Send + Sync {
    /// How many tasks they can run at once, as last heard. It costs nothing.
    fn slots(&self) -> usize;
    /// Asks the scheduler, and blocks.
    fn report(&self, cancel: &Cancel) -> Result<Report>;
    /// An error is a task's, or the cancel's. Dropping the future stops the job.
    fn run(&self, job: Job, cancel: Cancel) -> BoxFuture<'static, Result<Outcome>>;
}

#[derive(Clone, Debug)]
pub struct Job {
    pub query_id: u64,
    pub root: Fragment,
    /// How long it waits for a worker, once none is left.
    pub patience: Duration,
    /// Its tasks write segments.
    pub writes: bool,
}

#[derive(Clone, Debug)]
pub struct Fragment {
    /// For [`run_task`].
    pub body: Vec<u8>,
    pub schema: SchemaRef,
    pub tasks: usize,
    /// Each row goes to one task of the fragment above, by its last column. Otherwise it goes to all.
    pub is_shuffled: bool,
    /// A task gives the same rows each time it runs, in whatever order its inputs arrive.
    pub is_repeatable: bool,
    pub inputs: Vec<Fragment>,
}

pub enum Outcome {
    /// The rows of each task of the root in turn, and the runs that made them.
    Done { batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>, tasks: Vec<Task> },
    /// The workers could not do the job, for this reason, and have left nothing of it.
    Unavailable(String),
}

#[derive(Debug, Default)]
pub struct Report {
    pub nodes: Vec<Node>,
    pub tasks: Vec<Task>,
}

/// A row of `sys.nodes`.
#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub address: String,
    pub is_leaving: bool,
    pub slots: usize,
    pub busy_slots: usize,
    pub tasks_done: u64,
    pub joined_micros: i64,
}

/// A row of `sys.tasks`.
#[derive(Clone, Debug)]
pub struct Task {
    pub query_id: u64,
    pub job: u64,
    pub stage: u32,
    pub state: &'static str,
    pub node: Option<String>,
    pub started_micros: Option<i64>,
    pub ended_micros: Option<i64>,
    pub rows: Option<u64>,
}

/// What the workers could do for a plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    slots: usize,
    /// The rows of the largest table that the plan reads.
    table_rows: u64,
    /// Smaller tables are not shared out among tasks.
    min_rows: u64,
    /// `seine.distributed` is `on`.
    pub(crate) is_forced: bool,
}

/// `None` if the plan stays on the server whatever it would cost there.
pub(crate) fn offer(plan: &Plan, context: &StatementContext) -> Result<Option<Offer>> {
    let workers = context.engine.remote.get();
    let mut slots = workers.map_or(0, |workers| workers.slots());
    let is_forced = match context.settings.distributed {
        Distributed::On => true,
        Distributed::Auto if slots > 0 => false,
        Distributed::Auto | Distributed::Off => return Ok(None),
    };
    let mut largest = None;
    for relation in walk::relations(plan) {
        largest = largest.max(Some(context.snapshot.rows(relation)?));
    }
    let min_rows = if is_forced { 0 } else { context.settings.distributed_rows };
    let Some(table_rows) = largest.filter(|&rows| rows >= min_rows) else { return Ok(None) };
    if slots == 0 {
        let workers = workers.ok_or_else(|| unavailable("the server has no \"scheduler\" setting"))?;
        slots = workers
            .report(&context.cancel)?
            .nodes
            .iter()
            .filter(|node| !node.is_leaving)
            .map(|node| node.slots)
            .sum();
    }
    if slots == 0 {
        return Err(unavailable("no worker has joined the scheduler"));
    }
    Ok(Some(Offer { slots, table_rows, min_rows, is_forced }))
}

/// The physical plan of an optimized one, for the server alone or with its workers.
pub(crate) fn plan_with_workers(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    estimates: Estimates,
) -> Result<PhysicalQuery> {
    let physical = |plan: &Plan, vars| plan_physical(plan, vars, &context.query_context, estimates);
    let Some(offer) = offer(&plan, context)? else { return physical(&plan, vars) };
    // Workers have the settings as they were, and give rows in no set order.
    if context.calls.changes_settings || SideEffects::of_plan(&plan, context).uses(State::Seed) {
        return physical(&plan, vars);
    }
    if !offer.is_forced {
        let local = physical(&plan, vars.clone())?;
        if rows_to_scan(&local.root, offer.min_rows, &context.query_context)? < offer.min_rows {
            return Ok(local);
        }
    }
    let plan = cut::cut(plan, &mut vars, context, offer)?;
    physical(&plan, vars)
}

fn unavailable(reason: &str) -> Error {
    err!(INSUFFICIENT_RESOURCES, "could not run the statement on workers: {reason}")
        .hint("Start a worker, or set seine.distributed to auto.")
}
