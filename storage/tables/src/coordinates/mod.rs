//! Positions and bounding boxes of rows, whether their columns are numbers, geometries or geographies.
//!
//! Zone maps and spatial indexes are both computed from these.

pub(crate) mod extent;
pub(crate) mod number;
pub(crate) mod place;
