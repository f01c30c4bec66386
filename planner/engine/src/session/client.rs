//! The interface through which a session sends results to its client and runs COPY.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use seine_parser::syntax::NamedOption;
use seine_types::{Error, Oid, Result, Type, err};

use crate::context::{CopyProgress, StatementContext};
use crate::sources::RowTracker;
use crate::write::{Loader, RowError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Binary,
}

/// A column of a result.
#[derive(Clone, Debug)]
pub struct ResultField {
    pub name: String,
    pub ty: Type,
    pub type_oid: Oid,
    /// The relation and column number, if this is a plain column of one.
    pub origin: Option<(Oid, i16)>,
    pub format: Format,
}

/// Takes a statement's results. An error from any method fails the statement.
pub trait Client {
    /// Announces the rows of a simple query.
    fn describe(&mut self, fields: &[ResultField]);
    fn rows(&mut self, batch: &RecordBatch, fields: &[ResultField], context: &StatementContext)
    -> Result<()>;
    /// Ends one statement of a simple query.
    fn complete(&mut self, tag: &str);
    /// Reads all the rows of a COPY FROM and pushes them.
    fn copy_in(&mut self, copy: &mut CopyIn) -> Result<()>;
    /// Writes all the rows of a COPY TO, and counts them.
    fn copy_out(&mut self, copy: CopyOut) -> Result<u64>;
}

/// A COPY FROM whose table is locked and ready for rows.
#[derive(Debug)]
pub struct CopyIn {
    pub context: Arc<StatementContext>,
    /// The table's bare name, for an error's context.
    pub table: String,
    /// A file on the server, which the user may read; `None` for STDIN.
    pub file: Option<String>,
    /// That file, if it is open already.
    pub opened: Option<std::fs::File>,
    pub options: Vec<NamedOption>,
    pub progress: Arc<CopyProgress>,
    /// Makes a file column that the table lacks an error instead of a notice, since nobody reads the notices of a
    /// source's loads.
    pub(super) needs_every_column: bool,
    pub(super) table_oid: Oid,
    /// The COPY has a WHERE.
    pub(super) has_filter: bool,
    /// For a source's file, of which only the new rows are loaded.
    pub(super) tracker: Option<Arc<Mutex<RowTracker>>>,
    pub(super) loader: Loader,
}

impl CopyIn {
    /// The name and type of each column of a batch.
    pub fn columns(&self) -> &[(String, Type)] {
        self.loader.columns()
    }

    pub fn is_by_superuser(&self) -> bool {
        self.context.snapshot.is_superuser(self.context.user)
    }

    /// Fails if the load may not leave out these columns of the file. `names` is a list to show, or empty.
    pub fn leave_out(&self, names: &str) -> Result<()> {
        if self.needs_every_column && !names.is_empty() {
            return Err(err!(BAD_COPY_FILE_FORMAT, "the file has {names}, which the table lacks")
                .hint("Add to the table, or list the columns to load, as in COPY t (a, b) FROM SOURCE."));
        }
        if let Some(tracker) = &self.tracker {
            tracker.lock().omits_columns = !names.is_empty();
        }
        Ok(())
    }

    /// Whether the stored rows depend on the order of the pushes, as when a sequence numbers them.
    pub fn needs_order(&self) -> bool {
        self.tracker.is_some() || self.loader.needs_order()
    }

    /// Says which of the table's columns later batches have. The others get their defaults.
    pub fn choose_columns(&mut self, names: &[String]) -> Result<()> {
        self.loader.choose_columns(names)
    }

    /// Adds rows, from any thread. An error comes with the position of the offending row in the batch, if it is
    /// known.
    pub fn push(&self, batch: &RecordBatch) -> Result<(), (Error, Option<usize>)> {
        let old_rows = match &self.tracker {
            Some(tracker) => {
                let table = self.context.snapshot.require(self.table_oid).map_err(|error| (error, None))?;
                tracker
                    .lock()
                    .track(batch, table, self.columns(), &self.context)
                    .map_err(|error| (error, None))?
            }
            None => 0,
        };
        let new_rows = batch.num_rows() - old_rows;
        if new_rows == 0 {
            return Ok(());
        }
        self.progress.rows.fetch_add(new_rows as u64, Ordering::Relaxed);
        let pushed = self.loader.push(&batch.slice(old_rows, new_rows));
        pushed.map_err(|RowError { error, row }| (error, row.map(|row| old_rows + row)))
    }
}

/// A COPY TO whose query has started.
pub struct CopyOut {
    pub context: Arc<StatementContext>,

    /// A file on the server, which the user may write; `None` for STDOUT.
    pub file: Option<String>,
    pub options: Vec<NamedOption>,
    pub columns: Vec<(String, Type)>,
    pub progress: Arc<CopyProgress>,
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch>>>,
}
