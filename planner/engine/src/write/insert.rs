//! Runs INSERT.
//!
//! With ON CONFLICT, each proposed row is looked up by its unique keys, and is appended if there is no match. For DO
//! UPDATE, the other rows are paired with the stored rows that they conflict with, and an UPDATE runs over the pairs:
//! at the end, or immediately if the statement runs row by row.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use seine_binder::change::{Conflict, WriteAction};
use seine_binder::{BatchQuery, MaterializedRows};
use seine_executor::Rows;
use seine_optimizer::fold;
use seine_plan::Plan;
use seine_tables::catalog::{Relation, Snapshot};
use seine_tables::segment::RowId;
use seine_tables::subset::Predicate;
use seine_types::{Error, Result, Value, err};

use super::loader::{ColumnDefaults, Loader};
use super::modify::{batch_of, returned_rows};
use super::table::{TableWriter, claim_keys};
use super::unique::{UniqueKey, subset};
use super::{WriteRun, concurrent_update};
use crate::context::StatementContext;
use crate::execute::{self, RepeatedQuery};

/// A proposed row, and the stored row that has its key.
type ConflictingRow = (u32, RowId);

impl WriteRun<'_> {
    pub(super) fn insert(
        &self,
        table: &Arc<Relation>,
        columns: Vec<usize>,
        mut source: Plan,
        conflict: Option<Conflict>,
        returned: Option<Arc<MaterializedRows>>,
    ) -> Result<u64> {
        if let Some(conflict) = conflict {
            return self.insert_on_conflict(table, &columns, source, conflict, returned.as_deref());
        }
        let mut loader = Loader::locked(table, &columns, &self.visibility, self.context)?;
        let in_order = loader.needs_order() || returned.is_some();
        loader.returned = returned;
        match self.plain_values(&mut source)? {
            Some(batch) => loader.push(&batch)?,
            None if in_order => {
                for batch in execute::start(source, self.vars.clone(), self.context)? {
                    loader.push(&batch?)?;
                }
            }
            None => {
                execute::feed(source, self.vars.clone(), self.context, &|batch| Ok(loader.push(&batch)?))?
            }
        }
        loader.finish()
    }

    /// VALUES that fold to constants, as parameters and `now()` do, need no query.
    fn plain_values(&self, source: &mut Plan) -> Result<Option<RecordBatch>> {
        if self.context.calls.row_by_row {
            return Ok(None);
        }
        if matches!(source, Plan::Values { .. }) {
            fold(source, &self.context.query_context)?;
        }
        let Plan::Values { columns, rows } = source else { return Ok(None) };
        let mut arrays = Vec::with_capacity(columns.len());
        for (position, column) in columns.iter().enumerate() {
            let values = rows.iter().map(|row| row[position].as_const());
            let Some(values) = values.collect::<Option<Vec<_>>>() else { return Ok(None) };
            arrays.push(Value::array(&column.ty.layout(), values)?);
        }
        batch_of(arrays, rows.len()).map(Some)
    }

    fn insert_on_conflict(
        &self,
        table: &Arc<Relation>,
        columns: &[usize],
        mut source: Plan,
        conflict: Conflict,
        returned: Option<&MaterializedRows>,
    ) -> Result<u64> {
        let Conflict { arbiters, update } = conflict;
        let defaults = ColumnDefaults::new(table, columns, self.context)?;
        let writer = TableWriter::new(table, &self.visibility, self.context)?;
        let is_arbiter =
            |key: &UniqueKey| arbiters.as_ref().is_none_or(|arbiters| arbiters.contains(&key.index));
        let (arbiters, others): (Vec<_>, Vec<_>) =
            UniqueKey::all(table, &self.visibility, self.context)?.into_iter().partition(is_arbiter);
        let batches: Box<dyn Iterator<Item = Result<RecordBatch>>> = match self.plain_values(&mut source)? {
            Some(batch) => Box::new([Ok(batch)].into_iter()),
            None => Box::new(execute::start(source, self.vars.clone(), self.context)?),
        };
        let assigned = update.as_ref().map(|update| update.assigned.clone()).unwrap_or_default();
        let action = WriteAction::Upsert { assigned };
        let mut at_once = None;
        if let Some(update) = update.as_ref().filter(|_| self.context.calls.row_by_row) {
            let query = RepeatedQuery::new(
                update.source.clone(),
                update.conflicts.clone(),
                self.vars.clone(),
                self.context,
            )?;
            at_once = Some((query, self.modification(table, &action, returned)));
        }
        let mut proposed_before = 0;
        for batch in batches {
            let batch = batch?;
            let proposed = writer.complete(defaults.fill(&batch)?, batch.num_rows())?;
            let (free, conflicting) = self.split_conflicts(table, &proposed, &arbiters, update.is_some())?;
            let places = |rows: &[u32]| -> ArrayRef {
                Arc::new(rows.iter().map(|&row| proposed_before + i64::from(row)).collect::<Int64Array>())
            };
            let new = take_rows(&proposed, &free)?;
            claim_keys(&others, &new)?;
            writer.append(&new)?;
            if let Some(returned) = returned {
                returned.push(returned_rows(table, &new, &[places(&free)])?)?;
            }
            if let (Some(update), Some(key), false) = (&update, arbiters.first(), conflicting.is_empty()) {
                let (rows, ids): (Vec<_>, Vec<_>) = conflicting.into_iter().unzip();
                let all: Vec<_> = (0..table.columns.len()).collect();
                let mut rest = &rows[..];
                for stored in
                    subset(table, &all, Predicate::TRUE, &key.stored, self.context)?.fetch_batches(&ids)
                {
                    let stored = stored?;
                    let (rows, later) = rest.split_at(stored.num_rows());
                    rest = later;
                    let (values, id) = stored.columns().split_at(all.len());
                    let pairs = [id, values, take_rows(&proposed, rows)?.columns(), &[places(rows)]].concat();
                    let pairs = batch_of(pairs, rows.len())?;
                    match &at_once {
                        Some((query, modification)) => modification.take(&query.run(pairs)?)?,
                        None => update.conflicts.push(pairs)?,
                    }
                }
            }
            proposed_before += batch.num_rows() as i64;
        }
        let mut written = writer.finish()?;
        if let Some((_, modification)) = at_once {
            written += modification.finish()?;
        }
        if let Some(update) = update.filter(|update| !update.conflicts.is_empty()) {
            written += self.modify(table, &action, update.source, returned)?;
            returned.map(|returned| restore_order(returned, self.context)).transpose()?;
        }
        Ok(written)
    }

    /// Splits proposed rows into those to insert, whose keys it claims, and those that conflict with a stored row.
    fn split_conflicts(
        &self,
        table: &Relation,
        proposed: &RecordBatch,
        arbiters: &[UniqueKey],
        updates: bool,
    ) -> Result<(Vec<u32>, Vec<ConflictingRow>)> {
        let mut lookups = Vec::with_capacity(arbiters.len());
        for key in arbiters {
            let columns = key.columns_of(proposed);
            lookups.push((key.fingerprints(&columns)?, key.find_stored(&columns)?));
        }
        let mut free = Vec::new();
        let mut conflicting = Vec::new();
        for row in 0..proposed.num_rows() {
            let keys = || {
                arbiters
                    .iter()
                    .zip(&lookups)
                    .filter_map(|(key, lookup)| Some((key, lookup.0[row]?, &lookup.1)))
            };
            if let Some(&id) = keys().find_map(|(_, fingerprint, stored)| stored.get(&fingerprint)) {
                self.require_visible(table, id)?;
                if updates && self.context.snapshot.contents(table.oid).part(id.segment()).is_none() {
                    // A change in this statement's WITH wrote the row.
                    return Err(affected_twice("ON CONFLICT DO UPDATE"));
                }
                conflicting.push((row as u32, id));
            } else if !keys().try_fold(false, |any, (key, fingerprint, _)| {
                Result::<_>::Ok(any || key.is_claimed(fingerprint)?)
            })? {
                keys().try_for_each(|(key, fingerprint, _)| key.claim(fingerprint).map(drop))?;
                free.push(row as u32);
            } else if updates {
                return Err(affected_twice("ON CONFLICT DO UPDATE"));
            }
        }
        Ok((free, conflicting))
    }

    /// Above READ COMMITTED, a conflict with a row that came after the snapshot cannot be acted on.
    fn require_visible(&self, table: &Relation, row: RowId) -> Result<()> {
        let seen = |snapshot: &Snapshot| snapshot.contents(table.oid).part(row.segment()).is_some();
        if !seen(&self.context.snapshot) && !seen(&self.context.transaction.snapshot()) {
            return Err(concurrent_update());
        }
        Ok(())
    }
}

pub(super) fn affected_twice(command: &str) -> Error {
    err!(CARDINALITY_VIOLATION, "{command} command cannot affect row a second time")
        .hint("Make sure that no two source rows lead to the same row of the table.")
}

pub(super) fn take_rows(batch: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    match batch.num_columns() {
        0 => batch_of(Vec::new(), rows.len()),
        _ => Ok(take_record_batch(batch, &UInt32Array::from(rows.to_vec()))?),
    }
}

/// Sorts returned rows by their last column, which is their place among the proposed ones.
fn restore_order(returned: &MaterializedRows, context: &Arc<StatementContext>) -> Result<()> {
    let rows = returned.take();
    let Some(first) = rows.batches().next().transpose()? else { return Ok(()) };
    Rows::sorted(rows, first.num_columns() - 1, context.site()).try_for_each(|batch| returned.push(batch?))
}
