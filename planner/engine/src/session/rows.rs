//! A statement's result, on its way to the client.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use seine_binder::{BoundStatement, OutputColumn};
use seine_plan::{Plan, SideEffects, Vars};
use seine_types::{Result, Type, bail};

use super::{Client, Format, RESULT_TYPE_CHANGED, ResultField, locked_rows};
use crate::context::StatementContext;
use crate::execute;

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

pub(super) enum CommandTag {
    /// This word, and then the number of rows sent.
    Counted(&'static str),
    Fixed(String),
}

pub(super) struct ResultRows {
    pub(super) fields: Vec<ResultField>,
    pub(super) context: Arc<StatementContext>,
    pub(super) batches: Batches,
    pub(super) tag: CommandTag,
    /// The rest of the last batch, if a row limit cut it short.
    pub(super) leftover: Option<RecordBatch>,
    /// After the fields, `batches` have the ids of the rows that the query locks.
    pub(super) has_row_ids: bool,
}

impl ResultField {
    pub(super) fn new(name: &str, ty: Type, context: &StatementContext) -> Self {
        Self {
            name: name.into(),
            type_oid: seine_types::oid(&ty, context),
            ty,
            origin: None,
            format: Format::Text,
        }
    }

    pub(super) fn all(columns: &[OutputColumn], context: &StatementContext) -> Vec<Self> {
        let field = |column: &OutputColumn| Self {
            origin: column.origin,
            ..Self::new(&column.name, column.var.ty.clone(), context)
        };
        columns.iter().map(field).collect()
    }
}

impl ResultRows {
    pub(super) fn start(
        bound: BoundStatement,
        tag: CommandTag,
        context: Arc<StatementContext>,
    ) -> Result<Self> {
        let fields = ResultField::all(&bound.columns, &context);
        let batches = Box::new(execute::start(bound.plan, bound.vars, &context)?);
        Ok(Self { fields, context, batches, tag, leftover: None, has_row_ids: false })
    }

    pub(super) fn of_optimized(
        plan: Plan,
        vars: Vars,
        fields: Vec<ResultField>,
        context: Arc<StatementContext>,
    ) -> Result<Self> {
        let batches = Box::new(execute::start_optimized(plan, vars, &context)?);
        Ok(Self {
            fields,
            context,
            batches,
            tag: CommandTag::Counted("SELECT"),
            leftover: None,
            has_row_ids: false,
        })
    }

    /// Starts a query that the client may not read to its end, so side effects must happen only for rows that it does
    /// read.
    pub(super) fn on_demand(mut bound: BoundStatement, context: Arc<StatementContext>) -> Result<Self> {
        let changes_state = SideEffects::of_plan(&bound.plan, &context).changes_state();
        let context = if changes_state { context.row_by_row() } else { context };
        let has_row_ids = locked_rows::add_row_ids(&mut bound);
        Ok(Self { has_row_ids, ..Self::start(bound, CommandTag::Counted("SELECT"), context)? })
    }

    pub(super) fn of_text(
        fields: Vec<ResultField>,
        rows: &[Vec<&str>],
        tag: &str,
        context: &Arc<StatementContext>,
    ) -> Result<Self> {
        let columns = fields.iter().enumerate().map(|(position, field)| {
            let values = StringViewArray::from_iter_values(rows.iter().map(|row| row[position]));
            (&field.name, Arc::new(values) as ArrayRef)
        });
        let batches = Box::new([Ok(RecordBatch::try_from_iter(columns)?)].into_iter());
        Ok(Self {
            fields,
            context: context.clone(),
            batches,
            tag: CommandTag::Fixed(tag.into()),
            leftover: None,
            has_row_ids: false,
        })
    }

    /// Fails unless the columns are those that the statement had when it was prepared.
    pub(super) fn require_same_columns(&self, expected: &[ResultField]) -> Result<()> {
        let same = |(a, b): (&ResultField, &ResultField)| {
            a.name == b.name
                && a.type_oid == b.type_oid
                && seine_types::modifier(&a.ty) == seine_types::modifier(&b.ty)
        };
        if expected.len() != self.fields.len() || !expected.iter().zip(&self.fields).all(same) {
            bail!(FEATURE_NOT_SUPPORTED, "{RESULT_TYPE_CHANGED}");
        }
        Ok(())
    }

    /// At most `limit` of the next rows.
    pub(super) fn next_batch(&mut self, limit: u64) -> Result<Option<RecordBatch>> {
        while let Some(mut batch) =
            self.leftover.take().map(Ok).or_else(|| self.batches.next()).transpose()?
        {
            if batch.num_rows() as u64 > limit {
                let wanted = limit as usize;
                self.leftover = Some(batch.slice(wanted, batch.num_rows() - wanted));
                batch = batch.slice(0, wanted);
            }
            if self.has_row_ids {
                batch = locked_rows::skip_changed(&batch, self.fields.len(), &self.context.transaction)?;
            }
            if batch.num_rows() > 0 {
                return Ok(Some(batch));
            }
        }
        self.batches = Box::new(std::iter::empty());
        Ok(None)
    }

    /// Sends at most `limit` rows, and counts them.
    pub(super) fn send(&mut self, limit: u64, client: &mut dyn Client) -> Result<u64> {
        let mut sent = 0;
        while sent < limit {
            let Some(batch) = self.next_batch(limit - sent)? else { break };
            if self.context.calls.changes_settings {
                self.context = Arc::new(self.context.with_latest_settings());
            }
            client.rows(&batch, &self.fields, &self.context)?;
            sent += batch.num_rows() as u64;
            self.context.query.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        }
        Ok(sent)
    }

    /// Runs the statement to its end for EXPLAIN ANALYZE, which shows none of its rows.
    pub(super) fn discard(mut self) -> Result<()> {
        if let CommandTag::Fixed(tag) = &self.tag {
            self.context.query.count_tag(tag);
        }
        self.batches.try_for_each(|batch| batch.map(drop))
    }

    pub(super) fn tag(&self, sent: u64) -> String {
        match &self.tag {
            CommandTag::Counted(word) => format!("{word} {sent}"),
            CommandTag::Fixed(tag) => tag.clone(),
        }
    }
}
