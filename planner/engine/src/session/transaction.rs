//! A session's transaction: implicit or explicit, its savepoints, and the failed state.

use std::sync::Arc;

use seine_parser::syntax::{IsolationLevel, Name, Statement, TransactionControl, TransactionModes};
use seine_tables::transaction::{Savepoint, Transaction};
use seine_types::settings::Severity;
use seine_types::{Error, Result, bail, err};

use super::Session;
use crate::context::SessionStatus;
use crate::context::variables::{self, Variables};

const MAX_SAVEPOINTS: usize = 1 << 20;

pub(super) struct TransactionBlock {
    pub(super) transaction: Arc<Transaction>,
    pub(super) started_micros: i64,
    /// It began with a simple query of several statements.
    pub(super) in_batch: bool,
    /// The number of savepoints made so far. A portal records it, to know which rollbacks must close it.
    pub(super) epoch: u64,
    /// The client said BEGIN.
    explicit: bool,
    /// A statement failed, and its work since the last savepoint is already undone.
    failed: bool,
    variables: Variables,
    savepoints: Vec<NamedSavepoint>,
}

struct NamedSavepoint {
    name: String,
    epoch: u64,
    savepoint: Savepoint,
    variables: Variables,
}

impl Session {
    pub(super) fn status(&self) -> SessionStatus {
        match &self.block {
            Some(block) if block.failed => SessionStatus::Failed,
            Some(block) if block.explicit => SessionStatus::InTransaction,
            _ => SessionStatus::Idle,
        }
    }

    /// Whether the transaction outlasts the current statement.
    pub(super) fn in_block(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.explicit || block.in_batch)
    }

    /// The open transaction, or a new implicit one.
    pub(super) fn begin(&mut self) -> Result<&mut TransactionBlock> {
        let block = match self.block.take() {
            Some(block) => block,
            None => {
                let variables = self.backend.variables.lock().clone();
                TransactionBlock {
                    transaction: self.engine.store.begin(variables::isolation(&variables.current)?),
                    started_micros: self.statement_micros,
                    in_batch: false,
                    epoch: 0,
                    explicit: false,
                    failed: false,
                    variables,
                    savepoints: Vec::new(),
                }
            }
        };
        Ok(self.block.insert(block))
    }

    /// In an aborted transaction, rejects every statement but COMMIT, ROLLBACK and ROLLBACK TO.
    pub(super) fn check_not_aborted(&self, statement: Option<&Statement>) -> Result<()> {
        use TransactionControl::{Commit, Rollback, RollbackTo};
        let recovers = matches!(
            statement,
            Some(Statement::Transaction(Commit { .. } | Rollback { .. } | RollbackTo(_)))
        );
        if self.status() == SessionStatus::Failed && !recovers {
            bail!(
                IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    /// Undoes the work of the transaction, or of its last savepoint, after an error.
    pub fn fail(&mut self) {
        let Some(block) = self.block.as_mut().filter(|block| block.explicit) else {
            return self.roll_back();
        };
        if std::mem::replace(&mut block.failed, true) {
            return;
        }
        let (epoch, variables) = match block.savepoints.last() {
            Some(mark) => {
                block.transaction.rollback_to(&mark.savepoint);
                (mark.epoch, &mark.variables)
            }
            None => {
                block.transaction.rollback();
                (0, &block.variables)
            }
        };
        *self.backend.variables.lock() = variables.clone();
        self.close_portals_since(epoch);
    }

    pub(super) fn commit_implicit(&mut self) -> Result<()> {
        if self.status() == SessionStatus::Idle { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        let Some(transaction) = self.block.as_ref().map(|block| block.transaction.clone()) else {
            return Ok(());
        };
        if let Err(error) = self.fill_held_cursors().and_then(|()| transaction.commit()) {
            self.roll_back();
            return Err(error);
        }
        self.block = None;
        self.close_portals_at_commit();
        self.backend.variables.lock().end_transaction();
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(block) = self.block.take() {
            self.close_portals_since(0);
            block.transaction.rollback();
            let mut variables = self.backend.variables.lock();
            *variables = block.variables;
            variables.end_transaction();
        }
    }

    /// Returns the command tag.
    pub(super) fn control(&mut self, control: &TransactionControl) -> Result<&'static str> {
        Ok(match control {
            TransactionControl::Begin { modes, start } => {
                if std::mem::replace(&mut self.begin()?.explicit, true) {
                    self.warn(err!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"));
                }
                self.set_modes(modes, "")?;
                if *start { "START TRANSACTION" } else { "BEGIN" }
            }
            TransactionControl::Commit { chain } => self.end(true, *chain)?,
            TransactionControl::Rollback { chain } => self.end(false, *chain)?,
            TransactionControl::Savepoint(name) => {
                self.savepoint(name)?;
                "SAVEPOINT"
            }
            TransactionControl::Release(name) => {
                let block = self.explicit_block("RELEASE SAVEPOINT")?;
                let released = block.savepoints.split_off(block.find(name)?);
                self.backend.variables.lock().release_savepoint(&released[0].variables)?;
                "RELEASE"
            }
            TransactionControl::RollbackTo(name) => {
                self.roll_back_to(name)?;
                "ROLLBACK"
            }
            TransactionControl::Set(modes) => {
                self.warn_outside_block("SET TRANSACTION");
                self.set_modes(modes, "")?;
                "SET"
            }
            TransactionControl::SetDefault(modes) => {
                self.set_modes(modes, "default_")?;
                "SET"
            }
            // Only foreign keys can be deferred, and they are never checked.
            TransactionControl::SetConstraints { names: _, deferred: _ } => {
                self.warn_outside_block("SET CONSTRAINTS");
                "SET CONSTRAINTS"
            }
        })
    }

    fn end(&mut self, commit: bool, chain: bool) -> Result<&'static str> {
        if chain {
            self.explicit_block(if commit { "COMMIT AND CHAIN" } else { "ROLLBACK AND CHAIN" })?;
        } else if self.status() == SessionStatus::Idle {
            self.warn(err!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"));
        }
        let commits = commit && self.status() != SessionStatus::Failed;
        // ROLLBACK AND CHAIN must not carry over a READ ONLY that was set after a savepoint.
        if let Some(first) =
            self.block.as_ref().and_then(|block| block.savepoints.first()).filter(|_| !commits)
        {
            self.backend.variables.lock().release_savepoint(&first.variables)?;
        }
        let settings = self.backend.settings();
        if commits {
            self.commit()?;
        } else {
            self.roll_back();
        }
        if chain {
            self.begin()?.explicit = true;
            let context = self.utility_context()?;
            for (mode, _) in variables::MODES {
                variables::set(&context, mode, Some(settings.get(mode)?), true)?;
            }
            // The transaction began with these modes, so an error does not undo them.
            let chained = self.backend.variables.lock().clone();
            self.begin()?.variables = chained;
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    fn savepoint(&mut self, name: &Name) -> Result<()> {
        let backend = self.backend.clone();
        let block = self.explicit_block("SAVEPOINT")?;
        if block.savepoints.len() >= MAX_SAVEPOINTS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a transaction can hold at most {MAX_SAVEPOINTS} savepoints");
        }
        let mut variables = backend.variables.lock();
        variables.modes_fixed = true;
        block.epoch += 1;
        let epoch = block.epoch;
        let savepoint = block.transaction.savepoint();
        block.savepoints.push(NamedSavepoint {
            name: name.text.clone(),
            epoch,
            savepoint,
            variables: variables.clone(),
        });
        Ok(())
    }

    fn roll_back_to(&mut self, name: &Name) -> Result<()> {
        let block = self.explicit_block("ROLLBACK TO SAVEPOINT")?;
        let position = block.find(name)?;
        block.savepoints.truncate(position + 1);
        block.failed = false;
        let mark = &block.savepoints[position];
        block.transaction.rollback_to(&mark.savepoint);
        let epoch = mark.epoch;
        let variables = mark.variables.clone();
        *self.backend.variables.lock() = variables;
        self.close_portals_since(epoch);
        Ok(())
    }

    fn set_modes(&mut self, modes: &TransactionModes, prefix: &str) -> Result<()> {
        let TransactionModes { isolation, read_only, deferrable } = *modes;
        let isolation = isolation.map(|level| match level {
            IsolationLevel::ReadUncommitted => "read uncommitted",
            IsolationLevel::ReadCommitted => "read committed",
            IsolationLevel::RepeatableRead => "repeatable read",
            IsolationLevel::Serializable => "serializable",
        });
        let switch = |on: Option<bool>| on.map(|on| if on { "on" } else { "off" });
        for (mode, value) in
            [("isolation", isolation), ("read_only", switch(read_only)), ("deferrable", switch(deferrable))]
        {
            if value.is_some() {
                variables::set(
                    &self.utility_context()?,
                    &format!("{prefix}transaction_{mode}"),
                    value,
                    false,
                )?;
            }
        }
        Ok(())
    }

    fn explicit_block(&mut self, command: &str) -> Result<&mut TransactionBlock> {
        self.block.as_mut().filter(|block| block.explicit).ok_or_else(|| needs_block(command))
    }

    pub(super) fn require_block(&self, command: &str) -> Result<()> {
        if self.in_block() { Ok(()) } else { Err(needs_block(command)) }
    }

    pub(super) fn forbid_block(&self, command: &str) -> Result<()> {
        if self.in_block() {
            bail!(ACTIVE_SQL_TRANSACTION, "{command} cannot run inside a transaction block");
        }
        Ok(())
    }

    pub(super) fn warn_outside_block(&self, command: &str) {
        if let Err(warning) = self.require_block(command) {
            self.warn(warning);
        }
    }

    fn warn(&self, warning: Error) {
        self.backend.send_notice(Severity::Warning, warning);
    }
}

impl TransactionBlock {
    /// The position of the newest savepoint of this name.
    fn find(&self, name: &Name) -> Result<usize> {
        let position = self.savepoints.iter().rposition(|mark| mark.name == name.text);
        position.ok_or_else(|| err!(INVALID_SAVEPOINT_SPECIFICATION, "savepoint \"{name}\" does not exist"))
    }
}

fn needs_block(command: &str) -> Error {
    err!(NO_ACTIVE_SQL_TRANSACTION, "{command} can only be used in transaction blocks")
}
