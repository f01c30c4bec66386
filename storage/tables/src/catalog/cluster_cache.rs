//! A committed snapshot's cache of each cluster's members, so that a query need not visit every member.
//!
//! The cache holds the persistent maps that it was computed from, and is valid only while the snapshot's
//! maps are pointer-equal to them. So no change has to invalidate it explicitly.

use std::sync::Arc;

use foldhash::HashMap;
use imbl::OrdMap;
use parking_lot::Mutex;
use seine_types::{Oid, Result};

use super::{Contents, Object, Snapshot};
use crate::subset::Members;

pub(super) struct ClusterCache {
    objects: OrdMap<Oid, Object>,
    contents: OrdMap<Oid, Contents>,
    clusters: Mutex<HashMap<Oid, Arc<CachedCluster>>>,
}

struct CachedCluster {
    members: Arc<Members>,
    /// In order of oid.
    tables: Vec<Oid>,
    rows: u64,
}

impl Snapshot {
    /// Attaches a cache to a snapshot that is about to be published. The previous cache's entries are kept
    /// for clusters with no member in `changed`.
    pub(crate) fn start_cluster_cache(&mut self, changed: &[Oid]) {
        let last = self.cluster_cache.take().filter(|last| last.objects.ptr_eq(&self.objects));
        let mut clusters = last.map(|last| last.clusters.lock().clone()).unwrap_or_default();
        clusters.retain(|_, cached| changed.iter().all(|table| cached.tables.binary_search(table).is_err()));
        let objects = self.objects.clone();
        let contents = self.contents.clone();
        self.cluster_cache =
            Some(Arc::new(ClusterCache { objects, contents, clusters: Mutex::new(clusters) }));
    }

    /// `None` unless this is a cluster, and the snapshot is as it was committed.
    fn cached(&self, relation: Oid) -> Result<Option<Arc<CachedCluster>>> {
        let is_current = |cluster_cache: &&Arc<ClusterCache>| {
            cluster_cache.objects.ptr_eq(&self.objects) && cluster_cache.contents.ptr_eq(&self.contents)
        };
        let Some((cluster_cache, cluster)) =
            self.cluster_cache.as_ref().filter(is_current).zip(self.require(relation)?.as_cluster())
        else {
            return Ok(None);
        };
        if let Some(cached) = cluster_cache.clusters.lock().get(&relation) {
            return Ok(Some(cached.clone()));
        }
        let mut tables = cluster.members.clone();
        tables.sort_unstable();
        let cached =
            Arc::new(CachedCluster { members: self.gather(relation)?, tables, rows: self.count(relation)? });
        cluster_cache.clusters.lock().insert(relation, cached.clone());
        Ok(Some(cached))
    }

    fn gather(&self, relation: Oid) -> Result<Arc<Members>> {
        Ok(Arc::new(Members::new(self.sources(relation)?, self.require(relation)?.columns.len())))
    }

    fn count(&self, relation: Oid) -> Result<u64> {
        Ok(self.intact_tables_of(relation)?.iter().map(|table| self.contents(table.oid).rows()).sum())
    }

    /// [`Snapshot::sources`], with zone maps for pruning members. The snapshot must outlive the scan.
    pub fn members(&self, relation: Oid) -> Result<Arc<Members>> {
        self.cached(relation)?.map_or_else(|| self.gather(relation), |cached| Ok(cached.members.clone()))
    }

    /// The live rows of a table, or of a cluster's members.
    pub fn rows(&self, relation: Oid) -> Result<u64> {
        self.cached(relation)?.map_or_else(|| self.count(relation), |cached| Ok(cached.rows))
    }
}
