//! One operator's share of memory.

use std::sync::Arc;

use super::{Account, Usage};
use crate::Result;
use crate::meter::{self, Meter};

/// However full the pool is, an operator gets this part of the limit, within bounds for each partition.
const FLOOR_DIVISOR: usize = 32;
const MIN_FLOOR_BYTES: usize = 256 << 10;
const MAX_FLOOR_BYTES: usize = 4 << 20;

/// Clones are the same budget.
#[derive(Clone, Debug)]
pub struct Budget {
    pub(super) account: Arc<Account>,
    usage: Arc<Usage>,
    partitions: usize,
    /// What can spill holds no more than this, unless it is zero.
    spill_bytes: usize,
}

impl Budget {
    pub(super) fn new(account: Arc<Account>, partitions: usize) -> Self {
        Self { account, usage: Arc::default(), partitions: partitions.max(1), spill_bytes: 0 }
    }

    /// Refuses what can spill more than `spill_bytes`, however much is free. Zero sets no such limit.
    pub fn spilling_at(self, spill_bytes: usize) -> Self {
        Self { spill_bytes, ..self }
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// The most that one partition could be granted of what can spill.
    pub fn most_bytes(&self) -> usize {
        let limit = if self.spill_bytes > 0 { self.spill_bytes } else { self.account.pool.limit_bytes() / 2 };
        limit / self.partitions
    }

    /// The same budget, cut in another number of parts.
    pub fn among(&self, partitions: usize) -> Self {
        Self { partitions: partitions.max(1), ..self.clone() }
    }

    /// An empty reservation, for one partition.
    pub fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0, meter: None }
    }
}

/// Memory that is held until this is dropped. Growing may wait in the queue of heavy statements.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
    /// Of the operator that was running when it began to grow. It may be freed on any thread.
    meter: Option<Arc<Meter>>,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// For what can spill. False means that it should.
    pub fn try_grow(&mut self, bytes: usize) -> Result<bool> {
        let account = &self.budget.account;
        account.pool.admit_for(account, bytes)?;
        Ok(self.try_grow_at_once(bytes))
    }

    /// As [`Reservation::try_grow`], without ever queueing.
    pub fn try_grow_at_once(&mut self, bytes: usize) -> bool {
        let Budget { account, usage, partitions, spill_bytes } = &self.budget;
        if *spill_bytes > 0 && self.bytes + bytes > spill_bytes / partitions {
            return false;
        }
        let floor = account.pool.limit_bytes() / FLOOR_DIVISOR / partitions;
        let floor = floor.clamp(MIN_FLOOR_BYTES, MAX_FLOOR_BYTES);
        let total = self.bytes + bytes;
        let suits =
            |free| total <= floor || bytes <= free && total <= (free + usage.bytes()) / 2 / partitions;
        let granted = account.pool.take_if(account, bytes, suits);
        if granted {
            self.record(bytes);
        }
        granted
    }

    pub fn try_resize(&mut self, bytes: usize) -> Result<bool> {
        self.shrink_to(bytes);
        if bytes > self.bytes { self.try_grow(bytes - self.bytes) } else { Ok(true) }
    }

    /// For what cannot spill. Fails with 53200, but never within the least floor: the operators that feed
    /// this one may have overdrawn, and they free nothing until it has taken their rows.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let Budget { account, usage, partitions, .. } = &self.budget;
        account.pool.admit_for(account, bytes)?;
        if usage.bytes() + bytes <= MIN_FLOOR_BYTES * partitions {
            account.pool.take_if(account, bytes, |_| true);
        } else {
            account.pool.take(account, bytes)?;
        }
        self.record(bytes);
        Ok(())
    }

    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        self.shrink_to(bytes);
        if bytes > self.bytes { self.grow(bytes - self.bytes) } else { Ok(()) }
    }

    /// Takes memory whatever is free: for what is in use already, or is the least that work can go on with.
    pub fn overdraw_to(&mut self, bytes: usize) {
        self.shrink_to(bytes);
        let account = &self.budget.account;
        let more = bytes - self.bytes;
        account.pool.take_if(account, more, |_| true);
        self.record(more);
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.bytes {
            let Budget { account, usage, .. } = &self.budget;
            account.pool.give_back(account, self.bytes - bytes);
            usage.subtract(self.bytes - bytes);
            self.meter.iter().for_each(|meter| meter.release((self.bytes - bytes) as u64));
            self.bytes = bytes;
        }
    }

    pub fn free(&mut self) {
        self.shrink_to(0);
    }

    fn record(&mut self, bytes: usize) {
        if self.bytes == 0 {
            self.meter = meter::current();
        }
        self.meter.iter().for_each(|meter| meter.hold(bytes as u64));
        self.budget.usage.add(bytes);
        self.bytes += bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.free();
    }
}
