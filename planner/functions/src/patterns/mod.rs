//! Pattern matching: LIKE, SIMILAR TO, and the operators and functions of regular expressions.

mod groups;
mod like;
mod regex;
mod repertoire;
mod similar;
mod translate;
mod tree;

use std::rc::Rc;

use seine_types::ctype::Ctype;
use seine_types::{Result, Value, bail, err};

use self::regex::{Match, Regex};
use self::translate::Flags;
use crate::kernel::{Cell, Row, check_length};
use crate::strings::byte_offset;
use crate::{Cost, FunctionRegistry};

/// A `char(n)` is tested with its padding.
const TESTS: &[&str] = &["text, text -> bool", "bpchar, text -> bool", "name, text -> bool"];

pub(super) fn declare(registry: &mut FunctionRegistry) {
    like::declare(registry);
    registry.dynamic_overloads("similar_to_escape", &["text -> text", "text, text -> text"], |row| {
        Ok(similar::to_regex(row.text(0), row.optional_text(1).unwrap_or("\\"))?.into())
    });
    registry.with_cost(Cost::High, |registry| registry.for_each_ctype(declare_regular_expressions));
}

fn declare_regular_expressions(registry: &mut FunctionRegistry) {
    let ctype = registry.ctype();
    for (name, flags, negated) in [("~", "", false), ("!~", "", true), ("~*", "i", false), ("!~*", "i", true)]
    {
        for signature in TESTS {
            registry.scalar(name, signature, move |call| {
                let flags = Flags::without_global(flags)?;
                call.map(|(text, pattern): (&str, &str)| {
                    // A search with back references can be slow even on a short text.
                    call.context.cancel.check()?;
                    Ok(Regex::get(pattern, flags, ctype, text)?.is_match(text)? != negated)
                })
            });
        }
    }
    registry.dynamic("substring", "text, text -> text", |row| substring(row, row.text(1)));
    registry
        .dynamic("substring", "text, text, text -> text", |row| {
            substring(row, &similar::to_regex(row.text(1), row.text(2))?)
        })
        .under_default_collation();
    for given in with_optional(&["text"]) {
        registry.dynamic("regexp_like", &format!("{given} -> bool"), |row| {
            Ok(test(row, flags_at(row, 2))?.into())
        });
        registry.dynamic("regexp_match", &format!("{given} -> text[]"), |row| {
            let found = compiled(row, Flags::without_global(flags_at(row, 2))?)?.find(row.text(0), 0)?;
            Ok(found.map(|found| captured(row.text(0), &found)).into())
        });
        registry.dynamic_set("regexp_matches", &format!("{given} -> text[]"), matches);
        registry.dynamic(
            "regexp_split_to_array",
            &format!("{given} -> text[]"),
            |row| Ok(split(row)?.into()),
        );
        registry
            .dynamic_set("regexp_split_to_table", &format!("{given} -> text"), |row| Ok(vec![split(row)?]));
    }
    for given in with_optional(&["int4", "text"]) {
        registry.dynamic("regexp_count", &format!("{given} -> int4"), |row| {
            let regex = compiled(row, Flags::without_global(flags_at(row, 3))?)?;
            Ok(regex.find_all(row.text(0), start(row, 2)?, usize::MAX)?.len().into())
        });
    }
    for given in with_optional(&["int4", "int4", "int4", "text", "int4"]) {
        registry.dynamic("regexp_instr", &format!("{given} -> int4"), instr);
    }
    for given in with_optional(&["int4", "int4", "text", "int4"]) {
        registry.dynamic("regexp_substr", &format!("{given} -> text"), |row| {
            Ok(nth_group(row, 4)?.map(|span| &row.text(0)[span]).into())
        });
    }
    registry.dynamic_overloads(
        "regexp_replace",
        &["text, text, text -> text", "text, text, text, text -> text"],
        |row| replace(row, 0, None, flags_at(row, 3)),
    );
    for more in ["int4", "int4, int4", "int4, int4, text"] {
        registry.dynamic("regexp_replace", &format!("text, text, text, {more} -> text"), |row| {
            let nth = row.has(4).then(|| at_least(row, 4, 0, "n")).transpose()?;
            replace(row, start(row, 3)?, nth, flags_at(row, 5))
        });
    }
}

/// Parameter lists of a text, a pattern, and each number of further parameters.
fn with_optional(optional: &[&str]) -> impl Iterator<Item = String> {
    (0..=optional.len()).map(move |count| [&["text", "text"], &optional[..count]].concat().join(", "))
}

fn escape_character(escape: &str) -> Result<Option<char>> {
    if escape.chars().count() > 1 {
        return Err(
            err!(INVALID_ESCAPE_SEQUENCE, "invalid escape string").hint("Give one character, or none.")
        );
    }
    Ok(escape.chars().next())
}

fn flags_at(row: Row<'_>, argument: usize) -> &str {
    row.optional_text(argument).unwrap_or("")
}

/// An optional integer argument, which is `least` if left out.
fn at_least(row: Row<'_>, argument: usize, least: i64, name: &str) -> Result<usize> {
    let value = row.optional_int(argument).unwrap_or(least);
    if value < least {
        bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": {value}");
    }
    Ok(value as usize)
}

/// The byte at which a search starts; past the end if the position is.
fn start(row: Row<'_>, argument: usize) -> Result<usize> {
    let text = row.text(0);
    let skipped = at_least(row, argument, 1, "start")? - 1;
    Ok(if skipped > text.chars().count() { text.len() + 1 } else { byte_offset(text, skipped) })
}

/// The pattern in the second argument, for searching the first.
fn compiled(row: Row<'_>, flags: Flags) -> Result<Rc<Regex>> {
    Regex::get(row.text(1), flags, row.ctype, row.text(0))
}

fn test(row: Row<'_>, flags: &str) -> Result<bool> {
    compiled(row, Flags::without_global(flags)?)?.is_match(row.text(0))
}

pub(super) fn is_match(text: &str, pattern: &str, flags: &str, ctype: Ctype) -> Result<bool> {
    Regex::get(pattern, Flags::without_global(flags)?, ctype, text)?.is_match(text)
}

/// The first group if the pattern has one, else the whole match.
fn substring<'a>(row: Row<'a>, pattern: &str) -> Result<Cell<'a>> {
    let text = row.text(0);
    let found = Regex::get(pattern, Flags::default(), row.ctype, text)?.find(text, 0)?;
    let span = found.and_then(|found| found.groups.into_iter().next().unwrap_or(Some(found.whole)));
    Ok(span.map(|span| &text[span]).into())
}

fn captured(text: &str, found: &Match) -> Vec<Value> {
    if found.groups.is_empty() {
        return vec![text[found.whole.clone()].into()];
    }
    found.groups.iter().map(|group| group.clone().map(|span| &text[span]).into()).collect()
}

fn matches(row: Row<'_>) -> Result<Vec<Vec<Value>>> {
    let flags = Flags::parse(flags_at(row, 2))?;
    let found = compiled(row, flags)?.find_all(row.text(0), 0, if flags.global { usize::MAX } else { 1 })?;
    Ok(vec![found.iter().map(|found| captured(row.text(0), found).into()).collect()])
}

fn split(row: Row<'_>) -> Result<Vec<Value>> {
    let text = row.text(0);
    let regex = compiled(row, Flags::without_global(flags_at(row, 2))?)?;
    let mut parts = Vec::new();
    let mut done = 0;
    for Match { whole, .. } in regex.find_all(text, 0, usize::MAX)? {
        // An empty match at either end, or straight after another match, splits nothing.
        if whole.start < text.len() && whole.end > done {
            parts.push(text[done..whole.start].into());
            done = whole.end;
        }
    }
    parts.push(text[done..].into());
    Ok(parts)
}

/// For a call with a start and an occurrence after the pattern, and a group number after the flags.
fn nth_group(row: Row<'_>, flags: usize) -> Result<Option<std::ops::Range<usize>>> {
    let from = start(row, 2)?;
    let nth = at_least(row, 3, 1, "n")?;
    let group = at_least(row, flags + 1, 0, "subexpr")?;
    let regex = compiled(row, Flags::without_global(flags_at(row, flags))?)?;
    let found = regex.find_all(row.text(0), from, nth)?.into_iter().nth(nth - 1);
    Ok(found.and_then(|found| found.group(if group == 1 && found.groups.is_empty() { 0 } else { group })))
}

fn instr(row: Row<'_>) -> Result<Cell<'_>> {
    let at_end = match row.optional_int(4).unwrap_or(0) {
        option @ (0 | 1) => option == 1,
        other => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {other}"),
    };
    let byte = nth_group(row, 5)?.map(|span| if at_end { span.end } else { span.start });
    Ok(byte.map_or(0, |byte| row.text(0)[..byte].chars().count() + 1).into())
}

/// Replaces the `nth` match, or all for 0. Without it the flags choose between the first and all.
fn replace<'a>(row: Row<'a>, from: usize, nth: Option<usize>, flags: &str) -> Result<Cell<'a>> {
    let text = row.text(0);
    let flags = Flags::parse(flags)?;
    let nth = nth.unwrap_or(usize::from(!flags.global));
    let found = compiled(row, flags)?.find_all(text, from, if nth == 0 { usize::MAX } else { nth })?;
    let mut out = String::new();
    let mut done = 0;
    for found in found.iter().skip(nth.saturating_sub(1)) {
        out.push_str(&text[done..found.whole.start]);
        done = found.whole.end;
        let mut rest = row.text(2);
        while let Some((literal, escape)) = rest.split_once('\\') {
            let group = |number| found.group(number).map_or("", |span| &text[span]);
            let (inserted, used) = match escape.bytes().next() {
                Some(digit @ b'1'..=b'9') => (group(usize::from(digit - b'0')), 1),
                Some(b'&') => (group(0), 1),
                next => ("\\", usize::from(next == Some(b'\\'))),
            };
            out.extend([literal, inserted]);
            check_length(out.len())?;
            rest = &escape[used..];
        }
        out.push_str(rest);
        check_length(out.len())?;
    }
    Ok((out + &text[done..]).into())
}
