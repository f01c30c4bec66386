//! Loads a profiled file. Each number and date is normalized, and then parsed by its column's input function.

use seine_types::{ColumnInput, NumericForm, Result, Type, bail, err};

use super::rows::{BACKSLASH, Row, RowReader, TextChunk};
use super::values::{Date, Number};
use super::{DetectedFile, FileProfile};
use crate::batches::BatchSink;
use crate::batches::builder::{self, BatchBuilder, RowError};
use crate::batches::matching::{self, ColumnMapping, is_text};
use crate::io::InputFile;
use crate::options::{AutoOptions, DateOrder, DecimalMark, FormatOptions, NO_DELIMITER, NO_QUOTE};

/// How a column's cells are read.
#[derive(Clone, Copy, PartialEq)]
enum ValueFormat {
    Text,
    Number {
        mark: DecimalMark,
        whole: bool,
    },
    /// With no order, no cell's day depends on one.
    Date(Option<DateOrder>),
    Other,
}

impl ValueFormat {
    /// The default for a type, which the file's profile then refines.
    fn of(ty: &Type) -> Self {
        match ty {
            _ if is_text(ty) => Self::Text,
            Type::Int2 | Type::Int4 | Type::Int8 => Self::Number { mark: DecimalMark::Point, whole: true },
            Type::Float4 | Type::Float8 | Type::Numeric(_) => {
                Self::Number { mark: DecimalMark::Point, whole: false }
            }
            Type::Date | Type::Timestamp(_) | Type::TimestampTz(_) => Self::Date(None),
            _ => Self::Other,
        }
    }

    fn push(self, text: Option<&str>, input: &mut ColumnInput<'_>, plain: &mut String) -> Result<()> {
        let text =
            if self == Self::Text { text } else { text.map(str::trim).filter(|text| !text.is_empty()) };
        let Some(text) = text else {
            input.push_null();
            return Ok(());
        };
        plain.clear();
        match self {
            Self::Number { mark, whole } => match Number::read(text, mark) {
                Some(number) => number.write(whole, plain),
                None if mark == DecimalMark::Comma && text.contains('.') => {
                    bail!(INVALID_TEXT_REPRESENTATION, "\"{text}\" is not a number with a decimal comma");
                }
                None => {}
            },
            Self::Date(order) => match Date::read(text) {
                Some(date) if !date.write(order.unwrap_or(DateOrder::Dmy), plain) => {
                    bail!(
                        DATETIME_FIELD_OVERFLOW,
                        "\"{text}\" is not a date in the order that the file uses"
                    );
                }
                Some(_) => {}
                None => refuse_unknown_date(text)?,
            },
            Self::Text | Self::Other => {}
        }
        input.push_text(if plain.is_empty() { text } else { plain }.as_bytes())
    }
}

/// Rejects text that the date input function would accept, but would interpret by the session's DateStyle or
/// by accident.
fn refuse_unknown_date(text: &str) -> Result<()> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let error = err!(INVALID_DATETIME_FORMAT, "\"{text}\" is not a date in a known spelling");
    match (digits, text.as_bytes().get(digits)) {
        (1 | 2, Some(b'/' | b'.' | b'-')) => Err(error),
        (1..=6, None | Some(b'.' | b',')) => Err(error
            .hint("It may be a spreadsheet's serial number. Format the column as dates and save it again.")),
        _ => Ok(()),
    }
}

/// `table` has the columns that the statement may fill.
pub(crate) fn load(
    sink: &mut dyn BatchSink,
    table: &[(String, Type)],
    options: &FormatOptions,
    auto_options: &AutoOptions,
    input: &InputFile,
) -> Result<()> {
    let (file, profile) = DetectedFile::examine(
        input,
        auto_options,
        Some(table),
        sink.table_name(),
        sink.context().settings.threads,
        &sink.context().cancel,
    )?;
    let mapping = match_columns(&file, &profile, table)?;
    let constants = mapping.choose_columns(sink)?;
    let sink = &*sink;
    let columns = value_formats(&file, &profile, &mapping.sources, sink.columns())?;
    let mut notes = describe(&file, &profile, &columns);
    notes.extend(mapping.note);
    notes.extend(losses(&profile, &columns, sink.columns()));
    sink.context().notice(err!(SUCCESSFUL_COMPLETION, "{}", notes.join("; ")));
    for line in left_out(&file, &profile) {
        sink.context().notice(err!(SUCCESSFUL_COMPLETION, "left out {line}"));
    }
    let changed = || err!(BAD_COPY_FILE_FORMAT, "the file changed while it was read");
    builder::load(sink, options, file.layout.data.lines, &mut file.chunks()?, &|chunk: TextChunk| {
        let data = if chunk.is_last {
            chunk.text.get(..profile.last_chunk_bytes).ok_or_else(changed)?
        } else {
            &chunk.text
        };
        let rows = memchr::memchr_iter(b'\n', data.as_bytes()).count();
        let mut builder = BatchBuilder::new(sink, options, rows).with_constants(&constants);
        let row_error = read_rows(&file, data, &columns, &mut builder).err();
        builder.finish(chunk.text.into_bytes(), row_error)
    })
}

fn match_columns(
    file: &DetectedFile<'_>,
    profile: &FileProfile,
    table: &[(String, Type)],
) -> Result<ColumnMapping> {
    let layout = &file.layout;
    let present = file.present(profile);
    match layout.header {
        Some(_) => matching::match_by_name(&layout.headings, &present, table, &file.input.partition_values),
        None => matching::match_by_position(
            present.len()..=layout.headings.len(),
            table,
            &file.input.partition_values,
        ),
    }
}

/// The lines that are neither blank, nor the header, nor loaded, with the evidence that they are no data.
fn left_out(file: &DetectedFile<'_>, profile: &FileProfile) -> Vec<String> {
    let mut lines = file.layout.left_out.clone();
    lines.extend(profile.repeated_header.describe().map(|first| match profile.repeated_headers - 1 {
        0 => format!("{first}: it repeats the header"),
        more => format!("{first}, and {more} more like it: they repeat the header"),
    }));
    let footer = file.lines(&profile.footer.text, profile.footer.lines_before);
    let evidence = match file.auto_options.footer {
        Some(_) => "FOOTER covers it",
        None => "it is a note below the table, with fewer fields than a row",
    };
    lines.extend(footer.iter().map(|line| format!("{}: {evidence}", line.quoted())));
    lines
}

/// For each of the table's columns, its position in the file and the format of its values there.
fn value_formats(
    file: &DetectedFile<'_>,
    profile: &FileProfile,
    sources: &[usize],
    columns: &[(String, Type)],
) -> Result<Vec<(usize, ValueFormat)>> {
    let mut value_formats: Vec<_> =
        sources.iter().copied().zip(columns.iter().map(|(_, ty)| ValueFormat::of(ty))).collect();
    let positions = |wanted: fn(&ValueFormat) -> bool| {
        value_formats
            .iter()
            .filter(|(_, value_format)| wanted(value_format))
            .map(|(position, _)| *position)
            .collect::<Vec<_>>()
    };
    let numbers = positions(|value_format| matches!(value_format, ValueFormat::Number { .. }));
    let dates = positions(|value_format| matches!(value_format, ValueFormat::Date(_)));
    for (position, value_format) in &mut value_formats {
        match value_format {
            ValueFormat::Number { mark, whole } => {
                *mark = file.decimal_mark(profile, *position, &numbers, *whole)?
            }
            ValueFormat::Date(order) => *order = file.date_order(profile, *position, &dates)?,
            ValueFormat::Text | ValueFormat::Other => {}
        }
    }
    Ok(value_formats)
}

/// What was chosen, for the notice.
fn describe(file: &DetectedFile<'_>, profile: &FileProfile, columns: &[(usize, ValueFormat)]) -> Vec<String> {
    let layout = &file.layout;
    let separator = match layout.dialect.delimiter {
        NO_DELIMITER => "in one column".to_owned(),
        b'\t' => "separated by tabs".to_owned(),
        other => format!("separated by \"{}\"", char::from(other)),
    };
    let mut notes = vec![format!("read {} text {separator}", file.encoding.name())];
    notes.extend(file.decoded_line.as_ref().map(|line| format!("letters as in \"{line}\"")));
    if layout.dialect.escape == BACKSLASH {
        notes.push("backslashes before quotes".to_owned());
    } else if layout.dialect.quote == NO_QUOTE {
        notes.push("quotes as plain text".to_owned());
    }
    notes.push(layout.header.as_ref().map_or("no header".to_owned(), |line| format!("header on {line}")));
    match profile.blank_rows {
        0 => {}
        1 => notes.push("1 blank row left out".to_owned()),
        rows => notes.push(format!("{rows} blank rows left out")),
    }
    for (position, value_format) in columns {
        let evidence = &profile.columns[*position];
        let name = &layout.names[*position];
        let chosen = match value_format {
            ValueFormat::Number { mark: DecimalMark::Comma, .. } if evidence.mark.matters() => {
                "decimal commas"
            }
            ValueFormat::Number { .. } if evidence.mark.ambiguous.contains(',') => "commas between thousands",
            ValueFormat::Date(_) if !evidence.order.matters() && evidence.short_year.describe().is_none() => {
                continue;
            }
            ValueFormat::Date(Some(DateOrder::Dmy)) => "the day first",
            ValueFormat::Date(Some(DateOrder::Mdy)) => "the month first",
            ValueFormat::Date(Some(DateOrder::Ymd)) => "the year first",
            _ => continue,
        };
        notes.push(format!("{chosen} in \"{name}\""));
    }
    notes
}

/// What the table's types cannot keep.
fn losses(profile: &FileProfile, columns: &[(usize, ValueFormat)], table: &[(String, Type)]) -> Vec<String> {
    let mut notes = Vec::new();
    for ((position, value_format), (name, ty)) in columns.iter().zip(table) {
        let evidence = &profile.columns[*position];
        let lost = match ty {
            Type::Date => vec![(&evidence.with_time_of_day, "its time of day")],
            Type::Timestamp(_) => {
                vec![(&evidence.with_zone, "its time zone"), (&evidence.sub_microsecond, "its nanoseconds")]
            }
            Type::TimestampTz(_) | Type::Time(_) => vec![(&evidence.sub_microsecond, "its nanoseconds")],
            _ => Vec::new(),
        };
        for (example, what) in lost {
            notes.extend(example.describe().map(|example| format!("{example} loses {what} in \"{name}\"")));
        }
        let ValueFormat::Number { mark, .. } = value_format else { continue };
        // The digits that a float keeps of any whole number, and the most that it keeps of any number.
        let kept_digits = match ty {
            Type::Float4 => Some((7, 9)),
            Type::Float8 => Some((15, 17)),
            _ => None,
        };
        let digits = evidence.digits(*mark);
        if kept_digits.is_some_and(|(whole, any)| digits.whole > whole || digits.significant > any) {
            notes.push(format!(
                "\"{name}\" is rounded, since a float cannot keep {} digits",
                digits.significant
            ));
        }
        if let Some(example) = evidence.code.describe() {
            notes.push(format!("{example} loses its leading zeros, since \"{name}\" is not a text column"));
        }
        if let Type::Numeric(NumericForm::Declared { scale, .. }) = ty
            && digits.fraction as i64 > i64::from(*scale).max(0)
        {
            notes.push(format!("\"{name}\" is rounded to its {scale} decimals"));
        }
    }
    notes
}

fn read_rows(
    file: &DetectedFile<'_>,
    text: &str,
    columns: &[(usize, ValueFormat)],
    builder: &mut BatchBuilder<'_>,
) -> Result<(), RowError> {
    let mut rows = RowReader::new(text, file.layout.dialect);
    let mut row = Row::default();
    let mut plain = String::new();
    'rows: while rows.read(&mut row) {
        if row.is_blank() || file.repeats_header(&row) {
            continue;
        }
        for (column, (position, value_format)) in columns.iter().enumerate() {
            let value = file.value(&row, *position);
            if let Err(mut error) = value_format.push(value, &mut builder.inputs[column], &mut plain) {
                if error.fields().hint.is_none() {
                    error = error.hint(
                        "NULL names a spelling of missing values, and ON_ERROR ignore leaves out bad rows.",
                    );
                }
                builder.reject(column, value.unwrap_or_default().as_bytes(), error, row.line)?;
                continue 'rows;
            }
        }
        builder.summary.rows.push((row.line, row.start..row.end));
    }
    builder.summary.lines = rows.lines;
    Ok(())
}
