//! Turns an optimized logical plan into a physical one, by choosing an algorithm for each node.
//!
//! The planner goes down the tree once. On the way it carries what the nodes above ask of those below: which
//! columns and how many rows are wanted, a stored order to keep, join keys to filter by, and whether side
//! effects need rows one at a time.

mod aggregate;
mod as_of;
mod cte;
mod dealing;
mod group_top_n;
mod join;
mod order;
mod pacing;
mod recursion;
mod scan;
mod scan_conditions;
mod scan_top_n;
mod spatial;
mod subplan;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use seine_plan::physical::{NodeId, Operator, PhysicalPlan, PhysicalQuery, RemoteExchange};
use seine_plan::{
    Exchange, Expr, Plan, QueryContext, SetCall, SideEffects, SortKey, SystemRows, Var, VarSet, Vars,
};
use seine_types::{Result, Value, err};

pub use scan::rows_to_scan;

use crate::estimate::Estimator;
use join::PendingJoinFilter;
use order::OrderDemand;
use pacing::Consumer;

/// Past this many rows, a top-N is slower than a full sort.
const MAX_TOP_N_ROWS: usize = 100_000;

/// How much work to spend on a plan's estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimates {
    /// Only those that decide between algorithms.
    Needed,
    /// Also each operator's rows, which EXPLAIN ANALYZE shows.
    Analyzed,
    /// Also all that EXPLAIN shows. Indexes are asked how many rows each scan will touch.
    Shown,
}

/// The result gives the same columns in the same order.
pub fn plan_physical(
    plan: &Plan,
    vars: Vars,
    context: &Arc<QueryContext>,
    estimates: Estimates,
) -> Result<PhysicalQuery> {
    let estimator = |uses_samples| {
        let mut estimator = Estimator::new(context);
        estimator.uses_samples = uses_samples;
        if uses_samples {
            estimator.memoize(plan);
        }
        RefCell::new(estimator)
    };
    let statement = Statement {
        context,
        estimates,
        estimator: estimator(plan.has_join()),
        shown_estimator: (estimates != Estimates::Needed).then(|| estimator(true)),
        cte_threads: RefCell::default(),
        vars: RefCell::new(vars),
        node_count: Cell::new(0),
    };
    let is_row_by_row = context.calls.row_by_row;
    let planner = Planner {
        statement: &statement,
        threads: if is_row_by_row { 1 } else { context.settings.threads.max(1) },
        consumer: Consumer { is_outside_plan: is_row_by_row, ..Consumer::default() },
        outer: VarSet::new(),
        join_filters: Vec::new(),
        orders: Vec::new(),
    };
    let mut root = planner.plan(plan)?;
    if is_row_by_row {
        root = planner.row_by_row(root)?;
    }
    Ok(PhysicalQuery {
        root: Arc::new(root),
        node_count: statement.node_count.get() as usize,
        vars: statement.vars.into_inner(),
    })
}

struct Statement<'a> {
    context: &'a Arc<QueryContext>,
    estimates: Estimates,
    estimator: RefCell<Estimator>,
    /// What is only shown is estimated apart, so that showing a plan cannot change it.
    shown_estimator: Option<RefCell<Estimator>>,
    /// How many threads are expected to compute each CTE.
    cte_threads: RefCell<foldhash::HashMap<seine_plan::CteId, usize>>,
    vars: RefCell<Vars>,
    node_count: Cell<u32>,
}

/// Plans one place in the tree. A node that asks something of its input plans that with a changed copy.
#[derive(Clone)]
struct Planner<'a> {
    statement: &'a Statement<'a>,
    threads: usize,
    consumer: Consumer,
    /// The outer references of the enclosing subplans.
    outer: VarSet,
    join_filters: Vec<PendingJoinFilter>,
    orders: Vec<OrderDemand>,
}

/// What a node's consumer will use of it. A node may always give more.
#[derive(Clone, Copy, Default)]
struct Wanted<'a> {
    /// If set, the columns may also come in any order.
    columns: Option<&'a VarSet>,
    first_rows: Option<usize>,
}

impl<'a> Wanted<'a> {
    fn only(columns: &'a VarSet) -> Self {
        Self { columns: Some(columns), first_rows: None }
    }

    fn keep(&self, columns: &[Var]) -> Vec<Var> {
        let is_wanted = |column: &&Var| self.columns.is_none_or(|wanted| wanted.contains(&column.id));
        columns.iter().filter(is_wanted).cloned().collect()
    }
}

impl Planner<'_> {
    fn context(&self) -> &Arc<QueryContext> {
        self.statement.context
    }

    fn estimate(&self, plan: &Plan) -> Result<f64> {
        self.statement.estimator.borrow_mut().rows(plan)
    }

    fn next_id(&self) -> NodeId {
        NodeId(self.statement.node_count.replace(self.statement.node_count.get() + 1))
    }

    fn effects<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> SideEffects {
        SideEffects::of_exprs(exprs, self.context())
    }

    /// Makes a node, and plans the subqueries in its expressions.
    fn node(
        &self,
        mut operator: Operator,
        inputs: Vec<PhysicalPlan>,
        columns: Vec<Var>,
    ) -> Result<PhysicalPlan> {
        operator.exprs_mut().into_iter().try_for_each(|expr| self.plan_subqueries(expr))?;
        let most_threads = inputs.iter().map(|input| input.expected_threads).max().unwrap_or(1);
        let expected_threads = match &operator {
            Operator::Aggregate(aggregation) if aggregation.keys.is_empty() => 1,
            Operator::Window(window) if window.partition.is_empty() => 1,
            Operator::HashJoin(_)
            | Operator::NestedLoopJoin(_)
            | Operator::AsOfJoin(_)
            | Operator::With(_) => inputs[1].expected_threads,
            Operator::Sort { .. }
            | Operator::GatherRanges
            | Operator::Limit { .. }
            | Operator::Unique { .. }
            | Operator::Pace(_)
            | Operator::Append { is_lazy: true }
            | Operator::RecursiveUnion { .. }
            | Operator::Exchange(_) => 1,
            _ => most_threads,
        };
        let mut node = PhysicalPlan {
            id: self.next_id(),
            operator,
            inputs: inputs.into_iter().map(Arc::new).collect(),
            columns,
            max_threads: self.threads,
            expected_threads,
            dealt_work_per_row: None,
            estimated_rows: None,
            shown_rows: None,
        };
        if self.context().settings.rewrites && self.outer.is_empty() {
            dealing::mark_dealt_inputs(&mut node);
        }
        Ok(node)
    }

    /// A node that gives its input's columns.
    fn above(&self, operator: Operator, input: PhysicalPlan) -> Result<PhysicalPlan> {
        let columns = input.columns.clone();
        self.node(operator, vec![input], columns)
    }

    /// Gives exactly the plan's columns, in order.
    fn plan(&self, plan: &Plan) -> Result<PhysicalPlan> {
        self.plan_wanted(plan, Wanted::default())
    }

    fn plan_wanted(&self, plan: &Plan, wanted: Wanted<'_>) -> Result<PhysicalPlan> {
        self.context().cancel.check()?;
        let mut node = self.plan_node(plan, wanted)?;
        if let Some(estimator) = &self.statement.shown_estimator {
            node.shown_rows = Some(estimator.borrow_mut().rows(plan)?);
        }
        Ok(node)
    }

    fn plan_node(&self, plan: &Plan, wanted: Wanted<'_>) -> Result<PhysicalPlan> {
        match plan {
            Plan::Sort { .. } | Plan::Aggregate(_) | Plan::Window(_) | Plan::SetOperation { .. }
                if !self.consumer.is_indifferent() =>
            {
                self.unpaced().plan_wanted(plan, wanted)
            }
            Plan::Scan(scan) => self.scan(scan, None, wanted),
            Plan::System { view, columns } => self.system_scan(view, columns),
            Plan::Values { columns, rows } => {
                let is_row_by_row = self.consumer.paces(&self.effects(rows.iter().flatten()));
                self.node(Operator::Values { rows: rows.clone(), is_row_by_row }, Vec::new(), columns.clone())
            }
            Plan::Filter { input, predicate } => {
                let filter = self.filter(input, predicate, wanted)?;
                self.with_hash_lookup(filter, input, predicate)
            }
            Plan::Project { input, columns } => self.project(input, columns, wanted),
            Plan::Join { kind, left, right, on } => {
                self.join(*kind, left, right, on, wanted.keep(&plan.columns()))
            }
            Plan::Spatial(join) => self.spatial_join(join, wanted.keep(&plan.columns())),
            Plan::Aggregate(aggregate) => self.aggregate(plan, aggregate),
            Plan::Window(window) => self.window(window),
            Plan::Sort { input, keys } => self.sort(input, keys, wanted),
            Plan::Limit { input, offset, count, ties } => self.limit(input, offset, count, ties),
            Plan::DistinctOn { input, keys } => self.distinct_on(input, keys),
            Plan::Union { inputs, columns } => {
                let inputs = inputs.iter().map(|input| self.plan(input)).collect::<Result<_>>()?;
                self.node(
                    Operator::Append { is_lazy: !self.consumer.is_indifferent() },
                    inputs,
                    columns.clone(),
                )
            }
            &Plan::SetOperation { kind, all, ref left, ref right, ref columns } => {
                let inputs = vec![self.plan(left)?, self.plan(right)?];
                self.node(Operator::HashSetOperation { kind, all }, inputs, columns.clone())
            }
            Plan::Expand { input, calls, ordinality } => self.project_set(input, calls, ordinality, wanted),
            Plan::With { id, definition, body } => self.with(*id, definition, body, wanted),
            Plan::CteScan { id, columns } => self.cte_scan(*id, columns),
            Plan::Recursive { id, seed, step, all, columns } => {
                self.recursive_union(*id, seed, step, *all, columns)
            }
            Plan::Exchange(exchange) => self.exchange(exchange),
        }
    }

    fn system_scan(&self, view: &SystemRows, columns: &[(Var, usize)]) -> Result<PhysicalPlan> {
        // PostgreSQL would give each row the state just after it was written, and that is gone.
        let has_several_rows = view.0.spool().is_some_and(|rows| rows.rows() > 1);
        if has_several_rows && view.0.effects().is_some_and(|made| self.consumer.effects.observe(made)) {
            let message = "a query cannot observe the side effects of a change in WITH row by row";
            return Err(err!(FEATURE_NOT_SUPPORTED, "{message}")
                .hint("Move calls such as currval() into that change's RETURNING list."));
        }
        let (columns, positions) = columns.iter().cloned().unzip();
        self.node(Operator::SystemScan { view: view.clone(), positions }, Vec::new(), columns)
    }

    fn filter(&self, input: &Plan, predicate: &Expr, wanted: Wanted<'_>) -> Result<PhysicalPlan> {
        let effects = self.effects([predicate]);
        let input = match input {
            Plan::Scan(scan) => return self.feeding(&effects).scan(scan, Some(predicate), wanted),
            Plan::Expand { .. } => {
                let mut used = wanted.columns.cloned();
                used.iter_mut().for_each(|used| predicate.add_free_vars(used));
                self.beneath(&effects)
                    .plan_wanted(input, Wanted { columns: used.as_ref(), first_rows: None })?
            }
            _ => self.with_rank_limit(self.beneath(&effects).plan(input)?, input, predicate)?,
        };
        self.filter_above(input, predicate.clone(), wanted)
    }

    fn filter_above(&self, input: PhysicalPlan, predicate: Expr, wanted: Wanted<'_>) -> Result<PhysicalPlan> {
        let input = self.pace(input, &self.effects([&predicate]))?;
        let columns = wanted.keep(&input.columns);
        self.node(Operator::Filter { predicate }, vec![input], columns)
    }

    fn project(&self, input: &Plan, columns: &[(Var, Expr)], wanted: Wanted<'_>) -> Result<PhysicalPlan> {
        let (columns, exprs): (Vec<_>, Vec<_>) = columns.iter().cloned().unzip();
        let effects = self.effects(&exprs);
        let used = free_vars(&exprs);
        let wanted = Wanted { columns: Some(&used), first_rows: wanted.first_rows };
        let rows = self.pace(self.beneath(&effects).plan_wanted(input, wanted)?, &effects)?;
        self.end_pacing(self.node(Operator::Project { exprs }, vec![rows], columns)?, &effects, input)
    }

    fn project_set(
        &self,
        input: &Plan,
        calls: &[SetCall],
        ordinality: &Option<Var>,
        wanted: Wanted<'_>,
    ) -> Result<PhysicalPlan> {
        let effects = self.effects(calls.iter().map(|set| &set.call));
        let input = self.pace(self.beneath(&effects).plan(input)?, &effects)?;
        let mut columns = wanted.keep(&input.columns);
        columns.extend(calls.iter().flat_map(|set| &set.columns).chain(ordinality).cloned());
        let operator = Operator::ProjectSet { calls: calls.to_vec(), has_ordinality: ordinality.is_some() };
        self.node(operator, vec![input], columns)
    }

    fn sort(&self, input: &Plan, keys: &[SortKey], wanted: Wanted<'_>) -> Result<PhysicalPlan> {
        if let Some(sorted) = self.presorted(input, &[], keys, wanted.first_rows)? {
            return Ok(sorted);
        }
        let limit = wanted.first_rows.filter(|rows| (1..=MAX_TOP_N_ROWS).contains(rows));
        let mut unsorted = self.plan(input)?;
        if limit.is_none() && unsorted.expected_threads > 1 {
            unsorted.estimated_rows = Some(self.estimate(input)?);
        }
        self.with_scan_threshold(self.above(Operator::Sort { keys: keys.to_vec(), limit }, unsorted)?)
    }

    fn limit(
        &self,
        input: &Plan,
        offset: &Option<Expr>,
        count: &Option<Expr>,
        ties: &[Expr],
    ) -> Result<PhysicalPlan> {
        let known = |rows: &Expr| usize::try_from(rows.as_const().and_then(Value::as_int)?).ok();
        let skipped = offset.as_ref().map_or(Some(0), known);
        let given = count.as_ref().and_then(known).filter(|_| ties.is_empty());
        let first_rows = skipped.zip(given).map(|(skipped, given)| skipped.saturating_add(given));
        let input = self.stopping_early().plan_wanted(input, Wanted { columns: None, first_rows })?;
        self.above(
            Operator::Limit { offset: offset.clone(), count: count.clone(), ties: ties.to_vec() },
            input,
        )
    }

    /// A task runs on one thread, and nothing above the exchange reaches into it.
    fn exchange(&self, exchange: &Exchange) -> Result<PhysicalPlan> {
        let &Exchange { ref fragment, tasks, route, ref columns, rows: _, stripe } = exchange;
        let in_task = Self { threads: 1, outer: VarSet::new(), ..self.detached() };
        let enclosing_tasks = std::mem::replace(&mut self.statement.estimator.borrow_mut().tasks, tasks);
        let fragment = in_task.plan(fragment)?;
        self.statement.estimator.borrow_mut().tasks = enclosing_tasks;
        self.node(
            Operator::Exchange(RemoteExchange { tasks, route, stripe }),
            vec![fragment],
            columns.clone(),
        )
    }

    /// The planner for a plan that runs apart from the nodes above it.
    fn detached(&self) -> Self {
        Self { join_filters: Vec::new(), orders: Vec::new(), ..self.unpaced() }
    }
}

fn free_vars<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> VarSet {
    let mut vars = VarSet::new();
    exprs.into_iter().for_each(|expr| expr.add_free_vars(&mut vars));
    vars
}
