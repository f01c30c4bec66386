//! Distributed execution: decides whether a plan should use workers, and sends them its fragments.
//!
//! ```text
//! optimized plan --cut--> plan with exchanges --> physical plan --ship--> job --(Workers)--> task
//! ```
//!
//! The optimizer cuts the plan into *fragments* at the points where rows must move between machines. A task is sent
//! one fragment of the physical plan, and runs it on one thread over its share of the tables. The part of the plan
//! above the fragments runs on the server.

pub(crate) mod ship;

use std::sync::Arc;

use seine_functions::State;
use seine_optimizer::distribute::{WorkerCapacity, cut_into_fragments, scanned_relations};
use seine_optimizer::{Estimates, plan_physical, rows_to_scan};
use seine_plan::physical::PhysicalQuery;
use seine_plan::{Plan, SideEffects, Vars};
use seine_types::settings::Distributed;
use seine_types::{Error, Result, err};

pub(crate) use ship::RemoteJobs;

use crate::context::StatementContext;

/// A query that reads fewer rows is done on the server before a job would have started.
const MIN_GAINFUL_ROWS: u64 = 1_000_000;
/// How many slots do the work of one of the server's threads, since tasks must also shuffle rows.
const SLOTS_PER_THREAD: f64 = 1.5;

/// Compares the workers with the threads that the statement could have on the server just now.
fn workers_are_faster(slots: usize, context: &StatementContext) -> bool {
    let threads = context.settings.threads.min(context.engine.compute.idle_threads()).max(1);
    slots as f64 > threads as f64 * SLOTS_PER_THREAD
}

/// The workers that a plan may use. `None` if the settings, or the sizes of its tables, keep it on the server.
pub(crate) fn worker_capacity(plan: &Plan, context: &StatementContext) -> Result<Option<WorkerCapacity>> {
    let workers = context.engine.remote.get();
    let mut slots = workers.map_or(0, |workers| workers.slots());
    let is_forced = match context.settings.distributed {
        Distributed::On => true,
        Distributed::Auto if slots > 0 => false,
        Distributed::Auto | Distributed::Off => return Ok(None),
    };
    let mut largest = None;
    for relation in scanned_relations(plan) {
        largest = largest.max(Some(context.snapshot.rows(relation)?));
    }
    let min_rows = match context.settings.distributed_rows {
        _ if is_forced => 0,
        Some(rows) => rows,
        None if workers_are_faster(slots, context) => MIN_GAINFUL_ROWS,
        None => return Ok(None),
    };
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
    Ok(Some(WorkerCapacity { slots, table_rows, min_rows }))
}

/// The physical plan of an optimized one, for the server alone or with its workers.
pub(crate) fn plan_with_workers(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    estimates: Estimates,
) -> Result<PhysicalQuery> {
    let physical = |plan: &Plan, vars| plan_physical(plan, vars, &context.query_context, estimates);
    let Some(capacity) = worker_capacity(&plan, context)? else { return physical(&plan, vars) };
    // Workers get the settings from the start of the statement and produce rows in any order, so `set_config` and a
    // seeded `random()` must run here.
    if context.calls.changes_settings || SideEffects::of_plan(&plan, context).uses(State::Seed) {
        return physical(&plan, vars);
    }
    if context.settings.distributed != Distributed::On {
        let local = physical(&plan, vars.clone())?;
        if rows_to_scan(&local.root, capacity.min_rows, &context.query_context)? < capacity.min_rows {
            return Ok(local);
        }
    }
    let plan = cut_into_fragments(plan, &mut vars, &context.query_context, capacity)?;
    physical(&plan, vars)
}

fn unavailable(reason: &str) -> Error {
    err!(INSUFFICIENT_RESOURCES, "could not run the statement on workers: {reason}")
        .hint("Start a worker, or set seine.distributed to auto.")
}
