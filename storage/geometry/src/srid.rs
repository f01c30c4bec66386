//! Spatial reference ids (SRIDs), which name coordinate systems.

use crate::error::{Error, Result, bail, error};

/// Longitude and latitude on the GPS spheroid: the one system of geography.
pub const WGS84: i32 = 4326;

const MAX_SRID: i32 = 999_999;

/// Any number below 1 means "unknown", which is 0.
#[inline]
pub fn checked_srid(srid: i32) -> Result<i32> {
    if srid > MAX_SRID {
        bail!(Argument, "SRID {srid} is greater than {MAX_SRID}");
    }
    Ok(srid.max(0))
}

#[inline]
pub fn same_srid(a: i32, b: i32) -> Result<()> {
    #[cold]
    fn mixed(a: i32, b: i32) -> Error {
        error!(Argument, "operation on mixed SRID geometries ({a} != {b})")
    }
    if a == b { Ok(()) } else { Err(mixed(a, b)) }
}
