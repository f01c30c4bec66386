//! Keeps a FOR UPDATE or FOR SHARE cursor from giving a row that its own transaction has since changed.
//!
//! The cursor reads the snapshot of its start, and its lock keeps other writers away. Its query also gives
//! the ids of the locked rows, and each row is tested when the client asks for it, as in PostgreSQL.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use seine_binder::BoundStatement;
use seine_plan::{Plan, ScanColumn, Var, VarSet, Vars};
use seine_tables::segment::RowId;
use seine_tables::transaction::Transaction;
use seine_types::{Result, Type};

/// Makes the query give the ids of its locked rows after its own columns. Returns whether it has any.
pub(super) fn add_row_ids(bound: &mut BoundStatement) -> bool {
    if bound.effects.locked_scans.is_empty() {
        return false;
    }
    let columns = bound.plan.columns();
    let ids = carry_row_ids(&mut bound.plan, &bound.effects.locked_scans, &mut bound.vars);
    let has_ids = !ids.is_empty();
    bound.plan = bound.plan.take().select(&[columns, ids].concat());
    has_ids
}

fn carry_row_ids(plan: &mut Plan, locked_scans: &VarSet, vars: &mut Vars) -> Vec<Var> {
    match plan {
        Plan::Scan(scan) if scan.columns.iter().any(|(var, _)| locked_scans.contains(&var.id)) => {
            if let Some((id, _)) = scan.columns.iter().find(|(_, column)| *column == ScanColumn::RowId) {
                return vec![id.clone()];
            }
            let id = vars.fresh("ctid", Type::Int8);
            scan.columns.push((id.clone(), ScanColumn::RowId));
            vec![id]
        }
        Plan::Project { input, columns } => {
            let ids = carry_row_ids(input, locked_scans, vars);
            columns.extend(ids.iter().map(|id| (id.clone(), id.expr())));
            ids
        }
        Plan::Filter { input, .. }
        | Plan::Sort { input, .. }
        | Plan::Limit { input, .. }
        | Plan::With { body: input, .. } => carry_row_ids(input, locked_scans, vars),
        Plan::Join { left, right, .. } => {
            [left, right].into_iter().flat_map(|side| carry_row_ids(side, locked_scans, vars)).collect()
        }
        _ => Vec::new(),
    }
}

/// The first `width` columns of the rows that are unchanged. The other columns are row ids.
pub(super) fn skip_changed(
    batch: &RecordBatch,
    width: usize,
    transaction: &Transaction,
) -> Result<RecordBatch> {
    let ids: Vec<_> = batch.columns()[width..].iter().map(|ids| ids.as_primitive::<Int64Type>()).collect();
    let unchanged = BooleanBuffer::collect_bool(batch.num_rows(), |row| {
        !ids.iter().any(|ids| ids.is_valid(row) && transaction.has_deleted(RowId(ids.value(row))))
    });
    let kept = filter_record_batch(batch, &BooleanArray::new(unchanged, None))?;
    Ok(kept.project(&Vec::from_iter(0..width))?)
}
