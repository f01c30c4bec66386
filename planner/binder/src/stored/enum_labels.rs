//! Updates stored SQL when an enum's label is renamed. The SQL has the label as a quoted literal.
//!
//! A literal with the same text may also be an ordinary string. As in [`super::canonical_dates`], each such
//! literal is bound as a parameter, whose inferred type tells the two apart.

use seine_plan::QueryContext;
use seine_tables::catalog::{ColumnDefault, ConstraintKind, KeySource, Relation, RelationKind, StoredSql};
use seine_types::{Oid, Result, Type, err};

use super::ExprPurpose;
use super::canonical_dates::TypedLiteral;
use crate::expression::coerce::UnknownLiterals;
use crate::scope::Binder;
use crate::scope::references::{NameContext, ProbedLiterals, References};

pub struct EnumLabelRename<'a> {
    pub enumeration: Oid,
    /// The label's old name.
    pub label: &'a str,
    /// The catalog before and after the renaming, for a user who may read all of it.
    pub before: &'a QueryContext,
    pub after: &'a QueryContext,
}

impl EnumLabelRename<'_> {
    /// The relation's record with the new label in all of its SQL.
    pub fn apply(&self, old: &Relation) -> Result<Relation> {
        let mut new = old.clone();
        let mut texts = Vec::new();
        for (column, fill) in old.columns.iter().zip(new.columns.iter_mut().map(|column| &mut column.fill)) {
            let ty = &column.ty;
            let column = column.name.as_str();
            match fill {
                ColumnDefault::Default(sql) => texts.push((sql, Some(ExprPurpose::Default { column, ty }))),
                ColumnDefault::Generated(sql) => {
                    texts.push((sql, Some(ExprPurpose::Generated { table: old, column, ty })))
                }
                ColumnDefault::Null | ColumnDefault::Identity { .. } => {}
            }
        }
        for constraint in &mut new.constraints {
            if let ConstraintKind::Check(sql) = &mut constraint.kind {
                texts.push((sql, Some(ExprPurpose::Check { table: old })));
            }
        }
        match &mut new.kind {
            RelationKind::View(query) | RelationKind::MaterializedView { query, .. } => {
                texts.push((query, None))
            }
            RelationKind::Index(index) => {
                let table = self.before.snapshot.require(index.table)?;
                texts.extend(
                    index.predicate.iter_mut().map(|sql| (sql, Some(ExprPurpose::IndexPredicate { table }))),
                );
                for key in &mut index.keys {
                    if let KeySource::Expression(sql) = &mut key.source {
                        texts.push((sql, Some(ExprPurpose::IndexKey { table })));
                    }
                }
            }
            _ => {}
        }
        for (sql, purpose) in texts.into_iter().filter(|(sql, _)| self.may_name_label(sql)) {
            self.rename_label(sql, purpose).ok_or_else(|| {
                let label = self.label;
                let noun = old.noun();
                let name = &old.name;
                err!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot rename enum label \"{label}\" while {noun} \"{name}\" names it"
                )
                .hint("Drop the view, default or check that names it, and make it again afterwards.")
            })?;
        }
        Ok(new)
    }

    fn may_name_label(&self, sql: &StoredSql) -> bool {
        sql.text.contains(self.label)
            || sql.text.contains(&self.label.replace('\'', "''"))
            || sql.text.contains('\\')
    }

    /// Without a purpose, the text is a query. Returns `None` if the label's occurrences cannot be located.
    fn rename_label(&self, sql: &mut StoredSql, purpose: Option<ExprPurpose<'_>>) -> Option<()> {
        let mut binder = Binder::unchecked(self.before, Some(&[]));
        let references = References {
            probes: Some(ProbedLiterals::new()),
            probed_label: Some(self.label.to_owned()),
            ..References::default()
        };
        binder.names = NameContext { stored: Some(sql.clone()), references: Some(references) };
        match purpose {
            Some(purpose) => drop(
                binder.table_expression(&seine_parser::expression(&sql.text).ok()?, purpose, None).ok()?,
            ),
            None => drop(binder.query(&seine_parser::query(&sql.text).ok()?, UnknownLiterals::AsText).ok()?),
        }
        for TypedLiteral { position: start, text: written, ty } in binder.probed_literals() {
            if *ty.element().unwrap_or(&ty) != Type::Enum(self.enumeration) {
                continue;
            }
            let value = seine_types::parse_text(&written, &ty, self.before).ok()?;
            let [old, new] = [written, seine_types::to_text(&value, &ty, self.after).ok()?]
                .map(|text| format!("'{}'", text.replace('\'', "''")));
            sql.text.get(start..).filter(|rest| rest.starts_with(&old))?;
            sql.text.replace_range(start..start + old.len(), &new);
            for name in sql.names.iter_mut().filter(|name| name.start as usize > start) {
                let moved = |place: u32| place + new.len() as u32 - old.len() as u32;
                name.start = moved(name.start);
                name.end = moved(name.end);
            }
        }
        Some(())
    }
}
