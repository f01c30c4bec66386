//! Finds the order of rows by sorting integers.
//!
//! The first bits of each row's keys are packed into one integer, above the row's number, in such a way that the
//! integers order as the rows do (*normalized keys*). A number takes only the bits that its range needs, and a
//! string skips the bytes that all strings share. Rows that tie in those bits are then sorted by the next bits, as
//! in a most-significant-digit radix sort. The row's number decides last, so the sort is stable.

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::compute::SortOptions;
use rayon::slice::ParallelSliceMut;
use seine_types::{Cancel, Result};

use crate::keys::{KeyColumn, KeyValues};

/// How many bits of the keys one pass takes. The rest of a `u128` is the row's number.
const PREFIX_BITS: u32 = u128::BITS - u32::BITS;
/// Fewer rows than this are compared directly, which costs less than packing their keys.
const MIN_PACKED_ROWS: usize = 24;
const MIN_PARALLEL_ROWS: usize = 1 << 16;

/// The positions of the rows, in order.
pub(crate) fn sorted_rows(
    keys: &[(ArrayRef, SortOptions)],
    rows: usize,
    is_parallel: bool,
    cancel: &Cancel,
) -> Result<Vec<u32>> {
    let keys = keys
        .iter()
        .map(|(array, options)| Ok(SortedKey { column: KeyColumn::new(array)?, options: *options }));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let mut order = Vec::from_iter(0..rows as u32);
    let mut unsorted = vec![(0..rows, Progress::default())];
    while let Some((range, progress)) = unsorted.pop() {
        cancel.check()?;
        let rows = &mut order[range.clone()];
        if rows.len() < MIN_PACKED_ROWS {
            rows.sort_by(|&a, &b| compare(&keys[progress.key.min(keys.len())..], a as usize, b as usize));
            continue;
        }
        let mut prefixes = Prefixes { values: vec![0; rows.len()], bits: 0 };
        let next = prefixes.fill(&keys, rows, progress);
        prefixes.sort(rows, is_parallel && rows.len() >= MIN_PARALLEL_ROWS, next.is_some());
        if let Some(next) = next {
            let mut start = range.start;
            for ties in prefixes.values.chunk_by(|a, b| a >> u32::BITS == b >> u32::BITS) {
                if ties.len() > 1 {
                    unsorted.push((start..start + ties.len(), next));
                }
                start += ties.len();
            }
        }
    }
    Ok(order)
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

fn compare(keys: &[SortedKey], a: usize, b: usize) -> std::cmp::Ordering {
    let compare_key = |SortedKey { column, options }: &SortedKey| {
        if column.is_null(a) || column.is_null(b) {
            let nulls_last = column.is_null(a).cmp(&column.is_null(b));
            return if options.nulls_first { nulls_last.reverse() } else { nulls_last };
        }
        let ascending = match &column.values {
            KeyValues::Narrow(values) => values[a].cmp(&values[b]),
            KeyValues::Wide(values) => values[a].cmp(&values[b]),
            KeyValues::Bytes(values) => values.value(a).cmp(values.value(b)),
        };
        if options.descending { ascending.reverse() } else { ascending }
    };
    keys.iter().map(compare_key).find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
}

/// The first bits of some rows' keys.
struct Prefixes {
    values: Vec<u128>,
    bits: u32,
}

impl Prefixes {
    /// Packs as much as fits. Tells how far rows with the same prefix are equal, unless that is entirely.
    fn fill(&mut self, keys: &[SortedKey], rows: &[u32], from: Progress) -> Option<Progress> {
        let mut skipped_bytes = from.bytes;
        for (position, key) in keys.iter().enumerate().skip(from.key) {
            let unfinished = Progress { key: position, bytes: skipped_bytes };
            if self.bits + u8::BITS * 2 > PREFIX_BITS {
                return Some(unfinished);
            }
            if key.column.nulls.is_some() {
                let nulls_last = !key.options.nulls_first;
                self.push(rows, 1, |row| u128::from(key.column.is_null(row) == nulls_last));
            }
            let is_whole = match &key.column.values {
                KeyValues::Narrow(values) => self.push_numbers(key, rows, |row| values[row].into()),
                KeyValues::Wide(values) => self.push_numbers(key, rows, |row| values[row]),
                KeyValues::Bytes(strings) => match self.push_strings(key, strings, rows, skipped_bytes) {
                    Some(bytes) => return Some(Progress { key: position, bytes }),
                    None => true,
                },
            };
            if !is_whole {
                // The ties have a narrower range, so the next pass gets further.
                return Some(unfinished);
            }
            skipped_bytes = 0;
        }
        None
    }

    fn push(&mut self, rows: &[u32], bits: u32, field: impl Fn(usize) -> u128) {
        self.values
            .iter_mut()
            .zip(rows)
            .for_each(|(value, &row)| *value = *value << bits | field(row as usize));
        self.bits += bits;
    }

    /// Like `push`, in the key's direction, and with 0 for NULL.
    fn push_value(&mut self, key: &SortedKey, rows: &[u32], bits: u32, field: impl Fn(usize) -> u128) {
        let flip = if key.options.descending { (1 << bits) - 1 } else { 0 };
        match &key.column.nulls {
            None => self.push(rows, bits, |row| field(row) ^ flip),
            Some(nulls) => {
                self.push(rows, bits, |row| if nulls.is_null(row) { 0 } else { field(row) ^ flip })
            }
        }
    }

    /// Tells whether all their bits fitted.
    fn push_numbers(&mut self, key: &SortedKey, rows: &[u32], number: impl Fn(usize) -> i128) -> bool {
        let numbers =
            rows.iter().map(|&row| row as usize).filter(|&row| !key.column.is_null(row)).map(&number);
        let (least, greatest) =
            numbers.fold((i128::MAX, i128::MIN), |(least, greatest), n| (least.min(n), greatest.max(n)));
        if least >= greatest {
            return true;
        }
        let needed = u128::BITS - greatest.abs_diff(least).leading_zeros();
        let dropped = needed.saturating_sub(PREFIX_BITS - self.bits);
        self.push_value(key, rows, needed - dropped, |row| {
            number(row).wrapping_sub(least) as u128 >> dropped
        });
        dropped == 0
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
        const LENGTH_BITS: u32 = 4;
        let rest = |row: usize| strings.value(row).get(skipped..).unwrap_or_default();
        let mut valid = rows.iter().map(|&row| row as usize).filter(|&row| strings.is_valid(row)).map(rest);
        let first = valid.next()?;
        let mut shared = first.len();
        let mut longest = first.len();
        for string in valid {
            shared = first[..shared].iter().zip(string).take_while(|(a, b)| a == b).count();
            longest = longest.max(string.len());
        }
        let bytes = (longest - shared).min(((PREFIX_BITS - self.bits - LENGTH_BITS) / u8::BITS) as usize);
        if bytes > 0 {
            self.push_value(key, rows, bytes as u32 * u8::BITS + LENGTH_BITS, |row| {
                let string = &rest(row)[shared..];
                let length = string.len().min(bytes);
                let mut padded = [0; 16];
                padded[..length].copy_from_slice(&string[..length]);
                u128::from_be_bytes(padded) >> ((16 - bytes) * 8) << LENGTH_BITS | length as u128
            });
        }
        (shared + bytes < longest).then_some(skipped + shared + bytes)
    }

    /// Sorts the rows. If `keeps_values`, each value is afterwards a prefix above a row's number, in order.
    fn sort(&mut self, rows: &mut [u32], is_parallel: bool, keeps_values: bool) {
        fn sort_integers<T: Ord + Send>(values: &mut [T], is_parallel: bool) {
            if is_parallel { values.par_sort_unstable() } else { values.sort_unstable() }
        }
        let row_bits = u32::BITS - rows.iter().fold(0, |all, row| all | row).leading_zeros();
        if !keeps_values && self.bits + row_bits <= u64::BITS {
            let values = std::mem::take(&mut self.values).into_iter().zip(&*rows);
            let mut narrow: Vec<_> =
                values.map(|(prefix, &row)| (prefix as u64) << row_bits | u64::from(row)).collect();
            sort_integers(&mut narrow, is_parallel);
            rows.iter_mut()
                .zip(narrow)
                .for_each(|(row, value)| *row = (value & ((1 << row_bits) - 1)) as u32);
            return;
        }
        self.values
            .iter_mut()
            .zip(&*rows)
            .for_each(|(value, &row)| *value = *value << u32::BITS | u128::from(row));
        sort_integers(&mut self.values, is_parallel);
        rows.iter_mut().zip(&self.values).for_each(|(row, &value)| *row = value as u32);
    }
}
