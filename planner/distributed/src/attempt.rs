//! One run of a fragment, on its own thread, between Ballista's readers and its writer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::wrappers::ReceiverStream;

use crate::job::{Failure, FragmentSpec};
use crate::work::{InputFailed, Task, Work};

/// How many batches may wait between a fragment and a reader or the writer.
const QUEUED_BATCHES: usize = 2;

pub(crate) struct Attempt {
    work: Arc<dyn Work>,
    pub(crate) serial: u64,
    index: AtomicUsize,
    stack_bytes: usize,
    stopped: watch::Sender<bool>,
    /// Ballista must get this exact error, to know whose shuffle files to recompute.
    input_error: Mutex<Option<DataFusionError>>,
    /// Resolves when the thread ends, if one was started.
    ended: Mutex<Option<oneshot::Receiver<Option<Failure>>>>,
}

impl Attempt {
    pub(crate) fn new(work: Arc<dyn Work>, serial: u64, stack_bytes: usize) -> Self {
        let (index, input_error, ended) = Default::default();
        Self { work, serial, index, stack_bytes, stopped: watch::Sender::new(false), input_error, ended }
    }

    pub(crate) fn set_index(&self, index: usize) {
        self.index.store(index, Ordering::Release);
    }

    pub(crate) fn stop(&self) {
        self.work.stop();
        self.stopped.send_replace(true);
    }

    /// Stops the run and waits for its thread. Returns the error of an input and the failure of the fragment, if any.
    pub(crate) async fn finish(&self) -> (Option<DataFusionError>, Option<Failure>) {
        self.stop();
        let ended = self.ended.lock().take();
        let failure = match ended {
            Some(ended) => ended.await.ok().flatten(),
            None => None,
        };
        (self.input_error.lock().take(), failure)
    }

    pub(crate) fn start(
        self: Arc<Self>,
        fragment: Arc<FragmentSpec>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let (end, ended) = oneshot::channel();
        *self.ended.lock() = Some(ended);
        let schema = fragment.schema.clone();
        let runtime = Handle::current();
        let reader = self.clone();
        let input =
            Arc::new(move |input: usize| reader.read(inputs[input].clone(), context.clone(), &runtime));
        thread::Builder::new().name("task".into()).stack_size(self.stack_bytes).spawn(move || {
            let task = Task {
                body: &fragment.body,
                index: self.index.load(Ordering::Acquire),
                count: fragment.tasks,
                serial: self.serial,
                input,
                output: &|batch| sender.blocking_send(Ok(batch)).is_ok(),
            };
            let (error, failure) = match catch_unwind(AssertUnwindSafe(|| self.work.run(task))) {
                Ok(Ok(())) => return,
                Ok(Err(failure)) => (exec_datafusion_err!("a task failed"), Some(failure)),
                Err(_) => (exec_datafusion_err!("a task failed unexpectedly"), None),
            };
            // If the writer is gone, it failed first, and its error is the one to report.
            let is_first = sender.blocking_send(Err(error)).is_ok();
            _ = end.send(failure.filter(|_| is_first));
        })?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, ReceiverStream::new(batches))))
    }

    /// The fragment's own runtime may lack sockets, so the reading is done on Ballista's.
    fn read(
        self: &Arc<Self>,
        input: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
        runtime: &Handle,
    ) -> BoxStream<'static, Result<RecordBatch, InputFailed>> {
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let attempt = self.clone();
        let mut stopped = self.stopped.subscribe();
        let reading = runtime.spawn(async move {
            let pass_on = async {
                let mut batches = input.execute(0, context)?;
                while let Some(batch) = batches.try_next().await?
                    && sender.send(Ok(batch)).await.is_ok()
                {}
                Ok::<_, DataFusionError>(())
            };
            tokio::select! {
                read = pass_on => read.map_err(|error| _ = attempt.input_error.lock().get_or_insert(error)).is_ok(),
                _ = stopped.wait_for(|&stopped| stopped) => false,
            }
        });
        // Only a reader that returns true has reached the end. One that panicked must not look as if it had.
        let end = futures::stream::once(reading).filter_map(|is_whole| {
            std::future::ready((!is_whole.unwrap_or(false)).then_some(Err(InputFailed)))
        });
        ReceiverStream::new(batches).chain(end).boxed()
    }
}
