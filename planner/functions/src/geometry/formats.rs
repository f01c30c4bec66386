//! Shapes from and to WKT, WKB and GeoJSON.

use arrow::array::{ArrayRef, AsArray};
use seine_geometry::format::{self, DEFAULT_DIGITS, geohash, geojson, wkt};
use seine_geometry::{Geometry, Kind, Stored, WGS84, checked_srid, wkb};
use seine_types::json::write_string;
use seine_types::{Result, Type, Value, bail, err, geometry};

use super::{Cell, Row, RowKernel, for_both, map_shapes};
use crate::{FunctionRegistry, Invocation, json};

const GEOJSON_DIGITS: i32 = 9;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let from_text: [(&str, RowKernel); 8] = [
        ("st_geomfromtext", |row| from_text(row, None)),
        ("st_geometryfromtext", |row| from_text(row, None)),
        ("st_pointfromtext", |row| from_text(row, Some(Kind::Point))),
        ("st_linefromtext", |row| from_text(row, Some(Kind::LineString))),
        ("st_polygonfromtext", |row| from_text(row, Some(Kind::Polygon))),
        ("st_mpointfromtext", |row| from_text(row, Some(Kind::MultiPoint))),
        ("st_mlinefromtext", |row| from_text(row, Some(Kind::MultiLineString))),
        ("st_mpolyfromtext", |row| from_text(row, Some(Kind::MultiPolygon))),
    ];
    for (name, kernel) in from_text {
        registry.dynamic_overloads(name, &["text -> geometry", "text, int4 -> geometry"], kernel);
    }
    for (name, signature) in [
        ("st_geomfromewkt", "text -> geometry"),
        ("st_geogfromtext", "text -> geography"),
        ("st_geographyfromtext", "text -> geography"),
    ] {
        registry.dynamic(name, signature, |row| {
            let mut shape = Vec::new();
            format::store_text(row.text(0), &mut shape)?;
            geometry::fit(&mut shape, row.call.result, row.call.context)?;
            Ok(shape.into())
        });
    }
    registry.scalar("st_geomfromwkb", "bytea -> geometry", from_binary);
    registry.scalar("st_geomfromwkb", "bytea, int4 -> geometry", from_binary);
    registry.scalar("st_geomfromewkb", "bytea -> geometry", from_binary);
    registry.scalar("st_geogfromwkb", "bytea -> geography", from_binary);
    registry.dynamic_overloads(
        "st_geomfromgeojson",
        &["text -> geometry", "json -> geometry", "jsonb -> geometry"],
        |row| {
            let read = geojson::read(&row.shown(0)?.unwrap_or_default())?;
            Ok(Geometry { srid: if read.srid == 0 { WGS84 } else { read.srid }, ..read }.into())
        },
    );

    for_both(registry, "st_astext", &["shape -> text", "shape, int4 -> text"], |row| as_text(row, false));
    for_both(registry, "st_asewkt", &["shape -> text", "shape, int4 -> text"], |row| as_text(row, true));
    let to_bytes = ["shape -> bytea", "shape, text -> bytea"];
    for_both(registry, "st_asbinary", &to_bytes, |row| Ok(as_binary(row, false)?.into()));
    registry.dynamic_overloads("st_asewkb", &["geometry -> bytea", "geometry, text -> bytea"], |row| {
        Ok(as_binary(row, true)?.into())
    });
    registry.dynamic_overloads("st_ashexewkb", &["geometry -> text", "geometry, text -> text"], |row| {
        Ok(hex::encode_upper(as_binary(row, true)?).into())
    });
    for_both(registry, "st_geohash", &["shape -> text", "shape, int4 -> text"], |row| {
        let length = row.optional_int(1).filter(|&length| length > 0).map(|length| length as usize);
        Ok(row.stored(0).bounds().map(|bounds| geohash::write(bounds, length)).transpose()?.into())
    });
    let as_geojson: RowKernel =
        |row| Ok(geojson::write(row.stored(0), row.int(1) as i32, row.int(2) as i32)?.into());
    registry
        .dynamic("st_asgeojson", "geometry, int4, int4 -> text", as_geojson)
        .names(&["geom", "maxdecimaldigits", "options"])
        .defaults([GEOJSON_DIGITS.into(), geojson::option::SHORT_CRS_UNLESS_WGS84.into()]);
    registry
        .dynamic("st_asgeojson", "geography, int4, int4 -> text", as_geojson)
        .names(&["geog", "maxdecimaldigits", "options"])
        .defaults([GEOJSON_DIGITS.into(), 0.into()]);
    registry.dynamic("st_asgeojson", "text -> text", |row| {
        let mut shape = Vec::new();
        format::store_text(row.text(0), &mut shape)?;
        Ok(geojson::write(Stored::new(&shape), GEOJSON_DIGITS, 0)?.into())
    });
    registry
        .dynamic("st_asgeojson", "record, text, int4 -> text", as_feature)
        .names(&["r", "geom_column", "maxdecimaldigits"])
        .defaults(["".into(), GEOJSON_DIGITS.into()]);
}

/// NULL if the shape is not of the kind asked for.
fn from_text(row: Row<'_>, kind: Option<Kind>) -> Result<Cell<'_>> {
    let mut read = wkt::read(row.text(0))?;
    if let Some(srid) = row.optional_int(1) {
        read.srid = checked_srid(srid as i32)?;
    }
    Ok(kind.is_none_or(|kind| kind == read.shape.kind()).then_some(read).into())
}

fn from_binary(call: &Invocation<'_>) -> Result<ArrayRef> {
    let column = &call.arguments[0].array;
    if call.arguments.len() == 1
        && matches!(call.result, Type::Geometry(_))
        && column.as_binary_view().iter().flatten().all(Stored::is_plain_point)
    {
        return Ok(column.clone());
    }
    map_shapes(call, |(wkb, srid): (&[u8], Option<i32>), out| {
        Stored::write_from_wkb(wkb, srid.map(checked_srid).transpose()?, out)?;
        geometry::fit(out, call.result, call.context)
    })
}

fn as_text(row: Row<'_>, extended: bool) -> Result<Cell<'_>> {
    let decimals = row.optional_int(1).map_or(DEFAULT_DIGITS, |decimals| decimals as i32);
    Ok(wkt::write(&row.geometry(0)?, extended, decimals).into())
}

fn as_binary(row: Row<'_>, extended: bool) -> Result<Vec<u8>> {
    let big_endian = match row.optional_text(1) {
        None | Some("NDR" | "ndr") => false,
        Some("XDR" | "xdr") => true,
        Some(other) => bail!(INVALID_PARAMETER_VALUE, "the byte order must be NDR or XDR, not \"{other}\""),
    };
    let mut bytes = Vec::with_capacity(row.bytes(0).len());
    wkb::write(&row.geometry(0)?, wkb::Style { extended, big_endian }, &mut bytes);
    Ok(bytes)
}

/// A row as a feature: one column is its geometry, and the others are its properties.
fn as_feature(row: Row<'_>) -> Result<Cell<'_>> {
    let values = row.list(0)?;
    let wanted = row.text(1);
    let fields: &[_] = if let Type::Record(fields) = &row.call.types[0] { fields } else { &[] };
    let is_wanted = |(name, ty): &(String, Type)| {
        matches!(ty, Type::Geometry(_) | Type::Geography(_)) && (wanted.is_empty() || name == wanted)
    };
    let chosen = fields.iter().position(is_wanted);
    let chosen = chosen.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "geometry column is missing"))?;
    let shape = match &values[chosen] {
        Value::Bytes(shape) => {
            geojson::write(Stored::new(shape), row.int(2) as i32, geojson::option::SHORT_CRS_UNLESS_WGS84)?
        }
        _ => "null".into(),
    };
    let mut out = format!(r#"{{"type": "Feature", "geometry": {shape}, "properties": {{"#);
    let properties = fields.iter().zip(values.iter()).enumerate().filter(|(at, _)| *at != chosen);
    for (count, (_, ((name, ty), value))) in properties.enumerate() {
        out.push_str(if count > 0 { ", " } else { "" });
        write_string(name, &mut out);
        out.push_str(": ");
        json::write_value(value, ty, row.call.context, &mut out)?;
    }
    Ok((out + "}}").into())
}
