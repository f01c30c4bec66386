//! A chunk: one column of one block, decoded. This is what the block cache holds.

use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, UInt32Array};
use seine_types::Result;
use seine_types::memory::width;

/// A column with few distinct values stays dictionary-encoded. It then takes two bytes a row, and a filter
/// tests each distinct value once.
#[derive(Debug)]
pub(crate) struct Chunk {
    /// The rows themselves or, with codes, their dictionary. NULL is an entry like any other.
    pub values: ArrayRef,
    /// For each row, its position in `values`.
    pub codes: Option<Vec<u16>>,
    widest_value_bytes: OnceLock<usize>,
}

impl Chunk {
    pub(crate) fn plain(values: ArrayRef) -> Self {
        Self { values, codes: None, widest_value_bytes: OnceLock::new() }
    }

    pub(crate) fn coded(values: ArrayRef, codes: Vec<u16>) -> Self {
        Self { codes: Some(codes), ..Self::plain(values) }
    }

    pub(crate) fn widest_value_bytes(&self) -> usize {
        *self.widest_value_bytes.get_or_init(|| width::widest_value_bytes(&self.values))
    }

    /// Adds to `sizes` that of the value of each of `rows`, or of every row.
    pub(crate) fn add_value_bytes(&self, rows: Option<&[u16]>, sizes: &mut [usize]) {
        let values = &self.values;
        let index = |&number: &u16| usize::from(number);
        match (rows, self.codes.as_deref()) {
            _ if values.data_type().is_primitive() => {
                let bytes = self.widest_value_bytes();
                sizes.iter_mut().for_each(|size| *size += bytes);
            }
            (None, None) => width::add_value_bytes(values, 0..values.len(), sizes),
            (Some(positions), None) | (None, Some(positions)) => {
                width::add_value_bytes(values, positions.iter().map(index), sizes);
            }
            (Some(rows), Some(codes)) => {
                width::add_value_bytes(values, rows.iter().map(|row| index(&codes[index(row)])), sizes);
            }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.values.get_array_memory_size() + self.codes.as_ref().map_or(0, |codes| 2 * codes.capacity())
    }

    /// Where in `values` these rows are.
    pub(crate) fn positions(&self, rows: &[u16]) -> Vec<u32> {
        match &self.codes {
            Some(codes) => {
                warm(codes, rows);
                rows.iter().map(|&row| codes[usize::from(row)].into()).collect()
            }
            None => rows.iter().map(|&row| row.into()).collect(),
        }
    }

    pub(crate) fn take(&self, rows: &[u16]) -> Result<ArrayRef> {
        take(&self.values, self.positions(rows))
    }

    /// Every row. A plain chunk is not copied.
    pub(crate) fn all(&self) -> Result<ArrayRef> {
        self.slice(0..self.codes.as_ref().map_or(self.values.len(), Vec::len))
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Result<ArrayRef> {
        match &self.codes {
            Some(codes) => take(&self.values, codes[rows].iter().map(|&code| code.into()).collect()),
            None if rows.len() == self.values.len() => Ok(self.values.clone()),
            None => Ok(self.values.slice(rows.start, rows.len())),
        }
    }
}

/// Prefetches the cache lines that hold `rows`. Otherwise rows in short runs would stall on memory once per
/// run, since the processor's lookahead is limited.
fn warm(codes: &[u16], rows: &[u16]) {
    const STRIDE: usize = 16;
    std::hint::black_box(rows.iter().step_by(STRIDE).fold(0, |sum, &row| sum ^ codes[usize::from(row)]));
}

pub(crate) fn take(values: &dyn Array, positions: Vec<u32>) -> Result<ArrayRef> {
    Ok(arrow::compute::take(values, &UInt32Array::from(positions), None)?)
}

/// Expands the codes of the non-NULL rows to a code for every row.
pub(crate) fn spread(
    mut codes: impl Iterator<Item = u16>,
    present: impl Iterator<Item = bool>,
    null_code: u16,
) -> Vec<u16> {
    present.map(|present| if present { codes.next().unwrap_or(null_code) } else { null_code }).collect()
}
