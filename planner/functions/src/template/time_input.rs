//! `to_date` and `to_timestamp`: reading a moment by a template.
//!
//! Unless the template begins with `FX`, spaces are skipped and any separator matches any other.
//! Fields that the text does not reach stay unset, and text beyond the template is ignored.

use jiff::tz::TimeZone;
use seine_types::time::calendar::{MONTHS, WEEKDAYS, iso_year_start};
use seine_types::time::{Civil, HOUR, JULIAN_1970, MINUTE, SECOND, round_micros, zone};
use seine_types::{Error, Result, bail, err};

use super::time_pattern::{Field, Item, Pattern};
use super::{Piece, roman};

pub(super) struct Moment {
    pub(super) days: i64,
    pub(super) time: i64,
    pub(super) zone: Option<TimeZone>,
}

/// As in PostgreSQL, a field that is zero counts as unset.
#[derive(Default)]
struct Found {
    year: i64,
    year_digits: u8,
    century: i64,
    before_christ: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    week_of_year: i64,
    week_of_month: i64,
    /// Monday is 1.
    weekday: i64,
    julian: i64,
    /// Whether the date is given by ISO weeks, once a field has settled that.
    iso: Option<bool>,
    hour: i64,
    twelve_hours: bool,
    afternoon: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    micro: i64,
    zone_sign: i64,
    zone_hour: i64,
    zone_minute: i64,
}

struct Input<'a> {
    rest: &'a str,
    /// The separator that was last passed over, which may turn out to be an offset's sign.
    skipped: Option<char>,
}

fn is_separator(character: char) -> bool {
    character.is_ascii_punctuation() || character.is_ascii_whitespace()
}

pub(super) fn read(text: &str, template: &[Item]) -> Result<Moment> {
    let mut input = Input { rest: text, skipped: None };
    let mut found = Found::default();
    // `spare` counts spaces skipped that the template has not yet accounted for.
    let mut exact = false;
    let mut spare = 0;
    for (position, item) in template.iter().enumerate() {
        if input.rest.is_empty() {
            break;
        }
        match item {
            Piece::Pattern(Pattern { field: Field::Exact, .. }) => exact = true,
            Piece::Pattern(pattern) => {
                // A separator counts as a sign only if the template had none to match it with.
                if exact || input.skip_spaces() > 0 || spare <= 0 {
                    input.skipped = None;
                }
                let runs_on = match template.get(position + 1) {
                    _ if pattern.unpadded || pattern.ordinal.is_some() => false,
                    Some(Piece::Pattern(next)) => is_numeric(next.field),
                    Some(Piece::Literal { character, .. }) => character.is_ascii_digit(),
                    None => false,
                };
                found.read(pattern, runs_on, &mut input)?;
                input.skipped = None;
                spare = if exact { 0 } else { input.skip_spaces() };
            }
            Piece::Literal { character, quoted } => {
                if position == 0 {
                    spare = input.skip_spaces();
                }
                let is_loose = !exact && !quoted && is_separator(*character);
                if is_loose && !input.rest.starts_with(is_separator) || !is_loose && spare > 0 {
                    spare -= 1;
                } else {
                    input.skipped = input.advance();
                }
            }
        }
    }
    found.moment(text)
}

fn is_numeric(field: Field) -> bool {
    use Field::*;
    !matches!(
        field,
        Meridiem { .. }
            | Era { .. }
            | MonthName { .. }
            | DayName { .. }
            | RomanMonth
            | ZoneName
            | ZoneHour
            | ZoneOffset
            | Exact
    )
}

impl Input<'_> {
    fn advance(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let first = characters.next();
        self.rest = characters.as_str();
        first
    }

    fn skip_spaces(&mut self) -> i64 {
        let before = self.rest.len();
        self.rest = self.rest.trim_ascii_start();
        (before - self.rest.len()) as i64
    }

    fn invalid(&self, pattern: &Pattern) -> Error {
        let word = self.rest.split_ascii_whitespace().next().unwrap_or_default();
        err!(INVALID_DATETIME_FORMAT, "invalid value \"{word}\" for \"{}\"", pattern.spelling)
    }

    /// A number and its length. It has exactly `width` characters if another number follows at once.
    fn number(&mut self, pattern: &Pattern, width: Option<usize>) -> Result<(i64, usize)> {
        self.skip_spaces();
        if width.is_some_and(|width| self.rest.len() < width) {
            bail!(
                INVALID_DATETIME_FORMAT,
                "source string too short for \"{}\" formatting field",
                pattern.spelling
            );
        }
        let sign = usize::from(self.rest.starts_with(['+', '-']));
        let available = sign + self.rest.bytes().skip(sign).take_while(u8::is_ascii_digit).count();
        let length = width.unwrap_or(available);
        if length <= sign || length > available {
            return Err(self.invalid(pattern));
        }
        let (digits, rest) = self.rest.split_at(length);
        let value = digits.parse::<i32>().map_err(|_| {
            err!(
                DATETIME_FIELD_OVERFLOW,
                "value for \"{}\" in source string is out of range",
                pattern.spelling
            )
        })?;
        self.rest = rest;
        if pattern.ordinal.is_some() {
            self.advance();
            self.advance();
        }
        Ok((value.into(), length))
    }

    /// The position of the longest of these words that the text begins with.
    fn word(&mut self, pattern: &Pattern, words: &[impl AsRef<str>]) -> Result<i64> {
        let begins =
            |word: &str| self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let matches = words.iter().map(AsRef::as_ref).zip(0..).filter(|(word, _)| begins(word));
        let (word, position) =
            matches.max_by_key(|(word, _)| word.len()).ok_or_else(|| self.invalid(pattern))?;
        self.rest = &self.rest[word.len()..];
        Ok(position)
    }
}

/// A year of fewer than four digits is the nearest to 2020 that ends in them.
fn completed_year(year: i64) -> i64 {
    year + match year {
        ..70 | 100..520 => 2000,
        70..100 => 1900,
        520..1000 => 1000,
        _ => 0,
    }
}

impl Found {
    fn read(&mut self, pattern: &Pattern, runs_on: bool, input: &mut Input<'_>) -> Result<()> {
        use Field::*;
        let iso = match pattern.field {
            IsoYear(_) | IsoWeek | IsoDayOfYear | IsoDayOfWeek => Some(true),
            Year(_) | YearWithComma | Month | MonthName { .. } | RomanMonth | Day | DayOfYear => Some(false),
            WeekOfYear | WeekOfMonth | DayOfWeek => Some(false),
            _ => None,
        };
        if iso.is_some_and(|iso| *self.iso.get_or_insert(iso) != iso) {
            return Err(err!(INVALID_DATETIME_FORMAT, "invalid combination of date conventions")
                .hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        self.twelve_hours |= matches!(pattern.field, Hour12 | Meridiem { .. });
        let digits =
            |input: &mut Input<'_>, width: u8| input.number(pattern, runs_on.then_some(width.into()));
        let number = |input: &mut Input<'_>, width: u8| digits(input, width).map(|(value, _)| value);
        let cut = |name: &'static str, short: bool| if short { &name[..3] } else { name };
        let (slot, value) = match pattern.field {
            Hour12 | Hour24 => (&mut self.hour, number(input, 2)?),
            Minute => (&mut self.minute, number(input, 2)?),
            Second => (&mut self.second, number(input, 2)?),
            SecondOfDay => (&mut self.second_of_day, number(input, pattern.spelling.len() as u8)?),
            Fraction(width) => {
                let (value, length) = digits(input, width)?;
                let places = if pattern.spelling == "MS" { 3 } else { 6 };
                let micros = value * 10_i64.pow(6 - length.min(places) as u32);
                (&mut self.micro, round_micros(micros, width))
            }
            Meridiem { dotted } => (
                &mut self.afternoon,
                input.word(pattern, if dotted { &["a.m.", "p.m."] } else { &["am", "pm"] })?,
            ),
            Era { dotted } => (
                &mut self.before_christ,
                input.word(pattern, if dotted { &["a.d.", "b.c."] } else { &["ad", "bc"] })?,
            ),
            Year(width) | IsoYear(width) => {
                let (year, length) = digits(input, width)?;
                self.year_digits = width;
                (&mut self.year, if width < 4 && length < 4 { completed_year(year) } else { year })
            }
            YearWithComma => {
                let (thousands, _) = input.number(pattern, None)?;
                input.rest = input.rest.strip_prefix(',').ok_or_else(|| input.invalid(pattern))?;
                self.year_digits = 4;
                (&mut self.year, thousands * 1000 + number(input, 3)?)
            }
            Century => (&mut self.century, number(input, 2)?),
            Month => (&mut self.month, number(input, 2)?),
            MonthName { short } => {
                (&mut self.month, input.word(pattern, &MONTHS.map(|name| cut(name, short)))? + 1)
            }
            RomanMonth => {
                (&mut self.month, input.word(pattern, &(1..=12).map(roman).collect::<Vec<_>>())? + 1)
            }
            WeekOfYear | IsoWeek => (&mut self.week_of_year, number(input, 2)?),
            WeekOfMonth => (&mut self.week_of_month, number(input, 1)?),
            DayOfYear | IsoDayOfYear => (&mut self.day_of_year, number(input, 3)?),
            Day => (&mut self.day, number(input, 2)?),
            IsoDayOfWeek => (&mut self.weekday, number(input, 1)?),
            DayName { short } => (
                &mut self.weekday,
                (input.word(pattern, &WEEKDAYS.map(|name| cut(name, short)))? + 6) % 7 + 1,
            ),
            Julian => (&mut self.julian, number(input, 1)?),
            ZoneHour => {
                let sign =
                    if input.rest.starts_with(['+', '-', ' ']) { input.advance() } else { input.skipped };
                self.zone_sign = if sign == Some('-') { -1 } else { 1 };
                (&mut self.zone_hour, number(input, 2)?)
            }
            ZoneMinute => {
                self.zone_sign |= 1;
                (&mut self.zone_minute, number(input, 2)?)
            }
            Quarter | DayOfWeek | Exact => return number(input, 1).map(drop),
            ZoneName | ZoneOffset => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "formatting field \"{}\" is only supported in to_char",
                    pattern.spelling
                )
            }
        };
        if *slot != 0 && *slot != value {
            bail!(
                INVALID_DATETIME_FORMAT,
                "conflicting values for \"{}\" field in formatting string",
                pattern.spelling
            );
        }
        *slot = value;
        Ok(())
    }

    fn moment(&self, text: &str) -> Result<Moment> {
        let out_of_range = || err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"");
        let time = self.time()?.ok_or_else(out_of_range)?;
        if self.day_of_year != 0 && self.year == 0 && self.century == 0 {
            bail!(INVALID_DATETIME_FORMAT, "cannot calculate day of year without year information");
        }
        let days = self.days().ok_or_else(out_of_range)?;
        if !(0..=15).contains(&self.zone_hour) || !(0..60).contains(&self.zone_minute) {
            bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\"");
        }
        let zone = zone::fixed(self.zone_sign * (self.zone_hour * 60 + self.zone_minute) * 60);
        Ok(Moment { days, time, zone: zone.filter(|_| self.zone_sign != 0) })
    }

    fn time(&self) -> Result<Option<i64>> {
        let or = |own: i64, of_day: i64| if own != 0 { own } else { of_day };
        let mut hour = or(self.hour, self.second_of_day / 3600);
        let minute = or(self.minute, self.second_of_day / 60 % 60);
        let second = or(self.second, self.second_of_day % 60);
        if self.twelve_hours {
            if !(1..=12).contains(&hour) {
                return Err(err!(
                    INVALID_DATETIME_FORMAT,
                    "hour \"{hour}\" is invalid for the 12-hour clock"
                )
                .hint("Use the 24-hour clock, or give an hour between 1 and 12."));
            }
            hour = hour % 12 + self.afternoon * 12;
        }
        let limits = [(hour, 24), (minute, 60), (second, 60), (self.micro, SECOND + 1)];
        let valid = limits.iter().all(|&(value, limit)| (0..limit).contains(&value));
        Ok(valid.then(|| hour * HOUR + minute * MINUTE + second * SECOND + self.micro))
    }

    fn astronomical_year(&self) -> i64 {
        let signed = |number: i64| if self.before_christ == 1 { -number } else { number };
        let year = match (self.century, self.year % 100) {
            (0, _) => self.year,
            // A century BC begins with its greatest year.
            (century, _) if self.year == 0 && signed(century) < 0 => century * 100,
            (century, _) if self.year == 0 => (century - century.signum()) * 100 + century.signum(),
            _ if self.year_digits > 2 => self.year,
            (century, 0) => century * 100,
            (century, year) => (century - century.signum()) * 100 + year * century.signum(),
        };
        signed(year) + i64::from(signed(year) < 0)
    }

    fn days(&self) -> Option<i64> {
        let year = self.astronomical_year();
        if self.iso == Some(true) && self.week_of_year != 0 {
            return Some(iso_year_start(year) + (self.week_of_year - 1) * 7 + (self.weekday - 1).max(0));
        }
        if self.iso == Some(true) && self.day_of_year != 0 {
            return Some(iso_year_start(year) + self.day_of_year - 1);
        }
        let first_of_week =
            |week: i64, otherwise: i64| if week != 0 { (week - 1) * 7 + 1 } else { otherwise };
        let mut civil = match first_of_week(self.week_of_year, self.day_of_year) {
            _ if self.julian != 0 => Civil::of(self.julian - JULIAN_1970),
            0 => Civil::new(year, 1, 1),
            day @ 1..=366 => {
                Some(Civil::of(Civil::new(year, 1, day).days())).filter(|civil| civil.year == year)?
            }
            _ => return None,
        };
        for (own, given) in
            [(&mut civil.month, self.month), (&mut civil.day, first_of_week(self.week_of_month, self.day))]
        {
            *own = if given != 0 { given } else { *own };
        }
        civil.is_valid().then(|| civil.days())
    }
}
