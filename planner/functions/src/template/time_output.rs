//! `to_char` for timestamps and intervals.

use jiff::tz::TimeZone;
use seine_types::time::calendar::{WEEKDAYS, iso_week, iso_year_start, signed_year, weekday};
use seine_types::time::interval::DAYS_PER_MONTH;
use seine_types::time::{Civil, Clock, JULIAN_1970, SECOND, zone};
use seine_types::{Interval, Result, err};

use super::time_pattern::{Case, Field, Item, Pattern};
use super::{Piece, ordinal_suffix, roman};

/// Names of months and days are padded to the length of "September" and "Wednesday".
const LONGEST_NAME: usize = 9;

pub(super) struct Fields<'a> {
    /// An interval's years, months and days, which may be zero or negative.
    civil: Civil,
    micros: i64,
    /// The day number, which an interval lacks.
    days: Option<i64>,
    zone: Option<(&'a TimeZone, i64)>,
}

impl<'a> Fields<'a> {
    pub(super) fn of_timestamp(at: i64, zone: Option<&'a TimeZone>) -> Self {
        let (days, micros) = zone::local_day_and_time(zone, at);
        Self { civil: Civil::of(days), micros, days: Some(days), zone: zone.map(|zone| (zone, at)) }
    }

    pub(super) fn of_interval(Interval { months, days, micros }: Interval) -> Self {
        let civil = Civil::new((months / 12).into(), (months % 12).into(), days.into());
        Self { civil, micros, days: None, zone: None }
    }

    pub(super) fn write(&self, template: &[Item], out: &mut String) -> Result<()> {
        for item in template {
            match item {
                Piece::Literal { character, .. } => out.push(*character),
                Piece::Pattern(pattern) => match self.number(pattern.field)? {
                    Some((value, width)) => write_number(value, width, pattern, out),
                    None => self.write_words(pattern, out)?,
                },
            }
        }
        Ok(())
    }

    fn days(&self) -> Result<i64> {
        self.days.ok_or_else(|| {
            err!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value")
                .hint("Intervals are not tied to specific calendar dates.")
        })
    }

    fn shown_year(&self, year: i64) -> i64 {
        if self.days.is_some() { signed_year(year).abs() } else { year }
    }

    /// A numeric field's value and its usual number of digits.
    #[inline]
    fn number(&self, field: Field) -> Result<Option<(i64, u8)>> {
        let Civil { year, month, day } = self.civil;
        let clock = || Clock::of(self.micros);
        let day_of_year =
            || self.days.map_or((year * 12 + month) * DAYS_PER_MONTH + day, |_| self.civil.day_of_year());
        let last_digits = |year: i64, digits: u8| match self.shown_year(year) {
            year if digits < 4 => (year % 10_i64.pow(digits.into()), digits),
            year => (year, digits),
        };
        Ok(Some(match field {
            Field::Hour12 => (if clock().hour % 12 == 0 { 12 } else { clock().hour % 12 }, 2),
            Field::Hour24 => (clock().hour, 2),
            Field::Minute => (clock().minute, 2),
            Field::Second => (clock().second, 2),
            Field::SecondOfDay => (self.micros / SECOND, 1),
            Field::Fraction(digits) => (clock().micro / 10_i64.pow(6 - u32::from(digits)), digits),
            Field::Year(digits) => last_digits(year, digits),
            Field::IsoYear(digits) => last_digits(iso_week(self.days()?).0, digits),
            Field::Century if self.days.is_none() => (year / 100, 2),
            Field::Century => (signed_year((year + 99).div_euclid(100)), 2),
            Field::Quarter if month != 0 => ((month - 1) / 3 + 1, 1),
            Field::Month => (month, 2),
            Field::WeekOfYear => ((day_of_year() - 1) / 7 + 1, 2),
            Field::IsoWeek => (iso_week(self.days()?).1, 2),
            Field::WeekOfMonth => ((day - 1) / 7 + 1, 1),
            Field::DayOfYear => (day_of_year(), 3),
            Field::IsoDayOfYear => (self.days()? - iso_year_start(iso_week(self.days()?).0) + 1, 3),
            Field::Day => (day, 2),
            Field::DayOfWeek => (weekday(self.days()?) + 1, 1),
            Field::IsoDayOfWeek => (weekday(self.days()? - 1) + 1, 1),
            Field::Julian => (self.days()? + JULIAN_1970, 1),
            _ => return Ok(None),
        }))
    }

    fn write_words(&self, pattern: &Pattern, out: &mut String) -> Result<()> {
        let start = out.len();
        let mut write_name = |name: &str, short: bool| {
            out.push_str(if short { &name[..3] } else { name });
            if !short && !pattern.unpadded {
                out.extend(std::iter::repeat_n(' ', LONGEST_NAME - name.len()));
            }
        };
        match pattern.field {
            Field::MonthName { short } => write_name(self.days().map(|_| self.civil.month_name())?, short),
            Field::DayName { short } => write_name(WEEKDAYS[weekday(self.days()?) as usize], short),
            Field::YearWithComma => {
                let year = self.shown_year(self.civil.year);
                let digits = format!("{},{:03}", year / 1000, year % 1000);
                out.push_str(&digits);
                out.extend(pattern.ordinal.map(|upper| ordinal_suffix(&digits, upper)));
                return Ok(());
            }
            _ => out.push_str(&self.words(pattern)?),
        }
        match pattern.case {
            Case::Upper => out[start..].make_ascii_uppercase(),
            Case::Capitalised => {}
            Case::Lower => out[start..].make_ascii_lowercase(),
        }
        Ok(())
    }

    fn words(&self, pattern: &Pattern) -> Result<String> {
        let padded =
            |word: &str, width: usize| format!("{word:0$}", if pattern.unpadded { 0 } else { width });
        let initials = |word: &str, dotted: bool| {
            if dotted { format!("{}.{}.", &word[..1], &word[1..]) } else { word.into() }
        };
        let offset = || self.days().map(|_| self.zone.map_or(0, |(zone, at)| zone::offset_at(zone, at)));
        let offset_hours = |seconds: i64, width: usize| {
            format!("{}{:0width$}", if seconds < 0 { '-' } else { '+' }, seconds.abs() / 3600)
        };
        let Civil { year, month, .. } = self.civil;
        Ok(match pattern.field {
            Field::Meridiem { dotted } => {
                initials(if Clock::of(self.micros).hour % 24 >= 12 { "PM" } else { "AM" }, dotted)
            }
            Field::Era { dotted } => {
                self.days().map(|_| initials(if year <= 0 { "BC" } else { "AD" }, dotted))?
            }
            Field::RomanMonth => match month {
                0 if year == 0 => String::new(),
                0 => padded(if year > 0 { "XII" } else { "I" }, 4),
                _ => padded(&roman(if month < 0 { 13 + month } else { month }), 4),
            },
            Field::ZoneName => {
                self.days().map(|_| self.zone.map(|(zone, at)| zone::label_at(zone, at)))?.unwrap_or_default()
            }
            Field::ZoneHour => offset_hours(offset()?, 2),
            Field::ZoneMinute => format!("{:02}", offset()?.abs() / 60 % 60),
            Field::ZoneOffset => {
                match (offset_hours(offset()?, if pattern.unpadded { 0 } else { 2 }), offset()?.abs() % 3600)
                {
                    (hours, 0) => hours,
                    (hours, seconds) => format!("{hours}:{:02}", seconds / 60),
                }
            }
            _ => String::new(),
        })
    }
}

#[inline]
fn write_number(value: i64, digits: u8, pattern: &Pattern, text: &mut String) {
    let two_digits =
        |value: i64| [value / 10, value % 10].map(|digit| char::from((b'0' + digit as u8) & 0x7f));
    match (digits, value) {
        _ if pattern.unpadded || pattern.ordinal.is_some() => {}
        (2, 0..100) => return text.extend(two_digits(value)),
        (4, 0..10_000) => {
            return text.extend(two_digits(value / 100).into_iter().chain(two_digits(value % 100)));
        }
        _ => {}
    }
    let width = match pattern.field {
        Field::Fraction(_) => digits,
        _ if pattern.unpadded => 0,
        Field::Day | Field::DayOfYear | Field::WeekOfYear => digits,
        _ => digits + u8::from(value < 0),
    };
    let mut buffer = itoa::Buffer::new();
    let magnitude = buffer.format(value.unsigned_abs());
    text.extend((value < 0).then_some('-'));
    text.extend(std::iter::repeat_n(
        '0',
        usize::from(width).saturating_sub(magnitude.len() + usize::from(value < 0)),
    ));
    text.push_str(magnitude);
    if let Some(upper) = pattern.ordinal {
        text.push_str(&ordinal_suffix(magnitude, upper));
    }
}
