//! Adds a hint about the likely cause to an error in the text and CSV formats, which are strict.

use seine_types::{Error, SqlState};

use crate::options::{Format, FormatOptions, Header};

const SEPARATORS: [(u8, &str); 4] = [(b',', "','"), (b';', "';'"), (b'\t', "E'\\t'"), (b'|', "'|'")];
const OR_AUTO: &str = "or let FORMAT auto work it out";

/// `record` is the one at fault, and `column` the name of the column that is, if one is.
pub(super) fn explain(error: Error, record: &[u8], column: Option<&str>, options: &FormatOptions) -> Error {
    match likely_cause(&error, record, column, options) {
        Some(hint) if error.fields().hint.is_none() => error.hint(hint),
        _ => error,
    }
}

fn likely_cause(
    error: &Error,
    record: &[u8],
    column: Option<&str>,
    options: &FormatOptions,
) -> Option<String> {
    if record.starts_with(b"\xFF\xFE") || record.starts_with(b"\xFE\xFF") || record.starts_with(b"\0") {
        return Some("The data looks like UTF-16, which FORMAT auto reads.".into());
    }
    if error.state() == SqlState::CHARACTER_NOT_IN_REPERTOIRE {
        return Some(format!("If the file was saved on Windows, add ENCODING 'WIN1252', {OR_AUTO}."));
    }
    if record.trim_ascii().is_empty() {
        return Some("The line is blank. FORMAT auto leaves such lines out.".into());
    }
    let count = |separator: u8| record.iter().filter(|&&byte| byte == separator).count();
    let (separator, spelling) = SEPARATORS.into_iter().max_by_key(|(separator, _)| count(*separator))?;
    if count(separator) > count(options.delimiter) {
        let format = if options.format == Format::Text && separator != b'\t' { "FORMAT csv, " } else { "" };
        return Some(format!(
            "The separator looks like {spelling}. Add {format}DELIMITER {spelling}, {OR_AUTO}."
        ));
    }
    let mut fields = record
        .split(|&byte| byte == options.delimiter)
        .map(|field| field.strip_prefix(b"\"").unwrap_or(field));
    let names_column = column.is_some_and(|name| {
        fields.any(|field| {
            field.strip_suffix(b"\"").unwrap_or(field).trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        })
    });
    if names_column && options.header == Header::Absent {
        return Some(format!("The line looks like a header. Add HEADER, {OR_AUTO}."));
    }
    let has_decimal_comma = error.state() == SqlState::INVALID_TEXT_REPRESENTATION
        && error
            .fields()
            .message
            .as_bytes()
            .windows(3)
            .any(|text| matches!(text, [b'0'..=b'9', b',', b'0'..=b'9']));
    has_decimal_comma.then(|| "FORMAT auto reads decimal commas and thousands separators.".into())
}
