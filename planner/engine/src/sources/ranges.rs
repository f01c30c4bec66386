//! The least and greatest value in each column of a file: a zone map. Two files have no row in common if their
//! ranges in any one column do not meet, as with the ids or the dates of two days.
//!
//! The test is sound for any mapping of values to numbers. A mapping that preserves order only makes it succeed more
//! often.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int16Type, Int32Type, Int64Type};
use seine_tables::catalog::ValueRange;

/// Bounds the size of a journal's entry.
const MAX_COLUMNS: usize = 16;
const NULL: i128 = i128::MIN;

/// Widens the ranges to take in some rows. `ranges` is empty before the first rows.
pub(super) fn widen(ranges: &mut Vec<ValueRange>, columns: &[ArrayRef]) {
    let found = columns.iter().filter_map(|column| range_of(column.as_ref()));
    for (place, new) in found.take(MAX_COLUMNS).enumerate() {
        match ranges.get_mut(place) {
            Some(range) => *range = include(include(*range, new.least), new.greatest),
            None => ranges.push(new),
        }
    }
}

/// The ranges must be of columns of the same types.
pub(crate) fn are_disjoint(ours: &[ValueRange], theirs: &[ValueRange]) -> bool {
    ours.iter().zip(theirs).any(|(ours, theirs)| ours.greatest < theirs.least || theirs.greatest < ours.least)
}

/// `None` for no rows, and for a type that is not tracked. Dates and times are integers.
fn range_of(column: &dyn Array) -> Option<ValueRange> {
    match column.data_type() {
        DataType::Int16 => range_of_numbers::<Int16Type>(column),
        DataType::Int32 => range_of_numbers::<Int32Type>(column),
        DataType::Int64 => range_of_numbers::<Int64Type>(column),
        DataType::Decimal128(..) => range_of_numbers::<Decimal128Type>(column),
        DataType::Utf8View => span(column.as_string_view().iter().map(|text| text.map_or(NULL, text_key))),
        _ => None,
    }
}

fn range_of_numbers<T: ArrowPrimitiveType<Native: Into<i128>>>(column: &dyn Array) -> Option<ValueRange> {
    span(column.as_primitive::<T>().iter().map(|number| number.map_or(NULL, Into::into)))
}

/// The first 16 bytes, as a number that sorts as they do.
fn text_key(text: &str) -> i128 {
    let bytes = text.as_bytes();
    let unsigned = match bytes.first_chunk() {
        Some(start) => u128::from_be_bytes(*start),
        None => {
            let mut padded = [0; 16];
            padded[..bytes.len()].copy_from_slice(bytes);
            u128::from_be_bytes(padded)
        }
    };
    unsigned as i128 ^ i128::MIN
}

fn span(mut keys: impl Iterator<Item = i128>) -> Option<ValueRange> {
    let first = keys.next()?;
    Some(keys.fold(ValueRange { least: first, greatest: first }, include))
}

fn include(range: ValueRange, key: i128) -> ValueRange {
    ValueRange { least: range.least.min(key), greatest: range.greatest.max(key) }
}
