//! The kinds of value that a setting takes, and the one spelling of each that SHOW gives.

use std::time::Duration;

use jiff::tz::{Offset, TimeZone};

use super::{DateOrder, DateStyle, Settings};
use crate::{Encoding, Error, Result, bail, err};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Bool,
    Integer(i64, i64),
    Real,
    Milliseconds,
    /// Takes a unit, and is shown without one.
    Seconds,
    Kilobytes,
    /// Or -1.
    KilobytesOrUnlimited,
    Choice(&'static [&'static str]),
    Text,
    /// Names with commas between. SET quotes each of its arguments.
    Names,
    DateStyle,
    TimeZone,
    Encoding,
}

const TIME_UNITS: &[(&str, f64)] =
    &[("d", 86_400_000.0), ("h", 3_600_000.0), ("min", 60_000.0), ("s", 1000.0), ("ms", 1.0), ("us", 0.001)];
const SIZE_UNITS: &[(&str, f64)] =
    &[("TB", 1_073_741_824.0), ("GB", 1_048_576.0), ("MB", 1024.0), ("kB", 1.0), ("B", 1.0 / 1024.0)];

/// Whole-hour offsets stop short of a day, as they do in the time zone library.
const MAX_OFFSET_HOURS: f64 = 24.0;

impl Kind {
    /// `pg_settings.vartype`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Integer(..)
            | Self::Milliseconds
            | Self::Seconds
            | Self::Kilobytes
            | Self::KilobytesOrUnlimited => "integer",
            Self::Real => "real",
            Self::Choice(_) => "enum",
            Self::Text | Self::Names | Self::DateStyle | Self::TimeZone | Self::Encoding => "string",
        }
    }

    /// A value in its base unit, and that unit's name, as `pg_settings` shows them.
    pub fn in_base_unit(self, text: &str) -> (String, Option<&'static str>) {
        let (units, unit) = match self {
            Self::Milliseconds => (TIME_UNITS, "ms"),
            Self::Kilobytes | Self::KilobytesOrUnlimited => (SIZE_UNITS, "kB"),
            Self::Seconds => return (text.into(), Some("s")),
            _ => return (text.into(), None),
        };
        (quantity(text, units).unwrap_or_default().to_string(), Some(unit))
    }

    pub(super) fn canonical(self, name: &str, value: &str, current: &Settings) -> Result<String> {
        let invalid = || invalid(name, value);
        let within = |number: i64, min: i64, max: i64| {
            if !(min..=max).contains(&number) {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "{number} is outside the valid range for parameter \"{name}\" ({min} .. {max})"
                );
            }
            Ok(number)
        };
        let with_unit = |units| {
            let number = within(quantity(value, units).ok_or_else(invalid)?, 0, i32::MAX.into())?;
            Ok(in_largest_unit(number, units))
        };
        match self {
            Self::Bool => match boolean(value) {
                Some(on) => Ok(if on { "on" } else { "off" }.into()),
                None => bail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" requires a Boolean value"),
            },
            Self::Integer(min, max) => {
                Ok(within(quantity(value, &[]).ok_or_else(invalid)?, min, max)?.to_string())
            }
            Self::Real => Ok(value.trim().parse::<f64>().map_err(|_| invalid())?.to_string()),
            Self::Milliseconds => with_unit(TIME_UNITS),
            Self::Seconds => {
                let units: Vec<_> =
                    TIME_UNITS.iter().map(|&(unit, millis)| (unit, millis / 1000.0)).collect();
                Ok(within(quantity(value, &units).ok_or_else(invalid)?, 0, i32::MAX.into())?.to_string())
            }
            Self::KilobytesOrUnlimited if quantity(value, SIZE_UNITS) == Some(-1) => Ok("-1".into()),
            Self::Kilobytes | Self::KilobytesOrUnlimited => with_unit(SIZE_UNITS),
            Self::Choice(choices) => {
                let switch = boolean(value).map(|on| if on { "on" } else { "off" });
                let found = choices.iter().find(|c| c.eq_ignore_ascii_case(value) || Some(**c) == switch);
                let hint = || format!("Available values: {}.", choices.join(", "));
                found.map(|choice| (*choice).into()).ok_or_else(|| invalid().hint(hint()))
            }
            Self::Text => Ok(value.into()),
            Self::Names => split_names(value).map(|_| value.into()).ok_or_else(invalid),
            Self::DateStyle => {
                let (style, order) = date_style(value, current)?;
                let style = match style {
                    DateStyle::Iso => "ISO",
                    DateStyle::Sql => "SQL",
                    DateStyle::Postgres => "Postgres",
                    DateStyle::German => "German",
                };
                Ok(format!("{style}, {}", format!("{order:?}").to_uppercase()))
            }
            Self::TimeZone => Ok(time_zone(value)?.0),
            Self::Encoding => Ok(encoding(value)?.name().into()),
        }
    }
}

fn invalid(name: &str, value: &str) -> Error {
    err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{value}\"")
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "true" | "t" | "yes" | "y" | "1" => Some(true),
        "off" | "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// Reads a number with an optional unit, in the base unit.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<i64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let scale = match &text[number.len()..] {
        "" => 1.0,
        unit => units.iter().find(|(name, _)| *name == unit)?.1,
    };
    Some((number.trim().parse::<f64>().ok()? * scale).round_ties_even() as i64)
}

fn in_largest_unit(number: i64, units: &[(&str, f64)]) -> String {
    let fits = |(_, scale): &&(&str, f64)| number != 0 && *scale >= 1.0 && number % *scale as i64 == 0;
    match units.iter().find(fits) {
        Some((unit, scale)) => format!("{}{unit}", number / *scale as i64),
        None => number.to_string(),
    }
}

/// Zero turns a timeout off.
pub(super) fn timeout(text: &str) -> Option<Duration> {
    quantity(text, TIME_UNITS).filter(|&millis| millis > 0).map(|millis| Duration::from_millis(millis as u64))
}

pub(super) fn bytes(text: &str) -> usize {
    quantity(text, SIZE_UNITS).map_or(0, |kilobytes| (kilobytes as usize).saturating_mul(1024))
}

/// Reads names with commas between them. A name is folded to lower case unless it is quoted.
pub(super) fn split_names(text: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(inside) = rest.strip_prefix('"') {
                let (part, after) = inside.split_once('"')?;
                name.push_str(part);
                name.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|c: char| c == ',' || c.is_whitespace()).unwrap_or(rest.len());
            name = Some(rest[..end].to_ascii_lowercase()).filter(|name| !name.is_empty())?;
            rest = &rest[end..];
        }
        names.push(name);
        rest = rest.trim_start();
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(names)
}

/// The part that the text leaves out keeps its current value.
pub(super) fn date_style(text: &str, current: &Settings) -> Result<(DateStyle, DateOrder)> {
    let invalid = || invalid("DateStyle", text);
    let mut style = None;
    let mut order = None;
    for word in split_names(text).ok_or_else(invalid)? {
        let mut set_style = |new| style.replace(new).is_none_or(|old| old == new);
        let mut set_order = |new| order.replace(new).is_none_or(|old| old == new);
        let agrees = match word.as_str() {
            "iso" => set_style(DateStyle::Iso),
            "sql" => set_style(DateStyle::Sql),
            "postgres" => set_style(DateStyle::Postgres),
            "german" => set_style(DateStyle::German),
            "ymd" => set_order(DateOrder::Ymd),
            "dmy" | "euro" | "european" => set_order(DateOrder::Dmy),
            "mdy" | "us" | "noneuro" | "noneuropean" => set_order(DateOrder::Mdy),
            _ => false,
        };
        if !agrees {
            return Err(invalid());
        }
    }
    let implied = (style == Some(DateStyle::German)).then_some(DateOrder::Dmy);
    Ok((style.unwrap_or(current.date_style), order.or(implied).unwrap_or(current.date_order)))
}

/// Takes a zone's name, a number of hours east, or a POSIX rule, whose offsets count westward.
pub(super) fn time_zone(text: &str) -> Result<(String, TimeZone)> {
    let invalid = || invalid("TimeZone", text);
    if let Ok(hours) = text.trim().parse::<f64>() {
        let seconds =
            (hours.abs() < MAX_OFFSET_HOURS).then_some((hours * 3600.0) as i32).ok_or_else(invalid)?;
        let (east, west) = if seconds < 0 { ('-', '+') } else { ('+', '-') };
        let clock = match (seconds.abs() / 3600, seconds.abs() / 60 % 60) {
            (hours, 0) => format!("{hours:02}"),
            (hours, minutes) => format!("{hours:02}:{minutes:02}"),
        };
        let offset = Offset::from_seconds(seconds).map_err(|_| invalid())?;
        return Ok((format!("<{east}{clock}>{west}{clock}"), TimeZone::fixed(offset)));
    }
    if let Some(zone) = TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()) {
        return Ok((zone.iana_name().unwrap_or(text).into(), zone));
    }
    let rule = text.to_uppercase();
    let zone = TimeZone::posix(&rule).ok().or_else(|| fixed_rule(&rule)).ok_or_else(invalid)?;
    Ok((rule, zone))
}

/// A rule without summer time whose label POSIX would refuse, as in `+05:30` and `<+05:30>-05:30`.
fn fixed_rule(rule: &str) -> Option<TimeZone> {
    let clock = rule.rsplit('>').next()?.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let mut seconds = 0;
    let mut scales = [3600, 60, 1].into_iter();
    for part in clock.strip_prefix(['+', '-']).unwrap_or(clock).split(':') {
        seconds += i32::from(part.parse::<u8>().ok()?) * scales.next()?;
    }
    Offset::from_seconds(if clock.starts_with('-') { seconds } else { -seconds }).ok().map(TimeZone::fixed)
}

pub(super) fn encoding(text: &str) -> Result<Encoding> {
    Encoding::parse(text).ok_or_else(|| invalid("client_encoding", text).hint(Encoding::hint()))
}
