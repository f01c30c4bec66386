//! Parses numbers and dates in the formats that people write, and writes them in the form that SQL reads.

use std::fmt::Write;

use crate::options::{DateOrder, DecimalMark};

/// The thousands separators, besides whichever of `.` and `,` is not the decimal mark.
const GROUP_SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const MINUS_SIGNS: [char; 2] = ['-', '−'];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// Two-digit years below this are in the 2000s, as in PostgreSQL.
const CENTURY_PIVOT: u32 = 70;

fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

pub(super) fn is_float_word(text: &str) -> bool {
    text == "NaN"
        || ["inf", "infinity"].iter().any(|word| text.trim_start_matches('-').eq_ignore_ascii_case(word))
}

/// Whether the text is a double's shortest form, as most long numbers are. It is quicker to tell than
/// `Number::survives_double`.
pub(super) fn is_printed_double(text: &str) -> bool {
    let mut printed = std::io::Cursor::new([0; 32]);
    text.parse::<f64>().is_ok_and(|double| serde_json::to_writer(&mut printed, &double).is_ok())
        && &printed.get_ref()[..printed.position() as usize] == text.as_bytes()
}

/// What a cell holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    Date,
    Time,
    Boolean,
    Text,
}

impl Kind {
    /// The kinds that a column's name seldom has.
    pub(super) const VALUES: [Self; 4] = [Self::Number, Self::Date, Self::Time, Self::Boolean];

    pub(super) fn of(text: &str) -> Self {
        if [DecimalMark::Point, DecimalMark::Comma].into_iter().any(|mark| Number::read(text, mark).is_some())
        {
            Self::Number
        } else if Date::read(text).is_some() {
            Self::Date
        } else {
            Self::of_other(text)
        }
    }

    /// For text that is neither a number nor a date.
    pub(super) fn of_other(text: &str) -> Self {
        if clock(text) == Some(false) {
            Self::Time
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Self::Boolean
        } else {
            Self::Text
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    pub(super) negative: bool,
    /// With any thousands separators.
    pub(super) whole: &'a str,
    pub(super) fraction: &'a str,
    /// With its `e`.
    pub(super) exponent: &'a str,
}

impl<'a> Number<'a> {
    /// Takes `-1,234.5`, `1 234,5`, and the accountant's `(7.25)` and `7.25-`.
    pub(super) fn read(text: &'a str, mark: DecimalMark) -> Option<Self> {
        let (mark, other_mark) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let magnitude = (text.strip_prefix(MINUS_SIGNS).or_else(|| text.strip_suffix(MINUS_SIGNS)))
            .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        let negative = magnitude.is_some();
        let text = magnitude.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        let (first, mut rest) = leading_digits(text);
        if (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && let Some(spacer) =
                rest.chars().next().filter(|next| *next == other_mark || GROUP_SPACERS.contains(next))
        {
            while let Some((group, after)) = rest.strip_prefix(spacer).map(leading_digits) {
                rest = (group.len() == 3).then_some(after)?;
            }
        }
        let whole = &text[..text.len() - rest.len()];
        let (fraction, exponent) = rest.strip_prefix(mark).map_or(("", rest), leading_digits);
        let is_power = |power: &str| power.parse::<i16>().is_ok();
        let ends_well = exponent.is_empty() || exponent.strip_prefix(['e', 'E']).is_some_and(is_power);
        (ends_well && whole.len() + fraction.len() > 0).then_some(Self {
            negative,
            whole,
            fraction,
            exponent,
        })
    }

    pub(super) fn whole_digits(&self) -> usize {
        self.whole.bytes().filter(u8::is_ascii_digit).count()
    }

    /// An approximate value, for checking totals.
    pub(super) fn value(&self) -> f64 {
        let digits = self.whole.bytes().chain(self.fraction.bytes()).filter(u8::is_ascii_digit);
        let mut value = digits.fold(0.0, |value, digit| value * 10.0 + f64::from(digit - b'0'));
        let power =
            self.exponent.get(1..).map_or(0, |power| power.parse().unwrap_or(0)) - self.fraction.len() as i32;
        if power != 0 {
            value *= 10_f64.powi(power);
        }
        if self.negative { -value } else { value }
    }

    /// Whether the nearest `double precision` value is printed with the same digits.
    pub(super) fn survives_double(&self) -> bool {
        fn significant(number: &str) -> impl Iterator<Item = u8> {
            let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
            mantissa.trim_matches(['-', '0', '.']).bytes().filter(|&byte| byte != b'.')
        }
        let mut plain =
            String::with_capacity(self.whole.len() + self.fraction.len() + self.exponent.len() + 3);
        self.write(false, &mut plain);
        let printed =
            plain.parse().ok().and_then(serde_json::Number::from_f64).map(|double| double.to_string());
        printed.is_some_and(|printed| significant(&printed).eq(significant(&plain)))
    }

    /// For an integer column, `12.0` is written as `12`.
    pub(super) fn write(&self, as_integer: bool, out: &mut String) {
        out.extend(self.negative.then_some('-'));
        out.extend(self.whole.chars().filter(char::is_ascii_digit));
        let fraction = if as_integer { self.fraction.trim_end_matches('0') } else { self.fraction };
        out.extend(self.whole.is_empty().then_some('0'));
        out.extend((!fraction.is_empty()).then_some('.'));
        out.push_str(fraction);
        out.push_str(self.exponent);
    }
}

/// Whether a time of day has a zone, if the text is one: `13:05`, `1:05:00 PM`, `13:05:00.5+02:00`.
pub(super) fn clock(text: &str) -> Option<bool> {
    let (hour, rest) = leading_digits(text);
    let (minute, mut rest) = leading_digits(rest.strip_prefix(':')?);
    if hour.parse::<u8>().ok()? > 23 || minute.len() != 2 || minute > "59" {
        return None;
    }
    for mark in [':', '.'] {
        rest = rest.strip_prefix(mark).map_or(rest, |digits| leading_digits(digits).1);
    }
    rest = rest.trim_start();
    rest =
        ["AM", "PM", "am", "pm"].iter().find_map(|half| rest.strip_prefix(half)).unwrap_or(rest).trim_start();
    let is_offset = |offset: &str| {
        (2..=5).contains(&offset.len()) && offset.bytes().all(|byte| matches!(byte, b'0'..=b':'))
    };
    match rest {
        "" => Some(false),
        "Z" | "UTC" | "GMT" => Some(true),
        _ => rest.strip_prefix(['+', '-']).is_some_and(is_offset).then_some(true),
    }
}

/// Three parts in an order that may not be known yet, and any time of day.
pub(super) struct Date<'a> {
    parts: [u32; 3],
    /// Set by a month's name, or by a year of four digits at the start.
    pub(super) order: Option<DateOrder>,
    /// No part has four digits.
    pub(super) short_year: bool,
    pub(super) dotted: bool,
    pub(super) time: &'a str,
}

/// A year, a month or a day.
struct DatePart<'a> {
    value: u32,
    /// Zero for a month's name.
    digits: usize,
    /// The text after it.
    rest: &'a str,
}

/// Reads a number or a month's name.
fn date_part(text: &str) -> Option<DatePart<'_>> {
    let (digits, rest) = leading_digits(text);
    if !digits.is_empty() {
        return matches!(digits.len(), 1 | 2 | 4).then_some(DatePart {
            value: digits.parse().ok()?,
            digits: digits.len(),
            rest,
        });
    }
    let (name, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
    let is_named = |month: &&str| {
        name.len() >= 3 && month.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    Some(DatePart { value: MONTHS.iter().position(is_named)? as u32 + 1, digits: 0, rest })
}

impl<'a> Date<'a> {
    pub(super) fn read(text: &'a str) -> Option<Self> {
        const SEPARATORS: [char; 5] = ['-', '/', '.', ' ', ','];
        let DatePart { value: first, digits: first_digits, rest: after_first } = date_part(text)?;
        let DatePart { value: second, digits: second_digits, rest: after_second } =
            date_part(after_first.strip_prefix(SEPARATORS)?.trim_start())?;
        let DatePart { value: third, digits: third_digits, rest } =
            date_part(after_second.strip_prefix(SEPARATORS)?.trim_start())?;
        let separator = after_first.as_bytes()[0];
        let named = first_digits == 0 || second_digits == 0;
        if !named && (separator != after_second.as_bytes()[0] || matches!(separator, b' ' | b',')) {
            return None;
        }
        let order = match (first_digits, second_digits, third_digits) {
            (4, 0..=2, 1 | 2) => Some(DateOrder::Ymd),
            (0, 1 | 2, 2 | 4) => Some(DateOrder::Mdy),
            (1 | 2, 0, 2 | 4) => Some(DateOrder::Dmy),
            (1 | 2, 1 | 2, 2 | 4) => None,
            _ => return None,
        };
        let time = if rest.is_empty() { rest } else { rest.strip_prefix([' ', 'T', ','])?.trim_start() };
        let short_year = first_digits != 4 && third_digits != 4;
        let date = Self { parts: [first, second, third], order, short_year, dotted: separator == b'.', time };
        let is_day = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd].map(|order| date.day(order));
        (is_day.iter().any(Option::is_some) && (time.is_empty() || clock(time).is_some())).then_some(date)
    }

    /// The year, month and day under `order`, which counts only if the date has none of its own.
    pub(super) fn day(&self, order: DateOrder) -> Option<[u32; 3]> {
        let [first, second, third] = self.parts;
        let [mut year, month, day] = match self.order.unwrap_or(order) {
            DateOrder::Dmy => [third, second, first],
            DateOrder::Mdy => [third, first, second],
            DateOrder::Ymd => [first, second, third],
        };
        if self.short_year {
            year += if year < CENTURY_PIVOT { 2000 } else { 1900 };
        }
        ((1..=12).contains(&month) && (1..=31).contains(&day)).then_some([year, month, day])
    }

    /// In ISO's order. False if it is no date under `order`.
    pub(super) fn write(&self, order: DateOrder, out: &mut String) -> bool {
        let Some([year, month, day]) = self.day(order) else { return false };
        let gap = if self.time.is_empty() { "" } else { " " };
        write!(out, "{year:04}-{month:02}-{day:02}{gap}{}", self.time).is_ok()
    }
}
