//! Gathers one probe's nearest candidates, and says how far a search must still look.
//!
//! The query's own expression decides the answer, in its own type. Distances here are float8
//! approximations of it, so every bound is widened by more than the two can differ. That keeps ties,
//! and every near tie that the expression might rank the other way.

use std::collections::BinaryHeap;
use std::sync::Arc;

use seine_plan::Narrowing;

use super::bucket::LEAF_POINTS;
use super::point::{Extent, Point, Position, greatest, least, squared_distance};
use super::tree::Seeker;

/// On squared distances. Arithmetic in `real`, the coarsest type, errs by under a fifth of this.
const RELATIVE_SLACK: f64 = 5e-6;
/// Of a probe's largest coordinate. It covers the rounding of bigint and numeric coordinates to float8.
const POSITION_SLACK: f64 = 1e-12;
/// Of an angle. It covers computing that in `real`.
const ANGLE_SLACK: f64 = 1e-6;

/// What the query's types let a search assume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Precision {
    /// Squared distances that are this close may be equal to the query.
    pub(crate) resolution: f64,
    /// Candidates at one position, with coordinates smaller than this, can stand in for each other.
    /// Zero if the query tells them apart or wants them all.
    pub(crate) interchangeable_below: f64,
    /// The query's distances, as shares of the search's, differ by at most this factor. It is 1 but on a spheroid.
    pub(crate) distortion: f64,
    /// Distances that differ by this much may tie.
    pub(crate) step: f64,
    pub(crate) narrowing: Option<Narrowing>,
}

impl Precision {
    pub(crate) const PLAIN: Self = Self {
        resolution: 0.0,
        interchangeable_below: f64::INFINITY,
        distortion: 1.0,
        step: 0.0,
        narrowing: None,
    };

    /// What multiplies a squared distance from a position to widen it, and what is then added.
    #[inline]
    fn slack(&self, at: &Position) -> [f64; 2] {
        let factor = (1.0 + RELATIVE_SLACK) * self.distortion * self.distortion;
        [factor, (magnitude(at) * POSITION_SLACK).powi(2) + self.resolution]
    }

    /// A squared distance from a position that holds all that the query may find within this one.
    pub(crate) fn widened(&self, at: &Position, squared_distance: f64) -> f64 {
        let [factor, added] = self.slack(at);
        self.stretched(at, squared_distance * factor + added)
    }

    /// Allows for the step and the narrowing, which few queries have.
    #[inline]
    fn stretched(&self, at: &Position, squared_distance: f64) -> f64 {
        if self.step == 0.0 && self.narrowing.is_none() {
            return squared_distance;
        }
        let distance = squared_distance.sqrt() + self.step;
        // A cosine changes no faster than its angle.
        let least_cosine = self.narrowing.map_or(1.0, |Narrowing { axis, radians_per_unit }| {
            let angle = at[axis] * radians_per_unit;
            angle.cos().abs() - distance * radians_per_unit - angle.abs().max(1.0) * ANGLE_SLACK
        });
        if least_cosine > 0.0 { (distance / least_cosine).powi(2) } else { f64::INFINITY }
    }
}

/// Tells the rows that are in a stored index, but have been deleted.
pub(crate) type Deleted = Arc<dyn Fn(u32) -> bool + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neighbor {
    pub(crate) squared_distance: f64,
    pub(crate) row: u32,
}

pub(crate) struct Nearest {
    precision: Precision,
    pub(super) at: Position,
    /// No candidate at a greater squared distance matters.
    pub(crate) bound: f64,
    slack: [f64; 2],
    pub(crate) deleted: Option<Deleted>,
    wanted: Option<usize>,
    /// The bits of the `wanted` least squared distances, which order as the distances do.
    least: BinaryHeap<u64>,
    found: Vec<Neighbor>,
    /// Distances computed, over all probes.
    pub(crate) compared: u64,
    /// The most rounds that any probe took in a grid.
    pub(crate) rounds: usize,
}

impl Nearest {
    pub(crate) fn new(precision: Precision) -> Self {
        Self {
            precision,
            at: Position::default(),
            bound: 0.0,
            slack: [1.0, 0.0],
            deleted: None,
            wanted: None,
            least: BinaryHeap::new(),
            found: Vec::new(),
            compared: 0,
            rounds: 0,
        }
    }

    /// Begins a probe that wants this many candidates, or all, within a squared radius.
    pub(crate) fn start(&mut self, at: Position, wanted: Option<usize>, squared_radius: f64) {
        self.at = at;
        self.slack = self.precision.slack(&at);
        self.bound = self.widened(squared_radius);
        self.wanted = wanted;
        self.least.clear();
        self.found.clear();
    }

    #[inline]
    fn widened(&self, squared_distance: f64) -> f64 {
        self.precision.stretched(&self.at, squared_distance * self.slack[0] + self.slack[1])
    }

    #[inline]
    pub(super) fn compare(&mut self, candidates: &[Point]) {
        self.compared += candidates.len() as u64;
        let at = self.at;
        for candidate in candidates {
            let squared_distance = squared_distance(&at, &candidate.at);
            if squared_distance <= self.bound {
                self.keep(Neighbor { squared_distance, row: candidate.row });
            }
        }
    }

    /// For candidates that are all at one position.
    fn compare_copies(&mut self, copies: &[Point]) {
        let interchangeable = magnitude(&copies[0].at) < self.precision.interchangeable_below;
        let enough = self.wanted.filter(|_| interchangeable).unwrap_or(usize::MAX);
        let before = self.found.len();
        let mut rest = copies;
        // All of them are kept or none, but for those that have been deleted.
        while !rest.is_empty()
            && self.found.len() - before < enough
            && squared_distance(&self.at, &rest[0].at) <= self.bound
        {
            let (some, others) = rest.split_at(rest.len().min(enough));
            self.compare(some);
            rest = others;
        }
    }

    /// Takes a candidate that is within the bound.
    #[inline]
    pub(crate) fn keep(&mut self, neighbor: Neighbor) {
        if self.deleted.as_ref().is_some_and(|is_deleted| is_deleted(neighbor.row)) {
            return;
        }
        self.found.push(neighbor);
        let last = match self.wanted {
            None => return,
            Some(1) => neighbor.squared_distance,
            Some(wanted) => self.last_wanted(wanted, neighbor.squared_distance.to_bits()),
        };
        self.bound = least(self.bound, self.widened(last));
    }

    /// Notes a squared distance, and gives the `wanted`th least so far.
    fn last_wanted(&mut self, wanted: usize, bits: u64) -> f64 {
        if self.least.len() < wanted {
            self.least.push(bits);
        } else if let Some(mut last) = self.least.peek_mut().filter(|last| bits < **last) {
            *last = bits;
        }
        let last = self.least.peek().filter(|_| self.least.len() == wanted);
        last.map_or(f64::INFINITY, |&bits| f64::from_bits(bits))
    }

    /// Every candidate that may be among those wanted. With a count, the nearest come first.
    pub(crate) fn finish(&mut self) -> &[Neighbor] {
        if self.wanted.is_some() {
            let bound = self.bound;
            self.found.retain(|neighbor| neighbor.squared_distance <= bound);
            self.found.sort_unstable_by_key(|neighbor| (neighbor.squared_distance.to_bits(), neighbor.row));
        }
        &self.found
    }
}

impl Seeker for Nearest {
    #[inline]
    fn gap(&self, extent: &Extent) -> f64 {
        extent.squared_distance(&self.at)
    }

    #[inline]
    fn bound(&self) -> f64 {
        self.bound
    }

    #[inline]
    fn leaf(&mut self, points: &[Point]) {
        if points.len() > LEAF_POINTS { self.compare_copies(points) } else { self.compare(points) }
    }
}

fn magnitude([x, y, z]: &Position) -> f64 {
    greatest(greatest(x.abs(), y.abs()), z.abs())
}
