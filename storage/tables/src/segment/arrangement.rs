//! How a segment's rows were sorted and hash-partitioned when it was written.
//!
//! Each segment records this itself. Readers cannot rely on the table's options, which may have changed
//! since and may differ between the members of a cluster.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{Float32Type, Float64Type, Int64Type};
use seine_types::{Result, Type, err};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Segment;
use super::key::{Key, Keys, float_number, number_bytes};
use crate::id::ColumnId;

/// A row's partition hash is below this, so a set of hashes is one word.
pub const MAX_PARTITIONS: u32 = u64::BITS;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrangement {
    /// The rows ascend by these columns' keys, with NULLs last.
    pub sort_by: Vec<ColumnId>,
    pub partition_by: Vec<ColumnId>,
    /// A bit for each hash of `partition_by` that a row may have.
    pub hashes: u64,
}

impl Segment {
    /// Whether its rows ascend by these columns.
    pub fn is_sorted_by(&self, columns: &[ColumnId]) -> bool {
        self.rows == 1 || self.arrangement.sort_by.starts_with(columns)
    }
}

/// The hash of a key, or of NULL, in the given column of `partition_by`. A row's hash is the
/// exclusive or of its columns'. Stored data depends on this: it must never change.
pub(crate) fn key_hash(place: usize, key: Option<&Key>) -> u8 {
    match key {
        None => 0,
        Some(Key::Number(number)) => bytes_hash(place, &number_bytes(*number)),
        Some(Key::Bytes(bytes)) => bytes_hash(place, bytes),
    }
}

fn bytes_hash(place: usize, bytes: &[u8]) -> u8 {
    (xxh3_64_with_seed(bytes, place as u64) % u64::from(MAX_PARTITIONS)) as u8
}

/// A column of a batch, by its position, and its type.
pub(crate) type KeyColumn = (usize, Type);

pub(crate) fn row_hashes(batch: &RecordBatch, partition_by: &[KeyColumn]) -> Result<Vec<u8>> {
    let mut hashes = vec![0; batch.num_rows()];
    for (place, (position, ty)) in partition_by.iter().enumerate() {
        let values = batch.column(*position);
        let keys = Keys::new(ty, values)?.ok_or_else(|| err!(INTERNAL_ERROR, "{ty:?} has no hash"))?;
        for (row, hash) in hashes.iter_mut().enumerate().filter(|(row, _)| values.is_valid(*row)) {
            *hash ^= match &keys {
                Keys::Numbers(numbers) => bytes_hash(place, &number_bytes(numbers[row])),
                Keys::Bytes(strings) => bytes_hash(place, strings.value(row)),
            };
        }
    }
    Ok(hashes)
}

/// Sorts rows as segments are sorted, or in exactly the reverse order.
pub(crate) fn sort_rows(batch: RecordBatch, sort_by: &[KeyColumn], descending: bool) -> Result<RecordBatch> {
    if sort_by.is_empty() || batch.num_rows() < 2 {
        return Ok(batch);
    }
    let options = Some(SortOptions { descending, nulls_first: descending });
    let column = |(at, ty): &KeyColumn| Ok(SortColumn { values: sortable(ty, batch.column(*at))?, options });
    let order = lexsort_to_indices(&sort_by.iter().map(column).collect::<Result<Vec<_>>>()?, None)?;
    Ok(take_record_batch(&batch, &order)?)
}

/// An array that Arrow sorts in the order of the values' keys.
fn sortable(ty: &Type, values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match ty {
        Type::Float4 => {
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Int64Type>(|v| float_number(v.into())))
        }
        Type::Float8 => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Int64Type>(float_number)),
        _ => ty.keys(values)?,
    })
}
