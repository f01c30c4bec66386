//! COPY: checks privileges and opens the table or query. The connection then reads or writes the data.

use std::sync::Arc;

use seine_binder::privileges;
use seine_parser::syntax::{
    CopyDirection, CopyStatement, Expr, ExprKind, Name, QueryBody, SelectItem, Span, Statement,
};
use seine_tables::catalog::{Privileges, Relation, RelationKind, oids};
use seine_types::{Oid, Result, bail, err};

use super::run::{StatementCall, StatementResult};
use super::{Client, CopyIn, CopyOut, Session};
use crate::context::{CopyProgress, StatementContext};
use crate::write::{Loader, copied_columns};

impl Session {
    /// Returns the number of rows copied.
    pub(super) fn copy(
        &mut self,
        copy: &CopyStatement,
        call: StatementCall<'_>,
        client: &mut dyn Client,
    ) -> Result<u64> {
        let CopyStatement { direction, file, options } = copy;
        self.merge_tiny_segments()?;
        let context = self.context(call)?;
        let file = file.clone();
        let options = options.clone();
        let backend = context.backend.clone();
        let uses_file = file.is_some() || matches!(direction, CopyDirection::From { source: Some(_), .. });
        let track = |table, is_load| {
            let progress = Arc::new(CopyProgress { table, is_load, uses_file, ..CopyProgress::default() });
            *backend.copying.lock() = Arc::downgrade(&progress);
            progress
        };
        match direction {
            CopyDirection::From { table, columns, filter, source } => {
                require_file_role(file.as_deref(), oids::READ_SERVER_FILES, &context)?;
                let table = context.relation(table).map_err(|error| error.without_position())?;
                if !table.temporary {
                    context.require_writable("COPY FROM")?;
                }
                privileges::require(context.user, &table, Privileges::INSERT, &[], &context)?;
                let progress = track(table.oid, true);
                let open = |context: Arc<StatementContext>| {
                    let mut loader = Loader::new(table.oid, columns, &context)?;
                    let positions: Vec<_> =
                        loader.columns().iter().filter_map(|(name, _)| table.position_of(name)).collect();
                    privileges::require(context.user, &table, Privileges::INSERT, &positions, &context)?;
                    if let Some(filter) = filter {
                        loader.filter(filter)?;
                    }
                    Ok(CopyIn {
                        context,
                        progress: progress.clone(),
                        table: table.name.clone(),
                        file: file.clone(),
                        opened: None,
                        options: options.clone(),
                        needs_every_column: source.is_some() && columns.is_empty(),
                        table_oid: table.oid,
                        has_filter: filter.is_some(),
                        tracker: None,
                        loader,
                    })
                };
                if let Some(source) = source {
                    // Each of a source's files sees the rows of those before it.
                    return super::source::load(source, &context, &|| open(context.refreshed()?), client);
                }
                crate::define::copy_over_built_in_systems(table.oid, &context, |context| {
                    let mut copy = open(context.clone())?;
                    client.copy_in(&mut copy)?;
                    copy.loader.finish()
                })
            }
            CopyDirection::To { statement, table } => {
                require_file_role(file.as_deref(), oids::WRITE_SERVER_FILES, &context)?;
                let relation =
                    table.as_ref().map(|table| context.find_relation(table)).transpose()?.flatten();
                let stored =
                    relation.as_ref().map(|relation| of_stored_columns(statement, relation)).transpose()?;
                let statement = stored.as_ref().unwrap_or(statement);
                let has_rows = match statement {
                    Statement::Change(change) => !change.returning.is_empty(),
                    other => matches!(other, Statement::Query(_)),
                };
                let outcome =
                    has_rows.then(|| self.run(StatementCall { statement, ..call }, client)).transpose()?;
                let Some(StatementResult::Rows(rows)) = outcome else {
                    bail!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause");
                };

                client.copy_out(CopyOut {
                    progress: track(relation.map_or(Oid(0), |relation| relation.oid), false),
                    context: rows.context,

                    file,
                    options,
                    columns: rows.fields.into_iter().map(|field| (field.name, field.ty)).collect(),
                    batches: rows.batches,
                })
            }
        }
    }
}

/// Makes the query of `COPY t TO` give the columns that `COPY t FROM` takes: no generated ones.
fn of_stored_columns(statement: &Statement, relation: &Relation) -> Result<Statement> {
    if !matches!(relation.kind, RelationKind::Table(_) | RelationKind::Cluster(_)) {
        let error = err!(WRONG_OBJECT_TYPE, "cannot copy from {} \"{}\"", relation.noun(), relation.name);
        return Err(error.hint("Write COPY (SELECT ...) TO."));
    }
    let mut statement = statement.clone();
    if let Statement::Query(query) = &mut statement
        && let QueryBody::Select(select) = &mut query.body
    {
        let named = select.items.iter().filter_map(|item| match &item.expr.kind {
            ExprKind::Column(names) => names.last().cloned(),
            _ => None,
        });
        let item = |position: usize| {
            let kind = ExprKind::Column(vec![Name::implied(&relation.columns[position].name, 0)]);
            SelectItem { expr: Expr { kind, position: 0 }, alias: None, span: Span::default() }
        };
        select.items = copied_columns(relation, &named.collect::<Vec<_>>())?.into_iter().map(item).collect();
    }
    Ok(statement)
}

fn require_file_role(file: Option<&str>, role: Oid, context: &StatementContext) -> Result<()> {
    if file.is_some() && !context.snapshot.has_privileges_of(context.user, role) {
        let role = context.snapshot.role(role).map_or("", |role| &role.name);
        bail!(
            INSUFFICIENT_PRIVILEGE,
            "must be superuser or have privileges of the {role} role to COPY with a file"
        );
    }
    Ok(())
}
