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
pub(crate) struct Alarms(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    pending: BTreeMap<Key, Arc<Backend>>,
    closed: bool,
}

/// One statement's timeout. Dropping it cancels the timeout.
#[derive(Debug)]
pub(crate) struct Alarm(Arc<Shared>, Key);

impl Alarms {
    pub(crate) fn start() -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let ringer = shared.clone();
        let spawned = thread::Builder::new().name("timeouts".into()).spawn(move || ringer.ring());
        spawned.map_err(|cause| Error::io("start a thread", &cause))?;
        Ok(Self(shared))
    }

    pub(crate) fn set(&self, backend: &Arc<Backend>, after: Duration) -> Alarm {
        let key = (Instant::now() + after, backend.id);
        self.0.state.lock().pending.insert(key, backend.clone());
        self.0.changed.notify_one();
        Alarm(self.0.clone(), key)
    }
}

impl Shared {
    fn ring(&self) {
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

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.state.lock().pending.remove(&self.1);
    }
}

impl Drop for Alarms {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.changed.notify_one();
    }
}
