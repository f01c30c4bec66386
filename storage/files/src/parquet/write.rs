//! Writes a query's rows as a Parquet file.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, RecordBatch, StringViewBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use seine_types::{ColumnOutput, Error, EvalContext, Result, Type, err};

use super::{cast, geoparquet, standard_type};
use crate::batches::{BatchSource, CHUNK_BYTES};
use crate::io::ByteSink;

/// A row group is written once it holds this much, or this fraction of `memory_limit` if that is less. It
/// is in memory about three times over while it is written.
const MAX_ROW_GROUP_BYTES: usize = 64 << 20;
const ROW_GROUP_MEMORY_DIVISOR: usize = 16;

fn unwritable(cause: impl std::fmt::Display) -> Error {
    err!(DATA_EXCEPTION, "could not write the Parquet data: {cause}")
}

/// Gives the number of rows. A type that Parquet lacks is written as text.
pub(crate) fn export(source: BatchSource<'_>, sink: ByteSink<'_>) -> Result<u64> {
    let BatchSource { context, columns, batches, rows_written, memory_limit_bytes } = source;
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
    let row_group_bytes = MAX_ROW_GROUP_BYTES.min(memory_limit_bytes / ROW_GROUP_MEMORY_DIVISOR);
    let mut send = |bytes: &[u8]| bytes.chunks(CHUNK_BYTES).try_for_each(|part| sink(part, &[part.len()]));
    for batch in batches {
        let batch = batch?;
        let arrays = batch.columns().iter().zip(columns).zip(&mut surveys);
        let arrays = arrays.map(|((array, (_, ty)), survey)| match (standard_type(ty), survey) {
            (Some(to), _) => cast(array, &to).map_err(unwritable),
            (None, Some(survey)) => geoparquet::as_wkb(array, survey),
            (None, None) => as_text(array, ty, context),
        });
        let arrays = arrays.collect::<Result<_>>()?;
        writer.write(&RecordBatch::try_new(schema.clone(), arrays)?).map_err(unwritable)?;
        if writer.memory_size() > row_group_bytes {
            writer.flush().map_err(unwritable)?;
        }
        send(writer.inner())?;
        writer.inner_mut().clear();
        rows_written.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
    }
    if let Some(metadata) = geoparquet::metadata(columns, &surveys) {
        writer.append_key_value_metadata(metadata);
    }
    send(&writer.into_inner().map_err(unwritable)?)?;
    Ok(rows_written.load(Ordering::Relaxed))
}

fn as_text(array: &ArrayRef, ty: &Type, context: &EvalContext) -> Result<ArrayRef> {
    let output = ColumnOutput::text(array, ty, context)?;
    let mut texts = StringViewBuilder::new();
    let mut text = Vec::new();
    for row in 0..array.len() {
        text.clear();
        let value = (!output.is_null(row)).then(|| output.write(row, &mut text)).transpose()?;
        texts.append_option(value.map(|()| String::from_utf8_lossy(&text)));
    }
    Ok(Arc::new(texts.finish()))
}
