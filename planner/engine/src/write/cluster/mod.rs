//! The load of `CREATE CLUSTER ... AS`. It runs the query once and routes the rows to the cluster's members as
//! they arrive, adding members as it needs them.
//!
//! A *stream* is one parallel writer: a thread of the server, or a task on a worker.

mod adopt;
mod on_workers;
mod router;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use seine_optimizer::{Estimator, optimize};
use seine_parser::syntax::Name;
use seine_plan::{Plan, Vars};
use seine_types::settings::Settings;
use seine_types::{Oid, Result, Type};

pub(crate) use on_workers::LoadInstructions;
pub(crate) use router::SplitPolicy;

use self::router::RowRouter;
use crate::context::StatementContext;
use crate::{distribute, execute};

/// The most members that one load makes.
pub(crate) const MAX_MEMBERS: u64 = 10_000;

/// The most members that a load creates up front on the strength of an estimate.
const MAX_GUESSED_MEMBERS: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub(crate) enum ClusterSize {
    RowsPerMember(u64),
    Members(u64),
    TargetSeconds(u64),
}

#[derive(Debug, Default)]
pub(crate) struct SizingOptions {
    pub(crate) size: Option<ClusterSize>,
    pub(crate) split_by: Vec<Name>,
    pub(crate) max_streams: Option<u64>,
}

impl SizingOptions {
    /// The member size for later writes. A cluster split by key has none, since they could not keep a key in one
    /// member.
    pub(crate) fn rows_per_member(&self) -> Option<u64> {
        match self.size {
            Some(ClusterSize::RowsPerMember(rows)) if self.split_by.is_empty() => Some(rows),
            _ => None,
        }
    }
}

/// The number of rows that a plan gives, if the catalog knows it.
pub(crate) fn known_rows(plan: &Plan, context: &StatementContext) -> Option<u64> {
    match plan {
        Plan::Scan(scan) if scan.sample.is_none() => context.snapshot.rows(scan.relation).ok(),
        Plan::Values { rows, .. } => Some(rows.len() as u64),
        Plan::Project { input, .. } | Plan::Sort { input, .. } => known_rows(input, context),
        Plan::Union { inputs, .. } => inputs.iter().map(|input| known_rows(input, context)).sum(),
        _ => None,
    }
}

/// The size and speed of the load that this one replaces, from which `target_seconds` picks a number of streams.
#[derive(Clone, Copy)]
pub(crate) struct PreviousLoad {
    pub(crate) rows: u64,
    pub(crate) rows_per_stream_second: u64,
}

pub(crate) struct ClusterLoad<'a> {
    pub(crate) sizing: &'a SizingOptions,
    /// The position and type of each `split_by` column.
    pub(crate) key: &'a [(usize, Type)],
    /// The query's exact row count, if [`known_rows`] can tell it.
    pub(crate) known_rows: Option<u64>,
    pub(crate) previous: Option<PreviousLoad>,
    /// Adds an empty last member to the cluster.
    pub(crate) add_member: &'a (dyn Fn() -> Result<Oid> + Sync),
    /// The context in which the members are written.
    pub(crate) target: &'a StatementContext,
}

/// What a finished load did.
pub(crate) struct LoadSummary {
    pub(crate) member_rows: Vec<u64>,
    /// How the server would have split the rows. Workers may have used more members.
    pub(crate) policy: SplitPolicy,
    pub(crate) streams: u64,
    pub(crate) started: Instant,
}

impl ClusterLoad<'_> {
    /// Runs `plan` in the context `source`, on the workers if they can, and writes its rows to new members.
    pub(crate) fn run(&self, plan: Plan, vars: Vars, source: &Arc<StatementContext>) -> Result<LoadSummary> {
        let key = self.key;
        // A key stays in the member that gets it first. If members were added one at a time, the first might get
        // every key, so a load by key starts with as many members as the estimate calls for.
        let estimated_rows = match self.known_rows {
            None if !key.is_empty() => {
                let optimized = optimize(plan.clone(), &mut vars.clone(), &source.query_context)?;
                Estimator::new(&source.query_context).rows(&optimized)? as u64
            }
            _ => 0,
        };
        let tables = Mutex::new(Vec::new());
        let open_member = || {
            let table = (self.add_member)()?;
            tables.lock().push(table);
            self.target.transaction.appender(table, &self.target.cancel)
        };
        let cores = source.settings.threads as u64;
        let (mut streams, policy) = self.streams_and_policy(cores, estimated_rows);
        let mut router = RowRouter::new(policy, streams < cores, &open_member);
        let started = Instant::now();

        let mut from_workers = None;
        if let Some(capacity) = distribute::worker_capacity(&plan, source)? {
            let (tasks, policy) = self.streams_and_policy(capacity.slots as u64, estimated_rows);
            router.open(0)?;
            let sink = on_workers::LoadTarget { member: tables.lock()[0], policy, key, streams: tasks };
            from_workers = on_workers::load(plan.clone(), vars.clone(), source, capacity, sink)?;
            if from_workers.is_some() {
                streams = tasks;
                router.policy = policy;
            }
        }
        router.open_members()?;
        let router = Mutex::new(router);
        match from_workers {
            Some((written, lease)) => {
                adopt::adopt(written, lease, &router, &tables, !key.is_empty(), self.target)?
            }
            None => {
                let mut settings = Settings::clone(&source.settings);
                settings.threads = streams as usize;
                let source = Arc::new(source.with(|state| state.settings = Arc::new(settings)));
                execute::feed(plan, vars, &source, &|batch| RowRouter::route(&router, &batch, key, &source))?;
            }
        }
        let member_rows = router.into_inner().finish()?;
        Ok(LoadSummary { member_rows, policy, streams, started })
    }

    /// Chooses how many of `cores` to use, and how to split the rows among members.
    fn streams_and_policy(&self, cores: u64, estimated_rows: u64) -> (u64, SplitPolicy) {
        let size = self.sizing.size;
        let mut streams = self.sizing.max_streams.map_or(cores, |max| max.min(cores));
        if let (Some(ClusterSize::TargetSeconds(seconds)), Some(previous)) = (size, self.previous) {
            let rows_per_stream = previous.rows_per_stream_second.saturating_mul(seconds).max(1);
            streams = self.known_rows.unwrap_or(previous.rows).div_ceil(rows_per_stream).clamp(1, streams);
        }
        let policy = match (size.unwrap_or(ClusterSize::Members(1)), self.known_rows) {
            (ClusterSize::RowsPerMember(rows_per_member), None) => SplitPolicy::FillInTurn {
                rows_per_member,
                members: (estimated_rows / rows_per_member).clamp(1, MAX_GUESSED_MEMBERS),
            },
            (ClusterSize::RowsPerMember(size), Some(rows)) => {
                SplitPolicy::Even { rows, members: rows.div_ceil(size).max(1) }
            }
            (ClusterSize::Members(members), Some(rows)) if rows >= members => {
                SplitPolicy::Even { rows, members }
            }
            (ClusterSize::Members(members), _) => SplitPolicy::RoundRobin { members },
            (ClusterSize::TargetSeconds(_), _) => SplitPolicy::RoundRobin { members: streams },
        };
        (streams, policy)
    }
}
