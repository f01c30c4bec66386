//! Rows that are kept to be read again: in memory while that is granted, and then all in a scratch file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::{Budget, Page, Reservation, ScratchFile, Tally};
use crate::Result;

/// Keeps the order of its rows. It is a list of *pieces*, none of them empty.
#[derive(Debug)]
pub struct Spool {
    budget: Budget,
    memory: Reservation,
    max_memory_bytes: Option<usize>,
    tally: Tally,
    file: Option<ScratchFile>,
    /// At most one of these two has any.
    batches: Vec<RecordBatch>,
    pages: Vec<Page>,
    /// The number of rows up to the end of each piece.
    ends: Vec<usize>,
}

impl Spool {
    pub fn new(budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            memory: budget.reserve(),
            max_memory_bytes: None,
            tally: Tally::default(),
            file: None,
            batches: Vec::new(),
            pages: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// For rows that may lie unread for long. They take little memory even if there is plenty, and so
    /// never queue.
    pub fn within(budget: &Budget, max_memory_bytes: usize) -> Self {
        Self { max_memory_bytes: Some(max_memory_bytes), ..Self::new(budget) }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.file.is_none() {
            let (kept, bytes) = self.tally.add(&batch)?;
            let fits = match self.max_memory_bytes {
                Some(most) => self.memory.bytes() + bytes <= most && self.memory.try_grow_at_once(bytes),
                None => self.memory.try_grow(bytes)?,
            };
            if fits {
                self.ends.push(self.rows() + kept.num_rows());
                self.batches.push(kept);
                return Ok(());
            }
            (self.file, self.tally) = (Some(ScratchFile::create(&self.budget)?), Tally::default());
            self.ends.clear();
            std::mem::take(&mut self.batches).into_iter().try_for_each(|batch| self.push(batch))?;
            self.memory.free();
        }
        for page in self.file.as_ref().map_or(Ok(Vec::new()), |file| file.write_pages(&batch))? {
            self.ends.push(self.rows() + page.rows());
            self.pages.push(page);
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The rows, unless they have been spilled.
    pub fn in_memory(&self) -> Option<&[RecordBatch]> {
        self.file.is_none().then_some(&self.batches)
    }

    pub fn pieces(&self) -> usize {
        self.ends.len()
    }

    /// A piece, and the number of rows before it.
    pub fn piece(&self, number: usize) -> Result<(RecordBatch, usize)> {
        let batch = match self.batches.get(number) {
            Some(batch) => batch.clone(),
            None => self.pages[number].read()?,
        };
        let before = self.ends[number] - batch.num_rows();
        Ok((batch, before))
    }

    pub fn piece_rows(&self, number: usize) -> Range<usize> {
        number.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[number]
    }

    /// The number of the piece that has a row, counting both from 0.
    pub fn piece_of(&self, row: usize) -> usize {
        self.ends.partition_point(|&end| end <= row)
    }

    pub fn batches(self: &Arc<Self>) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let spool = self.clone();
        (0..self.pieces()).map(move |number| Ok(spool.piece(number)?.0))
    }
}
