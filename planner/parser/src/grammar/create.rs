//! CREATE, for everything but tables and roles.

use seine_types::{Error, Result, err, quote_identifier};

use super::Parser;
use crate::syntax::{
    ClusterSource, CreateCluster, CreateIndex, CreateView, Cte, CteBody, DdlStatement, Expr, ExprKind,
    IndexKey, Name, NamedOption, OptionValue, Query, SequenceOptions, WithSource,
};

/// The kinds of object that PostgreSQL has and Seine lacks.
pub(super) const UNSUPPORTED_OBJECTS: &[&str] = &[
    "access method",
    "aggregate",
    "cast",
    "collation",
    "constraint trigger",
    "conversion",
    "default conversion",
    "domain",
    "event trigger",
    "foreign data wrapper",
    "foreign table",
    "function",
    "language",
    "large object",
    "operator",
    "policy",
    "procedural language",
    "procedure",
    "publication",
    "routine",
    "rule",
    "server",
    "statistics",
    "subscription",
    "system",
    "tablespace",
    "text search",
    "transform",
    "trigger",
    "trusted",
    "user mapping for",
];

pub(super) fn redundant_option(position: usize) -> Error {
    err!(SYNTAX_ERROR, "conflicting or redundant options").at(position)
}

/// Fills an option that may be given once.
pub(super) fn set_once<T>(slot: &mut Option<T>, value: T, position: usize) -> Result<()> {
    if slot.replace(value).is_some() { Err(redundant_option(position)) } else { Ok(()) }
}

/// A recursive view is stored as a plain one, over a recursive CTE of the same name.
fn recursive_query(view: &Name, columns: &[Name], body: &str) -> Result<WithSource<Query>> {
    let columns: Vec<_> = columns.iter().map(|column| quote_identifier(&column.text)).collect();
    let view = quote_identifier(&view.text);
    let columns = columns.join(", ");
    let text = format!("WITH RECURSIVE {view} ({columns}) AS ({body}) SELECT {columns} FROM {view}");
    Ok(WithSource { node: crate::query(&text)?, text, start: 0 })
}

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<DdlStatement> {
        self.expect("create")?;
        let or_replace = self.consume("or replace");
        self.reject_unsupported("CREATE ", UNSUPPORTED_OBJECTS)?;
        if self.consume("cluster") {
            return self.create_cluster(or_replace);
        }
        if self.consume("flow") {
            return self.create_flow(or_replace);
        }
        let temporary = self.temporary();
        if let Some(recursive) = self.consume_choice(&[("view", false), ("recursive view", true)]) {
            return self.create_view(or_replace, temporary, recursive);
        }
        let rule: fn(&mut Self, bool) -> Result<DdlStatement> = match self.peek_syntax(0) {
            _ if or_replace => return Err(self.unexpected()),
            "table" => Self::create_table,
            "sequence" => Self::create_sequence,
            _ if temporary => return Err(self.unexpected()),
            "materialized" => |parser, _| parser.create_materialized_view(),
            "index" => |parser, _| parser.create_index(false),
            "unique" => |parser, _| parser.expect("index").and_then(|()| parser.create_index(true)),
            "source" => |parser, _| parser.create_source(),
            "schema" => |parser, _| parser.create_schema(),
            "database" => |parser, _| parser.create_database(),
            "type" => |parser, _| parser.create_enum(),
            "extension" => |parser, _| parser.create_extension(),
            "role" | "group" => |parser, _| parser.create_role(false),
            "user" => |parser, _| parser.create_role(true),
            _ => return Err(self.unexpected()),
        };
        self.skip(1);
        rule(self, temporary)
    }

    pub(super) fn temporary(&mut self) -> bool {
        let spellings =
            ["temp", "temporary", "local temp", "local temporary", "global temp", "global temporary"];
        !self.consume("unlogged") && self.consume_any(&spellings)
    }

    /// `WITH (name = value, ...)`, if it comes next.
    pub(super) fn storage_options(&mut self) -> Result<Vec<NamedOption>> {
        if !self.next_is("with (") {
            return Ok(Vec::new());
        }
        self.skip(1);
        self.definition_list()
    }

    /// Accepts a TABLESPACE clause that names the only one there is.
    pub(super) fn tablespace(&mut self) -> Result<()> {
        match self.optional("tablespace", Self::name)? {
            Some(name) if name.text != "pg_default" => {
                Err(err!(UNDEFINED_OBJECT, "tablespace \"{name}\" does not exist").at(name.span.start))
            }
            _ => Ok(()),
        }
    }

    fn create_view(&mut self, or_replace: bool, temporary: bool, recursive: bool) -> Result<DdlStatement> {
        let name = self.qualified_name()?;
        let columns = if recursive {
            self.parenthesized_list(Self::name)
        } else {
            self.optional_parenthesized_list(Self::name)
        }?;
        let options = self.storage_options()?;
        self.expect("as")?;
        let mut query = self.sourced(Self::query)?;
        let mut ctes = query.node.with.iter().flat_map(|with| &with.ctes);
        if ctes.any(|Cte { body, .. }| matches!(body, CteBody::Change(_))) {
            return Err(err!(
                FEATURE_NOT_SUPPORTED,
                "views must not contain data-modifying statements in WITH"
            ));
        }
        self.reject_unsupported(
            "",
            &["with check option", "with cascaded check option", "with local check option"],
        )?;
        if recursive {
            query = recursive_query(&name.name, &columns, &query.text)?;
        }
        Ok(DdlStatement::CreateView(CreateView { name, or_replace, temporary, columns, options, query }))
    }

    pub(super) fn refresh(&mut self) -> Result<DdlStatement> {
        self.expect("refresh materialized view")?;
        self.consume("concurrently");
        Ok(DdlStatement::RefreshMaterializedView {
            name: self.qualified_name()?,
            with_data: self.with_data(),
        })
    }

    pub(super) fn with_data(&mut self) -> bool {
        self.consume_choice(&[("with data", true), ("with no data", false)]).unwrap_or(true)
    }

    fn create_cluster(&mut self, or_replace: bool) -> Result<DdlStatement> {
        let if_not_exists = !or_replace && self.consume("if not exists");
        let name = self.qualified_name()?;
        let elements = if self.next_is("(") { Some(self.table_elements()?) } else { None };
        let mut options = self.storage_options()?;
        let source = if let Some(elements) = elements {
            ClusterSource::Columns(elements)
        } else if self.consume("as") {
            ClusterSource::Query(Box::new(self.query()?))
        } else {
            self.expect("from")?;
            let members = self.list(Self::qualified_name)?;
            options.extend(self.storage_options()?);
            ClusterSource::Members(members)
        };
        Ok(DdlStatement::CreateCluster(CreateCluster { name, or_replace, if_not_exists, options, source }))
    }

    fn create_index(&mut self, unique: bool) -> Result<DdlStatement> {
        self.consume("concurrently");
        let if_not_exists = self.consume("if not exists");
        let name = if if_not_exists || !self.next_is("on") { Some(self.name()?) } else { None };
        self.expect("on")?;
        let table = self.relation()?;
        let method = self.optional("using", Self::name)?;
        let keys = self.parenthesized_list(Self::index_key)?;
        let include =
            self.optional("include", |parser| parser.parenthesized_list(Self::name))?.unwrap_or_default();
        let nulls_distinct = self.nulls_distinct();
        let options = self.storage_options()?;
        self.tablespace()?;
        let predicate = self.optional("where", |parser| parser.sourced(Self::expr))?;
        Ok(DdlStatement::CreateIndex(CreateIndex {
            name,
            if_not_exists,
            unique,
            nulls_distinct,
            table,
            method,
            keys,
            include,
            options,
            predicate,
        }))
    }

    pub(super) fn nulls_distinct(&mut self) -> bool {
        self.consume_choice(&[("nulls distinct", true), ("nulls not distinct", false)]).unwrap_or(true)
    }

    pub(super) fn index_key(&mut self) -> Result<IndexKey> {
        let expr = if self.next_is("(") {
            self.parenthesized(|parser| parser.sourced(Self::expr))?
        } else if self.next_is_call() {
            self.sourced(Self::function)?
        } else {
            let position = self.position();
            self.sourced(|parser| Ok(Expr { kind: ExprKind::Column(vec![parser.name()?]), position }))?
        };
        // A collation or an operator class changes an index's order, never which of its keys are equal.
        self.optional("collate", Self::qualified_name)?;
        if self.next_is_name() && !self.next_is("nulls first") && !self.next_is("nulls last") {
            self.qualified_name()?;
            if self.next_is("(") {
                self.definition_list()?;
            }
        }
        Ok(IndexKey { expr, descending: self.descending(), nulls_first: self.nulls_first() })
    }

    fn create_sequence(&mut self, temporary: bool) -> Result<DdlStatement> {
        let if_not_exists = self.consume("if not exists");
        let name = self.qualified_name()?;
        Ok(DdlStatement::CreateSequence { name, temporary, if_not_exists, options: self.sequence_options()? })
    }

    pub(super) fn sequence_options(&mut self) -> Result<SequenceOptions> {
        let mut options = SequenceOptions::default();
        while self.sequence_option(&mut options)? {}
        Ok(options)
    }

    /// Whether one came next.
    pub(super) fn sequence_option(&mut self, options: &mut SequenceOptions) -> Result<bool> {
        let position = self.position();
        if self.consume("as") {
            set_once(&mut options.ty, self.type_name()?, position)?;
        } else if self.consume_any(&["increment by", "increment"]) {
            set_once(&mut options.increment, self.integer()?, position)?;
        } else if let Some(given) = self.consume_choice(&[("minvalue", true), ("no minvalue", false)]) {
            set_once(&mut options.min, given.then(|| self.integer()).transpose()?, position)?;
        } else if let Some(given) = self.consume_choice(&[("maxvalue", true), ("no maxvalue", false)]) {
            set_once(&mut options.max, given.then(|| self.integer()).transpose()?, position)?;
        } else if self.consume_any(&["start with", "start"]) {
            set_once(&mut options.start, self.integer()?, position)?;
        } else if self.consume("restart") {
            let given = self.consume("with") || self.next_is_number();
            set_once(&mut options.restart, given.then(|| self.integer()).transpose()?, position)?;
        } else if self.consume("cache") {
            set_once(&mut options.cache, self.integer()?, position)?;
        } else if let Some(cycle) = self.consume_choice(&[("cycle", true), ("no cycle", false)]) {
            set_once(&mut options.cycle, cycle, position)?;
        } else if let Some(given) = self.consume_choice(&[("owned by none", false), ("owned by", true)]) {
            set_once(&mut options.owned_by, given.then(|| self.column_of_table()).transpose()?, position)?;
        } else if self.consume("sequence name") {
            set_once(&mut options.name, self.qualified_name()?, position)?;
        } else {
            return Ok(self.consume_any(&["logged", "unlogged"]));
        }
        Ok(true)
    }

    fn create_schema(&mut self) -> Result<DdlStatement> {
        let if_not_exists = self.consume("if not exists");
        let name = if self.next_is("authorization") { None } else { Some(self.name()?) };
        let owner = self.optional("authorization", Self::role_name)?;
        self.reject_unsupported("CREATE SCHEMA ... ", &["create", "grant"])?;
        Ok(DdlStatement::CreateSchema { name, owner, if_not_exists })
    }

    fn create_database(&mut self) -> Result<DdlStatement> {
        let name = self.name()?;
        self.consume("with");
        let mut options = Vec::new();
        while !self.at_statement_end() {
            let position = self.position();
            let name = if self.consume("connection limit") {
                Name::implied("connection_limit", position)
            } else {
                self.name()?
            };
            self.consume("=");
            if !self.consume("default") {
                options.push(NamedOption { name, value: OptionValue::Text(self.option_text()?) });
            }
        }
        Ok(DdlStatement::CreateDatabase { name, options })
    }

    fn create_enum(&mut self) -> Result<DdlStatement> {
        let name = self.qualified_name()?;
        if !self.consume("as enum") {
            return Err(self.unsupported("a type other than an enum"));
        }
        let labels = if self.consume("( )") { Vec::new() } else { self.parenthesized_list(Self::string)? };
        Ok(DdlStatement::CreateEnum { name, labels })
    }

    /// An extension is built in or missing, so its version chooses nothing.
    fn create_extension(&mut self) -> Result<DdlStatement> {
        let if_not_exists = self.consume("if not exists");
        let name = self.name()?;
        self.consume("with");
        let mut schema = None;
        while !self.at_statement_end() {
            if self.consume("schema") {
                schema = Some(self.name()?);
            } else if self.expect_choice(&[("version", true), ("cascade", false)])? {
                self.name_or_string()?;
            }
        }
        Ok(DdlStatement::CreateExtension { name, schema, if_not_exists })
    }
}
