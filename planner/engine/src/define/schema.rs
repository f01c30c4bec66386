//! Schemas and databases.

use std::time::{Duration, Instant};

use seine_parser::syntax::{Name, NamedOption, RoleName};
use seine_tables::catalog::{Access, Database, Namespace, ObjectAddress, Privileges, Schema};
use seine_types::collation::{self, Locale};
use seine_types::{Encoding, Error, Result, SqlState, bail, err};

use super::CatalogEditor;

/// How long a database's other sessions get to end. A client that has just left may still be listed.
const SESSION_GRACE: Duration = Duration::from_secs(5);
const SESSION_POLL: Duration = Duration::from_millis(10);

/// The system keeps names that start with `pg_` for itself.
pub(super) fn require_unreserved(name: &str) -> Result<()> {
    if name.starts_with("pg_") || ["information_schema", "sys"].contains(&name) {
        return Err(
            err!(RESERVED_NAME, "unacceptable schema name \"{name}\"").detail("The name is the system's.")
        );
    }
    Ok(())
}

/// LC_COLLATE or LC_CTYPE, for which LOCALE is the default.
fn locale_option(category: &str, options: &[NamedOption]) -> Result<Locale> {
    let given = |name| options.iter().find(|option| option.name.text == name);
    given(category)
        .or(given("locale"))
        .map_or(Ok(Locale::default()), |option| collation::locale(option.text()?))
}

impl CatalogEditor {
    pub(super) fn create_schema(
        &mut self,
        name: Option<&Name>,
        owner: Option<&RoleName>,
        if_not_exists: bool,
    ) -> Result<()> {
        let owner = self.role(owner.unwrap_or(&RoleName::CurrentUser))?;
        let name = name.map_or(&owner.name, |name| &name.text);
        self.require_create_in_database()?;
        self.require_member_of(&owner)?;
        let database = self.context.database;
        let namespace = Namespace::Schemas(self.context.database);
        if name.starts_with("pg_") {
            require_unreserved(name)?;
        }
        if self.context.find_schema(name).is_some() || self.reserve(namespace, name)?.is_some() {
            return self.skip_or_fail(if_not_exists, namespace.duplicate(name));
        }
        let oid = self.new_oid()?;
        let access = Access::owned_by(owner.oid);
        self.put(Schema { oid, database, name: name.clone(), access, comment: None, temporary: false })
    }

    pub(super) fn require_create_in_database(&self) -> Result<()> {
        self.snapshot().require_privilege(self.context.user, self.context.database, Privileges::CREATE)
    }

    pub(super) fn require_database_creator(&self) -> Result<()> {
        if !self
            .snapshot()
            .current_role(self.context.user)
            .is_some_and(|role| role.superuser || role.create_database)
        {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create database");
        }
        Ok(())
    }

    pub(super) fn create_database(&mut self, name: &Name, options: &[NamedOption]) -> Result<()> {
        self.require_database_creator()?;
        let mut owner = self.role(&RoleName::CurrentUser)?;
        for option in options {
            let value = option.text()?;
            let supported: &[&str] = match option.name.text.as_str() {
                "owner" => {
                    owner = self.role(&RoleName::Named(Name::implied(value, 0)))?;
                    continue;
                }
                "template" => &["template0", "template1"],
                "encoding" if Encoding::parse(value) == Some(Encoding::Utf8) => continue,
                "encoding" => &["utf8"],
                "locale" | "lc_collate" | "lc_ctype" => continue,
                "locale_provider" => &["libc"],
                "tablespace" => &["pg_default"],
                "strategy" => &["wal_log", "file_copy"],
                "connection_limit" => &["-1"],
                "allow_connections" => &["true", "on"],
                "is_template" => &["false", "off"],
                other => bail!(SYNTAX_ERROR, "option \"{other}\" not recognized"),
            };
            if !supported.iter().any(|known| known.eq_ignore_ascii_case(value)) {
                return Err(err!(FEATURE_NOT_SUPPORTED, "{} \"{value}\" is not supported", option.name)
                    .hint(format!("Leave the option out, or give {}.", supported[0])));
            }
        }
        let lc_collate = locale_option("lc_collate", options)?;
        let lc_ctype = locale_option("lc_ctype", options)?;
        self.require_member_of(&owner)?;
        self.require_free(Namespace::Databases, &name.text)?;
        let oid = self.new_oid()?;
        let database = Database::new(oid, name.text.clone(), Access::owned_by(owner.oid));
        self.put(Database { lc_collate, lc_ctype, ..database })?;
        self.put(Schema::public(self.new_oid()?, oid, owner.oid))
    }

    /// Waits until a database has no session, ending them if `force`. `verb` is what is to be done to it.
    pub(super) fn require_unused(&self, database: &Database, verb: &str, force: bool) -> Result<()> {
        if database.oid == self.context.database {
            let state =
                if verb == "dropped" { SqlState::OBJECT_IN_USE } else { SqlState::FEATURE_NOT_SUPPORTED };
            return Err(Error::new(state, format!("the current database cannot be {verb}")));
        }
        let started = Instant::now();
        loop {
            let mut sessions = self.context.engine.backends();
            sessions.retain(|session| session.database == database.oid);
            if sessions.is_empty() {
                return Ok(());
            }
            if started.elapsed() > SESSION_GRACE {
                return Err(err!(
                    OBJECT_IN_USE,
                    "database \"{}\" is being accessed by other users",
                    database.name
                )
                .detail(format!("Sessions using it: {}.", sessions.len())));
            }
            let may_end = |login| {
                self.snapshot().has_privileges_of(self.context.user, login)
                    && (self.context.is_superuser() || !self.snapshot().is_superuser(login))
            };
            if force && !sessions.iter().all(|session| may_end(session.login)) {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to end another role's session");
            }
            for session in sessions.iter().filter(|_| force) {
                session.end(err!(ADMIN_SHUTDOWN, "terminating connection due to administrator command"));
            }
            self.context.cancel.check()?;
            std::thread::sleep(SESSION_POLL);
        }
    }

    pub(super) fn drop_database(&mut self, database: &Database, force: bool) -> Result<()> {
        self.require_unused(database, "dropped", force)?;
        self.refresh()?;
        let mut items = vec![ObjectAddress::Object(database.oid)];
        let dependents = self.lock_dependents(&items)?;
        items.extend(dependents.iter().map(|edge| edge.dependent));
        self.context.transaction.discard(&items)
    }
}
