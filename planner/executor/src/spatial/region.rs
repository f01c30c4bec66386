//! The region that lets a scan skip segments, blocks and rows that are too far from one place.

use std::sync::Arc;

use seine_geometry::Stored;
use seine_plan::Expr;
use seine_plan::physical::ScanRegion;
use seine_tables::spatial::{Extent, Position, RegionFilter, RegionUse, RowLocation};
use seine_types::Value;

use super::frame::Frame;
use crate::runtime::OperatorContext;

/// `None` if the place or the radius is NULL, fails or is out of the ordinary, which the row filter then deals with.
pub(crate) fn region_filter(context: &OperatorContext, region: &ScanRegion) -> Option<RegionFilter> {
    let float = |expr: &Expr| context.constant(expr).ok()?.as_float();
    let frame = Frame::new(region.metric, region.relation, region.resolution, 0.0);
    let (extent, srid) = match region.metric {
        None => {
            let mut at = Position::default();
            for (coordinate, axis) in at.iter_mut().zip(&region.origin) {
                *coordinate = float(axis).filter(|coordinate| coordinate.is_finite())?;
            }
            (Extent::at(at), None)
        }
        Some(_) => {
            let Value::Bytes(bytes) = context.constant(&region.origin[0]).ok()? else { return None };
            let shape = Stored::new(&bytes);
            let extent = match frame.place(shape, None) {
                RowLocation::Point(at) => Extent::at(at),
                RowLocation::Shape(extent) => extent,
                RowLocation::Unplaced | RowLocation::Remote => return None,
            };
            (extent, frame.compares_srids().then(|| shape.srid()))
        }
    };
    // A negative radius may be an error, which only a row can raise.
    let radius = float(&region.radius).filter(|radius| *radius >= 0.0)? + frame.rounding(&extent);
    let squared = Some(if region.is_radius_squared { radius } else { radius * radius })
        .filter(|squared| squared.is_finite())?;
    let reach = Arc::new(frame.reach(&extent, squared));
    Some(RegionFilter { columns: region.columns.clone(), srid, region: reach, purpose: RegionUse::Filter })
}
