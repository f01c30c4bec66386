//! With both sides in hand, arranges the candidates for the probes' searches.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow::array::{ArrayRef, RecordBatch};
use seine_geometry::Metric;
use seine_types::Result;
use seine_types::memory::Reservation;

use super::queue::Probes;
use super::shapes::Outlines;
use super::side::{Kinds, Side};
use super::stored::StoredSide;
use super::{CANDIDATES, Join};
use crate::spatial::frame::Frame;
use crate::spatial::search::{Cloud, Goal, Point, Searcher, Workers};

/// Smaller groups are arranged side by side, a thread each.
const GROUP_WORTH_ALL_THREADS: usize = 100_000;

pub(super) struct Prepared {
    pub(super) probes: Arc<Probes>,
    pub(super) candidates: Candidates,
    /// One for each group.
    pub(super) searchers: Vec<Searcher>,
    pub(super) outlines: Outlines,
    /// The start of the next run of the queue that no thread has taken.
    pub(super) next_probe: AtomicUsize,
    /// For the candidates, if they are held until the join ends.
    pub(super) memory: Option<Reservation>,
}

pub(super) enum Candidates {
    Buffered(Side),
    Stored(StoredSide),
}

impl Candidates {
    pub(super) fn kinds(&self) -> &Kinds {
        match self {
            Self::Buffered(side) => &side.kinds,
            Self::Stored(side) => &side.kinds,
        }
    }

    pub(super) fn count(&self) -> usize {
        match self {
            Self::Buffered(side) => side.rows(),
            Self::Stored(side) => side.count(),
        }
    }

    pub(super) fn rows(&self) -> Box<dyn Iterator<Item = u32> + '_> {
        match self {
            Self::Buffered(side) => Box::new(0..side.rows() as u32),
            Self::Stored(side) => Box::new(side.rows()),
        }
    }

    /// The columns at these positions, for as many of the first rows as make a batch. That is at least one.
    pub(super) fn gather_first(&self, positions: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Buffered(side) => side.gather(positions, &rows[..rows.len().min(side.batch_rows)]),
            Self::Stored(side) => side.gather_first(positions, rows),
        }
    }
}

/// Whether the distances between these two sides are just those between their positions.
pub(super) fn are_points(frame: &Frame, sides: [&Kinds; 2]) -> bool {
    let is_plain =
        |kinds: &&Kinds| !(kinds.has_shapes || kinds.lacks_z && frame.metric == Some(Metric::Space));
    !frame.tests_shapes() && sides.iter().all(is_plain)
}

impl Prepared {
    pub(super) fn new(
        join: &Join,
        probes: &Arc<Probes>,
        candidates: Vec<RecordBatch>,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let side = Side::new(join, CANDIDATES, candidates, probes.side.srid, workers)?;
        let are_points = are_points(&join.frame, [&probes.side.kinds, &side.kinds]);
        let extents = Arc::new(side.extents(workers)?);
        let half_widths = probes.half_widths();
        // Behind a filter, there is no telling how far a probe must look.
        let wanted =
            join.wanted.filter(|_| !join.is_filtered && (are_points || join.frame.relation.is_none()));
        let arrange = |points: &[Point], cloud: &dyn Cloud, workers| {
            let squared_radii = &probes.squared_radii[..];
            let precision = join.frame.precision;
            let goal = Goal { probes: points, wanted, squared_radii, half_widths: &half_widths, precision };
            match are_points {
                true => Searcher::new(cloud, &goal, join.strategy, workers),
                // A distance in space between shapes may be longer than any between their positions.
                false => {
                    Searcher::of_boxes(cloud, extents.clone(), join.frame.is_flat().then_some(&goal), workers)
                }
            }
        };
        let searchers = match groups(join, probes, &side, workers)? {
            None => vec![arrange(&probes.groups[0], &side, workers)?],
            Some(groups) => {
                let arranged = workers.map(probes.groups.iter().zip(groups).collect(), |(points, own)| {
                    match points.len() + own.len() > GROUP_WORTH_ALL_THREADS {
                        true => Ok(Err((points, own))),
                        false => arrange(points, &own, workers.alone()).map(Ok),
                    }
                })?;
                let arrange_large = |(points, own): (&Vec<Point>, Vec<Point>)| arrange(points, &own, workers);
                arranged.into_iter().map(|group| group.or_else(arrange_large)).collect::<Result<_>>()?
            }
        };
        let outlines = Outlines::new(extents.len());
        Ok(Self::of(probes, Candidates::Buffered(side), searchers, outlines))
    }

    pub(super) fn of(
        probes: &Arc<Probes>,
        candidates: Candidates,
        searchers: Vec<Searcher>,
        outlines: Outlines,
    ) -> Self {
        let next_probe = AtomicUsize::new(0);
        Self { probes: probes.clone(), candidates, searchers, outlines, next_probe, memory: None }
    }

    /// The held candidates that were not dropped.
    pub(super) fn kept(&self) -> usize {
        let Kinds { unplaced, remote, .. } = self.candidates.kinds();
        self.searchers.iter().map(Searcher::size).sum::<usize>() + unplaced.len() + remote.len()
    }
}

/// Splits the candidates by their keys, leaving out those whose key no probe has.
fn groups(
    join: &Join,
    probes: &Probes,
    candidates: &Side,
    workers: Workers<'_>,
) -> Result<Option<Vec<Vec<Point>>>> {
    let Some([_, candidate_keys]) = &join.groups else { return Ok(None) };
    let numbered = workers.map(candidates.batches.iter().collect(), |batch| {
        let keys = candidate_keys.of(&batch.into())?;
        Ok(keys.iter().map(|key| probes.numbers.get(key.data()).copied()).collect::<Vec<_>>())
    })?;
    let (mut groups, mut points) = (vec![Vec::new(); probes.groups.len()], Vec::new());
    for (numbers, &start) in numbered.iter().zip(&candidates.starts) {
        workers.cancel.check()?;
        candidates.read(start..start + numbers.len(), 1, &mut points);
        for point in points.drain(..) {
            if let Some(number) = numbers[point.row as usize - start] {
                groups[number as usize].push(point);
            }
        }
    }
    Ok(Some(groups))
}
