//! The profiling pass over the whole file, before any row is loaded. It checks each row's number of fields,
//! adds each cell to its column's profile, and finds where the data ends. Chunks are profiled in parallel,
//! and merged in order.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use seine_types::{Cancel, Result, bail, err};

use super::column_profile::{ColumnProfile, Example};
use super::rows::{self, Dialect, Row, RowReader, TextChunk};
use super::sample::{self, Position, SampleRow};
use super::values::Kind;
use super::{DetectedFile, totals};
use crate::batches::builder::RowError;
use crate::batches::ordered::in_order;
use crate::options::NO_QUOTE;

/// The profile of one chunk, or of the whole file.
#[derive(Default)]
pub(super) struct FileProfile {
    pub(super) columns: Vec<ColumnProfile>,
    lines: u64,
    pub(super) blank_rows: u64,
    /// The rows that repeat the header, as where files were joined, and the first of them.
    pub(super) repeated_headers: u64,
    pub(super) repeated_header: Example,
    /// The last rows of data, and those below them, which are left out.
    pub(super) tail: Excerpt,
    pub(super) footer: Excerpt,
    /// The length of the last chunk without its footer.
    pub(super) last_chunk_bytes: usize,
    row_error: Option<RowError>,
}

#[derive(Default)]
pub(super) struct Excerpt {
    pub(super) text: String,
    pub(super) lines_before: u64,
}

impl DetectedFile<'_> {
    fn check_shape(&self, row: &Row<'_>) -> Result<()> {
        if row.misquoted {
            return Err(rows::misquoted());
        }
        let found = row.cells.len();
        let width = self.layout.headings.len();
        if found >= self.layout.min_cells && row.cells.iter().skip(width).all(|cell| cell.text.is_empty()) {
            return Ok(());
        }
        let hint = "A value that holds the separator needs quotes. DELIMITER names the separator, or 'none'; \
            SKIP leaves out a number of lines above the table, and FOOTER a number of rows below it.";
        Err(err!(BAD_COPY_FILE_FORMAT, "the row has {found} fields instead of {width}").hint(hint))
    }

    /// Refuses a row of several lines if, with its quotes read as ditto or inch marks, each would be a row.
    fn check_line_breaks(&self, text: &str) -> Result<()> {
        let plain = Dialect { quote: NO_QUOTE, escape: NO_QUOTE, ..self.layout.dialect };
        let lines = sample::read(text, true, Position::default(), plain, &self.auto_options.null);
        let [first, .., last] = &lines[..] else { return Ok(()) };
        let has_lone_quote = |line: &SampleRow<'_>| line.row.filled().any(|text| text == "\"");
        let clashes = |line: &SampleRow<'_>| {
            let is_value = |line: &SampleRow<'_>, column| line.kind(column).map(|kind| kind != Kind::Text);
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
    pub(super) fn profile(&self, table: &str, threads: usize, cancel: &Cancel) -> Result<FileProfile> {
        let mut all = FileProfile { lines: self.layout.data.lines, ..self.empty_profile() };
        let take = |later: Result<FileProfile>| {
            cancel.check()?;
            let later = later?;
            if let Some(row_error) = later.row_error {
                return Err(row_error.located(table, all.lines));
            }
            for (evidence, later) in all.columns.iter_mut().zip(later.columns) {
                evidence.merge(later, all.lines);
            }
            all.repeated_header.merge(later.repeated_header, all.lines);
            all.repeated_headers += later.repeated_headers;
            all.blank_rows += later.blank_rows;
            all.last_chunk_bytes = later.last_chunk_bytes;
            all.tail = Excerpt { lines_before: all.lines + later.tail.lines_before, ..later.tail };
            all.lines += later.lines;
            all.footer = Excerpt { lines_before: all.lines, ..later.footer };
            Ok(ControlFlow::Continue(()))
        };
        in_order(threads, self.chunks()?, |chunk| self.profile_chunk(&chunk), take)?;
        Ok(all)
    }

    fn empty_profile(&self) -> FileProfile {
        let columns = vec![ColumnProfile::new(self.is_for_new_table); self.layout.headings.len()];
        FileProfile { columns, ..FileProfile::default() }
    }

    /// The length of a chunk without the rows that FOOTER leaves out.
    fn before_footer(&self, chunk: &TextChunk) -> Result<usize> {
        let Some(count) = self.auto_options.footer.filter(|&count| count > 0 && chunk.is_last) else {
            return Ok(chunk.text.len());
        };
        let mut rows = RowReader::new(&chunk.text, self.layout.dialect);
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

    fn profile_chunk(&self, chunk: &TextChunk) -> Result<FileProfile> {
        let mut data = &chunk.text[..self.before_footer(chunk)?];
        let mut rows = RowReader::new(data, self.layout.dialect);
        let mut row = Row::default();
        let mut profile = self.empty_profile();
        let mut last_rows = VecDeque::new();
        let mut last_blank_end = None;
        while rows.read(&mut row) {
            let text = &data[row.start..row.end];
            if row.is_blank() {
                profile.blank_rows += 1;
                last_blank_end = Some(rows.at);
                continue;
            }
            if self.repeats_header(&row) {
                profile.repeated_headers += 1;
                profile.repeated_header.offer(row.line, text);
                continue;
            }
            let mut checked = self.check_shape(&row);
            if checked.is_err() && chunk.is_last && self.auto_options.footer.is_none() {
                let rest = self.lines(&data[row.start..], 0);
                if totals::are_notes(&rest, self.layout.min_cells, last_blank_end == Some(row.start)) {
                    data = &data[..row.start];
                    rows.lines = row.line - 1;
                    break;
                }
                checked = totals::refuse_labelled(&rest).and(checked);
            }
            if rows.lines > row.line && self.auto_options.quote.is_none() {
                checked = checked.and_then(|()| self.check_line_breaks(text));
            }
            if let Err(error) = checked {
                return Ok(FileProfile {
                    row_error: Some(RowError::in_record(error, row.line, text.as_bytes())),
                    ..profile
                });
            }
            for (position, evidence) in profile.columns.iter_mut().enumerate() {
                if let Some(text) = self.value(&row, position).map(str::trim).filter(|text| !text.is_empty())
                {
                    evidence.observe(text, row.line);
                }
            }
            if chunk.is_last {
                keep_last(
                    &mut last_rows,
                    Position { bytes: row.start, lines: row.line - 1 },
                    totals::TAIL_ROWS,
                );
            }
        }
        if let Some(start) = last_rows.front() {
            profile.tail = Excerpt { text: data[start.bytes..].to_owned(), lines_before: start.lines };
        }
        profile.footer.text = chunk.text[data.len()..].to_owned();
        Ok(FileProfile { lines: rows.lines, last_chunk_bytes: data.len(), ..profile })
    }
}

fn keep_last<T>(items: &mut VecDeque<T>, item: T, count: usize) {
    if items.len() == count {
        items.pop_front();
    }
    items.push_back(item);
}
