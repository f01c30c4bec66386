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
mod evidence;
mod header;
mod layout;
mod load;
mod propose;
mod sample;
mod sheet;
mod spelling;
mod survey;
mod totals;

use encoding_rs::Encoding;
use seine_types::{Cancel, Result, Type, err};

pub(super) use load::load;
pub use propose::Proposal;
pub(super) use propose::propose;

use crate::io::{Input, file_type};
use crate::options::{AutoOptions, DateOrder, DecimalMark, NO_DELIMITER};
use evidence::{DATE_ORDERS, DECIMAL_MARKS};
use layout::Layout;
use sample::{Line, Position};
use sheet::{BACKSLASH, Cell, Piece, Pieces, Punctuation, Row};
use survey::Survey;

/// The layout is worked out from this much text.
const SAMPLE_BYTES: usize = 1 << 20;
impl AutoOptions {
    fn punctuation(&self, delimiter: u8) -> Punctuation {
        let quote = self.quote.unwrap_or(b'"');
        Punctuation { delimiter, quote, escape: self.escape.unwrap_or(quote) }
    }
}

/// A file whose encoding and layout are known.
struct Sheet<'a> {
    input: &'a Input,
    hints: &'a AutoOptions,
    encoding: &'static Encoding,
    /// An example, if the encoding is a guess.
    decoded_line: Option<String>,
    layout: Layout,
    is_for_new_table: bool,
}

impl<'a> Sheet<'a> {
    /// Reads the whole file. `table` has the columns to fill, if the table of that `name` exists.
    fn examine(
        input: &'a Input,
        hints: &'a AutoOptions,
        table: Option<&[(String, Type)]>,
        name: &str,
        threads: usize,
        cancel: &Cancel,
    ) -> Result<(Self, Survey)> {
        let start = input.blocks()?()?.unwrap_or_default();
        if hints.delimiter.is_none() {
            file_type::refuse_documents(&start)?;
        }
        let (encoding, decoded_line) = match hints.encoding {
            Some(named) => (named, None),
            None => file_type::refuse_zero_bytes(&start).and_then(|()| encoding::find(input))?,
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
        let evidence = &survey.columns[position];
        let name = &self.layout.names[position];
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
