//! The page headers and footer that make a segment a Parquet file. Other tools read them; Seine
//! goes by its own directories.

use std::sync::Arc;

use arrow::datatypes::DataType;
use parquet::basic::{self, Compression, LogicalType, Repetition, ZstdLevel};
use parquet::column::page::{self, CompressedPage, PageWriter as _};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as ParquetType};
use seine_types::{Error, Result, err};

use crate::segment::SegmentColumn;
use crate::segment::blob::Span;
use crate::segment::directory::{ChunkDirectory, ChunkEntry, Encoding, Page};
use crate::segment::page_values::{INT64_DIGITS, PhysicalType};

/// The version of Parquet that has the page and the encodings in use.
const PARQUET_VERSION: i32 = 2;

fn failed(cause: ParquetError) -> Error {
    err!(INTERNAL_ERROR, "could not write Parquet: {cause}")
}

/// Lays out one chunk's pages, each after its header.
pub(super) struct PageWriter {
    out: TrackedWrite<Vec<u8>>,
    pages: Vec<Page>,
}

impl PageWriter {
    pub(super) fn new() -> Self {
        Self { out: TrackedWrite::new(Vec::new()), pages: Vec::new() }
    }

    pub(super) fn size(&self) -> usize {
        self.out.bytes_written()
    }

    pub(super) fn dictionary(
        &mut self,
        entries: usize,
        plain: Vec<u8>,
        compressed: Option<Vec<u8>>,
    ) -> Result<Page> {
        let plain_bytes = plain.len();
        let values = entries as u32;
        let expanded_bytes = compressed.is_some().then_some(plain_bytes as u32);
        let page = page::Page::DictionaryPage {
            buf: compressed.unwrap_or(plain).into(),
            num_values: values,
            encoding: basic::Encoding::PLAIN,
            is_sorted: false,
        };
        Ok(Page { span: self.write(page, plain_bytes)?, flag_bytes: 0, values, expanded_bytes })
    }

    pub(super) fn data(
        &mut self,
        encoding: &Encoding,
        rows: usize,
        present: usize,
        flags: &[u8],
        values: &[u8],
        compressed: Option<Vec<u8>>,
    ) -> Result<()> {
        let flag_bytes = flags.len() as u32;
        let page = page::Page::DataPageV2 {
            buf: [flags, compressed.as_deref().unwrap_or(values)].concat().into(),
            num_values: rows as u32,
            encoding: value_encoding(encoding),
            num_nulls: (rows - present) as u32,
            num_rows: rows as u32,
            def_levels_byte_len: flag_bytes,
            rep_levels_byte_len: 0,
            is_compressed: compressed.is_some(),
            statistics: None,
        };
        let span = self.write(page, flags.len() + values.len())?;
        let expanded_bytes = compressed.map(|_| values.len() as u32);
        self.pages.push(Page { span, flag_bytes, values: present as u32, expanded_bytes });
        Ok(())
    }

    fn write(&mut self, page: page::Page, expanded_bytes: usize) -> Result<Span> {
        let span = Span::new(0, page.buffer())?;
        let mut writer = SerializedPageWriter::new(&mut self.out);
        writer.write_page(CompressedPage::new(page, expanded_bytes)).map_err(failed)?;
        Ok(Span { offset: self.size() as u64 - u64::from(span.size), ..span })
    }

    /// The chunk's bytes, and its data pages.
    pub(super) fn finish(self) -> Result<(Vec<u8>, Vec<Page>)> {
        Ok((self.out.into_inner().map_err(failed)?, self.pages))
    }
}

fn value_encoding(encoding: &Encoding) -> basic::Encoding {
    match encoding {
        Encoding::Plain => basic::Encoding::PLAIN,
        Encoding::Delta => basic::Encoding::DELTA_BINARY_PACKED,
        Encoding::Dictionary(_) => basic::Encoding::RLE_DICTIONARY,
    }
}

/// The bytes that end the file. `directories` go with `columns`.
pub(super) fn footer(
    columns: &[SegmentColumn],
    directories: &[&ChunkDirectory],
    block_rows: &[u32],
) -> Result<Vec<u8>> {
    let build = || {
        let fields = columns.iter().map(|column| field(column).map(Arc::new)).collect::<Result<_, _>>()?;
        let root = ParquetType::group_type_builder("segment").with_fields(fields).build()?;
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
        let mut groups = Vec::new();
        for (block, &rows) in block_rows.iter().enumerate() {
            let chunks = directories.iter().zip(schema.columns());
            let chunks = chunks.map(|(directory, column)| chunk_metadata(column.clone(), &directory[block]));
            let chunks = chunks.collect::<Result<Vec<_>, _>>()?;
            let group = RowGroupMetaData::builder(schema.clone())
                .set_num_rows(rows.into())
                .set_total_byte_size(chunks.iter().map(ColumnChunkMetaData::uncompressed_size).sum());
            groups.push(group.set_column_metadata(chunks).build()?);
        }
        let rows = block_rows.iter().copied().map(i64::from).sum();
        let file = FileMetaData::new(PARQUET_VERSION, rows, Some("seine".into()), None, schema, None);
        let mut bytes = Vec::new();
        ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(file, groups)).finish()?;
        Ok(bytes)
    };
    build().map_err(failed)
}

fn field(column: &SegmentColumn) -> Result<ParquetType, ParquetError> {
    let physical = PhysicalType::of(&column.ty);
    let ty = match physical {
        PhysicalType::Int32 => basic::Type::INT32,
        PhysicalType::Int64 => basic::Type::INT64,
        PhysicalType::Float32 => basic::Type::FLOAT,
        PhysicalType::Float64 => basic::Type::DOUBLE,
        PhysicalType::Decimal => basic::Type::FIXED_LEN_BYTE_ARRAY,
        PhysicalType::Bytes => basic::Type::BYTE_ARRAY,
    };
    let name = format!("c{}", column.id.0);
    let mut field = ParquetType::primitive_type_builder(&name, ty).with_repetition(Repetition::OPTIONAL);
    if physical == PhysicalType::Decimal {
        field = field.with_length(physical.width() as i32);
    }
    match column.ty.layout() {
        DataType::Utf8View => field = field.with_logical_type(Some(LogicalType::String)),
        DataType::Decimal128(digits, scale) => {
            let digits =
                if physical == PhysicalType::Int64 { INT64_DIGITS.into() } else { i32::from(digits) };
            // PostgreSQL allows a scale above the precision, which Parquet has no way to say.
            if i32::from(scale) <= digits {
                let decimal = LogicalType::decimal(scale.into(), digits);
                field =
                    field.with_logical_type(Some(decimal)).with_precision(digits).with_scale(scale.into());
            }
        }
        _ => {}
    }
    field.build()
}

fn chunk_metadata(column: ColumnDescPtr, entry: &ChunkEntry) -> Result<ColumnChunkMetaData, ParquetError> {
    let pages = entry.dictionary().into_iter().chain(&entry.pages);
    let saved: Vec<i64> = pages
        .filter_map(|page| {
            Some(i64::from(page.expanded_bytes?) - i64::from(page.span.size - page.flag_bytes))
        })
        .collect();
    let compression =
        if saved.is_empty() { Compression::UNCOMPRESSED } else { Compression::ZSTD(ZstdLevel::default()) };
    let mut encodings = vec![basic::Encoding::RLE, value_encoding(&entry.encoding)];
    encodings.extend(entry.dictionary().map(|_| basic::Encoding::PLAIN));
    ColumnChunkMetaData::builder(column)
        .set_encodings(encodings)
        .set_compression(compression)
        .set_num_values(entry.zone_map.rows.into())
        .set_total_compressed_size(entry.size() as i64)
        .set_total_uncompressed_size(entry.size() as i64 + saved.iter().sum::<i64>())
        .set_dictionary_page_offset(entry.dictionary().map(|_| entry.offset as i64))
        .set_data_page_offset((entry.offset + entry.dictionary().map_or(0, |page| page.span.end())) as i64)
        .build()
}
