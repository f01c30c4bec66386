//! A transaction's changes to definitions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rayon::prelude::*;
use seine_types::memory::Account;
use seine_types::{Oid, Result, SqlState};

use super::budget::LoadBudget;
use super::{Isolation, Transaction, TransactionState};
use crate::catalog::changes::concurrent_definition;
use crate::catalog::{ColumnDefault, Object, ObjectAddress, OnCommit, Part, Relation, RelationKind};
use crate::store::Store;

impl Transaction {
    pub fn new_oid(&self) -> Result<Oid> {
        self.store.new_oid()
    }

    /// Fails if the base's definition of an object is not the one that is committed now.
    fn require_current(&self, state: &TransactionState, oid: Oid) -> Result<()> {
        match state.work.base.object(oid) {
            Some(seen) if !Object::is_same(Some(seen), self.store.snapshot().object(oid)) => {
                Err(concurrent_definition(seen.name().1))
            }
            _ => Ok(()),
        }
    }

    /// The same, but a change to a relation's grants or comments does not count.
    pub(super) fn require_current_structure(&self, state: &TransactionState, oid: Oid) -> Result<()> {
        match state.work.base.object(oid) {
            Some(seen) if !state.work.base.has_same_structure(&self.store.snapshot(), oid) => {
                Err(concurrent_definition(seen.name().1))
            }
            _ => Ok(()),
        }
    }

    /// Fails (40001) if an object has been redefined or dropped since the snapshot. It is for a statement
    /// that acts on what a definition says, without replacing that definition.
    pub fn require_current_definition(&self, oid: Oid) -> Result<()> {
        self.require_current_structure(&*self.open()?, oid)
    }

    /// Fails (40001) if a table has gained or lost rows that a fixed snapshot cannot see. Whatever puts
    /// other rows in the place of a table's must call this.
    pub fn require_seen_rows(&self, table: Oid) -> Result<()> {
        if !self.open()?.is_pinned() {
            return Ok(());
        }
        self.require_base_version(table)
    }

    /// The same, for a table whose rows will be read, so it must not be damaged either. Whatever checks
    /// or rewrites every row must call this, under a lock that keeps writers out.
    pub fn require_current_rows(&self, table: Oid) -> Result<()> {
        self.open()?.work.base.contents(table).require_intact()?;
        self.require_base_version(table)
    }

    fn require_base_version(&self, table: Oid) -> Result<()> {
        let base = self.open()?.work.base.clone();
        if base.contents(table).version != self.store.snapshot().contents(table).version {
            return Err(concurrent_definition(&base.require(table)?.name));
        }
        Ok(())
    }

    /// Makes or replaces a definition. Replacing needs its lock.
    pub fn put(&self, object: impl Into<Object>) -> Result<()> {
        let object = object.into();
        let mut state = self.open()?;
        self.require_current(&state, object.oid())?;
        let work = &mut state.work;
        work.view.put_object(object.clone())?;
        work.changes.set_object(&work.base, object.oid(), Some(object));
        Ok(())
    }

    /// Drops a definition, and its rows.
    pub fn remove(&self, oid: Oid) -> Result<()> {
        let mut state = self.open()?;
        self.require_current(&state, oid)?;
        let work = &mut state.work;
        work.view.remove_object(oid);
        work.view.contents.remove(&oid);
        work.view.journals.remove(&oid);
        work.changes.set_object(&work.base, oid, None);
        Ok(())
    }

    /// Drops items, which must include everything that depends on them.
    pub fn discard(&self, items: &[ObjectAddress]) -> Result<()> {
        let before = self.snapshot();
        for item in items {
            if let ObjectAddress::Object(oid) = *item {
                self.remove(oid)?;
            }
        }
        for &item in items {
            let index = before.relation(item.object()).and_then(|relation| relation.as_index());
            let holder = index.map_or(item.object(), |index| index.table);
            let Some(mut table) = self.snapshot().relation(holder).map(|table| Relation::clone(table)) else {
                continue;
            };
            match item {
                ObjectAddress::Object(index) => table.indexes.retain(|&oid| oid != index),
                ObjectAddress::Column(_, id) => {
                    table.columns.retain(|column| column.id != id);
                    table.options.forget(id);
                }
                ObjectAddress::Constraint(_, oid) => {
                    table.constraints.retain(|constraint| constraint.oid != oid)
                }
                ObjectAddress::Default(_, id) => {
                    table
                        .columns
                        .iter_mut()
                        .filter(|c| c.id == id)
                        .for_each(|column| column.fill = ColumnDefault::Null);
                }
            }
            self.put(table)?;
            if index.is_some() {
                self.drop_unused_indexes(holder)?;
            }
        }
        Ok(())
    }

    fn discard_with_dependents(&self, mut items: Vec<ObjectAddress>) -> Result<()> {
        if !items.is_empty() {
            let fallout = self.snapshot().dependents(&items);
            items.extend(fallout.iter().map(|edge| edge.dependent));
        }
        self.discard(&items)
    }

    /// Drops a session's temporary schema and all that is in it.
    pub fn drop_temporary(&self, database: Oid, session: u32) -> Result<()> {
        let schema = self
            .refresh()?
            .temporary_schema(database, session)
            .map(|schema| ObjectAddress::Object(schema.oid));
        self.discard_with_dependents(schema.into_iter().collect())
    }

    /// Does what temporary tables ask for ON COMMIT. A table that this transaction did not touch is
    /// gone or empty already.
    pub(super) fn end_temporary_tables(&self) -> Result<()> {
        let mut dropped = Vec::new();
        let mut emptied = Vec::new();
        {
            let work = &self.open()?.work;
            for &oid in work.changes.objects.keys().chain(work.changes.parts.keys()) {
                match work.view.relation(oid).map(|relation| &relation.kind) {
                    Some(RelationKind::Table(OnCommit::Drop)) => dropped.push(ObjectAddress::Object(oid)),
                    Some(RelationKind::Table(OnCommit::DeleteRows)) => emptied.push(oid),
                    _ => {}
                }
            }
        }
        emptied.into_iter().try_for_each(|table| self.truncate(table))?;
        if dropped.is_empty() { Ok(()) } else { self.discard_with_dependents(dropped) }
    }

    /// Builds the indexes that a table's segments lack, for as many segments at once as memory allows.
    pub fn build_indexes(&self, table: Oid, memory: &Arc<Account>) -> Result<()> {
        self.require_current_rows(table)?;
        let view = self.snapshot();
        let columns = view.segment_columns(view.require(table)?);
        let segments = self.store.segments();
        let lacking: Vec<_> =
            view.contents(table).parts().filter(|p| p.segment.lacks_indexes(&columns)).collect();
        let needs = lacking.par_iter().map(|part| segments.indexing_bytes(&part.segment, &columns));
        let build_bytes = needs.try_reduce(|| 0, |a, b| Ok(a.max(b)))?;
        let budget = LoadBudget(self.store.load_bytes.load(Ordering::Relaxed));
        let builds = budget.index_builds(build_bytes);
        // It takes its turn among heavy statements, and leaves those that can spill less.
        let held_bytes =
            build_bytes.min(budget.key_bytes()) * builds.min(lacking.len()).min(rayon::current_num_threads());
        memory.expect(held_bytes)?;
        let mut held = memory.budget(1).reserve();
        held.overdraw_to(held_bytes);
        let per_task =
            if builds >= rayon::current_num_threads() { 1 } else { lacking.len().div_ceil(builds) };
        let build = |part: &&Part| {
            let side = self.store.new_segment_id();
            let indexed =
                segments.add_indexes(&part.segment, &columns, side, budget.key_bytes(), &memory.cancel)?;
            memory.progress(Instant::now())?;
            Ok(part.with_segment(indexed, segments))
        };
        let tasks = lacking.par_chunks(per_task.max(1)).with_max_len(1);
        self.replace_parts(
            table,
            &[],
            tasks.flat_map_iter(|parts| parts.iter().map(&build)).collect::<Result<_>>()?,
        )
    }

    fn drop_unused_indexes(&self, table: Oid) -> Result<()> {
        let view = self.snapshot();
        let columns = view.segment_columns(view.require(table)?);
        let trimmed = view.contents(table).parts().filter_map(|part| {
            Some(part.with_segment(part.segment.without_unused_indexes(&columns)?, self.store.segments()))
        });
        self.replace_parts(table, &[], trimmed.collect())
    }
}

impl Store {
    /// Drops what an ended session left in its temporary schema.
    pub fn drop_temporary(self: &Arc<Self>, database: Oid, session: u32) -> Result<()> {
        loop {
            let transaction = self.begin(Isolation::ReadCommitted);
            match transaction.drop_temporary(database, session).and_then(|()| transaction.commit()) {
                // Another session's DROP ... CASCADE committed first. Retry with what is left.
                Err(error) if error.state() == SqlState::SERIALIZATION_FAILURE => {}
                outcome => return outcome,
            }
        }
    }
}
