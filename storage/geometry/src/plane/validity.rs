//! Whether a shape is valid, and whether it is simple.

use std::collections::HashMap;

use geo::Validation;

use super::Prepared;
use super::arrangement::Arrangement;
use super::edge::{Edge, PointKey, key};
use crate::{Coord, Kind, Shape};

fn line(points: &[Coord]) -> geo::LineString {
    points.iter().map(|at| (at.x, at.y)).collect()
}

fn polygon(rings: &[Vec<Coord>]) -> geo::Polygon {
    let mut rings = rings.iter().map(|ring| line(ring));
    geo::Polygon::new(rings.next().unwrap_or_else(geo::LineString::empty), rings.collect())
}

/// Why a shape is not valid, if it is not.
pub fn invalidity(shape: &Shape) -> Option<String> {
    match shape {
        _ if !shape.is_finite() => Some("a coordinate is NaN or infinite".into()),
        Shape::Line(path) if !path.is_empty() && path.iter().all(|at| at.meets(path[0])) => {
            Some("a line has only one distinct point".into())
        }
        Shape::Parts(Kind::MultiLineString | Kind::Collection, parts) => parts.iter().find_map(invalidity),
        Shape::Parts(Kind::MultiPolygon, parts) => parts.iter().find_map(invalidity).or_else(|| {
            parts_overlap(shape).then(|| "a multipolygon's parts overlap or share an edge".into())
        }),
        _ if shape.dimension() < 2 => None,
        Shape::Polygon(rings) if rings.iter().any(|ring| ring.chunk_by(|a, b| a.meets(*b)).count() < 4) => {
            Some("a ring has fewer than three distinct points".into())
        }
        _ if !is_simple(shape) => Some("a ring crosses or touches itself".into()),
        Shape::Polygon(rings) if rings.len() > 1 => {
            polygon(rings).check_validation().err().map(|fault| fault.to_string())
        }
        _ => None,
    }
}

/// Whether any two parts of a multipolygon, each of which is valid, share more than single points. They do if
/// a piece of a ring has the area on both sides, or lies on another ring.
fn parts_overlap(multipolygon: &Shape) -> bool {
    if multipolygon.parts().len() < 2 {
        return false;
    }
    let arrangement = Arrangement::new([multipolygon, &Shape::empty(Kind::Collection)]);
    let mut rings: Vec<_> = arrangement.paths().iter().map(|ring| ring.vertices.as_slice()).collect();
    // The other rings show any overlap with the longest, unless it lies wholly in a part. One edge shows
    // that.
    if let Some(longest) = rings.iter_mut().max_by_key(|ring| ring.len()) {
        *longest = &longest[..2];
    }
    rings.into_iter().any(|ring| {
        let mut overlaps = false;
        arrangement.walk(ring, &mut |_, piece| {
            overlaps |= piece.is_some_and(|[own, _]| own.areas == [true; 2] || own.on_several_rings);
        });
        overlaps
    })
}

/// Whether no point repeats, no ring meets itself, and lines meet only where each one ends.
pub fn is_simple(shape: &Shape) -> bool {
    match shape {
        Shape::Parts(Kind::Collection | Kind::MultiPolygon, parts) => parts.iter().all(is_simple),
        Shape::Polygon(rings) => rings.iter().all(|ring| is_simple(&Shape::Line(ring.clone()))),
        _ => {
            let mut leaves = shape.parts().to_vec();
            for leaf in &mut leaves {
                if let Shape::Line(path) = leaf {
                    path.dedup_by(|a, b| a.meets(*b));
                }
            }
            paths_keep_apart(&Shape::Parts(Kind::Collection, leaves))
        }
    }
}

/// Each edge may meet only itself, its neighbours along its path, and the ends of other open lines.
fn paths_keep_apart(shape: &Shape) -> bool {
    let prepared = Prepared::of_shape(shape);
    let mut open_ends: HashMap<PointKey, usize> = HashMap::new();
    let mut simple = true;
    let is_open = |path: &[Coord]| !path[0].meets(path[path.len() - 1]);
    shape.each_path(&mut |_, path| {
        for end in [path[0], path[path.len() - 1]].into_iter().filter(|_| is_open(path)) {
            *open_ends.entry(key(end.xy())).or_default() += 1;
        }
    });
    shape.each_path(&mut |_, path| {
        for (at, vertex) in path.iter().enumerate() {
            let edge = Edge(vertex.xy(), path.get(at + 1).unwrap_or(vertex).xy());
            let mut holders = 0;
            let mut along = 0;
            prepared.each_edge_near(&edge.bounds(), &mut |other| {
                holders += usize::from(other.holds(edge.0));
                along += usize::from(other.holds(edge.0) && other.holds(edge.1));
                simple &= !edge.crosses(other);
            });
            let allowed = match path.len() {
                1 => 1,
                length if is_open(path) && (at == 0 || at == length - 1) => open_ends[&key(vertex.xy())],
                _ => 2,
            };
            simple &= holders <= allowed && (along == 1 || edge.0 == edge.1);
        }
    });
    simple
}
