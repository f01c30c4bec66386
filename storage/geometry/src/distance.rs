//! The distance between two shapes of any kind, by any metric.

use crate::metric::check_radius;
use crate::{Metric, Prepared, Result, Stored, same_srid, space, sphere};

impl Metric {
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
