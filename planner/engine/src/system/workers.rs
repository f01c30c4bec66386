//! The views of the workers and their tasks. Each asks the scheduler, and is empty without one.

use std::collections::BTreeSet;

use seine_tables::catalog::oids;
use seine_types::Result;

use super::RelationRegistry;
use super::rows::row;
use crate::clock::now_micros;
use crate::context::StatementContext;
use crate::remote::WorkerReport;

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        14060,
        "sys.nodes",
        "node text, state text, address text, slots int4, busy_slots int4, tasks_done int8, joined timestamptz",
        |context| {
            let rows = report(context)?.nodes.into_iter().map(|node| {
                let state = if node.is_leaving { "leaving" } else { "active" };
                row![node.name, state, node.address, node.slots, node.busy_slots, node.tasks_done, node.joined_micros]
            });
            Ok(rows.collect())
        },
    );
    registry.add(
        14061,
        "sys.tasks",
        "query_id int8, job int8, stage int4, node text, state text, started timestamptz, elapsed_ms float8,
        row_count int8",
        |context| {
            let mut tasks = report(context)?.tasks;
            if !context.snapshot.has_privileges_of(context.user, oids::READ_ALL_STATS) {
                let own: BTreeSet<_> = super::queries::visible(context).map(|query| query.id).collect();
                tasks.retain(|task| own.contains(&task.query_id));
            }
            let rows = tasks.into_iter().map(|task| {
                let ended = task.ended_micros.unwrap_or_else(now_micros);
                let elapsed_ms = task.started_micros.map(|started| (ended - started).max(0) as f64 / 1e3);
                row![
                    task.query_id,
                    task.job,
                    task.stage,
                    task.node,
                    task.state,
                    task.started_micros,
                    elapsed_ms,
                    task.rows
                ]
            });
            Ok(rows.collect())
        },
    );
}

fn report(context: &StatementContext) -> Result<WorkerReport> {
    context
        .engine
        .remote
        .get()
        .map_or_else(|| Ok(WorkerReport::default()), |workers| workers.report(&context.cancel))
}
