//! The catalogs of extensions: Seine's own, which holds the `sys` schema, and PostGIS.

use seine_binder::postgis;
use seine_tables::catalog::oids;
use seine_types::geometry::{self, EXTENSION, VERSION};
use seine_types::{BUILTINS, Oid, Type, Value};

use super::rows::row;
use super::{OWN_EXTENSION, RelationRegistry, class};
use crate::context::StatementContext;
use crate::define::IS_BUILT_IN;

/// The rows of `spatial_ref_sys` that `pg_dump` keeps: those that users have added or changed. The SRIDs
/// named here may have the text that format 1 gave them.
fn added_systems() -> String {
    format!(
        "WHERE NOT (srid IN (3857, 4326) OR srid BETWEEN 32601 AND 32660 OR srid BETWEEN 32701 AND 32760) \
         AND NOT {IS_BUILT_IN}"
    )
}

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        3079,
        "pg_extension",
        "oid oid, extname name, extowner oid=10, extnamespace oid, extrelocatable bool=f,
        extversion text, extconfig oid[], extcondition text[]",
        |context| {
            let own = row![
                OWN_EXTENSION,
                "seine",
                oids::PG_CATALOG,
                env!("CARGO_PKG_VERSION"),
                Value::Null,
                Value::Null
            ];
            let postgis = postgis::extension(context).map(|found| {
                let tables: Vec<Value> =
                    found.members.iter().take(1).map(|&systems| systems.into()).collect();
                row![
                    found.oid,
                    &found.name,
                    found.schema,
                    VERSION,
                    tables,
                    vec![Value::from(added_systems())]
                ]
            });
            Ok([own].into_iter().chain(postgis).collect())
        },
    );
    registry.add(
        12081,
        "pg_available_extensions",
        "name name, default_version text, installed_version text, comment text=null",
        |context| Ok(vec![row![EXTENSION, VERSION, postgis::extension(context).map(|_| VERSION)]]),
    );
}

/// The schema in which a built-in type shows. Drivers look for PostGIS's in the extension's.
pub(super) fn schema_of(ty: &Type, context: &StatementContext) -> Oid {
    let extension = postgis::extension(context).filter(|_| geometry::is_postgis(ty.element().unwrap_or(ty)));
    extension.map_or(oids::PG_CATALOG, |extension| extension.schema)
}

/// The catalog and oid of each thing that belongs to PostGIS, which `pg_dump` then leaves out.
pub(super) fn members(relations: &[Oid]) -> impl Iterator<Item = (Oid, Oid)> {
    let types = BUILTINS.iter().filter(|builtin| geometry::is_postgis(&builtin.ty));
    let types = types.flat_map(|builtin| [builtin.oid, builtin.array_oid]).map(|oid| (class::TYPE, Oid(oid)));
    types.chain(relations.iter().map(|&relation| (class::RELATION, relation)))
}
