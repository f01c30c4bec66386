//! The whole catalog at one moment, as a value.

use std::fmt;
use std::sync::{Arc, LazyLock};

use imbl::{HashMap, OrdMap};
use seine_types::{Oid, Result, err};

use super::authority::LaterCommits;
use super::cluster_cache::ClusterCache;
use super::{
    Contents, Database, Enum, FileSource, Flow, Index, IndexMethod, Journal, Namespace, Object, Part,
    Relation, Role, Schema, oids,
};
use crate::segment::SegmentColumn;
use crate::subset;

/// An immutable version of the catalog, cloned in constant time. It pins every file that it lists.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub(crate) objects: OrdMap<Oid, Object>,
    names: HashMap<Namespace, OrdMap<String, Oid>>,
    pub(crate) contents: OrdMap<Oid, Contents>,
    /// Of sources and flows.
    pub(crate) journals: OrdMap<Oid, Journal>,
    /// How many groups of commits have been published since the start.
    pub(crate) commits: u64,
    /// How many commits since the start have changed an object.
    pub(crate) definitions: u64,
    pub(super) cluster_cache: Option<Arc<ClusterCache>>,
    /// Set for a statement if definitions have changed since its transaction took this snapshot.
    pub(super) later: Option<Arc<LaterCommits>>,
}

/// One version of all the objects in the catalog. It holds no segments, so it pins no files.
#[derive(Debug)]
pub struct Definitions(OrdMap<Oid, Object>);

macro_rules! lookups {
    ($($kind:ident: $one:ident, $all:ident;)+) => {$(
        pub fn $one(&self, oid: Oid) -> Option<&Arc<$kind>> {
            match self.objects.get(&oid) {
                Some(Object::$kind(record)) => Some(record),
                _ => None,
            }
        }

        /// Those of every database, by oid.
        pub fn $all(&self) -> impl Iterator<Item = &Arc<$kind>> {
            self.objects.values().filter_map(|object| match object {
                Object::$kind(record) => Some(record),
                _ => None,
            })
        }
    )+};
}

impl Snapshot {
    lookups! {
        Database: database, databases;
        Role: role, roles;
        Schema: schema, schemas;
        Relation: relation, relations;
        Enum: enumeration, enumerations;
        FileSource: file_source, file_sources;
        Flow: flow, flows;
    }

    pub fn object(&self, oid: Oid) -> Option<&Object> {
        self.objects.get(&oid)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// The relation with an oid that was resolved earlier. Fails if it has been dropped since.
    pub fn require(&self, oid: Oid) -> Result<&Arc<Relation>> {
        self.relation(oid).ok_or_else(|| err!(UNDEFINED_TABLE, "relation with OID {} does not exist", oid.0))
    }

    pub fn find(&self, namespace: Namespace, name: &str) -> Option<Oid> {
        self.names.get(&namespace)?.get(name).copied()
    }

    /// The objects of a namespace, by name.
    pub fn list(&self, namespace: Namespace) -> impl Iterator<Item = Oid> {
        self.names.get(&namespace).into_iter().flat_map(OrdMap::values).copied()
    }

    pub fn database_named(&self, name: &str) -> Option<&Arc<Database>> {
        self.database(self.find(Namespace::Databases, name)?)
    }

    pub fn role_named(&self, name: &str) -> Option<&Arc<Role>> {
        self.role(self.find(Namespace::Roles, name)?)
    }

    /// Finds the system schemas too.
    pub fn schema_named(&self, database: Oid, name: &str) -> Option<&Arc<Schema>> {
        let find = |database| self.find(Namespace::Schemas(database), name);
        self.schema(find(database).or_else(|| find(oids::EVERY))?)
    }

    /// A session's temporary schema, once it has made a temporary object.
    pub fn temporary_schema(&self, database: Oid, session: u32) -> Option<&Arc<Schema>> {
        self.schema_named(database, &Schema::temporary_name(session))
    }

    pub fn relation_named(&self, schema: Oid, name: &str) -> Option<&Arc<Relation>> {
        self.relation(self.find(Namespace::Relations(schema), name)?)
    }

    pub fn enumeration_named(&self, schema: Oid, name: &str) -> Option<&Arc<Enum>> {
        self.enumeration(self.find(Namespace::Types(schema), name)?)
    }

    /// Whether no other transaction changed a definition between two of one transaction's snapshots.
    pub fn has_same_definitions(&self, other: &Self) -> bool {
        self.definitions == other.definitions
    }

    /// `None` while the privileges that apply are newer than the objects.
    pub fn definitions(&self) -> Option<Definitions> {
        self.later.is_none().then(|| Definitions(self.objects.clone()))
    }

    /// Whether no object has changed since, not even in this transaction. It may err towards false.
    pub fn has_definitions(&self, definitions: &Definitions) -> bool {
        self.later.is_none() && self.objects.ptr_eq(&definitions.0)
    }

    /// Increases with every commit, so that a poller can tell when nothing has changed.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// What a source or a flow has done.
    pub fn journal(&self, owner: Oid) -> &Journal {
        static EMPTY: LazyLock<Journal> = LazyLock::new(Journal::default);
        self.journals.get(&owner).unwrap_or(&EMPTY)
    }

    /// Whether an object lives only as long as a session.
    pub fn is_temporary(&self, oid: Oid) -> bool {
        match self.object(oid) {
            Some(Object::Schema(schema)) => schema.temporary,
            Some(Object::Relation(relation)) => relation.temporary,
            Some(Object::Enum(enumeration)) => self.is_temporary(enumeration.schema),
            _ => false,
        }
    }

    /// Adds or replaces an object, unless another has its name.
    pub(crate) fn put_object(&mut self, object: Object) -> Result<()> {
        let oid = object.oid();
        let (namespace, name) = object.name();
        if self.find(namespace, name).is_some_and(|holder| holder != oid) {
            return Err(namespace.duplicate(name));
        }
        self.remove_object(oid);
        self.names.entry(namespace).or_default().insert(name.to_owned(), oid);
        self.objects.insert(oid, object);
        Ok(())
    }

    pub(crate) fn remove_object(&mut self, oid: Oid) {
        let Some(object) = self.objects.remove(&oid) else { return };
        let (namespace, name) = object.name();
        let names = self.names.entry(namespace).or_default();
        names.remove(name);
        if names.is_empty() {
            self.names.remove(&namespace);
        }
    }

    /// The indexes on a relation.
    pub fn indexes<'a>(
        &'a self,
        table: &'a Relation,
    ) -> impl Iterator<Item = (&'a Arc<Relation>, &'a Index)> {
        let relations = table.indexes.iter().filter_map(|&oid| self.relation(oid));
        relations.filter_map(|relation| Some((relation, relation.as_index()?)))
    }

    /// The tables that hold a relation's rows: a cluster's members, or else the relation itself.
    pub fn tables_of(&self, oid: Oid) -> Result<Vec<&Arc<Relation>>> {
        let relation = self.require(oid)?;
        match relation.as_cluster() {
            Some(cluster) => cluster.members.iter().map(|&member| self.require(member)).collect(),
            None => Ok(vec![relation]),
        }
    }

    /// The rows of a table or a materialized view. Anything else has none.
    pub fn contents(&self, table: Oid) -> &Contents {
        static EMPTY: LazyLock<Contents> = LazyLock::new(Contents::default);
        self.contents.get(&table).unwrap_or(&EMPTY)
    }

    /// A table's live columns as segments know them.
    pub fn segment_columns(&self, table: &Relation) -> Arc<[SegmentColumn]> {
        let built = self.indexes(table).map(|(_, index)| index).filter(|index| index.is_built());
        let indexed: Vec<_> =
            built.filter(|index| index.method != IndexMethod::Spatial).flat_map(Index::columns).collect();
        let mut spatial: Vec<Vec<_>> = Vec::new();
        for (_, index) in self.indexes(table).filter(|(_, index)| index.method == IndexMethod::Spatial) {
            let key = index.columns().collect();
            spatial.extend((index.is_built() && !spatial.contains(&key)).then_some(key));
        }
        let columns = table.columns.iter().map(|column| SegmentColumn {
            id: column.id,
            ty: column.ty.clone(),
            missing: column.missing.clone(),
            indexed: indexed.contains(&column.id),
            spatial: spatial.iter().filter(|key| key[0] == column.id).cloned().collect(),
        });
        columns.collect()
    }

    /// The segments that a scan of a table, a materialized view or a cluster reads. The snapshot pins their
    /// files, so it must outlive the scan.
    pub fn sources(&self, relation: Oid) -> Result<Vec<subset::ScanSource>> {
        let source = |table: &Arc<Relation>| subset::ScanSource {
            table: table.oid,
            columns: self.segment_columns(table),
            segments: self.contents(table.oid).parts().map(Part::live).collect(),
        };
        Ok(self.intact_tables_of(relation)?.into_iter().map(source).collect())
    }

    pub(super) fn intact_tables_of(&self, relation: Oid) -> Result<Vec<&Arc<Relation>>> {
        let tables = self.tables_of(relation)?;
        tables.iter().try_for_each(|table| self.contents(table.oid).require_intact())?;
        Ok(tables)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("objects", &self.objects.len()).finish_non_exhaustive()
    }
}
