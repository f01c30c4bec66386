//! Finds the schema in which CREATE EXTENSION put PostGIS's names.

use std::sync::Arc;

use seine_plan::QueryContext;
use seine_tables::catalog::{Extension, Schema};
use seine_types::geometry::EXTENSION;

/// The extension's record, if it has been created in this database.
pub fn extension(context: &QueryContext) -> Option<&Extension> {
    let mut extensions = context.snapshot.database(context.database)?.extensions.iter();
    // Dropping its schema takes its members, and leaves the record behind.
    extensions.find(|found| found.name == EXTENSION && context.snapshot.schema(found.schema).is_some())
}

fn schema(context: &QueryContext) -> Option<&Arc<Schema>> {
    context.snapshot.schema(extension(context)?.schema)
}

/// Whether PostGIS's names may be qualified by this schema.
pub(crate) fn is_home(name: &str, context: &QueryContext) -> bool {
    name == schema(context).map_or("public", |schema| &schema.name)
}

/// The schema that must qualify PostGIS's names for PostgreSQL to find them on this search path.
pub fn qualifier(context: &QueryContext) -> Option<&str> {
    schema(context)
        .filter(|schema| !context.search_path().contains(&schema.oid))
        .map(|schema| schema.name.as_str())
}
