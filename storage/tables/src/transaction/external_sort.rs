//! Loads into a table with `sort_by` or `partition_by`: an external sort whose runs are segments.
//!
//! ```text
//! rows -> hold a run -> split by partition -> sort -> scratch segments -> merge -> segments
//! ```
//!
//! A load that fits in one run skips the scratch segments. Either way, a partition's new segments
//! follow one another in key order. Scratch segments are in no catalog, so they go when they are
//! dropped, or at the next start.

use std::collections::BTreeMap;
use std::mem;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use parking_lot::Mutex;
use seine_types::Result;

use super::Appender;
use super::append::OutputLayout;
use super::budget::{BufferedBytes, LoadBudget};
use crate::catalog::{Part, TableOptions};
use crate::id::ColumnId;
use crate::segment::arrangement::{KeyColumn, row_hashes, sort_rows};
use crate::segment::{Arrangement, SegmentColumn};
use crate::subset::SubsetOrder;

/// A run is full at this many blocks, if not sooner for its bytes.
const RUN_BLOCKS: usize = 64;

/// A merge holds a block of each of its runs, so scratch blocks are small.
pub(super) const SCRATCH_BLOCK_BYTES: usize = 512 << 10;

/// A load within these limits, and within one block, is not worth splitting into partitions.
const MAX_UNSPLIT_ROWS: usize = 512;
const MAX_UNSPLIT_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct ExternalSorter {
    pub always_splits: bool,
    options: TableOptions,
    sort_by: Vec<KeyColumn>,
    partition_by: Vec<KeyColumn>,
    block_rows: usize,
    budget: LoadBudget,
    held: Mutex<RunBuffer>,
    /// By the hashes of their partition.
    runs: Mutex<BTreeMap<u64, Vec<SortedRun>>>,
}

#[derive(Debug)]
struct RunBuffer {
    batches: Vec<RecordBatch>,
    rows: usize,
    buffered: BufferedBytes,
    widest_row_bytes: usize,
}

impl RunBuffer {
    fn new(buffered: BufferedBytes) -> Self {
        Self { batches: Vec::new(), rows: 0, buffered, widest_row_bytes: 0 }
    }

    fn take(&mut self) -> Self {
        let empty = Self::new(self.buffered.sibling());
        mem::replace(self, empty)
    }
}

#[derive(Debug)]
struct SortedRun {
    parts: Vec<Part>,
    block_rows: usize,
    widest_row_bytes: usize,
}

impl ExternalSorter {
    /// `None` if the table keeps rows in the order that they come in.
    pub(super) fn new(
        options: &TableOptions,
        columns: &[SegmentColumn],
        block_rows: usize,
        budget: LoadBudget,
        buffered: BufferedBytes,
    ) -> Option<Self> {
        let find = |id: &ColumnId| columns.iter().position(|column| column.id == *id);
        let keys =
            |ids: &[ColumnId]| ids.iter().filter_map(find).map(|at| (at, columns[at].ty.clone())).collect();
        options.is_arranged().then(|| Self {
            always_splits: false,
            options: options.clone(),
            sort_by: keys(&options.sort_by),
            partition_by: keys(&options.partition_by),
            block_rows,
            budget,
            held: Mutex::new(RunBuffer::new(buffered)),
            runs: Mutex::default(),
        })
    }

    /// A load of several runs has one filling, one being sorted, and at the end a merge with indexes.
    pub(super) fn memory_bytes(&self) -> usize {
        if self.runs.lock().is_empty() {
            3 * self.held.lock().buffered.bytes()
        } else {
            6 * self.budget.run_bytes()
        }
    }

    /// The caller that fills a run sorts and writes it, which bounds memory.
    pub(super) fn add(&self, appender: &Appender, batch: &RecordBatch, row_bytes: usize) -> Result<()> {
        let mut taken = 0;
        while taken < batch.num_rows() {
            let mut held = self.held.lock();
            let room = (RUN_BLOCKS * self.block_rows - held.rows)
                .min((self.budget.run_bytes() - held.buffered.bytes()).div_ceil(row_bytes));
            let length = room.min(batch.num_rows() - taken);
            held.batches.push(batch.slice(taken, length));
            held.rows += length;
            held.buffered.add(length * row_bytes);
            held.widest_row_bytes = held.widest_row_bytes.max(row_bytes);
            taken += length;
            if length == room || held.buffered.must_flush(self.budget) {
                let full = held.take();
                drop(held);
                self.write_runs(appender, full)?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(&self, appender: &Appender) -> Result<Vec<Part>> {
        let held = self.held.lock().take();
        if self.runs.lock().is_empty() {
            let splits = self.always_splits
                || held.rows > MAX_UNSPLIT_ROWS.min(self.block_rows)
                || held.buffered.bytes() > MAX_UNSPLIT_BYTES;
            let written = self.write(appender, held, splits, None)?;
            return Ok(written.into_iter().flat_map(|(_, parts)| parts).collect());
        }
        self.write_runs(appender, held)?;
        let mut parts = Vec::new();
        for (hashes, mut runs) in mem::take(&mut *self.runs.lock()) {
            let widest_row_bytes = runs.iter().map(|run| run.widest_row_bytes).max().unwrap_or(0);
            let most_runs = (self.budget.run_bytes() / widest_row_bytes.max(SCRATCH_BLOCK_BYTES)).max(2);
            while runs.len() > most_runs {
                let some: Vec<_> = runs.drain(..most_runs).collect();
                let block_rows = some[0].block_rows;
                let parts = self.merge(appender, hashes, &some, Some(block_rows))?;
                runs.push(SortedRun { parts, block_rows, widest_row_bytes });
            }
            parts.extend(self.merge(appender, hashes, &runs, None)?);
        }
        Ok(parts)
    }

    fn write_runs(&self, appender: &Appender, held: RunBuffer) -> Result<()> {
        let block_rows =
            (SCRATCH_BLOCK_BYTES * held.rows / held.buffered.bytes().max(1)).clamp(1, self.block_rows);
        let widest_row_bytes = held.widest_row_bytes;
        for (hashes, parts) in self.write(appender, held, true, Some(block_rows))? {
            self.runs.lock().entry(hashes).or_default().push(SortedRun {
                parts,
                block_rows,
                widest_row_bytes,
            });
        }
        Ok(())
    }

    /// Gives the hashes and the segments of each partition that has rows.
    fn write(
        &self,
        appender: &Appender,
        held: RunBuffer,
        splits: bool,
        scratch_block_rows: Option<usize>,
    ) -> Result<Vec<(u64, Vec<Part>)>> {
        let rows = concat_batches(&appender.schema(), &held.batches)?;
        drop(held);
        let hashes = row_hashes(&rows, &self.partition_by)?;
        let mut groups: BTreeMap<u64, Vec<u32>> = BTreeMap::new();
        let together = hashes.iter().fold(0, |all, hash| all | 1 << hash);
        let partitions = self.options.partitions_by_hash();
        for (row, &hash) in (0..).zip(&hashes) {
            groups
                .entry(if splits { partitions[usize::from(hash)] } else { together })
                .or_default()
                .push(row);
        }
        let write = |(hashes, members): (u64, Vec<u32>)| {
            let own = match members.len() == rows.num_rows() {
                true => rows.clone(),
                false => take_record_batch(&rows, &UInt32Array::from(members))?,
            };
            let sorted = sort_rows(own, &self.sort_by, false)?;
            let output = self.output(appender, hashes, scratch_block_rows);
            output.append(sorted.columns(), sorted.num_rows())?;
            Ok((hashes, output.parts()?))
        };
        groups.into_iter().map(write).collect()
    }

    fn merge(
        &self,
        appender: &Appender,
        hashes: u64,
        runs: &[SortedRun],
        scratch_block_rows: Option<usize>,
    ) -> Result<Vec<Part>> {
        let subset = appender.read(runs.iter().flat_map(|run| &run.parts))?;
        let order =
            SubsetOrder { columns: self.sort_by.iter().map(|(at, _)| *at).collect(), descending: false };
        let output = self.output(appender, hashes, scratch_block_rows);
        match order.columns.is_empty() {
            true => output.append_all(subset.reader())?,
            false => output.append_all(subset.ordered(&order, &[], 0)?)?,
        }
        output.parts()
    }

    fn output(&self, appender: &Appender, hashes: u64, scratch_block_rows: Option<usize>) -> Appender {
        let TableOptions { sort_by, partition_by, .. } = self.options.clone();
        appender.plain(OutputLayout {
            arrangement: Arrangement { sort_by, partition_by, hashes },
            scratch_block_rows,
        })
    }
}
