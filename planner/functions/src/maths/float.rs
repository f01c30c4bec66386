//! Arithmetic and functions on floats. An infinite or zero result is an error unless an operand
//! explains it, so the fast loops doubt every result that is not an ordinary number.

use arrow::array::ArrayRef;
use seine_types::float::{Float, overflow, underflow};
use seine_types::numeric::{Undefined, division_by_zero};
use seine_types::scalar::out_of_range;
use seine_types::{Result, Type};

use super::{INCREASING, check_buckets};
use crate::kernel::{Argument, Native, Output};
use crate::{Function, FunctionRegistry, FunctionTag, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    operators::<f32, f32, f32>(registry, "float4, float4 -> float4");
    operators::<f64, f64, f64>(registry, "float8, float8 -> float8");
    operators::<f32, f64, f64>(registry, "float4, float8 -> float8");
    operators::<f64, f32, f64>(registry, "float8, float4 -> float8");
    for signature in ["float4 -> float4", "float8 -> float8"] {
        registry.scalar("+", signature, |call| Ok(call.arguments[0].array.clone()));
    }
    registry.scalar("-", "float4 -> float4", |call| call.map_infallible(|a: f32| (-a).canonical()));
    registry.scalar("-", "float8 -> float8", |call| call.map_infallible(|a: f64| (-a).canonical()));
    for name in ["@", "abs"] {
        registry
            .scalar(name, "float4 -> float4", |call| call.map_infallible(f32::abs))
            .tag(FunctionTag::Absolute);
        registry
            .scalar(name, "float8 -> float8", |call| call.map_infallible(f64::abs))
            .tag(FunctionTag::Absolute);
    }
    for name in ["^", "pow", "power"] {
        registry.scalar(name, "float8, float8 -> float8", powers).tag(FunctionTag::Power);
    }
    for name in ["|/", "sqrt"] {
        registry
            .scalar(name, "float8 -> float8", |call| {
                let exact =
                    |a: f64| if a < 0.0 { Err(Undefined::RootOfNegative.into()) } else { Ok(a.sqrt()) };
                call.map_flagged(|a: f64| (a.sqrt(), a < 0.0), &exact)
            })
            .tag(FunctionTag::SquareRoot);
    }
    registry
        .scalar("round", "float8 -> float8", |call| call.map_infallible(f64::round_ties_even))
        .monotone(INCREASING)
        .tag(FunctionTag::Round);
    registry
        .scalar("trunc", "float8 -> float8", |call| call.map_infallible(f64::trunc))
        .monotone(INCREASING)
        .tag(FunctionTag::Round);
    registry
        .scalar("floor", "float8 -> float8", |call| call.map_infallible(f64::floor))
        .monotone(INCREASING)
        .tag(FunctionTag::Round);
    for name in ["ceil", "ceiling"] {
        registry
            .scalar(name, "float8 -> float8", |call| call.map_infallible(f64::ceil))
            .monotone(INCREASING)
            .tag(FunctionTag::Round);
    }
    function(registry, "sign", |a| Ok((i32::from(a > 0.0) - i32::from(a < 0.0)).into()));
    function(registry, "||/", |a| Ok(cube_root(a)));
    function(registry, "cbrt", |a| Ok(cube_root(a)));
    function(registry, "exp", |a| checked(a.exp(), a.is_infinite(), a.is_infinite()));
    function(registry, "ln", |a| Ok(positive(a)?.ln()));
    function(registry, "log", |a| Ok(positive(a)?.log10()));
    function(registry, "log10", |a| Ok(positive(a)?.log10()));
    registry.scalar(
        "width_bucket",
        "float8, float8, float8, int4 -> int4",
        kernel!(|value, low, high, count| width_bucket(value, low, high, count)),
    );
}

/// Declares a function of one float8.
pub(super) fn function<'a>(
    registry: &'a mut FunctionRegistry,
    name: &'static str,
    compute: impl Fn(f64) -> Result<f64> + Send + Sync + 'static,
) -> &'a mut Function {
    registry.scalar(name, "float8 -> float8", kernel!(|a: f64| compute(a)))
}

pub(super) fn checked<F: Float>(result: F, may_be_infinite: bool, may_be_zero: bool) -> Result<F> {
    match result.wide() {
        wide if wide.is_infinite() && !may_be_infinite => Err(overflow()),
        0.0 if !may_be_zero => Err(underflow()),
        _ => Ok(result),
    }
}

/// A result, in doubt if it is not finite, or is zero though it should not be.
#[inline]
fn doubted<F: Float>(result: F, may_be_zero: bool) -> (F, bool) {
    (result, !result.wide().is_finite() | (result.wide() == 0.0) & !may_be_zero)
}

fn operators<A, B, R>(registry: &mut FunctionRegistry, signature: &str)
where
    A: Native + for<'a> Argument<'a> + Float + Into<R>,
    B: Native + for<'a> Argument<'a> + Float + Into<R>,
    R: Native + Output + Float,
{
    let any_infinite = |a: A, b: B| a.wide().is_infinite() || b.wide().is_infinite();
    let both = |a: A, b: B| -> (R, R) { (a.into(), b.into()) };
    registry
        .scalar("+", signature, move |call| {
            let sum = |a, b| both(a, b).0 + both(a, b).1;
            call.map_flagged(|(a, b)| doubted(sum(a, b), true), &|(a, b)| {
                checked(sum(a, b), any_infinite(a, b), true)
            })
        })
        .tag(FunctionTag::Add);
    registry
        .scalar("-", signature, move |call| {
            let difference = |a, b| both(a, b).0 - both(a, b).1;
            call.map_flagged(|(a, b)| doubted(difference(a, b), true), &|(a, b)| {
                checked(difference(a, b), any_infinite(a, b), true)
            })
        })
        .tag(FunctionTag::Subtract);
    registry
        .scalar("*", signature, move |call| {
            let product = |a, b| both(a, b).0 * both(a, b).1;
            let any_zero = |a: A, b: B| (a.wide() == 0.0) | (b.wide() == 0.0);
            call.map_flagged(|(a, b)| doubted(product(a, b), any_zero(a, b)), &|(a, b)| {
                checked(product(a, b), any_infinite(a, b), any_zero(a, b))
            })
        })
        .tag(FunctionTag::Multiply);
    registry
        .scalar("/", signature, move |call| {
            let quotient = |a, b| both(a, b).0 / both(a, b).1;
            call.map_flagged(|(a, b): (A, _)| doubted(quotient(a, b), a.wide() == 0.0), &|(a, b): (A, B)| {
                if b.wide() == 0.0 && !a.wide().is_nan() {
                    return Err(division_by_zero());
                }
                checked(quotient(a, b), a.wide().is_infinite(), a.wide() == 0.0 || b.wide().is_infinite())
            })
        })
        .tag(FunctionTag::Divide);
}

fn powers(call: &Invocation<'_>) -> Result<ArrayRef> {
    let exponent = &call.arguments[1];
    if exponent.constant && f64::slice(&exponent.array) == [2.0] {
        return call.map_flagged(|a: f64| doubted(a * a, a == 0.0), &|a| power(a, 2.0));
    }
    call.map(|(base, exponent)| power(base, exponent))
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    if base == 0.0 && exponent < 0.0 {
        return Err(Undefined::ZeroToNegative.into());
    }
    if base < 0.0 && exponent.floor() < exponent {
        return Err(Undefined::NegativeToFraction.into());
    }
    let result = if exponent == 2.0 { base * base } else { base.powf(exponent) };
    let any_infinite = base.is_infinite() || exponent.is_infinite();
    checked(result, any_infinite, any_infinite || base == 0.0)
}

fn positive(value: f64) -> Result<f64> {
    match value {
        0.0 => Err(Undefined::LogarithmOfZero.into()),
        ..0.0 => Err(Undefined::LogarithmOfNegative.into()),
        _ => Ok(value),
    }
}

fn width_bucket(value: f64, low: f64, high: f64, count: i32) -> Result<i32> {
    let any_nan = value.is_nan() || low.is_nan() || high.is_nan();
    check_buckets(count, any_nan, low.is_finite() && high.is_finite(), low == high)?;
    let (value, low, high) = if low < high { (value, low, high) } else { (-value, -low, -high) };
    if value < low {
        Ok(0)
    } else if value >= high {
        count.checked_add(1).ok_or_else(|| out_of_range(&Type::Int4))
    } else {
        Ok((f64::from(count) * (value - low) / (high - low) + 1.0) as i32)
    }
}

/// PostgreSQL calls the C library's, which is often a unit off in the last place. Rust links its own
/// `cbrt` over that one, so glibc's is reached by its other name.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn cube_root(value: f64) -> f64 {
    // SAFETY: this is the signature in glibc's <math.h>, and the function is defined for every argument.
    unsafe extern "C" {
        safe fn cbrtf64(value: f64) -> f64;
    }
    cbrtf64(value)
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn cube_root(value: f64) -> f64 {
    value.cbrt()
}
