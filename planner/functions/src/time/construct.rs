//! The present time, and dates, times and intervals made from numbers.

use jiff::tz::TimeZone;
use seine_types::time::{
    Civil, DAY, HOUR, MINUTE, SECOND, checked_date, checked_timestamp, interval, join, parse, round_micros,
    zone,
};
use seine_types::{Interval, Result, Type, Value, bail, err};

use crate::{Effect, FunctionRegistry, Invocation, State};

const DATE_AND_TIME: &str = "int4, int4, int4, int4, int4, float8";
const NAMES: &[&str] = &["year", "month", "mday", "hour", "min", "sec", "timezone"];

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for name in ["now", "transaction_timestamp"] {
        registry
            .scalar(name, "-> timestamptz", kernel!(call, || Ok(call.context.transaction_micros)))
            .stable();
    }
    registry
        .scalar("statement_timestamp", "-> timestamptz", kernel!(call, || Ok(call.context.statement_micros)))
        .stable();
    registry
        .scalar("clock_timestamp", "-> timestamptz", kernel!(|| Ok(jiff::Timestamp::now().as_microsecond())))
        .volatile()
        .effect(Effect::Reads(State::Clock));
    registry
        .scalar("timeofday", "-> text", |call| {
            let now = || jiff::Timestamp::now().to_zoned(call.context.settings.time_zone.clone());
            call.map(|()| Ok(now().strftime("%a %b %d %H:%M:%S%.6f %Y %Z").to_string()))
        })
        .volatile()
        .effect(Effect::Reads(State::Clock));
    sql_values(registry);
    registry.scalar("to_timestamp", "float8 -> timestamptz", |call| call.map(from_epoch));

    registry
        .scalar(
            "make_date",
            "int4, int4, int4 -> date",
            kernel!(|year: i32, month: i32, day: i32| {
                checked_date(days(year.into(), month.into(), day.into())?)
            }),
        )
        .names(&["year", "month", "day"]);
    registry
        .scalar(
            "make_time",
            "int4, int4, float8 -> time",
            kernel!(|hour: i32, minute: i32, second| time(hour.into(), minute.into(), second)),
        )
        .names(&NAMES[3..6]);
    registry
        .scalar("make_timestamp", &format!("{DATE_AND_TIME} -> timestamp"), |call| {
            call.map(|fields| timestamp(fields, None))
        })
        .names(&NAMES[..6]);
    registry
        .scalar("make_timestamptz", &format!("{DATE_AND_TIME} -> timestamptz"), |call| {
            call.map(|fields| timestamp(fields, Some(&call.context.settings.time_zone)))
        })
        .names(&NAMES[..6])
        .stable();
    registry
        .scalar("make_timestamptz", &format!("{DATE_AND_TIME}, text -> timestamptz"), |call| {
            let mut zone = call.prepare(6, given_zone);
            call.map(|(year, month, day, hour, minute, second, name): (_, _, _, _, _, _, &str)| {
                timestamp((year, month, day, hour, minute, second), Some(zone.get(name)?))
            })
        })
        .names(NAMES)
        .stable();
    registry
        .scalar("make_interval", "int4, int4, int4, int4, int4, int4, float8 -> interval", |call| {
            call.map(|(years, months, weeks, days, hours, minutes, seconds)| {
                make_interval([years, months, weeks, days, hours, minutes], seconds)
            })
        })
        .names(&["years", "months", "weeks", "days", "hours", "mins", "secs"])
        .defaults([0.into(), 0.into(), 0.into(), 0.into(), 0.into(), 0.into(), 0.0.into()]);
}

/// CURRENT_DATE and its kin, which SQL writes without brackets unless it gives a precision.
fn sql_values(registry: &mut FunctionRegistry) {
    let kernel = |call: &Invocation<'_>| {
        let now = call.context.transaction_micros;
        let (day, time) = zone::local_day_and_time(Some(&call.context.settings.time_zone), now);
        call.map(|digits: Option<i32>| {
            let digits = digits.unwrap_or(6).clamp(0, 6) as u8;
            Ok(Value::Int(match call.result {
                Type::Date => day,
                Type::Time(_) => round_micros(time, digits),
                Type::Timestamp(_) => round_micros(day * DAY + time, digits),
                _ => round_micros(now, digits),
            }))
        })
    };
    registry.scalar("current_date", "-> date", kernel).stable();
    for (name, ty) in
        [("current_timestamp", "timestamptz"), ("localtimestamp", "timestamp"), ("localtime", "time")]
    {
        registry.scalar(name, &format!("-> {ty}"), kernel).stable();
        registry.scalar(name, &format!("int4 -> {ty}"), kernel).stable();
    }
}

fn from_epoch(seconds: f64) -> Result<i64> {
    // PostgreSQL rounds to microseconds after moving to its own epoch, where a float has more to spare.
    const SECONDS_TO_2000: i64 = 946_684_800;
    if seconds.is_nan() {
        bail!(DATETIME_FIELD_OVERFLOW, "timestamp cannot be NaN");
    }
    if seconds.is_infinite() {
        return Ok(seconds as i64);
    }
    let micros = ((seconds - SECONDS_TO_2000 as f64) * SECOND as f64).round_ties_even() as i128;
    checked_timestamp(micros.saturating_add((SECONDS_TO_2000 * SECOND).into()))
}

/// A negative year is BC.
fn days(year: i64, month: i64, day: i64) -> Result<i64> {
    let civil = Civil::new(year + i64::from(year < 0), month, day);
    if year == 0 || !civil.is_valid() {
        bail!(DATETIME_FIELD_OVERFLOW, "date field value out of range: {year}-{month:02}-{day:02}");
    }
    Ok(civil.days())
}

fn time(hour: i64, minute: i64, second: f64) -> Result<i64> {
    let valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let micros =
        valid.then(|| hour * HOUR + minute * MINUTE + (second * SECOND as f64).round_ties_even() as i64);
    micros.filter(|micros| *micros <= DAY).ok_or_else(|| {
        err!(DATETIME_FIELD_OVERFLOW, "time field value out of range: {hour}:{minute:02}:{second:02}")
    })
}

fn timestamp(
    (year, month, day, hour, minute, second): (i32, i32, i32, i32, i32, f64),
    zone: Option<&TimeZone>,
) -> Result<i64> {
    let days = days(year.into(), month.into(), day.into())?;
    zone::resolve(zone, join(days, time(hour.into(), minute.into(), second)?))
}

/// Here, unlike in AT TIME ZONE, a bare offset counts eastward.
fn given_zone(name: &str) -> Result<TimeZone> {
    if name.starts_with(|c: char| c.is_ascii_digit()) {
        bail!(INVALID_PARAMETER_VALUE, "invalid input syntax for type numeric time zone: \"{name}\"");
    }
    match name.strip_prefix(['+', '-']) {
        Some(offset) => parse::offset_zone(name.starts_with('-'), offset)
            .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "numeric time zone \"{name}\" out of range")),
        None => zone::find(name),
    }
}

fn make_interval(whole_fields: [i32; 6], seconds: f64) -> Result<Interval> {
    let [years, months, weeks, days, hours, minutes] = whole_fields.map(i64::from);
    if !seconds.is_finite() {
        return Err(interval::out_of_range());
    }
    let micros = (i128::from(hours * 60 + minutes) * i128::from(MINUTE))
        .saturating_add((seconds * SECOND as f64).round_ties_even() as i128);
    interval::new(years * 12 + months, weeks * 7 + days, micros)
}
