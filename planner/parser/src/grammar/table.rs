//! CREATE TABLE: columns, constraints and LIKE, and the forms that take a query.

use seine_types::{Result, err};

use super::Parser;
use crate::syntax::{
    ColumnDefinition, ColumnFill, Constraint, ConstraintKind, CreateTable, CreateTableAs, DdlStatement,
    ForeignKey, Identity, LikeOptions, Name, NewTable, OnCommit, ReferenceAction, SequenceOptions,
    TableElement,
};

const REFERENCE_ACTIONS: &[(&str, ReferenceAction)] = &[
    ("no action", ReferenceAction::NoAction),
    ("restrict", ReferenceAction::Restrict),
    ("cascade", ReferenceAction::Cascade),
    ("set null", ReferenceAction::SetNull),
    ("set default", ReferenceAction::SetDefault),
];

impl Parser<'_> {
    pub(super) fn create_table(&mut self, temporary: bool) -> Result<DdlStatement> {
        let mut table = self.new_table(temporary)?;
        self.reject_unsupported("CREATE TABLE ... ", &["of", "partition of"])?;
        let only_names = !self.next_is("( )") && matches!(self.peek_syntax(2), "," | ")");
        if !self.next_is("(") || only_names {
            return self.table_from_query(table).map(DdlStatement::CreateTableAs);
        }
        let elements = self.table_elements()?;
        self.reject_unsupported("CREATE TABLE ... ", &["inherits", "partition by"])?;
        self.table_clauses(&mut table)?;
        Ok(DdlStatement::CreateTable(CreateTable { table, elements }))
    }

    pub(super) fn create_materialized_view(&mut self) -> Result<DdlStatement> {
        self.expect("view")?;
        let table = self.new_table(false)?;
        self.table_from_query(table).map(DdlStatement::CreateMaterializedView)
    }

    fn new_table(&mut self, temporary: bool) -> Result<NewTable> {
        let if_not_exists = self.consume("if not exists");
        Ok(NewTable {
            name: self.qualified_name()?,
            temporary,
            if_not_exists,
            options: Vec::new(),
            on_commit: None,
        })
    }

    fn table_from_query(&mut self, mut table: NewTable) -> Result<CreateTableAs> {
        let columns = self.optional_parenthesized_list(Self::name)?;
        self.table_clauses(&mut table)?;
        self.expect("as")?;
        self.reject_unsupported("CREATE TABLE AS ", &["execute"])?;
        let query = self.sourced(Self::query)?;
        Ok(CreateTableAs { table, columns, query, with_data: self.with_data() })
    }

    fn table_clauses(&mut self, table: &mut NewTable) -> Result<()> {
        if let Some(method) = self.optional("using", Self::name)?.filter(|method| method.text != "heap") {
            return Err(
                err!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist").at(method.span.start)
            );
        }
        if !self.consume("without oids") {
            table.options = self.storage_options()?;
        }
        if self.consume("on commit") {
            let actions = [
                ("preserve rows", OnCommit::PreserveRows),
                ("delete rows", OnCommit::DeleteRows),
                ("drop", OnCommit::Drop),
            ];
            table.on_commit = Some(self.expect_choice(&actions)?);
        }
        self.tablespace()
    }

    pub(super) fn table_elements(&mut self) -> Result<Vec<TableElement>> {
        if self.consume("( )") {
            return Ok(Vec::new());
        }
        self.parenthesized_list(|parser| {
            Ok(if parser.consume("like") {
                TableElement::Like(parser.qualified_name()?, parser.like_options()?)
            } else if parser.next_is_table_constraint() {
                TableElement::Constraint(parser.table_constraint()?)
            } else {
                TableElement::Column(parser.column_definition()?)
            })
        })
    }

    fn like_options(&mut self) -> Result<LikeOptions> {
        let mut options = LikeOptions::default();
        while let Some(included) = self.consume_choice(&[("including", true), ("excluding", false)]) {
            let LikeOptions { comments, constraints, defaults, generated, identity, indexes } = &mut options;
            let flags = match self.peek_syntax(0) {
                "all" => vec![comments, constraints, defaults, generated, identity, indexes],
                "comments" => vec![comments],
                "constraints" => vec![constraints],
                "defaults" => vec![defaults],
                "generated" => vec![generated],
                "identity" => vec![identity],
                "indexes" => vec![indexes],
                "compression" | "statistics" | "storage" => Vec::new(),
                _ => return Err(self.unexpected()),
            };
            self.skip(1);
            flags.into_iter().for_each(|flag| *flag = included);
        }
        Ok(options)
    }

    pub(super) fn column_definition(&mut self) -> Result<Box<ColumnDefinition>> {
        let name = self.name()?;
        let ty = self.type_name()?;
        self.optional("compression", Self::label)?;
        let mut collation = None;
        let mut not_null = None;
        let mut fill = None;
        let mut constraints = Vec::new();
        loop {
            let position = self.position();
            let constraint_name = self.optional("constraint", Self::name)?;
            if let Some(wanted) = self.consume_choice(&[("not null", true), ("null", false)]) {
                if not_null.replace(wanted) == Some(!wanted) {
                    let error =
                        err!(SYNTAX_ERROR, "conflicting NULL/NOT NULL declarations for column \"{name}\"");
                    return Err(error.at(position));
                }
            } else if self.consume("collate") {
                collation = Some(self.qualified_name()?);
            } else if matches!(self.peek_syntax(0), "default" | "generated") {
                if fill.replace(self.column_fill()?).is_some() {
                    let problem = "more than one default, identity or generation expression";
                    return Err(err!(SYNTAX_ERROR, "{problem} specified for column \"{name}\"").at(position));
                }
            } else if constraint_name.is_some()
                || matches!(self.peek_syntax(0), "check" | "primary" | "unique" | "references")
            {
                constraints.push(self.constraint(constraint_name, Some(&name), position)?);
            } else {
                let not_null = not_null.unwrap_or(false);
                return Ok(Box::new(ColumnDefinition { name, ty, collation, not_null, fill, constraints }));
            }
        }
    }

    fn column_fill(&mut self) -> Result<ColumnFill> {
        if self.consume("default") {
            return self.sourced(Self::restricted_expr).map(ColumnFill::Default);
        }
        if !self.consume("generated always as (") {
            return self.identity().map(Box::new).map(ColumnFill::Identity);
        }
        let expr = self.sourced(Self::expr)?;
        self.expect(") stored")?;
        Ok(ColumnFill::Generated(expr))
    }

    pub(super) fn identity(&mut self) -> Result<Identity> {
        let always = self.generated_always()?;
        self.expect("as identity")?;
        let sequence = if self.next_is("(") {
            self.parenthesized(Self::sequence_options)?
        } else {
            SequenceOptions::default()
        };
        Ok(Identity { always, sequence })
    }

    pub(super) fn generated_always(&mut self) -> Result<bool> {
        self.expect("generated")?;
        self.expect_choice(&[("always", true), ("by default", false)])
    }

    pub(super) fn next_is_table_constraint(&self) -> bool {
        matches!(
            (self.peek_syntax(0), self.peek_syntax(1)),
            ("constraint" | "check" | "primary" | "unique" | "foreign", _) | ("exclude", "(" | "using")
        )
    }

    pub(super) fn table_constraint(&mut self) -> Result<Constraint> {
        let position = self.position();
        let name = self.optional("constraint", Self::name)?;
        self.constraint(name, None, position)
    }

    /// `column` is the one that the constraint is written on, if any.
    fn constraint(
        &mut self,
        name: Option<Name>,
        column: Option<&Name>,
        position: usize,
    ) -> Result<Constraint> {
        self.reject_unsupported("the constraint ", &["exclude"])?;
        let kind = if self.consume("check") {
            ConstraintKind::Check(self.parenthesized(|parser| parser.sourced(Self::expr))?)
        } else if column.is_none()
            && let Some(primary) =
                self.consume_choice(&[("primary key using index", true), ("unique using index", false)])
        {
            ConstraintKind::ExistingIndex { index: self.name()?, primary }
        } else if self.consume("primary key") {
            ConstraintKind::PrimaryKey(self.key_columns(column)?)
        } else if self.consume("unique") {
            let nulls_distinct = self.nulls_distinct();
            ConstraintKind::Unique { columns: self.key_columns(column)?, nulls_distinct }
        } else {
            ConstraintKind::ForeignKey(self.foreign_key(column)?)
        };
        let mut constraint = Constraint {
            name,
            kind,
            deferrable: false,
            initially_deferred: false,
            not_valid: false,
            position,
        };
        loop {
            if let Some(deferrable) = self.consume_choice(&[("deferrable", true), ("not deferrable", false)])
            {
                constraint.deferrable = deferrable;
            } else if let Some(deferred) =
                self.consume_choice(&[("initially deferred", true), ("initially immediate", false)])
            {
                constraint.initially_deferred = deferred;
                constraint.deferrable |= deferred;
            } else if self.consume("not valid") {
                constraint.not_valid = true;
            } else if !self.consume("no inherit") {
                return Ok(constraint);
            }
        }
    }

    /// The clauses after the columns tune PostgreSQL's index and do not change the key.
    fn key_columns(&mut self, column: Option<&Name>) -> Result<Vec<Name>> {
        let columns = match column {
            Some(column) => vec![column.clone()],
            None => self.parenthesized_list(Self::name)?,
        };
        self.optional("include", |parser| parser.parenthesized_list(Self::name))?;
        self.storage_options()?;
        if self.consume("using index") {
            self.tablespace()?;
        }
        Ok(columns)
    }

    fn foreign_key(&mut self, column: Option<&Name>) -> Result<ForeignKey> {
        let columns = match column {
            Some(column) => vec![column.clone()],
            None => self.expect("foreign key").and_then(|()| self.parenthesized_list(Self::name))?,
        };
        self.expect("references")?;
        let table = self.qualified_name()?;
        let referenced = self.optional_parenthesized_list(Self::name)?;
        self.reject_unsupported("", &["match partial"])?;
        let match_full =
            self.consume_choice(&[("match full", true), ("match simple", false)]).unwrap_or(false);
        let mut on_update = ReferenceAction::NoAction;
        let mut on_delete = ReferenceAction::NoAction;
        while let Some(update) = self.consume_choice(&[("on update", true), ("on delete", false)]) {
            *(if update { &mut on_update } else { &mut on_delete }) =
                self.expect_choice(REFERENCE_ACTIONS)?;
            if self.next_is("(") {
                return Err(self.unsupported("a column list in a foreign key's action"));
            }
        }
        Ok(ForeignKey { columns, table, referenced, match_full, on_update, on_delete })
    }
}
