//! COPY FROM in PostgreSQL's own formats: text, CSV and binary.

use std::borrow::Cow;

use seine_types::{Encoding, Result, bail, err};

use super::chunks::{Chunk, Chunks};
use super::records::Records;
use super::{binary, error_hints};
use crate::batches::BatchSink;
use crate::batches::builder::{self, BatchBuilder, ParsedChunk, RowError, for_display};
use crate::io::ByteSource;
use crate::options::{Format, FormatOptions, Header};

/// A guess that sizes the column builders.
const BYTES_PER_FIELD: usize = 12;

pub(crate) fn load(sink: &dyn BatchSink, options: &FormatOptions, source: ByteSource<'_>) -> Result<()> {
    let parser = Parser { sink, options };
    let mut chunks = Chunks::new(source, options);
    builder::load(sink, options, 0, &mut || chunks.next(), &|chunk| parser.parse(chunk))?;
    chunks.drain()
}

struct Parser<'a> {
    sink: &'a dyn BatchSink,
    options: &'a FormatOptions,
}

impl Parser<'_> {
    fn parse(&self, mut chunk: Chunk) -> Result<ParsedChunk> {
        let is_binary = self.options.format == Format::Binary;
        if !is_binary && self.options.encoding.needs_conversion() {
            chunk.bytes = self.options.encoding.decode(&chunk.bytes)?.into_owned().into_bytes();
        }
        let guess = chunk.bytes.len() / (BYTES_PER_FIELD * self.sink.columns().len().max(1));
        let mut builder = BatchBuilder::new(self.sink, self.options, guess);
        let read = if is_binary { Self::binary_rows } else { Self::text_rows };
        let row_error = read(self, &chunk, &mut builder).err();
        builder.finish(chunk.bytes, row_error)
    }

    fn text_rows(&self, chunk: &Chunk, builder: &mut BatchBuilder<'_>) -> Result<(), RowError> {
        let options = self.options;
        let columns = self.sink.columns();
        let mut records = Records::new(&chunk.bytes, options, chunk.line_end);
        let in_record = |error, records: &Records<'_>| {
            let record = &chunk.bytes[records.record.clone()];
            RowError::in_record(error_hints::explain(error, record, None, options), records.lines, record)
        };
        if chunk.is_first && options.header != Header::Absent {
            self.header(&mut records, &chunk.bytes).map_err(|error| in_record(error, &records))?;
        }
        'rows: while records.advance().map_err(|error| in_record(error, &records))? {
            if records.field_count() > columns.len() && !records.record.is_empty() {
                return Err(in_record(
                    err!(BAD_COPY_FILE_FORMAT, "extra data after last expected column"),
                    &records,
                ));
            }
            for (position, (name, _)) in columns.iter().enumerate() {
                let Some(field) = records.field(position) else {
                    builder.drop_row(position);
                    let row_error =
                        in_record(err!(BAD_COPY_FILE_FORMAT, "missing data for column \"{name}\""), &records);
                    // Even a blank line is quoted.
                    return Err(if records.record.is_empty() {
                        RowError { location: ": \"\"".into(), ..row_error }
                    } else {
                        row_error
                    });
                };
                let is_null = match field.is_null_marker {
                    true => !options.force_not_null[position],
                    false => options.force_null[position] && field.bytes == options.null.as_bytes(),
                };
                if is_null {
                    builder.inputs[position].push_null();
                } else if let Err(error) = builder.inputs[position].push_text(field.bytes) {
                    let error = error_hints::explain(
                        error,
                        &chunk.bytes[records.record.clone()],
                        Some(name),
                        options,
                    );
                    builder.reject(position, field.bytes, error, records.lines)?;
                    continue 'rows;
                }
            }
            builder.summary.rows.push((records.lines, records.record.clone()));
        }
        // In a source's file, nobody would see the rows after an end marker go missing.
        let ends_data = records.saw_end_marker && options.csv_has_end_marker;
        if records.saw_end_marker && !ends_data && chunk.bytes[records.record.end..].trim_ascii() != b"\\." {
            let error = err!(BAD_COPY_FILE_FORMAT, "the file has data after the end marker \"\\.\"");
            return Err(RowError::in_record(error, records.lines + 1, &[]));
        }
        builder.summary.lines = records.lines;
        builder.summary.saw_end_marker = ends_data;
        Ok(())
    }

    fn header(&self, records: &mut Records<'_>, bytes: &[u8]) -> Result<()> {
        let columns = self.sink.columns();
        let fields = if records.advance()? { records.field_count() } else { 0 };
        // A file in the wrong encoding can look like one long header line, and would silently load no rows.
        Encoding::Utf8.decode(&bytes[records.record.clone()])?;
        if self.options.header != Header::Match {
            return Ok(());
        }
        if fields != columns.len() {
            bail!(
                BAD_COPY_FILE_FORMAT,
                "wrong number of fields in header line: got {fields}, expected {}",
                columns.len()
            );
        }
        for (position, (name, _)) in columns.iter().enumerate() {
            if let Some(field) = records.field(position).filter(|field| field.bytes != name.as_bytes()) {
                let number = position + 1;
                let found = for_display(field.bytes);
                bail!(
                    BAD_COPY_FILE_FORMAT,
                    "column name mismatch in header line field {number}: got \"{found}\", expected \"{name}\""
                );
            }
        }
        Ok(())
    }

    fn binary_rows(&self, chunk: &Chunk, builder: &mut BatchBuilder<'_>) -> Result<(), RowError> {
        let columns = self.sink.columns();
        let encoding = self.options.encoding;
        let mut reader = binary::Reader(&chunk.bytes);
        if chunk.is_first {
            reader.header().map_err(|error| RowError::in_record(error, 1, &[]))?;
        }
        while !reader.0.is_empty() {
            let line = builder.summary.lines + 1;
            let on_line = |error| RowError::in_record(error, line, &[]);
            let Some(fields) = reader.field_count().map_err(on_line)? else {
                if !reader.0.is_empty() {
                    return Err(on_line(err!(BAD_COPY_FILE_FORMAT, "received sink data after EOF marker")));
                }
                builder.summary.saw_end_marker = true;
                break;
            };
            if usize::try_from(fields) != Ok(columns.len()) {
                return Err(on_line(err!(
                    BAD_COPY_FILE_FORMAT,
                    "row field count is {fields}, expected {}",
                    columns.len()
                )));
            }
            for (position, (name, ty)) in columns.iter().enumerate() {
                let pushed = reader.field().and_then(|field| {
                    let Some(bytes) = field else {
                        builder.inputs[position].push_null();
                        return Ok(());
                    };
                    let text: Option<Cow<'_, str>> =
                        encoding.converts(ty, true)?.then(|| encoding.decode(bytes)).transpose()?;
                    builder.inputs[position].push_binary(text.as_ref().map_or(bytes, |text| text.as_bytes()))
                });
                if let Err(error) = pushed {
                    builder.drop_row(position);
                    return Err(RowError { error, line, location: format!(", column {name}") });
                }
            }
            builder.summary.rows.push((line, 0..0));
            builder.summary.lines = line;
        }
        Ok(())
    }
}
