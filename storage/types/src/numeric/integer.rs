//! A whole number of any size, which needs no heap while it fits 128 bits.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};

use num_bigint::{BigInt, Sign};
use num_traits::ToPrimitive;

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut i = 1;
    while i < powers.len() {
        powers[i] = powers[i - 1] * 10;
        i += 1;
    }
    powers
};

/// `Big` holds only what `Small` cannot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Integer {
    Small(i128),
    Big(BigInt),
}

impl From<BigInt> for Integer {
    fn from(big: BigInt) -> Self {
        big.to_i128().map_or(Self::Big(big), Self::Small)
    }
}

impl Integer {
    pub(super) fn power_of_ten(exponent: u32) -> Self {
        match POWERS_OF_TEN.get(exponent as usize) {
            Some(&power) => Self::Small(power),
            None => Self::Big(BigInt::from(10).pow(exponent)),
        }
    }

    /// Reads digits in a base of at most 100, the most significant first.
    pub(super) fn from_digits(digits: impl Iterator<Item = u8> + Clone, base: u8) -> Self {
        let step = |sum: i128, digit: u8| sum.checked_mul(base.into())?.checked_add(digit.into());
        digits.clone().try_fold(0, step).map(Self::Small).unwrap_or_else(|| {
            let digits: Vec<u8> = digits.collect();
            BigInt::from_radix_be(Sign::Plus, &digits, base.into()).unwrap_or_default().into()
        })
    }

    pub(super) fn big(&self) -> Cow<'_, BigInt> {
        match self {
            Self::Small(small) => Cow::Owned((*small).into()),
            Self::Big(big) => Cow::Borrowed(big),
        }
    }

    pub(super) fn signum(&self) -> i32 {
        match self {
            Self::Small(small) => small.signum() as i32,
            Self::Big(big) if big.sign() == Sign::Minus => -1,
            Self::Big(_) => 1,
        }
    }

    pub(super) fn abs(&self) -> Self {
        if self.signum() < 0 { -self } else { self.clone() }
    }

    /// Appends this many decimal zeros.
    pub(super) fn shifted(&self, places: u32) -> Self {
        if places == 0 { self.clone() } else { self * &Self::power_of_ten(places) }
    }

    /// Divides towards zero. The divisor must not be zero.
    pub(super) fn div_rem(&self, divisor: &Self) -> (Self, Self) {
        if let (Self::Small(a), Self::Small(b)) = (self, divisor)
            && let Some(quotient) = a.checked_div(*b)
        {
            return (Self::Small(quotient), Self::Small(a - quotient * b));
        }
        let (quotient, remainder) = num_integer::Integer::div_rem(&*self.big(), &*divisor.big());
        (quotient.into(), remainder.into())
    }

    /// Divides to the nearest, with ties away from zero.
    pub(super) fn div_rounded(&self, divisor: &Self) -> Self {
        let (quotient, remainder) = self.div_rem(divisor);
        if (&remainder + &remainder).abs() < divisor.abs() {
            return quotient;
        }
        &quotient + &Self::Small((self.signum() * divisor.signum()).into())
    }

    /// The number of decimal digits; none for zero.
    pub(super) fn length(&self) -> i32 {
        match self {
            Self::Small(small) => small.unsigned_abs().checked_ilog10().map_or(0, |log| log as i32 + 1),
            Self::Big(big) => {
                let at_least = ((big.bits() - 1) as f64 * std::f64::consts::LOG10_2) as u32 + 1;
                at_least as i32 + i32::from(self.abs() >= Self::power_of_ten(at_least))
            }
        }
    }

    /// Lends the decimal digits of the magnitude.
    pub(super) fn with_digits<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Small(small) => match u64::try_from(small.unsigned_abs()) {
                Ok(narrow) => read(itoa::Buffer::new().format(narrow).as_bytes()),
                Err(_) => read(itoa::Buffer::new().format(small.unsigned_abs()).as_bytes()),
            },
            Self::Big(big) => read(big.magnitude().to_string().as_bytes()),
        }
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident, $checked:ident;)+) => {$(
        impl $operator for &Integer {
            type Output = Integer;

            #[inline]
            fn $method(self, other: Self) -> Integer {
                if let (Integer::Small(a), Integer::Small(b)) = (self, other)
                    && let Some(result) = a.$checked(*b)
                {
                    return Integer::Small(result);
                }
                $operator::$method(&*self.big(), &*other.big()).into()
            }
        }
    )+};
}

operators! {
    Add::add, checked_add;
    Sub::sub, checked_sub;
    Mul::mul, checked_mul;
}

impl Neg for &Integer {
    type Output = Integer;

    fn neg(self) -> Integer {
        &Integer::Small(0) - self
    }
}

impl Ord for Integer {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Small(a), Self::Small(b)) => a.cmp(b),
            _ => self.big().cmp(&other.big()),
        }
    }
}

impl PartialOrd for Integer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.big().fmt(f)
    }
}
