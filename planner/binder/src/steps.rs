//! The writes and materialized CTEs that run, in order, before the plan of a statement.

use std::sync::Arc;

use seine_plan::{CallOrder, Plan, VarSet};
use seine_tables::catalog::Relation;
use seine_tables::transaction::LockMode;
use seine_types::Oid;

use crate::materialized::MaterializedRows;

/// A part of a statement that runs before the statement's own plan.
#[derive(Debug)]
pub enum Step {
    /// Materializes a CTE that several parts of the statement read.
    Materialize {
        plan: Box<Plan>,
        rows: Arc<MaterializedRows>,
    },
    Write(Box<Write>),
}

#[derive(Debug)]
pub struct Write {
    pub table: Arc<Relation>,
    pub action: WriteAction,
    pub source: Plan,
    /// Receives, for each row written, its table's oid, its values, and the columns of other tables that
    /// RETURNING uses.
    pub returned: Option<Arc<MaterializedRows>>,
    pub immediate: Option<ImmediateReturning>,
}

/// A RETURNING with side effects, which is computed as rows are written. `returned` holds its results.
#[derive(Debug)]
pub struct ImmediateReturning {
    pub written: Arc<MaterializedRows>,
    pub plan: Plan,
}

/// For all but `Insert`, the source gives [`ROW_ID`], [`TABLE_OID`] and [`KEPT`], then from
/// [`FIRST_VALUE`] the row's values and the columns that are carried for RETURNING.
#[derive(Debug)]
pub enum WriteAction {
    /// The source gives the values of the columns at these positions.
    Insert { columns: Vec<usize>, conflict: Option<Conflict> },
    /// `assigned` are the positions of the columns that may change.
    Update { assigned: Vec<usize> },
    /// The second half of ON CONFLICT DO UPDATE: an UPDATE that may meet no row twice.
    Upsert { assigned: Vec<usize> },
    /// The source gives values only for RETURNING.
    Delete,
    /// `assigned` are the positions of the columns that any clause gives a value for.
    Merge { assigned: Vec<usize> },
}

impl WriteAction {
    /// The positions of the columns that the statement gives values for.
    pub fn assigned(&self) -> Vec<usize> {
        match self {
            Self::Insert { columns, conflict } => {
                let update = conflict.iter().flat_map(|conflict| &conflict.update);
                columns.iter().chain(update.flat_map(|update| &update.assigned)).copied().collect()
            }
            Self::Update { assigned } | Self::Upsert { assigned } | Self::Merge { assigned } => {
                assigned.clone()
            }
            Self::Delete => Vec::new(),
        }
    }
}

/// The id of the row to delete; NULL for a row that MERGE inserts.
pub const ROW_ID: usize = 0;
pub const TABLE_OID: usize = 1;
/// Whether a row with the new values is to be appended.
pub const KEPT: usize = 2;
pub const FIRST_VALUE: usize = 3;

#[derive(Debug)]
pub struct Conflict {
    /// The unique indexes whose conflicts are no error; `None` for all.
    pub arbiters: Option<Vec<Oid>>,
    pub update: Option<Box<Upsert>>,
}

/// ON CONFLICT DO UPDATE.
#[derive(Debug)]
pub struct Upsert {
    /// Receives, for each conflict, the existing row's id and values, the proposed row's values, and the
    /// proposed row's ordinal in the statement.
    pub conflicts: Arc<MaterializedRows>,
    /// Has the columns of an UPDATE's source, followed by the ordinal.
    pub source: Plan,
    pub assigned: Vec<usize>,
}

impl Step {
    pub(crate) fn plans_mut(&mut self) -> Vec<&mut Plan> {
        match self {
            Self::Materialize { plan, .. } => vec![plan],
            Self::Write(write) => write.plans_mut(),
        }
    }
}

impl Write {
    pub(crate) fn plans_mut(&mut self) -> Vec<&mut Plan> {
        let mut plans = vec![&mut self.source];
        if let WriteAction::Insert { conflict: Some(Conflict { update: Some(update), .. }), .. } =
            &mut self.action
        {
            plans.push(&mut update.source);
        }
        plans.extend(self.immediate.as_mut().map(|immediate| &mut immediate.plan));
        plans
    }
}

/// What the engine must do before a statement's plan can run.
#[derive(Debug, Default)]
pub struct Effects {
    pub locks: Vec<TableLock>,
    /// The variables of the scans whose rows the outermost SELECT locks.
    pub locked_scans: VarSet,
    /// Run in order. The plan and later steps read the rows that a step materializes.
    pub steps: Vec<Step>,
    pub calls: CallOrder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableLock {
    pub table: Oid,
    pub mode: LockMode,
    pub nowait: bool,
}
