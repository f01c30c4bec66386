//! Where a row lies, whether its columns are numbers, a geometry or a geography.

use arrow::array::{ArrayRef, AsArray};
use seine_geometry::{Kind, Stored, sphere};
use seine_types::{Result, Type};
use serde::{Deserialize, Serialize};

use super::extent::{Extent, Point, Position, greatest, squared_length};
use super::number::floats;

/// Coordinates are at most this large, so that no squared distance overflows.
pub const MAX_COORDINATE: f64 = 1e150;
/// A geometry's must also fit the `real` boxes that `&&` compares.
const MAX_SHAPE_COORDINATE: f64 = 1e37;
/// In the globe's radii, from a cap's centre to its rim. A hemisphere's is the root of two.
const MAX_CAP_CHORD: f64 = 1.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Numbers,
    Geometry,
    /// Points lie on a globe in three dimensions, in metres, so the date line and the poles are
    /// nothing special. The straight line between two is never longer than the way over the surface.
    Geography,
}

#[derive(Clone, Copy, Debug)]
pub enum RowLocation {
    Point(Position),
    /// Any other shape, by its box. A geometry's is in the plane.
    Shape(Extent),
    /// NULL, empty, or with a NaN or infinite coordinate. It counts as farther from everything than any
    /// other row.
    Unplaced,
    /// Its coordinates are too large for a reliable bounding box, so it may be near anything.
    Remote,
}

impl Space {
    /// That of a spatial index whose first column has this type.
    pub fn of(ty: &Type) -> Self {
        match ty {
            Type::Geometry(_) => Self::Geometry,
            Type::Geography(_) => Self::Geography,
            _ => Self::Numbers,
        }
    }

    #[inline]
    pub fn place(self, shape: Stored<'_>) -> RowLocation {
        let is_usable = |value: f64| value.abs() <= MAX_SHAPE_COORDINATE;
        if let Some(point) = shape.point() {
            return match is_usable(point.x) & is_usable(point.y) & is_usable(point.z) {
                false => RowLocation::Remote,
                true if self == Self::Geography => RowLocation::Point(
                    sphere::unit_vector(point.x, point.y).map(|unit| unit * sphere::RADIUS_METRES),
                ),
                true => RowLocation::Point([point.x, point.y, point.z]),
            };
        }
        match shape.bounds() {
            _ if shape.is_empty() => RowLocation::Unplaced,
            _ if self == Self::Geography => around_cap(shape).map_or(RowLocation::Remote, RowLocation::Shape),
            Some(bounds) if bounds.min.into_iter().chain(bounds.max).all(is_usable) => {
                let [west, south] = bounds.min;
                let [east, north] = bounds.max;
                RowLocation::Shape(Extent { low: [west, south, 0.0], high: [east, north, 0.0] })
            }
            _ => RowLocation::Remote,
        }
    }

    /// Calls `visit` for each row of two or three columns of numbers, or of one of shapes.
    fn each(
        self,
        columns: &[ArrayRef],
        mut visit: impl FnMut(RowLocation, Option<Stored<'_>>),
    ) -> Result<()> {
        if self != Self::Numbers {
            for shape in columns[0].as_binary_view().iter().map(|bytes| bytes.map(Stored::new)) {
                visit(shape.map_or(RowLocation::Unplaced, |shape| self.place(shape)), shape);
            }
            return Ok(());
        }
        let axes = columns.iter().map(|column| floats(column)).collect::<Result<Vec<_>>>()?;
        for row in 0..axes[0].len() {
            let at: Position = std::array::from_fn(|axis| axes.get(axis).map_or(0.0, |values| values[row]));
            let place = match at.iter().all(|value| value.abs() <= MAX_COORDINATE) {
                true => RowLocation::Point(at),
                false if at.iter().all(|value| value.is_finite()) => RowLocation::Remote,
                false => RowLocation::Unplaced,
            };
            visit(place, None);
        }
        Ok(())
    }
}

/// A box around a cap of the globe that holds a shape's vertices. A cap that is less than a hemisphere
/// also holds the arcs between them, and the smaller side of any ring.
fn around_cap(shape: Stored<'_>) -> Option<Extent> {
    let vertices = shape.decode().ok()?.shape.coords();
    let vertices: Vec<Position> = vertices.iter().map(|at| sphere::unit_vector(at.x, at.y)).collect();
    let middle = vertices.iter().fold(Extent::EMPTY, |all, at| all.union(&Extent::at(*at))).center();
    let center = Extent::at(middle.map(|along| along / squared_length(middle).sqrt()));
    let chord = vertices.iter().map(|at| center.squared_distance(at)).fold(0.0, greatest).sqrt();
    (squared_length(middle) > 0.0 && chord < MAX_CAP_CHORD).then(|| {
        Extent::at(center.low.map(|unit| unit * sphere::RADIUS_METRES))
            .expanded(chord * sphere::RADIUS_METRES)
    })
}

/// The bounding box, SRIDs and kinds of a set of rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SpatialSummary {
    extent: Extent,
    /// The least and the greatest SRID.
    srids: Option<(i32, i32)>,
    /// Whether any is a shape other than a point.
    pub has_shapes: bool,
    /// Whether any is a geometry's point without a Z.
    pub lacks_z: bool,
}

impl Default for SpatialSummary {
    fn default() -> Self {
        Self { extent: Extent::EMPTY, srids: None, has_shapes: false, lacks_z: false }
    }
}

impl SpatialSummary {
    pub fn of(space: Space, columns: &[ArrayRef]) -> Result<Self> {
        let mut cover = Self::default();
        space.each(columns, |place, shape| cover.add(place, shape))?;
        Ok(cover)
    }

    /// `None` unless it is a column of shapes.
    pub(crate) fn of_column(ty: &Type, values: &ArrayRef) -> Result<Option<Self>> {
        let space = Space::of(ty);
        (space != Space::Numbers).then(|| Self::of(space, std::slice::from_ref(values))).transpose()
    }

    #[inline]
    fn add(&mut self, place: RowLocation, shape: Option<Stored<'_>>) {
        self.merge(&Self {
            extent: match place {
                RowLocation::Point(at) => Extent::at(at),
                RowLocation::Shape(extent) => extent,
                RowLocation::Unplaced => Extent::EMPTY,
                RowLocation::Remote => Extent::EVERYWHERE,
            },
            srids: shape.map(|shape| (shape.srid(), shape.srid())),
            has_shapes: matches!(place, RowLocation::Shape(_)),
            lacks_z: shape.is_some_and(|shape| shape.kind() == Kind::Point && !shape.has_z()),
        });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.extent = self.extent.union(&other.extent);
        self.srids = match (self.srids, other.srids) {
            (Some(ours), Some(theirs)) => Some((ours.0.min(theirs.0), ours.1.max(theirs.1))),
            (ours, theirs) => ours.or(theirs),
        };
        self.has_shapes |= other.has_shapes;
        self.lacks_z |= other.lacks_z;
    }

    /// Whether every shape has this SRID, if one is given.
    pub fn is_in(&self, srid: Option<i32>) -> bool {
        self.srids.zip(srid).is_none_or(|(srids, srid)| srids == (srid, srid))
    }

    /// The rows' bounding box. If any has another SRID it is unbounded, so that the row reaches the
    /// function that raises the error.
    pub fn extent_in(&self, srid: Option<i32>) -> Extent {
        if self.is_in(srid) { self.extent } else { Extent::EVERYWHERE }
    }
}

/// The rows collected for a spatial index, numbered from zero.
#[derive(Debug, Default)]
pub(crate) struct SpatialEntries {
    /// Points, and the centres of other shapes.
    pub(crate) points: Vec<Point>,
    /// In order of row.
    pub(crate) shapes: Vec<(u32, Extent)>,
    pub(crate) unplaced: Vec<u32>,
    pub(crate) remote: Vec<u32>,
    pub(crate) cover: SpatialSummary,
    rows: u32,
}

impl SpatialEntries {
    pub(crate) fn add(&mut self, space: Space, columns: &[ArrayRef]) -> Result<()> {
        space.each(columns, |place, shape| {
            let row = self.rows;
            match place {
                RowLocation::Point(at) => self.points.push(Point { at, row }),
                RowLocation::Shape(extent) => {
                    self.points.push(Point { at: extent.center(), row });
                    self.shapes.push((row, extent));
                }
                RowLocation::Unplaced => self.unplaced.push(row),
                RowLocation::Remote => self.remote.push(row),
            }
            self.cover.add(place, shape);
            self.rows += 1;
        })
    }

    pub(crate) fn append(&mut self, later: Self) {
        let first = self.rows;
        self.points.extend(later.points.iter().map(|point| Point { at: point.at, row: first + point.row }));
        self.shapes.extend(later.shapes.iter().map(|&(row, extent)| (first + row, extent)));
        self.unplaced.extend(later.unplaced.iter().map(|row| first + row));
        self.remote.extend(later.remote.iter().map(|row| first + row));
        self.cover.merge(&later.cover);
        self.rows += later.rows;
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of_val(&self.points[..]) + size_of_val(&self.shapes[..])
    }
}
