//! Turns rows from many threads into segments.
//!
//! ```text
//! append -> cut into numbered blocks -> encode, on any core -> write, in number order -> segments
//! ```
//!
//! There is one open segment however many threads there are, so only a load's last segment is
//! short, and rows keep the order in which they came. Encoding is offered to the shared pool, but a
//! caller that gets ahead of it encodes too. That bounds memory, and never waits for a busy pool.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use parking_lot::{Condvar, Mutex};
use seine_types::memory::{BATCH_BYTES, width};
use seine_types::{Cancel, Error, Oid, Result, bail, err};

use super::Transaction;
use super::budget::{BufferedBytes, LoadBudget};
use super::external_sort::{ExternalSorter, SCRATCH_BLOCK_BYTES};
use crate::catalog::{Part, Snapshot};
use crate::segment::{Arrangement, MAX_BLOCK_ROWS, SegmentColumn};
use crate::store::Store;
use crate::subset::{Predicate, ScanRequest, ScanSource, Subset, SubsetColumn};
use crate::writer::{EncodedBlock, SegmentWriter};

pub trait MemoryWatch: std::fmt::Debug + Send + Sync {
    /// Called after each append with the load's approximate memory use. It may block the caller.
    fn holds(&self, bytes: usize) -> Result<()>;
}

/// Takes rows from any number of threads. Dropping it unfinished adds nothing.
#[derive(Debug)]
pub struct Appender {
    /// If set, the calling threads do all the encoding, and the shared pool is not used.
    pub confined: bool,
    pub watch: Option<Box<dyn MemoryWatch>>,
    transaction: Arc<Transaction>,
    table: Oid,
    load: Arc<Load>,
    /// Takes the rows instead of `load`, if the table keeps them in an order of its own.
    sorter: Option<ExternalSorter>,
}

/// How the external sort wants its segments written.
#[derive(Debug)]
pub(super) struct OutputLayout {
    pub arrangement: Arrangement,
    /// Set for segments that are read just once, and so get small blocks and no indexes.
    pub scratch_block_rows: Option<usize>,
}

#[derive(Debug)]
struct Load {
    store: Arc<Store>,
    columns: Arc<[SegmentColumn]>,
    schema: SchemaRef,
    block_rows: usize,
    /// A block of wide rows is cut short at about this size.
    block_bytes: usize,
    budget: LoadBudget,
    /// The most that the indexes of one segment have held.
    index_bytes: AtomicUsize,
    arrangement: Arrangement,
    cancel: Cancel,
    input: Mutex<PendingBlocks>,
    /// Signalled when a block's work is over.
    done: Condvar,
    output: Mutex<WrittenSegments>,
}

#[derive(Debug, Default)]
struct PendingBlocks {
    /// The block that is being filled.
    batches: Vec<RecordBatch>,
    rows: usize,
    buffered: BufferedBytes,
    blocks_cut: u64,
    largest_block_bytes: usize,
    waiting: VecDeque<(u64, Vec<RecordBatch>)>,
    running: usize,
    /// Tasks on the shared pool, begun or not.
    helpers: usize,
    failure: Option<Error>,
}

impl PendingBlocks {
    fn new(transaction: &Transaction) -> Mutex<Self> {
        Mutex::new(Self { buffered: transaction.buffered.sibling(), ..Self::default() })
    }

    fn cut(&mut self) {
        if self.rows > 0 {
            self.waiting.push_back((self.blocks_cut, mem::take(&mut self.batches)));
            self.blocks_cut += 1;
            self.largest_block_bytes = self.largest_block_bytes.max(self.buffered.bytes());
            self.rows = 0;
            self.buffered.clear();
        }
    }
}

#[derive(Debug, Default)]
struct WrittenSegments {
    /// A reorder buffer for blocks that were encoded before earlier ones.
    early: BTreeMap<u64, EncodedBlock>,
    blocks_written: u64,
    writer: Option<SegmentWriter>,
    parts: Vec<Part>,
}

impl Appender {
    pub(super) fn new(
        transaction: Arc<Transaction>,
        view: &Snapshot,
        table: Oid,
        cancel: &Cancel,
    ) -> Result<Self> {
        let relation = view.require(table)?;
        if !relation.holds_rows() {
            bail!(WRONG_OBJECT_TYPE, "cannot add rows to {} \"{}\"", relation.noun(), relation.name);
        }
        let columns = view.segment_columns(relation);
        let fields =
            columns.iter().map(|column| Field::new(column.id.0.to_string(), column.ty.layout(), true));
        let budget = LoadBudget(transaction.store.load_bytes.load(Ordering::Relaxed));
        let load = Load {
            store: transaction.store.clone(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            columns,
            block_rows: relation.options.block_rows.unwrap_or(MAX_BLOCK_ROWS).clamp(1, MAX_BLOCK_ROWS)
                as usize,
            block_bytes: budget.block_bytes(),
            budget,
            index_bytes: AtomicUsize::new(0),
            arrangement: Arrangement::default(),
            cancel: cancel.clone(),
            input: PendingBlocks::new(&transaction),
            done: Condvar::new(),
            output: Mutex::default(),
        };
        let buffered = transaction.buffered.sibling();
        let sorter = ExternalSorter::new(&relation.options, &load.columns, load.block_rows, budget, buffered);
        Ok(Self { confined: false, watch: None, transaction, table, load: Arc::new(load), sorter })
    }

    /// Another appender to the same table, which keeps rows in the order given.
    pub(super) fn plain(&self, OutputLayout { arrangement, scratch_block_rows }: OutputLayout) -> Self {
        let Load { store, columns, schema, block_rows, cancel, .. } = &*self.load;
        let column = |column: &SegmentColumn| SegmentColumn {
            indexed: column.indexed && scratch_block_rows.is_none(),
            spatial: if scratch_block_rows.is_none() { column.spatial.clone() } else { Vec::new() },
            ..column.clone()
        };
        let load = Load {
            store: store.clone(),
            columns: columns.iter().map(column).collect(),
            schema: schema.clone(),
            block_rows: scratch_block_rows.unwrap_or(*block_rows),
            block_bytes: scratch_block_rows.map_or(self.load.block_bytes, |_| 2 * SCRATCH_BLOCK_BYTES),
            budget: self.load.budget,
            index_bytes: AtomicUsize::new(0),
            arrangement,
            cancel: cancel.clone(),
            input: PendingBlocks::new(&self.transaction),
            done: Condvar::new(),
            output: Mutex::default(),
        };
        let confined = self.confined;
        let transaction = self.transaction.clone();
        let table = self.table;
        Self { confined, watch: None, transaction, table, load: Arc::new(load), sorter: None }
    }

    /// Makes a sorted or partitioned table's rows be split into partitions, however few they are.
    pub(super) fn always_split(&mut self) {
        self.sorter.iter_mut().for_each(|sorter| sorter.always_splits = true);
    }

    /// The live rows of some of the table's segments, in the form that it takes.
    pub(super) fn read<'a>(&self, parts: impl Iterator<Item = &'a Part>) -> Result<Arc<Subset>> {
        let Load { store, columns, schema, cancel, .. } = &*self.load;
        let segments = parts.map(Part::live).collect();
        let request = ScanRequest {
            sources: vec![ScanSource { table: self.table, columns: columns.clone(), segments }],
            wanted: (0..columns.len()).map(SubsetColumn::Column).collect(),
            schema: schema.clone(),
            predicate: Predicate::TRUE,
            use_indexes: false,
            cancel: cancel.clone(),
        };
        Subset::new(store.segments(), request)
    }

    pub(super) fn append_all(&self, mut batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        batches.try_for_each(|batch| batch.and_then(|batch| self.append(batch.columns(), batch.num_rows())))
    }

    /// The schema of the table's batches.
    pub(super) fn schema(&self) -> SchemaRef {
        self.load.schema.clone()
    }

    /// Takes an array for each live column, in its type's layout. It may encode a block on the calling
    /// thread, which is what bounds its memory. Rows keep the order of the calls, unless the table arranges
    /// them.
    pub fn append(&self, columns: &[ArrayRef], rows: usize) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        let sizes: Vec<usize> = columns.iter().map(|array| width::array_bytes(array)).collect();
        let kept = columns.iter().zip(&sizes).map(|(array, &bytes)| width::release_unused(array, bytes));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema(), kept.collect(), &options)?;
        let bytes = sizes.iter().sum();
        if bytes <= BATCH_BYTES {
            return self.append_piece(&batch, bytes);
        }
        // A piece's rows are taken to be of one size, so pieces are small enough for that to matter little.
        let pieces = width::slices_by_bytes(batch);
        pieces.iter().try_for_each(|piece| self.append_piece(piece, width::batch_bytes(piece)))
    }

    fn append_piece(&self, batch: &RecordBatch, bytes: usize) -> Result<()> {
        let load = &self.load;
        load.cancel.check()?;
        let rows = batch.num_rows();
        let row_bytes = (bytes / rows).max(1);
        if let Some(sorter) = &self.sorter {
            sorter.add(self, batch, row_bytes)?;
            return self.report_memory();
        }

        let mut input = load.input.lock();
        let cut_before = input.blocks_cut;
        let mut taken = 0;
        while taken < rows {
            let room_bytes = load.block_bytes - input.buffered.bytes();
            let room = (load.block_rows - input.rows).min(room_bytes.div_ceil(row_bytes));
            let length = room.min(rows - taken);
            input.batches.push(batch.slice(taken, length));
            input.rows += length;
            input.buffered.add(length * row_bytes);
            taken += length;
            if length == room {
                input.cut();
            }
        }
        let must_flush = input.buffered.must_flush(load.budget);
        if must_flush {
            input.cut();
        }
        let cut = input.blocks_cut - cut_before;
        let threads = if must_flush { 0 } else { self.backlog(&input) };
        let helpers = threads.saturating_sub(input.helpers).min(cut as usize);
        input.helpers += helpers;
        drop(input);

        for _ in 0..helpers {
            let load = Arc::downgrade(load);
            rayon::spawn(move || while load.upgrade().is_some_and(|load| load.help()) {});
        }
        while load.work_beyond(threads) {}
        load.failure()?;
        self.report_memory()
    }

    fn report_memory(&self) -> Result<()> {
        self.watch.as_ref().map_or(Ok(()), |watch| watch.holds(self.memory_bytes()))
    }

    fn backlog(&self, input: &PendingBlocks) -> usize {
        if self.confined { 0 } else { self.load.budget.backlog(input.largest_block_bytes) }
    }

    /// About the most memory that it takes at once, judging by the rows so far.
    fn memory_bytes(&self) -> usize {
        if let Some(sorter) = &self.sorter {
            return sorter.memory_bytes();
        }
        let input = self.load.input.lock();
        // A block that is being encoded is there twice.
        let blocks = (3 * self.backlog(&input) + 2).min(2 * input.blocks_cut as usize);
        input.buffered.bytes()
            + blocks * input.largest_block_bytes
            + 2 * self.load.index_bytes.load(Ordering::Relaxed)
    }

    /// Adds the rows to the transaction, and gives their number.
    pub fn finish(self) -> Result<u64> {
        let parts = self.parts()?;
        let rows = parts.iter().map(Part::rows).sum();
        self.transaction.replace_parts(self.table, &[], parts)?;
        Ok(rows)
    }

    /// Writes what is left, and gives every segment, in order.
    pub(super) fn parts(&self) -> Result<Vec<Part>> {
        if let Some(sorter) = &self.sorter {
            return sorter.finish(self);
        }
        let load = &self.load;
        load.input.lock().cut();
        while load.work_beyond(0) {}
        load.wait_until_idle();
        load.failure()?;
        let last = load.output.lock().writer.take();
        last.into_iter().try_for_each(|writer| load.seal(writer))?;
        let mut parts = mem::take(&mut load.output.lock().parts);
        parts.sort_by_key(|part| part.segment.id);
        Ok(parts)
    }
}

impl Drop for Appender {
    /// A failed load's files are gone by the time that its statement reports the failure.
    fn drop(&mut self) {
        self.load.input.lock().waiting.clear();
        self.load.wait_until_idle();
        *self.load.output.lock() = WrittenSegments::default();
    }
}

impl Load {
    fn failure(&self) -> Result<()> {
        self.input.lock().failure.clone().map_or(Ok(()), Err)
    }

    fn wait_until_idle(&self) {
        self.done.wait_while(&mut self.input.lock(), |input| input.running > 0);
    }

    /// One step of a task on the shared pool. False ends the task.
    fn help(&self) -> bool {
        self.work_beyond(0);
        let mut input = self.input.lock();
        let goes_on = !input.waiting.is_empty() && input.failure.is_none();
        input.helpers -= usize::from(!goes_on);
        goes_on
    }

    /// Encodes and writes the oldest waiting block, if more than `backlog` are waiting.
    fn work_beyond(&self, backlog: usize) -> bool {
        let mut input = self.input.lock();
        if input.waiting.len() <= backlog || input.failure.is_some() {
            return false;
        }
        let Some((number, batches)) = input.waiting.pop_front() else { return false };
        input.running += 1;
        drop(input);
        // A panic on the shared pool would end the process.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.write(number, batches)))
            .unwrap_or_else(|_| Err(err!(INTERNAL_ERROR, "writing a block failed unexpectedly")));
        let mut input = self.input.lock();
        input.running -= 1;
        input.failure = input.failure.take().or(outcome.err());
        self.done.notify_all();
        true
    }

    fn write(&self, number: u64, batches: Vec<RecordBatch>) -> Result<()> {
        self.cancel.check()?;
        let block = EncodedBlock::new(&self.columns, &batches)?;
        drop(batches);
        let mut full = Vec::new();
        {
            let output = &mut *self.output.lock();
            output.early.insert(number, block);
            while let Some(block) = output.early.remove(&output.blocks_written) {
                let mut writer = output.writer.take().unwrap_or_else(|| {
                    self.store.segments().writer(self.store.new_segment_id(), self.columns.clone())
                });
                writer.append(block)?;
                output.blocks_written += 1;
                let index_bytes = writer.index_memory_bytes();
                self.index_bytes.fetch_max(index_bytes, Ordering::Relaxed);
                // If a segment ended while small, merges would rewrite it endlessly.
                let is_costly = index_bytes >= self.budget.index_bytes() && !writer.is_small();
                if writer.is_full() || is_costly {
                    full.push(writer);
                } else {
                    output.writer = Some(writer);
                }
            }
        }
        // Finishing a segment writes its indexes and syncs, so others go on with the next meanwhile.
        full.into_iter().try_for_each(|writer| self.seal(writer))
    }

    fn seal(&self, writer: SegmentWriter) -> Result<()> {
        let mut segment = writer.finish()?;
        segment.arrangement = self.arrangement.clone();
        let part = Part::new(segment, self.store.segments());
        self.output.lock().parts.push(part);
        Ok(())
    }
}
