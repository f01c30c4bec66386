//! Statements about objects that exist: ALTER, DROP, UNDO CLUSTER, TRUNCATE and COMMENT.

use seine_types::Result;

use crate::create::UNSUPPORTED_OBJECTS;
use crate::parser::Parser;
use crate::syntax::{
    AlterAction, ClusterAction, ColumnAction, CommentTarget, Definition, EnumAction, ObjectKind,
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
        self.refuse(verb, UNSUPPORTED_OBJECTS)?;
        self.one_of(OBJECT_KINDS)
    }

    fn object_name(&mut self, kind: ObjectKind) -> Result<QualifiedName> {
        match kind {
            ObjectKind::Schema | ObjectKind::Database | ObjectKind::Extension => self.name().map(Into::into),
            ObjectKind::Role => self.unreserved_name().map(Into::into),
            _ => self.relation(),
        }
    }

    pub(super) fn alter(&mut self) -> Result<Definition> {
        self.expect("alter")?;
        if self.eat("default privileges") {
            return self.default_privileges();
        }
        self.refuse("ALTER ", &["extension"])?;
        let kind = self.object_kind("ALTER ")?;
        if kind == ObjectKind::Role && self.word(1) != "rename" {
            return self.alter_role();
        }
        let if_exists = self.eat("if exists");
        let name = self.object_name(kind)?;
        let general = matches!(
            (self.word(0), self.word(1)),
            ("owner", _) | ("rename", "to") | ("set", "schema" | "logged" | "unlogged")
        );
        match kind {
            _ if general => {}
            ObjectKind::Sequence if !self.at_statement_end() => {
                return Ok(Definition::AlterSequence { name, if_exists, options: self.sequence_options()? });
            }
            ObjectKind::Type => return Ok(Definition::AlterEnum { name, action: self.enum_action()? }),
            ObjectKind::Database if matches!(self.word(0), "set" | "reset") => {
                return self.alter_setting(None, Some(name.name));
            }
            ObjectKind::Database => return Err(self.unsupported("this form of ALTER DATABASE")),
            ObjectKind::Schema | ObjectKind::Role => return Err(self.unexpected()),
            ObjectKind::Flow => return self.control_flow(name, if_exists),
            ObjectKind::Source if self.eat("retry") => {
                let path = self.sees_string().then(|| self.take_text());
                return Ok(Definition::RetrySource { name, if_exists, path });
            }
            ObjectKind::Cluster => {
                if let Some(action) = self.cluster_action()? {
                    return Ok(Definition::AlterCluster { name, action });
                }
            }
            _ => {}
        }
        let alone = self.sees("rename") || self.sees("set schema");
        let actions = if alone { vec![self.renaming()?] } else { self.list(Self::alter_action)? };
        Ok(Definition::Alter { kind, name, if_exists, actions })
    }

    fn enum_action(&mut self) -> Result<EnumAction> {
        if self.eat("rename value") {
            let from = self.string()?;
            self.expect("to")?;
            return Ok(EnumAction::Rename { from, to: self.string()? });
        }
        self.expect("add value")?;
        let if_not_exists = self.eat("if not exists");
        let label = self.string()?;
        let before = self.after("before", Self::string)?;
        let after = if before.is_some() { None } else { self.after("after", Self::string)? };
        Ok(EnumAction::Add { label, if_not_exists, before, after })
    }

    fn cluster_action(&mut self) -> Result<Option<ClusterAction>> {
        Ok(Some(if !self.sees("add column") && !self.sees("add constraint") && self.eat("add") {
            ClusterAction::Add(self.list(Self::qualified_name)?)
        } else if self.eat("remove") {
            ClusterAction::Remove(self.list(Self::qualified_name)?)
        } else if self.eat("replace") {
            let old = self.qualified_name()?;
            self.expect("with")?;
            ClusterAction::Replace { old, new: Box::new(self.qualified_name()?) }
        } else {
            return Ok(None);
        }))
    }

    fn renaming(&mut self) -> Result<AlterAction> {
        if self.eat("set schema") {
            return self.name().map(AlterAction::SetSchema);
        }
        self.expect("rename")?;
        if self.eat("to") {
            return self.name().map(AlterAction::Rename);
        }
        let constraint = self.choose(&[("constraint", true), ("column", false)]).unwrap_or(false);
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
        if self.eat_any(ACTIONS_WITHOUT_EFFECT) {
            return Ok(AlterAction::NoEffect);
        }
        self.refuse("ALTER ... ", UNSUPPORTED_ACTIONS)?;
        Ok(if self.eat("add") {
            if self.sees_table_constraint() {
                return Ok(AlterAction::AddConstraint(Box::new(self.table_constraint()?)));
            }
            self.eat("column");
            let if_not_exists = self.eat("if not exists");
            AlterAction::AddColumn { column: self.column_definition()?, if_not_exists }
        } else if self.eat("drop constraint") {
            let if_exists = self.eat("if exists");
            AlterAction::DropConstraint { name: self.name()?, if_exists, cascade: self.cascade() }
        } else if self.eat_any(&["drop column", "drop"]) {
            let if_exists = self.eat("if exists");
            AlterAction::DropColumn { name: self.name()?, if_exists, cascade: self.cascade() }
        } else if self.eat_any(&["alter column", "alter"]) {
            AlterAction::AlterColumn { name: self.name()?, action: Box::new(self.column_action()?) }
        } else if self.eat("validate constraint") {
            AlterAction::ValidateConstraint(self.name()?)
        } else if self.eat("owner to") {
            AlterAction::SetOwner(self.role_name()?)
        } else if self.eat_any(&["cluster on", "replica identity using index"]) {
            self.name()?;
            AlterAction::NoEffect
        } else if self.eat("reset") {
            AlterAction::ResetOptions(self.enclosed_list(Self::option_name)?)
        } else {
            self.expect("set")?;
            AlterAction::SetOptions(self.assigned_options()?)
        })
    }

    fn column_action(&mut self) -> Result<ColumnAction> {
        Ok(if self.eat_any(&["type", "set data type"]) {
            let ty = self.type_name()?;
            let collation = self.after("collate", Self::qualified_name)?;
            ColumnAction::SetType {
                ty,
                collation,
                using: self.after("using", |parser| parser.sourced(Self::expr))?,
            }
        } else if self.eat("set default") {
            ColumnAction::SetDefault(Some(self.sourced(Self::expr)?))
        } else if self.eat("drop default") {
            ColumnAction::SetDefault(None)
        } else if let Some(not_null) = self.choose(&[("set not null", true), ("drop not null", false)]) {
            ColumnAction::SetNotNull(not_null)
        } else if self.eat("add") {
            ColumnAction::AddIdentity(self.identity()?)
        } else if self.eat("drop identity") {
            ColumnAction::DropIdentity { if_exists: self.eat("if exists") }
        } else if self.eat("drop expression") {
            ColumnAction::DropExpression { if_exists: self.eat("if exists") }
        } else if self.eat_any(&["set statistics", "set storage", "set compression"]) {
            self.option_text()?;
            ColumnAction::NoEffect
        } else if self.sees("set (") || self.sees("reset (") {
            self.skip(1);
            self.assigned_options()?;
            ColumnAction::NoEffect
        } else {
            self.alter_identity()?
        })
    }

    fn alter_identity(&mut self) -> Result<ColumnAction> {
        let mut always = None;
        let mut sequence = SequenceOptions::default();
        loop {
            if !self.sees("restart") {
                self.expect("set")?;
            }
            if !self.sequence_option(&mut sequence)? {
                always = Some(self.generated_always()?);
            }
            if !matches!(self.word(0), "set" | "restart") {
                return Ok(ColumnAction::AlterIdentity { always, sequence });
            }
        }
    }

    pub(super) fn drop_objects(&mut self) -> Result<Definition> {
        self.expect("drop")?;
        if self.eat("owned by") {
            return Ok(Definition::DropOwned { roles: self.list(Self::role_name)?, cascade: self.cascade() });
        }
        let kind = self.object_kind("DROP ")?;
        if kind == ObjectKind::Index {
            self.eat("concurrently");
        }
        let if_exists = self.eat("if exists");
        let mut names = vec![self.object_name(kind)?];
        while kind != ObjectKind::Database && self.eat(",") {
            names.push(self.object_name(kind)?);
        }
        let with_members = kind == ObjectKind::Cluster && self.eat("with members");
        let force = kind == ObjectKind::Database && self.eat_any(&["with ( force )", "( force )"]);
        Ok(Definition::Drop { kind, names, if_exists, cascade: self.cascade(), with_members, force })
    }

    pub(super) fn undo_cluster(&mut self) -> Result<Definition> {
        self.expect("undo cluster")?;
        let if_exists = self.eat("if exists");
        Ok(Definition::UndoCluster { name: self.qualified_name()?, if_exists, cascade: self.cascade() })
    }

    pub(super) fn truncate(&mut self) -> Result<Definition> {
        self.expect("truncate")?;
        self.eat("table");
        let tables = self.list(Self::relation)?;
        let restart_identity =
            self.choose(&[("restart identity", true), ("continue identity", false)]).unwrap_or(false);
        Ok(Definition::Truncate { tables, restart_identity, cascade: self.cascade() })
    }

    pub(super) fn comment(&mut self) -> Result<Definition> {
        self.expect("comment on")?;
        let target = if self.eat("column") {
            let (table, column) = self.column_of_table()?;
            CommentTarget::Column { table, column }
        } else if self.eat("constraint") {
            let constraint = self.name()?;
            self.expect("on")?;
            CommentTarget::Constraint { table: self.qualified_name()?, constraint }
        } else {
            let kind = self.object_kind("COMMENT ON ")?;
            CommentTarget::Object(kind, self.object_name(kind)?)
        };
        self.expect("is")?;
        let text = if self.eat("null") { None } else { Some(self.string()?) };
        Ok(Definition::Comment { target, text })
    }
}
