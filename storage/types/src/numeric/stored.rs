//! How a numeric lies in a column: as a Decimal128, or as bytes in one of two forms, which a column may mix.
//!
//! The *packed* form is what arithmetic gives. Its first byte is 128, plus 64 for a negative number, plus the scale.
//! The digits follow as a little-endian integer of up to 11 bytes, so the whole lies within an Arrow view.
//!
//! The *sorted* form is what input gives, and holds any number. It is a key that sorts as the numbers do, and a
//! scale. The key is a class, and for a finite number other than zero, an exponent and digits:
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

use super::short::{shifted, with_sign};
use super::{
    AMPLE_WHOLE_DIGITS, Decimal, Integer, MAX_SCALE, MAX_WHOLE_DIGITS, POWERS_OF_TEN, ShortDecimal, too_large,
};
use crate::{DECIMAL_DIGITS, Error, NumericForm, Result, Type, Value, err};

const NEGATIVE_INFINITY: u8 = 1;
const NEGATIVE: u8 = 2;
const ZERO: u8 = 3;
const POSITIVE: u8 = 4;
const INFINITY: u8 = 5;
const NAN: u8 = 6;
/// This many base-100 digits fit an `i64`.
const MAX_SHORT_PAIRS: usize = 9;
const LONG_EXPONENT_BIAS: i32 = 1 << 23;
const PACKED: u8 = 0x80;
const PACKED_NEGATIVE: u8 = 0x40;
const MAX_PACKED_SCALE: u8 = 0x3F;
const MAX_PACKED_BYTES: usize = 12;
/// A view starts with its value's length.
const LENGTH_BITS: u32 = u32::BITS;

/// Parts the sorted form into its key and, if it shows trailing zeros, its scale. No key ends in a zero.
#[inline]
fn split_sorted(bytes: &[u8]) -> (&[u8], Option<u16>) {
    match bytes {
        [key @ .., high, low, 0] => (key, Some(u16::from_be_bytes([*high, *low]))),
        key => (key, None),
    }
}

#[inline]
pub(crate) fn is_own_numeric_key(bytes: &[u8]) -> bool {
    bytes.first().is_none_or(|first| *first < PACKED) && split_sorted(bytes).1.is_none()
}

/// The key of a numeric in either form. It is built in `scratch` if need be.
#[inline]
pub fn numeric_key<'a>(bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let Some(short) = ShortDecimal::from_packed(bytes) else { return split_sorted(bytes).0 };
    scratch.clear();
    // Only a number of far more digits can fail.
    _ = Decimal::from(short).encode_key(scratch);
    scratch
}

impl ShortDecimal {
    /// The view that holds its packed form, if it has one.
    #[inline(always)]
    pub(super) fn to_view(self) -> Option<u128> {
        let magnitude = self.digits.unsigned_abs();
        let bytes = 1 + (u128::BITS - magnitude.leading_zeros()).div_ceil(u8::BITS);
        let first = PACKED | (u8::from(self.digits < 0) * PACKED_NEGATIVE) | self.scale as u8;
        let fits = bytes as usize <= MAX_PACKED_BYTES && self.scale <= MAX_PACKED_SCALE.into();
        fits.then_some((magnitude << u8::BITS | u128::from(first)) << LENGTH_BITS | u128::from(bytes))
    }

    /// Reads a view that holds the packed form. The view of a longer value has that value's first byte too.
    #[inline(always)]
    pub(super) fn from_view(view: u128) -> Option<Self> {
        let first = (view >> LENGTH_BITS) as u8;
        (first >= PACKED).then(|| Self {
            digits: with_sign(view >> (LENGTH_BITS + u8::BITS), first & PACKED_NEGATIVE != 0),
            scale: (first & MAX_PACKED_SCALE).into(),
        })
    }

    #[inline]
    fn from_packed(bytes: &[u8]) -> Option<Self> {
        if *bytes.first()? < PACKED || bytes.len() > MAX_PACKED_BYTES {
            return None;
        }
        Self::from_view(
            bytes.iter().rfold(0, |view, &byte| view << u8::BITS | u128::from(byte)) << LENGTH_BITS,
        )
    }

    /// Reads the packed form, or the sorted form of a number of up to 18 digits.
    #[inline]
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        if let Some(packed) = Self::from_packed(bytes) {
            return Some(packed);
        }
        let (key, shown_scale) = split_sorted(bytes);
        let (flip, exponent, pairs) = match key {
            [ZERO] => return Some(Self { digits: 0, scale: shown_scale.unwrap_or(0).into() }),
            [POSITIVE, exponent @ 1..=254, pairs @ ..] => (0, exponent, pairs),
            [NEGATIVE, exponent @ 1..=254, pairs @ .., 255] => (255, exponent, pairs),
            _ => return None,
        };
        if pairs.len() > MAX_SHORT_PAIRS {
            return None;
        }
        let mut digits =
            pairs.iter().fold(0, |sum, byte| sum * 100 + u64::from((byte ^ flip).wrapping_sub(1)));
        let mut scale = (pairs.len() as i32 - (i32::from(exponent ^ flip) - 128)) * 2;
        if scale > 0 && digits % 10 == 0 {
            digits /= 10;
            scale -= 1;
        }
        let shown_scale = shown_scale.map_or(scale.max(0), i32::from);
        let digits = shifted(with_sign(digits.into(), flip != 0), u32::try_from(shown_scale - scale).ok()?)?;
        Some(Self { digits, scale: shown_scale as u32 })
    }
}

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
        if let Some(short) = ShortDecimal::decode(bytes) {
            return Ok(short.into());
        }
        match split_sorted(bytes) {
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
    pub(super) fn fit_fixed(&self, form: NumericForm, scale: u8) -> Result<i128> {
        let fits = |digits: &i128| digits.unsigned_abs() < digits_limit(form);
        self.to_fixed(scale).filter(fits).ok_or_else(|| self.misfit(form))
    }

    pub(super) fn fit_bytes(&self, form: NumericForm, out: &mut Vec<u8>) -> Result<()> {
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

/// The digits of a form that has a fixed scale are below this in magnitude.
#[inline]
pub(super) fn digits_limit(form: NumericForm) -> u128 {
    match form {
        NumericForm::Declared { precision, .. } => POWERS_OF_TEN[usize::from(precision)] as u128,
        _ => POWERS_OF_TEN[usize::from(DECIMAL_DIGITS)] as u128,
    }
}

pub(super) fn form_of(ty: &Type) -> NumericForm {
    if let Type::Numeric(form) = ty { *form } else { NumericForm::Free }
}

fn malformed() -> Error {
    err!(DATA_CORRUPTED, "a stored numeric is malformed")
}
