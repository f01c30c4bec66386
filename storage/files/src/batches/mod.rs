//! Rows in and out: where a reader puts its batches, where a writer gets them, and the steps that all formats
//! share on the way.

pub(crate) mod builder;
pub(crate) mod matching;
pub(crate) mod ordered;

use std::sync::atomic::AtomicU64;

use arrow::array::RecordBatch;
use seine_types::{Error, EvalContext, Result, Type};

/// The usual size of the piece of a file that one task handles.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;

/// Takes the rows that are read from a file.
pub trait BatchSink: Sync {
    /// The statement's settings and cancel flag, and where its notices go.
    fn context(&self) -> &EvalContext;
    /// The name that an error's context gives the destination.
    fn table_name(&self) -> &str;
    /// The name and type of each column of a batch.
    fn columns(&self) -> &[(String, Type)];
    /// Says which of the columns later batches have, and in which order.
    fn choose_columns(&mut self, names: &[String]) -> Result<()>;
    /// Says which of the file's columns will not be read, as a list to show, which may be empty. Fails if the
    /// sink needs them all.
    fn ignore_file_columns(&self, names: &str) -> Result<()>;
    /// Takes the next rows, in the file's order.
    fn push(&self, batch: &RecordBatch) -> Result<(), PushError>;
}

/// Why a sink refused a batch.
pub struct PushError {
    pub error: Error,
    /// The row of the batch that caused it, if one did.
    pub row: Option<usize>,
}

/// The rows to write to a file.
pub struct BatchSource<'a> {
    pub context: &'a EvalContext,
    pub columns: &'a [(String, Type)],
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>,
    /// The server's `memory_limit`, of which a writer buffers a small fraction at most.
    pub memory_limit_bytes: usize,
    /// Counts the rows as they are written.
    pub rows_written: &'a AtomicU64,
}
