//! Finds items by their bounding boxes, in an R-tree unless they are few.

use std::ops::ControlFlow;

use rstar::{AABB, Envelope, RTree, RTreeObject};

use super::edge::Xy;
use crate::Bounds;

/// Fewer items than this are searched one by one, which is cheaper than building a tree.
const MIN_TREE_ITEMS: usize = 64;

/// Items that are found by their bounding boxes.
pub(super) enum BoxIndex<T> {
    List(Vec<(Bounds, T)>),
    Tree(RTree<Entry<T>>),
}

impl<T> BoxIndex<T> {
    pub(super) fn new(items: Vec<(Bounds, T)>) -> Self {
        if items.len() < MIN_TREE_ITEMS {
            return Self::List(items);
        }
        let entry = |(bounds, item)| Entry { bounds, item };
        Self::Tree(RTree::bulk_load(items.into_iter().map(entry).collect()))
    }

    /// Visits the items whose boxes meet a window.
    pub(super) fn search(&self, window: &Bounds, visit: &mut impl FnMut(&T)) {
        self.any(window, &mut |item| {
            visit(item);
            false
        });
    }

    /// Whether any item whose box meets a window passes a test.
    pub(super) fn any(&self, window: &Bounds, test: &mut impl FnMut(&T) -> bool) -> bool {
        match self {
            Self::List(items) => items.iter().any(|(bounds, item)| bounds.intersects(window) && test(item)),
            Self::Tree(tree) => {
                let search = tree.locate_in_envelope_intersecting_int(NodeBox(*window), |entry| {
                    if test(&entry.item) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                });
                search.is_break()
            }
        }
    }
}

pub(super) struct Entry<T> {
    bounds: Bounds,
    item: T,
}

impl<T> RTreeObject for Entry<T> {
    type Envelope = NodeBox;

    #[inline]
    fn envelope(&self) -> NodeBox {
        NodeBox(self.bounds)
    }
}

/// The tree's bounding box. It differs from [`AABB`] in how a bulk load splits a node: along the axis on
/// which the items spread furthest. Taking the axes in turn would cut a long, thin line into strips that
/// all overlap, and a search would take the square root of the line's length instead of its logarithm.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct NodeBox(Bounds);

impl NodeBox {
    fn aabb(&self) -> AABB<Xy> {
        AABB::from_corners(self.0.min, self.0.max)
    }
}

impl Envelope for NodeBox {
    type Point = Xy;

    fn partition_envelopes<T: RTreeObject<Envelope = Self>>(_axis: usize, items: &mut [T], count: usize) {
        let mut spread = Bounds::NONE;
        items.iter().for_each(|item| spread.add(item.envelope().center()));
        let axis = usize::from(spread.max[1] - spread.min[1] > spread.max[0] - spread.min[0]);
        let centre = |item: &T| item.envelope().center()[axis];
        items.select_nth_unstable_by(count, |a, b| centre(a).total_cmp(&centre(b)));
    }

    fn sort_envelopes<T: RTreeObject<Envelope = Self>>(axis: usize, items: &mut [T]) {
        items.sort_unstable_by(|a, b| a.envelope().0.min[axis].total_cmp(&b.envelope().0.min[axis]));
    }

    fn new_empty() -> Self {
        Self(Bounds::NONE)
    }

    fn is_empty(&self) -> bool {
        self.0.filled().is_none()
    }

    fn contains_point(&self, point: &Xy) -> bool {
        self.0.contains(&Bounds::of_point(*point))
    }

    fn contains_envelope(&self, other: &Self) -> bool {
        self.0.contains(&other.0)
    }

    #[inline]
    fn intersects(&self, other: &Self) -> bool {
        self.0.intersects(&other.0)
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    fn merged(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        merged.merge(other);
        merged
    }

    #[inline]
    fn center(&self) -> Xy {
        [self.0.min[0].midpoint(self.0.max[0]), self.0.min[1].midpoint(self.0.max[1])]
    }

    fn distance_2(&self, point: &Xy) -> f64 {
        self.0.squared_distance(&Bounds::of_point(*point))
    }

    fn min_max_dist_2(&self, point: &Xy) -> f64 {
        self.aabb().min_max_dist_2(point)
    }

    fn area(&self) -> f64 {
        self.aabb().area()
    }

    fn intersection_area(&self, other: &Self) -> f64 {
        self.aabb().intersection_area(&other.aabb())
    }

    fn perimeter_value(&self) -> f64 {
        self.aabb().perimeter_value()
    }
}
