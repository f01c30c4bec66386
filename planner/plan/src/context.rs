//! What one statement can see while it is bound and run, and how it finds things by name.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use seine_functions::FunctionCatalog;
use seine_parser::syntax::{Name, QualifiedName};
use seine_tables::catalog::{Namespace, Object, Privileges, Relation, Schema, Snapshot, oids};
use seine_tables::segment::Segments;
use seine_tables::transaction::{LockWait, Transaction};
use seine_types::{Error, EvalContext, Oid, Result, Type, Value, bail, err};

use crate::{CallOrder, SystemRows};

/// The name by which a session calls its own temporary schema.
pub const TEMPORARY_SCHEMA: &str = "pg_temp";

/// What the binder, the optimizer and the executor see of a statement. It extends [`EvalContext`].
#[derive(Clone)]
pub struct QueryContext {
    pub eval: Arc<EvalContext>,
    pub transaction: Arc<Transaction>,
    pub snapshot: Snapshot,
    pub segments: Arc<Segments>,
    pub database: Oid,
    /// The role whose privileges apply.
    pub user: Oid,
    /// The session's number, which is its process id to clients.
    pub session_id: u32,
    /// The values of `$1`, `$2` and so on.
    pub parameters: Vec<Value>,
    pub parameter_types: Vec<Type>,
    pub calls: CallOrder,
    pub functions: Arc<FunctionCatalog>,
    pub query_host: Arc<dyn QueryHost>,
}

impl Deref for QueryContext {
    type Target = EvalContext;

    fn deref(&self) -> &EvalContext {
        &self.eval
    }
}

/// What planning needs of the engine above it.
pub trait QueryHost: Send + Sync {
    fn system_relation(&self, schema: Oid, name: &str) -> Option<&'static SystemRelation>;
    /// Fails unless this role may read a system relation.
    fn require_readable(&self, user: Oid, relation: &SystemRelation) -> Result<()>;
    /// The statement's context under the session's settings as they are now.
    fn with_latest_settings(&self) -> Arc<EvalContext>;
}

/// A relation of a system schema. Its hidden `tableoid` is `oid`.
#[derive(Debug)]
pub struct SystemRelation {
    pub oid: Oid,
    pub name: &'static str,
    pub columns: Vec<(&'static str, Type)>,
    pub rows: SystemRows,
    /// As a table, so that the catalogs describe themselves as they do any other.
    pub record: Arc<Relation>,
}

/// What a relation's name stands for.
#[derive(Clone, Debug)]
pub enum Found {
    Stored(Arc<Relation>),
    System(&'static SystemRelation),
}

impl QueryContext {
    /// How long this statement waits for a lock.
    pub fn wait(&self) -> LockWait {
        LockWait {
            cancel: self.cancel.clone(),
            timeout: self.settings.lock_timeout,
            session: Some(self.session_id),
        }
    }

    /// Fails in a read-only transaction. `action` is a command's name, such as `INSERT`.
    pub fn require_writable(&self, action: &str) -> Result<()> {
        if self.settings.read_only {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {action} in a read-only transaction");
        }
        Ok(())
    }

    /// Fails unless the user has at least one of these privileges on a whole relation.
    pub fn require_any(&self, relation: &Arc<Relation>, wanted: Privileges) -> Result<()> {
        let held = self.snapshot.privileges(self.user, &Object::Relation(relation.clone()));
        if held.shared_with(wanted) == Privileges::NONE {
            Err(self.snapshot.denied(relation.oid))
        } else {
            Ok(())
        }
    }

    /// Whether the user may look for names in a schema.
    fn may_use(&self, schema: &Arc<Schema>) -> bool {
        match schema.temporary {
            true => self.temporary_schema().is_some_and(|own| own.oid == schema.oid),
            false => self
                .snapshot
                .privileges(self.user, &Object::Schema(schema.clone()))
                .contains(Privileges::USAGE),
        }
    }

    /// Fails unless the user may look for names in a schema.
    pub fn require_usage(&self, schema: &Arc<Schema>) -> Result<()> {
        if self.may_use(schema) { Ok(()) } else { Err(self.snapshot.denied(schema.oid)) }
    }

    pub fn is_superuser(&self) -> bool {
        self.snapshot.is_superuser(self.user)
    }

    pub fn database_name(&self) -> &str {
        self.snapshot.database(self.database).map_or("", |database| &database.name)
    }

    pub fn temporary_schema(&self) -> Option<&Arc<Schema>> {
        self.snapshot.temporary_schema(self.database, self.session_id)
    }

    /// A schema of this database. It knows the name `pg_temp`.
    pub fn find_schema(&self, name: &str) -> Option<&Arc<Schema>> {
        match name {
            TEMPORARY_SCHEMA => self.temporary_schema(),
            _ => self.snapshot.schema_named(self.database, name),
        }
    }

    pub fn schema(&self, name: &Name) -> Result<&Arc<Schema>> {
        let missing = || err!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist");
        self.find_schema(&name.text).ok_or_else(missing)
    }

    /// The schemas that `search_path` lists, that exist and that the user may use. A new object goes in the first.
    pub fn listed_schemas(&self) -> impl Iterator<Item = &Arc<Schema>> {
        let listed = self.settings.search_path.iter().filter_map(|name| match name.as_str() {
            "$user" => self.find_schema(&self.snapshot.role(self.user)?.name),
            _ => self.find_schema(name),
        });
        listed.filter(|schema| self.may_use(schema))
    }

    /// Where a bare name is looked for. The temporary schema and `pg_catalog` come first, unless
    /// the setting gives them a place.
    pub fn search_path(&self) -> Vec<Oid> {
        let listed: Vec<_> = self.listed_schemas().map(|schema| schema.oid).collect();
        let implied = self.temporary_schema().map(|schema| schema.oid).into_iter().chain([oids::PG_CATALOG]);
        let mut path: Vec<_> = implied.filter(|oid| !listed.contains(oid)).collect();
        for oid in listed {
            if !path.contains(&oid) {
                path.push(oid);
            }
        }
        path
    }

    /// Where a name is looked for: the schema that it gives, if that exists, or else the search path.
    pub fn schemas_for(&self, name: &QualifiedName) -> Result<Vec<Oid>> {
        self.check_database(name)?;
        let Some(schema) = &name.schema else { return Ok(self.search_path()) };
        match self.find_schema(&schema.text) {
            None => Ok(Vec::new()),
            Some(schema) if self.may_use(schema) => Ok(vec![schema.oid]),
            Some(schema) if schema.temporary => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions")
            }
            Some(schema) => Err(self.snapshot.denied(schema.oid)),
        }
    }

    /// Refuses a three-part name of another database.
    pub fn check_database(&self, name: &QualifiedName) -> Result<()> {
        match &name.database {
            Some(database) if database.text != self.database_name() => {
                let error =
                    err!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: {name}");
                Err(error.at(database.span.start))
            }
            _ => Ok(()),
        }
    }

    /// The first relation of this name in these schemas.
    pub fn find_in(&self, schemas: &[Oid], name: &str) -> Option<Found> {
        schemas.iter().find_map(|&schema| match self.snapshot.relation_named(schema, name) {
            Some(relation) => Some(Found::Stored(relation.clone())),
            None => self.query_host.system_relation(schema, name).map(Found::System),
        })
    }

    /// An object of a kind that has names of its own in each schema, such as a source.
    pub fn find_object(&self, kind: fn(Oid) -> Namespace, name: &QualifiedName) -> Result<Option<&Object>> {
        let find = |schema| self.snapshot.object(self.snapshot.find(kind(schema), &name.name.text)?);
        Ok(self.schemas_for(name)?.into_iter().find_map(find))
    }

    /// Any relation that a query may read.
    pub fn find(&self, name: &QualifiedName) -> Result<Option<Found>> {
        Ok(self.find_in(&self.schemas_for(name)?, &name.name.text))
    }

    /// A relation to change. A system relation is an error.
    pub fn find_relation(&self, name: &QualifiedName) -> Result<Option<Arc<Relation>>> {
        match self.find(name)? {
            Some(Found::Stored(relation)) => Ok(Some(relation)),
            Some(Found::System(relation)) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", relation.name)
            }
            None => Ok(None),
        }
    }

    /// As [`QueryContext::find_relation`], for one that must exist.
    pub fn relation(&self, name: &QualifiedName) -> Result<Arc<Relation>> {
        self.find_relation(name)?.ok_or_else(|| no_relation(name))
    }
}

impl Found {
    pub fn oid(&self) -> Oid {
        match self {
            Self::Stored(relation) => relation.oid,
            Self::System(relation) => relation.oid,
        }
    }
}

pub fn no_relation(name: &QualifiedName) -> Error {
    err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist").at(name.span().start)
}

impl fmt::Debug for QueryContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryContext").field("session", &self.session_id).finish_non_exhaustive()
    }
}
