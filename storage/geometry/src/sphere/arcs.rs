//! Where shapes on the sphere lie in relation to each other.
//!
//! Between two large shapes, an R-tree of one shape's arcs gives the candidates for each arc of the other.

use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{RTree, RTreeObject};

use super::ring::encircles;
use super::{RADIUS_METRES, unit_vector};
use crate::bounds::{single_above, single_below};
use crate::error::bail;
use crate::space::edges;
use crate::vector::{Vector, add_scaled, cross, distance_between, dot, normalize, subtract};
use crate::{Coord, Metric, Result, Shape, Stored, same_srid};

/// Shapes that are nearer than this touch, as in PostGIS.
const TOUCHING_METRES: f64 = 1e-5;
const ANTIPODAL_RADIANS: f64 = 1e-14;
/// Unless both shapes have this many arcs, trying every pair is cheaper than building a tree.
const MIN_INDEXED_ARCS: usize = 16;
/// Widens an arc's box, in radii of the globe, by far more than any rounding error.
const BOX_MARGIN: f64 = 1e-12;

pub(super) fn vector(at: Coord) -> Vector {
    unit_vector(at.x, at.y)
}

pub(super) fn place([x, y, z]: Vector) -> Coord {
    Coord::flat(y.atan2(x).to_degrees(), z.atan2(x.hypot(y)).to_degrees())
}

struct Arc {
    ends: [Coord; 2],
    vectors: [Vector; 2],
    /// Of its great circle; `None` for a point.
    pole: Option<Vector>,
}

impl Arc {
    fn all(shape: &Shape) -> Result<Vec<Self>> {
        let arc = |ends: [Coord; 2]| {
            let [from, to] = ends.map(vector);
            if distance_between(from, to.map(|part| -part)) < ANTIPODAL_RADIANS {
                bail!(Argument, "an edge between antipodes has no shortest way: add a vertex to it");
            }
            Ok(Self { ends, vectors: [from, to], pole: normalize(cross(from, subtract(to, from))) })
        };
        edges(shape).into_iter().map(arc).collect()
    }

    /// Whether a point of its great circle lies between its ends.
    fn spans(&self, point: Vector) -> bool {
        let [from, to] = self.vectors;
        dot(subtract(point, from), subtract(point, to)) < 0.0
    }

    /// A box around the ball whose diameter is its chord. That ball holds every point that it
    /// [spans](Self::spans).
    fn bounding_box(&self) -> Rectangle<Vector> {
        let [from, to] = self.vectors;
        let centre = add_scaled(from, 0.5, subtract(to, from));
        let radius = distance_between(from, to) / 2.0 + BOX_MARGIN;
        Rectangle::from_corners(centre.map(|at| at - radius), centre.map(|at| at + radius))
    }

    /// Its point nearest to another, unless that is an end.
    fn foot(&self, point: Vector) -> Option<Vector> {
        let pole = self.pole?;
        normalize(add_scaled(point, -dot(point, pole), pole)).filter(|&foot| self.spans(foot))
    }

    fn crossing(&self, other: &Self) -> Option<Vector> {
        let pole = self.pole?;
        let [from, to] = other.vectors;
        let [before, after] = [from, to].map(|end| dot(subtract(end, self.vectors[0]), pole));
        let point = normalize(add_scaled(from, before / (before - after), subtract(to, from)))?;
        (before * after < 0.0 && self.spans(point)).then_some(point)
    }
}

/// A shape's arcs, ready to be searched. Searches visit arcs in the shape's order, so that ties are broken
/// in the same way with a tree and without.
struct ArcIndex<'a> {
    arcs: &'a [Arc],
    /// The positions in `arcs`, by bounding box.
    tree: Option<RTree<GeomWithData<Rectangle<Vector>, usize>>>,
}

impl<'a> ArcIndex<'a> {
    fn new(arcs: &'a [Arc], with_tree: bool) -> Self {
        let entries = arcs.iter().enumerate().map(|(at, arc)| GeomWithData::new(arc.bounding_box(), at));
        Self { arcs, tree: with_tree.then(|| RTree::bulk_load(entries.collect())) }
    }

    /// Where the first of these arcs that crosses `arc` does so.
    fn first_crossing(&self, arc: &Arc) -> Option<Vector> {
        let Some(tree) = &self.tree else { return self.arcs.iter().find_map(|other| arc.crossing(other)) };
        let candidates = tree.locate_in_envelope_intersecting(arc.bounding_box().envelope());
        let crossings =
            candidates.filter_map(|entry| Some((entry.data, arc.crossing(&self.arcs[entry.data])?)));
        crossings.min_by_key(|(position, _)| *position).map(|(_, point)| point)
    }

    /// Visits at least every arc that comes within `distance` of a point.
    #[inline]
    fn each_near(&self, point: Vector, distance: f64, visit: impl FnMut(&Arc)) {
        let Some(tree) = &self.tree else { return self.arcs.iter().for_each(visit) };
        let candidates = tree.locate_within_distance(point, distance * distance);
        let mut positions: Vec<usize> = candidates.map(|entry| entry.data).collect();
        positions.sort_unstable();
        positions.into_iter().map(|position| &self.arcs[position]).for_each(visit);
    }
}

/// Refuses a shape with an edge that could run any way round the globe.
pub(super) fn check_edges(shape: &Shape) -> Result<()> {
    Arc::all(shape).map(drop)
}

fn area_holds(shape: &Shape, point: Vector) -> bool {
    shape.leaves().into_iter().any(|leaf| match leaf {
        Shape::Polygon(rings) => {
            encircles(&rings[0], point) && !rings[1..].iter().any(|hole| encircles(hole, point))
        }
        _ => false,
    })
}

/// A point of each shape such that no two are nearer on the sphere.
pub(crate) fn nearest_points(a: &Shape, b: &Shape) -> Result<Option<[Coord; 2]>> {
    let first = Arc::all(a)?;
    let second = Arc::all(b)?;
    for (outer, inner) in [(a, b), (b, a)] {
        let mut held = None;
        inner.each_path(&mut |_, path| {
            held = held.or_else(|| area_holds(outer, vector(path[0])).then_some(path[0]))
        });
        if let Some(shared) = held {
            return Ok(Some([shared; 2]));
        }
    }
    let with_trees = first.len().min(second.len()) >= MIN_INDEXED_ARCS && a.is_finite() && b.is_finite();
    let second_index = ArcIndex::new(&second, with_trees);
    if let Some(shared) = first.iter().find_map(|arc| second_index.first_crossing(arc)) {
        return Ok(Some([place(shared); 2]));
    }
    let mut least = f64::INFINITY;
    let mut best = None;
    let first_index = ArcIndex::new(&first, with_trees);
    for (from, to) in [(&first, &second_index), (&second, &first_index)] {
        for (start, point) in from.iter().flat_map(|arc| arc.ends.into_iter().zip(arc.vectors)) {
            to.each_near(point, least, |arc| {
                let ends = arc.ends.map(Some).into_iter().zip(arc.vectors);
                for (end, target) in ends.chain(arc.foot(point).map(|foot| (None, foot))) {
                    if distance_between(point, target) < least {
                        least = distance_between(point, target);
                        best = Some([start, end.unwrap_or_else(|| place(target))]);
                    }
                }
            });
        }
    }
    // A distance this small is rounding error for a point that lies on the arc.
    Ok(best.map(|[from, to]| if least * RADIUS_METRES < 1e-8 { [from; 2] } else { [from, to] }))
}

pub fn intersects(a: Stored<'_>, b: Stored<'_>) -> Result<bool> {
    same_srid(a.srid(), b.srid())?;
    let nearest = match (a.point(), b.point()) {
        (Some(from), Some(to)) => Some([from, to]),
        _ => nearest_points(&a.decode()?.shape, &b.decode()?.shape)?,
    };
    Ok(nearest.is_some_and(|[from, to]| Metric::Sphere.between(from, to) <= TOUCHING_METRES))
}

/// Whether `outer` covers `inner`, which must consist of points.
pub fn covers(outer: Stored<'_>, inner: Stored<'_>) -> Result<bool> {
    let outer = outer.decode()?.shape;
    let inner = inner.decode()?.shape;
    let points = inner.leaves();
    if points.iter().any(|leaf| leaf.dimension() > 0) {
        bail!(Unsupported, "whether a geography covers a line or a polygon is not supported");
    }
    for point in &points {
        if nearest_points(&outer, point)?.is_none_or(|[a, b]| Metric::Sphere.between(a, b) > TOUCHING_METRES)
        {
            return Ok(false);
        }
    }
    Ok(!points.is_empty())
}

/// The least and greatest corner of the box around a shape's unit vectors, in single precision.
pub(super) fn box_in_space(shape: &Shape) -> Result<[Vector; 2]> {
    let arcs = Arc::all(shape)?;
    Ok([-1.0, 1.0].map(|sign| {
        [0, 1, 2].map(|axis| {
            let extreme = [0, 1, 2].map(|other| if other == axis { sign } else { 0.0 });
            let points = arcs.iter().flat_map(|arc| arc.vectors.into_iter().chain(arc.foot(extreme)));
            let points = points.chain(area_holds(shape, extreme).then_some(extreme));
            let reach = points.map(|point| sign * point[axis]).fold(f64::NEG_INFINITY, f64::max);
            if sign > 0.0 { single_above(reach) } else { single_below(-reach) }
        })
    }))
}

/// Geography's `&&`. It holds of all shapes that touch.
pub fn boxes_overlap(a: Stored<'_>, b: Stored<'_>) -> Result<bool> {
    let a = box_in_space(&a.decode()?.shape)?;
    let b = box_in_space(&b.decode()?.shape)?;
    let slack = TOUCHING_METRES / RADIUS_METRES;
    Ok((0..3).all(|axis| a[0][axis] <= b[1][axis] + slack && b[0][axis] <= a[1][axis] + slack))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn zigzag(latitude: f64) -> Vec<Arc> {
        let vertex = |step: i32| {
            let step = f64::from(step);
            Coord::flat(150.0 + step * 0.9, latitude + 8.0 * (step * latitude).sin())
        };
        Arc::all(&Shape::Line((0..100).map(vertex).collect())).unwrap()
    }

    #[test]
    fn the_tree_finds_what_trying_every_arc_does() {
        let arcs = zigzag(70.0);
        let [indexed, plain] = [true, false].map(|with_tree| ArcIndex::new(&arcs, with_tree));
        let mut crossings = 0;
        for probe in zigzag(79.0) {
            assert_eq!(indexed.first_crossing(&probe), plain.first_crossing(&probe));
            crossings += usize::from(plain.first_crossing(&probe).is_some());
            let point = probe.vectors[0];
            let within_reach = |index: &ArcIndex| {
                let mut found = Vec::new();
                index.each_near(point, 0.05, |arc| {
                    let targets = arc.vectors.into_iter().chain(arc.foot(point));
                    found.extend(targets.filter(|&target| distance_between(point, target) < 0.05));
                });
                found
            };
            assert_eq!(within_reach(&indexed), within_reach(&plain));
        }
        assert!(crossings > 0);
    }
}
