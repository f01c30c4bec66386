//! The server's part of a load that ran on workers: it attaches their segments to members.

use parking_lot::Mutex;
use seine_tables::SegmentIdLease;
use seine_tables::segment::Segment;
use seine_types::vector::{record_batch, schema};
use seine_types::{Oid, Result, Value};

use super::on_workers::TaskOutput;
use super::router::{RowRouter, SplitPolicy};
use crate::context::StatementContext;

/// Adds the tasks' segments to the cluster, and routes their remaining rows. `tables` lists the members so far.
pub(super) fn adopt(
    written: Vec<TaskOutput>,
    mut lease: SegmentIdLease,
    router: &Mutex<RowRouter<'_>>,
    tables: &Mutex<Vec<Oid>>,
    has_key: bool,
    context: &StatementContext,
) -> Result<()> {
    let policy = router.lock().policy;
    let (by_task, remainder): (Vec<_>, Vec<_>) =
        written.into_iter().map(|task| (task.members, task.remainder)).unzip();
    let members: Vec<(usize, Vec<Segment>)> = match policy {
        SplitPolicy::FillInTurn { rows_per_member, .. } => {
            packed(by_task.concat(), rows_per_member).into_iter().enumerate().collect()
        }
        _ if has_key => by_task.into_iter().flatten().enumerate().collect(),
        _ => by_task.into_iter().flat_map(|members| members.into_iter().enumerate()).collect(),
    };
    for (member, segments) in members {
        let mut router = router.lock();
        router.open(member)?;
        router.rows[member] += rows_in(&segments);
        if let SplitPolicy::FillInTurn { rows_per_member, .. } = policy {
            router.next_row = member as u64 * rows_per_member + router.rows[member];
        }
        let table = tables.lock()[member];
        lease.adopt(&context.transaction, table, segments)?;
    }
    let first = tables.lock()[0];
    let layouts: Vec<_> =
        context.transaction.snapshot().require(first)?.shape().map(|(_, ty)| ty.layout()).collect();
    for columns in remainder.iter().filter(|columns| !columns.is_empty()) {
        let arrays = layouts.iter().zip(columns).map(|(layout, values)| Value::array(layout, values));
        let rows = record_batch(&schema(layouts.clone()), arrays.collect::<Result<_>>()?, columns[0].len())?;
        RowRouter::route(router, &rows, &[], context)?;
    }
    Ok(())
}

fn rows_in(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| u64::from(segment.rows)).sum()
}

/// Each task's last member is only partly full. Packs those together (first fit), and puts them last.
fn packed(members: Vec<Vec<Segment>>, rows_per_member: u64) -> Vec<Vec<Segment>> {
    let (mut full, short): (Vec<_>, Vec<_>) =
        members.into_iter().partition(|member| rows_in(member) >= rows_per_member);
    let mut rest = Vec::<Vec<Segment>>::new();
    for mut member in short.into_iter().filter(|member| !member.is_empty()) {
        match rest.iter_mut().find(|other| rows_in(other) + rows_in(&member) <= rows_per_member) {
            Some(other) => other.append(&mut member),
            None => rest.push(member),
        }
    }
    full.append(&mut rest);
    full
}
