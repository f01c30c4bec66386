//! The block cache: decoded chunks, directories and index leaves, within a budget of bytes.
//!
//! Eviction is `quick_cache`'s variant of CLOCK-Pro, which resists scans. Once the cache is full, a new
//! entry goes to a small cold queue and displaces a hot entry only if it is used again. Entries are
//! immutable, so the cache affects only speed.

mod prefetch;

use std::any::Any;
use std::sync::Arc;

use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use seine_types::Result;

use crate::id::{ColumnId, SegmentId};
use prefetch::{PrefetchTask, Prefetcher};

/// Charged for each entry's bookkeeping, so that tiny ones are not free.
const ENTRY_OVERHEAD_BYTES: u64 = 256;

/// The fraction of the cache that holds hot entries. A chunk that is too large for the cold queue evicts
/// hot entries, so the queue is generous, and shards (each with its own queue) are large.
const HOT_FRACTION: f64 = 0.9;
const MIN_SHARD_BYTES: u64 = 128 << 20;
const MAX_SHARDS: u64 = 64;

/// Determines how many evicted keys the cache remembers.
const TYPICAL_ENTRY_BYTES: u64 = 128 << 10;

/// Identifies the stored data that an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CacheKey {
    /// A segment, a column and a block.
    Chunk(SegmentId, ColumnId, u32),
    /// The part of a chunk that is in its table's sample, if the block was drawn this many times.
    Sample(SegmentId, ColumnId, u32, u32),
    /// A blob and an offset in it.
    Span(SegmentId, u64),
}

#[derive(Clone)]
struct CacheEntry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u64,
}

#[derive(Clone)]
struct ByteWeighter;

impl Weighter<CacheKey, CacheEntry> for ByteWeighter {
    fn weight(&self, _: &CacheKey, entry: &CacheEntry) -> u64 {
        entry.bytes + ENTRY_OVERHEAD_BYTES
    }
}

#[derive(Debug)]
pub(crate) struct BlockCache {
    entries: Cache<CacheKey, CacheEntry, ByteWeighter>,
    capacity_bytes: u64,
    prefetcher: Prefetcher,
}

impl BlockCache {
    pub(crate) fn new(capacity_bytes: u64) -> Self {
        let typical_entries = (capacity_bytes / TYPICAL_ENTRY_BYTES).clamp(1, 1 << 24) as usize;
        let options = OptionsBuilder::new()
            .estimated_items_capacity(typical_entries)
            .weight_capacity(capacity_bytes)
            .hot_allocation(HOT_FRACTION)
            .shards(1 << (capacity_bytes / MIN_SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2())
            .build()
            .expect("both capacities are set");
        let entries = Cache::with_options(options, ByteWeighter, Default::default(), Default::default());
        Self { entries, capacity_bytes, prefetcher: Prefetcher::default() }
    }

    pub(crate) fn get<T: Any + Send + Sync>(&self, key: CacheKey) -> Option<Arc<T>> {
        self.entries.get(&key)?.value.downcast().ok()
    }

    /// Whether the key is cached. This does not count as a use for eviction.
    pub(crate) fn contains(&self, key: CacheKey) -> bool {
        self.entries.contains_key(&key)
    }

    pub(crate) fn insert(&self, key: CacheKey, value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        self.entries.insert(key, CacheEntry { value, bytes: bytes as u64 });
    }

    pub(crate) fn get_or_load<T: Any + Send + Sync>(
        &self,
        key: CacheKey,
        bytes: usize,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let value = Arc::new(load()?);
        self.insert(key, value.clone(), bytes);
        Ok(value)
    }

    /// Drops all that came from one blob.
    pub(crate) fn forget(&self, blob: SegmentId) {
        self.entries.retain(
            |(CacheKey::Chunk(id, ..) | CacheKey::Sample(id, ..) | CacheKey::Span(id, _)), _| *id != blob,
        );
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

    /// Runs `task` in the background, unless the cache is full or too many are waiting.
    pub(crate) fn prefetch(&self, task: PrefetchTask) {
        if self.has_room() {
            self.prefetcher.queue(task);
        }
    }
}
