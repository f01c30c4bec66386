//! Coordinates of any numeric type as float8, to within a few roundings.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use seine_types::numeric::numeric_key;
use seine_types::{Result, bail};

/// Base-100 digits past these are below a float8's precision.
const SIGNIFICANT_PAIRS: usize = 10;

/// A NULL becomes NaN.
pub(crate) fn floats(array: &dyn Array) -> Result<Vec<f64>> {
    fn all<T>(values: impl IntoIterator<Item = Option<T>>, float: impl Fn(T) -> f64) -> Vec<f64> {
        values.into_iter().map(|value| value.map_or(f64::NAN, &float)).collect()
    }
    Ok(match array.data_type() {
        DataType::Int16 => all(array.as_primitive::<Int16Type>(), f64::from),
        DataType::Int32 => all(array.as_primitive::<Int32Type>(), f64::from),
        DataType::Int64 => all(array.as_primitive::<Int64Type>(), |value| value as f64),
        DataType::Float32 => all(array.as_primitive::<Float32Type>(), f64::from),
        DataType::Float64 => all(array.as_primitive::<Float64Type>(), |value| value),
        DataType::Decimal128(_, scale) => {
            let unit = 10_f64.powi((*scale).into());
            all(array.as_primitive::<Decimal128Type>(), |digits| digits as f64 / unit)
        }
        DataType::BinaryView => all(array.as_binary_view(), of_numeric),
        other => bail!(INTERNAL_ERROR, "a coordinate cannot have the layout {other}"),
    })
}

/// Decodes a numeric of any scale: a class, an exponent of 100, and digits. `seine_types::numeric` defines
/// the form.
pub(crate) fn of_numeric(bytes: &[u8]) -> f64 {
    let mut scratch = Vec::new();
    let (sign, flip, body) = match numeric_key(bytes, &mut scratch) {
        [1] => return f64::NEG_INFINITY,
        [2, body @ .., _] => (-1.0, u8::MAX, body),
        [3] => return 0.0,
        [4, body @ ..] => (1.0, 0, body),
        [5] => return f64::INFINITY,
        _ => return f64::NAN,
    };
    let mut body = body.iter().map(|byte| byte ^ flip);
    let exponent = match body.next() {
        Some(0) => return 0.0,
        Some(u8::MAX) | None => return sign * f64::INFINITY,
        Some(biased) => i32::from(biased) - 128,
    };
    let (digits, count) = body.take(SIGNIFICANT_PAIRS).fold((0_u128, 0), |(digits, count), pair| {
        (digits * 100 + u128::from(pair.saturating_sub(1)), count + 1)
    });
    match exponent - count {
        power @ 0.. => sign * digits as f64 * 100_f64.powi(power),
        power => sign * digits as f64 / 100_f64.powi(-power),
    }
}
