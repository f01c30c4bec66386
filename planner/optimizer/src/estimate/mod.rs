//! Guesses how many rows a plan gives, from the segments' bounds and distinct counts.
//!
//! Estimates bear on speed alone: they order joins and pick the side to hold.

use std::sync::Arc;

use foldhash::HashMap;
use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, QueryContext, ScanColumn, Var, VarId, VarSet};
use seine_types::{Oid, Result, Value};

/// The share of rows that pass a test about which nothing is known.
const UNKNOWN_SHARE: f64 = 0.25;
/// The share that equal a value, where the number of distinct values is not known.
const UNKNOWN_EQUAL_SHARE: f64 = 0.01;
/// The rows of a system view, a CTE or a set-returning function.
const UNKNOWN_ROWS: f64 = 200.0;

/// A join's keys filter a scan only if the column has this many distinct values for each of them.
const VALUES_PER_JOIN_KEY: f64 = 4.0;
/// Storage tests numbers that lie this close together with a bitmap, which is cheaper than the join's hashing.
const DENSE_SPAN: f64 = (1 << 24) as f64;

#[derive(Clone, Copy)]
struct Column {
    rows: f64,
    distinct: f64,
    range: Option<(f64, f64)>,
}

pub struct Estimator {
    context: Arc<QueryContext>,
    /// How many tasks share a table, in the fragment that is being planned.
    pub(crate) tasks: usize,
    /// The stored column behind each variable of the plans seen so far.
    origins: HashMap<VarId, (Oid, usize)>,
    columns: HashMap<(Oid, usize), Column>,
}

impl Estimator {
    pub fn new(context: &Arc<QueryContext>) -> Self {
        Self { context: context.clone(), tasks: 1, origins: HashMap::default(), columns: HashMap::default() }
    }

    /// At least 1.
    pub fn rows(&mut self, plan: &Plan) -> Result<f64> {
        self.context.cancel.check()?;
        let inputs = plan.inputs().into_iter().map(|input| self.rows(input)).collect::<Result<Vec<_>>>()?;
        let rows = match plan {
            Plan::Scan(scan) => {
                for (var, column) in &scan.columns {
                    if let ScanColumn::Stored(position) = column {
                        self.origins.insert(var.id, (scan.table(), *position));
                    }
                }
                {
                    let shares = if scan.relation == scan.table() { 1 } else { self.tasks };
                    self.context.snapshot.rows(scan.table())? as f64 / shares as f64
                }
            }
            Plan::Values { rows, .. } => rows.len() as f64,
            Plan::Filter { predicate, .. } => inputs[0] * self.share(predicate)?,
            Plan::Project { columns, .. } => {
                self.inherit(columns);
                inputs[0]
            }
            Plan::Join { kind, left, right, on } => {
                let terms = on.clone().into_conjuncts();
                let sides = [(&left.column_ids(), inputs[0]), (&right.column_ids(), inputs[1])];
                let pairs = self.join_rows(sides, &terms.iter().collect::<Vec<_>>())?;
                match kind {
                    JoinKind::Inner => pairs,
                    JoinKind::Left => pairs.max(inputs[0]),
                    JoinKind::Full => pairs.max(inputs[0]).max(inputs[1]),
                    JoinKind::Semi => pairs.min(inputs[0]),
                    JoinKind::Anti => (inputs[0] - pairs).max(inputs[0] * UNKNOWN_SHARE),
                }
            }
            Plan::Aggregate(aggregate) => {
                self.inherit(&aggregate.keys);
                let mut groups = 1.0;
                for (_, key) in &aggregate.keys {
                    groups *= self.column(key)?.map_or(inputs[0].sqrt(), |column| column.distinct);
                }
                f64::min(groups, inputs[0])
            }
            Plan::Limit { count, .. } => {
                let count = count.as_ref().and_then(Expr::as_const).and_then(Value::as_int);
                count.map_or(inputs[0], |count| inputs[0].min(count as f64))
            }
            Plan::Union { .. } => inputs.iter().sum(),
            Plan::With { .. } => inputs[1],
            Plan::Exchange(exchange) => exchange.rows,
            Plan::Expand { calls, .. } => {
                inputs[0] * calls.iter().map(|set| set_rows(&set.call)).fold(1.0, f64::max)
            }
            _ => inputs.first().copied().unwrap_or(UNKNOWN_ROWS),
        };
        Ok(rows.max(1.0))
    }

    /// The pairs that pass `terms`, given each side's columns and rows.
    pub(super) fn join_rows(&mut self, [left, right]: [(&VarSet, f64); 2], terms: &[&Expr]) -> Result<f64> {
        let (mut distinct, mut most, mut share) = ([1.0_f64; 2], [1.0_f64; 2], 1.0);
        for term in terms {
            let Some((left_key, right_key)) = term.as_join_key(Comparison::Equal, left.0, right.0) else {
                share *= self.share(term)?;
                continue;
            };
            for (side, (key, rows)) in [(left_key, left.1), (right_key, right.1)].into_iter().enumerate() {
                let column = self.column(key)?;
                distinct[side] *= column.map_or(rows, |column| column.distinct);
                most[side] = most[side].max(column.map_or(rows, |column| column.rows));
            }
        }
        // Several keys are seldom independent: together they at most pick one row of the smaller table.
        let keys = distinct[0].max(distinct[1]);
        let single = terms.len() == 1;
        Ok(left.1 * right.1 * share / if single { keys } else { keys.min(most[0].min(most[1])) })
    }

    fn inherit(&mut self, columns: &[(Var, Expr)]) {
        for (var, expr) in columns {
            if let Some(&origin) = expr.unlabelled().as_var().and_then(|id| self.origins.get(&id)) {
                self.origins.insert(var.id, origin);
            }
        }
    }

    fn column(&mut self, expr: &Expr) -> Result<Option<Column>> {
        let origin = expr.unlabelled().as_var().and_then(|id| self.origins.get(&id)).copied();
        origin.map(|origin| self.stored(origin)).transpose()
    }

    /// The most keys of a join that are worth testing a stored column against while it is scanned.
    pub fn useful_keys(&mut self, origin: (Oid, usize), indexed: bool) -> Result<usize> {
        let column = self.stored(origin)?;
        let is_dense = column.range.is_some_and(|(least, greatest)| greatest - least < DENSE_SPAN);
        let useful = column.distinct / VALUES_PER_JOIN_KEY;
        Ok(if indexed || is_dense { useful as usize } else { 0 })
    }

    fn stored(&mut self, origin: (Oid, usize)) -> Result<Column> {
        if let Some(column) = self.columns.get(&origin) {
            return Ok(*column);
        }
        let members = self.context.snapshot.members(origin.0)?;
        let statistics = members.statistics(origin.1)?;
        let range =
            statistics.range.as_ref().and_then(|(least, greatest)| number(least).zip(number(greatest)));
        let column =
            Column { rows: statistics.rows as f64, distinct: statistics.distinct().max(1) as f64, range };
        self.columns.insert(origin, column);
        Ok(column)
    }

    fn share(&mut self, term: &Expr) -> Result<f64> {
        Ok(match &term.kind {
            ExprKind::And(terms) => {
                let mut ranges = HashMap::<VarId, f64>::default();
                let mut share = 1.0;
                for term in terms {
                    match self.range_share(term)? {
                        // Two bounds on one column cut from its two ends.
                        Some((id, part)) => *ranges.entry(id).or_insert(1.0) -= 1.0 - part,
                        None => share *= self.share(term)?,
                    }
                }
                ranges.values().fold(share, |share, part| share * part.max(UNKNOWN_EQUAL_SHARE))
            }
            ExprKind::Or(terms) => terms.iter().map(|term| self.share(term)).sum::<Result<f64>>()?.min(1.0),
            ExprKind::Not(inner) => (1.0 - self.share(inner)?).max(UNKNOWN_EQUAL_SHARE),
            ExprKind::Compare(Comparison::Equal, a, b) => {
                self.equal_share(if a.as_const().is_some() { b } else { a })?
            }
            ExprKind::Compare(Comparison::NotEqual, value, _) => 1.0 - self.equal_share(value)? / 2.0,
            ExprKind::InList(value, items) => (self.equal_share(value)? * items.len() as f64).min(1.0),
            ExprKind::Const(value) => f64::from(*value == Value::Bool(true)),
            _ => self.range_share(term)?.map_or(UNKNOWN_SHARE, |(_, share)| share.max(UNKNOWN_EQUAL_SHARE)),
        })
    }

    fn equal_share(&mut self, value: &Expr) -> Result<f64> {
        Ok(self.column(value)?.map_or(UNKNOWN_EQUAL_SHARE, |column| 1.0 / column.distinct))
    }

    /// For a column compared with a constant, supposing that its values are spread evenly.
    fn range_share(&mut self, term: &Expr) -> Result<Option<(VarId, f64)>> {
        let ExprKind::Compare(comparison, value, bound) = &term.kind else { return Ok(None) };
        let (Some(id), Some(bound)) = (value.unlabelled().as_var(), bound.as_const().and_then(number)) else {
            return Ok(None);
        };
        let keeps_low = match comparison {
            Comparison::Less | Comparison::LessOrEqual => true,
            Comparison::Greater | Comparison::GreaterOrEqual => false,
            _ => return Ok(None),
        };
        let range = self.column(value)?.and_then(|column| column.range);
        let low =
            range.map(|(least, greatest)| (bound - least) / (greatest - least)).filter(|low| low.is_finite());
        Ok(low.map(|low| (id, if keeps_low { low } else { 1.0 - low }.clamp(0.0, 1.0))))
    }
}

fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Int(value) => Some(*value as f64),
        Value::Decimal(digits) => Some(*digits as f64),
        other => other.as_float(),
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
