//! Hands each kind of statement to the code that runs it.

use seine_parser::syntax::{DdlStatement, Discard, ObjectKind, Statement};
use seine_types::{Result, Type, Value, bail};

use super::lock::lock_tables;
use super::plan_cache::PlanCache;
use super::rows::{CommandTag, ResultRows};
use super::vacuum::vacuum_or_analyze;
use super::{Client, Session, explain};
use crate::context::{StatementContext, variables};
use crate::{define, write};

/// A statement with its parameters.
#[derive(Clone, Copy)]
pub(super) struct StatementCall<'a> {
    pub(super) statement: &'a Statement,
    /// The query text that the statement's positions refer to.
    pub(super) text: &'a str,
    pub(super) types: &'a [Type],
    pub(super) parameters: &'a [Value],
    /// Set if the statement is a prepared query.
    pub(super) plans: Option<&'a PlanCache>,
}

pub(super) enum StatementResult {
    /// The command tag.
    Done(String),
    Rows(ResultRows),
}

impl Session {
    pub(super) fn run(
        &mut self,
        call: StatementCall<'_>,
        client: &mut dyn Client,
    ) -> Result<StatementResult> {
        self.check_not_aborted(Some(call.statement))?;
        if let (Some(running), Some(heading)) = (&self.running, explain::heading(call.statement)) {
            running.query.set_heading(heading);
        }
        let tag = match call.statement {
            Statement::Query(query) => {
                if let Some(plans) = call.plans.filter(|_| !self.wants_first_rows) {
                    return plans.start(query, self.context(call)?).map(StatementResult::Rows);
                }
                let (bound, context) = write::bind_and_lock(query, call.types, &self.context(call)?)?;
                return match self.wants_first_rows {
                    true => ResultRows::on_demand(bound, context),
                    false => ResultRows::start(bound, CommandTag::Counted("SELECT"), context),
                }
                .map(StatementResult::Rows);
            }
            Statement::Change(change) => {
                self.merge_tiny_segments()?;
                let written = write::run(change, call.types, &self.context(call)?)?;
                return Ok(match written.returning {
                    Some((bound, context)) => StatementResult::Rows(ResultRows::start(
                        bound,
                        CommandTag::Fixed(written.tag),
                        context,
                    )?),
                    None => StatementResult::Done(written.tag),
                });
            }
            Statement::Define(definition) => return self.define(definition, call).map(StatementResult::Done),
            Statement::Copy(copy) => {
                return Ok(StatementResult::Done(format!("COPY {}", self.copy(copy, call, client)?)));
            }
            Statement::Explain { options, statement } => {
                return self
                    .explain(options, StatementCall { statement, ..call }, client)
                    .map(StatementResult::Rows);
            }
            Statement::Show(name) => return self.show(name.as_deref()).map(StatementResult::Rows),
            Statement::Execute { name, arguments } => {
                let outcome =
                    self.with_prepared(name, arguments, call, |session, call| session.run(call, client))?;
                if let StatementResult::Rows(rows) = &outcome {
                    rows.require_same_columns(
                        &self.fields(&*self.statement(&name.text)?).unwrap_or_default(),
                    )?;
                }
                return Ok(outcome);
            }
            Statement::Fetch { cursor, direction, skip } => return self.fetch(cursor, *direction, *skip),
            Statement::Transaction(control) => self.control(control)?,
            Statement::Set { name, values, local } => {
                if *local {
                    self.warn_outside_block("SET LOCAL");
                }
                let value = variables::set_value_text(name, values)?;
                variables::set(&self.utility_context()?, name, value.as_deref(), *local)?;
                "SET"
            }
            Statement::Reset(name) => {
                let context = self.utility_context()?;
                name.as_ref().map_or_else(
                    || variables::reset_all(&context),
                    |name| variables::set(&context, name, None, false),
                )?;
                "RESET"
            }
            Statement::Discard(what) => self.discard(*what)?,
            Statement::Prepare { name, types, statement } => {
                self.prepare_named(name, types, statement, call)?;
                "PREPARE"
            }
            Statement::Deallocate(name) => self.deallocate(name.as_ref())?,
            Statement::Declare(declaration) => {
                self.declare(declaration, call)?;
                "DECLARE CURSOR"
            }
            Statement::Close(name) => self.close_cursor(name.as_ref())?,
            Statement::Lock { tables, mode, nowait } => {
                self.require_block("LOCK TABLE")?;
                lock_tables(tables, *mode, *nowait, &self.utility_context()?)?;
                "LOCK TABLE"
            }
            Statement::Vacuum { vacuum, options: _, tables } => {
                if *vacuum {
                    self.forbid_block("VACUUM")?;
                }
                vacuum_or_analyze(*vacuum, tables, &self.context(call)?)?;
                if *vacuum { "VACUUM" } else { "ANALYZE" }
            }
            // A segment's indexes never change once written, so there is nothing to rebuild.
            Statement::Reindex(name) => {
                let context = self.context(call)?;
                let relation = context.relation(name)?;
                if !context
                    .snapshot
                    .has_privileges_of(context.user, context.snapshot.current_owner(&relation))
                {
                    bail!(INSUFFICIENT_PRIVILEGE, "must be owner of {} {}", relation.noun(), relation.name);
                }
                "REINDEX"
            }
            // Each commit is durable by itself, so all that is left to do is to shorten the catalog file.
            Statement::Checkpoint => {
                require_superuser("CHECKPOINT", &self.utility_context()?)?;
                self.engine.store.compact_catalog()?;
                "CHECKPOINT"
            }
            Statement::Backup { target, options } => {
                self.back_up(target, options)?;
                "BACKUP"
            }
            Statement::Listen(_) => bail!(FEATURE_NOT_SUPPORTED, "LISTEN is not supported"),
            Statement::Unlisten(_) => "UNLISTEN",
        };
        Ok(StatementResult::Done(tag.into()))
    }

    pub(super) fn define(&mut self, definition: &DdlStatement, call: StatementCall<'_>) -> Result<String> {
        match definition {
            DdlStatement::CreateDatabase { .. } => self.forbid_block("CREATE DATABASE")?,
            DdlStatement::Drop { kind: ObjectKind::Database, .. } => self.forbid_block("DROP DATABASE")?,
            _ => {}
        }
        let context = self.context(call)?;
        context.require_writable("a change of definitions")?;
        define::run(definition, &context)
    }

    /// Merges the tiny segments that the transaction has written so far. Called before it adds more rows.
    pub(super) fn merge_tiny_segments(&self) -> Result<()> {
        self.block.as_ref().map_or(Ok(()), |block| block.transaction.tidy(&self.cancel))
    }

    fn discard(&mut self, what: Discard) -> Result<&'static str> {
        let context = self.utility_context()?;
        if what == Discard::All {
            self.forbid_block("DISCARD ALL")?;
            self.close_cursor(None)?;
            self.deallocate(None)?;
            self.backend.locks.unlock_all();
            variables::set(&context, "session_authorization", None, false)?;
            variables::reset_all(&context)?;
        }
        if matches!(what, Discard::All | Discard::Temporary) {
            context.transaction.drop_temporary(context.database, context.session_id)?;
        }
        if what == Discard::Plans {
            self.prepared.values().flat_map(|prepared| &prepared.plans).for_each(PlanCache::discard);
        }
        if matches!(what, Discard::All | Discard::Sequences) {
            *self.backend.sequence_values.lock() = Default::default();
        }
        Ok(match what {
            Discard::All => "DISCARD ALL",
            Discard::Plans => "DISCARD PLANS",
            Discard::Sequences => "DISCARD SEQUENCES",
            Discard::Temporary => "DISCARD TEMP",
        })
    }
}

pub(super) fn require_superuser(command: &str, context: &StatementContext) -> Result<()> {
    if !context.is_superuser() {
        bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to do {command}");
    }
    Ok(())
}
