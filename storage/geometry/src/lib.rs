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
//! The modules form layers. Each uses only those in the rows below it, or before it in its own row:
//!
//! | Modules | Job |
//! |---|---|
//! | `sphere`, `distance` | Geography, and distances between any two shapes |
//! | `plane`, `space`, `overlay` | Predicates and measures in two and three dimensions, set operations and buffers |
//! | `globe`, `metric`, `transform` | Distances between points, and coordinate systems |
//! | `wkb`, `stored`, `modifier`, `extent`, `format` | Binary and text forms |
//! | `error`, `srid`, `number`, `vector`, `bounds`, `shape`, `build` | Decoded shapes, and what they are made of |
//!
//! This crate knows neither SQL nor Arrow.

mod bounds;
mod build;
mod distance;
mod error;
mod extent;
pub mod format;
mod globe;
mod metric;
mod modifier;
mod number;
pub mod overlay;
pub mod plane;
mod shape;
mod space;
pub mod sphere;
mod srid;
mod stored;
mod transform;
mod vector;
pub mod wkb;

pub use bounds::Bounds;
pub use error::{Error, ErrorKind, Result};
pub use extent::Extent;
pub use metric::Metric;
pub use modifier::Modifier;
pub use plane::{Location, Predicate, Prepared};
pub use shape::{Coord, Geometry, Kind, Shape};
pub use srid::{WGS84, checked_srid, same_srid};
pub use stored::Stored;
