//! The system relations: `pg_catalog`, `information_schema` and `sys`, and the functions about them.
//!
//! None is stored. Each is a list of columns and a function that makes its rows from the statement's
//! snapshot, and the ordinary planner runs queries over those rows. Their columns and oids are
//! PostgreSQL 15's, except that a type which Seine lacks, such as `aclitem`, shows as text.

mod absent;
mod access;
mod activity;
mod bounds;
mod definitions;
mod dependencies;
mod extensions;
mod flows;
mod functions;
mod information;
mod locks;
mod names;
mod objects;
mod queries;
mod relations;
mod routines;
mod rows;
mod sizes;
mod sys;
mod type_rows;
mod workers;

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use seine_plan::SystemRelation;
use seine_tables::catalog::{self, oids};
use seine_types::Oid;

pub(crate) use access::require_readable;
pub(crate) use functions::declare;
pub(crate) use names::{object_name, object_oid};

use crate::context::StatementContext;

/// The oids of the catalogs that other catalogs' rows refer to.
mod class {
    use seine_types::Oid;

    pub(super) const TYPE: Oid = Oid(1247);
    pub(super) const RELATION: Oid = Oid(1259);
    pub(super) const ROLE: Oid = Oid(1260);
    pub(super) const DATABASE: Oid = Oid(1262);
    pub(super) const DEFAULT: Oid = Oid(2604);
    pub(super) const CONSTRAINT: Oid = Oid(2606);
    pub(super) const SCHEMA: Oid = Oid(2615);
    pub(super) const RULE: Oid = Oid(2618);
    pub(super) const EXTENSION: Oid = Oid(3079);
}

/// The `sys` schema shows as a built-in extension, which is what keeps it out of `pg_dump`'s scripts.
const OWN_EXTENSION: Oid = Oid(13_999);

#[derive(Default)]
struct Registry {
    relations: Vec<SystemRelation>,
    by_name: HashMap<&'static str, Vec<usize>>,
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    let families = [
        absent::add,
        access::add,
        activity::add,
        dependencies::add,
        extensions::add,
        flows::add,
        information::add,
        locks::add,
        objects::add,
        queries::add,
        relations::add,
        routines::add,
        sys::add,
        type_rows::add,
        workers::add,
    ];
    families.iter().for_each(|add| add(&mut registry));
    registry
});

pub(crate) fn lookup(schema: Oid, name: &str) -> Option<&'static SystemRelation> {
    if !is_system_schema(schema) {
        return None;
    }
    let mut named = REGISTRY.by_name.get(name)?.iter().map(|&position| &REGISTRY.relations[position]);
    named.find(|relation| relation.record.schema == schema)
}

pub(crate) fn by_oid(oid: Oid) -> Option<&'static SystemRelation> {
    REGISTRY.relations.iter().find(|relation| relation.oid == oid)
}

fn is_system_schema(schema: Oid) -> bool {
    [oids::PG_CATALOG, oids::INFORMATION_SCHEMA, oids::SYS].contains(&schema)
}

fn in_database(schema: Oid, context: &StatementContext) -> bool {
    context
        .snapshot
        .schema(schema)
        .is_some_and(|schema| [context.database, oids::EVERY].contains(&schema.database))
}

/// The relations that users have made in this database.
fn stored(context: &StatementContext) -> impl Iterator<Item = &Arc<catalog::Relation>> {
    context.snapshot.relations().filter(|relation| in_database(relation.schema, context))
}

/// The system relations, and then the stored ones.
fn all(context: &StatementContext) -> impl Iterator<Item = &Arc<catalog::Relation>> {
    REGISTRY.relations.iter().map(|relation| &relation.record).chain(stored(context))
}

/// Any relation of this database.
fn record(oid: Oid, context: &StatementContext) -> Option<&Arc<catalog::Relation>> {
    match context.snapshot.relation(oid) {
        Some(relation) => in_database(relation.schema, context).then_some(relation),
        None => by_oid(oid).map(|relation| &relation.record),
    }
}

fn schemas(context: &StatementContext) -> impl Iterator<Item = &Arc<catalog::Schema>> {
    context.snapshot.schemas().filter(|schema| in_database(schema.oid, context))
}

fn enumerations(context: &StatementContext) -> impl Iterator<Item = &Arc<catalog::Enum>> {
    context.snapshot.enumerations().filter(|enumeration| in_database(enumeration.schema, context))
}

fn schema_name(schema: Oid, context: &StatementContext) -> &str {
    context.snapshot.schema(schema).map_or("", |schema| &schema.name)
}

fn role_name(role: Oid, context: &StatementContext) -> &str {
    context.snapshot.role(role).map_or("", |role| &role.name)
}
