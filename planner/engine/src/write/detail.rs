//! Formats the values in a constraint error, showing only those that the user may read or has just supplied.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use seine_binder::privileges::{has_column_privilege, has_table_privilege};
use seine_tables::catalog::{Privileges, Relation};
use seine_types::{Result, Type, Value};

use crate::context::StatementContext;

/// A longer value is cut short.
const MAX_SHOWN_CHARACTERS: usize = 64;

/// Decides which columns of a written row the user may be shown.
#[derive(Clone)]
pub(super) struct ColumnVisibility {
    /// The relation whose grants apply: the table, or the cluster through which it is written. Never a view.
    relation: Arc<Relation>,
    /// The positions of the columns that the statement gives values for.
    assigned: Arc<[usize]>,
}

impl ColumnVisibility {
    pub(super) fn new(relation: &Arc<Relation>, assigned: &[usize]) -> Self {
        Self { relation: relation.clone(), assigned: assigned.into() }
    }

    pub(super) fn may_read_table(&self, context: &StatementContext) -> bool {
        has_table_privilege(context.user, &self.relation, Privileges::SELECT, context)
    }

    pub(super) fn may_read_column(&self, position: usize, context: &StatementContext) -> bool {
        has_column_privilege(context.user, &self.relation, position, Privileges::SELECT, context)
    }

    /// `(1, x)` for a user who may read the table, or else `(a) = (1)`. `None` if no column may be shown.
    pub(super) fn show(
        &self,
        rows: &RecordBatch,
        row: usize,
        context: &StatementContext,
    ) -> Result<Option<String>> {
        let columns = &self.relation.columns;
        let is_shown =
            |position: &usize| self.assigned.contains(position) || self.may_read_column(*position, context);
        let shown: Vec<_> = (0..columns.len()).filter(is_shown).collect();
        let values = show_row(shown.iter().map(|&at| (&columns[at].ty, rows.column(at))), row, context)?;
        if self.may_read_table(context) {
            return Ok(Some(format!("({values})")));
        }
        let names: Vec<_> = shown.iter().map(|&position| columns[position].name.as_str()).collect();
        Ok((!names.is_empty()).then(|| format!("({}) = ({values})", names.join(", "))))
    }
}

/// One row's values with commas between them, for an error's detail.
pub(super) fn show_row<'a>(
    columns: impl Iterator<Item = (&'a Type, &'a ArrayRef)>,
    row: usize,
    context: &StatementContext,
) -> Result<String> {
    let mut shown = Vec::new();
    for (ty, values) in columns {
        let mut text = match Value::at(values, row)? {
            Value::Null => "null".to_owned(),
            value => seine_types::to_text(&value, ty, context)?,
        };
        if let Some((end, _)) = text.char_indices().nth(MAX_SHOWN_CHARACTERS) {
            text.replace_range(end.., "...");
        }
        shown.push(text);
    }
    Ok(shown.join(", "))
}
