//! Operators and functions on dates, times and intervals.
//!
//! A kernel that serves both timestamp types takes an optional zone: with one, the calendar is that
//! zone's. Such a function is stable, since the zone is the session's.

/// If `$known` is one of the commonest units, returns `$body` with `$unit` as that constant. Each then has a loop of
/// its own, without a choice of unit for each row.
macro_rules! return_for_common_unit {
    ($known:expr, |$unit:ident| $body:expr) => {
        return_for_common_unit!($known, $unit, $body, Minute Hour Day Week Month Year DayOfWeek Epoch)
    };
    ($known:expr, $unit:ident, $body:expr, $($name:ident)+) => {
        match $known {
            $(Some(Unit::$name) => {
                const $unit: Unit = Unit::$name;
                return $body;
            })+
            _ => {}
        }
    };
}

mod arithmetic;
mod construct;
mod extract;
mod truncate;

use arrow::array::ArrayRef;
use jiff::tz::TimeZone;
use seine_types::time::unit::Unit;
use seine_types::{Error, Result, Type, builtin_name, err};

use crate::{FunctionRegistry, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    arithmetic::declare(registry);
    construct::declare(registry);
    extract::declare(registry);
    truncate::declare(registry);
}

/// Declares a function for timestamp and for timestamptz, which `T` stands for in the signature.
pub(super) fn for_timestamps(
    registry: &mut FunctionRegistry,
    name: &'static str,
    signature: &str,
    kernel: fn(&Invocation<'_>) -> Result<ArrayRef>,
) {
    registry.scalar(name, &signature.replace('T', "timestamp"), kernel);
    registry.scalar(name, &signature.replace('T', "timestamptz"), kernel).stable();
}

/// The session's zone, if the call has a timestamptz argument.
pub(super) fn zone_of<'a>(call: &Invocation<'a>) -> Option<&'a TimeZone> {
    call.types.iter().any(|ty| matches!(ty, Type::TimestampTz(_))).then_some(&call.context.settings.time_zone)
}

/// The unit that the first argument names, if it is a constant.
fn known_unit(call: &Invocation<'_>) -> Option<Unit> {
    let name = Some(&call.arguments[0]).filter(|name| name.constant)?.value(0).ok()?;
    Unit::named(name.as_text()?)
}

fn unknown_unit(name: &str, ty: &Type) -> Error {
    err!(
        INVALID_PARAMETER_VALUE,
        "unit \"{}\" not recognized for type {}",
        name.to_lowercase(),
        builtin_name(ty)
    )
}

/// Finds a unit that `is_supported` for a type.
fn unit_for(name: &str, ty: &Type, is_supported: impl Fn(Unit) -> bool) -> Result<Unit> {
    let unit = Unit::named(name).ok_or_else(|| unknown_unit(name, ty))?;
    is_supported(unit).then_some(unit).ok_or_else(|| {
        err!(
            FEATURE_NOT_SUPPORTED,
            "unit \"{}\" not supported for type {}",
            name.to_lowercase(),
            builtin_name(ty)
        )
    })
}
