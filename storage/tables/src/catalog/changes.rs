//! A transaction's write set, in a form that can be applied to any snapshot.
//!
//! Applying the write set to the latest snapshot is how a READ COMMITTED statement sees other sessions'
//! commits, and how a commit merges with earlier ones. Each change records the value that it replaced, so
//! write-write conflicts are detected whatever locks were taken.

use std::sync::Arc;

use imbl::OrdMap;
use roaring::RoaringBitmap;
use seine_types::{Error, Oid, Result, err};

use super::{JournalEntry, Object, Part, Snapshot};
use crate::id::{RowId, SegmentId};

#[derive(Clone, Debug)]
pub(crate) struct Replacement<T> {
    pub(crate) before: Option<T>,
    pub(crate) after: Option<T>,
}

#[derive(Clone, Debug)]
pub(crate) enum PartChange {
    Swap(Replacement<Part>),
    /// The deleted rows alone, so that concurrent deletes of other rows do not conflict.
    Delete(Arc<RoaringBitmap>),
}

/// Cloned in constant time.
#[derive(Clone, Debug, Default)]
pub(crate) struct WriteSet {
    pub(crate) objects: OrdMap<Oid, Replacement<Object>>,
    pub(crate) parts: OrdMap<Oid, OrdMap<SegmentId, PartChange>>,
    pub(crate) entries: OrdMap<Oid, OrdMap<u64, Replacement<JournalEntry>>>,
    /// [`Snapshot::definitions`] when the first object was changed.
    pub(crate) definitions_seen: Option<u64>,
    /// Whether these are a merge's changes, which move rows but neither add nor delete any.
    pub(crate) only_moves: bool,
}

pub(crate) fn concurrent_update() -> Error {
    err!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
}

pub(crate) fn concurrent_definition(name: &str) -> Error {
    err!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent change to \"{name}\"")
}

impl WriteSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.parts.is_empty() && self.entries.is_empty()
    }

    /// Notes that an object of `base` is now `after`.
    pub(crate) fn set_object(&mut self, base: &Snapshot, oid: Oid, after: Option<Object>) {
        self.definitions_seen.get_or_insert(base.definitions);
        if after.is_none() {
            self.parts.remove(&oid);
            self.entries.remove(&oid);
        }
        match (base.object(oid).cloned(), after) {
            (None, None) => _ = self.objects.remove(&oid),
            (before, after) => _ = self.objects.insert(oid, Replacement { before, after }),
        }
    }

    pub(crate) fn set_part(&mut self, base: &Snapshot, table: Oid, id: SegmentId, after: Option<Part>) {
        let parts = self.parts.entry(table).or_default();
        match (base.contents(table).part(id).cloned(), after) {
            (None, None) => _ = parts.remove(&id),
            (before, after) => _ = parts.insert(id, PartChange::Swap(Replacement { before, after })),
        }
    }

    /// Notes that `rows` were deleted from a part, which left `after`.
    pub(crate) fn delete(&mut self, table: Oid, id: SegmentId, rows: RoaringBitmap, after: Option<Part>) {
        let parts = self.parts.entry(table).or_default();
        match parts.get_mut(&id) {
            Some(PartChange::Swap(swap)) => swap.after = after,
            Some(PartChange::Delete(deleted)) => *Arc::make_mut(deleted) |= rows,
            None => _ = parts.insert(id, PartChange::Delete(Arc::new(rows))),
        }
    }

    pub(crate) fn has_deleted(&self, row: RowId) -> bool {
        match self.parts.values().find_map(|parts| parts.get(&row.segment())) {
            Some(PartChange::Delete(rows)) => rows.contains(row.row()),
            Some(PartChange::Swap(Replacement { after: Some(part), .. })) => {
                part.deleted.as_ref().is_some_and(|rows| rows.contains(row.row()))
            }
            Some(PartChange::Swap(Replacement { after: None, .. })) => true,
            None => false,
        }
    }

    /// Whether the transaction made this part, so that no other can see it.
    pub(crate) fn added(&self, table: Oid, id: SegmentId) -> bool {
        let change = self.parts.get(&table).and_then(|parts| parts.get(&id));
        matches!(change, Some(PartChange::Swap(Replacement { before: None, .. })))
    }

    /// The parts that the changes put in place, in tables that outlive the session.
    pub(crate) fn new_parts<'a>(&'a self, view: &'a Snapshot) -> impl Iterator<Item = &'a Part> {
        let lasting =
            self.parts.iter().filter(|(table, _)| view.relation(**table).is_some_and(|t| !t.temporary));
        lasting.flat_map(|(_, parts)| parts.values()).filter_map(|change| match change {
            PartChange::Swap(swap) => swap.after.as_ref(),
            PartChange::Delete(_) => None,
        })
    }

    /// `base` with these changes.
    pub(crate) fn apply(&self, base: &Snapshot) -> Result<Snapshot> {
        let mut next = base.clone();
        // Remove all old names before adding new ones, since two objects may have swapped names.
        for (&oid, Replacement { before, after }) in &self.objects {
            if !Object::is_same(before.as_ref(), base.object(oid)) {
                let name = before.as_ref().or(after.as_ref()).map_or("", |object| object.name().1);
                return Err(concurrent_definition(name));
            }
            next.remove_object(oid);
            if after.is_none() {
                next.contents.remove(&oid);
                next.journals.remove(&oid);
            }
        }
        for object in self.objects.values().filter_map(|swap| swap.after.clone()) {
            next.put_object(object)?;
        }
        for (&table, parts) in &self.parts {
            if next.relation(table).is_none() {
                return Err(concurrent_update());
            }
            let contents = next.contents.entry(table).or_default();
            contents.require_intact()?;
            contents.version += u64::from(!self.only_moves);
            for (&id, change) in parts {
                let after = match (change, contents.part(id)) {
                    (PartChange::Swap(Replacement { before: None, after }), None) => after.clone(),
                    (PartChange::Swap(Replacement { before: Some(seen), after }), Some(now))
                        if seen.is_same(now) =>
                    {
                        after.clone()
                    }
                    (PartChange::Delete(rows), Some(now)) if !now.has_deleted_any(rows) => {
                        now.without_rows(rows)
                    }
                    _ => return Err(concurrent_update()),
                };
                contents.set(id, after);
            }
        }
        for (&owner, entries) in &self.entries {
            next.object(owner).ok_or_else(concurrent_update)?;
            let journal = next.journals.entry(owner).or_default();
            for (&number, Replacement { before, after }) in entries {
                if journal.entry(number) != before.as_ref() {
                    return Err(concurrent_update());
                }
                journal.set(number, after.clone());
            }
        }
        Ok(next)
    }
}
