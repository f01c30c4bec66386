//! Reads the join's inputs, within the memory limit.
//!
//! A pair that wins among all the candidates also wins among any part of them. So when memory runs
//! short, the join is run on the candidates read so far, and only those in a winning pair are kept.
//! Any number of candidates can pass through in this way. Only if the probes or the winners are
//! themselves too many does anything go to scratch files.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use seine_tables::spatial::RegionFilter;
use seine_types::Result;
use seine_types::memory::{Reservation, batch_bytes, compacted};

use super::prepare::{Candidates, Prepared};
use super::probe::{Leads, Prober};
use super::queue::{Probe, Probes};
use super::spill::Spilled;
use super::{CANDIDATES, InputBatches, Join, MAX_BATCH_ROWS, PROBES, StartCandidates};
use crate::spatial::search::{Point, Workers};

/// A probe in its group and in the queue, and a candidate with its share of a tree or a grid.
pub(super) const BYTES_PER_ROW: [usize; 2] =
    [size_of::<Point>() + size_of::<Probe>(), size_of::<Point>() * 5 / 4];
/// The longest that a point is stored. Any other shape also takes a box, and perhaps a prepared outline.
const MAX_POINT_BYTES: u32 = 33;
const BYTES_PER_SHAPE: usize = 256;
const OUTLINE_BYTES_PER_STORED_BYTE: usize = 3;

#[derive(Clone)]
pub(super) enum Work {
    Prepared(Arc<Prepared>),
    Spilled(Arc<Spilled>),
}

/// Rows of one side, and the memory for them.
pub(super) struct SideBuffer {
    pub(super) side: usize,
    pub(super) batches: Vec<RecordBatch>,
    pub(super) memory: Reservation,
}

impl SideBuffer {
    /// This many threads each hold their own. The probes leave most of the room to the candidates.
    pub(super) fn new(join: &Join, side: usize, threads: usize) -> Self {
        let parts = if side == PROBES { 2 * threads } else { threads };
        Self { side, batches: Vec::new(), memory: join.budget.among(parts).reserve() }
    }

    fn bytes(&self, join: &Join, batch: &RecordBatch) -> usize {
        let shapes = batch.column(join.sides[self.side].1[0]).as_binary_view_opt();
        let lengths = shapes.into_iter().flat_map(|shapes| shapes.lengths());
        let outlines = lengths.filter(|&length| length > MAX_POINT_BYTES);
        batch_bytes(batch)
            + batch.num_rows() * BYTES_PER_ROW[self.side]
            + outlines
                .map(|length| BYTES_PER_SHAPE + OUTLINE_BYTES_PER_STORED_BYTE * length as usize)
                .sum::<usize>()
    }

    /// Takes a batch if there is room for it, or nothing else is held.
    pub(super) fn try_add(&mut self, join: &Join, batch: &RecordBatch) -> Result<bool> {
        join.context.cancel.check()?;
        if batch.num_rows() == 0 {
            return Ok(true);
        }
        let fits = self.memory.try_grow(self.bytes(join, batch))?;
        match fits {
            true => self.batches.push(batch.clone()),
            false if self.batches.is_empty() => self.add(join, batch.clone()),
            false => return Ok(false),
        }
        Ok(true)
    }

    /// Takes a batch that has rows, whatever room there is.
    pub(super) fn add(&mut self, join: &Join, batch: RecordBatch) {
        self.memory.overdraw_to(self.memory.bytes() + self.bytes(join, &batch));
        self.batches.push(batch);
    }

    /// Takes a batch of candidates, first thinning the others if there is no room. False if that
    /// freed too little to go on.
    pub(super) fn sift(
        &mut self,
        join: &Arc<Join>,
        probes: &Arc<Probes>,
        batch: RecordBatch,
        workers: Workers<'_>,
    ) -> Result<bool> {
        if self.try_add(join, &batch)? {
            return Ok(true);
        }
        let before = self.memory.bytes();
        self.thin(join, probes, workers)?;
        join.figures.note_pass();
        let has_room = self.memory.bytes() <= before / 2;
        self.add(join, batch);
        Ok(has_room)
    }

    /// Keeps only the candidates that lead among these for some probe. Gives, by the probes' rows, the
    /// squared distances beyond which no further candidate matters.
    pub(super) fn thin(
        &mut self,
        join: &Arc<Join>,
        probes: &Arc<Probes>,
        workers: Workers<'_>,
    ) -> Result<Vec<f64>> {
        let prepared = Arc::new(Prepared::new(join, probes, std::mem::take(&mut self.batches), workers)?);
        // A subquery may itself need the pool, so it must not wait on one of the pool's threads.
        let workers = if join.has_subquery { workers.alone() } else { workers };
        let leads = workers
            .map(vec![(); workers.threads], |()| Prober::new(join.clone(), prepared.clone()).leads())?;
        let mut bounds = vec![f64::INFINITY; probes.side.rows()];
        leads.iter().flat_map(|leads| &leads.bounds).for_each(|&(row, bound)| bounds[row as usize] = bound);
        let leading = roaring::MultiOps::union(leads.into_iter().map(|Leads { candidates, .. }| candidates));
        let rows: Vec<u32> = leading.iter().collect();

        let Candidates::Buffered(side) = &prepared.candidates else { return Ok(bounds) };
        let winners =
            workers.map(rows.chunks(MAX_BATCH_ROWS).collect(), |rows| compacted(&side.take(rows)?))?;
        drop(prepared);
        self.memory.overdraw_to(winners.iter().map(|batch| self.bytes(join, batch)).sum());
        self.batches = winners;
        Ok(bounds)
    }

    pub(super) fn into_probes(self, join: &Join, workers: Workers<'_>) -> Result<Arc<Probes>> {
        Probes::new(join, self.batches, self.memory, workers).map(Arc::new)
    }

    pub(super) fn into_prepared(
        self,
        join: &Join,
        probes: &Arc<Probes>,
        workers: Workers<'_>,
    ) -> Result<Arc<Prepared>> {
        let mut prepared = Prepared::new(join, probes, self.batches, workers)?;
        let mut memory = self.memory;
        let dropped = prepared.candidates.count() - prepared.kept();
        memory.shrink_to(memory.bytes() - dropped * BYTES_PER_ROW[CANDIDATES]);
        prepared.memory = Some(memory);
        join.figures.note_prepared(&prepared);
        Ok(Arc::new(prepared))
    }
}

impl Join {
    pub(super) fn read(
        self: &Arc<Self>,
        mut input: InputBatches,
        start_candidates: StartCandidates<'_>,
    ) -> Result<Work> {
        let mut held = SideBuffer::new(self, PROBES, 1);
        while let Some(batch) = input.next().transpose()? {
            if !held.try_add(self, &batch)? {
                held.add(self, batch);
                let probes = self.spill(held, None, Some(input))?;
                let candidates = SideBuffer::new(self, CANDIDATES, 1);
                let candidates =
                    self.spill(candidates, None, Some(self.candidates(start_candidates, None)?))?;
                return Spilled::work(self, probes, candidates);
            }
        }
        let probes = held.into_probes(self, self.workers())?;
        if let Some(indexed) = &self.indexed
            && let Some(prepared) = indexed.prepare(self, &probes)?
        {
            self.figures.note_probes(&probes);
            return Ok(Work::Prepared(Arc::new(prepared)));
        }

        let mut held = SideBuffer::new(self, CANDIDATES, 1);
        if probes.side.rows() > 0 {
            let reach = self
                .scanned
                .as_ref()
                .map(|scanned| scanned.reach(self, &probes, start_candidates))
                .transpose()?;
            let mut input = self.candidates(start_candidates, reach.flatten())?;
            while let Some(batch) = input.next().transpose()? {
                if !held.sift(self, &probes, batch, self.workers())? {
                    let candidates = self.spill(held, probes.side.srid, Some(input))?;
                    let mut held = SideBuffer::new(self, PROBES, 1);
                    held.batches.clone_from(&probes.side.batches);
                    let spilled = self.spill(held, None, None)?;
                    drop(probes);
                    return Spilled::work(self, spilled, candidates);
                }
            }
        }
        self.figures.note_probes(&probes);
        held.into_prepared(self, &probes, self.workers()).map(Work::Prepared)
    }

    fn candidates(&self, start: StartCandidates<'_>, reach: Option<RegionFilter>) -> Result<InputBatches> {
        let figures = self.figures.clone();
        let count = move |batch: &Result<RecordBatch>| {
            batch.iter().for_each(|batch| figures.note_candidates(batch.num_rows()))
        };
        Ok(Box::new(start(reach, false)?.inspect(count)))
    }
}
