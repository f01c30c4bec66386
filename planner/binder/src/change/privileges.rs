//! The privileges that a change needs on its target.
//!
//! Through views, the user needs them on the first view, and each view's owner on the relation below
//! it. SELECT is needed only if the statement reads a column of its target: then the user needs it on
//! that column, and each owner on all the columns that the view uses.

use seine_parser::syntax::{Assignment, Name};
use seine_tables::catalog::{Privileges, RelationKind};
use seine_types::{Oid, Result};

use super::Target;
use crate::privileges::{has_privilege, require};
use crate::scope::Binder;

impl Binder<'_> {
    /// Requires a privilege on these columns of the relation that the statement names, and on those
    /// that they stand for.
    pub(super) fn require_on_target(
        &self,
        target: &Target<'_>,
        wanted: Privileges,
        positions: &[usize],
    ) -> Result<()> {
        self.require(&target.named, wanted, positions)?;
        let mut positions = positions.to_vec();
        for (level, view) in target.views.iter().enumerate() {
            let Some(owner) = self.view_owner(&view.relation) else { break };
            positions = positions.iter().filter_map(|&position| view.positions[position]).collect();
            require(owner, target.below(level), wanted, &positions, self.context)?;
        }
        Ok(())
    }

    pub(super) fn require_update(&self, target: &Target<'_>, assignments: &[Assignment]) -> Result<()> {
        let names = assignments.iter().flat_map(|assignment| match assignment {
            Assignment::Column(name, _) | Assignment::Element(name, ..) => std::slice::from_ref(name),
            Assignment::Row(names, _) | Assignment::Subquery(names, _) => names,
        });
        let position = |name: &Name| super::position_of(&target.named, name);
        self.require_on_target(target, Privileges::UPDATE, &names.map(position).collect::<Result<Vec<_>>>()?)
    }

    /// `width` is the number of values in a row, which fill the first columns if none is listed.
    pub(super) fn require_insert(&self, target: &Target<'_>, names: &[Name], width: usize) -> Result<()> {
        let positions = match names {
            [] => (0..width).collect(),
            _ => super::listed_columns(&target.named, names)?,
        };
        self.require_on_target(target, Privileges::INSERT, &positions)
    }

    /// For each column of a view that is changed, the relation on which reading it lacks a privilege.
    pub(super) fn unreadable_through_views(&self, target: &Target<'_>) -> Vec<Option<Oid>> {
        let Some(user) = self.privileges.user else { return Vec::new() };
        let denied_below = target.views.iter().enumerate().find_map(|(level, view)| {
            let RelationKind::View(sql) = &view.relation.kind else { return None };
            let source = target.below(level);
            let used: Vec<_> =
                sql.columns_of(source.oid).filter_map(|id| source.position_of_id(id)).collect();
            let owner = self.view_owner(&view.relation)?;
            (!has_privilege(owner, source, Privileges::SELECT, &used, self.context)).then_some(source.oid)
        });
        let denied = |position| match has_privilege(
            user,
            &target.named,
            Privileges::SELECT,
            &[position],
            self.context,
        ) {
            true => denied_below,
            false => Some(target.named.oid),
        };
        (0..target.named.columns.len()).map(denied).collect()
    }
}
