//! The operator that meters those under it, down to the next probes, and passes their rows on.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::{RecordBatchStream, SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{Stream, StreamExt};
use seine_plan::VarId;
use seine_types::meter::{Lane, Meter, nanos};

use crate::memory::Exchanges;

/// What stands under a probe. EXPLAIN finds the operators that lowering added by this.
#[derive(Clone, Debug)]
pub(crate) enum Role {
    /// A node of the plan.
    Step,
    Sort,
    Exchange(Exchange),
    /// Whatever runs on an exchange's far side.
    Sender,
}

#[derive(Clone, Debug)]
pub(crate) enum Exchange {
    Gather,
    Merge,
    /// `None` stands for a computed key.
    Hash(Vec<Option<VarId>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub(crate) input: Arc<dyn ExecutionPlan>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) role: Role,
    /// How much of the operators' own count of spilled bytes the meter has.
    counted_spill: Arc<AtomicU64>,
}

impl Probe {
    pub(crate) fn over(input: Arc<dyn ExecutionPlan>, role: Role) -> Arc<dyn ExecutionPlan> {
        Self::with_meter(input, role, Meter::new())
    }

    /// A meter may serve several probes, if they have equally many partitions.
    pub(crate) fn with_meter(
        input: Arc<dyn ExecutionPlan>,
        role: Role,
        meter: Arc<Meter>,
    ) -> Arc<dyn ExecutionPlan> {
        let partitions = input.properties().partitioning.partition_count();
        meter.lanes.get_or_init(|| (0..partitions).map(|_| Lane::default()).collect());
        Arc::new(Self { input, meter, role, counted_spill: Arc::default() })
    }

    /// Visits the operators that it meters.
    pub(crate) fn operators(&self, visit: &mut dyn FnMut(&dyn ExecutionPlan)) {
        fn descend(node: &dyn ExecutionPlan, visit: &mut dyn FnMut(&dyn ExecutionPlan)) {
            if !node.is::<Probe>() {
                visit(node);
                node.children().into_iter().for_each(|child| descend(&**child, visit));
            }
        }
        descend(&*self.input, visit);
    }

    fn count_spills(&self) {
        let mut bytes = 0;
        self.operators(&mut |node| {
            bytes += node.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0) as u64;
        });
        if bytes > 0 {
            self.meter.add_spilled(bytes.saturating_sub(self.counted_spill.fetch_max(bytes, Relaxed)));
        }
    }
}

impl ExecutionPlan for Probe {
    fn name(&self) -> &str {
        "Probe"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: inputs.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let scope = self.meter.enter();
        let task = match self.role {
            Role::Exchange(Exchange::Merge | Exchange::Hash(_)) => Exchanges::sized(task),
            _ => task,
        };
        let batches = self.input.execute(partition, task)?;
        let (asked, answered) = (scope.entered, scope.leave());
        let probed = Probed { batches, probe: self.clone(), partition, answered, gave_rows: false };
        if let Some(lane) = probed.lane() {
            lane.opened.fetch_add(1, Relaxed);
            lane.elapsed_nanos.fetch_add(nanos(answered - asked), Relaxed);
        }
        Ok(Box::pin(probed))
    }
}

impl DisplayAs for Probe {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

struct Probed {
    batches: SendableRecordBatchStream,
    probe: Probe,
    partition: usize,
    /// When it last answered, and whether with rows.
    answered: Instant,
    gave_rows: bool,
}

impl Probed {
    fn lane(&self) -> Option<&Lane> {
        self.probe.meter.lanes.get()?.get(self.partition)
    }
}

impl Stream for Probed {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let scope = self.probe.meter.enter();
        let polled = self.batches.poll_next_unpin(context);
        let (asked, answered) = (scope.entered, scope.leave());
        if let Some(lane) = self.lane() {
            lane.elapsed_nanos.fetch_add(nanos(answered - self.answered), Relaxed);
            if self.gave_rows {
                lane.wait_nanos.fetch_add(nanos(asked - self.answered), Relaxed);
            }
            match &polled {
                Poll::Ready(Some(Ok(batch))) => _ = lane.rows.fetch_add(batch.num_rows() as u64, Relaxed),
                Poll::Ready(None) => _ = lane.ended.fetch_add(1, Relaxed),
                _ => {}
            }
        }
        (self.answered, self.gave_rows) = (answered, matches!(polled, Poll::Ready(Some(Ok(_)))));
        polled
    }
}

impl RecordBatchStream for Probed {
    fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }
}

impl Drop for Probed {
    fn drop(&mut self) {
        self.probe.count_spills();
    }
}
