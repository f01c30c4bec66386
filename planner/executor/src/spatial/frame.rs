//! How a distance's operands become positions, and how far those can be trusted.

use seine_geometry::{Metric, Predicate, Stored, sphere};
use seine_plan::Relation;
use seine_tables::spatial::{Extent, RowLocation, Space, greatest};

use super::search::Precision;

/// Of a box's largest coordinate. `&&` moves each of two boxes out by less than a quarter of this.
const ROUNDED_BOX_SLACK: f64 = 8.0 * f32::EPSILON as f64;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    /// `None` for plain numbers.
    pub(super) metric: Option<Metric>,
    pub(super) relation: Option<Relation>,
    pub(super) precision: Precision,
}

impl Frame {
    /// See [`seine_plan::Spatial`] for `resolution`, and [`Precision`] for `interchangeable_below`.
    pub(super) fn new(
        metric: Option<Metric>,
        relation: Option<Relation>,
        resolution: f64,
        interchangeable_below: f64,
    ) -> Self {
        let distortion = match metric {
            Some(Metric::Spheroid) => (1.0 + sphere::SPHEROID_SLACK) / (1.0 - sphere::SPHEROID_SLACK),
            _ => 1.0,
        };
        Self {
            metric,
            relation,
            precision: Precision { resolution, interchangeable_below, distortion, ..Precision::PLAIN },
        }
    }

    #[inline]
    pub(super) fn space(&self) -> Space {
        match self.metric {
            None => Space::Numbers,
            Some(Metric::Plane | Metric::Space) => Space::Geometry,
            Some(Metric::Sphere | Metric::Spheroid) => Space::Geography,
        }
    }

    /// Whether a geometry's Z plays no part.
    #[inline]
    pub(super) fn is_flat(&self) -> bool {
        self.metric == Some(Metric::Plane)
    }

    /// Whether shapes of two SRIDs are an error.
    pub(super) fn compares_srids(&self) -> bool {
        self.metric.is_some() && self.relation != Some(Relation::BoxesOverlap)
    }

    /// Whether it asks how shapes lie, which no distance between points can tell.
    pub(super) fn tests_shapes(&self) -> bool {
        self.relation.is_some_and(Relation::tests_shapes)
    }

    /// A shape of another SRID than the one given is remote, so the query's own function sees it.
    #[inline]
    pub(super) fn place(&self, shape: Stored<'_>, srid: Option<i32>) -> RowLocation {
        match self.space().place(shape) {
            _ if srid.is_some_and(|srid| srid != shape.srid()) => RowLocation::Remote,
            // Empty shapes have no place, and yet equal each other.
            _ if self.relation == Some(Relation::Holds(Predicate::Equals)) && shape.is_empty() => {
                RowLocation::Remote
            }
            RowLocation::Point([x, y, _]) if self.is_flat() => RowLocation::Point([x, y, 0.0]),
            place => place,
        }
    }

    /// How far `&&` may find a box to reach beyond this one. Zero for anything else.
    pub(super) fn rounding(&self, extent: &Extent) -> f64 {
        if self.relation != Some(Relation::BoxesOverlap) {
            return 0.0;
        }
        let magnitude = extent.low.into_iter().chain(extent.high).map(f64::abs).fold(0.0, greatest);
        magnitude * ROUNDED_BOX_SLACK + f64::from(f32::MIN_POSITIVE)
    }

    /// A box that touches the box of everything that the query may find within a squared distance.
    pub(super) fn reach(&self, extent: &Extent, squared_distance: f64) -> Extent {
        self.searched(extent.expanded(self.precision.widened(&extent.center(), squared_distance).sqrt()))
    }

    /// The box of a geometry has no height, and a distance in space ignores Z if either side lacks it.
    #[inline]
    pub(super) fn searched(&self, extent: Extent) -> Extent {
        if self.space() == Space::Geometry { extent.at_any_height() } else { extent }
    }
}
