//! COPY's formats.
//!
//! ```text
//! bytes -> chunks of whole records -> parsed in parallel -> batches, pushed in the input's order
//! batches -> formatted in parallel -> bytes, sent in the query's order
//! ```
//!
//! PostgreSQL's formats stream. Parquet and `FORMAT auto` go back and forth in their input, so a client's
//! data is first kept in a scratch file.

mod auto;
mod batch;
mod binary;
mod chunks;
mod file_type;
mod files;
mod geoparquet;
mod hints;
mod marks;
mod matching;
mod options;
mod ordered;
mod parquet;
mod pattern;
mod read;
mod records;
mod write;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use seine_engine::session::{CopyIn, CopyOut};
use seine_parser::syntax::NamedOption;
use seine_types::{Encoding, Error, Result, Type};

pub(crate) use auto::Proposal;
pub(crate) use files::Input;
pub(crate) use pattern::Pattern;

use crate::objects::S3;
use crate::protected;
use files::Output;
use options::{Format, Options};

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

fn load_options(copy: &CopyIn) -> Result<Options> {
    Options::parse(&copy.options, copy.columns(), true, copy.context.settings.client_encoding)
}

pub(crate) fn check_options(copy: &CopyIn) -> Result<()> {
    load_options(copy).map(drop)
}

/// Reads every row of a COPY FROM into its table.
pub fn read(copy: &mut CopyIn, s3: &Arc<S3>, channel: &mut dyn Channel) -> Result<()> {
    let options = load_options(copy)?;
    let columns = copy.columns().to_vec();
    if let Some(pattern) = &copy.file {
        if let Some(file) = copy.opened.take() {
            let input = Input::of(file, pattern)?;
            return read_input(copy, &columns, &Options { csv_has_end_marker: false, ..options }, input);
        }
        let paths = files::matching(pattern, s3, &copy.context.cancel)?;
        let several = paths != [Path::new(pattern)];
        return paths.iter().try_for_each(|path| {
            protected::check_read(&path.to_string_lossy(), copy.is_by_superuser())?;
            let loaded = Input::fetch(path, s3, &copy.context)
                .and_then(|input| read_input(copy, &columns, &options, input));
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
    if !matches!(options.format, Format::Auto | Format::Parquet) {
        return read::load(copy, &options, &mut source);
    }
    let input = Input::spool(&copy.context.engine.scratch_folder(), &mut source)?;
    read_input(copy, &columns, &options, input)
}

/// `columns` are those that the statement may fill.
fn read_input(
    copy: &mut CopyIn,
    columns: &[(String, Type)],
    options: &Options,
    mut input: Input,
) -> Result<()> {
    copy.progress.total_bytes.store(input.length.unwrap_or(0), Ordering::Relaxed);
    input.position = copy.progress.bytes.clone();
    if !matches!(options.format, Format::Auto | Format::Parquet) {
        return read::load(copy, options, &mut input.blocks()?);
    }
    let input = input.rereadable(&copy.context.engine.scratch_folder())?;
    match &options.hints {
        Some(hints) if !parquet::recognizes(&input)? => auto::load(copy, columns, options, hints, &input),
        _ => parquet::load(copy, columns, options, &input),
    }
}

fn in_file(error: Error, path: &Path) -> Error {
    let inner = error.fields().context.as_ref().map_or(String::new(), |context| format!("{context}\n"));
    error.context(format!("{inner}file \"{}\"", path.display()))
}

/// The columns of a table into which a COPY with these options could load the whole input.
pub(crate) fn propose(input: &Input, options: &[NamedOption], table: &str) -> Result<Proposal> {
    match &Options::parse(options, &[], true, Encoding::Utf8)?.hints {
        Some(hints) if !parquet::recognizes(input)? => auto::propose(input, hints, table),
        _ => Ok(Proposal { columns: parquet::columns(input)?, notes: Vec::new() }),
    }
}

/// Writes every row of a COPY TO, and counts them.
pub fn write(mut copy: CopyOut, s3: &Arc<S3>, channel: &mut dyn Channel) -> Result<u64> {
    let encoding = copy.context.settings.client_encoding;
    let options = Options::parse(&copy.options, &copy.columns, false, encoding)?;
    let Some(path) = copy.file.take() else {
        channel.begin_sending(options.format.is_binary(), copy.columns.len())?;
        return unload(copy, &options, &mut |bytes, ends| channel.send(bytes, ends));
    };
    protected::check_write(&path)?;
    let mut output = Output::create(&path, s3, &copy.context.cancel)?;
    let rows = unload(copy, &options, &mut |bytes, _| output.write(bytes))?;
    output.finish().map(|()| rows)
}

fn unload(copy: CopyOut, options: &Options, sink: write::Sink<'_>) -> Result<u64> {
    let progress = copy.progress.clone();
    let mut counting = |bytes: &[u8], ends: &[usize]| {
        progress.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        sink(bytes, ends)
    };
    match options.format {
        Format::Parquet => parquet::unload(copy, &mut counting),
        _ => write::unload(copy, options, &mut counting),
    }
}
