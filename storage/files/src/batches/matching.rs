//! Matches a file's columns to a table's.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use seine_types::{Result, Type, Value, err};

use super::BatchSink;
use crate::io::PartitionValue;

/// Leaves room in an identifier for the number that tells repeated names apart.
const MAX_NAME_BYTES: usize = 58;
/// No table can have these columns, though files of bounding boxes do.
const SYSTEM_COLUMNS: [&str; 6] = ["xmin", "xmax", "cmin", "cmax", "ctid", "tableoid"];
/// What Hive, Spark and Arrow call the folder of the rows whose key is NULL.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// `Unit Price (€)` is `unit_price`. `Sales %` is `sales_percent`, since it is not sales.
pub(crate) fn normalized_name(heading: &str) -> String {
    let lower = heading.to_lowercase().replace('%', " percent ");
    let is_accent = |c: char| ('\u{300}'..'\u{370}').contains(&c);
    let words = lower.split(|c: char| !c.is_alphanumeric() && !is_accent(c)).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim_end_matches('_').to_owned()
}

/// Whether a heading has symbols besides words and their separators, as `Order #` has.
fn has_symbols(heading: &str) -> bool {
    heading.trim_matches(['_', '-']) != heading
        || heading.contains(|c: char| !c.is_alphanumeric() && !matches!(c, ' ' | '_' | '-'))
}

/// A column name for each heading: plain, never empty and never repeated.
pub(crate) fn column_names(headings: &[String]) -> Vec<String> {
    // Headings without symbols choose first: of `Order #` and `Order`, the second gets `order`.
    let mut positions: Vec<_> = (0..headings.len()).collect();
    positions.sort_by_key(|&position| (headings[position].is_empty(), has_symbols(&headings[position])));
    let mut names = vec![String::new(); headings.len()];
    let mut taken = HashSet::from(SYSTEM_COLUMNS.map(str::to_owned));
    for position in positions {
        let mut name = normalized_name(&headings[position]);
        if name.is_empty() {
            name = format!("column{}", position + 1);
        }
        while !taken.insert(name.clone()) {
            name += &format!("_{}", position + 1);
        }
        names[position] = name;
    }
    names
}

fn partition_value<'a>(folders: &'a [PartitionValue], column: &str) -> Option<&'a str> {
    folders
        .iter()
        .find(|folder| normalized_name(&folder.name) == normalized_name(column))
        .map(|folder| &*folder.text)
}

/// Where each of the table's columns gets its values from.
#[derive(Default)]
pub(crate) struct ColumnMapping {
    /// The table's columns that the file fills, and for each its position in the file.
    columns: Vec<String>,
    pub(crate) sources: Vec<usize>,
    /// The columns that the file's folders fill.
    constants: Vec<PartitionValue>,
    /// The file's columns that the table lacks, as a list to show.
    left_out: String,
    /// What a user should be told about the pairing.
    pub(crate) note: Option<String>,
}

impl ColumnMapping {
    /// Tells the sink to expect the file's columns and then the partition columns, and returns the values of
    /// the latter.
    pub(crate) fn choose_columns(&self, sink: &mut dyn BatchSink) -> Result<Vec<Value>> {
        sink.ignore_file_columns(&self.left_out)?;
        let names = self.columns.iter().chain(self.constants.iter().map(|constant| &constant.name));
        sink.choose_columns(&names.cloned().collect::<Vec<_>>())?;
        let value = |(PartitionValue { name, text }, (_, ty)): (&PartitionValue, &(String, Type))| {
            if text == NULL_FOLDER || text == "NULL" && !is_text(ty) {
                return Ok(Value::Null);
            }
            seine_types::parse_text(text, ty, sink.context())
                .map_err(|error| error.context(format!("folder \"{name}={text}\"")))
        };
        self.constants.iter().zip(&sink.columns()[self.columns.len()..]).map(value).collect()
    }

    /// Gives the folders' values to those of `columns` that they name, and returns the others.
    fn fill_from_partitions<'a>(
        &mut self,
        columns: impl Iterator<Item = &'a String>,
        folders: &[PartitionValue],
    ) -> Vec<String> {
        let mut unfilled = Vec::new();
        for name in columns.cloned() {
            match partition_value(folders, &name) {
                Some(text) => self.constants.push(PartitionValue { name, text: text.to_owned() }),
                None => unfilled.push(name),
            }
        }
        unfilled
    }
}

pub(crate) fn is_text(ty: &Type) -> bool {
    matches!(ty, Type::Text | Type::Varchar(_) | Type::Char(_) | Type::Name)
}

fn quoted_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ")
}

/// For a file without a header. Its `width` is a range, since its last columns may be empty.
pub(crate) fn match_by_position(
    width: RangeInclusive<usize>,
    table: &[(String, Type)],
    folders: &[PartitionValue],
) -> Result<ColumnMapping> {
    let mut mapping = ColumnMapping::default();
    let folders = if width.contains(&table.len()) { &[] } else { folders };
    mapping.columns = mapping.fill_from_partitions(table.iter().map(|(name, _)| name), folders);
    if !width.contains(&mapping.columns.len()) {
        let error = err!(
            BAD_COPY_FILE_FORMAT,
            "the file has no header and {} columns, but the table has {}",
            width.end(),
            table.len()
        );
        return Err(error.hint("List the columns to load, as in COPY t (a, b), or name the DELIMITER."));
    }
    mapping.sources = (0..mapping.columns.len()).collect();
    Ok(mapping)
}

/// For each of the table's columns, the position of the heading that names it.
fn find_headings(headings: &[String], present: &[usize], table: &[&String]) -> Result<Vec<Option<usize>>> {
    let names = column_names(headings);
    let plain_headings: Vec<_> = headings.iter().map(|heading| normalized_name(heading)).collect();
    let plain_columns: Vec<_> = table.iter().map(|column| normalized_name(column)).collect();
    // A table that was created from a file with repeated headings has a numbered column for each.
    let is_numbered = |at: usize| names[at] != plain_headings[at] && table.contains(&&names[at]);
    let tests: [&dyn Fn(usize, usize) -> bool; 4] = [
        &|at, column| is_numbered(at) && names[at] == *table[column],
        &|at, column| headings[at] == *table[column],
        &|at, column| plain_headings[at] == plain_columns[column] && !has_symbols(&headings[at]),
        &|at, column| plain_headings[at] == plain_columns[column] && !plain_columns[column].is_empty(),
    ];
    let mut free = present.to_vec();
    let mut sources = vec![None; table.len()];
    for fits in tests {
        for (column, source) in sources.iter_mut().enumerate().filter(|(_, source)| source.is_none()) {
            let mut fitting = free.iter().copied().filter(|&at| fits(at, column));
            *source = fitting.next();
            if let Some((first, second)) = source.zip(fitting.next()) {
                let [first, second] = [first, second].map(|at| &headings[at]);
                let error = err!(
                    BAD_COPY_FILE_FORMAT,
                    "two headings, \"{first}\" and \"{second}\", fit the column \"{}\"",
                    table[column]
                );
                return Err(error.hint("Rename one of them, or name the column exactly as the one to load."));
            }
            free.retain(|&at| Some(at) != *source);
        }
    }
    Ok(sources)
}

/// Whether a heading is like another column than the one at its own position, as `lon` is like `longitude`.
fn suggests_other_order(headings: &[&String], columns: &[String]) -> bool {
    let is_like = |heading: &str, column: &str| {
        let [heading, column] = [heading, column].map(|name| normalized_name(name).replace('_', ""));
        heading.len().min(column.len()) > 2 && (heading.contains(&column) || column.contains(&heading))
    };
    let mut pairs = headings.iter().zip(columns);
    pairs.any(|(heading, own)| !is_like(heading, own) && columns.iter().any(|other| is_like(heading, other)))
}

/// Matches by name, in any case and order, or by position if no name matches. `present` are the positions of
/// the file's columns that have a heading or a value.
pub(crate) fn match_by_name(
    headings: &[String],
    present: &[usize],
    table: &[(String, Type)],
    folders: &[PartitionValue],
) -> Result<ColumnMapping> {
    let table: Vec<_> = table.iter().map(|(name, _)| name).collect();
    let sources = find_headings(headings, present, &table)?;
    let found = || table.iter().copied().zip(&sources);
    let mut mapping = ColumnMapping::default();
    let unfilled = found().filter(|(_, source)| source.is_none()).map(|(column, _)| column);
    let unfilled = mapping.fill_from_partitions(unfilled, folders);
    let names = column_names(headings);
    let unused = present.iter().filter(|&&at| !sources.contains(&Some(at)));
    let unused: Vec<_> =
        unused.map(|&at| if headings[at].is_empty() { &names[at] } else { &headings[at] }).collect();
    if unused.len() == present.len()
        && unused.len() == unfilled.len()
        && !suggests_other_order(&unused, &unfilled)
    {
        let note = Some("no name in the file is one of the table's, so columns are taken by position".into());
        return Ok(ColumnMapping { columns: unfilled, sources: present.to_vec(), note, ..mapping });
    }
    let new_name = unused.first().map(|heading| normalized_name(heading)).unwrap_or_default();
    let unfilled = quoted_list(&unfilled);
    let unused = quoted_list(unused);
    mapping.note = match (unfilled.is_empty(), unused.is_empty()) {
        (true, true) => None,
        (true, false) => Some(format!("left out {unused}, which the table lacks")),
        (false, true) => Some(format!("used defaults for {unfilled}, which the file lacks")),
        // One may be a misspelling of the other.
        (false, false) => {
            let error = err!(BAD_COPY_FILE_FORMAT, "the file has {unused} where the table has {unfilled}");
            return Err(error.hint(format!(
                "If they are the same, rename the table's column to match, as to \"{new_name}\". \
                If not, list only the columns that both have, as in COPY t (a, b)."
            )));
        }
    };
    (mapping.columns, mapping.sources) =
        found().filter_map(|(column, source)| Some((column.clone(), (*source)?))).unzip();
    Ok(ColumnMapping { left_out: unused, ..mapping })
}
