//! The catalog's records: how a snapshot becomes keys and bytes, and back.
//!
//! A value is a version byte, then the record in postcard's encoding. A part and its deleted rows have
//! a key each, so a delete never rewrites a segment's record.

use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use seine_types::{Error, Oid, Result, err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::frame::{FrameValue, Records, Update, damaged};
use super::identity::Identity;
use crate::catalog::changes::WriteSet;
use crate::catalog::{Part, Relation, SequencePosition, Snapshot};
use crate::id::SegmentId;
use crate::segment::{Segment, SegmentFile, Segments};

/// The version of the types that a record was serialised from. Postcard's encoding is not self-describing.
const RECORD_VERSION: u8 = 1;

/// Keys sort in this order, so a record comes after any that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKey {
    Marks,
    Object(Oid),
    Part(Oid, SegmentId),
    Deleted(Oid, SegmentId),
    Counter(Oid),
    Entry(Oid, u64),
    Identity,
}

impl RecordKey {
    pub(crate) fn bytes(self) -> Vec<u8> {
        let (tag, oid, segment) = match self {
            Self::Marks => (0, Oid(0), SegmentId(0)),
            Self::Object(oid) => (1, oid, SegmentId(0)),
            Self::Part(table, segment) => (2, table, segment),
            Self::Deleted(table, segment) => (3, table, segment),
            Self::Counter(oid) => (4, oid, SegmentId(0)),
            Self::Entry(owner, number) => (5, owner, SegmentId(number)),
            Self::Identity => (6, Oid(0), SegmentId(0)),
        };
        [&[tag][..], &oid.0.to_be_bytes(), &segment.0.to_be_bytes()].concat()
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (tag, rest) = bytes.split_first()?;
        let (oid, segment) = rest.split_first_chunk()?;
        let oid = Oid(u32::from_be_bytes(*oid));
        let segment = SegmentId(u64::from_be_bytes(segment.try_into().ok()?));
        let keys = [
            Self::Marks,
            Self::Object(oid),
            Self::Part(oid, segment),
            Self::Deleted(oid, segment),
            Self::Counter(oid),
            Self::Entry(oid, segment.0),
            Self::Identity,
        ];
        keys.get(usize::from(*tag)).copied()
    }

    pub(crate) fn put(self, record: &impl Serialize) -> Result<Update> {
        let value = postcard::to_extend(record, vec![RECORD_VERSION])
            .map_err(|cause| err!(INTERNAL_ERROR, "could not encode catalog record {self:?}: {cause}"))?;
        Ok((self.bytes(), Some(FrameValue::new(value))))
    }

    pub(crate) fn remove(self) -> Update {
        (self.bytes(), None)
    }

    pub(crate) fn decode<T: DeserializeOwned>(self, value: &[u8]) -> Result<T> {
        let [RECORD_VERSION, record @ ..] = value else {
            return Err(damaged(format_args!("record {self:?} has an unknown version")));
        };
        match postcard::take_from_bytes(record) {
            Ok((record, [])) => Ok(record),
            Ok(_) => Err(damaged(format_args!("record {self:?} has fields that this Seine does not know"))),
            Err(cause) => Err(damaged(format_args!("record {self:?}: {cause}"))),
        }
    }
}

fn put_part(table: Oid, part: &Part) -> Result<Update> {
    RecordKey::Part(table, part.segment.id).put(&(part.place, &*part.segment))
}

fn put_deleted(table: Oid, segment: SegmentId, rows: &RoaringBitmap) -> Result<Update> {
    let mut bytes = Vec::with_capacity(rows.serialized_size());
    rows.serialize_into(&mut bytes).map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?;
    RecordKey::Deleted(table, segment).put(&bytes)
}

/// The next free oid and segment id, which every commit stores.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct NextIds {
    pub(crate) next_oid: u64,
    pub(crate) next_segment: u64,
}

/// All that the catalog file holds.
#[derive(Default)]
pub struct StoredCatalog {
    pub snapshot: Snapshot,
    pub(crate) next_ids: NextIds,
    pub(crate) counters: HashMap<Oid, SequencePosition>,
    /// A folder of format 1 has none.
    pub(crate) identity: Option<Identity>,
    /// The records of the segments in [`Contents::damage`](crate::catalog::Contents), as they were read.
    pub(crate) damaged: Records,
}

/// A damaged record of a table's rows fails only that table. Any other fails the whole.
pub fn load(records: Records, segments: &Arc<Segments>) -> Result<StoredCatalog> {
    if !records.contains_key(&RecordKey::Marks.bytes()) {
        return Err(damaged("its first record is missing"));
    }
    let mut stored = StoredCatalog::default();
    for (bytes, value) in records {
        let key = RecordKey::parse(&bytes).ok_or_else(|| damaged("a record has an unknown key"))?;
        match (key, value.intact()) {
            (RecordKey::Deleted(table, id), _)
                if stored.snapshot.contents(table).damage.contains_key(&id) =>
            {
                stored.damaged.insert(bytes, value);
            }
            (_, Some(intact)) => stored.add(key, intact, segments)?,
            (RecordKey::Part(table, id) | RecordKey::Deleted(table, id), None) => {
                let name = &stored.snapshot.relation(table).ok_or_else(|| stray(key))?.name;
                let error = damaged(format_args!("a record of the rows of \"{name}\" fails its checksum"));
                stored.snapshot.contents.entry(table).or_default().damage.insert(id, error);
                stored.damaged.insert(bytes, value);
            }
            (_, None) => return Err(damaged(format_args!("record {key:?} fails its checksum"))),
        }
    }
    Ok(stored)
}

fn stray(key: RecordKey) -> Error {
    damaged(format_args!("record {key:?} belongs to nothing"))
}

impl StoredCatalog {
    /// Decodes one record. Those that it needs must have been added.
    pub(crate) fn add(&mut self, key: RecordKey, value: &[u8], segments: &Arc<Segments>) -> Result<()> {
        let snapshot = &mut self.snapshot;
        match key {
            RecordKey::Marks => self.next_ids = key.decode(value)?,
            RecordKey::Object(_) => snapshot.put_object(key.decode(value)?).map_err(damaged)?,
            RecordKey::Part(table, id) => {
                let (place, segment): (u64, Segment) = key.decode(value)?;
                if !segment.blocks_fit_rows() {
                    return Err(damaged(format_args!("the blocks in record {key:?} do not fit its rows")));
                }
                snapshot.relation(table).ok_or_else(|| stray(key))?;
                let mut part = Part::new(segment, segments);
                part.set_stored(true);
                part.place = place;
                snapshot.contents.entry(table).or_default().set(id, Some(part));
            }
            RecordKey::Deleted(table, id) => {
                let rows =
                    RoaringBitmap::deserialize_from(&key.decode::<Vec<u8>>(value)?[..]).map_err(damaged)?;
                let part =
                    snapshot.contents(table).part(id).filter(|part| rows.max() < Some(part.segment.rows));
                let rest = part.ok_or_else(|| stray(key))?.without_rows(&rows);
                snapshot.contents.entry(table).or_default().set(id, rest);
            }
            RecordKey::Counter(oid) => _ = self.counters.insert(oid, key.decode(value)?),
            RecordKey::Entry(owner, number) => {
                snapshot.object(owner).ok_or_else(|| stray(key))?;
                snapshot.journals.entry(owner).or_default().set(number, Some(key.decode(value)?));
            }
            RecordKey::Identity => self.identity = Some(key.decode(value)?),
        }
        Ok(())
    }

    /// The inverse of [`load`]. Temporary objects are left out, and damaged records stay damaged.
    pub(crate) fn records(&self) -> Result<Records> {
        let snapshot = &self.snapshot;
        let mut updates = vec![RecordKey::Marks.put(&self.next_ids)?];
        updates.extend(self.identity.as_ref().map(|identity| RecordKey::Identity.put(identity)).transpose()?);
        for object in snapshot.objects().filter(|object| !snapshot.is_temporary(object.oid())) {
            let oid = object.oid();
            updates.push(RecordKey::Object(oid).put(object)?);
            for part in snapshot.contents(oid).parts() {
                updates.push(put_part(oid, part)?);
                if let Some(rows) = &part.deleted {
                    updates.push(put_deleted(oid, part.segment.id, rows)?);
                }
            }
            for &id in snapshot.contents(oid).damage.keys() {
                for key in [RecordKey::Part(oid, id), RecordKey::Deleted(oid, id)].map(RecordKey::bytes) {
                    updates.extend(self.damaged.get(&key).map(|value| (key, Some(value.clone()))));
                }
            }
            if let Some(sequence) = snapshot.relation(oid).and_then(|relation| relation.as_sequence())
                && let Some(position) = self.counters.get(&sequence.counter)
            {
                updates.push(RecordKey::Counter(sequence.counter).put(position)?);
            }
            for (number, entry) in snapshot.journal(oid).entries() {
                updates.push(RecordKey::Entry(oid, number).put(entry)?);
            }
        }
        Ok(updates.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    /// Every segment file that it lists, with the table that needs it.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&Relation, SegmentFile)> {
        self.snapshot.relations().filter(|table| !table.temporary).flat_map(|table| {
            let parts = self.snapshot.contents(table.oid).parts();
            let damaged = self.snapshot.contents(table.oid).damage.keys();
            let doubtful = damaged.flat_map(|&id| self.files_of_damaged(RecordKey::Part(table.oid, id)));
            parts
                .flat_map(|part| part.segment.described_files())
                .chain(doubtful)
                .map(move |file| (&**table, file))
        })
    }

    /// The files of a segment whose record a salvage can correct. It will need them.
    fn files_of_damaged(&self, key: RecordKey) -> Vec<SegmentFile> {
        let Some(mut value) = self.damaged.get(&key.bytes()).cloned() else { return Vec::new() };
        value.repair();
        let record = value.intact().and_then(|bytes| key.decode::<(u64, Segment)>(bytes).ok());
        record.map(|(_, segment)| segment.described_files().collect()).unwrap_or_default()
    }

    /// An error for each table that has a damaged record.
    pub(crate) fn damaged_tables(&self) -> impl Iterator<Item = Error> {
        self.snapshot.contents.values().filter_map(|contents| contents.require_intact().err())
    }
}

/// The log records that a commit writes, and the files that it adds and releases.
#[derive(Default)]
pub(crate) struct CommitDelta {
    pub(crate) updates: Vec<Update>,
    /// The parts that leave (false) and enter (true) the stored catalog, in order.
    pub(crate) parts: Vec<(Part, bool)>,
    pub(crate) dropped_counters: Vec<Oid>,
}

impl CommitDelta {
    /// For the changes that turned `before` into `after`. Temporary objects are left out.
    pub(crate) fn between(before: &Snapshot, after: &Snapshot, changes: &WriteSet) -> Result<Self> {
        let mut delta = Self::default();
        for &oid in changes.objects.keys() {
            let counter = |snapshot: &Snapshot| Some(snapshot.relation(oid)?.as_sequence()?.counter);
            if let Some(old) = counter(before).filter(|&old| Some(old) != counter(after)) {
                delta.dropped_counters.push(old);
                delta.updates.extend((!before.is_temporary(oid)).then(|| RecordKey::Counter(old).remove()));
            }
            if before.is_temporary(oid) || after.is_temporary(oid) {
                continue;
            }
            match after.object(oid) {
                Some(object) => delta.updates.push(RecordKey::Object(oid).put(object)?),
                None => {
                    delta.updates.push(RecordKey::Object(oid).remove());
                    let entries = before.journal(oid).entries();
                    delta.updates.extend(entries.map(|(number, _)| RecordKey::Entry(oid, number).remove()));
                    for part in before.contents(oid).parts() {
                        delta.part(oid, part.segment.id, Some(part), None)?;
                    }
                    for &id in before.contents(oid).damage.keys() {
                        delta.updates.extend(
                            [RecordKey::Part(oid, id), RecordKey::Deleted(oid, id)].map(RecordKey::remove),
                        );
                    }
                }
            }
        }
        for (&table, parts) in changes.parts.iter().filter(|(table, _)| !after.is_temporary(**table)) {
            for &id in parts.keys() {
                delta.part(table, id, before.contents(table).part(id), after.contents(table).part(id))?;
            }
        }
        for (&owner, entries) in &changes.entries {
            for (&number, swap) in entries {
                let key = RecordKey::Entry(owner, number);
                delta
                    .updates
                    .push(swap.after.as_ref().map_or_else(|| Ok(key.remove()), |entry| key.put(entry))?);
            }
        }
        Ok(delta)
    }

    fn part(&mut self, table: Oid, id: SegmentId, old: Option<&Part>, new: Option<&Part>) -> Result<()> {
        match (old, new) {
            (Some(old), Some(new)) if Arc::ptr_eq(&old.segment, &new.segment) => {}
            (_, Some(new)) => self.updates.push(put_part(table, new)?),
            (Some(_), None) => self.updates.push(RecordKey::Part(table, id).remove()),
            (None, None) => {}
        }
        match (old.and_then(|part| part.deleted.as_ref()), new.and_then(|part| part.deleted.as_ref())) {
            (old, new) if old == new => {}
            (_, Some(rows)) => self.updates.push(put_deleted(table, id, rows)?),
            (_, None) => self.updates.push(RecordKey::Deleted(table, id).remove()),
        }
        self.parts.extend(old.map(|part| (part.clone(), false)));
        self.parts.extend(new.map(|part| (part.clone(), true)));
        Ok(())
    }
}
