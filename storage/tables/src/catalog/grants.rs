//! Maintains access control lists.

use seine_types::Oid;

use super::{Access, Grant, Privileges, Relation, Snapshot};

impl Grant {
    /// Adds this to a list, which has one entry for each grantee and grantor.
    pub fn add_to(self, grants: &mut Vec<Grant>) {
        match grants.iter_mut().find(|other| (other.grantee, other.grantor) == (self.grantee, self.grantor)) {
            Some(other) => {
                other.privileges = other.privileges | self.privileges;
                other.grantable = other.grantable | self.grantable;
            }
            None => grants.push(self),
        }
    }
}

fn replace_role(grants: &mut Vec<Grant>, from: Oid, to: Oid) {
    let replace = |role| if role == from { to } else { role };
    for grant in std::mem::take(grants) {
        Grant { grantee: replace(grant.grantee), grantor: replace(grant.grantor), ..grant }.add_to(grants);
    }
}

impl Access {
    /// The new owner takes the old one's place in every grant.
    pub fn give_to(&mut self, owner: Oid) {
        self.grants.iter_mut().for_each(|grants| replace_role(grants, self.owner, owner));
        self.owner = owner;
    }
}

impl Relation {
    pub fn given_to(&self, owner: Oid) -> Self {
        let mut given = self.clone();
        given
            .columns
            .iter_mut()
            .for_each(|column| replace_role(&mut column.grants, self.access.owner, owner));
        given.access.give_to(owner);
        given
    }
}

impl Snapshot {
    /// The grants that a new relation starts with, if ALTER DEFAULT PRIVILEGES has given it any.
    pub fn first_grants(&self, database: Oid, relation: &Relation) -> Option<Vec<Grant>> {
        let owner = relation.access.owner;
        let mut defaults = self
            .database(database)?
            .default_grants
            .iter()
            .filter(|defaults| {
                defaults.owner == owner
                    && defaults.schema.is_none_or(|schema| schema == relation.schema)
                    && defaults.sequences == relation.as_sequence().is_some()
            })
            .peekable();
        defaults.peek()?;
        let privileges =
            if relation.as_sequence().is_some() { Privileges::ON_SEQUENCE } else { Privileges::ON_TABLE };
        let mut grants =
            vec![Grant { grantee: owner, grantor: owner, privileges, grantable: Privileges::NONE }];
        defaults.flat_map(|defaults| &defaults.grants).for_each(|grant| grant.clone().add_to(&mut grants));
        Some(grants)
    }
}
