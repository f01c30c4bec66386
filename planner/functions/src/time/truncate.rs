//! `date_trunc` and `date_bin`: the start of the period that a moment is in.

use arrow::array::ArrayRef;
use jiff::tz::TimeZone;
use seine_types::time::calendar::week_start;
use seine_types::time::unit::Unit;
use seine_types::time::{
    Civil, DAY, HOUR, MINUTE, SECOND, checked_timestamp, interval, is_finite, join, zone,
};
use seine_types::{Interval, Result, Type, bail};

use super::{unit_for, unknown_unit, zone_of};
use crate::{Fallibility, FunctionRegistry, FunctionTag, Invocation, Monotonicity};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let in_session_zone = |call: &Invocation<'_>| {
        let mut unit = call.prepare(0, |name: &str| truncation_unit(name, &call.types[1]));
        let zone = zone_of(call);
        let known = super::known_unit(call).filter(|&unit| unit <= Unit::Millennium);
        return_for_common_unit!(known, |UNIT| call.map(|((), at)| truncate(at, UNIT, zone)));
        call.map(|(name, at): (&str, i64)| truncate(at, *unit.get(name)?, zone))
    };
    registry
        .scalar("date_trunc", "text, timestamp -> timestamp", in_session_zone)
        .fallibility(Fallibility::UnlessTextIsConstant)
        .monotone(&[Monotonicity::Increasing { argument: 1 }]);
    registry
        .scalar("date_trunc", "text, timestamptz -> timestamptz", in_session_zone)
        .tag(FunctionTag::TruncateTime)
        .fallibility(Fallibility::UnlessTextIsConstant)
        .stable();
    registry
        .scalar("date_trunc", "text, timestamptz, text -> timestamptz", |call| {
            let mut unit = call.prepare(0, |name: &str| truncation_unit(name, &call.types[1]));
            let mut zone = call.prepare(2, zone::find);
            call.map(|(name, at, zone_name): (&str, i64, &str)| {
                truncate(at, *unit.get(name)?, Some(zone.get(zone_name)?))
            })
        })
        .fallibility(Fallibility::UnlessTextIsConstant);
    registry
        .scalar("date_trunc", "text, interval -> interval", |call| {
            let mut unit = call.prepare(0, |name: &str| truncation_unit(name, &call.types[1]));
            call.map(|(name, interval): (&str, Interval)| Ok(truncate_interval(interval, *unit.get(name)?)))
        })
        .fallibility(Fallibility::UnlessTextIsConstant);
    for ty in ["timestamp", "timestamptz"] {
        registry.scalar("date_bin", &format!("interval, {ty}, {ty} -> {ty}"), bins);
    }
}

fn truncation_unit(name: &str, ty: &Type) -> Result<Unit> {
    match Unit::named(name) {
        Some(unit) if unit >= Unit::DayOfWeek => Err(unknown_unit(name, ty)),
        _ => unit_for(name, ty, |unit| {
            unit <= Unit::Millennium && (unit != Unit::Week || !matches!(ty, Type::Interval(_)))
        }),
    }
}

/// What is left over from whole units of a clock.
#[inline]
fn excess(micros: i64, unit: Unit) -> i64 {
    match unit {
        Unit::Microsecond => 0,
        Unit::Millisecond => micros % 1000,
        Unit::Second => micros % SECOND,
        Unit::Minute => micros % MINUTE,
        Unit::Hour => micros % HOUR,
        _ => micros,
    }
}

/// Within a day the zone's offset is kept, so that each of two repeated hours has its own start.
#[inline(always)]
fn truncate(at: i64, unit: Unit, zone: Option<&TimeZone>) -> Result<i64> {
    if !is_finite(at) {
        return Ok(at);
    }
    let (days, time) = zone::local_day_and_time(zone, at);
    let first_day = match unit {
        Unit::Day => days,
        Unit::Week => week_start(days),
        _ if unit < Unit::Day => return Ok(at - excess(time, unit)),
        _ => {
            let Civil { year, month, day } = Civil::of(days);
            let new_year =
                |first: i64, span: i64| Civil::new(year - (year - first).rem_euclid(span), 1, 1).days();
            match unit {
                Unit::Month => days - day + 1,
                Unit::Quarter => Civil::new(year, month - (month - 1) % 3, 1).days(),
                Unit::Year => new_year(0, 1),
                Unit::Decade => new_year(0, 10),
                Unit::Century => new_year(1, 100),
                _ => new_year(1, 1000),
            }
        }
    };
    zone::resolve(zone, join(first_day, 0))
}

fn truncate_interval(interval: Interval, unit: Unit) -> Interval {
    let months = match unit {
        Unit::Month => 1,
        Unit::Quarter => 3,
        Unit::Year => 12,
        Unit::Decade => 120,
        Unit::Century => 1200,
        Unit::Millennium => 12_000,
        _ => return Interval { micros: interval.micros - excess(interval.micros, unit), ..interval },
    };
    Interval { months: interval.months / months * months, days: 0, micros: 0 }
}

fn bins(call: &Invocation<'_>) -> Result<ArrayRef> {
    call.map(|(stride, at, origin): (Interval, i64, i64)| {
        if !is_finite(at) {
            return Ok(at);
        }
        if !is_finite(origin) {
            bail!(DATETIME_FIELD_OVERFLOW, "origin out of range");
        }
        if stride.months != 0 {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "timestamps cannot be binned into intervals containing months or years"
            );
        }
        let stride = i64::from(stride.days).checked_mul(DAY).and_then(|days| days.checked_add(stride.micros));
        let (stride, elapsed) = stride.zip(at.checked_sub(origin)).ok_or_else(interval::out_of_range)?;
        if stride <= 0 {
            bail!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero");
        }
        checked_timestamp(i128::from(at) - i128::from(elapsed.rem_euclid(stride)))
    })
}
