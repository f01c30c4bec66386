//! Radix sort of 64-bit integers.
//!
//! A large input is first divided by its most significant digit, into buckets that fit in the cache and that threads
//! can sort by themselves. A bucket is sorted by its next few digits, least significant first. Those tell nearly all
//! its values apart, and the few that tie are sorted in the same way.

use std::ops::Range;

use rayon::prelude::*;
use seine_types::{Cancel, Result};

/// Fewer values than this are sorted faster by comparing them.
const MIN_RADIX_VALUES: usize = 512;
const MAX_CACHED_VALUES: usize = 1 << 16;
/// A bucket is meant to have about two to the power of this many values.
const BUCKET_SIZE_BITS: u32 = 13;
const MAX_DIGIT_BITS: u32 = 11;
const MAX_DIGITS: u32 = 3;

pub(super) struct RadixSort<'a> {
    /// Values that are equal from this bit upwards are in order already.
    pub(super) lowest_bit: u32,
    pub(super) is_parallel: bool,
    pub(super) cancel: &'a Cancel,
}

impl RadixSort<'_> {
    pub(super) fn sort(&self, values: &mut [u64]) -> Result<()> {
        if values.len() < MIN_RADIX_VALUES || values.is_sorted() {
            values.sort_unstable();
            return Ok(());
        }
        self.sort_with(values, &mut vec![0; values.len()])
    }

    fn sort_with(&self, values: &mut [u64], scratch: &mut [u64]) -> Result<()> {
        if values.len() < MIN_RADIX_VALUES {
            values.sort_unstable();
            return Ok(());
        }
        self.cancel.check()?;
        if values.is_sorted() {
            return Ok(());
        }
        let varying = values.iter().fold(0, |varying, value| varying | (value ^ values[0]));
        let bits = self.lowest_bit..u64::BITS - varying.leading_zeros();
        if values.len() > MAX_CACHED_VALUES && bits.end - bits.start > MAX_DIGIT_BITS {
            self.sort_by_buckets(values, scratch, bits.end)
        } else {
            self.sort_by_digits(values, scratch, bits)
        }
    }

    fn sort_by_buckets(&self, values: &mut [u64], scratch: &mut [u64], end_bit: u32) -> Result<()> {
        let digit_bits = (values.len().ilog2() - BUCKET_SIZE_BITS).min(MAX_DIGIT_BITS);
        let ends = counting_sort(values, scratch, end_bit - digit_bits..end_bit);
        let mut buckets = Vec::new();
        let mut rest = (values, scratch);
        let mut start = 0;
        for &end in &ends[..1 << digit_bits] {
            let (target, later_targets) = rest.0.split_at_mut((end - start) as usize);
            let (bucket, later_buckets) = rest.1.split_at_mut(target.len());
            buckets.push((target, bucket));
            rest = (later_targets, later_buckets);
            start = end;
        }
        let sort_bucket = |(target, bucket): (&mut [u64], &mut [u64])| {
            target.copy_from_slice(bucket);
            self.sort_with(target, bucket)
        };
        if self.is_parallel {
            buckets.into_par_iter().try_for_each(sort_bucket)
        } else {
            buckets.into_iter().try_for_each(sort_bucket)
        }
    }

    fn sort_by_digits(&self, values: &mut [u64], scratch: &mut [u64], bits: Range<u32>) -> Result<()> {
        let most_digit_bits = (values.len().ilog2() - 1).min(MAX_DIGIT_BITS);
        let sorted_bits = (bits.end - bits.start).min(MAX_DIGITS * most_digit_bits);
        let digits = sorted_bits.div_ceil(most_digit_bits);
        let first_bit = bits.end - sorted_bits;
        for digit in 0..digits {
            let [start, end] = [digit, digit + 1].map(|digit| first_bit + sorted_bits * digit / digits);
            if digit % 2 == 0 {
                counting_sort(values, scratch, start..end);
            } else {
                counting_sort(scratch, values, start..end);
            }
        }
        if digits % 2 == 1 {
            values.copy_from_slice(scratch);
        }
        if first_bit > bits.start {
            for ties in values.chunk_by_mut(|a, b| (a ^ b) >> first_bit == 0).filter(|ties| ties.len() > 1) {
                self.sort_with(ties, &mut scratch[..ties.len()])?;
            }
        }
        Ok(())
    }
}

/// Copies values in the order of some of their bits, and otherwise as they were. Tells where each digit's values end.
fn counting_sort(from: &[u64], to: &mut [u64], bits: Range<u32>) -> [u32; 1 << MAX_DIGIT_BITS] {
    let mut places = [0; 1 << MAX_DIGIT_BITS];
    let mask = ((1 << (bits.end - bits.start)) - 1) % places.len();
    let digit = |value: u64| (value >> bits.start) as usize & mask;
    from.iter().for_each(|&value| places[digit(value)] += 1);
    let mut total = 0;
    for place in &mut places[..=mask] {
        total += std::mem::replace(place, total);
    }
    for &value in from {
        let place = &mut places[digit(value)];
        to[*place as usize] = value;
        *place += 1;
    }
    places
}
