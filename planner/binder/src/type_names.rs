//! Finds types and collations by the names that a statement gives them.

use std::sync::Arc;

use seine_parser::syntax::{QualifiedName, TypeName};
use seine_plan::QueryContext;
use seine_tables::catalog::Relation;
use seine_types::collation::{self, Collation, DEFAULT_LOCALE};
use seine_types::{
    BUILTINS, IntervalModifier, Oid, RecordFields, Result, Type, bail, builtin_name, err, geometry,
    with_modifiers,
};

use crate::postgis;

/// PostgreSQL's types that Seine lacks. Naming one is reported as unsupported rather than as undefined.
const UNSUPPORTED: &str = "timetz bit varbit money inet cidr macaddr macaddr8 xml jsonpath tsvector tsquery \
    point line lseg box path polygon circle int4range int8range numrange tsrange tstzrange daterange pg_lsn";

/// Finds a written type. `serial` is not one.
pub fn resolve_type(written: &TypeName, context: &QueryContext) -> Result<Type> {
    let TypeName { name, modifiers, interval_fields, array } = written;
    let resolved = find(name, context).and_then(|ty| {
        let modified = match with_modifiers(ty, modifiers, name, context)? {
            ty @ Type::Interval(_) => {
                IntervalModifier { fields: *interval_fields, ..IntervalModifier::of(&ty) }.into_type()
            }
            ty => ty,
        };
        match modified {
            ty @ (Type::Unknown | Type::Void) if *array => {
                bail!(UNDEFINED_OBJECT, "could not find array type for data type {}", builtin_name(&ty))
            }
            ty if *array && !matches!(ty, Type::Array(_)) => Ok(Type::array_of(ty)),
            ty => Ok(ty),
        }
    });
    resolved.map_err(|error| error.at(written.position()))
}

pub fn visible_enum(name: &str, context: &QueryContext) -> Option<Oid> {
    context
        .search_path()
        .into_iter()
        .find_map(|schema| Some(context.snapshot.enumeration_named(schema, name)?.oid))
}

fn find(written: &QualifiedName, context: &QueryContext) -> Result<Type> {
    let schema = written.schema.as_ref().map(|schema| schema.text.as_str());
    let in_catalog = matches!(schema, None | Some("pg_catalog"));
    let own_schema = match schema {
        Some(schema) if !in_catalog => {
            let found = context.snapshot.schema_named(context.database, schema);
            let found =
                found.ok_or_else(|| err!(INVALID_SCHEMA_NAME, "schema \"{schema}\" does not exist"))?;
            // Stored SQL finds an enum by its oid, but PostGIS's types by name, whoever runs it.
            if context.snapshot.enumeration_named(found.oid, &written.name.text).is_some() {
                context.require_usage(found)?;
            }
            Some(found.oid)
        }
        _ => None,
    };
    let named = |name: &str| match own_schema {
        Some(own) => {
            context.snapshot.enumeration_named(own, name).map(|found| Type::Enum(found.oid)).or_else(|| {
                let ty = &BUILTINS.iter().find(|builtin| builtin.name == name)?.ty;
                (geometry::is_postgis(ty) && postgis::is_home(schema?, context)).then(|| ty.clone())
            })
        }
        None if name == "record" => Some(Type::Record([].into())),
        None => match BUILTINS.iter().find(|builtin| builtin.name == name) {
            Some(builtin) => Some(builtin.ty.clone()),
            None => visible_enum(name, context).filter(|_| schema.is_none()).map(Type::Enum),
        },
    };
    let name = written.name.text.as_str();
    match named(name).or_else(|| named(name.strip_prefix('_')?).map(Type::array_of)) {
        Some(ty) => Ok(ty),
        None if in_catalog && UNSUPPORTED.split_whitespace().any(|lacking| lacking == name) => {
            bail!(FEATURE_NOT_SUPPORTED, "type \"{name}\" is not supported")
        }
        // A relation's name is also the type of its rows.
        None => context
            .find_relation(written)?
            .and_then(|relation| row_type_of(&relation))
            .ok_or_else(|| err!(UNDEFINED_OBJECT, "type \"{written}\" does not exist")),
    }
}

pub fn resolve_collation(written: &QualifiedName) -> Result<Collation> {
    let found = match written.name.text.as_str() {
        _ if written.schema.as_ref().is_some_and(|schema| schema.text != "pg_catalog") => None,
        DEFAULT_LOCALE => Some(Collation::CUtf8),
        text => collation::ALL.into_iter().find(|&collation| collation::name(collation) == text),
    };
    let Some(collation) = found else {
        bail!(UNDEFINED_OBJECT, "collation \"{written}\" for encoding \"UTF8\" does not exist");
    };
    Ok(collation)
}

/// `None` for an index or a sequence.
pub fn row_type_of(relation: &Relation) -> Option<Type> {
    let mut fields: RecordFields = relation.shape().map(|(name, ty)| (name.to_owned(), ty.clone())).collect();
    fields.relation = Some(relation.oid);
    (!fields.is_empty()).then_some(Type::Record(fields))
}

pub(crate) fn relation_of<'a>(ty: &Type, context: &'a QueryContext) -> Option<&'a Arc<Relation>> {
    if let Type::Record(fields) = ty { context.snapshot.relation(fields.relation?) } else { None }
}
