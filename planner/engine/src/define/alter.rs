//! ALTER TABLE's actions, and changing the name, schema or owner of any object.

use seine_parser::syntax::{self, AlterAction, ColumnAction, Name, ObjectKind, QualifiedName};
use seine_tables::catalog::{
    ConstraintKind, Database, Enum, FileSource, Flow, Grant, Namespace, Object, ObjectAddress, Privileges,
    Relation, RelationKind, Role, Schema, oids,
};
use seine_tables::transaction::LockMode;
use seine_types::{Oid, Result, bail};

use super::editor::{kind_of, noun, require_kind};
use super::options::read_options;
use super::{CatalogEditor, column, constraint, schema};

/// A copy of an object, with a change to the fields that every owned kind has.
macro_rules! changed {
    ($object:expr, |$record:ident| $change:expr) => {
        match $object {
            Object::Database(old) => changed!(@one Database, old, $record, $change),
            Object::Schema(old) => changed!(@one Schema, old, $record, $change),
            Object::Relation(old) => changed!(@one Relation, old, $record, $change),
            Object::Enum(old) => changed!(@one Enum, old, $record, $change),
            Object::FileSource(old) => changed!(@one FileSource, old, $record, $change),
            Object::Flow(old) => changed!(@one Flow, old, $record, $change),
            Object::Role(role) => Object::Role(role.clone()),
        }
    };
    (@one $kind:ident, $old:ident, $record:ident, $change:expr) => {{
        let mut $record = $kind::clone($old);
        $change;
        Object::from($record)
    }};
}

pub(super) fn with_comment(object: &Object, comment: Option<String>) -> Object {
    match object {
        Object::Role(role) => Role { comment, ..Role::clone(role) }.into(),
        _ => changed!(object, |record| record.comment = comment),
    }
}

pub(super) fn with_grants(object: &Object, grants: Vec<Grant>) -> Object {
    changed!(object, |record| record.access.grants = Some(grants))
}

/// One statement's actions are done in this order, whatever order they are written in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum AlterPass {
    Drop,
    Retype,
    AddColumn,
    NotNull,
    AddKey,
    Rest,
}

impl AlterPass {
    fn of(action: &AlterAction) -> Self {
        match action {
            AlterAction::DropColumn { .. } | AlterAction::DropConstraint { .. } => Self::Drop,
            AlterAction::AddColumn { .. } => Self::AddColumn,
            AlterAction::AddConstraint(added)
                if matches!(
                    added.kind,
                    syntax::ConstraintKind::PrimaryKey(_) | syntax::ConstraintKind::Unique { .. }
                ) =>
            {
                Self::AddKey
            }
            AlterAction::AlterColumn { action, .. } => match **action {
                ColumnAction::SetDefault(None) | ColumnAction::SetNotNull(false) => Self::Drop,
                ColumnAction::DropIdentity { .. } | ColumnAction::DropExpression { .. } => Self::Drop,
                ColumnAction::SetType { .. } => Self::Retype,
                ColumnAction::SetNotNull(true) => Self::NotNull,
                _ => Self::Rest,
            },
            _ => Self::Rest,
        }
    }
}

impl CatalogEditor {
    pub(super) fn alter(
        &mut self,
        kind: ObjectKind,
        name: &QualifiedName,
        if_exists: bool,
        actions: &[AlterAction],
    ) -> Result<()> {
        let Some(object) = self.find_and_lock(kind, name)? else {
            let error = match kind {
                ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView => self.no_relation(name),
                ObjectKind::Index | ObjectKind::Sequence => self.no_relation(name),
                _ => self.not_found(kind, name),
            };
            return self.skip_or_fail(if_exists, error);
        };
        if !matches!((kind, actions), (ObjectKind::Table, _) | (ObjectKind::Index, [AlterAction::Rename(_)]))
        {
            require_kind(&object, kind)?;
        }
        if matches!(&object, Object::Schema(schema) if schema.database == oids::EVERY || schema.temporary) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{name}\" is a system schema");
        }
        let before = self.context.clone();
        let mut actions: Vec<_> = actions.iter().collect();
        actions.sort_by_key(|action| AlterPass::of(action));
        for actions in actions.chunk_by(|a, b| AlterPass::of(a) == AlterPass::of(b)) {
            for action in actions {
                let current = self
                    .snapshot()
                    .object(object.oid())
                    .cloned()
                    .ok_or_else(|| self.not_found(kind, name))?;
                match (action, &current) {
                    (AlterAction::Rename(name), _) => self.rename(&current, &name.text)?,
                    (AlterAction::SetSchema(schema), _) => self.set_schema(&current, schema)?,
                    (AlterAction::SetOwner(role), _) => self.set_owner(&current, &*self.role(role)?)?,
                    (AlterAction::SetOptions(options), Object::FileSource(source)) => {
                        self.put_source(FileSource::clone(source), options)?
                    }
                    (_, Object::Relation(relation)) => self.alter_relation(relation, action)?,
                    _ => {
                        bail!(WRONG_OBJECT_TYPE, "a {} can only be renamed, moved or given away", noun(kind))
                    }
                }
            }
            self.retype_all(object.oid(), actions, &before)?;
            self.add_columns(object.oid(), actions)?;
        }
        Ok(())
    }

    fn alter_relation(&mut self, table: &Relation, action: &AlterAction) -> Result<()> {
        let oid = table.oid;
        let allowed = match (&table.kind, action) {
            (RelationKind::Table(_), _) | (_, AlterAction::NoEffect) => true,
            (
                RelationKind::View(_) | RelationKind::MaterializedView { .. },
                AlterAction::RenameColumn { .. },
            ) => true,
            (
                RelationKind::MaterializedView { .. },
                AlterAction::SetOptions(_) | AlterAction::ResetOptions(_),
            ) => true,
            (RelationKind::Index(_), AlterAction::SetOptions(options)) => {
                return super::index::check_options(options);
            }
            (RelationKind::Cluster(_), AlterAction::SetOptions(options)) => {
                return self.set_cluster_options(oid, options);
            }
            (RelationKind::View(_), AlterAction::AlterColumn { .. } | AlterAction::SetOptions(_)) => {
                bail!(FEATURE_NOT_SUPPORTED, "a view's defaults and options cannot be set")
            }
            _ => false,
        };
        if !allowed {
            bail!(
                WRONG_OBJECT_TYPE,
                "this ALTER action cannot be performed on {} \"{}\"",
                table.noun(),
                table.name
            );
        }
        match action {
            AlterAction::NoEffect
            | AlterAction::Rename(_)
            | AlterAction::SetSchema(_)
            | AlterAction::SetOwner(_) => Ok(()),
            AlterAction::SetOptions(options) => {
                let mut table = table.clone();
                let named = read_options(options, &mut table.options)?;
                self.put(table)?;
                self.apply_options(oid, &named)
            }
            AlterAction::ResetOptions(names) => self.reset_options(oid, names),
            // Columns are added together, by `add_columns`.
            AlterAction::AddColumn { .. } => self.forbid_member(oid),
            AlterAction::DropColumn { name, if_exists, cascade } => match column::position(table, name) {
                Ok(position) => {
                    self.forbid_member(oid)?;
                    self.drop_items(vec![ObjectAddress::Column(oid, table.columns[position].id)], *cascade)
                }
                Err(error) => self.skip_or_fail(*if_exists, error),
            },
            AlterAction::RenameColumn { from, to } => {
                self.forbid_member(oid)?;
                let position = column::position(table, from)?;
                column::forbid_system_name(table, &to.text)?;
                if table.position_of(&to.text).is_some() {
                    return Err(column::duplicate_column(table, to));
                }
                self.edit(oid, |table| table.columns[position].name = to.text.clone())
            }
            AlterAction::AlterColumn { name, action } => self.alter_column(oid, name, action),
            AlterAction::AddConstraint(constraint) => self.add_constraints(oid, vec![constraint]),
            AlterAction::DropConstraint { name, if_exists, cascade } => {
                match constraint::position(table, name) {
                    Ok(position) => self.drop_constraint(oid, &table.constraints[position], *cascade),
                    Err(error) => self.skip_or_fail(*if_exists, error),
                }
            }
            AlterAction::RenameConstraint { from, to } => {
                self.rename_constraint(oid, constraint::position(table, from)?, &to.text)
            }
            AlterAction::ValidateConstraint(name) => self.validate_constraint(oid, name),
        }
    }

    /// Reserves a name that an object is about to take.
    pub(super) fn require_free(&mut self, namespace: Namespace, name: &str) -> Result<()> {
        if self.reserve(namespace, name)?.is_some() {
            return Err(namespace.duplicate(name));
        }
        // To a client, each table is a type too.
        match namespace {
            Namespace::Relations(schema) if self.snapshot().enumeration_named(schema, name).is_some() => {
                Err(Namespace::Types(schema).duplicate(name))
            }
            Namespace::Types(schema)
                if self
                    .snapshot()
                    .relation_named(schema, name)
                    .is_some_and(|other| other.as_index().is_none()) =>
            {
                Err(namespace.duplicate(name))
            }
            _ => Ok(()),
        }
    }

    fn rename(&mut self, object: &Object, name: &str) -> Result<()> {
        match object {
            Object::Role(role) => return self.rename_role(role, name),
            Object::Schema(_) => {
                schema::require_unreserved(name)?;
                self.require_create_in_database()?;
            }
            Object::Database(database) => {
                self.require_database_creator()?;
                self.require_unused(database, "renamed", false)?;
            }
            Object::Relation(relation) => {
                self.require_create_in(&*self.schema_of(relation)?)?;
                let table = relation.as_index().and_then(|index| self.snapshot().relation(index.table));
                let keyed = [ConstraintKind::PrimaryKey(relation.oid), ConstraintKind::Unique(relation.oid)];
                if let Some(table) = table
                    && let Some(position) = table.constraints.iter().position(|key| keyed.contains(&key.kind))
                {
                    return self.rename_constraint(table.oid, position, name);
                }
            }
            Object::Enum(_) | Object::FileSource(_) | Object::Flow(_) => {}
        }
        self.require_free(object.name().0, name)?;
        self.put(changed!(object, |record| record.name = name.to_owned()))
    }

    fn set_schema(&mut self, object: &Object, name: &Name) -> Result<()> {
        if self.snapshot().is_temporary(object.oid()) || name.text.starts_with(seine_plan::TEMPORARY_SCHEMA) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
        }
        let target = self.context.schema(name)?.clone();
        self.require_create_in(&target)?;
        let schema = target.oid;
        match object {
            Object::Relation(relation) if relation.holder().is_some() => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "{} \"{}\" moves only with its table",
                    relation.noun(),
                    relation.name
                )
            }
            Object::Relation(relation) if relation.schema != schema => {
                for oid in self.lock_with_owned_relations(relation.oid)? {
                    let relation = Relation { schema, ..self.copy(oid)? };
                    self.require_free(Namespace::Relations(schema), &relation.name)?;
                    self.put(relation)?;
                }
                Ok(())
            }
            Object::Enum(enumeration) if enumeration.schema != schema => {
                self.require_free(Namespace::Types(schema), &enumeration.name)?;
                self.put(Enum { schema, ..Enum::clone(enumeration) })
            }
            Object::FileSource(source) if source.schema != schema => {
                self.require_free(Namespace::Sources(schema), &source.name)?;
                self.put(FileSource { schema, ..FileSource::clone(source) })
            }
            Object::Flow(flow) if flow.schema != schema => {
                self.require_free(Namespace::Flows(schema), &flow.name)?;
                self.put(Flow { schema, ..Flow::clone(flow) })
            }
            _ if object.schema().is_some() => Ok(()),
            _ => bail!(WRONG_OBJECT_TYPE, "a {} does not lie in a schema", noun(kind_of(object))),
        }
    }

    fn lock_with_owned_relations(&mut self, table: Oid) -> Result<Vec<Oid>> {
        let all: Vec<_> =
            [table].into_iter().chain(self.owned_relations(table).map(|relation| relation.oid)).collect();
        self.lock(all.iter().copied(), LockMode::Exclusive)?;
        Ok(all)
    }

    fn set_owner(&mut self, object: &Object, role: &Role) -> Result<()> {
        if object.access().is_some_and(|access| access.owner == role.oid) {
            return Ok(());
        }
        self.require_member_of(role)?;
        match object {
            Object::Relation(relation) if relation.holder().is_some() => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "{} \"{}\" changes owner only with its table",
                    relation.noun(),
                    relation.name
                )
            }
            Object::Relation(relation) if !self.context.is_superuser() && !relation.temporary => {
                self.snapshot().require_privilege(role.oid, relation.schema, Privileges::CREATE)?;
            }
            Object::Enum(enumeration) if !self.context.is_superuser() => {
                self.snapshot().require_privilege(role.oid, enumeration.schema, Privileges::CREATE)?;
            }
            Object::Schema(_) => self.require_create_in_database()?,
            Object::Database(_) => self.require_database_creator()?,
            _ => {}
        }
        self.transfer_ownership(object.oid(), role.oid)
    }

    /// Makes a role the owner of a locked object, and of what belongs to it.
    pub(super) fn transfer_ownership(&mut self, oid: Oid, owner: Oid) -> Result<()> {
        let is_relation = self.snapshot().relation(oid).is_some();
        for oid in if is_relation { self.lock_with_owned_relations(oid)? } else { vec![oid] } {
            let given = match self.snapshot().object(oid) {
                Some(Object::Relation(relation)) => relation.given_to(owner).into(),
                Some(object) => changed!(object, |record| record.access.give_to(owner)),
                None => continue,
            };
            self.put(given)?;
        }
        Ok(())
    }

    pub(super) fn require_member_of(&self, role: &Role) -> Result<()> {
        if !self.snapshot().is_member(self.context.user, role.oid) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be member of role \"{}\"", role.name);
        }
        Ok(())
    }
}
