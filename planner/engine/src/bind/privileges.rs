//! Privileges on relations and their columns, checked as each name is bound.
//!
//! Every statement is bound when it runs, so a REVOKE holds from the next statement on. Inside a view
//! the view's owner acts. A cluster has its own grants, and needs none on its members.

use foldhash::HashMap;
use seine_storage::Result;
use seine_storage::catalog::{Privileges, Relation};
use seine_storage::types::Oid;

use super::Binder;
use crate::env::Env;
use crate::plan::{Var, VarId};

/// Whose privileges a binder checks.
pub(super) struct Actor {
    /// `None` while SQL is bound only to be described, stored or printed. It is checked when it runs.
    pub(super) user: Option<Oid>,
    /// The columns in scope that may not be named, each with its relation.
    unreadable: HashMap<VarId, Oid>,
}

impl Actor {
    pub(super) fn new(user: Oid) -> Self {
        Self { user: Some(user), unreadable: HashMap::default() }
    }
}

/// A table or a view in FROM, and the role that reads it.
#[derive(Clone, Copy)]
pub(super) struct Scanned {
    pub(super) relation: Oid,
    pub(super) user: Option<Oid>,
}

pub(crate) fn holds_on_table(user: Oid, relation: &Relation, wanted: Privileges, env: &Env) -> bool {
    env.snapshot
        .object(relation.oid)
        .is_some_and(|object| env.snapshot.privileges(user, object).contains(wanted))
}

/// A privilege on the whole relation counts.
pub(crate) fn holds_on_column(
    user: Oid,
    relation: &Relation,
    position: usize,
    wanted: Privileges,
    env: &Env,
) -> bool {
    env.snapshot.column_privileges(user, relation.oid, relation.columns[position].id).contains(wanted)
}

/// Whether a role has a privilege on the relation, or else on each of these columns. If there are
/// none, any will do.
pub(super) fn holds(
    user: Oid,
    relation: &Relation,
    wanted: Privileges,
    positions: &[usize],
    env: &Env,
) -> bool {
    let on_column = |position| holds_on_column(user, relation, position, wanted, env);
    let on_columns = || match positions {
        [] => (0..relation.columns.len()).any(on_column),
        _ => positions.iter().copied().all(on_column),
    };
    holds_on_table(user, relation, wanted, env) || on_columns()
}

/// Fails unless the role [`holds`] the privilege.
pub(crate) fn require(
    user: Oid,
    relation: &Relation,
    wanted: Privileges,
    positions: &[usize],
    env: &Env,
) -> Result<()> {
    if holds(user, relation, wanted, positions, env) {
        Ok(())
    } else {
        Err(env.snapshot.denied(relation.oid))
    }
}

impl Binder<'_> {
    pub(super) fn require(&self, relation: &Relation, wanted: Privileges, positions: &[usize]) -> Result<()> {
        self.actor.user.map_or(Ok(()), |user| require(user, relation, wanted, positions, self.env))
    }

    /// The role that acts inside a view.
    pub(super) fn view_owner(&self, view: &Relation) -> Option<Oid> {
        self.actor.user.map(|_| self.env.snapshot.current_owner(view))
    }

    /// Binds with another role's privileges, or with no checks.
    pub(super) fn acting_as<T>(&mut self, user: Option<Oid>, bind: impl FnOnce(&mut Self) -> T) -> T {
        let previous = std::mem::replace(&mut self.actor.user, user);
        let result = bind(self);
        self.actor.user = previous;
        result
    }

    /// Notes which of a relation's columns, now bound to `vars`, the acting user may not read. Any
    /// further variables are system columns, which take SELECT on the whole relation.
    pub(super) fn guard<'v>(&mut self, relation: &Relation, vars: impl IntoIterator<Item = &'v Var>) {
        let env = self.env;
        let lacks_table = |&user: &Oid| !holds_on_table(user, relation, Privileges::SELECT, env);
        let Some(user) = self.actor.user.filter(lacks_table) else { return };
        for (position, var) in vars.into_iter().enumerate() {
            if position >= relation.columns.len()
                || !holds_on_column(user, relation, position, Privileges::SELECT, env)
            {
                self.actor.unreadable.insert(var.id, relation.oid);
            }
        }
    }

    pub(super) fn require_readable(&self, var: VarId) -> Result<()> {
        match self.actor.unreadable.get(&var) {
            Some(&relation) if self.actor.user.is_some() => Err(self.env.snapshot.denied(relation)),
            _ => Ok(()),
        }
    }

    /// For the columns of a table that is changed through views, whose own columns are guarded instead.
    pub(super) fn lift_guard(&mut self, vars: impl Iterator<Item = VarId>) {
        vars.for_each(|var| _ = self.actor.unreadable.remove(&var));
    }
}
