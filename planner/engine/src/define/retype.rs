//! Changing a column's type, and rewriting a table's rows to fit a new definition.

use std::sync::Arc;

use seine_binder::stored;
use seine_parser::syntax::{
    AlterAction, ColumnAction, Expr, ExprKind, FromItem, Literal, Name, QualifiedName, Query, QueryBody,
    Select, SelectItem, SequenceOptions, Span, TypeName,
};
use seine_plan::cast::{self, Context};
use seine_tables::catalog::{ColumnDefault, ObjectAddress, Relation, RelationKind};
use seine_tables::segment::ColumnId;
use seine_types::{NumericForm, Oid, Result, Type, Value, bail, err};

use super::table::converted;
use super::{CatalogEditor, column};
use crate::context::StatementContext;
use crate::execute;
use crate::write::Loader;

/// Whether every value of one type is, bit for bit, the same value of the other.
fn keeps_values(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Text | Type::Varchar(_), Type::Text | Type::Varchar(None)) => true,
        (Type::Varchar(Some(from)), Type::Varchar(Some(to))) => from <= to,
        (
            Type::Numeric(NumericForm::Declared { precision, scale }),
            Type::Numeric(NumericForm::Declared { precision: wider, scale: same }),
        ) => precision <= wider && scale == same && from.layout() == to.layout(),
        _ => from == to,
    }
}

/// A bare literal takes the column's new type, as it would in an assignment.
fn typed(using: &Expr, ty: &TypeName) -> Expr {
    let ExprKind::Literal(Literal::Null | Literal::String(_)) = using.kind else { return using.clone() };
    let unmodified = TypeName { modifiers: Vec::new(), ..ty.clone() };
    Expr { kind: ExprKind::Cast(Box::new(using.clone()), Box::new(unmodified)), position: using.position }
}

impl CatalogEditor {
    /// Makes all of a statement's changes of type, with one rewrite. Every USING expression sees the
    /// row as it was `before` the statement.
    pub(super) fn retype_all(
        &mut self,
        oid: Oid,
        actions: &[&AlterAction],
        before: &Arc<StatementContext>,
    ) -> Result<()> {
        let mut changed = Vec::new();
        let mut usings = Vec::new();
        let mut rewrites = false;
        for action in actions {
            let AlterAction::AlterColumn { name, action } = action else { continue };
            let ColumnAction::SetType { ty: written, collation, using } = &**action else { continue };
            let table = self.snapshot().require(oid)?.clone();
            let position = column::position(&table, name)?;
            if changed.contains(&position) {
                bail!(FEATURE_NOT_SUPPORTED, "cannot alter type of column \"{name}\" twice");
            }
            changed.push(position);
            let ty = self.column_type(&name.text, written)?;
            let collation = self.column_collation(&ty, collation.as_ref())?;
            if let Some(using) = using {
                stored::check_transform(before.snapshot.require(oid)?, &using.node, before)?;
                usings.push((table.columns[position].id, typed(&using.node, written)));
            }
            rewrites |= using.is_some() || !keeps_values(&table.columns[position].ty, &ty);
            // Checks and unique expressions can give other answers under another collation.
            let has_rules = !table.constraints.is_empty() || !table.indexes.is_empty();
            rewrites |= has_rules && table.columns[position].collation != collation;
            self.retype(&table, position, ty, using.is_some())?;
            self.edit(oid, |table| table.columns[position].collation = collation)?;
        }
        if !rewrites {
            return Ok(());
        }
        self.edit(oid, |table| table.columns.iter_mut().for_each(|column| column.missing = Value::Null))?;
        self.rewrite(oid, before, &usings)
    }

    /// Changes a column's type in the table's record alone.
    fn retype(&mut self, table: &Relation, position: usize, ty: Type, has_using: bool) -> Result<()> {
        self.forbid_member(table.oid)?;
        let column = &table.columns[position];
        self.forbid_typed_use(table, position, &ty)?;
        self.require_layout_key_type(table, column.id, &ty)?;
        let uncastable = |what: &str, context: &StatementContext| {
            let name = &column.name;
            let ty = seine_types::name(&ty, context);
            err!(DATATYPE_MISMATCH, "{what}column \"{name}\" cannot be cast automatically to type {ty}")
        };
        if !has_using && cast::context(&column.ty, &ty).is_none_or(|context| context == Context::Explicit) {
            return Err(uncastable("", &self.context).hint("Give a USING expression that converts it."));
        }
        match &column.fill {
            ColumnDefault::Default(sql) if stored::default_value(sql, &ty, &self.context).is_err() => {
                return Err(uncastable("default for ", &self.context));
            }
            ColumnDefault::Identity { sequence, .. } => {
                self.change_sequence(*sequence, &SequenceOptions::default(), Some(&ty))?;
            }
            ColumnDefault::Generated(_) if has_using => {
                bail!(
                    INVALID_COLUMN_DEFINITION,
                    "cannot specify USING when altering type of generated column"
                )
            }
            _ => {}
        }
        self.edit(table.oid, |table| table.columns[position].ty = ty)
    }

    /// Refuses to change the type of a column that a view, a generated column or an unsuitable index depends on.
    fn forbid_typed_use(&self, table: &Relation, position: usize, ty: &Type) -> Result<()> {
        let column = &table.columns[position];
        for edge in self
            .snapshot()
            .dependencies()
            .filter(|edge| edge.on == ObjectAddress::Column(table.oid, column.id))
        {
            let user = match (edge.dependent, &self.snapshot().require(edge.dependent.object())?.kind) {
                (ObjectAddress::Column(..), _) => "a generated column",
                (_, RelationKind::View(_) | RelationKind::MaterializedView { .. }) => "a view or rule",
                (_, RelationKind::Index(index)) if index.columns().any(|id| id == column.id) => {
                    self.require_indexable(ty, index)?;
                    continue;
                }
                _ => continue,
            };
            return Err(err!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by {user}")
                .detail(format!("{} depends on column \"{}\"", self.describe(edge.dependent), column.name)));
        }
        Ok(())
    }

    /// Replaces a table's rows, as `before` sees them, with the same rows under its new definition.
    /// New and generated columns are filled in, and `usings` give the values of some others.
    pub(super) fn rewrite(
        &mut self,
        oid: Oid,
        before: &Arc<StatementContext>,
        usings: &[(ColumnId, Expr)],
    ) -> Result<()> {
        let old = before.snapshot.require(oid)?;
        let kept = self.snapshot().require(oid)?.columns.iter();
        let (names, items): (Vec<_>, Vec<_>) = kept
            .filter(|column| {
                old.column(column.id).is_some() && !matches!(column.fill, ColumnDefault::Generated(_))
            })
            .map(|column| {
                let name = Name::implied(&column.name, 0);
                let expr = match usings.iter().find(|(id, _)| *id == column.id) {
                    Some((_, using)) => using.clone(),
                    None => Expr { kind: ExprKind::Column(vec![name.clone()]), position: 0 },
                };
                (name, SelectItem { expr, alias: None, span: Span::default() })
            })
            .unzip();
        let rows = before.snapshot.contents(oid).rows();
        self.context.transaction.truncate(oid)?;
        if names.is_empty() {
            if rows > 0 {
                bail!(FEATURE_NOT_SUPPORTED, "cannot rewrite a table that has rows but no stored columns");
            }
            return self.refresh();
        }
        let schema = Some(Name::implied(&self.schema_of(old)?.name, 0));
        let name = QualifiedName { database: None, schema, name: Name::implied(&old.name, 0) };
        let select = Select {
            items,
            from: vec![FromItem::Table { name, alias: None, sample: None }],
            ..Select::default()
        };
        let bound = seine_binder::query(&Query::of(QueryBody::Select(Box::new(select)), 0), &[], before)?;

        // Old rows need not pass a NOT VALID check, though it must still make sense for the new types.
        let table = self.snapshot().require(oid)?.clone();
        stored::row_rules(&table, &self.context)?;
        self.edit(oid, |table| table.constraints.retain(|constraint| constraint.validated))?;
        let loader = Loader::new(oid, &names, &self.context)?;
        for (column, (name, ty)) in bound.columns.iter().zip(loader.columns()) {
            if cast::context(&column.var.ty, ty).is_none_or(|context| context == Context::Explicit) {
                let ty = seine_types::name(ty, &self.context);
                bail!(
                    DATATYPE_MISMATCH,
                    "result of USING clause for column \"{name}\" cannot be cast automatically to type {ty}"
                );
            }
        }
        let (plan, vars) = converted(bound, loader.columns().iter().map(|(_, ty)| ty), before)?;
        if loader.needs_order() {
            // Only a single thread reads the rows in their stored order.
            let serial = Arc::new(before.with(|state| Arc::make_mut(&mut state.settings).threads = 1));
            for batch in execute::start(plan, vars, &serial)? {
                loader.push(&batch?)?;
            }
        } else {
            execute::feed(plan, vars, before, &|batch| Ok(loader.push(&batch)?))?;
        }
        if loader.finish()? != rows {
            bail!(INTERNAL_ERROR, "a rewrite of {rows} rows gave another number");
        }
        self.put(Relation::clone(&table))
    }
}
