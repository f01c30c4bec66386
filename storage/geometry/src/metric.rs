//! The four ways to measure the distance between two points.

use crate::error::bail;
use crate::{Coord, Result, globe};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Metric {
    Plane,
    /// With heights if both shapes have them, and else as `Plane`.
    Space,
    /// Metres on a globe of the Earth's mean radius, between longitudes and latitudes.
    Sphere,
    /// Metres on the WGS 84 spheroid.
    Spheroid,
}

/// PostGIS rounds a distance on the spheroid to 10 nanometres, so that shapes that touch are 0 apart.
const SPHEROID_STEPS_PER_METRE: f64 = 1e8;

#[inline]
pub(crate) fn check_radius(radius: f64) -> Result<()> {
    if radius < 0.0 {
        bail!(Argument, "tolerance cannot be less than zero");
    }
    Ok(())
}

impl Metric {
    #[inline]
    pub fn between(self, a: Coord, b: Coord) -> f64 {
        let dx = a.x - b.x;
        let dy = a.y - b.y;
        let dz = a.z - b.z;
        match self {
            Self::Plane => (dx * dx + dy * dy).sqrt(),
            Self::Space => (dx * dx + dy * dy + dz * dz).sqrt(),
            Self::Sphere => globe::angle(a, b) * globe::RADIUS_METRES,
            Self::Spheroid => {
                (globe::geodesic_metres(a, b) * SPHEROID_STEPS_PER_METRE).round() / SPHEROID_STEPS_PER_METRE
            }
        }
    }
}
