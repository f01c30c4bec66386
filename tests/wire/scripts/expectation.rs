//! What one record of a script runs and expects, and how it is rewritten from a real answer.

use sqllogictest::{
    ColumnType, Condition, Connection, ExpectedError, QueryExpect, Record, SortMode, StatementExpect,
};

use super::compare::{self, Outcome};
use crate::harness::{Column, Reply};

/// Stands for any text, in an expected line.
const WILDCARD: &str = "<any>";

/// One of the letters after `query`. They tell the reader the columns' kinds, and are not checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Letter(char);

impl ColumnType for Letter {
    fn from_char(letter: char) -> Option<Self> {
        Some(Self(letter))
    }

    fn to_char(&self) -> char {
        self.0
    }
}

impl Letter {
    fn of(column: &Column) -> Self {
        Self(match column.type_oid {
            16 => 'B',
            20 | 21 | 23 => 'I',
            700 | 701 | compare::NUMERIC_OID => 'R',
            _ => 'T',
        })
    }
}

enum Expected {
    Success,
    Count(u64),
    Lines(Vec<String>),
    Error(ExpectedError),
}

pub(super) struct Case {
    pub(super) line: u32,
    pub(super) sql: String,
    pub(super) conditions: Vec<Condition>,
    pub(super) connection: Connection,
    expected: Expected,
    sorts_rows: bool,
    shows_notices: bool,
}

impl Case {
    /// `None` for a record that runs nothing.
    pub(super) fn new(record: &Record<Letter>) -> Option<Self> {
        let (Record::Statement { loc, conditions, connection, sql, .. }
        | Record::Query { loc, conditions, connection, sql, .. }) = record
        else {
            return None;
        };
        let mut options = Vec::new();
        let expected = match record {
            Record::Statement { expected: StatementExpect::Count(count), .. } => Expected::Count(*count),
            Record::Statement { expected: StatementExpect::Error(error), .. }
            | Record::Query { expected: QueryExpect::Error(error), .. } => Expected::Error(error.clone()),
            Record::Query {
                expected: QueryExpect::Results { types, sort_mode, label, results, .. }, ..
            } => {
                // Where the letters are left out, the parser takes the first option for them.
                options.push(types.iter().map(Letter::to_char).collect());
                options.extend((*sort_mode == Some(SortMode::RowSort)).then(|| "rowsort".to_owned()));
                options.extend(label.clone());
                Expected::Lines(results.clone())
            }
            _ => Expected::Success,
        };
        Some(Self {
            line: loc.line(),
            sql: sql.clone(),
            conditions: conditions.clone(),
            connection: connection.clone(),
            expected,
            sorts_rows: options.iter().any(|option| option == "rowsort"),
            shows_notices: options.iter().any(|option| option == "notices"),
        })
    }

    pub(super) fn expects_error(&self) -> bool {
        matches!(self.expected, Expected::Error(_))
    }

    /// Takes out of a reply what may differ from run to run.
    pub(super) fn tidy(&self, mut reply: Reply) -> Reply {
        if reply.columns.first().is_some_and(|column| column.name == "QUERY PLAN") {
            reply.rows.retain(|row| !row.iter().flatten().any(|line| varies(line)));
            let lines = reply.rows.iter_mut().flatten().flatten();
            lines.for_each(|line| *line = mask_timings(&without_placement(line)));
        }
        if self.sorts_rows {
            compare::sort_rows(&mut reply);
        }
        if !self.shows_notices {
            reply.notices.clear();
        }
        reply
    }

    /// Says how an outcome differs from the expected one, if it does.
    pub(super) fn check(&self, outcome: &Outcome) -> Option<String> {
        match (&self.expected, outcome) {
            (Expected::Error(error), Err(failure)) => (failure.is_fatal()
                || !error.is_match(&failure.message, Some(&failure.state)))
            .then(|| format!("expected error {error}, got {failure}")),
            (Expected::Error(_), Ok(reply)) => Some(format!("expected an error, got {}", reply.tag)),
            (_, Err(failure)) => Some(failure.to_string()),
            (Expected::Success, Ok(_)) => None,
            (Expected::Count(count), Ok(reply)) => {
                (row_count(reply) != *count).then(|| format!("expected {count} rows, got {}", reply.tag))
            }
            (Expected::Lines(wanted), Ok(reply)) => {
                let got = lines(reply);
                compare::listings(wanted, &got, |row| line_matches(wanted[row].trim_end(), &got[row]))
            }
        }
    }

    /// Makes the record expect this outcome. What `holds` already is kept, with its wildcards.
    pub(super) fn rewrite(&self, record: &mut Record<Letter>, outcome: &Outcome, holds: bool) {
        if holds && !matches!(self.expected, Expected::Lines(_) | Expected::Error(ExpectedError::Empty)) {
            return;
        }
        let outcome = outcome.as_ref().map_err(|failure| ExpectedError::SqlState(failure.state.clone()));
        match (record, outcome) {
            (Record::Statement { expected, .. }, Err(error)) => *expected = StatementExpect::Error(error),
            (Record::Query { expected, .. }, Err(error)) => *expected = QueryExpect::Error(error),
            (Record::Statement { expected: StatementExpect::Count(count), .. }, Ok(reply)) => {
                *count = row_count(reply);
            }
            (Record::Statement { expected, .. }, Ok(_)) => *expected = StatementExpect::Ok,
            (Record::Query { expected, .. }, Ok(reply)) => {
                let mut types: Vec<_> = reply.columns.iter().map(Letter::of).collect();
                if types.is_empty() {
                    types.push(Letter('T'));
                }
                *expected = QueryExpect::Results {
                    types,
                    sort_mode: self.sorts_rows.then_some(SortMode::RowSort),
                    result_mode: None,
                    label: self.shows_notices.then(|| "notices".to_owned()),
                    results: match &self.expected {
                        Expected::Lines(kept) if holds => kept.clone(),
                        _ => lines(reply),
                    },
                };
            }
            _ => {}
        }
    }
}

fn lines(reply: &Reply) -> Vec<String> {
    reply.notices.iter().cloned().chain(reply.lines()).map(|line| line.trim_end().to_owned()).collect()
}

fn row_count(reply: &Reply) -> u64 {
    reply.tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once(WILDCARD) else { return pattern == line };
    let Some(line) = line.strip_prefix(start) else { return false };
    (0..=line.len()).any(|skipped| line.get(skipped..).is_some_and(|line| line_matches(rest, line)))
}

fn varies(line: &str) -> bool {
    ["Usage: ", "Block Cache: "].iter().any(|label| line.trim_start().starts_with(label))
}

/// Shortens `(partitions=2 nodes=local output=gathered)  (estimated rows=7)` as `COSTS OFF` does.
fn without_placement(line: &str) -> String {
    let Some((title, rest)) = line.split_once("  (partitions=") else { return line.to_owned() };
    let Some((partitions, rest)) = rest.split_once(" nodes=") else { return line.to_owned() };
    let shown = if partitions == "1" { String::new() } else { format!("  (partitions={partitions})") };
    format!("{title}{shown}{}", rest.find("  (actual").or(rest.find("  (never")).map_or("", |at| &rest[at..]))
}

/// Turns `1.25 ms` into `# ms`.
fn mask_timings(line: &str) -> String {
    let mask = |piece: &str| {
        let Some(timed) = piece.strip_suffix(" ms") else { return piece.to_owned() };
        format!("{}# ms", timed.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    line.split_inclusive(" ms").map(mask).collect()
}

#[test]
fn wildcards_and_masks_hide_only_what_they_name() {
    assert!(line_matches("rows=<any>, blocks=3", "rows=10, blocks=3"));
    assert!(!line_matches("rows=<any>, blocks=3", "rows=10, blocks=31"));
    assert_eq!(mask_timings("Scan (rows=12, time=0.25 ms)"), "Scan (rows=12, time=# ms)");
}
