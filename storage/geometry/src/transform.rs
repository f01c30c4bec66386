//! The coordinate systems on the WGS 84 datum, between which no shift is needed: longitude and
//! latitude, the Mercator projection of web maps, and the zones of UTM.

use std::f64::consts::{FRAC_PI_2, PI};

use crate::error::{bail, error};
use crate::globe::{EQUATOR_RADIUS_METRES, FLATTENING};
use crate::{Coord, Geometry, Result, WGS84};

const WEB_MERCATOR: i32 = 3857;
/// A zone's SRID is its number more than these.
const UTM_NORTH: i32 = 32_600;
const UTM_SOUTH: i32 = 32_700;
const ZONES: i32 = 60;

/// The spheroid's third flattening, in whose powers Krüger's series run.
const N: f64 = FLATTENING / (2.0 - FLATTENING);
/// Metres of UTM for each radian along a zone's middle meridian.
const UTM_SCALE: f64 =
    0.9996 * EQUATOR_RADIUS_METRES / (1.0 + N) * (1.0 + N * N / 4.0 + N * N * N * N / 64.0);
const FALSE_EASTING: f64 = 500_000.0;
/// How far east or west the series are used, in radians. PROJ stops here too.
const MAX_REACH: f64 = 2.623_395_162_778;
/// How far past the date line or a pole an angle counts as rounded, as in PROJ.
const ROUNDING_RADIANS: f64 = 1e-12;

/// Row `j` has the factors of `N^(j+1)` to `N^6` in the term for `sin 2(j+1)ζ`.
type Series = [&'static [f64]; 6];
const TO_SPHEROID: Series = [
    &[1. / 2., -2. / 3., 5. / 16., 41. / 180., -127. / 288., 7891. / 37800.],
    &[13. / 48., -3. / 5., 557. / 1440., 281. / 630., -1983433. / 1935360.],
    &[61. / 240., -103. / 140., 15061. / 26880., 167603. / 181440.],
    &[49561. / 161280., -179. / 168., 6601661. / 7257600.],
    &[34729. / 80640., -3418889. / 1995840.],
    &[212378941. / 319334400.],
];
const TO_SPHERE: Series = [
    &[-1. / 2., 2. / 3., -37. / 96., 1. / 360., 81. / 512., -96199. / 604800.],
    &[-1. / 48., -1. / 15., 437. / 1440., -46. / 105., 1118711. / 3870720.],
    &[-17. / 480., 37. / 840., 209. / 4480., -5569. / 90720.],
    &[-4397. / 161280., 11. / 504., 830251. / 7257600.],
    &[-4583. / 161280., 108847. / 3991680.],
    &[-20648693. / 638668800.],
];

/// Between the transverse projections of the sphere and of the spheroid, as `[east, north]`.
fn corrected([east, north]: [f64; 2], series: &Series) -> [f64; 2] {
    (1..).zip(series).fold([east, north], |[x, y], (order, factors): (i32, _)| {
        let weight = N.powi(order) * factors.iter().rev().fold(0.0, |sum, factor| sum * N + factor);
        let wide = 2.0 * f64::from(order) * east;
        let (sin, cos) = (2.0 * f64::from(order) * north).sin_cos();
        [x + weight * cos * wide.sinh(), y + weight * sin * wide.cosh()]
    })
}

/// The difference between a latitude's isometric latitude on the sphere and on the spheroid.
fn shortfall(latitude: f64) -> f64 {
    let eccentricity = (FLATTENING * (2.0 - FLATTENING)).sqrt();
    eccentricity * (eccentricity * latitude.sin()).atanh()
}

/// An angle that is only rounded past the date line stays on its side.
fn wrapped(radians: f64) -> f64 {
    if radians.abs() <= PI + ROUNDING_RADIANS { radians } else { (radians + PI).rem_euclid(2.0 * PI) - PI }
}

#[derive(Clone, Copy)]
enum System {
    Degrees,
    WebMercator,
    Utm { meridian: f64, false_northing: f64 },
}

impl System {
    fn of(srid: i32) -> Result<Self> {
        let zone = srid % 100;
        Ok(match srid - zone {
            _ if srid == WGS84 => Self::Degrees,
            _ if srid == WEB_MERCATOR => Self::WebMercator,
            half @ (UTM_NORTH | UTM_SOUTH) if (1..=ZONES).contains(&zone) => Self::Utm {
                meridian: f64::from(6 * zone - 183).to_radians(),
                false_northing: if half == UTM_SOUTH { 1e7 } else { 0.0 },
            },
            _ => bail!(
                Unsupported,
                "cannot transform from or to SRID {srid}: only {WGS84}, {WEB_MERCATOR} and the UTM zones of WGS 84 are supported"
            ),
        })
    }

    /// Gives radians of longitude and latitude; `None` for a place that is off the map.
    fn unproject(self, [x, y]: [f64; 2]) -> Option<[f64; 2]> {
        match self {
            Self::Degrees => (y.abs().to_radians() <= FRAC_PI_2 + ROUNDING_RADIANS)
                .then(|| [x, y.clamp(-90.0, 90.0)].map(f64::to_radians)),
            Self::WebMercator => Some([x / EQUATOR_RADIUS_METRES, (y / EQUATOR_RADIUS_METRES).sinh().atan()]),
            Self::Utm { meridian, false_northing } => {
                let scaled = [x - FALSE_EASTING, y - false_northing].map(|metres| metres / UTM_SCALE);
                let [east, north] = corrected(scaled, &TO_SPHERE);
                let level = (north.sin() / east.sinh().hypot(north.cos())).asinh();
                // Each round gains two digits.
                let latitude = (0..8).fold(0.0, |guess, _| (level + shortfall(guess)).sinh().atan());
                (scaled[0].abs() <= MAX_REACH).then(|| [meridian + east.sinh().atan2(north.cos()), latitude])
            }
        }
    }

    fn project(self, [longitude, latitude]: [f64; 2]) -> Option<[f64; 2]> {
        match self {
            Self::Degrees => Some([wrapped(longitude), latitude].map(f64::to_degrees)),
            Self::WebMercator => {
                Some([wrapped(longitude), latitude.tan().asinh()].map(|part| part * EQUATOR_RADIUS_METRES))
            }
            Self::Utm { meridian, false_northing } => {
                let slope = (latitude.tan().asinh() - shortfall(latitude)).sinh();
                let (sin, cos) = (longitude - meridian).sin_cos();
                let [east, north] =
                    corrected([(sin / slope.hypot(cos)).asinh(), slope.atan2(cos)], &TO_SPHEROID);
                (east.abs() <= MAX_REACH)
                    .then_some([FALSE_EASTING + UTM_SCALE * east, false_northing + UTM_SCALE * north])
            }
        }
    }
}

/// The SRID of the UTM zone that holds a longitude and latitude.
pub(crate) fn utm_zone(at: Coord) -> i32 {
    (if at.y < 0.0 { UTM_SOUTH } else { UTM_NORTH }) + (((at.x + 180.0) / 6.0) as i32 + 1).min(ZONES)
}

impl Geometry {
    pub fn transformed(mut self, srid: i32) -> Result<Self> {
        if self.srid == 0 || srid <= 0 {
            bail!(Argument, "cannot transform a geometry from or to an unknown SRID");
        } else if self.srid == srid {
            return Ok(self);
        }
        let from = System::of(self.srid)?;
        let to = System::of(srid)?;
        let mut lost = None;
        self.shape.move_coords(&mut |at| match from.unproject(at.xy()).and_then(|place| to.project(place)) {
            Some([x, y]) if x.is_finite() && y.is_finite() => Coord { x, y, z: at.z },
            _ => *lost.get_or_insert(at),
        });
        match lost {
            Some(Coord { x, y, .. }) => {
                Err(error!(Argument, "cannot transform ({x} {y}): it is off the map"))
            }
            None => Ok(Self { srid, ..self }),
        }
    }
}
