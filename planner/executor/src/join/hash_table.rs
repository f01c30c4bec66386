//! The hash table of a join's build side.
//!
//! Rows with the same place in the [`Directory`] form a chain. A row is matched by its 64-bit *fingerprint*: the
//! keys themselves if they fit, or else their hash, in which case the keys are compared afterwards.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::concat;
use seine_types::vector::{Batch, Vector};
use seine_types::{Result, bail};

use super::directory::{Directory, END};
use crate::keys::{KeyColumn, KeyValues, hash_columns, narrow_bits};
use crate::runtime::{KeyedRows, OperatorContext};

/// A dictionary's entries are looked up in place of its rows if it has this many rows for each.
const MIN_ROWS_PER_ENTRY: usize = 2;
/// An atomic update takes several times as long as a plain one, unless both wait for memory.
const MIN_SHARED_DIRECT_ROWS: usize = 1 << 20;
const ROWS_PER_INSERT_TASK: usize = 1 << 16;

pub(crate) struct JoinHashTable {
    /// The build side's rows, flat.
    pub(crate) rows: Batch,
    keys: Vec<KeyColumn>,
    /// The bits of each key, if the fingerprints are the keys themselves.
    packed_bits: Option<Vec<u32>>,
    nulls_match: bool,
    chains: Arc<Chains>,
    /// How many rows are not the last of their chain.
    linked_rows: usize,
}

struct Chains {
    fingerprints: ScalarBuffer<i64>,
    directory: Directory,
    next: Vec<AtomicU32>,
}

/// A batch of probe rows' keys.
pub(crate) struct ProbeKeys {
    keys: Vec<KeyColumn>,
    fingerprints: ScalarBuffer<i64>,
    /// The rows that can match nothing because of a NULL key.
    nulls: Option<NullBuffer>,
    /// If set, the fields above are for a dictionary's entries, and this has each row's entry.
    codes: Option<ScalarBuffer<u32>>,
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

    /// The row that it tries next. It must not have ended.
    pub(super) fn build_row(self) -> u32 {
        self.link - 1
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
        let ProbeKeys { keys, fingerprints, nulls, codes: _ } =
            ProbeKeys::new(&rows.arrays(&shape.positions)?, count, packed_bits.as_deref(), nulls_match)?;
        let directory = Directory::new(&fingerprints, nulls.as_ref(), packed_bits.is_some());
        let next = std::iter::repeat_with(AtomicU32::default).take(count).collect();
        let chains = Arc::new(Chains { fingerprints, directory, next });

        // A row goes to the front of its chain, so a single thread that starts at the end keeps the rows' order.
        let starts = (0..count).step_by(ROWS_PER_INSERT_TASK).rev();
        let ranges = starts.map(|start| start..count.min(start + ROWS_PER_INSERT_TASK)).collect();
        let shared = chains.clone();
        let is_small = chains.directory.is_direct() && count < MIN_SHARED_DIRECT_ROWS;
        let threads = if is_small { 1 } else { threads };
        let is_shared = threads > 1 && count > ROWS_PER_INSERT_TASK;
        let insert = move |rows| Ok(shared.insert(rows, nulls.as_ref(), is_shared));
        let linked_rows = context.parallel_map(ranges, threads, insert)?.into_iter().sum();
        Ok(Self { rows, keys, packed_bits, nulls_match, chains, linked_rows })
    }

    /// The mean length of a chain: about how many rows a probe row meets, if it meets any.
    pub(super) fn fanout(&self) -> usize {
        self.rows.rows / (self.rows.rows - self.linked_rows).max(1)
    }

    /// Whether every row that a cursor meets has the probe row's keys.
    pub(super) fn is_direct(&self) -> bool {
        self.chains.directory.is_direct()
    }

    /// Whether each cursor meets exactly one row, which has the probe row's keys.
    pub(super) fn is_unique(&self) -> bool {
        self.is_direct() && self.linked_rows == 0
    }

    /// Whether rows with equal fingerprints are sure to have equal keys.
    pub(crate) fn is_exact(&self) -> bool {
        self.packed_bits.is_some()
    }

    pub(crate) fn probe_keys(&self, keys: &[ArrayRef], rows: usize) -> Result<ProbeKeys> {
        ProbeKeys::new(keys, rows, self.packed_bits.as_deref(), self.nulls_match)
    }

    /// Like [`JoinHashTable::probe_keys`], but hashes and looks up each entry of a dictionary only once.
    pub(super) fn probe_keys_at(&self, batch: &Batch, positions: &[usize]) -> Result<ProbeKeys> {
        if let &[position] = positions
            && let Vector::Dictionary(dictionary) = &batch.columns[position]
            && dictionary.values.len() * MIN_ROWS_PER_ENTRY <= batch.rows
            && dictionary.codes.null_count() == 0
        {
            let entries =
                self.probe_keys(std::slice::from_ref(&dictionary.values), dictionary.values.len())?;
            return Ok(ProbeKeys { codes: Some(dictionary.codes.values().clone()), ..entries });
        }
        self.probe_keys(&batch.arrays(positions)?, batch.rows)
    }

    /// A cursor for each probe row that may have a match, in order.
    pub(crate) fn look_up(&self, probe: &ProbeKeys) -> Vec<Cursor> {
        let mut links = vec![END; probe.fingerprints.len()];
        self.chains.directory.look_up(&probe.fingerprints, |row, link| links[row as usize] = link);
        if let Some(nulls) = &probe.nulls {
            (!nulls.inner()).set_indices().for_each(|row| links[row] = END);
        }
        match &probe.codes {
            Some(codes) => cursors(codes.iter().map(|&code| links[code as usize])),
            None => cursors(links.into_iter()),
        }
    }

    /// The next build row with the probe row's fingerprint.
    #[inline]
    pub(crate) fn advance(&self, probe: &ProbeKeys, cursor: &mut Cursor) -> Option<u32> {
        let chains = &*self.chains;
        let is_direct = chains.directory.is_direct();
        while cursor.link != END {
            let row = cursor.link - 1;
            cursor.link = chains.next[row as usize].load(Relaxed);
            if is_direct || chains.fingerprints[row as usize] == probe.fingerprint(cursor.probe_row) {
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
        if self.is_exact() {
            return None;
        }
        let entries_of =
            |codes: &ScalarBuffer<u32>| Vec::from_iter(probe_rows.iter().map(|&row| codes[row as usize]));
        let entries = probe.codes.as_ref().map(entries_of);
        let probe_rows = entries.as_deref().unwrap_or(probe_rows);
        let columns = probe.keys.iter().zip(&self.keys);
        columns.map(|(probe, build)| probe.equal_at(probe_rows, build, build_rows)).reduce(|a, b| &a & &b)
    }
}

/// A branchless filter: writes every row, and advances only past those that have a chain.
fn cursors(links: impl ExactSizeIterator<Item = u32>) -> Vec<Cursor> {
    let mut cursors = vec![Cursor::default(); links.len()];
    let mut found = 0;
    for (link, probe_row) in links.zip(0..) {
        cursors[found] = Cursor { probe_row, link };
        found += usize::from(link != END);
    }
    cursors.truncate(found);
    cursors
}

impl ProbeKeys {
    #[inline]
    fn fingerprint(&self, row: u32) -> i64 {
        self.fingerprints[self.codes.as_ref().map_or(row, |codes| codes[row as usize]) as usize]
    }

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
        Ok(Self { keys, fingerprints, nulls, codes: None })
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

impl Chains {
    /// Tells how many of the rows went in front of another.
    fn insert(&self, rows: Range<usize>, nulls: Option<&NullBuffer>, is_shared: bool) -> usize {
        let mut linked_rows = 0;
        for row in rows.rev().filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row))) {
            let old_head = self.directory.push(self.fingerprints[row], row as u32 + 1, is_shared);
            self.next[row].store(old_head, Relaxed);
            linked_rows += usize::from(old_head != END);
        }
        linked_rows
    }
}
