//! Normalised keys: values in a form whose physical order and equality are PostgreSQL's.
//!
//! Most values are their own keys. A float's key has no negative zero, a `char(n)`'s has no padding, an unconstrained
//! numeric's has no display scale, and an interval's key is its length. Zone maps and indexes hold keys, and so do
//! the predicates that search them.

use std::mem::discriminant;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, Decimal128Array, StringViewArray};
use arrow::datatypes::{Float32Type, Float64Type};

use crate::numeric::{is_own_numeric_key, numeric_key};
use crate::{DECIMAL_DIGITS, Interval, NumericForm, Result, Type, Value};

impl Type {
    /// The type of this type's keys; `None` if storage cannot order or compare its values.
    /// An enum's keys are right for equality alone.
    pub fn key_type(&self) -> Option<Type> {
        match self {
            Self::Json | Self::Jsonb | Self::Void | Self::Record(_) => None,
            Self::Array(_) | Self::ZeroBasedArray(_) | Self::Int2Vector | Self::OidVector => None,
            Self::Interval(_) => Some(Self::Numeric(NumericForm::Scaled(0))),
            Self::Char(_) => Some(Self::Text),
            other => Some(other.clone()),
        }
    }

    /// Whether the same bits have the same key in both types.
    pub fn has_keys_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text | Self::Varchar(_), Self::Text | Self::Varchar(_)) => true,
            _ => discriminant(self) == discriminant(other) && self.layout() == other.layout(),
        }
    }

    /// The keys of a column of this type.
    pub fn keys(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            // Adding zero turns -0 into 0 and changes nothing else.
            Self::Float4 => {
                Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|v| v + 0.0))
            }
            Self::Float8 => {
                Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(|v| v + 0.0))
            }
            Self::Char(_) => {
                let trimmed =
                    values.as_string_view().iter().map(|text| text.map(|t| t.trim_end_matches(' ')));
                Arc::new(trimmed.collect::<StringViewArray>())
            }
            Self::Interval(_) => {
                let mut spans = Vec::with_capacity(values.len());
                for bytes in values.as_binary_view() {
                    spans.push(bytes.map(Interval::from_bytes).transpose()?.map_or(0, Interval::span_micros));
                }
                let spans = Decimal128Array::new(spans.into(), values.nulls().cloned());
                Arc::new(spans.with_precision_and_scale(DECIMAL_DIGITS, 0)?)
            }
            Self::Numeric(form) if form.fixed_scale().is_none() => {
                let numbers = values.as_binary_view();
                if numbers.iter().flatten().all(is_own_numeric_key) {
                    return Ok(values.clone());
                }
                let mut keys = BinaryViewBuilder::with_capacity(values.len());
                let mut scratch = Vec::new();
                for bytes in numbers {
                    match bytes {
                        Some(bytes) => keys.append_value(numeric_key(bytes, &mut scratch)),
                        None => keys.append_null(),
                    }
                }
                Arc::new(keys.finish())
            }
            _ => values.clone(),
        })
    }

    /// The key of one value of this type.
    pub fn key(&self, value: &Value) -> Result<Value> {
        Ok(match (self, value) {
            (_, Value::Float(v)) => Value::Float(v + 0.0),
            (Self::Char(_), Value::Text(text)) => text.trim_end_matches(' ').into(),
            (Self::Interval(_), Value::Bytes(bytes)) => {
                Value::Decimal(Interval::from_bytes(bytes)?.span_micros())
            }
            (Self::Numeric(_), Value::Bytes(bytes)) => numeric_key(bytes, &mut Vec::new()).into(),
            _ => value.clone(),
        })
    }
}
