//! A fragment as one node of a DataFusion plan, which is what Ballista schedules.
//!
//! ```text
//! FragmentExec
//!   tickets                  partition i holds the number i
//!   Repartition(FragmentExec)  an input that is shuffled
//!   Coalesce(FragmentExec)     an input that every task reads whole
//! ```
//!
//! Ballista cuts a stage at each repartition and coalesce. It then narrows a task's leaves to the
//! task's own partition, so the one ticket that is left tells the task which it is.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Distribution, EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::attempt::Attempt;
use crate::job::{Fragment, FragmentSpec, Input, Route};

/// What a task may hold of its shuffled output before it spills.
const SHUFFLE_BUFFER_BYTES: usize = 64 << 20;

/// Ballista's settings, the same on every node.
pub(crate) fn session_config() -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_repartition_file_scans(false)
        .set_usize("ballista.scheduler.max_partitions_per_task", 1)
        .set_usize("ballista.shuffle.sort_based.memory_limit_per_task_bytes", SHUFFLE_BUFFER_BYTES)
        .set_usize("ballista.client.io_retries_times", 1)
        .set_usize("ballista.client.io_retry_wait_time_ms", 100)
}

pub(crate) struct FragmentExec {
    description: Arc<FragmentSpec>,
    /// The tickets, and then the inputs.
    children: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

pub(crate) fn plan(Fragment { body, schema, tasks, inputs, .. }: Fragment) -> Result<Arc<dyn ExecutionPlan>> {
    let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..tasks as u64));
    let numbers = RecordBatch::try_from_iter([("task", numbers)])?;
    let tickets: Vec<_> = (0..tasks).map(|task| vec![numbers.slice(task, 1)]).collect();
    let mut children: Vec<Arc<dyn ExecutionPlan>> =
        vec![MemorySourceConfig::try_new_exec(&tickets, numbers.schema(), None)?];
    let routes = inputs.iter().map(|input| input.route).collect();
    for Input { fragment, route } in inputs {
        let input = plan(fragment)?;
        children.push(match (route, input.schema().fields().iter().enumerate().next_back()) {
            (Route::Everyone, _) => Arc::new(CoalescePartitionsExec::new(input)),
            (Route::ByLastColumn, Some((position, field))) => {
                let key = Arc::new(Column::new(field.name(), position));
                Arc::new(RepartitionExec::try_new(input, Partitioning::Hash(vec![key], tasks))?)
            }
            (Route::ByLastColumn, None) => return internal_err!("a shuffled fragment has no columns"),
        });
    }
    FragmentExec::over(Arc::new(FragmentSpec { body, schema, tasks, routes }), children)
}

impl FragmentExec {
    fn over(
        description: Arc<FragmentSpec>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if children.len() != description.routes.len() + 1 {
            return internal_err!("a fragment has lost an input");
        }
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(description.schema.clone()),
            Partitioning::UnknownPartitioning(children[0].properties().partitioning.partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Ok(Arc::new(Self { description, children, properties }))
    }

    pub(crate) fn tickets(&self) -> &Arc<dyn ExecutionPlan> {
        &self.children[0]
    }
}

impl ExecutionPlan for FragmentExec {
    fn name(&self) -> &str {
        "FragmentExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.children.iter().collect()
    }

    /// Ballista leaves an input whole only if it is asked for as a single partition.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let inputs = self.description.routes.iter().map(|route| match route {
            Route::Everyone => Distribution::SinglePartition,
            Route::ByLastColumn => Distribution::UnspecifiedDistribution,
        });
        InputDistributionRequirements::new(
            [Distribution::UnspecifiedDistribution].into_iter().chain(inputs).collect(),
        )
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Self::over(self.description.clone(), children)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let attempt = context.session_config().get_extension::<Attempt>();
        let attempt = attempt.ok_or_else(|| internal_datafusion_err!("a fragment runs only on a worker"))?;
        if self.children.iter().any(|child| child.properties().partitioning.partition_count() != 1) {
            return internal_err!("a task was given more than its own part of an input");
        }
        attempt.start(self.description.clone(), self.children[1..].to_vec(), context)
    }
}

impl fmt::Debug for FragmentExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for FragmentExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Encodes fragments, and leaves the shuffle's nodes to Ballista. The last byte tells which it was.
#[derive(Debug, Default)]
pub(crate) struct Codec(BallistaPhysicalExtensionCodec);

const BALLISTA: u8 = 0;
const FRAGMENT: u8 = 1;

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match bytes {
            [node @ .., BALLISTA] => self.0.try_decode(node, inputs, context, converter),
            [node @ .., FRAGMENT] => {
                let description =
                    postcard::from_bytes(node).map_err(|cause| internal_datafusion_err!("{cause}"))?;
                FragmentExec::over(Arc::new(description), inputs.to_vec())
            }
            _ => internal_err!("a task has a node of an unknown kind"),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match node.downcast_ref::<FragmentExec>() {
            Some(fragment) => {
                let encoded = postcard::to_stdvec(&fragment.description);
                bytes.append(&mut encoded.map_err(|cause| internal_datafusion_err!("{cause}"))?);
                bytes.push(FRAGMENT);
            }
            None => {
                self.0.try_encode(node, bytes, converter)?;
                bytes.push(BALLISTA);
            }
        }
        Ok(())
    }
}
