//! What every format of COPY FROM shares: rows gathered into a batch for each chunk, the batches pushed
//! in the input's order, and the line and column of the first bad row.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema};
use seine_types::{ColumnInput, Error, Result, Value, err};

use super::ordered::in_order;
use super::{BatchSink, PushError};
use crate::options::Options;

/// An error's context shows this much of the data, as in PostgreSQL.
const MAX_SHOWN_BYTES: usize = 100;

/// An error on a line, counted from the start of its chunk.
pub(crate) struct Fault {
    pub(crate) error: Error,
    pub(crate) line: u64,
    /// What follows the line number in the context.
    pub(crate) place: String,
}

impl Fault {
    pub(crate) fn in_record(error: Error, line: u64, record: &[u8]) -> Self {
        let place = if record.is_empty() { String::new() } else { format!(": \"{}\"", shown(record)) };
        Self { error, line, place }
    }

    pub(crate) fn located(self, table: &str, lines_before: u64) -> Error {
        let context = format!("COPY {table}, line {}{}", lines_before + self.line, self.place);
        self.error.without_position().context(context)
    }
}

pub(crate) fn shown(bytes: &[u8]) -> String {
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

/// Gathers one chunk's rows, a value at a time.
pub(crate) struct Builder<'a> {
    pub(crate) inputs: Vec<ColumnInput<'a>>,
    pub(crate) tally: Tally,
    sink: &'a dyn BatchSink,
    /// The one value of each column after those of `inputs`.
    constants: &'a [Value],
    skips_bad_rows: bool,
    /// The positions in `inputs` of the rows that are left out.
    dropped: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// The line and the text of each row of the batch.
    pub(crate) rows: Vec<(u64, Range<usize>)>,
    pub(crate) lines: u64,
    pub(crate) saw_end_marker: bool,
    pub(crate) skipped: Vec<Fault>,
}

/// A chunk's rows, up to the first that cannot be read.
pub(crate) struct Parsed {
    pub(crate) batch: RecordBatch,
    pub(crate) bytes: Vec<u8>,
    pub(crate) tally: Tally,
    pub(crate) fault: Option<Fault>,
}

impl<'a> Builder<'a> {
    /// `rows` is a guess.
    pub(crate) fn new(sink: &'a dyn BatchSink, options: &Options, rows: usize) -> Self {
        let inputs =
            sink.columns().iter().map(|(_, ty)| ColumnInput::new(ty, rows, sink.context())).collect();
        let tally = Tally { rows: Vec::with_capacity(rows), ..Tally::default() };
        Self {
            inputs,
            tally,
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
        self.dropped.push(self.tally.rows.len() + self.dropped.len());
    }

    /// Leaves out a row whose value does not fit its column, and fails unless such rows are skipped.
    pub(crate) fn reject(
        &mut self,
        position: usize,
        value: &[u8],
        error: Error,
        line: u64,
    ) -> Result<(), Fault> {
        self.drop_row(position);
        let place = format!(", column {}: \"{}\"", self.sink.columns()[position].0, shown(value));
        let fault = Fault { error, line, place };
        if !self.skips_bad_rows {
            return Err(fault);
        }
        self.tally.skipped.push(fault);
        Ok(())
    }

    pub(crate) fn finish(mut self, bytes: Vec<u8>, fault: Option<Fault>) -> Result<Parsed> {
        let built = self.tally.rows.len() + self.dropped.len();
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
        Ok(Parsed { batch, bytes, tally: self.tally, fault })
    }
}

/// Parses chunks in parallel and pushes their rows. `lines` come before the first chunk.
pub(crate) fn load<Chunk: Send>(
    sink: &dyn BatchSink,
    options: &Options,
    mut lines: u64,
    next: &mut dyn FnMut() -> Result<Option<Chunk>>,
    parse: &(dyn Fn(Chunk) -> Result<Parsed> + Sync),
) -> Result<()> {
    let mut skipped = 0;
    let take = |parsed: Result<Parsed>| {
        let Parsed { batch, bytes, tally, fault } = parsed?;
        sink.context().cancel.check()?;
        // A row before the unreadable one may break a constraint, and then it is the first bad row.
        if batch.num_rows() > 0 {
            sink.push(&batch).map_err(|PushError { error, row }| {
                match row.and_then(|row| tally.rows.get(row)) {
                    Some((line, text)) => {
                        Fault::in_record(error, *line, &bytes[text.clone()]).located(sink.table_name(), lines)
                    }
                    None => error,
                }
            })?;
        }
        skipped += tally.skipped.len();
        for Fault { error, line, place } in tally.skipped.into_iter().filter(|_| options.reports_each_skip) {
            let line = lines + line;
            let notice = err!(
                SUCCESSFUL_COMPLETION,
                "skipping row due to data type incompatibility at line {line}{place}"
            );
            sink.context().notice(notice.detail(error.to_string()));
        }
        if let Some(fault) = fault {
            return Err(fault.located(sink.table_name(), lines));
        }
        lines += tally.lines;
        Ok(if tally.saw_end_marker { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    in_order(sink.context().settings.threads, next, parse, take)?;
    if skipped > 0 {
        let rows = if skipped == 1 { "row was" } else { "rows were" };
        sink.context()
            .notice(err!(SUCCESSFUL_COMPLETION, "{skipped} {rows} skipped due to data type incompatibility"));
    }
    Ok(())
}
