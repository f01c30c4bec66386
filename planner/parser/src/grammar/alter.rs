//! Statements about objects that exist: ALTER, DROP, UNDO CLUSTER, TRUNCATE and COMMENT.

use seine_types::Result;

use super::Parser;
use super::create::UNSUPPORTED_OBJECTS;
use crate::syntax::{
    AlterAction, ClusterAction, ColumnAction, CommentTarget, DdlStatement, EnumAction, ObjectKind,
    QualifiedName, SequenceOptions,
};

const OBJECT_KINDS: &[(&str, ObjectKind)] = &[
    ("table", ObjectKind::Table),
    ("view", ObjectKind::View),
    ("materialized view", ObjectKind::MaterializedView),
    ("index", ObjectKind::Index),
    ("sequence", ObjectKind::Sequence),
    ("cluster", ObjectKind::Cluster),
    ("source", ObjectKind::Source),
    ("flow", ObjectKind::Flow),
    ("type", ObjectKind::Type),
    ("schema", ObjectKind::Schema),
    ("database", ObjectKind::Database),
    ("role", ObjectKind::Role),
    ("user", ObjectKind::Role),
    ("group", ObjectKind::Role),
    ("extension", ObjectKind::Extension),
];

const ACTIONS_WITHOUT_EFFECT: &[&str] = &[
    "set logged",
    "set unlogged",
    "set without cluster",
    "set without oids",
    "set tablespace pg_default",
    "set access method heap",
    "replica identity default",
    "replica identity full",
    "replica identity nothing",
    "disable row level security",
    "no force row level security",
    "enable trigger all",
    "enable trigger user",
    "disable trigger all",
    "disable trigger user",
];

const UNSUPPORTED_ACTIONS: &[&str] = &[
    "alter constraint",
    "attach partition",
    "detach partition",
    "depends on",
    "disable",
    "enable row level security",
    "enable",
    "force row level security",
    "inherit",
    "no inherit",
    "not of",
    "of",
    "options",
    "set access method",
    "set tablespace",
];

impl Parser<'_> {
    fn object_kind(&mut self, verb: &str) -> Result<ObjectKind> {
        self.reject_unsupported(verb, UNSUPPORTED_OBJECTS)?;
        self.expect_choice(OBJECT_KINDS)
    }

    fn object_name(&mut self, kind: ObjectKind) -> Result<QualifiedName> {
        match kind {
            ObjectKind::Schema | ObjectKind::Database | ObjectKind::Extension => self.name().map(Into::into),
            ObjectKind::Role => self.unreserved_name().map(Into::into),
            _ => self.relation(),
        }
    }

    pub(super) fn alter(&mut self) -> Result<DdlStatement> {
        self.expect("alter")?;
        if self.consume("default privileges") {
            return self.default_privileges();
        }
        self.reject_unsupported("ALTER ", &["extension"])?;
        let kind = self.object_kind("ALTER ")?;
        if kind == ObjectKind::Role && self.peek_syntax(1) != "rename" {
            return self.alter_role();
        }
        let if_exists = self.consume("if exists");
        let name = self.object_name(kind)?;
        let general = matches!(
            (self.peek_syntax(0), self.peek_syntax(1)),
            ("owner", _) | ("rename", "to") | ("set", "schema" | "logged" | "unlogged")
        );
        match kind {
            _ if general => {}
            ObjectKind::Sequence if !self.at_statement_end() => {
                return Ok(DdlStatement::AlterSequence {
                    name,
                    if_exists,
                    options: self.sequence_options()?,
                });
            }
            ObjectKind::Type => return Ok(DdlStatement::AlterEnum { name, action: self.enum_action()? }),
            ObjectKind::Database if matches!(self.peek_syntax(0), "set" | "reset") => {
                return self.alter_setting(None, Some(name.name));
            }
            ObjectKind::Database => return Err(self.unsupported("this form of ALTER DATABASE")),
            ObjectKind::Schema | ObjectKind::Role => return Err(self.unexpected()),
            ObjectKind::Flow => return self.control_flow(name, if_exists),
            ObjectKind::Source if self.consume("retry") => {
                let path = self.next_is_string().then(|| self.take_text());
                return Ok(DdlStatement::RetrySource { name, if_exists, path });
            }
            ObjectKind::Cluster => {
                if let Some(action) = self.cluster_action()? {
                    return Ok(DdlStatement::AlterCluster { name, action });
                }
            }
            _ => {}
        }
        let alone = self.next_is("rename") || self.next_is("set schema");
        let actions = if alone { vec![self.renaming()?] } else { self.list(Self::alter_action)? };
        Ok(DdlStatement::Alter { kind, name, if_exists, actions })
    }

    fn enum_action(&mut self) -> Result<EnumAction> {
        if self.consume("rename value") {
            let from = self.string()?;
            self.expect("to")?;
            return Ok(EnumAction::Rename { from, to: self.string()? });
        }
        self.expect("add value")?;
        let if_not_exists = self.consume("if not exists");
        let label = self.string()?;
        let before = self.optional("before", Self::string)?;
        let after = if before.is_some() { None } else { self.optional("after", Self::string)? };
        Ok(EnumAction::Add { label, if_not_exists, before, after })
    }

    fn cluster_action(&mut self) -> Result<Option<ClusterAction>> {
        Ok(Some(if !self.next_is("add column") && !self.next_is("add constraint") && self.consume("add") {
            ClusterAction::Add(self.list(Self::qualified_name)?)
        } else if self.consume("remove") {
            ClusterAction::Remove(self.list(Self::qualified_name)?)
        } else if self.consume("replace") {
            let old = self.qualified_name()?;
            self.expect("with")?;
            ClusterAction::Replace { old, new: Box::new(self.qualified_name()?) }
        } else {
            return Ok(None);
        }))
    }

    fn renaming(&mut self) -> Result<AlterAction> {
        if self.consume("set schema") {
            return self.name().map(AlterAction::SetSchema);
        }
        self.expect("rename")?;
        if self.consume("to") {
            return self.name().map(AlterAction::Rename);
        }
        let constraint = self.consume_choice(&[("constraint", true), ("column", false)]).unwrap_or(false);
        let from = self.name()?;
        self.expect("to")?;
        let to = self.name()?;
        Ok(if constraint {
            AlterAction::RenameConstraint { from, to }
        } else {
            AlterAction::RenameColumn { from, to }
        })
    }

    fn alter_action(&mut self) -> Result<AlterAction> {
        if self.consume_any(ACTIONS_WITHOUT_EFFECT) {
            return Ok(AlterAction::NoEffect);
        }
        self.reject_unsupported("ALTER ... ", UNSUPPORTED_ACTIONS)?;
        Ok(if self.consume("add") {
            if self.next_is_table_constraint() {
                return Ok(AlterAction::AddConstraint(Box::new(self.table_constraint()?)));
            }
            self.consume("column");
            let if_not_exists = self.consume("if not exists");
            AlterAction::AddColumn { column: self.column_definition()?, if_not_exists }
        } else if self.consume("drop constraint") {
            let if_exists = self.consume("if exists");
            AlterAction::DropConstraint { name: self.name()?, if_exists, cascade: self.cascade() }
        } else if self.consume_any(&["drop column", "drop"]) {
            let if_exists = self.consume("if exists");
            AlterAction::DropColumn { name: self.name()?, if_exists, cascade: self.cascade() }
        } else if self.consume_any(&["alter column", "alter"]) {
            AlterAction::AlterColumn { name: self.name()?, action: Box::new(self.column_action()?) }
        } else if self.consume("validate constraint") {
            AlterAction::ValidateConstraint(self.name()?)
        } else if self.consume("owner to") {
            AlterAction::SetOwner(self.role_name()?)
        } else if self.consume_any(&["cluster on", "replica identity using index"]) {
            self.name()?;
            AlterAction::NoEffect
        } else if self.consume("reset") {
            AlterAction::ResetOptions(self.parenthesized_list(Self::option_name)?)
        } else {
            self.expect("set")?;
            AlterAction::SetOptions(self.definition_list()?)
        })
    }

    fn column_action(&mut self) -> Result<ColumnAction> {
        Ok(if self.consume_any(&["type", "set data type"]) {
            let ty = self.type_name()?;
            let collation = self.optional("collate", Self::qualified_name)?;
            ColumnAction::SetType {
                ty,
                collation,
                using: self.optional("using", |parser| parser.sourced(Self::expr))?,
            }
        } else if self.consume("set default") {
            ColumnAction::SetDefault(Some(self.sourced(Self::expr)?))
        } else if self.consume("drop default") {
            ColumnAction::SetDefault(None)
        } else if let Some(not_null) =
            self.consume_choice(&[("set not null", true), ("drop not null", false)])
        {
            ColumnAction::SetNotNull(not_null)
        } else if self.consume("add") {
            ColumnAction::AddIdentity(self.identity()?)
        } else if self.consume("drop identity") {
            ColumnAction::DropIdentity { if_exists: self.consume("if exists") }
        } else if self.consume("drop expression") {
            ColumnAction::DropExpression { if_exists: self.consume("if exists") }
        } else if self.consume_any(&["set statistics", "set storage", "set compression"]) {
            self.option_text()?;
            ColumnAction::NoEffect
        } else if self.next_is("set (") || self.next_is("reset (") {
            self.skip(1);
            self.definition_list()?;
            ColumnAction::NoEffect
        } else {
            self.alter_identity()?
        })
    }

    fn alter_identity(&mut self) -> Result<ColumnAction> {
        let mut always = None;
        let mut sequence = SequenceOptions::default();
        loop {
            if !self.next_is("restart") {
                self.expect("set")?;
            }
            if !self.sequence_option(&mut sequence)? {
                always = Some(self.generated_always()?);
            }
            if !matches!(self.peek_syntax(0), "set" | "restart") {
                return Ok(ColumnAction::AlterIdentity { always, sequence });
            }
        }
    }

    pub(super) fn drop_objects(&mut self) -> Result<DdlStatement> {
        self.expect("drop")?;
        if self.consume("owned by") {
            return Ok(DdlStatement::DropOwned {
                roles: self.list(Self::role_name)?,
                cascade: self.cascade(),
            });
        }
        let kind = self.object_kind("DROP ")?;
        if kind == ObjectKind::Index {
            self.consume("concurrently");
        }
        let if_exists = self.consume("if exists");
        let mut names = vec![self.object_name(kind)?];
        while kind != ObjectKind::Database && self.consume(",") {
            names.push(self.object_name(kind)?);
        }
        let with_members = kind == ObjectKind::Cluster && self.consume("with members");
        let force = kind == ObjectKind::Database && self.consume_any(&["with ( force )", "( force )"]);
        Ok(DdlStatement::Drop { kind, names, if_exists, cascade: self.cascade(), with_members, force })
    }

    pub(super) fn undo_cluster(&mut self) -> Result<DdlStatement> {
        self.expect("undo cluster")?;
        let if_exists = self.consume("if exists");
        Ok(DdlStatement::UndoCluster { name: self.qualified_name()?, if_exists, cascade: self.cascade() })
    }

    pub(super) fn truncate(&mut self) -> Result<DdlStatement> {
        self.expect("truncate")?;
        self.consume("table");
        let tables = self.list(Self::relation)?;
        let restart_identity =
            self.consume_choice(&[("restart identity", true), ("continue identity", false)]).unwrap_or(false);
        Ok(DdlStatement::Truncate { tables, restart_identity, cascade: self.cascade() })
    }

    pub(super) fn comment(&mut self) -> Result<DdlStatement> {
        self.expect("comment on")?;
        let target = if self.consume("column") {
            let (table, column) = self.column_of_table()?;
            CommentTarget::Column { table, column }
        } else if self.consume("constraint") {
            let constraint = self.name()?;
            self.expect("on")?;
            CommentTarget::Constraint { table: self.qualified_name()?, constraint }
        } else {
            let kind = self.object_kind("COMMENT ON ")?;
            CommentTarget::Object(kind, self.object_name(kind)?)
        };
        self.expect("is")?;
        let text = if self.consume("null") { None } else { Some(self.string()?) };
        Ok(DdlStatement::Comment { target, text })
    }
}
