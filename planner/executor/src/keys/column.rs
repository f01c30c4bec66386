//! A key column in one of three forms, so that each loop over keys is written three times and not once for each
//! Arrow type.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Float32Array, Float64Array, Int16Array,
    Int32Array, Int64Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use seine_types::{Result, bail};
use xxhash_rust::xxh3::xxh3_64;

/// A string view of up to this many bytes holds them itself, padded with zeros.
const MAX_INLINE_BYTES: u32 = 12;
const NULL_HASH: u64 = 0x5851_F42D_4C95_7F2D;

#[derive(Clone)]
pub(crate) struct KeyColumn {
    pub(crate) values: KeyValues,
    /// `None` if no key is NULL. The value under a NULL is arbitrary.
    pub(crate) nulls: Option<NullBuffer>,
}

#[derive(Clone)]
pub(crate) enum KeyValues {
    /// Booleans, integers and floats, as integers with the same order.
    Narrow(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Bytes(BinaryViewArray),
}

impl KeyColumn {
    pub(crate) fn new(array: &ArrayRef) -> Result<Self> {
        fn widened<T: Copy>(values: &[T], widen: impl Fn(T) -> i64) -> KeyValues {
            KeyValues::Narrow(values.iter().map(|&value| widen(value)).collect::<Vec<_>>().into())
        }
        let values = match array.data_type() {
            DataType::Boolean => {
                KeyValues::Narrow(array.as_boolean().values().iter().map(i64::from).collect())
            }
            DataType::Int16 => widened(array.as_primitive::<Int16Type>().values(), i64::from),
            DataType::Int32 => widened(array.as_primitive::<Int32Type>().values(), i64::from),
            DataType::Int64 => KeyValues::Narrow(array.as_primitive::<Int64Type>().values().clone()),
            DataType::Float32 => widened(array.as_primitive::<Float32Type>().values(), |float| {
                ordered_32(float.to_bits() as i32).into()
            }),
            DataType::Float64 => widened(array.as_primitive::<Float64Type>().values(), |float| {
                ordered_64(float.to_bits() as i64)
            }),
            DataType::Decimal128(..) => {
                KeyValues::Wide(array.as_primitive::<Decimal128Type>().values().clone())
            }
            DataType::Utf8View => KeyValues::Bytes(array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => KeyValues::Bytes(array.as_binary_view().clone()),
            other => bail!(INTERNAL_ERROR, "a key has the layout {other}"),
        };
        Ok(Self { values, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned() })
    }

    pub(crate) fn all(arrays: &[ArrayRef]) -> Result<Vec<Self>> {
        arrays.iter().map(Self::new).collect()
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// For each pair of a row of this column and a row of another, whether their keys are not distinct.
    pub(crate) fn equal_at(&self, rows: &[u32], other: &Self, other_rows: &[u32]) -> BooleanBuffer {
        fn each(rows: &[u32], other_rows: &[u32], test: impl Fn(usize, usize) -> bool) -> BooleanBuffer {
            BooleanBuffer::collect_bool(rows.len(), |pair| {
                test(rows[pair] as usize, other_rows[pair] as usize)
            })
        }
        let equal = match (&self.values, &other.values) {
            (KeyValues::Narrow(a), KeyValues::Narrow(b)) => each(rows, other_rows, |i, j| a[i] == b[j]),
            (KeyValues::Wide(a), KeyValues::Wide(b)) => each(rows, other_rows, |i, j| a[i] == b[j]),
            (KeyValues::Bytes(a), KeyValues::Bytes(b)) => each(rows, other_rows, |i, j| {
                let view = a.views()[i];
                match view as u32 <= MAX_INLINE_BYTES {
                    true => view == b.views()[j],
                    false => view as u64 == b.views()[j] as u64 && a.value(i) == b.value(j),
                }
            }),
            _ => BooleanBuffer::new_unset(rows.len()),
        };
        if self.nulls.is_none() && other.nulls.is_none() {
            return equal;
        }
        let both_null = each(rows, other_rows, |i, j| self.is_null(i) && other.is_null(j));
        let neither_null = each(rows, other_rows, |i, j| !self.is_null(i) && !other.is_null(j));
        &(&equal & &neither_null) | &both_null
    }

    fn add_to_hashes(&self, hashes: &mut [u64]) {
        fn each(hashes: &mut [u64], nulls: Option<&NullBuffer>, word: impl Fn(usize) -> u64) {
            let hashes = hashes.iter_mut().enumerate();
            match nulls {
                None => hashes.for_each(|(row, hash)| *hash = mix(*hash ^ word(row))),
                Some(nulls) => hashes.for_each(|(row, hash)| {
                    *hash = mix(*hash ^ if nulls.is_null(row) { NULL_HASH } else { word(row) })
                }),
            }
        }
        let nulls = self.nulls.as_ref();
        match &self.values {
            KeyValues::Narrow(values) => each(hashes, nulls, |row| values[row] as u64),
            KeyValues::Wide(values) => each(hashes, nulls, |row| fold_128(values[row] as u128)),
            KeyValues::Bytes(values) => each(hashes, nulls, |row| hash_bytes_view(values, row)),
        }
    }
}

/// How many bits a layout's keys have, if it is one of the narrow ones.
pub(crate) fn narrow_bits(layout: &DataType) -> Option<u32> {
    match layout {
        DataType::Boolean => Some(1),
        DataType::Int16 => Some(16),
        DataType::Int32 | DataType::Float32 => Some(32),
        DataType::Int64 | DataType::Float64 => Some(64),
        _ => None,
    }
}

/// The inverse of [`KeyValues::Narrow`]. Only the layout's own bits of each value are read.
pub(crate) fn narrow_array(
    layout: &DataType,
    values: impl Iterator<Item = u64>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    match layout {
        DataType::Boolean => Arc::new(BooleanArray::new(values.map(|bits| bits & 1 == 1).collect(), nulls)),
        DataType::Int16 => Arc::new(Int16Array::new(values.map(|bits| bits as i16).collect(), nulls)),
        DataType::Int32 => Arc::new(Int32Array::new(values.map(|bits| bits as i32).collect(), nulls)),
        DataType::Float32 => Arc::new(Float32Array::new(
            values.map(|bits| f32::from_bits(ordered_32(bits as i32) as u32)).collect(),
            nulls,
        )),
        DataType::Float64 => Arc::new(Float64Array::new(
            values.map(|bits| f64::from_bits(ordered_64(bits as i64) as u64)).collect(),
            nulls,
        )),
        _ => Arc::new(Int64Array::new(values.map(|bits| bits as i64).collect(), nulls)),
    }
}

/// Makes a float's bits order as an integer, as `total_cmp` does. It is its own inverse.
pub(crate) fn ordered_64(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

fn ordered_32(bits: i32) -> i32 {
    bits ^ (((bits >> 31) as u32) >> 1) as i32
}

/// A hash of each row's keys. Each seed gives an independent one, and every process gives the same.
pub(crate) fn hash_columns(columns: &[KeyColumn], rows: usize, seed: u64) -> Vec<u64> {
    let mut hashes = vec![mix(seed.wrapping_add(NULL_HASH)); rows];
    columns.iter().for_each(|column| column.add_to_hashes(&mut hashes));
    hashes
}

/// A hash of each row of some key arrays, by which rows are shuffled among workers.
pub fn hash_rows(keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    /// Unlike any that partitions rows within a process.
    const SHUFFLE_SEED: u64 = u64::MAX;
    Ok(hash_columns(&KeyColumn::all(keys)?, rows, SHUFFLE_SEED))
}

/// Not mixed yet.
#[inline]
fn hash_bytes_view(values: &BinaryViewArray, row: usize) -> u64 {
    let view = values.views()[row];
    if view as u32 <= MAX_INLINE_BYTES { fold_128(view) } else { xxh3_64(values.value(row)) }
}

#[inline]
fn fold_128(value: u128) -> u64 {
    value as u64 ^ mix((value >> 64) as u64)
}

/// A folded multiply: every bit of the result depends on every bit of the word.
#[inline]
pub(crate) fn mix(word: u64) -> u64 {
    let product = u128::from(word ^ 0x2D35_8DCC_AA6C_78A5) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}
