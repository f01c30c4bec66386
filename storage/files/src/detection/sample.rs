//! A few rows of a file, with the kind of each cell, to compare one row with those below it.

use super::rows::{Dialect, Row, RowReader};
use super::values::Kind;
use crate::batches::builder::for_display;

pub(super) const SAMPLE_ROWS: usize = 200;
/// These stand in for a value, so they say nothing about whether their row is a header.
const PLACEHOLDERS: [&str; 11] = ["n/a", "#n/a", "na", "nan", "null", "none", "\\n", "?", ".", "..", "..."];

/// A row that is not blank.
pub(super) struct SampleRow<'a> {
    pub(super) row: Row<'a>,
    /// As written.
    pub(super) text: &'a str,
    /// For each cell; `None` if it is empty or a placeholder.
    pub(super) kinds: Vec<Option<Kind>>,
    /// How many cells are not empty.
    pub(super) filled: usize,
    /// The number of cells up to the last that is not empty.
    pub(super) extent: usize,
    /// How many cells are numbers, dates, times or booleans.
    pub(super) values: usize,
    pub(super) follows_blank: bool,
    /// Where the next row starts.
    pub(super) next: Position,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub(super) bytes: usize,
    /// The lines before it.
    pub(super) lines: u64,
}

/// Reads the first rows of `text` from `start` on. Unless it `is_whole`, its last row may be cut short.
pub(super) fn read<'a>(
    text: &'a str,
    is_whole: bool,
    start: Position,
    dialect: Dialect,
    null: &str,
) -> Vec<SampleRow<'a>> {
    let kind = |text: &str| {
        let is_placeholder =
            is_dashes(text) || PLACEHOLDERS.iter().any(|known| text.eq_ignore_ascii_case(known));
        (text != null && !is_placeholder).then(|| Kind::of(text))
    };
    let mut reader = RowReader::new(text, dialect);
    reader.at = start.bytes;
    reader.lines = start.lines;
    let mut row = Row::default();
    let mut lines = Vec::new();
    let mut follows_blank = false;
    while lines.len() < SAMPLE_ROWS && reader.read(&mut row) && (is_whole || reader.at < text.len()) {
        if !row.is_blank() {
            let kinds: Vec<_> = row.cells.iter().map(|cell| kind(cell.text.trim())).collect();
            lines.push(SampleRow {
                text: &text[row.start..row.end],
                filled: row.filled().count(),
                extent: row.cells.iter().rposition(|cell| !cell.text.is_empty()).map_or(0, |last| last + 1),
                values: kinds.iter().flatten().filter(|kind| **kind != Kind::Text).count(),
                kinds,
                follows_blank,
                next: Position { bytes: reader.at, lines: reader.lines },
                row: row.clone(),
            });
        }
        follows_blank = row.is_blank();
    }
    lines
}

/// Whether a cell is empty or has only dashes, such as Markdown's `:---`.
fn is_dashes(text: &str) -> bool {
    text.trim_matches(':').bytes().all(|byte| byte == b'-')
}

impl SampleRow<'_> {
    pub(super) fn width(&self) -> usize {
        self.row.cells.len()
    }

    /// Empty if the row is too short.
    pub(super) fn cell(&self, column: usize) -> &str {
        self.row.cells.get(column).map_or("", |cell| cell.text.trim())
    }

    pub(super) fn kind(&self, column: usize) -> Option<Kind> {
        self.kinds.get(column).copied().flatten()
    }

    /// Each cell that is text, with its column.
    pub(super) fn words(&self) -> impl Iterator<Item = (usize, &str)> {
        let columns = (0..self.width()).filter(|&column| self.kind(column) == Some(Kind::Text));
        columns.map(|column| (column, self.cell(column)))
    }

    /// Whether the two have as many fields, but for empty ones at the end.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        self.width() >= other.extent && self.extent <= other.width()
    }

    pub(super) fn repeats(&self, other: &Self) -> bool {
        (0..self.extent.max(other.extent)).all(|column| self.cell(column) == other.cell(column))
    }

    /// Whether it is a line of dashes, such as database clients draw below a header.
    pub(super) fn is_rule(&self) -> bool {
        self.text.contains("---") && self.row.filled().all(is_dashes)
    }

    pub(super) fn is_comment(&self) -> bool {
        self.text.starts_with('#') || self.text.starts_with("//")
    }

    /// For a message: `line 3, "a,b"`.
    pub(super) fn quoted(&self) -> String {
        quoted(self.row.line, self.text)
    }
}

pub(super) fn quoted(line: u64, text: &str) -> String {
    format!("line {line}, \"{}\"", for_display(text.as_bytes()))
}

/// Whether more than half of the lines pass a test.
pub(super) fn most<'a>(lines: &[SampleRow<'a>], test: impl Fn(&SampleRow<'a>) -> bool) -> bool {
    lines.iter().filter(|line| test(line)).count() * 2 > lines.len()
}

/// The kind of value that most of a column's cells have, unless they are text.
pub(super) fn value_kind(lines: &[SampleRow<'_>], column: usize) -> Option<Kind> {
    let kinds = || lines.iter().filter_map(|line| line.kind(column));
    let cells = kinds().count();
    Kind::VALUES.into_iter().find(|wanted| kinds().filter(|kind| kind == wanted).count() * 2 > cells)
}
