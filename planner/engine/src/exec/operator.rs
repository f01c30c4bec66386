//! The adapter that lets a closure stand among DataFusion's operators.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::DataFusionError;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use seine_types::memory::Account;
use seine_types::{Error, Result, err};
use tokio::runtime::Handle;

use super::stage::BATCH_ROWS;
use crate::memory::Exchanges;

/// How long one query keeps a compute thread, at the least, before others get it.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub(super) static CONFIG: LazyLock<SessionConfig> =
    LazyLock::new(|| SessionConfig::new().with_batch_size(BATCH_ROWS));

/// For DataFusion's operators when they work on rows whose memory we have reserved. It refuses nothing.
pub(super) static UNCOUNTED: LazyLock<Arc<TaskContext>> =
    LazyLock::new(|| Arc::new(TaskContext::default().with_session_config(CONFIG.clone())));

/// Like [`UNCOUNTED`], with another batch size.
pub(super) fn uncounted(batch_rows: usize) -> Arc<TaskContext> {
    if batch_rows == BATCH_ROWS {
        return UNCOUNTED.clone();
    }
    Arc::new(TaskContext::default().with_session_config(CONFIG.clone().with_batch_size(batch_rows)))
}

/// One partition's rows. Batches may be empty.
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An operator's inputs, while it runs. Each partition of each may be opened once.
#[derive(Clone)]
pub(crate) struct Inputs {
    nodes: Vec<Arc<dyn ExecutionPlan>>,
    task: Arc<TaskContext>,
}

impl Inputs {
    pub(crate) fn open(&self, input: usize, partition: usize) -> Result<Batches> {
        open(&self.nodes[input], partition, &self.task)
    }

    /// The same, with a batch size for DataFusion's operators that suits the widest scanned rows.
    pub(super) fn sized(self) -> Self {
        Self { task: Exchanges::sized(self.task), ..self }
    }

    pub(crate) fn partitions(&self, input: usize) -> usize {
        self.nodes[input].properties().partitioning.partition_count()
    }
}

pub(super) fn open(
    node: &Arc<dyn ExecutionPlan>,
    partition: usize,
    task: &Arc<TaskContext>,
) -> Result<Batches> {
    let stream = node.execute(partition, task.clone()).map_err(from_datafusion)?;
    Ok(stream.map_err(from_datafusion).boxed())
}

/// Keeps something, such as a reservation, for as long as a stream is.
pub(super) fn holding(batches: Batches, held: impl Send + 'static) -> Batches {
    batches.inspect(move |_| _ = &held).boxed()
}

/// After each batch, looks for a cancel and lets other queries have the thread now and then. Our streams
/// are always ready, and would otherwise keep it. This is done with a batch in hand: done on the way
/// down, a deep plan would never reach its scan.
pub(super) fn paced(batches: Batches, account: Option<Arc<Account>>) -> Batches {
    thread_local!(static SLICE_BEGAN: Cell<Instant> = Cell::new(Instant::now()));
    let pace = move |batch| {
        let now = Instant::now();
        let goes_on = account.as_ref().map_or(Ok(()), |account| account.progress(now));
        let is_over = now.duration_since(SLICE_BEGAN.get()) >= TIME_SLICE;
        async move {
            if is_over {
                tokio::task::yield_now().await;
                SLICE_BEGAN.set(Instant::now());
            }
            goes_on.map(|()| batch)
        }
    };
    batches.and_then(pace).boxed()
}

/// Runs a future to its end, perhaps inside the poll of another that this thread is blocked on. The two
/// share the thread's waker, so the inner may use up a wake that the outer is owed, and leaves it another.
pub(super) fn block_on<F: Future>(runtime: &Handle, future: F) -> F::Output {
    runtime.block_on(async {
        let output = future.await;
        poll_fn(|context| Poll::Ready(context.waker().clone())).await.wake();
        output
    })
}

pub(super) type Run = dyn Fn(usize, Inputs) -> Result<Batches> + Send + Sync;

/// Claims no order and no partitioning, so DataFusion assumes nothing about its rows.
#[derive(Clone)]
pub(super) struct Operator {
    name: &'static str,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    run: Arc<Run>,
}

impl Operator {
    pub(super) fn new(
        name: &'static str,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        schema: SchemaRef,
        partitions: usize,
        run: Arc<Run>,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { name, inputs, properties: Arc::new(properties), run }
    }
}

impl ExecutionPlan for Operator {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion_common::Result<TreeNodeRecursion>,
    ) -> datafusion_common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion_common::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> datafusion_common::Result<SendableRecordBatchStream> {
        let account = task.memory_pool().downcast_ref::<Exchanges>().map(|pool| pool.account.clone());
        let batches =
            (self.run)(partition, Inputs { nodes: self.inputs.clone(), task }).map_err(to_datafusion)?;
        let batches = paced(batches, account);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(to_datafusion))))
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl DisplayAs for Operator {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Carries our error, SQLSTATE and all, through DataFusion's operators.
pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn from_datafusion(error: DataFusionError) -> Error {
    let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(&error);
    while let Some(current) = cause {
        if let Some(ours) = current.downcast_ref::<Error>() {
            return ours.clone();
        }
        cause = current.source();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(detail) => err!(OUT_OF_MEMORY, "out of memory")
            .detail(detail.clone())
            .hint("Raise memory_limit, or make the query hold fewer rows at once."),
        DataFusionError::IoError(cause) => Error::io("use a scratch file", cause),
        other => err!(INTERNAL_ERROR, "{other}"),
    }
}
