//! `pg_depend` and `pg_rewrite`. From them `pg_dump` orders its script and dbt finds a table's views.

use seine_binder::postgis;
use seine_tables::catalog::{ColumnDefault, ConstraintKind, Relation, RelationKind, StoredSql, oids};
use seine_tables::segment::ColumnId;
use seine_types::{Oid, Result, Type};

use super::rows::{RowList, row};
use super::{OWN_EXTENSION, RelationRegistry, all, class, definitions, enumerations, relations, stored};
use crate::context::StatementContext;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    /// The catalog that lists the object.
    class: Oid,
    object: Oid,
    /// One of the object's columns, or 0 for the whole object.
    column: u32,
}

/// A row of `pg_depend`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    dependent: Address,
    referenced: Address,
    kind: char,
}

/// The dependent object stops the other from being dropped.
const NORMAL: char = 'n';
/// The dependent object is dropped with the other.
const AUTOMATIC: char = 'a';
/// The dependent object is part of the other.
const INTERNAL: char = 'i';
/// The dependent object belongs to the other, an extension.
const MEMBER: char = 'e';

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        2608,
        "pg_depend",
        "classid oid, objid oid, objsubid int4, refclassid oid, refobjid oid, refobjsubid int4, deptype char",
        dependencies,
    );
    // A view has exactly one rule, so they can share an oid.
    registry.add(
        2618,
        "pg_rewrite",
        "oid oid, rulename name=_RETURN, ev_class oid, ev_type char=1, ev_enabled char=O, is_instead bool=t,
        ev_qual text=<>, ev_action text",
        |context| {
            let views = stored(context).filter(|relation| relations::has_rule(relation));
            views.map(|view| Ok(row![view.oid, view.oid, definitions::view(view, context)?])).collect()
        },
    );
}

fn object(class: Oid, object: Oid) -> Address {
    Address { class, object, column: 0 }
}

fn edge(dependent: Address, referenced: Address, kind: char) -> Edge {
    Edge { dependent, referenced, kind }
}

fn whole(relation: Oid) -> Address {
    object(class::RELATION, relation)
}

fn column(relation: Oid, id: ColumnId) -> Address {
    Address { class: class::RELATION, object: relation, column: id.0 }
}

struct DependencyGraph<'a> {
    edges: Vec<Edge>,
    context: &'a StatementContext,
}

fn dependencies(context: &StatementContext) -> Result<RowList> {
    let mut graph = DependencyGraph { edges: Vec::new(), context };
    for enumeration in enumerations(context) {
        let own = object(class::TYPE, enumeration.oid);
        graph.edges.push(edge(own, object(class::SCHEMA, enumeration.schema), NORMAL));
        graph.edges.push(edge(object(class::TYPE, enumeration.array_oid), own, INTERNAL));
    }
    let own =
        all(context).filter(|relation| relation.schema == oids::SYS).map(|relation| whole(relation.oid));
    for member in own.chain([object(class::SCHEMA, oids::SYS)]) {
        graph.edges.push(edge(member, object(class::EXTENSION, OWN_EXTENSION), MEMBER));
    }
    if let Some(postgis) = postgis::extension(context) {
        let own = object(class::EXTENSION, postgis.oid);
        graph.edges.push(edge(own, object(class::SCHEMA, postgis.schema), NORMAL));
        let members = super::extensions::members(&postgis.members);
        graph.edges.extend(members.map(|(class, oid)| edge(object(class, oid), own, MEMBER)));
    }
    for relation in stored(context) {
        graph.add_relation(relation);
        graph.add_columns(relation);
        graph.add_constraints(relation);
    }
    graph.edges.sort_unstable();
    graph.edges.dedup();
    Ok(graph
        .edges
        .into_iter()
        .map(|Edge { dependent: from, referenced: to, kind }| {
            row![from.class, from.object, from.column, to.class, to.object, to.column, kind]
        })
        .collect())
}

impl DependencyGraph<'_> {
    fn add_relation(&mut self, relation: &Relation) {
        let own = whole(relation.oid);
        let rule = object(class::RULE, relation.oid);
        if relation.as_index().is_none() {
            self.edges.push(edge(own, object(class::SCHEMA, relation.schema), NORMAL));
        }
        if relations::has_rule(relation) {
            self.edges.push(edge(rule, own, INTERNAL));
        }
        match &relation.kind {
            RelationKind::Table(_) => {}
            RelationKind::View(query) | RelationKind::MaterializedView { query, .. } => {
                self.add_names(rule, query)
            }
            RelationKind::Cluster(cluster) => {
                self.edges.extend(cluster.members.iter().map(|&member| edge(rule, whole(member), NORMAL)));
            }
            RelationKind::Sequence(sequence) => {
                let Some((table, id)) = sequence.owned_by else { return };
                let owner =
                    self.context.snapshot.relation(table).filter(|table| table.as_cluster().is_none());
                let Some(owner) = owner else { return };
                let fill = owner.column(id).map(|column| &column.fill);
                let is_identity = matches!(fill, Some(ColumnDefault::Identity { sequence, .. }) if *sequence == relation.oid);
                self.edges.push(edge(own, column(table, id), if is_identity { INTERNAL } else { AUTOMATIC }));
            }
            RelationKind::Index(index) => {
                let mut constraints =
                    self.context.snapshot.relation(index.table).into_iter().flat_map(|t| &t.constraints);
                let keys = [ConstraintKind::PrimaryKey(relation.oid), ConstraintKind::Unique(relation.oid)];
                match constraints.find(|constraint| keys.contains(&constraint.kind)) {
                    Some(constraint) => {
                        self.edges.push(edge(own, object(class::CONSTRAINT, constraint.oid), INTERNAL))
                    }
                    None => {
                        let columns = relations::index_columns(index).into_iter();
                        self.edges.extend(columns.map(|id| edge(own, column(index.table, id), AUTOMATIC)));
                    }
                }
            }
        }
    }

    fn add_columns(&mut self, relation: &Relation) {
        for field in &relation.columns {
            let own = column(relation.oid, field.id);
            if let Type::Enum(oid) = field.ty.element().unwrap_or(&field.ty) {
                self.edges.push(edge(own, object(class::TYPE, *oid), NORMAL));
            }
            if let ColumnDefault::Default(sql) | ColumnDefault::Generated(sql) =
                relations::shown_default(relation.oid, field, self.context)
            {
                let default = object(class::DEFAULT, relations::default_oid(relation.oid, field.id));
                let is_generated = matches!(field.fill, ColumnDefault::Generated(_));
                self.edges.push(edge(default, own, if is_generated { INTERNAL } else { AUTOMATIC }));
                self.add_names(default, sql);
            }
        }
    }

    fn add_constraints(&mut self, table: &Relation) {
        for constraint in &table.constraints {
            let own = object(class::CONSTRAINT, constraint.oid);
            let columns = relations::constrained_columns(table, constraint, self.context);
            self.edges.extend(columns.into_iter().map(|id| edge(own, column(table.oid, id), AUTOMATIC)));
            match &constraint.kind {
                ConstraintKind::Check(sql) => self.add_names(own, sql),
                ConstraintKind::PrimaryKey(_) | ConstraintKind::Unique(_) => {}
                ConstraintKind::ForeignKey(key) => {
                    self.edges.push(edge(own, whole(key.index), NORMAL));
                    self.edges
                        .extend(key.referenced.iter().map(|&id| edge(own, column(key.table, id), NORMAL)));
                }
            }
        }
    }

    fn add_names(&mut self, from: Address, sql: &StoredSql) {
        for name in &sql.names {
            let used = name.columns.iter().filter(|stored| stored.used);
            let mut targets: Vec<_> = used.map(|stored| column(name.oid, stored.id)).collect();
            if self.context.snapshot.enumeration(name.oid).is_some() {
                targets.push(object(class::TYPE, name.oid));
            } else if targets.is_empty() && name.end > 0 {
                targets.push(whole(name.oid));
            }
            self.edges.extend(targets.into_iter().map(|to| edge(from, to, NORMAL)));
        }
    }
}
