//! Shapes that are worked out from others.

use seine_geometry::overlay::{self, BufferStyle, Operation};
use seine_geometry::{Coord, Extent, Geometry, Prepared, Shape, plane, same_srid, sphere};
use seine_types::{Result, Type};

use super::{Cell, Row, RowKernel, for_both};
use crate::FunctionRegistry;

const UNARY: &str = "geometry -> geometry";
const BINARY: &str = "geometry, geometry -> geometry";

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.dynamic("st_envelope", UNARY, |row| Ok(Extent::envelope(row.stored(0))?.into()));
    registry.dynamic("st_boundary", UNARY, |row| Ok(row.alike(plane::boundary(&row.geometry(0)?.shape))));
    registry
        .dynamic("st_convexhull", UNARY, |row| Ok(row.alike(plane::convex_hull(&row.geometry(0)?.shape)?)));
    registry.dynamic("st_centroid", UNARY, |row| {
        Ok(row.flat(Shape::Point(plane::centroid(&row.geometry(0)?.shape))))
    });
    registry.dynamic("st_pointonsurface", UNARY, |row| {
        let shape = row.geometry(0)?.shape;
        let point = Shape::Point(plane::point_on_surface(&shape)?);
        Ok(if shape.dimension() < 2 { row.alike(point) } else { row.flat(point) })
    });
    registry.dynamic("st_closestpoint", BINARY, |row| {
        Ok(row.flat(shortest_line(row)?.map(|[at, _]| Shape::Point(Some(at)))))
    });
    registry.dynamic("st_shortestline", BINARY, |row| {
        Ok(row.flat(shortest_line(row)?.map(|ends| Shape::Line(ends.into()))))
    });
    registry.dynamic("st_lineinterpolatepoint", "geometry, float8 -> geometry", |row| {
        Ok(row.alike(Shape::Point(plane::interpolate(&row.line(0)?, row.float(1)?)?)))
    });
    registry.dynamic("st_linesubstring", "geometry, float8, float8 -> geometry", |row| {
        Ok(row.alike(plane::substring(&row.line(0)?, row.float(1)?, row.float(2)?)?))
    });
    registry.dynamic("st_simplify", "geometry, float8 -> geometry", |row| {
        Ok(row.alike(plane::simplify(&row.geometry(0)?.shape, row.float(1)?)))
    });
    registry.dynamic_overloads(
        "st_snaptogrid",
        &["geometry, float8 -> geometry", "geometry, float8, float8 -> geometry"],
        |row| {
            let sizes = [row.float(1)?, row.float(if row.has(2) { 2 } else { 1 })?];
            Ok(row.alike(plane::snap_to_grid(&row.geometry(0)?.shape, sizes)))
        },
    );
    let expansions = [
        "geometry, float8 -> geometry",
        "geometry, float8, float8 -> geometry",
        "box2d, float8 -> box2d",
        "box2d, float8, float8 -> box2d",
        "box3d, float8 -> box3d",
    ];
    registry.dynamic_overloads("st_expand", &expansions, expand);
    registry.dynamic("st_project", "geography, float8, float8 -> geography", |row| {
        let Some(from) = row.point(0)? else { return Ok(Cell::NULL) };
        Ok(row.flat(Shape::Point(Some(sphere::project(from, row.float(1)?, row.float(2)?)?))))
    });
    declare_overlays(registry);
    registry.long_from(0, declare_buffers);
    declare_moves(registry);
}

fn declare_overlays(registry: &mut FunctionRegistry) {
    fn apply(row: Row<'_>, operation: Operation) -> Result<Cell<'_>> {
        Ok(operation.apply(&row.geometry(0)?, &row.geometry(1)?)?.into())
    }
    registry.dynamic("st_intersection", BINARY, |row| apply(row, Operation::Intersection));
    registry.dynamic("st_union", BINARY, |row| apply(row, Operation::Union));
    registry.dynamic("st_difference", BINARY, |row| apply(row, Operation::Difference));
    registry.dynamic("st_symdifference", BINARY, |row| apply(row, Operation::SymmetricDifference));
    registry.dynamic("st_makevalid", UNARY, |row| Ok(overlay::make_valid(row.geometry(0)?)?.into()));
    registry.dynamic("st_unaryunion", UNARY, |row| Ok(overlay::union_all(vec![row.geometry(0)?])?.into()));
}

/// A style can ask for any number of vertices, so even a small shape can take long.
fn declare_buffers(registry: &mut FunctionRegistry) {
    for_both(registry, "st_buffer", &["shape, float8 -> shape", "shape, float8, text -> shape"], |row| {
        buffer(row, BufferStyle::parse(row.optional_text(2).unwrap_or_default())?)
    });
    for_both(registry, "st_buffer", &["shape, float8, int4 -> shape"], |row| {
        buffer(row, BufferStyle::round(row.int(2) as i32)?)
    });
}

fn declare_moves(registry: &mut FunctionRegistry) {
    registry.dynamic("st_transform", "geometry, int4 -> geometry", |row| {
        Ok(row.geometry(0)?.transformed(row.int(1) as i32)?.into())
    });
    registry.dynamic("st_force2d", UNARY, |row| Ok(row.flat(row.geometry(0)?.shape)));
    let raise: RowKernel = |row| {
        let mut geometry = row.geometry(0)?;
        let z = row.float(1)?;
        if !geometry.has_z {
            geometry.shape.move_coords(&mut |at| Coord { z, ..at });
        }
        Ok(Geometry { has_z: true, ..geometry }.into())
    };
    for name in ["st_force3d", "st_force3dz"] {
        registry.dynamic(name, "geometry, float8 -> geometry", raise).defaults([0.0.into()]);
    }
    registry.dynamic("st_flipcoordinates", UNARY, |row| {
        moved(row, &mut |at| Coord { x: at.y, y: at.x, z: at.z })
    });
    registry.dynamic("st_reverse", UNARY, |row| {
        let mut geometry = row.geometry(0)?;
        geometry.shape.each_path_mut(&mut |path| path.reverse());
        Ok(geometry.into())
    });
    registry.dynamic("st_forcepolygoncw", UNARY, |row| Ok(oriented(row, true)?.0.into()));
    registry.dynamic("st_forcerhr", UNARY, |row| Ok(oriented(row, true)?.0.into()));
    registry.dynamic("st_forcepolygonccw", UNARY, |row| Ok(oriented(row, false)?.0.into()));
    registry.dynamic("st_ispolygoncw", "geometry -> bool", |row| Ok(oriented(row, true)?.1.into()));
    registry.dynamic("st_ispolygonccw", "geometry -> bool", |row| Ok(oriented(row, false)?.1.into()));
    registry.dynamic("st_segmentize", "geometry, float8 -> geometry", |row| {
        let mut geometry = row.geometry(0)?;
        plane::segmentize(&mut geometry.shape, row.float(1)?)?;
        Ok(geometry.into())
    });
    let by_axis = "geometry, float8, float8, float8 -> geometry";
    let translate: RowKernel = |row| {
        let x = row.float(1)?;
        let y = row.float(2)?;
        let z = row.float(3)?;
        moved(row, &mut |at| Coord { x: at.x + x, y: at.y + y, z: at.z + z })
    };
    registry.dynamic("st_translate", by_axis, translate).defaults([0.0.into()]);
    let scale: RowKernel = |row| {
        let x = row.float(1)?;
        let y = row.float(2)?;
        let z = row.float(3)?;
        moved(row, &mut |at| Coord { x: at.x * x, y: at.y * y, z: at.z * z })
    };
    registry.dynamic("st_scale", by_axis, scale).defaults([1.0.into()]);
    let rotate: RowKernel = |row| {
        let ((sin, cos), x, y) = (row.float(1)?.sin_cos(), row.float(2)?, row.float(3)?);
        let east = x - cos * x + sin * y;
        let north = y - sin * x - cos * y;
        moved(row, &mut |at| Coord {
            x: cos * at.x - sin * at.y + east,
            y: sin * at.x + cos * at.y + north,
            z: at.z,
        })
    };
    registry.dynamic("st_rotate", by_axis, rotate).defaults([0.0.into(), 0.0.into()]);
}

fn moved<'a>(row: Row<'a>, to: &mut dyn FnMut(Coord) -> Coord) -> Result<Cell<'a>> {
    let mut geometry = row.geometry(0)?;
    geometry.shape.move_coords(to);
    Ok(geometry.into())
}

/// Also says whether it ran that way already.
fn oriented(row: Row<'_>, clockwise: bool) -> Result<(Geometry, bool)> {
    let mut geometry = row.geometry(0)?;
    let unchanged = plane::orient(&mut geometry.shape, clockwise);
    Ok((geometry, unchanged))
}

fn shortest_line(row: Row<'_>) -> Result<Option<[Coord; 2]>> {
    same_srid(row.stored(0).srid(), row.stored(1).srid())?;
    let line = Prepared::new(row.stored(0))?.shortest_line(&Prepared::new(row.stored(1))?);
    Ok(line.map(|ends| ends.map(Coord::from)))
}

fn expand(row: Row<'_>) -> Result<Cell<'_>> {
    let by = if row.has(2) { [row.float(1)?, row.float(2)?, 0.0] } else { [row.float(1)?; 3] };
    Ok(match row.call.result {
        Type::Box2d => Extent::from_stored(row.bytes(0))?.expanded(by).flattened().into(),
        Type::Box3d => Extent::from_stored(row.bytes(0))?.expanded(by).into(),
        _ => match Extent::of(row.stored(0))? {
            Some(extent) => row.alike(extent.expanded(by).rectangle()),
            None => row.bytes(0).into(),
        },
    })
}

fn buffer(row: Row<'_>, style: BufferStyle) -> Result<Cell<'_>> {
    let geometry = row.geometry(0)?;
    let distance = row.float(1)?;
    Ok(row.flat(match row.call.result {
        Type::Geography(_) => sphere::buffer(geometry, distance, style)?,
        _ => overlay::buffer(&geometry.shape, distance, style)?,
    }))
}
