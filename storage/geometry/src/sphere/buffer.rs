//! A geography's buffer. As in PostGIS, it is drawn on the map of the shape's UTM zone.

use std::f64::consts::TAU;

use super::arcs::{box_in_space, place};
use super::{RADIUS_METRES, SPHEROID_SLACK, project};
use crate::error::bail;
use crate::overlay::{self, BufferStyle};
use crate::transform::utm_zone;
use crate::vector::{add_scaled, normalize};
use crate::{Coord, Geometry, Kind, Result, Shape, WGS84};

/// Beyond these, PostGIS takes other projections.
const MAX_LATITUDE: f64 = 70.0;
const MAX_DEGREES_WIDE: f64 = 6.0;

pub fn buffer(geography: Geometry, metres: f64, style: BufferStyle) -> Result<Shape> {
    match (zone(&geography.shape)?, &geography.shape, style.circle_corners()) {
        (_, shape, _) if shape.is_empty() => Ok(Shape::empty(Kind::Polygon)),
        (Some(zone), ..) => {
            let mapped = geography.transformed(zone)?;
            Ok(mapped.with_flat(overlay::buffer(&mapped.shape, metres, style)?).transformed(WGS84)?.shape)
        }
        (None, Shape::Point(Some(centre)), Some(corners)) => circle(*centre, metres, corners),
        _ => bail!(
            Unsupported,
            "a geography's buffer is supported only for a point, or for a shape under {MAX_DEGREES_WIDE} degrees wide and within {MAX_LATITUDE} of the equator"
        ),
    }
}

/// The zone of the middle of a shape's box, if the shape is narrow and far from the poles.
fn zone(shape: &Shape) -> Result<Option<i32>> {
    let sides = box_in_space(shape)?;
    let corners = (0..8)
        .filter_map(|bits: usize| normalize([0, 1, 2].map(|axis: usize| sides[(bits >> axis) & 1][axis])));
    let middle = place(corners.clone().fold([0.0; 3], |sum, corner| add_scaled(sum, 1.0, corner)));
    let turns = corners.map(|corner| super::wrapped(place(corner).x - middle.x));
    let [west, east] = turns.fold([0.0_f64; 2], |[west, east], turn| [west.min(turn), east.max(turn)]);
    Ok((middle.y.abs() <= MAX_LATITUDE && east - west < MAX_DEGREES_WIDE).then(|| utm_zone(middle)))
}

/// A polygon whose corners are all so far from a point.
fn circle(centre: Coord, metres: f64, corners: usize) -> Result<Shape> {
    if metres <= 0.0 {
        return Ok(Shape::empty(Kind::Polygon));
    } else if metres >= RADIUS_METRES * (1.0 - SPHEROID_SLACK) * TAU / 4.0 {
        bail!(Argument, "a geography's buffer must be smaller than a hemisphere");
    }
    let corner = |at: usize| project(centre, metres, TAU * (0.25 + (at % corners) as f64 / corners as f64));
    Ok(Shape::Polygon(vec![(0..=corners).map(corner).collect::<Result<_>>()?]))
}
