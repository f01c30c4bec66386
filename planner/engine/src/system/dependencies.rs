//! `pg_depend` and `pg_rewrite`. From them `pg_dump` orders its script and dbt finds a table's views.

use seine_binder::postgis;
use seine_tables::catalog::{ColumnDefault, ConstraintKind, Relation, RelationKind, StoredSql, oids};
use seine_tables::segment::ColumnId;
use seine_types::{Oid, Result, Type};

use super::rows::{Rows, row};
use super::{OWN_EXTENSION, Registry, all, class, definitions, enumerations, relations, stored};
use crate::context::StatementContext;

/// A catalog, an object in it, and one of that object's columns or 0.
type Address = (Oid, Oid, u32);

/// The dependent object stops the other from being dropped.
const NORMAL: char = 'n';
/// The dependent object is dropped with the other.
const AUTOMATIC: char = 'a';
/// The dependent object is part of the other.
const INTERNAL: char = 'i';
/// The dependent object belongs to the other, an extension.
const MEMBER: char = 'e';

pub(super) fn add(registry: &mut Registry) {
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

fn whole(relation: Oid) -> Address {
    (class::RELATION, relation, 0)
}

fn column(relation: Oid, id: ColumnId) -> Address {
    (class::RELATION, relation, id.0)
}

struct Graph<'a> {
    edges: Vec<(Address, Address, char)>,
    context: &'a StatementContext,
}

fn dependencies(context: &StatementContext) -> Result<Rows> {
    let mut graph = Graph { edges: Vec::new(), context };
    for enumeration in enumerations(context) {
        let own = (class::TYPE, enumeration.oid, 0);
        graph.edges.push((own, (class::SCHEMA, enumeration.schema, 0), NORMAL));
        graph.edges.push(((class::TYPE, enumeration.array_oid, 0), own, INTERNAL));
    }
    let own =
        all(context).filter(|relation| relation.schema == oids::SYS).map(|relation| whole(relation.oid));
    for member in own.chain([(class::SCHEMA, oids::SYS, 0)]) {
        graph.edges.push((member, (class::EXTENSION, OWN_EXTENSION, 0), MEMBER));
    }
    if let Some(postgis) = postgis::extension(context) {
        let own = (class::EXTENSION, postgis.oid, 0);
        graph.edges.push((own, (class::SCHEMA, postgis.schema, 0), NORMAL));
        let members = super::extensions::members(&postgis.members);
        graph.edges.extend(members.map(|(class, oid)| ((class, oid, 0), own, MEMBER)));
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
        .map(|(from, to, kind)| row![from.0, from.1, from.2, to.0, to.1, to.2, kind])
        .collect())
}

impl Graph<'_> {
    fn add_relation(&mut self, relation: &Relation) {
        let own = whole(relation.oid);
        let rule = (class::RULE, relation.oid, 0);
        if relation.as_index().is_none() {
            self.edges.push((own, (class::SCHEMA, relation.schema, 0), NORMAL));
        }
        if relations::has_rule(relation) {
            self.edges.push((rule, own, INTERNAL));
        }
        match &relation.kind {
            RelationKind::Table(_) => {}
            RelationKind::View(query) | RelationKind::MaterializedView { query, .. } => {
                self.add_names(rule, query)
            }
            RelationKind::Cluster(cluster) => {
                self.edges.extend(cluster.members.iter().map(|&member| (rule, whole(member), NORMAL)));
            }
            RelationKind::Sequence(sequence) => {
                let Some((table, id)) = sequence.owned_by else { return };
                let owner =
                    self.context.snapshot.relation(table).filter(|table| table.as_cluster().is_none());
                let Some(owner) = owner else { return };
                let fill = owner.column(id).map(|column| &column.fill);
                let is_identity = matches!(fill, Some(ColumnDefault::Identity { sequence, .. }) if *sequence == relation.oid);
                self.edges.push((own, column(table, id), if is_identity { INTERNAL } else { AUTOMATIC }));
            }
            RelationKind::Index(index) => {
                let mut constraints =
                    self.context.snapshot.relation(index.table).into_iter().flat_map(|t| &t.constraints);
                let keys = [ConstraintKind::PrimaryKey(relation.oid), ConstraintKind::Unique(relation.oid)];
                match constraints.find(|constraint| keys.contains(&constraint.kind)) {
                    Some(constraint) => {
                        self.edges.push((own, (class::CONSTRAINT, constraint.oid, 0), INTERNAL))
                    }
                    None => {
                        let columns = relations::index_columns(index).into_iter();
                        self.edges.extend(columns.map(|id| (own, column(index.table, id), AUTOMATIC)));
                    }
                }
            }
        }
    }

    fn add_columns(&mut self, relation: &Relation) {
        for field in &relation.columns {
            let own = column(relation.oid, field.id);
            if let Type::Enum(oid) = field.ty.element().unwrap_or(&field.ty) {
                self.edges.push((own, (class::TYPE, *oid, 0), NORMAL));
            }
            if let ColumnDefault::Default(sql) | ColumnDefault::Generated(sql) =
                relations::shown_fill(relation.oid, field, self.context)
            {
                let default = (class::DEFAULT, relations::default_oid(relation.oid, field.id), 0);
                let is_generated = matches!(field.fill, ColumnDefault::Generated(_));
                self.edges.push((default, own, if is_generated { INTERNAL } else { AUTOMATIC }));
                self.add_names(default, sql);
            }
        }
    }

    fn add_constraints(&mut self, table: &Relation) {
        for constraint in &table.constraints {
            let own = (class::CONSTRAINT, constraint.oid, 0);
            let columns = relations::constrained_columns(table, constraint, self.context);
            self.edges.extend(columns.into_iter().map(|id| (own, column(table.oid, id), AUTOMATIC)));
            match &constraint.kind {
                ConstraintKind::Check(sql) => self.add_names(own, sql),
                ConstraintKind::PrimaryKey(_) | ConstraintKind::Unique(_) => {}
                ConstraintKind::ForeignKey(key) => {
                    self.edges.push((own, whole(key.index), NORMAL));
                    self.edges.extend(key.referenced.iter().map(|&id| (own, column(key.table, id), NORMAL)));
                }
            }
        }
    }

    fn add_names(&mut self, from: Address, sql: &StoredSql) {
        for name in &sql.names {
            let used = name.columns.iter().filter(|stored| stored.used);
            let mut targets: Vec<_> = used.map(|stored| column(name.oid, stored.id)).collect();
            if self.context.snapshot.enumeration(name.oid).is_some() {
                targets.push((class::TYPE, name.oid, 0));
            } else if targets.is_empty() && name.end > 0 {
                targets.push(whole(name.oid));
            }
            self.edges.extend(targets.into_iter().map(|to| (from, to, NORMAL)));
        }
    }
}
