//! Roles, owners and grants.

use std::ops::BitOr;

use seine_types::Oid;
use serde::{Deserialize, Serialize};

use super::StoredSetting;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub oid: Oid,
    pub name: String,
    pub superuser: bool,
    pub inherit: bool,
    pub create_role: bool,
    pub create_database: bool,
    pub login: bool,
    pub connection_limit: Option<u32>,
    /// When the password lapses, as a timestamptz.
    pub valid_until: Option<i64>,
    /// `SCRAM-SHA-256$<iterations>:<salt>$<stored key>:<server key>`, each part in base 64.
    pub verifier: Option<String>,
    pub member_of: Vec<Membership>,
    pub comment: Option<String>,
    /// What ALTER ROLE has set, for every database.
    pub settings: Vec<StoredSetting>,
}

impl Role {
    /// A role that can do nothing yet.
    pub fn new(oid: Oid, name: impl Into<String>) -> Self {
        Self {
            oid,
            name: name.into(),
            superuser: false,
            inherit: true,
            create_role: false,
            create_database: false,
            login: false,
            connection_limit: None,
            valid_until: None,
            verifier: None,
            member_of: Vec::new(),
            comment: None,
            settings: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub role: Oid,
    pub grantor: Oid,
    pub admin: bool,
}

/// Who may use an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub owner: Oid,
    /// `None` until the first GRANT or REVOKE: the defaults for the kind of object apply.
    pub grants: Option<Vec<Grant>>,
}

impl Access {
    pub fn owned_by(owner: Oid) -> Self {
        Self { owner, grants: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// [`EVERY`](super::oids::EVERY) for PUBLIC.
    pub grantee: Oid,
    pub grantor: Oid,
    pub privileges: Privileges,
    /// Those that the grantee may pass on.
    pub grantable: Privileges,
}

/// Grants that a role's new tables or sequences start with, beside their owner's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefaultGrants {
    pub owner: Oid,
    /// `None` for every schema.
    pub schema: Option<Oid>,
    pub sequences: bool,
    pub grants: Vec<Grant>,
}

/// A set of privileges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

impl Privileges {
    pub const NONE: Self = Self(0);
    pub const INSERT: Self = Self(1);
    pub const SELECT: Self = Self(1 << 1);
    pub const UPDATE: Self = Self(1 << 2);
    pub const DELETE: Self = Self(1 << 3);
    pub const TRUNCATE: Self = Self(1 << 4);
    pub const REFERENCES: Self = Self(1 << 5);
    pub const TRIGGER: Self = Self(1 << 6);
    pub const USAGE: Self = Self(1 << 7);
    pub const CREATE: Self = Self(1 << 8);
    pub const TEMPORARY: Self = Self(1 << 9);
    pub const CONNECT: Self = Self(1 << 10);
    pub const ON_COLUMN: Self = Self(Self::INSERT.0 | Self::SELECT.0 | Self::UPDATE.0 | Self::REFERENCES.0);

    pub const ON_TABLE: Self = Self((Self::TRIGGER.0 << 1) - 1);
    pub const ON_SEQUENCE: Self = Self(Self::SELECT.0 | Self::UPDATE.0 | Self::USAGE.0);
    pub const ON_SCHEMA: Self = Self(Self::USAGE.0 | Self::CREATE.0);
    pub const ON_DATABASE: Self = Self(Self::CREATE.0 | Self::TEMPORARY.0 | Self::CONNECT.0);

    /// Each privilege with its name and its letter in an `aclitem`, in the order that those print.
    pub const EACH: [(Self, &str, char); 11] = [
        (Self::INSERT, "INSERT", 'a'),
        (Self::SELECT, "SELECT", 'r'),
        (Self::UPDATE, "UPDATE", 'w'),
        (Self::DELETE, "DELETE", 'd'),
        (Self::TRUNCATE, "TRUNCATE", 'D'),
        (Self::REFERENCES, "REFERENCES", 'x'),
        (Self::TRIGGER, "TRIGGER", 't'),
        (Self::USAGE, "USAGE", 'U'),
        (Self::CREATE, "CREATE", 'C'),
        (Self::TEMPORARY, "TEMPORARY", 'T'),
        (Self::CONNECT, "CONNECT", 'c'),
    ];

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Privileges {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
