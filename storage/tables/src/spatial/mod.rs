//! Where rows lie in space: boxes around blocks and segments, and the stored spatial index.
//!
//! A segment's spatial index is a copy of its coordinates and row numbers, cut into leaves along a
//! Morton curve. The curve is the same for every segment, since it halves space at the roundest
//! binary number in reach rather than in the middle of the data:
//!
//! ```text
//! segment 1      segment 2      So the leaves of two segments are cells that either nest or
//! +---+---+      +-+-+---+      lie apart, and a join can merge many segments' leaves into
//! |   |   |      +-+-+   |      one tree without looking at a point.
//! +-+-+---+      +-+-+---+
//! +-+-+   |      |   |   |
//! +-+-+---+      +---+---+
//! ```
//!
//! The index is only a filter: it rules out rows that are certainly elsewhere, and the exact predicate
//! tests the rest.

mod build;
mod index;
mod near;

pub use crate::coordinates::extent::{
    AXES, Extent, Plane, Point, Position, gap, greatest, least, squared_length,
};
pub use crate::coordinates::place::{MAX_COORDINATE, RowLocation, Space, SpatialSummary};
pub(crate) use build::write;
pub use index::{SpatialIndex, SpatialLeaf};
pub use near::{Region, RegionFilter, RegionUse, pieces};
pub(crate) use near::{SpatialCandidates, of_key};
