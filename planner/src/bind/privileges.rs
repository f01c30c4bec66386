//! Privileges on relations and their columns, checked as each name is bound.
//!
//! Every statement is bound when it runs, so a REVOKE holds from the next statement on. Inside a view
//! the view's owner acts. A cluster has its own grants, and needs none on its members.

use std::sync::Arc;

use foldhash::HashMap;
use seine_storage::Result;
use seine_storage::catalog::{Privileges, Relation, oids};
use seine_storage::types::Oid;

use super::Binder;
use super::change::{Action, Conflict};
use crate::env::Env;
use crate::plan::{Var, VarId};
use crate::syntax::{Assignment, ChangeAction, MergeAction, Name};

/// Whose privileges a binder checks.
pub(super) struct Actor {
    /// `None` while stored SQL is bound only to be printed.
    pub(super) user: Option<Oid>,
    /// The columns in scope that may not be named, each with its relation.
    unreadable: HashMap<VarId, Oid>,
}

impl Actor {
    pub(super) fn new(user: Oid) -> Self {
        Self { user: Some(user), unreadable: HashMap::default() }
    }
}

fn holds_on_table(user: Oid, relation: &Relation, wanted: Privileges, env: &Env) -> bool {
    env.snapshot
        .object(relation.oid)
        .is_some_and(|object| env.snapshot.privileges(user, object).contains(wanted))
}

fn holds_on_column(user: Oid, relation: &Relation, position: usize, wanted: Privileges, env: &Env) -> bool {
    relation.columns[position].grants.iter().any(|grant| {
        grant.privileges.contains(wanted)
            && (grant.grantee == oids::EVERY || env.snapshot.has_privileges_of(user, grant.grantee))
    })
}

/// Requires a privilege on the relation, or else on each of these columns. If there are none, any will do.
pub(crate) fn require(
    user: Oid,
    relation: &Relation,
    wanted: Privileges,
    positions: &[usize],
    env: &Env,
) -> Result<()> {
    let on_column = |position| holds_on_column(user, relation, position, wanted, env);
    let on_columns = || match positions {
        [] => (0..relation.columns.len()).any(on_column),
        _ => positions.iter().copied().all(on_column),
    };
    if holds_on_table(user, relation, wanted, env) || on_columns() {
        Ok(())
    } else {
        Err(env.snapshot.denied(relation.oid))
    }
}

impl Binder<'_> {
    pub(super) fn require(&self, relation: &Relation, wanted: Privileges, positions: &[usize]) -> Result<()> {
        self.actor.user.map_or(Ok(()), |user| require(user, relation, wanted, positions, self.env))
    }

    /// Notes which of a relation's columns, now bound to `vars`, the acting user may not read.
    pub(super) fn guard(&mut self, relation: &Relation, vars: &[Var]) {
        let (wanted, env) = (Privileges::SELECT, self.env);
        let Some(user) = self.actor.user.filter(|&user| !holds_on_table(user, relation, wanted, env)) else {
            return;
        };
        let hidden =
            (0..relation.columns.len()).filter(|&at| !holds_on_column(user, relation, at, wanted, env));
        self.actor.unreadable.extend(hidden.map(|position| (vars[position].id, relation.oid)));
    }

    pub(super) fn require_readable(&self, var: VarId) -> Result<()> {
        self.actor.unreadable.get(&var).map_or(Ok(()), |&relation| Err(self.env.snapshot.denied(relation)))
    }

    /// Requires what a change needs to write. What it reads was checked as it was bound.
    pub(super) fn require_for_change(
        &self,
        table: &Relation,
        written: &ChangeAction,
        bound: &Action,
    ) -> Result<()> {
        match (bound, written) {
            (Action::Insert { columns, conflict }, _) => {
                self.require(table, Privileges::INSERT, columns)?;
                let update = conflict.as_ref().and_then(|conflict| conflict.update.as_ref());
                update.map_or(Ok(()), |update| self.require(table, Privileges::UPDATE, &update.assigned))
            }
            (Action::Update { assigned } | Action::Upsert { assigned }, _) => {
                self.require(table, Privileges::UPDATE, assigned)
            }
            (Action::Merge, ChangeAction::Merge { clauses, .. }) => {
                clauses.iter().try_for_each(|clause| self.require_for_merge(table, &clause.action))
            }
            (Action::Delete | Action::Merge, _) => self.require(table, Privileges::DELETE, &[]),
        }
    }

    /// For the columns of a table that is changed through views, which [`Self::require_through_views`] covers.
    pub(super) fn lift_guard(&mut self, vars: impl Iterator<Item = VarId>) {
        vars.for_each(|var| _ = self.actor.unreadable.remove(&var));
    }

    /// The user needs the privileges on the first view as a whole, and each view's owner on what it reads.
    pub(super) fn require_through_views(
        &self,
        views: &[Arc<Relation>],
        table: &Arc<Relation>,
        action: &Action,
        returns: bool,
    ) -> Result<()> {
        let wanted = match action {
            Action::Insert { conflict: None, .. } if !returns => Privileges::INSERT,
            Action::Insert { conflict: Some(Conflict { update: Some(_), .. }), .. } => {
                Privileges::INSERT | Privileges::UPDATE | Privileges::SELECT
            }
            Action::Insert { .. } => Privileges::INSERT | Privileges::SELECT,
            Action::Update { .. } | Action::Upsert { .. } => Privileges::UPDATE | Privileges::SELECT,
            Action::Delete => Privileges::DELETE | Privileges::SELECT,
            Action::Merge => {
                Privileges::INSERT | Privileges::UPDATE | Privileges::DELETE | Privileges::SELECT
            }
        };
        let users = self.actor.user.into_iter().chain(views.iter().map(|view| view.access.owner));
        let mut steps = users.zip(views.iter().chain([table]));
        match steps.find(|(user, relation)| !holds_on_table(*user, relation, wanted, self.env)) {
            Some((_, relation)) => Err(self.env.snapshot.denied(relation.oid)),
            None => Ok(()),
        }
    }

    fn require_for_merge(&self, table: &Relation, action: &MergeAction) -> Result<()> {
        let positions = |names: Vec<&Name>| -> Vec<_> {
            names.into_iter().filter_map(|name| table.position_of(&name.text)).collect()
        };
        match action {
            MergeAction::Insert { columns, values, overriding: _ } if columns.is_empty() => {
                self.require(table, Privileges::INSERT, &(0..values.len()).collect::<Vec<_>>())
            }
            MergeAction::Insert { columns, .. } => {
                self.require(table, Privileges::INSERT, &positions(columns.iter().collect()))
            }
            MergeAction::Update(assignments) => {
                let names = assignments.iter().flat_map(|assignment| match assignment {
                    Assignment::Column(name, _) | Assignment::Element(name, ..) => std::slice::from_ref(name),
                    Assignment::Row(names, _) | Assignment::Subquery(names, _) => names,
                });
                self.require(table, Privileges::UPDATE, &positions(names.collect()))
            }
            MergeAction::Delete => self.require(table, Privileges::DELETE, &[]),
            MergeAction::Nothing => Ok(()),
        }
    }
}
