//! The values of `box2d` and `box3d`. Both are stored as an SRID and six numbers.

use crate::error::{bail, error};
use crate::number::{DEFAULT_DIGITS, write_number};
use crate::{Bounds, Coord, Geometry, Kind, Result, Shape, Stored};

/// In a `box2d`, the SRID and the heights are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Extent {
    pub srid: i32,
    pub min: [f64; 3],
    pub max: [f64; 3],
}

impl Extent {
    /// `None` for an empty shape.
    pub fn of(shape: Stored<'_>) -> Result<Option<Self>> {
        let [low, high] = shape.z_range()?.unwrap_or_default();
        Ok(shape.bounds().map(|Bounds { min, max }| Self {
            srid: shape.srid(),
            min: [min[0], min[1], low],
            max: [max[0], max[1], high],
        }))
    }

    pub fn between(a: [f64; 3], b: [f64; 3]) -> Self {
        Self { srid: 0, min: a, max: a }.merged(&Self { srid: 0, min: b, max: b })
    }

    pub fn merged(&self, other: &Self) -> Self {
        Self {
            srid: self.srid,
            min: [0, 1, 2].map(|axis| self.min[axis].min(other.min[axis])),
            max: [0, 1, 2].map(|axis| self.max[axis].max(other.max[axis])),
        }
    }

    pub fn expanded(&self, by: [f64; 3]) -> Self {
        Self {
            srid: self.srid,
            min: [0, 1, 2].map(|axis| self.min[axis] - by[axis]),
            max: [0, 1, 2].map(|axis| self.max[axis] + by[axis]),
        }
    }

    /// As a `box2d`.
    pub fn flattened(&self) -> Self {
        Self { srid: 0, min: [self.min[0], self.min[1], 0.0], max: [self.max[0], self.max[1], 0.0] }
    }

    pub fn store(&self, out: &mut Vec<u8>) {
        out.extend(self.srid.to_le_bytes());
        self.min.iter().chain(&self.max).for_each(|edge| out.extend(edge.to_le_bytes()));
    }

    pub fn from_stored(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let (srid, rest) = bytes.split_first_chunk()?;
            let edges: &[[u8; 8]; 6] = rest.as_chunks().0.try_into().ok()?;
            let [a, b, c, d, e, f] = edges.map(f64::from_le_bytes);
            Some(Self { srid: i32::from_le_bytes(*srid), min: [a, b, c], max: [d, e, f] })
        };
        read().ok_or_else(|| error!(Binary, "a stored box is cut short"))
    }

    /// Reads `BOX(0 0,1 1)`, or with `has_z`, `BOX3D(0 0 0,1 1 1)`.
    pub fn parse(text: &str, has_z: bool) -> Result<Self> {
        let corner = |text: &str| {
            let numbers = text.split_whitespace().map(|number| number.parse().ok());
            match numbers.collect::<Option<Vec<f64>>>()?[..] {
                [x, y] => Some([x, y, 0.0]),
                [x, y, z] if has_z => Some([x, y, z]),
                _ => None,
            }
        };
        let read = || {
            let (tag, rest) = text.trim().strip_suffix(')')?.split_once('(')?;
            let (a, b) = rest.split_once(',').filter(|_| tag.trim().eq_ignore_ascii_case(box_tag(has_z)))?;
            Some(Self::between(corner(a)?, corner(b)?))
        };
        read().ok_or_else(|| {
            error!(Text, "invalid input syntax for type box{}d: \"{text}\"", 2 + u8::from(has_z))
        })
    }

    pub fn text(&self, has_z: bool) -> String {
        let mut out = box_tag(has_z).to_owned();
        for (corner, opening) in [(self.min, '('), (self.max, ',')] {
            for (axis, &value) in corner[..2 + usize::from(has_z)].iter().enumerate() {
                out.push(if axis == 0 { opening } else { ' ' });
                write_number(value, DEFAULT_DIGITS, &mut out);
            }
        }
        out + ")"
    }

    /// Clockwise from the least corner. The heights rise from west to east, so that both are kept.
    pub fn rectangle(&self) -> Shape {
        let [west, south, low] = self.min;
        let [east, north, high] = self.max;
        let corners = [[west, south, low], [west, north, low], [east, north, high], [east, south, high]];
        Shape::Polygon(vec![[0, 1, 2, 3, 0].map(|at| corners[at]).map(|[x, y, z]| Coord { x, y, z }).into()])
    }

    /// The point, line or rectangle that fills the box.
    pub fn to_geometry(&self, has_z: bool) -> Result<Geometry> {
        let [min, max] = [self.min, self.max].map(|[x, y, z]| Coord { x, y, z });
        let shape = match (0..3).filter(|&axis| self.min[axis] != self.max[axis]).count() {
            0 => Shape::Point(Some(min)),
            1 => Shape::Line(vec![min, max]),
            _ if min.z == max.z => self.rectangle(),
            _ => bail!(Unsupported, "a box3d with a height cannot become a geometry: cast it to box2d first"),
        };
        Ok(Geometry { srid: self.srid, has_z, shape })
    }

    /// The flat shape of a geometry's box. An empty one is its own.
    pub fn envelope(shape: Stored<'_>) -> Result<Geometry> {
        Ok(match Self::of(shape)? {
            Some(extent) => Self { srid: shape.srid(), ..extent.flattened() }.to_geometry(false)?,
            None if shape.is_empty() => shape.decode()?,
            None => Geometry { srid: shape.srid(), has_z: false, shape: Shape::empty(Kind::Polygon) },
        })
    }
}

fn box_tag(has_z: bool) -> &'static str {
    if has_z { "BOX3D" } else { "BOX" }
}
