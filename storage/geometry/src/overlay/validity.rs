//! Detects and repairs polygons whose rings cross or collapse.

use std::borrow::Cow;

use super::{areas, with_heights};
use crate::error::bail;
use crate::plane::{area, invalidity, is_simple, length};
use crate::{Geometry, Kind, Metric, Result, Shape};

/// Two ways to measure one shape may differ by this share.
const SLACK: f64 = 1e-9;
/// How far rounding may move a computed point, as a share of its coordinates' size.
const ROUNDING: f64 = 16.0 * f64::EPSILON;

fn perimeter(shape: &Shape) -> f64 {
    length(shape, Kind::Polygon, Metric::Plane)
}

pub(super) fn repaired(shape: &Shape) -> Shape {
    Shape::gathered(areas::odd_places(&areas::rings(shape)), Kind::Polygon)
}

/// The area that a polygon may gain or lose by the rounding of its vertices.
fn rounding_area(polygon: &Shape) -> f64 {
    let bounds = polygon.bounds();
    let reach = bounds.min.iter().chain(&bounds.max).fold(0.0, |most, edge| edge.abs().max(most));
    ROUNDING * reach * perimeter(polygon)
}

/// Whether none of a polygon's rings meets itself, and it has more area than rounding could take.
pub(super) fn is_plain(polygon: &Shape) -> bool {
    area(polygon) > rounding_area(polygon) && is_simple(polygon)
}

/// A shape as an overlay takes it. A polygon that is flat, or has a spike, gets its rings as lines too,
/// so that the parts without an area are not lost.
///
/// Refuses a polygon whose inside is in doubt. A ring may touch itself, and cross itself by no more
/// than an earlier overlay's rounding leaves.
pub(super) fn operand(shape: &Shape) -> Result<Cow<'_, Shape>> {
    let mut lines = Vec::new();
    for leaf in shape.leaves() {
        let Shape::Polygon(rings) = leaf else { continue };
        if rings.len() == 1 && is_plain(leaf) {
            continue;
        }
        let whole = repaired(leaf);
        if (area(leaf) - area(&whole)).abs() > SLACK * area(&whole) + rounding_area(leaf) {
            bail!(Argument, "cannot combine a polygon that is not valid: mend it with ST_MakeValid");
        }
        if perimeter(&whole) <= (1.0 - SLACK) * perimeter(leaf) {
            lines.extend(rings.iter().cloned().map(Shape::Line));
        }
    }
    if lines.is_empty() {
        return Ok(Cow::Borrowed(shape));
    }
    lines.insert(0, shape.clone());
    Ok(Cow::Owned(Shape::Parts(Kind::Collection, lines)))
}

/// Redraws polygons so that every ring's edges still part the inside from the outside.
pub fn make_valid(geometry: Geometry) -> Result<Geometry> {
    let shape = &geometry.shape;
    let Some(fault) = invalidity(shape) else { return Ok(geometry) };
    if matches!(shape.kind(), Kind::Polygon | Kind::MultiPolygon) && shape.is_finite() {
        let whole = repaired(shape);
        // Edges that lie on each other cancel out, and PostGIS would keep them as lines.
        if (perimeter(&whole) - perimeter(shape)).abs() <= SLACK * perimeter(shape) && !whole.is_empty() {
            return with_heights(
                if shape.kind().has_parts() { whole.into_multi() } else { whole },
                &[&geometry],
            );
        }
    }
    bail!(Unsupported, "only polygons whose edges do not lie on each other can be made valid ({fault})")
}
