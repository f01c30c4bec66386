//! Dependencies between catalog objects, as in PostgreSQL's `pg_depend`.
//!
//! They are derived from the definitions instead of being stored, so the two cannot disagree.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use seine_types::{Oid, Result, Type, bail};

use super::{
    ColumnDefault, ConstraintKind, KeySource, Object, Relation, RelationKind, Snapshot, StoredSql, oids,
};
use crate::id::ColumnId;

/// An object or a part of one that can be dropped. All variants but the first start with their relation's
/// oid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectAddress {
    Object(Oid),
    Column(Oid, ColumnId),
    Default(Oid, ColumnId),
    Constraint(Oid, Oid),
}

impl ObjectAddress {
    /// The object itself, or the relation that contains this item.
    pub fn object(self) -> Oid {
        match self {
            Self::Object(oid) | Self::Column(oid, _) | Self::Default(oid, _) | Self::Constraint(oid, _) => {
                oid
            }
        }
    }
}

/// What dropping an item does to one that depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DependencyKind {
    /// The dependent is dropped too, but only under CASCADE.
    Normal,
    /// The dependent is dropped too, without a notice.
    Automatic,
    /// Like `Automatic`, and it cannot be dropped alone.
    Internal,
    /// The drop is refused, because the table is a member of a cluster.
    Member,
}

#[derive(Clone, Copy, Debug)]
pub struct Dependency {
    pub dependent: ObjectAddress,
    pub on: ObjectAddress,
    pub tie: DependencyKind,
}

#[derive(Default)]
struct DependencyList(Vec<Dependency>);

impl DependencyList {
    fn add(&mut self, dependent: ObjectAddress, on: ObjectAddress, tie: DependencyKind) {
        self.0.push(Dependency { dependent, on, tie });
    }

    fn columns(
        &mut self,
        dependent: ObjectAddress,
        table: Oid,
        columns: impl Iterator<Item = ColumnId>,
        tie: DependencyKind,
    ) {
        columns.for_each(|column| self.add(dependent, ObjectAddress::Column(table, column), tie));
    }

    /// `own_tie` is for the columns of the table that the SQL belongs to.
    fn sql(&mut self, dependent: ObjectAddress, sql: &StoredSql, own: Oid, own_tie: DependencyKind) {
        for name in &sql.names {
            if name.oid != own && name.oid >= oids::FIRST_USER {
                self.add(dependent, ObjectAddress::Object(name.oid), DependencyKind::Normal);
            }
            if name.oid >= oids::FIRST_USER {
                let used = name.columns.iter().filter(|column| column.used).map(|column| column.id);
                self.columns(
                    dependent,
                    name.oid,
                    used,
                    if name.oid == own { own_tie } else { DependencyKind::Normal },
                );
            }
        }
    }

    fn relation(&mut self, relation: &Relation) {
        let oid = relation.oid;
        let whole = ObjectAddress::Object(relation.oid);
        self.add(whole, ObjectAddress::Object(relation.schema), DependencyKind::Normal);
        for column in &relation.columns {
            let item = ObjectAddress::Column(oid, column.id);
            if let Type::Enum(enumeration) = column.ty.element().unwrap_or(&column.ty) {
                let is_table = matches!(relation.kind, RelationKind::Table(_));
                self.add(
                    if is_table { item } else { whole },
                    ObjectAddress::Object(*enumeration),
                    DependencyKind::Normal,
                );
            }
            match &column.fill {
                ColumnDefault::Null => {}
                ColumnDefault::Default(sql) => {
                    self.sql(ObjectAddress::Default(oid, column.id), sql, oid, DependencyKind::Normal)
                }
                ColumnDefault::Identity { sequence, .. } => {
                    self.add(ObjectAddress::Object(*sequence), item, DependencyKind::Internal)
                }
                ColumnDefault::Generated(sql) => self.sql(item, sql, oid, DependencyKind::Normal),
            }
        }
        for constraint in &relation.constraints {
            let item = ObjectAddress::Constraint(oid, constraint.oid);
            match &constraint.kind {
                ConstraintKind::Check(sql) => self.sql(item, sql, oid, DependencyKind::Automatic),
                ConstraintKind::PrimaryKey(index) | ConstraintKind::Unique(index) => {
                    self.add(ObjectAddress::Object(*index), item, DependencyKind::Internal);
                    self.add(item, ObjectAddress::Object(*index), DependencyKind::Automatic);
                }
                ConstraintKind::ForeignKey(key) => {
                    self.columns(item, oid, key.columns.iter().copied(), DependencyKind::Automatic);
                    self.columns(item, key.table, key.referenced.iter().copied(), DependencyKind::Normal);
                    self.add(item, ObjectAddress::Object(key.index), DependencyKind::Normal);
                }
            }
        }
        match &relation.kind {
            RelationKind::Table(_) => {}
            RelationKind::View(query) | RelationKind::MaterializedView { query, .. } => {
                self.sql(whole, query, oid, DependencyKind::Normal);
            }
            RelationKind::Cluster(cluster) => {
                cluster.members.iter().for_each(|&member| {
                    self.add(whole, ObjectAddress::Object(member), DependencyKind::Member)
                });
            }
            RelationKind::Sequence(sequence) => {
                if let Some((table, column)) = sequence.owned_by {
                    self.add(whole, ObjectAddress::Column(table, column), DependencyKind::Automatic);
                }
            }
            RelationKind::Index(index) => {
                self.add(whole, ObjectAddress::Object(index.table), DependencyKind::Automatic);
                let columns = index.columns().chain(index.included.iter().copied());
                self.columns(whole, index.table, columns, DependencyKind::Automatic);
                let expressions = index.keys.iter().filter_map(|key| match &key.source {
                    KeySource::Column(_) => None,
                    KeySource::Expression(sql) => Some(sql),
                });
                for sql in expressions.chain(&index.predicate) {
                    self.sql(whole, sql, index.table, DependencyKind::Automatic);
                }
            }
        }
    }
}

impl Object {
    /// The dependencies that follow from this definition.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let mut found = DependencyList::default();
        let whole = ObjectAddress::Object(self.oid());
        match self {
            Self::Database(_) | Self::Role(_) => {}
            Self::Schema(schema) if schema.database == oids::EVERY => {}
            Self::Schema(schema) => {
                found.add(whole, ObjectAddress::Object(schema.database), DependencyKind::Automatic)
            }
            Self::Enum(enumeration) => {
                found.add(whole, ObjectAddress::Object(enumeration.schema), DependencyKind::Normal)
            }
            Self::Relation(relation) => found.relation(relation),
            Self::FileSource(source) => {
                found.add(whole, ObjectAddress::Object(source.schema), DependencyKind::Normal)
            }
            Self::Flow(flow) => {
                for needed in flow.source.into_iter().chain([flow.schema]) {
                    found.add(whole, ObjectAddress::Object(needed), DependencyKind::Normal);
                }
            }
        }
        found.0
    }

    /// Its owner and the roles in its grants.
    pub fn roles(&self) -> Vec<Oid> {
        let Some(access) = self.access() else { return Vec::new() };
        let columns = match self {
            Self::Relation(relation) => &relation.columns[..],
            _ => &[],
        };
        let grants = access.grants.iter().flatten().chain(columns.iter().flat_map(|column| &column.grants));
        let defaults = match self {
            Self::Database(database) => &database.default_grants[..],
            _ => &[],
        };
        let named = grants
            .chain(defaults.iter().flat_map(|defaults| &defaults.grants))
            .flat_map(|grant| [grant.grantee, grant.grantor]);
        named.chain([access.owner]).filter(|&role| role != oids::EVERY).collect()
    }
}

impl Snapshot {
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency> {
        self.objects().flat_map(Object::dependencies)
    }

    pub fn has(&self, item: ObjectAddress) -> bool {
        match item {
            ObjectAddress::Object(oid) => self.object(oid).is_some(),
            ObjectAddress::Column(oid, id) | ObjectAddress::Default(oid, id) => {
                self.relation(oid).is_some_and(|relation| relation.column(id).is_some())
            }
            ObjectAddress::Constraint(table, oid) => self
                .relation(table)
                .is_some_and(|table| table.constraints.iter().any(|constraint| constraint.oid == oid)),
        }
    }

    /// Everything else that dropping these items would drop, each with the dependency that causes it. The
    /// search is breadth-first, and follows a `Normal` or `Member` dependency only when no other kind is
    /// left.
    pub fn dependents(&self, targets: &[ObjectAddress]) -> Vec<Dependency> {
        let mut by_object: HashMap<Oid, Vec<Dependency>> = HashMap::default();
        self.dependencies().for_each(|edge| by_object.entry(edge.on.object()).or_default().push(edge));

        let mut gone: HashSet<ObjectAddress> = targets.iter().copied().collect();
        let mut queues: [VecDeque<Dependency>; 3] = Default::default();
        let mut unvisited = targets.to_vec();
        let mut fallout = Vec::new();
        loop {
            for item in unvisited.drain(..) {
                let edges = by_object.get(&item.object()).into_iter().flatten();
                for edge in edges.filter(|edge| edge.on == item || matches!(item, ObjectAddress::Object(_))) {
                    let urgency = match edge.tie {
                        DependencyKind::Automatic | DependencyKind::Internal => 0,
                        DependencyKind::Normal => 1,
                        DependencyKind::Member => 2,
                    };
                    // Report the dropped item as the cause, rather than one of its columns.
                    queues[urgency].push_back(Dependency { on: item, ..*edge });
                }
            }
            let Some(edge) = queues.iter_mut().find_map(|queue| queue.pop_front()) else { break };
            if !gone.contains(&ObjectAddress::Object(edge.dependent.object())) && gone.insert(edge.dependent)
            {
                unvisited.push(edge.dependent);
                fallout.push(edge);
            }
        }
        // An item whose whole object is dropped anyway needs no CASCADE and is not reported.
        fallout.retain(|edge| match edge.dependent {
            ObjectAddress::Object(_) => true,
            ObjectAddress::Default(table, id) if gone.contains(&ObjectAddress::Column(table, id)) => false,
            part => !gone.contains(&ObjectAddress::Object(part.object())),
        });
        for edge in &mut fallout {
            let holder = self.relation(edge.dependent.object()).and_then(|relation| relation.holder());
            if holder.is_some_and(|holder| gone.contains(&ObjectAddress::Object(holder))) {
                edge.tie = DependencyKind::Automatic;
            }
        }
        fallout
    }

    /// The cluster that a table is a member of.
    pub fn cluster_of(&self, table: Oid) -> Option<&Relation> {
        let holds = |relation: &&Relation| relation.as_cluster().is_some_and(|c| c.members.contains(&table));
        self.relations().map(|relation| &**relation).find(holds)
    }

    /// Checks that every record names only what exists, and that clusters are sound.
    pub(crate) fn validate(&self) -> Result<()> {
        let mut members = HashSet::default();
        for object in self.objects() {
            let name = object.name().1;
            let whole =
                object.dependencies().iter().all(|edge| self.has(edge.on) && self.has(edge.dependent));
            if !whole || object.roles().into_iter().any(|role| self.role(role).is_none()) {
                bail!(DATA_CORRUPTED, "\"{name}\" needs an object that does not exist");
            }
            let Object::Relation(relation) = object else { continue };
            for &member in relation.as_cluster().iter().flat_map(|cluster| &cluster.members) {
                let table = self.require(member)?;
                if !members.insert(member) || !table.fits_cluster(relation) {
                    bail!(DATA_CORRUPTED, "\"{}\" cannot be a member of cluster \"{name}\"", table.name);
                }
            }
        }
        Ok(())
    }
}
