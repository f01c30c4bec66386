//! Parquet files, in the standard types that other tools use.
//!
//! A value that is read passes through its column's own input, so a file is checked as text would be.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, RecordBatch, StringViewBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, LogicalType, ZstdLevel};
use parquet::file::properties::WriterProperties;
use seine_planner::Env;
use seine_planner::session::{CopyIn, CopyOut};
use seine_planner::types::{self, ColumnOutput};
use seine_storage::types::{DECIMAL_DIGITS, NumericForm, Type};
use seine_storage::{Error, Result, err};

use super::batch::{self, Builder, Fault};
use super::files::Input;
use super::options::Options;
use super::write::Sink;
use super::{geoparquet, matching};

const MAGIC: &[u8] = b"PAR1\x15";
const BATCH_ROWS: usize = 8192;
/// A row group is written once it holds this much, which bounds a writer's memory.
const ROW_GROUP_BYTES: usize = 64 << 20;

type Reader = ParquetRecordBatchReaderBuilder<std::fs::File>;

fn unreadable(cause: impl std::fmt::Display) -> Error {
    err!(BAD_COPY_FILE_FORMAT, "could not read the Parquet data: {cause}")
}

fn unwritable(cause: impl std::fmt::Display) -> Error {
    err!(DATA_EXCEPTION, "could not write the Parquet data: {cause}")
}

pub(super) fn recognizes(input: &Input) -> Result<bool> {
    Ok(input.blocks()?()?.is_some_and(|block| block.starts_with(MAGIC)))
}

fn open(input: &Input) -> Result<Reader> {
    let file = input.file.try_clone().map_err(|cause| input.failure(&cause))?;
    Reader::try_new_with_options(file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
        .map_err(unreadable)
}

/// The type that holds a file's column.
fn column_type(reader: &Reader, position: usize) -> Result<Type> {
    // Arrow shows a UUID as plain bytes.
    match reader.parquet_schema().root_schema().get_fields()[position].get_basic_info().logical_type_ref() {
        Some(LogicalType::Uuid) => Ok(Type::Uuid),
        _ => type_of(reader.schema().field(position)),
    }
}

fn type_of(field: &Field) -> Result<Type> {
    Ok(match field.data_type() {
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
        DataType::Utf8 | DataType::Null | DataType::Decimal256(..) => Type::Text,
        DataType::Binary | DataType::FixedSizeBinary(_) => Type::Bytea,
        DataType::Date32 => Type::Date,
        DataType::Time32(_) | DataType::Time64(_) => Type::Time(None),
        DataType::Timestamp(_, None) => Type::Timestamp(None),
        DataType::Timestamp(_, Some(_)) => Type::TimestampTz(None),
        DataType::List(item) if !item.data_type().is_nested() => Type::array_of(type_of(item)?),
        other => {
            let error =
                err!(FEATURE_NOT_SUPPORTED, "Parquet column \"{}\" has the type {other}", field.name());
            return Err(error.hint("List the other columns, as in COPY t (a, b), to leave it out."));
        }
    })
}

/// The standard Arrow type with the same bits as ours, if there is one.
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

/// The name and type of each column of a table that would hold the file.
pub(super) fn columns(input: &Input) -> Result<Vec<(String, String)>> {
    let reader = open(input)?;
    let headings: Vec<_> = reader.schema().fields().iter().map(|field| field.name().clone()).collect();
    let names = matching::column_names(&headings);
    let column = |at: usize| {
        let ty = match geoparquet::described(reader.metadata().file_metadata(), at)? {
            Some(shapes) => geoparquet::spelling(shapes),
            None => spelling(&column_type(&reader, at)?),
        };
        Ok((names[at].clone(), ty))
    };
    data_columns(&reader).into_iter().map(column).collect()
}

/// The positions of all columns but those that only hold the boxes of another's shapes.
fn data_columns(reader: &Reader) -> Vec<usize> {
    let (boxes, fields) =
        (geoparquet::box_columns(reader.metadata().file_metadata()), reader.schema().fields());
    (0..fields.len())
        .filter(|&at| !(fields[at].data_type().is_nested() && boxes.contains(fields[at].name())))
        .collect()
}

fn spelling(ty: &Type) -> String {
    match ty {
        Type::Array(element) => spelling(element) + "[]",
        Type::Numeric(NumericForm::Declared { precision, scale }) => format!("numeric({precision}, {scale})"),
        Type::Bool => "boolean".into(),
        Type::Time(_) => "time".into(),
        Type::Timestamp(_) => "timestamp".into(),
        Type::TimestampTz(_) => "timestamptz".into(),
        // The rest are variants without fields, named as in the catalog.
        _ => format!("{ty:?}").to_ascii_lowercase(),
    }
}

/// `table` has the columns that the statement may fill.
pub(super) fn load(copy: &mut CopyIn, table: &[String], options: &Options, input: &Input) -> Result<()> {
    let reader = open(input)?;
    let fields = reader.schema().fields().clone();
    let headings: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    let pairs = matching::pair(&headings, &data_columns(&reader), table)?;
    pairs.note.iter().for_each(|note| copy.env.notice(err!(SUCCESSFUL_COMPLETION, "{note}")));
    copy.leave_out(&pairs.left_out)?;
    copy.choose_columns(&pairs.columns)?;
    // A projected batch keeps the file's order of columns.
    let source = |&at: &usize| {
        Ok((pairs.sources.iter().filter(|&&other| other < at).count(), column_type(&reader, at)?))
    };
    let sources = pairs.sources.iter().map(source).collect::<Result<Vec<_>>>()?;
    let srid = |(&at, column)| geoparquet::srid(reader.metadata().file_metadata(), at, column);
    let srids = pairs.sources.iter().zip(copy.columns()).map(srid).collect::<Result<Vec<_>>>()?;
    let projection = ProjectionMask::roots(reader.parquet_schema(), pairs.sources.iter().copied());
    let mut batches =
        reader.with_projection(projection).with_batch_size(BATCH_ROWS).build().map_err(unreadable)?;
    let copy = &*copy;
    batch::load(
        copy,
        options,
        0,
        &mut || batches.next().transpose().map_err(unreadable),
        &|batch: RecordBatch| {
            let ours = |(at, ty): &(usize, Type)| {
                let standard = standard_type(ty)
                    .map_or(Ok(batch.column(*at).clone()), |to| cast(batch.column(*at), &to));
                standard.and_then(|array| cast(&array, &ty.layout())).map_err(unreadable)
            };
            let arrays = sources.iter().map(ours).collect::<Result<Vec<_>>>()?;
            let mut outputs = Vec::new();
            for (((array, (_, from)), (_, to)), &srid) in
                arrays.iter().zip(&sources).zip(copy.columns()).zip(&srids)
            {
                let is_wkb = *from == Type::Bytea && matches!(to, Type::Geometry(_) | Type::Geography(_));
                let binary = is_wkb || types::oid(from, &copy.env) == types::oid(to, &copy.env);
                let output = if binary { ColumnOutput::binary } else { ColumnOutput::text };
                outputs.push((output(array, from, &copy.env)?, binary, if is_wkb { srid } else { 0 }));
            }
            let mut builder = Builder::new(copy, options, batch.num_rows());
            let fault = convert(&outputs, batch.num_rows(), &mut builder).err();
            builder.finish(Vec::new(), fault)
        },
    )
}

/// Each output comes with whether it writes the binary form, and the SRID that its shapes take, or 0.
fn convert(
    outputs: &[(ColumnOutput<'_>, bool, i32)],
    rows: usize,
    builder: &mut Builder<'_>,
) -> Result<(), Fault> {
    let (mut value, mut wkb) = (Vec::new(), Vec::new());
    builder.tally.lines = rows as u64;
    'rows: for (row, line) in (0..rows).zip(1..) {
        for (position, (output, binary, srid)) in outputs.iter().enumerate() {
            let input = &mut builder.inputs[position];
            if output.is_null(row) {
                input.push_null();
                continue;
            }
            value.clear();
            let written = if *srid == 0 {
                output.write(row, &mut value)
            } else {
                wkb.clear();
                output.write(row, &mut wkb).and_then(|()| geoparquet::extend(&wkb, *srid, &mut value))
            };
            if let Err(error) = written
                .and_then(|()| if *binary { input.push_binary(&value) } else { input.push_text(&value) })
            {
                builder.reject(position, if *binary { b"..." } else { &value }, error, line)?;
                continue 'rows;
            }
        }
        builder.tally.rows.push((line, 0..0));
    }
    Ok(())
}

/// Gives the number of rows. A type that Parquet lacks is written as text.
pub(super) fn unload(copy: CopyOut, sink: Sink<'_>) -> Result<u64> {
    let CopyOut { env, columns, batches, progress, .. } = copy;
    let mut surveys: Vec<_> = columns.iter().map(|(_, ty)| geoparquet::survey(ty)).collect();
    let field = |(name, ty): &(String, Type)| {
        let wkb = geoparquet::survey(ty).map(|_| DataType::BinaryView);
        Field::new(name, standard_type(ty).or(wkb).unwrap_or(DataType::Utf8View), true)
    };
    let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
    if columns.is_empty() {
        return Err(unwritable("it needs at least one column"));
    }
    let properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options).map_err(unwritable)?;
    let mut send = |bytes: Vec<u8>| {
        bytes.chunks(super::chunks::CHUNK_BYTES).try_for_each(|part| sink(part, &[part.len()]))
    };
    for batch in batches {
        let batch = batch?;
        let arrays = batch.columns().iter().zip(&columns).zip(&mut surveys);
        let arrays = arrays.map(|((array, (_, ty)), survey)| match (standard_type(ty), survey) {
            (Some(to), _) => cast(array, &to).map_err(unwritable),
            (None, Some(survey)) => geoparquet::as_wkb(array, survey),
            (None, None) => as_text(array, ty, &env),
        });
        let arrays = arrays.collect::<Result<_>>()?;
        writer.write(&RecordBatch::try_new(schema.clone(), arrays)?).map_err(unwritable)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush().map_err(unwritable)?;
        }
        send(std::mem::take(writer.inner_mut()))?;
        progress.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
    }
    if let Some(metadata) = geoparquet::metadata(&columns, &surveys) {
        writer.append_key_value_metadata(metadata);
    }
    send(writer.into_inner().map_err(unwritable)?)?;
    Ok(progress.rows.load(Ordering::Relaxed))
}

fn as_text(array: &ArrayRef, ty: &Type, env: &Env) -> Result<ArrayRef> {
    let (output, mut texts, mut text) =
        (ColumnOutput::text(array, ty, env)?, StringViewBuilder::new(), Vec::new());
    for row in 0..array.len() {
        text.clear();
        let value = (!output.is_null(row)).then(|| output.write(row, &mut text)).transpose()?;
        texts.append_option(value.map(|()| String::from_utf8_lossy(&text)));
    }
    Ok(Arc::new(texts.finish()))
}
