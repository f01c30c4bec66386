//! The named relations between two shapes.
//!
//! Each is a pattern of the DE-9IM intersection matrix, which is expensive to compute. So the cheap cases
//! are tried first: bounding boxes that decide it, an argument that is a point, and edges that never meet.

use super::{Location, Prepared, relate};
use crate::{Bounds, Coord, Kind, Result, Stored, same_srid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Predicate {
    Intersects,
    Disjoint,
    Contains,
    ContainsProperly,
    Within,
    Covers,
    CoveredBy,
    Touches,
    Crosses,
    Overlaps,
    Equals,
}

impl Predicate {
    /// The predicate that says the same of the arguments the other way round.
    pub fn flipped(self) -> Option<Self> {
        Some(match self {
            Self::Contains => Self::Within,
            Self::Within => Self::Contains,
            Self::Covers => Self::CoveredBy,
            Self::CoveredBy => Self::Covers,
            Self::ContainsProperly => return None,
            symmetric => symmetric,
        })
    }

    pub fn test(self, a: Stored<'_>, b: Stored<'_>) -> Result<bool> {
        same_srid(a.srid(), b.srid())?;
        if let Some(settled) = self.by_boxes(a.bounds(), b.bounds(), || a.is_empty() && b.is_empty()) {
            return Ok(settled);
        }
        match (a.point(), b.point(), self.flipped()) {
            // Their boxes meet, so they are the same point.
            (Some(_), Some(_), _) => {
                Ok(!matches!(self, Self::Disjoint | Self::Touches | Self::Crosses | Self::Overlaps))
            }
            (Some(_), None, Some(flipped)) => Prepared::new(b)?.test(flipped, a),
            _ => Prepared::new(a)?.test(self, b),
        }
    }

    #[inline]
    fn by_boxes(self, a: Option<Bounds>, b: Option<Bounds>, both_empty: impl Fn() -> bool) -> Option<bool> {
        let (Some(a), Some(b)) = (a, b) else {
            return Some(self == Self::Disjoint || self == Self::Equals && both_empty());
        };
        let possible = match self {
            Self::Contains | Self::ContainsProperly | Self::Covers => a.contains(&b),
            Self::Within | Self::CoveredBy => b.contains(&a),
            Self::Equals => a == b,
            _ => a.intersects(&b),
        };
        (!possible).then_some(self == Self::Disjoint)
    }
}

impl Prepared {
    /// This shape is the predicate's first argument.
    #[inline]
    pub fn test(&self, predicate: Predicate, other: Stored<'_>) -> Result<bool> {
        same_srid(self.srid(), other.srid())?;
        let both_empty = || self.is_empty() && other.is_empty();
        match predicate.by_boxes(self.bounds(), other.bounds(), both_empty) {
            Some(settled) => Ok(settled),
            None => self.test_closely(predicate, other),
        }
    }

    fn test_closely(&self, predicate: Predicate, other: Stored<'_>) -> Result<bool> {
        use Predicate::*;
        if let Some(settled) = other.point().and_then(|point| self.test_point(predicate, point)) {
            return Ok(settled);
        }
        let other = Self::new(other)?;
        let settled = match predicate {
            Intersects | Disjoint => {
                Some(self.intersection_point(&other).is_some() == (predicate == Intersects))
            }
            Contains | ContainsProperly | Covers => self.encloses(&other),
            Within | CoveredBy => other.encloses(self),
            Touches | Crosses | Overlaps | Equals => {
                self.intersection_point(&other).is_none().then_some(false)
            }
        };
        settled.map_or_else(|| relate::test(predicate, &self.to_shape(), &other.to_shape()), Ok)
    }

    fn test_point(&self, predicate: Predicate, point: Coord) -> Option<bool> {
        use Predicate::*;
        let location = self.locate(point.x, point.y);
        Some(match predicate {
            Intersects | Covers => location != Location::Outside,
            Disjoint => location == Location::Outside,
            Crosses | Overlaps => false,
            // The rings of a collection's polygons may lie inside their union.
            _ if self.kind == Kind::Collection && location == Location::Boundary => return None,
            Contains | ContainsProperly => location == Location::Inside,
            Touches => location == Location::Boundary,
            Within | CoveredBy | Equals => return None,
        })
    }

    /// If this is an area whose edges never meet the other's, whether the other lies wholly inside it.
    fn encloses(&self, other: &Self) -> Option<bool> {
        let is_area = matches!(self.kind, Kind::Polygon | Kind::MultiPolygon);
        if !other.samples().all(|at| self.covers_point(at)) {
            return Some(false);
        }
        // A ring of this shape inside the other is a hole in what must be covered.
        (is_area && self.edge_intersection(other).is_none())
            .then(|| !self.samples().any(|at| other.covers_point(at)))
    }
}
