//! Joins sides that do not fit in memory.
//!
//! Each side is read a memoryful at a time, sorted along a curve, and written as small *pieces* with a
//! box around each. Every thread then repeats, by itself:
//!
//! 1. Take as many pieces of probes as fit. They come in the curve's order, so they lie together.
//! 2. Read the pieces of candidates in their reach. A search for the nearest reads the nearest pieces
//!    first, to learn what that reach is.
//! 3. Join them. If every match is wanted, that is done a part of the candidates at a time. Otherwise
//!    the candidates are thinned, and if the winners are too many, each half of the probes starts again.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use seine_tables::spatial::{Region, SpatialSummary};
use seine_types::Result;
use seine_types::memory::{Page, ScratchFile};

use super::hold::{SideBuffer, Work};
use super::narrow::{Reach, locating};
use super::probe::{Part, Prober};
use super::queue::{Partners, Probes};
use super::side::Side;
use super::{CANDIDATES, InputBatches, Join, PROBES};
use crate::spatial::search::{Boxes, Extent, Workers, compact_runs};

/// A memoryful is cut into this many pieces, within the limits below.
const PIECES_PER_RUN: usize = 128;
const MIN_PIECE_ROWS: usize = 16;
const MAX_PIECE_ROWS: usize = 8192;

pub(super) struct Piece {
    page: Page,
    cover: SpatialSummary,
}

pub(super) struct Spilled {
    /// Those that no thread has taken.
    probes: Mutex<VecDeque<Page>>,
    candidates: Vec<Piece>,
}

impl Join {
    /// Writes the held rows and the rest of their input. See [`Side::new`] for `srid`.
    pub(super) fn spill(
        &self,
        mut held: SideBuffer,
        srid: Option<i32>,
        mut rest: Option<InputBatches>,
    ) -> Result<Vec<Piece>> {
        let file = ScratchFile::create(&self.budget)?;
        let mut pieces = Vec::new();
        while let Some(rest) = &mut rest
            && let Some(batch) = rest.next().transpose()?
        {
            if !held.try_add(self, &batch)? {
                pieces.extend(self.write_run(&mut held, srid, &file)?);
                held.add(self, batch);
            }
        }
        pieces.extend(self.write_run(&mut held, srid, &file)?);
        Ok(pieces)
    }

    fn write_run(&self, held: &mut SideBuffer, srid: Option<i32>, file: &ScratchFile) -> Result<Vec<Piece>> {
        let side = Side::new(self, held.side, std::mem::take(&mut held.batches), srid, self.workers())?;
        let size = (side.rows() / PIECES_PER_RUN).clamp(MIN_PIECE_ROWS, MAX_PIECE_ROWS);
        let mut runs = compact_runs(&side, size, self.workers())?;
        runs.extend(
            side.kinds.unplaced.chunks(size).chain(side.kinds.remote.chunks(size)).map(<[u32]>::to_vec),
        );
        let axes = &self.sides[held.side].1;
        let pieces = self.workers().map(runs, |rows| {
            let batch = side.take(&rows)?;
            let coordinates: Vec<_> = axes.iter().map(|&axis| batch.column(axis).clone()).collect();
            Ok(Piece {
                cover: SpatialSummary::of(self.frame.space(), &coordinates)?,
                page: file.write(&batch)?,
            })
        })?;
        held.memory.free();
        Ok(pieces)
    }
}

impl Spilled {
    pub(super) fn work(join: &Join, probes: Vec<Piece>, candidates: Vec<Piece>) -> Result<Work> {
        let extents: Vec<_> = probes.iter().map(|piece| piece.cover.extent_in(None)).collect();
        let unplaced = (0..).zip(&extents).filter(|(_, extent)| extent.is_empty()).map(|(piece, _)| piece);
        let mut order: Vec<u32> = unplaced.collect();
        order.extend(Boxes::new(extents, join.workers())?.rows());
        let pages = order.into_iter().map(|piece| probes[piece as usize].page.clone()).collect();
        Ok(Work::Spilled(Arc::new(Self { probes: Mutex::new(pages), candidates })))
    }

    /// One partition's rows.
    pub(super) fn share(self: Arc<Self>, join: Arc<Join>) -> Share {
        Share { join, spilled: self, halves: Vec::new(), current: None }
    }
}

pub(super) struct Share {
    join: Arc<Join>,
    spilled: Arc<Spilled>,
    /// Probes that had too many winners together.
    halves: Vec<Vec<RecordBatch>>,
    current: Option<Turn>,
}

/// Some probes, joined with one part of their candidates.
struct Turn {
    probes: Arc<Probes>,
    prober: Prober,
    /// The pieces for the later parts.
    unread: VecDeque<usize>,
}

impl Iterator for Share {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(batch) = self.current.as_mut().and_then(|turn| turn.prober.next()) {
                return Some(batch);
            }
            match self.next_turn().transpose()? {
                Ok(turn) => self.current = Some(turn),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl Share {
    fn workers(&self) -> Workers<'_> {
        Workers { threads: (self.join.threads / self.join.partitions).max(1), ..self.join.workers() }
    }

    fn held(&self, side: usize) -> SideBuffer {
        SideBuffer::new(&self.join, side, self.join.partitions)
    }

    fn next_turn(&mut self) -> Result<Option<Turn>> {
        if let Some(Turn { probes, mut prober, unread }) = self.current.take()
            && !unread.is_empty()
        {
            let part = prober.part.take().unwrap_or_default();
            drop(prober);
            return self.next_part(probes, unread, part).map(Some);
        }
        while let Some(probes) = self.take_probes()? {
            let extents: Vec<_> =
                self.spilled.candidates.iter().map(|piece| piece.cover.extent_in(probes.side.srid)).collect();
            let turn = match self.join.wanted.is_none() && self.join.ranker.is_none() {
                true => {
                    let reach = Reach::first(&self.join, &probes, None, 1, self.workers())?;
                    Some(self.next_part(
                        probes.clone(),
                        pieces_in(reach, &extents).collect(),
                        Part::default(),
                    )?)
                }
                false => self.thinned(&probes, &extents)?,
            };
            if turn.is_some() {
                self.join.figures.note_probes(&probes);
                self.join.figures.note_partition();
                return Ok(turn);
            }
            self.halves.extend(halves(&probes)?);
        }
        Ok(None)
    }

    fn take_probes(&mut self) -> Result<Option<Arc<Probes>>> {
        let mut held = self.held(PROBES);
        match self.halves.pop() {
            Some(batches) => batches.into_iter().for_each(|batch| held.add(&self.join, batch)),
            None => {
                let next = || self.spilled.probes.lock().pop_front();
                while let Some(page) = next() {
                    if !held.try_add(&self.join, &page.read()?)? {
                        self.spilled.probes.lock().push_front(page);
                        break;
                    }
                }
            }
        }
        if held.batches.is_empty() {
            Ok(None)
        } else {
            held.into_probes(&self.join, self.workers()).map(Some)
        }
    }

    /// Joins the probes with as many of the pieces as fit.
    fn next_part(&self, probes: Arc<Probes>, mut unread: VecDeque<usize>, mut part: Part) -> Result<Turn> {
        let mut held = self.held(CANDIDATES);
        while let Some(&piece) = unread.front()
            && held.try_add(&self.join, &self.spilled.candidates[piece].page.read()?)?
        {
            unread.pop_front();
        }
        let mut prober =
            Prober::new(self.join.clone(), held.into_prepared(&self.join, &probes, self.workers())?);
        part.is_last = unread.is_empty();
        prober.part = Some(part);
        Ok(Turn { probes, prober, unread })
    }

    /// Joins the probes with their winners. `None` if those are too many.
    fn thinned(&self, probes: &Arc<Probes>, extents: &[Extent]) -> Result<Option<Turn>> {
        let join = &self.join;
        let workers = self.workers();
        let (mut held, mut is_read) = (self.held(CANDIDATES), vec![false; extents.len()]);
        let mut read = |held: &mut SideBuffer, reach| -> Result<bool> {
            for piece in pieces_in(reach, extents) {
                if !std::mem::replace(&mut is_read[piece], true)
                    && !held.sift(join, probes, self.spilled.candidates[piece].page.read()?, workers)?
                {
                    if probes.side.rows() > 1 {
                        return Ok(false);
                    }
                    // One probe's winners must be held, if the limit allows at all.
                    let bytes = held.memory.bytes();
                    held.memory.free();
                    held.memory.grow(bytes)?;
                }
            }
            Ok(true)
        };
        let pieces = join.is_by_distance.then(|| locating(extents, workers)).transpose()?;
        let first = Reach::first(join, probes, pieces.as_ref(), 1, workers)?;
        let is_scouting = join.is_by_distance && first.is_some();
        if !read(&mut held, first)? {
            return Ok(None);
        }
        if is_scouting {
            let bounds = held.thin(join, probes, workers)?;
            if !read(&mut held, Reach::within(join, probes, &bounds, workers)?)? {
                return Ok(None);
            }
        }
        let prober = Prober::new(join.clone(), held.into_prepared(join, probes, workers)?);
        Ok(Some(Turn { probes: probes.clone(), prober, unread: VecDeque::new() }))
    }
}

/// `None` reaches everywhere.
fn pieces_in(reach: Option<Reach>, extents: &[Extent]) -> impl Iterator<Item = usize> {
    (0..extents.len()).filter(move |&piece| reach.as_ref().is_none_or(|reach| reach.touches(&extents[piece])))
}

/// The probes that need every candidate come first in the queue, and so tend to end up by themselves.
fn halves(probes: &Probes) -> Result<Vec<Vec<RecordBatch>>> {
    let rows: Vec<_> = probes.queue.iter().map(|probe| probe.row).collect();
    let unsearched = probes.queue.partition_point(|probe| !matches!(probe.partners, Partners::Near { .. }));
    let (first, second) =
        rows.split_at(if (1..rows.len()).contains(&unsearched) { unsearched } else { rows.len() / 2 });
    [second, first]
        .into_iter()
        .map(|rows| rows.chunks(MAX_PIECE_ROWS).map(|rows| probes.side.take(rows)).collect())
        .collect()
}
