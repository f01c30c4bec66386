//! Runs a hash join within its memory.
//!
//! The held side is read first. If it fits, DataFusion builds a table of it and streams the other side
//! past. DataFusion cannot spill, and estimates can be wrong, so this is settled by the rows themselves:
//! if they do not fit, both sides go to [`Buckets`], and each pair of buckets is a join of its own.

mod callback;
mod spilled;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::{JoinType, NullEquality};
use datafusion_execution::TaskContext;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::joins::utils::JoinFilter;
use datafusion_physical_plan::joins::{HashJoinExecBuilder, PartitionMode};
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, Peekable};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use seine_plan::Var;
use seine_types::Result;
use seine_types::memory::{Budget, Page, Reservation, Tally, view_bytes};

pub(super) use callback::{Callback, watchful_filter};

use super::buckets::Buckets;
use super::operator::{Batches, Inputs, from_datafusion, holding, open, uncounted};
use super::stage::{BATCH_ROWS, Stage, batch, rows_per_copy, with_rows};
use crate::memory::Exchanges;

/// The most that DataFusion's table takes for a row, beside the row itself.
const TABLE_BYTES_PER_ROW: usize = 44;

const HELD: usize = 0;
const STREAMED: usize = 1;

pub(super) struct HashJoin {
    /// DataFusion's left side is the held one.
    pub(super) join_type: JoinType,
    pub(super) nulls: NullEquality,
    pub(super) held: SchemaRef,
    pub(super) streamed: SchemaRef,
    pub(super) held_keys: Vec<usize>,
    pub(super) streamed_keys: Vec<usize>,
    pub(super) filter: Option<JoinFilter>,
    /// The output, as positions among the columns that the join type gives.
    pub(super) projection: Vec<usize>,
    pub(super) output: SchemaRef,
    /// Among the held side's partitions.
    pub(super) budget: Budget,
    pub(super) task: Arc<TaskContext>,
}

/// Rows of the held side, with the memory for a table of them.
struct Table {
    batches: Vec<RecordBatch>,
    memory: Reservation,
}

/// One partition of the held side, ready for the partitions that stream past it.
enum Ready {
    Table {
        join: Arc<dyn ExecutionPlan>,
        task: Arc<TaskContext>,
        _memory: Reservation,
    },
    /// With the streamed rows that partitions have left for the last of them, and how many have.
    Buckets(Vec<Vec<Page>>, Mutex<(Vec<Vec<Page>>, usize)>),
}

type Preparing = Shared<BoxFuture<'static, Result<Arc<Ready>>>>;

impl HashJoin {
    /// The held side has one partition, or is split by key like the streamed side.
    pub(super) fn stage(self, held: Stage, streamed: Stage, columns: Vec<Var>) -> Stage {
        let (is_split, partitions) = (held.partitions() > 1, streamed.partitions());
        let (output, join) = (self.output.clone(), Arc::new(self));
        // The last partition to start empties this, so that the table goes when they have all ended.
        let shared = Mutex::new((None::<Preparing>, 0));
        Stage::custom(
            "HashJoin",
            vec![held, streamed],
            columns,
            output,
            partitions,
            move |partition, inputs| {
                let (first, count) = if is_split { (partition, 1) } else { (0, partitions) };
                let prepare = || join.clone().prepare(inputs.clone(), first, count).boxed().shared();
                let preparing = if count == 1 {
                    prepare()
                } else {
                    let (preparing, started) = &mut *shared.lock();
                    let mine = preparing.take().unwrap_or_else(prepare);
                    *started = (*started + 1) % count;
                    *preparing = (*started > 0).then(|| mine.clone());
                    mine
                };
                let join = join.clone();
                let joined = async move {
                    let ready = preparing.await?;
                    let batches = match &*ready {
                        Ready::Table { join: table, task, .. } => open(table, partition - first, task)?,
                        Ready::Buckets(held, left) => {
                            join.clone()
                                .join_spilled(held, inputs.open(STREAMED, partition)?, left, count)
                                .await?
                        }
                    };
                    let renamed = holding(batches, ready).map(move |rows| {
                        rows.and_then(|rows| batch(&join.output, rows.columns().to_vec(), rows.num_rows()))
                    });
                    Result::<_>::Ok(renamed)
                };
                Ok(stream::once(joined).try_flatten().boxed())
            },
        )
    }

    /// Reads the held partition `first`, for `count` streamed partitions from that one on.
    async fn prepare(self: Arc<Self>, inputs: Inputs, first: usize, count: usize) -> Result<Arc<Ready>> {
        let mut held = with_rows(inputs.open(HELD, first)?).peekable();
        let (Table { batches, memory }, is_whole) = load(&mut held, &self.budget).await?;
        if !is_whole {
            let read = holding(stream::iter(batches).map(Ok).boxed(), memory);
            let all = stream::iter([read, held.boxed()]).flatten().boxed();
            let buckets = Buckets::of(all, &self.held_keys, 0, &self.budget).await?;
            return Ok(Arc::new(Ready::Buckets(buckets, Mutex::default())));
        }
        let open = move |partition, _| inputs.open(STREAMED, first + partition);
        let streamed = Stage::custom("Streamed", Vec::new(), Vec::new(), self.streamed.clone(), count, open);
        let task = self.task_for(&batches);
        let join = self.in_memory(self.join_type, batches, streamed, self.projection.clone())?;
        Ok(Arc::new(Ready::Table { join, task, _memory: memory }))
    }

    /// DataFusion fills a batch of pairs by rows alone, so it is given a batch size that suits their width.
    fn task_for(&self, held: &[RecordBatch]) -> Arc<TaskContext> {
        let is_narrow = |side: &SchemaRef| side.fields().iter().all(|field| field.data_type().is_primitive());
        if is_narrow(&self.held) && is_narrow(&self.streamed) {
            return uncounted(BATCH_ROWS);
        }
        let scanned_rows = Exchanges::sized(self.task.clone()).session_config().batch_size();
        uncounted(scanned_rows.min(rows_per_copy(held)))
    }

    fn in_memory(
        &self,
        join_type: JoinType,
        held: Vec<RecordBatch>,
        streamed: Stage,
        projection: Vec<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let held = Stage::of_stream(self.held.clone(), stream::iter(held).map(Ok).boxed());
        let keys = self.held_keys.iter().zip(&self.streamed_keys).map(|(&held_key, &streamed_key)| {
            (
                Callback::watchful_column(&self.held, held_key, self.budget.account()),
                streamed.column(streamed_key),
            )
        });
        let keys = keys.collect();
        HashJoinExecBuilder::new(held.node, streamed.node, keys, join_type)
            .with_filter(self.filter.clone())
            .with_projection(Some(projection))
            .with_partition_mode(PartitionMode::CollectLeft)
            .with_null_equality(self.nulls)
            .build_exec()
            .map_err(from_datafusion)
    }
}

/// Reads held rows until memory is refused, and tells whether that is all of them.
async fn load(input: &mut Peekable<Batches>, budget: &Budget) -> Result<(Table, bool)> {
    let (mut table, mut tally) = (Table { batches: Vec::new(), memory: budget.reserve() }, Tally::default());
    while let Some(batch) = input.try_next().await? {
        let (batch, bytes) = tally.add(&batch)?;
        let bytes = bytes + view_bytes(&batch) + batch.num_rows() * TABLE_BYTES_PER_ROW;
        table.batches.push(batch);
        if !table.memory.try_grow(bytes)? {
            table.memory.overdraw_to(table.memory.bytes() + bytes);
            return Ok((table, std::pin::Pin::new(input).peek().await.is_none()));
        }
    }
    Ok((table, true))
}
