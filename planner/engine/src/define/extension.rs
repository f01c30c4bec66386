//! CREATE, DROP and COMMENT ON EXTENSION. The only extension is PostGIS.
//!
//! Its types and functions are built in. Creating it records a schema for them and runs a script,
//! whose table and views are the extension's members.

use std::sync::Arc;

use seine_binder::postgis;
use seine_parser::syntax::{Name, ObjectKind, QualifiedName, Statement};
use seine_tables::catalog::{Database, Extension, Object, ObjectAddress, Relation, RelationKind};
use seine_tables::transaction::LockMode;
use seine_types::geometry::{self, EXTENSION};
use seine_types::{Result, bail, err, quote_identifier};

use super::CatalogEditor;
use super::drop::{DropOptions, listing};
use super::editor::missing;
use crate::context::StatementContext;
use crate::write;

const SCRIPT: &str = include_str!("postgis.sql");
const MEMBERS: [&str; 3] = ["spatial_ref_sys", "geometry_columns", "geography_columns"];
/// The name of a record beside PostGIS's own, which says that `spatial_ref_sys` has been given the
/// built-in systems. Format 1 has none.
const SYSTEMS_RECORD: &str = "epsg";

pub(crate) fn has_old_extension(database: &Database) -> bool {
    let has = |name| database.extensions.iter().any(|extension| extension.name == name);
    has(EXTENSION) && !has(SYSTEMS_RECORD)
}

/// Gives an extension of format 1 what CREATE EXTENSION gives a new one.
pub(crate) fn upgrade_extension(context: &Arc<StatementContext>) -> Result<()> {
    let mut editor = CatalogEditor::new(context.clone());
    match editor.lock_extension(EXTENSION, "change")? {
        Some(extension) => editor.fill_extension(extension),
        None => editor.edit_extensions(Vec::clear),
    }
}

impl CatalogEditor {
    /// Keeps others from changing the database's extensions, and returns the one of this name.
    fn lock_extension(&mut self, name: &str, verb: &str) -> Result<Option<Extension>> {
        self.lock([self.context.database], LockMode::Maintain)?;
        let found = postgis::extension(&self.context).filter(|found| found.name == name).cloned();
        // CREATE ... IF NOT EXISTS and DROP ... IF EXISTS need no right to do nothing.
        if found.is_some() != (verb == "create") && !self.context.is_superuser() {
            let error = err!(INSUFFICIENT_PRIVILEGE, "permission denied to {verb} extension \"{name}\"");
            return Err(error.hint("Ask a superuser. PostGIS's types and functions work without it."));
        }
        Ok(found)
    }

    fn edit_extensions(&mut self, change: impl FnOnce(&mut Vec<Extension>)) -> Result<()> {
        let database =
            self.snapshot().database(self.context.database).map(|database| Database::clone(database));
        let mut database =
            database.ok_or_else(|| missing(ObjectKind::Database, self.context.database_name()))?;
        change(&mut database.extensions);
        self.put(database)
    }

    /// Records the extension, and adds the built-in rows to its table.
    fn fill_extension(&mut self, extension: Extension) -> Result<()> {
        let systems =
            Extension { name: SYSTEMS_RECORD.into(), members: Vec::new(), comment: None, ..extension };
        self.edit_extensions(|extensions| *extensions = vec![extension, systems])?;
        self.add_built_in_systems()
    }

    pub(super) fn run_script(&mut self, script: &str) -> Result<()> {
        for statement in seine_parser::statements(script)? {
            match &statement.node {
                Statement::Define(definition) => super::run(definition, &self.context).map(drop),
                Statement::Change(change) => write::run(change, &[], &self.context).map(drop),
                _ => Err(err!(INTERNAL_ERROR, "an extension's script may only define and change")),
            }
            .map_err(|error| error.without_position())?;
            self.refresh()?;
        }
        Ok(())
    }

    pub(super) fn create_extension(
        &mut self,
        name: &Name,
        schema: Option<&Name>,
        if_not_exists: bool,
    ) -> Result<()> {
        if name.text != EXTENSION {
            bail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" is not available");
        }
        if self.lock_extension(EXTENSION, "create")?.is_some() {
            return self
                .skip_or_fail(if_not_exists, err!(DUPLICATE_OBJECT, "extension \"{name}\" already exists"));
        }
        let schema =
            self.creation_schema(&QualifiedName { schema: schema.cloned(), ..name.clone().into() }, false)?;
        if schema.temporary {
            bail!(FEATURE_NOT_SUPPORTED, "an extension cannot be created in a temporary schema");
        }
        self.run_script(&SCRIPT.replace("@schema.", &format!("{}.", quote_identifier(&schema.name))))?;
        let members = MEMBERS
            .iter()
            .filter_map(|name| Some(self.context.find_in(&[schema.oid], name)?.oid()))
            .collect();
        let comment = Some("Spatial types and functions, as in PostGIS".into());
        let oid = self.new_oid()?;
        self.fill_extension(Extension { oid, name: EXTENSION.into(), schema: schema.oid, members, comment })
    }

    pub(super) fn comment_on_extension(&mut self, name: &str, comment: Option<String>) -> Result<()> {
        let found =
            self.lock_extension(name, "change")?.ok_or_else(|| missing(ObjectKind::Extension, name))?;
        self.edit_extensions(|extensions| extensions[0] = Extension { comment, ..found })
    }

    pub(super) fn drop_extension(&mut self, name: &str, options: DropOptions) -> Result<()> {
        let Some(extension) = self.lock_extension(name, "drop")? else {
            return self.skip_or_fail(options.if_exists, missing(ObjectKind::Extension, name));
        };
        let in_database =
            |schema| self.snapshot().schema(schema).is_some_and(|s| s.database == self.context.database);
        let relations = self.snapshot().relations().filter(|relation| in_database(relation.schema));
        let mut items: Vec<_> = relations.flat_map(|relation| uses_of_types(relation)).collect();
        if !items.is_empty() {
            let described = items.iter().map(|&item| self.describe(item));
            if !options.cascade {
                let lines = listing(described.map(|item| format!("{item} depends on extension {name}")));
                let error = err!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop extension {name} because other objects depend on it"
                );
                return Err(error.detail(lines).hint("Add CASCADE to drop those too."));
            }
            let lines = listing(described.map(|item| format!("drop cascades to {item}")));
            self.context.notice(err!(SUCCESSFUL_COMPLETION, "{lines}"));
        }
        let members =
            extension.members.into_iter().filter(|&member| self.snapshot().relation(member).is_some());
        items.extend(members.map(ObjectAddress::Object));
        self.drop_items(items, options.cascade)?;
        self.edit_extensions(Vec::clear)
    }

    pub(super) fn forbid_extension_member(&self, object: &Object) -> Result<()> {
        let oid = object.oid();
        match postgis::extension(&self.context).filter(|extension| extension.members.contains(&oid)) {
            Some(Extension { name, .. }) => Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {} because extension {name} requires it",
                self.describe(ObjectAddress::Object(oid))
            )
            .hint(format!("Drop extension {name} instead."))),
            None => Ok(()),
        }
    }
}

/// What must go with PostGIS's types: a table's columns, or a whole view.
fn uses_of_types(relation: &Relation) -> Vec<ObjectAddress> {
    let mut columns =
        relation.columns.iter().filter(|c| geometry::is_postgis(c.ty.element().unwrap_or(&c.ty)));
    match relation.kind {
        RelationKind::Table(_) | RelationKind::Cluster(_) => {
            columns.map(|c| ObjectAddress::Column(relation.oid, c.id)).collect()
        }
        RelationKind::Index(_) => Vec::new(),
        _ => columns.next().map(|_| ObjectAddress::Object(relation.oid)).into_iter().collect(),
    }
}
