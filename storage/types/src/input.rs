//! Builds columns from values in their text or binary form.
//!
//! There is one reader for each layout, which reads either form of every type that has it.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewBuilder, BooleanBuilder, Float32Builder, Float64Builder, Int16Builder, Int32Builder,
    Int64Builder, StringViewBuilder,
};
use arrow::datatypes::DataType;

use crate::float::{self, Float};
use crate::scalar::{self, utf8};
use crate::{
    Decimal, DecimalBuilder, EvalContext, Interval, IntervalModifier, Oid, Result, Type, Value, bail,
    bare_name, enum_labels, err, geometry, json, nested, time,
};

pub(super) const JSONB_VERSION: u8 = 1;

/// A value as it arrives.
#[derive(Clone, Copy)]
enum Field<'a> {
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

/// Builds one column, applying the type's modifier as an assignment does. It checks that text is
/// UTF-8 and has no NUL. A push that fails adds no row.
pub struct ColumnInput<'a> {
    ty: Type,
    context: &'a EvalContext,
    builder: Builder,
}

enum Builder {
    Bool(BooleanBuilder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Numeric(DecimalBuilder),
    Text(StringViewBuilder),
    Bytes { views: BinaryViewBuilder, scratch: Vec<u8> },
    Nested(Vec<Value>),
}

impl<'a> ColumnInput<'a> {
    /// `rows` is only a guess, to reserve room.
    pub fn new(ty: &Type, rows: usize, context: &'a EvalContext) -> Self {
        let builder = match ty.layout() {
            _ if matches!(ty, Type::Numeric(_)) => Builder::Numeric(DecimalBuilder::new(ty, rows)),
            DataType::Boolean => Builder::Bool(BooleanBuilder::with_capacity(rows)),
            DataType::Int16 => Builder::Int16(Int16Builder::with_capacity(rows)),
            DataType::Int32 => Builder::Int32(Int32Builder::with_capacity(rows)),
            DataType::Int64 => Builder::Int64(Int64Builder::with_capacity(rows)),
            DataType::Float32 => Builder::Float32(Float32Builder::with_capacity(rows)),
            DataType::Float64 => Builder::Float64(Float64Builder::with_capacity(rows)),
            DataType::Utf8View => Builder::Text(StringViewBuilder::with_capacity(rows)),
            DataType::BinaryView => {
                Builder::Bytes { views: BinaryViewBuilder::with_capacity(rows), scratch: Vec::new() }
            }
            _ => Builder::Nested(Vec::with_capacity(rows)),
        };
        Self { ty: ty.clone(), context, builder }
    }

    pub fn push_null(&mut self) {
        match &mut self.builder {
            Builder::Bool(values) => values.append_null(),
            Builder::Int16(values) => values.append_null(),
            Builder::Int32(values) => values.append_null(),
            Builder::Int64(values) => values.append_null(),
            Builder::Float32(values) => values.append_null(),
            Builder::Float64(values) => values.append_null(),
            Builder::Numeric(values) => values.push_null(),
            Builder::Text(views) => views.append_null(),
            Builder::Bytes { views, .. } => views.append_null(),
            Builder::Nested(values) => values.push(Value::Null),
        }
    }

    pub fn push_text(&mut self, field: &[u8]) -> Result<()> {
        self.push(Field::Text(field))
    }

    pub fn push_binary(&mut self, field: &[u8]) -> Result<()> {
        self.push(Field::Binary(field))
    }

    #[inline(always)]
    fn push(&mut self, field: Field<'_>) -> Result<()> {
        let ty = &self.ty;
        let context = self.context;
        match &mut self.builder {
            Builder::Bool(values) => values.append_value(field.boolean()?),
            Builder::Int16(values) => values.append_value(field.int16()?),
            Builder::Int32(values) => values.append_value(field.int32(ty, context)?),
            Builder::Int64(values) => values.append_value(field.int64(ty, context)?),
            Builder::Float32(values) => values.append_value(field.float(f32::from_be_bytes)?),
            Builder::Float64(values) => values.append_value(field.float(f64::from_be_bytes)?),
            Builder::Numeric(values) => values.push(&field.numeric()?)?,
            Builder::Text(views) => views.try_append_value(field.text(ty)?)?,
            Builder::Bytes { views, scratch } => {
                scratch.clear();
                field.bytes(ty, context, scratch)?;
                views.try_append_value(scratch)?;
            }
            Builder::Nested(values) => values.push(field.nested(ty, context)?),
        }
        Ok(())
    }

    /// Takes the rows so far, and starts again.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match &mut self.builder {
            Builder::Bool(values) => Arc::new(values.finish()),
            Builder::Int16(values) => Arc::new(values.finish()),
            Builder::Int32(values) => Arc::new(values.finish()),
            Builder::Int64(values) => Arc::new(values.finish()),
            Builder::Float32(values) => Arc::new(values.finish()),
            Builder::Float64(values) => Arc::new(values.finish()),
            Builder::Numeric(values) => values.finish(),
            Builder::Text(views) => Arc::new(views.finish()),
            Builder::Bytes { views, .. } => Arc::new(views.finish()),
            Builder::Nested(values) => Value::array(&self.ty.layout(), &std::mem::take(values))?,
        })
    }
}

/// Reads one value's text form.
pub fn parse_text(text: &str, ty: &Type, context: &EvalContext) -> Result<Value> {
    Field::Text(text.as_bytes()).value(ty, context)
}

/// Reads one value's binary form.
pub fn parse_binary(bytes: &[u8], ty: &Type, context: &EvalContext) -> Result<Value> {
    Field::Binary(bytes).value(ty, context)
}

#[inline]
pub(crate) fn sized<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| match bytes.len() < N {
        true => err!(PROTOCOL_VIOLATION, "insufficient data left in message"),
        false => err!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format"),
    })
}

impl<'a> Field<'a> {
    fn value(self, ty: &Type, context: &EvalContext) -> Result<Value> {
        Ok(match ty.layout() {
            _ if matches!(ty, Type::Numeric(_)) => self.numeric()?.to_value(ty)?,
            DataType::Boolean => self.boolean()?.into(),
            DataType::Int16 => self.int16()?.into(),
            DataType::Int32 => self.int32(ty, context)?.into(),
            DataType::Int64 => self.int64(ty, context)?.into(),
            DataType::Float32 => self.float(f32::from_be_bytes)?.wide().into(),
            DataType::Float64 => self.float(f64::from_be_bytes)?.into(),
            DataType::Utf8View => (*self.text(ty)?).into(),
            DataType::BinaryView => {
                let mut bytes = Vec::new();
                self.bytes(ty, context, &mut bytes)?;
                bytes.into()
            }
            _ => self.nested(ty, context)?,
        })
    }

    #[inline]
    fn boolean(self) -> Result<bool> {
        match self {
            Self::Text(text) => scalar::parse_bool(text),
            Self::Binary(bytes) => Ok(sized(bytes)? != [0]),
        }
    }

    #[inline]
    fn int16(self) -> Result<i16> {
        match self {
            Self::Text(text) => scalar::parse_integer(text, &Type::Int2),
            Self::Binary(bytes) => sized(bytes).map(i16::from_be_bytes),
        }
    }

    #[inline]
    fn int32(self, ty: &Type, context: &EvalContext) -> Result<i32> {
        match (self, ty) {
            (Self::Text(text), Type::Date) => time::parse::date(text, context),
            (Self::Text(text), _) => scalar::parse_integer(text, ty),
            (Self::Binary(bytes), Type::Date) => time::date_from_wire(i32::from_be_bytes(sized(bytes)?)),
            (Self::Binary(bytes), _) => sized(bytes).map(i32::from_be_bytes),
        }
    }

    #[inline]
    fn int64(self, ty: &Type, context: &EvalContext) -> Result<i64> {
        let wire = |bytes| sized(bytes).map(i64::from_be_bytes);
        let value = match (self, ty) {
            (Self::Text(text), Type::Int8) => return scalar::parse_integer(text, ty),
            (Self::Binary(bytes), Type::Int8) => return wire(bytes),
            (Self::Text(text) | Self::Binary(text), Type::Enum(oid)) => {
                return label(utf8(text)?, *oid, context);
            }
            (Self::Text(text), Type::Time(_)) => time::parse::time(text, context)?,
            (Self::Text(text), Type::Timestamp(_)) => time::parse::timestamp(text, context)?,
            (Self::Text(text), Type::TimestampTz(_)) => time::parse::timestamptz(text, context)?,
            (Self::Text(text), Type::Reg(kind)) => context.host.object_oid(*kind, utf8(text)?)?.0.into(),
            (Self::Text(text), _) => scalar::parse_oid(text)?.into(),
            (Self::Binary(bytes), Type::Time(_)) => time::checked_time(wire(bytes)?)?,
            (Self::Binary(bytes), Type::Timestamp(_) | Type::TimestampTz(_)) => {
                time::timestamp_from_wire(wire(bytes)?)?
            }
            (Self::Binary(bytes), _) => u32::from_be_bytes(sized(bytes)?).into(),
        };
        Ok(time::fit_precision(value, ty))
    }

    #[inline]
    fn float<F: Float, const N: usize>(self, from_wire: impl Fn([u8; N]) -> F) -> Result<F> {
        match self {
            Self::Text(text) => float::parse(text),
            Self::Binary(bytes) => Ok(from_wire(sized(bytes)?).canonical()),
        }
    }

    #[inline]
    fn numeric(self) -> Result<Decimal> {
        match self {
            Self::Text(text) => Decimal::parse(text),
            Self::Binary(bytes) => Decimal::parse_binary(bytes),
        }
    }

    #[inline]
    fn text(self, ty: &Type) -> Result<Cow<'a, str>> {
        let text = match (self, ty) {
            (Self::Binary([JSONB_VERSION, text @ ..]), Type::Jsonb) => utf8(text)?,
            (Self::Binary(_), Type::Jsonb) => {
                bail!(INVALID_BINARY_REPRESENTATION, "unsupported jsonb version number")
            }
            (Self::Binary(bytes), Type::SingleChar) => {
                return Ok(scalar::single_char_text(u8::from_be_bytes(sized(bytes)?)).into());
            }
            (Self::Text(text) | Self::Binary(text), _) => utf8(text)?,
        };
        match ty {
            Type::Text => Ok(text.into()),
            Type::Json => json::validate(text).map(|()| text.into()),
            Type::Jsonb => json::to_jsonb(text).map(Cow::Owned),
            Type::Void => Ok("".into()),
            _ => scalar::fit_text(text, ty, false),
        }
    }

    fn bytes(self, ty: &Type, context: &EvalContext, out: &mut Vec<u8>) -> Result<()> {
        match (self, ty) {
            (Self::Text(text), _) if geometry::is_postgis(ty) => {
                geometry::parse_text(text, ty, context, out)?
            }
            (Self::Binary(bytes), _) if geometry::is_postgis(ty) => {
                geometry::parse_binary(bytes, ty, context, out)?
            }
            (Self::Text(text), Type::Bytea) => scalar::parse_bytea(text, out)?,
            (Self::Text(text), Type::Interval(_)) => {
                let style = context.settings.interval_style;
                let modifier = IntervalModifier::of(ty);
                out.extend(
                    modifier
                        .apply(time::interval_input::parse(utf8(text)?, modifier.fields, style)?)
                        .to_bytes(),
                );
            }
            (Self::Binary(bytes), Type::Bytea) => out.extend_from_slice(bytes),
            (Self::Binary(bytes), Type::Interval(Some(_))) => out.extend(
                IntervalModifier::of(ty).apply(Interval::from_bytes(&sized::<16>(bytes)?)?).to_bytes(),
            ),
            (Self::Binary(bytes), Type::Interval(None)) => out.extend(sized::<16>(bytes)?),
            (Self::Text(text), _) => (ty.byte_codec()?.parse_text)(text, out)?,
            (Self::Binary(bytes), _) => (ty.byte_codec()?.parse_binary)(bytes, out)?,
        }
        Ok(())
    }

    fn nested(self, ty: &Type, context: &EvalContext) -> Result<Value> {
        let Some(element) = ty.element() else {
            bail!(FEATURE_NOT_SUPPORTED, "input of anonymous composite types is not implemented");
        };
        let elements = match (self, ty) {
            (Self::Text(text), Type::Array(_) | Type::ZeroBasedArray(_)) => {
                nested::parse_array(utf8(text)?, element, context)
            }
            (Self::Text(text), _) => {
                utf8(text)?.split_ascii_whitespace().map(|item| parse_text(item, element, context)).collect()
            }
            (Self::Binary(bytes), _) => nested::parse_binary_array(bytes, ty, element, context),
        };
        elements.map(Value::from)
    }
}

fn label(text: &str, ty: Oid, context: &EvalContext) -> Result<i64> {
    match enum_labels(ty, context)?.iter().find(|label| label.text == text) {
        Some(label) => Ok(label.oid.0.into()),
        None => {
            let name = bare_name(&Type::Enum(ty), context);
            bail!(INVALID_TEXT_REPRESENTATION, "invalid input value for enum {name}: \"{text}\"")
        }
    }
}
