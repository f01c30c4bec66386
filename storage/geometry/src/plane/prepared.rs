//! Prepared geometry: a shape indexed for repeated predicates and distances.
//!
//! The vertices are kept in order and cut into *runs* of a few edges, under a packed R-tree. Consecutive
//! runs are close together in the plane, so the tree is packed in path order, with no sorting. Predicates
//! prepare a shape for each row, which is why this is not an `rstar` tree: its bulk load takes ten times as
//! long for a large shape. Searches also visit runs in path order, which [`Prepared::locate`] relies on.

use std::ops::{ControlFlow, Range};

use super::edge::{Edge, Xy, side, squared_distance};
use crate::wkb::{self, WkbEvent};
use crate::{Bounds, Coord, Kind, Result, Shape, Stored, same_srid};

const EDGES_PER_RUN: usize = 8;
const CHILDREN_PER_NODE: usize = 8;

/// In the order of the intersection matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Inside,
    /// On a polygon's ring, or at an end of a line.
    Boundary,
    Outside,
}

/// A point, line or ring.
#[derive(Clone, Debug)]
struct PreparedPath {
    vertices: Range<u32>,
    kind: Kind,
    /// The same for the rings of one polygon.
    leaf: u32,
}

#[derive(Clone, Copy, Debug)]
struct PreparedRun {
    bounds: Bounds,
    first_vertex: u32,
    path: u32,
}

#[derive(Clone, Debug)]
pub struct Prepared {
    srid: i32,
    pub(super) kind: Kind,
    bounds: Bounds,
    has_area: bool,
    vertices: Vec<Xy>,
    paths: Vec<PreparedPath>,
    runs: Vec<PreparedRun>,
    /// The boxes above the runs, lowest level first. A shape with few runs has none.
    levels: Vec<Vec<Bounds>>,
}

/// The nearest place found so far.
#[derive(Clone, Copy)]
struct Nearest {
    squared: f64,
    at: Xy,
}

impl Prepared {
    fn blank(kind: Kind, srid: i32, vertices: usize) -> Self {
        Self {
            srid,
            kind,
            bounds: Bounds::NONE,
            has_area: false,
            vertices: Vec::with_capacity(vertices),
            paths: Vec::new(),
            runs: Vec::with_capacity(vertices.div_ceil(EDGES_PER_RUN)),
            levels: Vec::new(),
        }
    }

    pub fn new(shape: Stored<'_>) -> Result<Self> {
        let mut prepared = Self::blank(shape.kind(), shape.srid(), shape.ewkb().len() / size_of::<Xy>());
        let mut kind = Kind::Point;
        let mut leaf = 0;
        wkb::walk(shape.ewkb(), &mut |event| match event {
            WkbEvent::Open(opened) => (kind, leaf) = (opened, leaf + 1),
            WkbEvent::Path(path) => prepared.add_path(kind, leaf, path.coords()),
            WkbEvent::Close => {}
        })?;
        Ok(prepared.with_levels())
    }

    pub(crate) fn of_shape(shape: &Shape) -> Self {
        let mut prepared = Self::blank(shape.kind(), 0, 0);
        for (number, leaf) in (0..).zip(shape.leaves()) {
            leaf.each_path(&mut |kind, path| prepared.add_path(kind, number, path.iter().copied()));
        }
        prepared.with_levels()
    }

    fn add_path(&mut self, kind: Kind, leaf: u32, coords: impl Iterator<Item = Coord>) {
        let start = self.vertices.len();
        self.vertices.extend(coords.map(Coord::xy));
        let end = self.vertices.len();
        let path = self.paths.len() as u32;
        self.paths.push(PreparedPath { vertices: start as u32..end as u32, kind, leaf });
        self.has_area |= kind == Kind::Polygon;
        for first in (start..(end - 1).max(start + 1)).step_by(EDGES_PER_RUN) {
            let mut bounds = Bounds::NONE;
            self.vertices[first..end.min(first + EDGES_PER_RUN + 1)].iter().for_each(|&at| bounds.add(at));
            self.bounds.merge(&bounds);
            self.runs.push(PreparedRun { bounds, first_vertex: first as u32, path });
        }
    }

    fn with_levels(mut self) -> Self {
        while self.width(self.levels.len()) > CHILDREN_PER_NODE {
            let level = self.levels.len();
            let mut above = vec![Bounds::NONE; self.width(level).div_ceil(CHILDREN_PER_NODE)];
            (0..self.width(level))
                .for_each(|node| above[node / CHILDREN_PER_NODE].merge(self.node(level, node)));
            self.levels.push(above);
        }
        self
    }

    /// Level 0 is the runs.
    #[inline]
    fn width(&self, level: usize) -> usize {
        if level == 0 { self.runs.len() } else { self.levels[level - 1].len() }
    }

    #[inline]
    fn node(&self, level: usize, node: usize) -> &Bounds {
        if level == 0 { &self.runs[node].bounds } else { &self.levels[level - 1][node] }
    }

    #[inline]
    fn children(&self, level: usize, parent: usize) -> Range<usize> {
        parent * CHILDREN_PER_NODE..self.width(level).min((parent + 1) * CHILDREN_PER_NODE)
    }

    #[inline]
    fn edges(&self, run: &PreparedRun) -> impl Iterator<Item = Edge> {
        let first = run.first_vertex as usize;
        let end = self.paths[run.path as usize].vertices.end as usize;
        let vertices = &self.vertices[first..end.min(first + EDGES_PER_RUN + 1)];
        let last = vertices.len() - 1;
        (0..last.max(1)).map(move |at| Edge(vertices[at], vertices[last.min(at + 1)]))
    }

    /// Visits, in order, the runs whose boxes meet a window.
    fn search<B>(
        &self,
        (level, parent): (usize, usize),
        window: &Bounds,
        visit: &mut impl FnMut(&PreparedRun) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        for node in self.children(level, parent).filter(|&node| self.node(level, node).intersects(window)) {
            if level == 0 { visit(&self.runs[node]) } else { self.search((level - 1, node), window, visit) }?;
        }
        ControlFlow::Continue(())
    }

    fn root(&self) -> (usize, usize) {
        (self.levels.len(), 0)
    }

    /// Visits at least every edge that meets a window.
    pub(crate) fn each_edge_near(&self, window: &Bounds, visit: &mut dyn FnMut(Edge)) {
        let _ = self.search::<()>(self.root(), window, &mut |run| {
            self.edges(run).for_each(&mut *visit);
            ControlFlow::Continue(())
        });
    }

    pub fn srid(&self) -> i32 {
        self.srid
    }

    /// As [`Stored::bounds`].
    pub fn bounds(&self) -> Option<Bounds> {
        self.bounds.filled()
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Locates a point by ray casting: for each polygon, it counts the edges that a ray to the east
    /// crosses.
    pub fn locate(&self, x: f64, y: f64) -> Location {
        let point = [x, y];
        let spot = Bounds::of_point([x, y]);
        if !self.bounds.contains(&spot) {
            return Location::Outside;
        }
        let window = if self.has_area { Bounds { min: point, max: [f64::INFINITY, y] } } else { spot };
        let mut leaf = u32::MAX;
        let mut odd = false;
        let mut on_this_ring = false;
        let mut inside = false;
        let mut on_ring = false;
        let mut on_other = false;
        let _ = self.search::<()>(self.root(), &window, &mut |run| {
            let path = &self.paths[run.path as usize];
            if path.leaf != leaf {
                inside |= odd && !on_this_ring;
                leaf = path.leaf;
                odd = false;
                on_this_ring = false;
            }
            if path.kind != Kind::Polygon {
                on_other |= self.edges(run).any(|edge| edge.holds(point));
                return ControlFlow::Continue(());
            }
            for Edge(from, to) in self.edges(run) {
                if (from[1] > y) != (to[1] > y) {
                    let side = side(from, to, point);
                    on_this_ring |= side == 0.0;
                    odd ^= (side > 0.0) == (to[1] > y);
                } else if from[1] == y || to[1] == y {
                    on_this_ring |= Edge(from, to).holds(point);
                }
            }
            on_ring |= on_this_ring;
            ControlFlow::Continue(())
        });
        if inside || odd && !on_this_ring {
            Location::Inside
        } else if on_ring || on_other && self.line_ends_at(point) % 2 == 1 {
            Location::Boundary
        } else if on_other {
            Location::Inside
        } else {
            Location::Outside
        }
    }

    fn line_ends_at(&self, point: Xy) -> usize {
        let lines = self.paths.iter().filter(|path| path.kind == Kind::LineString);
        let ends = lines.flat_map(|line| [line.vertices.start, line.vertices.end - 1]);
        ends.filter(|&end| self.vertices[end as usize] == point).count()
    }

    #[inline]
    pub(crate) fn covers_point(&self, [x, y]: Xy) -> bool {
        self.locate(x, y) != Location::Outside
    }

    /// One vertex of each path.
    pub(super) fn samples(&self) -> impl Iterator<Item = Xy> {
        self.paths.iter().map(|path| self.vertices[path.vertices.start as usize])
    }

    /// A point at which the edges of two shapes meet.
    pub(super) fn edge_intersection(&self, other: &Self) -> Option<Xy> {
        let (few, many) = if self.runs.len() <= other.runs.len() { (self, other) } else { (other, self) };
        let found = few.search(few.root(), &many.bounds, &mut |run| {
            many.search(many.root(), &run.bounds, &mut |near| {
                let mut edges = few.edges(run).filter(|edge| edge.bounds().intersects(&near.bounds));
                let intersection_point =
                    edges.find_map(|edge| many.edges(near).find_map(|other| edge.intersection_point(other)));
                intersection_point.map_or(ControlFlow::Continue(()), ControlFlow::Break)
            })
        });
        found.break_value()
    }

    /// A point that two shapes share.
    pub(super) fn intersection_point(&self, other: &Self) -> Option<Xy> {
        if !self.bounds.intersects(&other.bounds) {
            return None;
        }
        let held =
            |outer: &Self, inner: &Self| inner.samples().find(|&at| outer.has_area && outer.covers_point(at));
        held(self, other).or_else(|| held(other, self)).or_else(|| self.edge_intersection(other))
    }

    /// A branch-and-bound search for an edge nearer than `best`. It tries the nearest child first, so that
    /// the others can be pruned.
    fn search_nearest(&self, (level, parent): (usize, usize), point: Xy, best: &mut Nearest) {
        let spot = Bounds::of_point(point);
        let children = self.children(level, parent);
        let mut gaps = [f64::INFINITY; CHILDREN_PER_NODE];
        let mut first = 0;
        for (slot, node) in children.clone().enumerate() {
            gaps[slot] = self.node(level, node).squared_distance(&spot);
            first = if gaps[slot] < gaps[first] { slot } else { first };
        }
        for slot in (first..children.len()).chain(0..first) {
            if gaps[slot] >= best.squared {
                continue;
            } else if level > 0 {
                self.search_nearest((level - 1, children.start + slot), point, best);
                continue;
            }
            for edge in self.edges(&self.runs[children.start + slot]) {
                let at = edge.nearest(point);
                let squared = squared_distance(at, point);
                if squared < best.squared {
                    *best = Nearest { squared, at };
                }
            }
        }
    }

    /// Infinite if the shape is empty or the point is not finite.
    pub fn distance_to(&self, x: f64, y: f64) -> f64 {
        if self.covers_point([x, y]) { 0.0 } else { self.distance_to_edges([x, y]) }
    }

    pub(super) fn distance_to_edges(&self, point: Xy) -> f64 {
        let mut best = Nearest { squared: f64::INFINITY, at: point };
        self.search_nearest(self.root(), point, &mut best);
        best.squared.sqrt()
    }

    /// A point of this shape and one of the other that are as near as any.
    pub fn shortest_line(&self, other: &Self) -> Option<[[f64; 2]; 2]> {
        if let Some(shared) = self.intersection_point(other) {
            return Some([shared; 2]);
        }
        // Edges that do not meet are nearest at an end of one of them.
        let mut best = Nearest { squared: f64::INFINITY, at: [0.0; 2] };
        let mut line = None;
        for (from, to, forwards) in [(self, other, true), (other, self, false)] {
            for &vertex in &from.vertices {
                let before = best.squared;
                to.search_nearest(to.root(), vertex, &mut best);
                if best.squared < before {
                    line = Some(if forwards { [vertex, best.at] } else { [best.at, vertex] });
                }
            }
        }
        line
    }

    /// `None` if a shape is empty, or the distance is not finite.
    pub fn distance(&self, other: Stored<'_>) -> Result<Option<f64>> {
        same_srid(self.srid, other.srid())?;
        let distance = match other.point() {
            Some(at) => self.distance_to(at.x, at.y),
            None => {
                let line = self.shortest_line(&Self::new(other)?);
                line.map_or(f64::INFINITY, |[a, b]| if a == b { 0.0 } else { squared_distance(a, b).sqrt() })
            }
        };
        Ok(distance.is_finite().then_some(distance))
    }

    pub fn within(&self, other: Stored<'_>, radius: f64) -> Result<bool> {
        same_srid(self.srid, other.srid())?;
        crate::metric::check_radius(radius)?;
        if other.bounds().is_none_or(|bounds| bounds.distance(&self.bounds) > radius) {
            return Ok(false);
        }
        Ok(self.distance(other)?.is_some_and(|distance| distance <= radius))
    }

    /// The points, lines and polygons again, in one flat collection.
    pub(super) fn to_shape(&self) -> Shape {
        let coords = |path: &PreparedPath| -> Vec<Coord> {
            path.vertices.clone().map(|at| self.vertices[at as usize].into()).collect()
        };
        let leaves = self.paths.chunk_by(|a, b| a.leaf == b.leaf).map(|paths| match paths[0].kind {
            Kind::Point => Shape::Point(coords(&paths[0]).pop()),
            Kind::LineString => Shape::Line(coords(&paths[0])),
            _ => Shape::Polygon(paths.iter().map(coords).collect()),
        });
        Shape::Parts(if self.kind.has_parts() { self.kind } else { self.kind.plural() }, leaves.collect())
    }
}
