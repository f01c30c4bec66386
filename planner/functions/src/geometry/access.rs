//! A shape's properties and parts.

use seine_geometry::{Coord, Extent, Geometry, Kind, Shape, Stored, plane};
use seine_types::{Result, Value, bail, err};

use super::{Cell, Row, for_both, point_of};
use crate::FunctionRegistry;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for (axis, name) in ["st_x", "st_y", "st_z"].into_iter().enumerate() {
        registry.scalar(
            name,
            "geometry -> float8",
            kernel!(|shape: &[u8]| {
                let shape = Stored::new(shape);
                Ok(point_of(shape)?.filter(|_| axis < 2 || shape.has_z()).map(|at| [at.x, at.y, at.z][axis]))
            }),
        );
    }
    for (at, name) in
        ["st_xmin", "st_ymin", "st_zmin", "st_xmax", "st_ymax", "st_zmax"].into_iter().enumerate()
    {
        registry.scalar(
            name,
            "box3d -> float8",
            kernel!(|extent: &[u8]| Ok(Extent::from_stored(extent).map(|e| [e.min, e.max][at / 3][at % 3])?)),
        );
    }
    declare_properties(registry);
    declare_parts(registry);
}

fn declare_properties(registry: &mut FunctionRegistry) {
    for_both(registry, "geometrytype", &["shape -> text"], |row| {
        Ok(row.stored(0).kind().name().to_uppercase().into())
    });
    registry.dynamic("st_geometrytype", "geometry -> text", |row| {
        Ok(format!("ST_{}", row.stored(0).kind().name()).into())
    });
    registry.dynamic("st_dimension", "geometry -> int4", |row| Ok(row.geometry(0)?.shape.dimension().into()));
    for name in ["st_ndims", "st_coorddim"] {
        registry.dynamic(name, "geometry -> int2", |row| Ok((2 + usize::from(row.stored(0).has_z())).into()));
    }
    registry
        .dynamic("st_zmflag", "geometry -> int2", |row| Ok((2 * usize::from(row.stored(0).has_z())).into()));
    registry.dynamic("st_isempty", "geometry -> bool", |row| Ok(row.stored(0).is_empty().into()));
    registry
        .dynamic("st_iscollection", "geometry -> bool", |row| Ok(row.stored(0).kind().has_parts().into()));
    registry.dynamic("st_isclosed", "geometry -> bool", |row| {
        Ok(plane::is_closed(&row.geometry(0)?.shape, row.stored(0).has_z()).into())
    });
    registry.dynamic("st_issimple", "geometry -> bool", |row| {
        Ok(plane::is_simple(&row.geometry(0)?.shape).into())
    });
    registry.dynamic("st_isring", "geometry -> bool", |row| {
        let line = Shape::Line(row.line(0)?);
        Ok((plane::is_closed(&line, false) && plane::is_simple(&line)).into())
    });
    registry
        .dynamic("st_isvalid", "geometry -> bool", |row| {
            let fault = plane::invalidity(&row.geometry(0)?.shape);
            // After a cancel, the notice could reach a later statement.
            row.call.context.cancel.check()?;
            Ok(fault
                .inspect(|fault| row.call.context.notice(err!(SUCCESSFUL_COMPLETION, "{fault}")))
                .is_none()
                .into())
        })
        .sends_notices();
    registry.dynamic("st_isvalidreason", "geometry -> text", |row| {
        Ok(plane::invalidity(&row.geometry(0)?.shape).unwrap_or_else(|| "Valid Geometry".into()).into())
    });
    registry
        .dynamic("st_npoints", "geometry -> int4", |row| Ok(row.geometry(0)?.shape.coords().len().into()));
    registry.dynamic("st_nrings", "geometry -> int4", |row| {
        let mut rings = 0_usize;
        row.geometry(0)?.shape.each_path(&mut |kind, _| rings += usize::from(kind == Kind::Polygon));
        Ok(rings.into())
    });
    registry.dynamic("st_numpoints", "geometry -> int4", |row| {
        Ok(vertices(row)?.map(|points| points.len()).into())
    });
    for name in ["st_numinteriorrings", "st_numinteriorring"] {
        registry.dynamic(name, "geometry -> int4", |row| {
            Ok(rings(row)?.map(|rings| rings.len().saturating_sub(1)).into())
        });
    }
    registry.dynamic("st_numgeometries", "geometry -> int4", |row| {
        let shape = row.geometry(0)?.shape;
        Ok(if shape.is_empty() { 0 } else { shape.parts().len() }.into())
    });
}

fn declare_parts(registry: &mut FunctionRegistry) {
    registry.dynamic("st_geometryn", "geometry, int4 -> geometry", |row| {
        let shape = row.geometry(0)?.shape;
        Ok(row.alike(nth(shape.parts(), row.int(1)).filter(|_| !shape.is_empty())))
    });
    registry.dynamic("st_pointn", "geometry, int4 -> geometry", |row| {
        let points = vertices(row)?.unwrap_or_default();
        let from_end = if row.int(1) < 0 { points.len() as i64 + 1 } else { 0 };
        Ok(vertex(row, nth(&points, from_end + row.int(1))))
    });
    registry.dynamic("st_startpoint", "geometry -> geometry", |row| {
        Ok(vertex(row, row.geometry(0)?.shape.coords().first().copied()))
    });
    registry.dynamic("st_endpoint", "geometry -> geometry", |row| {
        Ok(vertex(row, vertices(row)?.unwrap_or_default().pop()))
    });
    registry.dynamic("st_exteriorring", "geometry -> geometry", |row| {
        Ok(row.alike(rings(row)?.map(|rings| Shape::Line(nth(&rings, 1).unwrap_or_default()))))
    });
    registry.dynamic("st_interiorringn", "geometry, int4 -> geometry", |row| {
        let rings = rings(row)?.unwrap_or_default();
        Ok(row.alike(nth(rings.get(1..).unwrap_or_default(), row.int(1)).map(Shape::Line)))
    });
    registry.dynamic("st_points", "geometry -> geometry", |row| {
        let points = row.geometry(0)?.shape.coords().into_iter().map(|at| Shape::Point(Some(at)));
        Ok(row.alike(Shape::Parts(Kind::MultiPoint, points.collect())))
    });
    registry.dynamic_overloads(
        "st_collectionextract",
        &["geometry -> geometry", "geometry, int4 -> geometry"],
        |row| {
            let kind = match row.optional_int(1).unwrap_or(0) {
                number @ 0..=3 => Kind::from_number(number as u32),
                _ => {
                    bail!(
                        INVALID_PARAMETER_VALUE,
                        "only points (1), lines (2) and polygons (3) can be extracted"
                    )
                }
            };
            Ok(row.alike(row.geometry(0)?.shape.extract(kind)))
        },
    );
    registry.dynamic_set("st_dump", "geometry -> (path int4[], geom geometry)", |row| dump(row, false));
    registry.dynamic_set("st_dumppoints", "geometry -> (path int4[], geom geometry)", |row| dump(row, true));
    registry.dynamic_set("st_dumprings", "geometry -> (path int4[], geom geometry)", |row| {
        let rings =
            rings(row)?.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "the argument must be a Polygon"))?;
        let polygon = row.geometry(0)?;
        let paths = (0..rings.len() as i32).map(|at| vec![Value::from(at)].into());
        let filled =
            rings.into_iter().map(|ring| polygon.with(Shape::Polygon(vec![ring])).to_stored().into());
        Ok(vec![paths.collect(), filled.collect()])
    });
}

/// Counts from 1.
fn nth<T: Clone>(items: &[T], number: i64) -> Option<T> {
    items.get(usize::try_from(number - 1).ok()?).cloned()
}

fn vertex(row: Row<'_>, at: Option<Coord>) -> Cell<'_> {
    row.alike(at.map(|at| Shape::Point(Some(at))))
}

/// `None` for anything but a line.
fn vertices(row: Row<'_>) -> Result<Option<Vec<Coord>>> {
    Ok(if let Shape::Line(points) = row.geometry(0)?.shape { Some(points) } else { None })
}

/// `None` for anything but a polygon.
fn rings(row: Row<'_>) -> Result<Option<Vec<Vec<Coord>>>> {
    Ok(if let Shape::Polygon(rings) = row.geometry(0)?.shape { Some(rings) } else { None })
}

/// Each leaf or each vertex, after the positions that lead to it.
fn dump(row: Row<'_>, to_vertices: bool) -> Result<Vec<Vec<Value>>> {
    let Geometry { srid, has_z, shape } = row.geometry(0)?;
    let mut paths = Vec::new();
    let mut shapes = Vec::new();
    let mut pending = if shape.is_empty() { Vec::new() } else { vec![(Vec::<Value>::new(), shape)] };
    while let Some((path, shape)) = pending.pop() {
        let parts = match shape {
            Shape::Parts(_, parts) => parts,
            Shape::Polygon(rings) if to_vertices => rings.into_iter().map(Shape::Line).collect(),
            Shape::Line(points) if to_vertices => {
                let points = (1..).zip(points).map(|(number, at): (i32, _)| (number, Shape::Point(Some(at))));
                for (number, shape) in points {
                    paths.push([&path[..], &[number.into()]].concat().into());
                    shapes.push(Geometry { srid, has_z, shape }.to_stored().into());
                }
                continue;
            }
            Shape::Point(at) if to_vertices => {
                pending.push((path, Shape::Line(at.into_iter().collect())));
                continue;
            }
            shape => {
                paths.push(path.into());
                shapes.push(Geometry { srid, has_z, shape }.to_stored().into());
                continue;
            }
        };
        let numbered = parts.into_iter().enumerate().rev();
        pending.extend(numbered.map(|(at, part)| ([&path[..], &[(at as i32 + 1).into()]].concat(), part)));
    }
    Ok(vec![paths, shapes])
}
