//! What a role may do by way of the roles that it belongs to. A superuser belongs to all.

use seine_types::Oid;

use super::Snapshot;

impl Snapshot {
    /// Whether `user` may become `role` with SET ROLE.
    pub fn is_member(&self, user: Oid, role: Oid) -> bool {
        self.is_superuser(user) || self.memberships(user, false).contains(&role)
    }

    /// Whether `user` has the privileges of `role` without becoming it.
    pub fn has_privileges_of(&self, user: Oid, role: Oid) -> bool {
        self.is_superuser(user) || self.memberships(user, true).contains(&role)
    }

    pub fn is_superuser(&self, user: Oid) -> bool {
        self.current_role(user).is_some_and(|role| role.superuser)
    }

    /// A role and every role that it belongs to, directly or indirectly. With `inherited`, the search stops
    /// at NOINHERIT roles.
    pub fn memberships(&self, user: Oid, inherited: bool) -> Vec<Oid> {
        let mut found = vec![user];
        let mut next = 0;
        while let Some(&oid) = found.get(next) {
            let role = self.current_role(oid).filter(|role| role.inherit || !inherited);
            for membership in role.iter().flat_map(|role| &role.member_of) {
                if !found.contains(&membership.role) {
                    found.push(membership.role);
                }
            }
            next += 1;
        }
        found
    }
}
