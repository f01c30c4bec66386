//! COMMENT ON.

use seine_parser::syntax::{CommentTarget, ObjectKind};
use seine_types::Result;

use super::alter::with_comment;
use super::editor::require_kind;
use super::{CatalogEditor, column, constraint};

impl CatalogEditor {
    pub(super) fn comment(&mut self, target: &CommentTarget, text: Option<&str>) -> Result<()> {
        let comment = text.filter(|text| !text.is_empty()).map(str::to_owned);
        match target {
            CommentTarget::Object(ObjectKind::Extension, name) => {
                self.comment_on_extension(&name.name.text, comment)
            }
            CommentTarget::Object(kind, name) => {
                let object = self.find_and_lock(*kind, name)?.ok_or_else(|| match kind {
                    ObjectKind::Index => self.no_relation(name),
                    _ => self.not_found(*kind, name),
                })?;
                // Tools that know nothing of clusters take one for a table.
                if *kind != ObjectKind::Table || require_kind(&object, ObjectKind::Cluster).is_err() {
                    require_kind(&object, *kind)?;
                }
                self.put(with_comment(&object, comment))
            }
            CommentTarget::Column { table, column } => {
                let table = self.lock_existing_relation(table)?;
                let position = column::position(&table, column)?;
                self.edit(table.oid, |table| table.columns[position].comment = comment)
            }
            CommentTarget::Constraint { table, constraint } => {
                let table = self.lock_existing_relation(table)?;
                let position = constraint::position(&table, constraint)?;
                self.edit(table.oid, |table| table.constraints[position].comment = comment)
            }
        }
    }
}
