//! Header detection: finds the row on which the table starts, and whether that row is a header.
//!
//! Both are decided by comparing a row with those below it. A line above the table is skipped only with
//! evidence that it is not data, and the user is shown that evidence. A line without such evidence is an
//! error, and so is a first row that could be either a header or data.

use seine_types::{Error, Result, Type, err};

use super::sample::{SampleRow, most, value_kind};
use super::values::Kind;
use crate::batches::matching::{column_names, is_text, normalized_name};
use crate::options::AutoOptions;

const YEARS: std::ops::RangeInclusive<f64> = 1800.0..=2100.0;

pub(super) struct TableStart {
    /// Of the table's first row, among the lines.
    pub(super) index: usize,
    pub(super) is_header: bool,
    /// Each line above it, quoted, with the evidence that it is no data.
    pub(super) left_out: Vec<String>,
}

/// What shows that a row is a header.
#[derive(Clone, Copy, PartialEq)]
enum HeaderProof {
    /// It names the table's columns.
    Names,
    /// It has only words, above a column of values.
    Words,
}

/// `lines` is not empty. `table` has the columns to fill, if the table exists.
pub(super) fn find(
    lines: &[SampleRow<'_>],
    auto_options: &AutoOptions,
    table: Option<&[(String, Type)]>,
) -> Result<TableStart> {
    let named = table.and_then(|table| naming_row(lines, table));
    let index = match named {
        _ if auto_options.skip.is_some() || auto_options.header == Some(false) => 0,
        Some(index) => index,
        None => first_row(lines),
    };
    let proof = match named {
        Some(named) if named == index => Some(HeaderProof::Names),
        _ => heads_values(lines, index).then_some(HeaderProof::Words),
    };
    let is_header = match auto_options.header {
        Some(stated) => stated,
        None => proof == Some(HeaderProof::Names) || is_header(&lines[index], &lines[index + 1..], table)?,
    };
    if let Some(other) = other_table(&lines[..index]) {
        return Err(unclear_start(other, &lines[index]));
    }
    if is_header && auto_options.skip.is_none() && proof != Some(HeaderProof::Names) {
        refuse_second_header(&lines[index..])?;
    }
    let explain = |line: &SampleRow<'_>| match why_not_data(line, &lines[index..], is_header, proof) {
        Some(evidence) => Ok(format!("{}: {evidence}", line.quoted())),
        None => Err(unclear_start(own_header(line, lines), &lines[index])),
    };
    Ok(TableStart { index, is_header, left_out: lines[..index].iter().map(explain).collect::<Result<_>>()? })
}

/// Refuses a row below the header that may be the real one, or units such as `,kg,m`.
fn refuse_second_header(table: &[SampleRow<'_>]) -> Result<()> {
    let [header, first, below @ ..] = table else { return Ok(()) };
    // A single number is too often a year by chance. It counts only if the line above has a digit too, as a
    // dated title has.
    let is_dated = header.text.contains(|c: char| c.is_ascii_digit());
    let may_be_years = below.len() > 1 && (first.values > 1 || is_dated) || is_run_of_years(first);
    if may_be_years && stands_out(first, below, has_only_years) {
        return Err(unclear_start(header, first));
    }
    if first.values > 0 || !first.words().any(|(column, _)| is_column_of_values(below, column)) {
        return Ok(());
    }
    let error =
        err!(BAD_COPY_FILE_FORMAT, "{}, could be more of the header, or a row of data", first.quoted());
    Err(error.hint(format!(
        "SKIP {} with HEADER false leaves it out with the header. SKIP with the number of lines above the \
        header loads it.",
        first.next.lines
    )))
}

fn is_column_of_values(rows: &[SampleRow<'_>], column: usize) -> bool {
    let words = rows.iter().filter(|row| row.kind(column) == Some(Kind::Text)).count();
    let cells = rows.iter().filter_map(|row| row.kind(column)).count();
    (cells - words) * 2 > rows.len() && words * 10 <= cells
}

/// The words above a row of values that may be its header, or else the row itself.
fn own_header<'l, 'a>(row: &'l SampleRow<'a>, lines: &'l [SampleRow<'a>]) -> &'l SampleRow<'a> {
    let above = lines.iter().take_while(|line| line.row.line < row.row.line).last();
    above.filter(|line| line.values == 0 && row.values > 0 && line.filled >= row.filled).unwrap_or(row)
}

fn unclear_start(upper: &SampleRow<'_>, lower: &SampleRow<'_>) -> Error {
    let skip = lower.row.line - 1;
    let mut hint = format!(
        "SKIP {skip} starts it on line {}, and SKIP {} on line {}.",
        lower.row.line,
        upper.row.line - 1,
        upper.row.line
    );
    let mut message =
        format!("the table and its header could start on {}, or on {}", upper.quoted(), lower.quoted());
    if !upper.has_shape_of(lower) {
        message += &format!(": the number of fields goes from {} to {}", upper.width(), lower.width());
    }
    if upper.width() == 1 {
        hint += " DELIMITER 'none' reads each line as one value.";
    }
    err!(BAD_COPY_FILE_FORMAT, "{message}").hint(hint)
}

/// Whether a row is shaped like those below it, and about as full.
fn is_like_rest(lines: &[SampleRow<'_>], index: usize) -> bool {
    let line = &lines[index];
    let below = &lines[index + 1..];
    // A table of figures often has no heading in its corner.
    let filled = line.filled + usize::from(line.cell(0).is_empty());
    !most(below, |other| !other.has_shape_of(line)) && !most(below, |other| other.filled >= filled * 2)
}

/// Whether a row has only words, and one of them is above a column that has little but values.
pub(super) fn heads_values(lines: &[SampleRow<'_>], index: usize) -> bool {
    let line = &lines[index];
    let below = &lines[index + 1..];
    line.values == 0
        && most(below, |other| other.values > 0)
        && is_like_rest(lines, index)
        && line.words().any(|(column, _)| is_column_of_values(below, column))
}

/// How many of a row's cells name one of the table's columns, if they outnumber its values that do not.
fn names_in(line: &SampleRow<'_>, names: &[String]) -> usize {
    let cells: Vec<_> = (0..line.width()).map(|column| line.cell(column).to_owned()).collect();
    let generated = column_names(&cells);
    let is_name = |&column: &usize| {
        let plain = normalized_name(&cells[column]);
        !plain.is_empty() && (names.contains(&plain) || names.contains(&generated[column]))
    };
    let (named, others): (Vec<_>, Vec<_>) = (0..cells.len()).partition(is_name);
    let values = others.iter().filter(|&&column| line.kind(column).is_some_and(|kind| kind != Kind::Text));
    if named.len() > values.count() { named.len() } else { 0 }
}

/// The first row that names most of the table's columns.
pub(super) fn naming_row(lines: &[SampleRow<'_>], table: &[(String, Type)]) -> Option<usize> {
    let names: Vec<_> = table.iter().map(|(name, _)| normalized_name(name)).collect();
    let mut best = None;
    let mut most_names = 0;
    for (index, line) in lines.iter().enumerate() {
        let count = names_in(line, &names);
        if count > most_names && count * 2 >= names.len().min(line.filled) && is_like_rest(lines, index) {
            best = Some(index);
            most_names = count;
        }
        if most_names == names.len() {
            break;
        }
    }
    best
}

/// The first row that is like those below it, or a later one that is clearly their header.
fn first_row(lines: &[SampleRow<'_>]) -> usize {
    let mut start = (0..lines.len()).find(|&index| is_like_rest(lines, index)).unwrap_or(0);
    for index in start + 1..lines.len() {
        let rival = &lines[index];
        if !heads_values(lines, index) || rival.repeats(&lines[start]) {
            continue;
        }
        // Under a header and rows of data, it is a row with a word in place of a value.
        let is_among_data = lines[start].values == 0
            && rival.extent <= lines[start].extent
            && !is_set_off(&lines[index..])
            && lines[start + 1..index].iter().any(|line| could_be_data(line, &lines[index..]));
        if !is_among_data {
            start = index;
        }
    }
    start
}

/// Whether a blank row comes before the first of these rows, but not after each.
fn is_set_off(table: &[SampleRow<'_>]) -> bool {
    table[0].follows_blank && !most(&table[1..], |line| line.follows_blank)
}

/// Whether a line has a cell of another kind than the values that the table has in that column.
fn contradicts(line: &SampleRow<'_>, table: &[SampleRow<'_>]) -> bool {
    (0..line.width()).any(|column| {
        line.kind(column).zip(value_kind(&table[1..], column)).is_some_and(|(own, usual)| own != usual)
    })
}

fn could_be_data(line: &SampleRow<'_>, table: &[SampleRow<'_>]) -> bool {
    line.has_shape_of(&table[0]) && !contradicts(line, table)
}

/// The header of a table among the lines above the one that was found: words above rows of one pattern.
fn other_table<'l, 'a>(above: &'l [SampleRow<'a>]) -> Option<&'l SampleRow<'a>> {
    let heads_rows = |&index: &usize| {
        let line = &above[index];
        // Two rows of a label and a value are more often a statement's details than a table.
        let rows = if line.filled == 2 { 3 } else { 2 };
        let is_row = |row: &SampleRow<'_>| {
            row.values > 0 && row.kinds == above[index + 1].kinds && !row.cell(0).ends_with(':')
        };
        line.values == 0
            && line.filled > 1
            && !line.is_comment()
            && above.get(index + 1..=index + rows).is_some_and(|rows| rows.iter().all(is_row))
    };
    (0..above.len()).find(heads_rows).map(|index| &above[index])
}

/// The evidence that a line above the table is no part of it, if there is any.
fn why_not_data(
    line: &SampleRow<'_>,
    table: &[SampleRow<'_>],
    has_header: bool,
    proof: Option<HeaderProof>,
) -> Option<String> {
    let first = &table[0];
    let has_shape = line.has_shape_of(first);
    let set_off = is_set_off(table);
    let is_alone = line.filled == 1 && first.filled > 1;
    let is_sparse = most(table, |row| row.filled > line.filled);
    if line.is_comment() && (is_alone || !could_be_data(line, table)) {
        return Some("it is a comment".into());
    }
    // If the row is a header only by convention, it could equally be data below a narrower header.
    let is_sure = proof.is_some() || first.values > 0 || contradicts(first, table);
    // Such as `Staff list` above three or more full columns, unless their commas are those of prose.
    let is_caption = line.text.contains(' ')
        && first.filled > 2
        && !first.text.contains(", ")
        && table.iter().all(|row| row.filled > 1);
    if !has_header || !(is_sure || is_alone && (set_off || is_caption)) {
        return None;
    }
    if !has_shape {
        let noun = if line.width() == 1 { "field" } else { "fields" };
        return Some(format!("it has {} {noun}, and the header below it {}", line.width(), first.width()));
    }
    if is_sparse && (is_alone || set_off && line.extent < first.extent) {
        return Some(format!(
            "it is above the header, and fills {} of {} fields",
            line.filled,
            first.width()
        ));
    }
    let is_no_header =
        set_off || proof == Some(HeaderProof::Names) || line.values > 0 || line.filled * 2 <= first.filled;
    (is_no_header && contradicts(line, table))
        .then(|| "it is above the header, and its fields are not of their columns' kinds".into())
}

/// Whether the table's first row is a header, when it does not name the columns.
fn is_header(
    line: &SampleRow<'_>,
    below: &[SampleRow<'_>],
    table: Option<&[(String, Type)]>,
) -> Result<bool> {
    let recurs = |column: usize| {
        below.iter().any(|other| other.cell(column) == line.cell(column) && !other.repeats(line))
    };
    // A cell of another kind than its column is a vote for a header, and any other value is a vote for data.
    let mut unlike = 0;
    let mut values = 0;
    for column in 0..line.width() {
        match (line.kind(column), value_kind(below, column)) {
            (Some(own), Some(usual)) if own != usual && !recurs(column) => unlike += 1,
            (Some(Kind::Text), None) | (None, _) => {}
            (Some(_), _) => values += 1,
        }
    }
    let names_a_column = table.is_some_and(|table| {
        line.words()
            .any(|(_, word)| table.iter().any(|(name, _)| normalized_name(name) == normalized_name(word)))
    });
    let is_header = match (unlike, values) {
        _ if unlike > values => Some(true),
        _ if names_a_column => None,
        (0, 0) => words_are_header(line, below, table, line.words().any(|(column, _)| recurs(column))),
        _ if table.is_none() && stands_out(line, below, is_run_of_years) => Some(true),
        (0, _) if !TRAITS.into_iter().any(|has| stands_out(line, below, has)) => Some(false),
        _ => None,
    };
    is_header.ok_or_else(|| {
        let by_position = match table {
            Some(_) => format!(" SKIP {} with HEADER false takes the columns by position.", line.next.lines),
            None => String::new(),
        };
        err!(BAD_COPY_FILE_FORMAT, "{}, could be a header or a row of data", line.quoted())
            .hint(format!("Say which, with HEADER true or HEADER false.{by_position}"))
    })
}

/// Decides about a first row of words above columns of words, if anything does.
fn words_are_header(
    line: &SampleRow<'_>,
    below: &[SampleRow<'_>],
    table: Option<&[(String, Type)]>,
    recurs: bool,
) -> Option<bool> {
    // Such as `A-102`, `$5` or an e-mail address.
    let is_code = |text: &str| text.contains(|c: char| c.is_ascii_digit() || c == '@');
    let over_codes: Vec<_> =
        line.words().filter(|(column, _)| most(below, |other| is_code(other.cell(*column)))).collect();
    let is_like_column = |&&(column, word): &&(usize, &str)| match is_numbered_word(word) {
        true => most(below, |other| is_numbered_word(other.cell(column))),
        false => is_code(word),
    };
    let codes = over_codes.iter().filter(is_like_column).count();
    let is_value = |line: &SampleRow<'_>, column| line.kind(column).is_some_and(|kind| kind != Kind::Text);
    let lacks_value = (1..line.width()).any(|column| most(below, |other| is_value(other, column)));
    let is_like_data = recurs || lacks_value || codes * 2 > over_codes.len();
    let Some(table) = table else {
        // By convention a file has a header, and a new table's definition shows what was taken for one.
        return (!is_like_data && !line.text.starts_with("# ")).then_some(true);
    };
    // A heading would fail to parse as a value of such a type, so reading the row as data cannot silently go
    // wrong.
    let is_checked = line.words().any(|(column, _)| table.get(column).is_some_and(|(_, ty)| !is_text(ty)));
    (is_like_data || is_checked).then_some(false)
}

/// Such as `address1` or `Phone 2`.
fn is_numbered_word(text: &str) -> bool {
    let word = text.strip_suffix(|c: char| c.is_ascii_digit()).unwrap_or_default();
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == ' ' || c == '_');
    word.chars().count() > 2 && word.chars().all(|c| c.is_alphabetic() || c == ' ' || c == '_')
}

/// What a header of numbers tends to have. A row of data has none of these, unless the other rows do too.
const TRAITS: [fn(&SampleRow<'_>) -> bool; 5] = [
    has_only_years,
    |line| numbers(line).is_some_and(|numbers| numbers.len() > 2 && has_equal_steps(&numbers)),
    |line| {
        let ascends = |numbers: Vec<f64>| numbers.len() > 2 && numbers.is_sorted_by(|a, b| a < b);
        line.kind(0) != Some(Kind::Number) && numbers(line).is_some_and(ascends)
    },
    |line| line.cell(0).is_empty(),
    |line| line.cell(0).starts_with(char::is_lowercase),
];

/// Whether a row has a trait that hardly any row below it has.
fn stands_out(line: &SampleRow<'_>, below: &[SampleRow<'_>], has: fn(&SampleRow<'_>) -> bool) -> bool {
    has(line) && below.iter().filter(|other| has(other)).count() * 5 < below.len()
}

/// A row's numbers, if it has any and they are all plainly spelled.
fn numbers(line: &SampleRow<'_>) -> Option<Vec<f64>> {
    let columns = (0..line.width()).filter(|&column| line.kind(column) == Some(Kind::Number));
    let numbers: Option<Vec<_>> = columns.map(|column| line.cell(column).parse().ok()).collect();
    numbers.filter(|numbers| !numbers.is_empty())
}

fn has_only_years(line: &SampleRow<'_>) -> bool {
    numbers(line).is_some_and(|numbers| numbers.len() == line.values && numbers.iter().all(is_year))
}

fn is_year(number: &f64) -> bool {
    YEARS.contains(number) && number.fract() == 0.0
}

fn has_equal_steps(numbers: &[f64]) -> bool {
    let step = numbers[1] - numbers[0];
    step != 0.0 && numbers.windows(2).all(|pair| (pair[1] - pair[0] - step).abs() < step.abs() * 1e-6)
}

fn is_run_of_years(line: &SampleRow<'_>) -> bool {
    numbers(line).is_some_and(|years| {
        let is_run = match years[..] {
            [] | [_] => false,
            [first, second] => (first - second).abs() == 1.0,
            _ => has_equal_steps(&years),
        };
        is_run && years.len() == line.values && years.iter().all(is_year)
    })
}
