//! The bounding box of each aligned run of 8, 16, 32, ... rows: an implicit binary tree.
//!
//! Over intervals that are sorted by one end it is an augmented interval tree, in which a few very long intervals
//! cost only their own paths. Over rows in the order of [`arrange_as_kd_tree`] it is a k-d tree.

use seine_types::{Cancel, Result};

pub(super) const LEAF_ROWS: usize = 8;
const MIN_ROWS_BETWEEN_CANCEL_CHECKS: usize = 1 << 14;

/// The ordinals from `low` to `high`, both included.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub(super) low: i64,
    pub(super) high: i64,
}

impl Interval {
    pub(super) const ALL: Self = Self { low: i64::MIN, high: i64::MAX };
    const EMPTY: Self = Self { low: i64::MAX, high: i64::MIN };

    #[inline]
    pub(super) fn contains(self, value: i64) -> bool {
        (self.low <= value) & (value <= self.high)
    }

    #[inline]
    fn meets(self, other: Self) -> bool {
        (self.low <= other.high) & (other.low <= self.high)
    }

    fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

pub(super) struct BoxTree {
    /// From the leaves up. Each box is one interval for each dimension.
    levels: Vec<Vec<Interval>>,
}

impl BoxTree {
    /// `columns` has each dimension's values.
    pub(super) fn new(columns: &[Vec<i64>]) -> Self {
        let dimensions = columns.len();
        let leaves = columns[0].len().div_ceil(LEAF_ROWS);
        let leaf_box = |leaf: usize| {
            columns.iter().map(move |column| {
                let values = column[leaf * LEAF_ROWS..].iter().take(LEAF_ROWS);
                values.fold(Interval::EMPTY, |hull, &value| hull.hull(Interval { low: value, high: value }))
            })
        };
        let mut levels = vec![Vec::from_iter((0..leaves).flat_map(leaf_box))];
        while let Some(below) = levels.last().filter(|level| level.len() > dimensions) {
            let parent_box = |children: &[Interval]| -> Vec<Interval> {
                let (first, second) = children.split_at(dimensions);
                let sibling = |dimension| second.get(dimension).copied().unwrap_or(Interval::EMPTY);
                first.iter().enumerate().map(|(dimension, side)| side.hull(sibling(dimension))).collect()
            };
            levels.push(below.chunks(2 * dimensions).flat_map(parent_box).collect());
        }
        Self { levels }
    }

    /// How many rows from `start` on are sure to lie outside the bounds. `start` is the first row of a leaf.
    #[inline]
    pub(super) fn rows_to_skip(&self, start: usize, bounds: &[Interval]) -> usize {
        let leaf = start / LEAF_ROWS;
        let top_level = (leaf.trailing_zeros() as usize).min(self.levels.len() - 1);
        for level in (0..top_level + 1).rev() {
            let sides = &self.levels[level][(leaf >> level) * bounds.len()..][..bounds.len()];
            if !sides.iter().zip(bounds).fold(true, |meets, (side, bound)| meets & side.meets(*bound)) {
                return LEAF_ROWS << level;
            }
        }
        0
    }
}

/// Orders rows, which will stand from position `start` on, so that each node of the tree divides its rows at
/// their median. The dimensions take turns.
pub(super) fn arrange_as_kd_tree(
    rows: &mut [u32],
    start: usize,
    columns: &[Vec<i64>],
    depth: usize,
    cancel: &Cancel,
) -> Result<()> {
    let last = start + rows.len().saturating_sub(1);
    if start / LEAF_ROWS == last / LEAF_ROWS {
        return Ok(());
    }
    if rows.len() >= MIN_ROWS_BETWEEN_CANCEL_CHECKS {
        cancel.check()?;
    }
    let highest_differing_bit = (start ^ last).ilog2();
    let middle = last >> highest_differing_bit << highest_differing_bit;
    let column = &columns[depth % columns.len()];
    rows.select_nth_unstable_by_key(middle - start, |&row| column[row as usize]);
    let (lower, upper) = rows.split_at_mut(middle - start);
    arrange_as_kd_tree(lower, start, columns, depth + 1, cancel)?;
    arrange_as_kd_tree(upper, middle, columns, depth + 1, cancel)
}
