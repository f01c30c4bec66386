//! Takes a bound plan through the optimizer to the executor, and records it in the statement's history.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use seine_binder::{BatchQuery, MaterializedRows};
use seine_executor::{Execution, Rows, Site};
use seine_optimizer::{Estimates, optimize, optimize_in_shape, plan_physical};
use seine_plan::{Plan, Vars};
use seine_types::Result;

use crate::context::StatementContext;
use crate::distribute::{self, RemoteJobs};
use crate::explain::RunningPlan;

/// How a plan's rows are consumed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consumer {
    /// One thread, such as the client's.
    Serial,
    /// Each of the plan's threads consumes the rows that it produces, as a write does.
    Parallel,
}

/// Optimizes a plan and starts it. The batches have the plan's columns, in order.
pub(crate) fn start(plan: Plan, vars: Vars, context: &Arc<StatementContext>) -> Result<Rows> {
    Ok(prepare(plan, vars, context, Consumer::Serial)?.rows())
}

/// Like [`start`], for a plan that has been optimized.
pub(crate) fn start_optimized(plan: Plan, vars: Vars, context: &Arc<StatementContext>) -> Result<Rows> {
    Ok(prepare_optimized(plan, vars, context, Consumer::Serial)?.rows())
}

/// Runs a plan to its end, and hands each batch to `sink` on the thread that made it. A plan that is sorted, or
/// small, has one thread.
pub(crate) fn feed(
    plan: Plan,
    vars: Vars,
    context: &Arc<StatementContext>,
    sink: &(dyn Fn(RecordBatch) -> Result<()> + Sync),
) -> Result<()> {
    prepare(plan, vars, context, Consumer::Parallel)?.feed(sink)
}

/// Adds a plan to the statement's record without running it.
pub(crate) fn describe(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    consumer: Consumer,
) -> Result<()> {
    let plan = optimize(plan, &mut vars, &context.query_context)?;
    let query = distribute::plan_with_workers(plan, vars, context, Estimates::Shown)?;
    context.query.add_plan(RunningPlan::new(query, context, consumer == Consumer::Serial, None));
    Ok(())
}

fn prepare(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    consumer: Consumer,
) -> Result<Execution> {
    let plan = optimize(plan, &mut vars, &context.query_context)?;
    prepare_optimized(plan, vars, context, consumer)
}

fn prepare_optimized(
    plan: Plan,
    vars: Vars,
    context: &Arc<StatementContext>,
    consumer: Consumer,
) -> Result<Execution> {
    let estimates = if context.query.is_analyzed() { Estimates::Analyzed } else { Estimates::Needed };
    let query = distribute::plan_with_workers(plan, vars, context, estimates)?;
    let jobs = Arc::new(RemoteJobs::new(context));
    let site = Site { remote: Some(jobs.clone()), ..context.site() };
    if !context.query.records_plans() {
        return Ok(Execution::new(query.root, site, Vec::new()));
    }
    let (execution, profile) = Execution::profiled(&query, site);
    context.query.add_plan(RunningPlan::new(
        query,
        context,
        consumer == Consumer::Serial,
        Some((profile, jobs)),
    ));
    Ok(execution)
}

impl StatementContext {
    /// The executor's resources for a plan that runs only on this server.
    pub(crate) fn site(&self) -> Site {
        Site { context: self.query_context.clone(), pool: self.engine.compute.clone(), remote: None }
    }
}

/// A query that a write runs on each batch of its rows, before it goes on to the next. Its uncorrelated subqueries
/// run only once.
pub(crate) struct RepeatedQuery {
    input: Mutex<Arc<MaterializedRows>>,
    execution: Execution,
}

impl RepeatedQuery {
    /// `plan` is made of filters and projections over `input`.
    pub(crate) fn new(
        plan: Plan,
        input: Arc<MaterializedRows>,
        mut vars: Vars,
        context: &Arc<StatementContext>,
    ) -> Result<Self> {
        let plan = optimize_in_shape(plan, &mut vars, &context.query_context)?;
        let query = plan_physical(&plan, vars, &context.query_context, Estimates::Needed)?;
        Ok(Self {
            input: Mutex::new(input),
            execution: Execution::new(query.root, context.site(), Vec::new()),
        })
    }
}

impl BatchQuery for RepeatedQuery {
    fn run(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let input = self.input.lock();
        input.push(rows)?;
        let results = self.execution.collect();
        input.take();
        results
    }
}

impl fmt::Debug for RepeatedQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RepeatedQuery").finish_non_exhaustive()
    }
}
