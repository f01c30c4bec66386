//! Splits SQL text into tokens.

mod quoted;

use std::borrow::Cow;

use seine_types::keywords::{self, Keyword, KeywordCategory};
use seine_types::{Error, Result, err};

/// Longer identifiers are cut short, as in PostgreSQL.
pub(crate) const MAX_IDENTIFIER_BYTES: usize = 63;

const OPERATOR_CHARACTERS: &[u8] = b"+-*/<>=~!@#%^&|`?";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A keyword or a plain identifier, in lower case. An identifier counts as unreserved.
    Word {
        category: KeywordCategory,
        bare_label: bool,
    },
    QuotedName,
    String,
    /// Digits alone.
    Integer,
    Number,
    /// The text is the digits after the dollar sign.
    Parameter,
    Operator,
    Punctuation,
    End,
}

#[derive(Debug)]
pub(crate) struct Token<'a> {
    pub(crate) kind: Kind,
    /// Without quotes or escapes.
    pub(crate) text: Cow<'a, str>,
    pub(crate) start: usize,
    pub(crate) end: usize,
    /// Whether it is a parenthesis that encloses a query, as in `((SELECT 1) LIMIT 1)` but not `((SELECT 1) +
    /// 1)`.
    pub(crate) opens_query: bool,
}

impl Token<'_> {
    /// The text that the grammar may match: none for a literal or a quoted name.
    pub(crate) fn syntax(&self) -> &str {
        match self.kind {
            Kind::Word { .. } | Kind::Operator | Kind::Punctuation => &self.text,
            _ => "",
        }
    }
}

/// The last token is always `Kind::End`.
pub(crate) fn tokens(text: &str) -> Result<Vec<Token<'_>>> {
    let mut lexer = Lexer { text, at: 0, split_signs_end: 0 };
    let mut tokens = Vec::with_capacity(text.len().min(1024) / 4 + 1);
    loop {
        lexer.skip_whitespace()?;
        let start = lexer.at;
        let (kind, text) = lexer.token()?;
        tokens.push(Token { kind, text, start, end: lexer.at, opens_query: false });
        if kind == Kind::End {
            mark_queries(&mut tokens);
            return Ok(tokens);
        }
    }
}

pub(crate) fn starts_query(first: &Token<'_>, second: &Token<'_>) -> bool {
    match first.syntax() {
        "select" | "with" | "table" => true,
        "values" => second.syntax() == "(",
        _ => false,
    }
}

/// Sets `opens_query`, the one decision in the grammar that needs unbounded lookahead. The pass runs
/// backwards, so that an inner parenthesis is decided before the one around it.
fn mark_queries(tokens: &mut [Token<'_>]) {
    let mut closers = Vec::new();
    let mut inner_closer: Option<usize> = None;
    for index in (0..tokens.len().saturating_sub(2)).rev() {
        if tokens[index + 1].syntax() == ")" {
            closers.push(index + 1);
        }
        if tokens[index].syntax() != "(" {
            continue;
        }
        let continues_as_query = |closer: usize| {
            matches!(
                tokens[closer + 1].syntax(),
                ")" | "union" | "intersect" | "except" | "order" | "limit" | "offset" | "fetch" | "for"
            )
        };
        let opens_query = starts_query(&tokens[index + 1], &tokens[index + 2])
            || (tokens[index + 1].opens_query && inner_closer.is_none_or(continues_as_query));
        tokens[index].opens_query = opens_query;
        inner_closer = closers.pop();
    }
}

pub(crate) struct Lexer<'a> {
    pub(crate) text: &'a str,
    pub(crate) at: usize,
    /// The end of the `+` and `-` signs that were split off the last operator. Each is a token of its own.
    split_signs_end: usize,
}

pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | 0x0c)
}

pub(crate) fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn continues_word(byte: u8) -> bool {
    starts_word(byte) || byte.is_ascii_digit() || byte == b'$'
}

pub(crate) fn truncated(name: Cow<'_, str>) -> Cow<'_, str> {
    if name.len() <= MAX_IDENTIFIER_BYTES {
        return name;
    }
    name[..name.floor_char_boundary(MAX_IDENTIFIER_BYTES)].to_owned().into()
}

impl<'a> Lexer<'a> {
    pub(crate) fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    pub(crate) fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.rest().iter().take_while(|&&byte| wanted(byte)).count();
    }

    /// An error about the text from `start` up to the current position.
    pub(crate) fn error(&self, problem: &str, start: usize) -> Error {
        let near = &self.text[start..self.text.ceil_char_boundary(self.at)];
        err!(SYNTAX_ERROR, "{problem} at or near \"{near}\"").at(start)
    }

    pub(crate) fn unterminated(&mut self, what: &str, start: usize) -> Error {
        self.at = self.text.len();
        self.error(&format!("unterminated {what}"), start)
    }

    pub(crate) fn skip_whitespace(&mut self) -> Result<()> {
        loop {
            self.skip_while(is_space);
            match self.rest() {
                [b'-', b'-', ..] => self.skip_while(|byte| byte != b'\n' && byte != b'\r'),
                [b'/', b'*', ..] => self.skip_block_comment()?,
                _ => return Ok(()),
            }
        }
    }

    fn skip_block_comment(&mut self) -> Result<()> {
        let start = self.at;
        let mut depth = 0_usize;
        loop {
            match self.rest() {
                [b'/', b'*', ..] => depth += 1,
                [b'*', b'/', ..] => depth -= 1,
                [] => return Err(self.unterminated("/* comment", start)),
                _ => {
                    self.at += 1;
                    continue;
                }
            }
            self.at += 2;
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn token(&mut self) -> Result<(Kind, Cow<'a, str>)> {
        let start = self.at;
        Ok(match self.rest() {
            [] => (Kind::End, "".into()),
            [b'\'', ..] => (Kind::String, self.plain_string(start)?),
            [b'"', ..] => (Kind::QuotedName, truncated(self.quoted_name(start)?)),
            [b'e' | b'E', b'\'', ..] => (Kind::String, self.escape_string()?.into()),
            [b'u' | b'U', b'&', b'\'', ..] => (Kind::String, self.unicode_quoted()?.into()),
            [b'u' | b'U', b'&', b'"', ..] => (Kind::QuotedName, truncated(self.unicode_quoted()?.into())),
            [b'b' | b'B' | b'x' | b'X', b'\'', ..] => {
                return Err(err!(FEATURE_NOT_SUPPORTED, "bit strings are not supported").at(start));
            }
            // N'...' is a literal of the type nchar.
            [b'n' | b'N', b'\'', ..] => {
                self.at += 1;
                (Kind::Word { category: KeywordCategory::ColumnName, bare_label: true }, "nchar".into())
            }
            [byte, ..] if starts_word(*byte) => self.word(),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number()?,
            [b'$', b'0'..=b'9', ..] => {
                self.at += 1;
                self.skip_while(|byte| byte.is_ascii_digit());
                self.reject_trailing_junk("parameter", start)?;
                (Kind::Parameter, self.text[start + 1..self.at].into())
            }
            [b'$', ..] => (Kind::String, self.dollar_string()?.into()),
            [b':', b':' | b'=', ..] | [b'.', b'.', ..] => (Kind::Punctuation, self.take(2).into()),
            [byte, ..] if OPERATOR_CHARACTERS.contains(byte) => self.operator(),
            _ => (Kind::Punctuation, self.take(1).into()),
        })
    }

    fn take(&mut self, length: usize) -> &'a str {
        self.at += length;
        &self.text[self.at - length..self.at]
    }

    fn word(&mut self) -> (Kind, Cow<'a, str>) {
        let word = self.take(self.rest().iter().take_while(|&&byte| continues_word(byte)).count());
        let mut buffer = [0; MAX_IDENTIFIER_BYTES];
        if let Some(folded) = buffer.get_mut(..word.len()) {
            folded.copy_from_slice(word.as_bytes());
            folded.make_ascii_lowercase();
            if let Some(Keyword { word, category, bare_label }) = keywords::find(folded) {
                return (Kind::Word { category, bare_label }, word.into());
            }
        }
        let has_capitals = word.bytes().any(|byte| byte.is_ascii_uppercase());
        let folded = if has_capitals { word.to_ascii_lowercase().into() } else { word.into() };
        (Kind::Word { category: KeywordCategory::Unreserved, bare_label: true }, truncated(folded))
    }

    fn number(&mut self) -> Result<(Kind, Cow<'a, str>)> {
        let start = self.at;
        let mut kind = Kind::Integer;
        self.skip_while(|byte| byte.is_ascii_digit());
        if self.rest().starts_with(b".") && !self.rest().starts_with(b"..") {
            kind = Kind::Number;
            self.at += 1;
            self.skip_while(|byte| byte.is_ascii_digit());
        }
        if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] = self.rest() {
            kind = Kind::Number;
            self.at += 2;
            self.skip_while(|byte| byte.is_ascii_digit());
        }
        self.reject_trailing_junk("numeric literal", start)?;
        Ok((kind, self.text[start..self.at].into()))
    }

    fn reject_trailing_junk(&mut self, after: &str, start: usize) -> Result<()> {
        if !self.rest().first().copied().is_some_and(starts_word) {
            return Ok(());
        }
        self.skip_while(continues_word);
        Err(self.error(&format!("trailing junk after {after}"), start))
    }

    /// An operator ends before a comment. One made only of SQL's own characters cannot end in a sign,
    /// so that `a<-1` compares with minus one.
    fn operator(&mut self) -> (Kind, Cow<'a, str>) {
        if self.at < self.split_signs_end {
            return (Kind::Operator, self.take(1).into());
        }
        let rest = self.rest();
        let continues = |index: &usize| {
            OPERATOR_CHARACTERS.contains(&rest[*index])
                && !matches!(rest[*index..], [b'-', b'-', ..] | [b'/', b'*', ..])
        };
        let mut length = (0..rest.len()).take_while(continues).count();
        if rest[..length].iter().all(|byte| b"+-*/<>=".contains(byte)) {
            self.split_signs_end = self.at + length;
            while length > 1 && matches!(rest[length - 1], b'+' | b'-') {
                length -= 1;
            }
        }
        match self.take(length) {
            "!=" => (Kind::Operator, "<>".into()),
            "=>" => (Kind::Punctuation, "=>".into()),
            operator => (Kind::Operator, operator.into()),
        }
    }
}
