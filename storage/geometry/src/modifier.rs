//! Type modifiers: what a column of `geometry(PointZ, 4326)` requires of a value.

use std::fmt;

use crate::error::{bail, no_curves, no_measures};
use crate::{Kind, Result, Stored};

/// The kinds of PostGIS that have arcs or faces.
const CURVED_KINDS: [&str; 8] = [
    "circularstring",
    "compoundcurve",
    "curvepolygon",
    "multicurve",
    "multisurface",
    "polyhedralsurface",
    "triangle",
    "tin",
];

/// Reads a word such as `PointZ`, and gives its kind and whether it has heights. The kind of
/// `Geometry` is `None`.
pub(crate) fn kind_word(word: &str) -> Result<Option<(Option<Kind>, bool)>> {
    for suffix in ["", "z", "m", "zm"] {
        let Some((name, rest)) = word.split_at_checked(word.len().saturating_sub(suffix.len())) else {
            continue;
        };
        let kind = Kind::from_name(name);
        if !rest.eq_ignore_ascii_case(suffix) {
            continue;
        } else if kind.is_some() || name.eq_ignore_ascii_case("geometry") {
            return if suffix.ends_with('m') { Err(no_measures()) } else { Ok(Some((kind, suffix == "z"))) };
        } else if CURVED_KINDS.iter().any(|curved| curved.eq_ignore_ascii_case(name)) {
            return Err(no_curves());
        }
    }
    Ok(None)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifier {
    /// `None` allows any.
    pub kind: Option<Kind>,
    pub has_z: bool,
    /// 0 allows any.
    pub srid: i32,
}

impl Modifier {
    /// From the first word in the parentheses.
    pub fn named(word: &str) -> Result<Self> {
        match kind_word(word.trim())? {
            Some((kind, has_z)) => Ok(Self { kind, has_z, srid: 0 }),
            None => bail!(Argument, "invalid geometry type modifier: {word}"),
        }
    }

    /// PostGIS's number for it, which clients read from the catalogs and take apart.
    pub fn packed(self) -> i32 {
        self.srid << 8 | self.kind.map_or(0, |kind| kind as i32) << 2 | i32::from(self.has_z) << 1
    }

    pub fn from_packed(packed: i32) -> Self {
        let kind = Kind::from_number((packed >> 2 & 0x3f) as u32);
        Self { kind, has_z: packed & 2 != 0, srid: packed >> 8 & 0xf_ffff }
    }

    pub fn kind_name(self) -> &'static str {
        self.kind.map_or("Geometry", Kind::name)
    }

    /// Checks a value. Gives the SRID that it must take, if it has none and needs one.
    pub fn check(self, value: Stored<'_>) -> Result<Option<i32>> {
        let srid = value.srid();
        let kind = value.kind();
        if self.srid != 0 && srid != 0 && srid != self.srid {
            bail!(Argument, "geometry SRID ({srid}) does not match column SRID ({})", self.srid);
        }
        if self.kind.is_some_and(|wanted| wanted != kind) {
            bail!(
                Argument,
                "geometry type ({}) does not match column type ({})",
                kind.name(),
                self.kind_name()
            );
        }
        match (self.has_z, value.has_z()) {
            (true, false) => bail!(Argument, "column has Z dimension but geometry does not"),
            (false, true) => bail!(Argument, "geometry has Z dimension but column does not"),
            _ => Ok((srid == 0 && self.srid != 0).then_some(self.srid)),
        }
    }
}

/// As it follows the type's name: `(PointZ,4326)`.
impl fmt::Display for Modifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.kind_name();
        let z = if self.has_z { "Z" } else { "" };
        match self.srid {
            _ if *self == Self::default() => Ok(()),
            0 => write!(f, "({name}{z})"),
            srid => write!(f, "({name}{z},{srid})"),
        }
    }
}
