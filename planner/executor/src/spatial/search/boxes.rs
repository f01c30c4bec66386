//! A tree of boxes: the tree of their centres, with each node widened to hold its boxes whole.

use std::sync::Arc;

use seine_tables::spatial::{MAX_COORDINATE, Region};
use seine_types::Result;

use super::point::{Cloud, Extent, Point};
use super::tree::{Seeker, Tree};
use super::workers::Workers;

pub(crate) struct Boxes {
    pub(super) tree: Tree,
    /// By row. Empty if each box is just its centre.
    extents: Arc<Vec<Extent>>,
}

impl Boxes {
    /// The boxes may be endless.
    pub(crate) fn new(extents: Vec<Extent>, workers: Workers<'_>) -> Result<Self> {
        let center = |extent: &Extent| {
            extent
                .center()
                .map(|at| if at.is_nan() { 0.0 } else { at.clamp(-MAX_COORDINATE, MAX_COORDINATE) })
        };
        let filled = (0..).zip(&extents).filter(|(_, extent)| !extent.is_empty());
        let centers: Vec<_> = filled.map(|(row, extent)| Point { at: center(extent), row }).collect();
        Self::around(&centers, Arc::new(extents), workers)
    }

    pub(super) fn around(
        centers: &dyn Cloud,
        extents: Arc<Vec<Extent>>,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let mut tree = Tree::new(centers, workers)?;
        if !extents.is_empty() {
            tree.widen(&extents);
        }
        Ok(Self { tree, extents })
    }

    pub(super) fn size(&self) -> usize {
        self.tree.size()
    }

    /// The rows in the order of their centres along a curve.
    pub(crate) fn rows(&self) -> Vec<u32> {
        self.tree.runs().into_iter().flatten().map(|center| center.row).collect()
    }

    /// Calls `visit` with the centre and the squared distance of each box within a squared distance of
    /// `from`. It gives that bound anew, and a negative one stops the search.
    pub(crate) fn each_within(&self, from: &Extent, bound: f64, visit: impl FnMut(&Point, f64) -> f64) {
        self.tree.search(&mut Walk { extents: &self.extents, from, bound, waiting: None, visit });
    }

    /// The same where the bound shrinks: nearer boxes come first, roughly. `waiting` is working space.
    pub(crate) fn nearest_first(
        &self,
        from: &Extent,
        bound: f64,
        waiting: &mut Vec<(u64, usize)>,
        visit: impl FnMut(&Point, f64) -> f64,
    ) {
        self.tree.search(&mut Walk { extents: &self.extents, from, bound, waiting: Some(waiting), visit });
    }

    /// The squared distance to the nearest box.
    pub(crate) fn squared_gap(&self, from: &Extent) -> f64 {
        let mut least = f64::INFINITY;
        self.each_within(from, least, |_, gap| {
            least = gap;
            gap.next_down()
        });
        least
    }
}

impl Region for Boxes {
    fn touches(&self, extent: &Extent) -> bool {
        let mut touches = false;
        if !extent.is_empty() {
            self.each_within(extent, 0.0, |_, _| {
                touches = true;
                -1.0
            });
        }
        touches
    }
}

impl std::fmt::Debug for Boxes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} boxes", self.size())
    }
}

struct Walk<'a, F> {
    extents: &'a [Extent],
    from: &'a Extent,
    bound: f64,
    /// A leaf's boxes: the bits of their squared distances, which order as those do, and their places.
    waiting: Option<&'a mut Vec<(u64, usize)>>,
    visit: F,
}

impl<F: FnMut(&Point, f64) -> f64> Seeker for Walk<'_, F> {
    #[inline]
    fn gap(&self, extent: &Extent) -> f64 {
        self.from.squared_gap(extent)
    }

    #[inline]
    fn bound(&self) -> f64 {
        self.bound
    }

    fn leaf(&mut self, centers: &[Point]) {
        let extents = self.extents;
        let from = self.from;
        let gap = |center: &Point| match extents.get(center.row as usize) {
            Some(extent) => from.squared_gap(extent),
            None => from.squared_distance(&center.at),
        };
        let Some(waiting) = &mut self.waiting else {
            for center in centers {
                let gap = gap(center);
                if gap <= self.bound {
                    self.bound = (self.visit)(center, gap);
                }
            }
            return;
        };
        waiting.clear();
        let near = centers.iter().map(gap).zip(0..).filter(|(gap, _)| *gap <= self.bound);
        waiting.extend(near.map(|(gap, place)| (gap.to_bits(), place)));
        waiting.sort_unstable_by_key(|(bits, _)| *bits);
        for &(bits, place) in waiting.iter() {
            if f64::from_bits(bits) > self.bound {
                break;
            }
            self.bound = (self.visit)(&centers[place], f64::from_bits(bits));
        }
    }
}
