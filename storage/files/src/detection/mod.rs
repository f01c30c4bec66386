//! `FORMAT auto`: a CSV sniffer, for tables as people, spreadsheets and reporting tools save them.
//!
//! ```text
//! encoding (whole file) -> layout (first rows) -> profile (every cell) -> value formats -> load
//! ```
//!
//! The whole file is profiled before any row is loaded, so that no choice of number or date format rests on a
//! sample that a later row contradicts. Two rules hold throughout:
//!
//! - Every line that is not blank is loaded, or is quoted in a notice with the evidence that it is no data.
//! - Where two readings are plausible, the error names the cause and the option that settles it.

mod column_profile;
mod encoding;
mod header;
mod infer;
mod layout;
mod load;
mod profile;
mod rows;
mod sample;
mod totals;
mod values;

use encoding_rs::Encoding;
use seine_types::{Cancel, Result, Type, err};

pub use infer::InferredSchema;
pub(super) use infer::infer_schema;
pub(super) use load::load;

use crate::io::{InputFile, file_type};
use crate::options::{AutoOptions, DateOrder, DecimalMark, NO_DELIMITER};
use column_profile::{DATE_ORDERS, DECIMAL_MARKS};
use layout::Layout;
use profile::FileProfile;
use rows::{BACKSLASH, Cell, Dialect, Row, TextChunk, TextChunks};
use sample::{Position, SampleRow};

/// The layout is worked out from this much text.
const SAMPLE_BYTES: usize = 1 << 20;
impl AutoOptions {
    fn dialect(&self, delimiter: u8) -> Dialect {
        let quote = self.quote.unwrap_or(b'"');
        Dialect { delimiter, quote, escape: self.escape.unwrap_or(quote) }
    }
}

/// A file whose encoding and layout are known.
struct DetectedFile<'a> {
    input: &'a InputFile,
    auto_options: &'a AutoOptions,
    encoding: &'static Encoding,
    /// An example, if the encoding is a guess.
    decoded_line: Option<String>,
    layout: Layout,
    is_for_new_table: bool,
}

impl<'a> DetectedFile<'a> {
    /// Reads the whole file. `table` has the columns to fill, if the table of that `name` exists.
    fn examine(
        input: &'a InputFile,
        auto_options: &'a AutoOptions,
        table: Option<&[(String, Type)]>,
        name: &str,
        threads: usize,
        cancel: &Cancel,
    ) -> Result<(Self, FileProfile)> {
        let start = input.blocks()?()?.unwrap_or_default();
        if auto_options.delimiter.is_none() {
            file_type::reject_documents(&start)?;
        }
        let (encoding, decoded_line) = match auto_options.encoding {
            Some(named) => (named, None),
            None => file_type::reject_zero_bytes(&start).and_then(|()| encoding::find(input))?,
        };
        let layout = {
            let mut chunks = TextChunks::new(input, encoding)?;
            let (text, is_whole) = chunks.peek(SAMPLE_BYTES)?;
            Layout::find(text, is_whole, auto_options, table)?
        };
        let mut file =
            Self { input, auto_options, encoding, decoded_line, layout, is_for_new_table: table.is_none() };
        let profile = match file.profile(name, threads, cancel) {
            // The first quote behind a backslash may come after the rows that gave the layout.
            Err(error) if rows::is_misquoted(&error) && auto_options.escape.is_none() => {
                file.layout.dialect.escape = BACKSLASH;
                file.profile(name, threads, cancel).map_err(|_| error)?
            }
            profile => profile?,
        };
        if auto_options.footer != Some(0) {
            let tail = file.lines(&profile.tail.text, profile.tail.lines_before);
            let mut head = file.lines(&file.layout.head, file.layout.data.lines);
            head.retain(|line| tail.last().is_some_and(|last| line.row.line <= last.row.line));
            totals::check(&head, &tail, &profile.columns, auto_options.footer.is_some())?;
        }
        Ok((file, profile))
    }

    fn lines<'t>(&self, text: &'t str, lines_before: u64) -> Vec<SampleRow<'t>> {
        let start = Position { bytes: 0, lines: lines_before };
        sample::read(text, true, start, self.layout.dialect, &self.auto_options.null)
    }

    /// The rows below the header.
    fn chunks(&self) -> Result<impl FnMut() -> Result<Option<TextChunk>>> {
        let mut chunks = TextChunks::new(self.input, self.encoding)?;
        chunks.peek(self.layout.data.bytes)?;
        chunks.take(self.layout.data.bytes);
        Ok(move || chunks.next(self.layout.dialect))
    }

    /// In a file of one column, a heading is as likely to recur as a value.
    fn repeats_header(&self, row: &Row<'_>) -> bool {
        let headings = &self.layout.headings;
        // Each of the joined files may have had a byte-order mark.
        let is_heading =
            |(cell, heading): (&Cell<'_>, &String)| cell.text.trim_start_matches('\u{feff}') == heading;
        self.layout.header.is_some()
            && self.layout.min_cells > 1
            && row.cells.len() == headings.len()
            && row.cells.iter().zip(headings).all(is_heading)
    }

    /// A quoted empty cell is an empty string, unless its writer quotes every cell.
    fn value<'r>(&self, row: &'r Row<'_>, position: usize) -> Option<&'r str> {
        let Cell { text, quoted } = row.cells.get(position)?;
        let could_be_null = text.is_empty() || *text == self.auto_options.null;
        let is_null = could_be_null && (!quoted || row.cells.iter().all(|cell| cell.quoted));
        (!is_null).then_some(&**text)
    }

    /// The decimal mark of the column at `position`. Its own cells decide, or else those of the other columns
    /// in `numbers`.
    fn decimal_mark(
        &self,
        profile: &FileProfile,
        position: usize,
        numbers: &[usize],
        whole: bool,
    ) -> Result<DecimalMark> {
        if let Some(mark) = self.auto_options.decimal {
            return Ok(mark);
        }
        let proven = |position: usize| profile.columns[position].mark.proven(&self.layout.names[position]);
        if let Some(reading) =
            agreed(proven(position)?, numbers.iter().filter_map(|&other| proven(other).ok()?))
        {
            return Ok(DECIMAL_MARKS[reading]);
        }
        let choice = &profile.columns[position].mark;
        // In a comma-separated file, `1.234` has a decimal point. In an integer column, a comma separates
        // thousands.
        let comma_file = matches!(self.layout.dialect.delimiter, b',' | NO_DELIMITER);
        match (choice.ambiguous.contains(','), whole) {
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
    fn date_order(
        &self,
        profile: &FileProfile,
        position: usize,
        dates: &[usize],
    ) -> Result<Option<DateOrder>> {
        const HINT: &str = "Name the order, with DATE_ORDER 'dmy', 'mdy' or 'ymd'.";
        if self.auto_options.date_order.is_some() {
            return Ok(self.auto_options.date_order);
        }
        let evidence = &profile.columns[position];
        let name = &self.layout.names[position];
        if let Some(example) = evidence.short_year.describe() {
            let error = err!(
                BAD_COPY_FILE_FORMAT,
                "{example} in column \"{name}\" is ambiguous: its year has two digits"
            );
            return Err(error.hint(HINT));
        }
        let proven = |position: usize| profile.columns[position].order.proven(&self.layout.names[position]);
        if let Some(reading) =
            agreed(proven(position)?, dates.iter().filter_map(|&other| proven(other).ok()?))
        {
            return Ok(Some(DATE_ORDERS[reading]));
        }
        match evidence.order.ambiguity(name, "the day or the month could come first") {
            // Wherever dates are written with dots, the day comes first.
            Some(_) if !evidence.has_undotted_date => Ok(Some(DateOrder::Dmy)),
            Some(error) => Err(error.hint(HINT)),
            None => Ok(None),
        }
    }

    /// The positions of the columns that have a heading or a value. Without a header, an empty column
    /// between others keeps its place too.
    fn present(&self, profile: &FileProfile) -> Vec<usize> {
        let is_present = |&position: &usize| {
            !self.layout.headings[position].is_empty() || !profile.columns[position].is_empty()
        };
        let mut present = (0..self.layout.headings.len()).filter(is_present);
        match self.layout.header {
            Some(_) => present.collect(),
            None => (0..=present.next_back().unwrap_or(0)).collect(),
        }
    }
}

/// A column's own proven alternative, or else the one on which the other columns agree.
fn agreed(own: Option<usize>, mut others: impl Iterator<Item = usize>) -> Option<usize> {
    own.or_else(|| others.next().filter(|&first| others.all(|other| other == first)))
}
