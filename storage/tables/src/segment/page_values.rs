//! Converts between Arrow's layouts and the three forms that pages hold: 64-bit words, decimals and byte
//! strings.
//!
//! Pages omit NULLs, so everything here handles only non-NULL values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, PrimitiveArray,
    StringViewArray, make_view,
};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use seine_types::{NumericForm, Result, Type, Value, err};
use serde::{Deserialize, Serialize};

use super::codec::delta;
use super::codec::varint::ByteReader;
use super::key::as_bytes;

/// The digits that always fit in an i64.
pub(crate) const INT64_DIGITS: u16 = 18;

/// An Arrow view holds a string up to this long within itself.
pub(crate) const INLINE_VIEW_BYTES: usize = 12;

/// A column's Parquet type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PhysicalType {
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal,
    Bytes,
}

impl PhysicalType {
    pub(crate) fn of(ty: &Type) -> Self {
        match (ty.layout(), ty) {
            (DataType::Boolean | DataType::Int16 | DataType::Int32, _) => Self::Int32,
            (DataType::Int64, _) => Self::Int64,
            (DataType::Float32, _) => Self::Float32,
            (DataType::Float64, _) => Self::Float64,
            (DataType::Decimal128(..), Type::Numeric(NumericForm::Declared { precision, .. }))
                if *precision <= INT64_DIGITS =>
            {
                Self::Int64
            }
            (DataType::Decimal128(..), _) => Self::Decimal,
            _ => Self::Bytes,
        }
    }

    /// The bytes of one plain value; for a string, those of its length.
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Int32 | Self::Float32 | Self::Bytes => 4,
            Self::Int64 | Self::Float64 => 8,
            Self::Decimal => 16,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Int32 | Self::Int64)
    }
}

/// Values to be encoded into pages.
pub(crate) enum PageValues {
    /// Integers, or the bits of floats.
    Words(ScalarBuffer<i64>),
    Decimals(ScalarBuffer<i128>),
    Bytes(BinaryViewArray),
}

impl PageValues {
    pub(crate) fn new(physical: PhysicalType, values: &dyn Array) -> Result<Self> {
        fn words<T: ArrowPrimitiveType>(values: &dyn Array, word: impl Fn(T::Native) -> i64) -> PageValues {
            PageValues::Words(values.as_primitive::<T>().values().iter().map(|&value| word(value)).collect())
        }
        Ok(match values.data_type() {
            DataType::Boolean => Self::Words(values.as_boolean().values().iter().map(i64::from).collect()),
            DataType::Int16 => words::<Int16Type>(values, i64::from),
            DataType::Int32 => words::<Int32Type>(values, i64::from),
            DataType::Int64 => Self::Words(values.as_primitive::<Int64Type>().values().clone()),
            DataType::Float32 => words::<Float32Type>(values, |value| value.to_bits().into()),
            DataType::Float64 => {
                Self::Words(values.as_primitive::<Float64Type>().values().inner().clone().into())
            }
            DataType::Decimal128(..) => {
                let decimals = values.as_primitive::<Decimal128Type>().values();
                if physical == PhysicalType::Decimal {
                    return Ok(Self::Decimals(decimals.clone()));
                }
                let narrow =
                    decimals.iter().map(|&digits| i64::try_from(digits).ok()).collect::<Option<Vec<_>>>();
                Self::Words(
                    narrow.ok_or_else(|| err!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow"))?.into(),
                )
            }
            DataType::List(_) | DataType::Struct(_) => Self::Bytes(flatten(values)?),
            _ => Self::Bytes(as_bytes(values)?),
        })
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.len(),
            Self::Decimals(decimals) => decimals.len(),
            Self::Bytes(strings) => strings.len(),
        }
    }

    pub(crate) fn plain_bytes(&self, physical: PhysicalType) -> usize {
        let contents = match self {
            Self::Bytes(strings) => strings.lengths().map(|length| length as usize).sum(),
            _ => 0,
        };
        self.len() * physical.width() + contents
    }

    /// Appends some of the values in Parquet's PLAIN encoding.
    pub(crate) fn write_plain(&self, physical: PhysicalType, range: Range<usize>, out: &mut Vec<u8>) {
        match self {
            Self::Words(words) if physical.width() == 4 => {
                out.extend(words[range].iter().flat_map(|&word| (word as i32).to_le_bytes()));
            }
            Self::Words(words) => out.extend(words[range].iter().flat_map(|word| word.to_le_bytes())),
            Self::Decimals(decimals) => {
                out.extend(decimals[range].iter().flat_map(|digits| digits.to_be_bytes()))
            }
            Self::Bytes(strings) => {
                for string in range.map(|row| strings.value(row)) {
                    out.extend_from_slice(&(string.len() as u32).to_le_bytes());
                    out.extend_from_slice(string);
                }
            }
        }
    }
}

/// Each array becomes one string, so that a page needs no repetition levels.
fn flatten(lists: &dyn Array) -> Result<BinaryViewArray> {
    let mut strings = BinaryViewBuilder::with_capacity(lists.len());
    for row in 0..lists.len() {
        let bytes = postcard::to_stdvec(&Value::at(lists, row)?);
        strings.try_append_value(bytes.map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?)?;
    }
    Ok(strings.finish())
}

/// Values decoded from pages. Only the fields for its physical type are used.
pub(crate) struct DecodedValues {
    physical: PhysicalType,
    words: Vec<i64>,
    decimals: Vec<i128>,
    views: Vec<u128>,
    pages: Vec<Buffer>,
}

impl DecodedValues {
    pub(crate) fn new(physical: PhysicalType, capacity: usize) -> Self {
        let mut loaded = Self { physical, words: vec![], decimals: vec![], views: vec![], pages: vec![] };
        match physical {
            PhysicalType::Decimal => loaded.decimals.reserve_exact(capacity),
            PhysicalType::Bytes => loaded.views.reserve_exact(capacity),
            _ => loaded.words.reserve_exact(capacity),
        }
        loaded
    }

    pub(crate) fn read_delta(&mut self, page: &[u8], count: usize) -> Option<()> {
        delta::decode(page, count, &mut self.words)
    }

    pub(crate) fn read_plain(&mut self, page: Buffer, count: usize) -> Option<()> {
        let fixed = page.get(..count * self.physical.width())?;
        match self.physical {
            PhysicalType::Int32 | PhysicalType::Float32 => {
                self.words
                    .extend(fixed.as_chunks().0.iter().map(|&bytes| i64::from(i32::from_le_bytes(bytes))));
            }
            PhysicalType::Int64 | PhysicalType::Float64 => {
                self.words.extend(fixed.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)));
            }
            PhysicalType::Decimal => {
                self.decimals.extend(fixed.as_chunks().0.iter().map(|&bytes| i128::from_be_bytes(bytes)));
            }
            PhysicalType::Bytes => return self.read_strings(page, count),
        }
        Some(())
    }

    /// The views point into the page itself.
    fn read_strings(&mut self, page: Buffer, count: usize) -> Option<()> {
        let mut input = ByteReader(&page);
        let mut longest = 0;
        for _ in 0..count {
            let length = u32::from_le_bytes(*input.take(4)?.first_chunk()?) as usize;
            let offset = page.len() - input.0.len();
            self.views.push(make_view(input.take(length)?, self.pages.len() as u32, offset as u32));
            longest = longest.max(length);
        }
        if longest > INLINE_VIEW_BYTES {
            // A slice of a bigger read would keep all of that read in memory.
            let is_whole = page.capacity() < 2 * page.len();
            self.pages.push(if is_whole { page } else { Buffer::from(page.as_slice()) });
        }
        Some(())
    }

    /// The values in `layout`, and after them a NULL if `with_null`.
    pub(crate) fn finish(self, layout: &DataType, with_null: bool) -> Option<ArrayRef> {
        fn primitive<T: ArrowPrimitiveType>(
            values: Vec<T::Native>,
            nulls: Option<NullBuffer>,
            layout: &DataType,
        ) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(layout.clone()))
        }
        let Self { physical, mut words, mut decimals, mut views, pages } = self;
        let count = words.len() + decimals.len() + views.len();
        let nulls = with_null.then(|| (0..=count).map(|row| row < count).collect::<NullBuffer>());
        match physical {
            _ if !with_null => {}
            PhysicalType::Decimal => decimals.push(0),
            PhysicalType::Bytes => views.push(0),
            _ => words.push(0),
        }
        let each = words.iter().copied();
        Some(match (physical, layout) {
            (PhysicalType::Int32, DataType::Boolean) => {
                Arc::new(BooleanArray::new(each.map(|word| word as i32 != 0).collect(), nulls))
            }
            (PhysicalType::Int32, DataType::Int16) => {
                primitive::<Int16Type>(each.map(|w| w as i16).collect(), nulls, layout)
            }
            (PhysicalType::Int32, DataType::Int32) => {
                primitive::<Int32Type>(each.map(|w| w as i32).collect(), nulls, layout)
            }
            (PhysicalType::Int64, DataType::Int64) => primitive::<Int64Type>(words, nulls, layout),
            (PhysicalType::Float32, DataType::Float32) => primitive::<Float32Type>(
                each.map(|word| f32::from_bits(word as u32)).collect(),
                nulls,
                layout,
            ),
            (PhysicalType::Float64, DataType::Float64) => {
                Arc::new(PrimitiveArray::<Float64Type>::new(Buffer::from_vec(words).into(), nulls))
            }
            (PhysicalType::Int64, DataType::Decimal128(..)) => {
                primitive::<Decimal128Type>(each.map(i128::from).collect(), nulls, layout)
            }
            (PhysicalType::Decimal, DataType::Decimal128(..)) => {
                primitive::<Decimal128Type>(decimals, nulls, layout)
            }
            (PhysicalType::Bytes, DataType::Utf8View) => {
                Arc::new(StringViewArray::try_new(views.into(), pages, nulls).ok()?)
            }
            (PhysicalType::Bytes, _) => {
                let strings = BinaryViewArray::try_new(views.into(), pages, nulls).ok()?;
                if *layout == DataType::BinaryView { Arc::new(strings) } else { unflatten(&strings, layout)? }
            }
            _ => return None,
        })
    }
}

fn unflatten(strings: &BinaryViewArray, layout: &DataType) -> Option<ArrayRef> {
    let lists = strings.iter().map(|bytes| bytes.map_or(Ok(Value::Null), postcard::from_bytes));
    Value::array(layout, &lists.collect::<Result<Vec<_>, _>>().ok()?).ok()
}
