//! Decimals of up to 38 digits, in registers: the fast path of every numeric operation.
//!
//! Each operation gives exactly what [`Decimal`] gives, or `None` if the result is too long or is an error. The
//! caller then asks `Decimal`. Numbers of up to 18 digits use 64-bit instructions.

use serde::{Deserialize, Serialize};

use super::{Decimal, Integer, POWERS_OF_TEN, Rounding, quotient_scale};

const MAX_DIGITS: u32 = 38;

/// `digits / 10^scale`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ShortDecimal {
    pub digits: i128,
    pub scale: u32,
}

impl Decimal {
    #[inline]
    pub fn to_short(&self) -> Option<ShortDecimal> {
        match *self {
            Self::Finite(Integer::Small(digits), scale) => Some(ShortDecimal { digits, scale: scale as u32 }),
            _ => None,
        }
    }
}

impl From<ShortDecimal> for Decimal {
    #[inline]
    fn from(short: ShortDecimal) -> Self {
        Self::Finite(Integer::Small(short.digits), short.scale as i32)
    }
}

impl From<i64> for ShortDecimal {
    #[inline]
    fn from(value: i64) -> Self {
        Self { digits: value.into(), scale: 0 }
    }
}

#[inline(always)]
fn power_of_ten(exponent: u32) -> Option<u128> {
    POWERS_OF_TEN.get(exponent as usize).map(|&power| power as u128)
}

/// Appends zeros, if the result has at most 38 digits.
#[inline(always)]
pub(super) fn shifted(digits: i128, places: u32) -> Option<i128> {
    let limit = power_of_ten(MAX_DIGITS.checked_sub(places)?)?;
    (digits.unsigned_abs() < limit).then(|| digits.wrapping_mul(POWERS_OF_TEN[places as usize]))
}

/// The divisor must not be zero.
#[inline(always)]
fn div_rem(dividend: u128, divisor: u128) -> (u128, u128) {
    let quotient = match (dividend | divisor) >> u64::BITS {
        0 => (dividend as u64 / divisor as u64).into(),
        _ => dividend / divisor,
    };
    (quotient, dividend - quotient * divisor)
}

/// The quotient of two magnitudes, rounded and given a sign.
#[inline(always)]
fn rounded_quotient(dividend: u128, divisor: u128, is_negative: bool, rounding: Rounding) -> i128 {
    let (quotient, remainder) = div_rem(dividend, divisor);
    let moves_from_zero = match rounding {
        Rounding::Nearest => remainder >= divisor - remainder,
        Rounding::TowardZero => false,
        Rounding::Down => is_negative & (remainder != 0),
        Rounding::Up => !is_negative & (remainder != 0),
    };
    with_sign(quotient + u128::from(moves_from_zero), is_negative)
}

#[inline(always)]
pub(super) fn with_sign(magnitude: u128, is_negative: bool) -> i128 {
    let sign = -i128::from(is_negative);
    (magnitude as i128 ^ sign).wrapping_sub(sign)
}

/// The number of decimal digits; none for zero.
#[inline(always)]
fn length(magnitude: u128) -> u32 {
    // 1233 / 4096 is just under log10(2).
    let at_least = ((u128::BITS - magnitude.leading_zeros()) * 1233) >> 12;
    at_least + u32::from(magnitude >= POWERS_OF_TEN[at_least as usize] as u128)
}

impl ShortDecimal {
    /// The digits before the point of a number other than zero: 3 for 123.4, and -1 for 0.05.
    #[inline(always)]
    pub(super) fn whole_digits(self) -> i32 {
        length(self.digits.unsigned_abs()) as i32 - self.scale as i32
    }

    #[inline(always)]
    pub fn negated(self) -> Option<Self> {
        Some(Self { digits: self.digits.checked_neg()?, ..self })
    }

    #[inline(always)]
    pub fn abs(self) -> Option<Self> {
        Some(Self { digits: self.digits.checked_abs()?, ..self })
    }

    #[inline(always)]
    pub fn rescale(self, scale: u32, rounding: Rounding) -> Option<Self> {
        let digits = match scale.checked_sub(self.scale) {
            Some(places) => shifted(self.digits, places)?,
            None => {
                let unit = power_of_ten(self.scale - scale)?;
                rounded_quotient(self.digits.unsigned_abs(), unit, self.digits < 0, rounding)
            }
        };
        Some(Self { digits, scale })
    }

    /// The same number without trailing zeros after the point.
    #[inline]
    pub fn trimmed(self) -> Option<Self> {
        let mut digits = i64::try_from(self.digits).ok()?;
        let mut scale = self.scale;
        while scale > 0 && digits % 10 == 0 {
            digits /= 10;
            scale -= 1;
        }
        Some(Self { digits: digits.into(), scale })
    }

    /// The digits of both at one scale.
    #[inline(always)]
    fn aligned(self, other: Self) -> Option<(i128, i128, u32)> {
        let scale = self.scale.max(other.scale);
        Some((shifted(self.digits, scale - self.scale)?, shifted(other.digits, scale - other.scale)?, scale))
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Option<Self> {
        let (a, b, scale) = if self.scale >= other.scale {
            (self.digits, shifted(other.digits, self.scale - other.scale)?, self.scale)
        } else {
            self.aligned(other)?
        };
        Some(Self { digits: a.checked_add(b)?, scale })
    }

    #[inline(always)]
    pub fn times(self, other: Self) -> Option<Self> {
        let digits = match (i64::try_from(self.digits), i64::try_from(other.digits)) {
            (Ok(a), Ok(b)) => i128::from(a) * i128::from(b),
            _ => self.digits.checked_mul(other.digits)?,
        };
        Some(Self { digits, scale: self.scale + other.scale })
    }

    /// See [`Decimal::divide`].
    #[inline(always)]
    pub fn divide(self, divisor: Self) -> Option<Self> {
        let least_scale = self.scale.max(divisor.scale) as i32;
        let scale = quotient_scale(self.leading_group(), divisor.leading_group(), least_scale);
        self.divide_to(divisor, scale as u32, Rounding::Nearest)
    }

    #[inline(always)]
    pub fn divide_to(self, divisor: Self, scale: u32, rounding: Rounding) -> Option<Self> {
        let (dividend, by) = match (scale + divisor.scale).checked_sub(self.scale) {
            Some(places) => (shifted(self.digits, places)?, divisor.digits),
            None => (shifted(self.digits, 0)?, shifted(divisor.digits, self.scale - scale - divisor.scale)?),
        };
        let is_negative = (dividend ^ by) < 0;
        let quotient = || rounded_quotient(dividend.unsigned_abs(), by.unsigned_abs(), is_negative, rounding);
        (by != 0).then(|| Self { digits: quotient(), scale })
    }

    #[inline(always)]
    pub fn remainder(self, divisor: Self) -> Option<Self> {
        let (a, b, scale) = self.aligned(divisor)?;
        (b != 0)
            .then(|| Self { digits: with_sign(div_rem(a.unsigned_abs(), b.unsigned_abs()).1, a < 0), scale })
    }

    /// The position and value of the first group of four digits, in groups counted from the point.
    #[inline(always)]
    pub(super) fn leading_group(self) -> (i32, u32) {
        if self.digits == 0 {
            return (0, 0);
        }
        let magnitude = self.digits.unsigned_abs();
        let weight = (self.whole_digits() - 1) >> 2;
        let digits_after = self.scale as i32 + 4 * weight;
        // The group may lack up to three digits. Adding them first spares a branch that is hard to predict.
        let leading = match digits_after {
            ..12 => (magnitude as u64 * 1000 / POWERS_OF_TEN[(digits_after + 3) as usize] as u64).into(),
            _ => magnitude / POWERS_OF_TEN[digits_after as usize] as u128,
        };
        (weight, leading as u32)
    }

    /// A float rounded to at most 15 significant digits, with any zeros at the end kept.
    #[inline]
    pub fn from_float(value: f64, significant_digits: u32) -> Option<Self> {
        const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
        if !(1e-9..1e15).contains(&value.abs()) {
            return (value == 0.0).then(Self::default);
        }
        let exponent = (value.abs().to_bits() >> FRACTION_BITS) as i32 - (f64::MAX_EXP - 1);
        let mantissa = value.to_bits() & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS;
        // The value times 10^scale is exactly `product / 2^shift`.
        let at_scale = |scale: u32| {
            let product = u128::from(mantissa) * u128::from((POWERS_OF_TEN[scale as usize] >> scale) as u64);
            (product, (FRACTION_BITS as i32 - exponent - scale as i32) as u32)
        };
        // The first digit is at this power of ten, or at the next.
        let magnitude = (exponent * 1233) >> 12;
        let mut scale = u32::try_from(significant_digits as i32 - 1 - magnitude).ok()?;
        let (product, shift) = at_scale(scale);
        scale = scale.checked_sub(u32::from(product >> shift >= power_of_ten(significant_digits)?))?;
        let (product, shift) = at_scale(scale);
        let is_odd = product >> shift & 1;
        let half_to_even = (product + (1 << (shift - 1)) - 1 + is_odd) >> shift;
        Some(Self { digits: with_sign(half_to_even, value < 0.0), scale })
    }
}
