//! `to_char`, `to_date`, `to_timestamp` and `to_number`: text laid out by a template.
//!
//! A template is patterns, such as `YYYY` or `9`, and other characters, which stand for themselves.
//! Names and symbols are those of the C locale.

mod number;
mod time_input;
mod time_output;
mod time_pattern;

use std::rc::Rc;

use arrow::array::ArrayRef;
use seine_types::time::{checked_date, is_finite, join, zone};
use seine_types::{Decimal, Interval, Result, Type};

use crate::time::{for_timestamps, interpreted, zone_of};
use crate::{Invocation, Table};
use number::NumberTemplate;
use time_output::Fields;

pub(super) fn declare(table: &mut Table) {
    for_timestamps(table, "to_char", "T, text -> text", |call| {
        let (at, zone) = (call.reader::<i64>(0), zone_of(call));
        write_times(call, &|row| at(row).map(|at| is_finite(at).then(|| Fields::of_timestamp(at, zone))))
    });
    table.scalar("to_char", "interval, text -> text", |call| {
        let interval = call.reader::<Interval>(0);
        write_times(call, &|row| Ok(Some(Fields::of_interval(interval(row)?))))
    });
    table.scalar("to_date", "text, text -> date", |call| {
        let (text, mut template) = (call.reader(0), interpreted(call, 1, time_template));
        call.map_rows(|row| checked_date(time_input::read(text(row)?, &template(row)?)?.days))
    });
    let to_timestamp = |call: &Invocation<'_>| {
        let (text, mut template) = (call.reader(0), interpreted(call, 1, time_template));
        call.map_rows(|row| {
            let moment = time_input::read(text(row)?, &template(row)?)?;
            let zone = moment.zone.as_ref().unwrap_or(&call.context.settings.time_zone);
            zone::resolve(Some(zone), join(moment.days, moment.time))
        })
    };
    table.scalar("to_timestamp", "text, text -> timestamptz", to_timestamp).stable();
    for ty in ["int4", "int8", "float4", "float8", "numeric"] {
        table.scalar("to_char", &format!("{ty}, text -> text"), write_numbers);
    }
    table.scalar("to_number", "text, text -> numeric", |call| {
        call.map2(|text, template: &str| {
            (!template.is_empty()).then(|| NumberTemplate::parse(template)?.read(text)).transpose()
        })
    });
}

fn time_template(text: &str) -> Result<Rc<[time_pattern::Item]>> {
    Ok(time_pattern::parse(text).into())
}

fn write_times<'a>(
    call: &Invocation<'a>,
    fields: &dyn Fn(usize) -> Result<Option<Fields<'a>>>,
) -> Result<ArrayRef> {
    // Only a template of no characters gives NULL. One such as `""` gives an empty text.
    let mut template =
        interpreted(call, 1, |text| (!text.is_empty()).then(|| time_template(text)).transpose());
    call.map_rows(|row| {
        let template = template(row)?;
        fields(row)?.zip(template).map(|(fields, template)| fields.write(&template)).transpose()
    })
}

fn write_numbers(call: &Invocation<'_>) -> Result<ArrayRef> {
    let mut template = interpreted(call, 1, |text| NumberTemplate::parse(text).map(Rc::new));
    let (operand, ty) = (&call.arguments[0], &call.types[0]);
    call.map_rows(|row| {
        let (template, value) = (template(row)?, operand.value(row)?);
        match value.as_float() {
            Some(float) => {
                template.write_float(float, if *ty == Type::Float4 { f32::DIGITS } else { f64::DIGITS })
            }
            None => template.write(&Decimal::from_value(&value, ty)?),
        }
    })
}

/// A piece of a template.
enum Piece<P> {
    Pattern(P),
    Literal { character: char, quoted: bool },
}

/// Cuts a template into pieces. `pattern` takes one from the front of the text, if it begins with one.
fn pieces<P>(mut text: &str, mut pattern: impl FnMut(&mut &str) -> Option<P>) -> Vec<Piece<P>> {
    let mut pieces = Vec::new();
    let mut quoted = false;
    loop {
        if !quoted && let Some(found) = pattern(&mut text) {
            pieces.push(Piece::Pattern(found));
            continue;
        }
        let mut characters = text.chars();
        let character = match characters.next() {
            None => return pieces,
            Some('\\') if quoted || text.starts_with("\\\"") => Some(characters.next().unwrap_or('\\')),
            Some('"') => {
                quoted = !quoted;
                None
            }
            other => other,
        };
        pieces.extend(character.map(|character| Piece::Literal { character, quoted }));
        text = characters.as_str();
    }
}

/// Takes a word from the front of a template if it is there, all in upper or all in lower case.
fn take_word(text: &mut &str, upper: &str) -> bool {
    let rest = text.strip_prefix(upper).or_else(|| text.strip_prefix(&upper.to_ascii_lowercase()));
    rest.map(|rest| *text = rest).is_some()
}

/// The English ending of an ordinal whose digits these are.
fn ordinal_suffix(digits: &str, upper: bool) -> String {
    let suffix = match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    };
    if upper { suffix.to_uppercase() } else { suffix.into() }
}

/// In upper case, for a number from 1 to 3999.
fn roman(number: i64) -> String {
    const SHAPES: [&[usize]; 10] =
        [&[], &[0], &[0, 0], &[0, 0, 0], &[0, 1], &[1], &[1, 0], &[1, 0, 0], &[1, 0, 0, 0], &[0, 2]];
    let digit = |place: usize| {
        let shape = SHAPES[(number / 10_i64.pow(place as u32) % 10) as usize];
        shape.iter().map(move |step| char::from(b"IVXLCDM"[place * 2 + step]))
    };
    (0..4).rev().flat_map(digit).collect()
}
