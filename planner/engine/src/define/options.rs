//! Table options: `WITH (...)`, and ALTER TABLE's SET and RESET.

use seine_parser::syntax::{Name, NamedOption, QualifiedName};
use seine_tables::catalog::{Relation, TableOptions};
use seine_tables::segment::{ColumnId, MAX_BLOCK_ROWS, MAX_PARTITIONS};
use seine_types::{Oid, Result, Type, bail, err};

use super::{CatalogEditor, column};

/// PostgreSQL's storage options, which change no result. Each entry is a prefix of option names.
const IGNORED_OPTIONS: [&str; 7] = [
    "fillfactor",
    "autovacuum_",
    "toast",
    "parallel_workers",
    "vacuum_",
    "log_autovacuum_min_duration",
    "user_catalog_table",
];

/// The options that name columns, which a new table does not have yet when its options are read.
#[derive(Default)]
pub(super) struct ColumnOptions {
    pub(super) index_on: Vec<Name>,
    sort_by: Option<Vec<Name>>,
    partition_by: Option<Vec<Name>>,
}

/// Reads table options into `stored`, and returns those that name columns.
pub(super) fn read_options(options: &[NamedOption], stored: &mut TableOptions) -> Result<ColumnOptions> {
    let mut named = ColumnOptions::default();
    for option in options {
        match option.name.text.as_str() {
            "block_rows" => stored.block_rows = Some(count_option(option, MAX_BLOCK_ROWS.into())? as u32),
            "partitions" => stored.partitions = Some(count_option(option, MAX_PARTITIONS.into())? as u32),
            "index_on" => named.index_on = column_list(option)?,
            "sort_by" => named.sort_by = Some(column_list(option)?),
            "partition_by" => named.partition_by = Some(column_list(option)?),
            "oids" if !option.boolean()? => {}
            "oids" => bail!(FEATURE_NOT_SUPPORTED, "table option \"oids\" is not supported"),
            name if IGNORED_OPTIONS.iter().any(|ignored| name.starts_with(ignored)) => {}
            name => bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\""),
        }
    }
    if stored.partitions.is_some() && stored.partition_by.is_empty() && named.partition_by.is_none() {
        bail!(INVALID_PARAMETER_VALUE, "option \"partitions\" needs option \"partition_by\"");
    }
    Ok(named)
}

/// An option that counts from 1 to `max`.
pub(super) fn count_option(option: &NamedOption, max: u64) -> Result<u64> {
    let text = option.text()?;
    text.parse().ok().filter(|count| (1..=max).contains(count)).ok_or_else(|| {
        err!(INVALID_PARAMETER_VALUE, "invalid value for option \"{}\": {text}", option.name)
            .detail(format!("Valid values are whole numbers from 1 to {max}."))
    })
}

/// An option whose value is column names with commas between them, quoted as in SQL where need be.
pub(super) fn column_list(option: &NamedOption) -> Result<Vec<Name>> {
    let mut quoted = false;
    let names = option.text()?.split(|character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    });
    let name = |text: &str| match seine_parser::qualified_name(text) {
        Ok(QualifiedName { schema: None, name, .. }) => Ok(Name::implied(&name.text, option.name.span.start)),
        _ => Err(err!(INVALID_PARAMETER_VALUE, "option \"{}\" must list column names", option.name)),
    };
    names.map(name).collect()
}

impl CatalogEditor {
    /// Applies the options that name columns, to a relation that has its columns.
    pub(super) fn apply_options(&mut self, oid: Oid, named: &ColumnOptions) -> Result<()> {
        self.apply_layout_options(oid, named)?;
        self.index_on(oid, &named.index_on)
    }

    /// Applies `sort_by` and `partition_by`, which hold for the rows that are written from now on.
    pub(super) fn apply_layout_options(&mut self, oid: Oid, named: &ColumnOptions) -> Result<()> {
        if named.sort_by.is_none() && named.partition_by.is_none() {
            return Ok(());
        }
        let mut table = self.copy(oid)?;
        if let Some(names) = &named.sort_by {
            table.options.sort_by = key_columns(&table, "sort_by", names)?;
        }
        if let Some(names) = &named.partition_by {
            table.options.partition_by = key_columns(&table, "partition_by", names)?;
        }
        table
            .columns
            .iter()
            .try_for_each(|column| self.require_layout_key_type(&table, column.id, &column.ty))?;
        self.put(table)
    }

    /// Refuses a type for a column that the table is arranged by, if storage cannot order or hash it.
    pub(super) fn require_layout_key_type(
        &self,
        table: &Relation,
        column: ColumnId,
        ty: &Type,
    ) -> Result<()> {
        let TableOptions { sort_by, partition_by, .. } = &table.options;
        let option = match ty.key_type() {
            None | Some(Type::Enum(_)) if sort_by.contains(&column) => "sort_by",
            None if partition_by.contains(&column) => "partition_by",
            _ => return Ok(()),
        };
        let ty = seine_types::name(ty, &self.context);
        bail!(FEATURE_NOT_SUPPORTED, "option \"{option}\" cannot have a column of type {ty}")
    }

    pub(super) fn reset_options(&mut self, oid: Oid, names: &[Name]) -> Result<()> {
        let mut table = self.copy(oid)?;
        let options = &mut table.options;
        for name in names {
            match name.text.as_str() {
                "index_on" => {
                    return Err(err!(FEATURE_NOT_SUPPORTED, "option \"index_on\" cannot be reset")
                        .hint("Use DROP INDEX."));
                }
                "block_rows" => options.block_rows = None,
                "sort_by" => options.sort_by.clear(),
                "partition_by" => (options.partition_by, options.partitions) = (Vec::new(), None),
                "partitions" => options.partitions = None,
                _ => {}
            }
        }
        self.put(table)
    }
}

fn key_columns(table: &Relation, option: &str, names: &[Name]) -> Result<Vec<ColumnId>> {
    let mut ids = Vec::new();
    for name in names {
        let id = table.columns[column::position(table, name)?].id;
        if ids.contains(&id) {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in option \"{option}\"");
        }
        ids.push(id);
    }
    Ok(ids)
}
