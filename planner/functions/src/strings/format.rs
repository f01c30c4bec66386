//! Putting values of any type into text: `||`, `concat`, `format`, and quoting for SQL.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use seine_types::{Result, Value, bail, err, quote_identifier};

use crate::cast::argument_as_text;
use crate::kernel::{Cell, Row, output_texts};
use crate::{FunctionRegistry, Invocation, Operand};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for name in ["||", "textcat"] {
        registry.scalar(name, "text, text -> text", concatenate).infallible();
    }
    for signature in ["anynonarray, text -> text", "text, anynonarray -> text"] {
        registry.scalar("||", signature, |call| on_casts(call, concatenate)).infallible().stable();
    }
    registry.scalar("concat", "any... -> text", |call| join(call, false)).takes_nulls().stable();
    registry.scalar("concat_ws", "text, any... -> text", |call| join(call, true)).takes_nulls().stable();
    for signature in ["text -> text", "text, any... -> text"] {
        registry.scalar("format", signature, format).takes_nulls().stable();
    }
    registry.scalar("quote_ident", "text -> text", kernel!(|name: &str| Ok(quote_identifier(name))));
    for signature in ["text -> text", "anyelement -> text"] {
        let literal = |call: &Invocation<'_>| on_casts(call, kernel!(|text: &str| Ok(quote(Some(text)))));
        let nullable =
            |call: &Invocation<'_>| on_casts(call, |call| call.map_with_nulls(|text| Ok(quote(text))));
        registry.scalar("quote_literal", signature, literal).stable();
        registry.scalar("quote_nullable", signature, nullable).takes_nulls().stable();
    }
    registry
        .dynamic("parse_ident", "text, bool -> text[]", parse_ident)
        .names(&["str", "strict"])
        .defaults([true.into()]);
    registry.scalar("unistr", "text -> text", kernel!(|text| unistr(text)));
}

/// Runs a kernel on the arguments cast to text, which for booleans and `char(n)` is not what a client sees.
fn on_casts(call: &Invocation<'_>, kernel: fn(&Invocation<'_>) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let texts = (0..call.arguments.len()).map(|position| argument_as_text(call, position));
    kernel(&Invocation { arguments: &texts.collect::<Result<Vec<_>>>()?, ..*call })
}

/// The arguments as a client would see them.
fn outputs(call: &Invocation<'_>) -> Result<Vec<Operand>> {
    let output = |(Operand { array, constant }, ty): (&Operand, _)| {
        Ok(Operand { array: output_texts(array, ty, call.context)?, constant: *constant })
    };
    call.arguments.iter().zip(call.types).map(output).collect()
}

/// Reads a row of each operand of text.
fn text_reader<'a>(operands: &'a [Operand]) -> impl Fn(usize, usize) -> Option<&'a str> {
    let columns: Vec<_> = operands.iter().map(|operand| operand.array.as_string_view()).collect();
    move |argument, row| {
        let at = operands[argument].index(row);
        columns[argument].is_valid(at).then(|| columns[argument].value(at))
    }
}

fn concatenate(call: &Invocation<'_>) -> Result<ArrayRef> {
    call.append_text(|(left, right): (&str, &str), out| {
        call.check_size(left.len() + right.len())?;
        out.push_str(left);
        out.push_str(right);
        Ok(())
    })
}

/// Joins the arguments that are not NULL. If the first is a separator, a NULL there gives NULL.
fn join(call: &Invocation<'_>, has_separator: bool) -> Result<ArrayRef> {
    let operands = outputs(call)?;
    let text = text_reader(&operands);
    call.map_text(None, |row: Row<'_>, out| {
        let Some(separator) = (if has_separator { text(0, row.number) } else { Some("") }) else {
            return Ok(false);
        };
        let start = out.len();
        let parts =
            (usize::from(has_separator)..operands.len()).filter_map(|argument| text(argument, row.number));
        for (position, part) in parts.enumerate() {
            call.check_size(out.len() - start + separator.len() + part.len())?;
            if position > 0 && has_separator {
                out.push_str(separator);
            }
            out.push_str(part);
        }
        Ok(true)
    })
}

fn quote(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

/// Reads `%[position$][-][width]type`, where a width may be `*` or `*position$`.
struct Specifiers<'a> {
    call: &'a Invocation<'a>,
    /// This row's arguments, the format included.
    arguments: &'a [Option<&'a str>],
    rest: &'a str,
    next_argument: usize,
}

impl<'a> Specifiers<'a> {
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

    fn argument(&mut self, position: Option<usize>) -> Result<Option<&'a str>> {
        let argument = position.unwrap_or(self.next_argument);
        if argument >= self.arguments.len() {
            bail!(INVALID_PARAMETER_VALUE, "too few arguments for format()");
        }
        self.next_argument = argument + 1;
        Ok(self.arguments[argument])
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

    /// This row's result begins at `start`.
    fn write(&mut self, out: &mut String, start: usize) -> Result<()> {
        let position = self.position()?;
        let mut on_left = false;
        while self.eat('-') {
            on_left = true;
        }
        let width = self.width()?;
        let text: Cow<'_, str> = if self.eat('s') {
            self.argument(position)?.unwrap_or_default().into()
        } else if self.eat('L') {
            quote(self.argument(position)?).into()
        } else if self.eat('I') {
            let null =
                || err!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier");
            quote_identifier(self.argument(position)?.ok_or_else(null)?).to_string().into()
        } else {
            let error = err!(INVALID_PARAMETER_VALUE, "unrecognized format() type specifier");
            return Err(error.hint("Write %s, %I or %L, or %% for a percent sign."));
        };
        let fill =
            if width == 0 { 0 } else { (width.unsigned_abs() as usize).saturating_sub(text.chars().count()) };
        self.call.check_size(out.len() - start + text.len() + fill)?;
        let (before, after) = if on_left || width < 0 { (0, fill) } else { (fill, 0) };
        out.extend(std::iter::repeat_n(' ', before));
        out.push_str(&text);
        out.extend(std::iter::repeat_n(' ', after));
        Ok(())
    }
}

fn format(call: &Invocation<'_>) -> Result<ArrayRef> {
    let operands = outputs(call)?;
    let text = text_reader(&operands);
    let mut arguments = Vec::new();
    call.map_text(None, |row: Row<'_>, out| {
        arguments.clear();
        arguments.extend((0..operands.len()).map(|argument| text(argument, row.number)));
        let Some(rest) = arguments[0] else { return Ok(false) };
        let start = out.len();
        let mut specifiers = Specifiers { call, arguments: &arguments, rest, next_argument: 1 };
        while let Some(at) = specifiers.rest.bytes().position(|byte| byte == b'%') {
            out.push_str(&specifiers.rest[..at]);
            specifiers.rest = &specifiers.rest[at + 1..];
            if specifiers.eat('%') { out.push('%') } else { specifiers.write(out, start)? }
        }
        out.push_str(specifiers.rest);
        Ok(true)
    })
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
