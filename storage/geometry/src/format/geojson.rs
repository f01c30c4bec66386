//! GeoJSON's geometry objects, with the `crs` member of its 2008 edition, which PostGIS keeps.

use super::json::Json;
use crate::error::{bail, error, no_measures};
use crate::number::write_number;
use crate::shape::{MAX_NESTING, ends, ring_fault, too_deep};
use crate::{Coord, Extent, Geometry, Kind, Result, Shape, Stored, WGS84, checked_srid};

/// The SRID is that of the `crs` member, or 0.
pub fn read(text: &str) -> Result<Geometry> {
    let json = Json::parse(text)?;
    let mut reader = GeoJsonReader { has_z: false };
    let shape = reader.object(&json, 0)?;
    let srid = match json.get("crs") {
        None | Some(Json::Word) => 0,
        Some(crs) => {
            let name = crs.get("properties").and_then(|properties| properties.get("name")?.text());
            let srid = name.and_then(srid_named);
            checked_srid(srid.ok_or_else(|| error!(Unsupported, "the GeoJSON's crs has no EPSG code"))?)?
        }
    };
    Ok(Geometry { srid, has_z: reader.has_z, shape })
}

/// Reads names such as `EPSG:3857` and `urn:ogc:def:crs:OGC:1.3:CRS84`.
pub(super) fn srid_named(name: &str) -> Option<i32> {
    match name.rsplit_once(':')? {
        (_, "CRS84") => Some(WGS84),
        (authority, code) if authority.contains("EPSG") || authority == "srid" => code.parse().ok(),
        _ => None,
    }
}

struct GeoJsonReader {
    has_z: bool,
}

fn array(json: Option<&Json>) -> Result<&[Json]> {
    match json {
        Some(Json::Array(items)) => Ok(items),
        _ => bail!(Text, "invalid GeoJSON: expected an array of coordinates or geometries"),
    }
}

impl GeoJsonReader {
    fn object(&mut self, json: &Json, depth: usize) -> Result<Shape> {
        let name = json.get("type").and_then(Json::text);
        let name = name.ok_or_else(|| error!(Text, "invalid GeoJSON: it has no \"type\""))?;
        match Kind::from_name(name) {
            None => bail!(Text, "invalid GeoJSON: \"{name}\" is not a type of geometry"),
            Some(kind) if kind.has_parts() && depth == MAX_NESTING => Err(too_deep()),
            Some(kind @ Kind::Collection) => {
                let parts = array(json.get("geometries"))?.iter().map(|part| self.object(part, depth + 1));
                Ok(Shape::Parts(kind, parts.collect::<Result<_>>()?))
            }
            Some(kind) => self.shape(kind, array(json.get("coordinates"))?),
        }
    }

    fn shape(&mut self, kind: Kind, items: &[Json]) -> Result<Shape> {
        Ok(match (kind, kind.part()) {
            _ if items.is_empty() => Shape::empty(kind),
            (_, Some(part)) => {
                let parts = items.iter().map(|item| self.shape(part, array(Some(item))?));
                Shape::Parts(kind, parts.collect::<Result<_>>()?)
            }
            // Some writers give an empty polygon one empty ring.
            (Kind::Polygon, _) if matches!(items, [Json::Array(ring)] if ring.is_empty()) => {
                Shape::empty(kind)
            }
            (Kind::Point, _) => Shape::Point(Some(self.coord(items)?)),
            (Kind::LineString, _) => Shape::Line(self.path(items)?),
            _ => Shape::Polygon(items.iter().map(|ring| self.ring(ring)).collect::<Result<_>>()?),
        })
    }

    fn ring(&mut self, json: &Json) -> Result<Vec<Coord>> {
        let ring = self.path(array(Some(json))?)?;
        ring_fault(ends(&ring), ring.len())
            .map_or(Ok(ring), |fault| Err(error!(Text, "invalid GeoJSON: {fault}")))
    }

    fn path(&mut self, items: &[Json]) -> Result<Vec<Coord>> {
        items.iter().map(|item| self.coord(array(Some(item))?)).collect()
    }

    fn coord(&mut self, items: &[Json]) -> Result<Coord> {
        use Json::Number;
        self.has_z |= items.len() > 2;
        match *items {
            [Number(x), Number(y)] => Ok(Coord::flat(x, y)),
            [Number(x), Number(y), Number(z)] => Ok(Coord { x, y, z }),
            [Number(_), Number(_), Number(_), Number(_)] => Err(no_measures()),
            _ => bail!(Text, "invalid GeoJSON: a position must be two or three numbers"),
        }
    }
}

/// The bits of `ST_AsGeoJSON`'s options.
pub mod option {
    pub const BOX: i32 = 1;
    pub const SHORT_CRS: i32 = 2;
    pub(crate) const LONG_CRS: i32 = 4;
    pub const SHORT_CRS_UNLESS_WGS84: i32 = 8;
}

pub fn write(stored: Stored<'_>, decimals: i32, options: i32) -> Result<String> {
    let Geometry { srid, has_z, shape } = stored.decode()?;
    let has = |bit: i32| options & bit != 0;
    let mut members = String::new();
    let short = has(option::SHORT_CRS) || has(option::SHORT_CRS_UNLESS_WGS84) && srid != WGS84;
    if srid != 0 && (short || has(option::LONG_CRS)) {
        let authority = if has(option::LONG_CRS) { "urn:ogc:def:crs:EPSG:" } else { "EPSG" };
        members = format!(r#""crs":{{"type":"name","properties":{{"name":"{authority}:{srid}"}}}},"#);
    }
    if has(option::BOX)
        && let Some(Extent { min, max, .. }) = Extent::of(stored)?
    {
        let axes = 2 + usize::from(has_z);
        let places = decimals.clamp(0, super::DEFAULT_DIGITS) as usize;
        let edges: Vec<_> =
            min[..axes].iter().chain(&max[..axes]).map(|edge| format!("{edge:.places$}")).collect();
        members += &format!(r#""bbox":[{}],"#, edges.join(","));
    }
    let mut finite = true;
    shape.each_path(&mut |_, path| finite &= path.iter().flat_map(|at| at.xyz()).all(f64::is_finite));
    if !finite {
        bail!(Argument, "GeoJSON cannot hold a coordinate that is NaN or infinite");
    }
    let mut writer = GeoJsonWriter { has_z, decimals, out: String::new() };
    writer.object(&shape, &members);
    Ok(writer.out)
}

struct GeoJsonWriter {
    has_z: bool,
    decimals: i32,
    out: String,
}

impl GeoJsonWriter {
    fn object(&mut self, shape: &Shape, members: &str) {
        self.out.extend([r#"{"type":""#, shape.kind().name(), "\",", members]);
        if let Shape::Parts(Kind::Collection, parts) = shape {
            self.out.push_str(r#""geometries":"#);
            self.list(parts, |writer, part| writer.object(part, ""));
        } else if shape.is_empty() {
            self.out.push_str(r#""coordinates":[]"#);
        } else {
            self.out.push_str(r#""coordinates":"#);
            self.coordinates(shape);
        }
        self.out.push('}');
    }

    fn list<T>(&mut self, items: &[T], write: fn(&mut Self, &T)) {
        self.out.push('[');
        for (position, item) in items.iter().enumerate() {
            self.out.push_str(if position == 0 { "" } else { "," });
            write(self, item);
        }
        self.out.push(']');
    }

    fn coord(&mut self, coord: &Coord) {
        let axes = 2 + usize::from(self.has_z);
        self.list(&coord.xyz()[..axes], |writer, &value| {
            write_number(value, writer.decimals, &mut writer.out)
        });
    }

    fn coordinates(&mut self, shape: &Shape) {
        match shape {
            Shape::Point(None) => self.out.push_str("[]"),
            Shape::Point(Some(point)) => self.coord(point),
            Shape::Line(points) => self.list(points, Self::coord),
            Shape::Polygon(rings) => self.list(rings, |writer, ring| writer.list(ring, Self::coord)),
            Shape::Parts(_, parts) => self.list(parts, Self::coordinates),
        }
    }
}
