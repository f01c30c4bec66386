//! A cluster load that runs on workers.
//!
//! Each task routes its rows with the same [`RowRouter`] as the server, writes them as segments, and returns the
//! segments' records. Only the server adds them to the catalog, and only for one run of each task.
//!
//! A task cannot know how many rows the others have. So it writes only complete rounds, which keep the members level
//! or full, and sends the few remaining rows to the server to route.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use parking_lot::Mutex;
use seine_executor::Rows;
use seine_optimizer::distribute::{MAX_TASKS, WorkerCapacity, load_fragment};
use seine_optimizer::{Estimates, Estimator, optimize, plan_physical};
use seine_plan::{Aggregate, Plan, Vars};
use seine_tables::SegmentIdLease;
use seine_tables::catalog::SnapshotExtract;
use seine_tables::segment::{MAX_BLOCK_ROWS, Segment};
use seine_tables::transaction::Isolation;
use seine_types::{Oid, Result, Type, Value, bail};
use serde::{Deserialize, Serialize};

use super::router::{RowRouter, SplitPolicy};
use crate::context::StatementContext;
use crate::distribute::ship;
use crate::remote::JobOutcome;

/// A load reserves segment ids for this many runs per task.
const RUNS_PER_TASK: u64 = 16;
/// The segment ids reserved for one run, in addition to two per member. A run stops after using half of them, so that
/// no single batch can overflow into another run's ids.
const IDS_PER_RUN: u64 = 8192;
/// Hash partitioning balances the tasks only if there are many keys. With fewer, the server loads the rows itself.
const MIN_KEYS_PER_MEMBER: f64 = 100.0;

/// Where a load's rows go.
pub(crate) struct LoadTarget<'a> {
    /// An empty member, in the transaction's latest snapshot. All have its columns, options and indexes.
    pub(crate) member: Oid,
    pub(crate) policy: SplitPolicy,
    pub(crate) key: &'a [(usize, Type)],
    pub(crate) streams: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LoadInstructions {
    member: Oid,
    definition: SnapshotExtract,
    policy: SplitPolicy,
    key: Vec<(usize, Type)>,
    ids: Range<u64>,
    ids_per_run: u64,
}

/// What one task did.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskOutput {
    /// The segments of each member. Positions are the load's member numbers, except when members are filled in turn
    /// or split by key: then each task has its own members.
    pub(crate) members: Vec<Vec<Segment>>,
    /// The rows that the task did not write, by column.
    pub(crate) remainder: Vec<Vec<Value>>,
}

/// Has the workers write the plan's rows. `None` if it is for the server to write them.
pub(crate) fn load(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    capacity: WorkerCapacity,
    LoadTarget { member, mut policy, key, streams }: LoadTarget<'_>,
) -> Result<Option<(Vec<TaskOutput>, SegmentIdLease)>> {
    let plan = optimize(plan, &mut vars, &context.query_context)?;
    let columns = plan.columns();
    let members = policy.members();
    let keys: Vec<_> =
        key.iter().map(|(position, _)| (columns[*position].clone(), columns[*position].expr())).collect();
    let mut tasks = (streams as usize).min(MAX_TASKS);
    if !keys.is_empty() {
        let groups =
            Aggregate { input: Box::new(plan.clone()), keys: keys.clone(), sets: None, calls: Vec::new() };
        let distinct_keys = Estimator::new(&context.query_context).rows(&Plan::Aggregate(groups))?;
        if distinct_keys < MIN_KEYS_PER_MEMBER * members.max(streams) as f64 {
            return Ok(None);
        }
        if !matches!(policy, SplitPolicy::FillInTurn { .. }) {
            // Each task has the same number of members to itself.
            tasks = (1..=tasks).rfind(|&tasks| members % tasks as u64 == 0).unwrap_or(1);
            policy = SplitPolicy::RoundRobin { members: members / tasks as u64 };
        }
    }
    let keys: Vec<_> = keys.into_iter().map(|(_, key)| key).collect();
    // For an even split, each task must know the number of its first row, which only a plain scan can tell it.
    let allows_exchanges = !matches!(policy, SplitPolicy::Even { .. });
    let Some(exchange) =
        load_fragment(plan, &mut vars, &context.query_context, capacity, tasks, &keys, allows_exchanges)?
    else {
        return Ok(None);
    };

    let ids_per_run = IDS_PER_RUN + 2 * members;
    let lease = context.engine.store.lend_segment_ids(ids_per_run * RUNS_PER_TASK * exchange.tasks as u64)?;
    let definition = context.transaction.snapshot().extract(&BTreeSet::from([member]))?;
    let output = LoadInstructions {
        member,
        definition,
        policy,
        key: key.to_vec(),
        ids: lease.ids.clone(),
        ids_per_run,
    };
    let query =
        plan_physical(&Plan::Exchange(Box::new(exchange)), vars, &context.query_context, Estimates::Needed)?;
    let JobOutcome::Done { batches, .. } = ship::run(&query.root, Some(ship::encode(&output)?), context)?
    else {
        return Ok(None);
    };
    let mut written = Vec::new();
    for batch in batches {
        for bytes in batch?.column(0).as_binary_view().iter().flatten() {
            written.push(ship::decode(bytes, &context.functions)?);
        }
    }
    Ok(Some((written, lease)))
}

impl LoadInstructions {
    /// `first_row` is how many rows the earlier tasks have, if the fragment is a plain scan.
    pub(crate) fn write(
        self,
        rows: Rows,
        context: &Arc<StatementContext>,
        serial: u64,
        first_row: u64,
        give: &dyn Fn(&TaskOutput) -> Result<()>,
    ) -> Result<()> {
        let Self { member, definition, policy, key, ids, ids_per_run } = self;
        let first_id = ids.start + serial * ids_per_run;
        if first_id + ids_per_run > ids.end {
            bail!(INSUFFICIENT_RESOURCES, "the load's tasks were started again too often");
        }
        let store = context.engine.store.for_writing(definition.open()?, first_id);
        // Each member is written as the same table in a separate transaction. None of them commits.
        let transactions = Mutex::new(Vec::new());
        let open = || {
            let transaction = store.begin(Isolation::ReadCommitted);
            transactions.lock().push(transaction.clone());
            transaction.appender(member, &context.cancel)
        };
        let mut router = RowRouter::new(policy, true, &open);
        router.open_members()?;
        if matches!(policy, SplitPolicy::Even { .. }) {
            router.next_row = first_row;
        }
        let router = Mutex::new(router);
        let mut pending = Vec::<RecordBatch>::new();
        for batch in rows {
            if store.next_segment_id() - first_id > ids_per_run - IDS_PER_RUN / 2 {
                bail!(PROGRAM_LIMIT_EXCEEDED, "one stream of a load made too many segments");
            }
            pending.push(batch?);
            let count = pending.iter().map(RecordBatch::num_rows).sum::<usize>();
            let kept = if key.is_empty() {
                remainder(policy, router.lock().next_row, count as u64) as usize
            } else {
                0
            };
            if kept < count {
                let all = concat_batches(&pending[0].schema(), &pending)?;
                RowRouter::route(&router, &all.slice(0, count - kept), &key, context)?;
                pending = Vec::from_iter((kept > 0).then(|| all.slice(count - kept, kept)));
            }
        }
        router.into_inner().finish()?;
        let remainder = match pending.first() {
            Some(first) => {
                let rows = concat_batches(&first.schema(), &pending)?;
                rows.columns().iter().map(|column| Value::all(column)).collect::<Result<_>>()?
            }
            None => Vec::new(),
        };
        let snapshots: Vec<_> =
            transactions.lock().iter().map(|transaction| transaction.snapshot()).collect();
        let parts = || snapshots.iter().map(|snapshot| snapshot.contents(member).parts());
        let members =
            parts().map(|parts| parts.map(|part| Segment::clone(&part.segment)).collect()).collect();
        context.cancel.check()?;
        // From here on the server may commit the files, so only it may remove them.
        parts().flatten().for_each(|part| part.hand_over());
        give(&TaskOutput { members, remainder })
    }
}

/// How many of the `waiting` rows do not make up a complete round, when `next_row` rows precede them.
fn remainder(policy: SplitPolicy, next_row: u64, waiting: u64) -> u64 {
    match policy {
        SplitPolicy::Even { .. } => 0,
        SplitPolicy::RoundRobin { members } => waiting % members,
        SplitPolicy::FillInTurn { rows_per_member, .. } => {
            // A new member is begun only for a block's worth of rows, or enough to fill it.
            let in_last = (next_row + waiting) % rows_per_member;
            if in_last <= waiting && in_last < MAX_BLOCK_ROWS.into() { in_last } else { 0 }
        }
    }
}
