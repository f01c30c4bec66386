//! The part of a snapshot that a worker needs, and a task's share of a table.
//!
//! A share is the same table under another oid, with the other tasks' rows marked as deleted. So
//! whatever reads tables reads shares too, with their indexes, and knows nothing of workers.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use seine_types::{Oid, Result, err};
use serde::{Deserialize, Serialize};

use super::{Contents, Object, Part, Relation, RelationKind, Snapshot};
use crate::segment::Segment;

/// A large table is split into this many ranges per task, assigned round-robin, so that a filter which
/// keeps only one end of the table still leaves work for every task.
const RUNS_PER_TASK: u64 = 4;
const MIN_DEALT_ROWS: u64 = 1 << 20;

/// The serialisable subset of a snapshot that is sent to a worker. It has no roles, and so no passwords.
#[derive(Debug, Serialize, Deserialize)]
pub struct SnapshotExtract {
    objects: Vec<Object>,
    /// In stored order.
    parts: Vec<ExtractedPart>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ExtractedPart {
    table: Oid,
    segment: Arc<Segment>,
    /// The deletion vector, as a serialised Roaring bitmap.
    deleted: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug)]
pub struct TaskShare {
    pub index: u64,
    pub count: u64,
    /// Whether each share must be one contiguous range of rows, in task order.
    pub is_one_run: bool,
}

impl TaskShare {
    /// The oid of a relation's share, from the top of the range, which the catalog never reaches.
    pub fn oid(relation: Oid) -> Oid {
        Oid(!relation.0)
    }

    /// The relation that an oid is a share of.
    pub fn relation(oid: Oid) -> Option<Oid> {
        (oid.0 > u32::MAX / 2).then_some(Oid(!oid.0))
    }
}

impl Snapshot {
    /// These relations with their members, indexes and rows, and all that values and types refer to.
    pub fn extract(&self, relations: &BTreeSet<Oid>) -> Result<SnapshotExtract> {
        let mut oids = relations.clone();
        let mut parts = Vec::new();
        for &relation in relations {
            oids.extend(self.tables_of(relation)?.iter().map(|table| table.oid));
        }
        for table in oids.clone() {
            oids.extend(&self.require(table)?.indexes);
            self.contents(table).require_intact()?;
            for part in self.contents(table).parts() {
                let deleted = part.deleted.as_deref().map(|rows| {
                    let mut bytes = Vec::with_capacity(rows.serialized_size());
                    rows.serialize_into(&mut bytes).map(|()| bytes)
                });
                let deleted = deleted.transpose().map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?;
                parts.push(ExtractedPart { table, segment: part.segment.clone(), deleted });
            }
        }
        let is_wanted = |object: &&Object| {
            matches!(object, Object::Database(_) | Object::Schema(_) | Object::Enum(_))
                || oids.contains(&object.oid())
        };
        Ok(SnapshotExtract { objects: self.objects().filter(is_wanted).cloned().collect(), parts })
    }

    /// Adds one share of a relation, as [`TaskShare::oid`]. Gives how many rows come before its first.
    pub fn add_share(&mut self, relation: Oid, share: TaskShare) -> Result<u64> {
        let tables: Vec<_> = self.tables_of(relation)?.iter().map(|table| table.oid).collect();
        let parts = tables.iter().flat_map(|&table| self.contents(table).parts());
        let rows: u64 = parts.map(|part| u64::from(part.segment.rows)).sum();
        let is_dealt = !share.is_one_run && rows >= MIN_DEALT_ROWS;
        let runs = share.count * if is_dealt { RUNS_PER_TASK } else { 1 };
        let own = (share.index..runs).step_by(share.count as usize);
        let own: Vec<_> = own.map(|run| rows * run / runs..rows * (run + 1) / runs).collect();

        let mut start = 0;
        let mut rows_before = 0;
        for &table in &tables {
            let mut contents = Contents::default();
            for part in self.contents(table).parts() {
                let segment = &part.segment;
                let cut = |position: u64| match position.saturating_sub(start).min(segment.rows.into()) as u32
                {
                    row if is_dealt && row < segment.rows => segment.block_rows(segment.block_of(row)).start,
                    row => row,
                };
                let kept: Vec<_> = own.iter().map(|run| cut(run.start)..cut(run.end)).collect();
                let first = kept.first().map_or(0, |run| run.start);
                rows_before += u64::from(first)
                    - part.deleted.as_ref().map_or(0, |rows| rows.range_cardinality(..first));
                contents.set(segment.id, within(part, kept));
                start += u64::from(segment.rows);
            }
            self.contents.insert(TaskShare::oid(table), contents);
        }
        for oid in tables.into_iter().chain([relation]) {
            let mut shared = Relation { oid: TaskShare::oid(oid), ..Relation::clone(self.require(oid)?) };
            if let RelationKind::Cluster(cluster) = &mut shared.kind {
                cluster.members.iter_mut().for_each(|member| *member = TaskShare::oid(*member));
            }
            self.objects.insert(shared.oid, shared.into());
        }
        Ok(rows_before)
    }
}

/// The part with only these rows, if any of them is live.
fn within(part: &Part, kept: Vec<Range<u32>>) -> Option<Part> {
    let mut others = RoaringBitmap::new();
    others.insert_range(0..part.segment.rows);
    kept.into_iter().for_each(|run| _ = others.remove_range(run));
    if others.is_empty() { Some(part.clone()) } else { part.without_rows(&others) }
}

impl SnapshotExtract {
    /// Rebuilds a snapshot. It pins no files, so the snapshot that this was extracted from must outlive it.
    pub fn open(self) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        self.objects.into_iter().try_for_each(|object| snapshot.put_object(object))?;
        for (place, ExtractedPart { table, segment, deleted }) in (0..).zip(self.parts) {
            let deleted = deleted.map(|bytes| RoaringBitmap::deserialize_from(&bytes[..])).transpose();
            let deleted = deleted.map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?.map(Arc::new);
            snapshot
                .contents
                .entry(table)
                .or_default()
                .set(segment.id, Some(Part::borrowed(segment, deleted, place)));
        }
        Ok(snapshot)
    }
}
