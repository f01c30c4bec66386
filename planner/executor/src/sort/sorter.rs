//! Sorts within the memory limit.
//!
//! Each thread collects rows until memory is refused, and then sorts them into a *run* in a scratch file. If no
//! thread had to, all the rows are sorted together. Otherwise the runs are merged.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use seine_types::Result;
use seine_types::memory::{Budget, Page, Reservation, ScratchFile, Tally, view_bytes};
use seine_types::repeats::Constants;
use seine_types::vector::Batch;

use super::SortColumn;
use super::merge::merge_runs;
use super::normalized_keys::SortKeys;
use super::top_n::TopN;
use crate::runtime::{Batches, OperatorContext, Pipeline, coalesce_batches, holding};

/// What sorting takes for a row, beside the row itself and a copy of it.
const SORT_BYTES_PER_ROW: usize = 28;
/// Smaller batches cost more to keep than their rows do.
const MIN_KEPT_ROWS: usize = 256;
/// A top-N of up to this many rows needs little memory, and is no reason to queue.
const SMALL_TOP_N_ROWS: usize = 16_384;
const STREAM_BATCHES: usize = 8;

/// Sorts all the threads' rows into one stream. With a limit, it need give only that many.
pub(crate) fn sort_all(
    context: &OperatorContext,
    input: Pipeline,
    order: Arc<[SortColumn]>,
    top_n: Option<TopN>,
) -> Result<Batches> {
    let threads = input.threads();
    let budget = context.budget(threads);
    let input = match top_n {
        Some(_) => input,
        None => input.each_stream(Vec::new(), |stream| coalesce_batches(stream, MIN_KEPT_ROWS)),
    };
    let start = || Ok(Sorter::new(context, &order, top_n.clone(), &budget));
    let sorters = input.drain(context, start, Sorter::add)?;
    finish(context, sorters, &order, context.batch_rows())
}

/// Sorts one stream on this thread. Its batches are larger than usual, so that fewer runs of equal keys are cut.
pub(crate) fn sort_stream(
    context: &OperatorContext,
    input: Batches,
    order: &Arc<[SortColumn]>,
    budget: &Budget,
) -> Result<Batches> {
    let mut sorter = Sorter::new(&OperatorContext { max_threads: 1, ..context.clone() }, order, None, budget);
    coalesce_batches(input, MIN_KEPT_ROWS).try_for_each(|batch| sorter.add(batch?))?;
    finish(context, vec![sorter], order, STREAM_BATCHES * context.batch_rows())
}

fn finish(
    context: &OperatorContext,
    mut sorters: Vec<Sorter>,
    order: &Arc<[SortColumn]>,
    batch_rows: usize,
) -> Result<Batches> {
    if sorters.iter().any(|sorter| !sorter.runs.is_empty()) {
        let budget = sorters[0].budget.among(1);
        let threads = sorters.len();
        let runs =
            context.parallel_map(sorters, threads, |mut sorter| sorter.spill().map(|()| sorter.runs))?;
        return merge_runs(context, runs.concat(), order, &budget);
    }
    let mut all = sorters.remove(0);
    for sorter in &mut sorters {
        all.batches.append(&mut sorter.batches);
        all.rows += sorter.rows;
    }
    let threads = all.context.threads_for(all.rows);
    let sorted = all.take_sorted(threads > 1)?.slices(batch_rows);
    if threads == 1 || all.limit.is_some() {
        return Ok(holding(sorted.map(Ok), (all, sorters)));
    }
    let bounded = sorted.flat_map(|batch| batch.bounded_slices(Constants::Flattened));
    Ok(holding(context.map_in_order(bounded, threads, |batch| Ok(vec![batch.flattened()?])), (all, sorters)))
}

struct Sorter {
    context: OperatorContext,
    order: Arc<[SortColumn]>,
    limit: Option<usize>,
    top_n: Option<TopN>,
    batches: Vec<RecordBatch>,
    tally: Tally,
    rows: usize,
    /// What sorting the batches will take.
    bytes: usize,
    runs: Vec<Vec<Page>>,
    file: Option<ScratchFile>,
    memory: Reservation,
    budget: Budget,
}

impl Sorter {
    fn new(
        context: &OperatorContext,
        order: &Arc<[SortColumn]>,
        top_n: Option<TopN>,
        budget: &Budget,
    ) -> Self {
        Self {
            context: context.clone(),
            order: order.clone(),
            limit: top_n.as_ref().map(|top_n| top_n.limit),
            top_n,
            batches: Vec::new(),
            tally: Tally::default(),
            rows: 0,
            bytes: 0,
            runs: Vec::new(),
            file: None,
            memory: budget.reserve(),
            budget: budget.clone(),
        }
    }

    fn add(&mut self, mut batch: Batch) -> Result<()> {
        if let Some(top_n) = &self.top_n {
            batch = top_n.filter(batch)?;
        }
        if batch.is_empty() {
            return Ok(());
        }
        self.keep(&batch)?;
        let fits = match self.limit {
            Some(..=SMALL_TOP_N_ROWS) => {
                self.memory.try_grow_at_once(self.bytes.saturating_sub(self.memory.bytes()))
            }
            _ => self.memory.try_resize(self.bytes)?,
        };
        let lacks_threshold = self.top_n.as_ref().is_some_and(|top_n| top_n.threshold.lock().is_none());
        match self.limit {
            Some(limit) if self.rows >= 2 * limit || self.rows >= limit && lacks_threshold => {
                self.drop_rows_past_limit()
            }
            _ if !fits || self.rows > u32::MAX as usize / (2 * self.context.max_threads) => self.spill(),
            _ => Ok(()),
        }
    }

    fn keep(&mut self, batch: &Batch) -> Result<()> {
        let (batch, bytes) = self.tally.add(&batch.to_arrow()?)?;
        self.bytes += bytes + view_bytes(&batch) + batch.num_rows() * SORT_BYTES_PER_ROW;
        self.rows += batch.num_rows();
        self.batches.push(batch);
        Ok(())
    }

    fn drop_rows_past_limit(&mut self) -> Result<()> {
        let first = self.take_sorted(false)?.flattened()?;
        self.top_n.iter().try_for_each(|top_n| top_n.tighten(&first))?;
        self.keep(&first)?;
        self.memory.overdraw_to(self.bytes);
        Ok(())
    }

    /// The batches' rows in order, up to the limit, as dictionaries over the unsorted rows.
    fn take_sorted(&mut self, is_parallel: bool) -> Result<Batch> {
        let batches = std::mem::take(&mut self.batches);
        self.tally = Tally::default();
        self.rows = 0;
        self.bytes = 0;
        let Some(first) = batches.first() else { return Ok(Batch::empty()) };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let mut order =
            SortKeys::new(&rows, &self.order)?.sorted_rows(is_parallel, &self.context.query.cancel)?;
        order.truncate(self.limit.unwrap_or(usize::MAX));
        Batch::from(rows).select(&UInt32Array::from(order))
    }

    fn spill(&mut self) -> Result<()> {
        let mut run = Vec::new();
        for batch in self.take_sorted(false)?.slices(self.context.batch_rows()) {
            let file = match &self.file {
                Some(file) => file,
                None => self.file.insert(ScratchFile::create(&self.budget)?),
            };
            run.extend(file.write_pages(&batch.to_arrow()?)?);
        }
        self.runs.extend((!run.is_empty()).then_some(run));
        self.memory.free();
        Ok(())
    }
}
