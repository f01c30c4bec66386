//! Types' oids, names and modifiers, which are PostgreSQL's, since clients have them built in.

use std::fmt::Display;

use crate::data_type::{BUILTINS, Builtin, Category};
use crate::{
    EvalContext, IntervalModifier, Label, NumericForm, Oid, Result, Type, bail, err, geometry,
    quote_identifier, row_type,
};

const RECORD_OID: u32 = 2249;
const RECORD_ARRAY_OID: u32 = 2287;

/// PostgreSQL's type modifiers include the size of the length word that precedes a value in its storage.
const MODIFIER_OFFSET: i32 = 4;
const MAX_TEXT_MODIFIER: i32 = 10_485_760;
const MAX_NUMERIC_PRECISION: i32 = 1000;
pub(crate) const MAX_SECOND_DIGITS: u8 = 6;

fn builtin(ty: &Type) -> Option<&'static Builtin> {
    let bare = unmodified(ty);
    BUILTINS.iter().find(|builtin| builtin.ty == bare)
}

/// The labels of an enum type, in sort order.
pub fn enum_labels(oid: Oid, context: &EvalContext) -> Result<&[Label]> {
    let found = context.host.enum_labels(oid);
    found.ok_or_else(|| err!(UNDEFINED_OBJECT, "type with OID {} does not exist", oid.0))
}

pub fn oid(ty: &Type, context: &EvalContext) -> Oid {
    match ty {
        Type::Enum(oid) => *oid,
        Type::Record(fields) => fields.relation.map_or(Oid(RECORD_OID), row_type::oid),
        Type::Array(element) | Type::ZeroBasedArray(element) => match &**element {
            Type::Enum(oid) => context.host.enum_array_oid(*oid).unwrap_or(Oid(0)),
            Type::Record(fields) => fields.relation.map_or(Oid(RECORD_ARRAY_OID), row_type::array_oid),
            other => Oid(builtin(other).map_or(0, |builtin| builtin.array_oid)),
        },
        other => Oid(builtin(other).map_or(0, |builtin| builtin.oid)),
    }
}

/// The type, without a modifier.
pub fn from_oid(oid: Oid, context: &EvalContext) -> Option<Type> {
    let either = |ty: &Type, own: u32, array: u32| match oid.0 {
        0 => None,
        wanted if wanted == own => Some(ty.clone()),
        wanted => (wanted == array).then(|| Type::array_of(ty.clone())),
    };
    BUILTINS
        .iter()
        .find_map(|builtin| either(&builtin.ty, builtin.oid, builtin.array_oid))
        .or_else(|| either(&Type::Record([].into()), RECORD_OID, RECORD_ARRAY_OID))
        .or_else(|| context.host.user_type(oid))
}

/// The modifier as the protocol and `pg_attribute` give it; -1 for none.
pub fn modifier(ty: &Type) -> i32 {
    match ty {
        Type::Numeric(NumericForm::Declared { precision, scale }) => {
            (i32::from(*precision) << 16 | i32::from(*scale) & 0x7ff) + MODIFIER_OFFSET
        }
        Type::Varchar(Some(length)) | Type::Char(Some(length)) => *length as i32 + MODIFIER_OFFSET,
        Type::Time(Some(digits)) | Type::Timestamp(Some(digits)) | Type::TimestampTz(Some(digits)) => {
            (*digits).into()
        }
        Type::Interval(Some(bits)) => *bits as i32,
        Type::Geometry(Some(packed)) | Type::Geography(Some(packed)) => *packed,
        Type::Array(element) | Type::ZeroBasedArray(element) => modifier(element),
        _ => -1,
    }
}

/// The inverse of [`modifier`].
pub fn with_modifier(ty: Type, modifier: i32) -> Type {
    let size = u32::try_from(modifier.saturating_sub(MODIFIER_OFFSET)).ok();
    let digits = u8::try_from(modifier).ok();
    match (ty, size) {
        (Type::Array(element), _) => Type::array_of(with_modifier((*element).clone(), modifier)),
        (Type::Numeric(_), Some(size)) => {
            // The scale is a signed number of 11 bits.
            let scale = (size as i16) << 5 >> 5;
            Type::Numeric(NumericForm::Declared { precision: (size >> 16) as u16, scale })
        }
        (Type::Varchar(_), _) => Type::Varchar(size),
        (Type::Char(_), _) => Type::Char(size),
        (Type::Time(_), _) => Type::Time(digits),
        (Type::Interval(_), _) => Type::Interval(u32::try_from(modifier).ok()),
        (Type::Timestamp(_), _) => Type::Timestamp(digits),
        (Type::TimestampTz(_), _) => Type::TimestampTz(digits),
        (Type::Geometry(_), _) => Type::Geometry((modifier >= 0).then_some(modifier)),
        (Type::Geography(_), _) => Type::Geography((modifier >= 0).then_some(modifier)),
        (other, _) => other,
    }
}

/// `pg_type.typlen`: the size in bytes, or negative if it varies.
pub fn length(ty: &Type) -> i16 {
    if let Type::Enum(_) = ty { 4 } else { builtin(ty).map_or(-1, |builtin| builtin.length) }
}

/// The name as `format_type` gives it, with its modifier.
pub fn name(ty: &Type, context: &EvalContext) -> String {
    match ty {
        Type::Numeric(NumericForm::Declared { precision, scale }) => format!("numeric({precision},{scale})"),
        Type::Varchar(Some(length)) => format!("character varying({length})"),
        Type::Char(Some(length)) => format!("character({length})"),
        // A bare `character` would be read back as `character(1)`.
        Type::Char(None) => "bpchar".into(),
        Type::Time(Some(digits)) => format!("time({digits}) without time zone"),
        Type::Timestamp(Some(digits)) => format!("timestamp({digits}) without time zone"),
        Type::TimestampTz(Some(digits)) => format!("timestamp({digits}) with time zone"),
        Type::Interval(_) => format!("interval{}", IntervalModifier::of(ty)),
        Type::Geometry(Some(packed)) | Type::Geography(Some(packed)) => {
            format!("{}{}", bare_name(ty, context), seine_geometry::Modifier::from_packed(*packed))
        }
        Type::Array(element) | Type::ZeroBasedArray(element) => name(element, context) + "[]",
        _ => bare_name(ty, context),
    }
}

/// The name as messages and `regtype` give it, without a modifier.
pub fn bare_name(ty: &Type, context: &EvalContext) -> String {
    match ty {
        Type::Array(element) | Type::ZeroBasedArray(element) => bare_name(element, context) + "[]",
        Type::Enum(oid) => context.host.enum_name(*oid).unwrap_or_else(|| oid.0.to_string()),
        _ if geometry::is_postgis(ty)
            && let Some(schema) = context.host.postgis_qualifier() =>
        {
            format!("{}.{}", quote_identifier(schema), builtin_name(ty))
        }
        Type::Record(fields)
            if let Some(name) = fields.relation.and_then(|relation| context.host.row_type_name(relation)) =>
        {
            name
        }
        _ => builtin_name(ty).into(),
    }
}

/// The name of a type that is neither an array nor an enum.
pub fn builtin_name(ty: &Type) -> &'static str {
    builtin(ty).map_or("record", |builtin| builtin.shown)
}

/// The type without its modifier; every numeric becomes `Type::NUMERIC`.
pub fn unmodified(ty: &Type) -> Type {
    match ty {
        Type::Numeric(_) => Type::NUMERIC,
        Type::Varchar(_) => Type::Varchar(None),
        Type::Char(_) => Type::Char(None),
        Type::Time(_) => Type::Time(None),
        Type::Interval(_) => Type::INTERVAL,
        Type::Timestamp(_) => Type::Timestamp(None),
        Type::TimestampTz(_) => Type::TimestampTz(None),
        Type::Geometry(_) => Type::Geometry(None),
        Type::Geography(_) => Type::Geography(None),
        Type::Array(element) | Type::ZeroBasedArray(element) => Type::array_of(unmodified(element)),
        other => other.clone(),
    }
}

pub fn category(ty: &Type) -> Category {
    match ty {
        Type::Array(_) | Type::ZeroBasedArray(_) => Category::Array,
        Type::Enum(_) => Category::Enum,
        other => builtin(other).map_or(Category::Pseudo, |builtin| builtin.category),
    }
}

/// Whether this is its category's preferred type, which wins when several overloads would do.
pub fn is_preferred(ty: &Type) -> bool {
    // PostGIS prefers geometry to geography by having an overload for text beside each pair.
    matches!(
        ty,
        Type::Geometry(_)
            | Type::Bool
            | Type::Float8
            | Type::Oid
            | Type::Text
            | Type::TimestampTz(_)
            | Type::Interval(_)
    )
}

/// Applies the modifiers that follow a type's name, as in `numeric(10, 2)`. `written` is that name.
pub fn with_modifiers(
    ty: Type,
    modifiers: &[i32],
    written: &dyn Display,
    context: &EvalContext,
) -> Result<Type> {
    let text_length = |name: &str, length: i32| match length {
        ..1 => bail!(INVALID_PARAMETER_VALUE, "length for type {name} must be at least 1"),
        1..=MAX_TEXT_MODIFIER => Ok(Some(length as u32)),
        _ => bail!(INVALID_PARAMETER_VALUE, "length for type {name} cannot exceed {MAX_TEXT_MODIFIER}"),
    };
    Ok(match (&ty, modifiers) {
        (_, []) => ty,
        (Type::Interval(_), &[digits]) => {
            IntervalModifier { fields: None, digits: Some(second_digits(digits, context)?) }.into_type()
        }
        (Type::Array(element), _) => {
            Type::array_of(with_modifiers((**element).clone(), modifiers, written, context)?)
        }
        (Type::Geometry(_) | Type::Geography(_), _) => geometry::modified(&ty, modifiers)?,
        (Type::Varchar(_), &[length]) => Type::Varchar(text_length("varchar", length)?),
        (Type::Char(_), &[length]) => Type::Char(text_length("char", length)?),
        (Type::Time(_), &[digits]) => Type::Time(Some(second_digits(digits, context)?)),
        (Type::Timestamp(_), &[digits]) => Type::Timestamp(Some(second_digits(digits, context)?)),
        (Type::TimestampTz(_), &[digits]) => Type::TimestampTz(Some(second_digits(digits, context)?)),
        (Type::Numeric(_), &[precision]) => declared_numeric(precision, 0)?,
        (Type::Numeric(_), &[precision, scale]) => declared_numeric(precision, scale)?,
        (Type::Numeric(_) | Type::Varchar(_) | Type::Char(_) | Type::Interval(_), _)
        | (Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_), _) => {
            bail!(INVALID_PARAMETER_VALUE, "invalid type modifier")
        }
        _ => bail!(SYNTAX_ERROR, "type modifier is not allowed for type \"{written}\""),
    })
}

/// Checks the precision of a time, timestamp or interval.
fn second_digits(digits: i32, context: &EvalContext) -> Result<u8> {
    if digits < 0 {
        bail!(INVALID_PARAMETER_VALUE, "precision {digits} must not be negative");
    }
    if digits > MAX_SECOND_DIGITS.into() {
        context.warn(err!(
            INVALID_PARAMETER_VALUE,
            "precision {digits} reduced to maximum allowed, {MAX_SECOND_DIGITS}"
        ));
    }
    Ok(digits.min(MAX_SECOND_DIGITS.into()) as u8)
}

fn declared_numeric(precision: i32, scale: i32) -> Result<Type> {
    let limit = MAX_NUMERIC_PRECISION;
    if !(1..=limit).contains(&precision) {
        bail!(INVALID_PARAMETER_VALUE, "NUMERIC precision {precision} must be between 1 and {limit}");
    }
    if !(-limit..=limit).contains(&scale) {
        bail!(INVALID_PARAMETER_VALUE, "NUMERIC scale {scale} must be between -{limit} and {limit}");
    }
    Ok(Type::Numeric(NumericForm::Declared { precision: precision as u16, scale: scale as i16 }))
}
