//! A worker's side: runs one task of a fragment.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, RecordBatch, UInt64Array};
use arrow::datatypes::DataType;
use futures::stream::BoxStream;
use seine_plan::{Plan, Var};
use seine_tables::catalog::Share;
use seine_types::{Cancel, Error, ErrorFields, Result, SqlState};
use xxhash_rust::xxh3::xxh3_64;

use super::ship::{Body, decode, encode};
use super::walk;
use crate::context::StatementState;
use crate::exec::{Lowering, RowKeys, Rows, batch};
use crate::session::{Engine, Session};

/// Reads a task's part of one of its inputs, any number of times.
pub type Reader = Arc<dyn Fn(usize) -> BoxStream<'static, Result<RecordBatch>> + Send + Sync>;

pub struct Assignment<'a> {
    pub body: &'a [u8],
    /// Which of the fragment's tasks it is, from 0.
    pub index: usize,
    pub count: usize,
    /// Small, and different for each run of each of the fragment's tasks.
    pub serial: u64,
    pub input: Reader,
    pub output: &'a dyn Fn(RecordBatch) -> Result<()>,
    pub cancel: Cancel,
}

/// `engine` has a detached store. The task runs on the calling thread.
pub fn run_task(engine: &Arc<Engine>, task: Assignment<'_>) -> Result<()> {
    let outcome = Session::for_task(engine, task.cancel.clone(), |state| run(state, task));
    engine.store.segments().close_files();
    outcome
}

fn run(mut state: StatementState, task: Assignment<'_>) -> Result<()> {
    let body: Body = decode(task.body)?;
    let (schema, exchange) = (body.schema(), body.exchange);
    let settings = Arc::make_mut(&mut state.settings);
    body.settings.iter().try_for_each(|(name, text)| settings.assign(name, text))?;
    // A slot is one core.
    settings.threads = 1;
    state.snapshot = body.snapshot.open()?;
    (state.parameters, state.parameter_types, state.database) =
        (body.parameters, body.parameter_types, body.database);
    (state.statement_micros, state.transaction_micros) = (body.statement_micros, body.transaction_micros);

    let mut plan = exchange.fragment;
    walk::bind_stripe(&mut plan, exchange.stripe, task.index, task.count);
    let mut scans = BTreeMap::<_, u64>::new();
    walk::each_node(&plan, &mut |node| {
        if let Plan::Scan(scan) = node
            && let Some(relation) = Share::relation(scan.relation)
        {
            *scans.entry(relation).or_default() += 1;
        }
    });
    let share =
        Share { index: task.index as u64, count: task.count as u64, is_one_run: body.output.is_some() };
    let mut rows_before = 0;
    for (relation, scans) in scans {
        rows_before += scans * state.snapshot.add_share(relation, share)?;
    }

    let context = Arc::new(state.into_context());
    let lowering = Lowering::for_task(&context, task.input);
    let rows = Rows::open(lowering.lower(&plan)?, &lowering)?;
    if let Some(output) = body.output {
        return output.write(rows, &context, task.serial, rows_before, &|written| {
            let written: ArrayRef = Arc::new(BinaryViewArray::from_iter_values([encode(written)?]));
            (task.output)(batch(&schema, vec![written], 1)?)
        });
    }
    let (columns, width) = (plan.columns(), exchange.columns.len());
    let keys: Vec<_> = columns[width..].iter().map(Var::expr).collect();
    let keys =
        (schema.fields().len() > width).then(|| RowKeys::new(&lowering, &keys, &columns)).transpose()?;
    for rows in rows {
        let rows = rows?;
        let mut arrays: Vec<_> = rows.columns()[..width].iter().map(compacted).collect();
        if let Some(keys) = &keys {
            let hashes = UInt64Array::from_iter_values(keys.of(&rows)?.iter().map(|key| xxh3_64(key.data())));
            arrays.push(Arc::new(hashes));
        }
        (task.output)(batch(&schema, arrays, rows.num_rows())?)?;
    }
    Ok(())
}

/// A view array is written with every buffer that it points into, however little of them it uses.
fn compacted(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array.clone(),
    }
}

type ErrorParts = (String, String, [Option<String>; 3]);

/// For the way back to the server. A position is left out, as no running plan has one.
pub fn encode_error(error: &Error) -> Vec<u8> {
    let ErrorFields { state, message, detail, hint, context, .. } = error.fields().clone();
    let parts: ErrorParts = (state.code().to_owned(), message, [detail, hint, context]);
    encode(&parts).unwrap_or_default()
}

pub fn decode_error(bytes: &[u8]) -> Error {
    let (code, message, notes): ErrorParts = match decode(bytes) {
        Ok(parts) => parts,
        Err(error) => return error,
    };
    let error = Error::new(SqlState::from_code(&code).unwrap_or(SqlState::INTERNAL_ERROR), message);
    let adders: [fn(Error, String) -> Error; 3] = [Error::detail, Error::hint, Error::context];
    notes.into_iter().zip(adders).fold(error, |error, (note, add)| note.into_iter().fold(error, add))
}
