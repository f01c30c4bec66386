//! Drops the candidates that no probe can want, before any effort goes into sorting them.
//!
//! A probe's nearest candidates are no farther than its nearest in a sample of them, so each probe
//! has a ball that holds all it needs. Space is cut into regions, small where the sample is dense,
//! and each ball marks those that it touches. The marks become one bit for each cell of a lattice,
//! which makes the test of a candidate a single lookup.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use seine_types::Result;

use super::lattice::{Cell, Lattice, MARGIN};
use super::nearest::Nearest;
use super::point::{AXES, Cloud, Extent, Point, Position, bulk_of};
use super::tree::Tree;
use super::workers::Workers;
use super::{Goal, PROBES_PER_TASK};

/// Two megabytes of bits, which stay in the processor's cache.
const MAX_LATTICE_CELLS: usize = 1 << 24;
/// A region with no more of the sample than this is kept or dropped whole.
const SAMPLED_PER_REGION: usize = 8;

/// The part of a cloud that the probes reach.
pub(super) struct Reached<'a> {
    cloud: &'a dyn Cloud,
    lattice: Lattice,
    marks: Vec<u64>,
}

impl<'a> Reached<'a> {
    /// `sample` is not empty, and `sampled` is its tree.
    pub(super) fn new(
        cloud: &'a dyn Cloud,
        sample: &[Point],
        sampled: &Tree,
        goal: &Goal<'_>,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let lattice = Lattice::with_cells(&bulk_of(sample), cloud.slots().min(MAX_LATTICE_CELLS));
        let mut cells: Vec<Cell> =
            sample.iter().map(|point| lattice.cell(&lattice.place(&point.at))).collect();
        let space = Region::new(&lattice, [0; AXES], lattice.last, &mut cells);
        workers.map(goal.probes.chunks(PROBES_PER_TASK).collect(), |probes| {
            let mut nearest = Nearest::new(goal.precision);
            for probe in probes {
                workers.cancel.check()?;
                nearest.start(probe.at, goal.wanted, goal.squared_radius(probe));
                if goal.wanted.is_some() {
                    sampled.search(&mut nearest);
                }
                let radius = (nearest.bound.sqrt() + goal.overhang(probe)) * lattice.cells_per_unit + MARGIN;
                space.mark(&lattice.place(&probe.at), radius * radius);
            }
            Ok(())
        })?;
        let mut reached = Self { cloud, lattice, marks: vec![0; lattice.cells().div_ceil(64) as usize] };
        reached.copy_marks(&space);
        Ok(reached)
    }

    fn copy_marks(&mut self, region: &Region) {
        if !region.marked.load(Relaxed) {
            return region
                .halves
                .iter()
                .flat_map(|halves| halves.iter())
                .for_each(|half| self.copy_marks(half));
        }
        let first = region.first;
        let last = region.last;
        for z in first[2]..=last[2] {
            for y in first[1]..=last[1] {
                let mut bit = self.bit([first[0], y, z]);
                let end = self.bit([last[0], y, z]) + 1;
                while bit < end {
                    let run = (64 - bit % 64).min(end - bit);
                    self.marks[bit / 64] |= (u64::MAX >> (64 - run)) << (bit % 64);
                    bit += run;
                }
            }
        }
    }

    #[inline]
    fn bit(&self, [x, y, z]: Cell) -> usize {
        let last = self.lattice.last;
        ((z * (last[1] + 1) + y) * (last[0] + 1) + x) as usize
    }

    #[inline]
    pub(super) fn holds(&self, point: &Point) -> bool {
        let bit = self.bit(self.lattice.cell(&self.lattice.place(&point.at)));
        self.marks[bit / 64] >> (bit % 64) & 1 == 1
    }
}

impl Cloud for Reached<'_> {
    fn slots(&self) -> usize {
        self.cloud.slots()
    }

    fn read(&self, slots: Range<usize>, step: usize, points: &mut Vec<Point>) {
        let mut kept = points.len();
        self.cloud.read(slots, step, points);
        // Two loops without branches: the processor cannot guess which points stay, and in the first
        // it can wait for many lookups at once.
        let stays: Vec<bool> = points[kept..].iter().map(|point| self.holds(point)).collect();
        for (next, stays) in (kept..).zip(stays) {
            points[kept] = points[next];
            kept += usize::from(stays);
        }
        points.truncate(kept);
    }
}

/// A block of cells.
struct Region {
    first: Cell,
    last: Cell,
    /// Measured in cells. The lattice's outer cells take all that lies beyond them, so have no end.
    bounds: Extent,
    halves: Option<Box<[Region; 2]>>,
    /// All of it is kept.
    marked: AtomicBool,
}

impl Region {
    fn new(lattice: &Lattice, first: Cell, last: Cell, sampled: &mut [Cell]) -> Self {
        let low = first.map(|cell| if cell == 0 { f64::NEG_INFINITY } else { cell.into() });
        let end = |axis: usize| match last[axis] == lattice.last[axis] {
            true => f64::INFINITY,
            false => f64::from(last[axis] + 1),
        };
        let halves = (sampled.len() > SAMPLED_PER_REGION && first != last).then(|| {
            let axis = (0..AXES).max_by_key(|&axis| last[axis] - first[axis]).unwrap_or(0);
            let mut low_last = last;
            let mut high_first = first;
            low_last[axis] = first[axis].midpoint(last[axis]);
            high_first[axis] = low_last[axis] + 1;
            let mut lower = 0;
            for next in 0..sampled.len() {
                sampled.swap(lower, next);
                lower += usize::from(sampled[lower][axis] <= low_last[axis]);
            }
            let (lower, higher) = sampled.split_at_mut(lower);
            Box::new([
                Self::new(lattice, first, low_last, lower),
                Self::new(lattice, high_first, last, higher),
            ])
        });
        let bounds = Extent { low, high: std::array::from_fn(end) };
        Self { first, last, bounds, halves, marked: AtomicBool::new(false) }
    }

    /// Marks what a ball touches, and tells whether the whole region is now marked.
    fn mark(&self, center: &Position, squared_radius: f64) -> bool {
        if self.marked.load(Relaxed) {
            return true;
        }
        if self.bounds.squared_distance(center) > squared_radius {
            return false;
        }
        let whole = match self.halves.as_deref() {
            Some([low, high]) => low.mark(center, squared_radius) & high.mark(center, squared_radius),
            None => true,
        };
        if whole {
            self.marked.store(true, Relaxed);
        }
        whole
    }
}
