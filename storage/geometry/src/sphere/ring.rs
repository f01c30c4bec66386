//! Which side of a ring is its inside. The direction in which it runs plays no part.
//!
//! The inside is the side without a pole, as on a map, however wide that is. If there is a pole on
//! each side, it is the smaller one. A pole that the ring passes through is on neither side.
//!
//! Spatial indexes rely on this: a ring whose vertices lie in a cap of less than a hemisphere has its
//! inside in that cap. The rest of the globe is the larger side, and has a pole.

use std::f64::consts::{PI, TAU};

use super::arcs::vector;
use crate::Coord;
use crate::vector::{Vector, cross, dot, subtract};

/// The steradians inside a ring, which are positive if it runs anticlockwise around them.
fn signed_area(ring: &[Coord]) -> f64 {
    let mut turned = 0.0;
    let mut area = 0.0;
    for edge in ring.windows(2) {
        let degrees = edge[1].x - edge[0].x;
        let step = if degrees.abs() > 180.0 { degrees - 360f64.copysign(degrees) } else { degrees };
        let (sin, cos) = (step.to_radians() / 2.0).sin_cos();
        let [from, to] = [edge[0], edge[1]].map(|end| (end.y.to_radians() / 2.0).tan());
        // The spherical excess of the quadrilateral between the edge and the equator.
        area -= 2.0 * (sin * (from + to)).atan2(cos * (1.0 + from * to));
        turned += step;
    }
    if turned.abs() < 180.0 {
        return area;
    }
    let northern = area + TAU.copysign(turned);
    let [through_north, through_south] = [90.0, -90.0].map(|pole| ring.iter().any(|at| at.y == pole));
    let is_northern = if through_north == through_south { northern.abs() <= TAU } else { through_north };
    if is_northern { northern } else { northern - (2.0 * TAU).copysign(turned) }
}

/// As [`signed_area`], but 0 for a ring that is too narrow to hold nearly a hemisphere.
fn area_if_wide(ring: &[Coord]) -> f64 {
    let is_narrow = ring.iter().all(|at| (at.x - ring[0].x).abs() < 80.0);
    if is_narrow { 0.0 } else { signed_area(ring) }
}

/// Whether the inside is more than half of the globe.
pub(super) fn holds_larger_side(ring: &[Coord]) -> bool {
    area_if_wide(ring).abs() > TAU
}

/// Whether a point is inside a ring.
///
/// The triangles from the point's antipode to each arc add up to the side that the point is not on.
/// That is either the inside, or differs from it by the whole globe.
pub(super) fn encircles(ring: &[Coord], point: Vector) -> bool {
    let offsets: Vec<_> = ring.iter().map(|&at| subtract(vector(at), point)).collect();
    let half_area = |edge: &[Vector]| dot(point, cross(edge[1], edge[0])).atan2(dot(edge[0], edge[1]));
    (offsets.windows(2).map(half_area).sum::<f64>() - area_if_wide(ring) / 2.0).abs() > PI
}
