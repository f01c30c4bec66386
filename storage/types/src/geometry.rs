//! PostGIS's types as clients see them. Their bytes are `seine-geometry`'s.
//!
//! The types are built in, and work without CREATE EXTENSION. That statement only tells tools, above all `pg_dump`,
//! in which schema to look for them.

use seine_geometry::{Extent, Modifier, Stored, WGS84, checked_srid, format, sphere};

use crate::scalar::utf8;
use crate::{EvalContext, Result, Type, bail, err};

pub const EXTENSION: &str = "postgis";
/// The release whose answers Seine gives.
pub const VERSION: &str = "3.3.2";

pub fn is_postgis(ty: &Type) -> bool {
    matches!(ty, Type::Geometry(_) | Type::Geography(_) | Type::Box2d | Type::Box3d)
}

/// Applies the modifiers that the parser made of, say, `(PointZ, 4326)`: a packed kind, and perhaps an SRID.
pub(super) fn modified(ty: &Type, modifiers: &[i32]) -> Result<Type> {
    let (kind, srid) = match *modifiers {
        [kind] => (kind, 0),
        [kind, srid] => (kind, checked_srid(srid)?),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid type modifier"),
    };
    let packed = |srid| Some(Modifier { srid, ..Modifier::from_packed(kind) }.packed());
    if let Type::Geometry(_) = ty {
        return Ok(Type::Geometry(packed(srid)));
    }
    sphere::check_srid(srid)?;
    Ok(Type::Geography(packed(WGS84)))
}

/// Coerces the shape in `value` to this type, as an assignment does.
pub fn fit(value: &mut Vec<u8>, ty: &Type, context: &EvalContext) -> Result<()> {
    if let Type::Geography(_) = ty
        && sphere::store(Stored::new(&std::mem::take(value)), value)?
    {
        let range = "[-180 -90, 180 90]";
        context.notice(err!(
            SUCCESSFUL_COMPLETION,
            "Coordinate values were coerced into range {range} for GEOGRAPHY"
        ));
    }
    if let Type::Geometry(Some(packed)) | Type::Geography(Some(packed)) = *ty
        && let Some(srid) = Modifier::from_packed(packed).check(Stored::new(value))?
    {
        Stored::new(&std::mem::take(value)).write_with_srid(srid, value);
    }
    Ok(())
}

/// `out` must be empty.
pub(super) fn parse_text(text: &[u8], ty: &Type, context: &EvalContext, out: &mut Vec<u8>) -> Result<()> {
    match ty {
        Type::Box2d | Type::Box3d => Extent::parse(utf8(text)?, *ty == Type::Box3d)?.store(out),
        _ => format::store_text(utf8(text)?, out)?,
    }
    fit(out, ty, context)
}

/// `out` must be empty.
pub fn parse_binary(bytes: &[u8], ty: &Type, context: &EvalContext, out: &mut Vec<u8>) -> Result<()> {
    if matches!(ty, Type::Box2d | Type::Box3d) {
        return parse_text(bytes, ty, context, out);
    }
    Stored::write_from_wkb(bytes, None, out)?;
    fit(out, ty, context)
}

/// A box has no binary form in PostGIS, so its text serves as both.
pub(super) fn write(value: &[u8], ty: &Type, binary: bool, out: &mut Vec<u8>) -> Result<()> {
    match ty {
        Type::Box2d | Type::Box3d => out.extend(Extent::from_stored(value)?.text(*ty == Type::Box3d).bytes()),
        _ if binary => out.extend_from_slice(Stored::new(value).ewkb()),
        _ => format::write_hex(Stored::new(value).ewkb(), out),
    }
    Ok(())
}

/// A geometry as `to_json` and a cast give it.
pub fn to_json(value: &[u8]) -> Result<String> {
    Ok(format::geojson::write(
        Stored::new(value),
        format::DEFAULT_DIGITS,
        format::geojson::option::SHORT_CRS,
    )?)
}
