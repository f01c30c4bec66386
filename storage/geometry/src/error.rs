//! The crate's error type. Its kind determines the SQLSTATE.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Text that is no shape.
    Text,
    /// Bytes that are no shape.
    Binary,
    /// A well-formed value that the operation cannot take.
    Argument,
    /// Something that PostGIS does and Seine does not.
    Unsupported,
    /// Past a named limit.
    Limit,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`]: `error!(Argument, "radius {radius} is negative")`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error { kind: $crate::ErrorKind::$kind, message: format!($($message)+) }
    };
}

/// Returns the error that `error!` builds.
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error::error!($($arguments)+))
    };
}

pub(crate) use {bail, error};

pub(crate) fn no_measures() -> Error {
    error!(Unsupported, "geometries with M coordinates are not supported")
}

pub(crate) fn no_curves() -> Error {
    error!(Unsupported, "curves, triangles and surfaces are not supported")
}
