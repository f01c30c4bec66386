//! One value outside an Arrow array: a constant, a bound, a parameter.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ListArray, PrimitiveArray, StringViewArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, err};

/// A value in its layout; its [`Type`](super::Type) is kept beside it.
///
/// Equality and order are those of the bits, with NULL last. They are PostgreSQL's for keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    /// The digits without the point; the type has the scale.
    Decimal(i128),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    /// An array's elements or a record's fields.
    List(Arc<[Value]>),
    Null,
}

macro_rules! accessors {
    ($($name:ident: $variant:ident($field:pat) => $output:ty = $result:expr;)+) => {$(
        pub fn $name(&self) -> Option<$output> {
            match self {
                Self::$variant($field) => Some($result),
                _ => None,
            }
        }
    )+};
}

impl Value {
    accessors! {
        as_bool: Bool(v) => bool = *v;
        as_int: Int(v) => i64 = *v;
        as_float: Float(v) => f64 = *v;
        as_decimal: Decimal(v) => i128 = *v;
        as_text: Text(v) => &str = v;
        as_bytes: Bytes(v) => &[u8] = v;
        as_list: List(v) => &[Value] = v;
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Reads one row of an array that has a type's layout.
    pub fn at(array: &dyn Array, row: usize) -> Result<Self> {
        if array.is_null(row) {
            return Ok(Self::Null);
        }
        Ok(match array.data_type() {
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Int16 => Self::Int(array.as_primitive::<Int16Type>().value(row).into()),
            DataType::Int32 => Self::Int(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Self::Int(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8View => array.as_string_view().value(row).into(),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row).into()),
            DataType::List(_) => Self::List(Self::all(&array.as_list::<i32>().value(row))?.into()),
            DataType::Struct(_) => {
                let fields = array.as_struct().columns().iter();
                Self::List(fields.map(|field| Self::at(field, row)).collect::<Result<_>>()?)
            }
            other => return Err(not_a_layout(other)),
        })
    }

    /// Reads every row of an array.
    pub fn all(array: &dyn Array) -> Result<Vec<Self>> {
        (0..array.len()).map(|row| Self::at(array, row)).collect()
    }

    /// An array of one row that holds this value.
    pub fn to_array(&self, layout: &DataType) -> Result<ArrayRef> {
        Self::array(layout, [self])
    }

    /// Builds an array. A value of another layout is an internal error, never a NULL.
    pub fn array<'a>(layout: &DataType, values: impl IntoIterator<Item = &'a Value>) -> Result<ArrayRef> {
        build(layout, &values.into_iter().collect::<Vec<_>>())
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Int(_) => 1,
            Self::Float(_) => 2,
            Self::Decimal(_) => 3,
            Self::Text(_) => 4,
            Self::Bytes(_) => 5,
            Self::List(_) => 6,
            Self::Null => 7,
        }
    }
}

fn build(layout: &DataType, values: &[&Value]) -> Result<ArrayRef> {
    let nulls = || Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    Ok(match layout {
        DataType::Boolean => Arc::new(gather::<_, BooleanArray>(layout, values, Value::as_bool)?),
        DataType::Int16 => primitive::<Int16Type>(layout, values, |v| v.as_int()?.try_into().ok())?,
        DataType::Int32 => primitive::<Int32Type>(layout, values, |v| v.as_int()?.try_into().ok())?,
        DataType::Int64 => primitive::<Int64Type>(layout, values, Value::as_int)?,
        DataType::Float32 => primitive::<Float32Type>(layout, values, |v| Some(v.as_float()? as f32))?,
        DataType::Float64 => primitive::<Float64Type>(layout, values, Value::as_float)?,
        DataType::Decimal128(..) => primitive::<Decimal128Type>(layout, values, Value::as_decimal)?,
        DataType::Utf8View => Arc::new(gather::<_, StringViewArray>(layout, values, Value::as_text)?),
        DataType::BinaryView => Arc::new(gather::<_, BinaryViewArray>(layout, values, Value::as_bytes)?),
        DataType::List(field) => {
            let lists: Vec<_> = gather(layout, values, Value::as_list)?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.map_or(0, <[_]>::len)));
            let elements = Value::array(field.data_type(), lists.into_iter().flatten().flatten())?;
            Arc::new(ListArray::try_new(field.clone(), offsets, elements, nulls())?)
        }
        DataType::Struct(fields) => {
            let records: Vec<_> =
                gather(layout, values, |v| v.as_list().filter(|r| r.len() == fields.len()))?;
            let columns = fields.iter().enumerate().map(|(i, field)| {
                Value::array(field.data_type(), records.iter().map(|r| r.map_or(&Value::Null, |r| &r[i])))
            });
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls(), values.len())?)
        }
        other => return Err(not_a_layout(other)),
    })
}

fn gather<'a, T, C: FromIterator<Option<T>>>(
    layout: &DataType,
    values: &[&'a Value],
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<C> {
    let one = |value: &'a Value| match value {
        Value::Null => Ok(None),
        _ => read(value).map(Some).ok_or_else(|| err!(INTERNAL_ERROR, "{value:?} does not fit {layout}")),
    };
    values.iter().map(|value| one(value)).collect()
}

fn primitive<T: ArrowPrimitiveType>(
    layout: &DataType,
    values: &[&Value],
    read: impl Fn(&Value) -> Option<T::Native>,
) -> Result<ArrayRef> {
    Ok(Arc::new(gather::<_, PrimitiveArray<T>>(layout, values, read)?.with_data_type(layout.clone())))
}

fn not_a_layout(layout: &DataType) -> Error {
    err!(INTERNAL_ERROR, "no type has the layout {layout}")
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Decimal(a), Self::Decimal(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => a.cmp(b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(v) => v.hash(state),
            Self::Int(v) => v.hash(state),
            Self::Float(v) => v.to_bits().hash(state),
            Self::Decimal(v) => v.hash(state),
            Self::Text(v) => v.hash(state),
            Self::Bytes(v) => v.hash(state),
            Self::List(v) => v.hash(state),
            Self::Null => self.rank().hash(state),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),+) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

conversions!(bool => Bool, i16 => Int, i32 => Int, i64 => Int, u32 => Int, &str => Text, String => Text);
conversions!(&[u8] => Bytes, Vec<u8> => Bytes, Vec<Value> => List);

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self::Float(if value.is_nan() { f64::NAN } else { value })
    }
}

impl From<super::Oid> for Value {
    fn from(oid: super::Oid) -> Self {
        oid.0.into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
