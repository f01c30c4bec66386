//! The server's part of a load that ran on workers: it attaches their segments to members.

use parking_lot::Mutex;
use seine_tables::SegmentIdLease;
use seine_tables::segment::Segment;
use seine_types::vector::{record_batch, schema};
use seine_types::{Oid, Result, Value};

use super::dealer::{Dealer, Shares};
use super::on_workers::Written;
use crate::context::StatementContext;

/// Adds the tasks' segments to the cluster, and routes their remaining rows. `tables` lists the members so far.
pub(super) fn adopt(
    written: Vec<Written>,
    mut loan: SegmentIdLease,
    dealer: &Mutex<Dealer<'_>>,
    tables: &Mutex<Vec<Oid>>,
    has_key: bool,
    context: &StatementContext,
) -> Result<()> {
    let shares = dealer.lock().shares;
    let (by_task, left_over): (Vec<_>, Vec<_>) =
        written.into_iter().map(|task| (task.members, task.left_over)).unzip();
    let members: Vec<(usize, Vec<Segment>)> = match shares {
        Shares::Filled { rows_per_member, .. } => {
            packed(by_task.concat(), rows_per_member).into_iter().enumerate().collect()
        }
        _ if has_key => by_task.into_iter().flatten().enumerate().collect(),
        _ => by_task.into_iter().flat_map(|members| members.into_iter().enumerate()).collect(),
    };
    for (member, segments) in members {
        let mut dealer = dealer.lock();
        dealer.open(member)?;
        dealer.rows[member] += rows_in(&segments);
        if let Shares::Filled { rows_per_member, .. } = shares {
            dealer.dealt = member as u64 * rows_per_member + dealer.rows[member];
        }
        let table = tables.lock()[member];
        loan.adopt(&context.transaction, table, segments)?;
    }
    let first = tables.lock()[0];
    let layouts: Vec<_> =
        context.transaction.snapshot().require(first)?.shape().map(|(_, ty)| ty.layout()).collect();
    for columns in left_over.iter().filter(|columns| !columns.is_empty()) {
        let arrays = layouts.iter().zip(columns).map(|(layout, values)| Value::array(layout, values));
        let rows = record_batch(&schema(layouts.clone()), arrays.collect::<Result<_>>()?, columns[0].len())?;
        Dealer::deal(dealer, &rows, &[], context)?;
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
