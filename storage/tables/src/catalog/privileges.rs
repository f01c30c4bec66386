//! What a role may do with an object.

use std::borrow::Cow;

use seine_types::{Error, Oid, Result, err};

use super::authority::Authority;
use super::{Grant, Object, Privileges, Snapshot, oids};
use crate::id::ColumnId;

impl Object {
    /// Every privilege that this kind of object has.
    pub fn possible_privileges(&self) -> Privileges {
        match self {
            Self::Database(_) => Privileges::ON_DATABASE,
            Self::Role(_) | Self::Flow(_) => Privileges::NONE,
            Self::Schema(_) => Privileges::ON_SCHEMA,
            Self::Relation(relation) if relation.as_sequence().is_some() => Privileges::ON_SEQUENCE,
            Self::Relation(_) => Privileges::ON_TABLE,
            Self::Enum(_) | Self::FileSource(_) => Privileges::USAGE,
        }
    }

    /// Its grants, or the defaults for its kind if there has been no GRANT or REVOKE.
    pub fn grants(&self) -> Cow<'_, [Grant]> {
        let Some(access) = self.access() else { return Cow::Borrowed(&[]) };
        if let Some(grants) = &access.grants {
            return grants.into();
        }
        let public = match self {
            Self::Database(_) => Some(Privileges::CONNECT | Privileges::TEMPORARY),
            Self::Enum(_) => Some(Privileges::USAGE),
            _ => None,
        };
        let grant = |grantee, privileges| Grant {
            grantee,
            grantor: access.owner,
            privileges,
            grantable: Privileges::NONE,
        };
        let public = public.map(|privileges| grant(oids::EVERY, privileges));
        public.into_iter().chain([grant(access.owner, self.possible_privileges())]).collect()
    }
}

impl Snapshot {
    /// The privileges that a role has now on a whole object, directly or through its memberships.
    pub fn privileges(&self, user: Oid, object: &Object) -> Privileges {
        self.current_privileges(user, object, None)
    }

    /// The privileges that a role has now on one column: those on its relation, and the column's own.
    pub fn column_privileges(&self, user: Oid, relation: Oid, column: ColumnId) -> Privileges {
        self.object(relation)
            .map_or(Privileges::NONE, |object| self.current_privileges(user, object, Some(column)))
    }

    fn current_privileges(&self, user: Oid, object: &Object, column: Option<ColumnId>) -> Privileges {
        if self.is_superuser(user) {
            return object.possible_privileges();
        }
        let roles = self.memberships(user, true);
        match self.authority(object) {
            Authority::Current(current) => granted(&roles, current, column),
            Authority::Redefined(current) => {
                granted(&roles, current, column).shared_with(granted(&roles, object, column))
            }
            Authority::Dropped if object.access().is_some_and(|access| roles.contains(&access.owner)) => {
                granted(&roles, object, column)
            }
            Authority::Dropped => Privileges::NONE,
        }
    }

    pub fn require_privilege(&self, user: Oid, oid: Oid, wanted: Privileges) -> Result<()> {
        if self.object(oid).is_some_and(|object| self.privileges(user, object).contains(wanted)) {
            Ok(())
        } else {
            Err(self.denied(oid))
        }
    }

    /// The error for a privilege that a role lacks on an object.
    pub fn denied(&self, oid: Oid) -> Error {
        let (noun, name) = match self.object(oid) {
            Some(Object::Database(database)) => ("database", &database.name),
            Some(Object::Role(role)) => ("role", &role.name),
            Some(Object::Schema(schema)) => ("schema", &schema.name),
            Some(Object::Relation(relation)) => (relation.noun(), &relation.name),
            Some(Object::Enum(enumeration)) => ("type", &enumeration.name),
            Some(Object::FileSource(source)) => ("source", &source.name),
            Some(Object::Flow(flow)) => ("flow", &flow.name),
            None => return err!(UNDEFINED_OBJECT, "object with OID {} does not exist", oid.0),
        };
        match self.object(oid) {
            Some(Object::Relation(_)) if self.current_object(oid).is_none() => {
                err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")
                    .detail("It was dropped after this transaction took its snapshot.")
            }
            _ => err!(INSUFFICIENT_PRIVILEGE, "permission denied for {noun} {name}"),
        }
    }
}

/// What one record of an object gives to any of these roles, with the grants on `column` if there is one.
fn granted(roles: &[Oid], object: &Object, column: Option<ColumnId>) -> Privileges {
    let on_column = match (object, column) {
        (Object::Relation(relation), Some(id)) => {
            relation.column(id).map_or(&[][..], |column| &column.grants)
        }
        _ => &[],
    };
    let mut held = Privileges::NONE;
    for grant in object.grants().iter().chain(on_column) {
        if grant.grantee == oids::EVERY || roles.contains(&grant.grantee) {
            held = held | grant.privileges;
        }
    }
    let written = Privileges::INSERT | Privileges::UPDATE | Privileges::DELETE;
    for (role, on_relations) in [(oids::READ_ALL_DATA, Privileges::SELECT), (oids::WRITE_ALL_DATA, written)] {
        match object {
            Object::Relation(_) if roles.contains(&role) => held = held | on_relations,
            Object::Schema(_) if roles.contains(&role) => held = held | Privileges::USAGE,
            _ => {}
        }
    }
    held.shared_with(object.possible_privileges())
}
