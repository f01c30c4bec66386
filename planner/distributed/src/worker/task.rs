//! Runs one of Ballista's tasks: its shuffle readers, a fragment, and its shuffle writer.
//!
//! When Ballista runs a whole stage again, it numbers the tasks from 0 again, and the next stage is
//! still told of the earlier runs' files. So a file is named here by its run's serial and its task's
//! index instead, and a reader takes only the newest file of each task.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::protobuf::{ShuffleWritePartition, SuccessfulTask, TaskDefinition, TaskStatus};
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;

use crate::attempt::Attempt;
use crate::job::Failure;
use crate::network::{ShuffleClients, Trust};
use crate::stage::{Codec, FragmentExec, session_config};

/// The low bits of a file's id, which hold its task's index.
const INDEX_BITS: u32 = 20;

pub(super) struct TaskExecutor {
    engine: DefaultExecutionEngine,
    config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    codec: Codec,
    folder: String,
}

impl TaskExecutor {
    pub(super) fn new(trust: Trust, silence: Duration, folder: String) -> Self {
        let engine = DefaultExecutionEngine::with_client_pool(Arc::new(ShuffleClients::new(trust, silence)));
        Self { engine, config: session_config(), runtime: Arc::default(), codec: Codec::default(), folder }
    }

    /// The scheduler fills in the worker's id.
    pub(super) async fn run(
        &self,
        task: TaskDefinition,
        attempt: Arc<Attempt>,
    ) -> (TaskStatus, Option<Failure>) {
        let written = self.write(&task, &attempt).await;
        let (input_error, mut failure) = attempt.finish().await;
        let status = match written {
            Ok(partitions) => Status::Successful(SuccessfulTask { partitions, ..Default::default() }),
            Err(own_error) => {
                failure = failure.filter(|_| input_error.is_none());
                // Ballista retries a task after an I/O error, and a stage after a failed fetch.
                let error = match failure.as_ref().is_some_and(|failure| failure.is_transient) {
                    true => BallistaError::IoError(std::io::ErrorKind::Other.into()),
                    false => input_error.unwrap_or(own_error).into(),
                };
                Status::Failed(error.into())
            }
        };
        let TaskDefinition { task_id, job_id, stage_id, stage_attempt_num, launch_time, .. } = task;
        let status = Some(status);
        (
            TaskStatus {
                task_id,
                job_id,
                stage_id,
                stage_attempt_num,
                launch_time,
                status,
                ..Default::default()
            },
            failure,
        )
    }

    async fn write(
        &self,
        task: &TaskDefinition,
        attempt: &Arc<Attempt>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let context = Arc::new(TaskContext::new(
            None,
            task.session_id.clone(),
            self.config.clone().with_extension(attempt.clone()),
            Default::default(),
            Default::default(),
            Default::default(),
            Default::default(),
            self.runtime.clone(),
        ));
        let plan = PhysicalPlanNode::try_decode(&task.plan)?.try_into_physical_plan(&context, &self.codec)?;
        let index = ticket(&plan, &context).await?;
        attempt.set_index(index as usize);
        let file = (attempt.serial << INDEX_BITS | index) as usize;
        let stage = self.engine.create_query_stage_exec(
            JobId::new(&task.job_id),
            task.stage_id as usize,
            file,
            task.global_output_partition_ids.iter().map(|&partition| partition as usize).collect(),
            plan.transform(|node| Ok(without_repeats(node)))?.data,
            &self.folder,
            context.session_config(),
        )?;
        stage.execute_query_stage(file, context).await
    }
}

/// Which of its fragment's tasks this is.
async fn ticket(writer: &Arc<dyn ExecutionPlan>, context: &Arc<TaskContext>) -> Result<u64> {
    let missing = || internal_datafusion_err!("a task has no ticket");
    let fragment = writer.children().into_iter().find_map(|child| child.downcast_ref::<FragmentExec>());
    let mut tickets = fragment.ok_or_else(missing)?.tickets().execute(0, context.clone())?;
    Ok(tickets.try_next().await?.ok_or_else(missing)?.column(0).as_primitive::<UInt64Type>().value(0))
}

fn without_repeats(node: Arc<dyn ExecutionPlan>) -> Transformed<Arc<dyn ExecutionPlan>> {
    let Some(mut reader) = node.downcast_ref::<ShuffleReaderExec>().cloned() else {
        return Transformed::no(node);
    };
    for files in &mut reader.partition {
        files.sort_by_key(|file| file.file_id);
        let task_of = |file: &PartitionLocation| file.file_id.map(|id| id % (1 << INDEX_BITS));
        let newest: HashMap<_, _> = files.drain(..).map(|file| (task_of(&file), file)).collect();
        files.extend(newest.into_values());
    }
    Transformed::yes(Arc::new(reader))
}
