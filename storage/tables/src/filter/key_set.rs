//! Any condition on one column, as the set of keys that pass it.
//!
//! The set is an inversion list: a sorted list of edges, each of which alternately enters or leaves the
//! set. `x IN (3, 7)` is `3, 4, 7, 8`, and `x <> 3` is `3, 4` starting inside. Zone maps, indexes and scans
//! all use this form, and conditions on one column combine into one set.

use std::ops::Bound;

use crate::segment::ZoneMap;
use crate::segment::key::Key;

#[derive(Clone, Debug)]
pub struct KeySet {
    has_null: bool,
    /// Whether the keys below the first edge are in the set.
    pub(crate) starts_inside: bool,
    /// Each edge is the first key after membership changes.
    pub(crate) edges: Vec<Key>,
}

/// Whether a zone map proves that none or all of its rows pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ZoneMatch {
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

    /// The complement, without NULL.
    pub(crate) fn others(self) -> Self {
        Self { has_null: false, starts_inside: !self.starts_inside, edges: self.edges }
    }

    /// The keys for which `join`, given whether each set has them, is true.
    pub(crate) fn combine(&self, other: &Self, join: fn(bool, bool) -> bool) -> Self {
        let starts_inside = join(self.starts_inside, other.starts_inside);
        let mut result =
            Self { has_null: join(self.has_null, other.has_null), starts_inside, edges: Vec::new() };
        let mut ours = 0;
        let mut theirs = 0;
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

    /// Whether the set has a key. `None` stands for NULL.
    pub(crate) fn contains(&self, key: Option<&Key>) -> bool {
        key.map_or(self.has_null, |key| self.inside_after(self.edges.partition_point(|edge| edge <= key)))
    }

    /// Each range's first key and the first key past it, in order. `None` is an open end.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = (Option<&Key>, Option<&Key>)> {
        let passed = (usize::from(!self.starts_inside)..=self.edges.len()).step_by(2);
        passed.map(|passed| (passed.checked_sub(1).map(|edge| &self.edges[edge]), self.edges.get(passed)))
    }

    pub(crate) fn walk(&self) -> KeySetCursor<'_> {
        KeySetCursor { set: self, passed: 0 }
    }

    pub(crate) fn zone_match(&self, zone_map: &ZoneMap) -> ZoneMatch {
        let keys_pass = match &zone_map.range {
            _ if zone_map.nulls == zone_map.rows => self.has_null,
            _ if self.edges.is_empty() => self.starts_inside,
            None => return ZoneMatch::Unknown,
            Some((min, max)) => {
                let passed = self.edges.partition_point(|edge| edge <= min);
                if self.edges.get(passed).is_some_and(|edge| edge <= max) {
                    return ZoneMatch::Unknown;
                }
                self.inside_after(passed)
            }
        };
        match keys_pass {
            _ if zone_map.nulls > 0 && self.has_null != keys_pass => ZoneMatch::Unknown,
            true => ZoneMatch::All,
            false => ZoneMatch::None,
        }
    }
}

/// Tests an index's keys, which come in order.
pub(crate) struct KeySetCursor<'a> {
    set: &'a KeySet,
    passed: usize,
}

impl KeySetCursor<'_> {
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
