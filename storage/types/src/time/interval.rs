//! Interval arithmetic. Months, days and time stay apart, except that a fraction of a larger unit
//! spills into the smaller ones, at 30 days to a month and 24 hours to a day.

use jiff::tz::TimeZone;

use super::{Civil, DAY, HOUR, MINUTE, SECOND, checked_timestamp, is_finite, join, zone};
use crate::numeric::division_by_zero;
use crate::{Error, Interval, IntervalField, Result, err};

pub const DAYS_PER_MONTH: i64 = 30;

#[cold]
pub fn out_of_range() -> Error {
    err!(DATETIME_FIELD_OVERFLOW, "interval out of range")
}

/// Checks that each part fits.
#[inline]
pub fn new(months: i64, days: i64, micros: i128) -> Result<Interval> {
    match (months.try_into(), days.try_into(), micros.try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
        _ => Err(out_of_range()),
    }
}

#[inline]
fn combine(a: Interval, b: Interval, sign: i64) -> Result<Interval> {
    let part = |a: i32, b: i32| i64::from(a) + sign * i64::from(b);
    let micros = i128::from(a.micros) + i128::from(sign) * i128::from(b.micros);
    new(part(a.months, b.months), part(a.days, b.days), micros)
}

#[inline]
pub fn add(a: Interval, b: Interval) -> Result<Interval> {
    combine(a, b, 1)
}

#[inline]
pub fn subtract(a: Interval, b: Interval) -> Result<Interval> {
    combine(a, b, -1)
}

#[inline]
pub fn negate(interval: Interval) -> Result<Interval> {
    subtract(Interval::default(), interval)
}

#[inline]
pub fn multiply(interval: Interval, factor: f64) -> Result<Interval> {
    // A whole factor leaves no fraction to spill, and a float holds so small a product exactly.
    let times = i64::from(factor as i32);
    if times as f64 == factor
        && let Some(micros) = interval.micros.checked_mul(times)
        && micros.unsigned_abs() < 1 << f64::MANTISSA_DIGITS
    {
        return new(i64::from(interval.months) * times, i64::from(interval.days) * times, micros.into());
    }
    scale(interval, &|part| part * factor)
}

pub fn divide(interval: Interval, divisor: f64) -> Result<Interval> {
    if divisor == 0.0 {
        return Err(division_by_zero());
    }
    scale(interval, &|part| part / divisor)
}

fn scale(interval: Interval, apply: &dyn Fn(f64) -> f64) -> Result<Interval> {
    const SECONDS_PER_DAY: f64 = (DAY / SECOND) as f64;
    // Rounding keeps 0.999999999 of a day, which is a float's error, from counting as no day.
    let tidy = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let months = apply(interval.months.into());
    let days = apply(interval.days.into());
    let spilled_days = tidy(months.fract() * DAYS_PER_MONTH as f64);
    let spilled_seconds = tidy((days.fract() + spilled_days - spilled_days.trunc()) * SECONDS_PER_DAY);
    let days = days.trunc() + spilled_days.trunc() + (spilled_seconds / SECONDS_PER_DAY).trunc();
    let micros = apply(interval.micros as f64) + spilled_seconds % SECONDS_PER_DAY * SECOND as f64;
    if !(months + days + micros).is_finite() {
        return Err(out_of_range());
    }
    new(months as i64, days as i64, micros.round_ties_even() as i128)
}

/// Moves a timestamp by an interval; a timestamptz if a zone is given, on whose calendar the months
/// and days are then counted.
#[inline]
pub fn shift(mut timestamp: i64, by: Interval, zone: Option<&TimeZone>) -> Result<i64> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    if by.months != 0 {
        let (days, time) = zone::local_day_and_time(zone, timestamp);
        timestamp = zone::resolve(zone, join(Civil::of(days).add_months(by.months.into()).days(), time))?;
    }
    if by.days != 0 {
        let (days, time) = zone::local_day_and_time(zone, timestamp);
        timestamp = zone::resolve(zone, join(days + i64::from(by.days), time))?;
    }
    checked_timestamp(i128::from(timestamp) + i128::from(by.micros))
}

/// Turns each 24 hours into a day, and gives the days and the time one sign.
pub fn justify_hours(interval: Interval) -> Result<Interval> {
    let total = join(interval.days.into(), interval.micros);
    let day = i128::from(DAY);
    new(interval.months.into(), (total / day) as i64, total % day)
}

/// Turns each 30 days into a month, and gives the months and the days one sign.
pub fn justify_days(interval: Interval) -> Result<Interval> {
    let total = i64::from(interval.months) * DAYS_PER_MONTH + i64::from(interval.days);
    new(total / DAYS_PER_MONTH, total % DAYS_PER_MONTH, interval.micros.into())
}

pub fn justify(interval: Interval) -> Result<Interval> {
    let total = interval.span_micros();
    let days = (total / i128::from(DAY)) as i64;
    new(days / DAYS_PER_MONTH, days % DAYS_PER_MONTH, total % i128::from(DAY))
}

/// Drops what is finer than a type's last field, and rounds to its digits of a second.
pub fn restrict(interval: Interval, last: IntervalField, digits: u8) -> Interval {
    let Interval { months, days, micros } = interval;
    let (months, days, micros) = match last {
        IntervalField::Year => (months / 12 * 12, 0, 0),
        IntervalField::Month => (months, 0, 0),
        IntervalField::Day => (months, days, 0),
        IntervalField::Hour => (months, days, micros / HOUR * HOUR),
        IntervalField::Minute => (months, days, micros / MINUTE * MINUTE),
        IntervalField::Second => (months, days, super::round_micros(micros, digits)),
    };
    Interval { months, days, micros }
}
