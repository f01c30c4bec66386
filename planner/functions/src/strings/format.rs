//! Putting values of any type into text: `||`, `concat`, `format`, and quoting for SQL.

use std::borrow::Cow;

use seine_types::{Result, Type, Value, bail, err, quote_identifier};

use crate::FunctionRegistry;
use crate::kernel::{Cell, Row, check_length, write_text};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for name in ["||", "textcat"] {
        registry
            .scalar(
                name,
                "text, text -> text",
                kernel!(|left: &str, right: &str| Ok(write_text(move |out| out.extend([left, right])))),
            )
            .infallible();
    }
    for signature in ["anynonarray, text -> text", "text, anynonarray -> text"] {
        registry
            .dynamic("||", signature, |row| Ok([cast(row, 0)?, cast(row, 1)?].concat().into()))
            .infallible()
            .stable();
    }
    registry.dynamic_with_nulls("concat", "any... -> text", |row| join(row, 0, "")).stable();
    registry
        .dynamic_with_nulls("concat_ws", "text, any... -> text", |row| {
            row.optional_text(0).map_or(Ok(Cell::NULL), |separator| join(row, 1, separator))
        })
        .stable();
    for signature in ["text -> text", "text, any... -> text"] {
        registry.dynamic_with_nulls("format", signature, format).stable();
    }
    registry.scalar("quote_ident", "text -> text", kernel!(|name: &str| Ok(quote_identifier(name))));
    for signature in ["text -> text", "anyelement -> text"] {
        registry.dynamic("quote_literal", signature, |row| Ok(quote(Some(&cast(row, 0)?)).into())).stable();
        registry
            .dynamic_with_nulls("quote_nullable", signature, |row| {
                Ok(quote(row.has(0).then(|| cast(row, 0)).transpose()?.as_deref()).into())
            })
            .stable();
    }
    registry
        .dynamic("parse_ident", "text, bool -> text[]", parse_ident)
        .names(&["str", "strict"])
        .defaults([true.into()]);
    registry.scalar("unistr", "text -> text", kernel!(|text| unistr(text)));
}

/// An argument cast to text, which for two types is not what a client sees.
fn cast(row: Row<'_>, argument: usize) -> Result<Cow<'_, str>> {
    Ok(match row.call.types[argument] {
        Type::Bool => if row.bool(argument) { "true" } else { "false" }.into(),
        Type::Char(_) => row.text(argument).trim_end_matches(' ').into(),
        _ => row.shown(argument)?.unwrap_or_default(),
    })
}

fn join<'a>(row: Row<'a>, first: usize, separator: &str) -> Result<Cell<'a>> {
    let parts = (first..row.call.arguments.len()).filter_map(|argument| row.shown(argument).transpose());
    Ok(parts.collect::<Result<Vec<_>>>()?.join(separator).into())
}

fn quote(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

/// Reads `%[position$][-][width]type`, where a width may be `*` or `*position$`.
struct Specifiers<'a> {
    row: Row<'a>,
    rest: &'a str,
    next_argument: usize,
}

impl Specifiers<'_> {
    fn eat(&mut self, mark: char) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let (digits, rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        self.rest = rest;
        let number = (!digits.is_empty()).then(|| digits.parse()).transpose();
        number.map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range"))
    }

    fn position(&mut self) -> Result<Option<usize>> {
        let start = self.rest;
        match self.number()? {
            Some(0) if self.eat('$') => {
                bail!(INVALID_PARAMETER_VALUE, "format arguments are numbered from 1")
            }
            Some(position) if self.eat('$') => return Ok(Some(position as usize)),
            _ => self.rest = start,
        }
        Ok(None)
    }

    fn argument(&mut self, position: Option<usize>) -> Result<Option<String>> {
        let argument = position.unwrap_or(self.next_argument);
        if argument >= self.row.call.arguments.len() {
            bail!(INVALID_PARAMETER_VALUE, "too few arguments for format()");
        }
        self.next_argument = argument + 1;
        Ok(self.row.shown(argument)?.map(Cow::into_owned))
    }

    fn width(&mut self) -> Result<i32> {
        if !self.eat('*') {
            return Ok(self.number()?.unwrap_or(0));
        }
        let position = self.position()?;
        let Some(text) = self.argument(position)? else { return Ok(0) };
        let invalid =
            |_| err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type integer: \"{text}\"");
        text.trim().parse().map_err(invalid)
    }

    fn write(&mut self, out: &mut String) -> Result<()> {
        let position = self.position()?;
        let mut on_left = false;
        while self.eat('-') {
            on_left = true;
        }
        let width = self.width()?;
        let text = if self.eat('s') {
            self.argument(position)?.unwrap_or_default()
        } else if self.eat('L') {
            quote(self.argument(position)?.as_deref())
        } else if self.eat('I') {
            let null =
                || err!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier");
            quote_identifier(&self.argument(position)?.ok_or_else(null)?).to_string()
        } else {
            let error = err!(INVALID_PARAMETER_VALUE, "unrecognized format() type specifier");
            return Err(error.hint("Write %s, %I or %L, or %% for a percent sign."));
        };
        let fill = (width.unsigned_abs() as usize).saturating_sub(text.chars().count());
        check_length(out.len() + fill)?;
        let fill = " ".repeat(fill);
        out.extend(if on_left || width < 0 { [text, fill] } else { [fill, text] });
        Ok(())
    }
}

fn format(row: Row<'_>) -> Result<Cell<'_>> {
    let Some(rest) = row.optional_text(0) else { return Ok(Cell::NULL) };
    let mut specifiers = Specifiers { row, rest, next_argument: 1 };
    let mut out = String::new();
    while let Some((literal, rest)) = specifiers.rest.split_once('%') {
        out.push_str(literal);
        specifiers.rest = rest;
        if specifiers.eat('%') { out.push('%') } else { specifiers.write(&mut out)? }
    }
    Ok((out + specifiers.rest).into())
}

/// Splits off the quoted or plain identifier that `text` starts with.
fn identifier(text: &str) -> Option<(String, &str)> {
    if let Some(quoted) = text.strip_prefix('"') {
        let mut end = quoted.find('"')?;
        while quoted[end + 1..].starts_with('"') {
            end += 2 + quoted[end + 2..].find('"')?;
        }
        return (end > 0).then(|| (quoted[..end].replace("\"\"", "\""), &quoted[end + 1..]));
    }
    let starts = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let rest = text.strip_prefix(starts)?.trim_start_matches(|c| starts(c) || matches!(c, '0'..='9' | '$'));
    Some((text[..text.len() - rest.len()].to_ascii_lowercase(), rest))
}

fn parse_ident(row: Row<'_>) -> Result<Cell<'_>> {
    let invalid = || err!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{}\"", row.text(0));
    let mut parts = Vec::<Value>::new();
    let mut rest = row.text(0);
    loop {
        let (part, after) = identifier(rest.trim_ascii_start()).ok_or_else(invalid)?;
        parts.push(part.into());
        match after.trim_ascii_start().strip_prefix('.') {
            Some(next) => rest = next,
            None if row.bool(1) && !after.trim_ascii().is_empty() => return Err(invalid()),
            None => return Ok(parts.into()),
        }
    }
}

fn unistr(mut rest: &str) -> Result<String> {
    let mut units = Vec::new();
    while let Some((literal, escape)) = rest.split_once('\\') {
        units.extend(literal.encode_utf16());
        let (skip, length) = match escape.as_bytes().first() {
            Some(b'\\') => {
                units.push(b'\\'.into());
                rest = &escape[1..];
                continue;
            }
            Some(b'u') => (1, 4),
            Some(b'+') => (1, 6),
            Some(b'U') => (1, 8),
            _ => (0, 4),
        };
        let digits = escape.get(skip..skip + length).filter(|digits| !digits.starts_with('+'));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let code = code.ok_or_else(|| err!(SYNTAX_ERROR, "invalid Unicode escape"))?;
        match (u16::try_from(code), char::from_u32(code)) {
            (Ok(unit @ 1..), _) => units.push(unit),
            (Err(_), Some(character)) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            _ => bail!(INVALID_PARAMETER_VALUE, "invalid Unicode code point: {code:04X}"),
        }
        rest = &escape[skip + length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).map_err(|_| err!(SYNTAX_ERROR, "invalid Unicode surrogate pair"))
}
