//! COPY's options, checked against each other and against the columns.

mod auto;
mod named;

use seine_types::{Encoding, Result, Type, bail, err};

pub(crate) use auto::{
    AutoOptions, DateOrder, DecimalMark, MAX_FOOTER_ROWS, NO_DELIMITER, NO_QUOTE, is_utf16,
};
pub use named::{FileOption, FileOptionValue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Csv,
    Binary,
    Parquet,
    Auto,
}

impl Format {
    pub(crate) fn is_binary(self) -> bool {
        matches!(self, Self::Binary | Self::Parquet)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    Absent,
    Present,
    /// Present, and it must name the columns.
    Match,
}

#[derive(Clone, Debug)]
pub struct FormatOptions {
    pub(crate) format: Format,
    pub(crate) delimiter: u8,
    pub(crate) null: String,
    pub(crate) header: Header,
    pub(crate) quote: u8,
    pub(crate) escape: u8,
    pub(crate) encoding: Encoding,
    /// Each of these three has a flag for every column.
    pub(crate) force_quote: Vec<bool>,
    pub(crate) force_not_null: Vec<bool>,
    pub(crate) force_null: Vec<bool>,
    /// ON_ERROR ignore: rows with a value that does not fit its type are skipped.
    pub(crate) skips_bad_rows: bool,
    pub(crate) reports_each_skip: bool,
    /// Whether a line `\.` ends CSV. In a source's file it is data, since nobody would see rows go missing.
    pub csv_has_end_marker: bool,
    /// Set for `FORMAT auto`, which uses these in place of the delimiter, quoting, null and header options
    /// above.
    pub(crate) auto_options: Option<AutoOptions>,
}

/// The options that have not been consumed yet. Each may be given only once.
struct OptionList<'a> {
    options: Vec<&'a FileOption>,
    format: Format,
}

impl<'a> OptionList<'a> {
    fn take(&mut self, name: &str) -> Result<Option<&'a FileOption>> {
        let mut found = self.options.extract_if(.., |option| option.name == name);
        match (found.next(), found.next()) {
            (_, Some(again)) => {
                Err(err!(SYNTAX_ERROR, "conflicting or redundant options").at(again.position))
            }
            (first, None) => Ok(first),
        }
    }

    fn word(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name)?.map(|option| option.text().map(str::to_ascii_lowercase)).transpose()
    }

    fn unless_binary(&mut self, name: &str) -> Result<Option<&'a FileOption>> {
        let option = self.take(name)?;
        if option.is_some() && self.format.is_binary() {
            let mode = format!("{:?}", self.format).to_ascii_uppercase();
            bail!(SYNTAX_ERROR, "cannot specify {} in {mode} mode", name.to_ascii_uppercase());
        }
        Ok(option)
    }

    fn only_csv(&mut self, name: &str) -> Result<Option<&'a FileOption>> {
        let option = self.take(name)?;
        if option.is_some() && self.format != Format::Csv {
            bail!(FEATURE_NOT_SUPPORTED, "COPY {} available only in CSV mode", name.replace('_', " "));
        }
        Ok(option)
    }

    fn column_flags(&mut self, name: &str, columns: &[(String, Type)], allowed: bool) -> Result<Vec<bool>> {
        let Some(option) = self.only_csv(name)? else { return Ok(vec![false; columns.len()]) };
        if !allowed {
            let direction = if name == "force_quote" { "TO" } else { "FROM" };
            bail!(
                FEATURE_NOT_SUPPORTED,
                "COPY {} only available using COPY {direction}",
                name.replace('_', " ")
            );
        }
        let names = match &option.value {
            FileOptionValue::AllColumns => return Ok(vec![true; columns.len()]),
            FileOptionValue::Columns(names) => names,
            _ => {
                bail!(INVALID_PARAMETER_VALUE, "argument to option \"{name}\" must be a list of column names")
            }
        };
        if let Some(missing) = names.iter().find(|name| columns.iter().all(|(column, _)| column != *name)) {
            let name = name.to_ascii_uppercase();
            bail!(INVALID_COLUMN_REFERENCE, "{name} column \"{missing}\" not referenced by COPY");
        }
        Ok(columns.iter().map(|(column, _)| names.contains(column)).collect())
    }

    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.word(name)? else { return Ok(None) };
        let found = choices.iter().find(|(spelling, _)| *spelling == word).map(|(_, value)| Some(*value));
        found.ok_or_else(|| {
            let spellings: Vec<_> = choices.iter().map(|(spelling, _)| format!("'{spelling}'")).collect();
            err!(INVALID_PARAMETER_VALUE, "argument to option \"{name}\" must be {}", spellings.join(" or "))
        })
    }

    /// The word `none` stands for the byte `none`.
    fn character_or_none(&mut self, name: &str, none: u8) -> Result<Option<u8>> {
        let Some(option) = self.take(name)? else { return Ok(None) };
        Ok(Some(if option.text()?.eq_ignore_ascii_case("none") {
            none
        } else {
            one_byte(Some(option), none)?
        }))
    }

    fn auto_options(&mut self) -> Result<AutoOptions> {
        let orders = [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy), ("ymd", DateOrder::Ymd)];
        let bad_count =
            |_| err!(INVALID_PARAMETER_VALUE, "argument to option \"skip\" must be a number of lines");
        let auto_options = AutoOptions {
            encoding: self.word("encoding")?.map(|name| any_encoding_named(&name)).transpose()?,
            delimiter: self.character_or_none("delimiter", NO_DELIMITER)?,
            quote: self.character_or_none("quote", NO_QUOTE)?,
            escape: self.take("escape")?.map(|option| one_byte(Some(option), 0)).transpose()?,
            null: self.take("null")?.map_or(Ok(""), FileOption::text)?.to_owned(),
            header: self.take("header")?.map(FileOption::boolean).transpose()?,
            skip: self.word("skip")?.map(|lines| lines.parse().map_err(bad_count)).transpose()?,
            footer: self.take("footer")?.map(footer_rows).transpose()?,
            decimal: self.choice("decimal", &[(".", DecimalMark::Point), (",", DecimalMark::Comma)])?,
            date_order: self.choice("date_order", &orders)?,
        };
        let quote = auto_options.quote.unwrap_or(b'"');
        if auto_options.delimiter == Some(quote) || matches!(quote, b'\r' | b'\n' | b' ') {
            bail!(INVALID_PARAMETER_VALUE, "COPY quote cannot be the delimiter, a space or a line break");
        }
        Ok(auto_options)
    }

    fn header(&mut self, reading: bool) -> Result<Header> {
        let Some(option) = self.take("header")? else { return Ok(Header::Absent) };
        let header = match option.boolean() {
            Ok(present) => {
                if present {
                    Header::Present
                } else {
                    Header::Absent
                }
            }
            Err(_) if option.text().is_ok_and(|text| text.eq_ignore_ascii_case("match")) => Header::Match,
            Err(_) => bail!(SYNTAX_ERROR, "header requires a Boolean value or \"match\""),
        };
        if header == Header::Match && !reading {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use \"match\" with HEADER in COPY TO");
        }
        if header != Header::Absent && self.format.is_binary() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot specify HEADER in a binary format");
        }
        Ok(header)
    }
}

fn one_byte(option: Option<&FileOption>, default: u8) -> Result<u8> {
    let Some(option) = option else { return Ok(default) };
    match option.text()?.as_bytes() {
        &[byte] => Ok(byte),
        _ => bail!(FEATURE_NOT_SUPPORTED, "COPY {} must be a single one-byte character", option.name),
    }
}

fn footer_rows(option: &FileOption) -> Result<usize> {
    let rows = option.boolean().ok().map(usize::from).or_else(|| option.text().ok()?.parse().ok());
    rows.filter(|&rows| rows <= MAX_FOOTER_ROWS).ok_or_else(|| {
        err!(
            INVALID_PARAMETER_VALUE,
            "argument to option \"footer\" must be true, false or a number of rows up to {MAX_FOOTER_ROWS}"
        )
    })
}

fn encoding_named(name: &str) -> Result<Encoding> {
    Encoding::parse(name).ok_or_else(|| {
        err!(INVALID_PARAMETER_VALUE, "argument to option \"encoding\" must be UTF8, LATIN1 or WIN1252")
    })
}

/// `FORMAT auto` also reads the other encodings of the web, by their labels there or their names in PostgreSQL.
fn any_encoding_named(name: &str) -> Result<&'static encoding_rs::Encoding> {
    match Encoding::parse(name) {
        Some(Encoding::Utf8 | Encoding::SqlAscii) => return Ok(encoding_rs::UTF_8),
        // As on the web, Latin-1's control codes are read as the signs that Windows puts there.
        Some(Encoding::Latin1 | Encoding::Windows1252) => return Ok(encoding_rs::WINDOWS_1252),
        None => {}
    }
    let labels = [name.to_owned(), name.replacen("win", "windows-", 1), name.replacen("utf", "utf-", 1)];
    let found =
        labels.iter().find_map(|label| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "encoding \"{name}\" not recognized"))
}

impl FormatOptions {
    /// Whether the reader seeks in its input or reads it twice, which a stream does not allow.
    pub fn needs_file(&self) -> bool {
        matches!(self.format, Format::Auto | Format::Parquet)
    }

    /// Whether the client must be told that the data is binary. Otherwise psql sends it line by line,
    /// each cut at its first zero byte; but only then does a `\.` end data that is part of a script.
    pub fn needs_raw_bytes(&self) -> bool {
        let named = self.auto_options.as_ref().and_then(|auto_options| auto_options.encoding);
        self.format.is_binary() || named.is_some_and(is_utf16)
    }

    /// `columns` are those that the file may fill.
    pub fn for_reading(
        options: &[FileOption],
        columns: &[(String, Type)],
        client_encoding: Encoding,
    ) -> Result<Self> {
        Self::parse(options, columns, true, client_encoding)
    }

    pub fn for_writing(
        options: &[FileOption],
        columns: &[(String, Type)],
        client_encoding: Encoding,
    ) -> Result<Self> {
        Self::parse(options, columns, false, client_encoding)
    }

    fn parse(
        options: &[FileOption],
        columns: &[(String, Type)],
        reading: bool,
        client_encoding: Encoding,
    ) -> Result<Self> {
        let mut written = OptionList { options: options.iter().collect(), format: Format::Text };
        written.format = match written.word("format")?.as_deref() {
            None | Some("text") => Format::Text,
            Some("csv") => Format::Csv,
            Some("binary") => Format::Binary,
            Some("parquet") => Format::Parquet,
            Some("auto") if reading => Format::Auto,
            Some("auto") => {
                bail!(FEATURE_NOT_SUPPORTED, "COPY format \"auto\" only available using COPY FROM")
            }
            Some(other) => bail!(INVALID_PARAMETER_VALUE, "COPY format \"{other}\" not recognized"),
        };
        let auto_options = (written.format == Format::Auto).then(|| written.auto_options()).transpose()?;
        let is_csv = written.format == Format::Csv;
        let quote = one_byte(written.only_csv("quote")?, b'"')?;
        let default_null = if is_csv { "" } else { "\\N" };
        let parsed = Self {
            format: written.format,
            auto_options,
            csv_has_end_marker: true,
            delimiter: one_byte(written.unless_binary("delimiter")?, if is_csv { b',' } else { b'\t' })?,
            null: written.unless_binary("null")?.map_or(Ok(default_null), FileOption::text)?.to_owned(),
            header: written.header(reading)?,
            quote,
            escape: one_byte(written.only_csv("escape")?, quote)?,
            encoding: match written.word("encoding")? {
                Some(name) => encoding_named(&name)?,
                None => client_encoding,
            },
            force_quote: written.column_flags("force_quote", columns, !reading)?,
            force_not_null: written.column_flags("force_not_null", columns, reading)?,
            force_null: written.column_flags("force_null", columns, reading)?,
            skips_bad_rows: match written.word("on_error")?.as_deref() {
                Some(_) if !reading => {
                    bail!(INVALID_PARAMETER_VALUE, "COPY ON_ERROR cannot be used with COPY TO")
                }
                None | Some("stop") => false,
                Some("ignore") if written.format != Format::Binary => true,
                Some("ignore") => bail!(SYNTAX_ERROR, "only ON_ERROR STOP is allowed in BINARY mode"),
                Some(other) => bail!(INVALID_PARAMETER_VALUE, "COPY ON_ERROR \"{other}\" not recognized"),
            },
            reports_each_skip: match written.word("log_verbosity")?.as_deref() {
                None | Some("default") => false,
                Some("verbose") => true,
                Some(other) => {
                    bail!(INVALID_PARAMETER_VALUE, "COPY LOG_VERBOSITY \"{other}\" not recognized")
                }
            },
        };
        // Seine's rows never need freezing.
        written.take("freeze")?.map(FileOption::boolean).transpose()?;
        if let Some(FileOption { name, position, value: _ }) = written.options.first() {
            return Err(err!(SYNTAX_ERROR, "option \"{name}\" not recognized").at(*position));
        }
        parsed.check_characters()?;
        Ok(parsed)
    }

    /// Refuses choices under which the data could be read in two ways.
    fn check_characters(&self) -> Result<()> {
        let delimiter = self.delimiter;
        let null = self.null.as_bytes();
        let is_csv = self.format == Format::Csv;
        if matches!(delimiter, b'\r' | b'\n') || matches!(self.quote, b'\r' | b'\n') {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter and quote cannot be newline or carriage return");
        }
        if self.null.contains(['\r', '\n']) {
            bail!(INVALID_PARAMETER_VALUE, "COPY null representation cannot use newline or carriage return");
        }
        if !is_csv && matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be \"{}\"", delimiter as char);
        }
        if is_csv && delimiter == self.quote {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter and quote must be different");
        }
        if null.contains(&delimiter) {
            bail!(FEATURE_NOT_SUPPORTED, "COPY delimiter must not appear in the NULL specification");
        }
        if is_csv && null.contains(&self.quote) {
            bail!(FEATURE_NOT_SUPPORTED, "CSV quote character must not appear in the NULL specification");
        }
        Ok(())
    }
}
