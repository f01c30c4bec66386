//! Where a plan meets the workers: the choice to use them, and the rows that come from them.
//!
//! Whether a statement is heavy shows only once its scans have asked the indexes. So it is first
//! lowered for the server, with its scans weighed, and a light one just goes on from there.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use seine_functions::State;
use seine_plan::{Exchange, Plan, Route, SideEffects, Vars};
use seine_types::{Result, Value, err};

use super::lowering::Lowering;
use super::operator::Batches;
use super::stage::{Stage, batch};
use crate::context::StatementContext;
use crate::distribute::{self, Outcome, Reader, Task};

/// A statement's dealings with workers, or a task's with its inputs.
#[derive(Default)]
pub(super) struct Placement {
    /// Set while scans are weighed: how many rows make the statement heavy.
    heavy_rows: OnceLock<u64>,
    weighed_rows: AtomicU64,
    /// The plan is lowered only to be weighed.
    pub(super) is_rehearsal: OnceLock<()>,
    input: OnceLock<Reader>,
}

/// Lowers a whole optimized plan, for the server alone or with its workers. `begin` may be called twice.
pub(super) fn lower_placed(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    begin: &dyn Fn(Vars) -> Lowering,
) -> Result<(Stage, Lowering)> {
    let lower = |plan: &Plan, lowering: Lowering| Ok((lowering.lower(plan)?, lowering));
    let Some(offer) = distribute::offer(&plan, context)? else { return lower(&plan, begin(vars)) };
    // Workers have the settings as they were, and give rows in no set order.
    if context.calls.changes_settings || SideEffects::of_plan(&plan, context).uses(State::Seed) {
        return lower(&plan, begin(vars));
    }
    if !offer.is_forced {
        if lowering_computes(&plan) {
            return lower(&plan, begin(vars));
        }
        // Lowering a scan runs the subqueries that it compares with, which must not happen twice.
        let is_rehearsal = plan.contains(&|expr| expr.as_subquery().is_some());
        let trial = if is_rehearsal { Lowering::new(context) } else { begin(vars.clone()) };
        let (placement, heavy_rows) = (&trial.statement.placement, context.settings.distributed_rows);
        _ = placement.heavy_rows.set(heavy_rows);
        if is_rehearsal {
            _ = placement.is_rehearsal.set(());
        }
        let stage = trial.lower(&plan)?;
        if placement.weighed_rows.load(Ordering::Relaxed) < heavy_rows {
            return if is_rehearsal { lower(&plan, begin(vars)) } else { Ok((stage, trial)) };
        }
        context.memory.expect_nothing();
    }
    let plan = distribute::cut(plan, &mut vars, context, offer)?;
    lower(&plan, begin(vars))
}

/// Whether a LIMIT or a TABLESAMPLE has something to compute that could not be computed again.
fn lowering_computes(plan: &Plan) -> bool {
    let mut found = false;
    distribute::each_node(plan, &mut |node| {
        found |= matches!(node, Plan::Limit { .. } | Plan::Scan(_))
            && node.exprs().iter().any(|expr| expr.is_volatile() || expr.has_subquery());
    });
    found
}

impl Lowering {
    pub(crate) fn for_task(context: &Arc<StatementContext>, input: Reader) -> Self {
        let lowering = Self::new(context);
        _ = lowering.statement.placement.input.set(input);
        lowering
    }

    /// Adds the rows that a scan will touch. `count` may stop once it is past the number that it is given.
    pub(super) fn weigh(&self, count: impl FnOnce(u64) -> Result<u64>) -> Result<()> {
        let Placement { heavy_rows, weighed_rows, .. } = &self.statement.placement;
        if let Some(&enough) = heavy_rows.get().filter(|_| self.outer.is_empty()) {
            weighed_rows.fetch_add(count(enough)?, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(super) fn exchange(&self, node: &Exchange) -> Result<Stage> {
        let runs = Arc::new(OnceLock::new());
        self.describe_exchange(node, runs.clone())?;
        let start: Box<dyn Fn() -> Result<Batches> + Send + Sync> = match node.input {
            Some(input) => {
                let reader = self.statement.placement.input.get().cloned();
                Box::new(move || {
                    Ok(reader.as_ref().ok_or_else(|| err!(INTERNAL_ERROR, "not in a task"))?(input))
                })
            }
            None if !self.will_run() => {
                Box::new(|| Err(err!(INTERNAL_ERROR, "a plan that was only shown has run")))
            }
            None => {
                let (job, node, lowering) =
                    (distribute::job(node, self.context())?, Arc::new(node.clone()), self.nested());
                Box::new(move || {
                    let rows = lowering.clone().gather_from_workers(job.clone(), node.clone(), runs.clone());
                    Ok(stream::once(rows).try_flatten().boxed())
                })
            }
        };
        let schema = Stage::schema_of(&node.columns);
        Ok(Stage::custom("Exchange", Vec::new(), node.columns.clone(), schema.clone(), 1, move |_, _| {
            let schema = schema.clone();
            let without_hash = move |rows: RecordBatch| {
                batch(&schema, rows.columns()[..schema.fields().len()].to_vec(), rows.num_rows())
            };
            Ok(start()?.map(move |rows| without_hash(rows?)).boxed())
        }))
    }

    /// The future holds the statement's snapshot, and so the files that the workers read.
    async fn gather_from_workers(
        self,
        job: distribute::Job,
        node: Arc<Exchange>,
        runs: Arc<OnceLock<Vec<Task>>>,
    ) -> Result<Batches> {
        match distribute::run(job, self.context().clone()).await? {
            Outcome::Done { batches, tasks } => {
                _ = runs.set(tasks);
                Ok(stream::iter(batches).boxed())
            }
            Outcome::Unavailable(_) => {
                _ = runs.set(Vec::new());
                self.open(&self.lower(&distribute::for_one_task(&node))?.gather(), 0)
            }
        }
    }

    fn describe_exchange(&self, node: &Exchange, runs: Arc<OnceLock<Vec<Task>>>) -> Result<()> {
        let Some(trace) = &self.trace else { return Ok(()) };
        let ran = runs.clone();
        self.explain(|step| {
            step.title(match (node.input, node.route) {
                (None, _) => "Gather from Workers",
                (Some(_), Route::Everyone) => "Broadcast",
                (Some(_), Route::ByKeys) => "Shuffle",
            });
            if let (Route::ByKeys, Plan::Project { columns, .. }) = (node.route, &node.fragment) {
                let keys = columns[node.columns.len()..].iter().map(|(_, key)| key);
                step.note("Shuffle Key", step.show_all(keys));
            }
            step.note("Tasks", node.tasks.to_string());
            step.figures(move || runs.get().map(|runs| who_ran(runs)).unwrap_or_default());
        });
        let machines = move || match ran.get().map(|runs| done_by(runs)) {
            Some(done) if !done.is_empty() => Vec::from_iter(done.into_keys()).join(", "),
            _ => "workers".to_owned(),
        };
        trace.elsewhere(node.input.is_none().then_some(machines), |trace| {
            let fragment = distribute::for_showing(node);
            let outer = fragment.free_vars().into_iter().map(|id| (id, Value::Null)).collect();
            let (join_keys, demands) = Default::default();
            Self { trace: Some(trace), threads: 1, outer, join_keys, demands, ..self.clone() }
                .lower(&fragment)
        })
    }
}

/// How many tasks each worker has finished.
fn done_by(runs: &[Task]) -> BTreeMap<&str, usize> {
    let mut done = BTreeMap::new();
    for run in runs.iter().filter(|run| run.rows.is_some()) {
        *done.entry(run.node.as_deref().unwrap_or_default()).or_default() += 1;
    }
    done
}

fn who_ran(runs: &[Task]) -> Vec<(&'static str, String)> {
    let done = done_by(runs);
    let workers: Vec<_> = done.iter().map(|(node, tasks)| format!("{node}={tasks}")).collect();
    let workers = if runs.is_empty() { "none, so the server ran it".to_owned() } else { workers.join(" ") };
    let broken_off = runs.len() - done.values().sum::<usize>();
    [("Workers", workers)]
        .into_iter()
        .chain((broken_off > 0).then(|| ("Retries", broken_off.to_string())))
        .collect()
}
