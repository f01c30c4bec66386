//! Roles, their settings, and GRANT and REVOKE.

use seine_types::{Result, err};

use super::Parser;
use super::create::set_once;
use crate::syntax::{DdlStatement, Grant, GrantObjects, Name, ObjectKind, Privilege, RoleName, RoleOptions};

const UNSUPPORTED_GRANT_TARGETS: &[&str] = &[
    "all functions",
    "all procedures",
    "all routines",
    "domain",
    "foreign",
    "function",
    "language",
    "large object",
    "parameter",
    "procedure",
    "routine",
    "tablespace",
];

impl Parser<'_> {
    pub(super) fn role_name(&mut self) -> Result<RoleName> {
        if self.consume_any(&["current_user", "current_role"]) {
            return Ok(RoleName::CurrentUser);
        }
        if self.consume("session_user") {
            return Ok(RoleName::SessionUser);
        }
        let name = self.unreserved_name()?;
        Ok(if name.text == "public" { RoleName::Public } else { RoleName::Named(name) })
    }

    pub(super) fn create_role(&mut self, user: bool) -> Result<DdlStatement> {
        let name = self.unreserved_name()?;
        if matches!(name.text.as_str(), "public" | "none") {
            return Err(err!(RESERVED_NAME, "role name \"{name}\" is reserved").at(name.span.start));
        }
        let mut options = self.role_options()?;
        if user {
            options.login.get_or_insert(true);
        }
        Ok(DdlStatement::CreateRole { name, options })
    }

    pub(super) fn alter_role(&mut self) -> Result<DdlStatement> {
        let role = if self.consume("all") { None } else { Some(self.role_name()?) };
        let database = self.optional("in database", Self::name)?;
        match role {
            Some(name) if database.is_none() && !matches!(self.peek_syntax(0), "set" | "reset") => {
                Ok(DdlStatement::AlterRole { name, options: self.role_options()? })
            }
            role => self.alter_setting(role, database),
        }
    }

    pub(super) fn alter_setting(
        &mut self,
        role: Option<RoleName>,
        database: Option<Name>,
    ) -> Result<DdlStatement> {
        if self.consume("reset") {
            return Ok(DdlStatement::AlterSetting {
                role,
                database,
                name: self.setting_or_all()?,
                values: Vec::new(),
            });
        }
        self.expect("set")?;
        let (name, values) = self.setting()?;
        Ok(DdlStatement::AlterSetting { role, database, name: Some(name), values })
    }

    fn role_options(&mut self) -> Result<RoleOptions> {
        self.consume("with");
        let mut options = RoleOptions::default();
        while !self.at_statement_end() {
            let position = self.position();
            if self.consume_any(&["password", "encrypted password"]) {
                let password = if self.consume("null") { None } else { Some(self.string()?) };
                set_once(&mut options.password, password, position)?;
            } else if self.consume("connection limit") {
                set_once(&mut options.connection_limit, self.integer()?, position)?;
            } else if self.consume("valid until") {
                set_once(&mut options.valid_until, self.string()?, position)?;
            } else if self.consume_any(&["in role", "in group"]) {
                options.member_of.extend(self.list(Self::role_name)?);
            } else if self.consume_any(&["role", "user"]) {
                options.members.extend(self.list(Self::role_name)?);
            } else if self.consume("admin") {
                options.admins.extend(self.list(Self::role_name)?);
            } else {
                self.role_flag(&mut options)?;
            }
        }
        Ok(options)
    }

    /// A word such as LOGIN or NOLOGIN.
    fn role_flag(&mut self, options: &mut RoleOptions) -> Result<()> {
        let word = self.peek_syntax(0);
        let denied = word.strip_prefix("no");
        let flag = match denied.unwrap_or(word) {
            "superuser" => &mut options.superuser,
            "createdb" => &mut options.create_database,
            "createrole" => &mut options.create_role,
            "inherit" => &mut options.inherit,
            "login" => &mut options.login,
            "replication" => &mut options.replication,
            "bypassrls" => &mut options.bypass_row_security,
            _ => return Err(self.unexpected()),
        };
        set_once(flag, denied.is_none(), self.position())?;
        self.skip(1);
        Ok(())
    }

    pub(super) fn reassign_owned(&mut self) -> Result<DdlStatement> {
        self.expect("reassign owned by")?;
        let from = self.list(Self::role_name)?;
        self.expect("to")?;
        Ok(DdlStatement::ReassignOwned { from, to: self.role_name()? })
    }

    pub(super) fn grant(&mut self) -> Result<DdlStatement> {
        self.grant_on(None)
    }

    pub(super) fn default_privileges(&mut self) -> Result<DdlStatement> {
        let mut owners = Vec::new();
        let mut schemas = Vec::new();
        loop {
            if self.consume_any(&["for role", "for user"]) {
                owners.extend(self.list(Self::role_name)?);
            } else if self.consume("in schema") {
                schemas.extend(self.list(Self::name)?);
            } else {
                return self.grant_on(Some(GrantObjects::Future { owners, schemas }));
            }
        }
    }

    /// With `future` objects, the statement names only their kind.
    fn grant_on(&mut self, future: Option<GrantObjects>) -> Result<DdlStatement> {
        let revoke = self.expect_choice(&[("grant", false), ("revoke", true)])?;
        let only_admin_option = revoke && self.consume("admin option for");
        let only_grant_option = revoke && self.consume("grant option for");
        let privileges = self.list(Self::privilege)?;
        if only_admin_option || (future.is_none() && !only_grant_option && !self.next_is("on")) {
            let roles = privileges.into_iter().map(|privilege| privilege.name).collect();
            let members = self.grantees(revoke)?;
            let admin_option = only_admin_option || (!revoke && self.consume("with admin option"));
            self.optional("granted by", Self::role_name)?;
            self.cascade();
            return Ok(DdlStatement::GrantRole { revoke, roles, members, admin_option });
        }
        self.expect("on")?;
        let (kind, objects) = match future {
            Some(objects) => (self.future_kind()?, objects),
            None => self.grant_objects()?,
        };
        let grantees = self.grantees(revoke)?;
        let grant_option = only_grant_option || (!revoke && self.consume("with grant option"));
        let granted_by = self.optional("granted by", Self::role_name)?;
        let cascade = revoke && self.cascade();
        Ok(DdlStatement::Grant(Grant {
            revoke,
            privileges,
            kind,
            objects,
            grantees,
            grant_option,
            granted_by,
            cascade,
        }))
    }

    fn privilege(&mut self) -> Result<Privilege> {
        let reserved = matches!(self.peek_syntax(0), "all" | "select" | "references" | "create");
        let name = if reserved { self.label()? } else { self.name()? };
        if name.text == "all" {
            self.consume("privileges");
        }
        Ok(Privilege { name, columns: self.optional_parenthesized_list(Self::name)? })
    }

    fn future_kind(&mut self) -> Result<ObjectKind> {
        self.reject_unsupported("ALTER DEFAULT PRIVILEGES ON ", &["functions", "routines"])?;
        self.expect_choice(&[
            ("tables", ObjectKind::Table),
            ("sequences", ObjectKind::Sequence),
            ("types", ObjectKind::Type),
            ("schemas", ObjectKind::Schema),
        ])
    }

    fn grant_objects(&mut self) -> Result<(ObjectKind, GrantObjects)> {
        let in_schemas =
            [("all tables in schema", ObjectKind::Table), ("all sequences in schema", ObjectKind::Sequence)];
        if let Some(kind) = self.consume_choice(&in_schemas) {
            return Ok((kind, GrantObjects::InSchemas(self.list(Self::name)?)));
        }
        let mut kind = None;
        // In `ON language TO`, the keyword is a table's name.
        if !matches!(self.peek_syntax(1), "to" | "from" | "," | ".") {
            self.reject_unsupported("a privilege on ", UNSUPPORTED_GRANT_TARGETS)?;
            kind = self.consume_choice(&[
                ("table", ObjectKind::Table),
                ("cluster", ObjectKind::Table),
                ("sequence", ObjectKind::Sequence),
                ("schema", ObjectKind::Schema),
                ("database", ObjectKind::Database),
                ("source", ObjectKind::Source),
                ("type", ObjectKind::Type),
            ]);
        }
        Ok((kind.unwrap_or(ObjectKind::Table), GrantObjects::Named(self.list(Self::qualified_name)?)))
    }

    fn grantees(&mut self, revoke: bool) -> Result<Vec<RoleName>> {
        self.expect(if revoke { "from" } else { "to" })?;
        self.list(|parser| {
            parser.consume("group");
            parser.role_name()
        })
    }
}
