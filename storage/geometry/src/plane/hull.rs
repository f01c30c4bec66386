//! Convex hulls, by Andrew's monotone chain algorithm.

use super::edge::side;
use crate::error::bail;
use crate::{Coord, Result, Shape};

/// A polygon that runs clockwise from its lowest vertex, or a line or point if that is all there is.
pub fn convex_hull(shape: &Shape) -> Result<Shape> {
    if shape.is_empty() {
        return Ok(shape.clone());
    } else if !shape.is_finite() {
        bail!(Argument, "cannot find the hull of a geometry with a NaN or infinite coordinate");
    }
    let mut points = shape.coords();
    let first = points[0];
    points.sort_by(|a, b| (a.y + 0.0).total_cmp(&(b.y + 0.0)).then(a.x.total_cmp(&b.x)));
    points.dedup_by(|a, b| a.meets(*b));
    match points[..] {
        [only] => return Ok(Shape::Point(Some(only))),
        [a, b] => return Ok(Shape::Line(if a.meets(first) { vec![a, b] } else { vec![b, a] })),
        _ => {}
    }
    let mut ring = Vec::with_capacity(points.len() + 1);
    add_side(&mut ring, points.iter());
    ring.pop();
    add_side(&mut ring, points.iter().rev());
    Ok(if let [a, b, _] = ring[..] { Shape::Line(vec![a, b]) } else { Shape::Polygon(vec![ring]) })
}

fn add_side<'a>(ring: &mut Vec<Coord>, points: impl Iterator<Item = &'a Coord>) {
    let start = ring.len();
    for &point in points {
        while let [.., before, last] = ring[start..]
            && side(before.xy(), last.xy(), point.xy()) >= 0.0
        {
            ring.pop();
        }
        ring.push(point);
    }
}
