//! Combines an aggregate's states into those of frames that only move forward.
//!
//! Frames are cut into *leaves*: runs of rows that no frame divides. Each leaf is folded into a state once. Frames
//! are then made by the two-stack algorithm (Tangwongsan et al., 2015), in a constant number of steps each. States
//! are always combined from left to right, so aggregates that depend on order work too.

use std::ops::Range;

use seine_functions::aggregates::Accumulator;
use seine_types::{Cancel, Result};

/// Each row gets a leaf, which costs less than finding the longest leaves, if the frames span no more than this many
/// rows for each row of the slice, and this many more.
const MAX_LEAVES_PER_ROW: usize = 16;
const MAX_EXTRA_LEAVES: usize = 1024;
/// How many combinations are handed to the accumulator at once.
const PAIRS_PER_CALL: usize = 1024;

pub(super) struct Leaves {
    /// The first leaf, which in a running total has all the rows before the slice.
    pub(super) head: Range<usize>,
    pub(super) end: usize,
    /// Where each later leaf starts, and the last one ends. `None` if each is one row.
    cuts: Option<Vec<usize>>,
}

impl Leaves {
    /// `None` if the frames have no rows between them.
    pub(super) fn new(frames: &[Range<usize>], slice_rows: usize) -> Option<Self> {
        let start = frames.first()?.start;
        let end = frames.last()?.end;
        let edges = || frames.iter().map(|frame| frame.start).chain(frames.iter().map(|frame| frame.end));
        let head = start..edges().filter(|&edge| edge > start).min()?;
        let cuts = (end - head.end > slice_rows * MAX_LEAVES_PER_ROW + MAX_EXTRA_LEAVES).then(|| {
            let mut cuts: Vec<_> = edges().filter(|&edge| edge > start).collect();
            // The stable sort merges the two sorted runs in one pass.
            cuts.sort();
            cuts.dedup();
            cuts
        });
        Some(Self { head, end, cuts })
    }

    pub(super) fn count(&self) -> usize {
        self.at(self.end)
    }

    /// The leaf that has a row.
    #[inline]
    pub(super) fn at(&self, row: usize) -> usize {
        match &self.cuts {
            None => (row + 1).saturating_sub(self.head.end),
            Some(cuts) => cuts.partition_point(|&cut| cut <= row),
        }
    }

    /// The state for each of some rows, if that of the first leaf is `first_state`.
    pub(super) fn states_of(&self, rows: Range<usize>, first_state: usize) -> Vec<u32> {
        let Some(cuts) = &self.cuts else {
            return rows.map(|row| (first_state + self.at(row)) as u32).collect();
        };
        let mut states = Vec::with_capacity(rows.len());
        let leaves = self.at(rows.start)..=self.at(rows.end - 1);
        for (leaf, &cut) in leaves.clone().zip(&cuts[leaves]) {
            states.resize(cut.min(rows.end) - rows.start, (first_state + leaf) as u32);
        }
        states
    }
}

/// Adds ranges of states to the first states: the first range to state 0, and so on.
pub(super) struct Combiner<'a> {
    accumulator: &'a mut dyn Accumulator,
    states: usize,
    pairs: Vec<[usize; 2]>,
    cancel: &'a Cancel,
}

impl<'a> Combiner<'a> {
    pub(super) fn new(accumulator: &'a mut dyn Accumulator, cancel: &'a Cancel) -> Self {
        Self { states: accumulator.groups(), accumulator, pairs: Vec::with_capacity(PAIRS_PER_CALL), cancel }
    }

    /// Adds each frame's leaves one by one, which rounds floats as PostgreSQL does.
    pub(super) fn directly(mut self, frames: impl Iterator<Item = Range<usize>>) -> Result<()> {
        for (result, mut frame) in frames.enumerate() {
            frame.try_for_each(|leaf| self.push(result, leaf))?;
        }
        self.flush()
    }

    /// Each leaf before `back.start` has been made the state of all from it up to there, and one state has `back`.
    pub(super) fn by_two_stacks(mut self, frames: impl Iterator<Item = Range<usize>>) -> Result<()> {
        let mut back = 0..0;
        let mut back_state = 0;
        for (result, frame) in frames.enumerate().filter(|(_, frame)| !frame.is_empty()) {
            if frame.start > back.start {
                let pivot = if frame.start < back.end { frame.end } else { frame.start };
                (frame.start + 1..pivot).rev().try_for_each(|leaf| self.push(leaf - 1, leaf))?;
                back = pivot..pivot;
                back_state = self.states;
                self.states += 1;
            }
            (back.end..frame.end).try_for_each(|leaf| self.push(back_state, leaf))?;
            back.end = frame.end;
            if frame.start < back.start {
                self.push(result, frame.start)?;
            }
            self.push(result, back_state)?;
        }
        self.flush()
    }

    #[inline]
    fn push(&mut self, state: usize, later: usize) -> Result<()> {
        self.pairs.push([state, later]);
        if self.pairs.len() == PAIRS_PER_CALL { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.cancel.check()?;
        self.accumulator.reserve(self.states);
        self.accumulator.combine(&self.pairs)?;
        self.pairs.clear();
        Ok(())
    }
}
