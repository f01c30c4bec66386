//! Turns plan nodes into stages, and holds what a running statement shares.

use std::sync::Arc;
use std::time::Instant;

use datafusion_execution::TaskContext;
use datafusion_execution::runtime_env::RuntimeEnv;
use parking_lot::Mutex;
use seine_plan::{CteId, Expr, Plan, SideEffects, Var, VarId, VarSet, Vars};
use seine_types::memory::Budget;
use seine_types::{Oid, Result, Value};
use tokio::runtime::Handle;

use super::evaluate::{Evaluator, SharedAnswers};
use super::exchange::{Placement, lower_placed};
use super::hold::Held;
use super::join::JoinKeys;
use super::lookup::Lookups;
use super::operator::{Batches, CONFIG, open};
use super::order::Demand;
use super::pacing::Consumer;
use super::stage::{Stage, batch};
use super::values::SystemCache;
use crate::context::StatementContext;
use crate::explain::{Purpose, Step, Subplan, Trace};
use crate::memory::Exchanges;
use crate::optimize::Estimator;
use crate::spatial::Narrowing;

/// A correlated plan is optimized once, but lowered anew for each set of outer values. That takes
/// microseconds, and lets a scan treat an outer value like any other constant.
#[derive(Clone)]
pub(crate) struct Lowering {
    pub(super) statement: Arc<Statement>,
    /// The parameter slots: the values of the outer references.
    pub(super) outer: Vec<(VarId, Value)>,
    pub(super) ctes: Vec<(CteId, Held)>,
    pub(super) join_keys: Vec<JoinKeys>,
    pub(super) demands: Vec<Demand>,
    pub(super) narrowing: Option<Narrowing>,
    pub(super) consumer: Consumer,
    pub(super) threads: usize,
    pub(super) trace: Option<Trace>,
}

pub(super) struct Statement {
    context: Arc<StatementContext>,
    task: Arc<TaskContext>,
    pub(super) answers: SharedAnswers,
    pub(super) system_rows: SystemCache,
    pub(super) lookups: Lookups,
    pub(super) placement: Placement,
    estimator: Mutex<Estimator>,
}

/// What a node's consumer will use of it. A node may always give more.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted<'a> {
    /// If set, the stage's columns may come in any order.
    pub(super) columns: Option<&'a VarSet>,
    pub(super) first_rows: Option<usize>,
}

impl Wanted<'_> {
    pub(super) fn keep(&self, columns: &[Var]) -> Vec<Var> {
        let is_wanted = |column: &&Var| self.columns.is_none_or(|wanted| wanted.contains(&column.id));
        columns.iter().filter(is_wanted).cloned().collect()
    }
}

/// A guess at what a value takes in memory, if its layout does not tell.
const VALUE_BYTES: usize = 32;

/// Lowers a whole optimized plan, and adds it to the statement's record if there is a purpose.
pub(crate) fn lower_root(
    plan: Plan,
    vars: Vars,
    context: &Arc<StatementContext>,
    purpose: Option<Purpose>,
    gathers: bool,
) -> Result<(Stage, Lowering)> {
    let started = Instant::now();
    let (stage, lowering) =
        lower_placed(plan, vars, context, &|vars| Lowering::traced(context, vars, purpose))?;
    let stage = if gathers { stage.gather() } else { stage };
    let stage = if context.calls.row_by_row { stage.single_rows() } else { stage };
    if let Some(trace) = &lowering.trace {
        context.query.add_plan(trace.finish(&stage), started.elapsed());
    }
    Ok((stage, lowering))
}

impl Lowering {
    pub(crate) fn new(context: &Arc<StatementContext>) -> Self {
        let mut runtime = RuntimeEnv::clone(&context.engine.runtime);
        runtime.memory_pool = Arc::new(Exchanges::new(&context.memory.budget(1)));
        let task = TaskContext::new(
            None,
            String::new(),
            CONFIG.clone(),
            Default::default(),
            Default::default(),
            Default::default(),
            Default::default(),
            Arc::new(runtime),
        );
        let statement = Statement {
            context: context.clone(),
            task: Arc::new(task),
            answers: SharedAnswers::default(),
            system_rows: SystemCache::default(),
            lookups: Lookups::default(),
            placement: Placement::default(),
            estimator: Mutex::new(Estimator::new(context)),
        };
        Self {
            statement: Arc::new(statement),
            outer: Vec::new(),
            ctes: Vec::new(),
            join_keys: Vec::new(),
            demands: Vec::new(),
            narrowing: None,
            consumer: Consumer { is_unknown: context.calls.row_by_row, ..Consumer::default() },
            threads: if context.calls.row_by_row { 1 } else { context.settings.threads.max(1) },
            trace: None,
        }
    }

    /// A lowering that records its steps for EXPLAIN and the history, if there is a purpose.
    fn traced(context: &Arc<StatementContext>, vars: Vars, purpose: Option<Purpose>) -> Self {
        Self { trace: purpose.map(|purpose| Trace::new(vars, context, purpose)), ..Self::new(context) }
    }

    pub(crate) fn context(&self) -> &Arc<StatementContext> {
        &self.statement.context
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.statement.context.engine.compute
    }

    /// The most partitions that an operator should have.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(super) fn task(&self) -> &Arc<TaskContext> {
        &self.statement.task
    }

    /// The memory of the operator being lowered, for this many partitions.
    pub(crate) fn budget(&self, partitions: usize) -> Budget {
        self.context().memory.budget(partitions).spilling_at(self.context().settings.operator_memory_bytes)
    }

    /// Tells the queue of heavy statements that an operator will hold about as many of `input`'s rows as
    /// `plan` gives. Estimates are trusted only where a scan has found that there is much to read.
    pub(super) fn expect_to_hold(&self, input: &Stage, plan: &Plan) -> Result<()> {
        if input.partitions() > 1 {
            let widths =
                input.layouts().into_iter().map(|layout| layout.primitive_width().unwrap_or(VALUE_BYTES));
            self.context().memory.expect((self.estimate(plan)? * widths.sum::<usize>() as f64) as usize);
        }
        Ok(())
    }

    /// How many rows a plan is expected to give.
    pub(crate) fn estimate(&self, plan: &Plan) -> Result<f64> {
        self.statement.estimator.lock().rows(plan)
    }

    pub(super) fn useful_keys(&self, relation: Oid, column: usize, indexed: bool) -> Result<usize> {
        self.statement.estimator.lock().useful_keys((relation, column), indexed)
    }

    /// False if the plan is lowered only to be shown.
    pub(super) fn will_run(&self) -> bool {
        self.trace.as_ref().is_none_or(Trace::runs) && self.statement.placement.is_rehearsal.get().is_none()
    }

    /// Describes the node being lowered. The history asks this of every statement, so keep it cheap.
    pub(crate) fn explain(&self, describe: impl FnOnce(&mut Step)) {
        if let Some(trace) = &self.trace {
            trace.describe(describe);
        }
    }

    /// Gives exactly the plan's columns, in order.
    pub(crate) fn lower(&self, plan: &Plan) -> Result<Stage> {
        self.lower_wanted(plan, Wanted::default())
    }

    pub(super) fn lower_wanted(&self, plan: &Plan, wanted: Wanted<'_>) -> Result<Stage> {
        self.context().cancel.check()?;
        match &self.trace {
            Some(trace) => trace.record(plan, || self.dispatch(plan, wanted)),
            None => self.dispatch(plan, wanted),
        }
    }

    fn dispatch(&self, plan: &Plan, wanted: Wanted<'_>) -> Result<Stage> {
        match plan {
            Plan::Sort { .. } | Plan::Aggregate(_) | Plan::Window(_) | Plan::SetOperation { .. }
                if !self.consumer.is_indifferent() =>
            {
                self.unpaced().dispatch(plan, wanted)
            }
            Plan::Scan(scan) => self.scan(scan, None, wanted),
            Plan::System { view, columns } => self.system(view, columns),
            Plan::Values { columns, rows } => self.values(columns, rows),
            Plan::Filter { input, predicate } => {
                let effects = SideEffects::of_exprs([predicate], self.context());
                match (self.look_up(input, predicate)?, &**input) {
                    (Some(found), _) => self.filter(found, predicate, wanted),
                    (None, Plan::Scan(scan)) => self.feeding(&effects).scan(scan, Some(predicate), wanted),
                    (None, input @ Plan::Expand { .. }) => {
                        let mut used = wanted.columns.cloned();
                        used.iter_mut().for_each(|used| predicate.add_free_vars(used));
                        let below = Wanted { columns: used.as_ref(), first_rows: None };
                        self.filter(self.beneath(&effects).lower_wanted(input, below)?, predicate, wanted)
                    }
                    (None, input) => self.filter(self.beneath(&effects).lower(input)?, predicate, wanted),
                }
            }
            Plan::Project { input, columns } => self.project(input, columns, wanted),
            Plan::Join { kind, left, right, on } => self.join(*kind, left, right, on, wanted),
            Plan::Spatial(join) => crate::spatial::lower(self, join, wanted.keep(&plan.columns())),
            Plan::Aggregate(node) => match self.summary(node)? {
                Some(stage) => Ok(stage),
                None => super::aggregate::lower(self, node),
            },
            Plan::Window(node) => super::window::lower(self, node),
            Plan::Sort { input, keys } => self.sort(input, keys, wanted),
            Plan::Limit { input, offset, count, ties } => {
                self.limit(input, offset.as_ref(), count.as_ref(), ties)
            }
            Plan::DistinctOn { input, keys } => self.distinct_on(input, keys),
            Plan::Union { inputs, columns } => self.union(inputs, columns),
            Plan::SetOperation { kind, all, left, right, columns } => {
                self.set_operation(*kind, *all, left, right, columns)
            }
            Plan::Expand { input, calls, ordinality } => {
                self.expand(input, calls, ordinality.as_ref(), wanted)
            }
            Plan::With { id, definition, body } => self.with(*id, definition, body, wanted),
            Plan::Exchange(node) => self.exchange(node),
            Plan::CteScan { id, columns } => self.cte_scan(*id, columns),
            Plan::Recursive { id, seed, step, all, columns } => {
                self.recursive(*id, seed, step, *all, columns)
            }
        }
    }

    /// Prepares an expression for batches whose first columns are these.
    pub(crate) fn compile(&self, expr: &Expr, columns: &[Var]) -> Result<Evaluator> {
        Evaluator::compile(self, expr, columns)
    }

    /// Computes an expression that uses no column but outer references.
    pub(crate) fn constant(&self, expr: &Expr) -> Result<Value> {
        if let Some(value) = expr.as_const() {
            return Ok(value.clone());
        }
        let unit = batch(&Stage::schema_of(&[]), Vec::new(), 1)?;
        self.compile(expr, &[])?.operand(&unit)?.value(0)
    }

    /// Starts one partition. The caller must be inside the compute runtime.
    pub(crate) fn open(&self, stage: &Stage, partition: usize) -> Result<Batches> {
        open(&stage.node, partition, &self.statement.task)
    }

    /// The lowering for plans that run while another does: subqueries, lateral inputs and recursive steps.
    pub(crate) fn nested(&self) -> Self {
        Self { trace: None, join_keys: Vec::new(), narrowing: None, ..self.unpaced() }
    }

    /// The lowering for the candidates of a spatial join. Rows that a join above would not want may
    /// still be the nearest, so nothing else narrows their scan.
    pub(crate) fn narrowed(&self, narrowing: Option<Narrowing>) -> Self {
        Self { narrowing, join_keys: Vec::new(), demands: Vec::new(), ..self.clone() }
    }

    /// Shows a nested plan under the current step, without running it. Its runs go through
    /// [`Lowering::lower_run`].
    pub(super) fn explain_nested(&self, title: &str, plan: &Plan) -> Result<Subplan> {
        let Some(trace) = &self.trace else { return Ok(Subplan::default()) };
        trace.subplan(title, |trace| {
            let mut shown = Self { trace: Some(trace), ..self.clone() };
            shown.outer.extend(plan.free_vars().into_iter().map(|id| (id, Value::Null)));
            shown.lower(plan)
        })
    }

    /// Lowers one run of a nested plan, and counts it.
    pub(super) fn lower_run(self, plan: &Plan, subplan: &Subplan) -> Result<Stage> {
        subplan.run(|trace| Self { trace, ..self }.lower(plan))
    }
}
