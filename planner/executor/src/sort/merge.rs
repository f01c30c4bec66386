//! The k-way merge of an external sort. If a page of every run would not fit in memory, it takes several passes.
//!
//! It merges a batch at a time. Of the pages at hand, one has the least last row, and no later page has a row before
//! that. So all the rows up to it are taken from every page, and sorted together on normalized keys.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use seine_types::Result;
use seine_types::memory::{Budget, Page, ScratchFile};
use seine_types::vector::Batch;

use super::SortColumn;
use super::normalized_keys::SortKeys;
use crate::runtime::{Batches, OperatorContext, flatten_results, holding};

/// A merge holds this many pages' worth for each run: one, its keys, and the copy that is sorted.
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
    let batch_rows = context.batch_rows();
    let merged = Merge::new(context, runs, order)?.map(move |batch| Ok(batch?.slices(batch_rows).map(Ok)));
    Ok(holding(flatten_results(merged), memory))
}

struct Merge {
    order: Arc<[SortColumn]>,
    /// The runs that have rows left, in order.
    cursors: Vec<RunCursor>,
    context: OperatorContext,
}

struct RunCursor {
    pages: std::vec::IntoIter<Page>,
    page: RecordBatch,
    keys: SortKeys,
    row: usize,
}

impl RunCursor {
    /// At the start of the next page.
    fn open(mut pages: std::vec::IntoIter<Page>, order: &[SortColumn]) -> Result<Option<Self>> {
        let Some(page) = pages.next().map(|page| page.read()).transpose()? else { return Ok(None) };
        Ok(Some(Self { pages, keys: SortKeys::new(&page, order)?, page, row: 0 }))
    }

    fn compare_with_last(&self, row: usize, other: &Self) -> Ordering {
        self.keys.compare(row, &other.keys, other.page.num_rows() - 1)
    }

    /// The end of the rows that precede the last row of another's page, and perhaps of those that tie with it.
    fn end_before(&self, other: &Self, takes_ties: bool) -> usize {
        let mut open = self.row..self.page.num_rows();
        while !open.is_empty() {
            let middle = open.start + open.len() / 2;
            match self.compare_with_last(middle, other) {
                Ordering::Less => open.start = middle + 1,
                Ordering::Equal if takes_ties => open.start = middle + 1,
                _ => open.end = middle,
            }
        }
        open.start
    }
}

impl Merge {
    fn new(context: &OperatorContext, runs: Vec<Vec<Page>>, order: &Arc<[SortColumn]>) -> Result<Self> {
        let cursors =
            runs.into_iter().filter_map(|pages| RunCursor::open(pages.into_iter(), order).transpose());
        Ok(Self { order: order.clone(), cursors: cursors.collect::<Result<_>>()?, context: context.clone() })
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let by_last_row = |&a: &usize, &b: &usize| {
            self.cursors[a].compare_with_last(self.cursors[a].page.num_rows() - 1, &self.cursors[b])
        };
        let Some(least) = (0..self.cursors.len()).min_by(by_last_row) else { return Ok(None) };
        let mut parts = Vec::new();
        for run in 0..self.cursors.len() {
            let end = self.cursors[run].end_before(&self.cursors[least], run <= least);
            let cursor = &mut self.cursors[run];
            parts.extend((end > cursor.row).then(|| cursor.page.slice(cursor.row, end - cursor.row)));
            cursor.row = end;
        }
        match RunCursor::open(std::mem::take(&mut self.cursors[least].pages), &self.order)? {
            Some(next) => self.cursors[least] = next,
            None => _ = self.cursors.remove(least),
        }
        let rows = concat_batches(parts[0].schema_ref(), &parts)?;
        if parts.len() == 1 {
            return Ok(Some(rows.into()));
        }
        let order = SortKeys::new(&rows, &self.order)?.sorted_rows(false, &self.context.query.cancel)?;
        Batch::from(rows).select(&UInt32Array::from(order)).map(Some)
    }
}

impl Iterator for Merge {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch().transpose()
    }
}
