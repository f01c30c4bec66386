//! Pairs a file's named columns with a table's.

use seine_storage::{Result, err};

/// Leaves room in an identifier for the number that tells repeated names apart.
const MAX_NAME_BYTES: usize = 58;

/// `Unit Price (€)` is `unit_price`.
pub(super) fn plain_name(heading: &str) -> String {
    let lower = heading.to_lowercase();
    let is_accent = |c: char| ('\u{300}'..'\u{370}').contains(&c);
    let words = lower.split(|c: char| !c.is_alphanumeric() && !is_accent(c)).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

/// A column name for each heading: plain, never empty and never repeated.
pub(super) fn column_names(headings: &[String]) -> Vec<String> {
    let mut taken = std::collections::HashSet::new();
    let name = |(position, heading): (usize, &String)| {
        let mut name = plain_name(heading);
        if name.is_empty() {
            name = format!("column{}", position + 1);
        }
        while !taken.insert(name.clone()) {
            name += &format!("_{}", position + 1);
        }
        name
    };
    headings.iter().enumerate().map(name).collect()
}

pub(super) struct Pairs {
    /// The table's columns that the file fills, and for each its position in the file.
    pub(super) columns: Vec<String>,
    pub(super) sources: Vec<usize>,
    /// The file's columns that the table lacks, as a list to show.
    pub(super) left_out: String,
    /// What a user should be told about the pairing.
    pub(super) note: Option<String>,
}

pub(super) fn quoted_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ")
}

/// Pairs by name, in any case and order; by position if no name matches. `present` are the positions of
/// the file's columns that have a heading or a value.
pub(super) fn pair(headings: &[String], present: &[usize], table: &[String]) -> Result<Pairs> {
    let names = column_names(headings);
    let mut free = present.to_vec();
    let mut sources = vec![None; table.len()];
    for exact in [true, false] {
        for (source, column) in sources.iter_mut().zip(table).filter(|(source, _)| source.is_none()) {
            let plain = plain_name(column);
            let matches = |&at: &usize| {
                if exact { headings[at] == *column } else { names[at] == plain || names[at] == *column }
            };
            *source = free.iter().position(matches).map(|index| free.remove(index));
        }
    }
    if free.len() == present.len() && present.len() == table.len() {
        let note = Some("no name in the file is one of the table's, so columns are taken by position".into());
        return Ok(Pairs { columns: table.to_vec(), sources: free, left_out: String::new(), note });
    }
    let unfilled = quoted_list(
        table.iter().zip(&sources).filter(|(_, source)| source.is_none()).map(|(column, _)| column),
    );
    let unused =
        quoted_list(free.iter().map(|&at| if headings[at].is_empty() { &names[at] } else { &headings[at] }));
    let note = match (unfilled.is_empty(), unused.is_empty()) {
        (true, true) => None,
        (true, false) => Some(format!("left out {unused}, which the table lacks")),
        (false, true) => Some(format!("used defaults for {unfilled}, which the file lacks")),
        // One may be a misspelling of the other.
        (false, false) => {
            let error = err!(BAD_COPY_FILE_FORMAT, "the file has {unused} where the table has {unfilled}");
            return Err(error.hint("Rename them to match, or list the columns to load, as in COPY t (a, b)."));
        }
    };
    let (columns, sources) =
        table.iter().zip(sources).filter_map(|(column, source)| Some((column.clone(), source?))).unzip();
    Ok(Pairs { columns, sources, left_out: unused, note })
}
