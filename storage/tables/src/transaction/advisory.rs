//! Advisory locks, whose meaning is up to applications. They share the table of all locks, so a
//! deadlock is found whichever kinds it runs through.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use seine_types::Result;

use super::Transaction;
use crate::lock::{AdvisoryKey, LockMode, LockOwner, LockRequest, LockTag, LockWait};
use crate::store::Store;

fn mode(shared: bool) -> LockMode {
    if shared { LockMode::Share } else { LockMode::Exclusive }
}

impl Transaction {
    /// Takes an advisory lock that is freed with the transaction's other locks.
    pub fn lock_advisory(&self, key: AdvisoryKey, shared: bool, wait: &LockWait) -> Result<()> {
        self.acquire(LockTag::Advisory(key), mode(shared), wait)
    }
}

/// The advisory locks that a session holds apart from its transactions. Dropping it frees them.
#[derive(Debug)]
pub struct SessionLocks {
    store: Arc<Store>,
    session: u32,
    /// How many times each was taken.
    held: Mutex<HashMap<LockRequest, u64>>,
}

impl SessionLocks {
    pub fn new(store: Arc<Store>, session: u32) -> Self {
        Self { store, session, held: Mutex::default() }
    }

    fn claim(&self, key: AdvisoryKey, shared: bool) -> LockRequest {
        LockRequest::new(LockOwner::Session(self.session), None, LockTag::Advisory(key), mode(shared))
    }

    pub fn lock(&self, key: AdvisoryKey, shared: bool, wait: &LockWait) -> Result<()> {
        // Held throughout, since the threads of one statement may ask for one lock at once.
        let claim = self.claim(key, shared);
        let mut held = self.held.lock();
        self.store.locks.acquire(claim, wait)?;
        *held.entry(claim).or_default() += 1;
        Ok(())
    }

    /// Undoes one `lock`, and tells whether there was one.
    pub fn unlock(&self, key: AdvisoryKey, shared: bool) -> bool {
        let claim = self.claim(key, shared);
        let mut held = self.held.lock();
        let Some(count) = held.get_mut(&claim) else { return false };
        *count -= 1;
        if *count == 0 {
            held.remove(&claim);
            self.store.locks.release(&[claim]);
        }
        true
    }

    pub fn unlock_all(&self) {
        self.store.locks.release(&self.held.lock().drain().map(|(claim, _)| claim).collect::<Vec<_>>());
    }
}

impl Drop for SessionLocks {
    fn drop(&mut self) {
        self.unlock_all();
    }
}
