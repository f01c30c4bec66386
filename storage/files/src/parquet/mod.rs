//! Parquet files, in the standard types that other tools use.

mod decode;
mod geoparquet;
mod read;
mod schema;
mod write;

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};
use seine_types::{DECIMAL_DIGITS, Error, NumericForm, Result, Type, err};

pub(super) use read::{columns, load};
pub(super) use write::export;

use crate::io::InputFile;

const MAGIC: &[u8] = b"PAR1\x15";

fn unreadable(cause: impl std::fmt::Display) -> Error {
    err!(BAD_COPY_FILE_FORMAT, "could not read the Parquet data: {cause}")
}

pub(super) fn recognizes(input: &InputFile) -> Result<bool> {
    Ok(input.blocks()?()?.is_some_and(|block| block.starts_with(MAGIC)))
}

/// The standard Arrow type that has the same representation as a SQL type, if there is one.
fn standard_type(ty: &Type) -> Option<DataType> {
    Some(match ty {
        Type::Bool | Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Oid => {
            ty.layout()
        }
        Type::Text | Type::Varchar(_) | Type::Char(_) | Type::Name | Type::Bytea => ty.layout(),
        Type::Numeric(form) => {
            let scale = form.fixed_scale()?;
            let declared = if let NumericForm::Declared { precision, .. } = form {
                *precision as u8
            } else {
                DECIMAL_DIGITS
            };
            DataType::Decimal128(declared.max(scale), scale as i8)
        }
        Type::Date => DataType::Date32,
        Type::Time(_) => DataType::Time64(TimeUnit::Microsecond),
        Type::Timestamp(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TimestampTz(_) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        Type::Array(element) => DataType::new_list(standard_type(element)?, true),
        _ => return None,
    })
}

/// A value that does not fit is an error, never a NULL.
fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, arrow::error::ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}
