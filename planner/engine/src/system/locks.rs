//! What sessions hold open: `pg_locks` and `pg_cursors`.

use std::collections::BTreeSet;
use std::sync::Weak;

use seine_functions::FunctionRegistry;
use seine_tables::catalog::Object;
use seine_tables::transaction::{AdvisoryKey, LockMode, LockStatus, LockTarget};
use seine_types::{Oid, Result};

use super::rows::{Cell, RowList, row};
use super::{RelationRegistry, class};
use crate::context::StatementContext;
use crate::history::without_passwords;

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        12073,
        "pg_locks",
        "locktype text, database oid, relation oid, page int4=null, tuple int2=null, virtualxid text=null,
        transactionid oid=null, classid oid, objid oid, objsubid int2, virtualtransaction text=null, pid int4,
        mode text, granted bool, fastpath bool=f, waitstart timestamptz=null",
        locks,
    );
    registry.add(
        12077,
        "pg_cursors",
        "name text, statement text, is_holdable bool, is_binary bool, is_scrollable bool,
        creation_time timestamptz",
        |context| {
            let cursors = context.backend.cursors.lock();
            let open = cursors.iter().filter_map(Weak::upgrade);
            Ok(open
                .map(|c| {
                    row![
                        &c.name,
                        &*without_passwords(&c.statement),
                        c.hold,
                        c.binary,
                        c.scroll,
                        c.created_micros
                    ]
                })
                .collect())
        },
    );
}

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry
        .scalar("pg_blocking_pids", "int4 -> int4[]", |call| {
            call.map(|pid: i32| Ok(blockers_of(pid as u32, StatementContext::of(call.context)).cell()))
        })
        .volatile();
}

fn blockers_of(session: u32, context: &StatementContext) -> Vec<u32> {
    let own = context.transaction.all_locks().into_iter().filter(|lock| lock.session == Some(session));
    own.filter_map(|lock| lock.blockers).flatten().collect::<BTreeSet<_>>().into_iter().collect()
}

fn locks(context: &StatementContext) -> Result<RowList> {
    let rows =
        context.transaction.all_locks().into_iter().map(|LockStatus { session, locked, mode, blockers }| {
            let (kind, relation, numbers) = match locked {
                LockTarget::Object(oid) => match catalog_of(oid, context) {
                    Some(class) => ("object", None, Some([class.0, oid.0, 0])),
                    None => ("relation", Some(oid), None),
                },
                LockTarget::Advisory(AdvisoryKey { first, second, database: _ }) => {
                    let whole = [(first >> u32::BITS) as u32, first as u32, 1];
                    ("advisory", None, Some(second.map_or(whole, |second| [first as u32, second as u32, 2])))
                }
            };
            let [class, object, part] = [0, 1, 2].map(|position| numbers.map(|numbers| numbers[position]));
            let mode = match (mode, locked) {
                (LockMode::Reference, _) => "AccessShareLock",
                (LockMode::Append | LockMode::Modify, _) => "RowExclusiveLock",
                (LockMode::Share, _) => "ShareLock",
                (LockMode::Maintain, _) => "ShareUpdateExclusiveLock",
                (LockMode::Exclusive, LockTarget::Advisory(_)) => "ExclusiveLock",
                (LockMode::Exclusive, LockTarget::Object(_)) => "AccessExclusiveLock",
            };
            let database = session.and_then(|id| context.engine.backend(id)).map(|backend| backend.database);
            row![kind, database, relation, class, object, part, session, mode, blockers.is_none()]
        });
    Ok(rows.collect())
}

/// `None` for a relation.
fn catalog_of(oid: Oid, context: &StatementContext) -> Option<Oid> {
    match context.snapshot.object(oid)? {
        Object::Database(_) => Some(class::DATABASE),
        Object::Role(_) => Some(class::ROLE),
        Object::Schema(_) => Some(class::SCHEMA),
        Object::Enum(_) => Some(class::TYPE),
        _ => None,
    }
}
