//! Carries the current meter over to work that runs on another thread.

use std::sync::Arc;

use super::{Meter, current};

/// One thread's current meter, in a form that can be sent to other threads.
#[derive(Clone, Debug)]
pub struct Charge(Option<Arc<Meter>>);

impl Charge {
    pub fn current() -> Self {
        Self(current())
    }

    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _scope = self.0.as_ref().map(Meter::enter);
        work()
    }
}
