//! GRANT and REVOKE, default privileges, and statements about all that a role owns.

use seine_parser::syntax::{self, GrantObjects, Name, ObjectKind, Privilege, QualifiedName, RoleName};
use seine_tables::catalog::{
    DefaultGrants, Grant, Namespace, Object, ObjectAddress, Privileges, Relation, oids,
};
use seine_tables::transaction::LockMode;
use seine_types::{Error, Oid, Result, SqlState, bail, err};

use super::alter::with_grants;
use super::editor::{noun, require_kind};
use super::{CatalogEditor, column};

/// The privileges that a word stands for, out of those that are `possible`.
fn privileges_named(name: &Name, possible: Privileges, on: &str) -> Result<Privileges> {
    let word = match name.text.as_str() {
        "all" => return Ok(possible),
        "temp" => "temporary",
        word => word,
    };
    match Privileges::EACH.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(word)) {
        Some(&(privilege, ..)) if possible.contains(privilege) => Ok(privilege),
        Some((_, known, _)) => bail!(INVALID_GRANT_OPERATION, "invalid privilege type {known} for {on}"),
        None if word == "execute" => {
            bail!(INVALID_GRANT_OPERATION, "invalid privilege type EXECUTE for {on}")
        }
        None => bail!(SYNTAX_ERROR, "unrecognized privilege type \"{name}\""),
    }
}

/// One GRANT or REVOKE, as it applies to a list of grants.
struct GrantChange<'a> {
    statement: &'a syntax::Grant,
    grantees: &'a [Oid],
}

impl GrantChange<'_> {
    fn apply(&self, grants: &mut Vec<Grant>, grantor: Oid, privileges: Privileges) {
        let syntax::Grant { revoke, grant_option, .. } = *self.statement;
        for &grantee in self.grantees {
            if !revoke {
                let grantable = if grant_option { privileges } else { Privileges::NONE };
                Grant { grantee, grantor, privileges, grantable }.add_to(grants);
            }
            for grant in grants.iter_mut().filter(|g| revoke && (g.grantee, g.grantor) == (grantee, grantor))
            {
                grant.grantable = grant.grantable.without(privileges);
                grant.privileges =
                    grant.privileges.without(if grant_option { Privileges::NONE } else { privileges });
            }
        }
        grants.retain(|grant| grant.privileges != Privileges::NONE);
    }
}

/// The privileges that a role may grant, following chains of grant options from the owner.
fn grantable(grants: &[Grant], owner: Oid, role: Oid) -> Privileges {
    let mut options = vec![(owner, Privileges::ON_TABLE | Privileges::ON_DATABASE | Privileges::USAGE)];
    let options_of = |options: &[(Oid, Privileges)], role| {
        options
            .iter()
            .filter(|(holder, _)| *holder == role)
            .fold(Privileges::NONE, |all, (_, some)| all | *some)
    };
    while let Some(passed) = grants.iter().find_map(|grant| {
        let passed = grant.grantable.shared_with(options_of(&options, grant.grantor));
        (!options_of(&options, grant.grantee).contains(passed)).then_some((grant.grantee, passed))
    }) {
        options.push(passed);
    }
    options_of(&options, role)
}

/// Revokes grants whose grantor no longer has the grant option. For a column, `outer` are the grants on its relation.
fn prune(grants: &mut Vec<Grant>, outer: &[Grant], owner: Oid, cascade: bool) -> Result<()> {
    let all = [grants, outer].concat();
    for grant in grants.iter_mut() {
        let allowed = grantable(&all, owner, grant.grantor);
        if !allowed.contains(grant.privileges) && !cascade {
            return Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
                .hint("Add CASCADE to revoke them too."));
        }
        grant.privileges = grant.privileges.shared_with(allowed);
        grant.grantable = grant.grantable.shared_with(allowed);
    }
    grants.retain(|grant| grant.privileges != Privileges::NONE);
    Ok(())
}

impl CatalogEditor {
    pub(super) fn grant(&mut self, statement: &syntax::Grant) -> Result<()> {
        let syntax::Grant {
            revoke,
            privileges: _,
            kind,
            objects,
            grantees,
            grant_option,
            granted_by,
            cascade: _,
        } = statement;
        if let Some(grantor) = granted_by
            && self.role(grantor)?.oid != self.context.user
        {
            bail!(FEATURE_NOT_SUPPORTED, "grantor must be current user");
        }
        let grantee = |name: &RoleName| match name {
            RoleName::Public if *grant_option && !revoke => {
                bail!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles")
            }
            RoleName::Public => Ok(oids::EVERY),
            _ => Ok(self.role(name)?.oid),
        };
        let grantees = grantees.iter().map(grantee).collect::<Result<Vec<_>>>()?;
        let change = GrantChange { statement, grantees: &grantees };
        let targets = match objects {
            GrantObjects::Named(names) => {
                names.iter().map(|name| self.grant_target(*kind, name)).collect::<Result<_>>()?
            }
            GrantObjects::InSchemas(schemas) => {
                let mut targets = Vec::new();
                for schema in schemas {
                    let schema = self.context.schema(schema)?;
                    self.context.require_usage(schema)?;
                    let relations = self.snapshot().list(Namespace::Relations(schema.oid));
                    let wanted = |relation: &Relation| {
                        relation.as_index().is_none()
                            && relation.as_sequence().is_some() == (*kind == ObjectKind::Sequence)
                    };
                    targets.extend(
                        relations.filter(|&oid| self.snapshot().relation(oid).is_some_and(|r| wanted(r))),
                    );
                }
                targets
            }
            GrantObjects::Future { owners, schemas } => return self.grant_future(&change, owners, schemas),
        };
        targets.into_iter().try_for_each(|oid| self.grant_on(oid, &change))
    }

    fn grant_target(&self, kind: ObjectKind, name: &QualifiedName) -> Result<Oid> {
        let object = self.find(kind, name)?.ok_or_else(|| match kind {
            ObjectKind::Table | ObjectKind::Sequence => self.no_relation(name),
            _ => self.not_found(kind, name),
        })?;
        match &object {
            Object::Relation(relation) if relation.as_index().is_some() => {
                bail!(WRONG_OBJECT_TYPE, "\"{name}\" is an index")
            }
            _ if kind == ObjectKind::Table => Ok(object.oid()),
            _ => require_kind(&object, kind).map(|()| object.oid()),
        }
    }

    /// An object's record once it is locked for a change to its grants; `None` if it is gone by then.
    ///
    /// The lock does not conflict with writers, or a REVOKE would wait for the very transactions that it is meant to
    /// stop. A cluster is the exception, since a load replaces its record.
    fn locked_for_grants(&mut self, oid: Oid) -> Result<Option<Object>> {
        let is_cluster =
            self.snapshot().relation(oid).is_some_and(|relation| relation.as_cluster().is_some());
        self.lock([oid], if is_cluster { LockMode::Exclusive } else { LockMode::Maintain })?;
        Ok(self.snapshot().object(oid).cloned())
    }

    fn grant_on(&mut self, oid: Oid, change: &GrantChange<'_>) -> Result<()> {
        let syntax::Grant { revoke, privileges, kind, cascade, .. } = change.statement;
        self.require_some_privilege(oid)?;
        let Some(object) = self.locked_for_grants(oid)? else { return Ok(()) };
        let Some(owner) = object.access().map(|access| access.owner) else { return Ok(()) };
        let mut grants = object.grants().into_owned();
        let mut relation = self.snapshot().relation(oid).map(|relation| Relation::clone(relation));
        let mut whole = Privileges::NONE;
        for Privilege { name, columns } in privileges {
            let Some(relation) = relation.as_mut().filter(|_| !columns.is_empty()) else {
                if !columns.is_empty() {
                    bail!(INVALID_GRANT_OPERATION, "column privileges are only valid for relations");
                }
                whole = whole | privileges_named(name, object.possible_privileges(), &noun(*kind))?;
                continue;
            };
            let wanted = privileges_named(name, Privileges::ON_COLUMN, "column")?;
            for name in columns {
                let position = column::position(relation, name)?;
                let own = &mut relation.columns[position].grants;
                let (grantor, allowed) =
                    self.grantor(&object, &[&own[..], &grants].concat(), wanted, *revoke);
                change.apply(own, grantor, allowed);
            }
        }
        if whole != Privileges::NONE {
            let (grantor, allowed) = self.grantor(&object, &grants, whole, *revoke);
            change.apply(&mut grants, grantor, allowed);
            let columns = relation.iter_mut().flat_map(|relation| &mut relation.columns).filter(|_| *revoke);
            columns.for_each(|column| change.apply(&mut column.grants, grantor, allowed));
        }
        prune(&mut grants, &[], owner, *cascade)?;
        let mut columns = relation.iter_mut().flat_map(|relation| &mut relation.columns);
        columns.try_for_each(|column| prune(&mut column.grants, &grants, owner, *cascade))?;
        let changed = relation.map_or(object.clone(), Object::from);
        self.put(if whole == Privileges::NONE && *grants == *object.grants() {
            changed
        } else {
            with_grants(&changed, grants)
        })
    }

    /// Fails if the user has no privilege at all on an object. Such a user must not even be able to lock it.
    fn require_some_privilege(&self, oid: Oid) -> Result<()> {
        let snapshot = self.snapshot();
        let Some(object) = snapshot.object(oid) else { return Ok(()) };
        let roles = snapshot.memberships(self.context.user, true);
        let is_named = object.roles().iter().any(|role| roles.contains(role));
        if is_named || snapshot.privileges(self.context.user, object) != Privileges::NONE {
            return Ok(());
        }
        Err(snapshot.denied(oid))
    }

    /// The role in whose name the user acts, and how much of `wanted` it may grant or revoke.
    fn grantor(
        &self,
        object: &Object,
        grants: &[Grant],
        wanted: Privileges,
        revoke: bool,
    ) -> (Oid, Privileges) {
        let owner = object.access().map_or(oids::FIRST_ROLE, |access| access.owner);
        if self.snapshot().has_privileges_of(self.context.user, owner) {
            return (owner, wanted);
        }
        let roles = self.snapshot().memberships(self.context.user, true).into_iter();
        let options: Vec<_> =
            roles.map(|role| (role, grantable(grants, owner, role).shared_with(wanted))).collect();
        let best = options.iter().find(|(_, allowed)| *allowed == wanted);
        let best = best.or_else(|| options.iter().find(|(_, allowed)| *allowed != Privileges::NONE));
        let (grantor, allowed) = best.copied().unwrap_or((self.context.user, Privileges::NONE));
        if allowed != wanted {
            let amount = if allowed == Privileges::NONE { "no" } else { "not all" };
            let (state, verb) = match revoke {
                true => (SqlState::PRIVILEGE_NOT_REVOKED, "could be revoked"),
                false => (SqlState::PRIVILEGE_NOT_GRANTED, "were granted"),
            };
            self.context
                .warn(Error::new(state, format!("{amount} privileges {verb} for \"{}\"", object.name().1)));
        }
        (grantor, allowed)
    }

    /// ALTER DEFAULT PRIVILEGES.
    fn grant_future(
        &mut self,
        change: &GrantChange<'_>,
        owners: &[RoleName],
        schemas: &[Name],
    ) -> Result<()> {
        let syntax::Grant { revoke, kind, privileges, .. } = change.statement;
        let (sequences, possible) = match kind {
            ObjectKind::Table => (false, Privileges::ON_TABLE),
            ObjectKind::Sequence => (true, Privileges::ON_SEQUENCE),
            _ => bail!(FEATURE_NOT_SUPPORTED, "default privileges can be set only for tables and sequences"),
        };
        let mut wanted = Privileges::NONE;
        for Privilege { name, columns } in privileges {
            if !columns.is_empty() {
                bail!(INVALID_GRANT_OPERATION, "default privileges cannot be set for columns");
            }
            wanted = wanted | privileges_named(name, possible, &noun(*kind))?;
        }
        let schemas = schemas
            .iter()
            .map(|name| Ok(Some(self.context.schema(name)?.oid)))
            .collect::<Result<Vec<_>>>()?;
        let schemas = if schemas.is_empty() { vec![None] } else { schemas };
        for owner in if owners.is_empty() { &[RoleName::CurrentUser] } else { owners } {
            let owner = self.role(owner)?;
            self.require_member_of(&owner)?;
            let owner = owner.oid;
            if *revoke && change.grantees.contains(&owner) && schemas == [None] {
                bail!(FEATURE_NOT_SUPPORTED, "an owner's own default privileges cannot be revoked");
            }
            self.edit_database(self.context.database, |database| {
                for &schema in &schemas {
                    let same = |old: &mut DefaultGrants| {
                        (old.owner, old.schema, old.sequences) == (owner, schema, sequences)
                    };
                    let mut grants =
                        database.default_grants.extract_if(.., same).flat_map(|old| old.grants).collect();
                    change.apply(&mut grants, owner, wanted);
                    database.default_grants.push(DefaultGrants { owner, schema, sequences, grants });
                }
                database.default_grants.retain(|defaults| !defaults.grants.is_empty());
            })?;
        }
        Ok(())
    }

    /// The named roles, which the user must be able to act as.
    fn owners(&self, names: &[RoleName]) -> Result<Vec<Oid>> {
        let owner = |name| {
            let role = self.role(name)?;
            if !self.snapshot().has_privileges_of(self.context.user, role.oid) {
                bail!(
                    INSUFFICIENT_PRIVILEGE,
                    "permission denied to act on the objects of role \"{}\"",
                    role.name
                );
            }
            if role.oid == oids::FIRST_ROLE {
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "the database system needs objects of role \"{}\"",
                    role.name
                );
            }
            Ok(role.oid)
        };
        names.iter().map(owner).collect()
    }

    /// The databases, and the objects of this one, that name any of these roles.
    fn involving(&self, roles: &[Oid]) -> Vec<Object> {
        let snapshot = self.snapshot();
        let is_here = |schema| {
            snapshot
                .schema(schema)
                .is_some_and(|s| [self.context.database, oids::EVERY].contains(&s.database))
        };
        let here = snapshot.objects().filter(|object| match object {
            Object::Database(_) | Object::Role(_) => true,
            Object::Schema(schema) => is_here(schema.oid),
            _ => object.schema().is_some_and(is_here),
        });
        here.filter(|object| object.roles().iter().any(|role| roles.contains(role))).cloned().collect()
    }

    pub(super) fn reassign_owned(&mut self, from: &[RoleName], to: &RoleName) -> Result<()> {
        let owners = self.owners(from)?;
        let new_owner = self.role(to)?;
        self.require_member_of(&new_owner)?;
        for object in self.involving(&owners) {
            self.lock_to_change(&object)?;
            match self.snapshot().object(object.oid()).filter(|object| is_owned(object, &owners)) {
                None => continue,
                Some(Object::Schema(_)) => self.require_create_in_database()?,
                Some(Object::Database(_)) => self.require_database_creator()?,
                Some(_) => {}
            }
            self.transfer_ownership(object.oid(), new_owner.oid)?;
        }
        Ok(())
    }

    /// Drops what some roles own in this database, and revokes what they were granted.
    pub(super) fn drop_owned(&mut self, names: &[RoleName], cascade: bool) -> Result<()> {
        let roles = self.owners(names)?;
        let owned = self
            .involving(&roles)
            .into_iter()
            .filter(|o| is_owned(o, &roles) && !matches!(o, Object::Database(_)));
        self.drop_items(owned.map(|object| ObjectAddress::Object(object.oid())).collect(), cascade)?;
        self.edit_database(self.context.database, |database| {
            let defaults = &mut database.default_grants;
            defaults
                .iter_mut()
                .for_each(|defaults| defaults.grants.retain(|grant| !roles.contains(&grant.grantee)));
            defaults.retain(|defaults| !roles.contains(&defaults.owner) && !defaults.grants.is_empty());
        })?;
        for object in self.involving(&roles) {
            let Some(mut object) =
                self.locked_for_grants(object.oid())?.filter(|object| !is_owned(object, &roles))
            else {
                continue;
            };
            let owner = object.access().map_or(oids::FIRST_ROLE, |access| access.owner);
            let mut grants = object.grants().into_owned();
            grants.retain(|grant| !roles.contains(&grant.grantee));
            prune(&mut grants, &[], owner, true)?;
            if let Object::Relation(relation) = &mut object {
                for column in &mut std::sync::Arc::make_mut(relation).columns {
                    column.grants.retain(|grant| !roles.contains(&grant.grantee));
                    prune(&mut column.grants, &grants, owner, true)?;
                }
            }
            self.put(with_grants(&object, grants))?;
        }
        Ok(())
    }
}

fn is_owned(object: &Object, roles: &[Oid]) -> bool {
    object.access().is_some_and(|access| roles.contains(&access.owner))
}
