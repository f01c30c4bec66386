//! Distances between shapes in three dimensions, where a polygon is a flat face.
//!
//! Two shapes are nearest between two edges, or between a face and an edge's end, unless an edge
//! passes through a face. Every pair is tried.

use crate::vector::{Vector, add_scaled, cross, distance_between, dot, normalize, subtract};
use crate::{Coord, Prepared, Shape};

/// Every edge; a point is one whose ends are the same.
pub(crate) fn edges(shape: &Shape) -> Vec<[Coord; 2]> {
    let mut edges = Vec::new();
    shape.each_path(&mut |_, path| match path {
        [only] => edges.push([*only; 2]),
        _ => edges.extend(path.windows(2).map(|edge| [edge[0], edge[1]])),
    });
    edges
}

/// Infinite if a shape is empty.
pub(crate) fn distance(a: &Shape, b: &Shape) -> f64 {
    let vectors = |shape| edges(shape).into_iter().map(|edge| edge.map(Coord::xyz)).collect::<Vec<_>>();
    let first = vectors(a);
    let second = vectors(b);
    let pairs = first.iter().flat_map(|&a| second.iter().map(move |&b| between_edges(a, b)));
    let mut least = pairs.fold(f64::INFINITY, f64::min);
    for (shape, edges) in [(a, &second), (b, &first)] {
        for face in shape.leaves().into_iter().filter_map(Face::new) {
            least = edges.iter().map(|&edge| face.distance(edge)).fold(least, f64::min);
        }
    }
    least
}

fn to_edge(point: Vector, [from, to]: [Vector; 2]) -> f64 {
    let step = subtract(to, from);
    match dot(subtract(point, from), step) / dot(step, step) {
        1.0.. => distance_between(point, to),
        fraction if fraction > 0.0 => distance_between(point, add_scaled(from, fraction, step)),
        _ => distance_between(point, from),
    }
}

fn between_edges(a: [Vector; 2], b: [Vector; 2]) -> f64 {
    let u = subtract(a[1], a[0]);
    let v = subtract(b[1], b[0]);
    let offset = subtract(b[0], a[0]);
    let normal = cross(u, v);
    let [s, t] = [v, u].map(|other| dot(cross(offset, other), normal) / dot(normal, normal));
    let at_ends = to_edge(a[0], b).min(to_edge(a[1], b)).min(to_edge(b[0], a)).min(to_edge(b[1], a));
    if (0.0..=1.0).contains(&s) && (0.0..=1.0).contains(&t) {
        return at_ends.min(distance_between(add_scaled(a[0], s, u), add_scaled(b[0], t, v)));
    }
    at_ends
}

struct Face {
    origin: Vector,
    normal: Vector,
    /// The two axes along which the face is widest, and its shadow on them.
    axes: [usize; 2],
    shadow: Prepared,
}

impl Face {
    fn new(leaf: &Shape) -> Option<Self> {
        let Shape::Polygon(rings) = leaf else { return None };
        let origin = rings[0][0].xyz();
        let fans = rings[0]
            .windows(2)
            .map(|edge| cross(subtract(edge[0].xyz(), origin), subtract(edge[1].xyz(), origin)));
        let normal = normalize(fans.fold([0.0; 3], |sum, fan| add_scaled(sum, 1.0, fan)))?;
        let upright = (0..3).max_by(|&a, &b| normal[a].abs().total_cmp(&normal[b].abs()))?;
        let axes = [(upright + 1) % 3, (upright + 2) % 3];
        let mut shadow = leaf.clone();
        shadow.move_coords(&mut |at| axes.map(|axis| at.xyz()[axis]).into());
        Some(Self { origin, normal, axes, shadow: Prepared::of_shape(&shadow) })
    }

    /// Infinite unless the edge pierces the face or has an end straight above it.
    fn distance(&self, edge: [Vector; 2]) -> f64 {
        let holds = |point: Vector| self.shadow.covers_point(self.axes.map(|axis| point[axis]));
        let heights = edge.map(|end| dot(subtract(end, self.origin), self.normal));
        let fraction = heights[0] / (heights[0] - heights[1]);
        if (0.0..=1.0).contains(&fraction) && holds(add_scaled(edge[0], fraction, subtract(edge[1], edge[0])))
        {
            return 0.0;
        }
        let above = (0..2).filter(|&end| holds(add_scaled(edge[end], -heights[end], self.normal)));
        above.map(|end| heights[end].abs()).fold(f64::INFINITY, f64::min)
    }
}
