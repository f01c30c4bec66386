//! The loading pipeline that every format shares. Each chunk's rows are built into a batch in parallel, the
//! batches are pushed in the file's order, and the first bad row is reported with its line and column.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema};
use seine_types::{ColumnInput, Error, Result, Value, err};

use super::ordered::in_order;
use super::{BatchSink, PushError};
use crate::options::FormatOptions;

/// An error's context shows this much of the data, as in PostgreSQL.
const MAX_SHOWN_BYTES: usize = 100;

/// An error on a line, counted from the start of its chunk.
pub(crate) struct RowError {
    pub(crate) error: Error,
    pub(crate) line: u64,
    /// What follows the line number in the error's context: the column or the row's text.
    pub(crate) location: String,
}

impl RowError {
    pub(crate) fn in_record(error: Error, line: u64, record: &[u8]) -> Self {
        let location =
            if record.is_empty() { String::new() } else { format!(": \"{}\"", for_display(record)) };
        Self { error, line, location }
    }

    pub(crate) fn located(self, table: &str, lines_before: u64) -> Error {
        let context = format!("COPY {table}, line {}{}", lines_before + self.line, self.location);
        self.error.without_position().context(context)
    }
}

pub(crate) fn for_display(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_SHOWN_BYTES + 4)]).replace('\0', "");
    match text.len() > MAX_SHOWN_BYTES {
        true => format!("{}...", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)]),
        false => text,
    }
}

pub(crate) fn batch_of(arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields: Vec<_> = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
    let sized = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &sized)?)
}

/// Builds one chunk's batch, a value at a time.
pub(crate) struct BatchBuilder<'a> {
    pub(crate) inputs: Vec<ColumnInput<'a>>,
    pub(crate) summary: ChunkSummary,
    sink: &'a dyn BatchSink,
    /// The constant value of each column after those of `inputs`, from Hive partitioning.
    constants: &'a [Value],
    skips_bad_rows: bool,
    /// The positions in `inputs` of the rows that are left out.
    dropped: Vec<usize>,
}

/// What is known of a chunk besides its values, for errors and notices.
#[derive(Default)]
pub(crate) struct ChunkSummary {
    /// The line and the text of each row of the batch.
    pub(crate) rows: Vec<(u64, Range<usize>)>,
    pub(crate) lines: u64,
    pub(crate) saw_end_marker: bool,
    pub(crate) skipped: Vec<RowError>,
}

/// A chunk's rows, up to the first that cannot be read.
pub(crate) struct ParsedChunk {
    pub(crate) batch: RecordBatch,
    pub(crate) bytes: Vec<u8>,
    pub(crate) summary: ChunkSummary,
    pub(crate) row_error: Option<RowError>,
}

impl<'a> BatchBuilder<'a> {
    /// `rows` is an estimate, for the initial capacity.
    pub(crate) fn new(sink: &'a dyn BatchSink, options: &FormatOptions, rows: usize) -> Self {
        let inputs =
            sink.columns().iter().map(|(_, ty)| ColumnInput::new(ty, rows, sink.context())).collect();
        let summary = ChunkSummary { rows: Vec::with_capacity(rows), ..ChunkSummary::default() };
        Self {
            inputs,
            summary,
            sink,
            constants: &[],
            skips_bad_rows: options.skips_bad_rows,
            dropped: Vec::new(),
        }
    }

    /// Gives each of the last columns one value in every row.
    pub(crate) fn with_constants(mut self, constants: &'a [Value]) -> Self {
        self.inputs.truncate(self.inputs.len() - constants.len());
        Self { constants, ..self }
    }

    /// Leaves out a row whose columns before `position` are filled.
    pub(crate) fn drop_row(&mut self, position: usize) {
        self.inputs[position..].iter_mut().for_each(ColumnInput::push_null);
        self.dropped.push(self.summary.rows.len() + self.dropped.len());
    }

    /// Leaves out a row whose value does not fit its column, and fails unless such rows are skipped.
    pub(crate) fn reject(
        &mut self,
        position: usize,
        value: &[u8],
        error: Error,
        line: u64,
    ) -> Result<(), RowError> {
        self.drop_row(position);
        let location = format!(", column {}: \"{}\"", self.sink.columns()[position].0, for_display(value));
        let row_error = RowError { error, line, location };
        if !self.skips_bad_rows {
            return Err(row_error);
        }
        self.summary.skipped.push(row_error);
        Ok(())
    }

    pub(crate) fn finish(mut self, bytes: Vec<u8>, row_error: Option<RowError>) -> Result<ParsedChunk> {
        let built = self.summary.rows.len() + self.dropped.len();
        let mut arrays = self.inputs.iter_mut().map(ColumnInput::finish).collect::<Result<Vec<_>>>()?;
        for (value, (_, ty)) in self.constants.iter().zip(&self.sink.columns()[self.inputs.len()..]) {
            arrays.push(Value::array(&ty.layout(), std::iter::repeat_n(value, built))?);
        }
        let mut batch = batch_of(arrays, built)?;
        if !self.dropped.is_empty() {
            let mut kept = vec![true; built];
            self.dropped.iter().for_each(|&row| kept[row] = false);
            batch = filter_record_batch(&batch, &BooleanArray::from(kept))?;
        }
        Ok(ParsedChunk { batch, bytes, summary: self.summary, row_error })
    }
}

/// Parses chunks in parallel and pushes their rows. `lines` is the number of lines before the first chunk.
pub(crate) fn load<Chunk: Send>(
    sink: &dyn BatchSink,
    options: &FormatOptions,
    mut lines: u64,
    next: &mut dyn FnMut() -> Result<Option<Chunk>>,
    parse: &(dyn Fn(Chunk) -> Result<ParsedChunk> + Sync),
) -> Result<()> {
    let mut skipped = 0;
    let take = |parsed: Result<ParsedChunk>| {
        let ParsedChunk { batch, bytes, summary, row_error } = parsed?;
        sink.context().cancel.check()?;
        // A row before the unreadable one may break a constraint, and then it is the first bad row.
        if batch.num_rows() > 0 {
            sink.push(&batch).map_err(|PushError { error, row }| {
                match row.and_then(|row| summary.rows.get(row)) {
                    Some((line, text)) => RowError::in_record(error, *line, &bytes[text.clone()])
                        .located(sink.table_name(), lines),
                    None => error,
                }
            })?;
        }
        skipped += summary.skipped.len();
        for RowError { error, line, location } in
            summary.skipped.into_iter().filter(|_| options.reports_each_skip)
        {
            let line = lines + line;
            let notice = err!(
                SUCCESSFUL_COMPLETION,
                "skipping row due to data type incompatibility at line {line}{location}"
            );
            sink.context().notice(notice.detail(error.to_string()));
        }
        if let Some(row_error) = row_error {
            return Err(row_error.located(sink.table_name(), lines));
        }
        lines += summary.lines;
        Ok(if summary.saw_end_marker { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    in_order(sink.context().settings.threads, next, parse, take)?;
    if skipped > 0 {
        let rows = if skipped == 1 { "row was" } else { "rows were" };
        sink.context()
            .notice(err!(SUCCESSFUL_COMPLETION, "{skipped} {rows} skipped due to data type incompatibility"));
    }
    Ok(())
}
