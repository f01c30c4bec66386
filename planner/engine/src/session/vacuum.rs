//! VACUUM and ANALYZE.

use std::sync::Arc;

use seine_parser::syntax::{Name, QualifiedName};
use seine_plan::{Found, no_relation};
use seine_tables::transaction::MergeMode;
use seine_types::{Oid, Result, bail, err};

use crate::context::StatementContext;

/// VACUUM and ANALYZE. Statistics are written with each segment, so ANALYZE only checks the names.
pub(super) fn vacuum_or_analyze(
    vacuum: bool,
    tables: &[(QualifiedName, Vec<Name>)],
    context: &Arc<StatementContext>,
) -> Result<()> {
    let mut chosen = Vec::new();
    if tables.is_empty() {
        let is_here = |schema: Oid| {
            context.snapshot.schema(schema).is_some_and(|schema| schema.database == context.database)
        };
        chosen.extend(context.snapshot.relations().filter(|table| !table.temporary && is_here(table.schema)));
    }
    for (name, columns) in tables {
        let Found::Stored(table) = context.find(name)?.ok_or_else(|| no_relation(name))? else { continue };
        if let Some(column) = columns.iter().find(|column| table.position_of(&column.text).is_none()) {
            bail!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{}\" does not exist", table.name);
        }
        chosen.extend(context.snapshot.tables_of(table.oid)?);
    }
    for table in chosen.into_iter().filter(|table| vacuum && table.holds_rows()) {
        if context.snapshot.has_privileges_of(context.user, context.snapshot.current_owner(table)) {
            context.engine.store.merge(table.oid, MergeMode::Thorough, &context.wait())?;
        } else if !tables.is_empty() {
            context.warn(err!(WARNING, "skipping \"{}\": only its owner can vacuum it", table.name));
        }
    }
    Ok(())
}
