//! What is known of a variable's values.

use std::sync::Arc;

use seine_plan::{Expr, Plan, Var, VarId, cast};
use seine_tables::subset::Members;
use seine_types::{Oid, Result, Type, Value};

use super::Estimator;
use super::sample::SampledFilter;

/// A join's keys filter a scan only if the column has this many distinct values for each of them.
const VALUES_PER_JOIN_KEY: f64 = 4.0;
/// Storage tests numbers that lie this close together with a bitmap, which is cheaper than the join's hashing.
const DENSE_SPAN: f64 = (1 << 24) as f64;

#[derive(Clone, Copy)]
pub(super) struct Column {
    /// Tells the columns of one scan from those of another.
    pub(super) source: VarId,
    /// The rows of that scan, after and before its filters.
    pub(super) source_rows: f64,
    pub(super) table_rows: f64,
    /// How many values the rows are drawn from. A filter on another column leaves this as it is.
    pub(super) domain: f64,
    /// How many of those are left.
    pub(super) distinct: f64,
    pub(super) null_fraction: f64,
    pub(super) range: Option<(f64, f64)>,
}

impl Column {
    pub(super) fn is_nearly_unique(&self) -> bool {
        self.domain * 2.0 >= self.table_rows
    }

    /// After a filter that keeps a random fraction of the rows. A value is left if any of its rows is.
    fn thinned(self, kept: f64) -> Self {
        let rows_per_value = (self.source_rows / self.distinct).max(1.0);
        let distinct = (self.distinct * (1.0 - (1.0 - kept).powf(rows_per_value))).max(1.0);
        Self { distinct, source_rows: (self.source_rows * kept).max(1.0), ..self }
    }

    /// With only the values between two bounds, supposing that they are spread evenly.
    pub(super) fn within(self, low: f64, high: f64) -> Self {
        let Some((least, greatest)) = self.range.filter(|(least, greatest)| least < greatest) else {
            return self;
        };
        let range = (least.max(low), greatest.min(high));
        let domain = (self.domain * (range.1 - range.0) / (greatest - least)).max(1.0);
        Self { domain, distinct: self.distinct.min(domain), range: Some(range), ..self }
    }
}

#[derive(Clone)]
pub(super) enum Variable {
    /// Most columns are never asked about, so a stored one's statistics are not merged until it is.
    Stored {
        table: Oid,
        position: usize,
        source: VarId,
        kept: f64,
        filter: Option<Arc<SampledFilter>>,
    },
    Known(Column),
}

impl Variable {
    pub(super) fn stored(table: Oid, position: usize, source: VarId) -> Self {
        Self::Stored { table, position, source, kept: 1.0, filter: None }
    }

    pub(super) fn thin(&mut self, fraction: f64, sampled: Option<&Arc<SampledFilter>>) {
        match self {
            Self::Known(column) => *column = column.thinned(fraction),
            Self::Stored { kept, filter, .. } => {
                *kept *= fraction;
                *filter = sampled.cloned().or(filter.take());
            }
        }
    }
}

/// The variable whose values an expression has, perhaps as wider integers.
pub(super) fn plain_var(expr: &Expr) -> Option<VarId> {
    let expr = expr.unlabelled();
    let is_integer = |expr: &Expr| matches!(expr.ty, Type::Int2 | Type::Int4 | Type::Int8);
    if cast::is_cast(expr) && is_integer(expr) {
        return Some(expr.children()[0]).filter(|operand| is_integer(operand))?.as_var();
    }
    expr.as_var()
}

pub(super) fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Int(value) => Some(*value as f64),
        Value::Decimal(digits) => Some(*digits as f64),
        other => other.as_float().filter(|number| number.is_finite()),
    }
}

impl Estimator {
    pub(super) fn members(&mut self, table: Oid) -> Result<Arc<Members>> {
        if !self.tables.contains_key(&table) {
            self.tables.insert(table, self.context.snapshot.members(table)?);
        }
        Ok(self.tables[&table].clone())
    }

    pub(super) fn column(&mut self, expr: &Expr) -> Result<Option<Column>> {
        plain_var(expr).map_or(Ok(None), |id| self.variable(id))
    }

    pub(super) fn variable(&mut self, id: VarId) -> Result<Option<Column>> {
        let column = match self.variables.get(&id).cloned() {
            None => return Ok(None),
            Some(Variable::Known(column)) => return Ok(Some(column)),
            Some(Variable::Stored { table, position, source, kept, filter }) => {
                let column = Column { source, ..self.stored((table, position))? }.thinned(kept);
                match filter {
                    Some(filter) => filter.narrow_key(column, position, &self.context),
                    None => column,
                }
            }
        };
        self.variables.insert(id, Variable::Known(column));
        Ok(Some(column))
    }

    fn stored(&mut self, origin: (Oid, usize)) -> Result<Column> {
        if let Some(column) = self.stored_columns.get(&origin) {
            return Ok(*column);
        }
        let members = self.members(origin.0)?;
        let statistics = members.statistics(origin.1)?;
        let bounds = statistics.range.as_ref();
        let mut distinct = statistics.distinct().max(1) as f64;
        if let Some((Value::Int(least), Value::Int(greatest))) = bounds {
            distinct = distinct.min(greatest.abs_diff(*least) as f64 + 1.0);
        }
        let rows = statistics.rows.max(1) as f64;
        let column = Column {
            source: VarId(0),
            source_rows: rows,
            table_rows: rows,
            domain: distinct,
            distinct,
            null_fraction: statistics.nulls as f64 / rows,
            range: bounds.and_then(|(least, greatest)| number(least).zip(number(greatest))),
        };
        self.stored_columns.insert(origin, column);
        Ok(column)
    }

    /// The most keys of a join that are worth testing a stored column against while it is scanned.
    pub fn useful_keys(&mut self, origin: (Oid, usize), indexed: bool) -> Result<usize> {
        let column = self.stored(origin)?;
        let is_dense = column.range.is_some_and(|(least, greatest)| greatest - least < DENSE_SPAN);
        let useful = column.distinct / VALUES_PER_JOIN_KEY;
        Ok(if indexed || is_dense { useful as usize } else { 0 })
    }

    /// Passes what is known of plain columns on to their new names.
    pub(super) fn inherit(&mut self, columns: &[(Var, Expr)]) {
        for (var, expr) in columns {
            let source = plain_var(expr).filter(|&id| id != var.id);
            if let Some(variable) = source.and_then(|id| self.variables.get(&id)).cloned() {
                self.variables.insert(var.id, variable);
            }
        }
    }

    /// The branches of a union mostly draw on the same values, so each column goes by the branch that has most.
    pub(super) fn unite(&mut self, branches: &[Plan], columns: &[Var], rows: f64) -> Result<()> {
        let mut united: Vec<Option<Column>> = vec![None; columns.len()];
        for branch in branches {
            for (united, var) in united.iter_mut().zip(branch.columns()) {
                let Some(column) = self.variable(var.id)? else { continue };
                let other = united.unwrap_or(column);
                *united = Some(Column {
                    source: columns[0].id,
                    source_rows: rows,
                    table_rows: rows.max(column.table_rows),
                    domain: column.domain.max(other.domain),
                    distinct: column.distinct.max(other.distinct),
                    null_fraction: column.null_fraction,
                    range: column.range.zip(other.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
                });
            }
        }
        for (var, column) in columns.iter().zip(united) {
            self.variables.extend(column.map(|column| (var.id, Variable::Known(column))));
        }
        Ok(())
    }
}
