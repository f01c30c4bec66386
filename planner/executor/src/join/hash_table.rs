//! The hash table of a join's build side.
//!
//! Rows with the same slot form a chain. Each slot also has a 32-bit Bloom filter of its chain, which rejects most
//! misses without reading a row (Birler et al., 2024). A row is matched by its 64-bit *fingerprint*: the keys
//! themselves if they fit, or else their hash, in which case the keys are compared afterwards. A single integer key
//! with a dense range indexes an array, and is not hashed at all.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::concat;
use seine_types::vector::Batch;
use seine_types::{Result, bail};

use crate::keys::{KeyColumn, KeyValues, hash_columns, mix, narrow_bits};
use crate::runtime::{KeyedRows, OperatorContext};

/// Ends a chain. Rows are numbered from 1 in links.
const END: u32 = 0;
/// Keys are dense if their range is at most this many times their number, or at most this long.
const MAX_DENSE_RATIO: u64 = 8;
const MIN_DENSE_RANGE: u64 = 1 << 16;
const ROWS_PER_INSERT_TASK: usize = 1 << 16;

pub(crate) struct JoinHashTable {
    /// The build side's rows, flat.
    pub(crate) rows: Batch,
    keys: Vec<KeyColumn>,
    /// The bits of each key, if the fingerprints are the keys themselves.
    packed_bits: Option<Vec<u32>>,
    nulls_match: bool,
    chains: Arc<Chains>,
}

struct Chains {
    fingerprints: ScalarBuffer<i64>,
    directory: Directory,
    next: Vec<AtomicU32>,
}

enum Directory {
    /// The head of each key's chain, from the least key on.
    Dense { least: i64, heads: Vec<AtomicU32> },
    /// The Bloom filter in the high half of each slot, and the head in the low half.
    Hashed { shift: u32, slots: Vec<AtomicU64> },
}

/// A batch of probe rows' keys.
pub(crate) struct ProbeKeys {
    keys: Vec<KeyColumn>,
    fingerprints: ScalarBuffer<i64>,
    /// The rows that can match nothing because of a NULL key.
    nulls: Option<NullBuffer>,
}

/// A probe row, and the link to the next build row to try for it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    pub(crate) probe_row: u32,
    link: u32,
}

impl Cursor {
    pub(crate) fn has_ended(self) -> bool {
        self.link == END
    }
}

impl JoinHashTable {
    /// The most that it takes for a row, beside the row itself.
    pub(crate) const BYTES_PER_ROW: usize = 44;

    pub(crate) fn build(
        context: &OperatorContext,
        batches: Vec<RecordBatch>,
        shape: &KeyedRows,
        nulls_match: bool,
        threads: usize,
    ) -> Result<Self> {
        let count: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if count >= u32::MAX as usize {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a join cannot hold more than {} rows in memory", u32::MAX);
        }
        let pieces = |column: usize| Vec::from_iter(batches.iter().map(|batch| batch.column(column).clone()));
        let columns: Vec<_> =
            shape.layouts.iter().enumerate().map(|(at, layout)| (pieces(at), layout.clone())).collect();
        drop(batches);
        let arrays = context.parallel_map(columns, threads, |(pieces, layout)| match &pieces[..] {
            [] => Ok(new_empty_array(&layout)),
            pieces => Ok(concat(&Vec::from_iter(pieces.iter().map(ArrayRef::as_ref)))?),
        })?;
        let rows = Batch::of_arrays(arrays, count);

        let bits: Option<Vec<_>> =
            shape.positions.iter().map(|&key| narrow_bits(&shape.layouts[key])).collect();
        let packed_bits =
            bits.filter(|bits| bits.iter().sum::<u32>() <= u64::BITS && (!nulls_match || bits.is_empty()));
        let ProbeKeys { keys, fingerprints, nulls } =
            ProbeKeys::new(&rows.arrays(&shape.positions)?, count, packed_bits.as_deref(), nulls_match)?;
        let directory = Directory::new(&fingerprints, nulls.as_ref(), packed_bits.is_some());
        let next = std::iter::repeat_with(AtomicU32::default).take(count).collect();
        let chains = Arc::new(Chains { fingerprints, directory, next });

        // A row goes to the front of its chain, so a single thread that starts at the end keeps the rows' order.
        let starts = (0..count).step_by(ROWS_PER_INSERT_TASK).rev();
        let ranges = starts.map(|start| start..count.min(start + ROWS_PER_INSERT_TASK)).collect();
        let shared = chains.clone();
        let is_shared = threads > 1 && count > ROWS_PER_INSERT_TASK;
        context.parallel_map(ranges, threads, move |rows| {
            shared.insert(rows, nulls.as_ref(), is_shared);
            Ok(())
        })?;
        Ok(Self { rows, keys, packed_bits, nulls_match, chains })
    }

    /// Whether rows with equal fingerprints are sure to have equal keys.
    pub(crate) fn is_exact(&self) -> bool {
        self.packed_bits.is_some()
    }

    pub(crate) fn probe_keys(&self, keys: &[ArrayRef], rows: usize) -> Result<ProbeKeys> {
        ProbeKeys::new(keys, rows, self.packed_bits.as_deref(), self.nulls_match)
    }

    /// A cursor for each probe row that may have a match, in order. The loops do not branch, so that the processor
    /// can wait for many slots at once.
    pub(crate) fn look_up(&self, probe: &ProbeKeys) -> Vec<Cursor> {
        let mut cursors = vec![Cursor::default(); probe.fingerprints.len()];
        let mut found = 0;
        let mut add = |probe_row: u32, link: u32| {
            cursors[found] = Cursor { probe_row, link };
            found += usize::from(link != END);
        };
        let fingerprints = probe.fingerprints.iter().zip(0..);
        match &self.chains.directory {
            Directory::Dense { least, heads } => fingerprints.for_each(|(fingerprint, row)| {
                // The last head is always empty, and stands for every key outside the range.
                let index = (fingerprint.wrapping_sub(*least) as u64 as usize).min(heads.len() - 1);
                add(row, heads[index].load(Relaxed));
            }),
            Directory::Hashed { shift, slots } => fingerprints.for_each(|(fingerprint, row)| {
                let hash = mix(*fingerprint as u64);
                let slot = slots[(hash >> shift) as usize].load(Relaxed);
                let tag = bloom_tag(hash);
                add(row, if slot & tag == tag { slot as u32 } else { END });
            }),
        }
        cursors.truncate(found);
        if let Some(nulls) = &probe.nulls {
            cursors.retain(|cursor| nulls.is_valid(cursor.probe_row as usize));
        }
        cursors
    }

    /// The next build row with the probe row's fingerprint.
    #[inline]
    pub(crate) fn advance(&self, probe: &ProbeKeys, cursor: &mut Cursor) -> Option<u32> {
        let chains = &*self.chains;
        let is_dense = matches!(chains.directory, Directory::Dense { .. });
        while cursor.link != END {
            let row = cursor.link - 1;
            cursor.link = chains.next[row as usize].load(Relaxed);
            if is_dense || chains.fingerprints[row as usize] == probe.fingerprints[cursor.probe_row as usize]
            {
                return Some(row);
            }
        }
        None
    }

    /// Which of some pairs with equal fingerprints have equal keys. `None` if all are sure to.
    pub(crate) fn compare_keys(
        &self,
        probe: &ProbeKeys,
        probe_rows: &[u32],
        build_rows: &[u32],
    ) -> Option<BooleanBuffer> {
        let columns = probe.keys.iter().zip(&self.keys).filter(|_| !self.is_exact());
        columns.map(|(probe, build)| probe.equal_at(probe_rows, build, build_rows)).reduce(|a, b| &a & &b)
    }
}

impl ProbeKeys {
    fn new(arrays: &[ArrayRef], rows: usize, packed_bits: Option<&[u32]>, nulls_match: bool) -> Result<Self> {
        let keys = KeyColumn::all(arrays)?;
        let mut nulls = None;
        for array in arrays.iter().filter(|array| !nulls_match && array.null_count() > 0) {
            nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
        }
        let fingerprints = match (packed_bits, &keys[..]) {
            (Some(_), [KeyColumn { values: KeyValues::Narrow(values), .. }]) => values.clone(),
            (Some(bits), _) => pack(&keys, bits, rows).into(),
            (None, _) => {
                Vec::from_iter(hash_columns(&keys, rows, 0).into_iter().map(|hash| hash as i64)).into()
            }
        };
        Ok(Self { keys, fingerprints, nulls })
    }
}

/// Several keys, each of fewer than 64 bits, side by side.
fn pack(keys: &[KeyColumn], bits: &[u32], rows: usize) -> Vec<i64> {
    let mut packed = vec![0; rows];
    for (key, &bits) in keys.iter().zip(bits) {
        if let KeyValues::Narrow(values) = &key.values {
            let mask = (1 << bits) - 1;
            packed
                .iter_mut()
                .zip(values)
                .for_each(|(packed, value)| *packed = *packed << bits | value & mask);
        }
    }
    packed
}

/// Two of the 32 high bits, chosen by bits of the hash that do not choose the slot.
#[inline]
fn bloom_tag(hash: u64) -> u64 {
    1 << (32 + (hash & 31)) | 1 << (32 + (hash >> 5 & 31))
}

impl Directory {
    fn new(fingerprints: &[i64], nulls: Option<&NullBuffer>, are_keys: bool) -> Self {
        let widen = |(least, greatest): (i64, i64), key: i64| (least.min(key), greatest.max(key));
        let (least, greatest) = match nulls {
            _ if !are_keys => (i64::MIN, i64::MAX),
            None => fingerprints.iter().copied().fold((i64::MAX, i64::MIN), widen),
            Some(nulls) => {
                nulls.valid_indices().map(|row| fingerprints[row]).fold((i64::MAX, i64::MIN), widen)
            }
        };
        let range = if least > greatest { 0 } else { greatest.abs_diff(least) };
        let rows = fingerprints.len() as u64;
        // The array must also be quick to clear for a handful of rows.
        if range <= (rows * MAX_DENSE_RATIO).max(MIN_DENSE_RANGE.min(rows * 256)) {
            let heads = std::iter::repeat_with(AtomicU32::default).take(range as usize + 2).collect();
            return Self::Dense { least, heads };
        }
        let slot_count = (rows as usize).next_power_of_two().max(2);
        let slots = std::iter::repeat_with(AtomicU64::default).take(slot_count).collect();
        Self::Hashed { shift: u64::BITS - slot_count.trailing_zeros(), slots }
    }
}

impl Chains {
    /// `is_shared` tells that other threads insert meanwhile, which takes slower, atomic updates.
    fn insert(&self, rows: Range<usize>, nulls: Option<&NullBuffer>, is_shared: bool) {
        for row in rows.rev().filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row))) {
            let link = row as u32 + 1;
            let fingerprint = self.fingerprints[row];
            let old_head = match &self.directory {
                Directory::Dense { least, heads } => {
                    let head = &heads[fingerprint.wrapping_sub(*least) as usize];
                    if is_shared {
                        head.swap(link, Relaxed)
                    } else {
                        let old = head.load(Relaxed);
                        head.store(link, Relaxed);
                        old
                    }
                }
                Directory::Hashed { shift, slots } => {
                    let hash = mix(fingerprint as u64);
                    let slot = &slots[(hash >> shift) as usize];
                    let with_row = |old: u64| old >> 32 << 32 | bloom_tag(hash) | u64::from(link);
                    if is_shared {
                        slot.fetch_update(Relaxed, Relaxed, |old| Some(with_row(old)))
                            .unwrap_or_else(|old| old) as u32
                    } else {
                        let old = slot.load(Relaxed);
                        slot.store(with_row(old), Relaxed);
                        old as u32
                    }
                }
            };
            self.next[row].store(old_head, Relaxed);
        }
    }
}
