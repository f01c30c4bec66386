//! A decoded shape: a tree whose leaves are points, lines and polygons.

use crate::Bounds;
use crate::error::{Error, error};

/// How deep collections may nest. It bounds every recursion over a shape.
pub(crate) const MAX_NESTING: usize = 32;

/// `z` is 0 in a shape that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coord {
    pub x: f64,
    pub y: f64,
    pub z: f64,
}

impl Coord {
    pub const fn flat(x: f64, y: f64) -> Self {
        Self { x, y, z: 0.0 }
    }

    pub fn xy(self) -> [f64; 2] {
        [self.x, self.y]
    }

    pub(crate) fn xyz(self) -> [f64; 3] {
        [self.x, self.y, self.z]
    }

    /// Whether a ring that starts here may end there. Heights play no part, and NaN meets itself.
    pub(crate) fn meets(self, other: Self) -> bool {
        let same = |a: f64, b: f64| a == b || a.is_nan() && b.is_nan();
        same(self.x, other.x) && same(self.y, other.y)
    }

    /// The point that lies this share of the way to another.
    pub(crate) fn towards(self, to: Self, fraction: f64) -> Self {
        let step = |from: f64, to: f64| from + (to - from) * fraction;
        Self { x: step(self.x, to.x), y: step(self.y, to.y), z: step(self.z, to.z) }
    }
}

impl From<[f64; 2]> for Coord {
    fn from([x, y]: [f64; 2]) -> Self {
        Self::flat(x, y)
    }
}

/// `kind as u32` is its number in WKB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Point = 1,
    LineString,
    Polygon,
    MultiPoint,
    MultiLineString,
    MultiPolygon,
    Collection,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Point,
        Self::LineString,
        Self::Polygon,
        Self::MultiPoint,
        Self::MultiLineString,
        Self::MultiPolygon,
        Self::Collection,
    ];

    #[inline]
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get((number as usize).checked_sub(1)?).copied()
    }

    /// As GeoJSON and type modifiers spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Point => "Point",
            Self::LineString => "LineString",
            Self::Polygon => "Polygon",
            Self::MultiPoint => "MultiPoint",
            Self::MultiLineString => "MultiLineString",
            Self::MultiPolygon => "MultiPolygon",
            Self::Collection => "GeometryCollection",
        }
    }

    /// In any case.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// The kind of every part of a multi form.
    pub fn part(self) -> Option<Self> {
        match self {
            Self::MultiPoint => Some(Self::Point),
            Self::MultiLineString => Some(Self::LineString),
            Self::MultiPolygon => Some(Self::Polygon),
            _ => None,
        }
    }

    /// The kind that holds several of this one.
    pub fn plural(self) -> Self {
        match self {
            Self::Point => Self::MultiPoint,
            Self::LineString => Self::MultiLineString,
            Self::Polygon => Self::MultiPolygon,
            _ => Self::Collection,
        }
    }

    pub fn has_parts(self) -> bool {
        self > Self::Polygon
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Point(Option<Coord>),
    Line(Vec<Coord>),
    /// The outer ring and then the holes. Each is closed, and has at least four points.
    Polygon(Vec<Vec<Coord>>),
    /// A multi form or a collection.
    Parts(Kind, Vec<Shape>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Geometry {
    /// 0 if unknown.
    pub srid: i32,
    pub has_z: bool,
    pub shape: Shape,
}

impl Geometry {
    /// Another shape with this one's SRID and dimensions.
    pub fn with(&self, shape: Shape) -> Self {
        Self { srid: self.srid, has_z: self.has_z, shape }
    }

    /// Another shape with this one's SRID, and no heights.
    pub(crate) fn with_flat(&self, shape: Shape) -> Self {
        Self { srid: self.srid, has_z: false, shape }
    }
}

/// What is wrong with these as a ring's first and last points and its length, if anything.
pub(crate) fn ring_fault(ends: Option<(Coord, Coord)>, points: usize) -> Option<&'static str> {
    match ends {
        Some((first, last)) if points >= 4 => {
            (!first.meets(last)).then_some("a polygon's ring is not closed")
        }
        _ => Some("a polygon's ring needs at least four points"),
    }
}

pub(crate) fn ends(path: &[Coord]) -> Option<(Coord, Coord)> {
    Some((*path.first()?, *path.last()?))
}

impl Shape {
    pub fn empty(kind: Kind) -> Self {
        match kind {
            Kind::Point => Self::Point(None),
            Kind::LineString => Self::Line(Vec::new()),
            Kind::Polygon => Self::Polygon(Vec::new()),
            _ => Self::Parts(kind, Vec::new()),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Point(_) => Kind::Point,
            Self::Line(_) => Kind::LineString,
            Self::Polygon(_) => Kind::Polygon,
            Self::Parts(kind, _) => *kind,
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Point(point) => point.is_none(),
            Self::Line(points) => points.is_empty(),
            Self::Polygon(rings) => rings.is_empty(),
            Self::Parts(_, parts) => parts.iter().all(Self::is_empty),
        }
    }

    /// 0 for points, 1 for lines and 2 for polygons; a collection's greatest.
    pub fn dimension(&self) -> usize {
        match self {
            Self::Parts(Kind::Collection, parts) => parts.iter().map(Self::dimension).max().unwrap_or(0),
            other => (other.kind() as usize - 1) % 3,
        }
    }

    /// A collection's parts, or else the shape itself.
    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Parts(_, parts) => parts,
            single => std::slice::from_ref(single),
        }
    }

    pub(crate) fn nesting(&self) -> usize {
        match self {
            Self::Parts(_, parts) => 1 + parts.iter().map(Self::nesting).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// Visits each point, line and polygon that is not empty.
    pub(crate) fn each_leaf<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        match self {
            Self::Parts(_, parts) => parts.iter().for_each(|part| part.each_leaf(visit)),
            leaf if leaf.is_empty() => {}
            leaf => visit(leaf),
        }
    }

    pub fn leaves(&self) -> Vec<&Self> {
        let mut leaves = Vec::new();
        self.each_leaf(&mut |leaf| leaves.push(leaf));
        leaves
    }

    /// Visits each point, line and ring, with the kind of its leaf.
    pub fn each_path<'a>(&'a self, visit: &mut dyn FnMut(Kind, &'a [Coord])) {
        self.each_leaf(&mut |leaf| match leaf {
            Self::Point(point) => visit(Kind::Point, point.as_slice()),
            Self::Line(points) => visit(Kind::LineString, points),
            Self::Polygon(rings) => rings.iter().for_each(|ring| visit(Kind::Polygon, ring)),
            Self::Parts(..) => {}
        });
    }

    pub fn each_path_mut(&mut self, change: &mut dyn FnMut(&mut [Coord])) {
        match self {
            Self::Point(point) => change(point.as_mut_slice()),
            Self::Line(points) => change(points),
            Self::Polygon(rings) => rings.iter_mut().for_each(|ring| change(ring)),
            Self::Parts(_, parts) => parts.iter_mut().for_each(|part| part.each_path_mut(change)),
        }
    }

    pub fn move_coords(&mut self, to: &mut dyn FnMut(Coord) -> Coord) {
        self.each_path_mut(&mut |path| path.iter_mut().for_each(|coord| *coord = to(*coord)));
    }

    pub fn coords(&self) -> Vec<Coord> {
        let mut coords = Vec::new();
        self.each_path(&mut |_, path| coords.extend_from_slice(path));
        coords
    }

    pub fn is_finite(&self) -> bool {
        let mut finite = true;
        self.each_path(&mut |_, path| finite &= path.iter().all(|at| at.x.is_finite() && at.y.is_finite()));
        finite
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let mut bounds = Bounds::NONE;
        self.each_path(&mut |_, path| path.iter().for_each(|coord| bounds.add(coord.xy())));
        bounds
    }
}

pub(crate) fn too_deep() -> Error {
    error!(Limit, "geometry collections may nest at most {MAX_NESTING} deep")
}
