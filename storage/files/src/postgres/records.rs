//! Splits a chunk of the text or CSV format into records and fields.
//!
//! A field is a slice of the chunk, with no copy, unless it has escapes. Then it is unescaped into a scratch
//! buffer.

use std::ops::Range;

use memchr::{memchr, memchr_iter};
use seine_types::{Error, Result, bail, err, escaped_byte};

use super::chunks::{LineEnd, closing_quote};
use super::structural::StructuralScanner;
use crate::options::{Format, FormatOptions};

const END_MARKER: &[u8] = b"\\.";

#[derive(Clone)]
struct Span {
    /// As written.
    raw: Range<usize>,
    value: Range<usize>,
    in_scratch: bool,
}

pub(super) struct Field<'a> {
    pub(super) bytes: &'a [u8],
    /// Whether it is written exactly as the NULL option says.
    pub(super) is_null_marker: bool,
}

pub(super) struct Records<'a> {
    data: &'a [u8],
    options: &'a FormatOptions,
    line_end: LineEnd,
    /// The byte that starts quoted text (CSV) or an escape (text format).
    opener: u8,
    scanner: StructuralScanner<'a>,
    at: usize,
    spans: Vec<Span>,
    scratch: Vec<u8>,
    /// The current record, without its line end.
    pub(super) record: Range<usize>,
    /// The lines up to the end of the current record.
    pub(super) lines: u64,
    pub(super) saw_end_marker: bool,
}

impl<'a> Records<'a> {
    pub(super) fn new(data: &'a [u8], options: &'a FormatOptions, line_end: LineEnd) -> Self {
        let opener = if options.format == Format::Csv { options.quote } else { b'\\' };
        Self {
            data,
            options,
            line_end,
            opener,
            scanner: StructuralScanner::new(data, options.delimiter, opener),
            at: 0,
            spans: Vec::new(),
            scratch: Vec::new(),
            record: 0..0,
            lines: 0,
            saw_end_marker: false,
        }
    }

    pub(super) fn field_count(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub(super) fn field(&self, position: usize) -> Option<Field<'_>> {
        let Span { raw, value, in_scratch } = self.spans.get(position)?;
        let bytes = if *in_scratch { &self.scratch[value.clone()] } else { &self.data[value.clone()] };
        let null = self.options.null.as_bytes();
        Some(Field {
            bytes,
            is_null_marker: raw.len() == null.len() && self.data[raw.clone()].iter().eq(null),
        })
    }

    /// Moves to the next record; false if there is none.
    pub(super) fn advance(&mut self) -> Result<bool> {
        if self.at == self.data.len() || self.saw_end_marker {
            return Ok(false);
        }
        if self.is_end_marker(self.at) {
            self.saw_end_marker = true;
            return Ok(false);
        }
        self.spans.clear();
        self.scratch.clear();
        self.lines += 1;
        self.record = self.at..self.at;
        let data = self.data;
        let delimiter = self.options.delimiter;
        loop {
            let start = self.at;
            let end = self.scanner.find(self.at);
            let mut span = Span { raw: start..end, value: start..end, in_scratch: false };
            self.at = end;
            if data.get(end) == Some(&self.opener) {
                self.finish_field(&mut span)?;
            }
            self.spans.push(span);
            if data.get(self.at) != Some(&delimiter) {
                return self.finish_record().map(|()| true);
            }
            self.at += 1;
        }
    }

    /// Reads on from a field's first quote or backslash.
    #[inline(never)]
    fn finish_field(&mut self, span: &mut Span) -> Result<()> {
        while self.data.get(self.at) == Some(&self.opener) {
            self.record.end = self.at;
            if self.options.format == Format::Csv {
                self.quoted(span)?;
            } else if self.is_end_marker(self.at) {
                self.saw_end_marker = true;
                break;
            } else {
                self.escaped(span)?;
            }
            let end = self.scanner.find(self.at);
            self.append(span, self.at..end);
            self.at = end;
        }
        span.raw.end = self.at;
        Ok(())
    }

    #[inline]
    fn finish_record(&mut self) -> Result<()> {
        self.record.end = self.at;
        self.at += match (self.line_end, &self.data[self.at..]) {
            (LineEnd::Newline, [b'\n', ..]) | (LineEnd::CarriageReturn, [b'\r', ..]) => 1,
            (LineEnd::Both, [b'\r', b'\n', ..]) => 2,
            (_, &[stray, ..]) if !self.saw_end_marker => return Err(self.stray_break(stray)),
            _ => 0,
        };
        Ok(())
    }

    fn is_end_marker(&self, at: usize) -> bool {
        let rest = self.data[at..].strip_prefix(END_MARKER);
        let may_end_data = self.options.format == Format::Text;
        rest.filter(|_| may_end_data || self.options.csv_has_end_marker)
            .is_some_and(|rest| rest.starts_with(self.line_end.bytes()) || (may_end_data && rest.is_empty()))
    }

    #[inline]
    fn append(&mut self, span: &mut Span, piece: Range<usize>) {
        if !span.in_scratch && span.value.is_empty() {
            span.value = piece;
        } else if !piece.is_empty() {
            self.append_to_scratch(span, &self.data[piece]);
        }
    }

    fn append_to_scratch(&mut self, span: &mut Span, bytes: &[u8]) {
        if !span.in_scratch {
            let start = self.scratch.len();
            self.scratch.extend_from_slice(&self.data[span.value.clone()]);
            span.value.start = start;
            span.in_scratch = true;
        }
        self.scratch.extend_from_slice(bytes);
        span.value.end = self.scratch.len();
    }

    /// Reads from an opening quote to past its closing one.
    fn quoted(&mut self, span: &mut Span) -> Result<()> {
        let data = self.data;
        let FormatOptions { quote, escape, .. } = self.options;
        let mut from = self.at + 1;
        let closing = closing_quote(data, from, *quote, *escape);
        let end = closing.unwrap_or(data.len());
        self.lines += memchr_iter(self.line_end.last_byte(), &data[from..end]).count() as u64;
        if closing.is_none() {
            self.record.end = end;
            bail!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field");
        }
        while let Some(at) = memchr(*escape, &data[from..end]).map(|at| from + at) {
            let escapes = at + 1 < end && (data[at + 1] == *quote || data[at + 1] == *escape);
            let kept = at + usize::from(escapes);
            self.append(span, from..at);
            self.append(span, kept..kept + 1);
            from = kept + 1;
        }
        self.append(span, from..end);
        self.at = end + 1;
        Ok(())
    }

    /// Reads one backslash sequence of the text format.
    fn escaped(&mut self, span: &mut Span) -> Result<()> {
        let rest = &self.data[self.at + 1..];
        let (byte, length) = match rest {
            [] => {
                self.at += 1;
                return Ok(());
            }
            [b'.', ..] => bail!(BAD_COPY_FILE_FORMAT, "end-of-copy marker corrupt"),
            [b'v', ..] => (0x0B, 1),
            _ => escaped_byte(rest),
        };
        self.append_to_scratch(span, &[byte]);
        self.at += 1 + length;
        Ok(())
    }

    fn stray_break(&mut self, byte: u8) -> Error {
        self.record.end = self.record.start;
        let name = if byte == b'\r' { "carriage return" } else { "newline" };
        let (kind, remedy) = match self.options.format {
            Format::Csv => ("unquoted", "a quoted field"),
            _ => ("literal", if byte == b'\r' { "\"\\r\"" } else { "\"\\n\"" }),
        };
        err!(BAD_COPY_FILE_FORMAT, "{kind} {name} found in data")
            .hint(format!("Every line must end as the first does. Use {remedy} for a {name} in a value."))
    }
}
