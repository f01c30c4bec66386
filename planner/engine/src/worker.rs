//! A worker's side: runs one task of a fragment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, RecordBatch, UInt64Array};
use arrow::datatypes::DataType;
use futures::StreamExt;
use futures::stream::BoxStream;
use seine_executor::{Batches, Execution, RemoteRows, Site, hash_rows};
use seine_functions::keys;
use seine_plan::physical::{NodeId, Operator, PhysicalPlan};
use seine_tables::catalog::TaskShare;
use seine_types::vector::{Batch, record_batch};
use seine_types::{Cancel, Error, ErrorFields, Result, SqlState, err};
use serde::{Deserialize, Serialize};

use crate::context::{Engine, StatementState};
use crate::distribute::ship::{TaskBody, decode, encode};
use crate::session::Session;
use crate::system::FUNCTIONS;
use crate::write::cluster::LoadInstructions;

/// Reads a task's part of one of its inputs, any number of times.
pub type InputReader = Arc<dyn Fn(usize) -> BoxStream<'static, Result<RecordBatch>> + Send + Sync>;

pub struct TaskAssignment<'a> {
    pub body: &'a [u8],
    /// Which of the fragment's tasks it is, from 0.
    pub index: usize,
    pub count: usize,
    /// A small number that differs for every run of any of the fragment's tasks.
    pub serial: u64,
    pub input: InputReader,
    pub output: &'a dyn Fn(RecordBatch) -> Result<()>,
    pub cancel: Cancel,
}

/// `engine` has a detached store. The task runs on the calling thread.
pub fn run_task(engine: &Arc<Engine>, task: TaskAssignment<'_>) -> Result<()> {
    let outcome = Session::for_task(engine, task.cancel.clone(), |state| run(state, task));
    engine.store.segments().close_files();
    outcome
}

fn run(mut state: StatementState, task: TaskAssignment<'_>) -> Result<()> {
    let body: TaskBody = decode(task.body, &FUNCTIONS)?;
    let schema = body.schema();
    let settings = Arc::make_mut(&mut state.settings);
    body.settings.iter().try_for_each(|(name, text)| settings.assign(name, text))?;
    // A slot is one core.
    settings.threads = 1;
    state.snapshot = body.snapshot.open()?;
    state.parameters = body.parameters;
    state.parameter_types = body.parameter_types;
    state.database = body.database;
    state.statement_micros = body.statement_micros;
    state.transaction_micros = body.transaction_micros;

    let mut scans = BTreeMap::<_, u64>::new();
    body.fragment.visit_fragment(&mut |node| {
        if let Operator::TableScan(plan) = &node.operator
            && let Some(relation) = TaskShare::relation(plan.scan.relation)
        {
            *scans.entry(relation).or_default() += 1;
        }
    });
    let share =
        TaskShare { index: task.index as u64, count: task.count as u64, is_one_run: body.output.is_some() };
    let mut rows_before = 0;
    for (relation, scans) in scans {
        rows_before += scans * state.snapshot.add_share(relation, share)?;
    }

    let context = Arc::new(state.into_context());
    let inputs = TaskInputs { exchanges: body.inputs, reader: task.input, cancel: task.cancel };
    let site = Site { remote: Some(Arc::new(inputs)), ..context.site() };
    let stripe = body.exchange.stripe_values(task.index, task.count).collect();
    let rows = Execution::new(body.fragment.clone(), site, stripe).rows();
    if let Some(output) = body.output {
        let output: LoadInstructions = decode(&output, &FUNCTIONS)?;
        return output.write(rows, &context, task.serial, rows_before, &|written| {
            let written: ArrayRef = Arc::new(BinaryViewArray::from_iter_values([encode(written)?]));
            (task.output)(record_batch(&schema, vec![written], 1)?)
        });
    }
    let width = body.width;
    for rows in rows {
        let rows = rows?;
        let mut arrays: Vec<_> = rows.columns()[..width].iter().map(compacted).collect();
        if schema.fields().len() > width {
            let key_columns = body.fragment.columns.iter().zip(rows.columns()).skip(width);
            let keys = key_columns
                .map(|(column, values)| keys(&column.ty, values, &context))
                .collect::<Result<Vec<_>>>()?;
            arrays.push(Arc::new(UInt64Array::from(hash_rows(&keys, rows.num_rows())?)));
        }
        (task.output)(record_batch(&schema, arrays, rows.num_rows())?)?;
    }
    Ok(())
}

/// The rows that other tasks have made for this one.
struct TaskInputs {
    exchanges: Vec<NodeId>,
    reader: InputReader,
    cancel: Cancel,
}

impl RemoteRows for TaskInputs {
    fn read(&self, exchange: &PhysicalPlan) -> Result<Option<Batches>> {
        let input = self.exchanges.iter().position(|id| *id == exchange.id);
        let mut batches = (self.reader)(input.ok_or_else(|| err!(INTERNAL_ERROR, "a task lacks an input"))?);
        let cancel = self.cancel.clone();
        let until_cancelled = futures::stream::poll_fn(move |waker| match cancel.check_or_wake(waker) {
            Ok(()) => batches.poll_next_unpin(waker),
            Err(reason) => Poll::Ready(Some(Err(reason))),
        });
        Ok(Some(Box::new(
            futures::executor::block_on_stream(until_cancelled).map(|batch| batch.map(Batch::from)),
        )))
    }
}

/// Compacts a view array before it is sent. Arrow would otherwise write every buffer that it points into, however
/// little of each it uses.
fn compacted(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array.clone(),
    }
}

#[derive(Serialize, Deserialize)]
struct EncodedError {
    code: String,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
    context: Option<String>,
}

/// Encodes a task's error for the server. Its position is left out, since errors in a running plan have none.
pub fn encode_error(error: &Error) -> Vec<u8> {
    let ErrorFields { state, message, detail, hint, context, .. } = error.fields().clone();
    encode(&EncodedError { code: state.code().to_owned(), message, detail, hint, context })
        .unwrap_or_default()
}

pub fn decode_error(bytes: &[u8]) -> Error {
    let EncodedError { code, message, detail, hint, context } = match decode(bytes, &FUNCTIONS) {
        Ok(parts) => parts,
        Err(error) => return error,
    };
    let error = Error::new(SqlState::from_code(&code).unwrap_or(SqlState::INTERNAL_ERROR), message);
    let adders: [fn(Error, String) -> Error; 3] = [Error::detail, Error::hint, Error::context];
    [detail, hint, context]
        .into_iter()
        .zip(adders)
        .fold(error, |error, (note, add)| note.into_iter().fold(error, add))
}
