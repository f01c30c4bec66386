//! The functions that exist only over windows and need a whole partition: relative ranks, and other rows' values.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int32Array, UInt32Array};
use arrow::datatypes::Int32Type;
use seine_functions::aggregates::WindowKind;
use seine_types::vector::Vector;
use seine_types::{Result, bail};

use super::chunk::{Chunk, concatenated};
use super::frame::Frames;

/// One call, for some of a chunk's rows.
pub(super) struct Slice<'a> {
    pub(super) chunk: &'a Chunk,
    pub(super) rows: Range<usize>,
    /// Positions of the chunk's columns.
    pub(super) arguments: &'a [usize],
}

/// For each partition, its first row that has a number of buckets, and that number.
pub(super) type BucketCounts = OnceLock<Result<Vec<Option<(usize, i32)>>>>;

impl Slice<'_> {
    pub(super) fn relative_rank(&self, kind: WindowKind) -> Result<Vector> {
        let ranks = self.chunk.by_peers(self.rows.clone(), |partition, peers| {
            Ok(match kind {
                WindowKind::CumeDist => (peers.rows.end - partition.start) as f64 / partition.len() as f64,
                _ => (peers.rows.start - partition.start) as f64 / (partition.len() - 1).max(1) as f64,
            })
        })?;
        Ok(Vector::Flat(Arc::new(Float64Array::from(ranks))))
    }

    /// The first row of a partition that has a number of buckets decides. Larger buckets come first.
    pub(super) fn ntile(&self, counts: &BucketCounts) -> Result<Vector> {
        let counts = counts.get_or_init(|| self.bucket_counts()).as_ref().map_err(Clone::clone)?;
        let mut buckets = Vec::with_capacity(self.rows.len());
        for partition in self.chunk.partitions_in(self.rows.clone()) {
            let (first, count) = counts[partition.number].unwrap_or((partition.whole.end, 1));
            let count @ 1.. = count.max(0) as usize else {
                bail!(INVALID_ARGUMENT_FOR_NTILE, "argument of ntile must be greater than zero");
            };
            let size = partition.whole.len() / count;
            let larger = partition.whole.len() % count;
            let mut row = first.clamp(partition.rows.start, partition.rows.end);
            buckets.resize(row - self.rows.start, 0);
            while row < partition.rows.end {
                let bucket = match (row - first).checked_sub(larger * (size + 1)) {
                    None => (row - first) / (size + 1),
                    Some(past_larger) => larger + past_larger / size,
                };
                row = (first + (bucket + 1) * size + larger.min(bucket + 1)).min(partition.rows.end);
                buckets.resize(row - self.rows.start, bucket as i32 + 1);
            }
        }
        let nulls = buckets.contains(&0).then(|| buckets.iter().map(|&bucket| bucket > 0).collect());
        Ok(Vector::Flat(Arc::new(Int32Array::new(buckets.into(), nulls))))
    }

    fn bucket_counts(&self) -> Result<Vec<Option<(usize, i32)>>> {
        let mut found = vec![None; self.chunk.partitions.len()];
        for piece in self.chunk.pieces_in(0..self.chunk.rows()) {
            let counts = self.chunk.column(self.arguments[0], piece.rows.clone())?;
            let counts = counts.as_primitive::<Int32Type>();
            for mut partition in self.chunk.partitions_in(piece.rows.clone()) {
                let first = partition.rows.find(|row| counts.is_valid(row - piece.rows.start));
                found[partition.number] = first.map(|row| (row, counts.value(row - piece.rows.start)));
            }
            // A chunk of several pieces has one partition.
            if found[0].is_some() {
                break;
            }
        }
        Ok(found)
    }

    /// `lag` and `lead`.
    pub(super) fn shifted(&self, direction: i64) -> Result<Vector> {
        let counts = self.counts()?;
        let mut sources = Vec::with_capacity(self.rows.len());
        for partition in self.chunk.partitions_in(self.rows.clone()) {
            sources.extend(partition.rows.map(|row| {
                let steps = direction * count_at(counts.as_ref(), row - self.rows.start)?;
                Some(row.wrapping_add_signed(steps as isize))
                    .filter(|source| partition.whole.contains(source))
            }));
        }
        let (values, places) = self.chunk.gather(self.arguments[0], &sources)?;
        let Some(&defaults) = self.arguments.get(2) else { return Ok(Vector::dictionary(values, places)) };
        let place = |(row, place): (usize, Option<u32>)| {
            place.or_else(|| count_at(counts.as_ref(), row).map(|_| (values.len() + row) as u32))
        };
        let places: UInt32Array = places.iter().enumerate().map(place).collect();
        let defaults = self.chunk.column(defaults, self.rows.clone())?;
        Ok(Vector::dictionary(concatenated(&[values, defaults])?, places))
    }

    /// `first_value`, `last_value` and `nth_value`.
    pub(super) fn frame_value(&self, kind: WindowKind, parts: &[Frames]) -> Result<Vector> {
        let counts = self.counts()?;
        let mut sources = Vec::with_capacity(self.rows.len());
        for row in 0..self.rows.len() {
            let mut frame = parts.iter().flat_map(|frames| frames[row].clone());
            sources.push(match (kind, count_at(counts.as_ref(), row)) {
                (WindowKind::LastValue, _) => frame.next_back(),
                (_, Some(..=0)) => {
                    bail!(INVALID_ARGUMENT_FOR_NTH_VALUE, "argument of nth_value must be greater than zero")
                }
                (_, nth) => nth.and_then(|nth| frame.nth(nth as usize - 1)),
            });
        }
        let (values, places) = self.chunk.gather(self.arguments[0], &sources)?;
        Ok(Vector::dictionary(values, places))
    }

    /// The second argument, if there is one.
    fn counts(&self) -> Result<Option<Int32Array>> {
        let column = |&position| self.chunk.column(position, self.rows.clone());
        let counts: Option<ArrayRef> = self.arguments.get(1).map(column).transpose()?;
        Ok(counts.map(|counts| counts.as_primitive().clone()))
    }
}

/// A count that is left out is 1.
#[inline]
fn count_at(counts: Option<&Int32Array>, row: usize) -> Option<i64> {
    let Some(counts) = counts else { return Some(1) };
    counts.is_valid(row).then(|| counts.value(row).into())
}
