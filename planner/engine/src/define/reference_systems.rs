//! The built-in rows of PostGIS's `spatial_ref_sys`. Users may add to them, and their rows always win.

use std::sync::Arc;

use seine_binder::postgis;
use seine_tables::catalog::Relation;
use seine_types::{Oid, Result, quote_identifier};

use super::CatalogEditor;
use crate::context::StatementContext;

/// Tests whether a row of `spatial_ref_sys` is a built-in one that has not been changed.
pub(crate) const IS_BUILT_IN: &str = "EXISTS (\
    SELECT FROM pg_catalog.postgis_builtin_systems() system (id, authority, code, wkt, proj) \
    WHERE (id, authority, code, wkt, proj) = (srid, auth_name, auth_srid, srtext, proj4text))";

/// The extension's first member.
fn systems_table(context: &StatementContext) -> Option<&Arc<Relation>> {
    context.snapshot.relation(*postgis::extension(context)?.members.first()?)
}

impl CatalogEditor {
    /// Runs a statement in which `@table` stands for `spatial_ref_sys`.
    fn change_systems(&mut self, statement: &str) -> Result<()> {
        let Some(table) = systems_table(&self.context) else { return Ok(()) };
        let schema = self.snapshot().schema(table.schema).map_or("", |schema| &schema.name);
        let name = format!("{}.{}", quote_identifier(schema), quote_identifier(&table.name));
        self.run_script(&statement.replace("@table", &name))
    }

    /// Adds the built-in systems whose SRIDs are free.
    pub(super) fn add_built_in_systems(&mut self) -> Result<()> {
        self.change_systems(
            "INSERT INTO @table (srid, auth_name, auth_srid, srtext, proj4text)
             SELECT * FROM pg_catalog.postgis_builtin_systems() system
             WHERE NOT EXISTS (SELECT FROM @table taken WHERE taken.srid = system.srid)",
        )
    }
}

/// Runs a COPY into a table. A superuser's rows for `spatial_ref_sys` replace unchanged built-in ones,
/// because a dump may give an SRID a meaning of its own, and a duplicate key would lose all its rows.
pub(crate) fn copy_over_built_in_systems(
    table: Oid,
    context: &Arc<StatementContext>,
    copy: impl FnOnce(&Arc<StatementContext>) -> Result<u64>,
) -> Result<u64> {
    if systems_table(context).is_none_or(|systems| systems.oid != table) || !context.is_superuser() {
        return copy(context);
    }
    let mut editor = CatalogEditor::new(context.clone());
    editor.change_systems(&format!("DELETE FROM @table WHERE {IS_BUILT_IN}"))?;
    let rows = copy(&editor.context)?;
    editor.refresh()?;
    editor.add_built_in_systems()?;
    Ok(rows)
}
