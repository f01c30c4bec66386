//! Adds rows to a table or a cluster, for COPY, INSERT and CREATE TABLE AS.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use parking_lot::Mutex;
use seine_binder::{MaterializedRows, change, stored};
use seine_parser::syntax;
use seine_plan::evaluate::{Evaluator, Projection};
use seine_plan::{Expr, SideEffects};
use seine_tables::catalog::{ColumnDefault, Relation};
use seine_types::vector::{Batch, record_batch};
use seine_types::{Error, Oid, Result, Type, err};

use super::detail::ColumnVisibility;
use super::table::{TableWriter, check_effects, claim_keys, each_row, row_schema};
use super::unique::UniqueKey;
use super::{RowError, take_lock};
use crate::context::StatementContext;

/// Completes rows with the defaults of the columns that a write leaves out.
pub(super) struct ColumnDefaults {
    /// For each of the table's columns, its position in a batch, if it has one.
    given: Vec<Option<usize>>,
    /// The defaults of the others, in order.
    omitted: Projection,
    effects: SideEffects,
    /// A default draws from a sequence, or is otherwise volatile.
    volatile: bool,
}

impl ColumnDefaults {
    pub(super) fn new(table: &Relation, listed: &[usize], context: &Arc<StatementContext>) -> Result<Self> {
        let place = |position| listed.iter().position(|&listed| listed == position);
        let given: Vec<_> = (0..table.columns.len()).map(place).collect();
        let omitted = table.columns.iter().zip(&given).filter(|(_, given)| given.is_none());
        let defaults =
            omitted.map(|(column, _)| stored::default(column, context)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            given,
            omitted: Projection::new(&Vec::from_iter(&defaults), &[], &context.query_context)?,
            effects: SideEffects::of_exprs(&defaults, context),
            volatile: defaults.iter().any(Expr::is_volatile),
        })
    }

    pub(super) fn fill(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut defaults = self.omitted.evaluate(&Batch::from(batch))?.into_iter();
        let column =
            |given: &Option<usize>| given.map(|at| batch.column(at).clone()).or_else(|| defaults.next());
        Ok(self.given.iter().filter_map(column).collect())
    }
}

/// A table that takes new rows.
struct Destination {
    writer: TableWriter,
    keys: Vec<UniqueKey>,
}

impl Destination {
    fn open(
        table: &Arc<Relation>,
        visibility: &ColumnVisibility,
        context: &Arc<StatementContext>,
    ) -> Result<Arc<Self>> {
        let writer = TableWriter::new(table, visibility, context)?;
        Ok(Arc::new(Self { writer, keys: UniqueKey::all(table, visibility, context)? }))
    }
}

/// The tables that a load has opened. A plain table is treated as a single member of unlimited size.
struct OpenTables {
    destinations: Vec<Arc<Destination>>,
    /// How many more rows the last one takes.
    room: u64,
    /// The empty members that come after it, last first.
    spare: Vec<Oid>,
    /// The rows of the members that are finished already.
    finished_rows: u64,
}

impl OpenTables {
    /// Finishes the full members that nobody is still writing to, so that a long load holds few in memory.
    fn finish_idle(&mut self) -> Result<()> {
        for destination in std::mem::take(&mut self.destinations) {
            match Arc::try_unwrap(destination) {
                Ok(idle) => self.finished_rows += idle.writer.finish()?,
                Err(busy) => self.destinations.push(busy),
            }
        }
        Ok(())
    }
}

/// Appends rows to a table or cluster from many threads, filling in defaults and keeping constraints.
pub(crate) struct Loader {
    relation: Arc<Relation>,
    context: Arc<StatementContext>,
    columns: Vec<(String, Type)>,
    defaults: ColumnDefaults,
    filter: Option<Evaluator>,
    filter_effects: SideEffects,
    visibility: ColumnVisibility,
    opened: Mutex<OpenTables>,
    pub(super) returned: Option<Arc<MaterializedRows>>,
}

impl Loader {
    /// Locks the table. `columns` are the names that batches have, or none for all but generated ones.
    pub(crate) fn new(table: Oid, columns: &[syntax::Name], context: &Arc<StatementContext>) -> Result<Self> {
        let mut context = context.clone();
        let mut acquired = None;
        loop {
            let lock = change::lock(context.snapshot.require(table)?, true, &context)?;
            if acquired.replace(lock) == Some(lock) {
                break;
            }
            take_lock("COPY FROM", &lock, &context)?;
            context = context.refreshed()?;
        }
        let relation = context.snapshot.require(table)?;
        let listed = copied_columns(relation, columns)?;
        Self::locked(relation, &listed, &ColumnVisibility::new(relation, &listed), &context)
    }

    /// For a relation whose lock is held. `listed` are the positions of the columns that batches have.
    pub(super) fn locked(
        relation: &Arc<Relation>,
        listed: &[usize],
        visibility: &ColumnVisibility,
        context: &Arc<StatementContext>,
    ) -> Result<Self> {
        let opened = match relation.as_cluster() {
            None if relation.holds_rows() => OpenTables {
                destinations: vec![Destination::open(relation, visibility, context)?],
                room: u64::MAX,
                spare: Vec::new(),
                finished_rows: 0,
            },
            None => {
                return Err(err!(
                    WRONG_OBJECT_TYPE,
                    "cannot copy to {} \"{}\"",
                    relation.noun(),
                    relation.name
                ));
            }
            Some(cluster) => {
                let limit = cluster.rows_per_member.ok_or_else(|| no_member_size(relation))?;
                let is_empty = |member: &Oid| context.snapshot.contents(*member).rows() == 0;
                let spare = cluster.members.iter().rev().copied().take_while(is_empty).collect();
                let mut opened = OpenTables { destinations: Vec::new(), room: 0, spare, finished_rows: 0 };
                if let Some(last) = opened.spare.pop().or(cluster.members.last().copied()) {
                    opened.room = limit.saturating_sub(context.snapshot.contents(last).rows());
                    opened.destinations.push(Destination::open(
                        context.snapshot.require(last)?,
                        visibility,
                        context,
                    )?);
                }
                opened
            }
        };
        let columns = listed.iter().map(|&position| &relation.columns[position]);
        Ok(Self {
            columns: columns.map(|column| (column.name.clone(), column.ty.clone())).collect(),
            defaults: ColumnDefaults::new(relation, listed, context)?,
            filter: None,
            filter_effects: SideEffects::default(),
            visibility: visibility.clone(),
            opened: Mutex::new(opened),
            returned: None,
            relation: relation.clone(),
            context: context.clone(),
        })
    }

    /// Changes the columns that batches have.
    pub(crate) fn choose_columns(&mut self, names: &[String]) -> Result<()> {
        let names: Vec<_> = names.iter().map(|name| syntax::Name::implied(name, 0)).collect();
        let listed = change::listed_columns(&self.relation, &names)?;
        let columns = listed.iter().map(|&position| &self.relation.columns[position]);
        self.columns = columns.map(|column| (column.name.clone(), column.ty.clone())).collect();
        self.defaults = ColumnDefaults::new(&self.relation, &listed, &self.context)?;
        Ok(())
    }

    /// Skips the rows that fail the WHERE of COPY FROM.
    pub(crate) fn filter(&mut self, filter: &syntax::Expr) -> Result<()> {
        let (columns, filter) = stored::row_filter(&self.relation, filter, &self.context)?;
        self.filter_effects = SideEffects::of_exprs([&filter], &self.context);
        self.filter = Some(Evaluator::new(&filter, &columns, &self.context.query_context)?);
        Ok(())
    }

    /// The name and type of each column of a batch.
    pub(crate) fn columns(&self) -> &[(String, Type)] {
        &self.columns
    }

    /// Whether the stored rows depend on the order of the pushes, as when a sequence numbers them.
    pub(crate) fn needs_order(&self) -> bool {
        self.defaults.volatile || !self.filter_effects.is_empty()
    }

    /// Whether calls in two of the defaults, the filter and the checks interfere.
    fn calls_interfere(&self) -> Result<bool> {
        let defaults = &self.defaults.effects;
        let filter = &self.filter_effects;
        if defaults.is_empty() && filter.is_empty() {
            return Ok(false);
        }
        let checks = check_effects(&self.relation, &self.context)?;
        Ok(defaults.interfere_with(filter)
            || checks.interfere_with(defaults)
            || checks.interfere_with(filter))
    }

    /// Takes values that already have the columns' types, modifiers applied.
    pub(crate) fn push(&self, batch: &RecordBatch) -> Result<(), RowError> {
        if batch.num_rows() > 1 && self.calls_interfere()? {
            return each_row(batch, |row| self.push(row));
        }
        let columns = self.defaults.fill(batch)?;
        let Some(filter) = &self.filter else { return self.push_rows(&columns, batch.num_rows()) };
        let all = record_batch(&row_schema(&self.relation), columns, batch.num_rows())?;
        let passed = filter.matches(&Batch::from(&all))?;
        let kept =
            filter_record_batch(&all, &BooleanArray::new(passed.clone(), None)).map_err(Error::from)?;
        self.push_rows(kept.columns(), kept.num_rows()).map_err(|RowError { error, row }| RowError {
            error,
            row: row.and_then(|row| passed.set_indices().nth(row)),
        })
    }

    /// Takes whole rows.
    pub(super) fn push_rows(&self, columns: &[ArrayRef], rows: usize) -> Result<(), RowError> {
        let mut done = 0;
        while done < rows {
            let (destination, count) = self.reserve(rows - done)?;
            let part = columns.iter().map(|column| column.slice(done, count)).collect();
            let written = destination.writer.complete(part, count).and_then(|batch| {
                claim_keys(&destination.keys, &batch)?;
                destination.writer.append(&batch)?;
                Ok(batch)
            });
            let batch = written
                .map_err(|RowError { error, row }| RowError { error, row: row.map(|row| done + row) })?;
            if let Some(returned) = &self.returned {
                returned.push(super::modify::returned_rows(&destination.writer.table, &batch, &[])?)?;
            }
            done += count;
        }
        Ok(())
    }

    /// The table to write to next, and how many of `rows` fit in it. A cluster gets a new member when its last is
    /// full.
    fn reserve(&self, rows: usize) -> Result<(Arc<Destination>, usize)> {
        let mut opened = self.opened.lock();
        let destination = match opened.destinations.last() {
            Some(last) if opened.room > 0 => last.clone(),
            _ => {
                let limit = self.relation.as_cluster().and_then(|cluster| cluster.rows_per_member);
                let limit = limit.ok_or_else(|| no_member_size(&self.relation))?;
                opened.finish_idle()?;
                let added = || (self.context.engine.add_cluster_member)(self.relation.oid, &self.context);
                let member = opened.spare.pop().map_or_else(added, Ok)?;
                let context = Arc::new(self.context.with_snapshot(self.context.transaction.snapshot()));
                let added = Destination::open(context.snapshot.require(member)?, &self.visibility, &context)?;
                opened.destinations.push(added.clone());
                opened.room = limit.max(1);
                added
            }
        };
        let count = opened.room.min(rows as u64);
        opened.room -= count;
        Ok((destination, count as usize))
    }

    /// Adds the rows to the transaction, and counts them.
    pub(crate) fn finish(self) -> Result<u64> {
        let mut opened = self.opened.into_inner();
        opened.finish_idle()?;
        if !opened.destinations.is_empty() {
            return Err(err!(INTERNAL_ERROR, "a load ended while rows were being pushed"));
        }
        Ok(opened.finished_rows)
    }
}

/// The positions of the columns that a COPY names, or else of all but the generated ones.
pub(crate) fn copied_columns(relation: &Relation, columns: &[syntax::Name]) -> Result<Vec<usize>> {
    let is_generated =
        |&position: &usize| matches!(relation.columns[position].fill, ColumnDefault::Generated(_));
    let mut listed = change::listed_columns(relation, columns)?;
    if let Some(place) = listed.iter().position(is_generated) {
        let error = err!(INVALID_COLUMN_REFERENCE, "column \"{}\" is a generated column", columns[place]);
        return Err(error.detail("Generated columns cannot be used in COPY."));
    }
    if columns.is_empty() {
        listed.extend((0..relation.columns.len()).filter(|position| !is_generated(position)));
    }
    Ok(listed)
}

fn no_member_size(cluster: &Relation) -> Error {
    err!(FEATURE_NOT_SUPPORTED, "cannot add rows to cluster \"{}\"", cluster.name)
        .hint("Add them to one of its members, or create the cluster with rows_per_member.")
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("relation", &self.relation.name).finish_non_exhaustive()
    }
}
