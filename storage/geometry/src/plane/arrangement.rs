//! The arrangement of two shapes: their edges, cut into *pieces* at every *node* where they meet anything.
//!
//! It is never stored. A walk along one path reports each node and piece, and where these lie in both
//! shapes. That is all that the intersection matrix, the overlay of lines and a multipolygon's validity need.
//!
//! Every decision is exact, and no computed point takes part in one. A walk keeps the set of polygons
//! on its left. At a node it sweeps clockwise through the *spokes* that leave the node, from the way it
//! came to the way it goes on, and each spoke of a ring takes it into or out of that ring's polygon.
//!
//! ```text
//!              \   /
//!         left  \ /  left          Two spokes lie between the left of one piece
//!     ---------> * --------->      and the left of the next.
//! ```
//!
//! A shape is the union of its parts, which may overlap. Its coordinates must be finite.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::HashSet;

use super::Location;
use super::box_index::BoxIndex;
use super::edge::{Edge, Xy, key};
use super::exact::{Crossing, orientation};
use crate::{Bounds, Kind, Shape};

/// The edges that share one box in the tree.
const EDGES_PER_RUN: usize = 8;

/// A point, line or ring, without repeated vertices. One that has only one vertex is a point.
pub(crate) struct Path {
    pub(crate) kind: Kind,
    /// Which of the two shapes has it.
    pub(crate) operand: usize,
    /// The same for the rings of one polygon.
    leaf: usize,
    pub(crate) vertices: Vec<Xy>,
    /// The first vertices of a ring's runs, once a point has been located in it.
    runs: OnceCell<BoxIndex<usize>>,
}

#[derive(Clone, Copy)]
struct Run {
    path: usize,
    first_vertex: usize,
}

/// Consecutive edges of a path.
pub(crate) struct Stretch<'a> {
    pub(crate) vertices: &'a [Xy],
    /// Whether they may meet the other shape's edges. If not, they lie wholly inside or outside it.
    pub(crate) is_near: bool,
}

pub(crate) struct Arrangement {
    paths: Vec<Path>,
    /// Of each shape.
    runs: [BoxIndex<Run>; 2],
    /// The numbers of the paths that are rings.
    rings: BoxIndex<usize>,
}

/// Where along an edge a node is.
#[derive(Clone, Copy)]
enum NodePosition {
    Vertex(Xy),
    Crossing(Crossing),
}

pub(crate) struct Node {
    place: NodePosition,
    /// In each shape. A line's boundary is where an odd number of lines end.
    pub(crate) location: [Location; 2],
    /// Whether each shape's polygons surround it.
    pub(crate) in_area: [bool; 2],
    /// The spokes that leave it: two, where a path goes on and meets nothing.
    pub(crate) degree: usize,
    /// Whether it is a vertex of the path that is walked.
    pub(crate) is_vertex: bool,
}

impl Node {
    pub(crate) fn point(&self) -> Xy {
        match self.place {
            NodePosition::Vertex(vertex) => vertex,
            NodePosition::Crossing(crossing) => crossing.point(),
        }
    }
}

/// How a piece lies in one shape.
#[derive(Clone, Copy, Default)]
pub(crate) struct Label {
    /// Whether the shape's polygons lie to the left of it, and to the right.
    pub(crate) areas: [bool; 2],
    pub(crate) on_ring: bool,
    pub(crate) on_several_rings: bool,
    pub(crate) on_line: bool,
}

impl Label {
    pub(crate) fn location(self) -> Location {
        match self.areas {
            [true, true] => Location::Inside,
            _ if self.on_ring => Location::Boundary,
            _ if self.on_line => Location::Inside,
            _ => Location::Outside,
        }
    }
}

/// An edge of a path. As a spoke, it points away from the node that lies on it.
#[derive(Clone, Copy)]
struct PathEdge<'a> {
    edge: Edge,
    path: &'a Path,
}

/// What another edge does at a place on the edge that is walked.
enum EdgeEvent<'a> {
    Meets(PathEdge<'a>),
    /// It runs the same way from here on.
    Joins(PathEdge<'a>),
    Leaves,
}

fn bounds_of(points: &[Xy]) -> Bounds {
    let mut bounds = Bounds::NONE;
    points.iter().for_each(|&point| bounds.add(point));
    bounds
}

impl Path {
    fn run(&self, first_vertex: usize) -> &[Xy] {
        &self.vertices[first_vertex..self.vertices.len().min(first_vertex + EDGES_PER_RUN + 1)]
    }

    /// The box and the first vertex of each run.
    fn boxed_runs(&self) -> impl Iterator<Item = (Bounds, usize)> {
        let starts = (0..(self.vertices.len() - 1).max(1)).step_by(EDGES_PER_RUN);
        starts.map(|first_vertex| (bounds_of(self.run(first_vertex)), first_vertex))
    }

    /// Whether a ring holds the place just south-east of a point, by the edges that a ray to the east
    /// crosses.
    fn encloses_beside(&self, point: Xy) -> bool {
        let ray = Bounds { min: point, max: [f64::INFINITY, point[1]] };
        let mut is_odd = false;
        self.runs.get_or_init(|| BoxIndex::new(self.boxed_runs().collect())).search(
            &ray,
            &mut |&first_vertex| {
                for ends in self.run(first_vertex).windows(2) {
                    let rises = ends[1][1] >= point[1];
                    let west = if rises { Ordering::Greater } else { Ordering::Less };
                    is_odd ^= rises != (ends[0][1] >= point[1])
                        && orientation(Edge(ends[0], ends[1]), point) == west;
                }
            },
        );
        is_odd
    }
}

impl Arrangement {
    pub(crate) fn new(shapes: [&Shape; 2]) -> Self {
        let mut paths = Vec::new();
        for (operand, shape) in shapes.into_iter().enumerate() {
            // Each copy of a point would meet all the others, in quadratic time.
            let mut points = HashSet::new();
            shape.each_leaf(&mut |part| {
                let leaf = paths.len();
                part.each_path(&mut |kind, coords| {
                    let mut vertices: Vec<_> = coords.iter().map(|coord| coord.xy()).collect();
                    vertices.dedup();
                    let kind = if vertices.len() == 1 { Kind::Point } else { kind };
                    if kind != Kind::Point || points.insert(key(vertices[0])) {
                        paths.push(Path { kind, operand, leaf, vertices, runs: OnceCell::new() });
                    }
                });
            });
        }
        let mut runs = [Vec::new(), Vec::new()];
        let mut rings = Vec::new();
        for (number, path) in paths.iter().enumerate() {
            runs[path.operand].extend(
                path.boxed_runs().map(|(bounds, first_vertex)| (bounds, Run { path: number, first_vertex })),
            );
            if path.kind == Kind::Polygon {
                rings.push((bounds_of(&path.vertices), number));
            }
        }
        Self { paths, runs: runs.map(BoxIndex::new), rings: BoxIndex::new(rings) }
    }

    pub(crate) fn paths(&self) -> &[Path] {
        &self.paths
    }

    /// Whether any edge of one shape whose box meets a window passes a test. A point is an edge whose
    /// ends are the same.
    fn any_edge_in<'a>(
        &'a self,
        operand: usize,
        window: &Bounds,
        mut test: impl FnMut(PathEdge<'a>) -> bool,
    ) -> bool {
        self.runs[operand].any(window, &mut |run| {
            let path = &self.paths[run.path];
            let vertices = path.run(run.first_vertex);
            let last = vertices.len() - 1;
            for at in 0..last.max(1) {
                let edge = Edge(vertices[at], vertices[last.min(at + 1)]);
                if edge.bounds().intersects(window) && test(PathEdge { edge, path }) {
                    return true;
                }
            }
            false
        })
    }

    /// Visits the edges of both shapes whose boxes meet a window.
    fn each_edge_in<'a>(&'a self, window: &Bounds, mut visit: impl FnMut(PathEdge<'a>)) {
        for operand in [0, 1] {
            self.any_edge_in(operand, window, |edge| {
                visit(edge);
                false
            });
        }
    }

    /// Cuts a path where it comes near the other shape's edges, and where it leaves them.
    pub(crate) fn stretches<'a>(&self, path: &'a Path) -> Vec<Stretch<'a>> {
        let other = 1 - path.operand;
        let mut edges_near = Vec::with_capacity(path.vertices.len());
        for (bounds, first_vertex) in path.boxed_runs() {
            let run_is_near = self.runs[other].any(&bounds, &mut |_| true);
            for ends in path.run(first_vertex).windows(2) {
                edges_near.push(run_is_near && self.any_edge_in(other, &bounds_of(ends), |_| true));
            }
        }
        if edges_near.is_empty() {
            return vec![Stretch { vertices: &path.vertices, is_near: true }];
        }
        let mut start = 0;
        let stretches = edges_near.chunk_by(|a, b| a == b).map(|alike| {
            let vertices = &path.vertices[start..=start + alike.len()];
            start += alike.len();
            Stretch { vertices, is_near: alike[0] }
        });
        stretches.collect()
    }

    /// The polygons that hold the place just south-east of a point.
    fn polygons_beside(&self, point: Xy) -> Polygons {
        let mut found = Polygons::default();
        self.rings.search(&Bounds::of_point(point), &mut |&ring| {
            if self.paths[ring].encloses_beside(point) {
                found.cross(&self.paths[ring]);
            }
        });
        found
    }

    /// What happens along an edge, in order. Its far end is left to the next edge, unless it is a point.
    fn find_events<'a>(&'a self, edge: Edge, events: &mut Vec<(NodePosition, EdgeEvent<'a>)>) {
        let bounds = edge.bounds();
        let spans = |point: Xy| point != edge.1 && bounds.contains(&Bounds::of_point(point));
        self.each_edge_in(&bounds, |other| {
            let Edge(from, to) = other.edge;
            let mut meet = |place| events.push((place, EdgeEvent::Meets(other)));
            if edge.0 == edge.1 {
                if orientation(other.edge, edge.0).is_eq() {
                    meet(NodePosition::Vertex(edge.0));
                }
                return;
            }
            match [from, to].map(|end| orientation(edge, end)) {
                [Ordering::Equal, Ordering::Equal] => {
                    let aligned = if (from < to) == (edge.0 < edge.1) { other.edge } else { Edge(to, from) };
                    if aligned.0 != edge.1 {
                        let start = if spans(aligned.0) { aligned.0 } else { edge.0 };
                        events.push((
                            NodePosition::Vertex(start),
                            EdgeEvent::Joins(PathEdge { edge: aligned, ..other }),
                        ));
                    }
                    events.extend(
                        spans(aligned.1).then_some((NodePosition::Vertex(aligned.1), EdgeEvent::Leaves)),
                    );
                }
                [Ordering::Equal, _] if spans(from) => meet(NodePosition::Vertex(from)),
                [_, Ordering::Equal] if spans(to) => meet(NodePosition::Vertex(to)),
                [Ordering::Less, Ordering::Greater] | [Ordering::Greater, Ordering::Less] => {
                    match [edge.0, edge.1].map(|end| orientation(other.edge, end)) {
                        [Ordering::Equal, _] => meet(NodePosition::Vertex(edge.0)),
                        [start, end] if start == end.reverse() => {
                            meet(NodePosition::Crossing(Crossing::new(edge, other.edge)));
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        });
        events.sort_unstable_by(|a, b| a.0.compare(&b.0, edge));
    }

    /// Visits each node along consecutive vertices of a path, with the labels of the piece that follows.
    /// None follows the last.
    pub(crate) fn walk(&self, vertices: &[Xy], visit: &mut dyn FnMut(Node, Option<[Label; 2]>)) {
        let start = vertices[0];
        let east = Edge([0.0, start[1]], [1.0, start[1]]);
        let mut sweep = Sweep { back: east, left: self.polygons_beside(start), spokes: Vec::new() };
        let mut events = Vec::new();
        let mut alongside = Vec::new();
        for (at, &vertex) in vertices.iter().enumerate() {
            let edge = Edge(vertex, *vertices.get(at + 1).unwrap_or(&vertex));
            self.find_events(edge, &mut events);
            for (number, group) in events.chunk_by(|a, b| a.0.compare(&b.0, edge).is_eq()).enumerate() {
                let mut places = group.iter().map(|(place, _)| *place);
                let place =
                    places.find(|place| matches!(place, NodePosition::Vertex(_))).unwrap_or(group[0].0);
                sweep.spokes.clear();
                for (_, event) in group {
                    match *event {
                        EdgeEvent::Meets(other) => sweep.add_spokes(other, &place),
                        EdgeEvent::Joins(other) => alongside.push(other),
                        EdgeEvent::Leaves => {}
                    }
                }
                alongside.retain(|&other| {
                    sweep.add_spokes(other, &place);
                    !place.is_at(other.edge.1)
                });
                let node = sweep.node(place, number == 0);
                visit(node, (edge.0 != edge.1).then(|| sweep.turn_to(edge)));
            }
            events.clear();
            alongside.clear();
        }
    }
}

impl NodePosition {
    fn is_at(&self, point: Xy) -> bool {
        matches!(*self, Self::Vertex(vertex) if vertex == point)
    }

    fn compare(&self, other: &Self, along: Edge) -> Ordering {
        match (self, other) {
            (Self::Vertex(a), Self::Vertex(b)) if a == b => Ordering::Equal,
            (Self::Vertex(a), Self::Vertex(b)) if (a < b) == (along.0 < along.1) => Ordering::Less,
            (Self::Vertex(_), Self::Vertex(_)) => Ordering::Greater,
            (Self::Crossing(a), Self::Vertex(b)) => a.compare_to_point(*b),
            (Self::Vertex(a), Self::Crossing(b)) => b.compare_to_point(*a).reverse(),
            (Self::Crossing(a), Self::Crossing(b)) => a.compare(b),
        }
    }
}

/// The leaf numbers of each shape's polygons that hold some place.
#[derive(Default)]
struct Polygons([Vec<usize>; 2]);

impl Polygons {
    /// Moves the place to the other side of a path.
    fn cross(&mut self, path: &Path) {
        let leaves = &mut self.0[path.operand];
        match leaves.binary_search(&path.leaf) {
            _ if path.kind != Kind::Polygon => {}
            Ok(at) => drop(leaves.remove(at)),
            Err(at) => leaves.insert(at, path.leaf),
        }
    }

    fn any(&self) -> [bool; 2] {
        self.0.each_ref().map(|leaves| !leaves.is_empty())
    }
}

/// A walk at a node.
struct Sweep<'a> {
    /// The way that it came from.
    back: Edge,
    /// The polygons just clockwise of `back`.
    left: Polygons,
    /// A point at the node is here too, as a spoke without a length.
    spokes: Vec<PathEdge<'a>>,
}

/// Orders the spokes of one node clockwise from `start`. Those along `start` come last.
fn clockwise(start: Edge, a: Edge, b: Edge) -> Ordering {
    let half_turns = |spoke: Edge| match orientation(start, spoke.1) {
        Ordering::Less => 0,
        Ordering::Equal if (spoke.0 < spoke.1) != (start.0 < start.1) => 1,
        Ordering::Greater => 2,
        Ordering::Equal => 3,
    };
    half_turns(a).cmp(&half_turns(b)).then_with(|| orientation(a, b.1))
}

impl<'a> Sweep<'a> {
    fn add_spokes(&mut self, other: PathEdge<'a>, node: &NodePosition) {
        let Edge(from, to) = other.edge;
        if !node.is_at(to) || from == to {
            self.spokes.push(other);
        }
        if !node.is_at(from) {
            self.spokes.push(PathEdge { edge: Edge(to, from), ..other });
        }
    }

    /// Sweeps a whole turn, which leaves `left` as it was.
    fn node(&mut self, place: NodePosition, is_vertex: bool) -> Node {
        let back = self.back;
        self.spokes.sort_unstable_by_key(|spoke| spoke.path.kind);
        let first_ring = self.spokes.partition_point(|spoke| spoke.path.kind != Kind::Polygon);
        let rings = &mut self.spokes[first_ring..];
        rings.sort_unstable_by(|a, b| clockwise(back, a.edge, b.edge));
        let mut in_area = self.left.any();
        for coinciding in rings.chunk_by(|a, b| clockwise(back, a.edge, b.edge).is_eq()) {
            coinciding.iter().for_each(|spoke| self.left.cross(spoke.path));
            let in_sector = self.left.any();
            in_area = [0, 1].map(|operand| in_area[operand] && in_sector[operand]);
        }
        let location = [0, 1].map(|operand| {
            let own = self.spokes.iter().filter(|spoke| spoke.path.operand == operand);
            let count = |kind| own.clone().filter(|spoke| spoke.path.kind == kind).count();
            if in_area[operand] {
                Location::Inside
            } else if count(Kind::Polygon) > 0 || count(Kind::LineString) % 2 == 1 {
                Location::Boundary
            } else if own.count() > 0 {
                Location::Inside
            } else {
                Location::Outside
            }
        });
        self.spokes.retain(|spoke| spoke.path.kind != Kind::Point);
        Node { place, location, in_area, degree: self.spokes.len(), is_vertex }
    }

    /// Leaves the node along an edge, and labels the piece that starts there.
    fn turn_to(&mut self, edge: Edge) -> [Label; 2] {
        let mut labels = [Label::default(); 2];
        self.spokes.retain(|spoke| {
            let order = clockwise(self.back, spoke.edge, edge);
            if order.is_lt() {
                self.left.cross(spoke.path);
            }
            order.is_eq()
        });
        for spoke in &self.spokes {
            let label = &mut labels[spoke.path.operand];
            let is_ring = spoke.path.kind == Kind::Polygon;
            label.on_several_rings |= label.on_ring && is_ring;
            label.on_ring |= is_ring;
            label.on_line |= spoke.path.kind == Kind::LineString;
        }
        // Over the piece to its right, and back again.
        for side in [1, 0] {
            self.spokes.iter().for_each(|spoke| self.left.cross(spoke.path));
            for (label, in_area) in labels.iter_mut().zip(self.left.any()) {
                label.areas[side] = in_area;
            }
        }
        self.back = Edge(edge.1, edge.0);
        labels
    }
}
