//! The present time, and dates, times and intervals made from numbers.

use jiff::tz::TimeZone;
use seine_types::time::{
    Civil, DAY, HOUR, MINUTE, SECOND, checked_date, checked_timestamp, interval, join, parse, round_micros,
    zone,
};
use seine_types::{Interval, Result, Type, Value, bail, err};

use crate::{Effect, Invocation, State, Table};

const DATE_AND_TIME: &str = "int4, int4, int4, int4, int4, float8";
const NAMES: &[&str] = &["year", "month", "mday", "hour", "min", "sec", "timezone"];

pub(super) fn declare(table: &mut Table) {
    for name in ["now", "transaction_timestamp"] {
        table
            .scalar(name, "-> timestamptz", |call| call.map_rows(|_| Ok(call.context.transaction_micros)))
            .stable();
    }
    table
        .scalar("statement_timestamp", "-> timestamptz", |call| {
            call.map_rows(|_| Ok(call.context.statement_micros))
        })
        .stable();
    table
        .scalar("clock_timestamp", "-> timestamptz", |call| {
            call.map_rows(|_| Ok(jiff::Timestamp::now().as_microsecond()))
        })
        .volatile()
        .effect(Effect::Reads(State::Clock));
    table
        .scalar("timeofday", "-> text", |call| {
            let now = || jiff::Timestamp::now().to_zoned(call.context.settings.time_zone.clone());
            call.map_rows(|_| Ok(now().strftime("%a %b %d %H:%M:%S%.6f %Y %Z").to_string()))
        })
        .volatile()
        .effect(Effect::Reads(State::Clock));
    sql_values(table);
    table.scalar("to_timestamp", "float8 -> timestamptz", |call| call.map1(from_epoch));

    table
        .scalar("make_date", "int4, int4, int4 -> date", |call| {
            call.map3(|year: i32, month: i32, day: i32| {
                checked_date(days(year.into(), month.into(), day.into())?)
            })
        })
        .names(&["year", "month", "day"]);
    table
        .scalar("make_time", "int4, int4, float8 -> time", |call| {
            call.map3(|hour: i32, minute: i32, second| time(hour.into(), minute.into(), second))
        })
        .names(&NAMES[3..6]);
    table
        .scalar("make_timestamp", &format!("{DATE_AND_TIME} -> timestamp"), |call| {
            call.each_row(|row| timestamp(row, None))
        })
        .names(&NAMES[..6]);
    table
        .scalar("make_timestamptz", &format!("{DATE_AND_TIME} -> timestamptz"), |call| {
            call.each_row(|row| timestamp(row, Some(&call.context.settings.time_zone)))
        })
        .names(&NAMES[..6])
        .stable();
    table
        .scalar("make_timestamptz", &format!("{DATE_AND_TIME}, text -> timestamptz"), |call| {
            call.each_row(|row| timestamp(row, Some(&given_zone(row[6].as_text().unwrap_or_default())?)))
        })
        .names(NAMES)
        .stable();
    table
        .scalar("make_interval", "int4, int4, int4, int4, int4, int4, float8 -> interval", |call| {
            call.each_row(|row| Ok(make_interval(row)?.to_bytes()[..].into()))
        })
        .names(&["years", "months", "weeks", "days", "hours", "mins", "secs"])
        .defaults([0.into(), 0.into(), 0.into(), 0.into(), 0.into(), 0.into(), 0.0.into()]);
}

/// CURRENT_DATE and its kin, which SQL writes without brackets unless it gives a precision.
fn sql_values(table: &mut Table) {
    let kernel = |call: &Invocation<'_>| {
        let now = call.context.transaction_micros;
        let (day, time) = zone::local_day_and_time(Some(&call.context.settings.time_zone), now);
        call.each_row(|row| {
            let digits = row.first().and_then(Value::as_int).unwrap_or(6).clamp(0, 6) as u8;
            Ok(Value::Int(match call.result {
                Type::Date => day,
                Type::Time(_) => round_micros(time, digits),
                Type::Timestamp(_) => round_micros(day * DAY + time, digits),
                _ => round_micros(now, digits),
            }))
        })
    };
    table.scalar("current_date", "-> date", kernel).stable();
    for (name, ty) in
        [("current_timestamp", "timestamptz"), ("localtimestamp", "timestamp"), ("localtime", "time")]
    {
        table.scalar(name, &format!("-> {ty}"), kernel).stable();
        table.scalar(name, &format!("int4 -> {ty}"), kernel).stable();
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

fn timestamp(row: &[Value], zone: Option<&TimeZone>) -> Result<Value> {
    let whole = |position: usize| row[position].as_int().unwrap_or(0);
    let days = days(whole(0), whole(1), whole(2))?;
    let time = time(whole(3), whole(4), row[5].as_float().unwrap_or(0.0))?;
    zone::resolve(zone, join(days, time)).map(Value::from)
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

fn make_interval(row: &[Value]) -> Result<Interval> {
    let whole = |position: usize| row[position].as_int().unwrap_or(0);
    let seconds =
        row[6].as_float().filter(|seconds| seconds.is_finite()).ok_or_else(interval::out_of_range)?;
    let micros = (i128::from(whole(4) * 60 + whole(5)) * i128::from(MINUTE))
        .saturating_add((seconds * SECOND as f64).round_ties_even() as i128);
    interval::new(whole(0) * 12 + whole(1), whole(2) * 7 + whole(3), micros)
}
