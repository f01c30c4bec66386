//! The catalogs of databases, schemas and comments, and of the things that Seine has just one of.

use seine_binder::postgis;
use seine_tables::catalog::{Access, oids};
use seine_types::collation::{self, Collation};
use seine_types::{Encoding, Oid};

use super::rows::{RowList, row};
use super::{RelationRegistry, access, class, enumerations, schemas, stored};
use crate::context::StatementContext;

const UTF8: i32 = Encoding::Utf8.number();
const ANY_ENCODING: i32 = -1;

pub(super) fn add(registry: &mut RelationRegistry) {
    fn granted(access: &Access, context: &StatementContext) -> Option<Vec<String>> {
        access.grants.as_deref().map(|grants| access::items(grants, context))
    }
    registry.add(2615, "pg_namespace", "oid oid, nspname name, nspowner oid, nspacl text[]", |context| {
        Ok(schemas(context)
            .map(|s| row![s.oid, &s.name, s.access.owner, granted(&s.access, context)])
            .collect())
    });
    registry.add(
        1262,
        "pg_database",
        "oid oid, datname name, datdba oid, encoding int4=6, datlocprovider char=c, datistemplate bool=f,
        datallowconn bool=t, datconnlimit int4=-1, datfrozenxid oid=0, datminmxid oid=0, dattablespace oid=1663,
        datcollate text, datctype text, daticulocale text=null, datcollversion text=null, datacl text[]",
        |context| {
            let databases = context.snapshot.databases();
            Ok(databases.map(|d| row![d.oid, &d.name, d.access.owner, d.lc_collate.name(), d.lc_ctype.name(), granted(&d.access, context)]).collect())
        },
    );
    registry.add(
        2609,
        "pg_description",
        "objoid oid, classoid oid, objsubid int4, description text",
        |context| Ok(comments(context)),
    );
    registry.add(2396, "pg_shdescription", "objoid oid, classoid oid, description text", |context| {
        let databases = context.snapshot.databases().map(|d| (d.oid, class::DATABASE, &d.comment));
        let all =
            databases.chain(context.snapshot.roles().map(|role| (role.oid, class::ROLE, &role.comment)));
        Ok(all.filter_map(|(oid, class, text)| Some(row![oid, class, text.as_ref()?])).collect())
    });
    registry.add(
        1213,
        "pg_tablespace",
        "oid oid=1663, spcname name=pg_default, spcowner oid, spcacl text[]=null, spcoptions text[]=null",
        |_| Ok(vec![row![oids::FIRST_ROLE]]),
    );
    // `pg_dump` leaves out the grants that it finds here.
    registry.add(
        3394,
        "pg_init_privs",
        "objoid oid, classoid oid, objsubid int4=0, privtype char=i, initprivs text[]",
        |context| {
            let system = schemas(context).filter(|schema| schema.database == oids::EVERY);
            Ok(system
                .map(|schema| row![schema.oid, class::SCHEMA, granted(&schema.access, context)])
                .collect())
        },
    );
    registry.add(
        2612,
        "pg_language",
        "oid oid=12, lanname name=internal, lanowner oid, lanispl bool=f, lanpltrusted bool=f,
        lanplcallfoid oid=0, laninline oid=0, lanvalidator oid=0, lanacl text[]=null",
        |_| Ok(vec![row![oids::FIRST_ROLE]]),
    );
    registry.add(
        3456,
        "pg_collation",
        "oid oid, collname name, collnamespace oid=11, collowner oid=10, collprovider char,
        collisdeterministic bool=t, collencoding int4, collcollate text, collctype text,
        colliculocale text=null, collversion text=null",
        |_| {
            let rows = collation::ALL.map(|collation| {
                let name = collation::name(collation);
                let (provider, encoding, locale) = match collation {
                    Collation::Default => ('d', ANY_ENCODING, None),
                    Collation::C | Collation::Posix => ('c', ANY_ENCODING, Some(name)),
                    Collation::UcsBasic => ('c', UTF8, Some("C")),
                    Collation::CUtf8 => ('c', UTF8, Some(name)),
                };
                row![collation::oid(collation), name, provider, encoding, locale, locale]
            });
            Ok(rows.into())
        },
    );
}

fn comments(context: &StatementContext) -> RowList {
    let mut rows = RowList::new();
    let mut add = |oid: Oid, class: Oid, column: u32, text: &Option<String>| {
        rows.extend(text.as_ref().map(|text| row![oid, class, column, text]));
    };
    schemas(context).for_each(|schema| add(schema.oid, class::SCHEMA, 0, &schema.comment));
    enumerations(context).for_each(|enumeration| add(enumeration.oid, class::TYPE, 0, &enumeration.comment));
    if let Some(extension) = postgis::extension(context) {
        add(extension.oid, class::EXTENSION, 0, &extension.comment);
    }
    for relation in stored(context) {
        add(relation.oid, class::RELATION, 0, &relation.comment);
        relation
            .columns
            .iter()
            .for_each(|column| add(relation.oid, class::RELATION, column.id.0, &column.comment));
        relation.constraints.iter().for_each(|rule| add(rule.oid, class::CONSTRAINT, 0, &rule.comment));
    }
    rows
}
