//! Geometry and geography columns in Parquet files: WKB values, described by GeoParquet's metadata.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder};
use parquet::basic::LogicalType;
use parquet::file::metadata::{FileMetaData, KeyValue};
use seine_geometry::format::geoparquet::{self, Column, METADATA_KEY, Survey};
use seine_geometry::{Modifier, Stored};
use seine_types::{Result, Type, err};

fn entry<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    file.key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref()
}

fn description(file: &FileMetaData) -> Option<&str> {
    entry(file, METADATA_KEY)
}

/// A coordinate system is given in place, or as `projjson:` and the key of an entry in the file's metadata.
fn crs<'a>(file: &'a FileMetaData, written: Option<&'a str>) -> Option<&'a str> {
    written.and_then(|crs| entry(file, crs.strip_prefix("projjson:")?)).or(written)
}

pub(super) fn box_columns(file: &FileMetaData) -> Vec<String> {
    description(file).map_or(Vec::new(), geoparquet::box_columns)
}

/// What a file says of a column, if it says that it holds shapes. Parquet's own types may say so too.
pub(super) fn described(file: &FileMetaData, position: usize) -> Result<Option<Column>> {
    let field = &file.schema_descr().root_schema().get_fields()[position];
    if let Some(metadata) = description(file)
        && let Some(column) = Column::from_metadata(metadata, field.name())?
    {
        return Ok(Some(column));
    }
    Ok(match field.get_basic_info().logical_type_ref() {
        Some(LogicalType::Geometry(ty)) => Some(Column::from_crs(crs(file, ty.crs.as_deref()), false)?),
        Some(LogicalType::Geography(ty)) => Some(Column::from_crs(crs(file, ty.crs.as_deref()), true)?),
        _ => None,
    })
}

/// The SRID that a file's values take on their way into a table's column, or 0.
pub(super) fn srid(file: &FileMetaData, position: usize, (name, ty): &(String, Type)) -> Result<i32> {
    let demands_one = match *ty {
        Type::Geometry(packed) => Modifier::from_packed(packed.unwrap_or(0)).srid != 0,
        Type::Geography(_) => true,
        _ => return Ok(0),
    };
    match described(file, position)?.map(|column| column.srid) {
        Some(None) if demands_one => Err(err!(
            INVALID_PARAMETER_VALUE,
            "the file's coordinate system for column \"{name}\" has no EPSG code"
        )
        .hint("Load it into a geometry column without an SRID.")),
        srid => Ok(srid.flatten().unwrap_or(0)),
    }
}

/// The type of a table's column that would hold it, as SQL.
pub(super) fn spelling(column: Column) -> String {
    let name = if column.is_spherical { "geography" } else { "geometry" };
    format!("{name}{}", column.modifier.unwrap_or_default())
}

/// Writes a file's WKB value into an empty buffer as EWKB, with the SRID that the file gives its column.
pub(super) fn extend(wkb: &[u8], srid: i32, out: &mut Vec<u8>) -> Result<()> {
    Stored::write_from_wkb(wkb, Some(srid), out)?;
    out.truncate(Stored::new(out).ewkb().len());
    Ok(())
}

/// `None` for a type that is not one of shapes.
pub(super) fn survey(ty: &Type) -> Option<Survey> {
    match *ty {
        Type::Geometry(packed) => Some(Survey::new(false, Modifier::from_packed(packed.unwrap_or(0)).srid)),
        Type::Geography(_) => Some(Survey::new(true, seine_geometry::WGS84)),
        _ => None,
    }
}

pub(super) fn as_wkb(shapes: &ArrayRef, survey: &mut Survey) -> Result<ArrayRef> {
    let mut values = BinaryViewBuilder::with_capacity(shapes.len());
    let mut wkb = Vec::new();
    for shape in shapes.as_binary_view() {
        wkb.clear();
        let written = shape.map(|shape| survey.write(Stored::new(shape), &mut wkb)).transpose()?;
        values.append_option(written.map(|()| &wkb));
    }
    Ok(Arc::new(values.finish()))
}

/// `surveys` has an entry for each column.
pub(super) fn metadata(columns: &[(String, Type)], surveys: &[Option<Survey>]) -> Option<KeyValue> {
    let named =
        columns.iter().zip(surveys).filter_map(|((name, _), survey)| Some((name.as_str(), survey.as_ref()?)));
    Some(KeyValue::new(METADATA_KEY.into(), geoparquet::metadata(&named.collect::<Vec<_>>())?))
}
