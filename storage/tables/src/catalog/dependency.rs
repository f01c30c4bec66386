//! Dependencies between catalog objects, as in PostgreSQL's `pg_depend`.
//!
//! They are derived from the definitions instead of being stored, so the two cannot disagree.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use seine_types::{Oid, Result, Type, bail};

use super::{ConstraintKind, Fill, KeySource, Object, Relation, RelationKind, Snapshot, StoredSql, oids};
use crate::id::ColumnId;

/// An object or a part of one that can be dropped. All variants but the first start with their relation's
/// oid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Item {
    Object(Oid),
    Column(Oid, ColumnId),
    Default(Oid, ColumnId),
    Constraint(Oid, Oid),
}

impl Item {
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
pub enum Tie {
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
    pub dependent: Item,
    pub on: Item,
    pub tie: Tie,
}

#[derive(Default)]
struct DependencyList(Vec<Dependency>);

impl DependencyList {
    fn add(&mut self, dependent: Item, on: Item, tie: Tie) {
        self.0.push(Dependency { dependent, on, tie });
    }

    fn columns(&mut self, dependent: Item, table: Oid, columns: impl Iterator<Item = ColumnId>, tie: Tie) {
        columns.for_each(|column| self.add(dependent, Item::Column(table, column), tie));
    }

    /// `own_tie` is for the columns of the table that the SQL belongs to.
    fn sql(&mut self, dependent: Item, sql: &StoredSql, own: Oid, own_tie: Tie) {
        for name in &sql.names {
            if name.oid != own && name.oid >= oids::FIRST_USER {
                self.add(dependent, Item::Object(name.oid), Tie::Normal);
            }
            if name.oid >= oids::FIRST_USER {
                let used = name.columns.iter().filter(|column| column.used).map(|column| column.id);
                self.columns(dependent, name.oid, used, if name.oid == own { own_tie } else { Tie::Normal });
            }
        }
    }

    fn relation(&mut self, relation: &Relation) {
        let oid = relation.oid;
        let whole = Item::Object(relation.oid);
        self.add(whole, Item::Object(relation.schema), Tie::Normal);
        for column in &relation.columns {
            let item = Item::Column(oid, column.id);
            if let Type::Enum(enumeration) = column.ty.element().unwrap_or(&column.ty) {
                let is_table = matches!(relation.kind, RelationKind::Table(_));
                self.add(if is_table { item } else { whole }, Item::Object(*enumeration), Tie::Normal);
            }
            match &column.fill {
                Fill::Null => {}
                Fill::Default(sql) => self.sql(Item::Default(oid, column.id), sql, oid, Tie::Normal),
                Fill::Identity { sequence, .. } => self.add(Item::Object(*sequence), item, Tie::Internal),
                Fill::Generated(sql) => self.sql(item, sql, oid, Tie::Normal),
            }
        }
        for constraint in &relation.constraints {
            let item = Item::Constraint(oid, constraint.oid);
            match &constraint.kind {
                ConstraintKind::Check(sql) => self.sql(item, sql, oid, Tie::Automatic),
                ConstraintKind::PrimaryKey(index) | ConstraintKind::Unique(index) => {
                    self.add(Item::Object(*index), item, Tie::Internal);
                    self.add(item, Item::Object(*index), Tie::Automatic);
                }
                ConstraintKind::ForeignKey(key) => {
                    self.columns(item, oid, key.columns.iter().copied(), Tie::Automatic);
                    self.columns(item, key.table, key.referenced.iter().copied(), Tie::Normal);
                    self.add(item, Item::Object(key.index), Tie::Normal);
                }
            }
        }
        match &relation.kind {
            RelationKind::Table(_) => {}
            RelationKind::View(query) | RelationKind::MaterializedView { query, .. } => {
                self.sql(whole, query, oid, Tie::Normal);
            }
            RelationKind::Cluster(cluster) => {
                cluster.members.iter().for_each(|&member| self.add(whole, Item::Object(member), Tie::Member));
            }
            RelationKind::Sequence(sequence) => {
                if let Some((table, column)) = sequence.owned_by {
                    self.add(whole, Item::Column(table, column), Tie::Automatic);
                }
            }
            RelationKind::Index(index) => {
                self.add(whole, Item::Object(index.table), Tie::Automatic);
                let columns = index.columns().chain(index.included.iter().copied());
                self.columns(whole, index.table, columns, Tie::Automatic);
                let expressions = index.keys.iter().filter_map(|key| match &key.source {
                    KeySource::Column(_) => None,
                    KeySource::Expression(sql) => Some(sql),
                });
                for sql in expressions.chain(&index.predicate) {
                    self.sql(whole, sql, index.table, Tie::Automatic);
                }
            }
        }
    }
}

impl Object {
    /// The dependencies that follow from this definition.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let mut found = DependencyList::default();
        let whole = Item::Object(self.oid());
        match self {
            Self::Database(_) | Self::Role(_) => {}
            Self::Schema(schema) if schema.database == oids::EVERY => {}
            Self::Schema(schema) => found.add(whole, Item::Object(schema.database), Tie::Automatic),
            Self::Enum(enumeration) => found.add(whole, Item::Object(enumeration.schema), Tie::Normal),
            Self::Relation(relation) => found.relation(relation),
            Self::Source(source) => found.add(whole, Item::Object(source.schema), Tie::Normal),
            Self::Flow(flow) => {
                for needed in flow.source.into_iter().chain([flow.schema]) {
                    found.add(whole, Item::Object(needed), Tie::Normal);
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

    pub fn has(&self, item: Item) -> bool {
        match item {
            Item::Object(oid) => self.object(oid).is_some(),
            Item::Column(oid, id) | Item::Default(oid, id) => {
                self.relation(oid).is_some_and(|relation| relation.column(id).is_some())
            }
            Item::Constraint(table, oid) => self
                .relation(table)
                .is_some_and(|table| table.constraints.iter().any(|constraint| constraint.oid == oid)),
        }
    }

    /// Everything else that dropping these items would drop, each with the dependency that causes it. The
    /// search is breadth-first, and follows a `Normal` or `Member` dependency only when no other kind is
    /// left.
    pub fn fallout(&self, targets: &[Item]) -> Vec<Dependency> {
        let mut by_object: HashMap<Oid, Vec<Dependency>> = HashMap::default();
        self.dependencies().for_each(|edge| by_object.entry(edge.on.object()).or_default().push(edge));

        let mut gone: HashSet<Item> = targets.iter().copied().collect();
        let mut queues: [VecDeque<Dependency>; 3] = Default::default();
        let mut unvisited = targets.to_vec();
        let mut fallout = Vec::new();
        loop {
            for item in unvisited.drain(..) {
                let edges = by_object.get(&item.object()).into_iter().flatten();
                for edge in edges.filter(|edge| edge.on == item || matches!(item, Item::Object(_))) {
                    let urgency = match edge.tie {
                        Tie::Automatic | Tie::Internal => 0,
                        Tie::Normal => 1,
                        Tie::Member => 2,
                    };
                    // Report the dropped item as the cause, rather than one of its columns.
                    queues[urgency].push_back(Dependency { on: item, ..*edge });
                }
            }
            let Some(edge) = queues.iter_mut().find_map(|queue| queue.pop_front()) else { break };
            if !gone.contains(&Item::Object(edge.dependent.object())) && gone.insert(edge.dependent) {
                unvisited.push(edge.dependent);
                fallout.push(edge);
            }
        }
        // An item whose whole object is dropped anyway needs no CASCADE and is not reported.
        fallout.retain(|edge| match edge.dependent {
            Item::Object(_) => true,
            Item::Default(table, id) if gone.contains(&Item::Column(table, id)) => false,
            part => !gone.contains(&Item::Object(part.object())),
        });
        for edge in &mut fallout {
            let holder = self.relation(edge.dependent.object()).and_then(|relation| relation.holder());
            if holder.is_some_and(|holder| gone.contains(&Item::Object(holder))) {
                edge.tie = Tie::Automatic;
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
