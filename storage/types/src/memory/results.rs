//! Bounds what a function makes of one batch. A batch has a fixed number of rows, and a function such as
//! `repeat` can make each of them huge.

use std::sync::Arc;

use super::{Account, Reservation};
use crate::{Result, Value};

/// Results are counted in steps of this, so most calls never are.
const STEP_BYTES: usize = 4 << 20;

pub struct ResultMeter<'a> {
    account: &'a Arc<Account>,
    uncounted_bytes: usize,
    memory: Option<Reservation>,
}

impl<'a> ResultMeter<'a> {
    pub fn new(account: &'a Arc<Account>) -> Self {
        Self { account, uncounted_bytes: 0, memory: None }
    }

    /// Fails with 53200 once the results so far do not fit.
    #[inline]
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.uncounted_bytes += bytes;
        if self.uncounted_bytes < STEP_BYTES {
            return Ok(());
        }
        let memory = self.memory.get_or_insert_with(|| self.account.budget(1).reserve());
        memory.grow(std::mem::take(&mut self.uncounted_bytes))
    }
}

/// What a value holds outside itself.
pub fn value_bytes(value: &Value) -> usize {
    /// The counts of a shared allocation.
    const HEADER_BYTES: usize = 16;
    match value {
        Value::Text(text) => HEADER_BYTES + text.len(),
        Value::Bytes(bytes) => HEADER_BYTES + bytes.len(),
        Value::List(items) => {
            HEADER_BYTES + size_of_val(&**items) + items.iter().map(value_bytes).sum::<usize>()
        }
        _ => 0,
    }
}
