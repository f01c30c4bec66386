//! The four ways to measure a distance.

use crate::error::bail;
use crate::{Coord, Prepared, Result, Stored, same_srid, space, sphere};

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
        let (dx, dy, dz) = (a.x - b.x, a.y - b.y, a.z - b.z);
        match self {
            Self::Plane => (dx * dx + dy * dy).sqrt(),
            Self::Space => (dx * dx + dy * dy + dz * dz).sqrt(),
            Self::Sphere => sphere::angle(a, b) * sphere::RADIUS_METRES,
            Self::Spheroid => {
                (sphere::geodesic_metres(a, b) * SPHEROID_STEPS_PER_METRE).round() / SPHEROID_STEPS_PER_METRE
            }
        }
    }

    #[inline]
    fn fitted(self, a: Stored<'_>, b: Stored<'_>) -> Self {
        if self == Self::Space && !(a.has_z() && b.has_z()) { Self::Plane } else { self }
    }

    /// `None` if a shape is empty, or the distance is not finite.
    #[inline]
    pub fn distance(self, a: Stored<'_>, b: Stored<'_>) -> Result<Option<f64>> {
        same_srid(a.srid(), b.srid())?;
        let distance = match (a.point(), b.point()) {
            (Some(from), Some(to)) => Some(self.fitted(a, b).between(from, to)),
            _ => self.fitted(a, b).between_shapes(a, b)?,
        };
        Ok(distance.filter(|distance| distance.is_finite()))
    }

    fn between_shapes(self, a: Stored<'_>, b: Stored<'_>) -> Result<Option<f64>> {
        Ok(match self {
            Self::Plane if a.point().is_some() => Prepared::new(b)?.distance(a)?,
            Self::Plane => Prepared::new(a)?.distance(b)?,
            Self::Space => Some(space::distance(&a.decode()?.shape, &b.decode()?.shape)),
            Self::Sphere | Self::Spheroid => {
                let nearest = sphere::nearest_points(&a.decode()?.shape, &b.decode()?.shape)?;
                nearest.map(|[from, to]| self.between(from, to))
            }
        })
    }

    /// Whether the distance is at most `radius`.
    #[inline]
    pub fn within(self, a: Stored<'_>, b: Stored<'_>, radius: f64) -> Result<bool> {
        same_srid(a.srid(), b.srid())?;
        match (self, a.point().zip(b.point())) {
            (Self::Plane | Self::Space, points) => {
                check_radius(radius)?;
                let boxes = || a.bounds().zip(b.bounds());
                if points.is_none() && boxes().is_none_or(|(a, b)| a.distance(&b) > radius) {
                    return Ok(false);
                }
            }
            // The sphere is far cheaper, and settles all but a narrow band.
            (Self::Spheroid, Some((from, to))) => {
                let rough = Self::Sphere.between(from, to);
                if (rough - radius).abs() > rough * sphere::SPHEROID_SLACK + 1.0 {
                    return Ok(rough < radius);
                }
            }
            _ => {}
        }
        Ok(self.distance(a, b)?.is_some_and(|distance| distance <= radius))
    }
}
