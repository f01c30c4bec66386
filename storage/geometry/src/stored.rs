//! The bytes of a shape in a column.
//!
//! ```text
//! 01 | type and flags: u32 | SRID: i32, unless 0 | WKB body | box: 4 × f64, unless a point
//! ```
//!
//! All but the box is little-endian EWKB, which is what clients send and receive. A shape has only
//! one such form, so two are equal exactly if their bytes are.

use crate::wkb::{self, SRID_FLAG, WkbEvent, Z_FLAG};
use crate::{Bounds, Coord, Geometry, Kind, Result, Shape};

const BOX_BYTES: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Stored<'a>(&'a [u8]);

#[inline]
fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[inline]
fn float_at(bytes: &[u8], at: usize) -> Option<f64> {
    bytes_at(bytes, at).map(f64::from_le_bytes)
}

impl<'a> Stored<'a> {
    /// Takes bytes that this crate wrote. Any others give wrong answers or errors, but no panic.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    fn word(self) -> u32 {
        bytes_at(self.0, 1).map_or(0, u32::from_le_bytes)
    }

    #[inline]
    fn body_start(self) -> usize {
        if self.word() & SRID_FLAG == 0 { 5 } else { 9 }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Kind::from_number(self.word() & 0xff).unwrap_or(Kind::Collection)
    }

    #[inline]
    fn is_point(self) -> bool {
        self.word() & 0xff == Kind::Point as u32
    }

    #[inline]
    pub fn has_z(self) -> bool {
        self.word() & Z_FLAG != 0
    }

    /// 0 if unknown.
    #[inline]
    pub fn srid(self) -> i32 {
        if self.word() & SRID_FLAG == 0 { 0 } else { bytes_at(self.0, 5).map_or(0, i32::from_le_bytes) }
    }

    /// The place of a point that is not empty.
    #[inline]
    pub fn point(self) -> Option<Coord> {
        if !self.is_point() {
            return None;
        }
        let at = self.body_start();
        let x = float_at(self.0, at)?;
        let y = float_at(self.0, at + 8)?;
        (!(x.is_nan() && y.is_nan())).then(|| Coord { x, y, z: float_at(self.0, at + 16).unwrap_or(0.0) })
    }

    #[inline]
    fn trailer(self) -> Option<Bounds> {
        let at = self.0.len().checked_sub(BOX_BYTES)?;
        let float = |position: usize| float_at(self.0, at + 8 * position);
        Some(Bounds { min: [float(0)?, float(1)?], max: [float(2)?, float(3)?] })
    }

    /// The box of the coordinates that are not NaN; `None` if that leaves nothing.
    #[inline]
    pub fn bounds(self) -> Option<Bounds> {
        if self.is_point() { Bounds::of_point(self.point()?.xy()) } else { self.trailer()? }.filled()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        if self.is_point() { self.point().is_none() } else { self.trailer() == Some(Bounds::NONE) }
    }

    /// The least and greatest height; `None` if the shape is empty or has none.
    pub(crate) fn z_range(self) -> Result<Option<[f64; 2]>> {
        let mut range = [f64::INFINITY, f64::NEG_INFINITY];
        if self.has_z() {
            wkb::walk(self.ewkb(), &mut |event| {
                if let WkbEvent::Path(path) = event {
                    path.coords().for_each(|at| range = [range[0].min(at.z), range[1].max(at.z)]);
                }
            })?;
        }
        Ok((range[0] <= range[1]).then_some(range))
    }

    #[inline]
    pub fn ewkb(self) -> &'a [u8] {
        if self.is_point() { self.0 } else { &self.0[..self.0.len().saturating_sub(BOX_BYTES)] }
    }

    pub fn decode(self) -> Result<Geometry> {
        match self.point() {
            Some(at) => {
                Ok(Geometry { srid: self.srid(), has_z: self.has_z(), shape: Shape::Point(Some(at)) })
            }
            None => wkb::read(self.ewkb()),
        }
    }

    /// Appends the same shape with another SRID.
    pub fn write_with_srid(self, srid: i32, out: &mut Vec<u8>) {
        write_header(self.kind(), self.has_z(), srid, out);
        out.extend_from_slice(self.0.get(self.body_start()..).unwrap_or_default());
    }

    /// Whether these bytes from a client are a flat point without an SRID, already in the stored form.
    #[inline]
    pub fn is_plain_point(wkb: &[u8]) -> bool {
        wkb.len() == 21 && wkb.starts_with(&[1, 1, 0, 0, 0]) && float_at(wkb, 5).is_some_and(|x| !x.is_nan())
    }

    /// Appends the line from one point to another. False, and nothing is written, for any other two shapes.
    #[inline]
    pub fn write_line_to(self, end: Self, out: &mut Vec<u8>) -> bool {
        let start = self.body_start();
        let (Some(from), Some(to)) = (self.point(), end.point()) else { return false };
        if self.0.get(..start) != end.0.get(..start) {
            return false;
        }
        write_header(Kind::LineString, self.has_z(), self.srid(), out);
        out.extend_from_slice(&2_u32.to_le_bytes());
        let mut bounds = Bounds::NONE;
        for (point, at) in [(self, from), (end, to)] {
            out.extend_from_slice(&point.0[start..]);
            bounds.add(at.xy());
        }
        write_trailer(Kind::LineString, &bounds, out);
        true
    }

    /// The vertices of a line, without decoding it. `None` for another kind.
    #[inline]
    pub(crate) fn line(self) -> Option<impl Iterator<Item = Coord> + 'a> {
        let bytes = self.ewkb().get(self.body_start() + 4..).filter(|_| self.kind() == Kind::LineString)?;
        let coord = |bytes: &[u8]| {
            let [x, y, z] = [0, 8, 16].map(|at| float_at(bytes, at).unwrap_or(0.0));
            Coord { x, y, z }
        };
        Some(bytes.chunks_exact(if self.has_z() { 24 } else { 16 }).map(coord))
    }

    /// Checks WKB or EWKB, and appends its stored form. `srid` replaces its own.
    pub fn write_from_wkb(wkb: &[u8], srid: Option<i32>, out: &mut Vec<u8>) -> Result<()> {
        let mut bounds = Bounds::NONE;
        let found = wkb::walk(wkb, &mut |event| {
            if let WkbEvent::Path(path) = event {
                path.coords().for_each(|coord| bounds.add(coord.xy()));
            }
        })?;
        let srid = srid.unwrap_or(found.srid);
        let Some(body) = found.stored_body else {
            Geometry { srid, ..wkb::read(wkb)? }.store(out);
            return Ok(());
        };
        write_header(found.kind, found.has_z, srid, out);
        out.extend_from_slice(body);
        write_trailer(found.kind, &bounds, out);
        Ok(())
    }
}

#[inline]
fn write_header(kind: Kind, has_z: bool, srid: i32, out: &mut Vec<u8>) {
    let word = kind as u32 | if has_z { Z_FLAG } else { 0 } | if srid == 0 { 0 } else { SRID_FLAG };
    let [a, b, c, d] = word.to_le_bytes();
    out.extend_from_slice(&[1, a, b, c, d]);
    if srid != 0 {
        out.extend_from_slice(&srid.to_le_bytes());
    }
}

fn write_trailer(kind: Kind, bounds: &Bounds, out: &mut Vec<u8>) {
    if kind != Kind::Point {
        bounds.min.iter().chain(&bounds.max).for_each(|edge| out.extend_from_slice(&edge.to_le_bytes()));
    }
}

impl Geometry {
    /// Appends the stored form.
    pub fn store(&self, out: &mut Vec<u8>) {
        match self.shape {
            Shape::Point(Some(at)) if !at.x.is_nan() => {
                write_header(Kind::Point, self.has_z, self.srid, out);
                out.extend_from_slice(&at.x.to_le_bytes());
                out.extend_from_slice(&at.y.to_le_bytes());
                if self.has_z {
                    out.extend_from_slice(&at.z.to_le_bytes());
                }
            }
            _ => {
                wkb::write(self, wkb::Style::EXTENDED, out);
                write_trailer(self.shape.kind(), &self.shape.bounds(), out);
            }
        }
    }

    pub fn to_stored(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.store(&mut bytes);
        bytes
    }
}
