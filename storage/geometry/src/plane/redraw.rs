//! Ring orientation, and densifying a shape's edges.

use super::signed_area;
use crate::error::bail;
use crate::{Coord, Kind, Metric, Result, Shape};

const MAX_VERTICES: f64 = 32e6;

/// Visits each line and ring, and says of a ring whether it is a polygon's outer one.
fn each_line(shape: &mut Shape, change: &mut dyn FnMut(&mut Vec<Coord>, Option<bool>)) {
    match shape {
        Shape::Point(_) => {}
        Shape::Line(path) => change(path, None),
        Shape::Polygon(rings) => {
            rings.iter_mut().enumerate().for_each(|(at, ring)| change(ring, Some(at == 0)))
        }
        Shape::Parts(_, parts) => parts.iter_mut().for_each(|part| each_line(part, change)),
    }
}

/// Makes outer rings run one way and holes the other. Says whether they all did already.
pub fn orient(shape: &mut Shape, clockwise: bool) -> bool {
    let mut unchanged = true;
    each_line(shape, &mut |ring, is_outer| {
        if is_outer.is_some_and(|is_outer| (signed_area(ring) > 0.0) == (is_outer == clockwise)) {
            ring.reverse();
            unchanged = false;
        }
    });
    unchanged
}

/// Cuts each edge into as few equal pieces as leave none longer than `longest`.
pub fn segmentize(shape: &mut Shape, longest: f64) -> Result<()> {
    if longest.is_nan() || longest <= 0.0 {
        bail!(Argument, "a segment's greatest length must be more than zero");
    }
    let length = [Kind::LineString, Kind::Polygon].map(|kind| super::length(shape, kind, Metric::Plane));
    if !(0.0..=MAX_VERTICES).contains(&((length[0] + length[1]) / longest)) {
        bail!(Limit, "a geometry may be cut into at most {MAX_VERTICES} segments");
    }
    each_line(shape, &mut |path, ring| {
        let fewest = if ring.is_some() { 4 } else { 2 };
        let mut finer: Vec<_> = path.first().copied().into_iter().collect();
        for edge in path.windows(2) {
            let pieces = (Metric::Plane.between(edge[0], edge[1]) / longest).ceil();
            finer.extend((1..pieces as u32).map(|piece| edge[0].towards(edge[1], f64::from(piece) / pieces)));
            finer.push(edge[1]);
        }
        let mut distinct = finer.clone();
        distinct.dedup();
        *path = if distinct.len() < fewest { finer } else { distinct };
    });
    Ok(())
}
