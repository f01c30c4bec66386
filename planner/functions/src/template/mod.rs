//! `to_char`, `to_date`, `to_timestamp` and `to_number`: text laid out by a template.
//!
//! A template is patterns, such as `YYYY` or `9`, and other characters, which stand for themselves.
//! Names and symbols are those of the C locale.

mod number;
mod time_input;
mod time_output;
mod time_pattern;

use arrow::array::ArrayRef;
use seine_types::time::{checked_date, is_finite, join, zone};
use seine_types::{Decimal, Interval, Result, Type};

use crate::kernel::Argument;
use crate::time::{for_timestamps, zone_of};
use crate::{FunctionRegistry, Invocation};
use number::NumberTemplate;
use time_output::Fields;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for_timestamps(registry, "to_char", "T, text -> text", |call| {
        let zone = zone_of(call);
        write_times(call, |at: i64| is_finite(at).then(|| Fields::of_timestamp(at, zone)))
    });
    registry.scalar("to_char", "interval, text -> text", |call| {
        write_times(call, |interval: Interval| Some(Fields::of_interval(interval)))
    });
    registry.scalar("to_date", "text, text -> date", |call| {
        let mut parsed = call.prepare(1, time_template);
        call.map(|(text, template): (&str, &str)| {
            checked_date(time_input::read(text, parsed.get(template)?)?.days)
        })
    });
    let to_timestamp = |call: &Invocation<'_>| {
        let mut parsed = call.prepare(1, time_template);
        call.map(|(text, template): (&str, &str)| {
            let moment = time_input::read(text, parsed.get(template)?)?;
            let zone = moment.zone.as_ref().unwrap_or(&call.context.settings.time_zone);
            zone::resolve(Some(zone), join(moment.days, moment.time))
        })
    };
    registry.scalar("to_timestamp", "text, text -> timestamptz", to_timestamp).stable();
    for ty in ["int4", "int8", "float4", "float8", "numeric"] {
        registry.scalar("to_char", &format!("{ty}, text -> text"), write_numbers);
    }
    registry.scalar("to_number", "text, text -> numeric", |call| {
        let mut parsed = call.prepare(1, NumberTemplate::parse);
        call.map(|(text, template): (&str, &str)| {
            (!template.is_empty()).then(|| parsed.get(template)?.read(text)).transpose()
        })
    });
}

fn time_template(text: &str) -> Result<Vec<time_pattern::Item>> {
    Ok(time_pattern::parse(text))
}

fn write_times<'a, A: Argument<'a>>(
    call: &'a Invocation<'a>,
    fields: impl Fn(A) -> Option<Fields<'a>>,
) -> Result<ArrayRef> {
    let mut parsed = call.prepare(1, time_template);
    call.map_text(call.nulls(), |(value, template): (A, &str), out| {
        // Only a template of no characters gives NULL. One such as `""` gives an empty text.
        let Some(fields) = fields(value).filter(|_| !template.is_empty()) else { return Ok(false) };
        fields.write(parsed.get(template)?, out).map(|()| true)
    })
}

fn write_numbers(call: &Invocation<'_>) -> Result<ArrayRef> {
    let mut parsed = call.prepare(1, NumberTemplate::parse);
    match call.types[0] {
        Type::Int4 => call.append_text(|(value, template): (i32, &str), out| {
            parsed.get(template)?.write_integer(value.into(), out)
        }),
        Type::Int8 => call.append_text(|(value, template): (i64, &str), out| {
            parsed.get(template)?.write_integer(value, out)
        }),
        Type::Float4 => call.append_text(|(value, template): (f32, &str), out| {
            parsed.get(template)?.write_float(value.into(), f32::DIGITS, out)
        }),
        Type::Float8 => call.append_text(|(value, template): (f64, &str), out| {
            parsed.get(template)?.write_float(value, f64::DIGITS, out)
        }),
        _ => call
            .append_text(|(value, template): (Decimal, &str), out| parsed.get(template)?.write(&value, out)),
    }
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
