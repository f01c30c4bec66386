//! Finds rows of totals, and notes below the table.
//!
//! To load a row of totals would double every sum, and to leave out a real row would lose it, so such a row
//! is an error until FOOTER says what it is. The evidence is arithmetic, which holds in any language, and
//! the row's label.

use seine_types::{Error, Result, err};

use super::column_profile::{ColumnProfile, DECIMAL_MARKS};
use super::sample::SampleRow;
use super::values::{Kind, Number};

/// This many of the last rows are examined.
pub(super) const TAIL_ROWS: usize = 20;
/// Sums of floats are this exact, relative to their size.
const EXACT: f64 = 1e-9;
/// A total of figures that were rounded for display is this close to their sum.
const ROUNDED: f64 = 0.002;
/// Smaller numbers are too often the sum of the rows above, or of the rows below, by chance.
const MIN_LAST_TOTAL: f64 = 10.0;
const MIN_FIRST_TOTAL: f64 = 1000.0;
const LABELS: &str = "total totals subtotal sum average summe gesamt gesamtergebnis gesamtsumme insgesamt \
    ergebnis zwischensumme totaal eindtotaal totale totales totalt totaux summa somme suma soma razem ogółem \
    celkem spolu összesen végösszeg yhteensä toplam итого итог всего 合計 合计 总计 總計 総計 小計 小计 합계";

/// A number under each of the `DECIMAL_MARKS`; zero if it has no such reading.
pub(super) type Amount = [f64; 2];

#[derive(PartialEq, PartialOrd)]
enum Label {
    None,
    /// As in `Total sales`, or `Total Recall`.
    Partly,
    Wholly,
}

fn label(line: &SampleRow<'_>) -> Label {
    let label = |text: &str| {
        let lower = text.to_lowercase();
        let words: Vec<_> = lower
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !matches!(*word, "" | "grand"))
            .collect();
        match words.iter().filter(|word| LABELS.split(' ').any(|known| known == **word)).count() {
            0 => Label::None,
            known if known == words.len() => Label::Wholly,
            _ => Label::Partly,
        }
    };
    let mut labels = line.words().filter(|(_, word)| !word.contains(|c: char| c.is_ascii_digit()));
    match (line.words().next().map(|(_, word)| label(word)), labels.nth(1)) {
        // Beside other words, it may be one category among several.
        (Some(Label::Wholly), Some(_)) => Label::Partly,
        (first, _) => first.unwrap_or(Label::None),
    }
}

fn amount(line: &SampleRow<'_>, column: usize) -> Amount {
    DECIMAL_MARKS.map(|mark| Number::read(line.cell(column), mark).map_or(0.0, |number| number.value()))
}

fn add(sums: &mut [Amount], line: &SampleRow<'_>, sign: f64) {
    for (column, sum) in sums.iter_mut().enumerate() {
        sum.iter_mut().zip(amount(line, column)).for_each(|(sum, value)| *sum += sign * value);
    }
}

/// The columns in which a row has the given sum.
fn summed_columns(line: &SampleRow<'_>, sums: &[Amount], tolerance: f64) -> Vec<usize> {
    let is_sum = |&column: &usize| {
        let mut readings = amount(line, column).into_iter().zip(sums[column]);
        readings.any(|(value, sum)| value != 0.0 && (value - sum).abs() <= tolerance * value.abs())
    };
    (0..sums.len()).filter(is_sum).collect()
}

/// Whether a row has both a label and a sum. A small number before the label numbers the row: `3,Total`.
fn has_sum(line: &SampleRow<'_>, sums: &[Amount], tolerance: f64) -> bool {
    let is_figure = |column: usize| column > label_column(line) || size(line, column) >= MIN_LAST_TOTAL;
    label(line) != Label::None && summed_columns(line, sums, tolerance).into_iter().any(is_figure)
}

fn label_column(line: &SampleRow<'_>) -> usize {
    line.words().next().map_or(0, |(column, _)| column)
}

fn size(line: &SampleRow<'_>, column: usize) -> f64 {
    amount(line, column).into_iter().fold(0.0, |size, value| value.abs().max(size))
}

/// `head` and `tail` are the first and the last rows of data, and `columns` describe them all. With
/// `has_footer`, the user has said where the data ends, so only totals by both label and sum are refused.
pub(super) fn check(
    head: &[SampleRow<'_>],
    tail: &[SampleRow<'_>],
    columns: &[ColumnProfile],
    has_footer: bool,
) -> Result<()> {
    let sums: Vec<_> = columns.iter().map(|column| column.sum).collect();
    let notes = notes_start(tail, columns);
    // Notes and other summaries may come below the totals.
    let last_row = tail[..notes].iter().rposition(|line| line.filled > 1 && label(line) == Label::None);
    let mut above = sums.clone();
    let mut found = None;
    for (index, line) in tail.iter().enumerate().rev() {
        add(&mut above, line, -1.0);
        let is_last = !has_footer && last_row.is_none_or(|last| index >= last);
        let is_final = !has_footer && index + 1 == tail.len();
        if has_sum(line, &above, ROUNDED) {
            found = Some((index, "its label says so, and it has the sum of the rows above"));
        } else if is_last && is_labelled_summary(line) {
            found = Some((index, "its label says so"));
        } else if (is_final || is_last && columns.len() > 1) && is_sum_of(line, &tail[..index], &above) {
            found = Some((index, "it has the sum of the rows above"));
        }
    }
    let ends_data = |index: usize| last_row.is_none_or(|last| index >= last);
    let at_end = found.filter(|(index, _)| ends_data(*index));
    let before_end =
        |line: &&SampleRow<'_>| at_end.is_none_or(|(index, _)| line.row.line < tail[index].row.line);
    if let Some(line) = subtotal(head, columns.len()).filter(before_end) {
        return Err(among_data(line, "its label says so, and it has the sum of the rows above"));
    }
    match found {
        Some((index, evidence)) if ends_data(index) => Err(in_footer(&tail[index..], "totals", evidence)),
        Some((index, evidence)) => Err(among_data(&tail[index], evidence)),
        None if has_footer => Ok(()),
        None if notes < tail.len() => Err(in_footer(&tail[notes..], "a note", "it is unlike the rows above")),
        None => match head.first().filter(|first| is_first_total(first, &sums, columns)) {
            Some(first) => Err(among_data(first, "it has the sum of the rows below")),
            None => Ok(()),
        },
    }
}

/// Whether a row has a label of totals, and then figures that need not add up: averages, or `$1,200`.
fn is_labelled_summary(line: &SampleRow<'_>) -> bool {
    let has_figure = (label_column(line)..line.width())
        .any(|column| line.cell(column).contains(|c: char| c.is_ascii_digit()));
    line.filled > 1
        && has_figure
        && match label(line) {
            Label::Wholly => true,
            Label::Partly => {
                line.values == 0 && line.words().skip(1).all(|(_, word)| !word.contains(char::is_alphabetic))
            }
            Label::None => false,
        }
}

/// The columns in which a row has the sum. Rounded sums count only if most of its values are such.
fn unlabelled_sums(line: &SampleRow<'_>, sums: &[Amount]) -> Vec<usize> {
    let rounded = summed_columns(line, sums, ROUNDED);
    if rounded.len() * 2 > line.values { rounded } else { summed_columns(line, sums, EXACT) }
}

/// Whether a row is totals by its sums alone, without a label. `previous` are the rows just above it.
fn is_sum_of(line: &SampleRow<'_>, previous: &[SampleRow<'_>], sums: &[Amount]) -> bool {
    let [.., earlier, last] = previous else { return false };
    // 10, 20, 30 is a series, and 50, 0, 50 a repetition.
    let is_telling = |&column: &usize| {
        size(line, column) + size(earlier, column) != 2.0 * size(last, column)
            && previous.iter().all(|other| other.cell(column) != line.cell(column))
    };
    let summed: Vec<_> = unlabelled_sums(line, sums).into_iter().filter(is_telling).collect();
    let breaks_pattern = (0..sums.len()).any(|column| {
        let usual = last.kind(column);
        usual.is_some()
            && line.kind(column) != usual
            && previous.iter().all(|other| other.kind(column) == usual)
    });
    let reaches = |least: f64| summed.iter().any(|&column| size(line, column) >= least);
    match summed.len() {
        0 => false,
        // The more values a row has, the likelier one is a sum by chance.
        1 => breaks_pattern || reaches(MIN_LAST_TOTAL * line.values as f64),
        _ => breaks_pattern || reaches(MIN_LAST_TOTAL),
    }
}

fn is_first_total(first: &SampleRow<'_>, sums: &[Amount], columns: &[ColumnProfile]) -> bool {
    let mut below = sums.to_vec();
    add(&mut below, first, -1.0);
    let is_telling = |column: usize| {
        columns[column].count(Kind::Number) > 3
            && amount(first, column).iter().any(|value| *value >= MIN_FIRST_TOTAL)
    };
    has_sum(first, &below, ROUNDED) || unlabelled_sums(first, &below).into_iter().any(is_telling)
}

/// The first labelled row that has the sum of the rows above it, back to any other labelled one.
fn subtotal<'l, 'a>(lines: &'l [SampleRow<'a>], width: usize) -> Option<&'l SampleRow<'a>> {
    let mut sums = vec![Amount::default(); width];
    for line in lines {
        if label(line) == Label::None {
            add(&mut sums, line, 1.0);
        } else if has_sum(line, &sums, EXACT) {
            return Some(line);
        } else {
            sums.fill(Amount::default());
        }
    }
    None
}

/// Where the notes start among the last rows: lines of little but text, which something sets apart.
fn notes_start(tail: &[SampleRow<'_>], columns: &[ColumnProfile]) -> usize {
    let fullest = tail.iter().map(|line| line.filled).max().unwrap_or(0);
    let is_among_values = |line: &SampleRow<'_>| {
        line.words().next().and_then(|(column, _)| columns.get(column)).is_some_and(|column| {
            let words = column.count(Kind::Text);
            words <= TAIL_ROWS as u64 && Kind::VALUES.iter().any(|kind| column.count(*kind) >= words.max(2))
        })
    };
    let is_sparse = |line: &SampleRow<'_>| {
        let starts_with_word = line.kinds.iter().flatten().next() == Some(&Kind::Text);
        line.filled < fullest && starts_with_word && (line.filled == 1 || is_among_values(line))
    };
    let run = tail.iter().rposition(|line| !is_sparse(line)).map_or(0, |last| last + 1);
    let is_note = |&index: &usize| {
        let line = &tail[index];
        let is_set_off = line.follows_blank && !tail[..index].last().is_some_and(|last| last.follows_blank);
        is_set_off || is_marked(line) || is_among_values(line)
    };
    (run..tail.len()).find(is_note).unwrap_or(tail.len())
}

/// Such as `Source: ledger`, `* estimated`, `(3 rows)`, `_____` or DOS's end-of-file mark.
fn is_marked(line: &SampleRow<'_>) -> bool {
    !line.text.contains(char::is_alphanumeric)
        || line.words().any(|(_, word)| word.contains(": ") || word.starts_with(['#', '*', '©', '(']))
}

/// Whether the last lines of a file are surely no rows of a table of this `width`, nor rows cut short.
pub(super) fn are_notes(lines: &[SampleRow<'_>], width: usize, follow_blank: bool) -> bool {
    let is_note = |line: &SampleRow<'_>| {
        line.width() < width
            && (line.kind(0) == Some(Kind::Text) || line.is_rule())
            && !line.row.misquoted
            && label(line) == Label::None
            && (follow_blank || is_marked(line))
    };
    // More lines of several fields may be another table.
    let details = lines.iter().filter(|line| line.filled > 1).count();
    lines.len() <= TAIL_ROWS && details <= 2 && lines.iter().all(is_note)
}

/// Names the cause when the first of the last lines of a file has too few fields because it is totals.
pub(super) fn refuse_labelled(lines: &[SampleRow<'_>]) -> Result<()> {
    match lines.first() {
        Some(first) if lines.len() <= TAIL_ROWS && label(first) != Label::None => {
            let error = err!(BAD_COPY_FILE_FORMAT, "the file ends with totals rather than data");
            Err(error.hint(format!("FOOTER {} leaves out the rows from there on.", lines.len())))
        }
        _ => Ok(()),
    }
}

fn in_footer(footer: &[SampleRow<'_>], what: &str, evidence: &str) -> Error {
    let hint = match footer.len() {
        1 => "FOOTER true leaves it out, and FOOTER false loads it.".to_owned(),
        rows => format!("FOOTER {rows} leaves out the last {rows} rows, and FOOTER false loads them."),
    };
    err!(
        BAD_COPY_FILE_FORMAT,
        "the file ends with {what} rather than data, on {}: {evidence}",
        footer[0].quoted()
    )
    .hint(hint)
}

fn among_data(line: &SampleRow<'_>, evidence: &str) -> Error {
    err!(BAD_COPY_FILE_FORMAT, "{}, looks like totals rather than data: {evidence}", line.quoted()).hint(
        "Remove such rows from the file; FOOTER with a number leaves out that many last rows. \
        FOOTER false loads every row.",
    )
}
