//! EXPLAIN of each kind of statement.

use std::sync::Arc;

use seine_parser::syntax::{ChangeAction, CopyDirection, DdlStatement, NamedOption, Query, Statement};
use seine_types::{Result, Type, bail, err};

use super::rows::ResultRows;
use super::run::{StatementCall, StatementResult};
use super::{Client, ResultField, Session};
use crate::context::StatementContext;
use crate::execute::{self, Consumer};
use crate::explain::{self, Options};
use crate::{history, write};

pub(super) fn fields(options: &Options, context: &StatementContext) -> Vec<ResultField> {
    vec![ResultField::new("QUERY PLAN", if options.json { Type::Json } else { Type::Text }, context)]
}

/// The query that fills a new table.
pub(super) fn filling_query(definition: &DdlStatement) -> Option<&Query> {
    match definition {
        DdlStatement::CreateTableAs(table) | DdlStatement::CreateMaterializedView(table) => {
            Some(&table.query.node)
        }
        _ => None,
    }
}

/// The title of a writing statement's top plan node, such as `Insert on t`.
pub(super) fn heading(statement: &Statement) -> Option<String> {
    let (action, table) = match statement {
        Statement::Change(change) => match change.action {
            ChangeAction::Insert(_) => ("Insert on", &change.table),
            ChangeAction::Update { .. } => ("Update on", &change.table),
            ChangeAction::Delete { .. } => ("Delete on", &change.table),
            ChangeAction::Merge { .. } => ("Merge on", &change.table),
        },
        Statement::Define(definition) => match &**definition {
            DdlStatement::CreateTableAs(new) | DdlStatement::CreateMaterializedView(new) => {
                ("Insert on", &new.table.name)
            }
            _ => return None,
        },
        Statement::Copy(copy) => match &copy.direction {
            CopyDirection::From { table, .. } => ("Copy into", table),
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("{action} {}", table.name.text))
}

impl Session {
    pub(super) fn explain(
        &mut self,
        written: &[NamedOption],
        call: StatementCall<'_>,
        client: &mut dyn Client,
    ) -> Result<ResultRows> {
        if let Statement::Execute { name, arguments } = call.statement {
            let explain =
                |session: &mut Self, call: StatementCall<'_>| session.explain(written, call, client);
            return self.with_prepared(name, arguments, call, explain);
        }
        let options = Options::parse(written)?;
        let query = match call.statement {
            Statement::Query(query) => Some(&**query),
            Statement::Declare(cursor) => Some(&cursor.query),
            Statement::Define(definition) => filling_query(definition),
            _ => None,
        };
        if query.is_none() && !matches!(call.statement, Statement::Change(_)) {
            bail!(FEATURE_NOT_SUPPORTED, "EXPLAIN is not supported for this statement");
        }
        let context = self.context(call)?;
        let heading = heading(call.statement);
        if options.analyze {
            context.query.analyze();
            let declared = match call.statement {
                Statement::Declare(cursor) => Some(Statement::Query(cursor.query.clone().into())),
                _ => None,
            };
            match self.run(
                StatementCall { statement: declared.as_ref().unwrap_or(call.statement), ..call },
                client,
            )? {
                StatementResult::Done(tag) => context.query.count_tag(&tag),
                StatementResult::Rows(rows) => rows.discard()?,
            }
        } else {
            let bound = match (call.statement, query) {
                (Statement::Change(change), _) => write::describe(change, call.types, &context)?,
                (_, query) => seine_binder::query(query.ok_or_else(no_plan)?, call.types, &context)?,
            };
            let consumer = if heading.is_none() { Consumer::Serial } else { Consumer::Parallel };
            execute::describe(bound.plan, bound.vars, &context, consumer)?;
            heading.into_iter().for_each(|heading| context.query.set_heading(heading));
        }
        let times = context.query.times();
        let lines = explain::lines(&context.query.report().ok_or_else(no_plan)?, times, &options, &context);
        let rows: Vec<_> = lines.iter().map(|line| vec![line.as_str()]).collect();
        // EXPLAIN's output must not count as rows of the statement that it describes.
        let context = Arc::new(context.with(|state| state.query = history::QueryRecord::none()));
        ResultRows::of_text(fields(&options, &context), &rows, "EXPLAIN", &context)
    }
}

fn no_plan() -> seine_types::Error {
    err!(INTERNAL_ERROR, "the statement has no plan")
}
