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
use seine_functions::FunctionCatalog;
use seine_plan::SystemRelation;
use seine_tables::catalog::{self, oids};
use seine_types::{Oid, RegKind, Result};

use crate::context::{StatementContext, SystemCatalog};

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

/// The built-in functions, and those that read the session or the system catalogs.
pub(crate) static FUNCTIONS: LazyLock<Arc<FunctionCatalog>> = LazyLock::new(|| {
    Arc::new(FunctionCatalog::new(&[crate::session_functions::declare, functions::declare]))
});

#[derive(Debug)]
pub(crate) struct BuiltInCatalog;

impl SystemCatalog for BuiltInCatalog {
    fn functions(&self) -> Arc<FunctionCatalog> {
        FUNCTIONS.clone()
    }

    fn lookup(&self, schema: Oid, name: &str) -> Option<&'static SystemRelation> {
        lookup(schema, name)
    }

    fn require_readable(
        &self,
        user: Oid,
        relation: &SystemRelation,
        context: &StatementContext,
    ) -> Result<()> {
        access::require_readable(user, relation, context)
    }

    fn object_oid(&self, kind: RegKind, text: &str, context: &StatementContext) -> Result<Oid> {
        names::object_oid(kind, text, context)
    }

    fn object_name(&self, kind: RegKind, oid: Oid, context: &StatementContext) -> Option<String> {
        names::object_name(kind, oid, context)
    }
}

#[derive(Default)]
struct RelationRegistry {
    relations: Vec<SystemRelation>,
    by_name: HashMap<&'static str, Vec<usize>>,
}

static REGISTRY: LazyLock<RelationRegistry> = LazyLock::new(|| {
    let mut registry = RelationRegistry::default();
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
