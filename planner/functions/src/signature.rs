//! The declared types of a function, and their short written form.

use seine_types::{RegKind, Type};

/// A declared parameter or result type.
#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    /// Modifiers are ignored. An argument for `numeric` arrives as `NumericForm::Free`, unless the
    /// function has a `refine` step, which gets numerics and integers made numeric in their own form.
    Exact(Type),
    /// Any type, unrelated to the other arguments; an unknown literal arrives as text.
    Any,
    AnyElement,
    AnyNonArray,
    AnyEnum,
    AnyArray,
    AnyCompatible,
    AnyCompatibleArray,
    AnyRecord,
}

pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// The last parameter may repeat. Each argument reaches the kernel by itself.
    pub variadic: bool,
    pub result: Parameter,
}

impl Signature {
    /// Reads `"text, any... -> text"`. Signatures are constants, so a bad one is a bug and panics.
    pub fn parse(text: &str) -> Self {
        let (parameters, result) = text.split_once("->").expect("a signature has an arrow");
        let parameters = parameters.trim();
        let listed = parameters.trim_end_matches("...").split(',').filter(|name| !name.is_empty());
        Self {
            parameters: listed.map(Parameter::parse).collect(),
            variadic: parameters.ends_with("..."),
            result: Parameter::parse(result),
        }
    }
}

impl Parameter {
    fn parse(name: &str) -> Self {
        match name.trim() {
            "any" => Self::Any,
            "anyelement" => Self::AnyElement,
            "anynonarray" => Self::AnyNonArray,
            "anyenum" => Self::AnyEnum,
            "anyarray" => Self::AnyArray,
            "anycompatible" => Self::AnyCompatible,
            "anycompatiblearray" => Self::AnyCompatibleArray,
            "record" => Self::AnyRecord,
            name => Self::Exact(exact_type(name)),
        }
    }
}

pub fn exact_type(name: &str) -> Type {
    if let Some(fields) = name.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        let fields = fields.split(',').filter_map(|field| field.trim().split_once(' '));
        return Type::Record(fields.map(|(name, ty)| (name.to_owned(), exact_type(ty))).collect());
    }
    if let Some(element) = name.strip_suffix("[]") {
        return Type::array_of(exact_type(element));
    }
    match name {
        "bool" => Type::Bool,
        "int2" => Type::Int2,
        "int4" => Type::Int4,
        "int8" => Type::Int8,
        "float4" => Type::Float4,
        "float8" => Type::Float8,
        "numeric" => Type::NUMERIC,
        "text" => Type::Text,
        "varchar" => Type::Varchar(None),
        "bpchar" => Type::Char(None),
        "name" => Type::Name,
        "char" => Type::SingleChar,
        "bytea" => Type::Bytea,
        "date" => Type::Date,
        "time" => Type::Time(None),
        "timestamp" => Type::Timestamp(None),
        "timestamptz" => Type::TimestampTz(None),
        "interval" => Type::INTERVAL,
        "uuid" => Type::Uuid,
        "json" => Type::Json,
        "jsonb" => Type::Jsonb,
        "oid" => Type::Oid,
        "regclass" => Type::Reg(RegKind::Class),
        "regtype" => Type::Reg(RegKind::Type),
        "regproc" => Type::Reg(RegKind::Proc),
        "regnamespace" => Type::Reg(RegKind::Namespace),
        "regrole" => Type::Reg(RegKind::Role),
        "int2vector" => Type::Int2Vector,
        "oidvector" => Type::OidVector,
        "geometry" => Type::Geometry(None),
        "geography" => Type::Geography(None),
        "box2d" => Type::Box2d,
        "box3d" => Type::Box3d,
        "void" => Type::Void,
        other => panic!("a signature names the unknown type {other}"),
    }
}
