//! The Rust types in which kernels read their arguments and give their results.
//!
//! The Rust type follows the layout: a date is an `i32`, a timestamp an `i64`, a fixed-scale
//! numeric an `i128`. A [`Decimal`] reads and writes a numeric of any form.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, PrimitiveArray, StringViewArray,
    StringViewBuilder,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use seine_types::{Decimal, DecimalBuilder, DecimalColumn, Interval, Result, Type};

pub trait Argument<'a>: Sized {
    type Column;
    fn column(array: &'a ArrayRef) -> Self::Column;
    /// The row must not be NULL.
    fn read(column: &Self::Column, row: usize) -> Result<Self>;
}

pub trait Outcome: Sized {
    type Builder;
    fn builder(ty: &Type, rows: usize) -> Self::Builder;
    fn append_to(self, builder: &mut Self::Builder) -> Result<()>;
    /// Fills the slot of a row that will be NULL.
    fn skip(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef;
    fn is_null(&self) -> bool {
        false
    }
}

/// A value of fixed width, whose columns are plain slices.
pub trait Native: Copy + Default + 'static {
    fn slice(array: &ArrayRef) -> &[Self];
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef;
}

macro_rules! natives {
    ($($native:ty: $arrow:ty, $canonical:expr;)+) => {$(
        impl Native for $native {
            fn slice(array: &ArrayRef) -> &[Self] {
                array.as_primitive::<$arrow>().values()
            }

            fn array(values: Vec<Self>, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::new(values.into(), nulls).with_data_type(ty.layout()))
            }
        }

        impl<'a> Argument<'a> for $native {
            type Column = &'a [Self];

            fn column(array: &'a ArrayRef) -> Self::Column {
                Self::slice(array)
            }

            #[inline]
            fn read(column: &Self::Column, row: usize) -> Result<Self> {
                Ok(column[row])
            }
        }

        impl Outcome for $native {
            type Builder = Vec<Self>;

            fn builder(_: &Type, rows: usize) -> Self::Builder {
                Vec::with_capacity(rows)
            }

            #[inline]
            fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
                builder.push($canonical(self));
                Ok(())
            }

            fn skip(builder: &mut Self::Builder) {
                builder.push(Self::default());
            }

            fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
                Self::array(builder, nulls, ty)
            }
        }
    )+};
}

natives! {
    i16: Int16Type, std::convert::identity;
    i32: Int32Type, std::convert::identity;
    i64: Int64Type, std::convert::identity;
    i128: Decimal128Type, std::convert::identity;
    f32: Float32Type, |value: f32| if value.is_nan() { f32::NAN } else { value };
    f64: Float64Type, |value: f64| if value.is_nan() { f64::NAN } else { value };
}

macro_rules! arguments {
    ($($rust:ty: $column:ty = $open:expr, |$values:ident, $row:ident| $read:expr;)+) => {$(
        impl<'a> Argument<'a> for $rust {
            type Column = $column;

            fn column(array: &'a ArrayRef) -> Self::Column {
                $open(array)
            }

            #[inline]
            fn read($values: &Self::Column, $row: usize) -> Result<Self> {
                $read
            }
        }
    )+};
}

arguments! {
    bool: &'a BooleanArray = AsArray::as_boolean, |column, row| Ok(column.value(row));
    &'a str: &'a StringViewArray = AsArray::as_string_view, |column, row| Ok(column.value(row));
    &'a [u8]: &'a BinaryViewArray = AsArray::as_binary_view, |column, row| Ok(column.value(row));
    Interval: &'a BinaryViewArray = AsArray::as_binary_view, |column, row| Interval::from_bytes(column.value(row));
    Decimal: DecimalColumn<'a> = DecimalColumn::new, |column, row| column.value(row);
}

macro_rules! views {
    ($builder:ty; $($rust:ty: |$value:ident| $view:expr),+) => {$(
        impl Outcome for $rust {
            type Builder = $builder;

            fn builder(_: &Type, rows: usize) -> Self::Builder {
                <$builder>::with_capacity(rows)
            }

            #[inline]
            fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
                let $value = self;
                Ok(builder.try_append_value($view)?)
            }

            fn skip(builder: &mut Self::Builder) {
                builder.append_null();
            }

            fn finish(mut builder: Self::Builder, _: Option<NullBuffer>, _: &Type) -> ArrayRef {
                Arc::new(builder.finish())
            }
        }
    )+};
}

views!(StringViewBuilder; &str: |v| v, String: |v| v, Cow<'_, str>: |v| v);
views!(BinaryViewBuilder; &[u8]: |v| v, Vec<u8>: |v| v, Interval: |v| v.to_bytes());

impl Outcome for bool {
    type Builder = Vec<bool>;

    fn builder(_: &Type, rows: usize) -> Self::Builder {
        Vec::with_capacity(rows)
    }

    #[inline]
    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        builder.push(self);
        Ok(())
    }

    fn skip(builder: &mut Self::Builder) {
        builder.push(false);
    }

    fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, _: &Type) -> ArrayRef {
        Arc::new(BooleanArray::new(BooleanBuffer::from(builder), nulls))
    }
}

impl Outcome for Decimal {
    type Builder = DecimalBuilder;

    fn builder(ty: &Type, rows: usize) -> Self::Builder {
        DecimalBuilder::new(ty, rows)
    }

    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        builder.push(&self)
    }

    fn skip(builder: &mut Self::Builder) {
        builder.push_null();
    }

    fn finish(mut builder: Self::Builder, _: Option<NullBuffer>, _: &Type) -> ArrayRef {
        builder.finish()
    }
}

impl<T: Outcome> Outcome for Option<T> {
    type Builder = T::Builder;

    fn builder(ty: &Type, rows: usize) -> Self::Builder {
        T::builder(ty, rows)
    }

    #[inline]
    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        match self {
            Some(value) => value.append_to(builder)?,
            None => T::skip(builder),
        }
        Ok(())
    }

    fn skip(builder: &mut Self::Builder) {
        T::skip(builder);
    }

    fn finish(builder: Self::Builder, nulls: Option<NullBuffer>, ty: &Type) -> ArrayRef {
        T::finish(builder, nulls, ty)
    }

    fn is_null(&self) -> bool {
        self.is_none()
    }
}
