//! Column statistics: zone maps, and sketches that estimate the number of distinct values.

use seine_types::Value;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::key::{Key, Keys};
use crate::coordinates::place::SpatialSummary;

/// Longer bounds are not kept, or a few big values would bloat the catalog.
const MAX_BOUND_BYTES: usize = 256;

/// Estimates are exact below this many values, and off by about 9% above.
const SKETCH_HASHES: usize = 128;

/// A zone map: the row count, NULL count and value range of a column in one block or segment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ZoneMap {
    pub rows: u32,
    pub nulls: u32,
    /// The least and greatest key; `None` if there is none or they are not known.
    pub range: Option<(Key, Key)>,
    /// The bounding box and SRIDs, for a column of shapes.
    pub cover: Option<Box<SpatialSummary>>,
}

impl ZoneMap {
    /// `keys` has every key of the rows that are not NULL, and no other.
    pub(crate) fn new(rows: usize, nulls: usize, keys: Option<&Keys>) -> Self {
        let range = match keys {
            None => None,
            Some(Keys::Numbers(numbers)) => {
                extremes(numbers.iter().copied()).map(|(min, max)| (Key::Number(min), Key::Number(max)))
            }
            Some(Keys::Bytes(strings)) => extremes(strings.iter().flatten())
                .filter(|(min, max)| min.len().max(max.len()) <= MAX_BOUND_BYTES)
                .map(|(min, max)| (Key::Bytes(min.into()), Key::Bytes(max.into()))),
        };
        Self { rows: rows as u32, nulls: nulls as u32, range, cover: None }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        widen(&mut self.range, self.rows > self.nulls, &other.range, other.rows > other.nulls);
        if let Some(cover) = &other.cover {
            self.cover.get_or_insert_default().merge(cover);
        }
        self.rows += other.rows;
        self.nulls += other.nulls;
    }
}

fn extremes<T: Ord + Copy>(mut keys: impl Iterator<Item = T>) -> Option<(T, T)> {
    let first = keys.next()?;
    Some(keys.fold((first, first), |(min, max), key| (min.min(key), max.max(key))))
}

/// Widens a range to include another. If either side has values but no known range, the result is unknown.
fn widen<T: Ord + Clone>(
    range: &mut Option<(T, T)>,
    has_values: bool,
    other: &Option<(T, T)>,
    other_has: bool,
) {
    match (range.as_mut(), other) {
        _ if !other_has => {}
        _ if !has_values => range.clone_from(other),
        (Some((min, max)), Some((other_min, other_max))) => {
            if other_min < min {
                min.clone_from(other_min);
            }
            if other_max > max {
                max.clone_from(other_max);
            }
        }
        _ => *range = None,
    }
}

/// A k-minimum-values sketch (Bar-Yossef et al., 2002): the least hashes of a column's values, in order.
/// The more distinct values there are, the smaller these are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KmvSketch(Vec<u32>);

impl KmvSketch {
    pub(crate) fn new(keys: &Keys) -> Self {
        let mut sketch = Self::default();
        let mut add = |bytes: &[u8]| sketch.add(xxh3_64(bytes) as u32);
        match keys {
            Keys::Numbers(numbers) => numbers.iter().for_each(|number| add(&number.to_le_bytes())),
            Keys::Bytes(strings) => strings.iter().flatten().for_each(add),
        }
        sketch
    }

    #[inline]
    fn add(&mut self, hash: u32) {
        if self.0.get(SKETCH_HASHES - 1).is_some_and(|&greatest| hash >= greatest) {
            return;
        }
        if let Err(place) = self.0.binary_search(&hash) {
            self.0.truncate(SKETCH_HASHES - 1);
            self.0.insert(place, hash);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&hash| self.add(hash));
    }

    fn estimate(&self) -> u64 {
        match self.0.get(SKETCH_HASHES - 1) {
            Some(&greatest) => ((SKETCH_HASHES as u64 - 1) << u32::BITS) / (u64::from(greatest) + 1),
            None => self.0.len() as u64,
        }
    }
}

/// What is known of a column in one segment or, merged, in many. The default is that of no rows.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    pub rows: u64,
    pub nulls: u64,
    /// Exactly the least and greatest *key*, with NaN greatest. `None` if every row is NULL, the
    /// type has no keys, or a bound is too long to keep.
    pub range: Option<(Value, Value)>,
    pub(crate) sketch: KmvSketch,
}

impl Statistics {
    pub fn merge(&mut self, other: &Statistics) {
        widen(&mut self.range, self.rows > self.nulls, &other.range, other.rows > other.nulls);
        self.rows += other.rows;
        self.nulls += other.nulls;
        self.sketch.merge(&other.sketch);
    }

    /// An estimate of the number of distinct values other than NULL.
    pub fn distinct(&self) -> u64 {
        self.sketch.estimate().max(1).min(self.rows - self.nulls)
    }
}
