//! Any condition on one column, as the set of keys that pass it.
//!
//! The set is a sorted list of edges. Going up through the keys, each edge leads into the set or
//! out of it: `x IN (3, 7)` is `3, 4, 7, 8`, and `x <> 3` is `3, 4` starting inside. One form thus
//! serves bounds, indexes and scans, and conditions on one column combine into one.

use std::ops::Bound;

use crate::segment::Bounds;
use crate::segment::key::Key;

#[derive(Clone, Debug)]
pub struct KeySet {
    has_null: bool,
    /// Whether the keys below the first edge are in the set.
    pub(crate) starts_inside: bool,
    /// Each is the first key on its far side.
    pub(crate) edges: Vec<Key>,
}

/// How many of some rows pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    None,
    Unknown,
    All,
}

impl KeySet {
    pub(crate) const EMPTY: Self = Self { has_null: false, starts_inside: false, edges: Vec::new() };
    pub(crate) const NULL: Self = Self { has_null: true, starts_inside: false, edges: Vec::new() };

    pub(crate) fn of(mut keys: Vec<Key>) -> Self {
        keys.sort_unstable();
        keys.dedup();
        let mut edges = Vec::with_capacity(2 * keys.len());
        for key in keys {
            let next = key.next();
            // A key just after the one before extends its range.
            if edges.pop_if(|end| *end == key).is_none() {
                edges.push(key);
            }
            edges.push(next);
        }
        Self { edges, ..Self::EMPTY }
    }

    pub(crate) fn between(low: Bound<Key>, high: Bound<Key>) -> Self {
        let start = match low {
            Bound::Included(key) => Some(key),
            Bound::Excluded(key) => Some(key.next()),
            Bound::Unbounded => None,
        };
        let end = match high {
            Bound::Included(key) => Some(key.next()),
            Bound::Excluded(key) => Some(key),
            Bound::Unbounded => None,
        };
        if start.is_some() && end.is_some() && start >= end {
            return Self::EMPTY;
        }
        Self {
            has_null: false,
            starts_inside: start.is_none(),
            edges: start.into_iter().chain(end).collect(),
        }
    }

    /// Every other key, and not NULL.
    pub(crate) fn others(self) -> Self {
        Self { has_null: false, starts_inside: !self.starts_inside, edges: self.edges }
    }

    /// The keys for which `join`, given whether each set has them, is true.
    pub(crate) fn combine(&self, other: &Self, join: fn(bool, bool) -> bool) -> Self {
        let starts_inside = join(self.starts_inside, other.starts_inside);
        let mut result =
            Self { has_null: join(self.has_null, other.has_null), starts_inside, edges: Vec::new() };
        let (mut ours, mut theirs) = (0, 0);
        while let Some(edge) = self.edges.get(ours).into_iter().chain(other.edges.get(theirs)).min() {
            ours += usize::from(self.edges.get(ours) == Some(edge));
            theirs += usize::from(other.edges.get(theirs) == Some(edge));
            if join(self.inside_after(ours), other.inside_after(theirs))
                != result.inside_after(result.edges.len())
            {
                result.edges.push(edge.clone());
            }
        }
        result
    }

    pub(crate) fn has_null(&self) -> bool {
        self.has_null
    }

    #[inline]
    pub(crate) fn inside_after(&self, edges: usize) -> bool {
        self.starts_inside != (edges % 2 == 1)
    }

    /// `None` is NULL.
    pub(crate) fn contains(&self, key: Option<&Key>) -> bool {
        key.map_or(self.has_null, |key| self.inside_after(self.edges.partition_point(|edge| edge <= key)))
    }

    /// Each range's first key and the first key past it, in order. `None` is an open end.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = (Option<&Key>, Option<&Key>)> {
        let passed = (usize::from(!self.starts_inside)..=self.edges.len()).step_by(2);
        passed.map(|passed| (passed.checked_sub(1).map(|edge| &self.edges[edge]), self.edges.get(passed)))
    }

    pub(crate) fn walk(&self) -> Walk<'_> {
        Walk { set: self, passed: 0 }
    }

    pub(crate) fn verdict(&self, bounds: &Bounds) -> Verdict {
        let keys_pass = match &bounds.range {
            _ if bounds.nulls == bounds.rows => self.has_null,
            _ if self.edges.is_empty() => self.starts_inside,
            None => return Verdict::Unknown,
            Some((min, max)) => {
                let passed = self.edges.partition_point(|edge| edge <= min);
                if self.edges.get(passed).is_some_and(|edge| edge <= max) {
                    return Verdict::Unknown;
                }
                self.inside_after(passed)
            }
        };
        match keys_pass {
            _ if bounds.nulls > 0 && self.has_null != keys_pass => Verdict::Unknown,
            true => Verdict::All,
            false => Verdict::None,
        }
    }
}

/// Tests an index's keys, which come in order.
pub(crate) struct Walk<'a> {
    set: &'a KeySet,
    passed: usize,
}

impl Walk<'_> {
    /// `None` once neither this key nor any later one is in the set.
    #[inline]
    pub(crate) fn contains(&mut self, stored: &[u8]) -> Option<bool> {
        let ahead = &self.set.edges[self.passed..];
        if ahead.first().is_some_and(|edge| edge.cmp_stored(stored).is_le()) {
            self.passed += ahead.partition_point(|edge| edge.cmp_stored(stored).is_le());
        }
        let inside = self.set.inside_after(self.passed);
        (inside || self.passed < self.set.edges.len()).then_some(inside)
    }
}
