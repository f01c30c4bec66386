//! The steps that every definition takes: finding, locking, checking ownership and storing.

use std::sync::Arc;

use seine_parser::syntax::{ObjectKind, QualifiedName, RoleName};
use seine_plan::TEMPORARY_SCHEMA;
use seine_tables::catalog::{
    Access, DependencyKind, Namespace, Object, Privileges, Relation, RelationKind, Role, Schema, Snapshot,
    oids,
};
use seine_tables::transaction::LockMode;
use seine_types::{Error, Oid, Result, SqlState, Type, bail, err};

use crate::context::StatementContext;

/// Edits the catalog for one DDL statement. Its `context` always shows the statement's own changes.
pub(super) struct CatalogEditor {
    pub(super) context: Arc<StatementContext>,
}

/// A name that has been reserved for a new relation.
pub(super) struct ReservedName {
    pub(super) schema: Arc<Schema>,
    pub(super) name: String,
}

/// The word for a kind of object in a message.
pub(super) fn noun(kind: ObjectKind) -> String {
    kind.keywords().to_lowercase()
}

pub(super) fn kind_of(object: &Object) -> ObjectKind {
    match object {
        Object::Database(_) => ObjectKind::Database,
        Object::Role(_) => ObjectKind::Role,
        Object::Schema(_) => ObjectKind::Schema,
        Object::Enum(_) => ObjectKind::Type,
        Object::FileSource(_) => ObjectKind::Source,
        Object::Flow(_) => ObjectKind::Flow,
        Object::Relation(relation) => match relation.kind {
            RelationKind::Table(_) => ObjectKind::Table,
            RelationKind::View(_) => ObjectKind::View,
            RelationKind::MaterializedView { .. } => ObjectKind::MaterializedView,
            RelationKind::Cluster(_) => ObjectKind::Cluster,
            RelationKind::Sequence(_) => ObjectKind::Sequence,
            RelationKind::Index(_) => ObjectKind::Index,
        },
    }
}

pub(super) fn require_kind(object: &Object, kind: ObjectKind) -> Result<()> {
    if kind_of(object) != kind {
        let article = if kind == ObjectKind::Index { "an" } else { "a" };
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not {article} {}", object.name().1, noun(kind));
    }
    Ok(())
}

impl CatalogEditor {
    pub(super) fn new(context: Arc<StatementContext>) -> Self {
        Self { context }
    }

    pub(super) fn snapshot(&self) -> &Snapshot {
        &self.context.snapshot
    }

    pub(super) fn refresh(&mut self) -> Result<()> {
        self.context = self.context.refreshed()?;
        Ok(())
    }

    /// Locks objects and takes a new snapshot. Locking a cluster does not lock its members.
    pub(super) fn lock(&mut self, objects: impl IntoIterator<Item = Oid>, mode: LockMode) -> Result<()> {
        let wait = self.context.wait();
        objects.into_iter().try_for_each(|oid| self.context.transaction.lock_alone(oid, mode, &wait))?;
        self.refresh()
    }

    pub(super) fn new_oid(&self) -> Result<Oid> {
        self.context.transaction.new_oid()
    }

    /// A relation's record, to change and put back.
    pub(super) fn copy(&self, oid: Oid) -> Result<Relation> {
        Ok(Relation::clone(self.snapshot().require(oid)?))
    }

    /// Stores a catalog record, and locks the objects that it depends on so that they cannot be dropped meanwhile.
    pub(super) fn put(&mut self, object: impl Into<Object>) -> Result<()> {
        let object = object.into();
        let before = self.snapshot().clone();
        let edges = object.dependencies().into_iter().filter(|edge| edge.tie != DependencyKind::Member);
        let mut needed: Vec<_> = edges.filter_map(|edge| before.object(edge.on.object())).collect();
        needed.dedup_by_key(|object| object.oid());
        let is_permanent = matches!(&object, Object::Relation(relation) if !relation.temporary);
        if let Some(temporary) = needed.iter().find(|other| is_permanent && before.is_temporary(other.oid()))
        {
            let name = object.name().1;
            let temporary = temporary.name().1;
            bail!(FEATURE_NOT_SUPPORTED, "\"{name}\" cannot depend on \"{temporary}\", which is temporary");
        }
        if let Object::Relation(relation) = &object {
            self.require_usable_types(relation)?;
        }
        self.context.transaction.put(object)?;
        self.lock(needed.iter().map(|object| object.oid()), LockMode::Reference)?;
        match needed.iter().find(|object| self.snapshot().object(object.oid()).is_none()) {
            Some(gone) => Err(missing(kind_of(gone), gone.name().1)),
            None => Ok(()),
        }
    }

    /// Requires USAGE on the type of each column that is new or retyped.
    fn require_usable_types(&self, relation: &Relation) -> Result<()> {
        let snapshot = self.snapshot();
        let old = snapshot.relation(relation.oid);
        for column in &relation.columns {
            let &Type::Enum(ty) = column.ty.element().unwrap_or(&column.ty) else { continue };
            let is_kept = old.and_then(|old| old.column(column.id)).is_some_and(|old| old.ty == column.ty);
            // Whoever adds rows to a cluster may cause a member to be made for its owner.
            if !is_kept && snapshot.has_privileges_of(self.context.user, relation.access.owner) {
                snapshot.require_privilege(self.context.user, ty, Privileges::USAGE)?;
            }
        }
        Ok(())
    }

    pub(super) fn edit(&mut self, oid: Oid, change: impl FnOnce(&mut Relation)) -> Result<()> {
        let mut relation = self.copy(oid)?;
        change(&mut relation);
        self.put(relation)
    }

    /// Turns an error into a notice if IF EXISTS or IF NOT EXISTS applies, and otherwise returns it.
    pub(super) fn skip_or_fail(&self, skips: bool, error: Error) -> Result<()> {
        if !skips {
            return Err(error);
        }
        let kept = error.fields().message.ends_with("exists");
        let state = if kept { error.state() } else { SqlState::SUCCESSFUL_COMPLETION };
        self.context.notice(Error::new(state, format!("{error}, skipping")));
        Ok(())
    }

    /// Looks up a name among the objects of one kind. All kinds of relation share one namespace.
    pub(super) fn find(&self, kind: ObjectKind, name: &QualifiedName) -> Result<Option<Object>> {
        let snapshot = self.snapshot();
        let text = &name.name.text;
        Ok(match kind {
            ObjectKind::Database => snapshot.database_named(text).cloned().map(Object::Database),
            ObjectKind::Role => snapshot.role_named(text).cloned().map(Object::Role),
            ObjectKind::Schema => self.context.find_schema(text).cloned().map(Object::Schema),
            ObjectKind::Extension => None,
            ObjectKind::Type => {
                let mut schemas = self.context.schemas_for(name)?.into_iter();
                schemas.find_map(|schema| snapshot.enumeration_named(schema, text)).cloned().map(Object::Enum)
            }
            ObjectKind::Source => self.context.find_object(Namespace::Sources, name)?.cloned(),
            ObjectKind::Flow => self.context.find_object(Namespace::Flows, name)?.cloned(),
            _ => self.context.find_relation(name)?.map(Object::Relation),
        })
    }

    /// The error for a name that [`CatalogEditor::find`] did not find.
    pub(super) fn not_found(&self, kind: ObjectKind, name: &QualifiedName) -> Error {
        let schema = name.schema.as_ref().and_then(|schema| self.context.schema(schema).err());
        schema.unwrap_or_else(|| missing(kind, &name.to_string()))
    }

    /// Finds an object that the user may change, and locks it. The name may refer to another object after the wait,
    /// so this repeats until it names the object that is locked.
    pub(super) fn find_and_lock(&mut self, kind: ObjectKind, name: &QualifiedName) -> Result<Option<Object>> {
        let mut locked = None;
        loop {
            let Some(object) = self.find(kind, name)? else { return Ok(None) };
            self.require_owner(&object)?;
            if locked.replace(object.oid()) == Some(object.oid()) {
                return Ok(Some(object));
            }
            self.lock_to_change(&object)?;
        }
    }

    pub(super) fn lock_to_change(&mut self, object: &Object) -> Result<()> {
        match object {
            Object::Relation(relation) => {
                let table = relation.as_index().map(|index| index.table);
                self.lock(table.into_iter().chain([relation.oid]), LockMode::Exclusive)
            }
            // This mode does not block statements that only use the schema, type or role.
            _ => self.lock([object.oid()], LockMode::Maintain),
        }
    }

    /// As [`CatalogEditor::find_and_lock`], for a relation of any kind. `None` only if `if_exists`.
    pub(super) fn lock_relation(
        &mut self,
        name: &QualifiedName,
        if_exists: bool,
    ) -> Result<Option<Arc<Relation>>> {
        match self.find_and_lock(ObjectKind::Table, name)? {
            Some(Object::Relation(relation)) => Ok(Some(relation)),
            _ => self.skip_or_fail(if_exists, self.no_relation(name)).map(|()| None),
        }
    }

    pub(super) fn lock_existing_relation(&mut self, name: &QualifiedName) -> Result<Arc<Relation>> {
        self.lock_relation(name, false)?.ok_or_else(|| self.no_relation(name))
    }

    pub(super) fn no_relation(&self, name: &QualifiedName) -> Error {
        let schema = name.schema.as_ref().and_then(|schema| self.context.schema(schema).err());
        schema.unwrap_or_else(|| err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"))
    }

    pub(super) fn require_owner(&self, object: &Object) -> Result<()> {
        if let Object::Role(role) = object {
            return self.require_manager(
                self.snapshot().is_superuser(role.oid),
                &format!("change role \"{}\"", role.name),
            );
        }
        match self.snapshot().current_object(object.oid()).unwrap_or(object).access() {
            Some(access) if !self.snapshot().has_privileges_of(self.context.user, access.owner) => {
                bail!(
                    INSUFFICIENT_PRIVILEGE,
                    "must be owner of {} {}",
                    noun(kind_of(object)),
                    object.name().1
                )
            }
            _ => Ok(()),
        }
    }

    pub(super) fn role(&self, name: &RoleName) -> Result<Arc<Role>> {
        let (found, text) = match name {
            RoleName::Named(name) => (self.snapshot().role_named(&name.text), name.text.as_str()),
            RoleName::Public => (None, "public"),
            RoleName::CurrentUser => (self.snapshot().role(self.context.user), "current_user"),
            RoleName::SessionUser => {
                (self.snapshot().role(self.context.settings.session_user), "session_user")
            }
        };
        found.cloned().ok_or_else(|| missing(ObjectKind::Role, text))
    }

    /// The schema that a new object of this name goes in.
    pub(super) fn creation_schema(&mut self, name: &QualifiedName, temporary: bool) -> Result<Arc<Schema>> {
        self.context.check_database(name)?;
        let first_listed = self.context.settings.search_path.first().map(String::as_str);
        let schema = match &name.schema {
            Some(schema) if schema.text == TEMPORARY_SCHEMA => self.temporary_schema()?,
            Some(schema) => self.context.schema(schema).map_err(|error| error.at(schema.span.start))?.clone(),
            None if temporary || first_listed == Some(TEMPORARY_SCHEMA) => self.temporary_schema()?,
            None => self.context.listed_schemas().next().cloned().ok_or_else(|| {
                err!(INVALID_SCHEMA_NAME, "no schema has been selected to create in").at(name.span().start)
            })?,
        };
        if temporary && !schema.temporary {
            let error =
                err!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema");
            return Err(error.at(name.span().start));
        }
        self.require_create_in(&schema)?;
        Ok(schema)
    }

    pub(super) fn require_create_in(&self, schema: &Schema) -> Result<()> {
        if schema.database == oids::EVERY {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create in system schema \"{}\"", schema.name);
        }
        if !schema.temporary {
            return self.snapshot().require_privilege(self.context.user, schema.oid, Privileges::CREATE);
        }
        if schema.name != Schema::temporary_name(self.context.session_id) {
            bail!(INVALID_TABLE_DEFINITION, "cannot create relations in temporary schemas of other sessions");
        }
        self.snapshot().require_privilege(self.context.user, self.context.database, Privileges::TEMPORARY)
    }

    fn temporary_schema(&mut self) -> Result<Arc<Schema>> {
        if let Some(schema) = self.context.temporary_schema() {
            return Ok(schema.clone());
        }
        let schema = Arc::new(Schema {
            oid: self.new_oid()?,
            database: self.context.database,
            name: Schema::temporary_name(self.context.session_id),
            access: Access::owned_by(oids::FIRST_ROLE),
            comment: None,
            temporary: true,
        });
        self.put(Object::Schema(schema.clone()))?;
        Ok(schema)
    }

    /// Locks a name against other transactions that would create it, and returns the object that already has it, if
    /// any.
    pub(super) fn reserve(&mut self, namespace: Namespace, name: &str) -> Result<Option<Object>> {
        if self.snapshot().find(namespace, name).is_none() {
            self.context.transaction.lock_name(namespace, name, &self.context.wait())?;
            self.refresh()?;
        }
        Ok(self.snapshot().find(namespace, name).and_then(|oid| self.snapshot().object(oid)).cloned())
    }

    /// Reserves a name for a relation. `None` if it is taken and `if_not_exists`.
    pub(super) fn reserved_name(
        &mut self,
        schema: Arc<Schema>,
        name: &str,
        if_not_exists: bool,
    ) -> Result<Option<ReservedName>> {
        let namespace = Namespace::Relations(schema.oid);
        if self.reserve(namespace, name)?.is_some() {
            return self.skip_or_fail(if_not_exists, namespace.duplicate(name)).map(|()| None);
        }
        // To a client, each table is a type too.
        if self.snapshot().enumeration_named(schema.oid, name).is_some() {
            return Err(Namespace::Types(schema.oid).duplicate(name));
        }
        Ok(Some(ReservedName { schema, name: name.to_owned() }))
    }

    pub(super) fn schema_of(&self, relation: &Relation) -> Result<Arc<Schema>> {
        let schema = self.snapshot().schema(relation.schema).cloned();
        schema.ok_or_else(|| err!(INVALID_SCHEMA_NAME, "the schema of \"{}\" does not exist", relation.name))
    }

    /// The record of a new relation of the user's. It is not stored yet.
    pub(super) fn new_relation(&self, reserved_name: ReservedName, kind: RelationKind) -> Result<Relation> {
        let mut relation = Relation::new(
            self.new_oid()?,
            &reserved_name.schema,
            reserved_name.name,
            self.context.user,
            kind,
        );
        relation.access.grants = self.snapshot().first_grants(self.context.database, &relation);
        Ok(relation)
    }
}

pub(super) fn missing(kind: ObjectKind, name: &str) -> Error {
    let state = match kind {
        ObjectKind::Database => SqlState::INVALID_CATALOG_NAME,
        ObjectKind::Schema => SqlState::INVALID_SCHEMA_NAME,
        ObjectKind::Index | ObjectKind::Type | ObjectKind::Role | ObjectKind::Extension => {
            SqlState::UNDEFINED_OBJECT
        }
        ObjectKind::Source | ObjectKind::Flow => SqlState::UNDEFINED_OBJECT,
        _ => SqlState::UNDEFINED_TABLE,
    };
    Error::new(state, format!("{} \"{name}\" does not exist", noun(kind)))
}
