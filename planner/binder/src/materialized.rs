//! Rows that one step of a statement materializes for a later one, spilling to disk if need be.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use parking_lot::Mutex;
use seine_plan::{Plan, QueryContext, RowSource, SideEffects, SystemRows, Var};
use seine_types::memory::{Budget, Spool};
use seine_types::{Result, bail, err};

/// A query that is run again for each batch of its input.
pub trait BatchQuery: Debug + Send + Sync {
    fn run(&self, rows: RecordBatch) -> Result<RecordBatch>;
}

#[derive(Debug)]
pub struct MaterializedRows {
    name: String,
    budget: Budget,
    rows: Mutex<Arc<Spool>>,
    /// If set, each pushed batch is run through this query, and the results are stored instead.
    query: OnceLock<Box<dyn BatchQuery>>,
    effects: OnceLock<SideEffects>,
}

impl MaterializedRows {
    pub(crate) fn new(name: &str, context: &QueryContext) -> Arc<Self> {
        let budget = context.memory.budget(1);
        Arc::new(Self {
            name: name.to_owned(),
            rows: Mutex::new(Arc::new(Spool::new(&budget))),
            budget,
            query: OnceLock::new(),
            effects: OnceLock::new(),
        })
    }

    /// A plan that scans the rows, as these variables.
    pub(crate) fn scan(self: &Arc<Self>, columns: Vec<Var>) -> Plan {
        Plan::System { view: SystemRows(self.clone()), columns: columns.into_iter().zip(0..).collect() }
    }

    /// From now on, each pushed batch is run through this query, and the results are stored instead.
    pub fn compute_with(&self, query: Box<dyn BatchQuery>) {
        self.query.get_or_init(|| query);
    }

    /// Records the side effects of the write that gives these rows, which a later step must not observe.
    pub fn set_side_effects(&self, effects: SideEffects) {
        self.effects.get_or_init(|| effects);
    }

    pub fn push(&self, mut batch: RecordBatch) -> Result<()> {
        if let Some(query) = self.query.get() {
            batch = query.run(batch)?;
        }
        let being_read = || err!(INTERNAL_ERROR, "rows were added to {} while it was read", self.name);
        Arc::get_mut(&mut self.rows.lock()).ok_or_else(being_read)?.push(batch)
    }

    pub fn take(&self) -> Arc<Spool> {
        std::mem::replace(&mut self.rows.lock(), Arc::new(Spool::new(&self.budget)))
    }

    pub fn is_empty(&self) -> bool {
        self.rows.lock().rows() == 0
    }
}

impl RowSource for MaterializedRows {
    fn name(&self) -> &str {
        &self.name
    }

    fn title(&self) -> String {
        format!("Held Rows of {}", self.name)
    }

    fn read(&self, _context: &QueryContext, _positions: &[usize]) -> Result<(usize, Vec<ArrayRef>)> {
        bail!(INTERNAL_ERROR, "the rows of {} are read as a spool", self.name)
    }

    fn effects(&self) -> Option<&SideEffects> {
        self.effects.get()
    }

    fn spool(&self) -> Option<Arc<Spool>> {
        Some(self.rows.lock().clone())
    }
}
