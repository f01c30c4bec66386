//! Coalesces the sparse matches of many blocks into one batch.
//!
//! Each match is recorded as a chunk and a position, and the values are copied once there are enough. The
//! operators above then pay their per-batch cost once, instead of once for each of a thousand blocks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, new_empty_array};
use seine_types::Result;
use seine_types::memory::{BATCH_BYTES, width};

use super::ScanRequest;
use super::matches::{FetchedColumn, MatchedRows, batch};
use crate::segment::FetchedChunk;
use crate::segment::chunk::Chunk;

/// Sparse matches become a batch at this many rows or blocks, or at [`BATCH_BYTES`].
const FULL_ROWS: usize = 8192;
const FULL_BLOCKS: usize = 1024;

/// The rows collected so far for the next batch.
#[derive(Debug)]
pub(super) struct BatchCoalescer {
    columns: Vec<CoalescedColumn>,
    rows: usize,
    blocks: usize,
    bytes: usize,
}

#[derive(Debug, Default)]
struct CoalescedColumn {
    chunks: Vec<Arc<Chunk>>,
    /// For each row, one of `chunks` and a position in its values.
    picks: Vec<(usize, usize)>,
    /// Row ids or tables, for a column that is not stored.
    numbers: Vec<i64>,
}

impl BatchCoalescer {
    pub(super) fn new(request: &ScanRequest) -> Self {
        let columns = request.wanted.iter().map(|_| CoalescedColumn::default()).collect();
        Self { columns, rows: 0, blocks: 0, bytes: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(super) fn is_full(&self, enough_rows: usize) -> bool {
        self.rows >= enough_rows.min(FULL_ROWS) || self.blocks >= FULL_BLOCKS || self.bytes >= BATCH_BYTES
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add(&mut self, matches: MatchedRows) -> Result<()> {
        let rows = matches.rows.unwrap_or_else(|| (0..matches.count).map(|row| row as u16).collect());
        for (gathered, values) in self.columns.iter_mut().zip(matches.columns) {
            match values {
                FetchedColumn::Stored(FetchedChunk::Cached(chunk)) if matches.were_cached => {
                    gathered.add(chunk, rows.iter().map(|&row| row.into()));
                }
                // Copy the rows out. The cache may evict the chunk, and pinning a thousand chunks would
                // exceed its budget.
                FetchedColumn::Stored(FetchedChunk::Cached(chunk) | FetchedChunk::Read(chunk)) => {
                    let copy = Chunk::plain(width::compact(chunk.take(&rows)?));
                    gathered.add(Arc::new(copy), 0..rows.len());
                }
                FetchedColumn::Stored(FetchedChunk::Rows(chunk)) => gathered.add(chunk, 0..rows.len()),
                FetchedColumn::RowIds(first) => {
                    gathered.numbers.extend(rows.iter().map(|&row| first.0 + i64::from(row)));
                }
                FetchedColumn::Table(table) => gathered.numbers.extend(rows.iter().map(|_| table)),
            }
        }
        self.rows += rows.len();
        self.blocks += 1;
        self.bytes += matches.bytes;
        Ok(())
    }

    /// Gives the rows so far, and starts afresh.
    pub(super) fn finish(&mut self, request: &ScanRequest) -> Result<RecordBatch> {
        let columns = self.columns.iter_mut().zip(request.schema.fields()).map(|(gathered, field)| {
            if self.rows == 0 { Ok(new_empty_array(field.data_type())) } else { gathered.finish() }
        });
        let columns = columns.collect::<Result<_>>()?;
        self.blocks = 0;
        self.bytes = 0;
        batch(request, columns, std::mem::take(&mut self.rows))
    }
}

impl CoalescedColumn {
    fn add(&mut self, chunk: Arc<Chunk>, rows: impl Iterator<Item = usize>) {
        let number = self.chunks.len();
        match &chunk.codes {
            Some(codes) => self.picks.extend(rows.map(|row| (number, usize::from(codes[row])))),
            None => self.picks.extend(rows.map(|row| (number, row))),
        }
        self.chunks.push(chunk);
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        if self.chunks.is_empty() {
            return Ok(Arc::new(Int64Array::from(std::mem::take(&mut self.numbers))));
        }
        let sources: Vec<&dyn Array> = self.chunks.iter().map(|chunk| chunk.values.as_ref()).collect();
        let values = arrow::compute::interleave(&sources, &self.picks)?;
        self.chunks.clear();
        self.picks.clear();
        Ok(width::compact(values))
    }
}
