//! Exact answers about edges with finite coordinates: on which side a point lies, which of two
//! crossings comes first, and where a crossing is.
//!
//! These are filtered predicates: floating point decides when its error bound allows, and big integers
//! decide otherwise.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{Float, Signed, ToPrimitive};

use super::edge::{Edge, Xy, side};

/// Products of such coordinates and of their differences neither overflow nor underflow.
fn is_moderate(value: f64) -> bool {
    value == 0.0 || (1e-100..1e100).contains(&value.abs())
}

/// Points whose coordinates are integers, in units of two to the power `exponent`.
struct Scaled<const N: usize> {
    points: [[BigInt; 2]; N],
    exponent: i16,
}

impl<const N: usize> Scaled<N> {
    fn new(points: [Xy; N]) -> Self {
        let nonzero = points.iter().flatten().filter(|value| **value != 0.0);
        let exponent = nonzero.map(|value| value.integer_decode().1).min().unwrap_or(0);
        let integer = |value: f64| {
            let (mantissa, own_exponent, sign) = value.integer_decode();
            BigInt::from(mantissa as i64 * i64::from(sign)) << (own_exponent - exponent).max(0)
        };
        Self { points: points.map(|point| point.map(integer)), exponent }
    }
}

/// Twice the signed area of a triangle.
fn determinant(a: &[BigInt; 2], b: &[BigInt; 2], c: &[BigInt; 2]) -> BigInt {
    (&b[0] - &a[0]) * (&c[1] - &a[1]) - (&b[1] - &a[1]) * (&c[0] - &a[0])
}

/// `Greater` if a point is left of an edge's line, `Less` if it is right of it, and `Equal` if on it.
#[inline]
pub(super) fn orientation(Edge(from, to): Edge, point: Xy) -> Ordering {
    let area = side(from, to, point);
    if (1e-250..f64::INFINITY).contains(&area.abs()) {
        return area.total_cmp(&0.0);
    }
    if area == 0.0 && [from, to, point].as_flattened().iter().all(|&value| is_moderate(value)) {
        return Ordering::Equal;
    }
    let [from, to, point] = &Scaled::new([from, to, point]).points;
    determinant(from, to, point).cmp(&BigInt::ZERO)
}

/// The point at which one edge passes through another, away from the ends of both.
#[derive(Clone, Copy, Debug)]
pub(super) struct Crossing {
    along: Edge,
    across: Edge,
    /// About how far along the first edge it lies, from 0 to 1.
    fraction: f64,
    /// The most by which `fraction` is wrong.
    error: f64,
}

impl Crossing {
    pub(super) fn new(along: Edge, across: Edge) -> Self {
        let Edge(from, to) = across;
        let mut magnitude = f64::MIN_POSITIVE / f64::EPSILON;
        let [before, after] = [along.0, along.1].map(|end| {
            let left = (to[0] - from[0]) * (end[1] - from[1]);
            let right = (to[1] - from[1]) * (end[0] - from[0]);
            magnitude += left.abs() + right.abs();
            (left - right).abs()
        });
        let span = before + after;
        Self { along, across, fraction: before / span, error: 8.0 * f64::EPSILON * (magnitude / span) }
    }

    /// Whether it comes before or after a point of the first edge.
    pub(super) fn compare_to_point(&self, point: Xy) -> Ordering {
        match orientation(self.across, point) {
            Ordering::Equal => Ordering::Equal,
            side if side == orientation(self.across, self.along.0) => Ordering::Greater,
            _ => Ordering::Less,
        }
    }

    /// Whether it comes before or after another crossing along the same edge.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        if (self.fraction - other.fraction).abs() > self.error + other.error {
            return self.fraction.total_cmp(&other.fraction);
        }
        let points =
            [self.along.0, self.along.1, self.across.0, self.across.1, other.across.0, other.across.1];
        let [start, end, a, b, c, d] = &Scaled::new(points).points;
        let own = determinant(a, b, start) * determinant(c, d, end);
        let others = determinant(c, d, start) * determinant(a, b, end);
        own.abs().cmp(&others.abs())
    }

    /// The nearest floats. So all the edges through one point agree on where it is.
    pub(super) fn point(&self) -> Xy {
        let Scaled { points, exponent } =
            Scaled::new([self.along.0, self.along.1, self.across.0, self.across.1]);
        let [start, end, from, to] = &points;
        let before = determinant(from, to, start).abs();
        let after = determinant(from, to, end).abs();
        [0, 1].map(|axis| {
            let numerator = (&start[axis] * &after + &end[axis] * &before) << exponent.max(0);
            let denominator = (&before + &after) << (-exponent).max(0);
            BigRational::new_raw(numerator, denominator).to_f64().unwrap_or(f64::NAN)
        })
    }
}
