//! Normalised keys, as zone maps and indexes hold them: numbers or byte strings that sort as their values
//! do.
//!
//! Every fixed-width type becomes an integer. A float becomes the signed count of floats between it and
//! zero, so -0 equals 0 and NaN follows infinity. Every key therefore has a successor, and any comparison
//! is a half-open range.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use seine_types::{Result, Type, Value, bail, err};
use serde::{Deserialize, Serialize};

pub(crate) const INFINITY: i64 = f64::INFINITY.to_bits() as i64;
pub(crate) const NAN: i64 = INFINITY + 1;

/// The keys of one column are all of one variant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Key {
    Number(i128),
    Bytes(Arc<[u8]>),
}

impl Key {
    /// From what [`Type::key`] gives for a column of type `ty`. NULL has no key.
    pub(crate) fn new(ty: &Type, key: &Value) -> Result<Option<Self>> {
        use DataType as Layout;
        Ok(Some(match (ty.key_type().map(|ty| ty.layout()), key) {
            (_, Value::Null) => return Ok(None),
            (Some(Layout::Boolean), Value::Bool(v)) => Self::Number((*v).into()),
            (Some(Layout::Int16 | Layout::Int32 | Layout::Int64), Value::Int(v)) => Self::Number((*v).into()),
            (Some(Layout::Float32 | Layout::Float64), Value::Float(v)) => {
                Self::Number(float_number(*v).into())
            }
            (Some(Layout::Decimal128(..)), Value::Decimal(v)) => Self::Number(*v),
            (Some(Layout::Utf8View), Value::Text(v)) => Self::Bytes(v.clone().into()),
            (Some(Layout::BinaryView), Value::Bytes(v)) => Self::Bytes(v.clone()),
            _ => bail!(INTERNAL_ERROR, "{key:?} is not a key of {ty:?}"),
        }))
    }

    /// The reverse of [`Key::new`].
    pub(crate) fn to_value(&self, ty: &Type) -> Result<Value> {
        Ok(match (ty.key_type().map(|ty| ty.layout()), self) {
            (Some(DataType::Boolean), Self::Number(n)) => Value::Bool(*n != 0),
            (Some(DataType::Float32 | DataType::Float64), Self::Number(n)) => number_float(*n as i64).into(),
            (Some(DataType::Decimal128(..)), Self::Number(n)) => Value::Decimal(*n),
            (_, Self::Number(n)) => Value::Int(*n as i64),
            (Some(DataType::Utf8View), Self::Bytes(bytes)) => {
                str::from_utf8(bytes).map_err(|_| err!(DATA_CORRUPTED, "a text bound is not UTF-8"))?.into()
            }
            (_, Self::Bytes(bytes)) => Value::Bytes(bytes.clone()),
        })
    }

    /// The least key that is greater than this one.
    pub(crate) fn next(&self) -> Self {
        match self {
            Self::Number(number) => Self::Number(number.saturating_add(1)),
            Self::Bytes(bytes) => Self::Bytes(bytes.iter().copied().chain([0]).collect()),
        }
    }

    /// Compares with a key in the form that an index stores.
    #[inline]
    pub(crate) fn cmp_stored(&self, stored: &[u8]) -> std::cmp::Ordering {
        match self {
            Self::Number(number) => number_bytes(*number).as_slice().cmp(stored),
            Self::Bytes(bytes) => bytes.as_ref().cmp(stored),
        }
    }
}

/// The bytes that an index stores for a number.
#[inline]
pub(crate) fn number_bytes(number: i128) -> [u8; 16] {
    (number ^ i128::MIN).to_be_bytes()
}

#[inline]
pub(crate) fn float_number(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    match value {
        _ if magnitude > INFINITY => NAN,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

pub(crate) fn number_float(number: i64) -> f64 {
    f64::from_bits(number.unsigned_abs()).copysign(number as f64)
}

/// The keys of an array's rows. A NULL row's is arbitrary.
#[derive(Debug)]
pub(crate) enum Keys {
    Numbers(Vec<i128>),
    Bytes(BinaryViewArray),
}

impl Keys {
    /// `None` for a type without keys.
    pub(crate) fn new(ty: &Type, values: &ArrayRef) -> Result<Option<Self>> {
        fn numbers<T: Copy>(values: &[T], number: impl Fn(T) -> i64) -> Keys {
            Keys::Numbers(values.iter().map(|&value| number(value).into()).collect())
        }
        if ty.key_type().is_none() {
            return Ok(None);
        }
        let keys = key_array(ty, values)?;
        Ok(Some(match keys.data_type() {
            DataType::Boolean => Self::Numbers(keys.as_boolean().values().iter().map(i128::from).collect()),
            DataType::Int16 => numbers(keys.as_primitive::<Int16Type>().values(), i64::from),
            DataType::Int32 => numbers(keys.as_primitive::<Int32Type>().values(), i64::from),
            DataType::Int64 => numbers(keys.as_primitive::<Int64Type>().values(), i64::from),
            DataType::Float32 => {
                numbers(keys.as_primitive::<Float32Type>().values(), |v| float_number(v.into()))
            }
            DataType::Float64 => numbers(keys.as_primitive::<Float64Type>().values(), float_number),
            DataType::Decimal128(..) => {
                Self::Numbers(keys.as_primitive::<Decimal128Type>().values().to_vec())
            }
            _ => Self::Bytes(as_bytes(&keys)?),
        }))
    }
}

/// [`Type::keys`], but for floats, whose numbers take care of -0 without a copy.
pub(crate) fn key_array(ty: &Type, values: &ArrayRef) -> Result<ArrayRef> {
    match ty {
        Type::Float4 | Type::Float8 => Ok(values.clone()),
        _ => ty.keys(values),
    }
}

/// Text or bytes, as bytes.
pub(crate) fn as_bytes(array: &dyn Array) -> Result<BinaryViewArray> {
    match array.data_type() {
        DataType::Utf8View => Ok(array.as_string_view().clone().to_binary_view()),
        DataType::BinaryView => Ok(array.as_binary_view().clone()),
        other => bail!(INTERNAL_ERROR, "{other} is not a layout of bytes"),
    }
}
