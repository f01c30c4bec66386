//! PostGIS's functions and operators: their signatures, and a line or two each that calls
//! `seine-geometry`.
//!
//! Most are written a row at a time, as `cells`. Those that run over millions of points read the
//! stored bytes in place, and write into one reused buffer.

mod access;
pub(super) mod cast;
mod construct;
mod derive;
mod formats;
mod measure;
mod registry;
mod relate;

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, BinaryViewBuilder};
use foldhash::HashSet;
use seine_geometry::{Coord, Geometry, Kind, Shape, Stored};
use seine_types::{Result, bail};

use crate::aggregates::AggregateFunction;
use crate::cells::{Cell, Row};
use crate::{Invocation, Table, check_length};

pub(super) fn declare(table: &mut Table) {
    access::declare(table);
    construct::declare(table);
    derive::declare(table);
    formats::declare(table);
    measure::declare(table);
    table.on_server(registry::declare);
    relate::declare(table);
}

/// Whether PostGIS has a function, aggregate or operator of this name.
pub fn is_postgis_name(name: &str) -> bool {
    static OWN: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let mut table = Table::default();
        declare(&mut table);
        table.into_functions().iter().map(|function| function.name).collect()
    });
    let is_cast = matches!(name, "geometry" | "geography" | "box2d" | "box3d");
    is_cast || OWN.contains(name) || name.starts_with("st_") && !AggregateFunction::overloads(name).is_empty()
}

type RowKernel = for<'a> fn(Row<'a>) -> Result<Cell<'a>>;

/// Declares each signature for geometry and for geography, which it calls `shape`.
fn for_both(table: &mut Table, name: &'static str, signatures: &[&str], kernel: RowKernel) {
    for signature in signatures {
        for ty in ["geometry", "geography"] {
            table.cell(name, &signature.replace("shape", ty), kernel);
        }
    }
}

/// Makes a column of shapes. `write` fills an empty buffer for each row without a NULL argument, or
/// leaves it empty to give NULL.
fn each_shape(
    call: &Invocation<'_>,
    write: &mut dyn FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    let (nulls, mut shapes, mut shape) =
        (call.nulls(), BinaryViewBuilder::with_capacity(call.rows), Vec::new());
    for row in 0..call.rows {
        call.context.cancel.check()?;
        shape.clear();
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(row, &mut shape)?;
        }
        check_length(shape.len())?;
        shapes.append_option((!shape.is_empty()).then_some(&shape));
    }
    Ok(Arc::new(shapes.finish()))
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
