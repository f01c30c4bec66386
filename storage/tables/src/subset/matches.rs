//! Turns a block's matching rows into batches.
//!
//! Narrow rows become one batch. Wide ones are measured before any is copied, and cut into batches by
//! their bytes. That covers values which are stored once and repeated, as a dictionary's and a column
//! default are. A block that is too large to decode at once is fetched a window at a time.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array};
use seine_types::Result;
use seine_types::memory::BATCH_BYTES;
use seine_types::memory::width::{self, NARROW_ROW_BYTES};
use seine_types::vector::{Batch, Vector};

use super::block::BlockScan;
use super::{ScanRequest, SubsetColumn};
use crate::id::RowId;
use crate::segment::{FetchedChunk, RowWindows};

/// With fewer matches than this, a block's are copied, to share a batch with those of other blocks.
const MIN_DENSE_ROWS: usize = 2048;

/// Wide rows are copied out of a chunk that is larger than this.
const MAX_PINNED_BYTES: usize = 2 * BATCH_BYTES;

pub(super) fn batch(request: &ScanRequest, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(request.schema.clone(), columns, &options)?)
}

pub(super) fn flat_batch(request: &ScanRequest, rows: &Batch) -> Result<RecordBatch> {
    batch(request, rows.columns.iter().map(Vector::flat).collect::<Result<_>>()?, rows.rows)
}

/// One wanted column of a block.
#[derive(Debug)]
pub(super) enum FetchedColumn {
    Stored(FetchedChunk),
    /// The id of the block's first row. The others count up from it.
    RowIds(RowId),
    Table(i64),
}

/// The wanted columns of some of a block's rows, fetched but not yet copied.
#[derive(Debug)]
pub(super) struct MatchedRows {
    pub columns: Vec<FetchedColumn>,
    /// In order, and may repeat. `None` is every row.
    pub rows: Option<Vec<u16>>,
    pub count: usize,
    /// An upper bound on the rows' size.
    pub bytes: usize,
    /// Whether the chunks were cached before this block was scanned. If not, the cache may evict them at
    /// any moment.
    pub were_cached: bool,
    /// The size of each row, unless the rows are narrow.
    row_bytes: Option<Vec<usize>>,
}

impl MatchedRows {
    pub(super) fn fetch(
        request: &ScanRequest,
        block: &mut BlockScan,
        rows: Option<Vec<u16>>,
    ) -> Result<Self> {
        Self::fetch_rest(request, block, rows, Vec::with_capacity(request.wanted.len()))
    }

    /// `columns` are the first of the wanted ones.
    fn fetch_rest(
        request: &ScanRequest,
        block: &mut BlockScan,
        rows: Option<Vec<u16>>,
        mut columns: Vec<FetchedColumn>,
    ) -> Result<Self> {
        for &wanted in &request.wanted[columns.len()..] {
            columns.push(match wanted {
                SubsetColumn::Column(column) => FetchedColumn::Stored(block.fetch(column, rows.as_deref())?),
                SubsetColumn::RowId | SubsetColumn::Table => identity(wanted, block),
            });
        }
        let count = rows.as_ref().map_or(block.rows().len(), Vec::len);
        let stored = || {
            columns.iter().filter_map(|values| match values {
                FetchedColumn::Stored(fetched) => Some(fetched),
                FetchedColumn::RowIds(_) | FetchedColumn::Table(_) => None,
            })
        };
        let widest: usize = stored().map(|fetched| fetched.chunk().widest_value_bytes()).sum();
        let row_bytes = (widest > NARROW_ROW_BYTES).then(|| {
            let mut sizes = vec![0; count];
            for fetched in stored() {
                fetched.chunk().add_value_bytes(fetched.positions(rows.as_deref()), &mut sizes);
            }
            sizes
        });
        let bytes = row_bytes.as_ref().map_or(widest * count, |sizes| sizes.iter().sum());
        Ok(Self { columns, rows, count, bytes, were_cached: !block.has_read, row_bytes })
    }

    /// The matches that make up each batch.
    fn cut(&self, max_rows: usize) -> VecDeque<Range<usize>> {
        let by_rows = |Range { start, end }| {
            (start..end).step_by(max_rows).map(move |at: usize| at..end.min(at + max_rows))
        };
        match &self.row_bytes {
            Some(sizes) if self.bytes > BATCH_BYTES => {
                width::cut(sizes).into_iter().flat_map(by_rows).collect()
            }
            _ => by_rows(0..self.count).collect(),
        }
    }

    /// Copies no value, unless the rows would keep a much larger chunk alive.
    fn vectors(&self, range: Range<usize>) -> Result<Batch> {
        let rows = self.rows.as_ref().map(|rows| &rows[range.clone()]);
        let widened =
            |numbers: &[u16]| UInt32Array::from(Vec::from_iter(numbers.iter().map(|&n| u32::from(n))));
        let selection = OnceCell::new();
        let stored = |fetched: &FetchedChunk| -> Result<Vector> {
            let chunk = fetched.chunk();
            let values = chunk.values.clone();
            let is_small_share =
                self.count < MIN_DENSE_ROWS || self.row_bytes.is_some() && chunk.bytes() > MAX_PINNED_BYTES;
            Ok(match (fetched.positions(rows), &chunk.codes) {
                (Some(rows), _) if is_small_share => {
                    let taken = chunk.take(rows)?;
                    width::release_unused(&taken, width::array_bytes(&taken)).into()
                }
                (Some(rows), Some(_)) => Vector::shared_dictionary(values, chunk.positions(rows).into()),
                (None, Some(codes)) => Vector::shared_dictionary(values, widened(&codes[range.clone()])),
                (Some(rows), None) => {
                    Vector::dictionary(values, selection.get_or_init(|| widened(rows)).clone())
                }
                (None, None) => chunk.slice(range.clone())?.into(),
            })
        };
        let column = |values: &FetchedColumn| {
            let numbers = match (values, rows) {
                (FetchedColumn::Stored(fetched), _) => return stored(fetched),
                (FetchedColumn::RowIds(first), Some(rows)) => {
                    Int64Array::from_iter_values(rows.iter().map(|&row| first.0 + i64::from(row)))
                }
                (FetchedColumn::RowIds(first), None) => {
                    Int64Array::from_iter_values(range.clone().map(|row| first.0 + row as i64))
                }
                (FetchedColumn::Table(table), _) => Int64Array::from_value(*table, range.len()),
            };
            Ok(Vector::Flat(Arc::new(numbers)))
        };
        Ok(Batch::new(self.columns.iter().map(column).collect::<Result<_>>()?, range.len()))
    }
}

fn identity(wanted: SubsetColumn, block: &BlockScan) -> FetchedColumn {
    match wanted {
        SubsetColumn::RowId => FetchedColumn::RowIds(RowId::new(block.segment.id, block.rows().start)),
        _ => FetchedColumn::Table(block.source.table.0.into()),
    }
}

/// The remaining batches of one block's matches.
#[derive(Debug)]
pub(super) struct BlockBatches {
    pub block_number: u32,
    /// The windows that have not been fetched yet.
    windows: RowWindows,
    fetched: Option<MatchedRows>,
    /// The batches left in `fetched`, once the first has been taken.
    batches: Option<VecDeque<Range<usize>>>,
}

impl BlockBatches {
    /// `open_blocks` is how many blocks the reader holds, with this one.
    pub(super) fn new(
        request: &ScanRequest,
        block: &mut BlockScan,
        rows: Option<Vec<u16>>,
        open_blocks: usize,
    ) -> Result<Self> {
        let mut started =
            Self { block_number: block.number, windows: RowWindows::new(), fetched: None, batches: None };
        // What the cache holds needs no decoding, so a warm scan never looks at a directory.
        let mut columns = Vec::with_capacity(request.wanted.len());
        for &wanted in &request.wanted {
            match wanted {
                SubsetColumn::Column(column) => match block.fetch_if_cached(column, rows.as_deref())? {
                    Some(fetched) => columns.push(FetchedColumn::Stored(fetched)),
                    None => break,
                },
                SubsetColumn::RowId | SubsetColumn::Table => columns.push(identity(wanted, block)),
            }
        }
        let lacking = request.wanted[columns.len()..].iter().filter_map(|wanted| match wanted {
            SubsetColumn::Column(column) => Some(*column),
            SubsetColumn::RowId | SubsetColumn::Table => None,
        });
        if columns.len() < request.wanted.len()
            && let Some(windows) = block.windows(lacking, rows.as_deref(), open_blocks)?
        {
            started.windows = windows;
        } else {
            started.fetched = Some(MatchedRows::fetch_rest(request, block, rows, columns)?);
        }
        Ok(started)
    }

    /// Takes all of the matches, if they are few and small enough to share a batch.
    pub(super) fn take_if_sparse(&mut self) -> Option<MatchedRows> {
        self.fetched.take_if(|matches| matches.count < MIN_DENSE_ROWS && matches.bytes <= BATCH_BYTES)
    }

    pub(super) fn has_wide_rows(&self) -> bool {
        self.fetched.as_ref().is_none_or(|matches| matches.row_bytes.is_some())
    }

    /// The first batch that is left, or with `from_end` the last. Its rows are in stored order.
    pub(super) fn next(
        &mut self,
        request: &ScanRequest,
        block: &mut BlockScan,
        from_end: bool,
        max_rows: usize,
    ) -> Result<Option<Batch>> {
        let matches = match self.fetched.take() {
            Some(matches) => matches,
            None => match pop(&mut self.windows, from_end) {
                Some(rows) => MatchedRows::fetch(request, block, Some(rows))?,
                None => return Ok(None),
            },
        };
        let mut batches = self.batches.take().unwrap_or_else(|| matches.cut(max_rows));
        let batch = pop(&mut batches, from_end).map(|range| matches.vectors(range)).transpose()?;
        if !batches.is_empty() {
            self.fetched = Some(matches);
            self.batches = Some(batches);
        }
        Ok(batch)
    }
}

fn pop<T>(queue: &mut VecDeque<T>, from_end: bool) -> Option<T> {
    if from_end { queue.pop_back() } else { queue.pop_front() }
}
