//! Input and output formats. No reader trusts its input: each checks a count against the remaining bytes
//! before it allocates, and limits nesting.

pub mod geohash;
pub mod geojson;
pub mod geoparquet;
mod json;
pub mod wkt;

pub use crate::number::DEFAULT_DIGITS;

use crate::error::error;
use crate::{Error, ErrorKind, Result, Stored};

/// Reads any text that stands for a geometry, and appends its stored form: hexadecimal WKB or EWKB,
/// WKT, or GeoJSON, each perhaps after `SRID=4326;`.
pub fn store_text(text: &str, out: &mut Vec<u8>) -> Result<()> {
    let (srid, rest) = wkt::split_srid(text)?;
    let mut geometry = match rest.as_bytes().first() {
        Some(b'0') => {
            let bytes = hex::decode(rest.trim_end())
                .map_err(|cause| error!(Text, "invalid hexadecimal geometry: {cause}"))?;
            return Stored::write_from_wkb(&bytes, srid, out).map_err(|error| match error.kind {
                ErrorKind::Binary => Error { kind: ErrorKind::Text, ..error },
                _ => error,
            });
        }
        Some(b'{') => geojson::read(rest)?,
        _ => wkt::read(rest)?,
    };
    geometry.srid = srid.unwrap_or(geometry.srid);
    geometry.store(out);
    Ok(())
}

/// Appends bytes in upper-case hexadecimal, which is how EWKB travels as text.
pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    out.extend(
        bytes.iter().flat_map(|byte| [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]),
    );
}
