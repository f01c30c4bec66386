//! Reads and builds columns of numerics, in either layout.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type};

use super::stored::{digits_limit, form_of};
use super::{Decimal, Rounding, ShortDecimal};
use crate::{NumericForm, Result, Type};

pub enum DecimalColumn<'a> {
    Fixed(&'a [i128], u8),
    Free(&'a BinaryViewArray),
}

impl<'a> DecimalColumn<'a> {
    pub fn new(array: &'a ArrayRef) -> Self {
        match array.data_type() {
            DataType::Decimal128(_, scale) => {
                Self::Fixed(array.as_primitive::<Decimal128Type>().values(), *scale as u8)
            }
            _ => Self::Free(array.as_binary_view()),
        }
    }

    /// The row must not be NULL.
    #[inline]
    pub fn value(&self, row: usize) -> Result<Decimal> {
        match self {
            Self::Fixed(digits, scale) => Ok(Decimal::new(digits[row], *scale)),
            Self::Free(array) => Decimal::decode(array.value(row)),
        }
    }

    /// The value of a row that is not NULL, if it is short.
    #[inline(always)]
    pub fn short(&self, row: usize) -> Option<ShortDecimal> {
        match self {
            Self::Fixed(digits, scale) => Some(ShortDecimal { digits: digits[row], scale: (*scale).into() }),
            Self::Free(array) => {
                ShortDecimal::from_view(array.views()[row]).or_else(|| ShortDecimal::decode(array.value(row)))
            }
        }
    }
}

/// Builds a column of a numeric type, rounding each value and checking that it fits.
pub struct DecimalBuilder {
    form: NumericForm,
    layout: Layout,
    /// Each row's digits, or its view.
    slots: Vec<i128>,
    null_rows: Vec<usize>,
    /// The values in the sorted form, and their rows, whose views are filled in at the end.
    sorted: BinaryViewBuilder,
    sorted_rows: Vec<usize>,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Layout {
    Fixed {
        scale: u8,
        limit: u128,
    },
    Free,
    /// Of a precision above 38.
    Long,
}

impl DecimalBuilder {
    pub fn new(ty: &Type, rows: usize) -> Self {
        let form = form_of(ty);
        let layout = match form.fixed_scale() {
            Some(scale) => Layout::Fixed { scale, limit: digits_limit(form) },
            None if form == NumericForm::Free => Layout::Free,
            None => Layout::Long,
        };
        Self {
            form,
            layout,
            slots: Vec::with_capacity(rows),
            null_rows: Vec::new(),
            sorted: BinaryViewBuilder::with_capacity(0),
            sorted_rows: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Adds a number in the form that is quickest to compare.
    #[inline]
    pub fn push(&mut self, number: &Decimal) -> Result<()> {
        if let Layout::Fixed { scale, .. } = self.layout {
            self.slots.push(number.fit_fixed(self.form, scale)?);
            return Ok(());
        }
        self.scratch.clear();
        number.fit_bytes(self.form, &mut self.scratch)?;
        self.sorted.append_value(&self.scratch);
        self.sorted_rows.push(self.slots.len());
        self.slots.push(0);
        Ok(())
    }

    /// Adds a number in the form that is quickest to compute with.
    #[inline(always)]
    pub fn push_short(&mut self, number: ShortDecimal) -> Result<()> {
        let slot = match self.layout {
            Layout::Fixed { scale, limit } => {
                let rounded = match u32::from(scale) {
                    scale if scale == number.scale => Some(number),
                    scale => number.rescale(scale, Rounding::Nearest),
                };
                rounded.map(|rounded| rounded.digits).filter(|digits| digits.unsigned_abs() < limit)
            }
            Layout::Free => number.to_view().map(|view| view as i128),
            Layout::Long => None,
        };
        match slot {
            Some(slot) => self.slots.push(slot),
            None => return self.push_unusual(number),
        }
        Ok(())
    }

    #[cold]
    fn push_unusual(&mut self, number: ShortDecimal) -> Result<()> {
        self.push(&number.into())
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.null_rows.push(self.slots.len());
        self.slots.push(0);
    }

    /// Takes the rows so far, and starts again.
    pub fn finish(&mut self) -> ArrayRef {
        let mut slots = std::mem::take(&mut self.slots);
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = vec![true; slots.len()];
            self.null_rows.drain(..).for_each(|row| valid[row] = false);
            NullBuffer::from(valid)
        });
        if let Layout::Fixed { .. } = self.layout {
            let layout = Type::Numeric(self.form).layout();
            return Arc::new(Decimal128Array::new(slots.into(), nulls).with_data_type(layout));
        }
        let sorted = self.sorted.finish();
        self.sorted_rows.drain(..).zip(sorted.views()).for_each(|(row, &view)| slots[row] = view as i128);
        let views = arrow::buffer::Buffer::from_vec(slots).into();
        Arc::new(BinaryViewArray::new(views, sorted.data_buffers().to_vec(), nulls))
    }
}
