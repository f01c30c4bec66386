//! PostgreSQL's types, and the Arrow layouts of their values.
//!
//! A [`Type`] carries the meaning; Arrow carries only the bits. Many types share one layout, so a
//! kernel written for a layout serves them all:
//!
//! | Layout | [`Value`](crate::Value) | Types |
//! |---|---|---|
//! | Boolean | `Bool` | boolean |
//! | Int16, Int32, Int64 | `Int` | the integers; date (Int32); time, timestamps, oid, reg*, enums (Int64) |
//! | Float32, Float64 | `Float` | real, double precision |
//! | Decimal128(38, s) | `Decimal` | numeric with a known scale |
//! | Utf8View | `Text` | text, varchar, char (padded), name, "char", json, jsonb (normalised) |
//! | BinaryView | `Bytes` | bytea, uuid, interval, shapes and their boxes, other numeric |
//! | List, Struct | `List` | arrays, records |
//!
//! Dates count days and timestamps microseconds from 1970-01-01, timestamptz in UTC. The least and
//! greatest integers stand for the infinities. Every NaN is the positive quiet one.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use serde::{Deserialize, Serialize};

use crate::{RecordFields, Result, err};

/// The permanent id of a catalog object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Oid(pub u32);

/// A type with its modifier. The catalog stores variants by position, so new ones go last.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric(NumericForm),
    Text,
    /// The modifier is the greatest length in characters.
    Varchar(Option<u32>),
    Char(Option<u32>),
    Name,
    /// The catalogs' one-byte `"char"`.
    SingleChar,
    Bytea,
    Date,
    /// The modifier is the number of fractional digits.
    Time(Option<u8>),
    Timestamp(Option<u8>),
    TimestampTz(Option<u8>),
    /// The modifier is PostgreSQL's: a bit for each field in the upper half, and fractional digits in the lower.
    Interval(Option<u32>),
    Uuid,
    Json,
    Jsonb,
    Oid,
    Reg(RegKind),
    /// A value is the oid of its label; the catalog has the labels' order.
    Enum(Oid),
    /// One dimension, with subscripts from 1.
    Array(Arc<Type>),
    /// The catalogs' vectors: arrays with subscripts from 0.
    Int2Vector,
    OidVector,
    /// A row value, with its fields' names. Never stored in a table.
    Record(RecordFields),
    /// A quoted literal, NULL or parameter whose context has not yet given it a type.
    Unknown,
    Void,
    /// The modifier is a packed [`seine_geometry::Modifier`].
    Geometry(Option<i32>),
    Geography(Option<i32>),
    Box2d,
    Box3d,
    /// A vector cast to an array. To a client it is that array type, but its subscripts still start at 0.
    ZeroBasedArray(Arc<Type>),
}

/// All three are `numeric` to a client; only `Declared` shows a modifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NumericForm {
    /// Any scale: exact bytes that sort as the numbers do, and then the scale if it shows trailing zeros.
    Free,
    /// `numeric(precision, scale)`. Held like `Free` if it does not fit 38 digits.
    Declared { precision: u16, scale: i16 },
    /// A literal, sum or product that the binder knows to have this scale in every row. Past 38 digits is an error.
    Scaled(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RegKind {
    Class,
    Type,
    Proc,
    Procedure,
    Oper,
    Operator,
    Namespace,
    Role,
}

/// The digits that a Decimal128 holds.
pub const DECIMAL_DIGITS: u8 = 38;

impl NumericForm {
    /// The scale of the Decimal128 that holds this form, if one does.
    pub fn fixed_scale(self) -> Option<u8> {
        match self {
            Self::Free => None,
            Self::Declared { precision, scale } => {
                u8::try_from(scale).ok().filter(|&scale| precision.max(scale.into()) <= DECIMAL_DIGITS.into())
            }
            Self::Scaled(scale) => Some(scale),
        }
    }
}

impl Type {
    pub const NUMERIC: Self = Self::Numeric(NumericForm::Free);
    pub const INTERVAL: Self = Self::Interval(None);

    pub fn array_of(element: Type) -> Self {
        Self::Array(Arc::new(element))
    }

    /// The element type of an array or vector.
    pub fn element(&self) -> Option<&Type> {
        match self {
            Self::Array(element) | Self::ZeroBasedArray(element) => Some(element),
            Self::Int2Vector => Some(&Self::Int2),
            Self::OidVector => Some(&Self::Oid),
            _ => None,
        }
    }

    /// The Arrow type of a column of this type.
    pub fn layout(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 | Self::Date => DataType::Int32,
            Self::Int8 | Self::Time(_) | Self::Timestamp(_) | Self::TimestampTz(_) => DataType::Int64,
            Self::Oid | Self::Reg(_) | Self::Enum(_) => DataType::Int64,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Numeric(form) => match form.fixed_scale() {
                Some(scale) => DataType::Decimal128(DECIMAL_DIGITS, scale as i8),
                None => DataType::BinaryView,
            },
            Self::Text | Self::Varchar(_) | Self::Char(_) | Self::Name | Self::SingleChar => {
                DataType::Utf8View
            }
            Self::Json | Self::Jsonb | Self::Unknown | Self::Void => DataType::Utf8View,
            Self::Bytea | Self::Interval(_) | Self::Uuid => DataType::BinaryView,
            Self::Geometry(_) | Self::Geography(_) | Self::Box2d | Self::Box3d => DataType::BinaryView,
            Self::Array(element) | Self::ZeroBasedArray(element) => DataType::List(element.list_field()),
            Self::Int2Vector => DataType::List(Self::Int2.list_field()),
            Self::OidVector => DataType::List(Self::Oid.list_field()),
            Self::Record(fields) => DataType::Struct(Self::struct_fields(fields)),
        }
    }

    /// The Arrow field of this type as a list's element.
    pub fn list_field(&self) -> FieldRef {
        Arc::new(Field::new_list_field(self.layout(), true))
    }

    /// Arrow names a record's fields by position, so that renaming them keeps the layout.
    pub fn struct_fields(fields: &[(String, Type)]) -> Fields {
        fields.iter().enumerate().map(|(i, (_, ty))| Field::new(i.to_string(), ty.layout(), true)).collect()
    }
}

/// One value of an enum type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub oid: Oid,
    pub text: String,
}

/// `pg_type.typcategory`; `category as u8` is its letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Category {
    Array = b'A',
    Boolean = b'B',
    DateTime = b'D',
    Enum = b'E',
    Numeric = b'N',
    Pseudo = b'P',
    String = b'S',
    Timespan = b'T',
    User = b'U',
    Unknown = b'X',
    Internal = b'Z',
}

/// The text and binary forms of a type whose values are strings of bytes that sort as the values do. The bytes
/// are also its binary form.
#[derive(Clone, Copy)]
pub(crate) struct ByteCodec {
    /// Appends the bytes of the value that a text stands for.
    pub(crate) parse_text: fn(&[u8], &mut Vec<u8>) -> Result<()>,
    /// Checks a value in binary form, and appends it.
    pub(crate) parse_binary: fn(&[u8], &mut Vec<u8>) -> Result<()>,
    pub(crate) write_text: fn(&[u8], &mut Vec<u8>),
}

/// A row of `pg_type`.
pub struct Builtin {
    pub ty: Type,
    /// The catalog's name, such as `int4`.
    pub name: &'static str,
    pub oid: u32,
    /// Zero if there is no such array type.
    pub array_oid: u32,
    pub(crate) length: i16,
    pub(crate) category: Category,
    /// The name that SQL gives it, such as `integer`.
    pub(crate) shown: &'static str,
    pub(crate) codec: Option<ByteCodec>,
}

macro_rules! builtins {
    ($($ty:expr, $name:literal $(as $shown:literal)?, $oid:literal, $array:literal, $length:literal, $category:ident $(, $codec:expr)?;)+) => {
        &[$(Builtin {
            ty: $ty,
            name: $name,
            oid: $oid,
            array_oid: $array,
            length: $length,
            category: Category::$category,
            shown: [$($shown,)? $name][0],
            codec: [$(Some($codec),)? None][0],
        }),+]
    };
}

/// Every built-in type but arrays and `record`.
pub static BUILTINS: &[Builtin] = builtins! {
    Type::Int4, "int4" as "integer", 23, 1007, 4, Numeric;
    Type::Int8, "int8" as "bigint", 20, 1016, 8, Numeric;
    Type::Text, "text", 25, 1009, -1, String;
    Type::Float8, "float8" as "double precision", 701, 1022, 8, Numeric;
    Type::NUMERIC, "numeric", 1700, 1231, -1, Numeric;
    Type::Unknown, "unknown", 705, 0, -2, Unknown;
    Type::Bool, "bool" as "boolean", 16, 1000, 1, Boolean;
    Type::Int2, "int2" as "smallint", 21, 1005, 2, Numeric;
    Type::Float4, "float4" as "real", 700, 1021, 4, Numeric;
    Type::Varchar(None), "varchar" as "character varying", 1043, 1015, -1, String;
    Type::Char(None), "bpchar" as "character", 1042, 1014, -1, String;
    Type::Name, "name", 19, 1003, 64, String;
    Type::SingleChar, "char" as "\"char\"", 18, 1002, 1, Internal;
    Type::Bytea, "bytea", 17, 1001, -1, User;
    Type::Date, "date", 1082, 1182, 4, DateTime;
    Type::Time(None), "time" as "time without time zone", 1083, 1183, 8, DateTime;
    Type::Timestamp(None), "timestamp" as "timestamp without time zone", 1114, 1115, 8, DateTime;
    Type::TimestampTz(None), "timestamptz" as "timestamp with time zone", 1184, 1185, 8, DateTime;
    Type::INTERVAL, "interval", 1186, 1187, 16, Timespan;
    Type::Uuid, "uuid", 2950, 2951, 16, User, crate::uuid::CODEC;
    Type::Json, "json", 114, 199, -1, User;
    Type::Jsonb, "jsonb", 3802, 3807, -1, User;
    Type::Oid, "oid", 26, 1028, 4, Numeric;
    Type::Reg(RegKind::Class), "regclass", 2205, 2210, 4, Numeric;
    Type::Reg(RegKind::Type), "regtype", 2206, 2211, 4, Numeric;
    Type::Reg(RegKind::Proc), "regproc", 24, 1008, 4, Numeric;
    Type::Reg(RegKind::Procedure), "regprocedure", 2202, 2207, 4, Numeric;
    Type::Reg(RegKind::Oper), "regoper", 2203, 2208, 4, Numeric;
    Type::Reg(RegKind::Operator), "regoperator", 2204, 2209, 4, Numeric;
    Type::Reg(RegKind::Namespace), "regnamespace", 4089, 4090, 4, Numeric;
    Type::Reg(RegKind::Role), "regrole", 4096, 4097, 4, Numeric;
    Type::Int2Vector, "int2vector", 22, 1006, -1, Array;
    Type::OidVector, "oidvector", 30, 1013, -1, Array;
    Type::Void, "void", 2278, 0, 4, Pseudo;
    // PostGIS's have no fixed oids, so clients look them up by name.
    Type::Geometry(None), "geometry", 13_100, 13_101, -1, User;
    Type::Geography(None), "geography", 13_102, 13_103, -1, User;
    Type::Box2d, "box2d", 13_104, 13_105, -1, User;
    Type::Box3d, "box3d", 13_106, 13_107, -1, User;
};

impl Type {
    /// For a type whose forms are not written out in `input` and `output`.
    pub(crate) fn byte_codec(&self) -> Result<ByteCodec> {
        let codec = BUILTINS.iter().find(|builtin| builtin.ty == *self).and_then(|builtin| builtin.codec);
        codec.ok_or_else(|| err!(INTERNAL_ERROR, "the type {self:?} has no text form"))
    }
}
