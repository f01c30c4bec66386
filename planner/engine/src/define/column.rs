//! Columns: their types, and where their values come from.

use seine_binder::stored::{self, ExprPurpose};
use seine_binder::{resolve_collation, resolve_type};
use seine_parser::syntax::{
    AlterAction, ColumnAction, ColumnDefinition, ColumnFill, Expr, Identity, Name, QualifiedName,
    SequenceOptions, TypeName, WithSource,
};
use seine_tables::catalog::{Column, ColumnDefault, ConstraintKind, ObjectAddress, Relation, RelationKind};
use seine_tables::segment::ColumnId;
use seine_types::collation::{self, Collation};
use seine_types::{Error, NumericForm, Oid, Result, Type, Value, bail, err, quote_identifier};

use super::CatalogEditor;
use crate::write::ConstraintCheck;

/// Dropped columns count, since their numbers are not used again.
const MAX_COLUMNS: u32 = 1600;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "ctid", "xmin", "xmax", "cmin", "cmax"];

/// The type of a table's column that holds values of `ty`.
pub(super) fn stored_type(column: &str, ty: &Type) -> Result<Type> {
    Ok(match ty {
        // The scale is only what the binder knows of one expression. Later rows may have any.
        Type::Numeric(NumericForm::Scaled(_)) => Type::NUMERIC,
        Type::Array(element) | Type::ZeroBasedArray(element) => Type::array_of(stored_type(column, element)?),
        Type::Record(_) => bail!(INVALID_TABLE_DEFINITION, "column \"{column}\" has pseudo-type record"),
        Type::Void => bail!(INVALID_TABLE_DEFINITION, "column \"{column}\" has pseudo-type void"),
        Type::Unknown => bail!(INVALID_TABLE_DEFINITION, "column \"{column}\" has pseudo-type unknown"),
        other => other.clone(),
    })
}

pub(super) fn forbid_system_name(relation: &Relation, name: &str) -> Result<()> {
    if SYSTEM_COLUMNS.contains(&name) && !matches!(relation.kind, RelationKind::View(_)) {
        bail!(DUPLICATE_COLUMN, "column name \"{name}\" conflicts with a system column name");
    }
    Ok(())
}

pub(super) fn push_column<'a>(relation: &'a mut Relation, name: &str, ty: Type) -> Result<&'a mut Column> {
    forbid_system_name(relation, name)?;
    if relation.position_of(name).is_some() {
        bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
    }
    if relation.columns_made >= MAX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "tables can have at most {MAX_COLUMNS} columns");
    }
    relation.columns_made += 1;
    let position = relation.columns.len();
    relation.columns.push(Column {
        id: ColumnId(relation.columns_made),
        name: name.to_owned(),
        ty,
        collation: None,
        not_null: false,
        fill: ColumnDefault::Null,
        missing: Value::Null,
        grants: Vec::new(),
        comment: None,
    });
    Ok(&mut relation.columns[position])
}

pub(super) fn no_column(relation: &Relation, name: &Name) -> Error {
    err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", relation.name)
}

pub(super) fn position(relation: &Relation, name: &Name) -> Result<usize> {
    relation.position_of(&name.text).ok_or_else(|| no_column(relation, name))
}

pub(super) fn duplicate_column(relation: &Relation, name: &Name) -> Error {
    err!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{}\" already exists", relation.name)
}

/// The integer type behind `serial`, `smallserial` or `bigserial`.
fn serial_type(written: &TypeName) -> Option<Type> {
    match written.name.name.text.as_str() {
        _ if written.name.schema.as_ref().is_some_and(|schema| schema.text != "pg_catalog") => None,
        "smallserial" | "serial2" => Some(Type::Int2),
        "serial" | "serial4" => Some(Type::Int4),
        "bigserial" | "serial8" => Some(Type::Int8),
        _ => None,
    }
}

impl CatalogEditor {
    pub(super) fn column_type(&self, column: &str, ty: &TypeName) -> Result<Type> {
        stored_type(column, &resolve_type(ty, &self.context)?)
    }

    /// What a column of this type records of its COLLATE clause.
    pub(super) fn column_collation(
        &self,
        ty: &Type,
        written: Option<&QualifiedName>,
    ) -> Result<Option<Collation>> {
        let Some(written) = written else { return Ok(None) };
        if collation::of_type(ty).is_none() {
            return Err(collation::not_collatable(ty, &self.context));
        }
        Ok(collation::recorded(resolve_collation(written)?, ty))
    }

    /// Adds a column to a record, as yet with no default.
    pub(super) fn push_definition(
        &self,
        relation: &mut Relation,
        definition: &ColumnDefinition,
    ) -> Result<ColumnId> {
        let ColumnDefinition { name, ty, collation, not_null, fill, constraints: _ } = definition;
        let serial = serial_type(ty);
        if serial.is_some() && ty.array {
            bail!(FEATURE_NOT_SUPPORTED, "array of serial is not implemented");
        }
        if serial.is_some() && fill.is_some() {
            bail!(
                SYNTAX_ERROR,
                "multiple default values specified for column \"{name}\" of table \"{}\"",
                relation.name
            );
        }
        let not_null = *not_null || serial.is_some() || matches!(fill, Some(ColumnFill::Identity(_)));
        let ty = serial.map_or_else(|| self.column_type(&name.text, ty), Ok)?;
        let collation = self.column_collation(&ty, collation.as_ref())?;
        let column = push_column(relation, &name.text, ty)?;
        column.collation = collation;
        column.not_null = not_null;
        Ok(column.id)
    }

    /// Gives a stored column the default, identity or expression of its definition.
    pub(super) fn set_column_default(
        &mut self,
        oid: Oid,
        id: ColumnId,
        definition: &ColumnDefinition,
    ) -> Result<()> {
        let table = self.snapshot().require(oid)?.clone();
        let position = position(&table, &definition.name)?;
        let Column { name, ty, .. } = &table.columns[position];
        let fill = match &definition.fill {
            Some(ColumnFill::Default(expr)) => self.expression_default(expr, &table.columns[position])?,
            Some(ColumnFill::Generated(expr)) => {
                let purpose = ExprPurpose::Generated { table: &table, column: name, ty };
                ColumnDefault::Generated(stored::record_expression(expr, purpose, &self.context)?)
            }
            Some(ColumnFill::Identity(identity)) => self.identity_default(&table, position, identity)?,
            None if serial_type(&definition.ty).is_some() => {
                let sequence = self.owned_sequence(oid, id, &SequenceOptions::default())?;
                self.expression_default(&self.next_value_call(sequence)?, &table.columns[position])?
            }
            None => return Ok(()),
        };
        self.edit(oid, |table| table.columns[position].fill = fill)
    }

    fn expression_default(&self, expr: &WithSource<Expr>, column: &Column) -> Result<ColumnDefault> {
        let purpose = ExprPurpose::Default { column: &column.name, ty: &column.ty };
        let sql = stored::record_expression(expr, purpose, &self.context)?;
        Ok(if sql.text.eq_ignore_ascii_case("null") {
            ColumnDefault::Null
        } else {
            ColumnDefault::Default(sql)
        })
    }

    /// The default of a serial column, as its user would have written it.
    fn next_value_call(&self, sequence: Oid) -> Result<WithSource<Expr>> {
        let sequence = self.snapshot().require(sequence)?;
        let schema = self.schema_of(sequence)?;
        let name = format!("{}.{}", quote_identifier(&schema.name), quote_identifier(&sequence.name));
        let text = format!("nextval('{}'::regclass)", name.replace('\'', "''"));
        Ok(WithSource { node: seine_parser::expression(&text)?, text, start: 0 })
    }

    fn identity_default(
        &mut self,
        table: &Relation,
        position: usize,
        identity: &Identity,
    ) -> Result<ColumnDefault> {
        let sequence = self.owned_sequence(table.oid, table.columns[position].id, &identity.sequence)?;
        Ok(ColumnDefault::Identity { sequence, always: identity.always })
    }

    pub(super) fn forbid_chained_generation(&self, oid: Oid) -> Result<()> {
        let table = self.snapshot().require(oid)?;
        for column in &table.columns {
            let ColumnDefault::Generated(sql) = &column.fill else { continue };
            let mut used = sql.columns_of(oid).filter_map(|id| table.column(id));
            if let Some(other) = used.find(|other| matches!(other.fill, ColumnDefault::Generated(_))) {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "cannot use generated column \"{}\" in column generation expression",
                    other.name
                );
            }
        }
        Ok(())
    }

    /// Adds all of a statement's columns. A constant default is recorded for the existing rows without rewriting
    /// them. The other columns are filled in a single rewrite, so each row's defaults are computed together.
    pub(super) fn add_columns(&mut self, oid: Oid, actions: &[&AlterAction]) -> Result<()> {
        let mut before_rewrite = None;
        let mut added = Vec::new();
        for action in actions {
            let AlterAction::AddColumn { column: definition, if_not_exists } = action else { continue };
            let before = self.context.clone();
            let table = self.copy(oid)?;
            if table.position_of(&definition.name.text).is_some() {
                self.skip_or_fail(*if_not_exists, duplicate_column(&table, &definition.name))?;
                continue;
            }
            if !self.add_column(table, definition)? {
                before_rewrite.get_or_insert(before);
            }
            added.push(definition);
        }
        if let Some(before) = before_rewrite {
            self.rewrite(oid, &before, &[])?;
        }
        added
            .into_iter()
            .try_for_each(|column| self.add_constraints(oid, column.constraints.iter().collect()))
    }

    /// Returns whether the old rows have their values without a rewrite.
    fn add_column(&mut self, mut table: Relation, definition: &ColumnDefinition) -> Result<bool> {
        let oid = table.oid;
        let position = table.columns.len();
        let id = self.push_definition(&mut table, definition)?;
        self.put(table)?;
        self.set_column_default(oid, id, definition)?;
        self.forbid_chained_generation(oid)?;
        let column = self.snapshot().require(oid)?.columns[position].clone();
        let shared_value = match &column.fill {
            ColumnDefault::Null => Some(Value::Null),
            ColumnDefault::Default(sql) => stored::default_value(sql, &column.ty, &self.context)?,
            ColumnDefault::Identity { .. } | ColumnDefault::Generated(_) => None,
        };
        let Some(value) = shared_value else { return Ok(false) };
        let lacking = column.not_null && value.is_null();
        self.edit(oid, |table| table.columns[position].missing = value)?;
        if lacking {
            self.validate(oid, ConstraintCheck::NotNull(position))?;
        }
        Ok(true)
    }

    pub(super) fn alter_column(&mut self, oid: Oid, name: &Name, action: &ColumnAction) -> Result<()> {
        let table = self.snapshot().require(oid)?.clone();
        let position = position(&table, name)?;
        let column = &table.columns[position];
        let subject = format!("column \"{name}\" of relation \"{}\"", table.name);
        let not_identity = || err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not an identity column");
        let fill = match (action, &column.fill) {
            // Changes of type are made together, by `retype_all`.
            (ColumnAction::NoEffect | ColumnAction::SetType { .. }, _) => return Ok(()),
            (
                ColumnAction::SetDefault(_) | ColumnAction::SetNotNull(false),
                ColumnDefault::Identity { .. },
            ) => {
                bail!(SYNTAX_ERROR, "{subject} is an identity column")
            }
            (ColumnAction::SetNotNull(not_null), _) => return self.set_not_null(oid, position, *not_null),
            (ColumnAction::SetDefault(_), ColumnDefault::Generated(_)) => {
                bail!(SYNTAX_ERROR, "{subject} is a generated column")
            }
            (ColumnAction::SetDefault(Some(expr)), _) => self.expression_default(expr, column)?,
            (ColumnAction::SetDefault(None), _)
            | (ColumnAction::DropExpression { .. }, ColumnDefault::Generated(_)) => ColumnDefault::Null,
            (ColumnAction::DropExpression { if_exists }, _) => {
                let error =
                    err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not a stored generated column");
                return self.skip_or_fail(*if_exists, error);
            }
            (ColumnAction::AddIdentity(_), _) if !column.not_null => {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "{subject} must be declared NOT NULL before identity can be added"
                )
            }
            (ColumnAction::AddIdentity(identity), ColumnDefault::Null) => {
                self.identity_default(&table, position, identity)?
            }
            (ColumnAction::AddIdentity(_), ColumnDefault::Identity { .. }) => {
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is already an identity column")
            }
            (ColumnAction::AddIdentity(_), _) => {
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} already has a default value")
            }
            (
                ColumnAction::AlterIdentity { always: new, sequence: options },
                &ColumnDefault::Identity { sequence, always },
            ) => {
                self.change_sequence(sequence, options, None)?;
                ColumnDefault::Identity { sequence, always: new.unwrap_or(always) }
            }
            (ColumnAction::AlterIdentity { .. }, _) => return Err(not_identity()),
            (ColumnAction::DropIdentity { .. }, &ColumnDefault::Identity { sequence, .. }) => {
                self.edit(oid, |table| table.columns[position].fill = ColumnDefault::Null)?;
                return self.drop_items(vec![ObjectAddress::Object(sequence)], false);
            }
            (ColumnAction::DropIdentity { if_exists }, _) => {
                return self.skip_or_fail(*if_exists, not_identity());
            }
        };
        self.edit(oid, |table| table.columns[position].fill = fill)
    }

    pub(super) fn set_not_null(&mut self, oid: Oid, position: usize, not_null: bool) -> Result<()> {
        let table = self.snapshot().require(oid)?;
        let column = &table.columns[position];
        if column.not_null == not_null {
            return Ok(());
        }
        let in_primary_key = table.constraints.iter().any(|constraint| match constraint.kind {
            ConstraintKind::PrimaryKey(index) => {
                let index = self.snapshot().relation(index).and_then(|index| index.as_index());
                index.is_some_and(|index| index.columns().any(|id| id == column.id))
            }
            _ => false,
        });
        if !not_null
            && self.snapshot().cluster_of(oid).is_some_and(|cluster| cluster.columns[position].not_null)
        {
            self.forbid_member(oid)?;
        }
        if in_primary_key && !not_null {
            bail!(INVALID_TABLE_DEFINITION, "column \"{}\" is in a primary key", column.name);
        }
        self.edit(oid, |table| table.columns[position].not_null = not_null)?;
        if not_null { self.validate(oid, ConstraintCheck::NotNull(position)) } else { Ok(()) }
    }
}
