//! Reads dates, times and timestamps.
//!
//! The ISO form, which is nearly all that is ever loaded, is read in place. Any other is cut into
//! tokens, each of which fills fields of a [`Reading`]. A number's meaning depends on which fields
//! are already filled and on the session's date order.

use jiff::tz::TimeZone;

use super::calendar::{MONTHS, WEEKDAYS};
use super::tokens::{
    Fault, Parsed, Token, clock_micros, fraction_micros, tokenize, whole_number, with_fraction,
};
use super::{Civil, DAY, HOUR, JULIAN_1970, MINUTE, SECOND, checked_date, join, zone};
use crate::scalar::{plain_digits, utf8};
use crate::settings::DateOrder;
use crate::{Error, EvalContext, Result, err};

const MAX_OFFSET_HOURS: i64 = 15;

#[inline]
pub fn date(text: &[u8], context: &EvalContext) -> Result<i32> {
    match iso_date(text) {
        Some((days, [])) => Ok(days as i32),
        _ => match read(text, "date", context)? {
            Moment::Special(timestamp) => Ok(super::timestamp_to_date(timestamp)),
            Moment::Finite { days, .. } => checked_date(days).map_err(|error| quoting(&error, text)),
        },
    }
}

pub fn time(text: &[u8], context: &EvalContext) -> Result<i64> {
    if let Some((time, [])) = iso_time(text) {
        return Ok(time);
    }
    let lower = utf8(text)?.to_ascii_lowercase();
    let reading = Reading::of(&lower, true, context);
    let time = reading.and_then(|reading| {
        if reading.year.is_some() || reading.month.is_some() || reading.day.is_some() {
            reading.days()?;
        }
        reading
            .time_of_day()?
            .filter(|_| reading.time.is_some() && reading.special.is_none())
            .ok_or(Fault::Syntax)
    });
    time.map_err(|fault| explain(fault, "time", text))
}

#[inline]
pub fn timestamp(text: &[u8], context: &EvalContext) -> Result<i64> {
    match iso_timestamp(text) {
        Some((local, [])) => Ok(local),
        _ => match read(text, "timestamp", context)? {
            Moment::Special(timestamp) => Ok(timestamp),
            Moment::Finite { days, time, .. } => {
                zone::resolve(None, join(days, time)).map_err(|error| quoting(&error, text))
            }
        },
    }
}

pub fn timestamptz(text: &[u8], context: &EvalContext) -> Result<i64> {
    let session = &context.settings.time_zone;
    match iso_timestamp(text) {
        Some((local, [])) => return zone::to_instant(session, local),
        Some((local, suffix)) if let Some(offset) = iso_offset(suffix) => return Ok(local - offset),
        _ => {}
    }
    match read(text, "timestamp with time zone", context)? {
        Moment::Special(timestamp) => Ok(timestamp),
        Moment::Finite { days, time, zone } => {
            zone::resolve(Some(zone.as_ref().unwrap_or(session)), join(days, time))
                .map_err(|error| quoting(&error, text))
        }
    }
}

#[inline]
fn iso_date(text: &[u8]) -> Option<(i64, &[u8])> {
    let (date @ [_, _, _, _, b'-', _, _, b'-', _, _], rest) = text.split_first_chunk::<10>()? else {
        return None;
    };
    let civil = Civil::new(plain_digits(&date[..4])?, plain_digits(&date[5..7])?, plain_digits(&date[8..])?);
    (civil.year > 0 && civil.is_valid()).then(|| (civil.days(), rest))
}

#[inline]
fn iso_time(text: &[u8]) -> Option<(i64, &[u8])> {
    let (time @ [_, _, b':', _, _, b':', _, _], rest) = text.split_first_chunk::<8>()? else { return None };
    let hour = plain_digits(&time[..2])?;
    let minute = plain_digits(&time[3..5])?;
    let second = plain_digits(&time[6..])?;
    let whole = (hour < 24 && minute < 60 && second < 60)
        .then_some(hour * HOUR + minute * MINUTE + second * SECOND)?;
    let Some(rest) = rest.strip_prefix(b".") else { return Some((whole, rest)) };
    let (fraction, rest) =
        rest.split_at(rest.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count());
    Some((whole + plain_digits(fraction)? * 10_i64.pow(6 - fraction.len() as u32), rest))
}

#[inline]
fn iso_timestamp(text: &[u8]) -> Option<(i64, &[u8])> {
    match iso_date(text)? {
        (days, []) => Some((days * DAY, &[])),
        (days, [b' ' | b'T', rest @ ..]) => iso_time(rest).map(|(time, rest)| (days * DAY + time, rest)),
        _ => None,
    }
}

fn iso_offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match text {
        b"Z" => return Some(0),
        [sign @ (b'+' | b'-'), _, _] => (sign, plain_digits(&text[1..])?, 0),
        [sign @ (b'+' | b'-'), _, _, b':', _, _] => {
            (sign, plain_digits(&text[1..3])?, plain_digits(&text[4..])?)
        }
        _ => return None,
    };
    let offset = (hours <= MAX_OFFSET_HOURS && minutes < 60).then_some(hours * HOUR + minutes * MINUTE)?;
    Some(if *sign == b'-' { -offset } else { offset })
}

enum Moment {
    Special(i64),
    Finite { days: i64, time: i64, zone: Option<TimeZone> },
}

fn read(text: &[u8], type_name: &str, context: &EvalContext) -> Result<Moment> {
    let lower = utf8(text)?.to_ascii_lowercase();
    let moment = Reading::of(&lower, false, context).and_then(|reading| match reading.special {
        Some(timestamp) => Ok(Moment::Special(timestamp)),
        None => {
            let days = reading.days()?;
            let time = reading.time_of_day()?.unwrap_or(0);
            Ok(Moment::Finite { days, time, zone: reading.zone })
        }
    });
    moment.map_err(|fault| explain(fault, type_name, text))
}

fn quoting(error: &Error, text: &[u8]) -> Error {
    Error::new(error.state(), format!("{error}: \"{}\"", String::from_utf8_lossy(text)))
}

fn explain(fault: Fault, type_name: &str, text: &[u8]) -> Error {
    let error = match fault {
        Fault::Syntax => err!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {type_name}"),
        Fault::FieldRange => err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range"),
        Fault::OffsetRange => {
            err!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range")
        }
        Fault::Other(error) => return error,
    };
    quoting(&error, text)
}

fn month_number(word: &str) -> Option<i64> {
    let position = MONTHS
        .iter()
        .position(|name| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word));
    position.map(|position| position as i64 + 1).or((word == "sept").then_some(9))
}

fn is_weekday(word: &str) -> bool {
    WEEKDAYS.iter().any(|name| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word))
        || matches!(word, "tues" | "weds" | "thur" | "thurs")
}

/// Fills a field that must still be empty.
fn fill<T>(field: &mut Option<T>, value: T) -> Parsed<()> {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

#[derive(Default)]
struct Reading {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    time: Option<i64>,
    zone: Option<TimeZone>,
    before_christ: Option<bool>,
    afternoon: Option<bool>,
    /// The timestamp of an infinity or of `epoch`, beside which no other field counts.
    special: Option<i64>,
    month_is_word: bool,
    short_year: bool,
    /// The year came from a day number, so it is astronomical.
    counted_year: bool,
}

impl Reading {
    fn of(text: &str, time_only: bool, context: &EvalContext) -> Parsed<Self> {
        let is_keyword = |word: &str| matches!(word, "t" | "j" | "am" | "pm") || month_number(word).is_some();
        let order = context.settings.date_order;
        let mut reading = Self::default();
        let tokens = tokenize(text, is_keyword)?;
        let mut tokens = tokens.iter().copied();
        while let Some(token) = tokens.next() {
            match token {
                Token::Word("t") => match tokens.next() {
                    Some(Token::Time(time)) => fill(&mut reading.time, clock_micros(time, false)?)?,
                    Some(Token::Number(time) | Token::Compound(time)) => reading.packed_time(time)?,
                    _ => return Err(Fault::Syntax),
                },
                Token::Word("j" | "jd" | "julian") => match tokens.next() {
                    Some(Token::Number(day)) => reading.julian_day(day)?,
                    _ => return Err(Fault::Syntax),
                },
                Token::Word(word) => reading.word(word, context)?,
                Token::Signed(true, "infinity") => fill(&mut reading.special, i64::MIN)?,
                Token::Signed(negative, offset) => reading.offset(negative, offset)?,
                Token::Time(time) => fill(&mut reading.time, clock_micros(time, false)?)?,
                Token::Number(time) if time_only => reading.packed_time(time)?,
                Token::Number(number) => reading.lone_number(number, order)?,
                Token::Compound(text)
                    if reading.has_month_and_day() || time_only && reading.time.is_some() =>
                {
                    match text.starts_with(|c: char| c.is_ascii_digit()) {
                        true => reading.packed_time(text)?,
                        false => fill(&mut reading.zone, zone::find(text).map_err(Fault::Other)?)?,
                    }
                }
                Token::Compound(date) => reading.whole_date(date, order)?,
            }
        }
        Ok(reading)
    }

    fn has_month_and_day(&self) -> bool {
        self.month.is_some() && self.day.is_some() || self.day_of_year.is_some()
    }

    fn has_date(&self) -> bool {
        self.year.is_some() && self.has_month_and_day()
    }

    fn set_day(&mut self, days: i64) -> Parsed<()> {
        let civil = Civil::of(days);
        self.counted_year = true;
        fill(&mut self.year, civil.year)?;
        fill(&mut self.month, civil.month)?;
        fill(&mut self.day, civil.day)
    }

    fn julian_day(&mut self, number: &str) -> Parsed<()> {
        let (day, fraction) = with_fraction(number)?;
        self.set_day(small_number(day)? - JULIAN_1970)?;
        fraction.map_or(Ok(()), |fraction| fill(&mut self.time, (fraction * DAY as f64) as i64))
    }

    fn word(&mut self, word: &str, context: &EvalContext) -> Parsed<()> {
        let session = &context.settings.time_zone;
        let now = context.transaction_micros;
        let (today, time) = zone::local_day_and_time(Some(session), now);
        match word {
            "am" | "pm" => fill(&mut self.afternoon, word == "pm"),
            "ad" | "bc" => fill(&mut self.before_christ, word == "bc"),
            "at" | "on" => Ok(()),
            "infinity" => fill(&mut self.special, i64::MAX),
            "today" => self.set_day(today),
            "tomorrow" => self.set_day(today + 1),
            "yesterday" => self.set_day(today - 1),
            "now" => {
                self.set_day(today)?;
                self.zone = zone::fixed(zone::offset_at(session, now));
                fill(&mut self.time, time)
            }
            "epoch" => fill(&mut self.special, 0),
            "allballs" => fill(&mut self.time, 0).and_then(|()| fill(&mut self.zone, TimeZone::UTC)),
            _ if is_weekday(word) => Ok(()),
            _ => match month_number(word) {
                Some(month) => self.named_month(month),
                None => fill(&mut self.zone, zone::find(word).map_err(|_| Fault::Syntax)?),
            },
        }
    }

    fn named_month(&mut self, month: i64) -> Parsed<()> {
        // In `8 January`, the number was taken for the month before the word came.
        if !self.month_is_word && self.day.is_none() && self.month.is_some_and(|day| (1..=31).contains(&day))
        {
            self.day = self.month.take();
        }
        self.month_is_word = true;
        fill(&mut self.month, month)
    }

    /// Reads `h`, `hhmm`, `h:m` or `h:m:s`.
    fn offset(&mut self, negative: bool, text: &str) -> Parsed<()> {
        let parts = text.split(':').map(whole_number).collect::<Parsed<Vec<_>>>()?;
        let (hours, minutes, seconds) = match parts[..] {
            [packed] if text.len() > 2 => (packed / 100, packed % 100, 0),
            [hours] => (hours, 0, 0),
            [hours, minutes] => (hours, minutes, 0),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return Err(Fault::Syntax),
        };
        if hours > MAX_OFFSET_HOURS || minutes > 59 || seconds > 59 {
            return Err(Fault::OffsetRange);
        }
        let east = (hours * 60 + minutes) * 60 + seconds;
        fill(&mut self.zone, zone::fixed(if negative { -east } else { east }).ok_or(Fault::OffsetRange)?)
    }

    /// Reads `hhmmss` or `hhmm`, perhaps with a fraction and a negative offset.
    fn packed_time(&mut self, text: &str) -> Parsed<()> {
        if let Some((time, offset)) = text.split_once('-') {
            self.offset(true, offset)?;
            return self.packed_time(time);
        }
        let (digits, fraction) = with_fraction(text)?;
        let packed = match digits.len() {
            6 => whole_number(digits)?,
            4 => whole_number(digits)? * 100,
            _ => return Err(Fault::Syntax),
        };
        let hour = packed / 10_000;
        let minute = packed / 100 % 100;
        let second = packed % 100;
        if minute > 59 || second > 60 {
            return Err(Fault::FieldRange);
        }
        fill(&mut self.time, hour * HOUR + minute * MINUTE + second * SECOND + fraction_micros(fraction))
    }

    fn lone_number(&mut self, number: &str, order: DateOrder) -> Parsed<()> {
        let no_date_yet = self.year.is_none() && self.month.is_none() && self.day.is_none();
        if self.has_date() {
            self.packed_time(number)
        } else if number.contains('.') {
            if no_date_yet { self.whole_date(number, order) } else { self.packed_time(number) }
        } else if number.len() >= 6 && (no_date_yet || self.time.is_none()) {
            let (year, packed) = number.split_at(number.len() - 4);
            self.set_year(year)?;
            fill(&mut self.month, whole_number(&packed[..2])?)?;
            fill(&mut self.day, whole_number(&packed[2..])?)
        } else {
            self.date_part(number, order)
        }
    }

    fn whole_date(&mut self, text: &str, order: DateOrder) -> Parsed<()> {
        let parts = || text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let is_word = |part: &&str| part.starts_with(|c: char| c.is_ascii_alphabetic());
        for word in parts().filter(is_word) {
            self.month_is_word = true;
            fill(&mut self.month, month_number(word).ok_or(Fault::Syntax)?)?;
        }
        parts().filter(|part| !is_word(part)).try_for_each(|number| self.date_part(number, order))?;
        if self.has_date() && self.time.is_none() { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn set_year(&mut self, digits: &str) -> Parsed<()> {
        self.short_year = digits.len() <= 2;
        fill(&mut self.year, small_number(digits)?)
    }

    fn date_part(&mut self, digits: &str, order: DateOrder) -> Parsed<()> {
        let value = small_number(digits)?;
        let like_year = digits.len() > 2 || order == DateOrder::Ymd;
        match (self.year, self.month, self.day) {
            _ if self.has_date() => Err(Fault::Syntax),
            (Some(_), None, None) if digits.len() == 3 && (1..=366).contains(&value) => {
                fill(&mut self.day_of_year, value)
            }
            (None, None, None) if like_year => self.set_year(digits),
            (None, None, None) if order == DateOrder::Dmy => fill(&mut self.day, value),
            (_, None, _) => fill(&mut self.month, value),
            (None, Some(_), None) if self.month_is_word && like_year => self.set_year(digits),
            (Some(day), Some(_), None) if self.month_is_word && self.short_year && digits.len() > 2 => {
                (self.day, self.year) = (Some(day), None);
                self.set_year(digits)
            }
            (_, Some(_), None) => fill(&mut self.day, value),
            (_, Some(_), Some(_)) => self.set_year(digits),
        }
    }

    fn days(&self) -> Parsed<i64> {
        if self.month.is_some_and(|month| !(1..=12).contains(&month))
            || self.day.is_some_and(|day| !(1..=31).contains(&day))
        {
            return Err(Fault::FieldRange);
        }
        let year = match self.year.ok_or(Fault::Syntax)? {
            year if self.counted_year => year,
            0 if !self.short_year || self.before_christ == Some(true) => return Err(Fault::FieldRange),
            year if self.before_christ == Some(true) => 1 - year,
            year if self.short_year => year + if year < 70 { 2000 } else { 1900 },
            year => year,
        };
        if let Some(day) = self.day_of_year {
            if self.month.is_some() {
                return Err(Fault::Syntax);
            }
            return Ok(Civil::new(year, 1, day).days());
        }
        let civil = Civil::new(year, self.month.ok_or(Fault::Syntax)?, self.day.ok_or(Fault::Syntax)?);
        civil.is_valid().then(|| civil.days()).ok_or(Fault::FieldRange)
    }

    fn time_of_day(&self) -> Parsed<Option<i64>> {
        match (self.time, self.afternoon) {
            (Some(time), Some(afternoon)) if time < 13 * HOUR => {
                Ok(Some(time % (12 * HOUR) + i64::from(afternoon) * 12 * HOUR))
            }
            (Some(time), afternoon) if time > DAY || afternoon.is_some() => Err(Fault::FieldRange),
            (None, Some(true)) => Ok(Some(12 * HOUR)),
            (time, _) => Ok(time),
        }
    }
}

fn small_number(digits: &str) -> Parsed<i64> {
    i32::try_from(whole_number(digits)?).map(i64::from).map_err(|_| Fault::FieldRange)
}

/// The zone of an offset as input takes it after a sign.
pub fn offset_zone(negative: bool, text: &str) -> Option<TimeZone> {
    let mut reading = Reading::default();
    reading.offset(negative, text).ok().and(reading.zone)
}
