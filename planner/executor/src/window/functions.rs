//! The functions that exist only over windows: ranks, and the values of other rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int32Array, Int64Array, UInt64Array};
use arrow::compute::{concat, take};
use arrow::datatypes::Int32Type;
use seine_functions::aggregates::WindowKind;
use seine_types::{Result, bail};

use super::Chunk;
use super::frame::Framing;

pub(super) fn compute(
    kind: WindowKind,
    chunk: &Chunk<'_>,
    arguments: &[ArrayRef],
    framing: &Framing,
) -> Result<ArrayRef> {
    Ok(match kind {
        WindowKind::RowNumber => {
            let numbers = chunk.partitions.iter().flat_map(|partition| 1..=partition.len() as i64);
            Arc::new(Int64Array::from(Vec::from_iter(numbers)))
        }
        WindowKind::Rank => Arc::new(Int64Array::from(by_peers(chunk, |place| place.before as i64 + 1)?)),
        WindowKind::DenseRank => {
            Arc::new(Int64Array::from(by_peers(chunk, |place| place.number as i64 + 1)?))
        }
        WindowKind::PercentRank => Arc::new(Float64Array::from(by_peers(chunk, |place| {
            place.before as f64 / (place.total - 1).max(1) as f64
        })?)),
        WindowKind::CumeDist => Arc::new(Float64Array::from(by_peers(chunk, |place| {
            (place.before + place.peers) as f64 / place.total as f64
        })?)),
        WindowKind::Ntile => ntile(chunk, arguments[0].as_primitive())?,
        WindowKind::Lag => shifted(chunk, arguments, -1)?,
        WindowKind::Lead => shifted(chunk, arguments, 1)?,
        WindowKind::FirstValue | WindowKind::LastValue | WindowKind::NthValue => {
            let mut sources = Vec::with_capacity(chunk.len());
            for (row, frame) in framing.frames(chunk)?.enumerate() {
                let source = match (kind, count_at(arguments, row)) {
                    (WindowKind::LastValue, _) => frame.into_iter().flatten().next_back(),
                    (_, Some(..=0)) => bail!(
                        INVALID_ARGUMENT_FOR_NTH_VALUE,
                        "argument of nth_value must be greater than zero"
                    ),
                    (_, nth) => nth.and_then(|nth| frame.into_iter().flatten().nth(nth as usize - 1)),
                };
                sources.push(source.map(|row| row as u64));
            }
            take(&arguments[0], &UInt64Array::from(sources), None)?
        }
    })
}

/// Where a run of peers is in its partition.
struct Place {
    number: usize,
    before: usize,
    peers: usize,
    total: usize,
}

fn by_peers<T: Clone>(chunk: &Chunk<'_>, rank: fn(Place) -> T) -> Result<Vec<T>> {
    let mut ranks = Vec::with_capacity(chunk.len());
    for (partition, all_peers) in chunk.with_peers()? {
        for (number, peers) in all_peers.iter().enumerate() {
            let place = Place {
                number,
                before: peers.start - partition.start,
                peers: peers.len(),
                total: partition.len(),
            };
            ranks.resize(peers.end, rank(place));
        }
    }
    Ok(ranks)
}

/// The second argument, which is 1 if left out.
fn count_at(arguments: &[ArrayRef], row: usize) -> Option<i64> {
    let Some(counts) = arguments.get(1) else { return Some(1) };
    counts.is_valid(row).then(|| counts.as_primitive::<Int32Type>().value(row).into())
}

/// The first row of a partition that has a number of buckets decides. Larger buckets come first.
fn ntile(chunk: &Chunk<'_>, counts: &Int32Array) -> Result<ArrayRef> {
    let mut buckets = Vec::with_capacity(chunk.len());
    for partition @ Range { start, end } in chunk.partitions.iter().cloned() {
        let first = (start..end).find(|&row| counts.is_valid(row)).unwrap_or(end);
        buckets.resize(first, None);
        if first == end {
            continue;
        }
        let count @ 1.. = counts.value(first).max(0) as usize else {
            bail!(INVALID_ARGUMENT_FOR_NTILE, "argument of ntile must be greater than zero");
        };
        let (size, larger) = (partition.len() / count, partition.len() % count);
        let numbers = (0..count).flat_map(|bucket| {
            std::iter::repeat_n(Some(bucket as i32 + 1), size + usize::from(bucket < larger))
        });
        buckets.extend(numbers.take(end - first));
    }
    Ok(Arc::new(Int32Array::from(buckets)))
}

fn shifted(chunk: &Chunk<'_>, arguments: &[ArrayRef], direction: i64) -> Result<ArrayRef> {
    let defaults = arguments.get(2);
    let rows =
        chunk.partitions.iter().flat_map(|partition| partition.clone().map(move |row| (row, partition)));
    let sources = rows.map(|(row, partition)| {
        let source = usize::try_from(row as i64 + direction * count_at(arguments, row)?);
        let source = source.ok().filter(|source| partition.contains(source));
        source.or(defaults.map(|_| chunk.len() + row)).map(|source| source as u64)
    });
    let values = match defaults {
        Some(defaults) => concat(&[&arguments[0], defaults])?,
        None => arguments[0].clone(),
    };
    Ok(take(&values, &sources.collect::<UInt64Array>(), None)?)
}
