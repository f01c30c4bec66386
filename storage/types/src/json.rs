//! JSON text: checking it, walking it, and the normal form that jsonb is held in.
//!
//! Both JSON types are text, and no tree is ever built. A [`Json`] is a slice of checked text, and
//! its elements and members are smaller slices. Any part of a normal form is itself in normal form,
//! so one piece of code takes both types apart.

use std::borrow::Cow;
use std::fmt::Write;

pub use crate::to_json::{write_separated, write_value};

use crate::{Error, Result, bail, err};

/// Bounds the recursion of everything that walks a document.
const MAX_DEPTH: usize = 1_000;
/// A number in jsonb is a numeric, and has its limits.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_FRACTION_DIGITS: i64 = 16_383;

/// In the order that jsonb sorts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::String => "string",
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    pub fn is_scalar(self) -> bool {
        !matches!(self, Self::Array | Self::Object)
    }
}

/// One valid JSON value, without space around it.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a str);

pub type Member<'a> = (Cow<'a, str>, Json<'a>);

impl<'a> Json<'a> {
    /// `text` is a value of either JSON type.
    pub fn new(text: &'a str) -> Self {
        Self(text.trim_ascii())
    }

    pub fn source(self) -> &'a str {
        self.0
    }

    pub fn kind(self) -> Kind {
        match self.0.as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    /// None, unless this is an array.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        self.children(Kind::Array)
    }

    /// None, unless this is an object.
    pub fn members(self) -> impl Iterator<Item = Result<Member<'a>>> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || {
            let (key, value) = (children.next()?, children.next()?);
            Some(unescape(key.0).map(|key| (key, value)))
        })
    }

    /// Where a key repeats, the last one counts.
    pub fn member(self, wanted: &str) -> Result<Option<Json<'a>>> {
        self.members().try_fold(None, |found, member| {
            let (key, value) = member?;
            Ok(if key == wanted { Some(value) } else { found })
        })
    }

    /// A negative index counts from the end.
    pub fn element(self, index: i64) -> Option<Json<'a>> {
        let index = if index < 0 { index + self.elements().count() as i64 } else { index };
        self.elements().nth(usize::try_from(index).ok()?)
    }

    /// The value as SQL text: a string without its quotes, and nothing for null.
    pub fn text(self) -> Result<Option<Cow<'a, str>>> {
        match self.kind() {
            Kind::Null => Ok(None),
            Kind::String => unescape(self.0).map(Some),
            _ => Ok(Some(self.0.into())),
        }
    }

    fn children(self, of: Kind) -> impl Iterator<Item = Json<'a>> {
        let mut rest = if self.kind() == of { self.0.get(1..self.0.len() - 1).unwrap_or("") } else { "" };
        std::iter::from_fn(move || {
            rest = rest.trim_start_matches([' ', '\t', '\n', '\r', ',', ':']);
            let (child, after) = rest.split_at(value_length(rest.as_bytes()));
            rest = after;
            (!child.is_empty()).then_some(Json(child))
        })
    }
}

/// The length of the valid value that `bytes` starts with.
fn value_length(bytes: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0usize);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => {
                at += 1;
                while bytes.get(at).is_some_and(|&byte| byte != b'"') {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' | b':' | b' ' | b'\t' | b'\n' | b'\r' if depth == 0 => break,
            _ => {}
        }
        at += 1;
    }
    at.min(bytes.len())
}

fn malformed(detail: impl Into<String>) -> Error {
    err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").detail(detail)
}

fn unescape(quoted: &str) -> Result<Cow<'_, str>> {
    let inner = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or("");
    if !inner.contains('\\') {
        return Ok(inner.into());
    }
    let mut units = Vec::with_capacity(inner.len());
    let mut characters = inner.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            character = match characters.next().unwrap_or('\\') {
                'b' => '\u{8}',
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'u' => {
                    let digits = characters.by_ref().take(4).filter_map(|digit| digit.to_digit(16));
                    units.push(digits.fold(0, |unit, digit| unit << 4 | digit as u16));
                    continue;
                }
                other => other,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    if units.contains(&0) {
        let error = err!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence");
        return Err(error.detail("Text cannot hold \\u0000."));
    }
    String::from_utf16(&units).map(Cow::Owned).map_err(|_| malformed("A surrogate lacks its other half."))
}

/// Appends text as a JSON string.
pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\0'..' ' => _ = write!(out, "\\u{:04x}", character as u32),
            _ => out.push(character),
        }
    }
    out.push('"');
}

/// Checks the input of `json`, which is kept as written.
pub fn validate(text: &str) -> Result<()> {
    let mut checker = Checker { text, at: 0 };
    checker.value(0)?;
    checker.skip_space();
    if checker.at < text.len() { Err(checker.unexpected("the end of the input")) } else { Ok(()) }
}

struct Checker<'a> {
    text: &'a str,
    at: usize,
}

impl Checker<'_> {
    fn eat(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let found = self.text.as_bytes().get(self.at).is_some_and(|&byte| wanted(byte));
        self.at += usize::from(found);
        found
    }

    fn skip_space(&mut self) {
        while self.eat(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')) {}
    }

    fn eat_mark(&mut self, mark: u8) -> bool {
        self.skip_space();
        self.eat(|byte| byte == mark)
    }

    fn expect(&mut self, mark: u8) -> Result<()> {
        if self.eat_mark(mark) { Ok(()) } else { Err(self.unexpected(&format!("'{}'", mark as char))) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        match self.text.get(self.at..).and_then(|rest| rest.chars().next()) {
            Some(found) => malformed(format!("Expected {wanted} at byte {}, not {found:?}.", self.at + 1)),
            None => malformed(format!("The input ends where {wanted} should be.")),
        }
    }

    fn value(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            bail!(STATEMENT_TOO_COMPLEX, "JSON is nested more than {MAX_DEPTH} levels deep");
        }
        if self.eat_mark(b'"') {
            return self.rest_of_string();
        }
        for (open, close) in [(b'[', b']'), (b'{', b'}')] {
            if !self.eat_mark(open) {
                continue;
            }
            if self.eat_mark(close) {
                return Ok(());
            }
            loop {
                if open == b'{' {
                    self.expect(b'"')?;
                    self.rest_of_string()?;
                    self.expect(b':')?;
                }
                self.value(depth + 1)?;
                if !self.eat_mark(b',') {
                    return self.expect(close);
                }
            }
        }
        match ["null", "true", "false"].iter().find(|word| self.text[self.at..].starts_with(**word)) {
            Some(word) => self.at += word.len(),
            None => self.number()?,
        }
        Ok(())
    }

    fn number(&mut self) -> Result<()> {
        let negative = self.eat(|byte| byte == b'-');
        if !self.eat(|byte| byte == b'0') {
            self.digits(if negative { "a digit" } else { "a JSON value" })?;
        }
        if self.eat(|byte| byte == b'.') {
            self.digits("a digit")?;
        }
        if self.eat(|byte| matches!(byte, b'e' | b'E')) {
            self.eat(|byte| matches!(byte, b'+' | b'-'));
            self.digits("a digit")?;
        }
        Ok(())
    }

    fn digits(&mut self, wanted: &str) -> Result<()> {
        let start = self.at;
        while self.eat(|byte| byte.is_ascii_digit()) {}
        if self.at > start { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    fn rest_of_string(&mut self) -> Result<()> {
        loop {
            while self.eat(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {}
            if self.eat(|byte| byte == b'"') {
                return Ok(());
            }
            if !self.eat(|byte| byte == b'\\') {
                return Err(self.unexpected("the string's closing quote"));
            }
            let valid = self.eat(|byte| b"\"\\/bfnrt".contains(&byte))
                || self.eat(|byte| byte == b'u') && (0..4).all(|_| self.eat(|byte| byte.is_ascii_hexdigit()));
            if !valid {
                return Err(self.unexpected("a valid escape"));
            }
        }
    }
}

/// The input of `jsonb` in its normal form, which is both what is stored and what is shown.
pub fn normalize(text: &str) -> Result<String> {
    validate(text)?;
    let mut out = String::with_capacity(text.len());
    write_normal(Json::new(text), &mut out)?;
    Ok(out)
}

fn write_normal(json: Json<'_>, out: &mut String) -> Result<()> {
    match json.kind() {
        Kind::Null | Kind::Boolean => out.push_str(json.0),
        Kind::String => write_string(&unescape(json.0)?, out),
        Kind::Number => write_number(json.0, out)?,
        Kind::Array => {
            out.push('[');
            for (position, element) in json.elements().enumerate() {
                out.push_str(if position > 0 { ", " } else { "" });
                write_normal(element, out)?;
            }
            out.push(']');
        }
        Kind::Object => {
            // Reversed, so that the last of equal keys comes first and is the one kept.
            let mut members = json.members().collect::<Result<Vec<_>>>()?;
            members.reverse();
            members.sort_by(|(a, _), (b, _)| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
            members.dedup_by(|(a, _), (b, _)| a == b);
            out.push('{');
            for (position, (key, value)) in members.into_iter().enumerate() {
                out.push_str(if position > 0 { ", " } else { "" });
                write_string(&key, out);
                out.push_str(": ");
                write_normal(value, out)?;
            }
            out.push('}');
        }
    }
    Ok(())
}

/// Writes a number without an exponent, keeping the zeros that end its fraction.
fn write_number(number: &str, out: &mut String) -> Result<()> {
    let overflow = || err!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| overflow())?;
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches('0');
    let scale = fraction.len() as i64 - i64::from(exponent);
    let whole_digits = if digits.is_empty() { -scale.max(0) } else { digits.len() as i64 - scale };
    if whole_digits > MAX_WHOLE_DIGITS || scale > MAX_FRACTION_DIGITS {
        return Err(overflow());
    }
    if unsigned.len() < mantissa.len() && !digits.is_empty() {
        out.push('-');
    }
    let zeros = |count: i64| std::iter::repeat_n('0', count.max(0) as usize);
    let (before, after) = digits.split_at(whole_digits.clamp(0, digits.len() as i64) as usize);
    out.push_str(before);
    out.extend(zeros(if before.is_empty() { 1 } else { -scale }));
    if scale > 0 {
        out.push('.');
        out.extend(zeros(-whole_digits));
        out.push_str(after);
    }
    Ok(())
}

/// Appends bytes whose order and equality are those of a jsonb value.
pub fn sort_key(jsonb: &str, key: &mut Vec<u8>) -> Result<()> {
    // PostgreSQL puts an empty array before every scalar, but only at the top level.
    if jsonb == "[]" {
        key.push(0);
        return Ok(());
    }
    write_key(Json::new(jsonb), key)
}

fn write_key(json: Json<'_>, key: &mut Vec<u8>) -> Result<()> {
    key.push(json.kind() as u8 + 1);
    match json.kind() {
        Kind::Null => {}
        Kind::Boolean => key.push(u8::from(json.0 == "true")),
        Kind::String => key.extend(unescape(json.0)?.bytes().chain([0])),
        Kind::Number => write_number_key(json.0, key),
        kind @ (Kind::Array | Kind::Object) => {
            key.extend((json.children(kind).count() as u32).to_be_bytes());
            json.children(kind).try_for_each(|child| write_key(child, key))?;
        }
    }
    Ok(())
}

/// The sign, the number of whole digits, then the digits; all inverted for a negative number.
fn write_number_key(number: &str, key: &mut Vec<u8>) {
    let negative = number.starts_with('-');
    let unsigned = number.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.trim_end_matches('0').bytes());
    let magnitude = (whole.len() as u32).to_be_bytes().into_iter().chain(digits).chain([0]);
    key.push(u8::from(!negative));
    key.extend(magnitude.map(|byte| if negative { !byte } else { byte }));
}

/// For a cast from jsonb to `target`: the text of a scalar of the `wanted` kind, numeric or boolean.
pub fn scalar_text<'a>(jsonb: &'a str, wanted: &str, target: &str) -> Result<&'a str> {
    let found = match Json::new(jsonb).kind() {
        Kind::Number => "numeric",
        other => other.name(),
    };
    if found != wanted {
        bail!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {found} to type {target}");
    }
    Ok(jsonb)
}
