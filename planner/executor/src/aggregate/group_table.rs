//! The hash table that numbers groups, from 0 in the order in which they first appear.
//!
//! A row's keys are packed into a few 64-bit words, with each string replaced by a number, so a lookup hashes and
//! compares only words. A small word indexes an array, and is not hashed at all.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use hashbrown::HashTable;
use seine_types::Result;
use seine_types::vector::Vector;

use super::string_ids::{NULL_ID, StringIds};
use crate::keys::{KeyColumn, KeyValues, mix, narrow_array, narrow_bits};

/// A single word below this indexes an array.
const MAX_DIRECT_WORD: u64 = 1 << 16;
const NO_GROUP: u32 = u32::MAX;

pub(super) struct GroupTable {
    codecs: Vec<KeyCodec>,
    /// How many words a row's keys take.
    width: usize,
    /// The words of each group.
    words: Vec<u64>,
    index: GroupIndex,
    /// The words of the last batch.
    batch_words: Vec<u64>,
}

enum GroupIndex {
    /// A lone key has no bit for NULL, whose group is kept apart.
    OneWord {
        direct: Vec<u32>,
        direct_limit: u64,
        hashed: HashTable<(u64, u32)>,
        null_group: Option<u32>,
    },
    TwoWords(HashTable<([u64; 2], u32)>),
    /// Holds each group's hash and number.
    ManyWords(HashTable<(u64, u32)>),
}

/// How one key column is packed.
struct KeyCodec {
    layout: DataType,
    value: BitField,
    /// Set in a row whose key is NULL. The value's bits are then 0.
    null: Option<BitField>,
    strings: Option<StringIds>,
}

/// Some bits of one word. A 128-bit field is that word and the next.
#[derive(Clone, Copy)]
struct BitField {
    word: usize,
    shift: u32,
    bits: u32,
}

impl BitField {
    /// Takes the first place that has room. `used` has the number of bits that are taken in each word.
    fn allocate(used: &mut Vec<u32>, bits: u32) -> Self {
        let word = used.iter().position(|used| used + bits <= u64::BITS).unwrap_or(used.len());
        used.resize(
            used.len().max(word + bits.div_ceil(u64::BITS) as usize),
            u64::BITS * u32::from(bits > u64::BITS),
        );
        let field = Self { word, shift: used[word] % u64::BITS, bits };
        used[word] = (used[word] + bits).min(u64::BITS);
        field
    }

    fn mask(self) -> u64 {
        u64::MAX >> (u64::BITS - self.bits.min(u64::BITS))
    }

    fn read(self, row: &[u64]) -> u64 {
        row[self.word] >> self.shift & self.mask()
    }
}

impl GroupTable {
    pub(super) fn new(layouts: &[DataType]) -> Self {
        let mut used = Vec::new();
        let mut codec = |layout: &DataType| {
            let is_string = matches!(layout, DataType::Utf8View | DataType::BinaryView);
            let bits = narrow_bits(layout).unwrap_or(if is_string { u32::BITS } else { u128::BITS });
            let has_null_bit = !is_string && (layouts.len() > 1 || bits > u64::BITS);
            KeyCodec {
                layout: layout.clone(),
                value: BitField::allocate(&mut used, bits),
                null: has_null_bit.then(|| BitField::allocate(&mut used, 1)),
                strings: is_string.then(StringIds::default),
            }
        };
        let codecs: Vec<_> = layouts.iter().map(&mut codec).collect();
        let index = match used.len() {
            1 => {
                // A lone string's ids are dense, however many there are.
                let is_dense = matches!(&codecs[..], [KeyCodec { strings: Some(_), .. }]);
                let direct_limit = if is_dense { u64::MAX } else { MAX_DIRECT_WORD };
                GroupIndex::OneWord {
                    direct: Vec::new(),
                    direct_limit,
                    hashed: HashTable::new(),
                    null_group: None,
                }
            }
            2 => GroupIndex::TwoWords(HashTable::new()),
            _ => GroupIndex::ManyWords(HashTable::new()),
        };
        Self { codecs, width: used.len(), words: Vec::new(), index, batch_words: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.words.len() / self.width
    }

    pub(super) fn bytes(&self) -> usize {
        let index_bytes = match &self.index {
            GroupIndex::OneWord { direct, hashed, .. } => size_of_val(&direct[..]) + hashed.allocation_size(),
            GroupIndex::TwoWords(table) => table.allocation_size(),
            GroupIndex::ManyWords(table) => table.allocation_size(),
        };
        let string_bytes: usize =
            self.codecs.iter().flat_map(|codec| &codec.strings).map(StringIds::bytes).sum();
        index_bytes + string_bytes + size_of_val(&self.words[..])
    }

    /// Puts each row's group in `groups`, and adds those that are new.
    pub(super) fn find_or_add(
        &mut self,
        keys: &[&Vector],
        rows: usize,
        groups: &mut Vec<usize>,
    ) -> Result<()> {
        let Self { codecs, width, words, index, batch_words } = self;
        let width = *width;
        batch_words.clear();
        batch_words.resize(rows * width, 0);
        let mut unpacked_nulls = None;
        for (codec, key) in codecs.iter_mut().zip(keys) {
            unpacked_nulls = codec.pack(key, batch_words, width)?;
        }

        let mut add = |key: &[u64]| {
            words.extend_from_slice(key);
            (words.len() / width - 1) as u32
        };
        groups.clear();
        match index {
            GroupIndex::OneWord { direct, direct_limit, hashed, null_group } => {
                groups.extend(batch_words.iter().enumerate().map(|(row, &word)| {
                    if unpacked_nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                        return *null_group.get_or_insert_with(|| add(&[0])) as usize;
                    }
                    if word >= *direct_limit {
                        return find_or_insert(hashed, word, |word| mix(*word), || add(&[word]));
                    }
                    if word as usize >= direct.len() {
                        direct.resize((word as usize + 1).next_power_of_two(), NO_GROUP);
                    }
                    let group = &mut direct[word as usize];
                    if *group == NO_GROUP {
                        *group = add(&[word]);
                    }
                    *group as usize
                }));
            }
            GroupIndex::TwoWords(table) => {
                let (keys, _) = batch_words.as_chunks::<2>();
                groups.extend(
                    keys.iter().map(|key| find_or_insert(table, *key, |key| hash_words(key), || add(key))),
                );
            }
            GroupIndex::ManyWords(table) => {
                groups.extend(batch_words.chunks_exact(width).map(|key| {
                    let hash = hash_words(key);
                    let is_same = |&(other, group): &(u64, u32)| {
                        other == hash && words[group as usize * width..][..width].iter().eq(key)
                    };
                    if let Some(&(_, group)) = table.find(hash, is_same) {
                        return group as usize;
                    }
                    let group = words.len() / width;
                    words.extend_from_slice(key);
                    table.insert_unique(hash, (hash, group as u32), |(hash, _)| *hash);
                    group
                }));
            }
        }
        Ok(())
    }

    /// A column for each key, with a row for each group.
    pub(super) fn into_keys(self) -> Result<Vec<ArrayRef>> {
        let Self { codecs, width, words, index, batch_words: _ } = self;
        let null_group = if let GroupIndex::OneWord { null_group, .. } = index { null_group } else { None };
        drop(index);
        codecs.into_iter().map(|codec| codec.unpack(&words, width, null_group)).collect()
    }
}

#[inline]
fn find_or_insert<K: Copy + Eq>(
    table: &mut HashTable<(K, u32)>,
    key: K,
    hash: impl Fn(&K) -> u64,
    new_group: impl FnOnce() -> u32,
) -> usize {
    let key_hash = hash(&key);
    if let Some((_, group)) = table.find(key_hash, |(other, _)| *other == key) {
        return *group as usize;
    }
    let group = new_group();
    table.insert_unique(key_hash, (key, group), |(key, _)| hash(key));
    group as usize
}

#[inline]
fn hash_words(words: &[u64]) -> u64 {
    words.iter().fold(0, |hash, word| mix(hash ^ word))
}

impl KeyCodec {
    /// Sets its bits in each row's words. Gives the key's NULLs if it has no bit for them.
    fn pack(&mut self, key: &Vector, words: &mut [u64], width: usize) -> Result<Option<NullBuffer>> {
        let BitField { word, shift, bits: _ } = self.value;
        if let Some(strings) = &mut self.strings {
            strings.number(key, |row, id| words[row * width + word] |= u64::from(id) << shift)?;
            return Ok(None);
        }
        let KeyColumn { values, nulls } = KeyColumn::new(&key.flat()?)?;
        let mask = self.value.mask();
        match &values {
            KeyValues::Narrow(values) => {
                let rows = words.chunks_exact_mut(width).zip(values);
                rows.for_each(|(row, &value)| row[word] |= (value as u64 & mask) << shift);
            }
            KeyValues::Wide(values) => {
                for (row, &value) in words.chunks_exact_mut(width).zip(values) {
                    row[word] = value as u64;
                    row[word + 1] = (value >> 64) as u64;
                }
            }
            KeyValues::Bytes(_) => {}
        }
        let (Some(null), Some(nulls)) = (self.null, &nulls) else {
            return Ok(nulls.filter(|_| self.null.is_none()));
        };
        for row in (!nulls.inner()).set_indices() {
            let row = &mut words[row * width..];
            row[word] &= !(mask << shift);
            if matches!(values, KeyValues::Wide(_)) {
                row[word + 1] = 0;
            }
            row[null.word] |= 1 << null.shift;
        }
        Ok(None)
    }

    fn unpack(self, words: &[u64], width: usize, null_group: Option<u32>) -> Result<ArrayRef> {
        let rows = words.chunks_exact(width);
        let values = rows.clone().map(|row| self.value.read(row));
        if let Some(strings) = self.strings {
            let positions: UInt32Array =
                values.map(|id| (id as u32 != NULL_ID).then(|| id as u32 - 1)).collect();
            let strings = strings.into_strings();
            let strings: ArrayRef = match self.layout {
                DataType::Utf8View => Arc::new(strings.to_string_view()?),
                _ => Arc::new(strings),
            };
            return Ok(take(&strings, &positions, None)?);
        }
        let is_valid = |group: usize| match self.null {
            Some(null) => null.read(&words[group * width..]) == 0,
            None => null_group != Some(group as u32),
        };
        let nulls = Some(NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), is_valid)));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        if self.value.bits <= u64::BITS {
            return Ok(narrow_array(&self.layout, values, nulls));
        }
        let wide =
            rows.map(|row| i128::from(row[self.value.word]) | i128::from(row[self.value.word + 1]) << 64);
        Ok(Arc::new(Decimal128Array::new(wide.collect(), nulls).with_data_type(self.layout)))
    }
}
