//! Dates, times and intervals, on the Gregorian calendar carried back without end.
//!
//! A date counts days, and a timestamp microseconds, from 1970. Years are astronomical in here:
//! year 0 is 1 BC. The protocol counts from 2000, which is the only place where that shows.

pub mod calendar;
pub mod format;
pub mod interval;
pub mod interval_input;
pub mod interval_modifier;
pub mod interval_output;
pub mod parse;
mod tokens;
pub mod unit;
pub mod zone;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{Int32Type, Int64Type};

pub use calendar::{Civil, Clock};

use crate::names::MAX_SECOND_DIGITS;
use crate::{Error, Result, Type, bail, err};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The Julian day of 1970-01-01. Day 0, in 4714 BC, is the first that any type holds.
pub const JULIAN_1970: i64 = 2_440_588;
/// 5874897-12-31.
const LAST_DATE: i64 = 2_145_042_905;
const DAYS_TO_2000: i32 = 10_957;
const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * DAY;

#[inline]
pub fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

#[inline]
pub fn is_finite_date(date: i32) -> bool {
    date != i32::MIN && date != i32::MAX
}

#[cold]
fn timestamp_out_of_range() -> Error {
    err!(DATETIME_FIELD_OVERFLOW, "timestamp out of range")
}

#[inline]
pub fn is_valid_date(days: i64) -> bool {
    (-JULIAN_1970..=LAST_DATE).contains(&days)
}

#[inline]
pub fn checked_date(days: i64) -> Result<i32> {
    if !is_valid_date(days) {
        bail!(DATETIME_FIELD_OVERFLOW, "date out of range");
    }
    Ok(days as i32)
}

#[inline]
pub fn checked_timestamp(micros: i128) -> Result<i64> {
    let valid = |micros: &i64| (-JULIAN_1970 * DAY..i64::MAX).contains(micros);
    i64::try_from(micros).ok().filter(valid).ok_or_else(timestamp_out_of_range)
}

pub fn checked_time(micros: i64) -> Result<i64> {
    if !(0..=DAY).contains(&micros) {
        bail!(DATETIME_FIELD_OVERFLOW, "time out of range");
    }
    Ok(micros)
}

/// Refuses dates, times and timestamps from outside that their type cannot hold. Other types pass.
pub fn check_time_range(column: &dyn Array, ty: &Type) -> Result<()> {
    let micros = || column.as_primitive::<Int64Type>().iter().flatten();
    match ty {
        Type::Date => {
            let dates = column.as_primitive::<Int32Type>().iter().flatten();
            dates
                .filter(|&date| is_finite_date(date))
                .try_for_each(|date| checked_date(date.into()).map(drop))
        }
        Type::Time(_) => micros().try_for_each(|time| checked_time(time).map(drop)),
        Type::Timestamp(_) | Type::TimestampTz(_) => {
            micros().filter(|&at| is_finite(at)).try_for_each(|at| checked_timestamp(at.into()).map(drop))
        }
        _ => Ok(()),
    }
}

/// A day and a time in it, not yet checked for range.
#[inline]
pub fn join(days: i64, time: i64) -> i128 {
    i128::from(days) * i128::from(DAY) + i128::from(time)
}

/// The day of a finite timestamp and the time in it.
#[inline]
pub fn split(timestamp: i64) -> (i64, i64) {
    (timestamp.div_euclid(DAY), timestamp.rem_euclid(DAY))
}

#[inline]
pub fn date_to_timestamp(date: i32) -> Result<i64> {
    match date {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => i64::from(date)
            .checked_mul(DAY)
            .ok_or_else(|| err!(DATETIME_FIELD_OVERFLOW, "date out of range for timestamp")),
    }
}

#[inline]
pub fn timestamp_to_date(timestamp: i64) -> i32 {
    match timestamp {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => timestamp.div_euclid(DAY) as i32,
    }
}

/// Rounds to this many digits of a second, with ties away from zero.
pub fn round_micros(micros: i64, digits: u8) -> i64 {
    let unit = 10_i64.pow(MAX_SECOND_DIGITS.saturating_sub(digits).into());
    micros.saturating_add(micros.signum() * (unit / 2)) / unit * unit
}

/// Applies the precision of a time or timestamp type, if it has one.
#[inline]
pub fn fit_precision(value: i64, ty: &Type) -> i64 {
    match *ty {
        Type::Time(Some(digits)) => round_micros(value, digits),
        // Ties go away from PostgreSQL's own zero.
        Type::Timestamp(Some(digits)) | Type::TimestampTz(Some(digits)) if is_finite(value) => {
            round_micros(value - MICROS_TO_2000, digits).saturating_add(MICROS_TO_2000)
        }
        _ => value,
    }
}

#[inline]
pub(super) fn date_to_wire(date: i32) -> i32 {
    if is_finite_date(date) { date - DAYS_TO_2000 } else { date }
}

#[inline]
pub(super) fn date_from_wire(date: i32) -> Result<i32> {
    if is_finite_date(date) { checked_date(i64::from(date) + i64::from(DAYS_TO_2000)) } else { Ok(date) }
}

#[inline]
pub(super) fn timestamp_to_wire(timestamp: i64) -> i64 {
    if is_finite(timestamp) { timestamp - MICROS_TO_2000 } else { timestamp }
}

#[inline]
pub(super) fn timestamp_from_wire(timestamp: i64) -> Result<i64> {
    if is_finite(timestamp) { checked_timestamp(join(DAYS_TO_2000.into(), timestamp)) } else { Ok(timestamp) }
}
