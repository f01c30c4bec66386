//! Lengths, areas and directions.

use seine_geometry::{Kind, Metric, Stored, plane, same_srid, sphere};
use seine_types::{Result, Type};

use super::{Cell, Row, RowKernel, for_both, number};
use crate::FunctionRegistry;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let lengths = [
        ("st_length", Kind::LineString, Metric::Plane),
        ("st_length2d", Kind::LineString, Metric::Plane),
        ("st_3dlength", Kind::LineString, Metric::Space),
        ("st_perimeter", Kind::Polygon, Metric::Plane),
        ("st_perimeter2d", Kind::Polygon, Metric::Plane),
        ("st_3dperimeter", Kind::Polygon, Metric::Space),
    ];
    for (name, kind, metric) in lengths {
        registry.scalar(
            name,
            "geometry -> float8",
            kernel!(|shape: &[u8]| Ok(plane::stored_length(Stored::new(shape), kind, metric)?)),
        );
    }
    registry.dynamic("st_area", "geometry -> float8", |row| Ok(number(plane::area(&row.geometry(0)?.shape))));

    let on_globe: [(&str, RowKernel); 3] = [
        ("st_length", |row| length_on_globe(row, Kind::LineString)),
        ("st_perimeter", |row| length_on_globe(row, Kind::Polygon)),
        ("st_area", |row| Ok(number(sphere::area(&row.geometry(0)?.shape, row.bool(1))?))),
    ];
    for (name, kernel) in on_globe {
        registry
            .dynamic(name, "geography, bool -> float8", kernel)
            .names(&["geog", "use_spheroid"])
            .defaults([true.into()]);
    }
    for_both(registry, "st_azimuth", &["shape, shape -> float8"], |row| {
        same_srid(row.stored(0).srid(), row.stored(1).srid())?;
        let azimuth =
            if let Type::Geography(_) = row.call.types[0] { sphere::azimuth } else { plane::azimuth };
        Ok(number(row.point(0)?.zip(row.point(1)?).and_then(|(from, to)| azimuth(from, to))))
    });
    registry.dynamic("st_maxdistance", "geometry, geometry -> float8", |row| {
        same_srid(row.stored(0).srid(), row.stored(1).srid())?;
        Ok(number(plane::max_distance(&row.geometry(0)?.shape, &row.geometry(1)?.shape)?))
    });
    registry.dynamic("st_hausdorffdistance", "geometry, geometry -> float8", |row| {
        same_srid(row.stored(0).srid(), row.stored(1).srid())?;
        Ok(number(plane::hausdorff_distance(&row.geometry(0)?.shape, &row.geometry(1)?.shape)))
    });
    registry.dynamic("st_linelocatepoint", "geometry, geometry -> float8", |row| {
        same_srid(row.stored(0).srid(), row.stored(1).srid())?;
        let line = row.line(0)?;
        Ok(number(row.point(1)?.and_then(|point| plane::locate_along(&line, point))))
    });
}

fn length_on_globe(row: Row<'_>, of: Kind) -> Result<Cell<'_>> {
    Ok(number(sphere::length(&row.geometry(0)?.shape, of, row.bool(1))))
}
