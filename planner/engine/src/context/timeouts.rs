//! Statement timeouts. They have a thread of their own, so that busy workers cannot delay them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use seine_types::{Error, Result, err};

use super::Backend;

/// A deadline and the session that it is for.
type Key = (Instant, u32);

#[derive(Debug)]
pub(crate) struct TimeoutThread(Arc<TimeoutQueue>);

#[derive(Debug, Default)]
struct TimeoutQueue {
    state: Mutex<PendingTimeouts>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct PendingTimeouts {
    pending: BTreeMap<Key, Arc<Backend>>,
    closed: bool,
}

/// One statement's timeout. Dropping it cancels the timeout.
#[derive(Debug)]
pub(crate) struct Timeout(Arc<TimeoutQueue>, Key);

impl TimeoutThread {
    pub(crate) fn start() -> Result<Self> {
        let shared = Arc::<TimeoutQueue>::default();
        let queue = shared.clone();
        let spawned = thread::Builder::new().name("timeouts".into()).spawn(move || queue.run());
        spawned.map_err(|cause| Error::io("start a thread", &cause))?;
        Ok(Self(shared))
    }

    pub(crate) fn set(&self, backend: &Arc<Backend>, after: Duration) -> Timeout {
        let key = (Instant::now() + after, backend.id);
        self.0.state.lock().pending.insert(key, backend.clone());
        self.0.changed.notify_one();
        Timeout(self.0.clone(), key)
    }
}

impl TimeoutQueue {
    fn run(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            match state.pending.first_entry() {
                Some(next) if next.key().0 <= Instant::now() => {
                    next.remove()
                        .interrupt(err!(QUERY_CANCELED, "canceling statement due to statement timeout"));
                }
                Some(next) => {
                    let deadline = next.key().0;
                    self.changed.wait_until(&mut state, deadline);
                }
                None => self.changed.wait(&mut state),
            }
        }
    }
}

impl Drop for Timeout {
    fn drop(&mut self) {
        self.0.state.lock().pending.remove(&self.1);
    }
}

impl Drop for TimeoutThread {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.changed.notify_one();
    }
}
