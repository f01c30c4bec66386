//! Turns the arrays that are read from a Parquet file into arrays of SQL values.
//!
//! A list of scalars becomes an array. Any other nested value becomes JSON, as `to_json` would write it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int64Array, ListArray, StringViewArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type, TimeUnit};
use seine_types::{
    ColumnInput, Error, EvalContext, Interval, Result, Type, Value, check_time_range, err, json,
};

use super::schema::{Nesting, Scalar, StoredAs};
use super::{cast, standard_type, unreadable};

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The Julian day number of 1970-01-01.
const EPOCH_DAY: i64 = 2_440_588;
/// That of 1582-10-15, the first day of the Gregorian calendar.
const GREGORIAN_DAY: i64 = 2_299_161;

/// Decodes one column.
pub(super) struct Decoder {
    shape: Nesting,
    /// Of the decoded values.
    pub(super) ty: Type,
    /// Whether some value had a part of a microsecond.
    pub(super) cut_nanoseconds: AtomicBool,
}

impl Decoder {
    /// `target` is the type of the table's column, if the table exists.
    pub(super) fn new(mut shape: Nesting, target: Option<&Type>) -> Self {
        let ty = match &mut shape {
            Nesting::Scalar(scalar) => scalar.fit(target),
            Nesting::List(item) if !matches!(target, Some(Type::Json | Type::Jsonb)) => match &mut **item {
                Nesting::Scalar(scalar) => Type::array_of(scalar.fit(target.and_then(Type::element))),
                _ => Type::Jsonb,
            },
            _ => Type::Jsonb,
        };
        Self { shape, ty, cut_nanoseconds: AtomicBool::new(false) }
    }

    /// The result has the layout of `self.ty`.
    pub(super) fn decode(&self, array: &ArrayRef, context: &EvalContext) -> Result<ArrayRef> {
        if let Nesting::Scalar(scalar) = &self.shape {
            return self.scalars(array, scalar, context);
        }
        if let (Nesting::List(item), Type::Array(element)) = (&self.shape, &self.ty)
            && let Nesting::Scalar(scalar) = &**item
        {
            let (_, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            let items = self.scalars(&items, scalar, context)?;
            return Ok(Arc::new(ListArray::try_new(element.list_field(), offsets, items, nulls)?));
        }
        Ok(Arc::new(StringViewArray::from_iter(self.documents(array, &self.shape, context)?)))
    }

    fn scalars(&self, array: &ArrayRef, scalar: &Scalar, context: &EvalContext) -> Result<ArrayRef> {
        let values = self.unchecked_scalars(array, scalar, context)?;
        check_time_range(values.as_ref(), &scalar.ty)?;
        Ok(values)
    }

    fn unchecked_scalars(
        &self,
        array: &ArrayRef,
        scalar: &Scalar,
        context: &EvalContext,
    ) -> Result<ArrayRef> {
        let meant = match &scalar.stored {
            StoredAs::Arrow(meant) => meant,
            StoredAs::Int96 => return Ok(Arc::new(scalar.in_gregorian(self.int96(array)?, MICROS_PER_DAY))),
            StoredAs::Interval => return intervals(array),
        };
        match meant {
            DataType::Timestamp(unit, _) => {
                Ok(Arc::new(scalar.in_gregorian(self.micros(array, *unit)?, MICROS_PER_DAY)))
            }
            DataType::Time32(unit) | DataType::Time64(unit) => Ok(Arc::new(self.micros(array, *unit)?)),
            DataType::Duration(unit) => {
                let interval = |micros| Interval { months: 0, days: 0, micros }.to_bytes();
                let micros = self.micros(array, *unit)?;
                Ok(Arc::new(micros.iter().map(|micros| micros.map(interval)).collect::<BinaryViewArray>()))
            }
            DataType::Date32 => {
                let days = scalar.in_gregorian(integers(array)?, 1);
                // DuckDB's -infinity is one above ours.
                let day = |day: i64| if day == -i64::from(i32::MAX) { i32::MIN } else { day as i32 };
                Ok(Arc::new(days.unary::<_, Int32Type>(day)))
            }
            DataType::Decimal256(..) => {
                let mut numbers = ColumnInput::new(&scalar.ty, array.len(), context);
                for digits in cast(array, &DataType::Utf8View).map_err(unreadable)?.as_string_view() {
                    match digits {
                        Some(digits) => numbers.push_text(digits.as_bytes())?,
                        None => numbers.push_null(),
                    }
                }
                numbers.finish()
            }
            DataType::Binary | DataType::FixedSizeBinary(_) => {
                let bytes = cast(array, &DataType::BinaryView).map_err(unreadable)?;
                cast(&bytes, &scalar.ty.layout()).map_err(|_| {
                    err!(CHARACTER_NOT_IN_REPERTOIRE, "the column holds bytes that are not UTF-8 text")
                        .hint("Load it into a bytea column.")
                })
            }
            _ => {
                let layout = scalar.ty.layout();
                let steps = [meant, &standard_type(&scalar.ty).unwrap_or(layout.clone()), &layout];
                steps.into_iter().try_fold(array.clone(), |array, to| cast(&array, to)).map_err(unreadable)
            }
        }
    }

    fn whole_micros(&self, nanos: i64) -> i64 {
        if nanos % 1000 != 0 && !self.cut_nanoseconds.load(Ordering::Relaxed) {
            self.cut_nanoseconds.store(true, Ordering::Relaxed);
        }
        nanos.div_euclid(1000)
    }

    fn micros(&self, array: &ArrayRef, unit: TimeUnit) -> Result<Int64Array> {
        integers(array)?.try_unary(|count| match unit {
            // The infinities are the same in every unit, and DuckDB's -infinity is one above ours.
            _ if count == i64::MAX => Ok(i64::MAX),
            _ if count <= -i64::MAX => Ok(i64::MIN),
            TimeUnit::Second => count.checked_mul(1_000_000).ok_or_else(out_of_range),
            TimeUnit::Millisecond => count.checked_mul(1000).ok_or_else(out_of_range),
            TimeUnit::Microsecond => Ok(count),
            TimeUnit::Nanosecond => Ok(self.whole_micros(count)),
        })
    }

    /// Each value is the nanoseconds of its day in eight bytes, and then its Julian day number in four.
    fn int96(&self, array: &ArrayRef) -> Result<Int64Array> {
        let micros = |bytes: &[u8]| {
            let nanos = i64::from_le_bytes(*bytes.first_chunk()?);
            let day = i64::from(i32::from_le_bytes(*bytes.last_chunk()?)) - EPOCH_DAY;
            day.checked_mul(MICROS_PER_DAY)?.checked_add(self.whole_micros(nanos))
        };
        let values = array.as_fixed_size_binary().iter();
        values.map(|bytes| bytes.map(|bytes| micros(bytes).ok_or_else(out_of_range)).transpose()).collect()
    }

    /// The JSON text of each row that is not NULL.
    fn documents(
        &self,
        array: &ArrayRef,
        shape: &Nesting,
        context: &EvalContext,
    ) -> Result<Vec<Option<String>>> {
        let members = |array, shape| -> Result<Vec<String>> {
            let documents = self.documents(array, shape, context)?.into_iter();
            Ok(documents.map(|document| document.unwrap_or_else(|| "null".into())).collect())
        };
        let join = |members: &[String], offsets: &[i32], [open, close]: [char; 2]| -> Vec<String> {
            let row = |ends: &[i32]| {
                format!("{open}{}{close}", members[ends[0] as usize..ends[1] as usize].join(","))
            };
            offsets.windows(2).map(row).collect()
        };
        let rows = match shape {
            Nesting::Scalar(scalar) => {
                let document = |value: &Value| {
                    let mut text = String::new();
                    json::write_value(value, &scalar.ty, context, &mut text).map(|()| text)
                };
                Value::all(&self.scalars(array, scalar, context)?)?
                    .iter()
                    .map(document)
                    .collect::<Result<_>>()?
            }
            Nesting::List(item) => {
                let lists = array.as_list::<i32>();
                join(&members(lists.values(), item)?, lists.value_offsets(), ['[', ']'])
            }
            Nesting::Map { key, value } => {
                let maps = array.as_map();
                let entry = |(key, value): (String, String)| match key.starts_with('"') {
                    true => format!("{key}:{value}"),
                    false => format!("{}:{value}", json_string(&key)),
                };
                let entries = members(maps.keys(), key)?.into_iter().zip(members(maps.values(), value)?);
                join(&entries.map(entry).collect::<Vec<_>>(), maps.value_offsets(), ['{', '}'])
            }
            Nesting::Struct(fields) => {
                let mut objects = vec![String::new(); array.len()];
                for ((name, shape), column) in fields.iter().zip(array.as_struct().columns()) {
                    let name = json_string(name);
                    for (object, member) in objects.iter_mut().zip(members(column, shape)?) {
                        object.extend([if object.is_empty() { "" } else { "," }, &name, ":", &member]);
                    }
                }
                objects.into_iter().map(|members| format!("{{{members}}}")).collect()
            }
        };
        Ok(rows.into_iter().enumerate().map(|(row, text)| array.is_valid(row).then_some(text)).collect())
    }
}

impl Scalar {
    /// Uses the target column's type to resolve what the file leaves ambiguous, and returns the type of the
    /// decoded values.
    fn fit(&mut self, target: Option<&Type>) -> Type {
        self.ty = match (&self.ty, &self.stored, target) {
            // Spark, Hive and Impala mean UTC by it, whatever the session's zone.
            (_, StoredAs::Int96, Some(Type::TimestampTz(_))) => Type::TimestampTz(None),
            (Type::Bytea, StoredAs::Arrow(DataType::FixedSizeBinary(16)), Some(Type::Uuid)) => Type::Uuid,
            (Type::Bytea, _, None | Some(Type::Bytea | Type::Geometry(_) | Type::Geography(_))) => {
                Type::Bytea
            }
            // Some writers do not mark their strings.
            (Type::Bytea, ..) => Type::Text,
            // Printed as a real, a large whole number would lose its last digits.
            (Type::Float4, _, Some(Type::Int2 | Type::Int4 | Type::Int8)) => Type::Float8,
            (ty, ..) => ty.clone(),
        };
        self.ty.clone()
    }

    /// Moves each Julian date to the Gregorian one with the same year, month and day.
    fn in_gregorian(&self, moments: Int64Array, units_per_day: i64) -> Int64Array {
        if !self.is_julian {
            return moments;
        }
        moments.unary(|moment| {
            let day = moment.div_euclid(units_per_day) + EPOCH_DAY;
            if !(0..GREGORIAN_DAY).contains(&day) {
                return moment;
            }
            // In years that start in March, so that a leap day comes last.
            let year = (4 * (day + 32_082) + 3) / 1461 - 4800;
            moment - (year.div_euclid(100) - year.div_euclid(400) - 2) * units_per_day
        })
    }
}

fn integers(array: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(array, &DataType::Int64).map_err(unreadable)?.as_primitive::<Int64Type>().clone())
}

/// Each value is months, days and milliseconds, in four bytes each.
fn intervals(array: &ArrayRef) -> Result<ArrayRef> {
    let interval = |bytes: &[u8]| {
        let &[months, days, millis] = bytes.as_chunks().0 else { return Err(out_of_range()) };
        let micros = i64::from(u32::from_le_bytes(millis)) * 1000;
        Ok(Interval { months: i32::from_le_bytes(months), days: i32::from_le_bytes(days), micros }.to_bytes())
    };
    let intervals = array.as_fixed_size_binary().iter().map(|bytes| bytes.map(interval).transpose());
    Ok(Arc::new(intervals.collect::<Result<BinaryViewArray>>()?))
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn out_of_range() -> Error {
    err!(DATETIME_FIELD_OVERFLOW, "a time in the Parquet data is out of range")
}
