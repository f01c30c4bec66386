//! A hash table that gives dense ids to keys that are kept elsewhere.
//!
//! It uses linear probing, and a slot holds only a 32-bit tag of the hash and an id. The tag's high bits choose
//! the slot, so growing reads no key and writes in order. Keys are looked up a chunk at a time, and the chunk's
//! slots and keys are loaded first, so that their cache misses overlap (group prefetching; Chen et al., 2004).

use std::hint::{black_box, select_unpredictable};

/// How many keys are looked up together.
pub(super) const CHUNK_KEYS: usize = 256;
/// A table of up to this many slots stays in the cache. It can afford to be sparse, and needs no prefetching.
const CACHED_SLOTS: usize = 1 << 15;
const EMPTY: u64 = 0;

#[derive(Default)]
pub(super) struct HashIndex {
    /// The tag in the high half, and one more than the id in the low half. Their number is a power of two.
    slots: Vec<u64>,
    len: usize,
}

#[inline]
pub(super) fn tag_of(hash: u64) -> u32 {
    (hash >> u32::BITS) as u32
}

#[inline]
fn home_slot(tag: u32, slots: usize) -> usize {
    ((u64::from(tag) * slots as u64) >> u32::BITS) as usize
}

impl HashIndex {
    /// Must be called with the tags of each chunk, before they are looked up. `load` reads some of a key by its id.
    #[inline(always)]
    pub(super) fn prepare(&mut self, tags: &[u32], load: impl Fn(usize) -> u64) {
        let slots_per_key = if self.slots.len() < CACHED_SLOTS { 4 } else { 2 };
        let needed = (self.len + tags.len()) * slots_per_key;
        if needed > self.slots.len() {
            self.grow((needed * slots_per_key / 2).next_power_of_two());
        }
        if self.slots.len() <= CACHED_SLOTS || self.len == 0 {
            return;
        }
        let mut likely_ids = [0; CHUNK_KEYS];
        for (id, &tag) in likely_ids.iter_mut().zip(tags) {
            let slot = self.slots[home_slot(tag, self.slots.len())];
            *id = select_unpredictable(tag_of(slot) == tag, (slot as u32).saturating_sub(1), 0);
        }
        for &id in &likely_ids[..tags.len()] {
            black_box(load(id as usize));
        }
    }

    fn grow(&mut self, size: usize) {
        let mut slots = vec![EMPTY; size];
        // Without a branch, which would be mispredicted, this leaves the full slots at the front.
        let mut full = 0;
        for position in 0..self.slots.len() {
            let slot = self.slots[position];
            self.slots[full] = slot;
            full += usize::from(slot != EMPTY);
        }
        for &slot in &self.slots[..full] {
            let mut position = home_slot(tag_of(slot), size);
            while slots[position] != EMPTY {
                position = (position + 1) & (size - 1);
            }
            slots[position] = slot;
        }
        self.slots = slots;
    }

    /// The id of the key for which `is_same` holds. If there is none, it adds the next id and gives it as an error.
    #[inline(always)]
    pub(super) fn find_or_insert(&mut self, tag: u32, is_same: impl Fn(usize) -> bool) -> Result<u32, u32> {
        let size = self.slots.len();
        let mut position = home_slot(tag, size);
        loop {
            let slot = self.slots[position];
            if slot == EMPTY {
                self.len += 1;
                self.slots[position] = u64::from(tag) << u32::BITS | self.len as u64;
                return Err(self.len as u32 - 1);
            }
            let id = slot as u32 - 1;
            if tag_of(slot) == tag && is_same(id as usize) {
                return Ok(id);
            }
            position = (position + 1) & (size - 1);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }
}
