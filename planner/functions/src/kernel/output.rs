//! The Rust types in which kernels give their results. `None` is NULL. Text and bytes are in `views`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use seine_types::memory::{ResultMeter, value_bytes};
use seine_types::{Decimal, DecimalBuilder, Result, Type, Value};

use super::{Invocation, Native};

pub trait Output: Sized {
    type Builder<'a>;
    fn builder<'a>(call: &Invocation<'a>) -> Self::Builder<'a>;
    /// Fills the next slot. Returns false if the result is NULL.
    fn append_to(self, builder: &mut Self::Builder<'_>) -> Result<bool>;
    /// Fills the slot of a row that will be NULL.
    fn push_placeholder(builder: &mut Self::Builder<'_>);
    fn finish(builder: Self::Builder<'_>, nulls: Option<NullBuffer>, ty: &Type) -> Result<ArrayRef>;
}

macro_rules! natives {
    ($($native:ty: $canonical:expr;)+) => {$(
        impl Output for $native {
            type Builder<'a> = Vec<Self>;

            fn builder(call: &Invocation<'_>) -> Vec<Self> {
                Vec::with_capacity(call.rows)
            }

            #[inline]
            fn append_to(self, builder: &mut Vec<Self>) -> Result<bool> {
                builder.push($canonical(self));
                Ok(true)
            }

            #[inline]
            fn push_placeholder(builder: &mut Vec<Self>) {
                builder.push(Self::default());
            }

            fn finish(builder: Vec<Self>, nulls: Option<NullBuffer>, ty: &Type) -> Result<ArrayRef> {
                Ok(Self::array(builder, nulls, ty))
            }
        }
    )+};
}

natives! {
    i16: std::convert::identity;
    i32: std::convert::identity;
    i64: std::convert::identity;
    i128: std::convert::identity;
    f32: |value: f32| if value.is_nan() { f32::NAN } else { value };
    f64: |value: f64| if value.is_nan() { f64::NAN } else { value };
}

impl Output for bool {
    type Builder<'a> = Vec<Self>;

    fn builder(call: &Invocation<'_>) -> Vec<Self> {
        Vec::with_capacity(call.rows)
    }

    #[inline]
    fn append_to(self, builder: &mut Vec<Self>) -> Result<bool> {
        builder.push(self);
        Ok(true)
    }

    #[inline]
    fn push_placeholder(builder: &mut Vec<Self>) {
        builder.push(false);
    }

    fn finish(builder: Vec<Self>, nulls: Option<NullBuffer>, _: &Type) -> Result<ArrayRef> {
        let bits = BooleanBuffer::collect_bool(builder.len(), |row| builder[row]);
        Ok(Arc::new(BooleanArray::new(bits, nulls)))
    }
}

impl Output for Decimal {
    type Builder<'a> = DecimalBuilder;

    fn builder(call: &Invocation<'_>) -> DecimalBuilder {
        DecimalBuilder::new(call.result, call.rows)
    }

    #[inline(always)]
    fn append_to(self, builder: &mut DecimalBuilder) -> Result<bool> {
        match self.to_short() {
            Some(short) => builder.push_short(short)?,
            None => builder.push(&self)?,
        }
        Ok(true)
    }

    fn push_placeholder(builder: &mut DecimalBuilder) {
        builder.push_null();
    }

    fn finish(mut builder: DecimalBuilder, _: Option<NullBuffer>, _: &Type) -> Result<ArrayRef> {
        Ok(builder.finish())
    }
}

pub struct ValueBuilder<'a> {
    values: Vec<Value>,
    meter: ResultMeter<'a>,
}

impl Output for Value {
    type Builder<'a> = ValueBuilder<'a>;

    fn builder<'a>(call: &Invocation<'a>) -> ValueBuilder<'a> {
        ValueBuilder { values: Vec::with_capacity(call.rows), meter: ResultMeter::new(&call.context.memory) }
    }

    fn append_to(self, builder: &mut ValueBuilder<'_>) -> Result<bool> {
        builder.meter.add(value_bytes(&self))?;
        let is_valid = !self.is_null();
        builder.values.push(self);
        Ok(is_valid)
    }

    fn push_placeholder(builder: &mut ValueBuilder<'_>) {
        builder.values.push(Self::Null);
    }

    fn finish(builder: ValueBuilder<'_>, _: Option<NullBuffer>, ty: &Type) -> Result<ArrayRef> {
        Self::array(&ty.layout(), &builder.values)
    }
}

impl<T: Output> Output for Option<T> {
    type Builder<'a> = T::Builder<'a>;

    fn builder<'a>(call: &Invocation<'a>) -> Self::Builder<'a> {
        T::builder(call)
    }

    #[inline(always)]
    fn append_to(self, builder: &mut Self::Builder<'_>) -> Result<bool> {
        let Some(value) = self else {
            T::push_placeholder(builder);
            return Ok(false);
        };
        value.append_to(builder)
    }

    #[inline]
    fn push_placeholder(builder: &mut Self::Builder<'_>) {
        T::push_placeholder(builder);
    }

    fn finish(builder: Self::Builder<'_>, nulls: Option<NullBuffer>, ty: &Type) -> Result<ArrayRef> {
        T::finish(builder, nulls, ty)
    }
}
