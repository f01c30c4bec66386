//! Bounds the copies of arrays and records that several rows share.
//!
//! A constant or a dictionary holds a value once, however many rows have it. Flattening it shares text, but copies an
//! array or a record for each row. So such batches are cut before they reach an operator that flattens them.

use std::ops::Range;

use arrow::array::Array;

use crate::memory::BATCH_BYTES;
use crate::memory::width::copied_bytes;
use crate::vector::{Batch, Dictionary, Vector};

/// Copying this much costs more than passing on a batch does, so rows that have it get batches of their own.
const WIDE_ROW_BYTES: usize = 32 << 10;

/// What the reader of a batch does with its constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constants {
    Flattened,
    Kept,
}

impl Batch {
    /// Cuts it into batches that take a few megabytes when flat, or are one row. A run of rows that share a wide value
    /// gets that as a constant.
    pub fn bounded_slices(self, constants: Constants) -> impl Iterator<Item = Self> + Send + use<> {
        let mut constant_bytes = 0;
        let mut row_bytes = Vec::new();
        for column in self.columns.iter().filter(|column| column.layout().is_nested()) {
            match column {
                Vector::Constant { value, .. } => constant_bytes += copied_bytes(value, 0..1),
                Vector::Dictionary(dictionary) => {
                    row_bytes.resize(self.rows, 0);
                    for (bytes, code) in row_bytes.iter_mut().zip(&dictionary.codes) {
                        *bytes += code.map_or(0, |code| {
                            copied_bytes(&dictionary.values, code as usize..code as usize + 1)
                        });
                    }
                }
                Vector::Flat(_) => {}
            }
        }
        if constants == Constants::Kept {
            constant_bytes = 0;
        }
        Slices { batch: self, constants, constant_bytes, row_bytes, start: 0 }
    }
}

struct Slices {
    batch: Batch,
    constants: Constants,
    constant_bytes: usize,
    /// What each row takes from dictionaries. Empty if there are none.
    row_bytes: Vec<usize>,
    start: usize,
}

fn nested_dictionary(column: &Vector) -> Option<&Dictionary> {
    match column {
        Vector::Dictionary(dictionary) if column.layout().is_nested() => Some(dictionary),
        _ => None,
    }
}

impl Slices {
    fn rows_within_bound(&self, row_bytes: usize) -> Range<usize> {
        let most_rows = BATCH_BYTES.checked_div(row_bytes).unwrap_or(usize::MAX).max(1);
        self.start..self.start + most_rows.min(self.batch.rows - self.start)
    }

    fn narrow_rows(&self) -> Batch {
        let mut total = 0;
        let fits = |&&bytes: &&usize| {
            total += self.constant_bytes + bytes;
            bytes < WIDE_ROW_BYTES && total <= BATCH_BYTES
        };
        self.batch.slice(self.start, self.row_bytes[self.start..].iter().take_while(fits).count().max(1))
    }

    fn rows_sharing_values(&self) -> Batch {
        let code_at = |dictionary: &Dictionary, row| {
            dictionary.codes.is_valid(row).then(|| dictionary.codes.value(row))
        };
        let shares = |&row: &usize| {
            let mut dictionaries = self.batch.columns.iter().filter_map(nested_dictionary);
            dictionaries.all(|dictionary| code_at(dictionary, row) == code_at(dictionary, self.start))
        };
        let flattened_bytes = match self.constants {
            Constants::Flattened => self.constant_bytes + self.row_bytes[self.start],
            Constants::Kept => 0,
        };
        let rows = self.rows_within_bound(flattened_bytes).take_while(shares).count();
        let column = |column: &Vector| match nested_dictionary(column) {
            Some(dictionary) => match code_at(dictionary, self.start) {
                Some(code) => Vector::Constant { value: dictionary.values.slice(code as usize, 1), rows },
                None => Vector::nulls(column.layout(), rows),
            },
            None => column.slice(self.start, rows),
        };
        Batch::new(self.batch.columns.iter().map(column).collect(), rows)
    }
}

impl Iterator for Slices {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        if self.start == self.batch.rows {
            return None;
        }
        let slice = match self.row_bytes.get(self.start) {
            None => self.batch.slice(self.start, self.rows_within_bound(self.constant_bytes).len()),
            Some(WIDE_ROW_BYTES..) => self.rows_sharing_values(),
            Some(_) => self.narrow_rows(),
        };
        self.start += slice.rows;
        Some(slice)
    }
}
