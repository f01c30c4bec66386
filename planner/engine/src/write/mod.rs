//! Statements that change rows, and the constraints that they keep.
//!
//! ```text
//! locks -> snapshot -> bind -> source query -> defaults, generated columns, constraints -> appender
//! ```
//!
//! Locks are taken before the snapshot, so a writer that had to wait sees the changes that it waited for. The source
//! query reads that snapshot, so a statement never sees its own rows (the Halloween problem).

pub(crate) mod cluster;
mod detail;
mod insert;
mod load_memory;
mod loader;
mod modify;
mod new_keys;
mod order;
mod table;
mod unique;
mod validate;

use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use seine_binder::change::{self, Step, Write, WriteAction};
use seine_binder::{BoundStatement, TableLock};
use seine_parser::syntax::{self, ChangeAction};
use seine_plan::{Expr, Vars};
use seine_tables::catalog::Part;
use seine_tables::transaction::Isolation;
use seine_types::{Error, Oid, Result, Type, err};

pub(crate) use loader::{Loader, copied_columns};
pub(crate) use validate::{ConstraintCheck, validate};

use self::detail::ColumnVisibility;
use crate::context::StatementContext;
use crate::execute;

/// Binds a query to run it. Takes the locks of FOR UPDATE, and runs any data-modifying CTEs.
/// The plan must run in the `StatementContext` that comes back, whose snapshot is from after the locks.
pub(crate) fn bind_and_lock(
    query: &syntax::Query,
    parameters: &[Type],
    context: &Arc<StatementContext>,
) -> Result<(BoundStatement, Arc<StatementContext>)> {
    let (mut bound, context) =
        bind_under_locks("a SELECT that locks or changes rows", Vec::new(), context, &|context| {
            seine_binder::query(query, parameters, context)
        })?;
    if bound.effects.steps.is_empty() {
        bound.effects.locks.iter().try_for_each(|lock| require_unchanged(lock.table, &context))?;
    }
    run_steps(&mut bound, &context)?;
    Ok((bound, context))
}

/// Binds a change for EXPLAIN. The plan is the query that finds the rows to write.
pub(crate) fn describe(
    change: &syntax::Change,
    parameters: &[Type],
    context: &StatementContext,
) -> Result<BoundStatement> {
    let mut bound = change::bind(change, parameters, context)?;
    if let Some(Step::Write(write)) = bound.effects.steps.pop() {
        bound.plan = write.source;
    }
    Ok(bound)
}

#[derive(Debug)]
pub(crate) struct ChangeResult {
    /// Such as `INSERT 0 3`.
    pub(crate) tag: String,
    /// RETURNING, as a query over the rows written, and the `StatementContext` to run it in.
    pub(crate) returning: Option<(BoundStatement, Arc<StatementContext>)>,
}

/// Takes a change's locks and makes it.
pub(crate) fn run(
    change: &syntax::Change,
    parameters: &[Type],
    context: &Arc<StatementContext>,
) -> Result<ChangeResult> {
    let command = change::command(&change.action);
    let inserts = matches!(change.action, ChangeAction::Insert(_));
    // Taking the expected lock first saves binding twice. Any other lock, such as a CTE's, is taken after binding.
    let table = context.relation(&change.table)?;
    let first = vec![change::lock(&table, inserts, context)?];
    let (mut bound, context) =
        bind_under_locks(command, first, context, &|context| change::bind(change, parameters, context))?;
    let rows = run_steps(&mut bound, &context)?;
    let tag = if inserts { format!("INSERT 0 {rows}") } else { format!("{command} {rows}") };
    Ok(ChangeResult { tag, returning: (!bound.columns.is_empty()).then_some((bound, context)) })
}

/// An error in writing a batch.
#[derive(Debug)]
pub(crate) struct RowError {
    pub(crate) error: Error,
    /// The position in the batch of the row that caused it, if known.
    pub(crate) row: Option<usize>,
}

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self { error, row: None }
    }
}

impl From<RowError> for Error {
    fn from(failure: RowError) -> Self {
        failure.error
    }
}

/// Binds a statement, takes the locks that it needs, and repeats until it needs no more. It must bind again because a
/// name may refer to another table after a wait.
fn bind_under_locks(
    command: &str,
    mut wanted: Vec<TableLock>,
    context: &Arc<StatementContext>,
    bind: &dyn Fn(&StatementContext) -> Result<BoundStatement>,
) -> Result<(BoundStatement, Arc<StatementContext>)> {
    let mut context = context.clone();
    let mut acquired = Vec::new();
    loop {
        if !wanted.is_empty() {
            wanted.iter().try_for_each(|lock| take_lock(command, lock, &context))?;
            acquired.append(&mut wanted);
            context = context.refreshed()?;
        }
        let bound = bind(&context)?;
        wanted.extend(bound.effects.locks.iter().filter(|lock| !acquired.contains(lock)));
        if wanted.is_empty() {
            if bound.effects.calls != context.calls {
                context = Arc::new(context.with(|state| state.calls = bound.effects.calls));
            }
            return Ok((bound, context));
        }
    }
}

fn take_lock(command: &str, lock: &TableLock, context: &StatementContext) -> Result<()> {
    if !context.snapshot.require(lock.table)?.temporary {
        context.require_writable(command)?;
    }
    let mut wait = context.wait();
    if lock.nowait {
        wait.timeout = Some(std::time::Duration::ZERO);
    }
    context.transaction.lock(lock.table, lock.mode, &wait)
}

/// Above READ COMMITTED the snapshot may be older than the lock, and FOR UPDATE must not return a row that has
/// changed since. Like the lock, this check covers the whole table.
fn require_unchanged(relation: Oid, context: &StatementContext) -> Result<()> {
    if context.transaction.isolation() == Isolation::ReadCommitted {
        return Ok(());
    }
    let latest = context.transaction.latest()?;
    for table in context.snapshot.tables_of(relation)? {
        let is_unchanged = |part: &Part| {
            latest.contents(table.oid).part(part.segment.id).is_some_and(|now| now.rows() == part.rows())
        };
        if !context.snapshot.contents(table.oid).parts().all(is_unchanged) {
            return Err(concurrent_update());
        }
    }
    Ok(())
}

fn concurrent_update() -> Error {
    err!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
}

/// What the steps of one statement share.
struct WriteRun<'a> {
    context: &'a Arc<StatementContext>,
    vars: &'a Vars,
    /// The ids of the rows that it has updated or deleted. It changes no row twice.
    changed: &'a Mutex<RoaringTreemap>,
    visibility: ColumnVisibility,
}

/// Returns the number of rows that the last step wrote.
fn run_steps(bound: &mut BoundStatement, context: &Arc<StatementContext>) -> Result<u64> {
    let changed = Mutex::default();
    let mut written = 0;
    let mut steps = std::mem::take(&mut bound.effects.steps).into_iter();
    while let Some(step) = steps.next() {
        match step {
            Step::Materialize { plan, rows } => {
                execute::start(*plan, bound.vars.clone(), context)?
                    .try_for_each(|batch| rows.push(batch?))?;
            }
            Step::Write(mut write) => {
                let is_observed = steps.len() > 0 || bound.plan.contains(&Expr::declares_effect);
                let context = &order::order_calls(&mut write, is_observed, &mut bound.vars, context)?;
                let visibility = ColumnVisibility::new(&write.table, &write.action.assigned());
                let run = WriteRun { context, vars: &bound.vars, changed: &changed, visibility };
                let Write { table, action, source, returned, immediate: _ } = *write;
                written = match action {
                    WriteAction::Insert { columns, conflict } => {
                        run.insert(&table, columns, source, conflict, returned)?
                    }
                    action => run.modify(&table, &action, source, returned.as_deref())?,
                };
            }
        }
    }
    Ok(written)
}
