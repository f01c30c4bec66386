//! Privileges on relations and their columns, checked as each name is bound.
//!
//! Every statement is bound when it runs, so a REVOKE takes effect from the next statement on. Inside a view,
//! the privileges of the view's owner apply. A cluster has its own grants, and needs none on its members.

use seine_plan::{QueryContext, Var, VarId};
use seine_tables::catalog::{Privileges, Relation};
use seine_types::{Oid, Result};

use crate::scope::Binder;

pub fn has_table_privilege(
    user: Oid,
    relation: &Relation,
    wanted: Privileges,
    context: &QueryContext,
) -> bool {
    context
        .snapshot
        .object(relation.oid)
        .is_some_and(|object| context.snapshot.privileges(user, object).contains(wanted))
}

/// A privilege on the whole relation counts.
pub fn has_column_privilege(
    user: Oid,
    relation: &Relation,
    position: usize,
    wanted: Privileges,
    context: &QueryContext,
) -> bool {
    context.snapshot.column_privileges(user, relation.oid, relation.columns[position].id).contains(wanted)
}

/// Whether a role has a privilege on the relation, or else on each of these columns. If no column is listed,
/// a privilege on any one is enough.
pub(super) fn has_privilege(
    user: Oid,
    relation: &Relation,
    wanted: Privileges,
    positions: &[usize],
    context: &QueryContext,
) -> bool {
    let on_column = |position| has_column_privilege(user, relation, position, wanted, context);
    let on_columns = || match positions {
        [] => (0..relation.columns.len()).any(on_column),
        _ => positions.iter().copied().all(on_column),
    };
    has_table_privilege(user, relation, wanted, context) || on_columns()
}

/// Fails unless the role [`has_privilege`] the privilege.
pub fn require(
    user: Oid,
    relation: &Relation,
    wanted: Privileges,
    positions: &[usize],
    context: &QueryContext,
) -> Result<()> {
    if has_privilege(user, relation, wanted, positions, context) {
        Ok(())
    } else {
        Err(context.snapshot.denied(relation.oid))
    }
}

impl Binder<'_> {
    pub(super) fn require(&self, relation: &Relation, wanted: Privileges, positions: &[usize]) -> Result<()> {
        self.privileges.user.map_or(Ok(()), |user| require(user, relation, wanted, positions, self.context))
    }

    /// The role whose privileges apply inside a view.
    pub(super) fn view_owner(&self, view: &Relation) -> Option<Oid> {
        self.privileges.user.map(|_| self.context.snapshot.current_owner(view))
    }

    /// Binds with another role's privileges, or with no checks.
    pub(super) fn acting_as<T>(&mut self, user: Option<Oid>, bind: impl FnOnce(&mut Self) -> T) -> T {
        let previous = std::mem::replace(&mut self.privileges.user, user);
        let result = bind(self);
        self.privileges.user = previous;
        result
    }

    /// Notes which of a relation's columns, now bound to `vars`, the acting user may not read. Any
    /// further variables are system columns, which take SELECT on the whole relation.
    pub(super) fn mark_unreadable<'v>(
        &mut self,
        relation: &Relation,
        vars: impl IntoIterator<Item = &'v Var>,
    ) {
        let context = self.context;
        let lacks_table = |&user: &Oid| !has_table_privilege(user, relation, Privileges::SELECT, context);
        let Some(user) = self.privileges.user.filter(lacks_table) else { return };
        for (position, var) in vars.into_iter().enumerate() {
            if position >= relation.columns.len()
                || !has_column_privilege(user, relation, position, Privileges::SELECT, context)
            {
                self.privileges.unreadable.insert(var.id, relation.oid);
            }
        }
    }

    pub(super) fn require_readable(&self, var: VarId) -> Result<()> {
        match self.privileges.unreadable.get(&var) {
            Some(&relation) if self.privileges.user.is_some() => Err(self.context.snapshot.denied(relation)),
            _ => Ok(()),
        }
    }

    /// Undoes [`Self::mark_unreadable`], for a table that is changed through views. The views' columns are
    /// checked instead.
    pub(super) fn mark_readable(&mut self, vars: impl Iterator<Item = VarId>) {
        vars.for_each(|var| _ = self.privileges.unreadable.remove(&var));
    }
}
