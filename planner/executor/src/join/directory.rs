//! Where a join's hash table keeps the head of each chain.
//!
//! | The keys are | The directory is |
//! |---|---|
//! | Integers with a dense range | An array that they index |
//! | Integers with gaps, as a filter leaves them | A bitmap, whose ranks index an array (Barber et al., 2014) |
//! | Anything else | Hash slots, each with a Bloom filter of its chain (Birler et al., 2024) |
//!
//! The first two give each key a chain of its own, and keep neighbouring keys together in memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use arrow::buffer::NullBuffer;

use crate::keys::mix;

/// Ends a chain. Rows are numbered from 1 in links.
pub(super) const END: u32 = 0;

/// The longest range that an array or a bitmap may cover, for each row. Either then takes 32 bytes for a row.
const MAX_DENSE_RATIO: u64 = 8;
const MAX_RANKED_RATIO: u64 = 112;
/// One that is quick to clear may be this many times as sparse, if it has at most this many words.
const SMALL_RATIO: u64 = 32;
const MAX_SMALL_WORDS: u64 = 1 << 17;

pub(super) enum Directory {
    /// The head of each key's chain, from the least key on. The last is empty, and stands for all other keys.
    Dense { least: i64, heads: Vec<AtomicU32> },
    /// Likewise, the last word and the last head are empty.
    Ranked { least: i64, words: Vec<RankedWord>, heads: Vec<AtomicU32> },
    /// The Bloom filter in the high half of each slot, and the head in the low half.
    Hashed { shift: u32, slots: Vec<AtomicU64> },
}

#[derive(Clone, Copy, Default)]
pub(super) struct RankedWord {
    bits: u32,
    /// How many bits the words before it have set.
    rank: u32,
}

impl RankedWord {
    const BITS: u64 = u32::BITS as u64;

    #[inline]
    fn rank_of(self, offset: u64) -> usize {
        (self.rank + (self.bits & ((1 << (offset % Self::BITS)) - 1)).count_ones()) as usize
    }
}

fn empty<T: Default>(count: usize) -> Vec<T> {
    std::iter::repeat_with(T::default).take(count).collect()
}

/// Two of the 32 high bits, chosen by bits of the hash that do not choose the slot.
#[inline]
fn bloom_tag(hash: u64) -> u64 {
    1 << (32 + (hash & 31)) | 1 << (32 + (hash >> 5 & 31))
}

fn each_valid(fingerprints: &[i64], nulls: Option<&NullBuffer>, visit: impl FnMut(i64)) {
    match nulls {
        None => fingerprints.iter().copied().for_each(visit),
        Some(nulls) => nulls.valid_indices().map(|row| fingerprints[row]).for_each(visit),
    }
}

impl Directory {
    /// An empty one, with room for these rows. `are_keys` tells that the fingerprints are not hashes.
    pub(super) fn new(fingerprints: &[i64], nulls: Option<&NullBuffer>, are_keys: bool) -> Self {
        let rows = fingerprints.len() as u64;
        if are_keys {
            let mut least = i64::MAX;
            let mut greatest = i64::MIN;
            each_valid(fingerprints, nulls, |key| {
                least = least.min(key);
                greatest = greatest.max(key);
            });
            let range = if least > greatest { 0 } else { greatest.abs_diff(least) };
            let fits = |ratio: u64, keys_per_word: u64| {
                range <= (rows * ratio).max((rows * ratio * SMALL_RATIO).min(MAX_SMALL_WORDS * keys_per_word))
            };
            if fits(MAX_DENSE_RATIO, 1) {
                return Self::Dense { least, heads: empty(range as usize + 2) };
            }
            if fits(MAX_RANKED_RATIO, RankedWord::BITS) {
                return Self::ranked(fingerprints, nulls, least, range);
            }
        }
        let slot_count = (rows as usize).next_power_of_two().max(2);
        Self::Hashed { shift: u64::BITS - slot_count.trailing_zeros(), slots: empty(slot_count) }
    }

    fn ranked(keys: &[i64], nulls: Option<&NullBuffer>, least: i64, range: u64) -> Self {
        let mut words = vec![RankedWord::default(); (range / RankedWord::BITS) as usize + 2];
        each_valid(keys, nulls, |key| {
            let offset = key.abs_diff(least);
            words[(offset / RankedWord::BITS) as usize].bits |= 1 << (offset % RankedWord::BITS);
        });
        let mut distinct = 0;
        for word in &mut words {
            word.rank = distinct;
            distinct += word.bits.count_ones();
        }
        Self::Ranked { least, words, heads: empty(distinct as usize + 1) }
    }

    /// Whether all rows of a chain have the same key.
    pub(super) fn is_direct(&self) -> bool {
        !matches!(self, Self::Hashed { .. })
    }

    /// Tells `found` each row's number and the head of its chain. The loops do not branch, so that the processor
    /// can wait for many heads at once.
    #[inline]
    pub(super) fn look_up(&self, fingerprints: &[i64], mut found: impl FnMut(u32, u32)) {
        let rows = fingerprints.iter().zip(0..);
        match self {
            Self::Dense { least, heads } => {
                let outside = heads.len() - 1;
                for (key, row) in rows {
                    found(row, heads[(key.wrapping_sub(*least) as usize).min(outside)].load(Relaxed));
                }
            }
            Self::Ranked { least, words, heads } => {
                let outside = words.len() - 1;
                for (key, row) in rows {
                    let offset = key.wrapping_sub(*least) as u64;
                    let word = words[((offset / RankedWord::BITS) as usize).min(outside)];
                    let is_present = word.bits >> (offset % RankedWord::BITS) & 1;
                    found(row, heads[word.rank_of(offset)].load(Relaxed) * is_present);
                }
            }
            Self::Hashed { shift, slots } => {
                for (fingerprint, row) in rows {
                    let hash = mix(*fingerprint as u64);
                    let slot = slots[(hash >> shift) as usize].load(Relaxed);
                    let tag = bloom_tag(hash);
                    found(row, if slot & tag == tag { slot as u32 } else { END });
                }
            }
        }
    }

    /// Makes `link` the head of a chain, and gives the old head. `is_shared` tells that other threads insert
    /// meanwhile, which takes slower, atomic updates.
    #[inline]
    pub(super) fn push(&self, fingerprint: i64, link: u32, is_shared: bool) -> u32 {
        let head = match self {
            Self::Dense { least, heads } => &heads[fingerprint.abs_diff(*least) as usize],
            Self::Ranked { least, words, heads } => {
                let offset = fingerprint.abs_diff(*least);
                &heads[words[(offset / RankedWord::BITS) as usize].rank_of(offset)]
            }
            Self::Hashed { shift, slots } => {
                let hash = mix(fingerprint as u64);
                let slot = &slots[(hash >> shift) as usize];
                let with_row = |old: u64| old >> 32 << 32 | bloom_tag(hash) | u64::from(link);
                if is_shared {
                    let updated = slot.fetch_update(Relaxed, Relaxed, |old| Some(with_row(old)));
                    return updated.unwrap_or_else(|old| old) as u32;
                }
                let old = slot.load(Relaxed);
                slot.store(with_row(old), Relaxed);
                return old as u32;
            }
        };
        if is_shared {
            return head.swap(link, Relaxed);
        }
        let old = head.load(Relaxed);
        head.store(link, Relaxed);
        old
    }
}
