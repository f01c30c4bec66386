//! `extract`, which gives a numeric, and `date_part`, which gives the same as a float.
//!
//! With a constant unit the scale is known, so the numeric is a Decimal128. Years and epochs
//! are the exception: those of an infinite date are infinite, which only the free form holds.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{max, min, take};
use arrow::datatypes::{Int64Type, UInt32Type};
use jiff::tz::TimeZone;
use seine_types::numeric::{POWERS_OF_TEN, ShortDecimal};
use seine_types::time::calendar::{iso_week, signed_year, weekday};
use seine_types::time::unit::Unit;
use seine_types::time::{self, Civil, DAY, HOUR, JULIAN_1970, MINUTE, SECOND, zone};
use seine_types::{Decimal, DecimalBuilder, Interval, NumericForm, Result, Type, Value};

use super::{unit_for, zone_of};
use crate::kernel::Output;
use crate::{ArgumentInfo, Fallibility, FunctionRegistry, FunctionTag, Invocation};

const MICROS_PER_YEAR: i64 = DAY / 4 * 1461;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for ty in ["date", "time", "timestamp", "timestamptz", "interval"] {
        let extract = registry
            .scalar("extract", &format!("text, {ty} -> numeric"), extract)
            .fallibility(Fallibility::UnlessTextIsConstant)
            .refine(result_type)
            .tag(FunctionTag::TimeField);
        if ty == "timestamptz" {
            extract.stable();
        }
        let date_part = registry
            .scalar("date_part", &format!("text, {ty} -> float8"), date_part)
            .fallibility(Fallibility::UnlessTextIsConstant)
            .tag(FunctionTag::TimeField);
        if ty == "timestamptz" {
            date_part.stable();
        }
    }
}

enum Extracted {
    /// Digits and their scale.
    Finite(i128, u8),
    /// `i64::MIN` or `i64::MAX`.
    Infinite(i64),
    /// What an infinite moment has for a unit that goes round, such as the month.
    Missing,
}

fn whole(value: i64) -> Extracted {
    Extracted::Finite(value.into(), 0)
}

fn constant_unit(value: &Value) -> Option<Unit> {
    value.as_text().and_then(Unit::named)
}

fn result_type(arguments: &[ArgumentInfo<'_>], free: Type) -> Result<Type> {
    let Some(unit) = arguments[0].constant.and_then(constant_unit) else { return Ok(free) };
    let ty = arguments[1].ty;
    let may_be_infinite = !matches!(ty, Type::Interval(_) | Type::Time(_));
    let scale = match unit {
        _ if may_be_infinite && unit.grows_with_time() => return Ok(free),
        Unit::Second | Unit::Epoch if *ty != Type::Date => 6,
        Unit::Millisecond => 3,
        _ => 0,
    };
    Ok(Type::Numeric(NumericForm::Scaled(scale)))
}

fn extract(call: &Invocation<'_>) -> Result<ArrayRef> {
    if *call.result != Type::NUMERIC {
        return map_fields(call, |field| match field {
            Extracted::Finite(digits, _) => Ok(Some(digits)),
            Extracted::Missing | Extracted::Infinite(_) => Ok(None),
        });
    }
    if call.arguments[0].constant
        && constant_unit(&call.arguments[0].value(0)?).is_some_and(Unit::counts_years)
        && let Some(years) = few_years(call)?
    {
        return Ok(years);
    }
    if let Some(epochs) = finite_epochs(call)? {
        return Ok(epochs);
    }
    map_fields(call, |field| {
        Ok(match field {
            Extracted::Finite(digits, scale) => Some(Decimal::new(digits, scale)),
            Extracted::Infinite(end) => {
                Some(if end < 0 { Decimal::NegativeInfinity } else { Decimal::Infinity })
            }
            Extracted::Missing => None,
        })
    })
}

/// The epoch of a finite timestamp has the timestamp's own digits.
fn finite_epochs(call: &Invocation<'_>) -> Result<Option<ArrayRef>> {
    let [unit, moments] = call.arguments else { return Ok(None) };
    let is_epoch = unit.constant && constant_unit(&unit.value(0)?) == Some(Unit::Epoch);
    if !is_epoch || !matches!(call.types[1], Type::Timestamp(_) | Type::TimestampTz(_)) {
        return Ok(None);
    }
    let mut epochs = DecimalBuilder::new(call.result, call.rows);
    let moments = moments.expand(call.rows)?;
    for at in moments.as_primitive::<Int64Type>() {
        match at {
            Some(at) if !time::is_finite(at) => return Ok(None),
            Some(at) => epochs.push_short(ShortDecimal { digits: at.into(), scale: 6 })?,
            None => epochs.push_null(),
        }
    }
    Ok(Some(epochs.finish()))
}

/// Encodes each year in the batch's range once, if that is less work than encoding every row's.
fn few_years(call: &Invocation<'_>) -> Result<Option<ArrayRef>> {
    let years = map_fields(&Invocation { result: &Type::Int8, ..*call }, |field| {
        Ok(if let Extracted::Finite(year, _) = field { year as i64 } else { i64::MAX })
    })?;
    let years = years.as_primitive::<Int64Type>();
    let is_short = |&(first, last): &(i64, i64)| last < i64::MAX && last.abs_diff(first) < call.rows as u64;
    let Some((first, last)) = min(years).zip(max(years)).filter(is_short) else { return Ok(None) };
    let mut encoded = DecimalBuilder::new(&Type::NUMERIC, call.rows);
    (first..=last).try_for_each(|year| encoded.push(&year.into()))?;
    let positions = years.unary::<_, UInt32Type>(|year| (year.clamp(first, last) - first) as u32);
    Ok(Some(take(&encoded.finish(), &positions, None)?))
}

fn date_part(call: &Invocation<'_>) -> Result<ArrayRef> {
    map_fields(call, |field| {
        Ok(match field {
            Extracted::Finite(digits, 0) => Some(digits as i64 as f64),
            Extracted::Finite(digits, scale) => Some(Decimal::new(digits, scale).to_f64()),
            Extracted::Infinite(end) => Some(f64::INFINITY.copysign(end as f64)),
            Extracted::Missing => None,
        })
    })
}

/// Extracts each row's field, and makes a result of it with `convert`.
fn map_fields<R: Output>(
    call: &Invocation<'_>,
    convert: impl Fn(Extracted) -> Result<R>,
) -> Result<ArrayRef> {
    let ty = &call.types[1];
    // `date_part` takes a date for its midnight, where `extract` refuses to.
    let has_clock = *ty != Type::Date || *call.result == Type::Float8;
    let is_supported = move |unit| match unit {
        Unit::Epoch => true,
        Unit::Timezone | Unit::TimezoneHour | Unit::TimezoneMinute => matches!(ty, Type::TimestampTz(_)),
        _ if unit <= Unit::Hour => has_clock,
        _ if matches!(ty, Type::Interval(_)) => unit <= Unit::Millennium && unit != Unit::Week,
        _ => !matches!(ty, Type::Time(_)),
    };
    let mut unit = call.prepare(0, |name: &str| unit_for(name, ty, is_supported));
    let zone = zone_of(call);
    let known = super::known_unit(call).filter(|&unit| is_supported(unit));
    if *ty == Type::Date {
        return_for_common_unit!(known, |UNIT| call.map(|((), date)| convert(of_date(UNIT, date))));
    } else if matches!(ty, Type::Timestamp(_) | Type::TimestampTz(_)) {
        return_for_common_unit!(known, |UNIT| call.map(|((), at)| convert(of_timestamp(UNIT, at, zone))));
    }
    match ty {
        Type::Date => call.map(|(name, date): (&str, i32)| convert(of_date(*unit.get(name)?, date))),
        Type::Interval(_) => {
            call.map(|(name, interval): (&str, Interval)| convert(of_interval(*unit.get(name)?, interval)))
        }
        Type::Time(_) => call.map(|(name, micros): (&str, i64)| {
            convert(of_interval(*unit.get(name)?, Interval { months: 0, days: 0, micros }))
        }),
        _ => call.map(|(name, at): (&str, i64)| convert(of_timestamp(*unit.get(name)?, at, zone))),
    }
}

fn of_infinity(unit: Unit, end: i64) -> Extracted {
    if unit.grows_with_time() { Extracted::Infinite(end) } else { Extracted::Missing }
}

#[inline(always)]
fn of_date(unit: Unit, date: i32) -> Extracted {
    let days = i64::from(date);
    let civil = || Civil::of(days);
    // The first century began with year 1, and there is no century 0.
    let ordinal = |span: i64| signed_year((civil().year + span - 1).div_euclid(span));
    whole(match unit {
        _ if !time::is_finite_date(date) => {
            return of_infinity(unit, if date < 0 { i64::MIN } else { i64::MAX });
        }
        Unit::Day => civil().day,
        Unit::Week => iso_week(days).1,
        Unit::Month => civil().month,
        Unit::Quarter => (civil().month + 2) / 3,
        Unit::Year => signed_year(civil().year),
        Unit::Decade => civil().year.div_euclid(10),
        Unit::Century => ordinal(100),
        Unit::Millennium => ordinal(1000),
        Unit::DayOfWeek => weekday(days),
        Unit::IsoDayOfWeek => weekday(days - 1) + 1,
        Unit::DayOfYear => civil().day_of_year(),
        Unit::IsoYear => signed_year(iso_week(days).0),
        Unit::Julian => days + JULIAN_1970,
        Unit::Epoch => days * (DAY / SECOND),
        _ => 0,
    })
}

#[inline(always)]
fn of_clock(unit: Unit, micros: i64) -> Extracted {
    let in_minute = i128::from(micros % MINUTE);
    match unit {
        Unit::Microsecond => Extracted::Finite(in_minute, 0),
        Unit::Millisecond => Extracted::Finite(in_minute, 3),
        Unit::Second => Extracted::Finite(in_minute, 6),
        Unit::Minute => whole(micros / MINUTE % 60),
        _ => whole(micros / HOUR),
    }
}

#[inline(always)]
fn of_timestamp(unit: Unit, at: i64, zone: Option<&TimeZone>) -> Extracted {
    let local = || zone::local_day_and_time(zone, at);
    let offset = || zone.map_or(0, |zone| zone::offset_at(zone, at));
    match unit {
        _ if !time::is_finite(at) => of_infinity(unit, at),
        Unit::Epoch => Extracted::Finite(at.into(), 6),
        Unit::Timezone => whole(offset()),
        Unit::TimezoneHour => whole(offset() / 3600),
        Unit::TimezoneMinute => whole(offset() / 60 % 60),
        Unit::Julian => {
            let (days, micros) = local();
            // The scale that numeric division gives to `micros / DAY`.
            let scale: u8 = match micros {
                ..865 => 28,
                865..8_650_000 => 24,
                _ => 20,
            };
            let one = POWERS_OF_TEN[usize::from(scale)];
            let fraction = (i128::from(micros) * one + i128::from(DAY / 2)) / i128::from(DAY);
            Extracted::Finite(i128::from(days + JULIAN_1970) * one + fraction, scale)
        }
        _ if unit <= Unit::Hour => of_clock(unit, local().1),
        _ => of_date(unit, local().0 as i32),
    }
}

fn of_interval(unit: Unit, interval: Interval) -> Extracted {
    let years = i64::from(interval.months / 12);
    let months = interval.months % 12;
    whole(match unit {
        Unit::Day => interval.days.into(),
        Unit::Month => months.into(),
        Unit::Quarter => (months / 3 + 1).into(),
        Unit::Year => years,
        Unit::Decade => years / 10,
        Unit::Century => years / 100,
        Unit::Millennium => years / 1000,
        Unit::Epoch => {
            let within_year = Interval { months, ..interval }.span_micros();
            return Extracted::Finite(i128::from(years) * i128::from(MICROS_PER_YEAR) + within_year, 6);
        }
        _ => return of_clock(unit, interval.micros),
    })
}
