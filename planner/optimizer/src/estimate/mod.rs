//! Cardinality estimation: how many rows a plan gives.
//!
//! Estimates bear on speed alone. They go up the plan once. Beside each node's rows, the estimator tracks what is
//! known of each variable's values, which filters and joins narrow on the way.
//!
//! | File | Estimates |
//! |---|---|
//! | `column` | A variable's distinct values and range, from the segments' sketches and bounds |
//! | `selectivity` | A filter, from those statistics |
//! | `sample` | A filter on a table, by running it on the table's sample |
//! | `join` | Equal keys |

mod column;
mod join;
mod sample;
mod selectivity;

use std::sync::Arc;

use foldhash::HashMap;
use seine_plan::{
    Aggregate, CteId, Expr, ExprKind, Plan, QueryContext, Scan, ScanColumn, SetKind, Var, VarId,
};
use seine_tables::subset::Members;
use seine_types::{Oid, Result, Value};

use column::{Column, Variable};
pub(crate) use join::{KeyDomain, key_selectivity};
use sample::SampledFilter;

/// The rows of a system view, a recursion or a set-returning function.
const UNKNOWN_ROWS: f64 = 200.0;

pub struct Estimator {
    context: Arc<QueryContext>,
    /// How many tasks share a table, in the fragment that is being planned.
    pub(crate) tasks: usize,
    /// Whether filters are run on samples. That costs more than a narrow query, so it is kept for joins.
    pub(crate) uses_samples: bool,
    variables: HashMap<VarId, Variable>,
    tables: HashMap<Oid, Arc<Members>>,
    stored_columns: HashMap<(Oid, usize), Column>,
    /// By the scan's first variable.
    sampled_filters: HashMap<VarId, Arc<SampledFilter>>,
    ctes: HashMap<CteId, CteEstimate>,
    /// By the node's address. See [`Estimator::memoize`].
    memo: HashMap<usize, Option<f64>>,
}

#[derive(Clone)]
struct CteEstimate {
    rows: f64,
    columns: Vec<Option<Variable>>,
}

impl Estimator {
    pub fn new(context: &Arc<QueryContext>) -> Self {
        Self {
            context: context.clone(),
            tasks: 1,
            uses_samples: false,
            variables: HashMap::default(),
            tables: HashMap::default(),
            stored_columns: HashMap::default(),
            sampled_filters: HashMap::default(),
            ctes: HashMap::default(),
            memo: HashMap::default(),
        }
    }

    /// Estimates each node of this plan at most once from now on. The plan must stay in place and unchanged for as
    /// long as the estimator is used, since its nodes are known by their addresses.
    pub(crate) fn memoize(&mut self, plan: &Plan) {
        self.memo.insert(std::ptr::from_ref(plan).addr(), None);
        plan.inputs().into_iter().for_each(|input| self.memoize(input));
    }

    /// At least 1.
    pub fn rows(&mut self, plan: &Plan) -> Result<f64> {
        self.context.cancel.check()?;
        let address = std::ptr::from_ref(plan).addr();
        if let Some(Some(rows)) = self.memo.get(&address) {
            return Ok(*rows);
        }
        let rows = self.node_rows(plan)?.clamp(1.0, f64::from(f32::MAX));
        self.memo.entry(address).and_modify(|known| *known = Some(rows));
        Ok(rows)
    }

    /// Lets the scans of a CTE be estimated apart from its `With`.
    pub(crate) fn define_cte(&mut self, id: CteId, definition: &Plan) -> Result<()> {
        let rows = self.rows(definition)?;
        let columns = definition.columns().iter().map(|var| self.variables.get(&var.id).cloned()).collect();
        self.ctes.insert(id, CteEstimate { rows, columns });
        Ok(())
    }

    fn node_rows(&mut self, plan: &Plan) -> Result<f64> {
        match plan {
            Plan::With { id, definition, body } => {
                self.define_cte(*id, definition)?;
                return self.rows(body);
            }
            Plan::Recursive { id, seed, step, .. } => {
                self.define_cte(*id, seed)?;
                return Ok((self.ctes[id].rows + self.rows(step)?).max(UNKNOWN_ROWS));
            }
            _ => {}
        }
        let inputs = plan.inputs().into_iter().map(|input| self.rows(input)).collect::<Result<Vec<_>>>()?;
        self.rows_given(plan, &inputs)
    }

    #[inline(never)]
    fn rows_given(&mut self, plan: &Plan, inputs: &[f64]) -> Result<f64> {
        Ok(match plan {
            Plan::Scan(scan) => self.scan_rows(scan)?,
            Plan::Values { rows, .. } => rows.len() as f64,
            Plan::Filter { input, predicate } => self.filter_rows(input, inputs[0], predicate)?,
            Plan::Project { columns, .. } => {
                self.inherit(columns);
                inputs[0]
            }
            Plan::Join { kind, left, right, on } => {
                self.join_rows(*kind, [(left, inputs[0]), (right, inputs[1])], on)?
            }
            Plan::Aggregate(aggregate) => self.aggregate_rows(aggregate, inputs[0])?,
            Plan::DistinctOn { keys, .. } => self.groups(keys, inputs[0])?,
            Plan::Limit { count, .. } => {
                let count = count.as_ref().and_then(Expr::as_const).and_then(Value::as_int);
                count.map_or(inputs[0], |count| inputs[0].min(count as f64))
            }
            Plan::Union { inputs: branches, columns } => {
                let rows = inputs.iter().sum();
                self.unite(branches, columns, rows)?;
                rows
            }
            Plan::SetOperation { kind: SetKind::Intersect, .. } => inputs[0].min(inputs[1]),
            Plan::CteScan { id, columns } => self.cte_rows(*id, columns),
            Plan::Exchange(exchange) => exchange.rows,
            Plan::Expand { calls, .. } => {
                inputs[0] * calls.iter().map(|set| set_rows(&set.call)).fold(1.0, f64::max)
            }
            _ => inputs.first().copied().unwrap_or(UNKNOWN_ROWS),
        })
    }

    fn scan_rows(&mut self, scan: &Scan) -> Result<f64> {
        for (var, column) in &scan.columns {
            if let ScanColumn::Stored(position) = *column {
                let variable = Variable::stored(scan.table(), position, scan.columns[0].0.id);
                self.variables.insert(var.id, variable);
            }
        }
        let shares = if scan.relation == scan.table() { 1 } else { self.tasks };
        Ok(self.context.snapshot.rows(scan.table())? as f64 / shares as f64)
    }

    fn cte_rows(&mut self, id: CteId, columns: &[Var]) -> f64 {
        let Some(cte) = self.ctes.get(&id) else { return UNKNOWN_ROWS };
        for (var, variable) in columns.iter().zip(&cte.columns) {
            self.variables.extend(variable.clone().map(|variable| (var.id, variable)));
        }
        cte.rows
    }

    fn aggregate_rows(&mut self, aggregate: &Aggregate, rows: f64) -> Result<f64> {
        let Aggregate { keys, sets, .. } = aggregate;
        let groups = match sets {
            None => self.groups(keys.iter().map(|(_, key)| key), rows)?,
            Some(sets) => {
                let groups = |set: &Vec<usize>| self.groups(set.iter().map(|&key| &keys[key].1), rows);
                sets.sets.iter().map(groups).sum::<Result<f64>>()?
            }
        };
        self.inherit(keys);
        Ok(groups)
    }

    /// How many groups these keys make of the `rows` of the plan that was estimated last. Keys are taken to be
    /// independent, but those of one table can have no more combinations than it has rows.
    pub(crate) fn groups<'e>(&mut self, keys: impl IntoIterator<Item = &'e Expr>, rows: f64) -> Result<f64> {
        let mut by_source = std::collections::BTreeMap::<VarId, f64>::new();
        let mut computed = 1.0;
        for key in keys {
            if let Some(column) = self.column(key)? {
                let combinations = by_source.entry(column.source).or_insert(1.0);
                *combinations = (*combinations * column.distinct).min(column.source_rows);
                continue;
            }
            let mut inputs = 1.0;
            for id in key.free_vars() {
                inputs *= self.variable(id)?.map_or(rows, |column| column.distinct);
            }
            computed *= if key.is_volatile() { rows } else { rows.sqrt().min(inputs) };
        }
        Ok((by_source.values().product::<f64>() * computed).clamp(1.0, rows.max(1.0)))
    }
}

fn set_rows(call: &Expr) -> f64 {
    match &call.kind {
        ExprKind::Call(call) if let Some(estimate) = call.function.row_estimate => {
            let constants: Vec<_> = call.arguments.iter().map(Expr::as_const).collect();
            estimate(&constants).unwrap_or(UNKNOWN_ROWS)
        }
        _ => UNKNOWN_ROWS.sqrt(),
    }
}
