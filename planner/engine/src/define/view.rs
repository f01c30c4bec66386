//! Views and materialized views.

use std::sync::Arc;

use seine_binder::{OutputColumn, stored};
use seine_parser::syntax::{
    CreateTableAs, CreateView, Name, NewTable, ObjectKind, QualifiedName, Query, WithSource,
};
use seine_tables::catalog::{Namespace, Object, Relation, RelationKind, StoredSql};
use seine_tables::transaction::LockMode;
use seine_types::{Oid, Result, bail, err};

use super::CatalogEditor;
use super::editor::require_kind;
use super::table::push_query_columns;
use crate::write::ConstraintCheck;

impl CatalogEditor {
    /// Records a query, and locks what it names so that its columns stay as they are.
    fn record(&mut self, query: &WithSource<Query>) -> Result<(StoredSql, Vec<OutputColumn>)> {
        loop {
            let seen = self.snapshot().clone();
            let (sql, columns) = stored::record_query(query, &self.context)?;
            self.lock(sql.names.iter().map(|name| name.oid), LockMode::Reference)?;
            if sql.names.iter().all(|name| seen.object(name.oid) == self.snapshot().object(name.oid)) {
                return Ok((sql, columns));
            }
        }
    }

    fn names_temporary(&self, sql: &StoredSql) -> bool {
        sql.names.iter().any(|name| self.snapshot().is_temporary(name.oid))
    }

    pub(super) fn create_view(&mut self, create: &CreateView) -> Result<()> {
        let CreateView { name, or_replace, temporary, columns: names, options, query } = create;
        if let Some(option) = options.iter().find(|option| option.boolean().unwrap_or(true)) {
            bail!(FEATURE_NOT_SUPPORTED, "view option \"{}\" is not supported", option.name);
        }
        let (sql, columns) = self.record(query)?;
        if !temporary && self.names_temporary(&sql) {
            self.context.notice(err!(
                SUCCESSFUL_COMPLETION,
                "view \"{}\" will be a temporary view",
                name.name
            ));
        }
        let schema = self.creation_schema(name, *temporary || self.names_temporary(&sql))?;
        if *or_replace && self.reserve(Namespace::Relations(schema.oid), &name.name.text)?.is_some() {
            let exact = QualifiedName { schema: Some(Name::implied(&schema.name, 0)), ..name.clone() };
            if let Some(Object::Relation(old)) = self.find_and_lock(ObjectKind::View, &exact)? {
                return self.replace_view(&old, sql, &columns, names);
            }
        }
        let Some(reserved_name) = self.reserved_name(schema, &name.name.text, false)? else { return Ok(()) };
        let mut view = self.new_relation(reserved_name, RelationKind::View(sql))?;
        push_query_columns(&mut view, &columns, names)?;
        self.put(view)
    }

    /// The new query may only add columns, since other views are built on the old ones.
    fn replace_view(
        &mut self,
        old: &Arc<Relation>,
        sql: StoredSql,
        columns: &[OutputColumn],
        names: &[Name],
    ) -> Result<()> {
        require_kind(&Object::Relation(old.clone()), ObjectKind::View)?;
        if self.reaches(&sql, old.oid) {
            bail!(INVALID_OBJECT_DEFINITION, "view \"{}\" cannot be built on itself", old.name);
        }
        let kind = RelationKind::View(sql);
        let mut view = Relation { columns: Vec::new(), columns_made: 0, kind, ..Relation::clone(old) };
        push_query_columns(&mut view, columns, names)?;
        if view.columns.len() < old.columns.len() {
            bail!(INVALID_TABLE_DEFINITION, "cannot drop columns from view");
        }
        for (new, old) in view.columns.iter_mut().zip(&old.columns) {
            let name = &old.name;
            let from = seine_types::name(&old.ty, &self.context);
            let to = seine_types::name(&new.ty, &self.context);
            if new.name != *name {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot change name of view column \"{name}\" to \"{}\"",
                    new.name
                );
            }
            if from != to {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot change data type of view column \"{name}\" from {from} to {to}"
                );
            }
            new.grants = old.grants.clone();
            new.comment = old.comment.clone();
        }
        self.put(view)
    }

    /// Whether a query reads a view, directly or through others.
    fn reaches(&self, sql: &StoredSql, view: Oid) -> bool {
        let mut found: Vec<_> = sql.names.iter().map(|name| name.oid).collect();
        let mut next = 0;
        while let Some(&oid) = found.get(next) {
            if let Some(RelationKind::View(sql)) =
                self.snapshot().relation(oid).map(|relation| &relation.kind)
            {
                let new: Vec<_> =
                    sql.names.iter().map(|name| name.oid).filter(|oid| !found.contains(oid)).collect();
                found.extend(new);
            }
            next += 1;
        }
        found.contains(&view)
    }

    /// Returns the number of rows stored, if the query was run.
    pub(super) fn create_materialized_view(&mut self, create: &CreateTableAs) -> Result<Option<u64>> {
        let CreateTableAs { table, columns: names, query, with_data } = create;
        let NewTable { name, temporary: _, if_not_exists, options, on_commit: _ } = table;
        let (query, columns) = self.record(query)?;
        if self.names_temporary(&query) {
            bail!(FEATURE_NOT_SUPPORTED, "materialized views must not use temporary tables or views");
        }
        let schema = self.creation_schema(name, false)?;
        let Some(reserved_name) = self.reserved_name(schema, &name.name.text, *if_not_exists)? else {
            return Ok(None);
        };
        let kind = RelationKind::MaterializedView { query, populated: false };
        let (mut view, named) = self.with_options(reserved_name, kind, options)?;
        push_query_columns(&mut view, &columns, names)?;
        let oid = view.oid;
        self.put(view)?;
        self.apply_options(oid, &named)?;
        self.populate(oid, *with_data)
    }

    /// Readers see the old rows until the commit, so CONCURRENTLY adds nothing.
    pub(super) fn refresh_materialized_view(&mut self, name: &QualifiedName, with_data: bool) -> Result<()> {
        let view = self.lock_existing_relation(name)?;
        self.populate(view.oid, with_data).map(|_| ())
    }

    fn populate(&mut self, oid: Oid, with_data: bool) -> Result<Option<u64>> {
        let mut view = self.copy(oid)?;
        let RelationKind::MaterializedView { query, populated } = &mut view.kind else {
            bail!(FEATURE_NOT_SUPPORTED, "\"{}\" is not a materialized view", view.name);
        };
        *populated = with_data;
        let query = query.clone();
        let owner = view.access.owner;
        let session = self.context.backend.clone();
        let rows = session.as_role(owner, |settings| {
            let source = Arc::new(self.context.with(|state| {
                state.user = owner;
                state.settings = settings;
            }));
            let bound = with_data.then(|| stored::query(&query, &source)).transpose()?;
            self.context.transaction.truncate(oid)?;
            self.put(view)?;
            bound.map(|bound| self.fill(oid, bound, &source)).transpose()
        })?;
        let mut keys =
            self.snapshot().indexes(self.snapshot().require(oid)?).filter(|(_, index)| index.unique);
        keys.try_for_each(|(index, _)| self.validate(oid, ConstraintCheck::Unique(index.oid)))?;
        Ok(rows)
    }
}
