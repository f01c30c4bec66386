//! Walks a physical plan and starts its operators.
//!
//! Starting an operator that reads all its input first runs that input's pipeline to its end. So by the time that a
//! join's probe side is started, its build side is known, and the scans below can filter by its keys.

mod cte;
mod executor;
mod hash_lookup;
mod recursion;
mod rows;
mod subplan;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use seine_plan::physical::{PhysicalPlan, PhysicalQuery};
use seine_plan::{QueryContext, VarId};
use seine_types::memory::Spool;
use seine_types::meter::Charge;
use seine_types::vector::Batch;
use seine_types::{Cancel, Result, STACK_BYTES, Value, contain_panic, err};

pub use rows::Rows;

use crate::runtime::{Batches, ComputePool, Pipeline, Profile};
use crate::sort::{SortColumn, sort_all};
use executor::{Executor, SharedState};

/// Where a plan runs.
#[derive(Clone)]
pub struct Site {
    pub context: Arc<QueryContext>,
    pub pool: Arc<ComputePool>,
    /// Needed if the plan has exchanges.
    pub remote: Option<Arc<dyn RemoteRows>>,
}

/// Gives the rows of exchanges: on the server by running a job, and in a task by reading the task's input.
pub trait RemoteRows: Send + Sync {
    /// `None` if no worker could do the job, so that the server must.
    fn read(&self, exchange: &PhysicalPlan) -> Result<Option<Batches>>;
}

/// A plan that is ready to run.
pub struct Execution {
    root: Arc<PhysicalPlan>,
    executor: Executor,
}

impl Execution {
    /// Nothing is measured. `outer` has the values of the plan's outer references.
    pub fn new(root: Arc<PhysicalPlan>, site: Site, outer: Vec<(VarId, Value)>) -> Self {
        Self { root, executor: Executor::new(SharedState::new(site, None), outer) }
    }

    /// Each operator's work is recorded in the profile as it goes.
    pub fn profiled(query: &PhysicalQuery, site: Site) -> (Self, Arc<Profile>) {
        let profile = Arc::new(Profile::new(query.node_count));
        let executor = Executor::new(SharedState::new(site, Some(profile.clone())), Vec::new());
        (Self { root: query.root.clone(), executor }, profile)
    }

    /// No work is done before the first batch is asked for.
    pub fn rows(self) -> Rows {
        let shared = self.executor.shared().clone();
        Rows::new(shared, move || {
            Ok(self.executor.start(&self.root)?.gather(&self.executor.context_for(&self.root)))
        })
    }

    /// Runs the plan, and gives all its rows at once. Uncorrelated subplans run only for the first call.
    pub fn collect(&self) -> Result<RecordBatch> {
        self.executor.start(&self.root)?.collect(&self.executor.context_for(&self.root))
    }

    /// Runs the plan to its end, and hands each batch to `sink` on the thread that made it. The sink may block on
    /// a lock or the disk, so these are not the pool's threads.
    pub fn feed(self, sink: &(dyn Fn(RecordBatch) -> Result<()> + Sync)) -> Result<()> {
        let shared = self.executor.shared();
        let failed = Cancel::default();
        let charge = Charge::current();
        let drain = |stream: Batches| {
            let each_batch = |batch: Result<Batch>| {
                failed.check()?;
                rows::bounded_batches(batch?)?.into_iter().try_for_each(sink)
            };
            let drained = contain_panic(|| charge.run(|| stream.into_iter().try_for_each(each_batch)));
            drained.unwrap_or_else(|error| failed.raise(error));
        };
        match self.executor.start(&self.root) {
            Ok(Pipeline { mut streams, columns: _ }) => std::thread::scope(|scope| {
                for stream in streams.drain(1..) {
                    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
                    if let Err(cause) = thread.spawn_scoped(scope, || drain(stream)) {
                        failed.raise(err!(OUT_OF_MEMORY, "could not start a thread: {cause}"));
                    }
                }
                streams.into_iter().for_each(drain);
            }),
            Err(error) => failed.raise(error),
        }
        shared.close();
        failed.check()
    }
}

impl Rows {
    /// The rows of a spool, in ascending order of one column, which must be its own key.
    pub fn sorted(rows: Arc<Spool>, position: usize, site: Site) -> Self {
        let executor = Executor::new(SharedState::new(site, None), Vec::new());
        Self::new(executor.shared().clone(), move || {
            let context = executor.serial_context();
            let input = Pipeline::of_spool(Vec::new(), &rows, 1, context.batch_rows());
            let options = SortOptions { descending: false, nulls_first: false };
            sort_all(&context, input, [SortColumn { position, options }].into(), None)
        })
    }
}
