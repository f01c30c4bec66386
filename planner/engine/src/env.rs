//! What one statement can see while it is bound and run, and how it finds things by name.

use std::fmt;
use std::sync::Arc;

use seine_storage::catalog::{Namespace, Object, Privileges, Relation, Schema, Snapshot, oids};
use seine_storage::transaction::{Transaction, Wait};
use seine_storage::types::{Oid, Type, Value};
use seine_storage::{Cancel, Error, Result, bail, err};

use crate::history::Query;
use crate::memory::Account;
use crate::plan::CallOrder;
use crate::session::{Backend, Engine};
use crate::settings::{Settings, Severity};
use crate::syntax::{Name, QualifiedName};
use crate::system;

/// The name by which a session calls its own temporary schema.
pub(crate) const TEMPORARY_SCHEMA: &str = "pg_temp";

/// Cheap to clone: nearly all of it is shared.
#[derive(Clone)]
pub struct Env {
    pub engine: Arc<Engine>,
    /// The session's state that outlives the statement.
    pub backend: Arc<Backend>,
    /// As they were when the statement began.
    pub settings: Arc<Settings>,
    pub cancel: Cancel,
    /// The statement's record in the history.
    pub(crate) query: Arc<Query>,
    pub memory: Arc<Account>,
    pub(crate) transaction: Arc<Transaction>,
    pub(crate) snapshot: Snapshot,
    pub(crate) database: Oid,
    /// The role whose privileges apply.
    pub(crate) user: Oid,
    /// When the statement and its transaction began, as timestamptz.
    pub(crate) statement_micros: i64,
    pub(crate) transaction_micros: i64,
    /// The values of `$1`, `$2` and so on.
    pub(crate) parameters: Vec<Value>,
    pub(crate) parameter_types: Vec<Type>,
    pub(crate) calls: CallOrder,
}

/// What a relation's name stands for.
#[derive(Clone, Debug)]
pub(crate) enum Found {
    Stored(Arc<Relation>),
    System(&'static system::Relation),
}

impl Env {
    /// The same statement with a new snapshot. Call it after taking locks, and to see own changes.
    pub(crate) fn refreshed(&self) -> Result<Arc<Self>> {
        Ok(Arc::new(self.with_snapshot(self.transaction.refresh()?)))
    }

    pub(crate) fn with_snapshot(&self, snapshot: Snapshot) -> Self {
        Self { snapshot, ..self.clone() }
    }

    /// The same statement, for a consumer that must get each row before the next is computed.
    pub(crate) fn row_by_row(&self) -> Arc<Self> {
        Arc::new(Self { calls: CallOrder { row_by_row: true, ..self.calls }, ..self.clone() })
    }

    /// The same statement under the session's settings as they are now.
    pub(crate) fn with_latest_settings(&self) -> Self {
        Self { settings: self.backend.settings(), ..self.clone() }
    }

    /// How long this statement waits for a lock.
    pub(crate) fn wait(&self) -> Wait {
        Wait {
            cancel: self.cancel.clone(),
            timeout: self.settings.lock_timeout,
            session: Some(self.session_id()),
        }
    }

    /// Fails in a read-only transaction. `action` is a command's name, such as `INSERT`.
    pub(crate) fn require_writable(&self, action: &str) -> Result<()> {
        if self.settings.read_only {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {action} in a read-only transaction");
        }
        Ok(())
    }

    /// Fails unless the user has at least one of these privileges on a whole relation.
    pub(crate) fn require_any(&self, relation: &Arc<Relation>, wanted: Privileges) -> Result<()> {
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
    pub(crate) fn require_usage(&self, schema: &Arc<Schema>) -> Result<()> {
        if self.may_use(schema) { Ok(()) } else { Err(self.snapshot.denied(schema.oid)) }
    }

    /// Sends the client a NOTICE.
    pub fn notice(&self, body: Error) {
        self.backend.tell(Severity::Notice, body);
    }

    /// Sends the client a WARNING.
    pub fn warn(&self, body: Error) {
        self.backend.tell(Severity::Warning, body);
    }

    /// The session's number, which is its process id to clients.
    pub(crate) fn session_id(&self) -> u32 {
        self.backend.id
    }

    pub(crate) fn is_superuser(&self) -> bool {
        self.snapshot.is_superuser(self.user)
    }

    pub(crate) fn database_name(&self) -> &str {
        self.snapshot.database(self.database).map_or("", |database| &database.name)
    }

    pub(crate) fn temporary_schema(&self) -> Option<&Arc<Schema>> {
        self.snapshot.temporary_schema(self.database, self.session_id())
    }

    /// A schema of this database. It knows the name `pg_temp`.
    pub(crate) fn find_schema(&self, name: &str) -> Option<&Arc<Schema>> {
        match name {
            TEMPORARY_SCHEMA => self.temporary_schema(),
            _ => self.snapshot.schema_named(self.database, name),
        }
    }

    pub(crate) fn schema(&self, name: &Name) -> Result<&Arc<Schema>> {
        let missing = || err!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist");
        self.find_schema(&name.text).ok_or_else(missing)
    }

    /// The schemas that `search_path` lists, that exist and that the user may use. A new object goes in the first.
    pub(crate) fn listed_schemas(&self) -> impl Iterator<Item = &Arc<Schema>> {
        let listed = self.settings.search_path.iter().filter_map(|name| match name.as_str() {
            "$user" => self.find_schema(&self.snapshot.role(self.user)?.name),
            _ => self.find_schema(name),
        });
        listed.filter(|schema| self.may_use(schema))
    }

    /// Where a bare name is looked for. The temporary schema and `pg_catalog` come first, unless
    /// the setting gives them a place.
    pub(crate) fn search_path(&self) -> Vec<Oid> {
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
    pub(crate) fn schemas_for(&self, name: &QualifiedName) -> Result<Vec<Oid>> {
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
    pub(crate) fn check_database(&self, name: &QualifiedName) -> Result<()> {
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
    pub(crate) fn find_in(&self, schemas: &[Oid], name: &str) -> Option<Found> {
        schemas.iter().find_map(|&schema| match self.snapshot.relation_named(schema, name) {
            Some(relation) => Some(Found::Stored(relation.clone())),
            None => system::lookup(schema, name).map(Found::System),
        })
    }

    /// An object of a kind that has names of its own in each schema, such as a source.
    pub(crate) fn find_object(
        &self,
        kind: fn(Oid) -> Namespace,
        name: &QualifiedName,
    ) -> Result<Option<&Object>> {
        let find = |schema| self.snapshot.object(self.snapshot.find(kind(schema), &name.name.text)?);
        Ok(self.schemas_for(name)?.into_iter().find_map(find))
    }

    /// Any relation that a query may read.
    pub(crate) fn find(&self, name: &QualifiedName) -> Result<Option<Found>> {
        Ok(self.find_in(&self.schemas_for(name)?, &name.name.text))
    }

    /// A relation to change. A system relation is an error.
    pub(crate) fn find_relation(&self, name: &QualifiedName) -> Result<Option<Arc<Relation>>> {
        match self.find(name)? {
            Some(Found::Stored(relation)) => Ok(Some(relation)),
            Some(Found::System(relation)) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", relation.name)
            }
            None => Ok(None),
        }
    }

    /// As [`Env::find_relation`], for one that must exist.
    pub(crate) fn relation(&self, name: &QualifiedName) -> Result<Arc<Relation>> {
        self.find_relation(name)?.ok_or_else(|| no_relation(name))
    }
}

impl Found {
    pub(crate) fn oid(&self) -> Oid {
        match self {
            Self::Stored(relation) => relation.oid,
            Self::System(relation) => relation.oid,
        }
    }
}

pub(crate) fn no_relation(name: &QualifiedName) -> Error {
    err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist").at(name.span().start)
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").field("session", &self.session_id()).finish_non_exhaustive()
    }
}
