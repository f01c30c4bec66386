//! Runs UPDATE, DELETE and MERGE: deletes the rows that the source names, and appends their new versions.
//!
//! Unique keys are tested once the old rows are gone, so rows may trade keys within a statement.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use seine_binder::MaterializedRows;
use seine_binder::change::{FIRST_VALUE, KEPT, ROW_ID, TABLE_OID, WriteAction};
use seine_plan::Plan;
use seine_tables::catalog::{ColumnDefault, Relation};
use seine_tables::segment::RowId;
use seine_types::memory::Spool;
use seine_types::vector::{record_batch, schema};
use seine_types::{Oid, Result};

use super::WriteRun;
use super::insert::{affected_twice, take_rows};
use super::loader::Loader;
use super::table::TableWriter;
use super::unique::UniqueKey;
use crate::context::StatementContext;
use crate::execute;

/// A table that takes new versions of rows: the target, or a member of it.
struct UpdateTarget {
    writer: TableWriter,
    /// The keys that may have changed, each with its new values so far.
    keys: Vec<(UniqueKey, Mutex<Spool>)>,
}

pub(super) struct Modification<'a> {
    run: &'a WriteRun<'a>,
    relation: &'a Arc<Relation>,
    action: &'a WriteAction,
    returned: Option<&'a MaterializedRows>,
    deleted: Mutex<RoaringTreemap>,
    tables: Mutex<BTreeMap<Oid, Arc<UpdateTarget>>>,
    /// Rows that MERGE inserts into a cluster, which has yet to choose their member.
    unplaced: Mutex<Spool>,
    count: AtomicU64,
}

impl WriteRun<'_> {
    pub(super) fn modify(
        &self,
        relation: &Arc<Relation>,
        action: &WriteAction,
        source: Plan,
        returned: Option<&MaterializedRows>,
    ) -> Result<u64> {
        let modification = self.modification(relation, action, returned);
        execute::feed(source, self.vars.clone(), self.context, &|batch| modification.take(&batch))?;
        modification.finish()
    }

    pub(super) fn modification<'a>(
        &'a self,
        relation: &'a Arc<Relation>,
        action: &'a WriteAction,
        returned: Option<&'a MaterializedRows>,
    ) -> Modification<'a> {
        Modification {
            run: self,
            relation,
            action,
            returned,
            deleted: Mutex::default(),
            tables: Mutex::default(),
            unplaced: Mutex::new(Spool::new(&self.context.memory.budget(1))),
            count: AtomicU64::new(0),
        }
    }
}

impl Modification<'_> {
    pub(super) fn take(&self, batch: &RecordBatch) -> Result<()> {
        let owners = batch.column(TABLE_OID).as_primitive::<Int64Type>();
        let kept = batch.column(KEPT).as_boolean();
        let rows = self.claim_rows(batch.column(ROW_ID).as_primitive())?;
        self.count.fetch_add(rows.len() as u64, Ordering::Relaxed);
        if let (WriteAction::Delete, Some(returned)) = (self.action, self.returned) {
            let gone = take_rows(batch, &rows)?;
            let columns = [&gone.columns()[TABLE_OID..=TABLE_OID], &gone.columns()[FIRST_VALUE..]].concat();
            returned.push(batch_of(columns, rows.len())?)?;
        }

        let mut by_table: BTreeMap<Oid, Vec<u32>> = BTreeMap::new();
        for row in rows.into_iter().filter(|&row| kept.value(row as usize)) {
            let owner = owners.is_valid(row as usize).then(|| Oid(owners.value(row as usize) as u32));
            by_table.entry(owner.unwrap_or(self.relation.oid)).or_default().push(row);
        }
        for (table, rows) in by_table {
            let part = if rows.len() == batch.num_rows() { batch.clone() } else { take_rows(batch, &rows)? };
            let (values, carried) = part.columns()[FIRST_VALUE..].split_at(self.relation.columns.len());
            if table == self.relation.oid && self.relation.as_cluster().is_some() {
                self.unplaced.lock().push(batch_of(values.to_vec(), rows.len())?)?;
                continue;
            }
            let versions = self.versions(table)?;
            let new = versions.writer.complete(values.to_vec(), rows.len())?;
            for (key, values) in &versions.keys {
                values.lock().push(batch_of(key.columns_of(&new), rows.len())?)?;
            }
            versions.writer.append(&new)?;
            if let Some(returned) = self.returned {
                returned.push(returned_rows(&versions.writer.table, &new, carried)?)?;
            }
        }
        Ok(())
    }

    /// The rows of a batch to act on. A join may name a stored row twice; the first time counts.
    fn claim_rows(&self, ids: &Int64Array) -> Result<Vec<u32>> {
        let mut changed = self.run.changed.lock();
        let mut deleted = self.deleted.lock();
        let mut rows = Vec::with_capacity(ids.len());
        for (id, row) in ids.iter().zip(0..) {
            match (id.map(|id| id as u64), self.action) {
                (None, _) => rows.push(row),
                (Some(id), _) if changed.insert(id) => {
                    deleted.insert(id);
                    rows.push(row);
                }
                (_, WriteAction::Merge { .. }) => return Err(affected_twice("MERGE")),
                (_, WriteAction::Upsert { .. }) => return Err(affected_twice("ON CONFLICT DO UPDATE")),
                _ => {}
            }
        }
        Ok(rows)
    }

    fn versions(&self, table: Oid) -> Result<Arc<UpdateTarget>> {
        let mut tables = self.tables.lock();
        if let Some(versions) = tables.get(&table) {
            return Ok(versions.clone());
        }
        let context = self.run.context;
        let relation = context.snapshot.require(table)?;
        let may_change = |position: &usize| match self.action {
            WriteAction::Update { assigned } | WriteAction::Upsert { assigned } => {
                assigned.contains(position)
                    || matches!(relation.columns[*position].fill, ColumnDefault::Generated(_))
            }
            _ => true,
        };
        let keys = UniqueKey::all(relation, &self.run.visibility, context)?
            .into_iter()
            .filter(|key| key.positions.iter().any(may_change));
        let keys = keys.map(|key| (key, Mutex::new(Spool::new(&context.memory.budget(1))))).collect();
        let versions = Arc::new(UpdateTarget {
            writer: TableWriter::new(relation, &self.run.visibility, context)?,
            keys,
        });
        Ok(tables.entry(table).or_insert(versions).clone())
    }

    pub(super) fn finish(self) -> Result<u64> {
        let context: &Arc<StatementContext> = self.run.context;
        let deleted = self.deleted.into_inner();
        if !deleted.is_empty() {
            context.transaction.delete(self.relation.oid, deleted.iter().map(|id| RowId(id as i64)))?;
        }
        for UpdateTarget { writer, keys } in
            self.tables.into_inner().into_values().filter_map(Arc::into_inner)
        {
            for (mut key, batches) in keys {
                key.stored = context.transaction.latest()?;
                for batch in Arc::new(batches.into_inner()).batches() {
                    let batch = batch?;
                    if let Some(row) = key.claim_all(batch.columns())? {
                        return Err(key.violation(batch.columns(), row));
                    }
                }
            }
            writer.finish()?;
        }
        let unplaced = Arc::new(self.unplaced.into_inner());
        if unplaced.rows() > 0 {
            let all: Vec<_> = (0..self.relation.columns.len()).collect();
            let loader = Loader::locked(self.relation, &all, &self.run.visibility, context)?;
            unplaced.batches().try_for_each(|batch| loader.push(&batch?))?;
            loader.finish()?;
        }
        Ok(self.count.into_inner())
    }
}

/// Written rows as RETURNING reads them.
pub(super) fn returned_rows(
    table: &Relation,
    rows: &RecordBatch,
    carried: &[ArrayRef],
) -> Result<RecordBatch> {
    let oid: ArrayRef = Arc::new(Int64Array::from_value(table.oid.0.into(), rows.num_rows()));
    batch_of([&[oid], rows.columns(), carried].concat(), rows.num_rows())
}

pub(super) fn batch_of(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    record_batch(&schema(columns.iter().map(|column| column.data_type().clone())), columns, rows)
}
