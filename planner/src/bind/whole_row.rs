//! Whole rows in a view, such as the `t` of `to_json(t)`.
//!
//! A view knows a relation's columns as they were when it was made (see [`super::names`]). A whole row
//! is the exception: as in PostgreSQL, it has the columns that the relation has today. That holds where
//! the row is turned into JSON or text. Elsewhere it keeps its old fields, since the view's own column
//! types, and the views built on those, rest on them.

use seine_storage::Result;

use super::Binder;
use super::scope::Column;
use crate::plan::{Expr, VarId};

/// A whole-row reference in SQL that is being stored, printed or bound again.
pub(super) struct WholeRow {
    /// With the columns that the text knows.
    pub(super) known: Expr,
    pub(super) known_vars: Vec<VarId>,
    pub(super) current: Expr,
    pub(super) current_vars: Vec<VarId>,
}

pub(super) fn vars_of(columns: &[Column]) -> Vec<VarId> {
    columns.iter().filter_map(|column| column.expr.as_var()).collect()
}

impl Binder<'_> {
    /// Gives a value that is about to be serialized today's columns, if it is a relation's whole row.
    pub(super) fn use_current_row(&mut self, value: &mut Expr) -> Result<()> {
        let Some(place) = self.names.whole_rows.iter().rposition(|row| row.known == *value) else {
            return Ok(());
        };
        let row = self.names.whole_rows.remove(place);
        let Some(notes) = &mut self.names.notes else {
            *value = row.current;
            return row.current_vars.into_iter().try_for_each(|var| self.require_readable(var));
        };
        // The text depends on no column in particular.
        for var in row.known_vars {
            if let Some(noted) = notes.columns.iter().rposition(|noted| *noted == (var, None)) {
                notes.columns.remove(noted);
            }
        }
        Ok(())
    }
}
