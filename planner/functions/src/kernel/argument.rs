//! The Rust types in which kernels read their arguments.
//!
//! The Rust type follows the layout: a date is an `i32`, a timestamp an `i64`, a fixed-scale numeric an
//! `i128`. A [`Decimal`] reads a numeric of any form. A tuple reads several arguments, an `Option` one that
//! may be NULL or left out, and a `Vec<Value>` all that remain, whatever their types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, GenericByteViewArray, PrimitiveArray,
    StringViewArray,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ByteViewType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use seine_types::{Decimal, DecimalColumn, Interval, Result, Type, Value};

use super::{Invocation, Operand};

/// The most rows between two looks for a cancel.
const CHUNK_ROWS: usize = 1024;
/// For a column with values that are too long to be inline.
const LONG_VIEW_CHUNK_ROWS: usize = 8;
/// Arithmetic on long numerics is slow.
const DECIMAL_CHUNK_ROWS: usize = 16;

pub trait Argument<'a>: Sized {
    type Column;
    fn open(call: &'a Invocation<'a>, position: usize) -> Self::Column;
    fn read(column: &Self::Column, row: usize) -> Result<Self>;
    /// How many rows may be computed between two looks for a cancel. At least 1.
    fn chunk_rows(column: &Self::Column) -> usize;
}

/// A column or a constant, read without a branch: a constant's mask turns every row number into 0.
pub struct Masked<T> {
    values: T,
    mask: usize,
}

macro_rules! arguments {
    ($($rust:ty: $column:ty = $open:expr, $chunk_rows:expr, |$values:ident, $row:ident| $read:expr;)+) => {$(
        impl<'a> Argument<'a> for $rust {
            type Column = Masked<$column>;

            fn open(call: &'a Invocation<'a>, position: usize) -> Self::Column {
                let operand = &call.arguments[position];
                Masked { values: $open(&operand.array), mask: operand.index(usize::MAX) }
            }

            #[inline]
            fn read(column: &Self::Column, row: usize) -> Result<Self> {
                let $values = &column.values;
                let $row = row & column.mask;
                $read
            }

            fn chunk_rows(column: &Self::Column) -> usize {
                $chunk_rows(&column.values)
            }
        }
    )+};
}

arguments! {
    bool: &'a BooleanArray = AsArray::as_boolean, |_| CHUNK_ROWS, |column, row| Ok(column.value(row));
    &'a str: &'a StringViewArray = AsArray::as_string_view, view_chunk_rows, |column, row| Ok(column.value(row));
    &'a [u8]: &'a BinaryViewArray = AsArray::as_binary_view, view_chunk_rows, |column, row| Ok(column.value(row));
    Interval: &'a BinaryViewArray = AsArray::as_binary_view, |_| CHUNK_ROWS,
        |column, row| Interval::from_bytes(column.value(row));
    Decimal: DecimalColumn<'a> = DecimalColumn::new, |_| DECIMAL_CHUNK_ROWS, |column, row| column.value(row);
}

fn view_chunk_rows<T: ByteViewType + ?Sized>(column: &&GenericByteViewArray<T>) -> usize {
    if column.data_buffers().is_empty() { CHUNK_ROWS } else { LONG_VIEW_CHUNK_ROWS }
}

/// A value of fixed width, whose columns are plain slices.
pub trait Native: Copy + Default + 'static {
    fn slice(array: &ArrayRef) -> &[Self];
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef;
}

macro_rules! natives {
    ($($native:ty: $arrow:ty),+) => {$(
        impl Native for $native {
            fn slice(array: &ArrayRef) -> &[Self] {
                array.as_primitive::<$arrow>().values()
            }

            fn array(values: Vec<Self>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::new(values.into(), nulls).with_data_type(ty.layout()))
            }
        }

        arguments! { $native: &'a [$native] = <$native>::slice, |_| CHUNK_ROWS, |column, row| Ok(column[row]); }
    )+};
}

natives!(i16: Int16Type, i32: Int32Type, i64: Int64Type, i128: Decimal128Type, f32: Float32Type, f64: Float64Type);

impl<'a, A: Argument<'a>> Argument<'a> for Option<A> {
    type Column = Option<(A::Column, Masked<Option<&'a NullBuffer>>)>;

    fn open(call: &'a Invocation<'a>, position: usize) -> Self::Column {
        let operand = call.arguments.get(position)?;
        Some((
            A::open(call, position),
            Masked { values: operand.array.nulls(), mask: operand.index(usize::MAX) },
        ))
    }

    #[inline]
    fn read(column: &Self::Column, row: usize) -> Result<Self> {
        match column {
            Some((values, nulls)) if nulls.values.is_none_or(|valid| valid.is_valid(row & nulls.mask)) => {
                A::read(values, row).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn chunk_rows(column: &Self::Column) -> usize {
        column.as_ref().map_or(CHUNK_ROWS, |(values, _)| A::chunk_rows(values))
    }
}

impl<'a> Argument<'a> for Vec<Value> {
    type Column = &'a [Operand];

    fn open(call: &'a Invocation<'a>, position: usize) -> Self::Column {
        &call.arguments[position..]
    }

    fn read(operands: &Self::Column, row: usize) -> Result<Self> {
        operands.iter().map(|operand| operand.value(row)).collect()
    }

    fn chunk_rows(_: &Self::Column) -> usize {
        1
    }
}

impl Argument<'_> for () {
    type Column = ();

    fn open(_: &Invocation<'_>, _: usize) {}

    #[inline]
    fn read((): &(), _: usize) -> Result<()> {
        Ok(())
    }

    fn chunk_rows((): &()) -> usize {
        CHUNK_ROWS
    }
}

macro_rules! tuples {
    ($(($($name:ident $offset:tt),+))+) => {$(
        impl<'a, $($name: Argument<'a>),+> Argument<'a> for ($($name,)+) {
            type Column = ($($name::Column,)+);

            fn open(call: &'a Invocation<'a>, position: usize) -> Self::Column {
                ($($name::open(call, position + $offset),)+)
            }

            #[inline]
            fn read(columns: &Self::Column, row: usize) -> Result<Self> {
                Ok(($($name::read(&columns.$offset, row)?,)+))
            }

            fn chunk_rows(columns: &Self::Column) -> usize {
                CHUNK_ROWS$(.min($name::chunk_rows(&columns.$offset)))+
            }
        }
    )+};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
}
