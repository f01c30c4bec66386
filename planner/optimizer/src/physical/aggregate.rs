//! Plans aggregates and windows.

use seine_functions::aggregates::AggregateTag;
use seine_functions::is_own_key;
use seine_plan::physical::{Aggregation, Operator, PhysicalPlan, WindowAggregation};
use seine_plan::{Aggregate, AggregateCall, Phase, Plan, Scan, Window};
use seine_tables::segment::Statistics;
use seine_tables::subset::ScanSource;
use seine_types::{Result, Type, Value};

use super::{Planner, Wanted, free_vars};

impl Planner<'_> {
    pub(super) fn aggregate(&self, plan: &Plan, aggregate: &Aggregate) -> Result<PhysicalPlan> {
        if let Some(summary) = self.catalog_summary(aggregate)? {
            return self.node(summary, Vec::new(), plan.columns());
        }
        if let Some(extremes) = self.extremes(aggregate)? {
            return Ok(extremes);
        }
        let order = self.group_order(plan, aggregate)?;
        let aggregation = Aggregation {
            keys: aggregate.keys.iter().map(|(_, key)| key.clone()).collect(),
            sets: aggregate.sets.clone(),
            calls: aggregate.calls.iter().map(|(_, call)| call.clone()).collect(),
            is_input_grouped: order.is_some(),
        };
        let effects = self.effects(plan.exprs());
        let planner = order.map_or_else(|| self.clone(), |order| self.in_order_as_above(&order));
        let input = planner
            .beneath(&effects)
            .plan_wanted(&aggregate.input, Wanted::only(&free_vars(plan.exprs())))?;
        let input = self.pace(input, &effects)?;
        let mut node = self.node(Operator::Aggregate(aggregation), vec![input], plan.columns())?;
        if node.expected_threads > 1 {
            node.estimated_rows = Some(self.estimate(plan)?);
        }
        Ok(node)
    }

    pub(super) fn window(&self, window: &Window) -> Result<PhysicalPlan> {
        let Window { input, partition, order, calls } = window;
        let presorted = if self.context().settings.rewrites && shares_sort(window) {
            Some(self.plan(input)?)
        } else {
            self.presorted(input, partition, order, None)?
        };
        let aggregation = WindowAggregation {
            partition: partition.clone(),
            order: order.clone(),
            calls: calls.iter().map(|(_, call)| call.clone()).collect(),
            is_input_sorted: presorted.is_some(),
        };
        let input = presorted.map_or_else(|| self.plan(input), Ok)?;
        let columns = input.columns.iter().chain(calls.iter().map(|(var, _)| var)).cloned().collect();
        self.node(Operator::Window(aggregation), vec![input], columns)
    }

    /// Whole-table counts, minimums and maximums, if the catalog knows every one of them.
    fn catalog_summary(
        &self,
        Aggregate { input, keys, sets, calls }: &Aggregate,
    ) -> Result<Option<Operator>> {
        let (Plan::Scan(scan @ Scan { sample: None, .. }), [], None) = (&**input, &keys[..], sets) else {
            return Ok(None);
        };
        let is_share = scan.relation != scan.table();
        if is_share || !self.context().settings.rewrites {
            return Ok(None);
        }
        let mut row = Vec::new();
        for (var, call) in calls {
            let Some(value) = self.known_aggregate(scan, call, &var.ty)? else { return Ok(None) };
            row.push(value);
        }
        Ok(Some(Operator::CatalogSummary { relation: scan.relation, label: scan.label.clone(), row }))
    }

    fn known_aggregate(&self, scan: &Scan, call: &AggregateCall, result: &Type) -> Result<Option<Value>> {
        let AggregateCall {
            function,
            arguments,
            distinct: false,
            order: _,
            filter: None,
            phase: Phase::Whole,
        } = call
        else {
            return Ok(None);
        };
        let context = self.context();
        let argument = match (function.tag, &arguments[..]) {
            (Some(AggregateTag::Count), []) => {
                return Ok(Some((context.snapshot.rows(scan.relation)? as i64).into()));
            }
            (Some(AggregateTag::Count | AggregateTag::Min | AggregateTag::Max), [argument])
                if context.settings.use_indexes =>
            {
                argument
            }
            _ => return Ok(None),
        };
        let Some(position) = argument.as_var().and_then(|id| scan.stored_position(id)) else {
            return Ok(None);
        };
        let Some(statistics) = exact_statistics(&context.snapshot.sources(scan.relation)?, position)? else {
            return Ok(None);
        };
        // Bounds are keys, which for some types are not the values. A float's zero has lost its sign.
        let is_value = |bound: &Value| {
            argument.ty.layout() == result.layout()
                && match bound {
                    Value::Float(number) => *number != 0.0,
                    _ => is_own_key(&argument.ty),
                }
        };
        Ok(match (function.tag, statistics.range) {
            (Some(AggregateTag::Count), _) => Some(((statistics.rows - statistics.nulls) as i64).into()),
            (Some(AggregateTag::Min), Some((least, _))) if is_value(&least) => Some(least),
            (Some(AggregateTag::Max), Some((_, greatest))) if is_value(&greatest) => Some(greatest),
            _ => None,
        })
    }
}

/// A column's statistics, unless deleted rows are counted in them.
fn exact_statistics(sources: &[ScanSource], position: usize) -> Result<Option<Statistics>> {
    let mut merged = Statistics::default();
    for source in sources {
        for live in &source.segments {
            if live.deleted.is_some() {
                return Ok(None);
            }
            merged.merge(&live.segment.statistics(&source.columns[position])?);
        }
    }
    Ok(Some(merged))
}

/// Whether the windows right below this one leave their rows in an order that serves it.
fn shares_sort(window: &Window) -> bool {
    sorting_window(&window.input).is_some_and(|sorter| sorter.window_order().serves(window.window_order()))
}

/// If a plan is a stack of windows, the last of them that sorts.
fn sorting_window(plan: &Plan) -> Option<&Window> {
    let Plan::Window(window) = plan else { return None };
    let below = sorting_window(&window.input);
    below.filter(|sorter| sorter.window_order().serves(window.window_order())).or(Some(window))
}
