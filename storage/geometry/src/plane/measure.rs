//! Areas, lengths, centroids and boundaries.

use std::f64::consts::TAU;

use super::edge::{Xy, squared_distance};
use crate::error::bail;
use crate::shape::ends;
use crate::{Coord, Kind, Metric, Prepared, Result, Shape, Stored};

/// The shoelace formula, positive if the ring runs anticlockwise. It measures from the first point, to keep
/// the products small.
pub(crate) fn signed_area(ring: &[Coord]) -> f64 {
    let term = |points: &[Coord]| (points[1].x - ring[0].x) * (points[2].y - points[0].y);
    ring.windows(3).map(term).fold(0.0, |sum, term| sum + term) / 2.0
}

pub fn area(shape: &Shape) -> f64 {
    let mut total = 0.0;
    shape.each_leaf(&mut |leaf| {
        if let Shape::Polygon(rings) = leaf {
            let holes = rings[1..].iter();
            total += holes.fold(signed_area(&rings[0]).abs(), |rest, hole| rest - signed_area(hole).abs());
        }
    });
    total
}

/// The length of the lines, or with `Kind::Polygon`, of the rings.
pub fn length(shape: &Shape, of: Kind, metric: Metric) -> f64 {
    let mut total = 0.0;
    shape.each_path(&mut |kind, path| {
        if kind == of {
            total += path.windows(2).fold(0.0, |sum, edge| sum + metric.between(edge[0], edge[1]));
        }
    });
    total
}

/// As [`length`], and quicker for a line.
#[inline]
pub fn stored_length(shape: Stored<'_>, of: Kind, metric: Metric) -> Result<f64> {
    match shape.line().zip(shape.line()).filter(|_| of == Kind::LineString) {
        Some((starts, ends)) => {
            Ok(starts.zip(ends.skip(1)).fold(0.0, |sum, (a, b)| sum + metric.between(a, b)))
        }
        None => Ok(length(&shape.decode()?.shape, of, metric)),
    }
}

/// The distance between the farthest points of two shapes, which are corners of their hulls.
pub fn max_distance(a: &Shape, b: &Shape) -> Result<Option<f64>> {
    let first = super::convex_hull(a)?.coords();
    let second = super::convex_hull(b)?.coords();
    let gaps = first.iter().flat_map(|a| second.iter().map(move |b| squared_distance(a.xy(), b.xy())));
    Ok(gaps.reduce(f64::max).map(f64::sqrt))
}

/// The farthest that a vertex of either shape is from the other's edges.
pub fn hausdorff_distance(a: &Shape, b: &Shape) -> Option<f64> {
    let farthest = |from: &Shape, to: &Shape| {
        let edges = Prepared::of_shape(to);
        from.coords().into_iter().map(|at| edges.distance_to_edges(at.xy())).reduce(f64::max)
    };
    Some(farthest(a, b)?.max(farthest(b, a)?))
}

/// Radians clockwise from north; `None` between a point and itself.
pub fn azimuth(from: Coord, to: Coord) -> Option<f64> {
    (from.xy() != to.xy()).then(|| (TAU + (to.x - from.x).atan2(to.y - from.y)) % TAU)
}

pub fn is_closed(shape: &Shape, has_z: bool) -> bool {
    let mut closed = !shape.is_empty();
    shape.each_path(&mut |_, path| {
        closed &= ends(path).is_some_and(|(first, last)| first.meets(last) && (!has_z || first.z == last.z));
    });
    closed
}

#[derive(Clone, Copy, Default)]
struct Mass {
    weight: f64,
    moment: Xy,
}

impl Mass {
    fn add(&mut self, weight: f64, [x, y]: Xy) {
        self.weight += weight;
        self.moment = [self.moment[0] + weight * x, self.moment[1] + weight * y];
    }

    fn centre(self, scale: f64) -> Option<Coord> {
        (self.weight != 0.0).then(|| self.moment.map(|moment| moment / scale / self.weight).into())
    }
}

/// The centre of mass of the parts of the highest dimension that have any.
pub fn centroid(shape: &Shape) -> Option<Coord> {
    let [mut points, mut lines, mut areas] = [Mass::default(); 3];
    shape.each_leaf(&mut |leaf| {
        let mut base = None;
        leaf.each_path(&mut |kind, path| {
            let sign = if base.is_none() { 1.0 } else { -1.0 };
            let apex = *base.get_or_insert(path[0]);
            let sign = sign * signed_area(path).signum();
            points.add(1.0, path[0].xy());
            for (a, b) in path.iter().zip(&path[1..]) {
                lines.add(squared_distance(a.xy(), b.xy()).sqrt(), [a.x + b.x, a.y + b.y]);
                if kind == Kind::Polygon {
                    let doubled = (a.x - apex.x) * (b.y - apex.y) - (b.x - apex.x) * (a.y - apex.y);
                    areas.add(sign * doubled, [apex.x + a.x + b.x, apex.y + a.y + b.y]);
                }
            }
        });
    });
    areas.centre(3.0).or(lines.centre(2.0)).or(points.centre(1.0))
}

/// A point that is surely on the shape, near its middle.
pub fn point_on_surface(shape: &Shape) -> Result<Option<Coord>> {
    if !shape.is_finite() {
        bail!(Argument, "cannot find a point on a geometry with a NaN or infinite coordinate");
    }
    let highest = shape.leaves().into_iter().map(Shape::dimension).max();
    let leaves = shape.leaves().into_iter().filter(|leaf| Some(leaf.dimension()) == highest);
    let shape = Shape::Parts(Kind::Collection, leaves.cloned().collect());
    if highest != Some(2) {
        return Ok(centroid(&shape).and_then(|middle| vertex_nearest(&shape, middle)));
    }
    let widest = shape.parts().iter().filter_map(widest_section).reduce(|a, b| if b.0 > a.0 { b } else { a });
    Ok(widest.map(|(_, middle)| middle).or_else(|| shape.coords().first().copied()))
}

/// A line's inner vertices are preferred to its ends.
fn vertex_nearest(shape: &Shape, middle: Coord) -> Option<Coord> {
    let mut inner = Vec::new();
    shape.each_path(&mut |_, path| inner.extend_from_slice(path.get(1..path.len() - 1).unwrap_or_default()));
    let gap = |vertex: &Coord| squared_distance(vertex.xy(), middle.xy()).sqrt();
    if inner.is_empty() { shape.coords() } else { inner }.into_iter().min_by(|a, b| gap(a).total_cmp(&gap(b)))
}

/// The width and middle of a polygon's widest stretch along a level that passes between its vertices.
fn widest_section(polygon: &Shape) -> Option<(f64, Coord)> {
    let bounds = polygon.bounds();
    let vertices = polygon.coords();
    let half = (bounds.min[1] + bounds.max[1]) / 2.0;
    let below = vertices.iter().map(|at| at.y).filter(|&y| y <= half).fold(bounds.min[1], f64::max);
    let above = vertices.iter().map(|at| at.y).filter(|&y| y > half).fold(bounds.max[1], f64::min);
    let level = (below + above) / 2.0;
    let mut crossings = Vec::new();
    polygon.each_path(&mut |_, ring| {
        let crossing = ring.windows(2).filter(|edge| (edge[0].y > level) != (edge[1].y > level));
        crossings.extend(crossing.map(|e| e[0].towards(e[1], (level - e[0].y) / (e[1].y - e[0].y)).x));
    });
    crossings.sort_by(f64::total_cmp);
    let sections = crossings
        .as_chunks()
        .0
        .iter()
        .map(|&[west, east]| (east - west, Coord::flat((west + east) / 2.0, level)));
    sections.reduce(|a, b| if b.0 > a.0 { b } else { a })
}

/// A polygon's rings, or the places where an odd number of lines end.
pub fn boundary(shape: &Shape) -> Shape {
    let mut parts = Vec::new();
    match (shape.kind(), shape.dimension()) {
        (kind, _) if kind == Kind::Collection || kind == Kind::MultiPolygon && shape.is_empty() => {
            let boundaries: Vec<_> = shape.parts().iter().map(boundary).collect();
            let leaves = boundaries.iter().flat_map(Shape::leaves).cloned();
            return Shape::gathered(leaves.collect(), Kind::Collection);
        }
        (kind, 0) => return Shape::empty(kind),
        (_, 1) => shape.each_path(&mut |_, path| {
            for end in [path[0], path[path.len() - 1]].map(|end| Shape::Point(Some(end))) {
                match parts.iter().position(|part| *part == end) {
                    Some(at) => drop(parts.swap_remove(at)),
                    None => parts.push(end),
                }
            }
        }),
        _ => shape.each_path(&mut |_, ring| parts.push(Shape::Line(ring.to_vec()))),
    }
    Shape::gathered(parts, if shape.dimension() == 1 { Kind::MultiPoint } else { Kind::MultiLineString })
}
