//! Statements that change rows, and the constraints that they keep.
//!
//! ```text
//! locks -> snapshot -> bind -> source query -> defaults, generated columns, constraints -> appender
//! ```
//!
//! The locks come before the snapshot, so that a writer that had to wait sees what it waited for.
//! Nothing is seen until a step ends, and the source reads a snapshot, so a statement never meets
//! its own rows.

mod claimed;
mod detail;
mod insert;
mod loader;
mod modify;
mod order;
mod table;
mod unique;
mod validate;

use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use seine_storage::catalog::Part;
use seine_storage::transaction::Isolation;
use seine_storage::types::{Oid, Type};
use seine_storage::{Error, Result, err};

pub(crate) use loader::{Loader, copied_columns};
pub(crate) use validate::{Rule, validate};

use self::detail::Disclosure;
use crate::bind::change::{self, Action, Step, Write};
use crate::bind::{self, Bound, TableLock};
use crate::env::Env;
use crate::exec;
use crate::plan::{Expr, Vars};
use crate::syntax::{self, ChangeAction};

/// Binds a query to run it. Takes the locks of FOR UPDATE, and runs any data-modifying CTEs.
/// The plan must run in the `Env` that comes back, whose snapshot is from after the locks.
pub(crate) fn ready(query: &syntax::Query, parameters: &[Type], env: &Arc<Env>) -> Result<(Bound, Arc<Env>)> {
    let (mut bound, env) =
        bind_under_locks("a SELECT that locks or changes rows", Vec::new(), env, &|env| {
            bind::query(query, parameters, env)
        })?;
    if bound.effects.steps.is_empty() {
        bound.effects.locks.iter().try_for_each(|lock| require_unchanged(lock.table, &env))?;
    }
    run_steps(&mut bound, &env)?;
    Ok((bound, env))
}

/// Binds a change for EXPLAIN. The plan is the query that finds the rows to write.
pub(crate) fn describe(change: &syntax::Change, parameters: &[Type], env: &Env) -> Result<Bound> {
    let mut bound = change::bind(change, parameters, env)?;
    if let Some(Step::Write(write)) = bound.effects.steps.pop() {
        bound.plan = write.source;
    }
    Ok(bound)
}

#[derive(Debug)]
pub(crate) struct Written {
    /// Such as `INSERT 0 3`.
    pub(crate) tag: String,
    /// RETURNING, as a query over the rows written, and the `Env` to run it in.
    pub(crate) returning: Option<(Bound, Arc<Env>)>,
}

/// Takes a change's locks and makes it.
pub(crate) fn run(change: &syntax::Change, parameters: &[Type], env: &Arc<Env>) -> Result<Written> {
    let command = change::command(&change.action);
    let inserts = matches!(change.action, ChangeAction::Insert(_));
    // Knowing the usual lock beforehand saves binding twice. A CTE's or a wrong guess is caught later.
    let table = env.relation(&change.table)?;
    let first = vec![change::lock(&table, inserts, env)?];
    let (mut bound, env) =
        bind_under_locks(command, first, env, &|env| change::bind(change, parameters, env))?;
    let rows = run_steps(&mut bound, &env)?;
    let tag = if inserts { format!("INSERT 0 {rows}") } else { format!("{command} {rows}") };
    Ok(Written { tag, returning: (!bound.columns.is_empty()).then_some((bound, env)) })
}

/// A batch that was refused.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) error: Error,
    /// The row of the batch at fault, if one is.
    pub(crate) row: Option<usize>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, row: None }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// Binds until the statement needs no lock that it lacks. While it waits, a name may come to mean
/// another table.
fn bind_under_locks(
    command: &str,
    mut wanted: Vec<TableLock>,
    env: &Arc<Env>,
    bind: &dyn Fn(&Env) -> Result<Bound>,
) -> Result<(Bound, Arc<Env>)> {
    let (mut env, mut held) = (env.clone(), Vec::new());
    loop {
        if !wanted.is_empty() {
            wanted.iter().try_for_each(|lock| take_lock(command, lock, &env))?;
            held.append(&mut wanted);
            env = env.refreshed()?;
        }
        let bound = bind(&env)?;
        wanted.extend(bound.effects.locks.iter().filter(|lock| !held.contains(lock)));
        if wanted.is_empty() {
            if bound.effects.calls != env.calls {
                env = Arc::new(Env { calls: bound.effects.calls, ..Env::clone(&env) });
            }
            return Ok((bound, env));
        }
    }
}

fn take_lock(command: &str, lock: &TableLock, env: &Env) -> Result<()> {
    if !env.snapshot.require(lock.table)?.temporary {
        env.require_writable(command)?;
    }
    let mut wait = env.wait();
    if lock.nowait {
        wait.timeout = Some(std::time::Duration::ZERO);
    }
    env.transaction.lock(lock.table, lock.mode, &wait)
}

/// Above READ COMMITTED the snapshot may be older than a lock, and FOR UPDATE must not hand out a
/// row that has changed since. Like the lock, this goes by the whole table.
fn require_unchanged(relation: Oid, env: &Env) -> Result<()> {
    if env.transaction.isolation() == Isolation::ReadCommitted {
        return Ok(());
    }
    let latest = env.transaction.latest()?;
    for table in env.snapshot.tables_of(relation)? {
        let is_unchanged = |part: &Part| {
            latest.contents(table.oid).part(part.segment.id).is_some_and(|now| now.rows() == part.rows())
        };
        if !env.snapshot.contents(table.oid).parts().all(is_unchanged) {
            return Err(concurrent_update());
        }
    }
    Ok(())
}

fn concurrent_update() -> Error {
    err!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
}

/// What the steps of one statement share.
struct Run<'a> {
    env: &'a Arc<Env>,
    vars: &'a Vars,
    /// The ids of the rows that it has updated or deleted. It changes no row twice.
    changed: &'a Mutex<RoaringTreemap>,
    disclosure: Disclosure,
}

/// Gives the number of rows that the last step wrote.
fn run_steps(bound: &mut Bound, env: &Arc<Env>) -> Result<u64> {
    let changed = Mutex::default();
    let mut written = 0;
    let mut steps = std::mem::take(&mut bound.effects.steps).into_iter();
    while let Some(step) = steps.next() {
        match step {
            Step::Hold { plan, rows } => {
                exec::start(*plan, bound.vars.clone(), env)?.try_for_each(|batch| rows.push(batch?))?;
            }
            Step::Write(mut write) => {
                let is_observed = steps.len() > 0 || bound.plan.contains(&Expr::declares_effect);
                let env = &order::order_calls(&mut write, is_observed, &mut bound.vars, env)?;
                let disclosure = Disclosure::new(&write.table, &write.action.assigned());
                let run = Run { env, vars: &bound.vars, changed: &changed, disclosure };
                let Write { table, action, source, returned, immediate: _ } = *write;
                written = match action {
                    Action::Insert { columns, conflict } => {
                        run.insert(&table, columns, source, conflict, returned)?
                    }
                    action => run.modify(&table, &action, source, returned.as_deref())?,
                };
            }
        }
    }
    Ok(written)
}
