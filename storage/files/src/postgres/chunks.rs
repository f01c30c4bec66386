//! Cuts a stream of bytes into chunks of whole records, which can then be parsed in parallel.
//!
//! This is the serial part of a load, so it looks only at the bytes that can hide a line break.

use bytes::Bytes;
use memchr::{memchr2, memrchr};
use seine_types::{Result, bail};

use super::binary;
use crate::batches::CHUNK_BYTES;
use crate::io::ByteSource;
use crate::options::{Format, FormatOptions};

/// The longest record, as in PostgreSQL.
pub(crate) const MAX_RECORD_BYTES: usize = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Every line must end as the first one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LineEnd {
    Newline,
    CarriageReturn,
    Both,
}

impl LineEnd {
    pub(super) fn bytes(self) -> &'static [u8] {
        match self {
            Self::Newline => b"\n",
            Self::CarriageReturn => b"\r",
            Self::Both => b"\r\n",
        }
    }

    pub(super) fn last_byte(self) -> u8 {
        if self == Self::CarriageReturn { b'\r' } else { b'\n' }
    }
}

pub(super) struct Chunk {
    pub(super) bytes: Vec<u8>,
    pub(super) is_first: bool,
    pub(super) line_end: LineEnd,
}

pub(super) struct Chunks<'a> {
    source: ByteSource<'a>,
    options: &'a FormatOptions,
    /// Always starts at a record boundary.
    buffer: Vec<u8>,
    /// Received and not yet buffered, so that one huge message is cut up too.
    pending: Bytes,
    line_end: Option<LineEnd>,
    is_first: bool,
    ended: bool,
}

impl<'a> Chunks<'a> {
    pub(super) fn new(source: ByteSource<'a>, options: &'a FormatOptions) -> Self {
        Self {
            source,
            options,
            buffer: Vec::new(),
            pending: Bytes::new(),
            line_end: None,
            is_first: true,
            ended: false,
        }
    }

    /// There is always a first chunk, even if it is empty.
    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        let mut wanted = CHUNK_BYTES;
        let length = loop {
            self.fill(wanted)?;
            if self.is_first && self.options.format == Format::Csv && self.buffer.starts_with(BYTE_ORDER_MARK)
            {
                self.buffer.drain(..BYTE_ORDER_MARK.len());
            }
            match self.complete_records_length() {
                _ if self.ended => break self.buffer.len(),
                // Doubling keeps the time for a long record in proportion to its length.
                0 if wanted < MAX_RECORD_BYTES => wanted *= 2,
                0 => bail!(PROGRAM_LIMIT_EXCEEDED, "a COPY record is longer than {MAX_RECORD_BYTES} bytes"),
                length => break length,
            }
        };
        if length == 0 && !self.is_first {
            return Ok(None);
        }
        let rest = self.buffer.split_off(length);
        let bytes = std::mem::replace(&mut self.buffer, rest);
        let is_first = std::mem::take(&mut self.is_first);
        Ok(Some(Chunk { bytes, is_first, line_end: self.line_end.unwrap_or(LineEnd::Newline) }))
    }

    /// Reads and drops whatever is left.
    pub(super) fn drain(&mut self) -> Result<()> {
        while !self.ended {
            self.ended = (self.source)()?.is_none();
        }
        Ok(())
    }

    fn fill(&mut self, wanted: usize) -> Result<()> {
        if !self.is_first {
            self.buffer.reserve(wanted.saturating_sub(self.buffer.len()));
        }
        while self.buffer.len() < wanted && !self.ended {
            if self.pending.is_empty() {
                match (self.source)()? {
                    Some(bytes) => self.pending = bytes,
                    None => self.ended = true,
                }
            }
            let taken = self.pending.split_to(self.pending.len().min(wanted - self.buffer.len()));
            self.buffer.extend_from_slice(&taken);
        }
        Ok(())
    }

    /// How many of the buffer's bytes are whole records.
    fn complete_records_length(&mut self) -> usize {
        if self.options.format == Format::Binary {
            return binary::complete_records_length(&self.buffer, self.is_first);
        }
        if self.line_end.is_none() {
            self.line_end = self.first_line_end();
        }
        let Some(last_byte) = self.line_end.map(LineEnd::last_byte) else { return 0 };
        let last_break = |(start, end)| memrchr(last_byte, &self.buffer[start..end]).map(|at| start + at + 1);
        self.unquoted_ranges().filter_map(last_break).last().unwrap_or(0)
    }

    fn first_line_end(&self) -> Option<LineEnd> {
        let first_break = |(start, end)| memchr2(b'\n', b'\r', &self.buffer[start..end]).map(|at| start + at);
        match &self.buffer[self.unquoted_ranges().find_map(first_break)?..] {
            [b'\n', ..] => Some(LineEnd::Newline),
            [b'\r', b'\n', ..] => Some(LineEnd::Both),
            [b'\r'] if !self.ended => None,
            _ => Some(LineEnd::CarriageReturn),
        }
    }

    /// The ranges of the buffer that are neither quoted nor escaped.
    fn unquoted_ranges(&self) -> impl Iterator<Item = (usize, usize)> {
        let data = &self.buffer[..];
        let FormatOptions { format, quote, escape, .. } = self.options;
        let opener = if *format == Format::Csv { *quote } else { b'\\' };
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let start = next.filter(|&start| start < data.len())?;
            let end = memchr::memchr(opener, &data[start..]).map_or(data.len(), |at| start + at);
            next = match format {
                Format::Csv => closing_quote(data, end + 1, *quote, *escape).map(|at| at + 1),
                _ => Some(end + 2),
            };
            Some((start, end))
        })
    }
}

/// The quote that ends the quoted text which starts at `from`.
pub(crate) fn closing_quote(data: &[u8], mut from: usize, quote: u8, escape: u8) -> Option<usize> {
    loop {
        let at = from + memchr2(quote, escape, data.get(from..)?)?;
        if data[at] == escape && data.get(at + 1).is_some_and(|&next| next == quote || next == escape) {
            from = at + 2;
        } else if data[at] == quote {
            return Some(at);
        } else {
            from = at + 1;
        }
    }
}
