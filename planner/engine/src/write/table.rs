//! Appends whole rows to one table, keeping its constraints.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use seine_binder::stored;
use seine_plan::SideEffects;
use seine_plan::evaluate::Evaluator;
use seine_tables::catalog::{ConstraintKind, Relation};
use seine_tables::transaction::Appender;
use seine_types::vector::{Batch, record_batch, schema};
use seine_types::{Result, err};

use super::RowError;
use super::detail::ColumnVisibility;
use super::unique::UniqueKey;
use crate::context::StatementContext;

pub(super) struct TableWriter {
    pub(super) table: Arc<Relation>,
    context: Arc<StatementContext>,
    schema: SchemaRef,
    generated: Vec<(usize, Evaluator)>,
    checks: Vec<(String, Evaluator)>,
    checks_interfere: bool,
    visibility: ColumnVisibility,
    appender: Appender,
}

impl TableWriter {
    pub(super) fn new(
        table: &Arc<Relation>,
        visibility: &ColumnVisibility,
        context: &Arc<StatementContext>,
    ) -> Result<Self> {
        let rules = stored::row_rules(table, context)?;
        let checks_interfere =
            SideEffects::of_exprs(rules.checks.iter().map(|(_, check)| check), context).interfere();
        let compile = |expr| Evaluator::new(&expr, &rules.columns, &context.query_context);
        let generated = rules.generated.into_iter().map(|(position, expr)| Ok((position, compile(expr)?)));
        let checks = rules.checks.into_iter().map(|(name, expr)| Ok((name, compile(expr)?)));
        Ok(Self {
            table: table.clone(),
            context: context.clone(),
            schema: row_schema(table),
            generated: generated.collect::<Result<_>>()?,
            checks: checks.collect::<Result<_>>()?,
            checks_interfere,
            visibility: visibility.clone(),
            appender: context.appender(table.oid)?,
        })
    }

    /// Computes the generated columns, whatever is given for them, and tests NOT NULL and CHECK.
    pub(super) fn complete(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, RowError> {
        let mut batch = record_batch(&self.schema, columns, rows)?;
        if !self.generated.is_empty() {
            let mut columns = batch.columns().to_vec();
            for (position, expr) in &self.generated {
                columns[*position] = evaluate_blaming_row(expr, &batch)?;
            }
            batch = record_batch(&self.schema, columns, rows)?;
        }
        if self.checks_interfere {
            each_row(&batch, |row| self.check(row))?;
        } else {
            self.check(&batch)?;
        }
        Ok(batch)
    }

    fn check(&self, batch: &RecordBatch) -> Result<(), RowError> {
        let table = &self.table.name;
        let mut faults = Vec::new();
        for (column, values) in
            self.table.columns.iter().zip(batch.columns()).filter(|(column, _)| column.not_null)
        {
            if let Some(row) = first_null(values) {
                let name = &column.name;
                let message = format!(
                    "null value in column \"{name}\" of relation \"{table}\" violates not-null constraint"
                );
                faults.push((row, err!(NOT_NULL_VIOLATION, "{message}")));
            }
        }
        for (name, check) in &self.checks {
            if let Some(row) = first_false(&evaluate_blaming_row(check, batch)?) {
                let error = err!(
                    CHECK_VIOLATION,
                    "new row for relation \"{table}\" violates check constraint \"{name}\""
                );
                faults.push((row, error));
            }
        }
        let Some((row, error)) = faults.into_iter().min_by_key(|(row, _)| *row) else { return Ok(()) };
        let error = match self.visibility.show(batch, row, &self.context)? {
            Some(shown) => error.detail(format!("Failing row contains {shown}.")),
            None => error,
        };
        Err(RowError { error, row: Some(row) })
    }

    /// Takes rows that [`Self::complete`] gave, once their keys are claimed.
    pub(super) fn append(&self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 { Ok(()) } else { self.appender.append(batch.columns(), batch.num_rows()) }
    }

    pub(super) fn finish(self) -> Result<u64> {
        self.appender.finish()
    }
}

/// What the calls in a table's CHECK constraints read or change.
pub(super) fn check_effects(table: &Relation, context: &StatementContext) -> Result<SideEffects> {
    if !table.constraints.iter().any(|constraint| matches!(constraint.kind, ConstraintKind::Check(_))) {
        return Ok(SideEffects::default());
    }
    Ok(SideEffects::of_exprs(
        stored::row_rules(table, context)?.checks.iter().map(|(_, check)| check),
        context,
    ))
}

/// Returns the rows to `take` one at a time.
pub(super) fn each_row(
    batch: &RecordBatch,
    take: impl Fn(&RecordBatch) -> Result<(), RowError>,
) -> Result<(), RowError> {
    (0..batch.num_rows()).try_for_each(|row| {
        take(&batch.slice(row, 1)).map_err(|failure| RowError { row: Some(row), ..failure })
    })
}

/// Claims the keys of new rows, and refuses the first row whose key is taken.
pub(super) fn claim_keys(keys: &[UniqueKey], batch: &RecordBatch) -> Result<(), RowError> {
    let mut first: Option<(usize, &UniqueKey)> = None;
    for key in keys {
        let taken = key.claim_all(&key.columns_of(batch))?;
        first = first.into_iter().chain(taken.map(|row| (row, key))).min_by_key(|(row, _)| *row);
    }
    first.map_or(Ok(()), |(row, key)| {
        Err(RowError { error: key.violation(&key.columns_of(batch), row), row: Some(row) })
    })
}

pub(super) fn row_schema(table: &Relation) -> SchemaRef {
    schema(table.columns.iter().map(|column| column.ty.layout()))
}

/// If the batch fails, tries its rows one by one to tell which is at fault.
pub(super) fn evaluate_blaming_row(expr: &Evaluator, batch: &RecordBatch) -> Result<ArrayRef, RowError> {
    expr.evaluate(&Batch::from(batch)).map_err(|error| {
        let fails =
            |row| Some(RowError { error: expr.evaluate(&batch.slice(row, 1).into()).err()?, row: Some(row) });
        (0..batch.num_rows()).find_map(fails).unwrap_or(error.into())
    })
}

pub(super) fn first_null(values: &ArrayRef) -> Option<usize> {
    values.nulls().filter(|nulls| nulls.null_count() > 0)?.iter().position(|valid| !valid)
}

/// A CHECK that is NULL passes.
pub(super) fn first_false(results: &ArrayRef) -> Option<usize> {
    let results = results.as_boolean();
    if results.false_count() == 0 { None } else { results.iter().position(|result| result == Some(false)) }
}
