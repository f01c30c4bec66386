//! Shapes: their formats, measures and predicates, with PostGIS's answers.
//!
//! A shape has three forms, and each function takes the cheapest that serves it:
//!
//! | Form | Is | For |
//! |---|---|---|
//! | [`Stored`] | The bytes in a column | A point's coordinates or any shape's box, without decoding |
//! | [`Prepared`] | Edges under a tree of boxes | Predicates and distances, above all repeated ones |
//! | [`Geometry`] | A tree of parts | Taking shapes apart and making new ones |
//!
//! This crate knows neither SQL nor Arrow.

mod bounds;
mod build;
mod error;
mod extent;
pub mod format;
mod metric;
mod modifier;
pub mod overlay;
pub mod plane;
mod shape;
mod space;
pub mod sphere;
mod stored;
mod transform;

pub use bounds::Bounds;
pub use error::{Error, ErrorKind, Result};
pub use extent::Extent;
pub use metric::Metric;
pub use modifier::{Modifier, WGS84, checked_srid, same_srid};
pub use plane::{Location, Predicate, Prepared};
pub use shape::{Coord, Geometry, Kind, Shape};
pub use stored::Stored;
