//! Points and boxes.
//!
//! Everything is in three dimensions. A plane is a space whose third coordinate is zero: cells are
//! laid out from the data's extent, so they spend nothing on a flat axis.

use serde::{Deserialize, Serialize};

pub const AXES: usize = 3;

pub type Position = [f64; AXES];

#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub at: Position,
    pub row: u32,
}

#[inline]
pub fn squared_length([x, y, z]: Position) -> f64 {
    x * x + y * y + z * z
}

/// The minimum, or `b` if either is NaN. Unlike `f64::min`, this compiles to one instruction.
#[inline]
pub fn least(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

#[inline]
pub fn greatest(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// How far a value is outside an interval.
#[inline]
pub fn gap(value: f64, low: f64, high: f64) -> f64 {
    greatest(greatest(low - value, value - high), 0.0)
}

/// An axis-aligned bounding box, which includes its boundary.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub low: Position,
    pub high: Position,
}

/// An axis-aligned splitting plane. Points on it belong to the upper half.
#[derive(Clone, Copy, Debug)]
pub struct Plane {
    pub axis: usize,
    pub at: f64,
}

impl Extent {
    pub const EMPTY: Self = Self { low: [f64::INFINITY; AXES], high: [f64::NEG_INFINITY; AXES] };
    pub const EVERYWHERE: Self = Self { low: [f64::NEG_INFINITY; AXES], high: [f64::INFINITY; AXES] };

    #[inline]
    pub fn at(position: Position) -> Self {
        Self { low: position, high: position }
    }

    #[inline]
    pub fn of(points: &[Point]) -> Self {
        points.iter().fold(Self::EMPTY, |extent, point| extent.union(&Self::at(point.at)))
    }

    #[inline]
    pub fn union(&self, other: &Self) -> Self {
        let a = self;
        let b = other;
        Self {
            low: [least(a.low[0], b.low[0]), least(a.low[1], b.low[1]), least(a.low[2], b.low[2])],
            high: [
                greatest(a.high[0], b.high[0]),
                greatest(a.high[1], b.high[1]),
                greatest(a.high[2], b.high[2]),
            ],
        }
    }

    pub fn is_empty(&self) -> bool {
        (0..AXES).any(|axis| self.low[axis] > self.high[axis])
    }

    pub fn sides(&self) -> Position {
        std::array::from_fn(|axis| self.high[axis] - self.low[axis])
    }

    #[inline]
    pub fn center(&self) -> Position {
        let along = |axis: usize| self.low[axis] / 2.0 + self.high[axis] / 2.0;
        [along(0), along(1), along(2)]
    }

    /// Moves every face out by at least this much, whatever the rounding.
    pub fn expanded(&self, margin: f64) -> Self {
        Self {
            low: self.low.map(|low| (low - margin).next_down()),
            high: self.high.map(|high| (high + margin).next_up()),
        }
    }

    /// The same box, unbounded along the third axis.
    pub fn at_any_height(mut self) -> Self {
        self.low[2] = f64::NEG_INFINITY;
        self.high[2] = f64::INFINITY;
        self
    }

    /// Its projection on the plane z = 0.
    #[inline]
    pub fn flattened(mut self) -> Self {
        self.low[2] = 0.0;
        self.high[2] = 0.0;
        self
    }

    #[inline]
    pub fn contains(&self, at: &Position) -> bool {
        let within = |axis: usize| (self.low[axis] <= at[axis]) & (at[axis] <= self.high[axis]);
        within(0) & within(1) & within(2)
    }

    #[inline]
    pub fn touches(&self, other: &Self) -> bool {
        let along = |axis: usize| (self.low[axis] <= other.high[axis]) & (other.low[axis] <= self.high[axis]);
        along(0) & along(1) & along(2)
    }

    /// Never more than the squared distance to a point in the box, rounding included.
    #[inline]
    pub fn squared_distance(&self, at: &Position) -> f64 {
        let along = |axis: usize| gap(at[axis], self.low[axis], self.high[axis]);
        squared_length([along(0), along(1), along(2)])
    }

    /// A lower bound on the squared distance between points of two boxes.
    #[inline]
    pub fn squared_gap(&self, other: &Self) -> f64 {
        let along = |axis: usize| {
            greatest(greatest(self.low[axis] - other.high[axis], other.low[axis] - self.high[axis]), 0.0)
        };
        squared_length([along(0), along(1), along(2)])
    }

    /// The next split along the Morton curve that all segments share. Among the planes that cut this finite
    /// box, it is the one at a multiple of the greatest power of two.
    pub fn halving(&self) -> Option<Plane> {
        let planes = (0..AXES).rev().filter(|&axis| self.low[axis] < self.high[axis]).map(|axis| {
            let (power, at) = roundest(self.low[axis], self.high[axis]);
            (power, Plane { axis, at })
        });
        planes.max_by_key(|(power, _)| *power).map(|(_, plane)| plane)
    }
}

/// The number above `low` and not above `high` that is a multiple of the greatest power of two, and
/// a rank of that power.
fn roundest(low: f64, high: f64) -> (u64, f64) {
    const FRACTION_BITS: u64 = f64::MANTISSA_DIGITS as u64 - 1;
    let between = |low: u64, high: u64| {
        let cleared = u64::from((low ^ high).ilog2()).min(FRACTION_BITS);
        ((high >> FRACTION_BITS).max(1) + cleared, f64::from_bits(high >> cleared << cleared))
    };
    let low_bits = low.abs().to_bits();
    let high_bits = high.abs().to_bits();
    if low >= 0.0 {
        between(low_bits, high_bits)
    } else if high < 0.0 {
        let (power, magnitude) = between(high_bits - 1, low_bits - 1);
        (power, -magnitude)
    } else {
        (u64::MAX, 0.0)
    }
}
