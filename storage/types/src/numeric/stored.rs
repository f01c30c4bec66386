//! How a numeric lies in a column: as a Decimal128, or as a key that sorts as the numbers do and a scale.
//!
//! The key is a class, and for a finite number other than zero, an exponent and digits:
//!
//! | Part | Bytes |
//! |---|---|
//! | class | 1 -Infinity, 2 negative, 3 zero, 4 positive, 5 Infinity, 6 NaN |
//! | exponent | `e + 128` if `e` is within ±126; else 0 (below) or 255 (above), then `e + 2^23` in three |
//! | digits | `d + 1` for each base-100 digit of 0.ddd × 100^e, with no leading or trailing zero |
//!
//! A negative number has its exponent and digits inverted and ends in 255, so that of two with the
//! same start the shorter is the greater. Equal numbers have equal keys.
//!
//! A number that shows trailing zeros, such as 1.50, has its scale after the key: two bytes and a zero.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, Decimal128Builder};
use arrow::datatypes::{DataType, Decimal128Type};

use super::{AMPLE_WHOLE_DIGITS, Decimal, Integer, MAX_SCALE, MAX_WHOLE_DIGITS, POWERS_OF_TEN, too_large};
use crate::{DECIMAL_DIGITS, Error, NumericForm, Result, Type, Value, err, split_numeric};

const NEGATIVE_INFINITY: u8 = 1;
const NEGATIVE: u8 = 2;
const ZERO: u8 = 3;
const POSITIVE: u8 = 4;
const INFINITY: u8 = 5;
const NAN: u8 = 6;
/// This many base-100 digits fit an `i64`.
const MAX_SHORT_PAIRS: usize = 9;
const LONG_EXPONENT_BIAS: i32 = 1 << 23;

impl Decimal {
    /// Appends the key, and the scale unless the key implies it.
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        let (Self::Finite(digits, _), scale @ 1..) = (self, self.scale()) else {
            return self.encode_key(out);
        };
        if scale > MAX_SCALE {
            return self.round(MAX_SCALE).encode(out);
        }
        self.encode_key(out)?;
        let ends_in_zero = match digits {
            Integer::Small(digits) if let Ok(short) = i64::try_from(*digits) => short % 10 == 0,
            _ => digits.with_digits(|text| text.ends_with(b"0")),
        };
        if ends_in_zero {
            out.extend((scale as u16).to_be_bytes().into_iter().chain([0]));
        }
        Ok(())
    }

    fn encode_key(&self, out: &mut Vec<u8>) -> Result<()> {
        let (digits, scale) = match self {
            Self::Finite(digits, scale) if !self.is_zero() => (digits, *scale),
            _ => {
                out.push([NEGATIVE_INFINITY, ZERO, INFINITY, NAN][(self.rank() + 1) as usize]);
                return Ok(());
            }
        };
        let negative = digits.signum() < 0;
        out.push(if negative { NEGATIVE } else { POSITIVE });
        let start = out.len();
        digits.with_digits(|text| {
            let whole = text.len() as i32 - scale;
            if whole > MAX_WHOLE_DIGITS {
                return too_large();
            }
            match (whole + 1).div_euclid(2) {
                exponent @ -126..=126 => out.push((exponent + 128) as u8),
                exponent => {
                    out.push(if exponent < 0 { 0 } else { 255 });
                    out.extend_from_slice(&(exponent + LONG_EXPONENT_BIAS).to_be_bytes()[1..]);
                }
            }
            let significant = text.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
            let (lone, pairs) = text[..significant].split_at(whole.rem_euclid(2) as usize);
            out.extend(lone.iter().map(|digit| digit - b'0' + 1));
            out.extend(
                pairs.chunks(2).map(|pair| (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |d| d - b'0') + 1),
            );
            Ok(())
        })?;
        if negative {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
            out.push(255);
        }
        Ok(())
    }

    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        match split_numeric(bytes) {
            (key, None) => Self::decode_key(key),
            (key, Some(scale)) => Ok(Self::decode_key(key)?.round(scale.into())),
        }
    }

    fn decode_key(bytes: &[u8]) -> Result<Self> {
        let (flip, body) = match bytes {
            [NEGATIVE_INFINITY] => return Ok(Self::NegativeInfinity),
            [ZERO] => return Ok(Self::ZERO),
            [INFINITY] => return Ok(Self::Infinity),
            [NAN] => return Ok(Self::NaN),
            [POSITIVE, body @ ..] => (0, body),
            [NEGATIVE, body @ .., 255] => (255, body),
            _ => return Err(malformed()),
        };
        let (exponent, pairs) = match body {
            [0 | 255, a, b, c, pairs @ ..] => {
                (i32::from_be_bytes([0, a ^ flip, b ^ flip, c ^ flip]) - LONG_EXPONENT_BIAS, pairs)
            }
            [short, pairs @ ..] => (i32::from(short ^ flip) - 128, pairs),
            [] => return Err(malformed()),
        };
        let pairs = pairs.iter().map(|byte| (byte ^ flip).wrapping_sub(1));
        let last = pairs.clone().next_back().ok_or_else(malformed)?;
        let mut scale = (pairs.len() as i32 - exponent) * 2;
        if pairs.len() <= MAX_SHORT_PAIRS {
            let mut digits = pairs.fold(0, |sum, pair| sum * 100 + i64::from(pair));
            if scale > 0 && last % 10 == 0 {
                (digits, scale) = (digits / 10, scale - 1);
            }
            return Ok(Self::scaled(Integer::Small(if flip == 0 { digits } else { -digits }.into()), scale));
        }
        let mut digits = Integer::from_digits(pairs, 100);
        if scale > 0 && last % 10 == 0 {
            (digits, scale) = (digits.div_rem(&Integer::Small(10)).0, scale - 1);
        }
        Ok(Self::scaled(if flip == 0 { digits } else { -&digits }, scale))
    }

    /// Reads a value of a numeric type of any form, or of an integer type.
    pub fn from_value(value: &Value, ty: &Type) -> Result<Self> {
        match (value, form_of(ty).fixed_scale()) {
            (Value::Int(integer), _) => Ok((*integer).into()),
            (Value::Decimal(digits), Some(scale)) => Ok(Self::new(*digits, scale)),
            (Value::Bytes(bytes), _) => Self::decode(bytes),
            _ => Err(malformed()),
        }
    }

    /// The value of a numeric type, rounded to its scale. It is an error if it does not fit.
    pub fn to_value(&self, ty: &Type) -> Result<Value> {
        let form = form_of(ty);
        if let Some(scale) = form.fixed_scale() {
            return self.fit_fixed(form, scale).map(Value::Decimal);
        }
        let mut bytes = Vec::new();
        self.fit_bytes(form, &mut bytes)?;
        Ok(bytes.into())
    }

    /// The quickest type that holds this number with all its digits.
    pub fn own_type(&self) -> Type {
        match u8::try_from(self.scale()) {
            Ok(scale)
                if scale <= DECIMAL_DIGITS
                    && self.whole_digits() <= AMPLE_WHOLE_DIGITS
                    && self.to_fixed(scale).is_some() =>
            {
                Type::Numeric(NumericForm::Scaled(scale))
            }
            _ => Type::NUMERIC,
        }
    }

    #[inline]
    fn fit_fixed(&self, form: NumericForm, scale: u8) -> Result<i128> {
        let limit = match form {
            NumericForm::Declared { precision, .. } => POWERS_OF_TEN[usize::from(precision)],
            _ => POWERS_OF_TEN[usize::from(DECIMAL_DIGITS)],
        };
        self.to_fixed(scale).filter(|digits| digits.abs() < limit).ok_or_else(|| self.misfit(form))
    }

    fn fit_bytes(&self, form: NumericForm, out: &mut Vec<u8>) -> Result<()> {
        let NumericForm::Declared { precision, scale } = form else { return self.encode(out) };
        let rounded = self.round(scale.into());
        let too_long = !rounded.is_zero() && rounded.whole_digits() > i32::from(precision) - i32::from(scale);
        if !self.is_nan() && (too_long || !self.is_finite()) {
            return Err(self.misfit(form));
        }
        rounded.encode(out)
    }

    #[cold]
    fn misfit(&self, form: NumericForm) -> Error {
        let overflow = err!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow");
        match form {
            _ if self.is_nan() => err!(FEATURE_NOT_SUPPORTED, "a numeric with a fixed scale cannot hold NaN")
                .hint("Use numeric without a precision, or double precision."),
            NumericForm::Declared { precision, scale } => {
                let limit = match i32::from(precision) - i32::from(scale) {
                    _ if !self.is_finite() => "cannot hold an infinite value".to_owned(),
                    0 => "must round to an absolute value less than 1".to_owned(),
                    digits => format!("must round to an absolute value less than 10^{digits}"),
                };
                overflow.detail(format!("A field with precision {precision}, scale {scale} {limit}."))
            }
            _ => overflow
                .detail(format!("A result with a fixed scale holds at most {DECIMAL_DIGITS} digits."))
                .hint("Cast an operand to numeric without a precision."),
        }
    }
}

fn form_of(ty: &Type) -> NumericForm {
    if let Type::Numeric(form) = ty { *form } else { NumericForm::Free }
}

fn malformed() -> Error {
    err!(DATA_CORRUPTED, "a stored numeric is malformed")
}

/// A numeric column in either layout.
pub enum DecimalColumn<'a> {
    Fixed(&'a [i128], u8),
    Free(&'a BinaryViewArray),
}

impl<'a> DecimalColumn<'a> {
    pub fn new(array: &'a ArrayRef) -> Self {
        match array.data_type() {
            DataType::Decimal128(_, scale) => {
                Self::Fixed(array.as_primitive::<Decimal128Type>().values(), *scale as u8)
            }
            _ => Self::Free(array.as_binary_view()),
        }
    }

    /// The row must not be NULL.
    #[inline]
    pub fn value(&self, row: usize) -> Result<Decimal> {
        match self {
            Self::Fixed(digits, scale) => Ok(Decimal::new(digits[row], *scale)),
            Self::Free(array) => Decimal::decode(array.value(row)),
        }
    }
}

/// Builds a column of a numeric type, rounding each value and checking that it fits.
pub struct DecimalBuilder {
    form: NumericForm,
    values: Values,
}

enum Values {
    Fixed { digits: Decimal128Builder, scale: u8 },
    Free { views: BinaryViewBuilder, scratch: Vec<u8> },
}

impl DecimalBuilder {
    pub fn new(ty: &Type, rows: usize) -> Self {
        let form = form_of(ty);
        let values = match form.fixed_scale() {
            Some(scale) => Values::Fixed {
                digits: Decimal128Builder::with_capacity(rows).with_data_type(ty.layout()),
                scale,
            },
            None => Values::Free { views: BinaryViewBuilder::with_capacity(rows), scratch: Vec::new() },
        };
        Self { form, values }
    }

    #[inline]
    pub fn push(&mut self, number: &Decimal) -> Result<()> {
        match &mut self.values {
            Values::Fixed { digits, scale } => digits.append_value(number.fit_fixed(self.form, *scale)?),
            Values::Free { views, scratch } => {
                scratch.clear();
                number.fit_bytes(self.form, scratch)?;
                views.append_value(scratch);
            }
        }
        Ok(())
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Fixed { digits, .. } => digits.append_null(),
            Values::Free { views, .. } => views.append_null(),
        }
    }

    /// Takes the rows so far, and starts again.
    pub fn finish(&mut self) -> ArrayRef {
        match &mut self.values {
            Values::Fixed { digits, .. } => Arc::new(digits.finish()),
            Values::Free { views, .. } => Arc::new(views.finish()),
        }
    }
}
