//! Charges work that is handed to another thread to the meter that handed it over.

use std::sync::Arc;

use super::{Meter, current};

/// Whatever one thread is working for, in a form that other threads can take up.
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
