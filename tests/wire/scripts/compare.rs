//! Compares Seine's answer with PostgreSQL's: SQLSTATE, command tag, column names, type oids and values.
//!
//! Values must be the same text, a numeric's trailing zeros and last digits included.

use crate::harness::{Column, Failure, Mode, Reply};

pub(crate) type Outcome = Result<Reply, Failure>;

pub(super) const NUMERIC_OID: u32 = 1700;
/// Types from here up are an extension's or the user's own, and each server numbers them its own way.
const FIRST_USER_OID: u32 = 13_000;
const DIFFERENCES_SHOWN: usize = 4;

/// As [`outcomes`], but for what the mode excuses.
pub(crate) fn in_mode(mode: Mode, sql: &str, postgres: &Outcome, seine: &mut Outcome) -> Option<String> {
    if let (Ok(wanted), Ok(got)) = (postgres, &mut *seine) {
        mode.reconcile(sql, wanted, got);
    }
    outcomes(postgres, seine).map(|difference| name_mode(mode, &difference))
}

pub(super) fn name_mode(mode: Mode, problem: &str) -> String {
    if mode == Mode::Default { problem.to_owned() } else { format!("with MODES={}: {problem}", mode.name()) }
}

/// Says how Seine's outcome differs from PostgreSQL's, if it does.
pub(crate) fn outcomes(postgres: &Outcome, seine: &Outcome) -> Option<String> {
    let (wanted, got) = match (postgres, seine) {
        (Ok(wanted), Ok(got)) => (wanted, got),
        (Err(wanted), Err(got)) if wanted.state == got.state => return None,
        (Err(wanted), Err(got)) => return Some(format!("want {wanted}\ngot  {got}")),
        (Err(wanted), Ok(got)) => return Some(format!("want {wanted}\ngot  {:?}", got.lines().first())),
        (Ok(_), Err(got)) => return Some(got.to_string()),
    };
    if heading(wanted) != heading(got) {
        return Some(format!("want columns {}\ngot  columns {}", heading(wanted), heading(got)));
    }
    let same_row = |row: usize| wanted.rows[row] == got.rows[row];
    listings(&wanted.lines(), &got.lines(), same_row)
        .or_else(|| listings(&wanted.notices, &got.notices, |line| wanted.notices[line] == got.notices[line]))
        .or_else(|| (wanted.tag != got.tag).then(|| format!("want tag {}, got {}", wanted.tag, got.tag)))
}

/// Shows the first few lines that differ. `same` is asked only about positions that both sides have.
pub(crate) fn listings(wanted: &[String], got: &[String], same: impl Fn(usize) -> bool) -> Option<String> {
    let shared = wanted.len().min(got.len());
    let differing = (0..wanted.len().max(got.len())).filter(|&row| row >= shared || !same(row));
    let show = |lines: &[String], row: usize| lines.get(row).map_or("(no row)", String::as_str).to_owned();
    let mut report: Vec<_> = differing
        .take(DIFFERENCES_SHOWN)
        .map(|row| {
            format!("row {0} want: {1}\nrow {0} got:  {2}", row + 1, show(wanted, row), show(got, row))
        })
        .collect();
    if wanted.len() != got.len() {
        report.push(format!("want {} rows, got {}", wanted.len(), got.len()));
    }
    (!report.is_empty()).then(|| report.join("\n"))
}

pub(crate) fn sort_rows(reply: &mut Reply) {
    reply.rows.sort();
}

fn heading(reply: &Reply) -> String {
    let show = |column: &Column| format!("{}:{}", column.name, column.type_oid.min(FIRST_USER_OID));
    reply.columns.iter().map(show).collect::<Vec<_>>().join(", ")
}
