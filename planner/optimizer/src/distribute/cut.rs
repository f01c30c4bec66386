//! Cuts a plan into fragments, from its scans upwards.
//!
//! Each subplan is either *partitioned*, with each row in exactly one task, or in one place. A scan of a large table
//! starts out partitioned, and stays so under operators that look at one row at a time. Any other operator gets an
//! exchange below it: a hash shuffle on its keys, which keeps it partitioned, or a gather or broadcast, which does
//! not.
//!
//! Estimates only choose among plans that are all correct.

use std::sync::Arc;

use seine_plan::{Exchange, Expr, ExprKind, Plan, QueryContext, Route, ScanColumn, SubqueryKind, Var, Vars};
use seine_tables::catalog::TaskShare;
use seine_types::Result;

use super::{WorkerCapacity, portable, walk};
use crate::estimate::Estimator;

/// The most tasks that one fragment has.
pub const MAX_TASKS: usize = 1024;
/// A slot gets more than one task if each still has this many rows. That evens out slow workers,
/// gives work to those that join, and makes a retry cheaper.
const ROWS_PER_TASK: u64 = 4_000_000;
const MAX_TASKS_PER_SLOT: u64 = 4;
/// Up to this many rows, it is quicker for every task to read a table than to wait for a stage that does.
const REREAD_ROWS: u64 = 100_000;

pub(super) struct PlacedPlan {
    pub(super) plan: Plan,
    pub(super) is_partitioned: bool,
    /// A worker could run it. This is always true of a partitioned plan.
    pub(super) is_portable: bool,
    /// In all tasks together.
    pub(super) rows: f64,
}

pub(super) struct Fragmenter<'a> {
    pub(super) context: &'a Arc<QueryContext>,
    pub(super) vars: &'a mut Vars,
    pub(super) estimator: Estimator,
    /// How many tasks each partitioned fragment has.
    pub(super) tasks: usize,
    pub(super) min_rows: u64,
    pub(super) stripe: Option<[Var; 2]>,
}

/// Inserts exchanges so that as much of the plan as possible runs on the workers. The result has the same rows.
pub fn cut_into_fragments(
    plan: Plan,
    vars: &mut Vars,
    context: &Arc<QueryContext>,
    capacity: WorkerCapacity,
) -> Result<Plan> {
    // Each task of a spatial join reads the candidates, so more tasks than slots would only repeat that. And a
    // lone task needs no shuffle.
    let has_spatial_join = walk::any_node(&plan, |node| matches!(node, Plan::Spatial(_)));
    let per_slot = match has_spatial_join || capacity.slots == 1 {
        true => 1,
        false => (capacity.table_rows / capacity.slots as u64 / ROWS_PER_TASK).clamp(1, MAX_TASKS_PER_SLOT),
    };
    let mut fragmenter = Fragmenter::new(context, vars, capacity, capacity.slots * per_slot as usize);
    let placed = fragmenter.place(plan)?;
    Ok(fragmenter.gathered(placed).plan)
}

/// Plans a load: one fragment of `tasks` tasks that makes all of the plan's rows, hash-partitioned by `keys` if
/// there are any. Returns `None` if the workers cannot make them, or if that needs an exchange and
/// `allows_exchanges` is false.
pub fn load_fragment(
    plan: Plan,
    vars: &mut Vars,
    context: &Arc<QueryContext>,
    capacity: WorkerCapacity,
    tasks: usize,
    keys: &[Expr],
    allows_exchanges: bool,
) -> Result<Option<Exchange>> {
    let mut fragmenter = Fragmenter::new(context, vars, capacity, tasks);
    let mut placed = fragmenter.place(plan)?;
    if !placed.is_partitioned || (!allows_exchanges && walk::has_exchange(&placed.plan)) {
        return Ok(None);
    }
    if !keys.is_empty() {
        placed = fragmenter.shuffled(placed, keys);
    }
    Ok(Some(fragmenter.exchange(placed, &[])))
}

impl<'a> Fragmenter<'a> {
    pub(super) fn new(
        context: &'a Arc<QueryContext>,
        vars: &'a mut Vars,
        capacity: WorkerCapacity,
        tasks: usize,
    ) -> Self {
        let estimator = Estimator::new(context);
        let tasks = tasks.min(MAX_TASKS);
        Self { context, vars, estimator, tasks, min_rows: capacity.min_rows, stripe: None }
    }

    /// Decides where a plan runs, bottom up. The plan must have no outer references.
    pub(super) fn place(&mut self, mut plan: Plan) -> Result<PlacedPlan> {
        let rows = self.estimator.rows(&plan)?;
        let is_portable = portable::node(&plan);
        match plan {
            // The only task has every row, so whatever it can compute needs no exchange below it.
            Plan::Join { .. } | Plan::Aggregate(_) | Plan::Window(_)
                if self.tasks == 1
                    && portable::tree(&plan)
                    && self.table_rows(&plan)? >= self.min_rows.max(1) =>
            {
                Ok(PlacedPlan { plan, is_partitioned: true, is_portable: true, rows })
            }
            Plan::Scan(ref mut scan) => {
                // A task's share of a table has an oid of its own, which `tableoid` must not show.
                let is_partitioned = is_portable
                    && scan.columns.iter().all(|(_, column)| *column != ScanColumn::TableOid)
                    && self.context.snapshot.rows(scan.relation)? >= self.min_rows;
                if is_partitioned {
                    scan.relation = TaskShare::oid(scan.relation);
                }
                Ok(PlacedPlan { plan, is_partitioned, is_portable, rows })
            }
            // Its step runs many times, and would be a job each time.
            Plan::Recursive { .. } => self.unchanged(plan),
            Plan::Join { kind, left, right, on } if is_portable => self.join(kind, *left, *right, on, rows),
            Plan::Spatial(join) if is_portable => self.spatial_join(*join, rows),
            Plan::Aggregate(mut node) if is_portable => {
                let input = self.place(node.input.take())?;
                self.aggregate(node, input, rows)
            }
            _ => self.place_other(plan, is_portable, rows),
        }
    }

    fn place_other(&mut self, mut plan: Plan, is_portable: bool, rows: f64) -> Result<PlacedPlan> {
        let inputs = plan.inputs_mut().into_iter().map(|input| self.place_input(input.take()));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut is_partitioned =
            is_portable && !inputs.is_empty() && inputs.iter().all(|input| input.is_partitioned);
        match &plan {
            Plan::Filter { .. } | Plan::Project { .. } => {
                plan.exprs_mut().into_iter().try_for_each(|expr| self.place_subqueries(expr))?;
            }
            Plan::Expand { .. } | Plan::Union { .. } => {}
            Plan::Window(window) if is_partitioned && !window.partition.is_empty() => {
                inputs = inputs.into_iter().map(|input| self.shuffled(input, &window.partition)).collect();
            }
            _ => is_partitioned = false,
        }
        let is_portable = is_portable && inputs.iter().all(|input| input.is_portable);
        for (place, input) in plan.inputs_mut().into_iter().zip(inputs) {
            *place = if is_partitioned { input.plan } else { self.gathered(input).plan };
        }
        if let Plan::Limit { input, offset, count: Some(count), ties } = &mut plan
            && ties.is_empty()
            && let Some(rows) =
                self.known(count).zip(offset.as_ref().map_or(Some(0), |offset| self.known(offset)))
        {
            limit_each_task(input, rows.0.saturating_add(rows.1));
        }
        Ok(PlacedPlan { plan, is_partitioned, is_portable, rows })
    }

    /// The right side of a lateral join stays as it is.
    pub(super) fn place_input(&mut self, plan: Plan) -> Result<PlacedPlan> {
        if plan.free_vars().is_empty() { self.place(plan) } else { self.unchanged(plan) }
    }

    pub(super) fn unchanged(&mut self, plan: Plan) -> Result<PlacedPlan> {
        Ok(PlacedPlan {
            is_partitioned: false,
            is_portable: portable::tree(&plan),
            rows: self.estimator.rows(&plan)?,
            plan,
        })
    }

    /// A large subquery that is the same for every row is computed once, not by each task. One that
    /// only some rows reach is left alone, since it may fail and nobody may need it.
    fn place_subqueries(&mut self, expr: &mut Expr) -> Result<()> {
        match &mut expr.kind {
            ExprKind::Case { .. } | ExprKind::Coalesce(_) | ExprKind::Or(_) => return Ok(()),
            ExprKind::Subquery(subquery)
                if subquery.kind != SubqueryKind::Exists
                    && subquery.plan.free_vars().is_empty()
                    && !subquery.plan.is_ordered()
                    && portable::tree(&subquery.plan)
                    && self.table_rows(&subquery.plan)? > REREAD_ROWS =>
            {
                let placed = self.place(subquery.plan.take())?;
                subquery.plan = self.broadcast(placed)?;
            }
            _ => {}
        }
        expr.children_mut().into_iter().try_for_each(|child| self.place_subqueries(child))
    }

    fn known(&self, count: &Expr) -> Option<i64> {
        let value = match &count.unlabelled().kind {
            ExprKind::Const(value) => value,
            ExprKind::Parameter(position) => self.context.parameters.get(*position)?,
            _ => return None,
        };
        value.as_int().filter(|&rows| rows >= 0)
    }

    /// The rows of the tables that it scans, before any filter.
    pub(super) fn table_rows(&self, plan: &Plan) -> Result<u64> {
        walk::scanned_relations(plan).into_iter().map(|relation| self.context.snapshot.rows(relation)).sum()
    }

    /// `keys` are added to the fragment's columns, and choose each row's task.
    pub(super) fn exchange(&mut self, placed: PlacedPlan, keys: &[Expr]) -> Exchange {
        let columns = placed.plan.columns();
        let keyed = keys.iter().map(|key| (self.vars.fresh("key", key.ty.clone()), key.clone())).collect();
        let (fragment, route, rows) = match keys {
            [] => (placed.plan, Route::Everyone, placed.rows),
            _ => (placed.plan.extend(keyed), Route::ByKeys, placed.rows / self.tasks as f64),
        };
        let tasks = if placed.is_partitioned { self.tasks } else { 1 };
        let stripe = self.stripe.as_ref().map(|bounds| [bounds[0].id, bounds[1].id]);
        Exchange { fragment, tasks, route, columns, rows, stripe }
    }

    pub(super) fn gathered(&mut self, placed: PlacedPlan) -> PlacedPlan {
        if !placed.is_partitioned {
            return placed;
        }
        let rows = placed.rows;
        PlacedPlan {
            plan: Plan::Exchange(Box::new(self.exchange(placed, &[]))),
            is_partitioned: false,
            is_portable: true,
            rows,
        }
    }

    /// Rows with equal keys are in the same task. There is at least one key.
    pub(super) fn shuffled(&mut self, placed: PlacedPlan, keys: &[Expr]) -> PlacedPlan {
        let rows = placed.rows;
        PlacedPlan {
            plan: Plan::Exchange(Box::new(self.exchange(placed, keys))),
            is_partitioned: true,
            is_portable: true,
            rows,
        }
    }

    /// A plan that gives every task all of a portable piece's rows, and the same rows.
    pub(super) fn broadcast(&mut self, mut placed: PlacedPlan) -> Result<Plan> {
        let is_repeatable =
            !walk::has_exchange(&placed.plan) && !walk::any_node(&placed.plan, walk::picks_among_ties);
        if is_repeatable && self.table_rows(&placed.plan)? <= REREAD_ROWS {
            walk::scan_whole_tables(&mut placed.plan);
            return Ok(placed.plan);
        }
        Ok(match placed.plan {
            Plan::Exchange(_) if !placed.is_partitioned => placed.plan,
            _ => Plan::Exchange(Box::new(self.exchange(placed, &[]))),
        })
    }
}

/// Pushes a limit into the tasks below it: each needs to return only that many rows, its first ones if they are
/// sorted.
fn limit_each_task(plan: &mut Plan, rows: i64) {
    let (exchange, keys) = match plan {
        Plan::Project { input, .. } => return limit_each_task(input, rows),
        Plan::Exchange(exchange) => (exchange, None),
        Plan::Sort { input, keys } => match &mut **input {
            Plan::Exchange(exchange) if keys.iter().all(|key| portable::expr(&key.expr)) => {
                (exchange, Some(keys))
            }
            _ => return,
        },
        _ => return,
    };
    let mut input = Box::new(exchange.fragment.take());
    if let Some(keys) = keys {
        input = Box::new(Plan::Sort { input, keys: keys.clone() });
    }
    let count = Some(Expr::constant(rows, seine_types::Type::Int8));
    exchange.fragment = Plan::Limit { input, offset: None, count, ties: Vec::new() };
    exchange.rows = exchange.rows.min(rows as f64 * exchange.tasks as f64).max(1.0);
}
