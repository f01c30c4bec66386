//! Dialect detection: from a file's first rows, finds its delimiter and quoting, where its table starts, and
//! its header.

use seine_types::{Result, Type, bail, err};
use serde_json::Value;

use super::header;
use super::rows::{BACKSLASH, Dialect, RowReader, misquoted};
use super::sample::{self, Position, SAMPLE_ROWS, SampleRow, most, quoted};
use super::values::Kind;
use crate::batches::matching::column_names;
use crate::options::{AutoOptions, NO_DELIMITER, NO_QUOTE};

const DELIMITERS: [u8; 4] = *b"\t;|,";
/// These occur in values too often to be chosen as the delimiter automatically.
const RARE_DELIMITERS: [char; 6] = [' ', ':', '^', '~', '\x01', '\x1f'];
/// Of the lines that SKIP leaves out, this many are quoted.
const MAX_QUOTED_SKIPS: usize = 50;

pub(super) struct Layout {
    pub(super) dialect: Dialect,
    /// One for each column: from the header, else `column1` and so on.
    pub(super) names: Vec<String>,
    /// The header's own text for each column, which may be empty.
    pub(super) headings: Vec<String>,
    /// The header's line number and text, for a message.
    pub(super) header: Option<String>,
    /// A row may leave out the separators of the unnamed columns at its end.
    pub(super) min_cells: usize,
    /// Where the first row of data starts.
    pub(super) data: Position,
    /// The first rows of data.
    pub(super) head: String,
    /// Each line above the data, quoted, with the evidence that it is no data.
    pub(super) left_out: Vec<String>,
}

/// The first rows, parsed with one candidate delimiter.
struct Candidate<'a> {
    dialect: Dialect,
    lines: Vec<SampleRow<'a>>,
    /// The first row of several fields that is clearly a header.
    header: Option<usize>,
    /// The number of fields in the header, or else in most rows.
    width: usize,
    /// How many rows have that number of fields.
    agreeing: usize,
}

/// The start of a file, and what is known of it.
struct Sample<'a> {
    text: &'a str,
    is_whole: bool,
    /// Past the lines that are to be skipped.
    start: Position,
    auto_options: &'a AutoOptions,
    table: Option<&'a [(String, Type)]>,
}

impl Layout {
    /// `text` is the start of the file, or all of it. `table` has the columns to fill, if it exists.
    pub(super) fn find(
        text: &str,
        is_whole: bool,
        auto_options: &AutoOptions,
        table: Option<&[(String, Type)]>,
    ) -> Result<Self> {
        let mut sample = Sample { text, is_whole, start: Position::default(), auto_options, table };
        let stated = stated_delimiter(text);
        let mut left_out = sample.skip(stated.is_some());
        let Candidate { dialect, lines, .. } = match auto_options.delimiter.or(stated) {
            Some(delimiter) => sample.read(delimiter),
            None => sample.refuse_json().and_then(|()| sample.choose_delimiter())?,
        };
        let Some(last) = lines.last() else {
            let problem = if is_whole { "the file is empty" } else { "the file's first row is too long" };
            bail!(BAD_COPY_FILE_FORMAT, "{problem}");
        };
        refuse_binary(&lines)?;
        if auto_options.quote.is_none() {
            refuse_single_quotes(&lines)?;
        }
        let start = header::find(above_notes(&lines, is_whole, auto_options), auto_options, table)?;
        left_out.extend(start.left_out);
        let first = &lines[start.index];
        // A quote that swallows lines would take rows of data out of sight.
        let swallows = |line: &&SampleRow<'_>| line.row.misquoted && line.next.lines > line.row.line;
        if let Some(line) =
            lines[..start.index].iter().find(swallows).or(first.row.misquoted.then_some(first))
        {
            return Err(misquoted().context(line.quoted()));
        }
        let heading = |column| if start.is_header { first.cell(column).to_owned() } else { String::new() };
        let headings: Vec<_> = (0..first.width()).map(heading).collect();
        let rule = lines.get(start.index + 1).filter(|line| start.is_header && line.is_rule());
        left_out.extend(rule.map(|rule| format!("{}: it underlines the header", rule.quoted())));
        let data = match start.index {
            _ if start.is_header => rule.unwrap_or(first).next,
            0 => sample.start,
            index => lines[index - 1].next,
        };
        Ok(Self {
            dialect,
            names: column_names(&headings),
            headings,
            header: start.is_header.then(|| first.quoted()),
            min_cells: if start.is_header { first.extent } else { first.width() },
            data,
            head: text[data.bytes..last.next.bytes].to_owned(),
            left_out,
        })
    }
}

/// The lines without any footer, so that notes which outnumber a short table's rows do not pass for it.
fn above_notes<'l, 'a>(
    lines: &'l [SampleRow<'a>],
    is_whole: bool,
    auto_options: &AutoOptions,
) -> &'l [SampleRow<'a>] {
    let end = match auto_options.footer {
        _ if !is_whole || lines.len() == SAMPLE_ROWS => lines.len(),
        Some(rows) => lines.len().saturating_sub(rows),
        None => lines.iter().rposition(|line| line.filled > 1).map_or(0, |last| last + 1),
    };
    let has_table = lines[..end].iter().filter(|line| line.filled > 1).count() > 1;
    if has_table { &lines[..end] } else { lines }
}

/// Excel's way to state the separator is a first line such as `sep=;`.
fn stated_delimiter(text: &str) -> Option<u8> {
    match text.trim_start_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter @ ..0x80, b'"' | b'\n' | b'\r', ..] => {
            Some(*delimiter)
        }
        _ => None,
    }
}

impl<'a> Sample<'a> {
    /// Passes the lines that SKIP names, or that which states the separator, and quotes them.
    fn skip(&mut self, states_delimiter: bool) -> Vec<String> {
        let asked = self.auto_options.skip.unwrap_or(0);
        let mut reader = RowReader::new(self.text, self.auto_options.dialect(NO_DELIMITER));
        let mut left_out = Vec::new();
        let mut unquoted = 0;
        while reader.lines < asked.max(states_delimiter.into()) && reader.at < self.text.len() {
            let text = reader.skip_line().trim();
            let evidence = if reader.lines <= asked { "SKIP covers it" } else { "it names the separator" };
            match text {
                _ if text.bytes().all(|byte| DELIMITERS.contains(&byte)) => {}
                _ if left_out.len() == MAX_QUOTED_SKIPS => unquoted += 1,
                _ => left_out.push(format!("{}: {evidence}", quoted(reader.lines, text))),
            }
        }
        if unquoted > 0 {
            left_out.push(format!("{unquoted} more of the first {asked} lines: SKIP covers them"));
        }
        self.start = Position { bytes: reader.at, lines: reader.lines };
        left_out
    }

    fn refuse_json(&self) -> Result<()> {
        let text = self.text[self.start.bytes..].trim_start();
        if !text.starts_with(['{', '[']) || matches!(self.table, Some([(_, ty)]) if *ty != Type::Text) {
            return Ok(());
        }
        let mut documents = serde_json::Deserializer::from_str(text).into_iter::<Value>();
        let is_json = match documents.next() {
            Some(Ok(_)) => {
                let rest = text[documents.byte_offset()..].trim_start_matches([' ', ',']);
                rest.is_empty() || rest.starts_with(['\r', '\n'])
            }
            Some(Err(cause)) => cause.is_eof(),
            None => false,
        };
        if is_json {
            let error = err!(BAD_COPY_FILE_FORMAT, "the file is JSON, not delimited text");
            return Err(
                error.hint("Save it as CSV or Parquet, or load its lines into a table of one jsonb column.")
            );
        }
        Ok(())
    }

    fn read(&self, delimiter: u8) -> Candidate<'a> {
        let read =
            |dialect| sample::read(self.text, self.is_whole, self.start, dialect, &self.auto_options.null);
        let misquoted = |lines: &[SampleRow<'_>]| lines.iter().any(|line| line.row.misquoted);
        let mut dialect = self.auto_options.dialect(delimiter);
        let mut lines = read(dialect);
        if self.auto_options.escape.is_none() && misquoted(&lines) {
            let escaped = Dialect { escape: BACKSLASH, ..dialect };
            let other = read(escaped);
            if !other.is_empty() && !misquoted(&other) {
                dialect = escaped;
                lines = other;
            }
        }
        if self.auto_options.quote.is_none() && quotes_are_text(&lines) {
            let plain = Dialect { delimiter, quote: NO_QUOTE, escape: NO_QUOTE };
            let other = read(plain);
            // A separator between quotes shows that they do enclose a field.
            if other.iter().map(SampleRow::width).eq(lines.iter().map(SampleRow::width)) {
                dialect = plain;
                lines = other;
            }
        }
        let named = self.table.and_then(|table| header::naming_row(&lines, table));
        let header = named
            .into_iter()
            .chain((0..lines.len()).filter(|&index| header::heads_values(&lines, index)))
            .find(|&index| lines[index].width() > 1 && !lines[index].row.misquoted);
        let rows = &lines[header.unwrap_or(0)..];
        let count = |width: usize| rows.iter().filter(|line| line.width() == width).count();
        let commonest =
            rows.iter().rev().map(SampleRow::width).max_by_key(|&width| count(width) * width.min(4));
        let width = header.map(|index| lines[index].width()).or(commonest).unwrap_or(1);
        Candidate { dialect, header, width, agreeing: count(width), lines }
    }

    /// Chooses the delimiter that gives the most rows the same number of fields.
    fn choose_delimiter(&self) -> Result<Candidate<'a>> {
        // One row with a comma among rows without is text, not a table.
        let is_table = |reading: &Candidate<'_>| {
            reading.width > 1
                && (reading.agreeing > 1
                    || reading.header.is_some()
                    || reading.lines[0].width() == reading.width)
        };
        let mut tables: Vec<_> =
            DELIMITERS.into_iter().map(|delimiter| self.read(delimiter)).filter(is_table).collect();
        let has_header = |reading: &Candidate<'_>| reading.header.is_some();
        if tables.iter().any(has_header) || matches!(self.table, Some([_])) {
            tables.retain(has_header);
        }
        let most = tables.iter().map(|reading| reading.agreeing).max();
        tables.retain(|reading| Some(reading.agreeing) == most);
        let fits = |reading: &Candidate<'_>| {
            self.table.is_some_and(|table| {
                reading.width == table.len() || header::naming_row(&reading.lines, table).is_some()
            })
        };
        if tables.iter().any(fits) {
            tables.retain(fits);
        }
        match tables.as_slice() {
            // A comma that is always part of a number is no separator, and a tab is seldom anything else.
            [first, second, ..]
                if first.dialect.delimiter != b'\t' && !commas_are_in_numbers(first, second) =>
            {
                let [first, second] = [first, second].map(|reading| char::from(reading.dialect.delimiter));
                let error = err!(BAD_COPY_FILE_FORMAT, "the separator could be \"{first}\" or \"{second}\"");
                Err(error.hint(format!("Name it, as in DELIMITER '{first}'.")))
            }
            [] => {
                let reading = self.read(NO_DELIMITER);
                if !matches!(self.table, Some([_])) {
                    refuse_rare_delimiter(&reading.lines)?;
                }
                Ok(reading)
            }
            _ => Ok(tables.swap_remove(0)),
        }
    }
}

/// Whether fields start with a quoted word, as `"Big" Joe` does, and none is enclosed in quotes.
fn quotes_are_text(lines: &[SampleRow<'_>]) -> bool {
    let has_quoted = |line: &&SampleRow<'_>| line.row.cells.iter().any(|cell| cell.quoted);
    let mut quoted = lines.iter().filter(has_quoted).peekable();
    quoted.peek().is_some()
        && quoted.all(|line| {
            let mut cells =
                line.text.split(|c: char| c.is_ascii() && DELIMITERS.contains(&(c as u8))).map(str::trim);
            line.row.misquoted
                && line.next.lines == line.row.line
                && cells.all(|cell| {
                    !cell.starts_with('"') || !cell.ends_with('"') && cell.matches('"').count() % 2 == 0
                })
        })
}

fn commas_are_in_numbers(reading: &Candidate<'_>, rival: &Candidate<'_>) -> bool {
    let mut cells = reading.lines[reading.header.unwrap_or(0)..].iter().flat_map(|line| line.row.filled());
    rival.dialect.delimiter == b',' && cells.all(|text| !text.contains(',') || Kind::of(text) != Kind::Text)
}

/// Fails if a file that seems to have one column splits evenly on one of the `RARE_DELIMITERS`.
fn refuse_rare_delimiter(lines: &[SampleRow<'_>]) -> Result<()> {
    let [first, rows @ ..] = lines else { return Ok(()) };
    for delimiter in RARE_DELIMITERS {
        let parts = |line: &SampleRow<'_>| -> Vec<Kind> {
            line.text.split(delimiter).filter(|part| !part.is_empty()).map(Kind::of).collect()
        };
        let width = parts(first).len();
        let is_row = |line: &SampleRow<'_>| {
            let kinds = parts(line);
            let has_value =
                delimiter != ' ' && delimiter != ':' || kinds.iter().any(|kind| *kind != Kind::Text);
            kinds.len() == width && has_value && line.values == 0 && !line.row.cells[0].quoted
        };
        if width > 1 && most(rows, is_row) {
            let shown = delimiter.escape_debug();
            let error =
                err!(BAD_COPY_FILE_FORMAT, "the file could have one column, or the separator \"{shown}\"");
            return Err(error
                .hint("Name the separator with DELIMITER. DELIMITER 'none' reads each line as one value."));
        }
    }
    Ok(())
}

fn refuse_binary(lines: &[SampleRow<'_>]) -> Result<()> {
    let Some(line) = lines.iter().find(|line| line.row.filled().any(|text| text.contains('\0'))) else {
        return Ok(());
    };
    let error = err!(CHARACTER_NOT_IN_REPERTOIRE, "line {} has a zero byte inside a field", line.row.line);
    Err(error.hint("The file is binary, or has another ENCODING. Save UTF-32 as UTF-8."))
}

/// Refuses rows in which all text is between apostrophes, which may or may not be part of it.
fn refuse_single_quotes(lines: &[SampleRow<'_>]) -> Result<()> {
    let is_wrapped = |line: &SampleRow<'_>| {
        let wrapped = |word: &str| word.len() > 1 && word.starts_with('\'') && word.ends_with('\'');
        line.words().next().is_some()
            && line.words().all(|(_, word)| wrapped(word))
            && !line.text.contains('"')
    };
    if lines.iter().filter(|line| is_wrapped(line)).count() * 2 < lines.len() {
        return Ok(());
    }
    let error = err!(BAD_COPY_FILE_FORMAT, "the apostrophes around the fields could be quotes or plain text");
    Err(error.hint("Name the character that encloses a field with QUOTE, or give QUOTE 'none'."))
}
