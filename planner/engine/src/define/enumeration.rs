//! Enum types. A stored value is its label's oid, so adding or renaming a label rewrites no row.

use seine_binder::stored::EnumLabelRename;
use seine_parser::syntax::{EnumAction, ObjectKind, QualifiedName};
use seine_tables::catalog::{Access, Enum, Namespace, Object, oids};
use seine_tables::transaction::LockMode;
use seine_types::{Label, Result, Type, bail, err};

use super::CatalogEditor;
use super::naming::MAX_NAME_BYTES;

fn require_new_label(labels: &[Label], text: &str) -> Result<()> {
    if text.len() > MAX_NAME_BYTES {
        return Err(err!(INVALID_NAME, "invalid enum label \"{text}\"")
            .detail(format!("A label has at most {MAX_NAME_BYTES} bytes.")));
    }
    if labels.iter().any(|label| label.text == text) {
        bail!(DUPLICATE_OBJECT, "enum label \"{text}\" already exists");
    }
    Ok(())
}

fn position(labels: &[Label], text: &str) -> Result<usize> {
    let position = labels.iter().position(|label| label.text == text);
    position.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "\"{text}\" is not an existing enum label"))
}

impl CatalogEditor {
    pub(super) fn create_enum(&mut self, name: &QualifiedName, texts: &[String]) -> Result<()> {
        let schema = self.creation_schema(name, false)?;
        if schema.temporary {
            bail!(FEATURE_NOT_SUPPORTED, "a type cannot be temporary");
        }
        self.require_free(Namespace::Types(schema.oid), &name.name.text)?;
        let oid = self.new_oid()?;
        let array_oid = self.new_oid()?;
        let mut labels = Vec::new();
        for text in texts {
            require_new_label(&labels, text)?;
            labels.push(Label { oid: self.new_oid()?, text: text.clone() });
        }
        let name = name.name.text.clone();
        let access = Access::owned_by(self.context.user);
        self.put(Enum { oid, array_oid, schema: schema.oid, name, access, comment: None, labels })
    }

    pub(super) fn alter_enum(&mut self, name: &QualifiedName, action: &EnumAction) -> Result<()> {
        let Some(Object::Enum(old)) = self.find_and_lock(ObjectKind::Type, name)? else {
            return Err(self.not_found(ObjectKind::Type, name));
        };
        let mut labels = old.labels.clone();
        match action {
            EnumAction::Add { label, if_not_exists, before, after } => {
                if let Err(error) = require_new_label(&labels, label) {
                    return self.skip_or_fail(*if_not_exists && position(&labels, label).is_ok(), error);
                }
                let place = match (before, after) {
                    (Some(neighbour), _) => position(&labels, neighbour)?,
                    (_, Some(neighbour)) => position(&labels, neighbour)? + 1,
                    (None, None) => labels.len(),
                };
                labels.insert(place, Label { oid: self.new_oid()?, text: label.clone() });
            }
            EnumAction::Rename { from, to } => {
                let position = position(&labels, from)?;
                require_new_label(&labels, to)?;
                labels[position].text = to.clone();
                return self.relabel(Enum { labels, ..Enum::clone(&old) }, from);
            }
        }
        self.put(Enum { labels, ..Enum::clone(&old) })
    }

    /// Stores an enum in which `label` has a new name, and puts that name in the SQL that has the old one.
    fn relabel(&mut self, renamed: Enum, label: &str) -> Result<()> {
        let enumeration = renamed.oid;
        let before = self.context.with(|state| state.user = oids::FIRST_ROLE);
        self.put(renamed)?;
        let after = self.context.clone();
        let relabelling = EnumLabelRename { enumeration, label, before: &before, after: &after };
        let uses_enum = |oid| {
            let mut types = before.snapshot.relation(oid).into_iter().flat_map(|relation| relation.shape());
            oid == enumeration || types.any(|(_, ty)| *ty.element().unwrap_or(ty) == Type::Enum(enumeration))
        };
        for old in before.snapshot.relations() {
            let named = old.stored_sql().into_iter().flat_map(|sql| &sql.names).map(|name| name.oid);
            let mut involved = named.chain([old.oid]).chain(old.holder());
            // An index's expression may name the enum in a cast alone.
            if !involved.any(uses_enum) && old.as_index().is_none_or(|index| index.is_built()) {
                continue;
            }
            let new = relabelling.apply(old)?;
            if new != **old {
                self.lock([old.oid], LockMode::Exclusive)?;
                if self.snapshot().relation(old.oid) != Some(old) {
                    bail!(
                        SERIALIZATION_FAILURE,
                        "{} \"{}\" changed while the label was renamed",
                        old.noun(),
                        old.name
                    );
                }
                self.put(new)?;
            }
        }
        Ok(())
    }
}
