//! Shapes with fewer vertices. A line or ring that collapses is left out, and a polygon with its outer ring.

use super::edge::{Edge, squared_distance};
use crate::{Coord, Shape};

fn thinned(shape: &Shape, thin: &dyn Fn(&[Coord]) -> Vec<Coord>) -> Shape {
    match shape {
        _ if shape.is_empty() => shape.clone(),
        Shape::Point(point) => Shape::Point(thin(point.as_slice()).pop()),
        Shape::Line(path) => Shape::Line(Some(thin(path)).filter(|path| path.len() > 1).unwrap_or_default()),
        Shape::Polygon(rings) => {
            let mut rings: Vec<_> = rings.iter().map(|ring| thin(ring)).collect();
            let has_outer = rings[0].len() >= 4;
            rings.retain(|ring| has_outer && ring.len() >= 4);
            Shape::Polygon(rings)
        }
        Shape::Parts(kind, parts) => {
            let parts = parts.iter().map(|part| thinned(part, thin));
            Shape::Parts(*kind, parts.filter(|part| !part.is_empty()).collect())
        }
    }
}

/// By Douglas and Peucker's method. `None` if nothing is left.
pub fn simplify(shape: &Shape, tolerance: f64) -> Option<Shape> {
    let simpler = thinned(shape, &|path| {
        if path.len() <= 2 {
            return path.to_vec();
        }
        let mut kept = vec![false; path.len()];
        let mut spans = vec![(0, path.len() - 1)];
        while let Some((first, last)) = spans.pop() {
            kept[first] = true;
            kept[last] = true;
            let chord = Edge(path[first].xy(), path[last].xy());
            let gaps = (first + 1..last)
                .map(|at| (squared_distance(chord.nearest(path[at].xy()), path[at].xy()), at));
            if let Some((gap, at)) = gaps.reduce(|a, b| if b.0 > a.0 { b } else { a })
                && gap > tolerance * tolerance
            {
                spans.extend([(first, at), (at, last)]);
            }
        }
        let mut path: Vec<_> = path.iter().zip(kept).filter_map(|(at, kept)| kept.then_some(*at)).collect();
        if path.len() == 2 && path[0].meets(path[1]) {
            path.clear();
        }
        path
    });
    (shape.is_empty() || !simpler.is_empty()).then_some(simpler)
}

/// A size of 0 leaves that axis as it is.
pub fn snap_to_grid(shape: &Shape, [width, height]: [f64; 2]) -> Shape {
    let snap =
        |value: f64, size: f64| if size > 0.0 { (value / size).round_ties_even() * size } else { value };
    thinned(shape, &|path| {
        let mut path: Vec<_> =
            path.iter().map(|at| Coord { x: snap(at.x, width), y: snap(at.y, height), z: at.z }).collect();
        path.dedup();
        path
    })
}
