//! A transaction's entries in journals, and what must still be true when it commits.

use std::fmt::Debug;
use std::sync::Arc;

use seine_types::{Oid, Result};

use super::Transaction;
use crate::catalog::JournalEntry;
use crate::catalog::changes::{Replacement, concurrent_update};

/// Something outside the store that a transaction's changes rest on, such as a file that it read.
pub trait Precondition: Debug + Send + Sync {
    fn check(&self) -> Result<()>;
}

impl Transaction {
    /// Adds, replaces or removes an entry of a source or a flow. The commit fails (40001) if another
    /// transaction has set the same entry, or has dropped its owner.
    pub fn set_entry(&self, owner: Oid, number: u64, after: Option<JournalEntry>) -> Result<()> {
        let work = &mut self.open()?.work;
        work.view.object(owner).ok_or_else(concurrent_update)?;
        work.view.journals.entry(owner).or_default().set(number, after.clone());
        let before = work.base.journal(owner).entry(number).cloned();
        work.changes.entries.entry(owner).or_default().insert(number, Replacement { before, after });
        Ok(())
    }

    /// Has the commit check something first. It is dropped when the transaction ends, or goes back
    /// to a savepoint from before this call.
    pub fn require_at_commit(&self, precondition: Arc<dyn Precondition>) -> Result<()> {
        self.open()?.work.preconditions.push_back(precondition);
        Ok(())
    }

    pub(super) fn check_preconditions(&self) -> Result<()> {
        let preconditions = self.open()?.work.preconditions.clone();
        preconditions.iter().try_for_each(|precondition| precondition.check())
    }
}
