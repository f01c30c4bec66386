//! The set of unique keys in one statement's new rows.
//!
//! When memory runs out, the keys so far are spilled as a sorted run, as in an LSM tree. Only the first key of each
//! page and a Bloom filter stay in memory, so a key then costs about two bytes, and a lookup seldom reads a page.

use std::sync::Arc;

use arrow::array::{AsArray, Decimal128Array};
use arrow::datatypes::Decimal128Type;
use foldhash::HashSet;
use roaring::RoaringBitmap;
use seine_types::Result;
use seine_types::memory::{Budget, Page, Reservation, ScratchFile};
use xxhash_rust::xxh3::xxh3_128;

use super::modify::batch_of;
use super::unique::KeyHash;

/// The memory reservation is updated after this many keys.
const KEYS_PER_CHECK: usize = 4096;
/// For each key that a set has room for: its slot, and another while the set grows or is sorted.
const BYTES_PER_SLOT: usize = 40;
const KEYS_PER_PAGE: usize = 1024;
/// The Bloom filter is register-blocked: a key sets its bits in a single word. The false positive rate is about 1 in
/// 250.
const KEYS_PER_WORD: usize = 4;
const BITS_PER_KEY: u32 = 6;

pub(super) struct NewKeySet {
    /// Keys that fit in 32 bits. Sequential ones take about a bit each.
    small: RoaringBitmap,
    recent: HashSet<KeyHash>,
    runs: Vec<SpilledRun>,
    unchecked: usize,
    budget: Budget,
    recent_memory: Reservation,
    other_memory: Reservation,
}

struct SpilledRun {
    filter: Vec<u64>,
    pages: Vec<(KeyHash, Page)>,
}

impl NewKeySet {
    pub(super) fn new(budget: Budget) -> Self {
        Self {
            small: RoaringBitmap::new(),
            recent: HashSet::default(),
            runs: Vec::new(),
            unchecked: 0,
            recent_memory: budget.reserve(),
            other_memory: budget.reserve(),
            budget,
        }
    }

    /// Whether the key is new.
    pub(super) fn insert(&mut self, key: KeyHash) -> Result<bool> {
        self.unchecked += 1;
        if self.unchecked == KEYS_PER_CHECK {
            self.unchecked = 0;
            self.spill_if_needed()?;
        }
        Ok(match u32::try_from(key) {
            Ok(small) => self.small.insert(small),
            Err(_) => !self.is_in_a_run(key)? && self.recent.insert(key),
        })
    }

    pub(super) fn contains(&self, key: KeyHash) -> Result<bool> {
        Ok(match u32::try_from(key) {
            Ok(small) => self.small.contains(small),
            Err(_) => self.recent.contains(&key) || self.is_in_a_run(key)?,
        })
    }

    fn is_in_a_run(&self, key: KeyHash) -> Result<bool> {
        if self.runs.is_empty() {
            return Ok(false);
        }
        let (word, bits) = filter_place(key);
        for SpilledRun { filter, pages } in &self.runs {
            if filter[word % filter.len()] & bits == bits
                && let Some(number) = pages.partition_point(|(first, _)| *first <= key).checked_sub(1)
                && pages[number]
                    .1
                    .read()?
                    .column(0)
                    .as_primitive::<Decimal128Type>()
                    .values()
                    .contains(&(key as i128))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn spill_if_needed(&mut self) -> Result<()> {
        if !self.recent_memory.try_resize(self.recent.capacity() * BYTES_PER_SLOT)? {
            let mut keys = Vec::from_iter(std::mem::take(&mut self.recent));
            keys.sort_unstable();
            self.runs.push(SpilledRun::write(&keys, &self.budget)?);
            self.recent_memory.free();
        }
        let runs = self.runs.iter().map(|run| size_of_val(&run.filter[..]) + size_of_val(&run.pages[..]));
        self.other_memory.resize(self.small.serialized_size() + runs.sum::<usize>())
    }
}

impl SpilledRun {
    fn write(keys: &[KeyHash], budget: &Budget) -> Result<Self> {
        let (file, mut filter) = (ScratchFile::create(budget)?, vec![0; keys.len() / KEYS_PER_WORD + 1]);
        let words = filter.len();
        keys.iter().map(|&key| filter_place(key)).for_each(|(word, bits)| filter[word % words] |= bits);
        let pages = keys.chunks(KEYS_PER_PAGE).map(|keys| {
            let column = Decimal128Array::from_iter_values(keys.iter().map(|&key| key as i128));
            Ok((keys[0], file.write(&batch_of(vec![Arc::new(column)], keys.len())?)?))
        });
        Ok(Self { pages: pages.collect::<Result<_>>()?, filter })
    }
}

/// A key's word in a filter, before it is reduced to the filter's length, and its bits there.
fn filter_place(key: KeyHash) -> (usize, u64) {
    let hash = xxh3_128(&key.to_le_bytes());
    let bits = (0..BITS_PER_KEY)
        .fold(0, |bits, bit| bits | 1 << ((hash >> (u64::BITS.ilog2() * bit)) as u32 % u64::BITS));
    ((hash >> u64::BITS) as usize, bits)
}
