//! Roles, their membership, and the settings that sessions start with.

use std::sync::Arc;

use seine_parser::syntax::{Name, ObjectKind, RoleName, RoleOptions, SetValue};
use seine_tables::catalog::{
    Database, Membership, Namespace, Object, ObjectAddress, Role, StoredSetting, oids,
};
use seine_tables::transaction::LockMode;
use seine_types::settings::Settings;
use seine_types::{Oid, Result, Type, bail, err};

use super::CatalogEditor;
use super::drop::listing;
use crate::context::variables;

pub(super) fn require_unreserved(name: &str) -> Result<()> {
    if name.starts_with("pg_") || ["public", "none"].contains(&name) {
        bail!(RESERVED_NAME, "role name \"{name}\" is reserved");
    }
    Ok(())
}

impl CatalogEditor {
    /// Superusers manage every role, and roles with CREATEROLE all that are not superusers.
    pub(super) fn require_manager(&self, of_superuser: bool, action: &str) -> Result<()> {
        let user = self.snapshot().current_role(self.context.user);
        if !user.is_some_and(|user| user.superuser || user.create_role && !of_superuser) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {action}");
        }
        Ok(())
    }

    fn locked_role(&mut self, name: &RoleName) -> Result<Arc<Role>> {
        self.lock([self.role(name)?.oid], LockMode::Maintain)?;
        self.role(name)
    }

    pub(super) fn create_role(&mut self, name: &Name, options: &RoleOptions) -> Result<()> {
        self.require_manager(
            [options.superuser, options.bypass_row_security].contains(&Some(true)),
            "create role",
        )?;
        require_unreserved(&name.text)?;
        self.require_free(Namespace::Roles, &name.text)?;
        self.put_role(Role::new(self.new_oid()?, &name.text), options)
    }

    pub(super) fn alter_role(&mut self, name: &RoleName, options: &RoleOptions) -> Result<()> {
        // The wait for the lock may make it a superuser, so the checks come after it.
        let role = self.locked_role(name)?;
        let only_password = RoleOptions { password: None, ..options.clone() } == RoleOptions::default();
        if !(only_password && role.oid == self.context.user) {
            let sets_reserved = options.superuser.or(options.bypass_row_security).is_some();
            self.require_manager(role.superuser || sets_reserved, "alter role")?;
        }
        require_unreserved(&role.name)?;
        if role.oid == oids::FIRST_ROLE && options.superuser == Some(false) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied: the first role must stay a superuser");
        }
        self.put_role(Role::clone(&role), options)
    }

    fn put_role(&mut self, mut role: Role, options: &RoleOptions) -> Result<()> {
        let RoleOptions {
            superuser,
            create_database,
            create_role,
            inherit,
            login,
            replication,
            // No table has row security to bypass.
            bypass_row_security: _,
            connection_limit,
            password,
            valid_until,
            member_of,
            members,
            admins,
        } = options;
        if *replication == Some(true) {
            bail!(FEATURE_NOT_SUPPORTED, "replication is not supported");
        }
        role.superuser = superuser.unwrap_or(role.superuser);
        role.create_database = create_database.unwrap_or(role.create_database);
        role.create_role = create_role.unwrap_or(role.create_role);
        role.inherit = inherit.unwrap_or(role.inherit);
        role.login = login.unwrap_or(role.login);
        match *connection_limit {
            Some(limit) if !(-1..=i32::MAX.into()).contains(&limit) => {
                bail!(INVALID_PARAMETER_VALUE, "invalid connection limit: {limit}")
            }
            Some(limit) => role.connection_limit = u32::try_from(limit).ok(),
            None => {}
        }
        if let Some(text) = valid_until {
            role.valid_until =
                seine_types::parse_text(text, &Type::TimestampTz(None), &self.context)?.as_int();
        }
        if let Some(password) = password {
            role.verifier = self.verifier(password.as_deref())?;
        }
        let name = RoleName::Named(Name::implied(&role.name, 0));
        self.put(role)?;
        member_of.iter().try_for_each(|group| self.add_membership(group, &name, false))?;
        members.iter().try_for_each(|member| self.add_membership(&name, member, false))?;
        admins.iter().try_for_each(|member| self.add_membership(&name, member, true))
    }

    fn verifier(&self, password: Option<&str>) -> Result<Option<String>> {
        let is_md5 =
            |text: &str| text.len() == 35 && text.starts_with("md5") && hex::decode(&text[3..]).is_ok();
        match password {
            Some("") => {
                self.context.notice(err!(
                    SUCCESSFUL_COMPLETION,
                    "empty string is not a valid password, clearing password"
                ));
                Ok(None)
            }
            Some(text) if is_md5(text) => bail!(FEATURE_NOT_SUPPORTED, "MD5 passwords are not supported"),
            _ => Ok(password.map(self.context.engine.options.verifier_of)),
        }
    }

    fn require_admin(&self, group: &Role) -> Result<()> {
        let snapshot = self.snapshot();
        let roles = snapshot.memberships(self.context.user, false);
        let mut granted =
            roles.iter().filter_map(|&role| snapshot.current_role(role)).flat_map(|role| &role.member_of);
        if !snapshot.is_superuser(group.oid)
            && granted.any(|membership| membership.role == group.oid && membership.admin)
        {
            return Ok(());
        }
        // The built-in roles reach the server's files and all data, so CREATEROLE is not enough.
        let powerful = |&role: &Oid| role < oids::FIRST_USER || snapshot.is_superuser(role);
        let action = format!("change the members of role \"{}\"", group.name);
        self.require_manager(snapshot.memberships(group.oid, false).iter().any(powerful), &action)
    }

    fn add_membership(&mut self, group: &RoleName, member: &RoleName, admin: bool) -> Result<()> {
        let group = self.locked_role(group)?;
        self.require_admin(&group)?;
        let mut member = Role::clone(&*self.locked_role(member)?);
        if self.snapshot().memberships(group.oid, false).contains(&member.oid) {
            bail!(INVALID_GRANT_OPERATION, "role \"{}\" is a member of role \"{}\"", group.name, member.name);
        }
        match member.member_of.iter_mut().find(|membership| membership.role == group.oid) {
            Some(membership) if admin && !membership.admin => membership.admin = true,
            Some(_) => self.context.notice(err!(
                SUCCESSFUL_COMPLETION,
                "role \"{}\" is already a member of role \"{}\"",
                member.name,
                group.name
            )),
            None => member.member_of.push(Membership { role: group.oid, grantor: self.context.user, admin }),
        }
        self.put(member)
    }

    fn end_membership(&mut self, group: &RoleName, member: &RoleName, only_admin: bool) -> Result<()> {
        let group = self.role(group)?;
        self.require_admin(&group)?;
        let mut member = Role::clone(&*self.locked_role(member)?);
        match member.member_of.iter().position(|membership| membership.role == group.oid) {
            Some(position) if only_admin => member.member_of[position].admin = false,
            Some(position) => _ = member.member_of.remove(position),
            None => self.context.warn(err!(
                WARNING,
                "role \"{}\" is not a member of role \"{}\"",
                member.name,
                group.name
            )),
        }
        self.put(member)
    }

    pub(super) fn grant_roles(
        &mut self,
        revoke: bool,
        groups: &[Name],
        members: &[RoleName],
        admin: bool,
    ) -> Result<()> {
        let change = if revoke { Self::end_membership } else { Self::add_membership };
        for group in groups.iter().cloned().map(RoleName::Named) {
            members.iter().try_for_each(|member| change(self, &group, member, admin))?;
        }
        Ok(())
    }

    pub(super) fn rename_role(&mut self, role: &Role, name: &str) -> Result<()> {
        if [self.context.user, self.context.settings.session_user].contains(&role.oid) {
            bail!(FEATURE_NOT_SUPPORTED, "the current user cannot be renamed");
        }
        require_unreserved(&role.name)?;
        require_unreserved(name)?;
        self.require_free(Namespace::Roles, name)?;
        self.put(Role { name: name.to_owned(), ..role.clone() })
    }

    pub(super) fn drop_role(&mut self, role: &Role) -> Result<()> {
        let oid = role.oid;
        if [self.context.user, self.context.settings.session_user, self.context.backend.login].contains(&oid)
        {
            bail!(OBJECT_IN_USE, "current user cannot be dropped");
        }
        let snapshot = self.snapshot().clone();
        let uses = snapshot.objects().filter(|object| object.roles().contains(&oid)).map(|object| {
            let owns = object.access().is_some_and(|access| access.owner == oid);
            let described = self.describe(ObjectAddress::Object(object.oid()));
            format!("{} {described}", if owns { "owner of" } else { "privileges for" })
        });
        let uses: Vec<_> = uses.collect();
        if !uses.is_empty() {
            let name = &role.name;
            return Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "role \"{name}\" cannot be dropped because some objects depend on it"
            )
            .detail(listing(uses.into_iter()))
            .hint("Use REASSIGN OWNED and DROP OWNED first."));
        }
        for member in snapshot.roles().filter(|member| member.member_of.iter().any(|m| m.role == oid)) {
            self.lock([member.oid], LockMode::Maintain)?;
            let Some(mut member) = self.snapshot().role(member.oid).map(|role| Role::clone(role)) else {
                continue;
            };
            member.member_of.retain(|membership| membership.role != oid);
            self.put(member)?;
        }
        for database in
            snapshot.databases().filter(|database| database.settings.iter().any(|s| s.role == oid))
        {
            self.edit_database(database.oid, |database| {
                database.settings.retain(|setting| setting.role != oid)
            })?;
        }
        self.context.transaction.remove(oid)?;
        self.refresh()
    }

    pub(super) fn edit_database(&mut self, oid: Oid, change: impl FnOnce(&mut Database)) -> Result<()> {
        self.lock([oid], LockMode::Maintain)?;
        let Some(mut database) = self.snapshot().database(oid).map(|database| Database::clone(database))
        else {
            bail!(INVALID_CATALOG_NAME, "database with OID {} does not exist", oid.0);
        };
        change(&mut database);
        self.put(database)
    }

    /// ALTER ROLE and ALTER DATABASE with SET or RESET. No `name` resets every setting.
    pub(super) fn alter_setting(
        &mut self,
        role: Option<&RoleName>,
        database: Option<&Name>,
        name: Option<&str>,
        values: &[SetValue],
    ) -> Result<()> {
        let is_superuser = self.context.is_superuser();
        name.into_iter().try_for_each(|name| variables::check_may_set(name, is_superuser))?;
        let value = name.map(|name| variables::set_value_text(name, values)).transpose()?.flatten();
        if let (Some(name), Some(value)) = (name, &value) {
            if ["role", "session_authorization"].contains(&name) {
                bail!(FEATURE_NOT_SUPPORTED, "\"{name}\" cannot be stored for a role or a database");
            }
            Settings::clone(&self.context.settings).set(name, value)?;
        }
        let role = role.map(|role| self.locked_role(role)).transpose()?;
        if let Some(role) = role.as_ref().filter(|role| role.oid != self.context.user) {
            self.require_manager(role.superuser, "alter role")?;
        }
        let holder = role.as_ref().map_or(oids::EVERY, |role| role.oid);
        let change = |settings: &mut Vec<StoredSetting>| {
            settings.retain(|old| {
                let is_protected = variables::check_may_set(&old.name, is_superuser).is_err();
                old.role != holder || is_protected || name.is_some_and(|name| name != old.name)
            });
            let new = name.zip(value.clone());
            settings.extend(new.map(|(name, value)| StoredSetting {
                role: holder,
                name: name.to_owned(),
                value,
            }));
        };
        match (role, database) {
            (role, Some(name)) => {
                let name = name.clone().into();
                let database = self.find(ObjectKind::Database, &name)?;
                let database = database.ok_or_else(|| self.not_found(ObjectKind::Database, &name))?;
                if role.is_none() {
                    self.require_owner(&database)?;
                }
                self.edit_database(database.oid(), |database| change(&mut database.settings))
            }
            (Some(role), None) => {
                let mut role = Role::clone(&role);
                change(&mut role.settings);
                self.put(Object::from(role))
            }
            (None, None) => {
                bail!(FEATURE_NOT_SUPPORTED, "a setting cannot be stored for all roles in all databases")
            }
        }
    }
}
