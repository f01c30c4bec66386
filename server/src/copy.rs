//! Connects a session's COPY to its client or its files. The formats themselves are in `seine_files`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use bytes::Bytes;
use seine_engine::session::{CopyIn, CopyOut};
use seine_files::io::{self, ByteSink, InputFile, OutputFile};
use seine_files::object_store::S3;
use seine_files::{BatchSink, BatchSource, FileOption, FileOptionValue, FormatOptions, PushError};
use seine_parser::syntax::{NamedOption, OptionValue};
use seine_types::{Error, EvalContext, Result, Type};

use crate::protected;

/// The client's end of a COPY. A COPY of a file on the server leaves it alone.
pub trait Channel {
    /// Asks the client for data.
    fn begin_receiving(&mut self, binary: bool, columns: usize) -> Result<()>;
    /// The next bytes, cut anywhere; `None` once the client is done. Read until then, unless COPY fails.
    fn receive(&mut self) -> Result<Option<Bytes>>;
    fn begin_sending(&mut self, binary: bool, columns: usize) -> Result<()>;
    /// Sends a message for each row. `ends` has the offset in `bytes` at which each row ends.
    fn send(&mut self, bytes: &[u8], ends: &[usize]) -> Result<()>;
}

/// The table of a COPY FROM.
struct TableSink<'a>(&'a mut CopyIn);

impl BatchSink for TableSink<'_> {
    fn context(&self) -> &EvalContext {
        &self.0.context
    }

    fn table_name(&self) -> &str {
        &self.0.table
    }

    fn columns(&self) -> &[(String, Type)] {
        self.0.columns()
    }

    fn choose_columns(&mut self, names: &[String]) -> Result<()> {
        self.0.choose_columns(names)
    }

    fn ignore_file_columns(&self, names: &str) -> Result<()> {
        self.0.leave_out(names)
    }

    fn push(&self, batch: &RecordBatch) -> Result<(), PushError> {
        self.0.push(batch).map_err(|(error, row)| PushError { error, row })
    }
}

fn file_options(options: &[NamedOption]) -> Vec<FileOption> {
    let convert = |NamedOption { name, value }: &NamedOption| FileOption {
        name: name.text.clone(),
        position: name.span.start,
        value: match value {
            OptionValue::Absent => FileOptionValue::Absent,
            OptionValue::Text(text) => FileOptionValue::Text(text.clone()),
            OptionValue::Star => FileOptionValue::AllColumns,
            OptionValue::List(names) => {
                FileOptionValue::Columns(names.iter().map(|name| name.text.clone()).collect())
            }
        },
    };
    options.iter().map(convert).collect()
}

pub(crate) fn load_options(
    options: &[NamedOption],
    columns: &[(String, Type)],
    context: &EvalContext,
) -> Result<FormatOptions> {
    FormatOptions::for_reading(&file_options(options), columns, context.settings.client_encoding)
}

/// Reads every row of a COPY FROM into its table.
pub fn read(copy: &mut CopyIn, s3: &Arc<S3>, channel: &mut dyn Channel) -> Result<()> {
    let mut options = load_options(&copy.options, copy.columns(), &copy.context)?;
    let columns = copy.columns().to_vec();
    let scratch_folder = copy.context.engine.scratch_folder();
    let load_file = |copy: &mut CopyIn, options: &FormatOptions, mut input: InputFile| {
        copy.progress.total_bytes.store(input.length.unwrap_or(0), Ordering::Relaxed);
        input.position = copy.progress.bytes.clone();
        seine_files::load_file(&mut TableSink(copy), &columns, options, input, &scratch_folder)
    };
    if let Some(pattern) = &copy.file {
        if let Some(file) = copy.opened.take() {
            let input = InputFile::of(file, pattern)?;
            options.csv_has_end_marker = false;
            return load_file(copy, &options, input);
        }
        let paths = io::expand(pattern, s3, &copy.context.cancel)?;
        let several = paths != [Path::new(pattern)];
        return paths.iter().try_for_each(|path| {
            protected::check_read(&path.to_string_lossy(), copy.is_by_superuser())?;
            let loaded = InputFile::fetch(path, s3, &scratch_folder, &copy.context.cancel)
                .and_then(|input| load_file(copy, &options, input));
            loaded.map_err(|error| if several { in_file(error, path) } else { error })
        });
    }
    channel.begin_receiving(options.needs_raw_bytes(), columns.len())?;
    let progress = copy.progress.clone();
    let mut source = || {
        let bytes = channel.receive()?;
        progress.bytes.fetch_add(bytes.as_ref().map_or(0, Bytes::len) as u64, Ordering::Relaxed);
        Ok(bytes)
    };
    if options.needs_file() {
        load_file(copy, &options, InputFile::spool(&scratch_folder, &mut source)?)
    } else {
        seine_files::load_stream(&TableSink(copy), &options, &mut source)
    }
}

fn in_file(error: Error, path: &Path) -> Error {
    let inner = error.fields().context.as_ref().map_or(String::new(), |context| format!("{context}\n"));
    error.context(format!("{inner}file \"{}\"", path.display()))
}

/// Writes every row of a COPY TO, and counts them.
pub fn write(mut copy: CopyOut, s3: &Arc<S3>, channel: &mut dyn Channel) -> Result<u64> {
    let encoding = copy.context.settings.client_encoding;
    let options = FormatOptions::for_writing(&file_options(&copy.options), &copy.columns, encoding)?;
    let Some(path) = copy.file.take() else {
        channel.begin_sending(options.needs_raw_bytes(), copy.columns.len())?;
        return export(copy, &options, &mut |bytes, ends| channel.send(bytes, ends));
    };
    protected::check_write(&path)?;
    let mut output = OutputFile::create(&path, s3, &copy.context.cancel)?;
    let rows = export(copy, &options, &mut |bytes, _| output.write(bytes))?;
    output.finish().map(|()| rows)
}

fn export(copy: CopyOut, options: &FormatOptions, sink: ByteSink<'_>) -> Result<u64> {
    let source = BatchSource {
        context: &copy.context,
        columns: &copy.columns,
        batches: copy.batches,
        memory_limit_bytes: copy.context.engine.memory.limit_bytes(),
        rows_written: &copy.progress.rows,
    };
    seine_files::export(source, options, &mut |bytes, ends| {
        copy.progress.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        sink(bytes, ends)
    })
}
