//! The block cache: decoded chunks, directories and index leaves, within a budget of bytes.
//!
//! While it has room it takes everything. Once it is full, a newcomer waits in a small trial queue
//! and displaces an older entry only if it is used again, so one big scan flushes nothing. All that
//! it holds is immutable, so it bears on speed alone.

mod prefetch;

use std::any::Any;
use std::sync::Arc;

use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use seine_types::Result;

use crate::id::{ColumnId, SegmentId};
use prefetch::{Fill, Filler};

/// Charged for each entry's bookkeeping, so that tiny ones are not free.
const ENTRY_OVERHEAD_BYTES: u64 = 256;

/// The share of the cache outside the trial queue. A chunk that does not fit the queue pushes out
/// proven entries, so the queue is generous and the shards, which each have one, are big.
const PROVEN_SHARE: f64 = 0.9;
const MIN_SHARD_BYTES: u64 = 128 << 20;
const MAX_SHARDS: u64 = 64;

/// Sizes the cache's memory of what it has evicted.
const TYPICAL_ENTRY_BYTES: u64 = 128 << 10;

/// What an entry is a copy of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// A segment, a column and a block.
    Chunk(SegmentId, ColumnId, u32),
    /// A part and an offset in it.
    Span(SegmentId, u64),
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Place, Entry> for ByBytes {
    fn weight(&self, _: &Place, entry: &Entry) -> u64 {
        entry.bytes + ENTRY_OVERHEAD_BYTES
    }
}

#[derive(Debug)]
pub(crate) struct BlockCache {
    entries: Cache<Place, Entry, ByBytes>,
    capacity_bytes: u64,
    filler: Filler,
}

impl BlockCache {
    pub(crate) fn new(capacity_bytes: u64) -> Self {
        let typical_entries = (capacity_bytes / TYPICAL_ENTRY_BYTES).clamp(1, 1 << 24) as usize;
        let options = OptionsBuilder::new()
            .estimated_items_capacity(typical_entries)
            .weight_capacity(capacity_bytes)
            .hot_allocation(PROVEN_SHARE)
            .shards(1 << (capacity_bytes / MIN_SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2())
            .build()
            .expect("both capacities are set");
        let entries = Cache::with_options(options, ByBytes, Default::default(), Default::default());
        Self { entries, capacity_bytes, filler: Filler::default() }
    }

    pub(crate) fn get<T: Any + Send + Sync>(&self, place: Place) -> Option<Arc<T>> {
        self.entries.get(&place)?.value.downcast().ok()
    }

    /// Does not count as a use.
    pub(crate) fn contains(&self, place: Place) -> bool {
        self.entries.contains_key(&place)
    }

    pub(crate) fn insert(&self, place: Place, value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        self.entries.insert(place, Entry { value, bytes: bytes as u64 });
    }

    pub(crate) fn get_or_load<T: Any + Send + Sync>(
        &self,
        place: Place,
        bytes: usize,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(place) {
            return Ok(value);
        }
        let value = Arc::new(load()?);
        self.insert(place, value.clone(), bytes);
        Ok(value)
    }

    /// Drops all that came from one part.
    pub(crate) fn forget(&self, part: SegmentId) {
        self.entries.retain(|(Place::Chunk(id, ..) | Place::Span(id, _)), _| *id != part);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.entries.weight()
    }

    pub(crate) fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// Whether more would fit without evicting; the margin is for shards that fill unevenly.
    pub(crate) fn has_room(&self) -> bool {
        self.bytes() < self.capacity_bytes / 8 * 7
    }

    /// Runs `fill` in the background, unless the cache is full or too many are waiting.
    pub(crate) fn fill_later(&self, fill: Fill) {
        if self.has_room() {
            self.filler.queue(fill);
        }
    }
}
