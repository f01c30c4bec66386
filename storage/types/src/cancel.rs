//! The flag that stops a running statement.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};

use parking_lot::Mutex;

use crate::{Error, Result};

/// Shared by all the work of one statement. Long loops and waits poll it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<State>);

#[derive(Debug, Default)]
struct State {
    raised: AtomicBool,
    reason: Mutex<Option<Error>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Cancel {
    /// Makes every later [`Cancel::check`] fail. The first reason stands.
    pub fn raise(&self, reason: Error) {
        self.0.reason.lock().get_or_insert(reason);
        self.0.raised.store(true, Ordering::Release);
        self.0.wakers.lock().drain(..).for_each(Waker::wake);
    }

    /// As [`Cancel::check`], for a thread that is about to wait for a future: raising will wake it.
    pub fn check_or_wake(&self, context: &Context<'_>) -> Result<()> {
        let mut wakers = self.0.wakers.lock();
        if !wakers.iter().any(|known| known.data() == context.waker().data()) {
            wakers.push(context.waker().clone());
        }
        self.check()
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.raised.load(Ordering::Acquire)
    }

    /// Cheap enough to call once for every few thousand rows.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if !self.is_raised() {
            return Ok(());
        }
        self.0.reason.lock().clone().map_or(Ok(()), Err)
    }
}
