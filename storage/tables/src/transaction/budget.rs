//! How one load, merge or rewrite divides its memory budget. These choices affect only speed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const BLOCK_BYTES: (usize, usize) = (4 << 20, 64 << 20);
const RUN_BYTES: (usize, usize) = (4 << 20, 64 << 20);
/// A segment has up to 256 MiB of keys, so this makes about ten passes at worst.
const MIN_KEY_BYTES: usize = 32 << 20;
/// No block or run is ended early with less than this.
const MIN_EARLY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct LoadBudget(pub(super) usize);

impl LoadBudget {
    /// A block of wide rows is cut short at about this size.
    pub(super) fn block_bytes(self) -> usize {
        (self.0 / 16).clamp(BLOCK_BYTES.0, BLOCK_BYTES.1)
    }

    /// How many blocks of this size may wait for the shared pool, with as many being encoded.
    pub(super) fn backlog(self, block_bytes: usize) -> usize {
        (self.0 / 8 / block_bytes.max(1)).clamp(1, rayon::current_num_threads())
    }

    /// A segment ends once its indexes hold this much. Writing them takes as much again.
    pub(super) fn index_bytes(self) -> usize {
        self.0 / 4
    }

    /// The rows that are sorted at once, which takes two more copies of them.
    pub(super) fn run_bytes(self) -> usize {
        (self.0 / 8).clamp(RUN_BYTES.0, RUN_BYTES.1)
    }

    /// The keys that one pass of an index build holds.
    pub(super) fn key_bytes(self) -> usize {
        self.0.max(MIN_KEY_BYTES)
    }

    /// How many indexes of this size may be built at once. A load has at most half of all memory.
    pub(super) fn index_builds(self, build_bytes: usize) -> usize {
        (self.0.saturating_mul(2) / build_bytes.max(1)).max(1)
    }

    /// The limit on all of a transaction's unfinished blocks and runs together. A single load never reaches
    /// it.
    fn buffer_bytes(self) -> usize {
        self.0.max(4 * self.run_bytes())
    }
}

/// The bytes in one unfinished block or run. They count towards a total for the transaction, since a
/// statement on a cluster may be filling one for each of a thousand members.
#[derive(Debug, Default)]
pub(super) struct BufferedBytes {
    own: usize,
    total: Arc<AtomicUsize>,
}

impl BufferedBytes {
    /// An empty one that shares this one's total.
    pub(super) fn sibling(&self) -> Self {
        Self { own: 0, total: self.total.clone() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.own
    }

    pub(super) fn add(&mut self, bytes: usize) {
        self.own += bytes;
        self.total.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn clear(&mut self) {
        self.total.fetch_sub(std::mem::take(&mut self.own), Ordering::Relaxed);
    }

    /// Whether the rows should be written now, though they do not fill their block or run.
    pub(super) fn must_flush(&self, budget: LoadBudget) -> bool {
        self.own >= MIN_EARLY_BYTES && self.total.load(Ordering::Relaxed) > budget.buffer_bytes()
    }
}

impl Drop for BufferedBytes {
    fn drop(&mut self) {
        self.clear();
    }
}
