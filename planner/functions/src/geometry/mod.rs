//! PostGIS's functions and operators: their signatures, and a line or two each that calls
//! `seine-geometry`.
//!
//! Most decode each shape, and take a dynamic `Row`. Those that run over millions of points read the
//! stored bytes in place, and write into one reused buffer.

mod access;

mod construct;
mod derive;
mod formats;
mod measure;
mod metadata;
mod relate;

use std::cell::RefCell;

use arrow::array::ArrayRef;
use seine_geometry::{Coord, Geometry, Kind, Shape, Stored};
use seine_types::{Result, bail};

use crate::kernel::{Argument, COSTLY_VALUE_BYTES, Cell, Row, RowKernel};
use crate::{FunctionRegistry, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.long_from(COSTLY_VALUE_BYTES, access::declare);
    registry.long_from(COSTLY_VALUE_BYTES, construct::declare);
    registry.long_from(COSTLY_VALUE_BYTES, derive::declare);
    formats::declare(registry);
    registry.long_from(COSTLY_VALUE_BYTES, measure::declare);
    registry.on_server(metadata::declare);
    registry.long_from(COSTLY_VALUE_BYTES, relate::declare);
}

/// Declares each signature for geometry and for geography, which it calls `shape`.
fn for_both(registry: &mut FunctionRegistry, name: &'static str, signatures: &[&str], kernel: RowKernel) {
    for signature in signatures {
        for ty in ["geometry", "geography"] {
            registry.dynamic(name, &signature.replace("shape", ty), kernel);
        }
    }
}

/// Makes a column of shapes through one reused buffer. `write` fills it, or leaves it empty to give NULL.
pub(crate) fn map_shapes<'a, A: Argument<'a>>(
    call: &'a Invocation<'a>,
    mut write: impl FnMut(A, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    let buffer = RefCell::new(Vec::new());
    call.map(|arguments| {
        let mut shape = buffer.borrow_mut();
        shape.clear();
        write(arguments, &mut shape)?;
        Ok((!shape.is_empty()).then_some(shape))
    })
}

impl<'a> Row<'a> {
    fn stored(self, argument: usize) -> Stored<'a> {
        Stored::new(self.bytes(argument))
    }

    fn geometry(self, argument: usize) -> Result<Geometry> {
        Ok(self.stored(argument).decode()?)
    }

    fn float(self, argument: usize) -> Result<f64> {
        Ok(self.value(argument)?.as_float().unwrap_or_default())
    }

    /// An argument that must be a point; `None` if it is empty.
    fn point(self, argument: usize) -> Result<Option<Coord>> {
        point_of(self.stored(argument))
    }

    /// The vertices of an argument that must be a line.
    fn line(self, argument: usize) -> Result<Vec<Coord>> {
        match self.geometry(argument)?.shape {
            Shape::Line(points) => Ok(points),
            other => bail!(
                INVALID_PARAMETER_VALUE,
                "the argument must be a LineString, not a {}",
                other.kind().name()
            ),
        }
    }

    /// A result with the first argument's SRID and dimensions.
    fn alike(self, shape: impl Into<Option<Shape>>) -> Cell<'a> {
        let first = self.stored(0);
        shape.into().map(|shape| Geometry { srid: first.srid(), has_z: first.has_z(), shape }).into()
    }

    /// A result with the first argument's SRID, and no heights.
    fn flat(self, shape: impl Into<Option<Shape>>) -> Cell<'a> {
        shape.into().map(|shape| Geometry { srid: self.stored(0).srid(), has_z: false, shape }).into()
    }
}

#[inline]
fn point_of(shape: Stored<'_>) -> Result<Option<Coord>> {
    match shape.point() {
        None if shape.kind() != Kind::Point => {
            bail!(INVALID_PARAMETER_VALUE, "the argument must be a Point, not a {}", shape.kind().name())
        }
        point => Ok(point),
    }
}

impl From<Geometry> for Cell<'_> {
    fn from(geometry: Geometry) -> Self {
        geometry.to_stored().into()
    }
}

fn number(value: impl Into<Option<f64>>) -> Cell<'static> {
    Cell::Other(value.into().into())
}
