//! What a Parquet file's columns mean.
//!
//! Arrow's reader loses some information: the months of an INTERVAL, the range of an INT96 timestamp, and the
//! ENUM, UUID and JSON annotations. So the first two are read as plain bytes, and each column gets a
//! [`Nesting`] that says how to decode its leaves.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as ParquetType, TypePtr};
use seine_types::{NumericForm, Result, Type, err};

use super::unreadable;
use crate::io::InputFile;

/// The size of an INT96 timestamp and of an INTERVAL.
const WIDE_BYTES: i32 = 12;

#[derive(Clone)]
pub(super) enum Nesting {
    Scalar(Scalar),
    List(Box<Nesting>),
    Map { key: Box<Nesting>, value: Box<Nesting> },
    Struct(Vec<(String, Nesting)>),
}

#[derive(Clone)]
pub(super) struct Scalar {
    pub(super) ty: Type,
    pub(super) stored: StoredAs,
    /// Whether days before October 1582 are numbered as in the Julian calendar.
    pub(super) is_julian: bool,
}

#[derive(Clone)]
pub(super) enum StoredAs {
    /// As this Arrow type, or as an integer with the same bits.
    Arrow(DataType),
    Int96,
    Interval,
}

pub(super) struct ParquetFile {
    pub(super) metadata: ArrowReaderMetadata,
    pub(super) headings: Vec<String>,
    /// For each column; `None` if its type is not supported.
    shapes: Vec<Option<Nesting>>,
}

impl ParquetFile {
    pub(super) fn open(input: &InputFile) -> Result<Self> {
        let original = ParquetMetaDataReader::new().parse_and_finish(&input.file).map_err(unreadable)?;
        let file = original.file_metadata().clone();
        let metadata = readable(original).map_err(unreadable)?;
        // Arrow's writers store durations as bare integers, and say so only in a schema of their own.
        let mut hints = Vec::new();
        if let Ok(schema) = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()) {
            schema.fields().iter().for_each(|field| leaf_types(field.data_type(), &mut hints));
        }
        let mut leaves = Leaves { file: &file, hints, next: 0 };
        let fields = metadata.schema().fields();
        let shape =
            |(field, root): (&Arc<Field>, &TypePtr)| leaves.shape(field).filter(|_| !has_variant(root));
        let shapes = fields.iter().zip(file.schema().get_fields()).map(shape).collect();
        let headings = fields.iter().map(|field| field.name().clone()).collect();
        Ok(Self { metadata, headings, shapes })
    }

    pub(super) fn description(&self) -> &FileMetaData {
        self.metadata.metadata().file_metadata()
    }

    pub(super) fn is_nested(&self, position: usize) -> bool {
        !matches!(self.shapes[position], Some(Nesting::Scalar(_)))
    }

    pub(super) fn shape(&self, position: usize) -> Result<Nesting> {
        self.shapes[position].clone().ok_or_else(|| {
            let field = self.metadata.schema().field(position);
            let is_variant = has_variant(&self.description().schema().get_fields()[position]);
            let ty = if is_variant { "VARIANT".to_owned() } else { field.data_type().to_string() };
            err!(FEATURE_NOT_SUPPORTED, "Parquet column \"{}\" has the type {ty}", field.name())
                .hint("List the other columns, as in COPY t (a, b), to leave it out.")
        })
    }
}

/// The file's metadata, with the types that Arrow would misread turned into bytes.
fn readable(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata, ParquetError> {
    let file = metadata.file_metadata();
    let schema = SchemaDescriptor::new(with_wide_as_bytes(&file.schema_descr().root_schema_ptr())?);
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        Arc::new(schema),
        None,
    );
    let metadata = ParquetMetaData::new(file, metadata.into_builder().take_row_groups());
    ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new().with_skip_arrow_metadata(true))
}

fn with_wide_as_bytes(ty: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = ty.get_basic_info();
    Ok(Arc::new(match &**ty {
        ParquetType::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(with_wide_as_bytes).collect::<Result<_, _>>()?;
            ParquetType::GroupType { basic_info: basic_info.clone(), fields }
        }
        _ if ty.get_physical_type() == PhysicalType::INT96
            || info.converted_type() == ConvertedType::INTERVAL =>
        {
            ParquetType::primitive_type_builder(info.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
                .with_repetition(info.repetition())
                .with_length(WIDE_BYTES)
                .build()?
        }
        _ => return Ok(ty.clone()),
    }))
}

fn has_variant(ty: &TypePtr) -> bool {
    matches!(ty.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_)))
        || ty.is_group() && ty.get_fields().iter().any(has_variant)
}

fn leaf_types(ty: &DataType, leaves: &mut Vec<DataType>) {
    match ty {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => leaf_types(item.data_type(), leaves),
        DataType::Struct(fields) => fields.iter().for_each(|field| leaf_types(field.data_type(), leaves)),
        DataType::Dictionary(_, value) => leaf_types(value, leaves),
        leaf => leaves.push(leaf.clone()),
    }
}

/// The file's leaf columns, in the order in which a walk of its Arrow schema meets them.
struct Leaves<'a> {
    file: &'a FileMetaData,
    /// For each leaf, its type in the writer's own Arrow schema.
    hints: Vec<DataType>,
    next: usize,
}

impl Leaves<'_> {
    /// Passes all of a field's leaves, even if one is not supported.
    fn shape(&mut self, field: &Field) -> Option<Nesting> {
        match field.data_type() {
            DataType::List(item) => Some(Nesting::List(self.shape(item)?.into())),
            DataType::Map(entry, _) => {
                let Nesting::Struct(parts) = self.shape(entry)? else { return None };
                let [(_, key), (_, value)] = <[_; 2]>::try_from(parts).ok()?;
                Some(Nesting::Map { key: key.into(), value: value.into() })
            }
            DataType::Struct(fields) => {
                let shapes: Vec<_> =
                    fields.iter().map(|field| Some((field.name().clone(), self.shape(field)?))).collect();
                shapes.into_iter().collect::<Option<_>>().map(Nesting::Struct)
            }
            read => {
                let position = self.next;
                self.next += 1;
                let column = self.file.schema_descr().columns().get(position)?;
                self.scalar(column, read, self.hints.get(position)).map(Nesting::Scalar)
            }
        }
    }

    fn scalar(&self, column: &ColumnDescPtr, read: &DataType, hint: Option<&DataType>) -> Option<Scalar> {
        let meant = match (read, hint) {
            (DataType::Int32 | DataType::Int64, Some(hint)) if hint.is_temporal() => hint,
            _ => read,
        };
        let arrow = StoredAs::Arrow(meant.clone());
        let (ty, stored) = match (column.logical_type_ref(), column.converted_type()) {
            _ if column.physical_type() == PhysicalType::INT96 => (Type::Timestamp(None), StoredAs::Int96),
            (_, ConvertedType::INTERVAL) => (Type::Interval(None), StoredAs::Interval),
            (Some(LogicalType::Uuid), _) => (Type::Uuid, arrow),
            (Some(LogicalType::Enum), _) | (_, ConvertedType::ENUM) => (Type::Text, arrow),
            (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => (Type::Json, arrow),
            _ => (type_of(meant)?, arrow),
        };
        let is_julian = match stored {
            StoredAs::Int96 => self.is_from_old_spark("3.1", "org.apache.spark.legacyINT96"),
            _ => self.is_from_old_spark("3.0", "org.apache.spark.legacyDateTime"),
        };
        Some(Scalar { ty, stored, is_julian })
    }

    /// Spark wrote Julian dates before the version `since`, and still does in a mode that it marks with `key`.
    fn is_from_old_spark(&self, since: &str, key: &str) -> bool {
        self.file.key_value_metadata().into_iter().flatten().any(|entry| {
            let is_old = entry.value.as_deref().is_some_and(|version| version < since);
            entry.key == key || entry.key == "org.apache.spark.version" && is_old
        })
    }
}

fn type_of(ty: &DataType) -> Option<Type> {
    Some(match ty {
        DataType::Boolean => Type::Bool,
        DataType::Int8 | DataType::UInt8 | DataType::Int16 => Type::Int2,
        DataType::UInt16 | DataType::Int32 => Type::Int4,
        DataType::UInt32 | DataType::Int64 => Type::Int8,
        DataType::UInt64 => Type::Numeric(NumericForm::Declared { precision: 20, scale: 0 }),
        DataType::Float16 | DataType::Float32 => Type::Float4,
        DataType::Float64 => Type::Float8,
        &DataType::Decimal128(precision, scale @ 0..) => {
            Type::Numeric(NumericForm::Declared { precision: precision.into(), scale: scale.into() })
        }
        DataType::Decimal256(..) => Type::Numeric(NumericForm::Free),
        DataType::Utf8 | DataType::Null => Type::Text,
        DataType::Binary | DataType::FixedSizeBinary(_) => Type::Bytea,
        DataType::Date32 | DataType::Date64 => Type::Date,
        DataType::Time32(_) | DataType::Time64(_) => Type::Time(None),
        DataType::Timestamp(_, None) => Type::Timestamp(None),
        DataType::Timestamp(_, Some(_)) => Type::TimestampTz(None),
        DataType::Duration(_) => Type::Interval(None),
        _ => return None,
    })
}
