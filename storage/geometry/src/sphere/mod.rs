//! Geography: shapes in degrees of longitude and latitude, whose edges are the shortest arcs.
//!
//! Where things lie is worked out on unit vectors, which know no date line and no poles. Lengths
//! and areas on the spheroid are GeographicLib's.

mod arcs;
mod buffer;
mod ring;

use std::f64::consts::TAU;

use geographiclib_rs::{DirectGeodesic, Geodesic, InverseGeodesic, PolygonArea, Winding};

pub use crate::globe::{RADIUS_METRES, SPHEROID_SLACK, unit_vector};
pub(crate) use arcs::nearest_points;
pub use arcs::{boxes_overlap, covers, intersects};
pub use buffer::buffer;

use crate::error::bail;
use crate::globe::{SPHERE, SPHEROID, angle, geodesic_metres};
use crate::{Coord, Geometry, Kind, Result, Shape, Stored, WGS84};

/// How far past 180 or 90 a coordinate counts as rounded, as in PostGIS.
const ROUNDING_DEGREES: f64 = 1e-10;

/// Radians clockwise from north, on the spheroid; `None` between a point and itself.
pub fn azimuth(from: Coord, to: Coord) -> Option<f64> {
    let (degrees, _, _): (f64, f64, f64) = SPHEROID.inverse(from.y, from.x, to.y, to.x);
    (from.xy() != to.xy()).then(|| degrees.to_radians().rem_euclid(TAU))
}

/// Where one gets to on the spheroid by setting out at an azimuth, in radians.
pub fn project(from: Coord, metres: f64, azimuth: f64) -> Result<Coord> {
    if !(metres.is_finite() && azimuth.is_finite()) {
        bail!(Argument, "a distance and an azimuth must be finite");
    }
    let (latitude, longitude) = SPHEROID.direct(from.y, from.x, azimuth.to_degrees(), metres);
    Ok(Coord::flat(longitude, latitude))
}

/// The metres along the lines, or with `Kind::Polygon`, around the rings. A climb counts.
pub fn length(shape: &Shape, of: Kind, on_spheroid: bool) -> f64 {
    let metres = |edge: &[Coord]| {
        let level = match on_spheroid {
            true => geodesic_metres(edge[0], edge[1]),
            false => angle(edge[0], edge[1]) * RADIUS_METRES,
        };
        level.hypot(edge[1].z - edge[0].z)
    };
    let mut total = 0.0;
    shape.each_path(&mut |kind, path| {
        total += path.windows(2).filter(|_| kind == of).map(metres).sum::<f64>()
    });
    total
}

/// In square metres.
pub fn area(shape: &Shape, on_spheroid: bool) -> Result<f64> {
    arcs::check_edges(shape)?;
    let globe: &Geodesic = if on_spheroid { &SPHEROID } else { &SPHERE };
    let enclosed = |ring: &[Coord]| {
        let mut polygon = PolygonArea::new(globe, Winding::CounterClockwise);
        ring[1..].iter().for_each(|at| polygon.add_point(at.y, at.x));
        let smaller_side = polygon.compute(true).1.abs();
        if ring::holds_larger_side(ring) { globe.area() - smaller_side } else { smaller_side }
    };
    let mut total = 0.0;
    shape.each_leaf(&mut |leaf| {
        if let Shape::Polygon(rings) = leaf {
            total += rings[1..].iter().fold(enclosed(&rings[0]), |rest, hole| rest - enclosed(hole));
        }
    });
    Ok(total)
}

/// Refuses any SRID but that of geography, or none.
pub fn check_srid(srid: i32) -> Result<()> {
    if srid != 0 && srid != WGS84 {
        bail!(Unsupported, "geography supports only SRID {WGS84}, longitude and latitude, not SRID {srid}");
    }
    Ok(())
}

/// Appends a geometry as a geography. Says whether coordinates had to be brought into range.
pub fn store(shape: Stored<'_>, out: &mut Vec<u8>) -> Result<bool> {
    check_srid(shape.srid())?;
    let fits = |at: Coord| at.x.abs() <= 180.0 && at.y.abs() <= 90.0;
    if shape.point().is_some_and(fits) {
        shape.write_with_srid(WGS84, out);
        return Ok(false);
    }
    let mut geography = Geometry { srid: WGS84, ..shape.decode()? };
    let mut moved = false;
    if !geography.shape.is_finite() {
        bail!(Argument, "a geography's coordinates must be finite");
    }
    geography.shape.move_coords(&mut |at| {
        let at = Coord { x: nudged(at.x, 180.0), y: nudged(at.y, 90.0), z: at.z };
        if fits(at) {
            return at;
        }
        moved = true;
        let y = wrapped(at.y);
        Coord { x: wrapped(at.x), y: if y.abs() > 90.0 { 180f64.copysign(y) - y } else { y }, z: at.z }
    });
    geography.store(out);
    Ok(moved)
}

/// A coordinate that is past its limit only by rounding is put on the limit, so it stays on its side.
fn nudged(degrees: f64, limit: f64) -> f64 {
    if degrees.abs() - limit <= ROUNDING_DEGREES { degrees.clamp(-limit, limit) } else { degrees }
}

/// The same direction, above -180 and up to 180.
fn wrapped(degrees: f64) -> f64 {
    match degrees % 360.0 {
        turned if turned > 180.0 => turned - 360.0,
        turned if turned <= -180.0 => turned + 360.0,
        turned => turned,
    }
}
