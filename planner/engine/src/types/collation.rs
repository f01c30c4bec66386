//! The collations: their names, their oids, and the types that have one.

use seine_storage::catalog::{Collation, Column, Locale};
use seine_storage::types::{Oid, Type};
use seine_storage::{Error, Result, bail, err};

use super::ctype::Ctype;
use crate::env::Env;
use crate::syntax::QualifiedName;

pub(crate) const DEFAULT_LOCALE: &str = Locale::CUtf8.name();

pub(crate) const ALL: [Collation; 5] =
    [Collation::Default, Collation::C, Collation::Posix, Collation::UcsBasic, Collation::CUtf8];

pub(crate) fn name(collation: Collation) -> &'static str {
    match collation {
        Collation::Default => "default",
        Collation::C => "C",
        Collation::Posix => "POSIX",
        Collation::UcsBasic => "ucs_basic",
        Collation::CUtf8 => "C.utf8",
    }
}

pub(crate) fn oid(collation: Collation) -> Oid {
    Oid(match collation {
        Collation::Default => 100,
        Collation::C => 950,
        Collation::Posix => 951,
        Collation::UcsBasic => 12340,
        Collation::CUtf8 => 12341,
    })
}

pub(crate) fn ctype(collation: Collation, env: &Env) -> Ctype {
    let in_c_database = env.snapshot.database(env.database).is_some_and(|own| own.lc_ctype == Locale::C);
    match collation {
        Collation::Default if in_c_database => Ctype::Ascii,
        Collation::Default | Collation::CUtf8 => Ctype::Unicode,
        Collation::C | Collation::Posix | Collation::UcsBasic => Ctype::Ascii,
    }
}

/// The locale that an option of CREATE DATABASE names.
pub(crate) fn locale(name: &str) -> Result<Locale> {
    match name.to_ascii_lowercase().as_str() {
        "c" | "posix" => Ok(Locale::C),
        "c.utf-8" | "c.utf8" => Ok(Locale::CUtf8),
        _ => Err(err!(FEATURE_NOT_SUPPORTED, "locale \"{name}\" is not supported")
            .hint(format!("Leave the option out, or give {DEFAULT_LOCALE} or C."))),
    }
}

pub(crate) fn resolve(written: &QualifiedName) -> Result<Collation> {
    let found = match written.name.text.as_str() {
        _ if written.schema.as_ref().is_some_and(|schema| schema.text != "pg_catalog") => None,
        DEFAULT_LOCALE => Some(Collation::CUtf8),
        text => ALL.into_iter().find(|&collation| name(collation) == text),
    };
    let Some(collation) = found else {
        bail!(UNDEFINED_OBJECT, "collation \"{written}\" for encoding \"UTF8\" does not exist");
    };
    Ok(collation)
}

/// A type's own collation; `None` if it is not collatable.
pub(crate) fn of_type(ty: &Type) -> Option<Collation> {
    match ty.element().unwrap_or(ty) {
        Type::Text | Type::Varchar(_) | Type::Char(_) => Some(Collation::Default),
        Type::Name => Some(Collation::C),
        _ => None,
    }
}

pub(crate) fn of_column(column: &Column) -> Option<Collation> {
    column.collation.or(of_type(&column.ty))
}

/// What a column of this type records of its collation.
pub(crate) fn recorded(collation: Collation, ty: &Type) -> Option<Collation> {
    Some(collation).filter(|_| Some(collation) != of_type(ty))
}

pub(crate) fn not_collatable(ty: &Type, env: &Env) -> Error {
    err!(DATATYPE_MISMATCH, "collations are not supported by type {}", super::bare_name(ty, env))
}
