//! A transaction's changes to rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringBitmap;
use seine_types::{Cancel, Oid, Result};

use super::{Appender, Transaction};
use crate::catalog::Part;
use crate::catalog::changes::concurrent_update;
use crate::id::{RowId, SegmentId};

impl Transaction {
    /// Starts adding rows to a table or materialized view, which is locked for `Append` or more.
    pub fn appender(self: &Arc<Self>, table: Oid, cancel: &Cancel) -> Result<Appender> {
        let view = {
            let state = self.open()?;
            self.require_current_structure(&state, table)?;
            state.work.view.clone()
        };
        Appender::new(self.clone(), &view, table, cancel)
    }

    /// Removes some parts of a table, and adds or replaces others.
    pub(crate) fn replace_parts(&self, table: Oid, removed: &[SegmentId], parts: Vec<Part>) -> Result<()> {
        let work = &mut self.open()?.work;
        work.view.require(table)?;
        let removed = removed.iter().map(|&id| (id, None));
        for (id, part) in removed.chain(parts.into_iter().map(|part| (part.segment.id, Some(part)))) {
            work.view.contents.entry(table).or_default().set(id, part.clone());
            work.changes.set_part(&work.base, table, id, part);
        }
        Ok(())
    }

    /// Removes every row of a table that is locked `Exclusive`.
    pub fn truncate(&self, table: Oid) -> Result<()> {
        self.require_current_definition(table)?;
        self.require_current_rows(table)?;
        let ids: Vec<_> = self.snapshot().contents(table).parts().map(|part| part.segment.id).collect();
        self.replace_parts(table, &ids, Vec::new())
    }

    /// Whether this transaction has deleted a row, or replaced it by a new version.
    pub fn has_deleted(&self, row: RowId) -> bool {
        self.state.lock().work.changes.has_deleted(row)
    }

    /// Deletes rows of a table, or of a cluster's members, locked for `Modify`. Gives how many were
    /// not deleted already. Fails (40001) if another transaction has changed or moved one.
    pub fn delete(&self, relation: Oid, rows: impl IntoIterator<Item = RowId>) -> Result<u64> {
        let mut by_segment: BTreeMap<SegmentId, RoaringBitmap> = BTreeMap::new();
        for row in rows {
            by_segment.entry(row.segment()).or_default().insert(row.row());
        }
        let mut state = self.open()?;
        self.require_current_structure(&state, relation)?;
        let latest = self.store.snapshot();
        let view = state.work.view.clone();
        let tables = view.tables_of(relation)?;
        let mut count = 0;
        for (id, mut rows) in by_segment {
            let found = tables.iter().find_map(|table| Some((table.oid, view.contents(table.oid).part(id)?)));
            let Some((table, part)) = found else {
                // Only this transaction's own deletes may have emptied the segment.
                let changes = &state.work.changes.parts;
                if tables
                    .iter()
                    .any(|table| changes.get(&table.oid).is_some_and(|parts| parts.contains_key(&id)))
                {
                    continue;
                }
                return Err(concurrent_update());
            };
            if let Some(deleted) = &part.deleted {
                rows -= &**deleted;
            }
            if rows.is_empty() {
                continue;
            }
            self.require_current_structure(&state, table)?;
            let work = &mut state.work;
            let untouched = latest.contents(table).part(id).is_some_and(|now| !now.has_deleted_any(&rows));
            if !untouched && !work.changes.added(table, id) {
                return Err(concurrent_update());
            }
            count += rows.len();
            let rest = part.without_rows(&rows);
            work.view.contents.entry(table).or_default().set(id, rest.clone());
            work.changes.delete(table, id, rows, rest);
        }
        Ok(count)
    }
}
