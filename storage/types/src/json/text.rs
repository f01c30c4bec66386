//! JSON text: checking it, finding where a value ends, and the escapes of strings.

use std::borrow::Cow;
use std::fmt::Write;

use crate::{Error, Result, bail, err};

/// Bounds the recursion of everything that walks a document.
const MAX_DEPTH: usize = 1_000;

/// Drops the spaces and separators before the next key or value.
#[inline]
pub(super) fn skip_separators(text: &str) -> &str {
    let is_separator = |byte: &u8| matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b',' | b':');
    &text[text.bytes().take_while(is_separator).count()..]
}

/// The length of the valid value that `bytes` starts with.
pub(super) fn value_length(bytes: &[u8]) -> usize {
    let mut at = 0;
    let mut depth = 0usize;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => {
                at += 1;
                while bytes.get(at).is_some_and(|&byte| byte != b'"') {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth > 0 => depth -= 1,
            b']' | b'}' | b',' | b':' | b' ' | b'\t' | b'\n' | b'\r' if depth == 0 => break,
            _ => {}
        }
        at += 1;
    }
    at.min(bytes.len())
}

fn malformed(detail: impl Into<String>) -> Error {
    err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").detail(detail)
}

#[inline]
pub(super) fn unescape(quoted: &str) -> Result<Cow<'_, str>> {
    let inner = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or("");
    if inner.bytes().any(|byte| byte == b'\\') {
        decode_escapes(inner).map(Cow::Owned)
    } else {
        Ok(inner.into())
    }
}

fn decode_escapes(inner: &str) -> Result<String> {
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
    String::from_utf16(&units).map_err(|_| malformed("A surrogate lacks its other half."))
}

/// Appends text as a JSON string.
pub fn write_string(text: &str, out: &mut String) {
    let plain = text.bytes().take_while(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count();
    out.push('"');
    out.push_str(&text[..plain]);
    for character in text[plain..].chars() {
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
