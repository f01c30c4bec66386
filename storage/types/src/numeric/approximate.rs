//! Roots, logarithms and powers of short decimals, without long arithmetic.
//!
//! Each is computed to about 24 digits, with a bound on its error. If that leaves no doubt of how the result
//! rounds, it is the one that `transcendental` gives; else there is none (Ziv's strategy, 1991).
//!
//! Logarithms are fixed-point numbers, found by table-driven range reduction (Tang, 1990). Every other result is a
//! float's estimate, corrected by its residual.

use std::f64::consts::LOG10_E;

use super::short::{shifted, with_sign};
use super::{MIN_SIGNIFICANT_DIGITS, POWERS_OF_TEN, Rounding, ShortDecimal};

/// A number below 128 in magnitude, with this many bits after the point.
type Fixed = i128;
const FRACTION_BITS: u32 = 120;
const ONE: Fixed = 1 << FRACTION_BITS;
/// Above the absolute error of a logarithm.
const LN_ERROR: f64 = 1.0 / two_to(79);
/// An estimate is a multiple of `2^COARSE_BITS`, so that 64 bits hold it.
const COARSE_BITS: u32 = 12;
const MAX_ESTIMATE: f64 = two_to(74);
const MAX_SCALE: u32 = 26;
/// Greater whole powers are not multiplied out.
const MAX_EXACT_EXPONENT: i128 = 64;

const LN_2: Fixed = ln_of_ratio(2, 1);
const LN_10: Fixed = 3 * LN_2 + ln_of_ratio(5, 4);
static COARSE_STEPS: [Reduction; 256] = reductions(8, 10);
static FINE_STEPS: [Reduction; 512] = reductions(16, 20);

#[inline(always)]
const fn two_to(exponent: u32) -> f64 {
    f64::from_bits((f64::MAX_EXP as u64 - 1 + exponent as u64) << (f64::MANTISSA_DIGITS - 1))
}

/// `ln(a / b)` for small integers with `a >= b`, by the series of `2 atanh((a - b) / (a + b))`.
const fn ln_of_ratio(a: i128, b: i128) -> Fixed {
    let mut power = ONE / (a + b) * (a - b);
    let mut sum = 0;
    let mut odd = 1;
    while power > 0 {
        sum += power / odd;
        power = power / (a + b) * (a - b) / (a + b) * (a - b);
        odd += 2;
    }
    2 * sum
}

/// A multiplier that takes a number nearer to 1, and what that takes from its logarithm.
#[derive(Clone, Copy)]
struct Reduction {
    multiplier: u64,
    ln: Fixed,
}

/// Entry `i` is for the numbers from `1 + i / 2^index_bits` on, and has `bits` bits after the point.
const fn reductions<const N: usize>(index_bits: u32, bits: u32) -> [Reduction; N] {
    let mut table = [Reduction { multiplier: 0, ln: 0 }; N];
    let mut i = 0;
    while i < N {
        let multiplier = (1u64 << (index_bits + bits)).div_ceil((1 << index_bits) + i as u64);
        table[i] = Reduction { multiplier, ln: ln_of_ratio(1 << bits, multiplier as i128) };
        i += 1;
    }
    table
}

/// Within a float's precision, or 2^12.
#[inline(always)]
fn roughly(integer: i128) -> f64 {
    (integer >> 64) as i64 as f64 * two_to(64) + (integer as u64 >> 1) as i64 as f64 * 2.0
}

#[inline(always)]
fn to_float(fixed: Fixed) -> f64 {
    roughly(fixed) * (1.0 / two_to(FRACTION_BITS))
}

#[inline(always)]
fn coarse(estimate: f64) -> Option<i128> {
    (estimate.abs() < MAX_ESTIMATE)
        .then(|| i128::from((estimate / two_to(COARSE_BITS)) as i64) << COARSE_BITS)
}

#[inline(always)]
fn nearest(value: f64) -> i64 {
    (value + 0.5_f64.copysign(value)) as i64
}

/// The integer nearest to `estimate + correction`, unless an error of this size could change it.
#[inline(always)]
fn corrected(estimate: i128, correction: f64, error: f64) -> Option<i128> {
    /// Covers the rounding of the correction itself.
    const FLOAT_ERROR: f64 = 1.0 / two_to(16);
    let step = nearest(correction);
    ((correction - step as f64).abs() + error + FLOAT_ERROR < 0.5).then(|| estimate + i128::from(step))
}

/// The logarithm of a positive integer of up to 96 bits.
#[inline(always)]
fn ln_of_integer(integer: u128) -> Fixed {
    let exponent = integer.ilog2();
    // With 95 bits after the point, then 105, and then 125.
    let mantissa = integer << (95 - exponent);
    let first = COARSE_STEPS[(mantissa >> 87) as usize % COARSE_STEPS.len()];
    let nearer = mantissa * u128::from(first.multiplier);
    let second = FINE_STEPS[(nearer >> 89) as usize % FINE_STEPS.len()];
    let excess = ((nearer * u128::from(second.multiplier)) >> 5) as Fixed - ONE;
    // The excess is below 2^-15, so a float holds enough of the later terms of ln(1 + z).
    let z = (excess >> 43) as i64 as f64 * (1.0 / two_to(FRACTION_BITS - 43));
    let later_terms = z * z * ((0.5 - z * (1.0 / 3.0)) + z * z * (0.25 - z * 0.2));
    let later_terms = i128::from((later_terms * two_to(FRACTION_BITS - 28)) as i64) << 28;
    excess - later_terms + first.ln + second.ln + i128::from(exponent) * LN_2
}

/// The product must be below 128 in magnitude.
#[inline(always)]
fn multiply(a: Fixed, b: Fixed) -> Fixed {
    let halves = |fixed: Fixed| (fixed.unsigned_abs() >> 64, u128::from(fixed.unsigned_abs() as u64));
    let (a_high, a_low) = halves(a);
    let (b_high, b_low) = halves(b);
    let middle = (a_high * b_low + a_low * b_high) >> (FRACTION_BITS - 64);
    with_sign(((a_high * b_high) << (128 - FRACTION_BITS)) + middle, (a ^ b) < 0)
}

/// The quotient of two logarithms, or of one and [`ONE`].
#[inline(always)]
fn quotient(dividend: Fixed, divisor: Fixed, scale: u32) -> Option<ShortDecimal> {
    /// Makes room for the residual. The products that give it wrap around.
    const DROPPED_BITS: u32 = 30;
    let unit = *POWERS_OF_TEN.get(scale as usize)?;
    let inverse = 1.0 / to_float(divisor);
    let rough = to_float(dividend) * inverse * roughly(unit);
    let estimate = coarse(rough)?;
    let residual = (dividend >> DROPPED_BITS)
        .wrapping_mul(unit)
        .wrapping_sub((divisor >> DROPPED_BITS).wrapping_mul(estimate));
    let correction = roughly(residual) * (1.0 / two_to(FRACTION_BITS - DROPPED_BITS)) * inverse;
    let error = (roughly(unit) + rough.abs()) * LN_ERROR * inverse.abs();
    Some(ShortDecimal { digits: corrected(estimate, correction, error)?, scale })
}

/// `e` to a power that has this error.
#[inline(always)]
fn exp(power: Fixed, power_error: f64, scale: u32) -> Option<ShortDecimal> {
    const MIN_ESTIMATE: f64 = two_to(40);
    let ln_of_digits = power.checked_add(i128::from(scale.min(MAX_SCALE)) * LN_10)?;
    let rough = to_float(ln_of_digits).exp();
    let estimate = coarse(rough).filter(|_| rough >= MIN_ESTIMATE && scale <= MAX_SCALE)?;
    let residual = to_float(ln_of_digits - ln_of_integer(estimate as u128));
    let correction = roughly(estimate) * (residual + residual * residual / 2.0);
    Some(ShortDecimal { digits: corrected(estimate, correction, rough * (LN_ERROR + power_error))?, scale })
}

/// How near to a threshold a float may be, and still say on which side of it the true number lies.
const THRESHOLD_MARGIN: f64 = 1e-9;

/// The power of ten, rounded toward zero, of `e` to this power.
#[inline(always)]
fn exp_magnitude(power: Fixed) -> Option<i32> {
    let magnitude = to_float(power) * LOG10_E;
    let low = (magnitude - THRESHOLD_MARGIN) as i32;
    (low == (magnitude + THRESHOLD_MARGIN) as i32).then_some(low)
}

/// The scale for a result whose first digit is at this power of ten.
#[inline(always)]
fn result_scale(magnitude: i32, least_scale: u32) -> u32 {
    (MIN_SIGNIFICANT_DIGITS - magnitude).max(least_scale as i32) as u32
}

impl ShortDecimal {
    #[inline(always)]
    fn to_fixed_point(self) -> Option<Fixed> {
        let magnitude = self.digits.unsigned_abs();
        if self.scale > MAX_SCALE || magnitude >= POWERS_OF_TEN[self.scale as usize + 2] as u128 {
            return None;
        }
        // A long division by 5^scale, in two steps. The shift does the rest of 10^scale.
        let fives = POWERS_OF_TEN[self.scale as usize] as u128 >> self.scale;
        let dividend = magnitude << (FRACTION_BITS - 64 - self.scale);
        let high = dividend / fives;
        let low = ((dividend - high * fives) << 64) / fives;
        Some(with_sign(high << 64 | low, self.digits < 0))
    }

    #[inline(always)]
    fn fixed_point_ln(self) -> Option<Fixed> {
        let suits = (1..1 << 96).contains(&self.digits) && self.scale <= MAX_SCALE;
        suits.then(|| ln_of_integer(self.digits as u128) - i128::from(self.scale) * LN_10)
    }

    /// About where the first digit of its logarithm is.
    #[inline(always)]
    fn ln_magnitude(self, ln: Fixed) -> Option<i32> {
        let size = to_float(ln).abs();
        if size > 0.11 {
            return ((size - 10.0).abs() > THRESHOLD_MARGIN).then_some(i32::from(size > 10.0));
        }
        let excess = self.plus((-1).into())?;
        if excess.digits == 0 {
            Some(0)
        } else if excess.digits.abs() * 10 <= POWERS_OF_TEN[excess.scale as usize] {
            Some(excess.whole_digits() - 1)
        } else {
            ((size - 0.1).abs() > THRESHOLD_MARGIN).then_some(-i32::from(size < 0.1))
        }
    }

    #[inline(always)]
    pub fn sqrt(self) -> Option<Self> {
        let weight = if self.digits == 0 { 0 } else { (self.whole_digits() - 1) >> 2 };
        let scale = result_scale(2 * weight + 1, self.scale);
        let square = shifted(self.digits, 2 * scale - self.scale).filter(|square| *square >= 0)?;
        if square == 0 {
            return Some(Self { digits: 0, scale });
        }
        let rough = roughly(square).sqrt();
        let estimate = i128::from((rough / 2.0) as i64) * 2;
        let root = estimate + i128::from(nearest(roughly(square - estimate * estimate) / (2.0 * rough)));
        let residual = square - root * root;
        (-root < residual && residual <= root).then_some(Self { digits: root, scale })
    }

    #[inline(always)]
    pub fn ln(self) -> Option<Self> {
        let ln = self.fixed_point_ln()?;
        quotient(ln, ONE, result_scale(self.ln_magnitude(ln)?, self.scale))
    }

    #[inline(always)]
    pub fn log(self, base: Self) -> Option<Self> {
        let own = self.fixed_point_ln()?;
        let of_base = base.fixed_point_ln().filter(|ln| ln.abs() > ONE >> 10)?;
        let magnitude = self.ln_magnitude(own)? - base.ln_magnitude(of_base)?;
        quotient(own, of_base, result_scale(magnitude, self.scale.max(base.scale)))
    }

    #[inline(always)]
    pub fn exp(self) -> Option<Self> {
        let power = self.to_fixed_point()?;
        exp(power, 0.0, result_scale(exp_magnitude(power)?, self.scale))
    }

    #[inline(always)]
    pub fn power(self, exponent: Self) -> Option<Self> {
        let whole = exponent.rescale(0, Rounding::TowardZero)?.digits;
        let is_whole = shifted(whole, exponent.scale)? == exponent.digits;
        let whole_scale = result_scale(0, self.scale);
        if is_whole
            && (0..=MAX_EXACT_EXPONENT).contains(&whole)
            && let Some(product) = (0..whole as u32).try_fold(Self::from(1), |product, _| product.times(self))
        {
            return product.rescale(whole_scale, Rounding::Nearest);
        }
        let ln = self.fixed_point_ln()?;
        let times = exponent.to_fixed_point()?;
        let power = ((to_float(ln) * to_float(times)).abs() < 100.0).then(|| multiply(ln, times))?;
        let scale = match is_whole {
            true => whole_scale,
            false => result_scale(exp_magnitude(power)?, self.scale.max(exponent.scale)),
        };
        exp(power, LN_ERROR * to_float(times).abs(), scale)
    }
}
