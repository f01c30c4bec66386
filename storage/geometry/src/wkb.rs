//! Well-known binary, in the standard's dialect (heights add 1000 to the type) and in PostGIS's
//! extended one (flags for heights and an SRID).
//!
//! One streaming parser validates the bytes and reports events, without allocating. Decoding, storing and
//! preparing all use it.

use crate::error::{bail, error, no_curves, no_measures};
use crate::shape::{MAX_NESTING, ring_fault, too_deep};
use crate::{Coord, Geometry, Kind, Result, Shape, checked_srid};

pub(crate) const Z_FLAG: u32 = 0x8000_0000;
const M_FLAG: u32 = 0x4000_0000;
pub(crate) const SRID_FLAG: u32 = 0x2000_0000;
const STANDARD_Z: u32 = 1000;

/// The coordinates of a point, line or ring, still encoded. Never empty.
#[derive(Clone, Copy)]
pub(crate) struct EncodedPath<'a> {
    bytes: &'a [u8],
    has_z: bool,
    big_endian: bool,
}

impl EncodedPath<'_> {
    #[inline]
    pub(crate) fn coords(self) -> impl DoubleEndedIterator<Item = Coord> + ExactSizeIterator {
        let float =
            move |bytes| if self.big_endian { f64::from_be_bytes(bytes) } else { f64::from_le_bytes(bytes) };
        self.bytes.as_chunks::<8>().0.chunks_exact(2 + usize::from(self.has_z)).map(move |floats| Coord {
            x: float(floats[0]),
            y: float(floats[1]),
            z: floats.get(2).map_or(0.0, |&z| float(z)),
        })
    }
}

pub(crate) enum WkbEvent<'a> {
    Open(Kind),
    Path(EncodedPath<'a>),
    Close,
}

pub(crate) struct Parsed<'a> {
    pub(crate) kind: Kind,
    pub(crate) has_z: bool,
    pub(crate) srid: i32,
    /// What follows the header, if it is already as it would be stored.
    pub(crate) stored_body: Option<&'a [u8]>,
}

struct Header {
    kind: Kind,
    has_z: bool,
    srid: Option<i32>,
}

struct Parser<'a, 'v> {
    rest: &'a [u8],
    visit: &'v mut dyn FnMut(WkbEvent<'a>),
    big_endian: bool,
    is_canonical: bool,
}

pub(crate) fn walk<'a>(bytes: &'a [u8], visit: &mut dyn FnMut(WkbEvent<'a>)) -> Result<Parsed<'a>> {
    let mut walk = Parser { rest: bytes, visit, big_endian: false, is_canonical: true };
    let Header { kind, has_z, srid } = walk.header()?;
    let body = walk.rest;
    walk.body(kind, has_z, 0)?;
    if !walk.rest.is_empty() {
        bail!(Binary, "invalid WKB: {} bytes follow the geometry", walk.rest.len());
    }
    Ok(Parsed { kind, has_z, srid: srid.unwrap_or(0), stored_body: walk.is_canonical.then_some(body) })
}

impl<'a> Parser<'a, '_> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..bytes).ok_or_else(|| error!(Binary, "invalid WKB: it is cut short"))
    }

    fn word(&mut self) -> Result<u32> {
        let bytes = self.take(4)?.first_chunk().copied().unwrap_or_default();
        Ok(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    fn header(&mut self) -> Result<Header> {
        self.big_endian = match self.take(1)? {
            [0] => true,
            [1] => false,
            _ => bail!(Binary, "invalid WKB: the byte order is neither 0 nor 1"),
        };
        let word = self.word()?;
        let number = word & !(Z_FLAG | M_FLAG | SRID_FLAG);
        let kind = match (number / STANDARD_Z, number % STANDARD_Z) {
            (0..=3, 8..=17) => return Err(no_curves()),
            (2 | 3, 1..=7) => return Err(no_measures()),
            (0 | 1, number) => Kind::from_number(number),
            _ => None,
        };
        let kind = kind.ok_or_else(|| error!(Binary, "invalid WKB: unknown geometry type {number}"))?;
        if word & M_FLAG != 0 {
            return Err(no_measures());
        }
        self.is_canonical &= !self.big_endian && number < STANDARD_Z;
        let srid = if word & SRID_FLAG == 0 { None } else { Some(checked_srid(self.word()? as i32)?) };
        Ok(Header { kind, has_z: word & Z_FLAG != 0 || number > STANDARD_Z, srid })
    }

    fn path(&mut self, points: u32, has_z: bool) -> Result<EncodedPath<'a>> {
        let bytes = self.take((points as usize).saturating_mul(if has_z { 24 } else { 16 }))?;
        Ok(EncodedPath { bytes, has_z, big_endian: self.big_endian })
    }

    fn body(&mut self, kind: Kind, has_z: bool, depth: usize) -> Result<()> {
        (self.visit)(WkbEvent::Open(kind));
        let count = if kind == Kind::Point { 1 } else { self.word()? };
        match kind {
            Kind::Point | Kind::LineString => {
                let path = self.path(count, has_z)?;
                match path.coords().next() {
                    // An empty point is written as NaNs, of which there are many.
                    Some(at) if kind == Kind::Point && at.x.is_nan() && at.y.is_nan() => {
                        self.is_canonical = false
                    }
                    Some(_) => (self.visit)(WkbEvent::Path(path)),
                    None => {}
                }
            }
            Kind::Polygon => (0..count).try_for_each(|_| self.ring(count, has_z))?,
            _ if depth == MAX_NESTING => return Err(too_deep()),
            _ => {
                for _ in 0..count {
                    let Header { kind: part, has_z: part_has_z, srid } = self.header()?;
                    if kind.part().is_some_and(|wanted| wanted != part) {
                        bail!(Binary, "invalid WKB: a {} holds a {}", kind.name(), part.name());
                    } else if part_has_z != has_z {
                        bail!(Binary, "invalid WKB: only some of its parts have Z");
                    }
                    self.is_canonical &= srid.is_none();
                    self.body(part, has_z, depth + 1)?;
                }
            }
        }
        (self.visit)(WkbEvent::Close);
        Ok(())
    }

    fn ring(&mut self, rings: u32, has_z: bool) -> Result<()> {
        let points = self.word()?;
        // Some writers give an empty polygon one empty ring.
        if rings == 1 && points == 0 {
            self.is_canonical = false;
            return Ok(());
        }
        let ring = self.path(points, has_z)?;
        if let Some(fault) = ring_fault(ring.coords().next().zip(ring.coords().next_back()), points as usize)
        {
            bail!(Binary, "invalid WKB: {fault}");
        }
        (self.visit)(WkbEvent::Path(ring));
        Ok(())
    }
}

pub fn read(bytes: &[u8]) -> Result<Geometry> {
    let mut current = None;
    let mut parents = Vec::new();
    let found = walk(bytes, &mut |event| match (event, &mut current) {
        (WkbEvent::Open(kind), current) => parents.extend(current.replace(Shape::empty(kind))),
        (WkbEvent::Path(path), Some(Shape::Point(point))) => *point = path.coords().next(),
        (WkbEvent::Path(path), Some(Shape::Line(points))) => points.extend(path.coords()),
        (WkbEvent::Path(path), Some(Shape::Polygon(rings))) => rings.push(path.coords().collect()),
        (WkbEvent::Path(_), _) => {}
        (WkbEvent::Close, current) => {
            if let Some(Shape::Parts(kind, mut parts)) = parents.pop() {
                parts.extend(current.take());
                *current = Some(Shape::Parts(kind, parts));
            }
        }
    })?;
    Ok(Geometry { srid: found.srid, has_z: found.has_z, shape: current.unwrap_or(Shape::empty(found.kind)) })
}

#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// PostGIS's dialect, which keeps the SRID.
    pub extended: bool,
    pub big_endian: bool,
}

impl Style {
    pub const STANDARD: Self = Self { extended: false, big_endian: false };
    pub(crate) const EXTENDED: Self = Self { extended: true, big_endian: false };
}

pub fn write(geometry: &Geometry, style: Style, out: &mut Vec<u8>) {
    let srid = if style.extended { geometry.srid } else { 0 };
    WkbWriter { style, has_z: geometry.has_z, out }.shape(&geometry.shape, srid);
}

struct WkbWriter<'a> {
    style: Style,
    has_z: bool,
    out: &'a mut Vec<u8>,
}

impl WkbWriter<'_> {
    fn word(&mut self, word: u32) {
        self.out.extend_from_slice(&if self.style.big_endian {
            word.to_be_bytes()
        } else {
            word.to_le_bytes()
        });
    }

    fn coord(&mut self, coord: Coord) {
        for value in &coord.xyz()[..2 + usize::from(self.has_z)] {
            let bytes = if self.style.big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
            self.out.extend_from_slice(&bytes);
        }
    }

    fn path(&mut self, points: &[Coord]) {
        self.word(points.len() as u32);
        points.iter().for_each(|&coord| self.coord(coord));
    }

    fn shape(&mut self, shape: &Shape, srid: i32) {
        self.out.push(u8::from(!self.style.big_endian));
        let heights = if self.style.extended { Z_FLAG } else { STANDARD_Z } * u32::from(self.has_z);
        self.word((shape.kind() as u32 + heights) | if srid == 0 { 0 } else { SRID_FLAG });
        if srid != 0 {
            self.word(srid as u32);
        }
        match shape {
            Shape::Point(Some(at)) if !(at.x.is_nan() && at.y.is_nan()) => self.coord(*at),
            Shape::Point(_) => self.coord(Coord { x: f64::NAN, y: f64::NAN, z: f64::NAN }),
            Shape::Line(points) => self.path(points),
            Shape::Polygon(rings) => {
                self.word(rings.len() as u32);
                rings.iter().for_each(|ring| self.path(ring));
            }
            Shape::Parts(_, parts) => {
                self.word(parts.len() as u32);
                parts.iter().for_each(|part| self.shape(part, 0));
            }
        }
    }
}
