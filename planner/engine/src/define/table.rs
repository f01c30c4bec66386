//! CREATE TABLE in its forms, and TRUNCATE.

use seine_binder::{BoundStatement, OutputColumn};
use seine_parser::syntax::{
    self, CreateTable, CreateTableAs, LikeOptions, Name, NamedOption, NewTable, QualifiedName, TableElement,
};
use seine_plan::{Found, Plan, Vars, cast};
use seine_tables::catalog::{
    Column, ColumnDefault, ConstraintKind, OnCommit, Privileges, Relation, RelationKind,
};
use seine_tables::transaction::LockMode;
use seine_types::{Oid, Result, Type, bail, err};

use super::CatalogEditor;
use super::column::{push_column, stored_type};
use super::editor::ReservedName;
use super::options::{ColumnOptions, read_options};
use crate::context::StatementContext;
use crate::{execute, write};

/// Gives a relation a query's columns, the first of them under other names.
pub(super) fn push_query_columns(
    relation: &mut Relation,
    columns: &[OutputColumn],
    names: &[Name],
) -> Result<()> {
    if names.len() > columns.len() {
        bail!(SYNTAX_ERROR, "too many column names were specified");
    }
    for (position, column) in columns.iter().enumerate() {
        let name = names.get(position).map_or(&column.name, |name| &name.text);
        let stored = stored_type(name, &column.var.ty)?;
        let is_view = matches!(relation.kind, RelationKind::View(_));
        let ty = if is_view { column.var.ty.clone() } else { stored };
        push_column(relation, name, ty)?.collation = column.recorded_collation()?;
    }
    Ok(())
}

/// A query's plan, giving values of these types.
pub(super) fn converted<'a>(
    bound: BoundStatement,
    types: impl Iterator<Item = &'a Type>,
    context: &StatementContext,
) -> Result<(Plan, Vars)> {
    let BoundStatement { plan, mut vars, columns, .. } = bound;
    let mut outputs = Vec::new();
    for (column, ty) in columns.iter().zip(types) {
        outputs
            .push((vars.fresh(&column.name, ty.clone()), cast::cast(column.var.expr(), ty, false, context)?));
    }
    Ok((plan.project(outputs), vars))
}

impl CatalogEditor {
    /// The record of a new table and its options that name columns; `None` if IF NOT EXISTS applies.
    fn new_table(&mut self, table: &NewTable) -> Result<Option<(Relation, ColumnOptions)>> {
        let NewTable { name, temporary, if_not_exists, options, on_commit } = table;
        let schema = self.creation_schema(name, *temporary)?;
        if on_commit.is_some() && !schema.temporary {
            bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables");
        }
        let on_commit = match on_commit {
            None | Some(syntax::OnCommit::PreserveRows) => OnCommit::PreserveRows,
            Some(syntax::OnCommit::DeleteRows) => OnCommit::DeleteRows,
            Some(syntax::OnCommit::Drop) => OnCommit::Drop,
        };
        let reserved_name = self.reserved_name(schema, &name.name.text, *if_not_exists)?;
        reserved_name
            .map(|reserved_name| self.with_options(reserved_name, RelationKind::Table(on_commit), options))
            .transpose()
    }

    pub(super) fn with_options(
        &self,
        reserved_name: ReservedName,
        kind: RelationKind,
        options: &[NamedOption],
    ) -> Result<(Relation, ColumnOptions)> {
        let mut relation = self.new_relation(reserved_name, kind)?;
        let named = read_options(options, &mut relation.options)?;
        Ok((relation, named))
    }

    pub(super) fn create_table(&mut self, CreateTable { table, elements }: &CreateTable) -> Result<()> {
        let Some((relation, named)) = self.new_table(table)? else { return Ok(()) };
        let oid = relation.oid;
        self.put_with_elements(relation, elements)?;
        self.apply_options(oid, &named)
    }

    /// Stores a new relation with its columns, then what may name any of them.
    pub(super) fn put_with_elements(
        &mut self,
        mut relation: Relation,
        elements: &[TableElement],
    ) -> Result<()> {
        let oid = relation.oid;
        let mut definitions = Vec::new();
        let mut constraints = Vec::new();
        let mut models = Vec::new();
        for element in elements {
            match element {
                TableElement::Column(definition) => {
                    definitions.push((self.push_definition(&mut relation, definition)?, definition));
                    constraints.extend(&definition.constraints);
                }
                TableElement::Constraint(constraint) => constraints.push(constraint),
                TableElement::Like(name, options) => {
                    let first = relation.columns.len();
                    models.extend(
                        self.push_like(&mut relation, name, *options)?.map(|model| (model, first, *options)),
                    );
                }
            }
        }
        self.put(relation)?;
        for (id, definition) in &definitions {
            self.set_column_default(oid, *id, definition)?;
        }
        // An expression may have named a column before that was known to be generated.
        self.forbid_chained_generation(oid)?;
        self.add_constraints(oid, constraints)?;
        models.into_iter().try_for_each(|(model, first, options)| self.copy_like(oid, model, first, options))
    }

    /// Adds the columns of `LIKE name`. Returns the model, unless it is a system relation.
    fn push_like(
        &mut self,
        relation: &mut Relation,
        name: &QualifiedName,
        options: LikeOptions,
    ) -> Result<Option<Oid>> {
        let model = match self.context.find(name)?.ok_or_else(|| seine_plan::no_relation(name))? {
            Found::Stored(model) => model,
            Found::System(model) => {
                for (name, ty) in model.columns.iter() {
                    push_column(relation, name, stored_type(name, ty)?)?;
                }
                return Ok(None);
            }
        };
        if model.as_index().is_some() || model.as_sequence().is_some() {
            bail!(WRONG_OBJECT_TYPE, "relation \"{name}\" is invalid in LIKE clause");
        }
        self.snapshot().require_privilege(self.context.user, model.oid, Privileges::SELECT)?;
        self.lock([model.oid], LockMode::Reference)?;
        for Column { name, ty, collation, not_null, comment, .. } in
            &self.snapshot().require(model.oid)?.columns
        {
            let column = push_column(relation, name, stored_type(name, ty)?)?;
            column.collation = *collation;
            column.not_null = *not_null;
            column.comment = comment.clone().filter(|_| options.comments);
        }
        Ok(Some(model.oid))
    }

    /// Copies what `LIKE ... INCLUDING` asks for. The model's columns are the table's from `first` on.
    fn copy_like(&mut self, oid: Oid, model: Oid, first: usize, options: LikeOptions) -> Result<()> {
        let model = self.snapshot().require(model)?.clone();
        let ids: Vec<_> =
            self.snapshot().require(oid)?.columns[first..].iter().map(|column| column.id).collect();
        let mapping = super::index::ColumnMapping { from: &model, to: oid, ids: &ids };
        for (position, column) in model.columns.iter().enumerate() {
            let fill = match &column.fill {
                ColumnDefault::Default(sql) if options.defaults => ColumnDefault::Default(sql.clone()),
                ColumnDefault::Generated(sql) if options.generated => {
                    ColumnDefault::Generated(mapping.sql(sql))
                }
                ColumnDefault::Identity { sequence, always } if options.identity => {
                    let sequence = self.copy_sequence(*sequence, oid, ids[position])?;
                    ColumnDefault::Identity { sequence, always: *always }
                }
                _ => continue,
            };
            self.edit(oid, |table| table.columns[first + position].fill = fill)?;
        }
        for constraint in model.constraints.iter().filter(|_| options.constraints) {
            if let ConstraintKind::Check(sql) = &constraint.kind {
                let kind = ConstraintKind::Check(mapping.sql(sql));
                let comment = constraint.comment.clone().filter(|_| options.comments);
                self.push_constraint(oid, constraint.name.clone(), kind)?;
                self.edit(oid, |table| {
                    table.constraints.iter_mut().rev().take(1).for_each(|c| c.comment = comment.clone())
                })?;
            }
        }
        model
            .indexes
            .iter()
            .filter(|_| options.indexes)
            .try_for_each(|&index| self.copy_index(index, &mapping).map(|_| ()))
    }

    /// Returns the number of rows stored, if the query was run.
    pub(super) fn create_table_as(&mut self, create: &CreateTableAs) -> Result<Option<u64>> {
        let CreateTableAs { table, columns, query, with_data } = create;
        let Some((mut relation, named)) = self.new_table(table)? else { return Ok(None) };
        let parameters = &self.context.parameter_types;
        let ready =
            with_data.then(|| write::bind_and_lock(&query.node, parameters, &self.context)).transpose()?;
        // A query that is not run needs no privileges.
        match &ready {
            Some((bound, _)) => push_query_columns(&mut relation, &bound.columns, columns)?,
            None => {
                let signature = seine_binder::signature(&query.node, parameters, &self.context)?;
                push_query_columns(&mut relation, &signature.columns, columns)?;
            }
        }
        let oid = relation.oid;
        self.put(relation)?;
        self.apply_options(oid, &named)?;
        ready.map(|(bound, source)| self.fill(oid, bound, &source)).transpose()
    }

    /// Appends a query's rows to a relation that has no defaults or constraints.
    pub(super) fn fill(
        &mut self,
        oid: Oid,
        bound: BoundStatement,
        source: &std::sync::Arc<StatementContext>,
    ) -> Result<u64> {
        let (plan, vars) = converted(bound, self.snapshot().require(oid)?.shape().map(|(_, ty)| ty), source)?;
        let appender = self.context.appender(oid)?;
        execute::feed(plan, vars, source, &|batch| appender.append(batch.columns(), batch.num_rows()))?;
        let rows = appender.finish()?;
        self.refresh()?;
        Ok(rows)
    }

    pub(super) fn truncate(
        &mut self,
        names: &[QualifiedName],
        restart_identity: bool,
        cascade: bool,
    ) -> Result<()> {
        let mut tables = Vec::new();
        let mut clusters = Vec::new();
        for name in names {
            let mut locked = None;
            let relation = loop {
                let relation = self.context.find_relation(name)?.ok_or_else(|| self.no_relation(name))?;
                if !matches!(relation.kind, RelationKind::Table(_) | RelationKind::Cluster(_)) {
                    bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table", relation.name);
                }
                self.snapshot().require_privilege(self.context.user, relation.oid, Privileges::TRUNCATE)?;
                if locked.replace(relation.oid) == Some(relation.oid) {
                    break relation;
                }
                self.lock([relation.oid], LockMode::Exclusive)?;
            };
            self.context.transaction.require_current_definition(relation.oid)?;
            clusters.extend(relation.as_cluster().map(|_| relation.oid));
            tables.extend(self.snapshot().tables_of(relation.oid)?.iter().map(|table| table.oid));
        }
        while let Some((referrer, referenced)) = self.outside_reference(&tables) {
            if !cascade {
                return Err(err!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot truncate a table referenced in a foreign key constraint"
                )
                .detail(format!("Table \"{}\" references \"{}\".", referrer.name, referenced.name))
                .hint("Truncate both in one statement, or add CASCADE."));
            }
            self.snapshot().require_privilege(self.context.user, referrer.oid, Privileges::TRUNCATE)?;
            self.context.notice(err!(
                SUCCESSFUL_COMPLETION,
                "truncate cascades to table \"{}\"",
                referrer.name
            ));
            tables.push(referrer.oid);
        }
        self.lock(tables.iter().copied(), LockMode::Exclusive)?;
        tables.iter().try_for_each(|&table| self.context.transaction.truncate(table))?;
        if restart_identity {
            tables.into_iter().chain(clusters).try_for_each(|owner| self.restart_sequences_of(owner))?;
        }
        Ok(())
    }

    /// Finds a table outside `tables` with a foreign key to one inside, and returns both.
    fn outside_reference(&self, tables: &[Oid]) -> Option<(&Relation, &Relation)> {
        let snapshot = self.snapshot();
        snapshot.relations().find_map(|referrer| {
            let referenced = referrer.constraints.iter().find_map(|constraint| match &constraint.kind {
                ConstraintKind::ForeignKey(key) if tables.contains(&key.table) => {
                    snapshot.relation(key.table)
                }
                _ => None,
            })?;
            (!tables.contains(&referrer.oid)).then_some((&**referrer, &**referenced))
        })
    }
}
