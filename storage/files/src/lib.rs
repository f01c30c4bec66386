//! File formats and object stores: everything between a file's bytes and batches of rows.
//!
//! ```text
//! load:   bytes -> chunks of whole records -> parsed in parallel -> a BatchSink, in the file's order
//! export: a BatchSource -> formatted in parallel -> bytes, in the rows' order
//! ```
//!
//! | Folder | Has |
//! |---|---|
//! | `postgres` | PostgreSQL's text, CSV and binary formats |
//! | `parquet` | Parquet and GeoParquet |
//! | `detection` | `FORMAT auto`, which works out a text file's encoding, dialect, header and types |
//! | `options` | The formats' options |
//! | `batches` | The row side: sinks and sources of batches, and matching a file's columns to a table's |
//! | `io` | The byte side: files, compression and patterns |
//! | `object_store` | The S3 client, and segments that are kept there |

mod batches;
mod detection;
pub mod io;
pub mod object_store;
mod options;
mod parquet;
mod postgres;

use std::path::Path;

use seine_types::{Encoding, Result, Type};

pub use batches::{BatchSink, BatchSource, PushError};
pub use detection::InferredSchema;
pub use options::{FileOption, FileOptionValue, FormatOptions};

use io::{ByteSink, ByteSource, InputFile};
use options::Format;

/// Reads every row of a file into `sink`. `columns` are those that the file may fill. A pipe is first copied
/// into `scratch_folder` if the format needs random access.
pub fn load_file(
    sink: &mut dyn BatchSink,
    columns: &[(String, Type)],
    options: &FormatOptions,
    input: InputFile,
    scratch_folder: &Path,
) -> Result<()> {
    if !options.needs_file() {
        return load_stream(sink, options, &mut input.blocks()?);
    }
    let input = input.rereadable(scratch_folder)?;
    match &options.auto_options {
        Some(auto_options) if !parquet::recognizes(&input)? => {
            detection::load(sink, columns, options, auto_options, &input)
        }
        _ => parquet::load(sink, columns, options, &input),
    }
}

/// Reads every row of a stream into `sink`, in a format that does not [need a file](Options::needs_file).
pub fn load_stream(sink: &dyn BatchSink, options: &FormatOptions, source: ByteSource<'_>) -> Result<()> {
    postgres::load(sink, options, source)
}

/// The columns of a table into which the whole input could be loaded with these options.
pub fn infer_schema(input: &InputFile, options: &[FileOption], table: &str) -> Result<InferredSchema> {
    match &FormatOptions::for_reading(options, &[], Encoding::Utf8)?.auto_options {
        Some(auto_options) if !parquet::recognizes(input)? => {
            detection::infer_schema(input, auto_options, table)
        }
        _ => Ok(InferredSchema { columns: parquet::columns(input)?, notes: Vec::new() }),
    }
}

/// Writes every row of `source`, and returns their number.
pub fn export(source: BatchSource<'_>, options: &FormatOptions, sink: ByteSink<'_>) -> Result<u64> {
    match options.format {
        Format::Parquet => parquet::export(source, sink),
        _ => postgres::export(source, options, sink),
    }
}
