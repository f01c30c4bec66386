//! Set operations on areas, by `i_overlay`, which is exact on integers.
//!
//! Coordinates are scaled by a power of two onto a grid finer than the floats around the largest of
//! them. So a vertex of the input comes out as it went in, and a crossing as near as a float can say.
//!
//! Rounding a crossing to floats can push its edges over a vertex nearby, which makes the polygon invalid.
//! Such a result is noded and rounded again, as in iterated snap rounding (Halperin and Packer, 2002).

use std::collections::{HashMap, HashSet};

use i_overlay::core::fill_rule::FillRule;
use i_overlay::core::overlay::{ContourDirection, IntOverlayOptions, Overlay, ShapeType};
use i_overlay::core::overlay_rule::OverlayRule;
use i_overlay::core::solver::Solver;
use i_overlay::i_float::int::point::IntPoint;

use crate::plane::edge::{Edge, PointKey, Xy, key};
use crate::plane::{Prepared, signed_area};
use crate::{Coord, Kind, Shape};

/// The bits of a scaled coordinate. A float has 53, and the library allows 61.
const GRID_BITS: i32 = 58;
/// How often a result may be noded again. Once is nearly always enough.
const MAX_REPAIRS: usize = 8;

/// A ring without its closing point. The area is where the rings, taken together, wind anticlockwise.
pub(super) type Ring = Vec<Xy>;

/// The rings of a shape's polygons, each with its area on the left.
pub(super) fn rings(shape: &Shape) -> Vec<Ring> {
    let mut all = Vec::new();
    for leaf in shape.leaves() {
        let Shape::Polygon(rings) = leaf else { continue };
        for (position, ring) in rings.iter().enumerate() {
            let mut points: Ring = ring[1..].iter().map(|at| at.xy()).collect();
            if (signed_area(ring) > 0.0) != (position == 0) {
                points.reverse();
            }
            all.push(points);
        }
    }
    all
}

/// Gives polygons whose outer rings run clockwise. Every coordinate must be finite.
pub(super) fn combine(first: &[Ring], second: &[Ring], rule: OverlayRule) -> Vec<Shape> {
    filled(first, second, rule, FillRule::Positive)
}

/// The places around which a buffer's traces wind. Its outline has no slivers, so it is not noded again.
pub(super) fn traced(traces: &[Ring]) -> Vec<Shape> {
    overlay(traces, &[], OverlayRule::Subject, FillRule::Positive, FineBits::Restore).into_polygons()
}

/// The places that lie inside an odd number of rings, whichever way those run.
pub(super) fn odd_places(rings: &[Ring]) -> Vec<Shape> {
    filled(rings, &[], OverlayRule::Subject, FillRule::EvenOdd)
}

fn filled(first: &[Ring], second: &[Ring], rule: OverlayRule, fill: FillRule) -> Vec<Shape> {
    let mut result = overlay(first, second, rule, fill, FineBits::Restore);
    for repair in 0..MAX_REPAIRS {
        if result.is_untangled() {
            break;
        }
        // The rings keep the way that they run, so a sliver that was turned inside out disappears.
        let mut rings = Vec::new();
        result
            .polygons
            .each_path(&mut |_, ring| rings.push(ring[1..].iter().rev().map(|at| at.xy()).collect()));
        let fine_bits = if repair == 0 { FineBits::Restore } else { FineBits::Drop };
        result = overlay(&rings, &[], OverlayRule::Subject, FillRule::Positive, fine_bits);
    }
    result.into_polygons()
}

/// What becomes of the bits below the grid, which a coordinate has if it is far smaller than the largest.
#[derive(Clone, Copy, PartialEq)]
enum FineBits {
    Restore,
    /// For a result that is not valid with them.
    Drop,
}

/// The result of an overlay, in floats.
struct Rounded {
    polygons: Shape,
    /// The crossings that rounding has moved off the grid.
    moved: HashSet<PointKey>,
    has_fine_bits: bool,
}

impl Rounded {
    fn into_polygons(self) -> Vec<Shape> {
        match self.polygons {
            Shape::Parts(_, polygons) => polygons,
            polygon => vec![polygon],
        }
    }

    /// Whether edges meet only at their ends, and one that ends at a moved crossing meets only its
    /// neighbours.
    fn is_untangled(&self) -> bool {
        if self.moved.is_empty() && !self.has_fine_bits {
            return true;
        }
        let prepared = Prepared::of_shape(&self.polygons);
        let mut is_untangled = true;
        self.polygons.each_path(&mut |_, ring| {
            for ends in ring.windows(2) {
                let edge = Edge(ends[0].xy(), ends[1].xy());
                let has_moved = self.moved.contains(&key(edge.0)) || self.moved.contains(&key(edge.1));
                if !(is_untangled && (has_moved || self.has_fine_bits)) {
                    continue;
                }
                let bounds = edge.bounds();
                let mut met = 0;
                prepared.each_edge_near(&bounds, &mut |other| {
                    if has_moved {
                        met += usize::from(edge.intersection_point(other).is_some());
                    } else if other.0 != edge.0 && other.0 != edge.1 && other.bounds().intersects(&bounds) {
                        is_untangled &= !(edge.holds(other.0) || other.1 != edge.0 && edge.crosses(other));
                    }
                });
                // The edge itself and its two neighbours.
                is_untangled &= met <= 3;
            }
        });
        is_untangled
    }
}

fn overlay(
    first: &[Ring],
    second: &[Ring],
    rule: OverlayRule,
    fill: FillRule,
    fine_bits: FineBits,
) -> Rounded {
    let mut moved = HashSet::new();
    let largest =
        first.iter().chain(second).flatten().flatten().fold(0.0, |most, value| value.abs().max(most));
    if largest == 0.0 {
        return Rounded { polygons: Shape::empty(Kind::MultiPolygon), moved, has_fine_bits: false };
    }
    let scale = 2f64.powi((GRID_BITS - largest.log2().ceil() as i32).min(f64::MAX_EXP - 1));
    let options = IntOverlayOptions {
        preserve_input_collinear: true,
        preserve_output_collinear: true,
        output_direction: ContourDirection::Clockwise,
        min_output_area: 0,
        ogc: true,
    };
    let mut overlay = Overlay::<i64>::new_custom(0, options, Solver::default());
    let mut rounded = HashMap::new();
    for (rings, role) in [(first, ShapeType::Subject), (second, ShapeType::Clip)] {
        for ring in rings {
            let mut on_grid = |value: f64| {
                let scaled = (value * scale).round();
                if scaled / scale != value && fine_bits == FineBits::Restore {
                    rounded.insert(scaled as i64, value);
                }
                scaled as i64
            };
            let points: Vec<_> = ring.iter().map(|&[x, y]| IntPoint::new(on_grid(x), on_grid(y))).collect();
            overlay.add_contour(&points, role);
        }
    }
    let off_grid = |value: i64| rounded.get(&value).copied().unwrap_or(value as f64 / scale);
    let mut to_coord = |at: &IntPoint<i64>| {
        let coord = Coord::flat(off_grid(at.x), off_grid(at.y));
        if at.x as f64 as i64 != at.x || at.y as f64 as i64 != at.y {
            moved.insert(key(coord.xy()));
        }
        coord
    };
    let polygons = overlay.overlay(rule, fill).into_iter().filter_map(|contours| {
        let mut rings = contours.iter().map(|contour| {
            let closed = contour.iter().chain(contour.first());
            let mut ring: Vec<_> = closed.map(&mut to_coord).collect();
            ring.dedup();
            (ring.len() >= 4 && signed_area(&ring) != 0.0).then_some(ring)
        });
        let outer = rings.next()??;
        Some(Shape::Polygon([outer].into_iter().chain(rings.flatten()).collect()))
    });
    let polygons = Shape::Parts(Kind::MultiPolygon, polygons.collect());
    Rounded { polygons, moved, has_fine_bits: !rounded.is_empty() }
}
