//! Sums and averages.
//!
//! Integers and numerics of a fixed scale add up in 128 bits, and are checked against the result's
//! type only at the end. Other numerics take the path in `exact`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float32Array, Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use seine_types::numeric::fits_fixed;
use seine_types::time::interval;
use seine_types::{Decimal, DecimalBuilder, Error, Interval, NumericForm, Result, Type, err};
use serde::{Deserialize, Serialize};

use super::exact::{ExactMoments, ExactStatistic, push_mean};
use super::fold::{self, Fold, Groups, dense, each_value, reduce};
use super::{AggregateRegistry, AggregateTag, Instance};
use crate::ArgumentInfo;

pub(super) fn declare(registry: &mut AggregateRegistry) {
    registry.add("sum", "int2 -> int8", WholeSum { average: false }).ignores_order().tag(AggregateTag::Sum);
    registry.add("sum", "int4 -> int8", WholeSum { average: false }).ignores_order().tag(AggregateTag::Sum);
    registry
        .add("sum", "int8 -> numeric", WholeSum { average: false })
        .ignores_order()
        .tag(AggregateTag::Sum)
        .refine = Some(same_scale);
    for signature in ["int2 -> numeric", "int4 -> numeric", "int8 -> numeric"] {
        registry.add("avg", signature, WholeSum { average: true }).ignores_order().tag(AggregateTag::Average);
    }
    registry
        .add("sum", "float4 -> float4", FloatSum { average: false })
        .ignores_order()
        .tag(AggregateTag::Sum);
    registry
        .add("avg", "float4 -> float8", FloatSum { average: true })
        .ignores_order()
        .tag(AggregateTag::Average);
    for (name, tag) in [("sum", AggregateTag::Sum), ("avg", AggregateTag::Average)] {
        let average = tag == AggregateTag::Average;
        registry.add(name, "float8 -> float8", FloatSum { average }).ignores_order().tag(tag);
        registry.add(name, "interval -> interval", IntervalSum { average }).ignores_order().tag(tag);
        let statistic = if average { ExactStatistic::Mean } else { ExactStatistic::Sum };
        let start = move |call: &Arc<Instance>| {
            Ok(match fixed_scale(&call.arguments[0]) {
                Some(_) => fold::start(WholeSum { average }, call),
                None => fold::start(ExactMoments(statistic), call),
            })
        };
        registry.add_custom(name, "numeric -> numeric", Box::new(start)).ignores_order().tag(tag).refine =
            Some(if average { |_, _| Ok(Type::NUMERIC) } else { same_scale });
    }
}

/// The scale of a type that is held as a whole number of at most 128 bits.
fn fixed_scale(ty: &Type) -> Option<u8> {
    if let Type::Numeric(form) = ty { form.fixed_scale() } else { Some(0) }
}

pub(super) fn same_scale(arguments: &[ArgumentInfo<'_>], _: Type) -> Result<Type> {
    Ok(Type::Numeric(fixed_scale(arguments[0].ty).map_or(NumericForm::Free, NumericForm::Scaled)))
}

fn too_many_digits() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow")
        .detail("A sum with a fixed scale holds at most 38 digits.")
        .hint("Cast the argument to numeric without a precision.")
}

#[derive(Clone)]
struct WholeSum {
    average: bool,
}

/// Packed, to take 24 bytes and not 32.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(Rust, packed(8))]
struct WholeTotal {
    sum: i128,
    count: i64,
}

/// Adds integers of up to 64 bits, which cannot overflow 128.
fn add_integers<T: ArrowPrimitiveType<Native: Into<i64>>>(
    totals: &mut [WholeTotal],
    column: &ArrayRef,
    groups: Groups<'_>,
) -> Result<()> {
    if let Groups::Each(_) = groups {
        each_value::<T, _>(column, groups, totals, |total, value| {
            total.sum += i128::from(value.into());
            total.count += 1;
        });
        return Ok(());
    }
    // The halves add up separately in 64 bits, which SIMD can do and no batch can overflow.
    let values = dense::<T>(column)?;
    let (high, low) = values.values().iter().fold((0i64, 0i64), |(high, low), &value| {
        let value: i64 = value.into();
        if size_of::<T::Native>() < 8 {
            (0, low + value)
        } else {
            (high + (value >> 32), low + (value & 0xFFFF_FFFF))
        }
    });
    totals[0].sum += (i128::from(high) << 32) + i128::from(low);
    totals[0].count += values.len() as i64;
    Ok(())
}

impl Fold for WholeSum {
    type State = WholeTotal;

    fn update(
        &self,
        _: &Instance,
        totals: &mut [WholeTotal],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let column = &columns[0];
        match column.data_type() {
            DataType::Int16 => return add_integers::<Int16Type>(totals, column, groups),
            DataType::Int32 => return add_integers::<Int32Type>(totals, column, groups),
            DataType::Int64 => return add_integers::<Int64Type>(totals, column, groups),
            _ => {}
        }
        let mut overflowed = false;
        each_value::<Decimal128Type, _>(column, groups, totals, |total, value| {
            let (sum, overflow) = total.sum.overflowing_add(value);
            *total = WholeTotal { sum, count: total.count + 1 };
            overflowed |= overflow;
        });
        if overflowed { Err(too_many_digits()) } else { Ok(()) }
    }

    fn combine(&self, total: &mut WholeTotal, later: &WholeTotal) -> Result<()> {
        total.sum = total.sum.checked_add(later.sum).ok_or_else(too_many_digits)?;
        total.count += later.count;
        Ok(())
    }

    fn finish(&self, call: &Instance, totals: Vec<WholeTotal>) -> Result<ArrayRef> {
        if self.average {
            let scale = fixed_scale(&call.arguments[0]).unwrap_or(0);
            let mut averages = DecimalBuilder::new(&call.result, totals.len());
            for total in totals {
                match total.count {
                    0 => averages.push_null(),
                    count => push_mean(&mut averages, &Decimal::new(total.sum, scale), count)?,
                }
            }
            return Ok(averages.finish());
        }
        let valid = BooleanBuffer::collect_bool(totals.len(), |group| totals[group].count > 0);
        let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
        let sums = totals.iter().map(|total| total.sum);
        if call.result == Type::Int8 {
            if !sums.clone().all(|sum| i64::try_from(sum).is_ok()) {
                return Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "bigint out of range"));
            }
            return Ok(Arc::new(Int64Array::new(sums.map(|sum| sum as i64).collect(), nulls)));
        }
        if !sums.clone().all(fits_fixed) {
            return Err(too_many_digits());
        }
        Ok(Arc::new(Decimal128Array::new(sums.collect(), nulls).with_data_type(call.result.layout())))
    }
}

/// Shorter batches add up strictly in order, which rounds exactly as PostgreSQL does.
const MIN_ROWS_OUT_OF_ORDER: usize = 1024;

#[derive(Clone)]
struct FloatSum {
    average: bool,
}

#[derive(Serialize, Deserialize)]
struct FloatTotal {
    sum: f64,
    count: i64,
    /// A sum of reals rounds to a real at each step.
    single: bool,
}

impl Default for FloatTotal {
    /// Negative zero is the one number whose addition changes nothing.
    fn default() -> Self {
        Self { sum: -0.0, count: 0, single: false }
    }
}

impl FloatTotal {
    /// Tells whether finite numbers overflowed.
    #[inline]
    fn add(&mut self, value: f64, count: i64, single: bool) -> bool {
        let before = self.sum;
        self.sum = if single { (before as f32 + value as f32).into() } else { before + value };
        self.count += count;
        self.single = single;
        self.sum.is_infinite() && before.is_finite() && value.is_finite()
    }
}

pub(super) fn float_overflow() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow")
}

impl Fold for FloatSum {
    type State = FloatTotal;

    fn update(
        &self,
        _: &Instance,
        totals: &mut [FloatTotal],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let column = &columns[0];
        let mut overflowed = false;
        if column.data_type() == &DataType::Float32 {
            let single = !self.average;
            each_value::<Float32Type, _>(column, groups, totals, |total, v| {
                overflowed |= total.add(v.into(), 1, single)
            });
        } else if let Groups::One { rows: MIN_ROWS_OUT_OF_ORDER.. } = groups
            && let values = dense::<Float64Type>(column)?
            && let sum = reduce(values.values(), -0.0, |a, b| a + b)
            && sum.is_finite()
        {
            overflowed = totals[0].add(sum, values.len() as i64, false);
        } else {
            each_value::<Float64Type, _>(column, groups, totals, |total, v| {
                overflowed |= total.add(v, 1, false)
            });
        }
        if overflowed { Err(float_overflow()) } else { Ok(()) }
    }

    fn combine(&self, total: &mut FloatTotal, later: &FloatTotal) -> Result<()> {
        if total.add(later.sum, later.count, total.single || later.single) {
            Err(float_overflow())
        } else {
            Ok(())
        }
    }

    fn finish(&self, call: &Instance, totals: Vec<FloatTotal>) -> Result<ArrayRef> {
        let results = totals.iter().map(|total| {
            let result = if self.average { (total.sum + 0.0) / total.count as f64 } else { total.sum };
            (total.count > 0).then_some(if result.is_nan() { f64::NAN } else { result })
        });
        Ok(match call.result {
            Type::Float4 => Arc::new(results.map(|sum| sum.map(|sum| sum as f32)).collect::<Float32Array>()),
            _ => Arc::new(results.collect::<Float64Array>()),
        })
    }
}

#[derive(Clone)]
struct IntervalSum {
    average: bool,
}

/// The sum in its stored form, and the count.
type IntervalTotal = ([u8; 16], i64);

fn add_interval(total: &mut IntervalTotal, bytes: &[u8], count: i64) -> Result<()> {
    let sum = interval::add(Interval::from_bytes(&total.0)?, Interval::from_bytes(bytes)?)?;
    *total = (sum.to_bytes(), total.1 + count);
    Ok(())
}

impl Fold for IntervalSum {
    type State = IntervalTotal;

    fn update(
        &self,
        _: &Instance,
        totals: &mut [IntervalTotal],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let values = columns[0].as_binary_view();
        groups
            .valid(values.nulls())
            .try_for_each(|(row, group)| add_interval(&mut totals[group], values.value(row), 1))
    }

    fn combine(&self, total: &mut IntervalTotal, later: &IntervalTotal) -> Result<()> {
        add_interval(total, &later.0, later.1)
    }

    fn finish(&self, call: &Instance, totals: Vec<IntervalTotal>) -> Result<ArrayRef> {
        call.results(&mut totals.into_iter().map(|(mut sum, count)| {
            if self.average && count > 0 {
                sum = interval::divide(Interval::from_bytes(&sum)?, count as f64)?.to_bytes();
            }
            Ok((count > 0).then_some(sum.as_slice()).into())
        }))
    }
}
