//! The clouds that points are read from, and samples of them.

use std::ops::Range;

pub(crate) use seine_tables::spatial::{AXES, Extent, Point, Position};
pub(super) use seine_tables::spatial::{gap, greatest, least, squared_length};

/// The share of a sample, at each end of each axis, that may be far outliers.
const OUTLIER_SHARE: f64 = 0.01;

#[inline]
pub(super) fn squared_distance(a: &Position, b: &Position) -> f64 {
    squared_length([a[0] - b[0], a[1] - b[1], a[2] - b[2]])
}

/// A box around the bulk of a cloud, which its far outliers do not stretch. `sample` is not empty.
pub(super) fn bulk_of(sample: &[Point]) -> Extent {
    let mut bulk = Extent::of(sample);
    let outliers = (sample.len() as f64 * OUTLIER_SHARE) as usize;
    for axis in 0..AXES {
        let mut values: Vec<f64> = sample.iter().map(|point| point.at[axis]).collect();
        let low = *values.select_nth_unstable_by(outliers, f64::total_cmp).1;
        let high = *values.select_nth_unstable_by(sample.len() - 1 - outliers, f64::total_cmp).1;
        // The rest of the cloud reaches a little past any sample of it.
        let far = (high - low) / 4.0;
        let near = (high - low) / 64.0;
        bulk.low[axis] = greatest(bulk.low[axis] - near, low - far);
        bulk.high[axis] = least(bulk.high[axis] + near, high + far);
    }
    bulk
}

/// Points that can be read in any order, by many threads. Some of its slots may hold no point.
pub(crate) trait Cloud: Sync {
    fn slots(&self) -> usize;

    /// Adds the points in every `step`th of these slots.
    fn read(&self, slots: Range<usize>, step: usize, points: &mut Vec<Point>);
}

impl Cloud for Vec<Point> {
    fn slots(&self) -> usize {
        self.len()
    }

    fn read(&self, slots: Range<usize>, step: usize, points: &mut Vec<Point>) {
        points.extend(self[slots].iter().step_by(step));
    }
}

/// Evenly spaced points of a cloud.
pub(super) struct Sample {
    pub(super) points: Vec<Point>,
    /// How many of the cloud's points each one stands for.
    pub(super) weight: usize,
}

impl Sample {
    /// Reads about `size` slots. The step is odd, since generated data tends to have even periods.
    pub(super) fn of(cloud: &dyn Cloud, size: usize) -> Self {
        let weight = (cloud.slots() / size) | 1;
        let mut points = Vec::new();
        cloud.read(0..cloud.slots(), weight, &mut points);
        Self { points, weight }
    }
}
