//! Sorts one partition within its memory.
//!
//! Rows are gathered until memory is refused. DataFusion then sorts them into a *run* in a scratch file,
//! and at the end it merges the runs, in several passes if a page of each would be too much. If only the
//! first rows are wanted, the others are dropped now and then instead.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_execution::SendableRecordBatchStream;
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_physical_expr::LexOrdering;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use seine_types::Result;
use seine_types::memory::{Budget, Page, Reservation, ScratchFile, Tally, array_bytes, view_bytes};

use super::buckets::rows_of;
use super::hold::fuller;
use super::operator::{Batches, UNCOUNTED, from_datafusion, holding, open, paced, to_datafusion};
use super::stage::{BATCH_ROWS, Stage};

/// Rows past the first are dropped once there are this many times as many, and this many batches more.
const KEPT_RATIO: usize = 8;
/// A merge holds this many pages' worth for each run: one, the one before, and their keys.
const PAGES_PER_RUN: usize = 3;
const MIN_MERGED_RUNS: usize = 4;
const MAX_MERGED_RUNS: usize = 256;
/// Smaller batches cost more to keep than their rows do.
const MIN_KEPT_ROWS: usize = 256;

pub(super) struct Sorter {
    pub(super) ordering: LexOrdering,
    pub(super) keys: Vec<usize>,
    pub(super) schema: SchemaRef,
    pub(super) first_rows: Option<usize>,
    pub(super) budget: Budget,
}

#[derive(Default)]
struct Gathered {
    batches: Vec<RecordBatch>,
    tally: Tally,
    rows: usize,
    /// What sorting them will take.
    bytes: usize,
}

impl Sorter {
    pub(super) async fn sort(self: Arc<Self>, input: Batches) -> Result<Batches> {
        let (mut gathered, mut memory) = (Gathered::default(), self.budget.reserve());
        let (mut input, mut runs, mut file) = (fuller(input, MIN_KEPT_ROWS), VecDeque::new(), None);
        while let Some(batch) = input.try_next().await? {
            self.add(&mut gathered, &batch)?;
            // A few first rows need little memory, so they are no reason to queue.
            let fits = match self.first_rows {
                Some(..=BATCH_ROWS) => memory.try_grow_at_once(gathered.bytes - memory.bytes()),
                _ => memory.try_resize(gathered.bytes)?,
            };
            let most_rows = |first| if fits { KEPT_RATIO * (first + BATCH_ROWS) } else { 2 * first };
            if self.first_rows.is_some_and(|first| gathered.rows >= most_rows(first)) {
                let mut first = self.sorted(std::mem::take(&mut gathered))?;
                while let Some(batch) = first.try_next().await? {
                    self.add(&mut gathered, &batch)?;
                }
                memory.overdraw_to(gathered.bytes);
            } else if !fits {
                let file = match &file {
                    Some(file) => file,
                    None => file.insert(ScratchFile::create(&self.budget)?),
                };
                runs.push_back(self.write(self.sorted(std::mem::take(&mut gathered))?, file).await?);
                memory.free();
            }
        }
        let Some(file) = file else { return Ok(holding(self.sorted(gathered)?, memory)) };
        runs.push_back(self.write(self.sorted(gathered)?, &file).await?);
        drop(file);
        memory.free();
        self.merge_all(runs, memory).await
    }

    fn add(&self, gathered: &mut Gathered, batch: &RecordBatch) -> Result<()> {
        let (batch, bytes) = gathered.tally.add(batch)?;
        // Several keys are compared in a row format, which has an offset for each row.
        let key_bytes = match &self.keys[..] {
            [_] => 0,
            keys => keys.iter().map(|&key| array_bytes(batch.column(key))).sum::<usize>() * 3 / 2,
        };
        gathered.bytes += bytes + view_bytes(&batch) + key_bytes;
        gathered.rows += batch.num_rows();
        gathered.batches.push(batch);
        Ok(())
    }

    fn sorted(&self, gathered: Gathered) -> Result<Batches> {
        let input = Stage::of_stream(self.schema.clone(), stream::iter(gathered.batches).map(Ok).boxed());
        let sort = SortExec::new(self.ordering.clone(), input.node);
        let sort = if self.first_rows.is_some() { sort.with_fetch(self.first_rows) } else { sort };
        open(&(Arc::new(sort) as _), 0, &UNCOUNTED)
    }

    async fn write(&self, sorted: Batches, file: &ScratchFile) -> Result<Vec<Page>> {
        let (mut sorted, mut run) = (paced(sorted, Some(self.budget.account().clone())), Vec::new());
        while let Some(batch) = sorted.try_next().await? {
            run.extend(file.write_pages(&batch)?);
        }
        Ok(run)
    }

    async fn merge_all(&self, mut runs: VecDeque<Vec<Page>>, mut memory: Reservation) -> Result<Batches> {
        let run_bytes = PAGES_PER_RUN * runs.iter().flatten().map(Page::bytes).max().unwrap_or(0);
        let mut width = runs.len().clamp(MIN_MERGED_RUNS, MAX_MERGED_RUNS);
        while width > MIN_MERGED_RUNS && !memory.try_resize(width * run_bytes)? {
            width = (width * 3 / 4).max(MIN_MERGED_RUNS);
        }
        memory.overdraw_to(width * run_bytes);
        while runs.len() > width {
            let count = width.min(runs.len() - width + 1);
            let merged = self.merged(runs.drain(..count).collect())?;
            runs.push_back(self.write(merged, &ScratchFile::create(&self.budget)?).await?);
        }
        Ok(holding(self.merged(runs.into())?, memory))
    }

    fn merged(&self, runs: Vec<Vec<Page>>) -> Result<Batches> {
        // A batch pins the pages that its rows came from, so it is no larger than one.
        let pages = runs.iter().map(Vec::len).sum::<usize>().max(1);
        let batch_rows = (runs.iter().map(|run| rows_of(run)).sum::<usize>() / pages).clamp(1, BATCH_ROWS);
        let read = |run: Vec<Page>| -> SendableRecordBatchStream {
            let batches = stream::iter(run).map(|page| page.read().map_err(to_datafusion));
            Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
        };
        let merged = StreamingMergeBuilder::new()
            .with_streams(runs.into_iter().map(read).collect())
            .with_schema(self.schema.clone())
            .with_expressions(&self.ordering)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(batch_rows)
            .with_fetch(self.first_rows)
            .with_reservation(MemoryConsumer::new("merge").register(UNCOUNTED.memory_pool()))
            .build();
        Ok(merged.map_err(from_datafusion)?.map_err(from_datafusion).boxed())
    }
}
