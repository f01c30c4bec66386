//! A worker's share of a subset.
//!
//! A worker claims a whole segment, plans it, and takes its candidate blocks one by one. When no
//! segment is left it joins the others in theirs, so that one big segment is read in parallel too.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use seine_types::Result;

use super::coalesce::Gather;
use super::matches::{BlockBatches, batch};
use super::{Counters, SegmentPlan, Subset};
use crate::segment::MAX_BLOCK_ROWS;

/// With no column wanted, a batch is only a count, and is given at this many rows.
const FULL_COUNT: usize = 8192;

/// How many of the last segments a worker without one offers to help with.
const MAX_HELPED_SEGMENTS: usize = 256;

/// Yields batches of 1 to 65,536 rows, and of a few megabytes if the rows are wide. Sparse matches of
/// many blocks share a batch.
#[derive(Debug)]
pub struct Reader {
    subset: Arc<Subset>,
    /// The task in hand, by its position in the subset.
    current: Option<(usize, Arc<SegmentPlan>)>,
    helped: usize,
    gather: Gather,
    /// A block of the task in hand that makes batches of its own. The earlier, gathered rows go first.
    waiting: Option<BlockBatches>,
    /// Matches not yet given, if no column is wanted.
    counted: usize,
    /// Not yet added to the subset's.
    counters: Counters,
}

impl Reader {
    pub(super) fn new(subset: Arc<Subset>) -> Self {
        let gather = Gather::new(&subset.request);
        Self {
            subset,
            current: None,
            helped: 0,
            gather,
            waiting: None,
            counted: 0,
            counters: Counters::default(),
        }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.subset.request.cancel.check()?;
            if self.gather.is_full() || self.counted >= FULL_COUNT {
                return self.take_gathered();
            }
            if self.waiting.is_some() {
                if let Some(batch) = self.take_gathered()? {
                    return Ok(Some(batch));
                }
                if let Some(batch) = self.take_waiting()? {
                    return Ok(Some(batch));
                }
            } else if !self.read_block()? && !self.claim_segment()? {
                return self.take_gathered();
            }
        }
    }

    fn take_gathered(&mut self) -> Result<Option<RecordBatch>> {
        let request = &self.subset.request;
        let counted = self.counted.min(MAX_BLOCK_ROWS as usize);
        if counted > 0 {
            self.counted -= counted;
            return batch(request, Vec::new(), counted).map(Some);
        }
        (!self.gather.is_empty()).then(|| self.gather.finish(request)).transpose()
    }

    fn take_waiting(&mut self) -> Result<Option<RecordBatch>> {
        let (Some((task, _)), Some(batches)) = (&self.current, &mut self.waiting) else { return Ok(None) };
        let mut block = self.subset.block(*task, batches.block_number, &mut self.counters);
        let batch = batches.next(&self.subset.request, &mut block, false)?;
        if batch.is_none() {
            self.waiting = None;
        }
        Ok(batch)
    }

    /// False if there is none left.
    fn claim_segment(&mut self) -> Result<bool> {
        let subset = &self.subset;
        if let Some((task, _)) = self.current.take() {
            subset.retire(task);
        }
        let mut task = subset.next_task.fetch_add(1, Ordering::Relaxed);
        if task >= subset.tasks.len() {
            if self.helped >= subset.tasks.len().min(MAX_HELPED_SEGMENTS) {
                return Ok(false);
            }
            self.helped += 1;
            task = subset.tasks.len() - self.helped;
        }
        self.current = subset.plan(task)?.map(|plan| (task, plan));
        Ok(true)
    }

    /// False if the segment in hand has none left.
    fn read_block(&mut self) -> Result<bool> {
        let Some((task, plan)) = &self.current else { return Ok(false) };
        let Some(&number) = plan.candidates.blocks.get(plan.next_block.fetch_add(1, Ordering::Relaxed))
        else {
            return Ok(false);
        };
        let request = &self.subset.request;
        let mut block = self.subset.block(*task, number, &mut self.counters);
        let deleted = self.subset.live_segment(*task).1.deleted.as_deref();
        let (selection, count) = block.matches(&[&plan.step], deleted)?;
        if request.wanted.is_empty() {
            self.counted += count;
        } else if count > 0 {
            let mut batches = BlockBatches::new(request, &mut block, selection.into_list(), 1)?;
            match batches.take_if_sparse() {
                Some(matches) => self.gather.add(matches)?,
                None => self.waiting = Some(batches),
            }
        }
        Ok(true)
    }
}

impl Iterator for Reader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_batch();
        self.subset.count(std::mem::take(&mut self.counters));
        batch.transpose()
    }
}
