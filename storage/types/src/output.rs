//! Writes a column's values in their text or binary form.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};

use crate::input::JSONB_VERSION;
use crate::json::Json;
use crate::scalar::{self, write_integer};
use crate::settings::ByteaOutput;
use crate::time::{self, format};
use crate::{
    Decimal, EvalContext, Interval, NumericForm, Oid, Result, Type, Value, bail, enum_labels, err, float,
    geometry, nested,
};

/// Appends the row of this number.
pub(super) type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + Send + Sync + 'a>;

/// Writes the rows of one array, in UTF-8.
pub struct ColumnOutput<'a> {
    nulls: Option<&'a NullBuffer>,
    writer: Writer<'a>,
}

impl<'a> ColumnOutput<'a> {
    pub fn text(array: &'a ArrayRef, ty: &Type, context: &'a EvalContext) -> Result<Self> {
        Self::new(array, ty, || text_writer(array, ty, context))
    }

    pub fn binary(array: &'a ArrayRef, ty: &Type, context: &'a EvalContext) -> Result<Self> {
        Self::new(array, ty, || binary_writer(array, ty, context))
    }

    fn new(array: &'a ArrayRef, ty: &Type, writer: impl FnOnce() -> Result<Writer<'a>>) -> Result<Self> {
        if *array.data_type() != ty.layout() {
            bail!(INTERNAL_ERROR, "a column of type {ty:?} has the layout {}", array.data_type());
        }
        Ok(Self { nulls: array.nulls(), writer: writer()? })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a row that is not NULL, without a length.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        (self.writer)(row, out)
    }
}

/// The text form of one value that is not NULL.
pub fn to_text(value: &Value, ty: &Type, context: &EvalContext) -> Result<String> {
    let array = value.to_array(&ty.layout())?;
    let mut text = Vec::new();
    ColumnOutput::text(&array, ty, context)?.write(0, &mut text)?;
    String::from_utf8(text).map_err(|_| err!(INTERNAL_ERROR, "a value's text is not UTF-8"))
}

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'a,
) -> Writer<'a> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    Box::new(move |row, out| {
        write(values[row], out);
        Ok(())
    })
}

fn each_view<'a>(
    array: &'a ArrayRef,
    write: impl Fn(&[u8], &mut Vec<u8>) -> Result<()> + Send + Sync + 'a,
) -> Writer<'a> {
    match array.as_string_view_opt() {
        Some(texts) => Box::new(move |row, out| write(texts.value(row).as_bytes(), out)),
        None => {
            let values = array.as_binary_view();
            Box::new(move |row, out| write(values.value(row), out))
        }
    }
}

fn verbatim(array: &ArrayRef) -> Writer<'_> {
    each_view(array, |bytes, out| {
        out.extend_from_slice(bytes);
        Ok(())
    })
}

fn jsonb_texts<'a>(array: &'a ArrayRef, prefix: &'static [u8]) -> Writer<'a> {
    let documents = array.as_string_view();
    Box::new(move |row, out| {
        out.extend_from_slice(prefix);
        out.extend_from_slice(Json::new(documents.value(row)).to_text().as_bytes());
        Ok(())
    })
}

fn shapes<'a>(array: &'a ArrayRef, ty: &Type, binary: bool) -> Writer<'a> {
    let ty = ty.clone();
    each_view(array, move |value, out| geometry::write(value, &ty, binary, out))
}

fn booleans(array: &ArrayRef, forms: [u8; 2]) -> Writer<'_> {
    let values = array.as_boolean();
    Box::new(move |row, out| {
        out.push(forms[usize::from(values.value(row))]);
        Ok(())
    })
}

fn numerics<'a>(
    array: &'a ArrayRef,
    form: NumericForm,
    write: impl Fn(&Decimal, &mut Vec<u8>) + Send + Sync + 'a,
) -> Writer<'a> {
    match form.fixed_scale() {
        Some(scale) => {
            each::<Decimal128Type>(array, move |digits, out| write(&Decimal::new(digits, scale), out))
        }
        None => each_view(array, move |bytes, out| {
            write(&Decimal::decode(bytes)?, out);
            Ok(())
        }),
    }
}

fn labels<'a>(array: &'a ArrayRef, ty: Oid, context: &'a EvalContext) -> Result<Writer<'a>> {
    let labels = enum_labels(ty, context)?;
    let values = array.as_primitive::<Int64Type>();
    Ok(Box::new(move |row, out| {
        let value = values.value(row);
        let label = labels.iter().find(|label| i64::from(label.oid.0) == value);
        let label = label.ok_or_else(|| err!(DATA_CORRUPTED, "invalid internal value for enum: {value}"))?;
        out.extend_from_slice(label.text.as_bytes());
        Ok(())
    }))
}

fn text_writer<'a>(array: &'a ArrayRef, ty: &Type, context: &'a EvalContext) -> Result<Writer<'a>> {
    let settings = &*context.settings;
    let extra_digits = settings.extra_float_digits;
    Ok(match *ty {
        Type::Bool => booleans(array, *b"ft"),
        Type::Int2 => each::<Int16Type>(array, write_integer),
        Type::Int4 => each::<Int32Type>(array, write_integer),
        Type::Int8 | Type::Oid => each::<Int64Type>(array, write_integer),
        Type::Float4 => each::<Float32Type>(array, move |value, out| float::write(value, extra_digits, out)),
        Type::Float8 => each::<Float64Type>(array, move |value, out| float::write(value, extra_digits, out)),
        Type::Numeric(form) => numerics(array, form, Decimal::write_text),
        Type::Text | Type::Varchar(_) | Type::Char(_) | Type::Name | Type::SingleChar => verbatim(array),
        Type::Json | Type::Unknown | Type::Void => verbatim(array),
        Type::Jsonb => jsonb_texts(array, &[]),
        Type::Bytea => each_view(array, move |bytes, out| {
            scalar::write_bytea(bytes, settings.bytea_output == ByteaOutput::Escape, out);
            Ok(())
        }),
        Type::Date => each::<Int32Type>(array, move |date, out| format::date(date, settings, out)),
        Type::Time(_) => each::<Int64Type>(array, format::time),
        Type::Timestamp(_) => {
            each::<Int64Type>(array, move |at, out| format::timestamp(at, None, settings, out))
        }
        Type::TimestampTz(_) => each::<Int64Type>(array, move |at, out| {
            format::timestamp(at, Some(&settings.time_zone), settings, out);
        }),
        Type::Interval(_) => each_view(array, move |bytes, out| {
            let text = time::interval_output::format(Interval::from_bytes(bytes)?, settings.interval_style);
            out.extend_from_slice(text.as_bytes());
            Ok(())
        }),
        Type::Reg(kind) => {
            each::<Int64Type>(array, move |oid, out| match context.host.object_name(kind, Oid(oid as u32)) {
                _ if oid == 0 => out.push(b'-'),
                Some(name) => out.extend_from_slice(name.as_bytes()),
                None => write_integer(oid, out),
            })
        }
        Type::Enum(oid) => labels(array, oid, context)?,
        Type::Geometry(_) | Type::Geography(_) | Type::Box2d | Type::Box3d => shapes(array, ty, false),
        Type::Array(ref element) => nested::array_text(array.as_list(), element, context)?,
        Type::ZeroBasedArray(ref element) => {
            nested::zero_based_array_text(array.as_list(), element, context)?
        }
        Type::Int2Vector => nested::vector_text(array.as_list(), &Type::Int2, context)?,
        Type::OidVector => nested::vector_text(array.as_list(), &Type::Oid, context)?,
        Type::Record(ref fields) => nested::record_text(array.as_struct(), fields, context)?,
        _ => {
            let write_text = ty.byte_codec()?.write_text;
            each_view(array, move |bytes, out| {
                write_text(bytes, out);
                Ok(())
            })
        }
    })
}

fn binary_writer<'a>(array: &'a ArrayRef, ty: &Type, context: &'a EvalContext) -> Result<Writer<'a>> {
    Ok(match *ty {
        Type::Bool => booleans(array, [0, 1]),
        Type::Int2 => each::<Int16Type>(array, |value, out| out.extend(value.to_be_bytes())),
        Type::Int4 => each::<Int32Type>(array, |value, out| out.extend(value.to_be_bytes())),
        Type::Int8 | Type::Time(_) => each::<Int64Type>(array, |value, out| out.extend(value.to_be_bytes())),
        Type::Oid | Type::Reg(_) => {
            each::<Int64Type>(array, |oid, out| out.extend((oid as u32).to_be_bytes()))
        }
        Type::Float4 => each::<Float32Type>(array, |value, out| out.extend(value.to_be_bytes())),
        Type::Float8 => each::<Float64Type>(array, |value, out| out.extend(value.to_be_bytes())),
        Type::Numeric(form) => numerics(array, form, Decimal::write_binary),
        Type::Text | Type::Varchar(_) | Type::Char(_) | Type::Name | Type::Json | Type::Unknown => {
            verbatim(array)
        }
        Type::Void | Type::Bytea | Type::Interval(_) => verbatim(array),
        Type::SingleChar => each_view(array, |text, out| {
            out.push(scalar::single_char_byte(scalar::utf8(text)?));
            Ok(())
        }),
        Type::Jsonb => jsonb_texts(array, &[JSONB_VERSION]),
        Type::Date => {
            each::<Int32Type>(array, |date, out| out.extend(time::date_to_wire(date).to_be_bytes()))
        }
        Type::Timestamp(_) | Type::TimestampTz(_) => {
            each::<Int64Type>(array, |at, out| out.extend(time::timestamp_to_wire(at).to_be_bytes()))
        }
        Type::Enum(oid) => labels(array, oid, context)?,
        Type::Geometry(_) | Type::Geography(_) | Type::Box2d | Type::Box3d => shapes(array, ty, true),
        Type::Array(ref element) => nested::array_binary(array.as_list(), element, 1, context)?,
        Type::ZeroBasedArray(ref element) => nested::array_binary(array.as_list(), element, 0, context)?,
        Type::Int2Vector => nested::array_binary(array.as_list(), &Type::Int2, 0, context)?,
        Type::OidVector => nested::array_binary(array.as_list(), &Type::Oid, 0, context)?,
        Type::Record(ref fields) => nested::record_binary(array.as_struct(), fields, context)?,
        _ => ty.byte_codec().map(|_| verbatim(array))?,
    })
}
