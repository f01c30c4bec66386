//! Charges work that is handed to another thread to the meter that handed it over.

use std::any::Any;
use std::sync::Arc;

use datafusion_common_runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};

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

type Output = Box<dyn Any + Send>;
type Work = Box<dyn FnOnce() -> Output + Send>;

/// For the tasks that DataFusion's operators start.
struct Inherit;

impl JoinSetTracer for Inherit {
    fn trace_future(&self, mut task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let charge = Charge::current();
        poll_fn(move |context| charge.run(|| task.poll_unpin(context))).boxed()
    }

    fn trace_block(&self, work: Work) -> Work {
        let charge = Charge::current();
        Box::new(move || charge.run(work))
    }
}

/// Holds for the whole process. Calling it again does nothing.
pub(crate) fn follow_tasks() {
    _ = set_join_set_tracer(&Inherit);
}
