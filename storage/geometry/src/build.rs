//! Constructors that combine shapes into larger ones.

use crate::error::{bail, error};
use crate::shape::{MAX_NESTING, ends, ring_fault, too_deep};
use crate::{Geometry, Kind, Result, Shape, same_srid};

impl Shape {
    /// The plainest shape that holds these leaves. With none, it is empty and of the kind given.
    pub(crate) fn gathered(mut leaves: Vec<Self>, if_none: Kind) -> Self {
        match leaves.len() {
            0 => Self::empty(if_none),
            1 => leaves.swap_remove(0),
            _ => Self::collected(leaves),
        }
    }

    /// A multi form if the parts allow one, and else a collection.
    fn collected(parts: Vec<Self>) -> Self {
        let kinds = parts.iter().map(|part| part.kind().plural());
        Self::Parts(
            kinds.reduce(|a, b| if a == b { a } else { Kind::Collection }).unwrap_or(Kind::Collection),
            parts,
        )
    }

    pub fn into_multi(self) -> Self {
        match self {
            Self::Parts(..) => self,
            _ if self.is_empty() => Self::empty(self.kind().plural()),
            _ => Self::Parts(self.kind().plural(), vec![self]),
        }
    }

    /// The points, the lines or the polygons. Without a kind, those of the highest dimension.
    pub fn extract(&self, kind: Option<Kind>) -> Self {
        let mut leaves = self.leaves();
        let Some(kind) = kind.or_else(|| leaves.iter().map(|leaf| leaf.kind()).max()) else {
            return if self.kind().has_parts() { Self::empty(Kind::Collection) } else { self.clone() };
        };
        leaves.retain(|leaf| leaf.kind() == kind);
        match self {
            Self::Parts(..) => Self::Parts(kind.plural(), leaves.into_iter().cloned().collect()),
            _ => leaves.pop().cloned().unwrap_or(Self::empty(kind)),
        }
    }
}

/// The SRID that all share, and whether any has heights; `None` if there are none.
fn frame(parts: &[Geometry]) -> Result<Option<(i32, bool)>> {
    let Some(first) = parts.first() else { return Ok(None) };
    parts.iter().try_for_each(|part| same_srid(first.srid, part.srid))?;
    Ok(Some((first.srid, parts.iter().any(|part| part.has_z))))
}

impl Geometry {
    /// `None` if there are no parts.
    pub fn collect(parts: Vec<Self>) -> Result<Option<Self>> {
        let Some((srid, has_z)) = frame(&parts)? else { return Ok(None) };
        if parts.iter().any(|part| part.has_z != has_z) {
            bail!(Argument, "cannot collect geometries of which only some have Z");
        } else if parts.iter().any(|part| part.shape.nesting() >= MAX_NESTING) {
            return Err(too_deep());
        }
        Ok(Some(Self {
            srid,
            has_z,
            shape: Shape::collected(parts.into_iter().map(|part| part.shape).collect()),
        }))
    }

    /// The line through points and lines, in order. Other shapes are passed over, as in PostGIS.
    pub fn line_through(mut parts: Vec<Self>) -> Result<Option<Self>> {
        parts.retain(|part| matches!(part.shape.kind(), Kind::Point | Kind::MultiPoint | Kind::LineString));
        let Some((srid, has_z)) = frame(&parts)? else { return Ok(None) };
        let mut points = Vec::with_capacity(parts.len());
        for part in &parts {
            part.shape.each_path(&mut |kind, path| {
                let joins =
                    kind == Kind::LineString && points.last().is_some_and(|last| path[0].meets(*last));
                points.extend_from_slice(&path[usize::from(joins)..]);
            });
        }
        Ok(Some(Self { srid, has_z, shape: Shape::Line(points) }))
    }

    /// From closed lines: the outer ring, and then the holes.
    pub fn polygon_of(lines: Vec<Self>) -> Result<Option<Self>> {
        let Some((srid, has_z)) = frame(&lines)? else { return Ok(None) };
        let ring = |line: Self| match line.shape {
            Shape::Line(ring) => {
                ring_fault(ends(&ring), ring.len()).map_or(Ok(ring), |fault| Err(error!(Argument, "{fault}")))
            }
            other => bail!(Argument, "a polygon's ring must be a LineString, not a {}", other.kind().name()),
        };
        Ok(Some(Self {
            srid,
            has_z,
            shape: Shape::Polygon(lines.into_iter().map(ring).collect::<Result<_>>()?),
        }))
    }
}
