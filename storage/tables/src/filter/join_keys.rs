//! The keys of a join's build side, as a filter on the probe side's scan.
//!
//! Integers that lie close together become a bitmap. Other keys become a register-blocked Bloom filter (Lang et
//! al., 2019), which also passes about one in a hundred of the keys that it lacks.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray};
use arrow::compute::{cast, filter, max, min};
use arrow::datatypes::{DataType, Int16Type, Int32Type, Int64Type};
use seine_types::{Result, Type};
use xxhash_rust::xxh3::xxh3_64;

use super::key_set::ZoneMatch;
use super::scan::ValueTest;
use super::selection::Mask;
use crate::segment::ZoneMap;
use crate::segment::key::{Key, as_bytes};

/// A bitmap may have this many bits for each key. One that fits the processor's cache may be sparser.
const MAX_BITS_PER_KEY: u64 = 64;
const MAX_CACHED_BITS_PER_KEY: u64 = 4096;
const MAX_CACHED_BITS: u64 = 1 << 23;
const BLOOM_KEYS_PER_WORD: usize = 4;

#[derive(Debug)]
pub struct JoinKeyFilter {
    column: usize,
    members: Members,
}

#[derive(Debug)]
enum Members {
    /// A bit for each key, from the least on.
    Bitmap {
        least: i64,
        greatest: i64,
        bits: Mask,
    },
    Integers {
        least: i64,
        greatest: i64,
        bloom: BloomFilter,
    },
    Strings(BloomFilter),
}

impl JoinKeyFilter {
    /// The most that a filter of this many keys takes, while it is made too.
    pub fn max_bytes(keys: usize) -> usize {
        2 * keys * size_of::<i64>() + (max_bitmap_bits(keys) / 8) as usize
    }

    /// A filter on the column at a position. `None` unless the keys are strings, or integers that are not all NULL.
    pub fn new(column: usize, keys: &ArrayRef) -> Result<Option<Self>> {
        let members = match keys.data_type() {
            DataType::Int16 | DataType::Int32 | DataType::Int64 => Members::of_integers(keys)?,
            DataType::Utf8View | DataType::BinaryView => {
                let mut bloom = BloomFilter::new(keys.len());
                as_bytes(keys)?.iter().flatten().for_each(|key| bloom.insert(xxh3_64(key)));
                Some(Members::Strings(bloom))
            }
            _ => None,
        };
        Ok(members.map(|members| Self { column, members }))
    }
}

fn max_bitmap_bits(keys: usize) -> u64 {
    let keys = keys as u64;
    (keys * MAX_BITS_PER_KEY).max(MAX_CACHED_BITS.min(keys * MAX_CACHED_BITS_PER_KEY))
}

impl Members {
    fn of_integers(keys: &ArrayRef) -> Result<Option<Self>> {
        let present = keys.nulls().map(|nulls| filter(keys, &BooleanArray::new(nulls.inner().clone(), None)));
        let keys = cast(present.transpose()?.as_ref().unwrap_or(keys), &DataType::Int64)?;
        let keys = keys.as_primitive::<Int64Type>();
        let Some((least, greatest)) = min(keys).zip(max(keys)) else { return Ok(None) };
        let span = greatest.abs_diff(least);
        if span <= max_bitmap_bits(keys.len()) {
            let mut bits = Mask::none(span as usize + 1);
            keys.values().iter().for_each(|key| bits.set(key.abs_diff(least) as usize));
            return Ok(Some(Self::Bitmap { least, greatest, bits }));
        }
        let mut bloom = BloomFilter::new(keys.len());
        keys.values().iter().for_each(|&key| bloom.insert(hash_integer(key)));
        Ok(Some(Self::Integers { least, greatest, bloom }))
    }

    fn test_integers<T: Copy + Into<i64>>(&self, values: &[T]) -> Mask {
        match self {
            Self::Bitmap { least, bits, .. } => {
                bits.look_up(values, |value| value.into().wrapping_sub(*least) as u64)
            }
            Self::Integers { bloom, .. } => {
                Mask::of(values, |value| bloom.contains(hash_integer(value.into())))
            }
            Self::Strings(_) => Mask::filled(values.len(), true),
        }
    }

    fn test_strings(&self, values: &BinaryViewArray) -> Mask {
        let Self::Strings(bloom) = self else { return Mask::filled(values.len(), true) };
        Mask::of(&Vec::from_iter(values.bytes_iter().map(xxh3_64)), |hash| bloom.contains(hash))
    }

    /// Whether a key may lie between these two, both included.
    fn may_meet(&self, low: i128, high: i128) -> bool {
        let (Self::Bitmap { least, greatest, .. } | Self::Integers { least, greatest, .. }) = self else {
            return true;
        };
        let first = low.max((*least).into()) - i128::from(*least);
        let last = high.min((*greatest).into()) - i128::from(*least);
        match self {
            _ if first > last => false,
            Self::Bitmap { bits, .. } => {
                bits.words[first as usize / 64..=last as usize / 64].iter().any(|&word| word != 0)
            }
            _ => true,
        }
    }
}

impl ValueTest for JoinKeyFilter {
    fn column(&self) -> usize {
        self.column
    }

    fn zone_match(&self, zone_map: &ZoneMap) -> ZoneMatch {
        match zone_map.range {
            _ if zone_map.nulls == zone_map.rows => ZoneMatch::None,
            Some((Key::Number(low), Key::Number(high))) if !self.members.may_meet(low, high) => {
                ZoneMatch::None
            }
            _ => ZoneMatch::Unknown,
        }
    }

    fn values(&self, _: &Type, values: &ArrayRef) -> Result<Mask> {
        let members = &self.members;
        let passed = match values.data_type() {
            DataType::Int16 => members.test_integers(values.as_primitive::<Int16Type>().values()),
            DataType::Int32 => members.test_integers(values.as_primitive::<Int32Type>().values()),
            DataType::Int64 => members.test_integers(values.as_primitive::<Int64Type>().values()),
            _ => members.test_strings(&as_bytes(values)?),
        };
        Ok(passed.with_nulls_as(values.nulls(), false))
    }
}

/// A key sets three bits of one word.
#[derive(Debug)]
struct BloomFilter {
    words: Vec<u64>,
}

impl BloomFilter {
    fn new(keys: usize) -> Self {
        Self { words: vec![0; keys / BLOOM_KEYS_PER_WORD + 1] }
    }

    #[inline]
    fn place(&self, hash: u64) -> (usize, u64) {
        let word = ((hash >> 32) * self.words.len() as u64) >> 32;
        (word as usize, 1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63))
    }

    fn insert(&mut self, hash: u64) {
        let (word, bits) = self.place(hash);
        self.words[word] |= bits;
    }

    #[inline]
    fn contains(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        self.words[word] & bits == bits
    }
}

#[inline]
fn hash_integer(key: i64) -> u64 {
    let product = u128::from(key as u64) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}
