//! Sums and differences of dates, times and intervals, moves between zones, and OVERLAPS.

use arrow::array::ArrayRef;
use jiff::tz::TimeZone;
use seine_types::time::interval::{self, negate, shift};
use seine_types::time::{
    Civil, DAY, SECOND, checked_date, checked_timestamp, date_to_timestamp, is_finite, is_finite_date,
    is_valid_date, zone,
};
use seine_types::{Interval, Result, Type, Value, bail, err};

use super::{for_timestamps, zone_of};
use crate::{Function, FunctionRegistry, FunctionTag, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    dates(registry);
    timestamps(registry);
    intervals(registry);
    zones(registry);
    for_timestamps(registry, "age", "T, T -> interval", kernel!(call, |a, b| age(a, b, zone_of(call))));
    for ty in ["timestamp", "timestamptz"] {
        let since_midnight = |call: &Invocation<'_>| {
            let (today, _) = zone::local_day_and_time(
                Some(&call.context.settings.time_zone),
                call.context.transaction_micros,
            );
            let midnight = zone::resolve(zone_of(call), (today * DAY).into())?;
            call.map(|then| age(midnight, then, zone_of(call)))
        };
        registry.scalar("age", &format!("{ty} -> interval"), since_midnight).stable();
    }
    for ty in ["time", "timestamp", "timestamptz"] {
        for (first, second) in [(ty, ty), (ty, "interval"), ("interval", ty), ("interval", "interval")] {
            registry
                .scalar("overlaps", &format!("{ty}, {first}, {ty}, {second} -> bool"), overlaps)
                .takes_nulls()
                .stable()
                .tag(FunctionTag::PeriodsOverlap);
        }
    }
    registry.scalar("isfinite", "date -> bool", kernel!(|date| Ok(is_finite_date(date))));
    registry.scalar("isfinite", "interval -> bool", kernel!(|_: Interval| Ok(true)));
    for_timestamps(registry, "isfinite", "T -> bool", kernel!(|at| Ok(is_finite(at))));
}

/// Declares `a + b` and `b + a`.
fn commutative(
    registry: &mut FunctionRegistry,
    name: &'static str,
    [a, b, result]: [&str; 3],
    kernel: fn(&Invocation<'_>) -> Result<ArrayRef>,
) {
    let swapped = move |call: &Invocation<'_>| {
        let arguments = &[call.arguments[1].clone(), call.arguments[0].clone()];
        kernel(&Invocation { arguments, types: &[call.types[1].clone(), call.types[0].clone()], ..*call })
    };
    let tag = (b == "interval" && a == result).then_some(FunctionTag::AddInterval);
    let settle = |function: &mut Function| _ = (result == "timestamptz").then(|| function.stable());
    settle(registry.scalar(name, &format!("{a}, {b} -> {result}"), kernel).tag(tag));
    settle(registry.scalar(name, &format!("{b}, {a} -> {result}"), swapped));
}

fn add_days(call: &Invocation<'_>, sign: i64) -> Result<ArrayRef> {
    let sum = |date: i32, days: i32| i64::from(date) + sign * i64::from(days);
    call.map_flagged(
        |(date, days)| (sum(date, days) as i32, !is_valid_date(sum(date, days)) | !is_finite_date(date)),
        &|(date, days)| {
            if is_finite_date(date) { checked_date(sum(date, days)) } else { Ok(date) }
        },
    )
}

fn dates(registry: &mut FunctionRegistry) {
    commutative(registry, "+", ["date", "int4", "date"], |call| add_days(call, 1));
    registry.scalar("-", "date, int4 -> date", |call| add_days(call, -1));
    registry
        .scalar("-", "date, date -> int4", |call| {
            let finite = |a, b| is_finite_date(a) & is_finite_date(b);
            call.map_flagged(|(a, b): (i32, i32)| (a.wrapping_sub(b), !finite(a, b)), &|(a, b)| {
                finite(a, b)
                    .then(|| a - b)
                    .ok_or_else(|| err!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite dates"))
            })
        })
        .tag(FunctionTag::TimeDifference);
    commutative(
        registry,
        "+",
        ["date", "interval", "timestamp"],
        kernel!(|date, by| shift(date_to_timestamp(date)?, by, None)),
    );
    registry.scalar(
        "-",
        "date, interval -> timestamp",
        kernel!(|date, by| shift(date_to_timestamp(date)?, negate(by)?, None)),
    );
    commutative(
        registry,
        "+",
        ["date", "time", "timestamp"],
        kernel!(|date, micros| {
            shift(date_to_timestamp(date)?, Interval { months: 0, days: 0, micros }, None)
        }),
    );
}

fn add_to_time(time: i64, micros: i64) -> i64 {
    (time + micros % DAY).rem_euclid(DAY)
}

fn timestamps(registry: &mut FunctionRegistry) {
    for ty in ["timestamp", "timestamptz"] {
        commutative(registry, "+", [ty, "interval", ty], |call| {
            let zone = zone_of(call);
            call.map(|(at, by)| shift(at, by, zone))
        });
        registry
            .scalar(
                "-",
                &format!("{ty}, {ty} -> interval"),
                kernel!(|a: i64, b: i64| {
                    if !is_finite(a) || !is_finite(b) {
                        bail!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite timestamps");
                    }
                    let micros = a.checked_sub(b).ok_or_else(interval::out_of_range)?;
                    Ok(Interval { months: 0, days: (micros / DAY) as i32, micros: micros % DAY })
                }),
            )
            .tag(FunctionTag::TimeDifference);
    }
    for_timestamps(registry, "-", "T, interval -> T", |call| {
        let zone = zone_of(call);
        call.map(|(at, by)| shift(at, negate(by)?, zone))
    });
    commutative(
        registry,
        "+",
        ["time", "interval", "time"],
        kernel!(|time, by: Interval| Ok(add_to_time(time, by.micros))),
    );
    registry.scalar(
        "-",
        "time, interval -> time",
        kernel!(|time, by: Interval| Ok(add_to_time(time, -(by.micros % DAY)))),
    );
    registry
        .scalar(
            "-",
            "time, time -> interval",
            kernel!(|a: i64, b: i64| Ok(Interval { months: 0, days: 0, micros: a - b })),
        )
        .tag(FunctionTag::TimeDifference);
}

fn intervals(registry: &mut FunctionRegistry) {
    registry.scalar("+", "interval, interval -> interval", kernel!(|a, b| interval::add(a, b)));
    registry.scalar("-", "interval, interval -> interval", kernel!(|a, b| interval::subtract(a, b)));
    commutative(registry, "*", ["interval", "float8", "interval"], kernel!(|a, b| interval::multiply(a, b)));
    registry.scalar("/", "interval, float8 -> interval", kernel!(|a, b| interval::divide(a, b)));
    let mut unary = |name, compute: fn(Interval) -> Result<Interval>| {
        registry.scalar(name, "interval -> interval", move |call| call.map(compute));
    };
    unary("-", negate);
    unary("justify_hours", interval::justify_hours);
    unary("justify_days", interval::justify_days);
    unary("justify_interval", interval::justify);
}

/// AT TIME ZONE.
fn zones(registry: &mut FunctionRegistry) {
    type Convert = fn(&TimeZone, i64) -> Result<i64>;
    let directions: [(_, Convert, i128); 2] =
        [("timestamptz -> timestamp", zone::to_local, 1), ("timestamp -> timestamptz", zone::to_instant, -1)];
    for (signature, convert, sign) in directions {
        registry.scalar("timezone", &format!("text, {signature}"), move |call| {
            let mut zone = call.prepare(0, zone::find);
            call.map(|(name, at): (&str, i64)| convert(zone.get(name)?, at))
        });
        registry.scalar(
            "timezone",
            &format!("interval, {signature}"),
            kernel!(|east: Interval, at: i64| match east {
                _ if !is_finite(at) => Ok(at),
                Interval { months: 0, days: 0, micros } => {
                    checked_timestamp(i128::from(at) + sign * i128::from(micros / SECOND * SECOND))
                }
                _ => bail!(INVALID_PARAMETER_VALUE, "an interval time zone must not include months or days"),
            }),
        );
    }
}

/// Subtracts field by field. Days that are borrowed come from the earlier moment's month.
fn age(a: i64, b: i64, zone: Option<&TimeZone>) -> Result<Interval> {
    if !is_finite(a) || !is_finite(b) {
        bail!(DATETIME_FIELD_OVERFLOW, "cannot take the age of an infinite timestamp");
    }
    let [(early_day, early_time), (late_day, late_time)] =
        [a.min(b), a.max(b)].map(|at| zone::local_day_and_time(zone, at));
    let early = Civil::of(early_day);
    let late = Civil::of(late_day);
    let days = late.day - early.day - i64::from(late_time < early_time);
    let months = (late.year - early.year) * 12 + late.month - early.month - i64::from(days < 0);
    let days = if days < 0 { days + early.days_in_month() } else { days };
    let age = interval::new(months, days, (late_time - early_time).rem_euclid(DAY).into())?;
    if a < b { negate(age) } else { Ok(age) }
}

/// A period includes its start but not its end, unless they are the same. A NULL end is unknown.
fn overlaps(call: &Invocation<'_>) -> Result<ArrayRef> {
    let is_time = matches!(call.types[0], Type::Time(_));
    let period = |start: &Value, end: &Value| -> Result<Option<(i64, Option<i64>)>> {
        let end = match (start.as_int(), end.as_bytes().map(Interval::from_bytes).transpose()?) {
            (Some(start), Some(length)) if is_time => Some(add_to_time(start, length.micros)),
            (Some(start), Some(length)) => Some(shift(start, length, zone_of(call))?),
            _ => end.as_int(),
        };
        Ok(match (start.as_int(), end) {
            (Some(a), Some(b)) => Some((a.min(b), Some(a.max(b)))),
            (a, b) => a.or(b).map(|only| (only, None)),
        })
    };
    call.map_with_nulls(|row: Vec<Value>| {
        let (Some(a), Some(b)) = (period(&row[0], &row[1])?, period(&row[2], &row[3])?) else {
            return Ok(None);
        };
        let (first, second) = if a.0 <= b.0 { (a, b) } else { (b, a) };
        Ok(match (first.1, second.1) {
            (Some(end), _) if first.0 < second.0 && second.0 < end => Some(true),
            (Some(_), Some(_)) => Some(first.0 == second.0),
            _ => None,
        })
    })
}
