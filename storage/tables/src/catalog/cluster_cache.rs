//! What a committed snapshot remembers of its clusters, so that each query need not visit every member.
//!
//! A memo holds the very maps that it was worked out from. A snapshot that has changed since has other
//! maps, and so goes without: no change has to remember to forget anything.

use std::sync::Arc;

use foldhash::HashMap;
use imbl::OrdMap;
use parking_lot::Mutex;
use seine_types::{Oid, Result};

use super::{Contents, Object, Snapshot};
use crate::subset::Members;

pub(super) struct Memo {
    objects: OrdMap<Oid, Object>,
    contents: OrdMap<Oid, Contents>,
    clusters: Mutex<HashMap<Oid, Arc<Known>>>,
}

struct Known {
    members: Arc<Members>,
    /// In order of oid.
    tables: Vec<Oid>,
    rows: u64,
}

impl Snapshot {
    /// Gives a snapshot that is about to be published a memo. It keeps what the last one knew of the
    /// clusters that have no member among `changed`.
    pub(crate) fn start_memo(&mut self, changed: &[Oid]) {
        let last = self.memo.take().filter(|last| last.objects.ptr_eq(&self.objects));
        let mut clusters = last.map(|last| last.clusters.lock().clone()).unwrap_or_default();
        clusters.retain(|_, known| changed.iter().all(|table| known.tables.binary_search(table).is_err()));
        let (objects, contents) = (self.objects.clone(), self.contents.clone());
        self.memo = Some(Arc::new(Memo { objects, contents, clusters: Mutex::new(clusters) }));
    }

    /// `None` unless this is a cluster, and the snapshot is as it was committed.
    fn known(&self, relation: Oid) -> Result<Option<Arc<Known>>> {
        let is_current =
            |memo: &&Arc<Memo>| memo.objects.ptr_eq(&self.objects) && memo.contents.ptr_eq(&self.contents);
        let Some((memo, cluster)) =
            self.memo.as_ref().filter(is_current).zip(self.require(relation)?.as_cluster())
        else {
            return Ok(None);
        };
        if let Some(known) = memo.clusters.lock().get(&relation) {
            return Ok(Some(known.clone()));
        }
        let mut tables = cluster.members.clone();
        tables.sort_unstable();
        let known = Arc::new(Known { members: self.gather(relation)?, tables, rows: self.count(relation)? });
        memo.clusters.lock().insert(relation, known.clone());
        Ok(Some(known))
    }

    fn gather(&self, relation: Oid) -> Result<Arc<Members>> {
        Ok(Arc::new(Members::new(self.sources(relation)?, self.require(relation)?.columns.len())))
    }

    fn count(&self, relation: Oid) -> Result<u64> {
        Ok(self.intact_tables_of(relation)?.iter().map(|table| self.contents(table.oid).rows()).sum())
    }

    /// As [`Snapshot::sources`], ready to be narrowed. The snapshot must outlive the scan.
    pub fn members(&self, relation: Oid) -> Result<Arc<Members>> {
        self.known(relation)?.map_or_else(|| self.gather(relation), |known| Ok(known.members.clone()))
    }

    /// The live rows of a table, or of a cluster's members.
    pub fn rows(&self, relation: Oid) -> Result<u64> {
        self.known(relation)?.map_or_else(|| self.count(relation), |known| Ok(known.rows))
    }
}
