//! Schema inference: chooses the column types of a new table so that no value of the file changes when it is
//! loaded.

use std::collections::BTreeMap;

use seine_types::{Cancel, Result};

use super::DetectedFile;
use super::values::Kind;
use crate::io::InputFile;
use crate::options::{AutoOptions, DecimalMark};

/// Spreadsheets count days from 1900, which takes five digits from 1927 on.
const SERIAL_DATE_DIGITS: usize = 5;

/// The columns of a table that would hold a file.
pub struct InferredSchema {
    /// Each name with its type, as SQL spells it.
    pub columns: Vec<(String, String)>,
    /// Where a type may not be the one that the user expects.
    pub notes: Vec<String>,
}

pub(crate) fn infer_schema(
    input: &InputFile,
    auto_options: &AutoOptions,
    table: &str,
) -> Result<InferredSchema> {
    let threads = rayon::current_num_threads();
    let (file, profile) =
        DetectedFile::examine(input, auto_options, None, table, threads, &Cancel::default())?;
    let names = &file.layout.names;
    let has_word =
        |position: usize, words: &[&str]| names[position].split('_').any(|word| words.contains(&word));
    // 3.9 comes before 3.11, and is not 3.90.
    let is_version = |position: usize| {
        has_word(position, &["version", "release"])
            && profile.columns[position].digits(DecimalMark::Point).fraction > 0
    };
    let is_number =
        |position: usize| profile.columns[position].kind().0 == Kind::Number && !is_version(position);
    // Keep one column for each decimal mark that is proven, so that the cost stays linear in the number of
    // columns.
    let mut proving = BTreeMap::new();
    for position in (0..names.len()).filter(|&position| is_number(position)) {
        if let Some(mark) = profile.columns[position].mark.proven(&names[position]).ok().flatten() {
            proving.insert(mark, position);
        }
    }
    let proving: Vec<_> = proving.into_values().collect();
    let mut schema = InferredSchema { columns: Vec::new(), notes: Vec::new() };
    for position in file.present(&profile) {
        let evidence = &profile.columns[position];
        let name = &names[position];
        let mark = match is_number(position) {
            true => file.decimal_mark(&profile, position, &proving, false)?,
            false => DecimalMark::Point,
        };
        if has_word(position, &["date", "day", "datum", "at"])
            && is_number(position)
            && evidence.digits(mark).whole == SERIAL_DATE_DIGITS
        {
            schema.notes.push(format!("column \"{name}\" holds numbers, which may be a spreadsheet's dates"));
        }
        let ty = if is_version(position) { "text".to_owned() } else { evidence.type_name(mark) };
        schema.columns.push((name.clone(), ty));
        schema
            .notes
            .extend(evidence.kind().1.map(|cause| format!("column \"{name}\" is text because of {cause}")));
    }
    Ok(schema)
}
