//! Aggregates over frames, for one slice of a chunk's rows at a time.
//!
//! A slice needs states in proportion to its own rows, however long its frames are. What slices have in common is
//! folded once and remembered: the rows before a running total's slice, and the pieces inside long frames.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use parking_lot::Mutex;
use seine_functions::aggregates::{Accumulator, Groups, Instance};
use seine_types::memory::{BATCH_BYTES, Reservation, array_bytes};
use seine_types::vector::Vector;
use seine_types::{Result, Type};

use super::chunk::{Chunk, Overlap};
use super::frame::{Frames, Framing};
use super::sliding::{Combiner, Leaves};

/// The longest frames whose leaves are added one by one: of floats, whose rounding shows it, and of other types.
const MAX_DIRECT_FLOATS: usize = 32;
const MAX_DIRECT_LEAVES: usize = 3;
/// More than the slices that threads work on at once.
const KEPT_PREFIXES: usize = 1024;
/// What a collected value takes in a state beside its own bytes, roughly.
const COLLECTED_VALUE_BYTES: usize = 32;
/// A state is copied as it grows, and again as it becomes a result.
const STATE_COPIES: usize = 2;

pub(super) struct WindowAggregate {
    pub(super) instance: Arc<Instance>,
    /// Positions of a chunk's columns.
    pub(super) arguments: Vec<usize>,
    pub(super) filter: Option<usize>,
    pub(super) framing: Framing,
}

/// What the slices of one chunk share. A state is an array of one, as [`Accumulator::take_states`] gives.
#[derive(Default)]
pub(super) struct SharedStates {
    of_partitions: OnceLock<Result<(ArrayRef, Reservation)>>,
    of_pieces: OnceLock<Vec<OnceLock<Result<ArrayRef>>>>,
    /// By the first row and the end.
    of_prefixes: Mutex<BTreeMap<(usize, usize), ArrayRef>>,
}

/// States that are being made.
struct States {
    accumulator: Box<dyn Accumulator>,
    memory: Reservation,
}

impl WindowAggregate {
    /// Whether a state grows with its rows.
    pub(super) fn collects(&self) -> bool {
        self.instance.function.keeps_rows || matches!(self.instance.result, Type::Geometry(..))
    }

    fn has_floats(&self) -> bool {
        self.instance.arguments.iter().any(|ty| matches!(ty, Type::Float4 | Type::Float8))
    }

    /// For a frame that is the whole partition. Each partition's result stays one value.
    pub(super) fn of_partitions(
        &self,
        chunk: &Chunk,
        rows: Range<usize>,
        shared: &SharedStates,
    ) -> Result<Vector> {
        let results = shared.of_partitions.get_or_init(|| {
            let mut states = self.start(chunk.partitions.len())?;
            for piece in chunk.pieces_in(0..chunk.rows()) {
                if chunk.partitions.len() == 1 {
                    self.update_first(&mut states, chunk, &piece)?;
                } else {
                    let partitions = partition_numbers(chunk, piece.rows.clone());
                    self.update(&mut states, chunk, &piece, Groups::Each(&partitions))?;
                }
            }
            let results = states.accumulator.take_results(chunk.partitions.len())?;
            states.memory.shrink_to(array_bytes(&results));
            Ok((results, states.memory))
        });
        let (results, _) = results.as_ref().map_err(Clone::clone)?;
        Ok(Vector::dictionary(results.clone(), partition_numbers(chunk, rows).into()))
    }

    /// How many of the first frames can be computed together: at least one.
    pub(super) fn slice_rows(&self, chunk: &Chunk, rows: Range<usize>, parts: &[Frames]) -> Result<usize> {
        // Adding months to a timestamp can move an edge back.
        let moves_back = |pair: &[Range<usize>]| pair[1].start < pair[0].start || pair[1].end < pair[0].end;
        let backward = parts.iter().filter_map(|frames| frames.windows(2).position(moves_back)).min();
        let forward = backward.map_or(rows.len(), |last| last + 1);
        if !self.collects() {
            return Ok(forward);
        }
        let mut row_bytes = 0;
        for &argument in &self.arguments {
            row_bytes +=
                COLLECTED_VALUE_BYTES + array_bytes(&chunk.column(argument, rows.clone())?) / rows.len();
        }
        let mut bytes = 0;
        let too_many = (1..forward).find(|&row| {
            if !repeats_frame(parts, row) {
                bytes += parts.iter().map(|frames| frames[row].len() * row_bytes).sum::<usize>();
            }
            bytes > BATCH_BYTES
        });
        Ok(too_many.unwrap_or(forward))
    }

    pub(super) fn of_frames(
        &self,
        chunk: &Chunk,
        mut parts: Vec<Frames>,
        shared: &SharedStates,
    ) -> Result<Vector> {
        let slice_rows = parts[0].len();
        let codes = remove_repeats(&mut parts);
        let results = parts[0].len();
        let mut states = self.start(results)?;
        for (number, frames) in parts.iter().enumerate() {
            let Some(leaves) = Leaves::new(frames, slice_rows) else { continue };
            let first = states.accumulator.groups();
            states.accumulator.reserve(first + leaves.count());
            let mut rest = leaves.head.start..leaves.end;
            if number == 0 && self.framing.starts_unbounded() && leaves.head.len() > 1 {
                let prefix = self.prefix_state(chunk, leaves.head.clone(), shared)?;
                states.accumulator.merge(&prefix, Groups::Each(&[first as u32]))?;
                rest.start = leaves.head.end;
            }
            for piece in chunk.pieces_in(rest) {
                let leaf = leaves.at(piece.rows.start);
                if piece.rows == piece.whole && leaf == leaves.at(piece.rows.end - 1) && !self.collects() {
                    let state = self.piece_state(chunk, &piece, shared)?;
                    states.accumulator.merge(&state, Groups::Each(&[(first + leaf) as u32]))?;
                } else {
                    let groups = leaves.states_of(piece.rows.clone(), first);
                    self.update(&mut states, chunk, &piece, Groups::Each(&groups))?;
                }
            }
            let frames =
                frames.iter().map(|frame| first + leaves.at(frame.start)..first + leaves.at(frame.end));
            let is_running = self.framing.starts_unbounded() && !self.framing.excludes();
            let most_leaves = if self.has_floats() { MAX_DIRECT_FLOATS } else { MAX_DIRECT_LEAVES };
            let combiner = Combiner::new(&mut *states.accumulator, &self.instance.context.cancel);
            if !is_running && (self.collects() || frames.clone().all(|frame| frame.len() <= most_leaves)) {
                combiner.directly(frames)?;
            } else {
                combiner.by_two_stacks(frames)?;
            }
        }
        let results = states.accumulator.take_results(results)?;
        Ok(match codes {
            Some(codes) => Vector::dictionary(results, codes),
            None => Vector::Flat(results),
        })
    }

    fn start(&self, count: usize) -> Result<States> {
        let mut accumulator = self.instance.start()?;
        accumulator.reserve(count);
        Ok(States { accumulator, memory: self.instance.context.memory.budget(1).reserve() })
    }

    fn update(&self, states: &mut States, chunk: &Chunk, piece: &Overlap, groups: Groups<'_>) -> Result<()> {
        self.instance.context.cancel.check()?;
        let rows = chunk.read(piece)?;
        let filter = self.filter.map(|filter| rows.columns[filter].flat()).transpose()?;
        let arguments = rows.arrays(&self.arguments)?;
        states.accumulator.update_where(&arguments, groups, filter.as_ref().map(AsArray::as_boolean))?;
        if self.collects() { states.memory.resize(STATE_COPIES * states.accumulator.bytes()) } else { Ok(()) }
    }

    /// Adds rows to the first state.
    fn update_first(&self, states: &mut States, chunk: &Chunk, piece: &Overlap) -> Result<()> {
        let rows = piece.rows.len();
        // Floats that are known to be of one group are added out of order, which rounds differently.
        if self.has_floats() {
            self.update(states, chunk, piece, Groups::Each(&vec![0; rows]))
        } else {
            self.update(states, chunk, piece, Groups::One { rows })
        }
    }

    fn piece_state(&self, chunk: &Chunk, piece: &Overlap, shared: &SharedStates) -> Result<ArrayRef> {
        let of_pieces = shared.of_pieces.get_or_init(|| vec![OnceLock::new(); chunk.piece_count()]);
        let state = of_pieces[piece.number].get_or_init(|| {
            let mut states = self.start(1)?;
            self.update_first(&mut states, chunk, piece)?;
            states.accumulator.take_states(1)
        });
        state.clone()
    }

    /// Goes on from the longest prefix that is known. Rows are added in order, whichever thread made that one.
    fn prefix_state(&self, chunk: &Chunk, rows: Range<usize>, shared: &SharedStates) -> Result<ArrayRef> {
        let mut states = self.start(1)?;
        let mut prefixes = shared.of_prefixes.lock();
        let mut rest = rows.clone();
        if let Some((&(_, end), state)) = prefixes.range((rows.start, 0)..=(rows.start, rows.end)).next_back()
        {
            states.accumulator.merge(state, Groups::Each(&[0]))?;
            rest.start = end;
        }
        chunk.pieces_in(rest).try_for_each(|piece| self.update_first(&mut states, chunk, &piece))?;
        let state = states.accumulator.take_states(1)?;
        if self.collects() || prefixes.len() == KEPT_PREFIXES {
            prefixes.pop_first();
        }
        prefixes.insert((rows.start, rows.end), state.clone());
        Ok(state)
    }
}

fn partition_numbers(chunk: &Chunk, rows: Range<usize>) -> Vec<u32> {
    let mut numbers = Vec::with_capacity(rows.len());
    for partition in chunk.partitions_in(rows.clone()) {
        numbers.resize(partition.rows.end - rows.start, partition.number as u32);
    }
    numbers
}

fn repeats_frame(parts: &[Frames], row: usize) -> bool {
    parts.iter().all(|frames| frames[row] == frames[row - 1])
}

/// Leaves one of each run of equal frames. If there were any, tells which one each row has.
fn remove_repeats(parts: &mut [Frames]) -> Option<UInt32Array> {
    parts[0].windows(2).find(|pair| pair[0] == pair[1])?;
    let mut codes = vec![0u32; parts[0].len()];
    for row in 1..codes.len() {
        codes[row] = codes[row - 1] + u32::from(!repeats_frame(parts, row));
    }
    for frames in parts {
        codes.iter().enumerate().for_each(|(row, &code)| frames[code as usize] = frames[row].clone());
        frames.truncate(codes[codes.len() - 1] as usize + 1);
    }
    Some(codes.into())
}
