//! Shapes from numbers, and from other shapes put together.

use arrow::array::{ArrayRef, AsArray};
use seine_geometry::{Coord, Extent, Geometry, Shape, Stored, checked_srid, overlay, same_srid};
use seine_types::{Result, bail};

use super::{Cell, Row, for_both, map_shapes};
use crate::{FunctionRegistry, Invocation};

/// Makes one shape of several, or none of none.
type Combine = fn(Vec<Geometry>) -> seine_geometry::Result<Option<Geometry>>;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for name in ["st_point", "st_makepoint"] {
        registry.scalar(name, "float8, float8 -> geometry", |call| points(call, false));
    }
    registry.scalar("st_makepoint", "float8, float8, float8 -> geometry", |call| points(call, true));
    registry
        .scalar("st_point", "float8, float8, int4 -> geometry", |call| points(call, false))
        .names(&["x", "y", "srid"]);
    registry
        .scalar("st_pointz", "float8, float8, float8, int4 -> geometry", |call| points(call, true))
        .names(&["xcoordinate", "ycoordinate", "zcoordinate", "srid"])
        .defaults([0.into()]);
    registry.scalar("st_setsrid", "geometry, int4 -> geometry", |call| {
        map_shapes(call, |(shape, srid): (&[u8], i32), out| {
            Stored::new(shape).write_with_srid(checked_srid(srid)?, out);
            Ok(())
        })
    });
    registry.dynamic("st_setsrid", "geography, int4 -> geography", |row| {
        seine_geometry::sphere::check_srid(row.int(1) as i32)?;
        Ok(row.bytes(0).into())
    });
    for_both(registry, "st_srid", &["shape -> int4"], |row| Ok(i64::from(row.stored(0).srid()).into()));

    registry
        .dynamic("st_makeenvelope", "float8, float8, float8, float8, int4 -> geometry", |row| {
            let min = [row.float(0)?, row.float(1)?, 0.0];
            let max = [row.float(2)?, row.float(3)?, 0.0];
            let srid = checked_srid(row.int(4) as i32)?;
            Ok(Geometry { srid, has_z: false, shape: Extent { srid, min, max }.rectangle() }.into())
        })
        .defaults([0.into()]);
    registry.dynamic("st_makebox2d", "geometry, geometry -> box2d", |row| {
        Ok(box_between(row)?.map(|extent| extent.flattened()).into())
    });
    registry.dynamic("st_3dmakebox", "geometry, geometry -> box3d", |row| Ok(box_between(row)?.into()));

    registry.scalar("st_makeline", "geometry, geometry -> geometry", |call| {
        map_shapes(call, |(start, end): (&[u8], &[u8]), out| {
            let start = Stored::new(start);
            let end = Stored::new(end);
            if start.write_line_to(end, out) {
                return Ok(());
            }
            let ends = vec![start.decode()?, end.decode()?];
            if let Some(end) =
                ends.iter().find(|end| end.shape.dimension() == 2 || end.shape.kind().has_parts())
            {
                let kind = end.shape.kind().name();
                bail!(INVALID_PARAMETER_VALUE, "a line is made of points or lines, not a {kind}");
            }
            Geometry::line_through(ends)?.inspect(|line| line.store(out));
            Ok(())
        })
    });
    registry.dynamic_with_nulls("st_collect", "geometry, geometry -> geometry", |row| {
        match (row.has(0), row.has(1)) {
            (true, true) => Ok(Geometry::collect(vec![row.geometry(0)?, row.geometry(1)?])?.into()),
            (first, _) => Ok(row.value(usize::from(!first))?.into()),
        }
    });
    let of_arrays: [(&str, Combine); 3] = [
        ("st_makeline", Geometry::line_through),
        ("st_collect", Geometry::collect),
        ("st_union", overlay::union_all),
    ];
    for (name, combine) in of_arrays {
        registry.scalar(name, "geometry[] -> geometry", move |call| combined(call, combine));
    }
    registry.dynamic_overloads(
        "st_makepolygon",
        &["geometry -> geometry", "geometry, geometry[] -> geometry"],
        |row| {
            let holes = if row.has(1) { row.list(1)? } else { [].into() };
            let holes = holes.iter().filter_map(|hole| hole.as_bytes()).map(Stored::new);
            let rings = [row.stored(0)].into_iter().chain(holes).map(Stored::decode);
            Ok(Geometry::polygon_of(rings.collect::<Result<_, _>>()?)?.into())
        },
    );
    registry.dynamic("st_polygon", "geometry, int4 -> geometry", |row| {
        let ring = Geometry { srid: checked_srid(row.int(1) as i32)?, ..row.geometry(0)? };
        Ok(Geometry::polygon_of(vec![ring])?.into())
    });
    registry.dynamic_overloads(
        "st_addpoint",
        &["geometry, geometry -> geometry", "geometry, geometry, int4 -> geometry"],
        |row| {
            let mut line = row.line(0)?;
            let at = row.optional_int(2).filter(|&at| at != -1).map_or(line.len(), |at| at as usize);
            if at > line.len() {
                bail!(INVALID_PARAMETER_VALUE, "position {} is not between 0 and {}", row.int(2), line.len());
            }
            let has_z = row.stored(0).has_z();
            line.splice(at..at, row.point(1)?.map(|point| if has_z { point } else { point.xy().into() }));
            Ok(row.alike(Shape::Line(line)))
        },
    );
    registry.dynamic("st_multi", "geometry -> geometry", |row| {
        Ok(row.alike(row.geometry(0)?.shape.into_multi()))
    });
}

/// The coordinates come first, and then perhaps an SRID.
fn points(call: &Invocation<'_>, has_z: bool) -> Result<ArrayRef> {
    let store = |at: Coord, srid: Option<i32>, out: &mut Vec<u8>| {
        Geometry { srid: checked_srid(srid.unwrap_or(0))?, has_z, shape: Shape::Point(Some(at)) }.store(out);
        Ok(())
    };
    if has_z {
        return map_shapes(call, |(x, y, z, srid), out| store(Coord { x, y, z }, srid, out));
    }
    map_shapes(call, |(x, y, srid), out| store(Coord { x, y, z: 0.0 }, srid, out))
}

fn box_between(row: Row<'_>) -> Result<Option<Extent>> {
    let srid = row.stored(0).srid();
    same_srid(srid, row.stored(1).srid())?;
    let corners = row.point(0)?.zip(row.point(1)?);
    Ok(corners.map(|(a, b)| Extent { srid, ..Extent::between([a.x, a.y, a.z], [b.x, b.y, b.z]) }))
}

/// Passes over an array's NULLs.
fn combined(call: &Invocation<'_>, combine: Combine) -> Result<ArrayRef> {
    map_shapes(call, |row: Row<'_>, out| {
        let (arrays, at) = row.slot(0);
        let elements = arrays.as_list::<i32>().value(at);
        let parts = elements.as_binary_view().iter().flatten().map(|part| Stored::new(part).decode());
        combine(parts.collect::<Result<_, _>>()?)?.inspect(|whole| whole.store(out));
        Ok(())
    })
}

impl From<Extent> for Cell<'_> {
    fn from(extent: Extent) -> Self {
        let mut bytes = Vec::new();
        extent.store(&mut bytes);
        bytes.into()
    }
}
