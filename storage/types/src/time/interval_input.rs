//! Reads intervals: `1 day 2 hours ago`, SQL's `1-2 3 4:05:06`, and ISO 8601's `P1Y2M3DT4H`.

use super::interval::{self, DAYS_PER_MONTH};
use super::tokens::{Fault, Parsed, Token, clock_micros, tokenize, whole_number, with_fraction};
use super::unit::Unit;
use super::{DAY, HOUR, MINUTE, SECOND};
use crate::settings::IntervalStyle;
use crate::{Interval, IntervalField, Result, bail};

/// `fields` are those of the type as written; they give a last number without a unit its meaning.
pub fn parse(
    text: &str,
    fields: Option<(IntervalField, IntervalField)>,
    style: IntervalStyle,
) -> Result<Interval> {
    let parts = match text.strip_prefix('P') {
        Some(rest) => iso_8601(rest),
        None => with_units(&text.to_ascii_lowercase(), fields, style),
    };
    match parts {
        Ok(Parts { years, months, days, micros }) => {
            interval::new(i64::from(years) * 12 + i64::from(months), days.into(), micros.into())
        }
        Err(Fault::FieldRange) => {
            bail!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{text}\"")
        }
        Err(_) => bail!(INVALID_DATETIME_FORMAT, "invalid input syntax for type interval: \"{text}\""),
    }
}

#[derive(Default)]
struct Parts {
    years: i32,
    months: i32,
    days: i32,
    micros: i64,
}

/// Adds `count * size` to a part.
fn grow<T: Copy + Into<i128> + TryFrom<i128>>(part: &mut T, count: i64, size: i64) -> Parsed<()> {
    *part =
        T::try_from((*part).into() + i128::from(count) * i128::from(size)).map_err(|_| Fault::FieldRange)?;
    Ok(())
}

impl Parts {
    /// The fraction has the same sign as the whole.
    fn add(&mut self, whole: i64, fraction: f64, unit: Unit) -> Parsed<()> {
        match unit {
            Unit::Microsecond => self.add_time(whole, fraction, 1),
            Unit::Millisecond => self.add_time(whole, fraction, 1000),
            Unit::Second => self.add_time(whole, fraction, SECOND),
            Unit::Minute => self.add_time(whole, fraction, MINUTE),
            Unit::Hour => self.add_time(whole, fraction, HOUR),
            Unit::Day => grow(&mut self.days, whole, 1).and(self.add_days(fraction)),
            Unit::Week => grow(&mut self.days, whole, 7).and(self.add_days(fraction * 7.0)),
            Unit::Month => {
                grow(&mut self.months, whole, 1).and(self.add_days(fraction * DAYS_PER_MONTH as f64))
            }
            Unit::Year => self.add_years(whole, fraction, 1),
            Unit::Decade => self.add_years(whole, fraction, 10),
            Unit::Century => self.add_years(whole, fraction, 100),
            Unit::Millennium => self.add_years(whole, fraction, 1000),
            _ => Err(Fault::Syntax),
        }
    }

    fn add_time(&mut self, whole: i64, fraction: f64, size: i64) -> Parsed<()> {
        grow(&mut self.micros, whole, size)?;
        let micros = fraction * size as f64;
        grow(&mut self.micros, (micros.trunc() + micros.fract().round_ties_even()) as i64, 1)
    }

    fn add_days(&mut self, days: f64) -> Parsed<()> {
        grow(&mut self.days, days as i64, 1)?;
        self.add_time(0, days.fract(), DAY)
    }

    fn add_years(&mut self, whole: i64, fraction: f64, size: i64) -> Parsed<()> {
        grow(&mut self.years, whole, size)?;
        grow(&mut self.months, (fraction * size as f64 * 12.0).round_ties_even() as i64, 1)
    }

    fn negated(self) -> Parsed<Self> {
        let mut negated = Self::default();
        grow(&mut negated.years, self.years.into(), -1)?;
        grow(&mut negated.months, self.months.into(), -1)?;
        grow(&mut negated.days, self.days.into(), -1)?;
        grow(&mut negated.micros, self.micros, -1)?;
        Ok(negated)
    }
}

fn unit_of(field: IntervalField) -> Unit {
    match field {
        IntervalField::Year => Unit::Year,
        IntervalField::Month => Unit::Month,
        IntervalField::Day => Unit::Day,
        IntervalField::Hour => Unit::Hour,
        IntervalField::Minute => Unit::Minute,
        IntervalField::Second => Unit::Second,
    }
}

/// Reads from the right, since a unit follows its number and a number before a time counts days.
fn with_units(
    text: &str,
    fields: Option<(IntervalField, IntervalField)>,
    style: IntervalStyle,
) -> Parsed<Parts> {
    let tokens = tokenize(text, |word| matches!(word, "y" | "mon" | "d" | "h" | "m" | "s"))?;
    let signs = tokens.iter().filter(|token| matches!(token, Token::Signed(..))).count();
    let all_negative =
        style == IntervalStyle::SqlStandard && signs == 1 && matches!(tokens[0], Token::Signed(true, _));
    let mut parts = Parts::default();
    let mut unit = fields.map_or(Unit::Second, |(_, last)| unit_of(last));
    let mut used = Vec::new();
    let mut ago = false;
    for token in tokens.into_iter().rev() {
        let (negative, number) = match token {
            Token::Word("ago") => {
                // No number may stand directly before it, and no interval counts in epochs.
                (ago, unit) = (true, Unit::Epoch);
                continue;
            }
            Token::Word(word) => {
                unit = Unit::named(word).ok_or(Fault::Syntax)?;
                continue;
            }
            Token::Signed(negative, number) => (negative, number),
            Token::Number(number) | Token::Time(number) | Token::Compound(number) => (all_negative, number),
        };
        let sign = if negative { -1 } else { 1 };
        let units = if number.contains(':') {
            let short_is_minutes = fields == Some((IntervalField::Minute, IntervalField::Second));
            grow(&mut parts.micros, clock_micros(number, short_is_minutes)?, sign)?;
            vec![Unit::Hour, Unit::Minute, Unit::Second, Unit::Millisecond, Unit::Microsecond]
        } else if let Some((years, months)) = number.split_once('-') {
            let years = whole_number(years)?;
            let months = whole_number(months)?;
            if months > 11 {
                return Err(Fault::FieldRange);
            }
            grow(&mut parts.months, years, sign * 12)?;
            grow(&mut parts.months, months, sign)?;
            vec![Unit::Month]
        } else {
            let (whole, fraction) = with_fraction(number)?;
            parts.add(whole_number(whole)? * sign, fraction.unwrap_or(0.0) * sign as f64, unit)?;
            vec![unit]
        };
        if units.iter().any(|unit| used.contains(unit)) {
            return Err(Fault::Syntax);
        }
        unit = if units[0] == Unit::Hour { Unit::Day } else { units[0] };
        used.extend(units);
    }
    if used.is_empty() {
        return Err(Fault::Syntax);
    }
    if ago { parts.negated() } else { Ok(parts) }
}

/// Reads what follows the `P`.
fn iso_8601(text: &str) -> Parsed<Parts> {
    if text.is_empty() {
        return Err(Fault::Syntax);
    }
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut parts = Parts::default();
    iso_half(
        &mut parts,
        date,
        &[('Y', Unit::Year), ('M', Unit::Month), ('D', Unit::Day), ('W', Unit::Week)],
        '-',
        8,
    )?;
    iso_half(&mut parts, time, &[('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)], ':', 6)?;
    Ok(parts)
}

/// A half has a letter after each number, or else its first three units in order: with separators,
/// or packed into a fixed number of digits.
fn iso_half(
    parts: &mut Parts,
    text: &str,
    units: &[(char, Unit)],
    separator: char,
    packed: usize,
) -> Parsed<()> {
    let mut add = |number: &str, unit: Unit| match number.parse::<f64>() {
        Ok(value) if value.abs() > 1e15 => Err(Fault::FieldRange),
        Ok(value) if !value.is_nan() && !number.starts_with('+') => {
            parts.add(value as i64, value.fract(), unit)
        }
        _ => Err(Fault::Syntax),
    };
    let unit_for = |letter: char| units.iter().find(|(own, _)| *own == letter).map(|(_, unit)| *unit);
    if text.contains(|letter| unit_for(letter).is_some()) {
        return text.split_inclusive(|letter| unit_for(letter).is_some()).try_for_each(|item| {
            let unit = item.chars().next_back().and_then(unit_for).ok_or(Fault::Syntax)?;
            add(&item[..item.len() - 1], unit)
        });
    }
    let numbers: Vec<&str> = match text {
        "" => Vec::new(),
        _ if text.len() == packed && text.bytes().all(|byte| byte.is_ascii_digit()) => {
            vec![&text[..packed - 4], &text[packed - 4..packed - 2], &text[packed - 2..]]
        }
        _ => text.splitn(3, separator).collect(),
    };
    numbers.into_iter().zip(units).try_for_each(|(number, (_, unit))| add(number, *unit))
}
