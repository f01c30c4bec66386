//! Exact decimal numbers of any size: the arithmetic behind `numeric`.
//!
//! A [`Decimal`] is a whole number and a scale, so 1.50 is 150 at scale 2. Operations choose their
//! result's scale as PostgreSQL does, which decides how many digits a quotient gets. In a column a
//! numeric is either a Decimal128, whose type has the scale, or bytes with a scale of their own (see `stored`).
//! Numbers of ordinary size are computed as a [`ShortDecimal`].

mod approximate;
mod column;
mod integer;
mod short;
mod stored;
mod text;
mod transcendental;

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};

pub use column::{DecimalBuilder, DecimalColumn};
pub use integer::POWERS_OF_TEN;
pub use short::ShortDecimal;
pub(crate) use stored::is_own_numeric_key;
pub use stored::numeric_key;
pub use transcendental::Undefined;

use crate::{Error, Result, bail, err};
use integer::Integer;

/// A result that might overflow a Decimal128 is still given one if that leaves this many digits
/// before the point, which is more than sums of money or of bigints need. Else it gets the free form.
pub const AMPLE_WHOLE_DIGITS: i32 = 26;
const MAX_WHOLE_DIGITS: i32 = 131_072;
const MAX_SCALE: i32 = 16_383;
/// The most fractional digits that an inexact operation computes.
const MAX_INEXACT_SCALE: i32 = 1000;
/// The significant digits that an inexact operation aims for, to be no worse than a float.
const MIN_SIGNIFICANT_DIGITS: i32 = 16;

/// Compares by value. NaN equals itself and is above all else.
#[derive(Clone, Debug)]
pub enum Decimal {
    NegativeInfinity,
    /// The scale is never negative.
    Finite(Integer, i32),
    Infinity,
    NaN,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// With ties away from zero.
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Decimal {
    pub const ZERO: Self = Self::Finite(Integer::Small(0), 0);

    /// `digits / 10^scale`, as a Decimal128 holds it.
    #[inline]
    pub fn new(digits: i128, scale: u8) -> Self {
        Self::Finite(Integer::Small(digits), scale.into())
    }

    /// Takes any scale; a negative one stands for trailing zeros.
    fn scaled(digits: Integer, scale: i32) -> Self {
        if scale < 0 {
            Self::Finite(digits.shifted(scale.unsigned_abs()), 0)
        } else {
            Self::Finite(digits, scale)
        }
    }

    /// An infinity of this sign; NaN for zero.
    fn infinite(sign: i32) -> Self {
        match sign.cmp(&0) {
            Ordering::Less => Self::NegativeInfinity,
            Ordering::Equal => Self::NaN,
            Ordering::Greater => Self::Infinity,
        }
    }

    pub fn is_finite(&self) -> bool {
        matches!(self, Self::Finite(..))
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::NaN)
    }

    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Finite(Integer::Small(0), _))
    }

    /// -1, 0 or 1. NaN gives 0.
    pub fn signum(&self) -> i32 {
        match self {
            Self::NegativeInfinity => -1,
            Self::Finite(digits, _) => digits.signum(),
            Self::Infinity => 1,
            Self::NaN => 0,
        }
    }

    pub fn scale(&self) -> i32 {
        if let Self::Finite(_, scale) = self { *scale } else { 0 }
    }

    /// The digits before the point: 3 for 123.4, and -1 for 0.05.
    pub fn whole_digits(&self) -> i32 {
        match self {
            Self::Finite(digits, scale) if !self.is_zero() => digits.length() - scale,
            _ => 0,
        }
    }

    pub fn abs(&self) -> Self {
        if self.signum() < 0 { -self } else { self.clone() }
    }

    /// The same number without trailing zeros after the point.
    pub fn trimmed(&self) -> Self {
        let Self::Finite(digits, scale) = self else { return self.clone() };
        if self.is_zero() {
            return Self::ZERO;
        }
        let zeros = digits.with_digits(|text| text.iter().rev().take_while(|&&digit| digit == b'0').count());
        self.rescale((scale - zeros as i32).max(0), Rounding::TowardZero)
    }

    pub fn is_whole(&self) -> bool {
        self.is_finite() && self.rescale(0, Rounding::TowardZero) == *self
    }

    /// Rounds to the nearest, with ties away from zero. A negative scale rounds before the point.
    #[inline]
    pub fn round(&self, scale: i32) -> Self {
        self.rescale(scale, Rounding::Nearest)
    }

    #[inline]
    pub fn rescale(&self, scale: i32, rounding: Rounding) -> Self {
        let short = self.to_short().filter(|_| (0..=MAX_SCALE).contains(&scale));
        match short.and_then(|short| short.rescale(scale as u32, rounding)) {
            Some(rescaled) => rescaled.into(),
            None => self.rescale_any(scale, rounding),
        }
    }

    fn rescale_any(&self, scale: i32, rounding: Rounding) -> Self {
        let Self::Finite(digits, own) = self else { return self.clone() };
        let scale = scale.clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE);
        if scale >= *own {
            return Self::Finite(digits.shifted(scale.abs_diff(*own)), scale);
        }
        let unit = Integer::power_of_ten(own.abs_diff(scale));
        if rounding == Rounding::Nearest {
            return Self::scaled(digits.div_rounded(&unit), scale);
        }
        let (quotient, remainder) = digits.div_rem(&unit);
        let step = match rounding {
            Rounding::Down => remainder.signum().min(0),
            Rounding::Up => remainder.signum().max(0),
            Rounding::Nearest | Rounding::TowardZero => 0,
        };
        Self::scaled(&quotient + &Integer::Small(step.into()), scale)
    }

    /// The digits at this scale, rounded to the nearest; `None` unless finite and within 38 digits.
    #[inline]
    pub fn to_fixed(&self, scale: u8) -> Option<i128> {
        match self.round(scale.into()) {
            Self::Finite(Integer::Small(digits), _) if fits_fixed(digits) => Some(digits),
            _ => None,
        }
    }

    /// The nearest whole number, if a `T` holds it.
    pub fn to_integer<T: TryFrom<i128>>(&self) -> Option<T> {
        self.to_fixed(0)?.try_into().ok()
    }

    /// The quotient to at least 16 significant digits.
    pub fn divide(&self, divisor: &Self) -> Result<Self> {
        let scale =
            quotient_scale(self.leading_group(), divisor.leading_group(), self.scale().max(divisor.scale()));
        self.divide_to(divisor, scale, Rounding::Nearest)
    }

    /// The quotient at a scale that is not negative, rounded to the nearest or else toward zero.
    pub fn divide_to(&self, divisor: &Self, scale: i32, rounding: Rounding) -> Result<Self> {
        Ok(match (self, divisor) {
            (Self::NaN, _) | (_, Self::NaN) => Self::NaN,
            _ if divisor.is_zero() => return Err(division_by_zero()),
            (Self::Finite(a, a_scale), Self::Finite(b, b_scale)) => {
                let shift = scale + b_scale - a_scale;
                let a = a.shifted(shift.max(0) as u32);
                let b = b.shifted((-shift).max(0) as u32);
                let quotient =
                    if rounding == Rounding::Nearest { a.div_rounded(&b) } else { a.div_rem(&b).0 };
                Self::Finite(quotient, scale)
            }
            (Self::Finite(..), _) => Self::ZERO,
            (_, Self::Finite(..)) => Self::infinite(self.signum() * divisor.signum()),
            _ => Self::NaN,
        })
    }

    /// The remainder, with the sign of the dividend.
    pub fn remainder(&self, divisor: &Self) -> Result<Self> {
        Ok(match (self, divisor) {
            (Self::NaN, _) | (_, Self::NaN) => Self::NaN,
            _ if divisor.is_zero() => return Err(division_by_zero()),
            (Self::Finite(..), _) => match self.aligned(divisor) {
                Some((a, b, scale)) => Self::Finite(a.div_rem(&b).1, scale),
                None => self.clone(),
            },
            _ => Self::NaN,
        })
    }

    /// The position and value of the first group of four digits, in groups counted from the point.
    fn leading_group(&self) -> (i32, u32) {
        let Self::Finite(digits, _) = self else { return (0, 0) };
        if self.is_zero() {
            return (0, 0);
        }
        let position = self.whole_digits() - 1;
        let leading = digits.with_digits(|text| {
            let group = text.iter().chain(b"000").take(position.rem_euclid(4) as usize + 1);
            group.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'))
        });
        (position.div_euclid(4), leading)
    }

    /// The digits of two finite numbers at one scale.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(Integer, Integer, i32)> {
        let (Self::Finite(a, a_scale), Self::Finite(b, b_scale)) = (self, other) else { return None };
        let scale = *a_scale.max(b_scale);
        Some((a.shifted(scale.abs_diff(*a_scale)), b.shifted(scale.abs_diff(*b_scale)), scale))
    }

    fn rank(&self) -> i32 {
        match self {
            Self::NegativeInfinity => -1,
            Self::Finite(..) => 0,
            Self::Infinity => 1,
            Self::NaN => 2,
        }
    }
}

/// PostgreSQL estimates a quotient's size from the position and value of each operand's leading group of four digits.
#[inline(always)]
fn quotient_scale(dividend: (i32, u32), divisor: (i32, u32), least_scale: i32) -> i32 {
    let weight = dividend.0 - divisor.0 - i32::from(dividend.1 <= divisor.1);
    (MIN_SIGNIFICANT_DIGITS - weight * 4).max(least_scale).min(MAX_INEXACT_SCALE)
}

/// Whether the digits are few enough for a Decimal128.
#[inline]
pub fn fits_fixed(digits: i128) -> bool {
    digits.unsigned_abs() < POWERS_OF_TEN[38] as u128
}

pub fn division_by_zero() -> Error {
    err!(DIVISION_BY_ZERO, "division by zero")
}

fn too_large<T>() -> Result<T> {
    bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
}

impl From<i64> for Decimal {
    fn from(value: i64) -> Self {
        Self::new(value.into(), 0)
    }
}

impl Default for Decimal {
    fn default() -> Self {
        Self::ZERO
    }
}

impl Add for &Decimal {
    type Output = Decimal;

    fn add(self, other: Self) -> Decimal {
        match self.aligned(other) {
            Some((a, b, scale)) => Decimal::Finite(&a + &b, scale),
            None if self.is_nan() || other.is_nan() => Decimal::NaN,
            None => Decimal::infinite(self.rank() + other.rank()),
        }
    }
}

impl Sub for &Decimal {
    type Output = Decimal;

    fn sub(self, other: Self) -> Decimal {
        Add::add(self, &-other)
    }
}

impl Mul for &Decimal {
    type Output = Decimal;

    fn mul(self, other: Self) -> Decimal {
        match (self, other) {
            (Decimal::Finite(a, a_scale), Decimal::Finite(b, b_scale)) => {
                Decimal::Finite(a * b, a_scale + b_scale)
            }
            _ => Decimal::infinite(self.signum() * other.signum()),
        }
    }
}

impl Neg for &Decimal {
    type Output = Decimal;

    fn neg(self) -> Decimal {
        match self {
            Decimal::Finite(digits, scale) => Decimal::Finite(-digits, *scale),
            _ => Decimal::infinite(-self.signum()),
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.aligned(other).map_or_else(|| self.rank().cmp(&other.rank()), |(a, b, _)| a.cmp(&b))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}
