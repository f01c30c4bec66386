//! Runs a plan: lowers it onto DataFusion's physical operators and pulls batches from them.
//!
//! ```text
//! Plan --Lowering--> Stage (an operator tree with n partitions) --Rows--> batches
//! ```
//!
//! DataFusion sorts, aggregates, hash-joins and moves rows between threads. It sees only columns
//! by position: our own evaluator computes every expression and key beforehand, so that each answer
//! is PostgreSQL's. Parallelism starts at a large scan, and ends at a sort, a limit or the client.

mod aggregate;
mod buckets;
mod cte;
mod evaluate;
mod exchange;
mod expand;
mod hash_join;
mod hold;
mod join;
mod keys;
mod limit;
mod lookup;
mod lowering;
mod members;
mod merge_join;
mod nested_loop;
mod operator;
mod order;
mod pacing;
mod parts;
mod predicate;
mod project;
mod pump;
mod repeated;
mod scan;
mod set;
mod sort;
mod sorter;
mod stage;
mod summary;
mod values;
mod window;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use seine_plan::{Expr, Plan, Vars};
use seine_types::memory::Spool;
use seine_types::{Result, Value, err};

pub(crate) use evaluate::{Evaluator, Projection};
pub(crate) use keys::RowKeys;
pub(crate) use lowering::{Lowering, lower_root};
pub(crate) use operator::{Batches, Inputs, from_datafusion};
pub(crate) use repeated::RepeatedQuery;
pub(crate) use scan::stored;
pub(crate) use sort::SortColumn;
pub(crate) use stage::{BATCH_ROWS, Stage, batch, rows_per_copy, schema};

use crate::context::StatementContext;
use crate::optimize::optimize;

/// A running query. Dropping it stops the work.
pub(crate) struct Rows(pump::Pump);

impl Rows {
    pub(crate) fn open(stage: Stage, lowering: &Lowering) -> Result<Self> {
        let (stage, opener) = (stage.gather(), lowering.clone());
        // Opening starts parallel work, so it is left until the statement has had its turn in the queue.
        let batches = stream::once(async move { opener.open(&stage, 0) }).try_flatten();
        Ok(Self(pump::Pump::new(operator::holding(batches.boxed(), lowering.clone()), lowering.context())))
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    /// Never gives an empty batch.
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().transpose()
    }
}

/// The rows of a spool, in the order of their last column.
pub(crate) fn sorted_by_last(rows: Arc<Spool>, context: &Arc<StatementContext>) -> Result<Option<Rows>> {
    let Some(first) = rows.batches().next().transpose()? else { return Ok(None) };
    let key = SortColumn { position: first.num_columns() - 1, descending: false, nulls_first: false };
    let (lowering, input) = (Lowering::new(context), stream::iter(rows.batches()).boxed());
    Rows::open(Stage::of_stream(first.schema(), input).sort_all(&lowering, &[key], None), &lowering).map(Some)
}

/// Optimizes a bound plan and starts it. Batches have the plan's columns, by position.
pub(crate) fn start(plan: Plan, mut vars: Vars, context: &Arc<StatementContext>) -> Result<Rows> {
    let plan = optimize(plan, &mut vars, context)?;
    let (stage, lowering) = lower_root(plan, vars, context, context.query.purpose(), true)?;
    Rows::open(stage, &lowering)
}

/// Runs a bound plan to its end, handing each batch and its partition's number to `sink` on the
/// thread that made it. A plan that is sorted, or small, has one partition.
pub(crate) fn feed(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    sink: &(dyn Fn(usize, RecordBatch) -> Result<()> + Sync),
) -> Result<()> {
    let plan = optimize(plan, &mut vars, context)?;
    let (stage, lowering) = lower_root(plan, vars, context, context.query.purpose(), false)?;
    context.memory.resume()?;
    let failed = seine_types::Cancel::default();
    let drain = |partition| {
        let _charged = context.query.work();
        let drained = (|| {
            let runtime = lowering.runtime();
            let _runtime = runtime.enter();
            let mut batches = lowering.open(&stage, partition)?;
            while let Some(batch) = pump::wait_for_rows(&mut batches, context, &failed)? {
                sink(partition, batch)?;
            }
            Ok(())
        })();
        drained.unwrap_or_else(|error| failed.raise(error));
    };
    // The sink may block on a lock or the disk, so it gets threads of its own.
    std::thread::scope(|scope| {
        for partition in 1..stage.partitions() {
            let thread = std::thread::Builder::new().stack_size(FEED_STACK_BYTES);
            if let Err(cause) = thread.spawn_scoped(scope, move || drain(partition)) {
                failed.raise(err!(OUT_OF_MEMORY, "could not start a thread: {cause}"));
            }
        }
        drain(0);
    });
    context.memory.end_turn();
    failed.check()
}

/// Enough for the most deeply nested expression that the parser lets through.
const FEED_STACK_BYTES: usize = 64 << 20;

/// Computes a bound expression that uses no column.
pub(crate) fn constant(expr: &Expr, context: &Arc<StatementContext>) -> Result<Value> {
    match expr.as_const() {
        Some(value) => Ok(value.clone()),
        None => Lowering::new(context).constant(expr),
    }
}
