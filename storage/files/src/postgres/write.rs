//! COPY TO: formats batches in parallel, and sends them in order.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use seine_types::{ColumnOutput, Encoding, EvalContext, Result, Type, err};

use super::binary;
use crate::batches::BatchSource;
use crate::batches::ordered::in_order;
use crate::io::ByteSink;
use crate::options::{Format, FormatOptions, Header};

/// Gives the number of rows.
pub(crate) fn export(source: BatchSource<'_>, options: &FormatOptions, sink: ByteSink<'_>) -> Result<u64> {
    let BatchSource { context, columns, mut batches, rows_written, .. } = source;
    let formatter = Formatter::new(options, columns, context);
    // The binary header shares a message with the first row, as readers of PostgreSQL's stream expect.
    let mut preamble = if options.format == Format::Binary { binary::header() } else { Vec::new() };
    if options.header == Header::Present {
        let line = formatter.header()?;
        sink(&line, &[line.len()])?;
    }

    let send = |formatted: Result<(Vec<u8>, Vec<usize>)>| {
        let (mut bytes, mut ends) = formatted?;
        if !preamble.is_empty() && !ends.is_empty() {
            ends.iter_mut().for_each(|end| *end += preamble.len());
            bytes.splice(..0, preamble.drain(..));
        }
        rows_written.fetch_add(ends.len() as u64, Ordering::Relaxed);
        sink(&bytes, &ends).map(ControlFlow::Continue)
    };
    in_order(context.settings.threads, || batches.next().transpose(), |batch| formatter.rows(&batch), send)?;
    if options.format == Format::Binary {
        preamble.extend(binary::TRAILER);
        sink(&preamble, &[preamble.len()])?;
    }
    Ok(rows_written.load(Ordering::Relaxed))
}

struct Formatter<'a> {
    options: &'a FormatOptions,
    columns: &'a [(String, Type)],
    context: &'a EvalContext,
    /// The bytes that make a value need escapes or quotes.
    special: [bool; 256],
}

impl<'a> Formatter<'a> {
    fn new(options: &'a FormatOptions, columns: &'a [(String, Type)], context: &'a EvalContext) -> Self {
        let others: &[u8] =
            if options.format == Format::Csv { &[options.quote] } else { b"\\\x08\x0C\t\x0B" };
        let mut special = [false; 256];
        others
            .iter()
            .chain(&[options.delimiter, b'\n', b'\r'])
            .for_each(|&byte| special[usize::from(byte)] = true);
        Self { options, columns, context, special }
    }

    fn header(&self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        for (position, (name, _)) in self.columns.iter().enumerate() {
            line.extend((position > 0).then_some(self.options.delimiter));
            let start = line.len();
            line.extend_from_slice(name.as_bytes());
            self.quote_or_escape(&mut line, start, false);
        }
        line.push(b'\n');
        self.convert(&mut line, 0)?;
        Ok(line)
    }

    fn rows(&self, batch: &RecordBatch) -> Result<(Vec<u8>, Vec<usize>)> {
        let is_binary = self.options.format == Format::Binary;
        let output = if is_binary { ColumnOutput::binary } else { ColumnOutput::text };
        let outputs =
            batch.columns().iter().zip(self.columns).map(|(array, (_, ty))| output(array, ty, self.context));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let mut bytes = Vec::new();
        let mut ends = Vec::with_capacity(batch.num_rows());
        for row in 0..batch.num_rows() {
            match is_binary {
                true => self.binary_row(&outputs, row, &mut bytes)?,
                false => self.text_row(&outputs, row, &mut bytes)?,
            }
            ends.push(bytes.len());
        }
        Ok((bytes, ends))
    }

    fn text_row(&self, outputs: &[ColumnOutput<'_>], row: usize, out: &mut Vec<u8>) -> Result<()> {
        let row_start = out.len();
        for (position, output) in outputs.iter().enumerate() {
            out.extend((position > 0).then_some(self.options.delimiter));
            let start = out.len();
            if output.is_null(row) {
                out.extend_from_slice(self.options.null.as_bytes());
            } else {
                output.write(row, out)?;
                self.quote_or_escape(out, start, self.options.force_quote[position]);
            }
        }
        out.push(b'\n');
        self.convert(out, row_start)
    }

    fn binary_row(&self, outputs: &[ColumnOutput<'_>], row: usize, out: &mut Vec<u8>) -> Result<()> {
        out.extend((outputs.len() as i16).to_be_bytes());
        for (output, (_, ty)) in outputs.iter().zip(self.columns) {
            out.extend((-1_i32).to_be_bytes());
            if !output.is_null(row) {
                let start = out.len();
                output.write(row, out)?;
                if self.options.encoding.converts(ty, true)? {
                    self.convert(out, start)?;
                }
                let length = i32::try_from(out.len() - start)
                    .map_err(|_| err!(PROGRAM_LIMIT_EXCEEDED, "a value is too long"))?;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        Ok(())
    }

    /// Escapes or quotes the value that begins at `start`, if it could be misread.
    fn quote_or_escape(&self, out: &mut Vec<u8>, start: usize, always_quote: bool) {
        let FormatOptions { format, null, quote, escape, .. } = self.options;
        let value = &out[start..];
        let has_special = value.iter().fold(false, |found, &byte| found | self.special[usize::from(byte)]);
        if *format == Format::Csv {
            let looks_like_end = self.columns.len() == 1 && value == b"\\.";
            if has_special || always_quote || looks_like_end || value == null.as_bytes() {
                let value = out.split_off(start);
                out.push(*quote);
                for byte in value {
                    out.extend((byte == *quote || byte == *escape).then_some(*escape));
                    out.push(byte);
                }
                out.push(*quote);
            }
        } else if has_special {
            for byte in out.split_off(start) {
                out.extend(self.special[usize::from(byte)].then_some(b'\\'));
                out.push(match byte {
                    0x08..=0x0D => b"btnvfr"[usize::from(byte - 0x08)],
                    _ => byte,
                });
            }
        }
    }

    /// Puts the text that begins at `start` into the client's encoding.
    fn convert(&self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        if self.options.encoding.needs_conversion() {
            let text = out.split_off(start);
            out.extend_from_slice(&self.options.encoding.encode(&Encoding::Utf8.decode(&text)?)?);
        }
        Ok(())
    }
}
