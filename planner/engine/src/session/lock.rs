//! LOCK TABLE.

use std::collections::BTreeSet;
use std::time::Duration;

use seine_parser::syntax::{LockMode, QualifiedName};
use seine_plan::{Found, no_relation};
use seine_tables::catalog::{Privileges, RelationKind};
use seine_tables::transaction::{self, LockWait};
use seine_types::{Oid, Result, bail};

use crate::context::StatementContext;

/// Locks tables. Readers take no locks, so even the strongest mode blocks only writers.
pub(super) fn lock_tables(
    tables: &[QualifiedName],
    mode: LockMode,
    nowait: bool,
    context: &StatementContext,
) -> Result<()> {
    let needed = match mode {
        LockMode::AccessShare => Privileges::SELECT,
        LockMode::RowExclusive => {
            Privileges::INSERT | Privileges::UPDATE | Privileges::DELETE | Privileges::TRUNCATE
        }
        _ => Privileges::UPDATE | Privileges::DELETE | Privileges::TRUNCATE,
    };
    let mode = match mode {
        LockMode::AccessShare | LockMode::RowShare | LockMode::ShareUpdateExclusive => {
            transaction::LockMode::Reference
        }
        LockMode::RowExclusive => transaction::LockMode::Append,
        LockMode::Share => transaction::LockMode::Share,
        LockMode::ShareRowExclusive | LockMode::Exclusive | LockMode::AccessExclusive => {
            transaction::LockMode::Exclusive
        }
    };
    let wait =
        if nowait { LockWait { timeout: Some(Duration::ZERO), ..context.wait() } } else { context.wait() };
    for name in tables {
        let find = || {
            context.with_snapshot(context.transaction.latest()?).find(name)?.ok_or_else(|| no_relation(name))
        };
        let mut locked = None;
        // The name may refer to another table after the wait, so look it up until it names the one that is locked.
        while let Found::Stored(relation) = find()?
            && locked != Some(relation.oid)
        {
            if relation.as_index().is_some() || relation.as_sequence().is_some() {
                bail!(WRONG_OBJECT_TYPE, "cannot lock relation \"{}\"", relation.name);
            }
            context.require_any(&relation, needed)?;
            context.transaction.lock(relation.oid, mode, &wait)?;
            locked = Some(relation.oid);
        }
        locked
            .into_iter()
            .try_for_each(|relation| lock_under_view(relation, needed, mode, &wait, context))?;
    }
    Ok(())
}

/// Locks all that a locked view reads, at any depth, with the privileges of each view's owner.
fn lock_under_view(
    view: Oid,
    needed: Privileges,
    mode: transaction::LockMode,
    wait: &LockWait,
    context: &StatementContext,
) -> Result<()> {
    let mut pending = vec![view];
    let mut seen = BTreeSet::new();
    while let Some(oid) = pending.pop() {
        let snapshot = context.transaction.latest()?;
        let Some(view) = snapshot.relation(oid) else { continue };
        let RelationKind::View(query) = &view.kind else { continue };
        let owner = context.with_snapshot(snapshot.clone()).with(|state| state.user = view.access.owner);
        for relation in query.names.iter().filter_map(|name| snapshot.relation(name.oid)) {
            if matches!(
                relation.kind,
                RelationKind::Table(_) | RelationKind::Cluster(_) | RelationKind::View(_)
            ) {
                owner.require_any(relation, needed)?;
                context.transaction.lock(relation.oid, mode, wait)?;
                pending.extend(seen.insert(relation.oid).then_some(relation.oid));
            }
        }
    }
    Ok(())
}
