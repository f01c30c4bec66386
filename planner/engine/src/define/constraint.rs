//! Adding, checking and renaming constraints. Writes keep them (see `write`).

use seine_binder::privileges;
use seine_binder::stored::{self, ExprPurpose};
use seine_parser::syntax::{self, Name, ReferenceAction};
use seine_tables::catalog::{
    Constraint, ConstraintKind, ForeignKey, Index, KeyAction, Namespace, Privileges, Relation, RelationKind,
};
use seine_tables::segment::ColumnId;
use seine_tables::transaction::LockMode;
use seine_types::{Error, Oid, Result, bail, err};

use super::CatalogEditor;
use super::index::plain_index;
use crate::write::{self, ConstraintCheck};

pub(super) fn no_constraint(table: &Relation, name: &Name) -> Error {
    err!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{}\" does not exist", table.name)
}

pub(super) fn position(table: &Relation, name: &Name) -> Result<usize> {
    let position = table.constraints.iter().position(|constraint| constraint.name == name.text);
    position.ok_or_else(|| no_constraint(table, name))
}

fn require_free_name(table: &Relation, name: &str) -> Result<()> {
    if table.constraints.iter().any(|constraint| constraint.name == name) {
        bail!(DUPLICATE_OBJECT, "constraint \"{name}\" for relation \"{}\" already exists", table.name);
    }
    Ok(())
}

/// `place` completes "column ... does not exist".
fn key_columns(table: &Relation, names: &[Name], place: &str) -> Result<Vec<ColumnId>> {
    let id = |name: &Name| match table.position_of(&name.text) {
        Some(position) => Ok(table.columns[position].id),
        None => Err(err!(UNDEFINED_COLUMN, "column \"{name}\" {place} does not exist")),
    };
    names.iter().map(id).collect()
}

fn action(written: ReferenceAction) -> KeyAction {
    match written {
        ReferenceAction::NoAction => KeyAction::NoAction,
        ReferenceAction::Restrict => KeyAction::Restrict,
        ReferenceAction::Cascade => KeyAction::Cascade,
        ReferenceAction::SetNull => KeyAction::SetNull,
        ReferenceAction::SetDefault => KeyAction::SetDefault,
    }
}

impl CatalogEditor {
    /// Tests a table's existing rows against a rule that it now has.
    pub(super) fn validate(&self, table: Oid, rule: ConstraintCheck<'_>) -> Result<()> {
        self.context.transaction.require_current_rows(table)?;
        match self.snapshot().contents(table).rows() {
            0 => Ok(()),
            _ => write::validate(table, rule, &self.context),
        }
    }

    /// Adds the constraints of one statement. A foreign key may reference a key among them.
    pub(super) fn add_constraints(
        &mut self,
        oid: Oid,
        mut constraints: Vec<&syntax::Constraint>,
    ) -> Result<()> {
        use syntax::ConstraintKind::{Check, ExistingIndex, ForeignKey, PrimaryKey, Unique};
        constraints.sort_by_key(|constraint| match constraint.kind {
            Check(_) => 0,
            PrimaryKey(_) => 1,
            Unique { .. } | ExistingIndex { .. } => 2,
            ForeignKey(_) => 3,
        });
        let mut keys: Vec<(Vec<&str>, bool)> = Vec::new();
        for constraint in constraints {
            let key = match &constraint.kind {
                PrimaryKey(columns) => Some((columns, true)),
                Unique { columns, nulls_distinct } => Some((columns, *nulls_distinct)),
                Check(_) | ForeignKey(_) | ExistingIndex { .. } => None,
            };
            let key =
                key.map(|(columns, distinct)| (columns.iter().map(|c| c.text.as_str()).collect(), distinct));
            let repeats = key.as_ref().is_some_and(|key| keys.contains(key));
            if !(repeats && constraint.name.is_none() && matches!(constraint.kind, Unique { .. })) {
                self.add_constraint(oid, constraint)?;
            }
            keys.extend(key);
        }
        Ok(())
    }

    fn add_constraint(&mut self, oid: Oid, constraint: &syntax::Constraint) -> Result<()> {
        let syntax::Constraint { name, kind, deferrable, initially_deferred, not_valid, position } =
            constraint;
        let table = self.snapshot().require(oid)?.clone();
        let name = name.as_ref().map(|name| name.text.clone());
        let (name, kind) = match kind {
            syntax::ConstraintKind::ForeignKey(key) => {
                let columns: Vec<_> = key.columns.iter().map(|column| column.text.as_str()).collect();
                let name = name.unwrap_or_else(|| self.constraint_name(&table, &columns, "fkey"));
                let key = self.foreign_key(&table, &name, key)?;
                self.context.notice(err!(
                    SUCCESSFUL_COMPLETION,
                    "foreign key \"{name}\" is recorded, but not enforced"
                ));
                let key =
                    ForeignKey { deferrable: *deferrable, initially_deferred: *initially_deferred, ..key };
                (name, ConstraintKind::ForeignKey(key))
            }
            _ if *deferrable || *initially_deferred => {
                return Err(err!(FEATURE_NOT_SUPPORTED, "only a foreign key can be deferrable").at(*position));
            }
            syntax::ConstraintKind::Check(expr) => {
                let sql =
                    stored::record_expression(expr, ExprPurpose::Check { table: &table }, &self.context)?;
                let mut used: Vec<_> =
                    sql.columns_of(oid).filter_map(|id| table.column(id)).map(|c| &*c.name).collect();
                used.dedup();
                let detail = if used.len() == 1 { &used[..] } else { &[] };
                (
                    name.unwrap_or_else(|| self.constraint_name(&table, detail, "check")),
                    ConstraintKind::Check(sql),
                )
            }
            _ if *not_valid => bail!(FEATURE_NOT_SUPPORTED, "a key cannot be marked NOT VALID"),
            syntax::ConstraintKind::ExistingIndex { index, primary } => {
                return self.adopt_index(&table, name, index, *primary);
            }
            syntax::ConstraintKind::PrimaryKey(columns) => {
                return self.add_key(oid, name, unique_index(&table, columns, true)?, true).map(|_| ());
            }
            syntax::ConstraintKind::Unique { columns, nulls_distinct } => {
                return self
                    .add_key(oid, name, unique_index(&table, columns, *nulls_distinct)?, false)
                    .map(|_| ());
            }
        };
        let is_check = matches!(kind, ConstraintKind::Check(_));
        self.push_constraint(oid, name.clone(), kind)?;
        if *not_valid {
            let position = table.constraints.len();
            self.edit(oid, |table| table.constraints[position].validated = false)?;
        } else if is_check {
            self.validate(oid, ConstraintCheck::Check(&name))?;
        }
        Ok(())
    }

    pub(super) fn push_constraint(&mut self, table: Oid, name: String, kind: ConstraintKind) -> Result<()> {
        require_free_name(self.snapshot().require(table)?, &name)?;
        let constraint = Constraint { oid: self.new_oid()?, name, validated: true, comment: None, kind };
        self.edit(table, |table| table.constraints.push(constraint))
    }

    /// Adds a primary or unique key, and returns its index.
    pub(super) fn add_key(
        &mut self,
        oid: Oid,
        name: Option<String>,
        index: Index,
        primary: bool,
    ) -> Result<Oid> {
        let table = self.snapshot().require(oid)?.clone();
        require_no_second_primary(&table, primary)?;
        let columns: Vec<_> =
            index.columns().filter_map(|id| table.column(id)).map(|column| &*column.name).collect();
        let name = match name {
            Some(name) => name,
            None if primary => self.derived_name(&table, &[], "pkey")?,
            None => self.derived_name(&table, &columns, "key")?,
        };
        let index = self.add_index(name, index)?;
        self.push_key(&table, index, primary).map(|()| index)
    }

    /// Records a unique index as a key of the same name.
    fn push_key(&mut self, table: &Relation, index: Oid, primary: bool) -> Result<()> {
        let relation = self.snapshot().require(index)?.clone();
        let columns = relation.as_index().filter(|_| primary).into_iter().flat_map(Index::columns);
        for position in columns.filter_map(|id| table.position_of_id(id)) {
            self.set_not_null(table.oid, position, true)?;
        }
        let kind = if primary { ConstraintKind::PrimaryKey(index) } else { ConstraintKind::Unique(index) };
        self.push_constraint(table.oid, relation.name.clone(), kind)
    }

    fn adopt_index(
        &mut self,
        table: &Relation,
        name: Option<String>,
        written: &Name,
        primary: bool,
    ) -> Result<()> {
        let mut indexes = self.snapshot().indexes(table);
        let Some((relation, index)) = indexes.find(|(relation, _)| relation.name == written.text) else {
            bail!(UNDEFINED_OBJECT, "index \"{written}\" of table \"{}\" does not exist", table.name);
        };
        drop(indexes);
        let oid = relation.oid;
        let keys = [ConstraintKind::PrimaryKey(oid), ConstraintKind::Unique(oid)];
        if table.constraints.iter().any(|constraint| keys.contains(&constraint.kind)) {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "index \"{written}\" is already associated with a constraint"
            );
        }
        if !index.unique
            || !index.is_built()
            || index.keys.iter().any(|key| key.descending || key.nulls_first)
        {
            return Err(err!(WRONG_OBJECT_TYPE, "index \"{written}\" cannot be a key").detail(
                "It must be unique, on plain columns in the default order, and have no WHERE clause.",
            ));
        }
        require_no_second_primary(table, primary)?;
        self.push_key(table, oid, primary)?;
        match name.filter(|name| *name != written.text) {
            Some(name) => self.rename_constraint(table.oid, table.constraints.len(), &name),
            None => Ok(()),
        }
    }

    fn foreign_key(&mut self, table: &Relation, name: &str, key: &syntax::ForeignKey) -> Result<ForeignKey> {
        const PLACE: &str = "referenced in foreign key constraint";
        let syntax::ForeignKey { columns, table: target, referenced, match_full, on_update, on_delete } = key;
        let oid = self.context.find_relation(target)?.ok_or_else(|| self.no_relation(target))?.oid;
        self.lock([oid], LockMode::Reference)?;
        let target = self.snapshot().require(oid)?;
        if !matches!(target.kind, RelationKind::Table(_)) {
            bail!(WRONG_OBJECT_TYPE, "referenced relation \"{}\" is not a table", target.name);
        }
        if target.temporary != table.temporary {
            bail!(INVALID_TABLE_DEFINITION, "a foreign key cannot join a temporary and a permanent table");
        }
        let columns = key_columns(table, columns, PLACE)?;
        let mut referenced = key_columns(target, referenced, PLACE)?;
        let mut keys = self.snapshot().indexes(target).filter(|(_, index)| index.unique && index.is_built());
        let found = if referenced.is_empty() {
            let is_primary =
                |oid| target.constraints.iter().any(|c| c.kind == ConstraintKind::PrimaryKey(oid));
            let (found, index) = keys.find(|(index, _)| is_primary(index.oid)).ok_or_else(|| {
                err!(UNDEFINED_OBJECT, "there is no primary key for referenced table \"{}\"", target.name)
            })?;
            referenced = index.columns().collect();
            found
        } else {
            let fits = |index: &Index| {
                index.keys.len() == referenced.len() && index.columns().all(|id| referenced.contains(&id))
            };
            keys.find(|(_, index)| fits(index)).map(|(found, _)| found).ok_or_else(|| {
                let name = &target.name;
                err!(
                    INVALID_FOREIGN_KEY,
                    "there is no unique constraint matching given keys for referenced table \"{name}\""
                )
            })?
        };
        let positions: Vec<_> = referenced.iter().filter_map(|&id| target.position_of_id(id)).collect();
        privileges::require(self.context.user, target, Privileges::REFERENCES, &positions, &self.context)?;
        if columns.len() != referenced.len() {
            bail!(
                INVALID_FOREIGN_KEY,
                "number of referencing and referenced columns for foreign key disagree"
            );
        }
        let category =
            |table: &Relation, id| table.column(id).map(|column| seine_types::category(&column.ty));
        if columns
            .iter()
            .zip(&referenced)
            .any(|(&ours, &theirs)| category(table, ours) != category(target, theirs))
        {
            return Err(err!(DATATYPE_MISMATCH, "foreign key constraint \"{name}\" cannot be implemented")
                .detail("The types of its columns and of the referenced columns cannot be compared."));
        }
        Ok(ForeignKey {
            columns,
            table: oid,
            referenced,
            index: found.oid,
            match_full: *match_full,
            on_update: action(*on_update),
            on_delete: action(*on_delete),
            deferrable: false,
            initially_deferred: false,
        })
    }

    pub(super) fn validate_constraint(&mut self, oid: Oid, name: &Name) -> Result<()> {
        let table = self.snapshot().require(oid)?;
        let position = position(table, name)?;
        match table.constraints[position].kind {
            ConstraintKind::Check(_) => self.validate(oid, ConstraintCheck::Check(&name.text))?,
            ConstraintKind::ForeignKey(_) => {
                self.context.notice(err!(
                    SUCCESSFUL_COMPLETION,
                    "foreign key \"{name}\" is recorded, but not enforced"
                ));
            }
            ConstraintKind::PrimaryKey(_) | ConstraintKind::Unique(_) => bail!(
                WRONG_OBJECT_TYPE,
                "constraint \"{name}\" of relation \"{}\" is not a foreign key or check constraint",
                table.name
            ),
        }
        self.edit(oid, |table| table.constraints[position].validated = true)
    }

    /// A key and its index have one name.
    pub(super) fn rename_constraint(&mut self, oid: Oid, position: usize, name: &str) -> Result<()> {
        let table = self.snapshot().require(oid)?.clone();
        if let ConstraintKind::PrimaryKey(index) | ConstraintKind::Unique(index) =
            table.constraints[position].kind
        {
            let namespace = Namespace::Relations(table.schema);
            if self.reserve(namespace, name)?.is_some() {
                return Err(namespace.duplicate(name));
            }
            self.edit(index, |index| index.name = name.to_owned())?;
        }
        require_free_name(&table, name)?;
        self.edit(oid, |table| table.constraints[position].name = name.to_owned())
    }
}

fn require_no_second_primary(table: &Relation, primary: bool) -> Result<()> {
    if primary && table.constraints.iter().any(|other| matches!(other.kind, ConstraintKind::PrimaryKey(_))) {
        bail!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{}\" are not allowed", table.name);
    }
    Ok(())
}

fn unique_index(table: &Relation, names: &[Name], nulls_distinct: bool) -> Result<Index> {
    let columns = key_columns(table, names, "named in key")?;
    if let Some(at) = (0..columns.len()).find(|&at| columns[..at].contains(&columns[at])) {
        bail!(DUPLICATE_COLUMN, "column \"{}\" appears twice in a key", names[at]);
    }
    Ok(Index { unique: true, nulls_distinct, ..plain_index(table.oid, columns) })
}
