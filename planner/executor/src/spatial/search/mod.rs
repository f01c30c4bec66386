//! Exact nearest-neighbour and radius searches over points and boxes. It knows no SQL and no Arrow.
//!
//! ```text
//! candidates -> sample -> drop those out of the probes' reach -> grid or tree, by cost
//! probes     -> sort along a curve ---------------------------> search, one probe at a time
//! ```
//!
//! Probes that follow each other on the curve visit the same candidates, which keeps those in the
//! processor's cache, and any run of them is a compact share for a thread.

mod boxes;
mod bucket;
mod cost;
mod curve;
mod grid;
mod lattice;
mod merged;
mod nearest;
mod point;
mod reach;
mod tree;
mod workers;

use std::sync::Arc;

use seine_types::Result;

pub(super) use boxes::Boxes;
pub(super) use merged::{Merged, Pinned};
pub(super) use nearest::{Deleted, Nearest, Neighbor, Precision};
pub(super) use point::{AXES, Cloud, Extent, Point, Position};
pub(super) use workers::Workers;

use cost::Survey;
use grid::Grid;
use point::{Sample, bulk_of};
use reach::Reached;
use tree::Tree;

pub(super) const PROBES_PER_TASK: usize = 4096;
const CANDIDATES_PER_SAMPLED: usize = 256;
const MIN_SAMPLE_SIZE: usize = 256;
/// Finding a probe's reach costs about as much as sorting this many candidates.
const CANDIDATES_WORTH_A_PROBE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strategy {
    Grid,
    Index,
}

/// The searches that will be made.
pub(super) struct Goal<'a> {
    pub(super) probes: &'a [Point],
    /// No probe will ask for more candidates than this.
    pub(super) wanted: Option<usize>,
    /// By the probes' rows. Empty if there is no limit.
    pub(super) squared_radii: &'a [f64],
    /// By the probes' rows, how far a shape extends from its centre. Empty if they are points.
    pub(super) half_widths: &'a [f64],
    pub(super) precision: Precision,
}

impl Goal<'_> {
    fn squared_radius(&self, probe: &Point) -> f64 {
        self.squared_radii.get(probe.row as usize).copied().unwrap_or(f64::INFINITY)
    }

    /// How much farther from a shape's centre its candidates may lie than a point's there. Its nearest
    /// may be a half width farther from it than from its centre, and lie beyond its other end.
    fn overhang(&self, probe: &Point) -> f64 {
        let half_width = self.half_widths.get(probe.row as usize).copied().unwrap_or(0.0);
        if self.wanted.is_some() { 2.0 * half_width } else { half_width }
    }

    fn is_worth_dropping(&self, candidates: usize) -> bool {
        let is_bounded = self.wanted.is_some() || !self.squared_radii.is_empty();
        is_bounded && candidates / CANDIDATES_WORTH_A_PROBE >= self.probes.len()
    }
}

/// Sorts probes along a curve. Those of a single task keep their order.
pub(super) fn in_curve_order(probes: Vec<Point>, workers: Workers<'_>) -> Result<Vec<Point>> {
    if probes.len() <= PROBES_PER_TASK {
        Ok(probes)
    } else {
        Ok(Tree::new(&probes, workers)?.runs().concat())
    }
}

/// The rows of a cloud's points along a curve, in compact runs of at most this many.
pub(super) fn compact_runs(cloud: &dyn Cloud, size: usize, workers: Workers<'_>) -> Result<Vec<Vec<u32>>> {
    let rows = |points: &[Point]| points.iter().map(|point| point.row).collect();
    Ok(Tree::new(cloud, workers)?.runs().into_iter().flat_map(|run| run.chunks(size)).map(rows).collect())
}

fn sample_of(candidates: &dyn Cloud) -> Sample {
    Sample::of(candidates, (candidates.slots() / CANDIDATES_PER_SAMPLED).max(MIN_SAMPLE_SIZE))
}

/// Candidates, arranged for the searches of one [`Goal`].
pub(super) struct Searcher(Arrangement);

enum Arrangement {
    Grid(Box<Grid>),
    Tree(Tree),
    Merged(Merged),
    Boxes(Boxes),
}

impl Searcher {
    /// Without a strategy, cost chooses.
    pub(super) fn new(
        candidates: &dyn Cloud,
        goal: &Goal<'_>,
        strategy: Option<Strategy>,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let slots = candidates.slots();
        let sample = sample_of(candidates);
        if sample.points.is_empty() || (slots <= MIN_SAMPLE_SIZE && strategy != Some(Strategy::Grid)) {
            return Ok(Self(Arrangement::Tree(Tree::new(candidates, workers)?)));
        }
        let sampled = Tree::new(&sample.points, workers)?;
        let reached = goal
            .is_worth_dropping(slots)
            .then(|| Reached::new(candidates, &sample.points, &sampled, goal, workers))
            .transpose()?;
        let cloud = reached.as_ref().map_or(candidates, |reached| reached);

        if strategy != Some(Strategy::Index) {
            let mut kept = sample.points.clone();
            kept.retain(|point| reached.as_ref().is_none_or(|reached| reached.holds(point)));
            let expected = kept.len() * sample.weight;
            let survey = Survey::new(&sampled, sample.weight, &kept);
            if strategy.is_some() || survey.favors_grid(goal, expected) {
                let bulk = bulk_of(&sample.points);
                let grid = Grid::new(cloud, &bulk, survey.cell_width(goal), expected, workers)?;
                return Ok(Self(Arrangement::Grid(Box::new(grid))));
            }
        }
        Ok(Self(Arrangement::Tree(Tree::new(cloud, workers)?)))
    }

    /// For a join in which either side has shapes. `extents` has the candidates' boxes by row, unless
    /// they are all points. Those are dropped if they are out of the reach of `goal`.
    pub(super) fn of_boxes(
        centers: &dyn Cloud,
        extents: Arc<Vec<Extent>>,
        goal: Option<&Goal<'_>>,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let goal = goal.filter(|goal| extents.is_empty() && goal.is_worth_dropping(centers.slots()));
        let mut reached = None;
        if let Some(goal) = goal
            && let sample = sample_of(centers).points
            && !sample.is_empty()
        {
            reached = Some(Reached::new(centers, &sample, &Tree::new(&sample, workers)?, goal, workers)?);
        }
        let cloud = reached.as_ref().map_or(centers, |reached| reached);
        Ok(Self(Arrangement::Boxes(Boxes::around(cloud, extents, workers)?)))
    }

    pub(super) fn of_stored(merged: Merged) -> Self {
        Self(Arrangement::Merged(merged))
    }

    /// If it has them, the caller searches these, and measures the shapes in them.
    pub(super) fn boxes(&self) -> Option<&Boxes> {
        match &self.0 {
            Arrangement::Boxes(boxes) => Some(boxes),
            _ => None,
        }
    }

    /// `None` for the index strategy.
    pub(super) fn cell_width(&self) -> Option<f64> {
        match &self.0 {
            Arrangement::Grid(grid) => Some(grid.cell_width()),
            _ => None,
        }
    }

    /// The candidates that were not dropped. A stored index counts its own, as they are searched.
    pub(super) fn size(&self) -> usize {
        match &self.0 {
            Arrangement::Grid(grid) => grid.size(),
            Arrangement::Tree(tree) => tree.size(),
            Arrangement::Merged(_) => 0,
            Arrangement::Boxes(boxes) => boxes.size(),
        }
    }

    /// Runs the search that `nearest` has started.
    pub(super) fn search(&self, nearest: &mut Nearest, pinned: &mut Pinned) -> Result<()> {
        match &self.0 {
            Arrangement::Grid(grid) => grid.search(nearest),
            Arrangement::Tree(tree) | Arrangement::Boxes(Boxes { tree, .. }) => tree.search(nearest),
            Arrangement::Merged(merged) => merged.search(nearest, pinned)?,
        }
        Ok(())
    }
}
