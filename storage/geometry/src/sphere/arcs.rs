//! Where shapes on the sphere lie in relation to each other. Every pair of arcs is tried.

use super::ring::encircles;
use super::{RADIUS_METRES, unit_vector};
use crate::bounds::{single_above, single_below};
use crate::error::bail;
use crate::space::{Vector, advance, cross, dot, edges, gap, minus, unit};
use crate::{Coord, Metric, Result, Shape, Stored};

/// Shapes that are nearer than this touch, as in PostGIS.
const TOUCHING_METRES: f64 = 1e-5;
const ANTIPODAL_RADIANS: f64 = 1e-14;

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
            if gap(from, to.map(|part| -part)) < ANTIPODAL_RADIANS {
                bail!(Argument, "an edge between antipodes has no shortest way: add a vertex to it");
            }
            Ok(Self { ends, vectors: [from, to], pole: unit(cross(from, minus(to, from))) })
        };
        edges(shape).into_iter().map(arc).collect()
    }

    /// Whether a point of its great circle lies between its ends.
    fn spans(&self, point: Vector) -> bool {
        let [from, to] = self.vectors;
        dot(minus(point, from), minus(point, to)) < 0.0
    }

    /// Its point nearest to another, unless that is an end.
    fn foot(&self, point: Vector) -> Option<Vector> {
        let pole = self.pole?;
        unit(advance(point, -dot(point, pole), pole)).filter(|&foot| self.spans(foot))
    }

    fn crossing(&self, other: &Self) -> Option<Vector> {
        let (pole, [from, to]) = (self.pole?, other.vectors);
        let [before, after] = [from, to].map(|end| dot(minus(end, self.vectors[0]), pole));
        let point = unit(advance(from, before / (before - after), minus(to, from)))?;
        (before * after < 0.0 && self.spans(point)).then_some(point)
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
    let (first, second) = (Arc::all(a)?, Arc::all(b)?);
    for (outer, inner) in [(a, b), (b, a)] {
        let mut held = None;
        inner.each_path(&mut |_, path| {
            held = held.or_else(|| area_holds(outer, vector(path[0])).then_some(path[0]))
        });
        if let Some(shared) = held {
            return Ok(Some([shared; 2]));
        }
    }
    if let Some(shared) = first.iter().find_map(|a| second.iter().find_map(|b| a.crossing(b))) {
        return Ok(Some([place(shared); 2]));
    }
    let (mut least, mut best) = (f64::INFINITY, None);
    for (from, to) in [(&first, &second), (&second, &first)] {
        for (start, point) in from.iter().flat_map(|arc| arc.ends.into_iter().zip(arc.vectors)) {
            for arc in to {
                let ends = arc.ends.map(Some).into_iter().zip(arc.vectors);
                for (end, target) in ends.chain(arc.foot(point).map(|foot| (None, foot))) {
                    if gap(point, target) < least {
                        least = gap(point, target);
                        best = Some([start, end.unwrap_or_else(|| place(target))]);
                    }
                }
            }
        }
    }
    // What is left of a point on an arc is rounding.
    Ok(best.map(|[from, to]| if least * RADIUS_METRES < 1e-8 { [from; 2] } else { [from, to] }))
}

pub fn intersects(a: Stored<'_>, b: Stored<'_>) -> Result<bool> {
    Metric::Sphere.within(a, b, TOUCHING_METRES)
}

/// Only points can be asked about.
pub fn covers(outer: Stored<'_>, inner: Stored<'_>) -> Result<bool> {
    let (outer, inner) = (outer.decode()?.shape, inner.decode()?.shape);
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
    let (a, b) = (box_in_space(&a.decode()?.shape)?, box_in_space(&b.decode()?.shape)?);
    let slack = TOUCHING_METRES / RADIUS_METRES;
    Ok((0..3).all(|axis| a[0][axis] <= b[1][axis] + slack && b[0][axis] <= a[1][axis] + slack))
}
