//! Roots, logarithms and powers of exact decimals.
//!
//! Each estimates its result's size, picks the scale that gives it 16 significant digits as
//! PostgreSQL would, and computes with guard digits beyond that scale before it rounds.

use std::f64::consts::{LN_10, LOG10_E};

use super::{
    Decimal, Integer, MAX_INEXACT_SCALE, MAX_WHOLE_DIGITS, MIN_SIGNIFICANT_DIGITS, Rounding,
    division_by_zero, too_large,
};
use crate::{Error, Result, err};

const GUARD_DIGITS: i32 = 20;
/// `exp` of a greater number is refused.
const MAX_EXPONENT: f64 = 6000.0;

/// Arguments for which a function has no value, whether they are floats or numerics.
pub enum Undefined {
    RootOfNegative,
    LogarithmOfZero,
    LogarithmOfNegative,
    ZeroToNegative,
    NegativeToFraction,
}

impl From<Undefined> for Error {
    fn from(undefined: Undefined) -> Self {
        let power = |message: &str| err!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "{message}");
        let logarithm = |of: &str| err!(INVALID_ARGUMENT_FOR_LOG, "cannot take logarithm of {of}");
        match undefined {
            Undefined::RootOfNegative => power("cannot take square root of a negative number"),
            Undefined::LogarithmOfZero => logarithm("zero"),
            Undefined::LogarithmOfNegative => logarithm("a negative number"),
            Undefined::ZeroToNegative => power("zero raised to a negative power is undefined"),
            Undefined::NegativeToFraction => {
                power("a negative number raised to a non-integer power yields a complex result")
            }
        }
    }
}

const ONE: Decimal = Decimal::Finite(Integer::Small(1), 0);

/// The scale for a result whose first digit is at this power of ten.
fn result_scale(magnitude: i32, operands: &[&Decimal]) -> i32 {
    let scales = operands.iter().map(|operand| operand.scale());
    scales.fold(MIN_SIGNIFICANT_DIGITS - magnitude, i32::max).min(MAX_INEXACT_SCALE)
}

impl Decimal {
    pub fn sqrt(&self) -> Result<Self> {
        self.sqrt_to(result_scale(self.leading_group().0 * 2 + 1, &[self]))
    }

    /// The square root at this scale.
    pub fn sqrt_to(&self, scale: i32) -> Result<Self> {
        if self.signum() < 0 {
            return Err(Undefined::RootOfNegative.into());
        }
        let Self::Finite(digits, own) = self else { return Ok(self.clone()) };
        let working = (scale + 1).max((own + 1) / 2);
        let root = digits.shifted((working * 2 - own) as u32).big().sqrt();
        Ok(Self::Finite(root.into(), working).round(scale))
    }

    pub fn exp(&self) -> Result<Self> {
        match self {
            Self::NegativeInfinity => Ok(Self::ZERO),
            Self::Finite(..) => self.exp_to(result_scale(self.exp_magnitude(), &[self])),
            _ => Ok(self.clone()),
        }
    }

    fn exp_magnitude(&self) -> i32 {
        (self.to_f64().clamp(-MAX_EXPONENT, MAX_EXPONENT) * LOG10_E) as i32
    }

    /// Halves the argument until a short series will do, and squares the sum as many times.
    fn exp_to(&self, scale: i32) -> Result<Self> {
        let estimate = self.to_f64();
        if estimate.abs() >= MAX_EXPONENT {
            return if estimate > 0.0 { too_large() } else { Ok(Self::ZERO.round(scale)) };
        }
        let working = scale + self.exp_magnitude().max(0) + GUARD_DIGITS;
        let halvings = (estimate.abs() * 100.0).max(1.0).log2().ceil() as u32;
        let small = self.abs().quotient(&(1_i64 << halvings).into(), working)?;
        let mut sum = ONE;
        let mut term = ONE;
        let mut count = 0;
        while !term.is_zero() {
            count += 1;
            term = (&term * &small).quotient(&count.into(), working)?;
            sum = &sum + &term;
        }
        let power = (0..halvings).fold(sum, |power, _| (&power * &power).round(working));
        if estimate < 0.0 { ONE.quotient(&power, scale) } else { Ok(power.round(scale)) }
    }

    fn quotient(&self, divisor: &Self, scale: i32) -> Result<Self> {
        self.divide_to(divisor, scale, Rounding::Nearest)
    }

    fn require_positive(&self) -> Result<()> {
        match self.signum() {
            ..0 => Err(Undefined::LogarithmOfNegative.into()),
            _ if self.is_zero() => Err(Undefined::LogarithmOfZero.into()),
            _ => Ok(()),
        }
    }

    /// A finite number other than zero as `m × 10^e`, with one digit before `m`'s point.
    fn scientific(&self) -> (Self, i32) {
        let exponent = self.whole_digits() - 1;
        match self {
            Self::Finite(digits, scale) => (Self::scaled(digits.clone(), scale + exponent), exponent),
            _ => (self.clone(), 0),
        }
    }

    /// The logarithm of the magnitude as a float, though the number may be beyond a float's range.
    fn rough_ln(&self) -> f64 {
        let (mantissa, exponent) = self.scientific();
        mantissa.to_f64().abs().ln() + f64::from(exponent) * LN_10
    }

    /// About where the logarithm's first digit is.
    fn ln_magnitude(&self) -> i32 {
        match self - &ONE {
            excess if excess.is_zero() => 0,
            excess if excess.abs() <= Self::new(1, 1) => excess.whole_digits() - 1,
            _ => self.rough_ln().abs().log10() as i32,
        }
    }

    pub fn ln(&self) -> Result<Self> {
        self.require_positive()?;
        if self.is_finite() {
            self.ln_to(result_scale(self.ln_magnitude(), &[self]))
        } else {
            Ok(self.clone())
        }
    }

    fn ln_to(&self, scale: i32) -> Result<Self> {
        let (mantissa, exponent) = self.scientific();
        let working = scale + GUARD_DIGITS;
        let mut sum = mantissa.ln_of_small(working)?;
        if exponent != 0 {
            sum = &sum + &(&Self::from(10).ln_of_small(working)? * &i64::from(exponent).into());
        }
        Ok(sum.round(scale))
    }

    /// Takes roots until the number is near 1, where the series of `2 atanh((x - 1) / (x + 1))` is short.
    fn ln_of_small(&self, scale: i32) -> Result<Self> {
        const ROOTS: u32 = 5;
        let near_one = (0..ROOTS).try_fold(self.clone(), |number, _| number.sqrt_to(scale))?;
        let mut power = (&near_one - &ONE).quotient(&(&near_one + &ONE), scale)?;
        let square = (&power * &power).round(scale);
        let mut sum = Self::ZERO;
        let mut odd = 1;
        while !power.is_zero() {
            sum = &sum + &power.quotient(&odd.into(), scale)?;
            (power, odd) = ((&power * &square).round(scale), odd + 2);
        }
        Ok(&sum * &(2_i64 << ROOTS).into())
    }

    pub fn log(&self, base: &Self) -> Result<Self> {
        if self.is_nan() || base.is_nan() {
            return Ok(Self::NaN);
        }
        base.require_positive().and(self.require_positive())?;
        match (self.is_finite(), base.is_finite()) {
            (false, false) => return Ok(Self::NaN),
            (false, true) => return Ok(Self::Infinity),
            (true, false) => return Ok(Self::ZERO),
            (true, true) if *base == ONE => return Err(division_by_zero()),
            (true, true) => {}
        }
        let own = self.ln_magnitude();
        let of_base = base.ln_magnitude();
        let scale = result_scale(own - of_base, &[self, base]);
        let working = scale + own.max(0) - 2 * of_base.min(0) + GUARD_DIGITS;
        self.ln_to(working)?.quotient(&base.ln_to(working)?, scale)
    }

    pub fn power(&self, exponent: &Self) -> Result<Self> {
        let are_finite = self.is_finite() && exponent.is_finite();
        if !are_finite && (*self == ONE || exponent.is_zero()) {
            return Ok(ONE);
        }
        if exponent.is_zero() {
            return Ok(ONE.round(result_scale(0, &[self])));
        }
        if self.is_nan() || exponent.is_nan() {
            return Ok(Self::NaN);
        }
        if self.is_zero() {
            return if exponent.signum() < 0 {
                Err(Undefined::ZeroToNegative.into())
            } else if are_finite && exponent.is_whole() {
                Ok(Self::ZERO.round(result_scale(0, &[self])))
            } else {
                Ok(Self::ZERO.round(if are_finite { MIN_SIGNIFICANT_DIGITS } else { 0 }))
            };
        }
        if self.signum() < 0 && exponent.is_finite() && !exponent.is_whole() {
            return Err(Undefined::NegativeToFraction.into());
        }
        let base = self.abs();
        let magnitude = if base == ONE && !are_finite {
            ONE
        } else if !base.is_finite() || !exponent.is_finite() {
            if (base > ONE) == (exponent.signum() > 0) { Self::Infinity } else { Self::ZERO }
        } else if let Some(whole) = exponent.to_integer().filter(|_| exponent.is_whole()) {
            base.whole_power(whole)?
        } else {
            let rough = &base.ln_to(GUARD_DIGITS - base.ln_magnitude().min(0))? * exponent;
            let scale = result_scale(rough.exp_magnitude(), &[self, exponent]);
            let working =
                scale + rough.exp_magnitude().max(0) + exponent.whole_digits().clamp(0, MAX_INEXACT_SCALE);
            (&base.ln_to(working + GUARD_DIGITS)? * exponent).exp_to(scale)?
        };
        let is_odd = exponent.remainder(&2.into())?.abs() == ONE;
        Ok(if self.signum() < 0 && is_odd { -&magnitude } else { magnitude })
    }

    /// Squares and multiplies a positive number, keeping only the digits that bear on the result.
    fn whole_power(&self, exponent: i32) -> Result<Self> {
        let scale = result_scale(0, &[self]);
        let magnitude = self.rough_ln() * LOG10_E * f64::from(exponent);
        if magnitude > MAX_WHOLE_DIGITS.into() {
            return too_large();
        }
        if magnitude + 2.0 < -f64::from(scale) {
            return Ok(Self::ZERO.round(scale));
        }
        let digits = scale + magnitude.max(0.0) as i32 + GUARD_DIGITS;
        let shortened = |number: Self| number.round(number.scale().min(digits - number.whole_digits()));
        let power = (0..=exponent.unsigned_abs().ilog2()).rev().fold(ONE, |power, bit| {
            let square = shortened(&power * &power);
            if exponent.unsigned_abs() >> bit & 1 == 1 { shortened(&square * self) } else { square }
        });
        if exponent < 0 { ONE.quotient(&power, scale) } else { Ok(power.round(scale)) }
    }
}
