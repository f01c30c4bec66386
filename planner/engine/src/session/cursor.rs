//! A cursor: a position in a query's rows.
//!
//! Rows are numbered from 1. Position 0 is before the first, and one more than their number is after
//! the last. Rows are read from the query only as far as a FETCH needs, and those behind the position
//! are kept only if the cursor may go back to them.

use std::cell::RefCell;
use std::iter;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use seine_parser::syntax::FetchDirection;
use seine_types::memory::{Spool, batch_bytes};
use seine_types::{Error, Result, err};

use super::ResultField;
use super::rows::{CommandTag, ResultRows};
use crate::context::StatementContext;

/// A cursor declared with neither SCROLL nor NO SCROLL can move backward until it has read this many bytes.
const MAX_IMPLIED_SCROLL_BYTES: usize = 16 << 20;
/// A cursor may stay open for a long time, so its rows spill to a scratch file beyond this size.
const MAX_MEMORY_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scroll {
    Always,
    WhileSmall,
    Never,
}

pub(super) struct Cursor {
    pub(super) context: Arc<StatementContext>,
    fields: Vec<ResultField>,
    /// `None` once every row has been read.
    source: Option<ResultRows>,
    /// The rows read so far are in three consecutive parts: this many that were discarded, those in `kept`, and the
    /// batch in `last`.
    discarded: u64,
    kept: Spool,
    last: Option<RecordBatch>,
    /// Caches the batch of `kept` that was used last, with the number of the query's rows that precede it.
    recent: Option<(u64, RecordBatch)>,
    read_bytes: usize,
    read: u64,
    position: u64,
    scroll: Scroll,
    /// The query failed, so the rows after `read` are unknown.
    failure: Option<Error>,
}

/// A FETCH direction in normal form.
struct Movement {
    /// The position to seek to first, if any.
    start: Option<u64>,
    backward: bool,
    /// The most rows to return from there.
    count: u64,
}

impl Cursor {
    pub(super) fn open(rows: ResultRows, scroll: Scroll) -> Rc<RefCell<Self>> {
        let context = rows.context.clone();
        let kept = Spool::within(&context.memory.budget(1), MAX_MEMORY_BYTES);
        Rc::new(RefCell::new(Self {
            context,
            fields: rows.fields.clone(),
            source: Some(rows),
            discarded: 0,
            kept,
            last: None,
            recent: None,
            read_bytes: 0,
            read: 0,
            position: 0,
            scroll,
            failure: None,
        }))
    }

    /// Reads all the rows that are left.
    pub(super) fn fill(&mut self) -> Result<()> {
        while self.read_batch(u64::MAX)? {}
        Ok(())
    }

    /// Reads the next batch, and returns whether there was one. A FOR UPDATE cursor reads only the `wanted` rows,
    /// since its transaction may yet change the later ones.
    fn read_batch(&mut self, wanted: u64) -> Result<bool> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let read = |rows: &mut ResultRows| {
            rows.next_batch(if rows.has_row_ids { wanted } else { u64::MAX }).transpose()
        };
        let Some(batch) = self.source.as_mut().and_then(read) else {
            self.source = None;
            return Ok(false);
        };
        let batch =
            self.retire_last_batch().and(batch).inspect_err(|error| self.failure = Some(error.clone()))?;
        self.read += batch.num_rows() as u64;
        self.read_bytes += if self.scroll == Scroll::WhileSmall { batch_bytes(&batch) } else { 0 };
        self.last = Some(batch);
        Ok(true)
    }

    /// Moves the last batch to `kept` if the cursor may still visit it. Otherwise discards all the rows so far.
    fn retire_last_batch(&mut self) -> Result<()> {
        if self.read_bytes > MAX_IMPLIED_SCROLL_BYTES {
            self.scroll = Scroll::Never;
        }
        let Some(last) = self.last.take() else { return Ok(()) };
        if self.scroll != Scroll::Never || self.position < self.read {
            return self.kept.push(last);
        }
        self.kept = Spool::within(&self.context.memory.budget(1), MAX_MEMORY_BYTES);
        self.discarded = self.read;
        self.recent = None;
        Ok(())
    }

    /// Moves to a position, or as near as there are rows.
    fn seek(&mut self, target: u64) -> Result<()> {
        if target < self.position && self.scroll == Scroll::Never {
            return Err(forward_only());
        }
        while self.read < target {
            self.position = self.position.max(self.read);
            if !self.read_batch(target - self.read)? {
                break;
            }
        }
        self.position = target.min(self.read + 1);
        Ok(())
    }

    /// The kept batch that holds a row, and the row's place in it.
    fn locate(&mut self, row: u64) -> Result<(RecordBatch, usize)> {
        let last = self.last.as_ref().map(|last| (self.read - last.num_rows() as u64, last.clone()));
        let has_row =
            |(before, batch): &(u64, RecordBatch)| *before < row && row <= before + batch.num_rows() as u64;
        let (before, batch) = match last.filter(has_row).or_else(|| self.recent.clone().filter(has_row)) {
            Some(found) => found,
            None => {
                let kept_row = row.checked_sub(self.discarded + 1).ok_or_else(forward_only)?;
                let (batch, before) = self.kept.piece(self.kept.piece_of(kept_row as usize))?;
                self.recent.insert((self.discarded + before as u64, batch)).clone()
            }
        };
        Ok((batch, (row - before - 1) as usize))
    }

    /// Moves past the next rows, at most `limit` of them, and returns them. At the end it moves after the last row.
    fn step_forward(&mut self, limit: u64) -> Result<Option<RecordBatch>> {
        while self.read <= self.position {
            if !self.read_batch(limit)? {
                self.position = self.read + 1;
                return Ok(None);
            }
        }
        let (batch, offset) = self.locate(self.position + 1)?;
        let batch = batch.slice(offset, limit.min((batch.num_rows() - offset) as u64) as usize);
        self.position += batch.num_rows() as u64;
        Ok(Some(batch))
    }

    fn step_backward(&mut self, limit: u64) -> Result<Option<RecordBatch>> {
        if self.position <= 1 {
            self.position = 0;
            return Ok(None);
        }
        let (batch, offset) = self.locate(self.position - 1)?;
        let rows: UInt32Array = (0..=offset as u32).rev().take(limit.min(u32::MAX.into()) as usize).collect();
        let batch = match batch.num_columns() {
            0 => batch.slice(0, rows.len()),
            _ => take_record_batch(&batch, &rows)?,
        };
        self.position -= rows.len() as u64;
        Ok(Some(batch))
    }

    /// Normalises a FETCH direction.
    fn movement(&mut self, direction: FetchDirection) -> Result<Movement> {
        let row = match direction {
            FetchDirection::Forward(count @ 1..) => {
                return Ok(Movement { start: None, backward: false, count });
            }
            FetchDirection::Backward(_) | FetchDirection::Absolute(..0) if self.scroll == Scroll::Never => {
                return Err(forward_only());
            }
            FetchDirection::Backward(count @ 1..) => {
                return Ok(Movement { start: None, backward: true, count });
            }
            FetchDirection::Forward(0) | FetchDirection::Backward(0) => self.position,
            FetchDirection::Relative(offset) => self.position.saturating_add_signed(offset),
            FetchDirection::Absolute(row @ 0..) => row.unsigned_abs(),
            FetchDirection::Absolute(from_end) => {
                self.fill()?;
                (self.read + 1).saturating_add_signed(from_end)
            }
        };
        Ok(Movement { start: Some(row.saturating_sub(1)), backward: false, count: row.min(1) })
    }
}

/// The rows of a FETCH. The cursor moves as they are read.
pub(super) fn fetch(
    cursor: &Rc<RefCell<Cursor>>,
    direction: FetchDirection,
    word: &'static str,
) -> ResultRows {
    let fields = cursor.borrow().fields.clone();
    let context = cursor.borrow().context.clone();
    let cursor = cursor.clone();
    let mut progress = None;
    let mut next = move || {
        let mut cursor = cursor.borrow_mut();
        let (backward, left) = match progress {
            Some(progress) => progress,
            None => {
                let Movement { start, backward, count } = cursor.movement(direction)?;
                start.map(|start| cursor.seek(start)).transpose()?;
                (backward, count)
            }
        };
        let batch = match (left, backward) {
            (0, _) => None,
            (_, true) => cursor.step_backward(left)?,
            (_, false) => cursor.step_forward(left)?,
        };
        progress = Some((backward, batch.as_ref().map_or(0, |batch| left - batch.num_rows() as u64)));
        Ok(batch)
    };
    let batches = Box::new(iter::from_fn(move || next().transpose()));
    ResultRows {
        fields,
        context,
        batches,
        tag: CommandTag::Counted(word),
        leftover: None,
        has_row_ids: false,
    }
}

fn forward_only() -> Error {
    err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward")
        .hint("Declare it with SCROLL option to enable backward scan.")
}
