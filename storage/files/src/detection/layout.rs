//! Finds the table in a file from its first rows: its punctuation, where it starts, and its header.

use seine_types::{Result, Type, bail, err};
use serde_json::Value;

use super::header;
use super::sample::{self, Line, Position, SAMPLE_ROWS, most, quoted};
use super::sheet::{BACKSLASH, Punctuation, Rows, misquoted};
use super::spelling::Kind;
use crate::batches::matching::column_names;
use crate::options::{AutoOptions, NO_DELIMITER, NO_QUOTE};

const DELIMITERS: [u8; 4] = *b"\t;|,";
/// These occur in values too often to be taken for the separator unasked.
const RARE_DELIMITERS: [char; 6] = [' ', ':', '^', '~', '\x01', '\x1f'];
/// Of the lines that SKIP leaves out, this many are quoted.
const MAX_QUOTED_SKIPS: usize = 50;

pub(super) struct Layout {
    pub(super) punctuation: Punctuation,
    /// One for each column: from the header, else `column1` and so on.
    pub(super) names: Vec<String>,
    /// The header's own text for each column, which may be empty.
    pub(super) headings: Vec<String>,
    /// The header's line number and text, for a message.
    pub(super) header: Option<String>,
    /// A row may leave out the separators of the unnamed columns at its end.
    pub(super) least_cells: usize,
    /// Where the first row of data starts.
    pub(super) data: Position,
    /// The first rows of data.
    pub(super) head: String,
    /// Each line above the data, quoted, with the evidence that it is no data.
    pub(super) left_out: Vec<String>,
}

/// The first rows, as one delimiter reads them.
struct Reading<'a> {
    punctuation: Punctuation,
    lines: Vec<Line<'a>>,
    /// The first row of several fields that is clearly a header.
    header: Option<usize>,
    /// The number of fields in the header, or else in most rows.
    width: usize,
    /// How many rows have it.
    agreeing: usize,
}

/// The start of a file, and what is known of it.
struct Sample<'a> {
    text: &'a str,
    is_whole: bool,
    /// Past the lines that are to be skipped.
    start: Position,
    hints: &'a AutoOptions,
    table: Option<&'a [(String, Type)]>,
}

impl Layout {
    /// `text` is the start of the file, or all of it. `table` has the columns to fill, if it exists.
    pub(super) fn find(
        text: &str,
        is_whole: bool,
        hints: &AutoOptions,
        table: Option<&[(String, Type)]>,
    ) -> Result<Self> {
        let mut sample = Sample { text, is_whole, start: Position::default(), hints, table };
        let stated = stated_delimiter(text);
        let mut left_out = sample.skip(stated.is_some());
        let Reading { punctuation, lines, .. } = match hints.delimiter.or(stated) {
            Some(delimiter) => sample.read(delimiter),
            None => sample.refuse_json().and_then(|()| sample.choose_delimiter())?,
        };
        let Some(last) = lines.last() else {
            let problem = if is_whole { "the file is empty" } else { "the file's first row is too long" };
            bail!(BAD_COPY_FILE_FORMAT, "{problem}");
        };
        refuse_binary(&lines)?;
        if hints.quote.is_none() {
            refuse_single_quotes(&lines)?;
        }
        let start = header::find(above_notes(&lines, is_whole, hints), hints, table)?;
        left_out.extend(start.left_out);
        let first = &lines[start.index];
        // A quote that swallows lines would take rows of data out of sight.
        let swallows = |line: &&Line<'_>| line.row.misquoted && line.next.lines > line.row.line;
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
            punctuation,
            names: column_names(&headings),
            headings,
            header: start.is_header.then(|| first.quoted()),
            least_cells: if start.is_header { first.extent } else { first.width() },
            data,
            head: text[data.bytes..last.next.bytes].to_owned(),
            left_out,
        })
    }
}

/// The lines without any footer, so that notes which outnumber a short table's rows do not pass for it.
fn above_notes<'l, 'a>(lines: &'l [Line<'a>], is_whole: bool, hints: &AutoOptions) -> &'l [Line<'a>] {
    let end = match hints.footer {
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
        let asked = self.hints.skip.unwrap_or(0);
        let mut reader = Rows::new(self.text, self.hints.punctuation(NO_DELIMITER));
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

    fn read(&self, delimiter: u8) -> Reading<'a> {
        let read =
            |punctuation| sample::read(self.text, self.is_whole, self.start, punctuation, &self.hints.null);
        let misquoted = |lines: &[Line<'_>]| lines.iter().any(|line| line.row.misquoted);
        let mut punctuation = self.hints.punctuation(delimiter);
        let mut lines = read(punctuation);
        if self.hints.escape.is_none() && misquoted(&lines) {
            let escaped = Punctuation { escape: BACKSLASH, ..punctuation };
            let other = read(escaped);
            if !other.is_empty() && !misquoted(&other) {
                punctuation = escaped;
                lines = other;
            }
        }
        if self.hints.quote.is_none() && quotes_are_text(&lines) {
            let plain = Punctuation { delimiter, quote: NO_QUOTE, escape: NO_QUOTE };
            let other = read(plain);
            // A separator between quotes shows that they do enclose a field.
            if other.iter().map(Line::width).eq(lines.iter().map(Line::width)) {
                punctuation = plain;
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
        let commonest = rows.iter().rev().map(Line::width).max_by_key(|&width| count(width) * width.min(4));
        let width = header.map(|index| lines[index].width()).or(commonest).unwrap_or(1);
        Reading { punctuation, header, width, agreeing: count(width), lines }
    }

    /// Takes the delimiter under which most rows have one width.
    fn choose_delimiter(&self) -> Result<Reading<'a>> {
        // One row with a comma among rows without is text, not a table.
        let is_table = |reading: &Reading<'_>| {
            reading.width > 1
                && (reading.agreeing > 1
                    || reading.header.is_some()
                    || reading.lines[0].width() == reading.width)
        };
        let mut tables: Vec<_> =
            DELIMITERS.into_iter().map(|delimiter| self.read(delimiter)).filter(is_table).collect();
        let has_header = |reading: &Reading<'_>| reading.header.is_some();
        if tables.iter().any(has_header) || matches!(self.table, Some([_])) {
            tables.retain(has_header);
        }
        let most = tables.iter().map(|reading| reading.agreeing).max();
        tables.retain(|reading| Some(reading.agreeing) == most);
        let fits = |reading: &Reading<'_>| {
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
                if first.punctuation.delimiter != b'\t' && !commas_are_in_numbers(first, second) =>
            {
                let [first, second] =
                    [first, second].map(|reading| char::from(reading.punctuation.delimiter));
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
fn quotes_are_text(lines: &[Line<'_>]) -> bool {
    let has_quoted = |line: &&Line<'_>| line.row.cells.iter().any(|cell| cell.quoted);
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

fn commas_are_in_numbers(reading: &Reading<'_>, rival: &Reading<'_>) -> bool {
    let mut cells = reading.lines[reading.header.unwrap_or(0)..].iter().flat_map(|line| line.row.filled());
    rival.punctuation.delimiter == b','
        && cells.all(|text| !text.contains(',') || Kind::of(text) != Kind::Text)
}

/// Refuses to read as one column the lines that another character parts evenly, into values among others.
fn refuse_rare_delimiter(lines: &[Line<'_>]) -> Result<()> {
    let [first, rows @ ..] = lines else { return Ok(()) };
    for delimiter in RARE_DELIMITERS {
        let parts = |line: &Line<'_>| -> Vec<Kind> {
            line.text.split(delimiter).filter(|part| !part.is_empty()).map(Kind::of).collect()
        };
        let width = parts(first).len();
        let is_row = |line: &Line<'_>| {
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

fn refuse_binary(lines: &[Line<'_>]) -> Result<()> {
    let Some(line) = lines.iter().find(|line| line.row.filled().any(|text| text.contains('\0'))) else {
        return Ok(());
    };
    let error = err!(CHARACTER_NOT_IN_REPERTOIRE, "line {} has a zero byte inside a field", line.row.line);
    Err(error.hint("The file is binary, or has another ENCODING. Save UTF-32 as UTF-8."))
}

/// Refuses rows in which all text is between apostrophes, which may or may not be part of it.
fn refuse_single_quotes(lines: &[Line<'_>]) -> Result<()> {
    let is_wrapped = |line: &Line<'_>| {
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
