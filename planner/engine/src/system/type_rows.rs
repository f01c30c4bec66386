//! `pg_type`, `pg_enum` and `pg_cast`.

use seine_binder::row_type_of;
use seine_functions::Parameter;
use seine_plan::cast::{self, Context};
use seine_tables::catalog::oids;
use seine_types::collation::Collation;
use seine_types::{BUILTINS, Oid, Result, Type, Value, row_type};

use super::rows::{RowList, row};
use super::{RelationRegistry, enumerations, routines, stored};
use crate::context::StatementContext;

/// Casts are numbered from here, in the order of the types.
const FIRST_CAST: u32 = 10_000;

/// The types that only functions' signatures name.
pub(super) const PSEUDO_TYPES: [(Parameter, u32, &str); 7] = [
    (Parameter::Any, 2276, "any"),
    (Parameter::AnyArray, 2277, "anyarray"),
    (Parameter::AnyElement, 2283, "anyelement"),
    (Parameter::AnyNonArray, 2776, "anynonarray"),
    (Parameter::AnyEnum, 3500, "anyenum"),
    (Parameter::AnyCompatible, 5077, "anycompatible"),
    (Parameter::AnyCompatibleArray, 5078, "anycompatiblearray"),
];

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        1247,
        "pg_type",
        "oid oid, typname name, typnamespace oid, typowner oid, typlen int2, typbyval bool, typtype char,
        typcategory char, typispreferred bool, typisdefined bool=t, typdelim char, typrelid oid,
        typsubscript regproc, typelem oid, typarray oid, typinput regproc, typoutput regproc,
        typreceive regproc, typsend regproc, typmodin regproc=0, typmodout regproc=0, typanalyze regproc=0,
        typalign char=i, typstorage char, typnotnull bool=f, typbasetype oid=0, typtypmod int4=-1,
        typndims int4=0, typcollation oid, typdefaultbin text=null, typdefault text=null, typacl text[]=null",
        all_types,
    );
    registry.add(
        3501,
        "pg_enum",
        "oid oid, enumtypid oid, enumsortorder float4, enumlabel name",
        |context| {
            let rows = enumerations(context).flat_map(|enumeration| {
                let labels = (1..).zip(&enumeration.labels);
                labels.map(|(order, label)| row![label.oid, enumeration.oid, f64::from(order), &label.text])
            });
            Ok(rows.collect())
        },
    );
    registry.add(
        2605,
        "pg_cast",
        "oid oid, castsource oid, casttarget oid, castfunc oid=0, castcontext char, castmethod char=i",
        |_| Ok(casts()),
    );
}

fn casts() -> RowList {
    let pairs = BUILTINS.iter().flat_map(|from| BUILTINS.iter().map(move |to| (from, to)));
    let pairs =
        (FIRST_CAST..).zip(pairs).filter(|(_, (from, to))| from.oid != to.oid && from.ty != Type::Unknown);
    let rows = pairs.filter_map(|(oid, (from, to))| {
        let context = match cast::context(&from.ty, &to.ty)? {
            Context::Implicit => 'i',
            Context::Assignment => 'a',
            Context::Explicit => 'e',
        };
        Some(row![oid, from.oid, to.oid, context])
    });
    rows.collect()
}

fn all_types(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    let mut add = |ty: &Type, name: &str, array: Oid, schema: Oid, owner: Oid| {
        rows.push(type_row(ty, seine_types::oid(ty, context), name, array, (schema, owner), context));
        if array != Oid(0) {
            let ty = Type::array_of(ty.clone());
            rows.push(type_row(&ty, array, &format!("_{name}"), Oid(0), (schema, owner), context));
        }
    };
    for builtin in BUILTINS {
        add(
            &builtin.ty,
            builtin.name,
            Oid(builtin.array_oid),
            super::extensions::schema_of(&builtin.ty, context),
            oids::FIRST_ROLE,
        );
    }
    let record = Type::Record([].into());
    add(
        &record,
        "record",
        seine_types::oid(&Type::array_of(record.clone()), context),
        oids::PG_CATALOG,
        oids::FIRST_ROLE,
    );
    for found in enumerations(context) {
        add(&Type::Enum(found.oid), &found.name, found.array_oid, found.schema, found.access.owner);
    }
    for relation in stored(context) {
        if let Some(row) = row_type_of(relation) {
            add(
                &row,
                &relation.name,
                row_type::array_oid(relation.oid),
                relation.schema,
                relation.access.owner,
            );
        }
    }
    for (_, oid, name) in PSEUDO_TYPES {
        rows.push(type_row(
            &Type::Void,
            Oid(oid),
            name,
            Oid(0),
            (oids::PG_CATALOG, oids::FIRST_ROLE),
            context,
        ));
    }
    Ok(rows)
}

fn type_row(
    ty: &Type,
    oid: Oid,
    name: &str,
    array: Oid,
    (schema, owner): (Oid, Oid),
    context: &StatementContext,
) -> Vec<Value> {
    let length = seine_types::length(ty);
    let [input, output, receive, send] = io_functions(ty, name).map(|name| routines::oid_of(&name));
    let relation = |ty: &Type| if let Type::Record(fields) = ty { fields.relation } else { None };
    let base = ty.element().unwrap_or(ty);
    let is_pseudo = matches!(base, Type::Record(_) | Type::Void | Type::Unknown) && relation(base).is_none();
    row![
        oid,
        name,
        schema,
        owner,
        length,
        is_by_value(length),
        match ty {
            Type::Enum(_) => 'e',
            _ if is_pseudo => 'p',
            Type::Record(_) => 'c',
            _ => 'b',
        },
        relation(ty).map_or(char::from(seine_types::category(ty) as u8), |_| 'C'),
        seine_types::is_preferred(ty),
        seine_types::delimiter(ty.element().unwrap_or(ty)),
        relation(ty).unwrap_or_default(),
        ty.element().map_or(Oid(0), |_| routines::oid_of(routines::ARRAY_SUBSCRIPTS)),
        ty.element().map_or(Oid(0), |element| seine_types::oid(element, context)),
        array,
        input,
        output,
        receive,
        send,
        storage(ty),
        collation_oid(seine_types::collation::of_type(ty)),
    ]
}

/// PostgreSQL's names for a type's input, output, receive and send functions. Drivers choose a codec by them.
pub(super) fn io_functions(ty: &Type, name: &str) -> [String; 4] {
    use Type::{Date, Interval, Json, Jsonb, Numeric, Record, Time, Timestamp, TimestampTz, Uuid, Void};
    let stem = match ty {
        Type::Array(_) => "array_".into(),
        Type::Enum(_) => "enum_".into(),
        Void => "void_".into(),
        _ if seine_types::geometry::is_postgis(ty) => format!("{name}_"),
        Record(_) => "record_".into(),
        Date | Time(_) | Timestamp(_) | TimestampTz(_) | Interval(_) | Numeric(_) | Uuid | Json | Jsonb => {
            format!("{name}_")
        }
        _ => name.to_owned(),
    };
    ["in", "out", "recv", "send"].map(|suffix| format!("{stem}{suffix}"))
}

pub(super) fn is_by_value(length: i16) -> bool {
    (1..=8).contains(&length)
}

/// PostgreSQL's default way to store the type. `pg_dump` says nothing of a column that has its type's.
pub(super) fn storage(ty: &Type) -> char {
    match ty {
        Type::Numeric(_) => 'm',
        _ if seine_types::length(ty) == -1 => 'x',
        _ => 'p',
    }
}

/// 0 stands for none.
pub(super) fn collation_oid(collation: Option<Collation>) -> Oid {
    collation.map_or(Oid(0), seine_types::collation::oid)
}
