//! Radix partitioning: divides rows by the hash of their keys, in memory while that is granted and then on disk.
//!
//! Rows with equal keys share a partition and keep their order. So a grouping, a window or a join can be done one
//! partition at a time: by any thread, within the cache, and within the memory limit. A partition that is still too
//! large is divided again, with another hash.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use seine_types::Result;
use seine_types::memory::{Budget, Page, Reservation, ScratchFile, Tally};
use seine_types::vector::Batch;

use super::{KeyColumn, hash_columns};
use crate::runtime::{Batches, coalesce_batches, holding};

const PARTITION_BITS: u32 = 5;
const PARTITIONS: usize = 1 << PARTITION_BITS;
/// Rows that this many divisions have not told apart are taken to have one key.
pub(crate) const MAX_PARTITION_DEPTH: u64 = 7;
/// Rows are divided at least this many at a time, so that the pieces are not tiny.
const MIN_DIVIDED_ROWS: usize = 8192;
const MAX_DIVIDED_ROWS: usize = 65_536;
const MAX_WAITING_BYTES: usize = 1 << 20;
/// What a piece of one column takes beside its values.
const PIECE_OVERHEAD_BYTES: usize = 128;

/// The partition of each of some rows.
pub(crate) struct Division {
    pub(crate) partition_of_row: Vec<u8>,
    /// Where each partition starts, once the rows are in order.
    starts: [usize; PARTITIONS + 1],
}

impl Division {
    /// `depth` is how often the rows have been divided before.
    pub(crate) fn new(keys: &[ArrayRef], rows: usize, depth: u64) -> Result<Self> {
        let hashes = hash_columns(&KeyColumn::all(keys)?, rows, depth + 1);
        let partition_of_row =
            Vec::from_iter(hashes.iter().map(|hash| (hash >> (u64::BITS - PARTITION_BITS)) as u8));
        let mut starts = [0; PARTITIONS + 1];
        partition_of_row.iter().for_each(|&partition| starts[usize::from(partition) + 1] += 1);
        (0..PARTITIONS).for_each(|partition| starts[partition + 1] += starts[partition]);
        Ok(Self { partition_of_row, starts })
    }

    /// The rows in the order of their partitions, by a counting sort.
    pub(crate) fn order(&self) -> UInt32Array {
        let mut next = self.starts;
        let mut order = vec![0; self.partition_of_row.len()];
        for (&partition, row) in self.partition_of_row.iter().zip(0..) {
            let place = &mut next[usize::from(partition)];
            order[*place] = row;
            *place += 1;
        }
        order.into()
    }

    /// Each partition's part of that order.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.windows(2).map(|pair| pair[0]..pair[1])
    }
}

/// One thread's rows, divided.
pub(crate) struct Partitioner {
    keys: Vec<usize>,
    /// How often the rows have been divided before.
    depth: u64,
    /// Small batches that have yet to be divided.
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    partitions: Vec<Partition>,
    tally: Tally,
    memory: Reservation,
    budget: Budget,
    file: Option<ScratchFile>,
    always_spills: bool,
}

/// Some rows in order: those on disk come first.
#[derive(Clone, Default)]
pub(crate) struct Partition {
    pages: Vec<Page>,
    batches: Vec<RecordBatch>,
    /// The batches are slices that share their buffers with other partitions.
    memory: Vec<Arc<Reservation>>,
}

impl Partitioner {
    pub(crate) fn new(keys: &[usize], depth: u64, budget: &Budget) -> Self {
        Self {
            keys: keys.to_vec(),
            depth,
            waiting: Vec::new(),
            waiting_bytes: 0,
            partitions: vec![Partition::default(); PARTITIONS],
            tally: Tally::default(),
            memory: budget.reserve(),
            budget: budget.clone(),
            file: None,
            always_spills: false,
        }
    }

    /// For an operator that has already been refused memory. It ends with every row on disk.
    pub(crate) fn spilling(keys: &[usize], depth: u64, budget: &Budget) -> Self {
        Self { always_spills: true, ..Self::new(keys, depth, budget) }
    }

    pub(crate) fn add(&mut self, batch: Batch) -> Result<()> {
        if batch.rows >= MIN_DIVIDED_ROWS {
            self.divide_waiting()?;
            return batch.slices(MAX_DIVIDED_ROWS).try_for_each(|batch| self.divide(batch));
        }
        if !batch.is_empty() {
            let (batch, bytes) = Tally::default().add(&batch.to_arrow()?)?;
            self.waiting.push(batch);
            self.waiting_bytes += bytes;
        }
        let waiting_rows: usize = self.waiting.iter().map(RecordBatch::num_rows).sum();
        if waiting_rows >= MIN_DIVIDED_ROWS || self.waiting_bytes >= MAX_WAITING_BYTES {
            self.divide_waiting()?;
        }
        Ok(())
    }

    fn divide_waiting(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let Some(first) = waiting.first() else { return Ok(()) };
        self.divide(concat_batches(first.schema_ref(), &waiting)?.into())
    }

    /// Orders the rows by partition, and gives each partition its slice.
    fn divide(&mut self, batch: Batch) -> Result<()> {
        let division = Division::new(&batch.arrays(&self.keys)?, batch.rows, self.depth)?;
        let (ordered, bytes) = self.tally.add(&batch.select(&division.order())?.to_arrow()?)?;
        for (partition, rows) in self.partitions.iter_mut().zip(division.ranges()) {
            if !rows.is_empty() {
                partition.batches.push(ordered.slice(rows.start, rows.len()));
            }
        }
        let overhead_bytes = PARTITIONS * ordered.num_columns() * PIECE_OVERHEAD_BYTES;
        if !self.memory.try_grow(bytes + overhead_bytes)? {
            self.spill()?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        for partition in &mut self.partitions {
            let batches =
                std::mem::take(&mut partition.batches).into_iter().map(|batch| Ok(Batch::from(batch)));
            for batch in coalesce_batches(Box::new(batches), MIN_DIVIDED_ROWS) {
                let file = match &self.file {
                    Some(file) => file,
                    None => self.file.insert(ScratchFile::create(&self.budget)?),
                };
                partition.pages.extend(file.write_pages(&batch?.to_arrow()?)?);
            }
        }
        self.tally = Tally::default();
        self.memory.free();
        Ok(())
    }

    pub(crate) fn has_spilled(&self) -> bool {
        self.file.is_some()
    }

    /// Every partition, empty ones included.
    pub(crate) fn finish(mut self) -> Result<Vec<Partition>> {
        self.divide_waiting()?;
        // If some rows did not fit, the work on each partition will need the memory.
        if self.always_spills || self.file.is_some() {
            self.spill()?;
        }
        let memory = Arc::new(self.memory);
        self.partitions.iter_mut().for_each(|partition| partition.memory.push(memory.clone()));
        Ok(self.partitions)
    }
}

/// Joins the partitions of the same number that several threads have made.
pub(crate) fn merge_partitions(of_threads: impl IntoIterator<Item = Vec<Partition>>) -> Vec<Partition> {
    let mut merged = vec![Partition::default(); PARTITIONS];
    for partitions in of_threads {
        for (all, own) in merged.iter_mut().zip(partitions) {
            all.pages.extend(own.pages);
            all.batches.extend(own.batches);
            all.memory.extend(own.memory);
        }
    }
    merged
}

impl Partition {
    pub(crate) fn rows(&self) -> usize {
        self.pages.iter().map(Page::rows).chain(self.batches.iter().map(RecordBatch::num_rows)).sum()
    }

    /// The rows, in batches of at least `min_rows` unless they are wide. Gives the same batches each time.
    pub(crate) fn read(self, min_rows: usize) -> Batches {
        let batches = self.pages.into_iter().map(|page| page.read()).chain(self.batches.into_iter().map(Ok));
        holding(
            coalesce_batches(Box::new(batches.map(|batch| batch.map(Batch::from))), min_rows),
            self.memory,
        )
    }
}
