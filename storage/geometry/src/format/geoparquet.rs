//! GeoParquet's metadata: the JSON, under a file's key `geo`, that says which columns hold WKB.
//!
//! A coordinate system is described there in PROJJSON, of which only the EPSG code is read. One that
//! is left out means longitude and latitude, and `null` means unknown.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::geojson::srid_named;
use crate::error::{bail, error};
use crate::{Bounds, Kind, Modifier, Result, Stored, WGS84, checked_srid, same_srid, wkb};

pub const METADATA_KEY: &str = "geo";
const VERSION: &str = "1.1.0";

/// What a file says of a column of shapes.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// 0 if the file leaves it unknown, and `None` if it describes a system that has no EPSG code.
    pub srid: Option<i32>,
    /// Whether its edges are arcs on the globe, as geography's are.
    pub is_spherical: bool,
    /// What every value fits, if the file lists their types and they agree about Z.
    pub modifier: Option<Modifier>,
}

/// The columns that a file's metadata names as the `covering` of its shapes.
pub fn box_columns(metadata: &str) -> Vec<String> {
    let metadata: Value = serde_json::from_str(metadata).unwrap_or_default();
    let columns = metadata["columns"].as_object().into_iter().flat_map(|columns| columns.values());
    columns.filter_map(|column| Some(column["covering"]["bbox"]["xmin"][0].as_str()?.to_owned())).collect()
}

impl Column {
    /// From the `crs` of Parquet's own GEOMETRY and GEOGRAPHY types.
    pub fn from_crs(crs: Option<&str>, is_spherical: bool) -> Result<Self> {
        let crs = crs.map(|text| serde_json::from_str(text).unwrap_or_else(|_| text.into()));
        Ok(Self { srid: srid(crs.as_ref())?, is_spherical, modifier: None })
    }

    /// `None` if the metadata does not list this column.
    pub fn from_metadata(metadata: &str, name: &str) -> Result<Option<Self>> {
        let metadata: Value = serde_json::from_str(metadata)
            .map_err(|cause| error!(Binary, "invalid GeoParquet metadata: {cause}"))?;
        let Some(column) = metadata["columns"].get(name) else { return Ok(None) };
        if column["encoding"] != "WKB" {
            bail!(
                Unsupported,
                "GeoParquet column \"{name}\" has the encoding {}, not WKB",
                column["encoding"]
            );
        }
        let srid = srid(column.get("crs"))?;
        let listed = column["geometry_types"].as_array().into_iter().flatten();
        let listed = listed.map(|name| {
            Modifier::named(&name.as_str()?.replace(' ', ""))
                .ok()
                .map(|named| Modifier { srid: srid.unwrap_or(0), ..named })
        });
        let modifier = listed.reduce(|a, b| match (a?, b?) {
            (a, b) if a == b => Some(a),
            (a, b) => (a.has_z == b.has_z).then_some(Modifier { kind: None, ..a }),
        });
        let is_spherical = column["edges"].as_str().is_some_and(|edges| edges != "planar");
        Ok(Some(Self { srid, is_spherical, modifier: modifier.flatten() }))
    }
}

fn srid(crs: Option<&Value>) -> Result<Option<i32>> {
    let crs = match crs {
        None => return Ok(Some(WGS84)),
        Some(Value::Null) => return Ok(Some(0)),
        Some(crs) => crs,
    };
    let id = crs.get("id").unwrap_or(&crs["ids"][0]);
    let name = match (crs, id["authority"].as_str(), &id["code"]) {
        (Value::String(name), ..) => name.clone(),
        (_, Some(authority), Value::String(code)) => format!("{authority}:{code}"),
        (_, Some(authority), code) => format!("{authority}:{code}"),
        _ => String::new(),
    };
    srid_named(&name).map(checked_srid).transpose()
}

/// Learns what a column holds while it is written, since the metadata comes last in a file.
#[derive(Debug)]
pub struct Survey {
    is_spherical: bool,
    /// The column's own, for a file without values. 0 if it has none.
    declared_srid: i32,
    srid: Option<i32>,
    types: BTreeSet<(Kind, bool)>,
    bounds: Bounds,
}

impl Survey {
    pub fn new(is_spherical: bool, declared_srid: i32) -> Self {
        Self { is_spherical, declared_srid, srid: None, types: BTreeSet::new(), bounds: Bounds::NONE }
    }

    /// Appends a value's standard WKB. A column has one coordinate system, so SRIDs must not mix.
    pub fn write(&mut self, value: Stored<'_>, out: &mut Vec<u8>) -> Result<()> {
        same_srid(*self.srid.get_or_insert(value.srid()), value.srid())?;
        self.types.insert((value.kind(), value.has_z()));
        self.bounds.merge(&value.bounds().unwrap_or(Bounds::NONE));
        wkb::write(&value.decode()?, wkb::Style::STANDARD, out);
        Ok(())
    }

    fn describe(&self) -> Value {
        let name =
            |&(kind, has_z): &(Kind, bool)| format!("{}{}", kind.name(), if has_z { " Z" } else { "" });
        let mut column =
            json!({"encoding": "WKB", "geometry_types": self.types.iter().map(name).collect::<Vec<_>>()});
        match self.srid.unwrap_or(self.declared_srid) {
            WGS84 => {}
            0 => column["crs"] = Value::Null,
            // PROJJSON would need the system's whole definition, and readers take its name instead.
            srid => column["crs"] = format!("EPSG:{srid}").into(),
        }
        let edges = [self.bounds.min, self.bounds.max].concat();
        if self.is_spherical {
            column["edges"] = "spherical".into();
        } else if edges.iter().all(|edge| edge.is_finite()) {
            column["bbox"] = edges.into();
        }
        column
    }
}

/// The metadata of a file with these columns of shapes; `None` if it has none.
pub fn metadata(columns: &[(&str, &Survey)]) -> Option<String> {
    let described: Map<_, _> =
        columns.iter().map(|(name, survey)| ((*name).to_owned(), survey.describe())).collect();
    Some(json!({"version": VERSION, "primary_column": columns.first()?.0, "columns": described}).to_string())
}
