//! The lexer's quoted forms: `'...'`, `E'...'`, `U&'...'`, `$tag$...$tag$` and `"..."`.

use std::borrow::Cow;

use seine_types::{Error, Result, err, escaped_byte};

use super::{Lexer, is_space, starts_word};

impl<'a> Lexer<'a> {
    /// Reads from an opening quote through its closing one. A doubled quote stands for one.
    fn between_quotes(&mut self, quote: u8) -> Option<Cow<'a, str>> {
        let mut value = Cow::Borrowed("");
        self.at += 1;
        loop {
            let end = self.at + memchr::memchr(quote, self.rest())?;
            let doubled = self.text.as_bytes().get(end + 1) == Some(&quote);
            value += &self.text[self.at..end + usize::from(doubled)];
            self.at = end + 1 + usize::from(doubled);
            if !doubled {
                return Some(value);
            }
        }
    }

    /// Two string literals are concatenated if only whitespace with a line break separates them. If so, moves
    /// to the second one's quote.
    fn string_continues(&mut self) -> bool {
        let end = self.at;
        loop {
            self.skip_while(is_space);
            if !self.rest().starts_with(b"--") {
                break;
            }
            self.skip_while(|byte| byte != b'\n' && byte != b'\r');
        }
        let continues = self.rest().starts_with(b"'") && self.text[end..self.at].contains(['\n', '\r']);
        if !continues {
            self.at = end;
        }
        continues
    }

    pub(super) fn plain_string(&mut self, start: usize) -> Result<Cow<'a, str>> {
        let mut value = Cow::Borrowed("");
        loop {
            value += self.between_quotes(b'\'').ok_or_else(|| self.unterminated("quoted string", start))?;
            if !self.string_continues() {
                return Ok(value);
            }
        }
    }

    pub(super) fn quoted_name(&mut self, start: usize) -> Result<Cow<'a, str>> {
        let name = self.between_quotes(b'"').ok_or_else(|| self.unterminated("quoted identifier", start))?;
        if name.is_empty() { Err(self.error("zero-length delimited identifier", start)) } else { Ok(name) }
    }

    pub(super) fn dollar_string(&mut self) -> Result<&'a str> {
        let start = self.at;
        self.at += 1;
        self.skip_while(|byte| starts_word(byte) || byte.is_ascii_digit());
        if !self.rest().starts_with(b"$") {
            self.at = start + 1;
            return Err(self.error("syntax error", start));
        }
        self.at += 1;
        let tag = &self.text[start..self.at];
        let body = &self.text[self.at..];
        let length = body.find(tag).ok_or_else(|| self.unterminated("dollar-quoted string", start))?;
        self.at += length + tag.len();
        Ok(&body[..length])
    }

    pub(super) fn escape_string(&mut self) -> Result<String> {
        let start = self.at;
        self.at += 2;
        let mut bytes = Vec::new();
        let mut code_points = CodePoints::default();
        loop {
            let rest = self.rest();
            if let [b'\\', letter @ (b'u' | b'U'), digits @ ..] = rest {
                let length = if *letter == b'u' { 4 } else { 8 };
                let code = hexadecimal(digits, length).ok_or_else(|| {
                    let hint = "Write \\u and four hexadecimal digits, or \\U and eight.";
                    err!(INVALID_ESCAPE_SEQUENCE, "invalid Unicode escape").hint(hint).at(self.at)
                })?;
                code_points.push(code, &mut bytes).map_err(|error| error.at(self.at))?;
                self.at += 2 + length;
                continue;
            }
            code_points.expect_complete().map_err(|error| error.at(self.at))?;
            let (byte, length) = match rest {
                [] | [b'\\'] => return Err(self.unterminated("quoted string", start)),
                [b'\'', b'\'', ..] => (b'\'', 2),
                [b'\'', ..] => {
                    self.at += 1;
                    if !self.string_continues() {
                        return valid_text(bytes);
                    }
                    self.at += 1;
                    continue;
                }
                [b'\\', escape @ ..] => {
                    let (byte, length) = escaped_byte(escape);
                    (byte, length + 1)
                }
                [byte, ..] => (*byte, 1),
            };
            bytes.push(byte);
            self.at += length;
        }
    }

    /// `U&'...'` or `U&"..."`, with any UESCAPE clause.
    pub(super) fn unicode_quoted(&mut self) -> Result<String> {
        let start = self.at;
        self.at += 2;
        let raw =
            if self.rest().starts_with(b"'") { self.plain_string(start)? } else { self.quoted_name(start)? };
        let escape = self.unicode_escape_character()?;
        unescape_unicode(raw.as_bytes(), escape).map_err(|error| error.at(start))
    }

    fn unicode_escape_character(&mut self) -> Result<u8> {
        const KEYWORD: &[u8] = b"uescape";
        let end = self.at;
        self.skip_whitespace()?;
        let word_length =
            self.rest().iter().take_while(|&&byte| starts_word(byte) || byte.is_ascii_digit()).count();
        if !self.rest()[..word_length].eq_ignore_ascii_case(KEYWORD) {
            self.at = end;
            return Ok(b'\\');
        }
        self.at += KEYWORD.len();
        self.skip_whitespace()?;
        match *self.rest() {
            [b'\'', byte, b'\'', ..]
                if !(byte.is_ascii_hexdigit() || is_space(byte) || b"+'\"".contains(&byte)) =>
            {
                self.at += 3;
                Ok(byte)
            }
            _ => Err(err!(SYNTAX_ERROR, "invalid Unicode escape character").at(self.at)),
        }
    }
}

fn unescape_unicode(mut rest: &[u8], escape: u8) -> Result<String> {
    let mut bytes = Vec::new();
    let mut code_points = CodePoints::default();
    while let [first, after @ ..] = rest {
        if *first != escape || after.first() == Some(&escape) {
            code_points.expect_complete()?;
            bytes.push(*first);
            rest = &after[usize::from(*first == escape)..];
            continue;
        }
        let (digits, length) = after.strip_prefix(b"+").map_or((after, 4), |digits| (digits, 6));
        let code = hexadecimal(digits, length).ok_or_else(|| {
            err!(SYNTAX_ERROR, "invalid Unicode escape").hint("Write four hexadecimal digits, or + and six.")
        })?;
        code_points.push(code, &mut bytes)?;
        rest = &digits[length..];
    }
    code_points.expect_complete()?;
    valid_text(bytes)
}

fn hexadecimal(digits: &[u8], length: usize) -> Option<u32> {
    digits
        .get(..length)?
        .iter()
        .try_fold(0, |value, &digit| Some(value << 4 | char::from(digit).to_digit(16)?))
}

fn valid_text(bytes: Vec<u8>) -> Result<String> {
    let invalid = |byte: u8| {
        err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {byte:#04x}")
    };
    if bytes.contains(&0) {
        return Err(invalid(0));
    }
    String::from_utf8(bytes).map_err(|error| invalid(error.as_bytes()[error.utf8_error().valid_up_to()]))
}

/// Writes escaped code points as UTF-8, joining the halves of a UTF-16 surrogate pair.
#[derive(Default)]
struct CodePoints {
    high_surrogate: Option<u32>,
}

impl CodePoints {
    fn push(&mut self, code: u32, bytes: &mut Vec<u8>) -> Result<()> {
        let code = match (self.high_surrogate.take(), code) {
            (None, 0xd800..0xdc00) => {
                self.high_surrogate = Some(code);
                return Ok(());
            }
            (Some(high), 0xdc00..0xe000) => 0x10000 + ((high - 0xd800) << 10) + (code - 0xdc00),
            (Some(_), _) | (None, 0xdc00..0xe000) => return Err(broken_pair()),
            (None, _) => code,
        };
        let character = char::from_u32(code).filter(|&character| character != '\0');
        let character = character.ok_or_else(|| err!(SYNTAX_ERROR, "invalid Unicode escape value"))?;
        bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        Ok(())
    }

    fn expect_complete(&self) -> Result<()> {
        if self.high_surrogate.is_some() { Err(broken_pair()) } else { Ok(()) }
    }
}

fn broken_pair() -> Error {
    err!(SYNTAX_ERROR, "invalid Unicode surrogate pair")
}
