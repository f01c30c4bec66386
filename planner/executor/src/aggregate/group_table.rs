//! The table that numbers groups, from 0 in the order in which they first appear.
//!
//! A row's keys are packed into a few words, with each string replaced by a number, so a lookup hashes and
//! compares only words. If few different words are possible, they index an array and are not hashed at all.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use seine_types::vector::Vector;
use seine_types::{Result, bail};

use super::hash_index::{CHUNK_KEYS, HashIndex, tag_of};
use super::packing::{Lane, Packing};
use super::string_ids::{NULL_ID, StringIds};
use crate::keys::{KeyColumn, KeyValues, mix, narrow_array};

/// An array may have this many cells for each group. Up to a size that the cache holds, it may have as many for
/// each row so far.
const CELLS_PER_GROUP: usize = 16;
const CELLS_PER_ROW: usize = 64;
const CACHED_CELLS: usize = 1 << 20;
/// An array of groups that is mostly empty takes no more than this part of the memory.
const SPARSE_ARRAY_DIVISOR: usize = 16;
/// Hashed keys gain little by a tight packing, so they are given room to spread before they are packed again.
const SPARE_HASHED_BITS: u32 = 5;

pub(super) struct GroupTable {
    keys: Vec<KeyCodec>,
    packing: Packing,
    /// The words of each group.
    words: Vec<u64>,
    index: GroupIndex,
    /// The words of the last batch.
    batch_words: Vec<u64>,
    rows: usize,
    max_sparse_cells: usize,
}

enum GroupIndex {
    /// For each possible word, one more than its group's number, or 0.
    Direct(Vec<u32>),
    Hashed(HashIndex),
}

/// How one key column becomes lanes.
enum KeyCodec {
    Narrow(DataType),
    /// The low and the high half.
    Wide(DataType),
    Strings(Box<StringIds>),
}

impl GroupTable {
    /// `most_bytes` is the most memory that it could be granted.
    pub(super) fn new(layouts: &[DataType], most_bytes: usize) -> Self {
        let codec = |layout: &DataType| match layout {
            DataType::Utf8View | DataType::BinaryView => KeyCodec::Strings(Box::default()),
            DataType::Decimal128(..) => KeyCodec::Wide(layout.clone()),
            _ => KeyCodec::Narrow(layout.clone()),
        };
        let keys = Vec::from_iter(layouts.iter().map(codec));
        let lanes = keys.iter().map(|key| if matches!(key, KeyCodec::Wide(_)) { 2 } else { 1 }).sum();
        Self {
            keys,
            packing: Packing::new(lanes),
            words: Vec::new(),
            index: GroupIndex::Direct(Vec::new()),
            batch_words: Vec::new(),
            rows: 0,
            max_sparse_cells: most_bytes / SPARSE_ARRAY_DIVISOR / size_of::<u32>(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.words.len() / self.packing.width()
    }

    pub(super) fn is_hashed(&self) -> bool {
        matches!(self.index, GroupIndex::Hashed(_))
            || self.keys.iter().any(|key| matches!(key, KeyCodec::Strings(_)))
    }

    pub(super) fn bytes(&self) -> usize {
        let index_bytes = match &self.index {
            GroupIndex::Direct(cells) => size_of_val(&cells[..]),
            GroupIndex::Hashed(index) => index.bytes(),
        };
        let string_bytes = |key: &KeyCodec| if let KeyCodec::Strings(ids) = key { ids.bytes() } else { 0 };
        index_bytes + self.keys.iter().map(string_bytes).sum::<usize>() + size_of_val(&self.words[..])
    }

    /// Puts each row's group in `groups`, and adds those that are new. There must be at least one row.
    pub(super) fn find_or_add(&mut self, keys: &[&Vector], rows: usize, groups: &mut Vec<u32>) -> Result<()> {
        let mut lanes = Vec::new();
        for (codec, key) in self.keys.iter_mut().zip(keys) {
            codec.encode(key, &mut lanes)?;
        }
        self.rows += rows;
        let is_hashed = matches!(self.index, GroupIndex::Hashed(_));
        let mut words = std::mem::take(&mut self.batch_words);
        if !self.packing.pack(&lanes, rows, &mut words) {
            self.repack(self.packing.widened(&lanes, if is_hashed { SPARE_HASHED_BITS } else { 0 }), groups);
            self.packing.pack(&lanes, rows, &mut words);
        } else if is_hashed && self.direct_cells().is_some() {
            self.reindex(groups);
        }
        self.number(&words, groups);
        self.batch_words = words;
        Ok(())
    }

    /// The size of an array with a cell for each possible word, if that is small enough.
    fn direct_cells(&self) -> Option<usize> {
        let for_rows = (CELLS_PER_ROW * self.rows).min(CACHED_CELLS).min(self.max_sparse_cells);
        let allowed = for_rows.max(CELLS_PER_GROUP * self.len());
        1usize.checked_shl(self.packing.bits()).filter(|&cells| cells <= allowed)
    }

    fn repack(&mut self, packing: Packing, scratch: &mut Vec<u32>) {
        let groups = self.len();
        let lanes = Vec::from_iter(self.packing.unpack(&self.words));
        packing.pack(&lanes, groups, &mut self.words);
        drop(lanes);
        self.packing = packing;
        self.reindex(scratch);
    }

    /// The groups are distinct and come in order, so each gets its number again.
    fn reindex(&mut self, scratch: &mut Vec<u32>) {
        self.index = match self.direct_cells() {
            Some(cells) => GroupIndex::Direct(vec![0; cells]),
            None => GroupIndex::Hashed(HashIndex::default()),
        };
        let room = Vec::with_capacity(self.words.capacity());
        let words = std::mem::replace(&mut self.words, room);
        self.number(&words, scratch);
    }

    fn number(&mut self, batch: &[u64], groups: &mut Vec<u32>) {
        let width = self.packing.width();
        let words = &mut self.words;
        groups.resize(batch.len() / width, 0);
        match &mut self.index {
            GroupIndex::Direct(cells) => {
                let cells = &mut cells[..];
                for (group, &word) in groups.iter_mut().zip(batch) {
                    let cell = &mut cells[word as usize];
                    if *cell == 0 {
                        words.push(word);
                        *cell = words.len() as u32;
                    }
                    *group = *cell - 1;
                }
            }
            // The usual widths get loops of their own.
            GroupIndex::Hashed(index) => match width {
                1 => number_by_hash(index, words, 1, batch, groups),
                2 => number_by_hash(index, words, 2, batch, groups),
                3 => number_by_hash(index, words, 3, batch, groups),
                _ => number_by_hash(index, words, width, batch, groups),
            },
        }
    }

    /// A column for each key, with a row for each group. Text is given as bytes.
    pub(super) fn into_keys(self) -> Result<Vec<ArrayRef>> {
        drop(self.index);
        let mut lanes = self.packing.unpack(&self.words);
        self.keys.into_iter().map(|key| key.decode(&mut lanes)).collect()
    }
}

#[inline(always)]
fn number_by_hash(
    index: &mut HashIndex,
    words: &mut Vec<u64>,
    width: usize,
    batch: &[u64],
    groups: &mut [u32],
) {
    for (keys, groups) in batch.chunks(CHUNK_KEYS * width).zip(groups.chunks_mut(CHUNK_KEYS)) {
        // Each row's place holds its tag until its group is known.
        for (tag, key) in groups.iter_mut().zip(keys.chunks_exact(width)) {
            *tag = tag_of(key.iter().fold(0, |hash, word| mix(hash ^ word)));
        }
        index.prepare(groups, |known| words[known * width]);
        for (group, key) in groups.iter_mut().zip(keys.chunks_exact(width)) {
            let found = index.find_or_insert(*group, |known| words[known * width..][..width].iter().eq(key));
            *group = found.unwrap_or_else(|new| {
                words.extend_from_slice(key);
                new
            });
        }
    }
}

impl KeyCodec {
    fn encode(&mut self, key: &Vector, lanes: &mut Vec<Lane>) -> Result<()> {
        if let Self::Strings(strings) = self {
            lanes.push(Lane { values: strings.number(key)?.into(), nulls: None });
            return Ok(());
        }
        let KeyColumn { values, nulls } = KeyColumn::new(&key.flat()?)?;
        match values {
            KeyValues::Narrow(values) => lanes.push(Lane { values, nulls }),
            KeyValues::Wide(values) => lanes.extend([0, u64::BITS].map(|shift| {
                let halves = Vec::from_iter(values.iter().map(|value| (value >> shift) as i64));
                Lane { values: halves.into(), nulls: nulls.clone() }
            })),
            KeyValues::Bytes(_) => bail!(INTERNAL_ERROR, "a key of numbers has strings"),
        }
        Ok(())
    }

    fn decode(self, lanes: &mut impl Iterator<Item = Lane>) -> Result<ArrayRef> {
        let Some(Lane { values, nulls }) = lanes.next() else { bail!(INTERNAL_ERROR, "a key has no lane") };
        Ok(match self {
            Self::Narrow(layout) => narrow_array(&layout, values.iter().map(|&value| value as u64), nulls),
            Self::Wide(layout) => {
                let Some(high) = lanes.next() else { bail!(INTERNAL_ERROR, "a wide key has one lane") };
                let join =
                    |(&low, &high): (&i64, &i64)| i128::from(low as u64) | i128::from(high) << u64::BITS;
                let wide = Vec::from_iter(values.iter().zip(high.values.iter()).map(join));
                Arc::new(Decimal128Array::new(wide.into(), nulls).with_data_type(layout))
            }
            Self::Strings(strings) => {
                let positions = Vec::from_iter(values.iter().map(|&id| (id as u32).saturating_sub(1)));
                let nulls =
                    values.contains(&NULL_ID).then(|| values.iter().map(|&id| id != NULL_ID).collect());
                take(&strings.into_strings()?, &UInt32Array::new(positions.into(), nulls), None)?
            }
        })
    }
}
