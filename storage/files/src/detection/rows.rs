//! A lenient CSV tokenizer, which accepts what spreadsheets and editors write.
//!
//! Any of the three line ends may end any row. A quote opens a cell only at the cell's start, so that
//! `5" nail` is plain text, and spaces around a cell are not part of it.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{DecoderResult, Encoding};
use memchr::{memchr, memchr2, memchr3, memrchr2};
use seine_types::{Error, Result, bail, err};

use crate::batches::CHUNK_BYTES;
use crate::io::InputFile;
use crate::options::is_utf16;
use crate::postgres::MAX_RECORD_BYTES;

pub(super) const BACKSLASH: u8 = b'\\';

const MISQUOTED: &str = "a quoted field is not closed, or text follows its closing quote";

pub(super) fn misquoted() -> Error {
    err!(BAD_COPY_FILE_FORMAT, "{MISQUOTED}")
        .hint("Inside a quoted field, write a quote twice. QUOTE 'none' reads every quote as plain text.")
}

pub(super) fn is_misquoted(error: &Error) -> bool {
    error.fields().message == MISQUOTED
}

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// A line break, for a file of one column.
    pub(super) delimiter: u8,
    pub(super) quote: u8,
    /// What comes before a quote inside a quoted field: another quote, or a backslash.
    pub(super) escape: u8,
}

impl Dialect {
    /// The quote that ends a cell's text, which starts at `from`.
    fn closing_quote(self, bytes: &[u8], from: usize) -> Option<usize> {
        crate::postgres::closing_quote(bytes, from, self.quote, self.escape)
    }

    /// The text between a cell's quotes, without its escapes.
    fn unescaped(self, inside: &str) -> Cow<'_, str> {
        if memchr(self.escape, inside.as_bytes()).is_none() {
            return inside.into();
        }
        let is_special = |c: &char| *c == char::from(self.quote) || *c == char::from(self.escape);
        let mut characters = inside.chars().peekable();
        let mut text = String::with_capacity(inside.len());
        while let Some(next) = characters.next() {
            let escaped = if next == char::from(self.escape) { characters.next_if(is_special) } else { None };
            text.push(escaped.unwrap_or(next));
        }
        text.into()
    }

    /// The length of the rows that are known to be whole.
    fn complete_rows_length(self, bytes: &[u8]) -> usize {
        let mut at = 0;
        let mut whole = 0;
        loop {
            let quote = memchr(self.quote, &bytes[at..]).map_or(bytes.len(), |found| at + found);
            whole = memrchr2(b'\n', b'\r', &bytes[at..quote]).map_or(whole, |found| at + found + 1);
            if quote == bytes.len() {
                return whole;
            }
            let before = bytes[..quote].iter().rfind(|&&byte| byte != b' ' || byte == self.delimiter);
            let opens = before.is_none_or(|&byte| matches!(byte, b'\n' | b'\r') || byte == self.delimiter);
            let Some(end) = (if opens { self.closing_quote(bytes, quote + 1) } else { Some(quote) }) else {
                return whole;
            };
            at = end + 1;
        }
    }
}

/// A stretch of decoded text that holds complete rows.
pub(super) struct TextChunk {
    pub(super) text: String,
    pub(super) is_last: bool,
}

/// Decodes the input to UTF-8, and splits it into chunks.
pub(super) struct TextChunks<'a> {
    input: &'a InputFile,
    reader: Box<dyn Read + 'a>,
    decoder: encoding_rs::Decoder,
    text: String,
    /// In the text that has been handed out.
    lines: u64,
    ended: bool,
}

impl<'a> TextChunks<'a> {
    pub(super) fn new(input: &'a InputFile, encoding: &'static Encoding) -> Result<Self> {
        let decoder = encoding.new_decoder_with_bom_removal();
        Ok(Self { input, reader: input.reader()?, decoder, text: String::new(), lines: 0, ended: false })
    }

    /// The next `bytes` of text or more, unless the input ends first, and whether it did.
    pub(super) fn peek(&mut self, bytes: usize) -> Result<(&str, bool)> {
        let mut block = Vec::new();
        while self.text.len() < bytes && !self.ended {
            block.clear();
            self.ended = !self.input.read_more(&mut self.reader, &mut block)?;
            self.text
                .reserve(self.decoder.max_utf8_buffer_length_without_replacement(block.len()).unwrap_or(0));
            let (outcome, _) =
                self.decoder.decode_to_string_without_replacement(&block, &mut self.text, self.ended);
            if outcome != DecoderResult::InputEmpty {
                let line = self.lines + line_breaks(&self.text) + 1;
                let name = self.decoder.encoding().name();
                let error = err!(
                    CHARACTER_NOT_IN_REPERTOIRE,
                    "line {line} is not in {name}, unlike the text before it"
                );
                return Err(error.hint(if is_utf16(self.decoder.encoding()) {
                    "psql's \\copy sends UTF-16 whole only if the options include ENCODING 'UTF-16'."
                } else {
                    "If the whole file is in another encoding, name it with ENCODING."
                }));
            }
        }
        Ok((&self.text, self.ended))
    }

    pub(super) fn take(&mut self, bytes: usize) -> String {
        let rest = self.text.split_off(bytes);
        let taken = std::mem::replace(&mut self.text, rest);
        self.lines += line_breaks(&taken);
        taken
    }

    /// The last chunk has at least the final `CHUNK_BYTES` of the input, or all of it, so that a footer lies
    /// within it.
    pub(super) fn next(&mut self, dialect: Dialect) -> Result<Option<TextChunk>> {
        let mut wanted = CHUNK_BYTES;
        loop {
            let (text, ended) = self.peek(wanted + CHUNK_BYTES)?;
            if ended {
                let text = std::mem::take(&mut self.text);
                return Ok((!text.is_empty()).then_some(TextChunk { text, is_last: true }));
            }
            match dialect.complete_rows_length(&text.as_bytes()[..text.len() - CHUNK_BYTES]) {
                0 if wanted < MAX_RECORD_BYTES => wanted *= 2,
                0 => bail!(PROGRAM_LIMIT_EXCEEDED, "a row is longer than {MAX_RECORD_BYTES} bytes"),
                whole => {
                    let parts_line_end = text.as_bytes()[whole - 1..].starts_with(b"\r\n");
                    return Ok(Some(TextChunk {
                        text: self.take(whole + usize::from(parts_line_end)),
                        is_last: false,
                    }));
                }
            }
        }
    }
}

fn line_breaks(text: &str) -> u64 {
    let bytes = text.as_bytes();
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|&at| !bytes[at..].starts_with(b"\r\n")).count() as u64
}

#[derive(Clone)]
pub(super) struct Cell<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) quoted: bool,
}

#[derive(Clone, Default)]
pub(super) struct Row<'a> {
    pub(super) cells: Vec<Cell<'a>>,
    /// Where the row's text lies, without its line end.
    pub(super) start: usize,
    pub(super) end: usize,
    /// The line on which it starts, from 1.
    pub(super) line: u64,
    /// A quote is never closed, or is followed by more text.
    pub(super) misquoted: bool,
}

impl Row<'_> {
    pub(super) fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| &*cell.text).filter(|text| !text.is_empty())
    }

    pub(super) fn is_blank(&self) -> bool {
        self.filled().next().is_none() && !self.misquoted
    }
}

pub(super) struct RowReader<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Where the next row starts.
    pub(super) at: usize,
    /// The lines before it.
    pub(super) lines: u64,
}

impl<'a> RowReader<'a> {
    pub(super) fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { text, dialect, at: 0, lines: 0 }
    }

    /// Passes a line, whatever its quotes, and gives its text.
    pub(super) fn skip_line(&mut self) -> &'a str {
        let rest = &self.text[self.at..];
        let length = memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
        self.at += length;
        self.end_line();
        &rest[..length]
    }

    fn end_line(&mut self) {
        let length = if self.text[self.at..].starts_with("\r\n") { 2 } else { 1 };
        self.at = self.text.len().min(self.at + length);
        self.lines += 1;
    }

    /// Fills `row` with the next one; false if there is none.
    pub(super) fn read(&mut self, row: &mut Row<'a>) -> bool {
        if self.at == self.text.len() {
            return false;
        }
        row.cells.clear();
        row.start = self.at;
        row.line = self.lines + 1;
        row.misquoted = false;
        loop {
            let cell = self.cell(&mut row.misquoted);
            row.cells.push(cell);
            if matches!(self.text.as_bytes().get(self.at), None | Some(b'\n' | b'\r')) {
                row.end = self.at;
                self.end_line();
                return true;
            }
            self.at += 1;
        }
    }

    fn cell(&mut self, misquoted: &mut bool) -> Cell<'a> {
        let Dialect { delimiter, quote, .. } = self.dialect;
        let bytes = self.text.as_bytes();
        self.at += bytes[self.at..].iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
        if bytes.get(self.at) != Some(&quote) {
            return Cell { text: self.bare_text().into(), quoted: false };
        }
        let closing = self.dialect.closing_quote(bytes, self.at + 1);
        let inside = &self.text[self.at + 1..closing.unwrap_or(bytes.len())];
        self.lines += line_breaks(inside);
        self.at = closing.map_or(bytes.len(), |at| at + 1);
        *misquoted |= !self.bare_text().is_empty() || closing.is_none();
        Cell { text: self.dialect.unescaped(inside), quoted: true }
    }

    fn bare_text(&mut self) -> &'a str {
        let rest = &self.text[self.at..];
        let length = memchr3(self.dialect.delimiter, b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
        self.at += length;
        // Fixed-width exports pad with NULs.
        rest[..length].trim_matches(|c: char| c.is_whitespace() || c == '\0')
    }
}
