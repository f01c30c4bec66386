//! The collations: their names, their oids, and the types that have one.

use serde::{Deserialize, Serialize};

use crate::ctype::Ctype;
use crate::{Error, EvalContext, Oid, Result, Type, err};

/// Every collation sorts by code point, so none affects segments or indexes. They differ only in which characters are
/// letters and have case. The catalog stores variants by position, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collation {
    Default,
    C,
    Posix,
    UcsBasic,
    CUtf8,
}

/// A database's locale. Both sort by code point. As LC_CTYPE, they differ in which characters are letters and have
/// case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Locale {
    #[default]
    CUtf8,
    C,
}

impl Locale {
    pub const fn name(self) -> &'static str {
        match self {
            Self::CUtf8 => "C.UTF-8",
            Self::C => "C",
        }
    }
}

pub const DEFAULT_LOCALE: &str = Locale::CUtf8.name();

pub const ALL: [Collation; 5] =
    [Collation::Default, Collation::C, Collation::Posix, Collation::UcsBasic, Collation::CUtf8];

pub fn name(collation: Collation) -> &'static str {
    match collation {
        Collation::Default => "default",
        Collation::C => "C",
        Collation::Posix => "POSIX",
        Collation::UcsBasic => "ucs_basic",
        Collation::CUtf8 => "C.utf8",
    }
}

pub fn oid(collation: Collation) -> Oid {
    Oid(match collation {
        Collation::Default => 100,
        Collation::C => 950,
        Collation::Posix => 951,
        Collation::UcsBasic => 12340,
        Collation::CUtf8 => 12341,
    })
}

pub fn ctype(collation: Collation, context: &EvalContext) -> Ctype {
    let in_c_database = context.host.lc_ctype() == Locale::C;
    match collation {
        Collation::Default if in_c_database => Ctype::Ascii,
        Collation::Default | Collation::CUtf8 => Ctype::Unicode,
        Collation::C | Collation::Posix | Collation::UcsBasic => Ctype::Ascii,
    }
}

/// The locale that an option of CREATE DATABASE names.
pub fn locale(name: &str) -> Result<Locale> {
    match name.to_ascii_lowercase().as_str() {
        "c" | "posix" => Ok(Locale::C),
        "c.utf-8" | "c.utf8" => Ok(Locale::CUtf8),
        _ => Err(err!(FEATURE_NOT_SUPPORTED, "locale \"{name}\" is not supported")
            .hint(format!("Leave the option out, or give {DEFAULT_LOCALE} or C."))),
    }
}

/// A type's own collation; `None` if it is not collatable.
pub fn of_type(ty: &Type) -> Option<Collation> {
    match ty.element().unwrap_or(ty) {
        Type::Text | Type::Varchar(_) | Type::Char(_) => Some(Collation::Default),
        Type::Name => Some(Collation::C),
        _ => None,
    }
}

/// The collation to store for a column: `None` if it is the type's default.
pub fn recorded(collation: Collation, ty: &Type) -> Option<Collation> {
    Some(collation).filter(|_| Some(collation) != of_type(ty))
}

pub fn not_collatable(ty: &Type, context: &EvalContext) -> Error {
    err!(DATATYPE_MISMATCH, "collations are not supported by type {}", super::bare_name(ty, context))
}
