//! The pass over the whole file before any row is loaded: it checks each row's shape, gathers the evidence
//! of each cell, and finds where the data ends.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use seine_types::{Cancel, Result, bail, err};

use super::evidence::{Evidence, Example};
use super::sample::{self, Line, Position};
use super::sheet::{self, Piece, Punctuation, Row, Rows};
use super::spelling::Kind;
use super::{Sheet, totals};
use crate::batches::builder::Fault;
use crate::batches::ordered::in_order;
use crate::options::NO_QUOTE;

/// What the rows of a piece, or of all pieces, hold.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) columns: Vec<Evidence>,
    lines: u64,
    pub(super) blank_rows: u64,
    /// The rows that repeat the header, as where files were joined, and the first of them.
    pub(super) repeated_headers: u64,
    pub(super) repeated_header: Example,
    /// The last rows of data, and those below them, which are left out.
    pub(super) tail: Excerpt,
    pub(super) footer: Excerpt,
    /// The length of the last piece without its footer.
    pub(super) last_piece_bytes: usize,
    fault: Option<Fault>,
}

#[derive(Default)]
pub(super) struct Excerpt {
    pub(super) text: String,
    pub(super) lines_before: u64,
}

impl Sheet<'_> {
    fn check_shape(&self, row: &Row<'_>) -> Result<()> {
        if row.misquoted {
            return Err(sheet::misquoted());
        }
        let found = row.cells.len();
        let width = self.layout.headings.len();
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
    pub(super) fn survey(&self, table: &str, threads: usize, cancel: &Cancel) -> Result<Survey> {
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
            all.last_piece_bytes = later.last_piece_bytes;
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

    /// The length of a piece without the rows that FOOTER leaves out.
    fn before_footer(&self, piece: &Piece) -> Result<usize> {
        let Some(count) = self.hints.footer.filter(|&count| count > 0 && piece.is_last) else {
            return Ok(piece.text.len());
        };
        let mut rows = Rows::new(&piece.text, self.layout.punctuation);
        let mut row = Row::default();
        let mut starts = VecDeque::new();
        while rows.read(&mut row) {
            if !row.is_blank() {
                keep_last(&mut starts, row.start, count);
            }
        }
        if starts.len() < count {
            bail!(BAD_COPY_FILE_FORMAT, "the end of the file has fewer than the {count} rows of its footer");
        }
        Ok(starts[0])
    }

    fn survey_piece(&self, piece: &Piece) -> Result<Survey> {
        let mut data = &piece.text[..self.before_footer(piece)?];
        let mut rows = Rows::new(data, self.layout.punctuation);
        let mut row = Row::default();
        let mut survey = self.empty_survey();
        let mut last_rows = VecDeque::new();
        let mut last_blank_end = None;
        while rows.read(&mut row) {
            let text = &data[row.start..row.end];
            if row.is_blank() {
                survey.blank_rows += 1;
                last_blank_end = Some(rows.at);
                continue;
            }
            if self.repeats_header(&row) {
                survey.repeated_headers += 1;
                survey.repeated_header.offer(row.line, text);
                continue;
            }
            let mut checked = self.check_shape(&row);
            if checked.is_err() && piece.is_last && self.hints.footer.is_none() {
                let rest = self.lines(&data[row.start..], 0);
                if totals::are_notes(&rest, self.layout.least_cells, last_blank_end == Some(row.start)) {
                    data = &data[..row.start];
                    rows.lines = row.line - 1;
                    break;
                }
                checked = totals::refuse_labelled(&rest).and(checked);
            }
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
            if piece.is_last {
                keep_last(
                    &mut last_rows,
                    Position { bytes: row.start, lines: row.line - 1 },
                    totals::TAIL_ROWS,
                );
            }
        }
        if let Some(start) = last_rows.front() {
            survey.tail = Excerpt { text: data[start.bytes..].to_owned(), lines_before: start.lines };
        }
        survey.footer.text = piece.text[data.len()..].to_owned();
        Ok(Survey { lines: rows.lines, last_piece_bytes: data.len(), ..survey })
    }
}

fn keep_last<T>(items: &mut VecDeque<T>, item: T, count: usize) {
    if items.len() == count {
        items.pop_front();
    }
    items.push_back(item);
}
