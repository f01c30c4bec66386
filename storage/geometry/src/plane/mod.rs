//! Shapes in the plane, where heights play no part.
//!
//! Which side of an edge a point lies on is decided exactly, so the predicates have no tolerance.

mod along;
pub(crate) mod arrangement;
mod box_index;
pub(crate) mod edge;
mod exact;
mod hull;
mod measure;
mod predicate;
mod prepared;
mod redraw;
mod relate;
mod thin;
mod validity;

pub use along::{interpolate, locate_along, substring};
pub use hull::convex_hull;
pub(crate) use measure::signed_area;
pub use measure::{
    area, azimuth, boundary, centroid, hausdorff_distance, is_closed, length, max_distance, point_on_surface,
    stored_length,
};
pub use predicate::Predicate;
pub use prepared::{Location, Prepared};
pub use redraw::{orient, segmentize};
pub use relate::{matches_pattern, relate};
pub use thin::{simplify, snap_to_grid};
pub use validity::{invalidity, is_simple};
