//! Arithmetic and functions on numerics.
//!
//! Where the operands' scales fix the result's, a `refine` step gives it a Decimal128, and the kernel
//! is a loop over integers. Everything else is computed as a [`ShortDecimal`] in each row where that can be
//! done, and as a [`Decimal`] in the others.

use arrow::array::ArrayRef;
use seine_types::numeric::{AMPLE_WHOLE_DIGITS, POWERS_OF_TEN, Rounding, ShortDecimal};
use seine_types::scalar::out_of_range;
use seine_types::{Cancel, DECIMAL_DIGITS, Decimal, NumericForm, Result, Type, Value, bail};

use super::check_buckets;
use crate::type_shape::{fixed_shape, loosened};
use crate::{ArgumentInfo, FunctionRegistry, FunctionTag, Invocation};

const UNARY: &str = "numeric -> numeric";
const BINARY: &str = "numeric, numeric -> numeric";
/// The factorial of any greater number has too many digits.
const MAX_FACTORIAL: i64 = 32_177;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.scalar("+", BINARY, |call| sum(call, 1)).tag(FunctionTag::Add).refine(sum_type);
    registry.scalar("-", BINARY, |call| sum(call, -1)).tag(FunctionTag::Subtract).refine(sum_type);
    registry.scalar("*", BINARY, product).tag(FunctionTag::Multiply).refine(product_type);
    registry.scalar("+", UNARY, |call| Ok(call.arguments[0].array.clone())).refine(same_scale);
    registry.scalar("-", UNARY, unary(ShortDecimal::negated, |a| Ok(-a))).refine(same_scale);
    for name in ["@", "abs"] {
        let abs = unary(ShortDecimal::abs, |a| Ok(a.abs()));
        registry.scalar(name, UNARY, abs).refine(same_scale).tag(FunctionTag::Absolute);
    }
    registry
        .scalar("/", BINARY, binary(ShortDecimal::divide, Decimal::divide))
        .refine(free)
        .tag(FunctionTag::Divide);
    for name in ["%", "mod"] {
        registry.scalar(name, BINARY, binary(ShortDecimal::remainder, Decimal::remainder)).refine(sum_type);
    }
    let div = binary(
        |a, b| a.divide_to(b, 0, Rounding::TowardZero),
        |a, b| a.divide_to(b, 0, Rounding::TowardZero),
    );
    registry.scalar("div", BINARY, div).refine(free);
    for name in ["^", "pow", "power"] {
        let power = binary(ShortDecimal::power, Decimal::power);
        registry.scalar(name, BINARY, power).refine(free).tag(FunctionTag::Power);
    }
    registry.scalar("log", BINARY, binary(|base, a| a.log(base), |base, a| a.log(base))).refine(free);
    registry
        .scalar("gcd", BINARY, kernel!(call, |a: Decimal, b: Decimal| gcd(&a, &b, &call.context.cancel)))
        .refine(sum_type);
    registry
        .scalar("lcm", BINARY, kernel!(call, |a: Decimal, b: Decimal| lcm(&a, &b, &call.context.cancel)))
        .refine(free);
    registry
        .scalar("sqrt", UNARY, unary(ShortDecimal::sqrt, Decimal::sqrt))
        .refine(free)
        .tag(FunctionTag::SquareRoot);
    registry.scalar("exp", UNARY, unary(ShortDecimal::exp, Decimal::exp)).refine(free);
    registry.scalar("ln", UNARY, unary(ShortDecimal::ln, Decimal::ln)).refine(free);
    for name in ["log", "log10"] {
        registry.scalar(name, UNARY, unary(|a| a.log(10.into()), |a| a.log(&10.into()))).refine(free);
    }
    registry.scalar("trim_scale", UNARY, unary(ShortDecimal::trimmed, |a| Ok(a.trimmed()))).refine(free);
    let sign = unary(
        |a| Some((a.digits.signum() as i64).into()),
        |a| Ok(if a.is_nan() { a.clone() } else { i64::from(a.signum()).into() }),
    );
    registry.scalar("sign", UNARY, sign).refine(rounded_type);
    let roundings = [
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
        ("ceiling", Rounding::Up),
        ("round", Rounding::Nearest),
        ("trunc", Rounding::TowardZero),
    ];
    for (name, rounding) in roundings {
        registry
            .scalar(name, UNARY, move |call| round_to(call, 0, rounding))
            .refine(rounded_type)
            .tag(FunctionTag::Round);
    }
    for (name, rounding) in [("round", Rounding::Nearest), ("trunc", Rounding::TowardZero)] {
        registry
            .scalar(name, "numeric, int4 -> numeric", move |call| round(call, rounding))
            .refine(rounded_type)
            .tag(FunctionTag::Round);
    }
    registry
        .scalar("scale", "numeric -> int4", kernel!(|a: Decimal| Ok(a.is_finite().then(|| a.scale()))))
        .refine(free);
    registry.scalar(
        "min_scale",
        "numeric -> int4",
        kernel!(|a: Decimal| Ok(a.is_finite().then(|| a.trimmed().scale()))),
    );
    registry.scalar(
        "factorial",
        "int8 -> numeric",
        kernel!(call, |number: i64| factorial(number, &call.context.cancel)),
    );
    registry.scalar(
        "width_bucket",
        "numeric, numeric, numeric, int4 -> int4",
        kernel!(|value: Decimal, low: Decimal, high: Decimal, count: i32| width_bucket(
            &value, &low, &high, count
        )),
    );
}

fn unary(
    short: impl Fn(ShortDecimal) -> Option<ShortDecimal> + Copy,
    exact: fn(&Decimal) -> Result<Decimal>,
) -> impl Fn(&Invocation<'_>) -> Result<ArrayRef> {
    move |call| call.map_decimals(|[a]| short(a), &|[a]| exact(&a))
}

fn binary(
    short: impl Fn(ShortDecimal, ShortDecimal) -> Option<ShortDecimal> + Copy,
    exact: fn(&Decimal, &Decimal) -> Result<Decimal>,
) -> impl Fn(&Invocation<'_>) -> Result<ArrayRef> {
    move |call| call.map_decimals(|[a, b]| short(a, b), &|[a, b]| exact(&a, &b))
}

fn round(call: &Invocation<'_>, rounding: Rounding) -> Result<ArrayRef> {
    let places = &call.arguments[1];
    match places.value(0)?.as_int().filter(|_| places.constant).and_then(|places| u8::try_from(places).ok()) {
        Some(scale) => round_to(call, scale, rounding),
        None => call.map(|(a, scale): (Decimal, i32)| Ok(a.rescale(scale, rounding))),
    }
}

fn round_to(call: &Invocation<'_>, scale: u8, rounding: Rounding) -> Result<ArrayRef> {
    call.map_decimals(|[a]| a.rescale(scale.into(), rounding), &|[a]| Ok(a.rescale(scale.into(), rounding)))
}

/// Keeps the declared result. The step is there so that the operands arrive with their scales.
fn free(_: &[ArgumentInfo<'_>], result: Type) -> Result<Type> {
    Ok(result)
}

fn same_scale(arguments: &[ArgumentInfo<'_>], _: Type) -> Result<Type> {
    Ok(loosened(arguments[0].ty))
}

/// An operand's scale, and the most digits that it has before the point.
fn shape(argument: &ArgumentInfo<'_>) -> Option<(u8, i32)> {
    let (scale, whole) = fixed_shape(argument.ty)?;
    let known = match (argument.constant, &argument.cast_from) {
        (Some(Value::Decimal(digits)), _) => Decimal::new(*digits, scale).whole_digits().max(0),
        (_, Some(operand)) => shape(operand).map_or(whole, |(_, own)| own + 1),
        _ => whole,
    };
    Some((scale, known.min(whole)))
}

/// The fixed scale, if that leaves room for these digits before the point, or at least ample room.
fn with_room(scale: u8, whole_digits: i32) -> Type {
    match DECIMAL_DIGITS.checked_sub(scale) {
        Some(room) if i32::from(room) >= whole_digits.min(AMPLE_WHOLE_DIGITS) => {
            Type::Numeric(NumericForm::Scaled(scale))
        }
        _ => Type::NUMERIC,
    }
}

fn sum_type(arguments: &[ArgumentInfo<'_>], free: Type) -> Result<Type> {
    let shapes = shape(&arguments[0]).zip(shape(&arguments[1]));
    Ok(shapes.map_or(free, |((a_scale, a), (b_scale, b))| with_room(a_scale.max(b_scale), a.max(b))))
}

fn product_type(arguments: &[ArgumentInfo<'_>], free: Type) -> Result<Type> {
    let Some(((a_scale, a), (b_scale, b))) = shape(&arguments[0]).zip(shape(&arguments[1])) else {
        return Ok(free);
    };
    // A constant's digits are no mere bound: if they are many, the product is likely to be long.
    let is_long = |(argument, whole): (&ArgumentInfo<'_>, i32)| {
        argument.constant.is_some() && whole > AMPLE_WHOLE_DIGITS / 2
    };
    let may_overflow = a + b + i32::from(a_scale + b_scale) > DECIMAL_DIGITS.into();
    Ok(if may_overflow && arguments.iter().zip([a, b]).any(is_long) {
        free
    } else {
        with_room(a_scale + b_scale, a + b)
    })
}

/// The free form stays free, since it may hold NaN or any number of digits.
fn rounded_type(arguments: &[ArgumentInfo<'_>], free: Type) -> Result<Type> {
    let places = arguments.get(1).map_or(Some(0), |places| places.constant?.as_int());

    Ok(match (places.and_then(|places| u8::try_from(places.max(0)).ok()), shape(&arguments[0])) {
        (Some(scale), Some((_, whole))) => with_room(scale, whole),

        _ => free,
    })
}

/// The scales of the operands and the result, if all three are Decimal128.
fn fixed_scales(call: &Invocation<'_>) -> Option<[u8; 3]> {
    Some([fixed_shape(&call.types[0])?.0, fixed_shape(&call.types[1])?.0, fixed_shape(call.result)?.0])
}

fn fixed_digits(number: &Decimal, ty: &Type) -> Result<i128> {
    Ok(number.to_value(ty)?.as_decimal().unwrap_or_default())
}

/// Multiplies as 64-bit numbers, which cannot pass 38 digits; in doubt if either is longer.
#[inline]
fn short_product(a: i128, b: i128) -> (i128, bool) {
    let short_a = i128::from(a as i64);
    let short_b = i128::from(b as i64);
    (short_a * short_b, (short_a != a) | (short_b != b))
}

fn sum(call: &Invocation<'_>, sign: i64) -> Result<ArrayRef> {
    let exact = |a: Decimal, b: Decimal| if sign < 0 { &a - &b } else { &a + &b };
    let Some([a_scale, b_scale, scale]) = fixed_scales(call) else {
        let short = |[a, b]: [ShortDecimal; 2]| a.plus(if sign < 0 { b.negated()? } else { b });
        return call.map_decimals(short, &|[a, b]| Ok(exact(a, b)));
    };
    let a_factor = POWERS_OF_TEN[usize::from(scale - a_scale)];
    let b_factor = POWERS_OF_TEN[usize::from(scale - b_scale)] * i128::from(sign);
    let fast = |(a, b)| {
        let ((a, a_doubt), (b, b_doubt)) = (short_product(a, a_factor), short_product(b, b_factor));
        (a.wrapping_add(b), a_doubt | b_doubt)
    };
    call.map_flagged(fast, &|(a, b)| {
        fixed_digits(&exact(Decimal::new(a, a_scale), Decimal::new(b, b_scale)), call.result)
    })
}

fn product(call: &Invocation<'_>) -> Result<ArrayRef> {
    let Some([a_scale, b_scale, _]) = fixed_scales(call) else {
        return call.map_decimals(|[a, b]| a.times(b), &|[a, b]| Ok(&a * &b));
    };
    call.map_flagged(|(a, b)| short_product(a, b), &|(a, b)| {
        fixed_digits(&(&Decimal::new(a, a_scale) * &Decimal::new(b, b_scale)), call.result)
    })
}

fn gcd(a: &Decimal, b: &Decimal, cancel: &Cancel) -> Result<Decimal> {
    if !a.is_finite() || !b.is_finite() {
        return Ok(Decimal::NaN);
    }
    let scale = a.scale().max(b.scale());
    let mut a = a.abs();
    let mut b = b.abs();
    while !b.is_zero() {
        cancel.check()?;
        (b, a) = (a.remainder(&b)?, b);
    }
    Ok(a.round(scale))
}

fn lcm(a: &Decimal, b: &Decimal, cancel: &Cancel) -> Result<Decimal> {
    match gcd(a, b, cancel)? {
        divisor if divisor.is_zero() => Ok(divisor),
        divisor => Ok((&a.divide_to(&divisor, 0, Rounding::TowardZero)? * b).abs().round(divisor.scale())),
    }
}

/// The product of the integers from `first` to `last`, by binary splitting: long factors are of equal length.
fn range_product(first: i64, last: i64, cancel: &Cancel) -> Result<Decimal> {
    /// The product of this many factors fits 128 bits.
    const SHORT_RANGE: i64 = 8;
    if last - first < SHORT_RANGE {
        return Ok(Decimal::new((first..=last).map(i128::from).product(), 0));
    }
    cancel.check()?;
    let middle = first.midpoint(last);
    Ok(&range_product(first, middle, cancel)? * &range_product(middle + 1, last, cancel)?)
}

fn factorial(number: i64, cancel: &Cancel) -> Result<Decimal> {
    match number {
        ..0 => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined"),
        0..=MAX_FACTORIAL => range_product(2, number, cancel),
        _ => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format"),
    }
}

fn width_bucket(value: &Decimal, low: &Decimal, high: &Decimal, count: i32) -> Result<i32> {
    let any_nan = value.is_nan() || low.is_nan() || high.is_nan();
    check_buckets(count, any_nan, low.is_finite() && high.is_finite(), low == high)?;
    let (offset, width) = if low < high { (value - low, high - low) } else { (low - value, low - high) };
    if offset.signum() < 0 {
        return Ok(0);
    }
    // PostgreSQL rounds the quotient first, so a value just under a bucket's edge goes in the next.
    let buckets = (&offset.min(width.clone()) * &i64::from(count).into()).divide(&width)?;
    let whole_buckets = buckets.rescale(0, Rounding::TowardZero);
    (&whole_buckets + &1.into()).to_integer().ok_or_else(|| out_of_range(&Type::Int4))
}
