//! The index strategy: a binary tree of boxes over points sorted along a Morton curve.
//!
//! A sample shows where the curve must be cut to give buckets of even size. One pass deals the points
//! into those, and the threads then sort a bucket each. Far outliers get a bucket apart, so that
//! they stretch no other's box. Boxes are measured from the points, so the curve bears on speed only.

use std::ops::Range;

use seine_types::Result;

use super::bucket::Bucket;
use super::curve::{Curve, starts};
use super::point::{Cloud, Extent, Point, Sample, bulk_of};
use super::workers::{Pile, Workers};

/// The size to aim for: half a megabyte of points.
const BUCKET_POINTS: usize = 16_384;
/// A pile that turns out larger than this is dealt again.
const MAX_BUCKET_POINTS: usize = 8 * BUCKET_POINTS;
const SAMPLED_PER_BUCKET: usize = 64;
const CURVE_BITS: u32 = 18;

/// Walks a tree, nearer branches first.
pub(super) trait Seeker {
    /// The squared distance to a box.
    fn gap(&self, extent: &Extent) -> f64;

    /// No box at a greater squared distance matters.
    fn bound(&self) -> f64;

    fn leaf(&mut self, points: &[Point]);
}

pub(super) enum Tree {
    Bucket(Bucket),
    Fork(Extent, Box<[Tree; 2]>),
}

/// How the piles nest.
enum Outline {
    Pile,
    Fork(Box<[Outline; 2]>),
}

impl Tree {
    pub(super) fn new(cloud: &dyn Cloud, workers: Workers<'_>) -> Result<Self> {
        if cloud.slots() <= 2 * BUCKET_POINTS {
            return Ok(Self::Bucket(Bucket::new(Sample::of(cloud, usize::MAX).points)));
        }
        let sample = Sample::of(cloud, cloud.slots() / BUCKET_POINTS * SAMPLED_PER_BUCKET);
        let bulk = if sample.points.is_empty() { Extent::EMPTY } else { bulk_of(&sample.points) };
        let curve = Curve::new(&bulk, CURVE_BITS);
        let inside = sample.points.iter().filter(|point| bulk.contains(&point.at));
        let starts = starts(inside.map(|point| curve.key(&point.at)), 1 << CURVE_BITS);

        let mut piles = Vec::new();
        let outline = Outline::cut(&starts, 0..1 << CURVE_BITS, &mut piles);
        let mut pile_of_key = Vec::with_capacity(1 << CURVE_BITS);
        let mut expected = Vec::new();
        for keys in piles {
            pile_of_key.resize(keys.end, expected.len() as u32);
            expected.push((starts[keys.end] - starts[keys.start]) as usize * sample.weight);
        }
        let outliers = expected.len();
        expected.push(0);
        let piles = workers.deal(cloud, &expected, |point| match bulk.contains(&point.at) {
            true => pile_of_key[curve.key(&point.at)] as usize,
            false => outliers,
        })?;

        let mut trees = Self::of_piles(piles, cloud.slots(), workers)?.into_iter();
        Ok(Outline::Fork(Box::new([outline, Outline::Pile])).fill(&mut trees))
    }

    fn of_piles(piles: Vec<Pile>, slots: usize, workers: Workers<'_>) -> Result<Vec<Self>> {
        // Dealing a pile that took every point would only make it again.
        let sorted =
            workers.map(piles, |pile| match pile.size() > MAX_BUCKET_POINTS && pile.size() < slots {
                true => Ok(Err(pile)),
                false => Ok(Ok(Self::Bucket(Bucket::new(pile.into_points())))),
            })?;
        let deal_again = |pile: Pile| Self::new(&pile.into_points(), workers);
        sorted.into_iter().map(|tree| tree.or_else(deal_again)).collect()
    }

    pub(super) fn empty() -> Self {
        Self::Bucket(Bucket::new(Vec::new()))
    }

    #[inline]
    fn bounds(&self) -> &Extent {
        match self {
            Self::Bucket(bucket) => bucket.bounds(),
            Self::Fork(bounds, _) => bounds,
        }
    }

    /// The points in the curve's order, a bucket at a time.
    pub(super) fn runs(&self) -> Vec<&[Point]> {
        match self {
            Self::Bucket(bucket) => vec![&bucket.points],
            Self::Fork(_, children) => children.iter().flat_map(Self::runs).collect(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.runs().iter().map(|run| run.len()).sum()
    }

    /// Makes each node hold the boxes of its points' rows.
    pub(super) fn widen(&mut self, extents: &[Extent]) {
        match self {
            Self::Bucket(bucket) => bucket.widen(extents),
            Self::Fork(bounds, children) => {
                children.iter_mut().for_each(|child| child.widen(extents));
                *bounds = children[0].bounds().union(children[1].bounds());
            }
        }
    }

    pub(super) fn search(&self, seeker: &mut impl Seeker) {
        if seeker.gap(self.bounds()) <= seeker.bound() {
            self.visit(seeker);
        }
    }

    fn visit(&self, seeker: &mut impl Seeker) {
        let children = match self {
            Self::Bucket(bucket) => return bucket.search(seeker),
            Self::Fork(_, children) => children,
        };
        let distances = [seeker.gap(children[0].bounds()), seeker.gap(children[1].bounds())];
        let near = usize::from(distances[1] < distances[0]);
        for side in [near, 1 - near] {
            if distances[side] <= seeker.bound() {
                children[side].visit(seeker);
            }
        }
    }
}

impl Outline {
    /// Halves a range of keys until each part has a bucket's share of the sample.
    fn cut(starts: &[u32], keys: Range<usize>, piles: &mut Vec<Range<usize>>) -> Self {
        if keys.len() == 1 || (starts[keys.end] - starts[keys.start]) as usize <= SAMPLED_PER_BUCKET {
            piles.push(keys);
            return Self::Pile;
        }
        let middle = keys.start + keys.len() / 2;
        Self::Fork(Box::new(
            [keys.start..middle, middle..keys.end].map(|half| Self::cut(starts, half, piles)),
        ))
    }

    /// Puts the piles' trees in their places, leaving out the empty ones.
    fn fill(self, trees: &mut dyn Iterator<Item = Tree>) -> Tree {
        let Self::Fork(halves) = self else { return trees.next().unwrap_or_else(Tree::empty) };
        match halves.map(|half| half.fill(trees)) {
            [Tree::Bucket(bucket), other] | [other, Tree::Bucket(bucket)] if bucket.points.is_empty() => {
                other
            }
            [low, high] => Tree::Fork(low.bounds().union(high.bounds()), Box::new([low, high])),
        }
    }
}
