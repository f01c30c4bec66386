//! The k-way merge of an external sort. If a page of every run would not fit in memory, it takes several passes.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use arrow::row::{RowConverter, Rows, SortField};
use seine_types::Result;
use seine_types::memory::{Budget, Page, ScratchFile};
use seine_types::vector::Batch;

use super::SortColumn;
use crate::runtime::{Batches, OperatorContext, holding};

/// A merge holds this many pages' worth for each run: one, the one before, and their keys.
const PAGES_PER_RUN: usize = 3;
const MIN_FAN_IN: usize = 4;
const MAX_FAN_IN: usize = 256;

/// Of rows with equal keys, those of an earlier run come first.
pub(super) fn merge_runs(
    context: &OperatorContext,
    mut runs: Vec<Vec<Page>>,
    order: &Arc<[SortColumn]>,
    budget: &Budget,
) -> Result<Batches> {
    let mut memory = budget.reserve();
    let run_bytes = PAGES_PER_RUN * runs.iter().flatten().map(Page::bytes).max().unwrap_or(0);
    let mut fan_in = runs.len().clamp(MIN_FAN_IN, MAX_FAN_IN);
    while fan_in > MIN_FAN_IN && !memory.try_resize(fan_in * run_bytes)? {
        fan_in = (fan_in * 3 / 4).max(MIN_FAN_IN);
    }
    memory.overdraw_to(fan_in * run_bytes);

    let mut next = 0;
    while runs.len() > fan_in {
        let count = fan_in.min(runs.len() - fan_in + 1);
        if next + count > runs.len() {
            next = 0;
        }
        let file = ScratchFile::create(budget)?;
        let mut merged = Vec::new();
        for batch in Merge::new(context, runs.drain(next..next + count).collect(), order)? {
            merged.extend(file.write_pages(&batch?.to_arrow()?)?);
        }
        runs.insert(next, merged);
        next += 1;
    }
    Ok(holding(Merge::new(context, runs, order)?, memory))
}

struct Merge {
    order: Arc<[SortColumn]>,
    converter: Option<RowConverter>,
    /// A binary min-heap of the runs that have rows left.
    heap: Vec<RunCursor>,
    batch_rows: usize,
}

struct RunCursor {
    run: usize,
    pages: std::vec::IntoIter<Page>,
    page: RecordBatch,
    keys: Rows,
    row: usize,
    /// The page's place among those that the batch being made takes rows from.
    source: Option<usize>,
}

impl RunCursor {
    fn precedes(&self, other: &Self) -> bool {
        (self.keys.row(self.row), self.run) < (other.keys.row(other.row), other.run)
    }
}

impl Merge {
    fn new(context: &OperatorContext, runs: Vec<Vec<Page>>, order: &Arc<[SortColumn]>) -> Result<Self> {
        // A batch pins the pages that its rows came from, so it is no larger than one.
        let pages = runs.iter().flatten();
        let page_rows = pages.clone().map(Page::rows).sum::<usize>() / pages.count().max(1);
        let batch_rows = page_rows.clamp(1, context.batch_rows());
        let mut merge = Self { order: order.clone(), converter: None, heap: Vec::new(), batch_rows };
        for (run, pages) in runs.into_iter().enumerate() {
            let cursor = merge.open(run, pages.into_iter())?;
            merge.heap.extend(cursor);
        }
        (0..merge.heap.len()).rev().for_each(|position| merge.sift_down(position));
        Ok(merge)
    }

    /// A cursor at the start of the next page.
    fn open(&mut self, run: usize, mut pages: std::vec::IntoIter<Page>) -> Result<Option<RunCursor>> {
        let Some(page) = pages.next().map(|page| page.read()).transpose()? else { return Ok(None) };
        let columns: Vec<_> = self.order.iter().map(|key| page.column(key.position).clone()).collect();
        let fields = columns.iter().zip(&*self.order);
        let fields =
            fields.map(|(column, key)| SortField::new_with_options(column.data_type().clone(), key.options));
        let converter = match &self.converter {
            Some(converter) => converter,
            None => self.converter.insert(RowConverter::new(fields.collect())?),
        };
        let keys = converter.convert_columns(&columns)?;
        Ok(Some(RunCursor { run, pages, page, keys, row: 0, source: None }))
    }

    fn sift_down(&mut self, mut parent: usize) {
        loop {
            let children = (2 * parent + 1..2 * parent + 3).take_while(|&child| child < self.heap.len());
            let least = children.fold(parent, |least, child| {
                if self.heap[child].precedes(&self.heap[least]) { child } else { least }
            });
            if least == parent {
                return;
            }
            self.heap.swap(parent, least);
            parent = least;
        }
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let mut sources: Vec<RecordBatch> = Vec::new();
        let mut picks = Vec::with_capacity(self.batch_rows);
        self.heap.iter_mut().for_each(|cursor| cursor.source = None);
        while picks.len() < self.batch_rows
            && let Some(least) = self.heap.first_mut()
        {
            let source = *least.source.get_or_insert(sources.len());
            if source == sources.len() {
                sources.push(least.page.clone());
            }
            picks.push((source, least.row));
            least.row += 1;
            if least.row == least.page.num_rows() {
                let run = least.run;
                let pages = std::mem::take(&mut least.pages);
                match self.open(run, pages)? {
                    Some(cursor) => self.heap[0] = cursor,
                    None => _ = self.heap.swap_remove(0),
                }
            }
            self.sift_down(0);
        }
        let Some(first) = sources.first() else { return Ok(None) };
        let column = |position: usize| {
            let arrays: Vec<&dyn Array> =
                sources.iter().map(|source| source.column(position).as_ref()).collect();
            interleave(&arrays, &picks)
        };
        let columns = (0..first.num_columns()).map(column).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(Batch::of_arrays(columns, picks.len())))
    }
}

impl Iterator for Merge {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch().transpose()
    }
}
