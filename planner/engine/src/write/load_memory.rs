//! Memory accounting for loads. A load limits its own memory, so it may wait for admission but is never refused.

use std::sync::Arc;

use parking_lot::Mutex;
use seine_tables::transaction::{Appender, MemoryWatch};
use seine_types::memory::{Account, Reservation};
use seine_types::{Oid, Result};

use crate::context::StatementContext;

#[derive(Debug)]
struct LoadMemory {
    account: Arc<Account>,
    memory: Mutex<Reservation>,
}

impl MemoryWatch for LoadMemory {
    fn holds(&self, bytes: usize) -> Result<()> {
        let pool = &self.account.pool;
        // Under a tiny memory limit a load exceeds its share. That must not fail the query that feeds it.
        let bytes = bytes.min(pool.load_bytes());
        let memory = &mut *self.memory.lock();
        pool.admit_for(&self.account, bytes.saturating_sub(memory.bytes()))?;
        memory.overdraw_to(bytes);
        Ok(())
    }
}

impl StatementContext {
    /// An appender whose memory counts as the statement's.
    pub(crate) fn appender(&self, table: Oid) -> Result<Appender> {
        let mut appender = self.transaction.appender(table, &self.cancel)?;
        let memory = Mutex::new(self.memory.budget(1).reserve());
        appender.watch = Some(Box::new(LoadMemory { account: self.memory.clone(), memory }));
        Ok(appender)
    }
}
