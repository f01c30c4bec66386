//! Pattern matching: LIKE, SIMILAR TO, and the operators and functions of regular expressions.

mod automaton;
mod cache;
mod groups;
mod like;
mod regex;
mod repertoire;
mod similar;
mod translate;
mod tree;

use std::ops::Range;

use arrow::array::ArrayRef;
use seine_types::ctype::Ctype;
use seine_types::{Result, Value, bail, err};

use self::cache::Matcher;
use self::regex::Wanted;
use self::translate::Flags;
use self::tree::Match;
use crate::kernel::{COSTLY_VALUE_BYTES, Cell, Row};
use crate::strings::byte_offset;
use crate::{Cost, Function, FunctionRegistry, Invocation};

/// A `char(n)` is tested with its padding.
const TESTS: &[&str] = &["text, text -> bool", "bpchar, text -> bool", "name, text -> bool"];

pub(super) fn declare(registry: &mut FunctionRegistry) {
    like::declare(registry);
    registry.dynamic_overloads("similar_to_escape", &["text -> text", "text, text -> text"], |row| {
        Ok(similar::to_regex(row.text(0), row.optional_text(1).unwrap_or("\\"))?.into())
    });
    registry.with_cost(Cost::High, |registry| {
        registry
            .long_from(COSTLY_VALUE_BYTES, |registry| registry.for_each_ctype(declare_regular_expressions));
    });
}

/// Declares a strict function whose first two arguments are a text and a pattern.
fn declare_search<'r>(
    registry: &'r mut FunctionRegistry,
    name: &'static str,
    signature: &str,
    kernel: for<'a> fn(Row<'a>, &mut Matcher<'a>) -> Result<Cell<'a>>,
) -> &'r mut Function {
    let ctype = registry.ctype();
    registry.scalar(name, signature, move |call| {
        let mut matcher = Matcher::new(ctype, call.context);
        call.map(|row| kernel(row, &mut matcher))
    })
}

fn declare_regular_expressions(registry: &mut FunctionRegistry) {
    let ctype = registry.ctype();
    for (name, flags, negated) in [("~", "", false), ("!~", "", true), ("~*", "i", false), ("!~*", "i", true)]
    {
        for signature in TESTS {
            registry.scalar(name, signature, move |call| {
                let flags = Flags::without_global(flags)?;
                let mut matcher = Matcher::new(ctype, call.context);
                call.map(|(text, pattern): (&str, &str)| {
                    let (regex, subject) = matcher.get(pattern, flags, text)?;
                    Ok(regex.is_match(subject)? != negated)
                })
            });
        }
    }
    registry.scalar("substring", "text, text -> text", move |call| {
        let mut matcher = Matcher::new(ctype, call.context);
        call.map(|(text, pattern): (&str, &str)| substring(&mut matcher, text, pattern))
    });
    registry
        .scalar("substring", "text, text, text -> text", move |call| {
            let mut matcher = Matcher::new(ctype, call.context);
            let mut translated = call.prepare_rest(1, |(pattern, escape)| similar::to_regex(pattern, escape));
            call.map(|(text, pattern, escape): (&str, &str, &str)| {
                substring(&mut matcher, text, translated.get((pattern, escape))?)
            })
        })
        .under_default_collation();
    for given in with_optional(&["text"]) {
        declare_search(registry, "regexp_like", &format!("{given} -> bool"), |row, matcher| {
            let (regex, subject) =
                matcher.get(row.text(1), Flags::without_global(flags_at(row, 2))?, row.text(0))?;
            Ok(regex.is_match(subject)?.into())
        });
        registry.scalar("regexp_match", &format!("{given} -> text[]"), move |call| first_match(call, ctype));
        registry.dynamic_set("regexp_matches", &format!("{given} -> text[]"), matches);
        registry.scalar("regexp_split_to_array", &format!("{given} -> text[]"), move |call| {
            let mut matcher = Matcher::new(ctype, call.context);
            call.map_text_lists(call.nulls(), |arguments, elements| {
                split(&mut matcher, arguments, |part| elements.push(Some(part))).map(|()| true)
            })
        });
        registry.dynamic_set("regexp_split_to_table", &format!("{given} -> text"), |row| {
            let mut parts = Vec::new();
            let arguments = (row.text(0), row.text(1), row.optional_text(2));
            split(&mut Matcher::new(row.ctype, row.call.context), arguments, |part| {
                parts.push(Value::from(part));
                Ok(())
            })?;
            Ok(vec![parts])
        });
    }
    for given in with_optional(&["int4", "text"]) {
        declare_search(registry, "regexp_count", &format!("{given} -> int4"), |row, matcher| {
            let (regex, subject) =
                matcher.get(row.text(1), Flags::without_global(flags_at(row, 3))?, row.text(0))?;
            Ok(regex
                .for_each_match(subject, Wanted { from: start(row, 2)?, ..Wanted::ALL }, |_| Ok(()))?
                .into())
        });
    }
    for given in with_optional(&["int4", "int4", "int4", "text", "int4"]) {
        declare_search(registry, "regexp_instr", &format!("{given} -> int4"), instr);
    }
    for given in with_optional(&["int4", "int4", "text", "int4"]) {
        declare_search(registry, "regexp_substr", &format!("{given} -> text"), |row, matcher| {
            Ok(nth_group(row, matcher, 4)?.map(|span| &row.text(0)[span]).into())
        });
    }
    for more in ["", ", text"] {
        registry.scalar("regexp_replace", &format!("text, text, text{more} -> text"), move |call| {
            let mut matcher = Matcher::new(ctype, call.context);
            let mut flags = call.prepare_rest(3, Flags::parse);
            call.append_text(|(text, pattern, with, letters): (&str, &str, &str, Option<&str>), out| {
                let flags = *flags.get(letters.unwrap_or(""))?;
                Replacement { text, pattern, with, flags, from: 0, nth: None }.write(call, &mut matcher, out)
            })
        });
    }
    for more in ["int4", "int4, int4", "int4, int4, text"] {
        registry.scalar("regexp_replace", &format!("text, text, text, {more} -> text"), move |call| {
            let mut matcher = Matcher::new(ctype, call.context);
            call.append_text(|(text, pattern, with, row): (&str, &str, &str, Row<'_>), out| {
                let nth = row.has(4).then(|| at_least(row, 4, 0, "n")).transpose()?;
                let from = start(row, 3)?;
                let flags = Flags::parse(flags_at(row, 5))?;
                Replacement { text, pattern, with, flags, from, nth }.write(call, &mut matcher, out)
            })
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

pub(super) fn is_match(row: Row<'_>, text: &str, pattern: &str, flags: &str) -> Result<bool> {
    let mut matcher = Matcher::new(row.ctype, row.call.context);
    let (regex, subject) = matcher.get(pattern, Flags::without_global(flags)?, text)?;
    regex.is_match(subject)
}

/// The first group if the pattern has one, else the whole match.
fn substring<'a>(matcher: &mut Matcher<'a>, text: &'a str, pattern: &str) -> Result<Option<&'a str>> {
    let (regex, subject) = matcher.get(pattern, Flags::default(), text)?;
    let found = regex.last_match(subject, Wanted::FIRST_WITH_GROUPS)?;
    Ok(found.and_then(|found| captured(text, &found).next()?))
}

/// Every group if the pattern has any, else the whole match.
fn captured<'a>(text: &'a str, found: &Match) -> impl Iterator<Item = Option<&'a str>> {
    (found.groups.len().min(1)..=found.groups.len()).map(|number| found.group(number).map(|span| &text[span]))
}

fn first_match(call: &Invocation<'_>, ctype: Ctype) -> Result<ArrayRef> {
    let mut matcher = Matcher::new(ctype, call.context);
    call.map_text_lists(call.nulls(), |(text, pattern, flags): (&str, &str, Option<&str>), elements| {
        let (regex, subject) = matcher.get(pattern, Flags::without_global(flags.unwrap_or(""))?, text)?;
        let Some(found) = regex.last_match(subject, Wanted::FIRST_WITH_GROUPS)? else { return Ok(false) };
        captured(text, &found).try_for_each(|group| elements.push(group)).map(|()| true)
    })
}

fn matches(row: Row<'_>) -> Result<Vec<Vec<Value>>> {
    let flags = Flags::parse(flags_at(row, 2))?;
    let mut matcher = Matcher::new(row.ctype, row.call.context);
    let (regex, subject) = matcher.get(row.text(1), flags, row.text(0))?;
    let wanted = Wanted { from: 0, limit: if flags.global { usize::MAX } else { 1 }, groups: true };
    let mut arrays = Vec::new();
    regex.for_each_match(subject, wanted, |found| {
        arrays.push(Value::List(captured(subject.text, &found).map(Value::from).collect()));
        Ok(())
    })?;
    Ok(vec![arrays])
}

fn split<'a>(
    matcher: &mut Matcher<'a>,
    (text, pattern, flags): (&'a str, &'a str, Option<&'a str>),
    mut visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let (regex, subject) = matcher.get(pattern, Flags::without_global(flags.unwrap_or(""))?, text)?;
    let mut done = 0;
    regex.for_each_match(subject, Wanted::ALL, |Match { whole, .. }| {
        // An empty match at either end, or straight after another match, splits nothing.
        if whole.start < text.len() && whole.end > done {
            visit(&text[done..whole.start])?;
            done = whole.end;
        }
        Ok(())
    })?;
    visit(&text[done..])
}

/// For a call with a start and an occurrence after the pattern, and a group number after the flags.
fn nth_group<'a>(row: Row<'a>, matcher: &mut Matcher<'a>, flags: usize) -> Result<Option<Range<usize>>> {
    let from = start(row, 2)?;
    let nth = at_least(row, 3, 1, "n")?;
    let group = at_least(row, flags + 1, 0, "subexpr")?;
    let (regex, subject) =
        matcher.get(row.text(1), Flags::without_global(flags_at(row, flags))?, row.text(0))?;
    let found = regex.last_match(subject, Wanted { from, limit: nth, groups: group > 0 })?;
    Ok(found.and_then(|found| found.group(if group == 1 && found.groups.is_empty() { 0 } else { group })))
}

fn instr<'a>(row: Row<'a>, matcher: &mut Matcher<'a>) -> Result<Cell<'a>> {
    let at_end = match row.optional_int(4).unwrap_or(0) {
        option @ (0 | 1) => option == 1,
        other => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {other}"),
    };
    let byte = nth_group(row, matcher, 5)?.map(|span| if at_end { span.end } else { span.start });
    Ok(byte.map_or(0, |byte| row.text(0)[..byte].chars().count() + 1).into())
}

/// The arguments of `regexp_replace`.
struct Replacement<'a> {
    text: &'a str,
    pattern: &'a str,
    with: &'a str,
    flags: Flags,
    /// The byte at which the search starts.
    from: usize,
    /// The match to replace, or 0 for all. Without it the flags choose between the first and all.
    nth: Option<usize>,
}

impl<'a> Replacement<'a> {
    fn write(self, call: &Invocation<'_>, matcher: &mut Matcher<'a>, out: &mut String) -> Result<()> {
        let Self { text, pattern, with, flags, from, nth } = self;
        let nth = nth.unwrap_or(usize::from(!flags.global));
        let has_escapes = with.bytes().any(|byte| byte == b'\\');
        let wanted = Wanted { from, limit: if nth == 0 { usize::MAX } else { nth }, groups: has_escapes };
        let (regex, subject) = matcher.get(pattern, flags, text)?;
        let start = out.len();
        let mut seen = 0;
        let mut done = 0;
        regex.for_each_match(subject, wanted, |found| {
            seen += 1;
            if seen < nth {
                return Ok(());
            }
            out.push_str(&text[done..found.whole.start]);
            done = found.whole.end;
            let mut rest = with;
            while has_escapes && let Some((literal, escape)) = rest.split_once('\\') {
                let group = |number| found.group(number).map_or("", |span| &text[span]);
                let (inserted, used) = match escape.bytes().next() {
                    Some(digit @ b'1'..=b'9') => (group(usize::from(digit - b'0')), 1),
                    Some(b'&') => (group(0), 1),
                    next => ("\\", usize::from(next == Some(b'\\'))),
                };
                call.make_room(out, start, literal.len() + inserted.len())?;
                out.extend([literal, inserted]);
                rest = &escape[used..];
            }
            call.make_room(out, start, rest.len())?;
            out.push_str(rest);
            Ok(())
        })?;
        out.push_str(&text[done..]);
        Ok(())
    }
}
