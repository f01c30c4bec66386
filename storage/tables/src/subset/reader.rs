//! One thread's reader of a subset.
//!
//! A reader claims a whole segment, plans it, and takes its candidate blocks one by one. When no segment is
//! left, it steals blocks from the other readers' segments, so that one large segment is also read in
//! parallel.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use seine_types::Result;
use seine_types::vector::Batch;

use super::coalesce::BatchCoalescer;
use super::matches::{BlockBatches, flat_batch};
use super::runtime::FilterHistory;
use super::{ScanCounters, SegmentPlan, Subset};
use crate::filter::key_set::ZoneMatch;
use crate::segment::MAX_BLOCK_ROWS;

/// With no column wanted, a batch is only a count, and is given at this many rows.
const FULL_COUNT: usize = 8192;

/// How many of the last segments an idle reader tries to steal blocks from.
const MAX_STOLEN_SEGMENTS: usize = 256;

/// Yields batches of 1 to 65,536 rows, and of a few megabytes if the rows are wide. Sparse matches of
/// many blocks share a batch.
#[derive(Debug)]
pub struct SubsetReader {
    subset: Arc<Subset>,
    /// The current segment's position in the subset, and its plan.
    current: Option<(usize, Arc<SegmentPlan>)>,
    stolen_from: usize,
    coalescer: BatchCoalescer,
    /// A block with enough matches for batches of its own. The rows coalesced before it are returned first.
    waiting: Option<BlockBatches>,
    /// Matches not yet given, if no column is wanted.
    counted: usize,
    /// Counts that have not been added to the subset's yet.
    counters: ScanCounters,
    history: FilterHistory,
    /// Sparse matches are given once there are this many. It doubles with each batch.
    enough_rows: usize,
    /// How many more matches are wanted.
    remaining_rows: usize,
}

impl SubsetReader {
    pub(super) fn new(subset: Arc<Subset>) -> Self {
        let coalescer = BatchCoalescer::new(&subset.request);
        Self {
            subset,
            current: None,
            stolen_from: 0,
            coalescer,
            waiting: None,
            counted: 0,
            counters: ScanCounters::default(),
            history: FilterHistory::default(),
            enough_rows: usize::MAX,
            remaining_rows: usize::MAX,
        }
    }

    /// Gives its first matches without waiting for more, for a consumer that may need only a few.
    pub fn eager(self) -> Self {
        Self { enough_rows: 1, ..self }
    }

    /// Ends after this many rows, and fetches no column for any others.
    pub fn limited(self, rows: usize) -> Self {
        Self { remaining_rows: rows, ..self }
    }

    /// The same rows with their dictionaries and selections, in batches of at most `max_rows`.
    pub fn vectors(mut self, max_rows: usize) -> impl Iterator<Item = Result<Batch>> + Send {
        let mut slices = Batch::empty().slices(max_rows);
        std::iter::from_fn(move || {
            loop {
                if let Some(slice) = slices.next() {
                    return Some(Ok(slice));
                }
                match self.next_counted(max_rows)? {
                    Ok(batch) => slices = batch.slices(max_rows),
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }

    fn next_counted(&mut self, max_rows: usize) -> Option<Result<Batch>> {
        let batch = self.next_batch(max_rows);
        self.subset.count(std::mem::take(&mut self.counters));
        self.enough_rows = self.enough_rows.saturating_mul(2);
        batch.transpose()
    }

    fn next_batch(&mut self, max_rows: usize) -> Result<Option<Batch>> {
        loop {
            self.subset.request.cancel.check()?;
            if self.coalescer.is_full(self.enough_rows) || self.counted >= FULL_COUNT.min(self.enough_rows) {
                return self.take_coalesced();
            }
            if self.waiting.is_some() {
                if let Some(batch) = self.take_coalesced()? {
                    return Ok(Some(batch));
                }
                if let Some(batch) = self.take_waiting(max_rows)? {
                    return Ok(Some(batch));
                }
            } else if self.remaining_rows == 0 || !self.read_block()? && !self.claim_segment()? {
                return self.take_coalesced();
            }
        }
    }

    fn take_coalesced(&mut self) -> Result<Option<Batch>> {
        let request = &self.subset.request;
        let counted = self.counted.min(MAX_BLOCK_ROWS as usize);
        if counted > 0 {
            self.counted -= counted;
            return Ok(Some(Batch::new(Vec::new(), counted)));
        }
        (!self.coalescer.is_empty()).then(|| self.coalescer.finish(request).map(Batch::from)).transpose()
    }

    fn take_waiting(&mut self, max_rows: usize) -> Result<Option<Batch>> {
        let (Some((task, _)), Some(batches)) = (&self.current, &mut self.waiting) else { return Ok(None) };
        let mut block = self.subset.block(*task, batches.block_number, &mut self.counters);
        let batch = batches.next(&self.subset.request, &mut block, false, max_rows)?;
        if batch.is_none() {
            self.waiting = None;
        }
        Ok(batch)
    }

    /// Moves to the next segment. Returns false if there is none.
    fn claim_segment(&mut self) -> Result<bool> {
        let subset = &self.subset;
        if let Some((task, _)) = self.current.take() {
            subset.retire(task);
        }
        let mut task = subset.next_task.fetch_add(1, Ordering::Relaxed);
        if task >= subset.tasks.len() {
            if self.stolen_from >= subset.tasks.len().min(MAX_STOLEN_SEGMENTS) {
                return Ok(false);
            }
            self.stolen_from += 1;
            task = subset.tasks.len() - self.stolen_from;
        }
        self.current = subset.plan(task)?.map(|plan| (task, plan));
        Ok(true)
    }

    /// Scans the current segment's next block. Returns false if there is none.
    fn read_block(&mut self) -> Result<bool> {
        let Some((task, plan)) = &self.current else { return Ok(false) };
        let Some(&number) = plan.candidates.blocks.get(plan.next_block.fetch_add(1, Ordering::Relaxed))
        else {
            return Ok(false);
        };
        let request = &self.subset.request;
        let mut block = self.subset.block(*task, number, &mut self.counters);
        let deleted = self.subset.live_segment(*task).1.deleted.as_deref();
        let tests = self.subset.filters.tests(&block.source.columns)?;
        // A top-N's threshold may have moved since the segment was planned.
        for test in tests.iter().skip(self.subset.filters.join_keys.len()) {
            if block.zone_match(&**test)? == ZoneMatch::None {
                self.subset.counters.lock().blocks_selected -= 1;
                return Ok(true);
            }
        }
        let (selection, matched) = block.matches(&[&plan.step], deleted, &tests, &mut self.history)?;
        let count = matched.min(self.remaining_rows);
        self.remaining_rows -= count;
        if request.wanted.is_empty() {
            self.counted += count;
        } else if count > 0 {
            let mut rows = selection.into_list();
            if count < matched {
                rows.get_or_insert_with(|| (0..count as u16).collect()).truncate(count);
            }
            let mut batches = BlockBatches::new(request, &mut block, rows, 1)?;
            match batches.take_if_sparse() {
                Some(matches) => self.coalescer.add(matches)?,
                None => self.waiting = Some(batches),
            }
        }
        Ok(true)
    }
}

impl Iterator for SubsetReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_counted(MAX_BLOCK_ROWS as usize)?;
        Some(batch.and_then(|batch| flat_batch(&self.subset.request, &batch)))
    }
}
