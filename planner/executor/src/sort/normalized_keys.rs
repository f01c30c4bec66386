//! Finds the order of rows by sorting integers.
//!
//! The first bits of each row's keys are packed into one integer, above the row's number, in such a way that the
//! integers order as the rows do (*normalized keys*). A number takes only the bits that its range needs. A string
//! is replaced by its rank if there are few distinct ones, and otherwise skips the bytes that all strings share. Rows
//! that tie in those bits are then sorted by the next bits. The row's number decides last, so the sort is stable.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, BinaryViewArray, RecordBatch};
use arrow::compute::SortOptions;
use foldhash::HashMap;
use seine_types::{Cancel, Result};

use super::SortColumn;
use super::radix::RadixSort;
use crate::keys::{KeyColumn, KeyValues};

/// Fewer rows than this are compared directly, which costs less than packing their keys.
const MIN_PACKED_ROWS: usize = 12;
/// A key is left to the next pass unless there is this much room for it.
const MIN_KEY_BITS: u32 = 14;
/// Strings are ranked if there are this many rows for each distinct one, and not too many of those.
const MIN_ROWS_PER_RANK: usize = 16;
const MAX_RANKS: usize = 1 << 12;

/// The positions of the rows, in order.
pub(crate) fn sorted_rows(
    keys: &[(ArrayRef, SortOptions)],
    rows: usize,
    is_parallel: bool,
    cancel: &Cancel,
) -> Result<Vec<u32>> {
    SortKeys::of_arrays(keys.iter().map(|(array, options)| (array, *options)), rows)?
        .sorted_rows(is_parallel, cancel)
}

/// The key columns of some rows.
pub(super) struct SortKeys {
    keys: Vec<SortedKey>,
    rows: usize,
}

struct SortedKey {
    column: KeyColumn,
    options: SortOptions,
}

/// How far some rows are known to be equal.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// In all the keys before this one,
    key: usize,
    /// and, if it is a string, in this many of its bytes.
    bytes: usize,
}

impl SortKeys {
    pub(super) fn new(rows: &RecordBatch, order: &[SortColumn]) -> Result<Self> {
        Self::of_arrays(order.iter().map(|key| (rows.column(key.position), key.options)), rows.num_rows())
    }

    fn of_arrays<'a>(keys: impl Iterator<Item = (&'a ArrayRef, SortOptions)>, rows: usize) -> Result<Self> {
        let keys = keys.map(|(array, options)| Ok(SortedKey { column: KeyColumn::new(array)?, options }));
        Ok(Self { keys: keys.collect::<Result<_>>()?, rows })
    }

    pub(super) fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        compare(&self.keys, row, &other.keys, other_row)
    }

    /// The positions of the rows, in order.
    pub(super) fn sorted_rows(&self, is_parallel: bool, cancel: &Cancel) -> Result<Vec<u32>> {
        let compare_rows = |rows: &mut [u32], from: Progress| {
            let keys = &self.keys[from.key..];
            rows.sort_by(|&a, &b| compare(keys, a as usize, keys, b as usize));
        };
        let mut order = Vec::from_iter(0..self.rows as u32);
        if self.rows < MIN_PACKED_ROWS {
            compare_rows(&mut order, Progress::default());
            return Ok(order);
        }
        // Each range's rows are in ascending order, as the sort is stable.
        let mut unsorted = vec![(0..self.rows, Progress::default())];
        while let Some((range, progress)) = unsorted.pop() {
            let rows = &mut order[range.clone()];
            let row_bits = u32::BITS - rows[rows.len() - 1].leading_zeros();
            let mut prefixes = Prefixes { values: vec![0; rows.len()], free_bits: u64::BITS - row_bits };
            let next = prefixes.fill(&self.keys, rows, progress, cancel)?;
            let mut values = prefixes.values;
            values
                .iter_mut()
                .zip(&*rows)
                .for_each(|(value, &row)| *value = *value << row_bits | u64::from(row));
            RadixSort { lowest_bit: row_bits, is_parallel, cancel }.sort(&mut values)?;
            rows.iter_mut()
                .zip(&values)
                .for_each(|(row, value)| *row = (value & ((1 << row_bits) - 1)) as u32);

            let Some(next) = next else { continue };
            let mut start = range.start;
            for ties in values.chunk_by(|a, b| (a ^ b) >> row_bits == 0) {
                let tied = start..start + ties.len();
                start = tied.end;
                if tied.len() >= MIN_PACKED_ROWS {
                    unsorted.push((tied, next));
                } else if tied.len() > 1 {
                    cancel.check()?;
                    compare_rows(&mut order[tied], next);
                }
            }
        }
        Ok(order)
    }
}

fn compare(keys: &[SortedKey], a: usize, other_keys: &[SortedKey], b: usize) -> Ordering {
    let compare_key = |(SortedKey { column, options }, other): (&SortedKey, &SortedKey)| {
        let other = &other.column;
        if column.is_null(a) || other.is_null(b) {
            let nulls_last = column.is_null(a).cmp(&other.is_null(b));
            return if options.nulls_first { nulls_last.reverse() } else { nulls_last };
        }
        let ascending = match (&column.values, &other.values) {
            (KeyValues::Narrow(left), KeyValues::Narrow(right)) => left[a].cmp(&right[b]),
            (KeyValues::Wide(left), KeyValues::Wide(right)) => left[a].cmp(&right[b]),
            (KeyValues::Bytes(left), KeyValues::Bytes(right)) => left.value(a).cmp(right.value(b)),
            _ => unreachable!("a key has one layout"),
        };
        if options.descending { ascending.reverse() } else { ascending }
    };
    keys.iter().zip(other_keys).map(compare_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// The first bits of some rows' keys.
struct Prefixes {
    values: Vec<u64>,
    free_bits: u32,
}

impl Prefixes {
    /// Packs as much as fits. Tells how far rows with the same prefix are equal, unless that is entirely.
    fn fill(
        &mut self,
        keys: &[SortedKey],
        rows: &[u32],
        from: Progress,
        cancel: &Cancel,
    ) -> Result<Option<Progress>> {
        let mut skipped_bytes = from.bytes;
        for (position, key) in keys.iter().enumerate().skip(from.key) {
            cancel.check()?;
            let unfinished = Progress { key: position, bytes: skipped_bytes };
            if self.free_bits < MIN_KEY_BITS {
                return Ok(Some(unfinished));
            }
            if key.column.nulls.is_some() {
                let nulls_last = !key.options.nulls_first;
                self.push(rows, 1, |_, row| u64::from(key.column.is_null(row) == nulls_last));
            }
            let is_whole = match &key.column.values {
                KeyValues::Narrow(values) => {
                    self.push_numbers(key, rows, values, |number, least| number.abs_diff(least).into())
                }
                KeyValues::Wide(values) => self.push_numbers(key, rows, values, i128::abs_diff),
                KeyValues::Bytes(strings) if self.push_ranks(key, strings, rows) => true,
                KeyValues::Bytes(strings) => match self.push_strings(key, strings, rows, skipped_bytes) {
                    Some(bytes) => return Ok(Some(Progress { key: position, bytes })),
                    None => true,
                },
            };
            if !is_whole {
                // The ties have a narrower range, so the next pass gets further.
                return Ok(Some(unfinished));
            }
            skipped_bytes = 0;
        }
        Ok(None)
    }

    /// `field` is given a place in `rows`, and the row there.
    fn push(&mut self, rows: &[u32], bits: u32, field: impl Fn(usize, usize) -> u64) {
        for (place, (value, &row)) in self.values.iter_mut().zip(rows).enumerate() {
            *value = *value << bits | field(place, row as usize);
        }
        self.free_bits -= bits;
    }

    /// Like `push`, in the key's direction, and with 0 for NULL.
    fn push_value(&mut self, key: &SortedKey, rows: &[u32], bits: u32, field: impl Fn(usize, usize) -> u64) {
        let flip = if key.options.descending { (1 << bits) - 1 } else { 0 };
        match &key.column.nulls {
            None => self.push(rows, bits, |place, row| field(place, row) ^ flip),
            Some(nulls) => self
                .push(rows, bits, |place, row| if nulls.is_null(row) { 0 } else { field(place, row) ^ flip }),
        }
    }

    /// Tells whether all their bits fitted.
    fn push_numbers<T: Copy + Ord>(
        &mut self,
        key: &SortedKey,
        rows: &[u32],
        numbers: &[T],
        distance: impl Fn(T, T) -> u128,
    ) -> bool {
        let valid = rows.iter().map(|&row| row as usize).filter(|&row| !key.column.is_null(row));
        let range = valid.map(|row| (numbers[row], numbers[row])).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let Some((least, greatest)) = range.filter(|(least, greatest)| least < greatest) else { return true };
        let needed = u128::BITS - distance(greatest, least).leading_zeros();
        let dropped = needed.saturating_sub(self.free_bits);
        if dropped == 0 {
            self.push_value(key, rows, needed, |_, row| distance(numbers[row], least) as u64);
        } else {
            self.push_value(key, rows, needed - dropped, |_, row| {
                (distance(numbers[row], least) >> dropped) as u64
            });
        }
        dropped == 0
    }

    /// Packs each string's rank among the distinct ones, unless they are many.
    fn push_ranks(&mut self, key: &SortedKey, strings: &BinaryViewArray, rows: &[u32]) -> bool {
        let most_ranks = (rows.len() / MIN_ROWS_PER_RANK).min(MAX_RANKS);
        let mut ids: HashMap<&[u8], u16> = HashMap::default();
        let mut id_at = Vec::with_capacity(rows.len());
        let mut previous = None;
        for &row in rows {
            let view = strings.views()[row as usize];
            let id = match previous {
                Some((previous_view, id)) if previous_view == view => id,
                _ => {
                    let new_id = ids.len() as u16;
                    *ids.entry(strings.value(row as usize)).or_insert(new_id)
                }
            };
            if ids.len() > most_ranks {
                return false;
            }
            id_at.push(id);
            previous = Some((view, id));
        }
        let mut distinct = Vec::from_iter(ids);
        distinct.sort_unstable();
        let mut ranks = vec![0; distinct.len()];
        distinct.iter().zip(0..).for_each(|((_, id), rank)| ranks[usize::from(*id)] = rank);
        let bits = ranks.len().next_power_of_two().ilog2();
        self.push_value(key, rows, bits, |place, _| ranks[usize::from(id_at[place])]);
        true
    }

    /// Packs some bytes, padded with zeros, and then how many of them the string has. Tells how many bytes of
    /// each string are then done with, unless that is all of them.
    fn push_strings(
        &mut self,
        key: &SortedKey,
        strings: &BinaryViewArray,
        rows: &[u32],
        skipped: usize,
    ) -> Option<usize> {
        const LENGTH_BITS: u32 = 3;
        let rest = |row: usize| strings.value(row).get(skipped..).unwrap_or_default();
        let mut valid = rows.iter().map(|&row| row as usize).filter(|&row| strings.is_valid(row)).map(rest);
        let first = valid.next()?;
        let mut shared = first.len();
        let mut longest = first.len();
        for string in valid {
            shared = first[..shared].iter().zip(string).take_while(|(a, b)| a == b).count();
            longest = longest.max(string.len());
        }
        let bytes = (longest - shared).min(((self.free_bits - LENGTH_BITS) / u8::BITS) as usize);
        if bytes > 0 {
            self.push_value(key, rows, bytes as u32 * u8::BITS + LENGTH_BITS, |_, row| {
                let string = &rest(row)[shared..];
                let first_bytes = match string.first_chunk() {
                    Some(&word) => u64::from_be_bytes(word),
                    None => string.iter().rev().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
                };
                first_bytes >> ((8 - bytes) * 8) << LENGTH_BITS | string.len().min(bytes) as u64
            });
        }
        (shared + bytes < longest).then_some(skipped + shared + bytes)
    }
}
