//! The SQL functions for advisory locks: locks on numbers whose meaning is up to the application. Migration tools and
//! schedulers use them to take turns. Storage keeps the locks themselves, with its other locks.

use std::time::Duration;

use seine_functions::{Effect, FunctionRegistry, State, kernel};
use seine_tables::transaction::{AdvisoryKey, LockWait};
use seine_types::{Result, SqlState, Value, err};

use crate::context::StatementContext;

#[derive(Clone, Copy)]
struct LockKind {
    shared: bool,
    /// The lock is released when the transaction ends, and cannot be released sooner.
    transaction_scoped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AdvisoryAction {
    Lock,
    Try,
    Unlock,
}

/// Each function's name, the name of its shared variant, and whether its lock ends with the transaction.
const FUNCTIONS: [([&str; 2], AdvisoryAction, bool); 5] = [
    (["pg_advisory_lock", "pg_advisory_lock_shared"], AdvisoryAction::Lock, false),
    (["pg_advisory_xact_lock", "pg_advisory_xact_lock_shared"], AdvisoryAction::Lock, true),
    (["pg_try_advisory_lock", "pg_try_advisory_lock_shared"], AdvisoryAction::Try, false),
    (["pg_try_advisory_xact_lock", "pg_try_advisory_xact_lock_shared"], AdvisoryAction::Try, true),
    (["pg_advisory_unlock", "pg_advisory_unlock_shared"], AdvisoryAction::Unlock, false),
];

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for (names, action, transaction_scoped) in FUNCTIONS {
        let result = if action == AdvisoryAction::Lock { "void" } else { "bool" };
        for (name, shared) in names.into_iter().zip([false, true]) {
            for parameters in ["int8", "int4, int4"] {
                registry
                    .scalar(
                        name,
                        &format!("{parameters} -> {result}"),
                        kernel!(call, |row: Vec<Value>| {
                            run(
                                action,
                                &row,
                                LockKind { shared, transaction_scoped },
                                StatementContext::of(call.context),
                            )
                        }),
                    )
                    .volatile()
                    .effect(Effect::Changes(State::AdvisoryLocks));
            }
        }
    }
    registry
        .scalar("pg_advisory_unlock_all", "-> void", |call| {
            StatementContext::of(call.context).backend.locks.unlock_all();
            call.map(|()| Ok(""))
        })
        .volatile()
        .effect(Effect::Changes(State::AdvisoryLocks));
}

fn run(action: AdvisoryAction, row: &[Value], kind: LockKind, context: &StatementContext) -> Result<Value> {
    let key = AdvisoryKey {
        database: context.database,
        first: row[0].as_int().unwrap_or_default(),
        second: row.get(1).and_then(Value::as_int),
    };
    let take = |wait: LockWait| match kind.transaction_scoped {
        true => context.transaction.lock_advisory(key, kind.shared, &wait),
        false => context.backend.locks.lock(key, kind.shared, &wait),
    };
    Ok(match action {
        AdvisoryAction::Lock => take(context.wait()).map(|()| "")?.into(),
        AdvisoryAction::Try => match take(LockWait { timeout: Some(Duration::ZERO), ..context.wait() }) {
            Err(error) if error.state() == SqlState::LOCK_NOT_AVAILABLE => false.into(),
            outcome => outcome.map(|()| true)?.into(),
        },
        AdvisoryAction::Unlock => {
            let was_held = context.backend.locks.unlock(key, kind.shared);
            if !was_held {
                let mode = if kind.shared { "ShareLock" } else { "ExclusiveLock" };
                context.warn(err!(WARNING, "you don't own a lock of type {mode}"));
            }
            was_held.into()
        }
    })
}
