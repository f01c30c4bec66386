//! Rows that come from no table: VALUES lists and system views.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use seine_plan::{Expr, SideEffects, SystemRows, Var};
use seine_types::{Result, Value, err};

use super::hold::read;
use super::lowering::Lowering;
use super::stage::{BATCH_ROWS, Stage, batch, slices};

/// A system view is read once in a statement, however often a subquery scans it.
#[derive(Default)]
pub(super) struct SystemCache(Mutex<Vec<(SystemRows, Vec<usize>, RecordBatch)>>);

impl Stage {
    /// One partition of rows that are made when the stage starts.
    pub(super) fn of_rows(
        columns: Vec<Var>,
        make: impl Fn() -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Self {
        let schema = Self::schema_of(&columns);
        Self::custom("Rows", Vec::new(), columns, schema, 1, move |_, _| {
            Ok(stream::iter(slices(make()?).map(Ok)).boxed())
        })
    }
}

struct ValuesList {
    lowering: Lowering,
    rows: Vec<Vec<Expr>>,
    schema: SchemaRef,
}

impl ValuesList {
    /// Computes at most `count` rows, one by one, so that a sequence numbers them in order.
    fn compute(&self, start: usize, count: usize) -> Result<RecordBatch> {
        let row = |row: &Vec<Expr>| row.iter().map(|expr| self.lowering.constant(expr)).collect();
        let values: Vec<Vec<Value>> =
            self.rows[start..].iter().take(count).map(row).collect::<Result<_>>()?;
        let fields = self.schema.fields().iter().enumerate();
        let arrays =
            fields.map(|(i, field)| Value::array(field.data_type(), values.iter().map(|row| &row[i])));
        batch(&self.schema, arrays.collect::<Result<_>>()?, values.len())
    }
}

impl Lowering {
    pub(super) fn values(&self, columns: &[Var], rows: &[Vec<Expr>]) -> Result<Stage> {
        self.explain(|step| step.title(if rows.len() > 1 { "Values Scan" } else { "Result" }));
        let is_paced = self.consumer.paces(&SideEffects::of_exprs(rows.iter().flatten(), self.context()));
        let step = if is_paced { 1 } else { BATCH_ROWS };
        let schema = Stage::schema_of(columns);
        let list =
            Arc::new(ValuesList { lowering: self.nested(), rows: rows.to_vec(), schema: schema.clone() });
        Ok(Stage::custom("Rows", Vec::new(), columns.to_vec(), schema, 1, move |_, _| {
            let list = list.clone();
            let starts = stream::iter((0..list.rows.len()).step_by(step));
            Ok(starts.map(move |start| list.compute(start, step)).boxed())
        }))
    }

    pub(super) fn system(&self, view: &SystemRows, columns: &[(Var, usize)]) -> Result<Stage> {
        self.explain(|step| step.title(view.0.title()));
        let (vars, positions): (Vec<_>, Vec<_>) = columns.iter().cloned().unzip();
        if let Some(rows) = view.0.spool() {
            // PostgreSQL would give each row the state just after it was written, and that is gone.
            if rows.rows() > 1 && view.0.effects().is_some_and(|made| self.consumer.effects.observe(made)) {
                let message = "a query cannot observe the side effects of a change in WITH row by row";
                return Err(err!(FEATURE_NOT_SUPPORTED, "{message}")
                    .hint("Move calls such as currval() into that change's RETURNING list."));
            }
            let (view, schema) = (view.clone(), Stage::schema_of(&vars));
            return Ok(Stage::custom("Held", Vec::new(), vars, schema.clone(), 1, move |_, _| {
                let rows = view.0.spool().map(|rows| read(&rows, positions.clone(), schema.clone()));
                Ok(stream::iter(rows).flatten().boxed())
            }));
        }
        let (statement, context) = (self.statement.clone(), Arc::clone(self.context()));
        let (view, schema) = (view.clone(), Stage::schema_of(&vars));
        Ok(Stage::of_rows(vars, move || {
            let cache = &statement.system_rows.0;
            if let Some((_, _, rows)) =
                cache.lock().iter().find(|(read, at, _)| *read == view && *at == positions)
            {
                return Ok(rows.clone());
            }
            let (count, arrays) = view.0.read(&context, &positions)?;
            let rows = batch(&schema, arrays, count)?;
            cache.lock().push((view.clone(), positions.clone(), rows.clone()));
            Ok(rows)
        }))
    }
}
