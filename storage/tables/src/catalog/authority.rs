//! Chooses the version of a role or an object that a privilege check uses.
//!
//! A snapshot may be old: REPEATABLE READ keeps one for the whole transaction. Its rows and
//! definitions stay as they were, but privileges must not, or a REVOKE would never reach it. So each
//! statement's snapshot also carries the latest committed definitions, and every check reads those.

use std::sync::Arc;

use imbl::OrdMap;
use seine_types::Oid;

use super::{Object, Relation, Role, Snapshot};

/// The definitions committed since a snapshot was taken. It holds no segments, so it pins no files.
pub(super) struct LaterCommits {
    /// What was committed when the snapshot was taken.
    base: OrdMap<Oid, Object>,
    latest: OrdMap<Oid, Object>,
}

/// The record whose owner and grants apply to an object of the snapshot.
pub(super) enum Authority<'a> {
    Current(&'a Object),
    /// The object's columns or query have changed since the snapshot. Newer grants were not made for the
    /// old definition, so both versions must allow the access.
    Redefined(&'a Object),
    /// The object has been dropped. Its final grants are unknown, so only its owner has access.
    Dropped,
}

impl Snapshot {
    /// A transaction's view of `base`, with privileges as they are in `latest`.
    pub(crate) fn with_privileges_of(&self, latest: &Self, base: &Self) -> Self {
        let mut view = self.clone();
        view.later = (!base.has_same_definitions(latest))
            .then(|| Arc::new(LaterCommits { base: base.objects.clone(), latest: latest.objects.clone() }));
        view
    }

    /// The latest committed version of an object, or the transaction's own.
    pub fn current_object(&self, oid: Oid) -> Option<&Object> {
        let seen = self.object(oid);
        match &self.later {
            Some(later) if Object::is_same(seen, later.base.get(&oid)) => later.latest.get(&oid),
            _ => seen,
        }
    }

    /// A role with the attributes and memberships that it has now.
    pub fn current_role(&self, oid: Oid) -> Option<&Arc<Role>> {
        match self.current_object(oid)? {
            Object::Role(role) => Some(role),
            _ => None,
        }
    }

    /// Who owns a relation now.
    pub fn current_owner(&self, relation: &Relation) -> Oid {
        self.current_object(relation.oid).and_then(Object::access).unwrap_or(&relation.access).owner
    }

    /// Whether an object is the same in both snapshots, apart from a relation's grants and comments.
    /// Rows that were written for the one are right for the other.
    pub(crate) fn has_same_structure(&self, other: &Self, oid: Oid) -> bool {
        if Object::is_same(self.object(oid), other.object(oid)) {
            return true;
        }
        let relations = self.relation(oid).zip(other.relation(oid));
        relations.is_some_and(|(ours, theirs)| structure(ours) == structure(theirs))
    }

    pub(super) fn authority<'a>(&'a self, seen: &'a Object) -> Authority<'a> {
        match (seen, self.current_object(seen.oid())) {
            _ if self.later.is_none() => Authority::Current(seen),
            (_, None) => Authority::Dropped,
            (Object::Relation(old), Some(current @ Object::Relation(new))) if is_redefined(old, new) => {
                Authority::Redefined(current)
            }
            (_, Some(current)) => Authority::Current(current),
        }
    }
}

/// A relation without its grants and comments.
fn structure(relation: &Relation) -> Relation {
    let mut bare = relation.clone();
    bare.access.grants = None;
    bare.comment = None;
    for column in &mut bare.columns {
        column.grants.clear();
        column.comment = None;
    }
    bare
}

fn is_redefined(old: &Arc<Relation>, new: &Arc<Relation>) -> bool {
    let has_same_columns = || old.columns.iter().map(|c| c.id).eq(new.columns.iter().map(|c| c.id));
    !Arc::ptr_eq(old, new) && (old.kind != new.kind || !has_same_columns())
}
