//! `FORMAT auto`: tables as people, spreadsheets and reporting tools save them.
//!
//! ```text
//! encoding (whole file) -> layout (first rows) -> survey (every cell) -> spellings -> load
//! ```
//!
//! The file is read to its end before any row is loaded, so no spelling rests on a sample that a later row
//! contradicts. Two rules hold throughout:
//!
//! - Every line that is not blank is loaded, or is quoted in a notice with the evidence that it is no data.
//! - Where two readings are plausible, the error names the cause and the option that settles it.

mod encoding;
mod header;
mod layout;
mod load;
mod propose;
mod sample;
mod sheet;
mod spelling;
mod survey;
mod totals;

use std::collections::VecDeque;
use std::ops::ControlFlow;

use encoding_rs::Encoding;
use seine_storage::types::Type;
use seine_storage::{Cancel, Result, bail, err};

pub(super) use encoding::is_utf16;
pub(super) use load::load;
pub(crate) use propose::Proposal;
pub(super) use propose::propose;
pub(super) use sheet::{NO_DELIMITER, NO_QUOTE};
pub(super) use spelling::{DateOrder, DecimalMark};

use super::batch::Fault;
use super::file_type;
use super::files::Input;
use super::ordered::in_order;
use layout::Layout;
use sample::{Line, Position};
use sheet::{BACKSLASH, Cell, Piece, Pieces, Punctuation, Row, Rows};
use spelling::Kind;
use survey::{DATE_ORDERS, DECIMAL_MARKS, Evidence, Example};

/// The layout is worked out from this much text.
const SAMPLE_BYTES: usize = 1 << 20;
/// The most rows that FOOTER leaves out, all of which are quoted.
pub(super) const MAX_FOOTER_ROWS: usize = 100;

/// What the statement's options settle.
#[derive(Clone, Debug)]
pub(super) struct Hints {
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) delimiter: Option<u8>,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    /// A spelling of NULL, besides the empty cell.
    pub(super) null: String,
    pub(super) header: Option<bool>,
    /// Lines above the header, or above the data if there is none.
    pub(super) skip: Option<u64>,
    /// How many of the last rows are no data.
    pub(super) footer: Option<usize>,
    pub(super) decimal: Option<DecimalMark>,
    pub(super) date_order: Option<DateOrder>,
}

impl Hints {
    fn punctuation(&self, delimiter: u8) -> Punctuation {
        let quote = self.quote.unwrap_or(b'"');
        Punctuation { delimiter, quote, escape: self.escape.unwrap_or(quote) }
    }
}

/// A file whose encoding and layout are known.
struct Sheet<'a> {
    input: &'a Input,
    hints: &'a Hints,
    encoding: &'static Encoding,
    /// An example, if the encoding is a guess.
    decoded_line: Option<String>,
    layout: Layout,
    is_for_new_table: bool,
}

/// What the rows of a piece, or of all pieces, hold.
#[derive(Default)]
struct Survey {
    columns: Vec<Evidence>,
    lines: u64,
    blank_rows: u64,
    /// The rows that repeat the header, as where files were joined, and the first of them.
    repeated_headers: u64,
    repeated_header: Example,
    /// The last rows of data, and the rows that FOOTER leaves out.
    tail: Excerpt,
    footer: Excerpt,
    fault: Option<Fault>,
}

#[derive(Default)]
struct Excerpt {
    text: String,
    lines_before: u64,
}

impl<'a> Sheet<'a> {
    /// Reads the whole file. `table` has the columns to fill, if the table of that `name` exists.
    fn examine(
        input: &'a Input,
        hints: &'a Hints,
        table: Option<&[(String, Type)]>,
        name: &str,
        threads: usize,
        cancel: &Cancel,
    ) -> Result<(Self, Survey)> {
        if hints.delimiter.is_none() {
            file_type::refuse_documents(&input.blocks()?()?.unwrap_or_default())?;
        }
        let (encoding, decoded_line) = match hints.encoding {
            Some(named) => (named, None),
            None => encoding::find(input)?,
        };
        let layout = {
            let mut pieces = Pieces::new(input, encoding)?;
            let (text, is_whole) = pieces.peek(SAMPLE_BYTES)?;
            Layout::find(text, is_whole, hints, table)?
        };
        let mut sheet =
            Self { input, hints, encoding, decoded_line, layout, is_for_new_table: table.is_none() };
        let survey = match sheet.survey(name, threads, cancel) {
            // The first quote behind a backslash may come after the rows that gave the layout.
            Err(error) if sheet::is_misquoted(&error) && hints.escape.is_none() => {
                sheet.layout.punctuation.escape = BACKSLASH;
                sheet.survey(name, threads, cancel).map_err(|_| error)?
            }
            survey => survey?,
        };
        if hints.footer != Some(0) {
            let tail = sheet.lines(&survey.tail.text, survey.tail.lines_before);
            let mut head = sheet.lines(&sheet.layout.head, sheet.layout.data.lines);
            head.retain(|line| tail.last().is_some_and(|last| line.row.line <= last.row.line));
            totals::check(&head, &tail, &survey.columns, hints.footer.is_some())?;
        }
        Ok((sheet, survey))
    }

    fn lines<'t>(&self, text: &'t str, lines_before: u64) -> Vec<Line<'t>> {
        let start = Position { bytes: 0, lines: lines_before };
        sample::read(text, true, start, self.layout.punctuation, &self.hints.null)
    }

    /// The rows below the header.
    fn pieces(&self) -> Result<impl FnMut() -> Result<Option<Piece>>> {
        let mut pieces = Pieces::new(self.input, self.encoding)?;
        pieces.peek(self.layout.data.bytes)?;
        pieces.take(self.layout.data.bytes);
        Ok(move || pieces.next(self.layout.punctuation))
    }

    /// A piece's rows of data, and its footer.
    fn split_footer<'t>(&self, piece: &'t Piece) -> Result<(&'t str, &'t str)> {
        let Some(rows) = self.hints.footer.filter(|&rows| rows > 0 && piece.is_last) else {
            return Ok((&piece.text, ""));
        };
        match self.last_rows(&piece.text, rows) {
            starts if starts.len() == rows => Ok(piece.text.split_at(starts[0].bytes)),
            _ => bail!(
                BAD_COPY_FILE_FORMAT,
                "the end of the file has fewer than the {rows} rows of its footer"
            ),
        }
    }

    /// Where each of the last rows that are not blank starts.
    fn last_rows(&self, text: &str, count: usize) -> VecDeque<Position> {
        let mut rows = Rows::new(text, self.layout.punctuation);
        let mut row = Row::default();
        let mut starts = VecDeque::new();
        while rows.read(&mut row) {
            if !row.is_blank() {
                starts.push_back(Position { bytes: row.start, lines: row.line - 1 });
                starts.drain(..starts.len().saturating_sub(count));
            }
        }
        starts
    }

    /// In a file of one column, a heading is as likely to recur as a value.
    fn repeats_header(&self, row: &Row<'_>) -> bool {
        let headings = &self.layout.headings;
        // Each of the joined files may have had a byte-order mark.
        let is_heading =
            |(cell, heading): (&Cell<'_>, &String)| cell.text.trim_start_matches('\u{feff}') == heading;
        self.layout.header.is_some()
            && self.layout.least_cells > 1
            && row.cells.len() == headings.len()
            && row.cells.iter().zip(headings).all(is_heading)
    }

    /// A quoted empty cell is an empty string, unless its writer quotes every cell.
    fn value<'r>(&self, row: &'r Row<'_>, position: usize) -> Option<&'r str> {
        let Cell { text, quoted } = row.cells.get(position)?;
        let could_be_null = text.is_empty() || *text == self.hints.null;
        let is_null = could_be_null && (!quoted || row.cells.iter().all(|cell| cell.quoted));
        (!is_null).then_some(&**text)
    }

    fn check_shape(&self, row: &Row<'_>) -> Result<()> {
        if row.misquoted {
            return Err(sheet::misquoted());
        }
        let (found, width) = (row.cells.len(), self.layout.headings.len());
        if found >= self.layout.least_cells && row.cells.iter().skip(width).all(|cell| cell.text.is_empty()) {
            return Ok(());
        }
        let hint = "A value that holds the separator needs quotes. DELIMITER names the separator, or 'none'; \
            SKIP leaves out a number of lines above the table, and FOOTER a number of rows below it.";
        Err(err!(BAD_COPY_FILE_FORMAT, "the row has {found} fields instead of {width}").hint(hint))
    }

    /// Refuses a row of several lines if, with its quotes read as ditto or inch marks, each would be a row.
    fn check_line_breaks(&self, text: &str) -> Result<()> {
        let plain = Punctuation { quote: NO_QUOTE, escape: NO_QUOTE, ..self.layout.punctuation };
        let lines = sample::read(text, true, Position::default(), plain, &self.hints.null);
        let [first, .., last] = &lines[..] else { return Ok(()) };
        let has_lone_quote = |line: &Line<'_>| line.row.filled().any(|text| text == "\"");
        let clashes = |line: &Line<'_>| {
            let is_value = |line: &Line<'_>, column| line.kind(column).map(|kind| kind != Kind::Text);
            (0..line.width()).any(|column| {
                is_value(line, column).zip(is_value(first, column)).is_some_and(|(a, b)| a != b)
            })
        };
        let are_alike = lines.iter().all(|line| line.values > 0 && !clashes(line));
        if lines.iter().any(|line| line.width() != self.layout.headings.len())
            || !(are_alike || has_lone_quote(first) && has_lone_quote(last))
        {
            return Ok(());
        }
        let error = err!(
            BAD_COPY_FILE_FORMAT,
            "a quote may be plain text, or may join {} lines into one row",
            lines.len()
        );
        Err(error.hint("QUOTE 'none' reads each line as a row, and QUOTE '\"' joins them."))
    }

    /// Looks at every cell, and at the shape of every row.
    fn survey(&self, table: &str, threads: usize, cancel: &Cancel) -> Result<Survey> {
        let mut all = Survey { lines: self.layout.data.lines, ..self.empty_survey() };
        let take = |later: Result<Survey>| {
            cancel.check()?;
            let later = later?;
            if let Some(fault) = later.fault {
                return Err(fault.located(table, all.lines));
            }
            for (evidence, later) in all.columns.iter_mut().zip(later.columns) {
                evidence.merge(later, all.lines);
            }
            all.repeated_header.merge(later.repeated_header, all.lines);
            all.repeated_headers += later.repeated_headers;
            all.blank_rows += later.blank_rows;
            all.tail = Excerpt { lines_before: all.lines + later.tail.lines_before, ..later.tail };
            all.lines += later.lines;
            all.footer = Excerpt { lines_before: all.lines, ..later.footer };
            Ok(ControlFlow::Continue(()))
        };
        in_order(threads, self.pieces()?, |piece| self.survey_piece(&piece), take)?;
        Ok(all)
    }

    fn empty_survey(&self) -> Survey {
        let columns = vec![Evidence::new(self.is_for_new_table); self.layout.headings.len()];
        Survey { columns, ..Survey::default() }
    }

    fn survey_piece(&self, piece: &Piece) -> Result<Survey> {
        let (data, footer) = self.split_footer(piece)?;
        let mut rows = Rows::new(data, self.layout.punctuation);
        let mut row = Row::default();
        let mut survey = self.empty_survey();
        while rows.read(&mut row) {
            let text = &data[row.start..row.end];
            if row.is_blank() {
                survey.blank_rows += 1;
                continue;
            }
            if self.repeats_header(&row) {
                survey.repeated_headers += 1;
                survey.repeated_header.offer(row.line, text);
                continue;
            }
            let mut checked = self.check_shape(&row);
            if rows.lines > row.line && self.hints.quote.is_none() {
                checked = checked.and_then(|()| self.check_line_breaks(text));
            }
            if let Err(error) = checked {
                return Ok(Survey {
                    fault: Some(Fault::in_record(error, row.line, text.as_bytes())),
                    ..survey
                });
            }
            for (position, evidence) in survey.columns.iter_mut().enumerate() {
                if let Some(text) = self.value(&row, position).map(str::trim).filter(|text| !text.is_empty())
                {
                    evidence.observe(text, row.line);
                }
            }
        }
        if piece.is_last {
            let start = self.last_rows(data, totals::TAIL_ROWS).front().copied().unwrap_or_default();
            survey.tail = Excerpt { text: data[start.bytes..].to_owned(), lines_before: start.lines };
            survey.footer.text = footer.to_owned();
        }
        Ok(Survey { lines: rows.lines, ..survey })
    }

    /// The decimal mark of one of the columns of `numbers`. Its own cells decide, else the others'.
    fn decimal_mark(
        &self,
        survey: &Survey,
        position: usize,
        numbers: &[usize],
        whole: bool,
    ) -> Result<DecimalMark> {
        if let Some(mark) = self.hints.decimal {
            return Ok(mark);
        }
        let proven = |position: usize| survey.columns[position].mark.proven(&self.layout.names[position]);
        if let Some(reading) =
            agreed(proven(position)?, numbers.iter().filter_map(|&other| proven(other).ok()?))
        {
            return Ok(DECIMAL_MARKS[reading]);
        }
        let choice = &survey.columns[position].mark;
        // Where commas part the fields, `1.234` is what it is in SQL; an integer has no decimals.
        let comma_file = matches!(self.layout.punctuation.delimiter, b',' | NO_DELIMITER);
        match (choice.doubt.contains(','), whole) {
            (true, true) => Ok(DecimalMark::Point),
            (false, _) if comma_file => Ok(DecimalMark::Point),
            _ => match choice
                .ambiguity(&self.layout.names[position], "its mark could part decimals or thousands")
            {
                Some(error) => Err(error.hint("Name the decimal mark, with DECIMAL '.' or DECIMAL ','.")),
                None => Ok(DecimalMark::Point),
            },
        }
    }

    /// The order of day and month in one of the columns of `dates`, if any cell needs one.
    fn date_order(&self, survey: &Survey, position: usize, dates: &[usize]) -> Result<Option<DateOrder>> {
        const HINT: &str = "Name the order, with DATE_ORDER 'dmy', 'mdy' or 'ymd'.";
        if self.hints.date_order.is_some() {
            return Ok(self.hints.date_order);
        }
        let (evidence, name) = (&survey.columns[position], &self.layout.names[position]);
        if let Some(example) = evidence.short_year.describe() {
            let error = err!(
                BAD_COPY_FILE_FORMAT,
                "{example} in column \"{name}\" is ambiguous: its year has two digits"
            );
            return Err(error.hint(HINT));
        }
        let proven = |position: usize| survey.columns[position].order.proven(&self.layout.names[position]);
        if let Some(reading) =
            agreed(proven(position)?, dates.iter().filter_map(|&other| proven(other).ok()?))
        {
            return Ok(Some(DATE_ORDERS[reading]));
        }
        match evidence.order.ambiguity(name, "the day or the month could come first") {
            // Wherever dates are written with dots, the day comes first.
            Some(_) if !evidence.undotted => Ok(Some(DateOrder::Dmy)),
            Some(error) => Err(error.hint(HINT)),
            None => Ok(None),
        }
    }

    /// The positions of the columns that have a heading or a value. Without a header, an empty column
    /// between others keeps its place too.
    fn present(&self, survey: &Survey) -> Vec<usize> {
        let is_present = |&position: &usize| {
            !self.layout.headings[position].is_empty() || !survey.columns[position].is_empty()
        };
        let mut present = (0..self.layout.headings.len()).filter(is_present);
        match self.layout.header {
            Some(_) => present.collect(),
            None => (0..=present.next_back().unwrap_or(0)).collect(),
        }
    }
}

/// A column's own reading, or else the one on which the others agree.
fn agreed(own: Option<usize>, mut others: impl Iterator<Item = usize>) -> Option<usize> {
    own.or_else(|| others.next().filter(|&first| others.all(|other| other == first)))
}
