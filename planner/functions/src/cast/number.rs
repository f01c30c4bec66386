//! Casts among integers, floats and numerics. A float rounds to an integer with ties to even, and a
//! numeric with ties away from zero.

use arrow::array::ArrayRef;
use seine_types::float::{self, Float};
use seine_types::numeric::{POWERS_OF_TEN, Rounding, ShortDecimal};
use seine_types::scalar::out_of_range;
use seine_types::{DECIMAL_DIGITS, Decimal, NumericForm, Result, Type, bail, builtin_name};

use crate::Invocation;
use crate::kernel::{Argument, Native, Output};

/// The greatest power of ten by which any `i64` can be multiplied within 38 digits.
const MAX_QUICK_SHIFT: u8 = 18;

pub(super) fn run(call: &Invocation<'_>) -> Result<ArrayRef> {
    match call.types[0] {
        Type::Int2 => from_integer::<i16>(call),
        Type::Int4 => from_integer::<i32>(call),
        Type::Int8 => from_integer::<i64>(call),
        Type::Float4 => from_float::<f32>(call),
        Type::Float8 => from_float::<f64>(call),
        Type::Numeric(form) => from_numeric(call, form),
        ref other => bail!(INTERNAL_ERROR, "{other:?} is not a number"),
    }
}

fn from_integer<T: Native + for<'a> Argument<'a> + Into<i64>>(call: &Invocation<'_>) -> Result<ArrayRef> {
    fn resize<T: Native + for<'a> Argument<'a> + Into<i64>, R: Native + Output + TryFrom<i64>>(
        call: &Invocation<'_>,
    ) -> Result<ArrayRef> {
        call.map_flagged(
            |value: T| R::try_from(value.into()).map_or((R::default(), true), |fits| (fits, false)),
            &|value: T| R::try_from(value.into()).map_err(|_| out_of_range(call.result)),
        )
    }
    match call.result {
        Type::Int2 => resize::<T, i16>(call),
        Type::Int4 => resize::<T, i32>(call),
        Type::Int8 => resize::<T, i64>(call),
        Type::Float4 => call.map_infallible(|value: T| value.into() as f32),
        Type::Float8 => call.map_infallible(|value: T| value.into() as f64),
        _ => match Rescale::new(0, call.result) {
            Some(rescale) => call.map_flagged(|value: T| rescale.fast(value.into().into()), &|value: T| {
                rescale.exact(value.into().into())
            }),
            None => call.map(|value: T| Ok(Decimal::from(value.into()))),
        },
    }
}

fn from_float<F: Native + for<'a> Argument<'a> + Float>(call: &Invocation<'_>) -> Result<ArrayRef> {
    fn round<R: TryFrom<i64>>(value: f64, ty: &Type) -> Result<R> {
        let whole = value.round_ties_even();
        let fits = (i64::MIN as f64..-(i64::MIN as f64)).contains(&whole);
        R::try_from(whole as i64).ok().filter(|_| fits).ok_or_else(|| out_of_range(ty))
    }
    let to = call.result;
    match to {
        Type::Int2 => call.map(|value: F| round::<i16>(value.wide(), to)),
        Type::Int4 => call.map(|value: F| round::<i32>(value.wide(), to)),
        Type::Int8 => call.map(|value: F| round::<i64>(value.wide(), to)),
        Type::Float4 => call.map(|value: F| match value.wide() as f32 {
            narrow if narrow.is_infinite() && value.wide().is_finite() => Err(float::overflow()),
            0.0 if value.wide() != 0.0 => Err(float::underflow()),
            narrow => Ok(narrow),
        }),
        Type::Float8 => call.map_infallible(|value: F| value.wide().canonical()),
        _ => {
            let significant_digits = F::SURE_DIGITS as u32;
            let keeps_own_scale = *to == Type::NUMERIC;
            call.map(|value: F| {
                let short = ShortDecimal::from_float(value.wide(), significant_digits);
                match short.and_then(|short| if keeps_own_scale { short.trimmed() } else { Some(short) }) {
                    Some(short) => Ok(short.into()),
                    None => Decimal::from_float(value.wide(), significant_digits),
                }
            })
        }
    }
}

fn from_numeric(call: &Invocation<'_>, form: NumericForm) -> Result<ArrayRef> {
    let to = call.result;
    match (to, form.fixed_scale()) {
        (Type::Int2, scale) => to_integer::<i16>(call, scale),
        (Type::Int4, scale) => to_integer::<i32>(call, scale),
        (Type::Int8, scale) => to_integer::<i64>(call, scale),
        (Type::Float4, _) => call.map(|number: Decimal| float::parse::<f32>(number.to_string().as_bytes())),
        (Type::Float8, Some(scale @ ..=MAX_QUICK_SHIFT)) => {
            let unit = POWERS_OF_TEN[usize::from(scale)] as f64;
            let fast = |digits: i128| {
                (digits as i64 as f64 / unit, digits.unsigned_abs() >> f64::MANTISSA_DIGITS != 0)
            };
            call.map_flagged(fast, &|digits| Ok(Decimal::new(digits, scale).to_f64()))
        }
        (Type::Float8, _) => call.map(|number: Decimal| match number.to_f64() {
            value if value.is_normal() || number.is_zero() => Ok(value),
            _ => float::parse(number.to_string().as_bytes()),
        }),
        (_, Some(scale)) if let Some(rescale) = Rescale::new(scale, to) => {
            call.map_flagged(|digits| rescale.fast(digits), &|digits| rescale.exact(digits))
        }
        _ => call.map_decimals(|[number]| Some(number), &|[number]| Ok(number)),
    }
}

fn to_integer<R: Native + Output + TryFrom<i128>>(
    call: &Invocation<'_>,
    scale: Option<u8>,
) -> Result<ArrayRef> {
    let exact = |number: Decimal| {
        if !number.is_finite() {
            let what = if number.is_nan() { "NaN" } else { "infinity" };
            bail!(FEATURE_NOT_SUPPORTED, "cannot convert {what} to {}", builtin_name(call.result));
        }
        number.to_integer::<R>().ok_or_else(|| out_of_range(call.result))
    };
    let Some(scale) = scale else { return call.map(exact) };
    let fast = |digits| {
        let whole = ShortDecimal { digits, scale: scale.into() }.rescale(0, Rounding::Nearest);
        whole
            .and_then(|whole| R::try_from(whole.digits).ok())
            .map_or((R::default(), true), |fits| (fits, false))
    };
    call.map_flagged(fast, &|digits| exact(Decimal::new(digits, scale)))
}

/// Moves a Decimal128's digits to a scale that is no smaller.
struct Rescale<'a> {
    scale: u8,
    factor: i64,
    limit: u128,
    to: &'a Type,
}

impl<'a> Rescale<'a> {
    fn new(scale: u8, to: &'a Type) -> Option<Self> {
        let Type::Numeric(form) = to else { return None };
        let shift = form.fixed_scale()?.checked_sub(scale).filter(|shift| *shift <= MAX_QUICK_SHIFT)?;
        let precision = match form {
            NumericForm::Declared { precision, .. } => usize::from(*precision),
            _ => DECIMAL_DIGITS.into(),
        };
        Some(Self {
            scale,
            factor: POWERS_OF_TEN[usize::from(shift)] as i64,
            limit: POWERS_OF_TEN[precision] as u128,
            to,
        })
    }

    #[inline]
    fn fast(&self, digits: i128) -> (i128, bool) {
        let shifted = i128::from(digits as i64) * i128::from(self.factor);
        (shifted, i128::from(digits as i64) != digits || shifted.unsigned_abs() >= self.limit)
    }

    fn exact(&self, digits: i128) -> Result<i128> {
        Ok(Decimal::new(digits, self.scale).to_value(self.to)?.as_decimal().unwrap_or_default())
    }
}
