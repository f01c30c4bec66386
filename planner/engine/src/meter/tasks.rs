//! Charges the tasks that DataFusion's operators start to the meter that started them.

use std::any::Any;

use datafusion_common_runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use seine_types::meter::Charge;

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
