//! Keeps the candidates that no probe can reach from being read at all.
//!
//! A radius says how far a probe reaches. For the nearest, a *scout* first joins the probes with just
//! the blocks or leaves that are nearest to them: what it finds is at least as far as the true answer.

use std::sync::Arc;

use seine_tables::spatial::{Region, RegionFilter, RegionUse, pieces};
use seine_types::{Oid, Result};

use super::hold::SideBuffer;
use super::queue::{Partners, Probe, Probes};
use super::{CANDIDATES, Join, StartCandidates};
use crate::spatial::search::{Boxes, Extent, PROBES_PER_TASK, Workers};

/// Of many probes, this many are tried first, to see whether there is anything to gain.
const TRIED_PROBES: usize = 256;
/// There is not if they already touch this share of the pieces.
const MAX_TOUCHED_SHARE: f64 = 0.75;

/// A box around each probe that holds all the candidates it may need.
#[derive(Debug)]
pub(super) struct Reach(Boxes);

impl Region for Reach {
    fn touches(&self, extent: &Extent) -> bool {
        self.0.touches(extent)
    }
}

/// The pieces whose boxes say something of where their rows are.
pub(super) fn locating(pieces: &[Extent], workers: Workers<'_>) -> Result<Boxes> {
    Boxes::new(pieces.iter().filter(|extent| **extent != Extent::EVERYWHERE).copied().collect(), workers)
}

impl Reach {
    /// Of every `step`th probe: as far as its radius, or the nearest of `pieces` if that is nearer.
    /// `None` if there is no limit.
    pub(super) fn first(
        join: &Join,
        probes: &Probes,
        pieces: Option<&Boxes>,
        step: usize,
        workers: Workers<'_>,
    ) -> Result<Option<Self>> {
        Self::new(join, probes, step, workers, &|row, extent| {
            let gap =
                pieces.map_or(f64::INFINITY, |pieces| pieces.squared_gap(&join.frame.reach(extent, 0.0)));
            gap.min(probes.squared_radius(row))
        })
    }

    /// `bounds` are squared distances, by the probes' rows.
    pub(super) fn within(
        join: &Join,
        probes: &Probes,
        bounds: &[f64],
        workers: Workers<'_>,
    ) -> Result<Option<Self>> {
        Self::new(join, probes, 1, workers, &|row, _| bounds[row as usize])
    }

    fn new(
        join: &Join,
        probes: &Probes,
        step: usize,
        workers: Workers<'_>,
        bound: &(dyn Fn(u32, &Extent) -> f64 + Sync),
    ) -> Result<Option<Self>> {
        let reach = |&Probe { row, partners }: &Probe| match partners {
            Partners::None => Some(Extent::EMPTY),
            Partners::Any | Partners::All => None,
            Partners::Near { at, .. } => {
                let extent = probes.extent(row, at);
                Some(bound(row, &extent))
                    .filter(|bound| bound.is_finite())
                    .map(|bound| join.frame.reach(&extent, bound))
            }
        };
        let runs = workers.map(probes.queue.chunks(PROBES_PER_TASK * step).collect(), |run| {
            Ok(run.iter().step_by(step).map(reach).collect::<Option<Vec<_>>>())
        })?;
        let Some(runs) = runs.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        Ok(Some(Self(Boxes::new(runs.concat(), workers)?)))
    }

    fn is_narrow(&self, pieces: &[Extent]) -> bool {
        pieces.iter().filter(|piece| self.touches(piece)).count() as f64
            <= pieces.len() as f64 * MAX_TOUCHED_SHARE
    }
}

/// Candidates that come from the scan of one relation.
pub(super) struct Scanned {
    pub(super) relation: Oid,
    /// The positions of their coordinates among its columns.
    pub(super) columns: Vec<usize>,
}

impl Scanned {
    /// The region outside which the scan may skip everything, if there is a useful one.
    pub(super) fn reach(
        &self,
        join: &Arc<Join>,
        probes: &Arc<Probes>,
        start: StartCandidates<'_>,
    ) -> Result<Option<RegionFilter>> {
        let near = |reach: Reach| RegionFilter {
            columns: self.columns.clone(),
            srid: probes.side.srid,
            region: Arc::new(reach),
            purpose: RegionUse::Join,
        };
        let Some(first) = self.first_reach(join, probes)?.map(near) else { return Ok(None) };
        if !join.is_by_distance {
            return Ok(Some(first));
        }
        let mut input = start(Some(first), true)?;
        let mut held = SideBuffer::new(join, CANDIDATES, 1);
        while let Some(batch) = input.next().transpose()?
            && held.sift(join, probes, batch, join.workers())?
        {}
        Ok(Reach::within(join, probes, &held.thin(join, probes, join.workers())?, join.workers())?.map(near))
    }

    /// `None` if it would leave out too little.
    fn first_reach(&self, join: &Join, probes: &Probes) -> Result<Option<Reach>> {
        let context = &join.context;
        let workers = join.workers();
        let is_many = probes.queue.len() > PROBES_PER_TASK;
        if !join.is_by_distance && !is_many {
            return Reach::first(join, probes, None, 1, workers);
        }
        let sources = context.snapshot.sources(self.relation)?;
        let extents = pieces(&context.segments, &sources, &self.columns, probes.side.srid)?;
        let located = join.is_by_distance.then(|| locating(&extents, workers)).transpose()?;
        let narrow = |step| -> Result<Option<Reach>> {
            Ok(Reach::first(join, probes, located.as_ref(), step, workers)?
                .filter(|reach| reach.is_narrow(&extents)))
        };
        if is_many && narrow(probes.queue.len() / TRIED_PROBES)?.is_none() { Ok(None) } else { narrow(1) }
    }
}
