//! Aggregates over frames.
//!
//! Each row is first folded into a state of its own. A frame's state is then combined from others,
//! always from left to right, so that aggregates which depend on order work too:
//!
//! - A frame that only extends the one before starts from that one's state.
//! - A short frame combines its rows one by one, which rounds floats as PostgreSQL does.
//! - A long frame takes a logarithmic number of states from a tree, whose level `k` holds the state
//!   of each aligned run of `2^k` rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::take;
use seine_functions::aggregates::{Accumulator, Groups, Instance};
use seine_types::{Cancel, Result};

use super::Chunk;
use super::frame::{Framing, Pieces};

/// The longest run of rows that is combined without the tree.
const MAX_DIRECT_ROWS: usize = 32;
/// How many combinations are handed to the accumulator at once.
const PAIRS_PER_CALL: usize = 1024;

pub(super) fn compute(
    instance: &Arc<Instance>,
    chunk: &Chunk<'_>,
    arguments: &[ArrayRef],
    filter: Option<&BooleanArray>,
    framing: &Framing,
) -> Result<ArrayRef> {
    let mut accumulator = instance.start()?;
    let mut result_of_row = Vec::with_capacity(chunk.len());
    if framing.is_whole_partition() {
        for (number, partition) in chunk.partitions.iter().enumerate() {
            result_of_row.resize(partition.end, number as u32);
        }
        accumulator.reserve(chunk.partitions.len());
        accumulator.update_where(arguments, Groups::Each(&result_of_row), filter)?;
    } else {
        // There are at most as many results as rows, so the rows' own states come after that many.
        let rows = chunk.len();
        accumulator.reserve(2 * rows);
        accumulator.update_where(
            arguments,
            Groups::Each(&Vec::from_iter(rows as u32..2 * rows as u32)),
            filter,
        )?;
        let mut combiner = Combiner {
            accumulator: &mut *accumulator,
            levels: vec![rows],
            rows,
            pairs: Vec::new(),
            cancel: &chunk.context.cancel,
        };
        let mut previous: Option<(usize, Pieces)> = None;
        for frame in framing.frames(chunk)? {
            let result = match &previous {
                Some((result, known)) if *known == frame => *result,
                _ => combiner.frame(&frame, previous.as_ref())?,
            };
            result_of_row.push(result as u32);
            previous = Some((result, frame));
        }
        combiner.flush()?;
    }
    let results = accumulator.take_results(result_of_row.last().map_or(0, |last| *last as usize + 1))?;
    if results.len() == chunk.len() {
        return Ok(results);
    }
    Ok(take(&results, &UInt32Array::from(result_of_row), None)?)
}

struct Combiner<'a> {
    accumulator: &'a mut dyn Accumulator,
    /// The first state of each level of the tree that has been built. Level 0 is the rows.
    levels: Vec<usize>,
    rows: usize,
    pairs: Vec<[usize; 2]>,
    cancel: &'a Cancel,
}

impl Combiner<'_> {
    /// Makes the next result's state, and tells its number.
    fn frame(&mut self, frame: &Pieces, previous: Option<&(usize, Pieces)>) -> Result<usize> {
        let result = previous.map_or(0, |(result, _)| result + 1);
        let mut frame = frame.clone();
        if let Some((earlier, [known, second, third])) = previous
            && second.is_empty()
            && third.is_empty()
            && known.start == frame[0].start
            && known.end <= frame[0].end
        {
            self.push(result, *earlier)?;
            (known.end..frame[0].end).try_for_each(|row| self.push(result, self.levels[0] + row))?;
            frame[0] = 0..0;
        }
        frame.into_iter().try_for_each(|piece| self.run(result, piece))?;
        Ok(result)
    }

    fn run(&mut self, result: usize, mut rows: Range<usize>) -> Result<()> {
        let uses_tree = rows.len() > MAX_DIRECT_ROWS;
        while !rows.is_empty() {
            let level =
                if uses_tree { rows.len().ilog2().min(rows.start.trailing_zeros()) as usize } else { 0 };
            while self.levels.len() <= level {
                self.add_level()?;
            }
            self.push(result, self.levels[level] + (rows.start >> level))?;
            rows.start += 1 << level;
        }
        Ok(())
    }

    fn add_level(&mut self) -> Result<()> {
        let level = self.levels.len();
        let (below, first, count) = (self.levels[level - 1], self.accumulator.groups(), self.rows >> level);
        self.accumulator.reserve(first + count);
        self.levels.push(first);
        (0..2 * count).try_for_each(|child| self.push(first + child / 2, below + child))
    }

    fn push(&mut self, state: usize, later: usize) -> Result<()> {
        self.pairs.push([state, later]);
        if self.pairs.len() == PAIRS_PER_CALL { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.cancel.check()?;
        self.accumulator.combine(&self.pairs)?;
        self.pairs.clear();
        Ok(())
    }
}
