//! Set operations on shapes, and buffers.
//!
//! A shape is taken apart by dimension. Areas are combined first, and then lines and points. What a
//! result already holds in a higher dimension is left out of a lower one.

mod areas;
mod buffer;
mod lines;
mod validity;

use i_overlay::core::overlay_rule::OverlayRule;

pub use buffer::{BufferStyle, buffer};
pub use validity::make_valid;

use crate::error::bail;
use crate::plane::edge::key;
use crate::{Coord, Geometry, Kind, Result, Shape, same_srid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Intersection,
    Union,
    Difference,
    SymmetricDifference,
}

impl Operation {
    fn keeps(self, [in_first, in_second]: [bool; 2]) -> bool {
        match self {
            Self::Intersection => in_first && in_second,
            Self::Union => in_first || in_second,
            Self::Difference => in_first && !in_second,
            Self::SymmetricDifference => in_first != in_second,
        }
    }

    /// An intersection that is empty has the lower dimension of the two.
    fn empty_kind(self, a: &Shape, b: &Shape) -> Kind {
        Kind::ALL[match self {
            Self::Intersection => a.dimension().min(b.dimension()),
            Self::Difference => a.dimension(),
            _ => a.dimension().max(b.dimension()),
        }]
    }

    pub fn apply(self, a: &Geometry, b: &Geometry) -> Result<Geometry> {
        same_srid(a.srid, b.srid)?;
        match (self, a.shape.is_empty(), b.shape.is_empty()) {
            (Self::Intersection, _, true)
            | (Self::Union, true, _)
            | (Self::SymmetricDifference, true, false) => {
                return Ok(b.clone());
            }
            (_, true, _) | (_, _, true) => return Ok(a.clone()),
            _ => {}
        }
        let leaves = self.combine(&a.shape, &b.shape)?;
        with_heights(Shape::gathered(leaves, self.empty_kind(&a.shape, &b.shape)), &[a, b])
    }

    fn combine(self, a: &Shape, b: &Shape) -> Result<Vec<Shape>> {
        if !(a.is_finite() && b.is_finite()) {
            bail!(Argument, "cannot combine geometries with a NaN or infinite coordinate");
        }
        let rule = match self {
            Self::Intersection => OverlayRule::Intersect,
            Self::Union => OverlayRule::Union,
            Self::Difference => OverlayRule::Difference,
            Self::SymmetricDifference => OverlayRule::Xor,
        };
        let a = validity::operand(a)?;
        let b = validity::operand(b)?;
        let rings = [&a, &b].map(|shape| areas::rings(shape));
        let mut leaves = match self {
            Self::Intersection if rings.iter().any(Vec::is_empty) => Vec::new(),
            _ => areas::combine(&rings[0], &rings[1], rule),
        };
        leaves.extend(lines::combine(self, [&a, &b], !leaves.is_empty()));
        Ok(leaves)
    }
}

/// The union of any number of shapes; `None` if there are none.
pub fn union_all(parts: Vec<Geometry>) -> Result<Option<Geometry>> {
    let Some(first) = parts.first() else { return Ok(None) };
    parts.iter().try_for_each(|part| same_srid(first.srid, part.srid))?;
    let all = Shape::Parts(Kind::Collection, parts.iter().map(|part| part.shape.clone()).collect());
    if all.is_empty() {
        return Ok(parts.into_iter().max_by_key(|part| part.shape.kind()));
    }
    let leaves = Operation::Union.combine(&all, &Shape::empty(Kind::Collection))?;
    with_heights(Shape::gathered(leaves, Kind::Collection), &parts.iter().collect::<Vec<_>>()).map(Some)
}

/// Gives each vertex of a result the height that it had in an operand. A new vertex has none to take.
fn with_heights(mut shape: Shape, operands: &[&Geometry]) -> Result<Geometry> {
    let srid = operands[0].srid;
    let has_z = operands.iter().any(|operand| operand.has_z);
    if has_z {
        let raised =
            operands.iter().rev().filter(|operand| operand.has_z).flat_map(|operand| operand.shape.coords());
        let heights: std::collections::HashMap<_, _> = raised.map(|at| (key(at.xy()), at.z)).collect();
        let mut values = heights.values();
        let level = values.next().filter(|first| values.all(|z| z == *first));
        if level.is_none() && !shape.coords().into_iter().all(|at| heights.contains_key(&key(at.xy()))) {
            bail!(
                Unsupported,
                "heights for the new vertices of an overlay are not supported: use ST_Force2D"
            );
        }
        shape.move_coords(&mut |at| Coord {
            z: heights.get(&key(at.xy())).or(level).copied().unwrap_or(0.0),
            ..at
        });
    }
    Ok(Geometry { srid, has_z, shape })
}
