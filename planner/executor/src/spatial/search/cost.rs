//! Sizes the grid's cells from a sample, and guesses which strategy will be faster.
//!
//! These choices bear on speed only.

use super::Goal;
use super::grid::CROWDED_CELL_POINTS;
use super::nearest::{Nearest, Precision};
use super::point::{AXES, Point, Position};
use super::tree::Tree;

/// How many candidates, and how many probes, have their surroundings measured.
const PIVOTS: usize = 96;
/// Density is measured out to these two neighbors in the sample.
const NEAR: usize = 6;
const FAR: usize = 24;
/// What a cell holds where the cloud has its median density.
const POINTS_PER_CELL: f64 = 8.0;
/// A cube holds about as much as a ball whose radius is this much less than its width.
const WIDTH_PER_RADIUS: f64 = 1.65;

// Nanoseconds, measured on clouds of millions of points.
const TREE_PER_CANDIDATE: f64 = 60.0;
const TREE_PER_PROBE_AND_LEVEL: f64 = 28.0;
const GRID_PER_CANDIDATE: f64 = 52.0;
const GRID_PER_CROWDED_CANDIDATE: f64 = 90.0;
const GRID_PER_PROBE: f64 = 350.0;
const GRID_PER_LATER_ROUND: f64 = 1200.0;

/// What a sample tells of the candidates.
pub(super) struct Survey<'a> {
    sampled: &'a Tree,
    weight: f64,
    /// 1 for points along lines, 2 for points on surfaces, 3 for points that fill space.
    dimension: f64,
    /// For each pivot, the radius of a ball that holds `NEAR` of the sample.
    radii: Vec<f64>,
}

impl<'a> Survey<'a> {
    /// `kept` are the points of the sample `sampled` that are within the probes' reach.
    pub(super) fn new(sampled: &'a Tree, weight: usize, kept: &[Point]) -> Self {
        let radii =
            |count| pivots(kept).map(|pivot| radius(sampled, pivot.at, count + 1)).collect::<Vec<_>>();
        let near = radii(NEAR);
        let far = radii(FAR);
        let growth = median(far.iter().zip(&near).map(|(far, near)| far / near)).unwrap_or(1.0);
        let dimension = ((FAR as f64 / NEAR as f64).ln() / growth.ln()).clamp(1.0, AXES as f64);
        Self { sampled, weight: weight as f64, dimension, radii: near }
    }

    /// Scales a radius that holds `NEAR` of the sample to one that holds this many candidates.
    fn holding(&self, radius: f64, candidates: f64) -> f64 {
        radius * (candidates / (NEAR as f64 * self.weight)).powf(self.dimension.recip())
    }

    /// Infinite if the sample shows no density, which makes the grid a single cell.
    pub(super) fn cell_width(&self, goal: &Goal<'_>) -> f64 {
        let points =
            (goal.wanted.unwrap_or(0) as f64).clamp(POINTS_PER_CELL, CROWDED_CELL_POINTS as f64 / 4.0);
        median(self.radii.iter().copied())
            .map_or(f64::INFINITY, |radius| self.holding(radius, points) * WIDTH_PER_RADIUS)
    }

    /// The grid wins where density is even and the probes lie among the candidates.
    pub(super) fn favors_grid(&self, goal: &Goal<'_>, candidates: usize) -> bool {
        let width = self.cell_width(goal);
        let is_crowded =
            |radius: &&f64| self.holding(**radius, CROWDED_CELL_POINTS as f64) * WIDTH_PER_RADIUS < width;
        let crowded = self.radii.iter().filter(is_crowded).count() as f64 / self.radii.len().max(1) as f64;

        let later_rounds = |probe: &Point| {
            let reach = goal.wanted.map_or(f64::INFINITY, |wanted| self.distance_to(probe.at, wanted));
            (reach.min(goal.squared_radius(probe).sqrt()) / width).log(4.0).ceil().max(0.0)
        };
        let later_rounds =
            pivots(goal.probes).map(later_rounds).sum::<f64>() / pivots(goal.probes).count() as f64;

        let candidates = candidates as f64;
        let probes = goal.probes.len() as f64;
        let tree = candidates * TREE_PER_CANDIDATE + probes * candidates.log2() * TREE_PER_PROBE_AND_LEVEL;
        let grid = candidates * (GRID_PER_CANDIDATE + crowded * GRID_PER_CROWDED_CANDIDATE)
            + probes * (GRID_PER_PROBE + later_rounds * GRID_PER_LATER_ROUND);
        width.is_finite() && grid < tree
    }

    /// A guess at the distance from a probe to the last candidate that it wants.
    fn distance_to(&self, at: Position, wanted: usize) -> f64 {
        let [first, near, far] = [1, NEAR, FAR].map(|count| radius(self.sampled, at, count));
        // Seen from outside, a cloud's points are all about equally far, and a sample's are no farther.
        let is_outside = far < near * (FAR as f64 / NEAR as f64).powf(0.5 / AXES as f64);
        if is_outside { first } else { self.holding(near, wanted as f64) }
    }
}

fn pivots(points: &[Point]) -> impl Iterator<Item = &Point> {
    points.iter().step_by(points.len() / PIVOTS + 1)
}

/// The distance to the `count`th nearest point.
fn radius(tree: &Tree, at: Position, count: usize) -> f64 {
    let mut nearest = Nearest::new(Precision::PLAIN);
    nearest.start(at, Some(count), f64::INFINITY);
    tree.search(&mut nearest);
    nearest.finish().get(count - 1).map_or(f64::INFINITY, |last| last.squared_distance.sqrt())
}

/// Leaves out the zeros of heaps of identical points, and the infinities of too small a sample.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.filter(|value| value.is_normal()).collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
