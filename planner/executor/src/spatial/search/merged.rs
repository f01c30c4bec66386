//! The stored spatial indexes of many segments, searched as one tree.
//!
//! Segments overlap, so a search of each would cost as many searches as there are segments. But their
//! leaves are cells of one curve, so the leaves that cover the same cell can be put in one bucket:
//!
//! ```text
//!            o            The top is made from the leaves' boxes alone.
//!          /   \
//!     [a1 b1]  [a2 b2 b3]   A bucket is read and sorted when a probe first reaches it.
//! ```
//!
//! Both stay in the block cache. A bucket is named by its leaves, so most outlast a load into the table.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use foldhash::HashMap;
use seine_tables::segment::Segments;
use seine_tables::spatial::{SpatialIndex, SpatialLeaf};
use seine_types::{Cancel, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::bucket::Bucket;
use super::nearest::Nearest;
use super::point::{Extent, Point};

const MAX_BUCKET_POINTS: usize = 32_768;
/// A thread keeps this many buckets at hand, whatever the cache does with them.
const MAX_PINNED_BUCKETS: usize = 16;

pub(crate) struct Merged {
    segments: Arc<Segments>,
    /// Each with the number that the join gives its segment's first row. There is at least one.
    indexes: Vec<(SpatialIndex, u32)>,
    /// Whether the third coordinate is left out.
    is_flat: bool,
    top: Arc<Top>,
    cancel: Cancel,
    /// For each pile, whether a probe has reached it.
    reached: Vec<AtomicBool>,
    reached_points: Arc<AtomicUsize>,
}

/// The buckets that one thread is using, by pile.
#[derive(Default)]
pub(crate) struct Pinned(HashMap<u32, Arc<Bucket>>);

#[derive(Default)]
struct Top {
    /// The root is the last.
    nodes: Vec<Node>,
    piles: Vec<Pile>,
}

#[derive(Clone, Copy)]
struct Node {
    bounds: Extent,
    /// A pile, or the first of a fork's two adjacent nodes.
    first: u32,
    is_fork: bool,
}

/// The leaves of one bucket.
struct Pile {
    /// An index, and a leaf in it.
    leaves: Vec<(u32, u32)>,
    points: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    bounds: Extent,
    place: (u32, u32),
    points: usize,
}

impl Merged {
    /// `reached_points` counts the points in the buckets that are searched.
    pub(crate) fn new(
        segments: Arc<Segments>,
        indexes: Vec<(SpatialIndex, u32)>,
        is_flat: bool,
        cancel: Cancel,
        reached_points: Arc<AtomicUsize>,
    ) -> Result<Self> {
        let key = hash(is_flat, indexes.iter().map(|index| (index, u32::MAX)));
        let top = segments.derived(&indexes[0].0, key, || {
            let mut entries = Vec::new();
            for (index, (stored, _)) in (0..).zip(&indexes) {
                entries.extend((0..).zip(stored.leaves()).map(|(leaf, SpatialLeaf { extent, rows, .. })| {
                    Entry {
                        bounds: if is_flat { extent.flattened() } else { *extent },
                        place: (index, leaf),
                        points: *rows as usize,
                    }
                }));
            }
            let mut top = Top::default();
            let leaves = entries.len();
            let root = top.cut(entries);
            top.nodes.push(root);
            let bytes =
                size_of_val(&top.nodes[..]) + size_of_val(&top.piles[..]) + leaves * size_of::<(u32, u32)>();
            Ok((top, bytes))
        })?;
        let reached = top.piles.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { segments, indexes, is_flat, top, cancel, reached, reached_points })
    }

    pub(super) fn search(&self, nearest: &mut Nearest, pinned: &mut Pinned) -> Result<()> {
        self.top.nodes.last().map_or(Ok(()), |root| self.visit(root, nearest, pinned))
    }

    fn visit(&self, node: &Node, nearest: &mut Nearest, pinned: &mut Pinned) -> Result<()> {
        if !node.is_fork {
            match pinned.0.get(&node.first) {
                Some(bucket) => bucket.search(nearest),
                None => self.pin(node.first, pinned)?.search(nearest),
            }
            return Ok(());
        }
        let children = &self.top.nodes[node.first as usize..][..2];
        let distances = [
            children[0].bounds.squared_distance(&nearest.at),
            children[1].bounds.squared_distance(&nearest.at),
        ];
        let near = usize::from(distances[1] < distances[0]);
        for side in [near, 1 - near] {
            if distances[side] <= nearest.bound {
                self.visit(&children[side], nearest, pinned)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn pin<'a>(&self, number: u32, pinned: &'a mut Pinned) -> Result<&'a Bucket> {
        self.cancel.check()?;
        let pile = &self.top.piles[number as usize];
        if !self.reached[number as usize].swap(true, Relaxed) {
            self.reached_points.fetch_add(pile.points, Relaxed);
        }
        let leaves = || pile.leaves.iter().map(|&(index, leaf)| (&self.indexes[index as usize], leaf));
        let owner = leaves().next().map_or(&self.indexes[0], |(index, _)| index);
        let bucket = self.segments.derived(&owner.0, hash(self.is_flat, leaves()), || {
            let mut points = Vec::with_capacity(pile.points);
            for ((index, first_row), leaf) in leaves() {
                index.read_once(&self.segments, &index.leaves()[leaf as usize], |row, extent| {
                    let at = if self.is_flat { extent.flattened().low } else { extent.low };
                    points.push(Point { at, row: first_row + row });
                })?;
            }
            let bucket = Bucket::new(points);
            let bytes = bucket.bytes();
            Ok((bucket, bytes))
        })?;
        if pinned.0.len() >= MAX_PINNED_BUCKETS {
            pinned.0.clear();
        }
        Ok(pinned.0.entry(number).or_insert(bucket))
    }
}

/// Names what is made from these leaves.
fn hash<'a>(is_flat: bool, leaves: impl Iterator<Item = (&'a (SpatialIndex, u32), u32)>) -> u64 {
    let mut bytes = vec![u8::from(is_flat)];
    for ((index, first_row), leaf) in leaves {
        let (part, offset) = index.identity();
        bytes.extend(
            [part.0, offset, (*first_row).into(), leaf.into()].into_iter().flat_map(u64::to_le_bytes),
        );
    }
    xxh3_64(&bytes)
}

impl Top {
    fn cut(&mut self, mut entries: Vec<Entry>) -> Node {
        let bounds = entries.iter().fold(Extent::EMPTY, |all, entry| all.union(&entry.bounds));
        let points = entries.iter().map(|entry| entry.points).sum();
        if points <= MAX_BUCKET_POINTS || entries.len() == 1 {
            self.piles.push(Pile { leaves: entries.iter().map(|entry| entry.place).collect(), points });
            return Node { bounds, first: self.piles.len() as u32 - 1, is_fork: false };
        }
        // A segment that is sparse here has a leaf across the plane. Such leaves get a branch of their own.
        let mut other = Vec::new();
        if let Some(plane) = bounds.halving() {
            let is_upper = |entry: &Entry| entry.bounds.low[plane.axis] >= plane.at;
            other.extend(
                entries.extract_if(.., |entry| !is_upper(entry) && entry.bounds.high[plane.axis] >= plane.at),
            );
            if other.is_empty() {
                other.extend(entries.extract_if(.., |entry| is_upper(entry)));
            }
        }
        if entries.is_empty() || other.is_empty() {
            entries.append(&mut other);
            other = entries.split_off(entries.len() / 2);
        }
        let children = [self.cut(entries), self.cut(other)];
        self.nodes.extend(children);
        Node { bounds, first: self.nodes.len() as u32 - 2, is_fork: true }
    }
}
