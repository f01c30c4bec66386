//! Loads a Parquet file. Each value passes through its column's own input, so it is checked as text would be.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use seine_types::memory::BATCH_BYTES;
use seine_types::{ColumnOutput, Error, EvalContext, NumericForm, Result, Type, err};

use super::decode::Decoder;
use super::schema::ParquetFile;
use super::{geoparquet, unreadable};
use crate::batches::builder::{self, BatchBuilder, RowError};
use crate::batches::{BatchSink, matching};
use crate::io::InputFile;
use crate::options::FormatOptions;

const BATCH_ROWS: usize = 8192;

/// The name and type of each column of a table that would hold the file.
pub(crate) fn columns(input: &InputFile) -> Result<Vec<(String, String)>> {
    let file = ParquetFile::open(input)?;
    let names = matching::column_names(&file.headings);
    let column = |at: usize| {
        let ty = match geoparquet::described(file.description(), at)? {
            Some(shapes) => geoparquet::spelling(shapes),
            None => spelling(&Decoder::new(file.shape(at)?, None).ty),
        };
        Ok((names[at].clone(), ty))
    };
    data_columns(&file).into_iter().map(column).collect()
}

/// The positions of all columns except GeoParquet's bounding-box columns.
fn data_columns(file: &ParquetFile) -> Vec<usize> {
    let boxes = geoparquet::box_columns(file.description());
    (0..file.headings.len())
        .filter(|&at| !(file.is_nested(at) && boxes.contains(&file.headings[at])))
        .collect()
}

fn spelling(ty: &Type) -> String {
    match ty {
        Type::Array(element) => spelling(element) + "[]",
        Type::Numeric(NumericForm::Declared { precision, scale }) => format!("numeric({precision}, {scale})"),
        Type::Numeric(_) => "numeric".into(),
        Type::Bool => "boolean".into(),
        Type::Time(_) => "time".into(),
        Type::Timestamp(_) => "timestamp".into(),
        Type::TimestampTz(_) => "timestamptz".into(),
        Type::Interval(_) => "interval".into(),
        // The rest are variants without fields, named as in the catalog.
        _ => format!("{ty:?}").to_ascii_lowercase(),
    }
}

/// One of the file's columns, and how it is converted to one of the table's.
struct FileColumn {
    /// In a batch, which keeps the file's order of columns.
    position: usize,
    heading: String,
    decoder: Decoder,
    form: Conversion,
}

/// How a value is handed to the table's column.
#[derive(Clone, Copy)]
enum Conversion {
    Binary,
    /// WKB, to be given this SRID.
    Shape(i32),
    Text,
    /// A float or a decimal for an integer column: text without an exponent or a fraction of zeros.
    Whole,
}

impl FileColumn {
    fn new(
        file: &ParquetFile,
        at: usize,
        position: usize,
        column: &(String, Type),
        sink: &dyn BatchSink,
    ) -> Result<Self> {
        let (name, to) = column;
        let heading = file.headings[at].clone();
        let decoder = Decoder::new(file.shape(at)?, Some(to));
        let srid = geoparquet::srid(file.description(), at, column)?;
        if lacks_unit(&decoder.ty, to) {
            let error =
                err!(DATATYPE_MISMATCH, "Parquet column \"{heading}\" holds numbers with no unit of time");
            return Err(error.hint(format!(
                "Load it into a column of numbers in place of \"{name}\", and convert it in SQL."
            )));
        }
        let form = match (&decoder.ty, to) {
            (Type::Bytea, Type::Geometry(_) | Type::Geography(_)) if srid == 0 => Conversion::Binary,
            (Type::Bytea, Type::Geometry(_) | Type::Geography(_)) => Conversion::Shape(srid),
            (Type::Float8 | Type::Numeric(_), Type::Int2 | Type::Int4 | Type::Int8) => Conversion::Whole,
            (from, _) if seine_types::oid(from, sink.context()) == seine_types::oid(to, sink.context()) => {
                Conversion::Binary
            }
            _ => Conversion::Text,
        };
        Ok(Self { position, heading, decoder, form })
    }

    /// What the table's type may not keep. Nanoseconds are known only once the column is read.
    fn loss(&self, (name, to): &(String, Type)) -> Option<String> {
        let lost = match (element_or_self(&self.decoder.ty), element_or_self(to)) {
            (Type::TimestampTz(_), Type::Timestamp(_)) => "its time zone: times are in the session's",
            (Type::Timestamp(_) | Type::TimestampTz(_), Type::Time(_)) => "its dates",
            (Type::Timestamp(_) | Type::TimestampTz(_), Type::Date) => "any time of day",
            (
                Type::Numeric(NumericForm::Declared { scale, .. }),
                Type::Numeric(NumericForm::Declared { scale: kept, .. }),
            ) if scale <= kept => return None,
            (Type::Float4 | Type::Float8 | Type::Numeric(_), Type::Numeric(NumericForm::Declared { .. })) => {
                "any decimals past its scale"
            }
            (Type::Int4 | Type::Float8, Type::Float4)
            | (Type::Int8 | Type::Numeric(_), Type::Float4 | Type::Float8) => {
                "any digits past a float's precision"
            }
            _ if self.decoder.cut_nanoseconds.load(Ordering::Relaxed) => "its nanoseconds",
            _ => return None,
        };
        Some(format!("\"{name}\" loses {lost}"))
    }
}

fn element_or_self(ty: &Type) -> &Type {
    ty.element().unwrap_or(ty)
}

/// Whether bare numbers would be taken for times. They might count days, seconds or nanoseconds.
fn lacks_unit(from: &Type, to: &Type) -> bool {
    matches!(
        (element_or_self(from), element_or_self(to)),
        (
            Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_),
            Type::Interval(_) | Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_),
        )
    )
}

/// `table` has the columns that the statement may fill.
pub(crate) fn load(
    sink: &mut dyn BatchSink,
    table: &[(String, Type)],
    options: &FormatOptions,
    input: &InputFile,
) -> Result<()> {
    let file = ParquetFile::open(input)?;
    let mapping =
        matching::match_by_name(&file.headings, &data_columns(&file), table, &input.partition_values)?;
    let constants = mapping.choose_columns(sink)?;
    let sink = &*sink;
    let source = |(&at, column)| {
        let position = mapping.sources.iter().filter(|&&other| other < at).count();
        FileColumn::new(&file, at, position, column, sink)
    };
    let sources = mapping.sources.iter().zip(sink.columns()).map(source).collect::<Result<Vec<_>>>()?;
    let projection = ProjectionMask::roots(file.metadata.parquet_schema(), mapping.sources.iter().copied());
    let handle = input.file.try_clone().map_err(|cause| input.failure(&cause))?;
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(handle, file.metadata.clone());
    let mut batches =
        reader.with_projection(projection).with_batch_size(batch_rows(&file)).build().map_err(unreadable)?;
    // A value that changes its type does so as text, which the session's way of printing must not alter.
    let mut context = EvalContext::clone(sink.context());
    context.settings = Arc::new(context.settings.with_exact_output());
    let parse = |batch: RecordBatch| {
        let decode = |source: &FileColumn| {
            let in_column = |error: Error| error.context(format!("Parquet column \"{}\"", source.heading));
            source.decoder.decode(batch.column(source.position), &context).map_err(in_column)
        };
        let arrays = sources.iter().map(decode).collect::<Result<Vec<_>>>()?;
        let mut outputs = Vec::new();
        for (array, FileColumn { decoder, form, .. }) in arrays.iter().zip(&sources) {
            let output = if form.is_binary() { ColumnOutput::binary } else { ColumnOutput::text };
            outputs.push((output(array, &decoder.ty, &context)?, *form));
        }
        let mut builder = BatchBuilder::new(sink, options, batch.num_rows()).with_constants(&constants);
        let row_error = convert(&outputs, batch.num_rows(), &mut builder).err();
        builder.finish(Vec::new(), row_error)
    };
    builder::load(sink, options, 0, &mut || batches.next().transpose().map_err(unreadable), &parse)?;
    let losses = sources.iter().zip(sink.columns()).filter_map(|(source, column)| source.loss(column));
    for note in mapping.note.into_iter().chain(losses) {
        sink.context().notice(err!(SUCCESSFUL_COMPLETION, "{note}"));
    }
    Ok(())
}

impl Conversion {
    fn is_binary(self) -> bool {
        matches!(self, Self::Binary | Self::Shape(_))
    }

    /// Writes a row into the empty `value`.
    fn write(
        self,
        output: &ColumnOutput<'_>,
        row: usize,
        value: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
    ) -> Result<()> {
        match self {
            Self::Binary | Self::Text => output.write(row, value),
            Self::Shape(srid) => {
                scratch.clear();
                output.write(row, scratch)?;
                geoparquet::extend(scratch, srid, value)
            }
            Self::Whole => output.write(row, value).map(|()| rewrite_as_integer(value)),
        }
    }
}

/// Writes `1e+15` and `12.00` as integers. Any other fraction stays, for the column to refuse.
fn rewrite_as_integer(text: &mut Vec<u8>) {
    if text.contains(&b'e') {
        let float = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
        if let Some(whole) = float.filter(|float| float.fract() == 0.0) {
            *text = format!("{whole:.0}").into_bytes();
        }
    } else if let Some(point) = memchr::memchr(b'.', text)
        && text[point + 1..].iter().all(|&digit| digit == b'0')
    {
        text.truncate(point);
    }
}

fn convert(
    outputs: &[(ColumnOutput<'_>, Conversion)],
    rows: usize,
    builder: &mut BatchBuilder<'_>,
) -> Result<(), RowError> {
    let mut value = Vec::new();
    let mut scratch = Vec::new();
    builder.summary.lines = rows as u64;
    'rows: for (row, line) in (0..rows).zip(1..) {
        for (position, (output, form)) in outputs.iter().enumerate() {
            let input = &mut builder.inputs[position];
            if output.is_null(row) {
                input.push_null();
                continue;
            }
            value.clear();
            let pushed =
                form.write(output, row, &mut value, &mut scratch).and_then(|()| match form.is_binary() {
                    true => input.push_binary(&value),
                    false => input.push_text(&value),
                });
            if let Err(error) = pushed {
                builder.reject(position, if form.is_binary() { b"..." } else { &value }, error, line)?;
                continue 'rows;
            }
        }
        builder.summary.rows.push((line, 0..0));
    }
    Ok(())
}

/// Fewer rows than usual make a batch if some row group's rows are wide.
fn batch_rows(file: &ParquetFile) -> usize {
    let groups = file.metadata.metadata().row_groups().iter();
    let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    (BATCH_BYTES / row_bytes.unwrap_or(0).max(1) as usize).clamp(1, BATCH_ROWS)
}
