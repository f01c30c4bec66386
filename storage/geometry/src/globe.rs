//! The Earth as a sphere and as the WGS 84 spheroid, and the distance between two points on each.

use std::sync::LazyLock;

use geographiclib_rs::{Geodesic, InverseGeodesic};

use crate::Coord;

pub(crate) const EQUATOR_RADIUS_METRES: f64 = 6_378_137.0;

pub(crate) const FLATTENING: f64 = 1.0 / 298.257_223_563;

/// The mean of the spheroid's three half axes.
pub const RADIUS_METRES: f64 =
    (2.0 * EQUATOR_RADIUS_METRES + EQUATOR_RADIUS_METRES * (1.0 - FLATTENING)) / 3.0;

/// A distance on the spheroid differs from that on the sphere by less than this share.
pub const SPHEROID_SLACK: f64 = 0.006;

pub(crate) static SPHEROID: LazyLock<Geodesic> =
    LazyLock::new(|| Geodesic::new(EQUATOR_RADIUS_METRES, FLATTENING));

pub(crate) static SPHERE: LazyLock<Geodesic> = LazyLock::new(|| Geodesic::new(RADIUS_METRES, 0.0));

#[inline]
pub fn unit_vector(longitude: f64, latitude: f64) -> [f64; 3] {
    let (sin_lon, cos_lon) = longitude.to_radians().sin_cos();
    let (sin_lat, cos_lat) = latitude.to_radians().sin_cos();
    [cos_lat * cos_lon, cos_lat * sin_lon, sin_lat]
}

/// The central angle between two points, in radians. Vincenty's formula for the sphere is accurate from
/// neighbours to antipodes.
pub(crate) fn angle(a: Coord, b: Coord) -> f64 {
    if a.xy() == b.xy() {
        return 0.0;
    }
    let (sin_turn, cos_turn) = (b.x.to_radians() - a.x.to_radians()).sin_cos();
    let (sin_a, cos_a) = a.y.to_radians().sin_cos();
    let (sin_b, cos_b) = b.y.to_radians().sin_cos();
    let east = cos_b * sin_turn;
    let north = cos_a * sin_b - sin_a * cos_b * cos_turn;
    (east * east + north * north).sqrt().atan2(sin_a * sin_b + cos_a * cos_b * cos_turn)
}

pub(crate) fn geodesic_metres(a: Coord, b: Coord) -> f64 {
    SPHEROID.inverse(a.y, a.x, b.y, b.x)
}
