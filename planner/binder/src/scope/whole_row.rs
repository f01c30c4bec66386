//! Whole rows in a view, such as the `t` of `to_json(t)` or `GROUP BY t`.
//!
//! A view sees a relation's columns as they were when it was created (see [`super::references`]). A whole-row
//! reference is the exception: as in PostgreSQL, it has the relation's current columns, and depends on none
//! of them. A field that is selected from it, as in `(t).a`, still has its old name.

use seine_parser::syntax;
use seine_types::{Oid, RecordFields, Result};

use super::{Binder, Column, RangeIndex};

/// A field of a record, as the text that is being bound knows it.
pub(crate) struct KnownField {
    pub(crate) name: String,
    /// Its current position in the record. `None` if its column has been dropped.
    pub(crate) position: Option<usize>,
}

impl Binder<'_> {
    /// The columns that make up a range's whole row.
    pub(crate) fn row_columns(&mut self, at: RangeIndex, position: usize) -> Result<Vec<Column>> {
        let Some(current) = self.range_at(at).current_columns.clone() else {
            return self.all_columns(at, position);
        };
        let known = std::mem::replace(&mut self.range_at_mut(at).columns, current);
        let references = self.names.references.take();
        let columns = self.all_columns(at, position);
        self.names.references = references;
        self.range_at_mut(at).columns = known;
        columns
    }

    /// The fields that may be taken from `value`, which is a record of these `fields`.
    pub(crate) fn known_fields(&mut self, value: &syntax::Expr, fields: &RecordFields) -> Vec<KnownField> {
        let own = || {
            let fields = fields.iter().enumerate();
            fields
                .map(|(position, (name, _))| KnownField { name: name.clone(), position: Some(position) })
                .collect()
        };
        let mut known = fields.relation.and_then(|relation| self.stored_fields(relation)).unwrap_or_else(own);
        // In `(t).a` and `(t).*`, a table's fields go by their aliases, as in `t.a`.
        if let syntax::ExprKind::Column(names) | syntax::ExprKind::Star(names) = &value.kind
            && fields.relation.is_some()
            && let Ok(at) = self.range(names)
            && self.range_at(at).table == fields.relation
        {
            for (field, column) in known.iter_mut().zip(&self.range_at(at).columns) {
                field.name.clone_from(&column.name);
            }
        }
        known
    }

    /// A relation's columns as stored SQL knows them, if such SQL is being bound and reads the relation.
    fn stored_fields(&self, relation: Oid) -> Option<Vec<KnownField>> {
        let mut names = self.names.stored.as_ref()?.names.iter();
        let stored = names.find(|name| name.oid == relation && name.end > 0 && !name.columns.is_empty())?;
        let relation = self.context.snapshot.relation(relation)?;
        let fields = stored.columns.iter().map(|column| KnownField {
            name: column.name.clone(),
            position: relation.position_of_id(column.id),
        });
        Some(fields.collect())
    }

    /// Makes the text depend on the column behind one of [`Binder::known_fields`].
    pub(crate) fn record_field(&mut self, fields: &RecordFields, index: usize) {
        let Some(references) = &mut self.names.references else { return };
        let scans = references.objects.iter().filter(|reference| Some(reference.oid) == fields.relation);
        references
            .columns
            .extend(scans.filter_map(|reference| Some((reference.columns.get(index)?.1?, None))));
    }
}
