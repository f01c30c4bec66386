//! The lower part of a tree: few enough points to be sorted inside the processor's cache.
//!
//! One counting sort puts the points along a curve, and the nodes follow from its counts, since each
//! bit of the key splits a range in two. A cell of the curve that is still crowded gets a curve of
//! its own, so the tree is as fine as the densest clump needs.

use super::curve::{Curve, starts};
use super::point::{Extent, Point};
use super::tree::Seeker;

/// A leaf has more only if they are all at one position.
pub(super) const LEAF_POINTS: usize = 32;
const POINTS_PER_CELL: usize = 4;
const MAX_CURVE_BITS: u32 = 16;

pub(super) struct Bucket {
    pub(super) points: Vec<Point>,
    nodes: Vec<Node>,
    root: Node,
}

#[derive(Clone, Copy)]
struct Node {
    bounds: Extent,
    /// A leaf's first point, or the first of a fork's two adjacent nodes.
    first: u32,
    /// `FORK` for a fork.
    points: u32,
}

const FORK: u32 = u32::MAX;

impl Bucket {
    pub(super) fn new(mut points: Vec<Point>) -> Self {
        let mut builder = Builder { nodes: Vec::with_capacity(points.len() / 8), unsorted: Vec::new() };
        let root = builder.sort(&mut points, 0);
        Self { points, nodes: builder.nodes, root }
    }

    pub(super) fn bounds(&self) -> &Extent {
        &self.root.bounds
    }

    pub(super) fn bytes(&self) -> usize {
        self.points.capacity() * size_of::<Point>() + self.nodes.capacity() * size_of::<Node>()
    }

    /// Makes each node hold the boxes of its points' rows.
    pub(super) fn widen(&mut self, extents: &[Extent]) {
        let bounds = |node: &Node, nodes: &[Node]| match (node.first as usize, node.points) {
            (first, FORK) => nodes[first].bounds.union(&nodes[first + 1].bounds),
            (first, count) => self.points[first..first + count as usize]
                .iter()
                .fold(Extent::EMPTY, |all, point| all.union(&extents[point.row as usize])),
        };
        // A fork comes after its children.
        for node in 0..self.nodes.len() {
            self.nodes[node].bounds = bounds(&self.nodes[node], &self.nodes);
        }
        self.root.bounds = bounds(&self.root, &self.nodes);
    }

    pub(super) fn search(&self, seeker: &mut impl Seeker) {
        self.visit(&self.root, seeker);
    }

    fn visit(&self, node: &Node, seeker: &mut impl Seeker) {
        let first = node.first as usize;
        if node.points != FORK {
            return seeker.leaf(&self.points[first..first + node.points as usize]);
        }
        let children = &self.nodes[first..first + 2];
        let distances = [seeker.gap(&children[0].bounds), seeker.gap(&children[1].bounds)];
        let near = usize::from(distances[1] < distances[0]);
        for side in [near, 1 - near] {
            if distances[side] <= seeker.bound() {
                self.visit(&children[side], seeker);
            }
        }
    }
}

struct Builder {
    nodes: Vec<Node>,
    unsorted: Vec<Point>,
}

impl Builder {
    /// Makes a node of points that begin at `first` in the bucket.
    fn sort(&mut self, points: &mut [Point], first: u32) -> Node {
        let bounds = Extent::of(points);
        if points.len() <= LEAF_POINTS || bounds.low == bounds.high {
            return Node { bounds, first, points: points.len() as u32 };
        }
        let bits = (points.len() / POINTS_PER_CELL).ilog2().min(MAX_CURVE_BITS);
        let curve = Curve::new(&bounds, bits);
        let keys: Vec<u16> = points.iter().map(|point| curve.key(&point.at) as u16).collect();
        let starts = starts(keys.iter().map(|&key| key.into()), 1 << bits);
        let mut next = starts.clone();
        self.unsorted.clear();
        self.unsorted.extend_from_slice(points);
        for (point, key) in self.unsorted.iter().zip(keys) {
            let place = &mut next[usize::from(key)];
            points[*place as usize] = *point;
            *place += 1;
        }
        self.split(points, first, &starts)
    }

    /// Makes a node of the cells that begin at `starts`, whose last item is their end.
    fn split(&mut self, points: &mut [Point], first: u32, starts: &[u32]) -> Node {
        let cells = starts.len() - 1;
        let start = starts[0];
        let middle = starts[cells / 2];
        let end = starts[cells];
        if cells == 1 || (end - start) as usize <= LEAF_POINTS {
            return self.sort(&mut points[start as usize..end as usize], first + start);
        }
        let low = &starts[..=cells / 2];
        let high = &starts[cells / 2..];
        if middle == start || middle == end {
            return self.split(points, first, if middle == start { high } else { low });
        }
        let children = [self.split(points, first, low), self.split(points, first, high)];
        self.nodes.extend(children);
        let bounds = children[0].bounds.union(&children[1].bounds);
        Node { bounds, first: self.nodes.len() as u32 - 2, points: FORK }
    }
}
