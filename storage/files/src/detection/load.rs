//! Loads a surveyed file: each number and date is respelled plainly, and its column reads it.

use seine_types::{ColumnInput, NumericForm, Result, Type, bail, err};

use super::sheet::{BACKSLASH, Piece, Row, Rows};
use super::spelling::{Date, Number};
use super::{Sheet, Survey};
use crate::batches::BatchSink;
use crate::batches::builder::{self, Builder, Fault};
use crate::batches::matching::{self, Pairs, is_text};
use crate::io::Input;
use crate::options::{AutoOptions, DateOrder, DecimalMark, NO_DELIMITER, NO_QUOTE, Options};

/// How a column's cells are read.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    Text,
    Number {
        mark: DecimalMark,
        whole: bool,
    },
    /// With no order, no cell's day depends on one.
    Date(Option<DateOrder>),
    Other,
}

impl Spelling {
    /// What a type's cells are like, before the survey has its say.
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

/// A date's own input knows more spellings, but would read these by the session's DateStyle, or by chance.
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
    options: &Options,
    hints: &AutoOptions,
    input: &Input,
) -> Result<()> {
    let (sheet, survey) = Sheet::examine(
        input,
        hints,
        Some(table),
        sink.table_name(),
        sink.context().settings.threads,
        &sink.context().cancel,
    )?;
    let pairs = pair(&sheet, &survey, table)?;
    let constants = pairs.choose_columns(sink)?;
    let sink = &*sink;
    let columns = spellings(&sheet, &survey, &pairs.sources, sink.columns())?;
    let mut notes = describe(&sheet, &survey, &columns);
    notes.extend(pairs.note);
    notes.extend(losses(&survey, &columns, sink.columns()));
    sink.context().notice(err!(SUCCESSFUL_COMPLETION, "{}", notes.join("; ")));
    for line in left_out(&sheet, &survey) {
        sink.context().notice(err!(SUCCESSFUL_COMPLETION, "left out {line}"));
    }
    let changed = || err!(BAD_COPY_FILE_FORMAT, "the file changed while it was read");
    builder::load(sink, options, sheet.layout.data.lines, &mut sheet.pieces()?, &|piece: Piece| {
        let data = if piece.is_last {
            piece.text.get(..survey.last_piece_bytes).ok_or_else(changed)?
        } else {
            &piece.text
        };
        let rows = memchr::memchr_iter(b'\n', data.as_bytes()).count();
        let mut builder = Builder::new(sink, options, rows).with_constants(&constants);
        let fault = read_rows(&sheet, data, &columns, &mut builder).err();
        builder.finish(piece.text.into_bytes(), fault)
    })
}

fn pair(sheet: &Sheet<'_>, survey: &Survey, table: &[(String, Type)]) -> Result<Pairs> {
    let layout = &sheet.layout;
    let present = sheet.present(survey);
    match layout.header {
        Some(_) => matching::pair(&layout.headings, &present, table, &sheet.input.folder_values),
        None => matching::pair_by_position(
            present.len()..=layout.headings.len(),
            table,
            &sheet.input.folder_values,
        ),
    }
}

/// The lines that are neither blank, nor the header, nor loaded, with the evidence that they are no data.
fn left_out(sheet: &Sheet<'_>, survey: &Survey) -> Vec<String> {
    let mut lines = sheet.layout.left_out.clone();
    lines.extend(survey.repeated_header.describe().map(|first| match survey.repeated_headers - 1 {
        0 => format!("{first}: it repeats the header"),
        more => format!("{first}, and {more} more like it: they repeat the header"),
    }));
    let footer = sheet.lines(&survey.footer.text, survey.footer.lines_before);
    let evidence = match sheet.hints.footer {
        Some(_) => "FOOTER covers it",
        None => "it is a note below the table, with fewer fields than a row",
    };
    lines.extend(footer.iter().map(|line| format!("{}: {evidence}", line.quoted())));
    lines
}

/// For each of the table's columns, its position in the file and its spelling there.
fn spellings(
    sheet: &Sheet<'_>,
    survey: &Survey,
    sources: &[usize],
    columns: &[(String, Type)],
) -> Result<Vec<(usize, Spelling)>> {
    let mut spellings: Vec<_> =
        sources.iter().copied().zip(columns.iter().map(|(_, ty)| Spelling::of(ty))).collect();
    let positions = |wanted: fn(&Spelling) -> bool| {
        spellings
            .iter()
            .filter(|(_, spelling)| wanted(spelling))
            .map(|(position, _)| *position)
            .collect::<Vec<_>>()
    };
    let numbers = positions(|spelling| matches!(spelling, Spelling::Number { .. }));
    let dates = positions(|spelling| matches!(spelling, Spelling::Date(_)));
    for (position, spelling) in &mut spellings {
        match spelling {
            Spelling::Number { mark, whole } => {
                *mark = sheet.decimal_mark(survey, *position, &numbers, *whole)?
            }
            Spelling::Date(order) => *order = sheet.date_order(survey, *position, &dates)?,
            Spelling::Text | Spelling::Other => {}
        }
    }
    Ok(spellings)
}

/// What was chosen, for the notice.
fn describe(sheet: &Sheet<'_>, survey: &Survey, columns: &[(usize, Spelling)]) -> Vec<String> {
    let layout = &sheet.layout;
    let separator = match layout.punctuation.delimiter {
        NO_DELIMITER => "in one column".to_owned(),
        b'\t' => "separated by tabs".to_owned(),
        other => format!("separated by \"{}\"", char::from(other)),
    };
    let mut notes = vec![format!("read {} text {separator}", sheet.encoding.name())];
    notes.extend(sheet.decoded_line.as_ref().map(|line| format!("letters as in \"{line}\"")));
    if layout.punctuation.escape == BACKSLASH {
        notes.push("backslashes before quotes".to_owned());
    } else if layout.punctuation.quote == NO_QUOTE {
        notes.push("quotes as plain text".to_owned());
    }
    notes.push(layout.header.as_ref().map_or("no header".to_owned(), |line| format!("header on {line}")));
    match survey.blank_rows {
        0 => {}
        1 => notes.push("1 blank row left out".to_owned()),
        rows => notes.push(format!("{rows} blank rows left out")),
    }
    for (position, spelling) in columns {
        let evidence = &survey.columns[*position];
        let name = &layout.names[*position];
        let chosen = match spelling {
            Spelling::Number { mark: DecimalMark::Comma, .. } if evidence.mark.matters() => "decimal commas",
            Spelling::Number { .. } if evidence.mark.doubt.contains(',') => "commas between thousands",
            Spelling::Date(_) if !evidence.order.matters() && evidence.short_year.describe().is_none() => {
                continue;
            }
            Spelling::Date(Some(DateOrder::Dmy)) => "the day first",
            Spelling::Date(Some(DateOrder::Mdy)) => "the month first",
            Spelling::Date(Some(DateOrder::Ymd)) => "the year first",
            _ => continue,
        };
        notes.push(format!("{chosen} in \"{name}\""));
    }
    notes
}

/// What the table's types cannot keep.
fn losses(survey: &Survey, columns: &[(usize, Spelling)], table: &[(String, Type)]) -> Vec<String> {
    let mut notes = Vec::new();
    for ((position, spelling), (name, ty)) in columns.iter().zip(table) {
        let evidence = &survey.columns[*position];
        let lost = match ty {
            Type::Date => vec![(&evidence.timed, "its time of day")],
            Type::Timestamp(_) => {
                vec![(&evidence.zoned, "its time zone"), (&evidence.too_fine, "its nanoseconds")]
            }
            Type::TimestampTz(_) | Type::Time(_) => vec![(&evidence.too_fine, "its nanoseconds")],
            _ => Vec::new(),
        };
        for (example, what) in lost {
            notes.extend(example.describe().map(|example| format!("{example} loses {what} in \"{name}\"")));
        }
        let Spelling::Number { mark, .. } = spelling else { continue };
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
    sheet: &Sheet<'_>,
    text: &str,
    columns: &[(usize, Spelling)],
    builder: &mut Builder<'_>,
) -> Result<(), Fault> {
    let mut rows = Rows::new(text, sheet.layout.punctuation);
    let mut row = Row::default();
    let mut plain = String::new();
    'rows: while rows.read(&mut row) {
        if row.is_blank() || sheet.repeats_header(&row) {
            continue;
        }
        for (column, (position, spelling)) in columns.iter().enumerate() {
            let value = sheet.value(&row, *position);
            if let Err(mut error) = spelling.push(value, &mut builder.inputs[column], &mut plain) {
                if error.fields().hint.is_none() {
                    error = error.hint(
                        "NULL names a spelling of missing values, and ON_ERROR ignore leaves out bad rows.",
                    );
                }
                builder.reject(column, value.unwrap_or_default().as_bytes(), error, row.line)?;
                continue 'rows;
            }
        }
        builder.tally.rows.push((row.line, row.start..row.end));
    }
    builder.tally.lines = rows.lines;
    Ok(())
}
